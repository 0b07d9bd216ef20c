"""Writing a dump. A frame is on disk whole or not at all."""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from ...core.baking import baked
from ...core.errors import InputError
from ...core.mesh import Mesh
from ...core.poses import Floats, Ints
from ...io.files import content_sha256, file_sha256, json_bytes, remove, rename, write_json, write_whole
from ...io.images import encode_png
from ...io.mesh.model_files import write_ply
from .reader import Dump
from .records import (
    CAPTURE,
    DEPTH,
    FRAME,
    INDEX,
    MANIFEST,
    RGB,
    SEG,
    Candidate,
    Capture,
    Frame,
    IndexLine,
    Manifest,
    Model,
    sealed,
)


def write_capture(root: Path, capture: Capture) -> None:
    capture.config_sha256 = content_sha256(capture.config)
    write_json(root / CAPTURE, sealed(capture))


def write_model(root: Path, model: Model, mesh_m: Mesh) -> None:
    path = root / model.file
    mesh_m = baked(mesh_m)
    write_ply(path, mesh_m)
    written = [path, path.with_suffix(".png")] if mesh_m.texture is not None else [path]
    model.files_sha256 = {file.relative_to(root).as_posix(): file_sha256(file) for file in written}


def model_file(obj_id: int | None, others_so_far: int) -> str:
    return f"models/other_{others_so_far:06d}.ply" if obj_id is None else f"models/obj_{obj_id:06d}.ply"


def manifest_of(frame: Frame, requested: int, candidates: Sequence[Candidate]) -> Manifest:
    refusals = Counter(str(candidate.reason) for candidate in candidates if candidate.status == "refused")
    return Manifest(
        frame=frame.id,
        scene=frame.scene,
        seed=frame.seed,
        requested=requested,
        planned=len(candidates),
        accepted=len(candidates) - refusals.total(),
        refused=refusals.total(),
        refusals=dict(sorted(refusals.items())),
        candidates=list(candidates),
    )


def write_frame(
    root: Path,
    staging: Path,
    frame: Frame,
    manifest: Manifest,
    rgb_png: bytes,
    identity: Ints,
    depth_m: Floats,
) -> None:
    """Writes a frame's files and their hashes into the dump at `root`.

    `identity` is 0 for the background and k + 1 for actor k. `staging` is outside the dump and on the
    same disk, as the frame is renamed into place.
    """
    palette = np.array([(0, 0, 0), *(actor.color for actor in frame.actors)], dtype=np.uint8)
    depth = io.BytesIO()
    np.save(depth, np.ascontiguousarray(depth_m, dtype=np.float32))
    channels = {RGB: rgb_png, SEG: encode_png(palette.take(identity, axis=0)), DEPTH: depth.getvalue()}
    files = {frame.files[channel]: content for channel, content in channels.items()}
    frame.files_sha256 = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest_content = sealed(manifest)
    frame.files_sha256[frame.files[MANIFEST]] = content_sha256(manifest_content)
    files[frame.files[MANIFEST]] = json_bytes(manifest_content)
    files[FRAME] = json_bytes(sealed(frame))

    partial = staging / frame.id
    remove(partial)
    partial.mkdir(parents=True)
    try:
        for name, content in files.items():
            (partial / name).write_bytes(content)
        (root / "frames").mkdir(exist_ok=True)
        rename(partial, root / "frames" / frame.id)
    finally:
        remove(partial)


def refresh_index(dump: Dump, stale: Collection[str] = ()) -> None:
    """Makes the index list exactly the frames on disk, reading those it lacks and those in `stale`."""
    try:
        known = {line.frame: line for line in dump.index() if line.frame not in stale}
    except InputError:
        known = {}
    lines = []
    for name in dump.frame_ids():
        with suppress(InputError):  # a damaged frame stays out, for `check` to name
            if not (line := known.get(name)):
                frame = dump.frame(name)
                line = IndexLine.of(frame, dump.manifest(frame))
            lines.append(json.dumps(msgspec.to_builtins(line)) + "\n")
    write_whole(dump.root / INDEX, "".join(lines).encode())
