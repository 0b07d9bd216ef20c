"""An export's folder, and the record that says which export it holds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.messages import flag
from ..datasets.provenance import BATCH_RECORDS, FORMAT_VERSION, RECORD_NAME, read_record
from ..io.files import STATE_FOLDER, exclusive, list_names, read_json, remove, require_new_folder, write_json
from ..jobs.resumable_output import StagedOutput
from ..version import __version__
from .registry import ExportSettings


def export_output(root: Path, work: Path) -> StagedOutput:
    return StagedOutput(root, root / BATCH_RECORDS, work)


def _require_unused(root: Path) -> None:
    half_written = [path.name for path in root.glob(f".{RECORD_NAME}.*.partial")]
    require_new_folder(root, ours=[STATE_FOLDER, *half_written])


def claim_folder(root: Path, settings: ExportSettings, lineage_sha256: str) -> None:
    """Takes a new folder, or one that holds this very export."""
    revision = settings.format.revision(settings.options)
    if not (root / RECORD_NAME).exists():
        _require_unused(root)
        record = {
            "format": settings.name,
            "revision": revision,
            "options": settings.recorded(),
            "origin": lineage_sha256,
            "complete": False,
        }
        write_json(root / RECORD_NAME, {"format_version": FORMAT_VERSION, **record})
        return
    stored = read_record(root)
    is_same_source = stored.origin == lineage_sha256
    if not (is_same_source and stored.format == settings.name and settings.matches(stored.options)):
        raise InputError(
            root,
            "it holds an export of another input or with other options, and is never overwritten",
            "Choose a new folder with " + flag("out"),
        )
    if stored.revision != revision:
        cause = f"another version of groundtrace began it, whose {settings.name} labels differ from today's"
        raise InputError(root, cause, "It stays as it is. Export into a new folder with " + flag("out"))


def mark_complete(root: Path, source: Path, *other_sources: Path, **facts: Any) -> None:
    facts["source"] = _way_to(source, root)
    if other_sources:
        facts["other_sources"] = [_way_to(other, root) for other in other_sources]
    record = read_json(root / RECORD_NAME) | {"complete": True, "groundtrace": __version__}
    write_json(root / RECORD_NAME, record | facts)


def _way_to(source: Path, root: Path) -> str:
    try:  # a relative path still leads there when both folders move together
        return Path(os.path.relpath(source.resolve(), root.resolve())).as_posix()
    except ValueError:  # another drive
        return str(source)


@contextmanager
def open_export(out: Path, settings: ExportSettings, lineage_sha256: str) -> Iterator[StagedOutput]:
    """Locks and claims the folder. If nothing gets written, it is left as it was found."""
    root = out.absolute()
    work = root / STATE_FOLDER
    existed = root.exists()
    if not (root / RECORD_NAME).exists():
        _require_unused(root)
    is_ours = False
    try:
        with exclusive(work / "lock", out):
            is_ours = True
            claim_folder(root, settings, lineage_sha256)
            yield export_output(root, work)
    finally:
        if is_ours:
            remove(work / "staging")
            remove(work / "lock")
            with suppress(OSError):
                work.rmdir()
                if list_names(root) == [RECORD_NAME]:
                    remove(root / RECORD_NAME)
                if not existed:
                    root.rmdir()
