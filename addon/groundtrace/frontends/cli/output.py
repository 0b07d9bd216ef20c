"""What commands print. Progress, notes and errors also go out as events, if a front end listens."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from ...core.messages import phrase_to_json
from ...jobs.child_process import EVENTS_VARIABLE, send_event, send_progress
from ...jobs.progress import Progress

_SECONDS_BETWEEN_LINES = 10
_NOTES_SHOWN = 12


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and an occasional line in a log. Both go to standard error."""
    if not sys.stderr.isatty() or os.environ.get(EVENTS_VARIABLE):
        yield _ProgressLines()
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        "left",
        progress.TimeRemainingColumn(),
    )
    stages: dict[str, progress.TaskID] = {}
    terminal = console.Console(stderr=True)
    with progress.Progress(
        *columns, console=terminal, redirect_stdout=False, speed_estimate_period=600
    ) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if total and stage not in stages:
                stages[stage] = bars.add_task(stage, total=total)
            if total:
                bars.update(stages[stage], completed=done, total=total)

        yield report


class _ProgressLines:
    def __init__(self) -> None:
        self._begin("")

    def _begin(self, stage: str) -> None:
        self._stage = stage
        self._done = 0
        self._started = self._printed = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        send_progress(stage, done, total)
        if stage != self._stage:
            self._begin(stage)
        now = time.monotonic()
        if done > self._done and (done == total or now - self._printed > _SECONDS_BETWEEN_LINES):
            line = f"{stage} {done}/{total}"
            if done < total:
                line += f", {timedelta(seconds=round((now - self._started) * (total - done) / done))} left"
            print(line, file=sys.stderr, flush=True)
            self._done = done
            self._printed = now


def by_reason(reasons: Counter[str]) -> str:
    return ", ".join(f"{number:,} {reason}" for reason, number in reasons.most_common()) or "none"


def print_notes(notes: Iterable[str]) -> None:
    listed = list(dict.fromkeys(notes))
    if len(listed) > _NOTES_SHOWN:
        listed[_NOTES_SHOWN:] = [f"and {len(listed) - _NOTES_SHOWN} more"]
    for note in listed:
        send_event(note=phrase_to_json(note + "."))
        print(f"note: {note}.")


def print_warning(message: object, *_place: object, **_details: object) -> None:
    """Stands in for `warnings.showwarning`."""
    send_event(note=[str(message)])
    print(f"warning: {message}", file=sys.stderr)


def print_status(line: str) -> None:
    """Goes where the progress goes, above the bar if there is one."""
    print(line, file=sys.stderr, flush=True)


def print_error(text: str) -> None:
    send_event(error=phrase_to_json(text))
    print(f"error: {text}", file=sys.stderr)


def print_fields(**fields: object) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value:
            print(f"  {name.replace('_', ' '):<{width}}  {value}")
