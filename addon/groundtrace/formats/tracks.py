"""Multi-view samples with 3D point tracks: one folder for each clip."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..datasets.dump.clip_surface import TARGET_KINDS
from ..datasets.dump.dataset import DumpDataset
from ..datasets.dump.reader import frame_number
from ..datasets.dump.records import RGB, Frame
from ..datasets.track_sample import SAMPLE_FILE, video_library
from ..io.files import file_sha256, json_bytes
from ..io.images import encode_png, read_rgb
from ..jobs.journal import Change
from .clip_tracks import ClipFormat, ClipTracks, pixel_corner
from .options import TrackOptions
from .tracks_metadata import caption, describe, out_of_sight, view_names


class TracksFormat(ClipFormat):
    def __init__(self, options: TrackOptions, dataset: DumpDataset) -> None:
        video_library()  # a refusal comes before any work
        super().__init__(options, dataset)

    def write_clip(self, clip: ClipTracks, name: str, change: Change) -> Iterator[Frame]:
        folder = change.stage(change.root / name)
        for subfolder in ("videos", "depth", "labels"):
            (folder / subfolder).mkdir(parents=True)
        yield from _write_views(clip, folder)
        _write_labels(clip, folder)
        files = sorted(folder.rglob("*.*"))
        hashes = {path.relative_to(folder).as_posix(): file_sha256(path) for path in files}
        (folder / SAMPLE_FILE).write_bytes(json_bytes(describe(clip, name) | {"files_sha256": hashes}))


def _write_views(clip: ClipTracks, folder: Path) -> Iterator[Frame]:
    camera = clip.first.camera
    with zipfile.ZipFile(folder / "depth" / "depth.zip", "w") as depths:
        for view, (name, source_name) in enumerate(zip(*view_names(clip), strict=True)):
            path = folder / "videos" / f"{name}.mp4"
            with _video(path, camera.width, camera.height, clip.settings["fps"]) as add:
                for time, (frame, depth) in enumerate(clip.fill_view(view)):
                    add(read_rgb(clip.dump.file(frame, RGB)))
                    depths.writestr(zipfile.ZipInfo(f"{source_name}/frame_{time:04d}.png"), encode_png(depth))
                    yield frame


def _write_labels(clip: ClipTracks, folder: Path) -> None:
    camera = clip.first.camera
    names, source_names = view_names(clip)
    np.savez_compressed(
        folder / "cameras.npz",
        view_names=np.array(names),
        source_view_names=np.array(source_names),
        image_size=np.tile([camera.width, camera.height], (clip.views, 1)),
        K=clip.K,
        K_delivered=pixel_corner(clip.K),
        w2c=clip.w2c,
        static=np.ptp(clip.w2c, axis=1).max(axis=(1, 2)) < 1e-9,
        frame_abs=np.array([frame_number(clip.frame_id(0, time)) for time in range(clip.times)]),
    )
    np.savez_compressed(folder / "tracks3d.npz", **_track_arrays(clip))
    np.savez_compressed(
        folder / "labels" / "target.npz", state_strict=clip.state, mask_px=clip.mask_px, bbox_world=clip.boxes
    )
    (folder / "labels" / "oos_segments.json").write_bytes(json_bytes(out_of_sight(clip)))
    method = "a template, filled with the scene's facts"
    captions = {"caption": caption(clip), "generated": True, "method": method}
    (folder / "captions.json").write_bytes(json_bytes(captions))


def _track_arrays(clip: ClipTracks) -> dict[str, Any]:
    surface = clip.surface
    valid = np.isfinite(clip.xyz).all(axis=2)
    component = surface.face_component[clip.faces].astype(np.int16)
    return {
        "xyz": clip.xyz,
        "valid": valid,
        "default_gt": valid,
        "in_frustum": clip.in_frustum,
        "visible": clip.visible,
        "group": np.zeros_like(component),
        "group_names": np.array(["target"]),
        "part": surface.face_part[clip.faces].astype(np.int16),
        "part_names": surface.part_names,
        "component": component,
        "component_names": surface.component_names,
        "component_mesh_names": surface.component_mesh_names,
        "point_skinned": surface.component_skinned[component],
        "kind": np.full(len(component), TARGET_KINDS.index(clip.settings["kind"]), dtype=np.int8),
        "kind_names": np.array(TARGET_KINDS),
        "side": np.zeros(len(component), dtype=np.int8),
        "face": clip.faces,
        "barycentric": clip.weights,
    }


@contextmanager
def _video(path: Path, width: int, height: int, fps: float) -> Iterator[Callable[[NDArray[np.uint8]], None]]:
    av = video_library()
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", rate=Fraction(fps).limit_denominator(1001), options={"crf": "16", "threads": "1"}
        )
        stream.width, stream.height = width, height
        # The usual half-size colour planes need even sides.
        stream.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        yield lambda rgb: container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode())
