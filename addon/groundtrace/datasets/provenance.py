"""The records that every export keeps of where it came from and how it was made."""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..io.files import LOG_FOLDER, read_json
from ..io.typed_records import convert
from ..jobs.resumable_output import RESTORE_RECORD, BatchRecord

RECORD_NAME = "groundtrace_export.json"
BATCH_RECORDS = Path(LOG_FOLDER, "export")
FORMAT_VERSION = 1


class Link(msgspec.Struct, kw_only=True):
    """The way from one exported image back to the frame, or to the BOP image, that it was made from."""

    number: int
    source: int = 0
    """Which of the export's sources it is from."""
    frame: str | None = None
    frame_sha256: str | None = None
    dump_scene: int | None = None
    """The frame's scene, which a folder of 1,000 views does not show."""
    scene: str | None = None
    """In the BOP dataset that was exported."""
    scene_id: int | None = None
    im_id: int | None = None
    source_im_id: int | None = None
    """Where a BOP dataset was exported as BOP, so that `im_id` is the export's."""
    label: str | None = None
    """The scene of a BOP export, whose log tells of later renumbering."""
    indices: list[int] | None = None
    """For each label, the actor or the pose."""
    actor: int | None = None
    """For a clip, whose points all lie on one actor."""

    def __post_init__(self) -> None:
        if self.frame is None and self.scene is None:
            raise ValueError("it names neither a frame nor a scene")
        if self.indices is None and self.actor is None:
            raise ValueError("it has neither indices nor an actor")
        if self.im_id is None and (self.scene or self.label or self.scene_id is not None):
            raise ValueError("it names a scene, and no im_id")


class ExportFacts(msgspec.Struct):
    """What an export, or one batch of it, holds."""

    images: int
    instances: int
    removed: dict[str, int]
    renderer: str
    notes: list[str]
    class_ids: list[int] | None = None
    """The classes that some image shows."""
    links: dict[str, Link] = {}
    """By the export's own name for the image."""


class ExportRecord(msgspec.Struct):
    format: str
    options: dict[str, Any]
    origin: str
    """The source's `Dataset.lineage_sha256`."""
    complete: bool
    source: str = "../dump"
    """Relative to the export. A run that has not finished has yet to name its dump."""
    other_sources: list[str] = []
    """Likewise, those that were joined to it."""
    summary: ExportFacts | None = None
    revision: int = 1
    """Of the format's files; see `Format.revision`."""
    unseen_classes: list[str] = []


def read_record(root: Path) -> ExportRecord:
    path = root / RECORD_NAME
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format_version") != FORMAT_VERSION:
        raise InputError(path, "a newer groundtrace wrote it, or it is damaged", "Upgrade groundtrace")
    return convert(content, ExportRecord, path, RESTORE_RECORD)


def links_of(root: Path) -> Iterator[tuple[str, Link]]:
    """Each image of an export, by the export's own name for it."""
    for path in sorted((root / BATCH_RECORDS).rglob("*.json")):
        yield from _links_in(path).items()


def _links_in(path: Path) -> dict[str, Link]:
    facts = BatchRecord.read(path).facts  # the files that all images share have none
    return convert(facts, ExportFacts, path, RESTORE_RECORD).links if facts else {}


def source_scenes(root: Path, scene_name: str) -> dict[int, tuple[Hashable, str | None]]:
    """For each image of a folder that groundtrace exported: the scene it came from, and its frame's hash."""
    try:
        record = read_record(root)
        links = _links_in(root / BATCH_RECORDS / f"{scene_name}.json").values()
    except InputError:  # it is someone else's dataset, or the folder was added later
        return {}
    found: dict[int, tuple[Hashable, str | None]] = {}
    for link in links:
        scene: Hashable = link.dump_scene
        if link.scene:  # a BOP folder, whose own scenes may have gone to several splits
            scene = scene_name.partition("/")[0], link.scene.partition(":")[0]
        elif scene is None and record.format == "bop":
            scene = link.scene_id
        if link.im_id is not None:
            origin = None if scene is None else (record.origin, link.source, scene)
            found[link.im_id] = origin, link.frame_sha256
    return found
