"""Runs the task that arrives on standard input, until it ends, is cancelled, or Blender has gone."""

import importlib
import time
import traceback
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ....core.errors import GroundtraceError
from ....jobs.child_process import send_progress, serve
from ..messages import refusal
from ..tasks import POSE_TASKS, Outcome

# Imported when they are needed, so that reading a dataset's contents starts quickly.
_HOMES = {
    "contents": "dataset_contents",
    "regenerate": "edit_tasks",
    "repair": "edit_tasks",
    "undo": "edit_tasks",
    "check": "check_tasks",
    "compare": "check_tasks",
    **dict.fromkeys((*POSE_TASKS, "add_model", "fit"), "label_tasks"),
    "import_captures": "create_tasks",
    "generate": "create_tasks",
    "preview": "create_tasks",
    "capture": "create_tasks",
    "save_recipe": "create_tasks",
}
_SECONDS_BETWEEN_REPORTS = 0.1
_SECONDS_TO_STOP = 10


class _ThrottledProgress:
    def __init__(self) -> None:
        self._reported_at = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done in (0, total) or time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            send_progress(stage, done, total)


def main() -> None:
    serve({task: partial(_answer, task) for task in _HOMES}, once=True, seconds_to_stop=_SECONDS_TO_STOP)


def _answer(task: str, **arguments: Any) -> dict[str, Any]:
    return asdict(_run(task, arguments))


def _run(task: str, arguments: dict[str, Any]) -> Outcome:
    try:
        module = importlib.import_module(f".{_HOMES[task]}", __package__)
        return getattr(module, task)(progress=_ThrottledProgress(), **arguments)
    except (GroundtraceError, OSError) as failure:
        headline, *details = refusal(failure)
        return Outcome(headline, details, "failed")
    except ModuleNotFoundError as error:
        remedy = "Do it with the groundtrace command in a terminal."
        return Outcome(f"This needs {error.name}, which is too large for the extension.", [remedy], "failed")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        details = [
            f"{type(error).__name__}: {error}",
            f"In {Path(place.filename).name}, line {place.lineno}.",
        ]
        return Outcome("groundtrace met an error of its own. Please report it.", details, "failed")
