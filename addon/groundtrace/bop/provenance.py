"""The record that every export keeps of where it came from and how it was made."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import read_json
from .layout import LOG_FOLDER

RECORD_NAME = "groundtrace_export.json"
FORMAT_VERSION = 1


def read_record(root: Path) -> dict[str, Any]:
    record = read_json(root / RECORD_NAME)
    if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            root / RECORD_NAME, "a newer groundtrace wrote it, or it is damaged", "Upgrade groundtrace"
        )
    return record


def unit_record(root: Path, name: str) -> Path:
    """Holds the hashes of one scene's files, and the link from each of its labels to an actor."""
    return root / LOG_FOLDER / "export" / f"{name}.json"


def unit_facts(root: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(unit_record(root, "").parent.rglob("*.json")):
        yield read_json(path)["facts"]
