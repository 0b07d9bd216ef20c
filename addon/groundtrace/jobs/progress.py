"""How long jobs report progress: to a callback, or to another process as lines of JSON in a file.

It is a file because Blender's extensions may not start threads, and pipes cannot be polled on Windows.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Progress = Callable[[str, int, int], None]
"""Called with the name of a stage, the steps done and the steps in all. Raising from it cancels the job."""

EVENTS_VARIABLE = "GROUNDTRACE_EVENTS"
"""If it names a file, a command also appends its progress, notes and errors there."""


def silent(stage: str, done: int, total: int) -> None:
    """The `Progress` that reports nowhere."""


class Counter:
    """Counts the steps of one stage, and reports each."""

    def __init__(self, progress: Progress, stage: str, total: int) -> None:
        self._progress, self._stage, self._total = progress, stage, total
        self.done = 0
        progress(stage, 0, total)

    def step(self, steps: int = 1) -> None:
        self.done += steps
        self._progress(self._stage, self.done, self._total)


class EventFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes_read = 0

    def send(self, **event: Any) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(event).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        """The events since the last call. One that is half written waits for the next."""
        lines = []
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._bytes_read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._bytes_read += sum(map(len, lines))
        return [json.loads(line) for line in lines]
