"""The one protocol between groundtrace and a process that it starts: a Blender, or the panel's worker.

A request is a line of JSON on the child's standard input. The child answers with events, which are lines of
JSON in a file: any number of `progress` and `note`, and then `result` or `raised`. It is a file because
Blender's extensions may not start threads, pipes cannot be polled on Windows, and Blender prints much else.
The end of the input tells the child that its parent has gone, so no child outlives a parent that is killed.

    with ChildProcess() as child:                 # in the parent
        child.start([sys.executable, "script.py"])
        volume = child.ask("measure", {"path": "cup.ply"})

    serve({"measure": measure})                   # in script.py; calls measure(path="cup.ply")
"""

import _thread
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Self

from ..core.errors import GroundtraceError, error_from_json, error_to_json
from .progress import Progress, silent

EVENTS_VARIABLE = "GROUNDTRACE_EVENTS"
"""If it names a file, a command also appends its progress, notes and errors there."""
_FOLDER_VARIABLE = "GROUNDTRACE_CHILD_FOLDER"
_CANCEL = "cancel"
_SECONDS_BETWEEN_POLLS = 0.02
_LINES_KEPT = 200
_BLENDER_STATUS_LINES = ("Fra:", "Saved:", "Time:", "Cleaning temp", "Blender quit")

_stopping = threading.Event()
"""Set in a child whose parent has cancelled or gone."""


class ChildLostError(Exception):
    """The child ended, or was given up, without an answer."""


class _GrowingFile:
    """A file that another process appends lines to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.bytes_read = 0

    def new_lines(self, is_complete: bool = False) -> list[str]:
        """A line that is half written waits for the next call, unless the file is complete."""
        lines = []
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self.bytes_read)
            lines = [line for line in file if is_complete or line.endswith(b"\n")]
        self.bytes_read += sum(map(len, lines))
        return [line.decode(errors="replace").rstrip() for line in lines]


class ChildProcess:
    """The parent's end. It starts no thread.

    Attributes:
        folder: Scratch space for both sides, and the child's temporary folder. `close` deletes it.
        progress: The latest stage, steps done and steps in all that the child has reported.
        events: All its other events since the last request.
        last_lines: The end of what it has printed, without Blender's status lines.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="groundtrace-"))
        self.progress: tuple[str, int, int] | None = None
        self.events: list[dict[str, Any]] = []
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._event_file = _GrowingFile(self.folder / "events.jsonl")
        self._output = _GrowingFile(self.folder / "output.log")
        self._log = self._output.path.open("wb", buffering=0)
        self._process: subprocess.Popen[bytes] | None = None
        self._has_own_group = False

    def start(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None, serves: bool = True
    ) -> None:
        """Starts the child.

        Args:
            command: The program and its arguments.
            environment: Replaces this process's.
            serves: Whether the child calls `serve`. It then gets a process group of its own, which keeps
                Ctrl-C from it and lets `close` end all that it has started. Any other child, such as a
                groundtrace command, stays in this process's group and ends with that.
        """
        variables = dict(os.environ if environment is None else environment)
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP", _FOLDER_VARIABLE), str(self.folder))
        variables[EVENTS_VARIABLE] = str(self._event_file.path)
        variables |= {"PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONUNBUFFERED": "1"}
        self._has_own_group = serves
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=variables,
            bufsize=0,
            process_group=0 if serves else None,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    @property
    def status(self) -> int | None:
        """The exit status, or None while the child runs."""
        assert self._process
        return self._process.poll()

    @property
    def last_words(self) -> str:
        return self.last_lines[-1].strip() if self.last_lines else "without a word"

    def ask(
        self,
        task: str,
        arguments: Mapping[str, Any] | None = None,
        progress: Progress = silent,
        watch: Callable[[list[str]], None] | None = None,
    ) -> Any:
        """Sends a request and waits for its result.

        Args:
            task: A key of what the child serves.
            arguments: Its keyword arguments, as JSON can hold them.
            progress: Gets the child's progress.
            watch: Called many times a second with the lines that the child has printed since, if any.
                It gives up a child that hangs by raising `ChildLostError`.

        Raises:
            GroundtraceError: What the task raised.
            ChildLostError: No answer will come.
        """
        self.send(task, arguments)
        self._follow(progress, watch, until_answered=True)
        return self.result()

    def wait(self, progress: Progress = silent) -> int:
        """Follows the child to its end, and returns its exit status."""
        self._follow(progress, None, until_answered=False)
        assert self.status is not None
        return self.status

    def _follow(
        self, progress: Progress, watch: Callable[[list[str]], None] | None, until_answered: bool
    ) -> None:
        while True:
            has_ended = self.status is not None
            printed = self.receive(progress)
            if has_ended or (until_answered and (self.values("result") or self.values("raised"))):
                return
            if watch:
                watch(printed)
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def send(self, task: str, arguments: Mapping[str, Any] | None = None) -> None:
        """Sends a request without waiting. `receive` and `result` follow it."""
        self.receive()
        self.events.clear()
        # Cycles prints without end. The child shares this position in the file, so its log starts afresh.
        with suppress(ValueError):  # closed
            self._log.seek(0)
            self._log.truncate()
        self._output.bytes_read = 0
        self._write({"task": task, "arguments": arguments or {}})

    def cancel(self) -> None:
        """Stops the child's task as Ctrl-C would. The child then ends."""
        assert self._process
        if self._has_own_group:
            self._write(_CANCEL)
        else:
            self._process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)

    def _write(self, message: object) -> None:
        assert self._process and self._process.stdin
        with suppress(OSError, ValueError):  # `result` explains a child that has gone
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def receive(self, progress: Progress = silent) -> list[str]:
        """Takes in what the child has sent, without waiting. Returns the lines that it has printed since."""
        printed = self._output.new_lines(is_complete=self.status is not None)
        self.last_lines.extend(
            line for line in printed if line and not line.startswith(_BLENDER_STATUS_LINES)
        )
        events = [json.loads(line) for line in self._event_file.new_lines()]
        self.events += [event for event in events if "progress" not in event]
        for event in events:
            if "progress" in event:
                self.progress = tuple(event["progress"])
                progress(*event["progress"])
        return printed

    def values(self, kind: str) -> list[Any]:
        """Of the events of one kind, such as `note`."""
        return [event[kind] for event in self.events if kind in event]

    def result(self) -> Any:
        """The answer that has been received. Raises as `ask` does."""
        for error in self.values("raised"):
            raise error_from_json(error)
        for result in self.values("result"):
            return result
        raise ChildLostError(self.last_words)

    def close(self) -> None:
        """Ends the child and all that it has started, at once. It may be called again, from any thread."""
        if self._process and self._process.stdin and not self._process.stdin.closed:
            if self.status != 0:
                self._kill(self._process)
            self._process.stdin.close()
            self._process.wait()
        self._log.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        elif self._has_own_group:
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group that ended
                os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


def send_event(**event: object) -> None:
    """Tells the parent, if there is one."""
    if path := os.environ.get(EVENTS_VARIABLE):
        with Path(path).open("ab") as file:
            file.write(json.dumps(event).encode() + b"\n")


def send_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` that reports to the parent."""
    if _stopping.is_set():  # the interrupt was lost, as it is inside a destructor
        raise KeyboardInterrupt
    send_event(progress=[stage, done, total])


def shared_folder() -> Path:
    """In a child, its parent's `ChildProcess.folder`."""
    return Path(os.environ[_FOLDER_VARIABLE])


def serve(
    tasks: Mapping[str, Callable[..., Any]],
    *,
    once: bool = False,
    seconds_to_stop: float = 0,
    idle_limit_s: float | None = None,
) -> None:
    """The child's end: answers requests until the parent cancels or has gone, and then ends the process.

    A `GroundtraceError` or `OSError` is raised again in the parent. Any other error is a crash.

    Args:
        tasks: The functions that may be asked for, by name. JSON must be able to hold their results.
        once: Return after the first answer.
        seconds_to_stop: How long a task that is interrupted may take to tidy up, before it is killed.
        idle_limit_s: End after this long without a request.
    """
    from ..io.files import explain  # the panel imports this module while Blender starts

    listener = _Listener(seconds_to_stop)
    try:
        while True:
            request = listener.requests.get(timeout=idle_limit_s)
            try:
                send_event(result=tasks[request["task"]](**request["arguments"]))
            except GroundtraceError as error:
                send_event(raised=error_to_json(error))
            except OSError as error:
                send_event(raised=error_to_json(explain(error)))
            if once and not _stopping.is_set():
                return
    except (KeyboardInterrupt, queue.Empty):
        listener.end_process()


class _Listener:
    """Reads the requests in a thread, so that a task in the main thread can be stopped."""

    def __init__(self, seconds_to_stop: float) -> None:
        self.requests: queue.Queue[dict[str, Any]] = queue.Queue()
        self._is_orphaned = False
        self._folder = shared_folder()
        self._seconds_to_stop = seconds_to_stop
        # Not standard input itself. On Windows, a thread that waits on that blocks the loading of libraries.
        # And BlenderProc's writer forks, whose child would wait for ever on the lock of sys.stdin.
        self._lines = os.fdopen(os.dup(0), "rb", buffering=0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for request in map(json.loads, self._lines):
            if request == _CANCEL:
                break
            self.requests.put(request)
        else:
            self._is_orphaned = True
        _stopping.set()
        if self._seconds_to_stop:
            _thread.interrupt_main()
            self.requests.put({})  # wakes the main thread if it is idle, so that it sees the interrupt
            time.sleep(self._seconds_to_stop)  # after that it is a crash, which every job survives
        self.end_process()

    def end_process(self) -> NoReturn:
        if self._is_orphaned:
            shutil.rmtree(self._folder, ignore_errors=True)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)  # the group that `ChildProcess.start` made
        os._exit(1)
