"""How long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a stage, the steps done and the steps in all. Raising from it cancels the job."""


def silent(stage: str, done: int, total: int) -> None:
    """The `Progress` that reports nowhere."""


class ProgressCounter:
    """Counts the steps of one stage, and reports each."""

    def __init__(self, progress: Progress, stage: str, total: int) -> None:
        self._progress, self._stage, self._total = progress, stage, total
        self.done = 0
        progress(stage, 0, total)

    def step(self, steps: int = 1) -> None:
        self.done += steps
        self._progress(self._stage, self.done, self._total)
