"""Blender's end of a worker process.

A window's OpenGL context keeps pyrender from opening its own, so no job runs inside Blender.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...jobs.child_process import ChildLostError, ChildProcess
from .tasks import Outcome

START_SCRIPT = Path(__file__).with_name("worker") / "start.py"

Preparation = Callable[[Path], dict[str, Any]]
"""Puts files into the worker's folder, which goes when the job ends, and returns further arguments."""


@contextmanager
def _surviving_broken_pipes() -> Iterator[None]:
    """Blender does not ignore SIGPIPE, so writing to a worker that has just ended would kill it."""
    if sys.platform == "win32":
        yield
        return
    earlier = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGPIPE, earlier or signal.SIG_DFL)


class WorkerProcess:
    def __init__(
        self, task: str, arguments: dict[str, Any], wheel_folders: list[str], prepare: Preparation | None
    ) -> None:
        self.cancelling = False
        self._child = ChildProcess()
        try:
            python = [sys.executable, "-I", "-X", "utf8"]
            self._child.start([*python, str(START_SCRIPT), "--", "task_server", *wheel_folders])
            arguments = arguments | (prepare(self._child.folder) if prepare else {})
            with _surviving_broken_pipes():
                self._child.send(task, arguments)
        except BaseException:
            self._child.close()
            raise

    @property
    def progress(self) -> tuple[str, int, int]:
        return self._child.progress or ("Starting", 0, 0)

    def cancel(self) -> None:
        """Asks the worker to stop. It ends itself by force if that takes long."""
        if not self.cancelling:
            self.cancelling = True
            with _surviving_broken_pipes():
                self._child.cancel()

    def poll(self) -> Outcome | None:
        """Updates `progress`. Returns the outcome once the process has ended, and is not called again."""
        status = self._child.status
        self._child.receive()
        if status is None:
            return None
        with self._child:
            try:
                return Outcome(**self._child.result())
            except ChildLostError:
                return self._lost(status)

    def wait(self) -> Outcome:
        try:
            self._child.wait()
        except KeyboardInterrupt:
            self.cancel()
            self._child.wait()
        outcome = self.poll()
        assert outcome
        return outcome

    def _lost(self, status: int) -> Outcome:
        if self.cancelling:
            return Outcome("Cancelled.", status="cancelled")
        print(*self._child.last_lines, sep="\n", file=sys.stderr)
        if status < 0:
            details = [f"It was ended by signal {-status}. If memory ran out, close other programs."]
        else:
            details = [f"Its exit status was {status}.", self._child.last_words]
        return Outcome("The worker process stopped unexpectedly.", details, "failed")
