"""A folder that is filled batch by batch. Each batch's hashes are recorded, so that a job can be resumed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..io.files import read_json, remove, rename, set_aside, tree_sha256, write_json
from ..io.typed_records import convert
from .journal import Change, still_match

RESTORE_RECORD = "Restore the file, or export again into a new folder"


class BatchRecord(msgspec.Struct):
    source_sha256: str
    files: dict[str, str | None]
    """The hash of each file or folder, by its path in the output."""
    facts: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "BatchRecord":
        record = convert(read_json(path), cls, path, RESTORE_RECORD)
        # A record can arrive with someone else's dataset, and the files that it names may be moved.
        for name in record.files:
            if Path(name).anchor or ".." in Path(name).parts or not Path(name).parts:
                raise InputError(path, f"it names {name}, which is outside the dataset", RESTORE_RECORD)
        return record


class StagedBatch(Change):
    """One batch's files, and the facts to record with them."""

    def __init__(self, root: Path, staging: Path) -> None:
        super().__init__(root, staging)
        self.facts: dict[str, Any] = {}
        self.notes: list[str] = []
        """What was in the way, and where it went. Filled when the batch is moved into place."""


@dataclass(frozen=True)
class StagedOutput:
    root: Path
    records: Path
    work: Path
    """On the same disk as `root`."""

    def _record_file(self, name: str) -> Path:
        return self.records / f"{name}.json"

    def recorded_names(self) -> list[str]:
        paths = sorted(self.records.rglob("*.json"))
        return [path.relative_to(self.records).as_posix().removesuffix(".json") for path in paths]

    def record(self, name: str) -> BatchRecord | None:
        """None if the batch was never finished, or if its record is damaged."""
        try:
            return BatchRecord.read(self._record_file(name))
        except InputError:
            return None

    def finished(self, name: str, source_sha256: str, *, trust_files: bool = False) -> BatchRecord | None:
        """The batch's record, if it was made from this source and its files are as they were written."""
        record = self.record(name)
        if record is None or record.source_sha256 != source_sha256:
            return None
        return record if trust_files or still_match(self.root, record.files) else None

    @contextmanager
    def batch(
        self, name: str, source_sha256: str, *, named_from: Path | None = None, is_index: bool = False
    ) -> Iterator[StagedBatch]:
        """Moves what the block stages into place. A file with other content that is in the way is set aside.

        Args:
            name: Unique in this output. It may hold slashes.
            source_sha256: Stands for all that the batch is made from.
            named_from: The folder under which the block names its paths, if that is not the output.
            is_index: Whether the files only sum up other batches. They then replace their earlier selves.
        """
        staging = self.work / "staging" / name
        remove(staging)
        batch = StagedBatch(named_from or self.root, staging)
        try:
            yield batch
            earlier = self.record(name) if is_index else None
            files = batch.staged_hashes()
            for relative, new_hash in files.items():
                target = self.root / relative
                old_hash = tree_sha256(target)
                if old_hash == new_hash:
                    continue
                if earlier and earlier.files.get(relative) == old_hash:
                    remove(target)
                elif old_hash is not None:
                    kept = set_aside(target, self.work / "displaced")
                    batch.notes.append(f"{relative} was written anew; what was there is now in {kept}")
                if new_hash is not None:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    rename(staging / relative, target)
            for relative in earlier.files.keys() - files.keys() if earlier else ():
                self._set_aside(relative)
            record = BatchRecord(source_sha256, files, batch.facts)
            write_json(self._record_file(name), msgspec.structs.asdict(record))
        finally:
            remove(staging)

    def _set_aside(self, relative: str) -> None:
        target = self.root / relative
        if target.exists() and target.parent.resolve().is_relative_to(self.root.resolve()):
            set_aside(target, self.work / "displaced")
