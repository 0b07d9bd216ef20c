"""The record, kept beside a dataset, of what each run did to each scene."""

from typing import Any

import msgspec

from ...core.errors import InputError
from ...core.poses import Unit
from ...io.files import json_bytes, read_json
from ...io.typed_records import convert
from ...version import __version__
from .layout import Stream

FORMAT_VERSION = 1


class _Drops(msgspec.Struct):
    removed: list[dict[str, Any]]
    index_map: dict[int, int]


class _Run(msgspec.Struct):
    """The keys of a run that later commands rely on."""

    profile: str | None = None
    delta_mm: float | None = None
    model_unit: Unit | None = None
    pose_unit: Unit | None = None
    dropped: dict[int, _Drops] = {}
    moved: dict[int, dict[str, Any]] = {}


def read_runs(stream: Stream) -> list[dict[str, Any]]:
    """Reads what each command did to the scene, oldest first."""
    if not stream.log_file.is_file():
        return []
    log = read_json(stream.log_file)
    if not isinstance(log, dict) or not isinstance(log.get("runs"), list):
        raise InputError(stream.log_file, "it is not a groundtrace log", "Restore it, or move it away")
    if log.get("format_version") != FORMAT_VERSION:
        raise InputError(stream.log_file, "a newer groundtrace wrote it", "Upgrade groundtrace")
    convert(log["runs"], list[_Run], stream.log_file, "Restore it, or move it away")
    return log["runs"]


def log_bytes(earlier_runs: list[dict[str, Any]], command: str, **facts: Any) -> bytes:
    run = {"command": command, "groundtrace": __version__, **facts}
    # Removed entries are kept as they were, even if they hold a NaN.
    return json_bytes({"format_version": FORMAT_VERSION, "runs": [*earlier_runs, run]}, allow_nan=True)


def drop_record(rows: list[dict[str, Any]], reasons: dict[int, str]) -> dict[str, Any]:
    """What the log keeps of one image's dropped poses: enough to put them back."""
    kept = [index for index in range(len(rows)) if index not in reasons]
    return {
        "removed": [
            {"index": i, "reason": reason, "entry": rows[i]} for i, reason in sorted(reasons.items())
        ],
        "index_map": {str(old): new for new, old in enumerate(kept)},
    }


def moved_images(stream: Stream) -> set[int]:
    """The images in which somebody has corrected a pose."""
    return {int(image_id) for run in read_runs(stream) for image_id in run.get("moved", ())}


def last_logged(runs: list[dict[str, Any]], key: str, default: Any) -> Any:
    return next((run[key] for run in reversed(runs) if run.get(key) is not None), default)
