"""Blender's end of a worker process.

A window's OpenGL context keeps pyrender from opening its own, so no job runs inside Blender. The worker
answers through an `EventFile`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...jobs.progress import EventFile
from .tasks import EVENTS_FILE, Outcome

START_SCRIPT = Path(__file__).with_name("worker") / "start.py"
_LOG_FILE = "worker.log"

Preparation = Callable[[Path], dict[str, Any]]
"""Puts files into the worker's folder, which goes when the job ends, and returns further arguments."""


class WorkerProcess:
    def __init__(
        self, task: str, arguments: dict[str, Any], wheel_folders: list[str], prepare: Preparation | None
    ) -> None:
        self.progress: tuple[str, int, int] = ("Starting", 0, 0)
        self.cancelling = False
        self._outcome: Outcome | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="groundtrace-"))
        try:
            arguments = arguments | (prepare(self._folder) if prepare else {})
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        self._events = EventFile(self._folder / EVENTS_FILE)
        with (self._folder / _LOG_FILE).open("wb") as log:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-X",
                    "utf8",
                    str(START_SCRIPT),
                    "--",
                    "task_server",
                    str(self._folder),
                    *wheel_folders,
                ],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        self._send({"task": task, "arguments": arguments})

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # `poll` explains a worker that has gone
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def cancel(self) -> None:
        """Asks the worker to stop. It ends itself by force if that takes long."""
        if not self.cancelling:
            self.cancelling = True
            self._send("cancel")

    def poll(self) -> Outcome | None:
        """Updates `progress`. Returns the outcome once the process has ended, and is not called again."""
        status = self._process.poll()
        for event in self._events.receive():
            if "outcome" in event:
                self._outcome = Outcome(**event["outcome"])
            else:
                self.progress = tuple(event["progress"])
        if status is None:
            return None
        outcome = self._outcome or self._lost(status)
        assert self._process.stdin
        self._process.stdin.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        return outcome

    def wait(self) -> Outcome:
        try:
            self._process.wait()
        except KeyboardInterrupt:
            self.cancel()
            self._process.wait()
        outcome = self.poll()
        assert outcome
        return outcome

    def _lost(self, status: int) -> Outcome:
        if sys.platform != "win32":
            with suppress(OSError):  # whatever the worker had started
                os.killpg(self._process.pid, signal.SIGKILL)
        if self.cancelling:
            return Outcome("Cancelled.", status="cancelled")
        said = ""
        with suppress(OSError):
            said = (self._folder / _LOG_FILE).read_text(encoding="utf-8", errors="replace").strip()
        if said:
            print(said, file=sys.stderr)
        if status < 0:
            details = [f"It was ended by signal {-status}. If memory ran out, close other programs."]
        else:
            details = [f"Its exit status was {status}.", *said.splitlines()[-1:]]
        return Outcome("The worker process stopped unexpectedly.", details, "failed")
