"""Runs the task that arrives on standard input, until it ends, is cancelled, or Blender has gone."""

import _thread
import importlib
import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from ....core.errors import GroundtraceError
from ....jobs.progress import EventFile
from ..messages import refusal
from ..tasks import EVENTS_FILE, Outcome

# Imported when they are needed, so that reading a dataset's contents starts quickly.
_HOMES = {
    "contents": "dataset_contents",
    "regenerate": "edit_tasks",
    "repair": "edit_tasks",
    "undo": "edit_tasks",
    "check": "check_tasks",
    "compare": "check_tasks",
    "save_poses": "edit_tasks",
    "fit": "edit_tasks",
    "generate": "render_tasks",
    "preview": "render_tasks",
    "capture": "render_tasks",
    "save_recipe": "render_tasks",
}
_SECONDS_BETWEEN_REPORTS = 0.1
_SECONDS_TO_STOP = 10


class _BlenderConnection:
    """The connection to Blender. It is also the job's `Progress`."""

    def __init__(self, folder: Path, requests: BinaryIO) -> None:
        self.events = EventFile(folder / EVENTS_FILE)
        self._requests = requests
        self._reported_at = 0.0
        self._stopping = self._orphaned = False

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._stopping:  # the interrupt was lost, as it is inside a destructor
            raise KeyboardInterrupt
        if done in (0, total) or time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            self.events.send(progress=[stage, done, total])

    def watch(self) -> None:
        """A line is Cancel, and the input's end is Blender's. Either stops the job as Ctrl-C would."""
        self._orphaned = not self._requests.readline()
        _thread.interrupt_main()
        self._stopping = True
        time.sleep(_SECONDS_TO_STOP)  # after that it is a crash, which every job survives
        self.close()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def close(self) -> None:
        if self._orphaned:
            shutil.rmtree(self.events.path.parent, ignore_errors=True)


def serve(folder: Path) -> None:
    # On Windows, a thread that waits on standard input itself blocks the loading of libraries.
    requests = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    request = json.loads(requests.readline())
    blender = _BlenderConnection(folder, requests)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=blender.watch, daemon=True).start()
        outcome = _run(request["task"], request["arguments"], blender)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        outcome = Outcome("Cancelled.", status="cancelled")
    blender.events.send(outcome=asdict(outcome))
    blender.close()


def _run(task: str, arguments: dict[str, Any], blender: _BlenderConnection) -> Outcome:
    try:
        module = importlib.import_module(f".{_HOMES[task]}", __package__)
        return getattr(module, task)(progress=blender, **arguments)
    except (GroundtraceError, OSError) as failure:
        headline, *details = refusal(failure)
        return Outcome(headline, details, "failed")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        details = [
            f"{type(error).__name__}: {error}",
            f"In {Path(place.filename).name}, line {place.lineno}.",
        ]
        return Outcome("groundtrace met an error of its own. Please report it.", details, "failed")
