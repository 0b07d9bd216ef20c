"""`trace`: follows one label of an export back to its actor, its spawn decision and its seed."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.messages import command, flag
from ..datasets.bop.edit_history import read_runs
from ..datasets.bop.layout import Stream
from ..datasets.dump.reader import Dump, open_dump
from ..datasets.dump.records import frame_name
from ..datasets.provenance import RECORD_NAME, Link, links_of, read_record
from ..datasets.reader import open_all_splits


@dataclass(frozen=True)
class Trace:
    image: str
    """The export's own name for the image."""
    dump: Path
    frame: str
    actor: str
    label: str | None
    color: tuple[int, int, int]
    pixels: int
    """How many of seg.png's pixels have that colour."""
    model: str
    ground: dict[str, Any]
    spawn: dict[str, Any]
    """The accepted candidate."""
    refused_before: list[str]
    """Why the earlier tries at placing this instance were refused."""
    scene: int
    seed: int | None
    recipe: str | None
    config_sha256: str


def trace(
    export: str | PathLike[str],
    image: str | int,
    index: int,
    *,
    scene: int | None = None,
    dump: str | PathLike[str] | None = None,
) -> Trace:
    """Follows one label of an export back to its frame, its actor, its spawn decision and its seed.

    Args:
        export: A folder that groundtrace exported, a run, or a dump.
        image: A file's stem, a frame's name or an image id. In a BOP dataset, `"SCENE/ID"`, or with a
            rig `"SCENE/ID:SENSOR"`.
        index: Which of the image's labels, counted from 0.
        scene: The scene, where an image id alone is ambiguous.
        dump: Where the dump is now, if it has moved.

    Returns:
        A record with `frame`, `actor`, `color`, `ground`, `spawn`, `scene` and `seed`.

    Raises:
        InputError: There is no such image or label, or the dump is gone or has changed.

    Example:
        >>> groundtrace.trace("yolo", "plugin_000000", 0).actor
        'bracket_000'
    """
    root = Path(export) / "bop" if (Path(export) / "bop" / RECORD_NAME).exists() else Path(export)
    wanted = Path(str(image)).stem if "." in str(image) else str(image)
    record = read_record(root) if (root / RECORD_NAME).exists() else None
    if record is None or record.format == "pack":
        own_dump = open_all_splits(root, lenient=True).dump
        if own_dump is None:
            cause = "groundtrace did not export this, so its labels have no provenance"
            raise InputError(export, cause, "Give the folder that `export` wrote")
        if scene is not None or dump is not None:
            cause = "it is a dump, so " + flag("scene") + " and " + flag("dump") + " do not apply"
            raise InputError(root, cause, "Leave them out, and name the frame with " + flag("image"))
        frame_id = frame_name(int(wanted)) if wanted.isdecimal() else wanted
        return _from_dump(own_dump, frame_id, frame_id, None, index)

    name, link = _find_link(root, record.format, wanted, scene)
    if link.label is not None and link.im_id is not None:
        index = _index_at_export(_stream_of(root, link.label), link.im_id, index)
    if link.indices is not None and not 0 <= index < len(link.indices):
        remedy = f"It was exported with {len(link.indices)}; count from 0"
        raise InputError(export, f"image {name} has no label {index}", remedy)
    source_index = link.indices[index] if link.indices else link.actor or 0
    if link.source > len(record.other_sources):
        raise InputError(
            export, "the export was not finished", "Run the same " + command("export") + " again"
        )
    source = root / [record.source, *record.other_sources][link.source]
    if link.frame is None:
        return _through_bop(source, link, source_index, dump)
    if dump is None and not source.exists():
        raise InputError(source, "the dump is no longer here", "Name it with " + flag("dump"))
    return _from_dump(open_dump(dump or source), name, link.frame, link.frame_sha256, source_index)


def _through_bop(source: Path, link: Link, index: int, dump: str | PathLike[str] | None) -> Trace:
    """The export was made from a BOP dataset, which may have provenance records of its own."""
    image_id = link.im_id if link.source_im_id is None else link.source_im_id
    if not (source / RECORD_NAME).exists():
        label = f"entry {index} of image {image_id} in {link.scene}"
        cause = f"the label is {label}, and groundtrace did not render that"
        raise InputError(source, cause, "Look it up there")
    scene, colon, sensor = str(link.scene).partition(":")
    return trace(source, f"{scene}/{image_id}{colon}{sensor}", index, dump=dump)


def _find_link(root: Path, format_name: str, wanted: str, scene: int | None) -> tuple[str, Link]:
    split = sensor = None
    if named := re.fullmatch(r"(?:([^/]+)/)?(\d+)[/_:](\d+)(?:[_:](.+))?", wanted):
        split, scene_name, wanted, sensor = named.groups()
        scene = int(scene_name)
    in_other_split = None
    for name, link in links_of(root):
        image_id = link.im_id if format_name.startswith("bop") else link.number
        has_id = wanted.isdecimal() and image_id == int(wanted) and scene in (None, link.scene_id)
        stream = _stream_of(root, link.label or "")
        own_sensor = "".join(name.split("_", 2)[2:]) if format_name.startswith("bop") else stream.sensor
        if has_id and own_sensor and sensor is None:
            remedy = f"Name the sensor too, as in {link.scene_id}/{wanted}:{own_sensor}"
            raise InputError(root, f"each of its sensors has an image {wanted}", remedy)
        if (
            wanted == name
            or (wanted == link.frame and not link.source)
            or (has_id and sensor in (None, own_sensor))
        ):
            # Each split of a challenge export numbers its scenes from 0. Unless one is named, train is meant.
            if link.label is None or stream.split.startswith(split or "train"):
                return name, link
            in_other_split = in_other_split or (name, link)
    if in_other_split and split is None:
        return in_other_split
    where = "" if scene is None else f" in scene {scene}"
    raise InputError(root, f"it has no image {wanted}{where}", "Give its id or its file's stem")


def _stream_of(root: Path, label: str) -> Stream:
    scene, _, sensor = label.partition(":")
    return Stream(root, root / scene, sensor)


def _index_at_export(stream: Stream, image_id: int, index: int) -> int:
    """Takes back the renumbering by later runs of annotate and repair."""
    for run in reversed(read_runs(stream)[1:]):
        if dropped := run.get("dropped", {}).get(str(image_id)):
            index = next((int(old) for old, new in dropped["index_map"].items() if new == index), -1)
    return index


def _from_dump(dump: Dump, image: str, frame_id: str, frame_sha256: str | None, index: int) -> Trace:
    dump = dump.remembering()
    frame = dump.verified_frame(frame_id)
    if frame_sha256 not in (None, frame.sha256):
        cause = f"its {frame.id} is not the frame that was exported"
        raise InputError(dump.root, cause, "Name the right dump with " + flag("dump"))
    if not 0 <= index < len(frame.actors):
        remedy = f"It has {len(frame.actors)}; count from 0"
        raise InputError(dump.root, f"{frame.id} has no actor {index}", remedy)
    actor = frame.actors[index]
    candidates = dump.manifest(frame).candidates
    spawn = next(candidate for candidate in candidates if candidate.id == actor.spawn)
    refused = [one for one in candidates if one.request == spawn.request and one.status == "refused"]
    return Trace(
        image=image,
        dump=dump.root.resolve(),
        frame=frame.id,
        actor=actor.name,
        label=actor.label,
        color=actor.color,
        pixels=int((dump.identity(frame) == index + 1).sum()),
        model=actor.model,
        ground=msgspec.to_builtins(actor.ground),
        spawn=msgspec.to_builtins(spawn),
        refused_before=[str(candidate.reason) for candidate in refused],
        scene=frame.scene,
        seed=frame.seed,
        recipe=dump.capture.recipe,
        config_sha256=frame.config_sha256,
    )
