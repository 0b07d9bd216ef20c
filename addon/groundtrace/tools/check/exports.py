"""Checks an export that is neither BOP, a pack nor track samples: COCO, YOLO and the like."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from ...datasets.provenance import BATCH_RECORDS, RECORD_NAME, ExportFacts, read_record
from ...io.files import LOG_FOLDER, STATE_FOLDER, is_os_metadata, tree_sha256
from ...io.typed_records import convert
from ...jobs.progress import Progress, ProgressCounter
from ...jobs.resumable_output import RESTORE_RECORD, BatchRecord
from ..findings import CheckResult, Finding, finding
from .splits import export_leaks

_CHECKED_BY_CONTENT = ("bop", "bop-challenge", "pack", "tracks")


def is_plain_export(path: Path) -> bool:
    return (path / RECORD_NAME).is_file() and read_record(path).format not in _CHECKED_BY_CONTENT


def check_export(root: Path, progress: Progress) -> CheckResult:
    """Every file must be the one that was derived, and no image may be in two splits."""
    record = read_record(root)
    result = CheckResult()
    if not record.complete:
        result.findings.append(finding("export-changed", RECORD_NAME, "the export was not finished"))
    paths = sorted((root / BATCH_RECORDS).rglob("*.json"))
    counter = ProgressCounter(progress, "Checking scenes", len(paths))
    listed: set[str] = set()
    for path in paths:
        try:
            batch = BatchRecord.read(path)
            if batch.facts:
                facts = convert(batch.facts, ExportFacts, path, RESTORE_RECORD)
                result.images += facts.images
                result.instances += facts.instances
            listed.update(batch.files)
            result.findings += _changed_files(root, batch)
        except InputError as error:
            result.findings.append(finding("export-changed", path.relative_to(root).as_posix(), error.cause))
        counter.step()
    if record.summary and record.summary.images > result.images:
        message = f"it counts {record.summary.images} images, and {result.images} have a record"
        result.findings.append(finding("export-changed", RECORD_NAME, message))
    result.findings += export_leaks(root)
    result.findings += _other_files(root, listed)
    return result


def _changed_files(root: Path, batch: BatchRecord) -> Iterator[Finding]:
    for name, expected in batch.files.items():
        if not name.startswith(STATE_FOLDER) and (found := tree_sha256(root / name)) != expected:
            problem = "the file is missing" if found is None else "it has changed since it was exported"
            yield finding("export-changed", name, problem)


def _other_files(root: Path, listed: set[str]) -> Iterator[Finding]:
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        parts = PurePosixPath(name).parts
        if path.is_dir() or is_os_metadata(path.name) or parts[0] in (STATE_FOLDER, LOG_FOLDER, RECORD_NAME):
            continue
        if path.suffix == ".cache":  # Ultralytics leaves these, and renews them itself
            continue
        if name not in listed and parts[0] not in listed:
            yield finding("stray-file", name, "the export did not write it")
