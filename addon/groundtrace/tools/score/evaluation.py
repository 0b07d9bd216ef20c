"""What scoring finds, for detections and poses alike: the figures, and each instance's outcome."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

from ...core.poses import Floats
from ...jobs.pool import Pool
from ...jobs.progress import ProgressCounter
from .ground_truth import Table

T = TypeVar("T")
R = TypeVar("R")

TITLES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap_mask": "Mask AP",
    "ap50_mask": "Mask AP50",
    "ar": "AR",
    "ar_vsd": "AR VSD",
    "ar_mssd": "AR MSSD",
    "ar_mspd": "AR MSPD",
    "add_s": "ADD(-S)",
}
"""What each figure is called in a table."""

IMAGES_PER_TASK = 16


@dataclass
class Evaluation:
    metrics: dict[str, float]
    by_class: dict[int, dict[str, float]]
    instances: Table
    """Those that count."""
    recalls: Floats
    """For each of them: 0 or 1 for a detector, and for a pose its share of the thresholds that were met."""
    errors: Table
    """With the columns of `Error`."""
    threshold: float | None = None
    """The confidence from which detections count in `recalls` and `errors`."""
    notes: list[str] = field(default_factory=list)


def map_images(
    function: Callable[[list[T]], R], images: Iterable[T], pool: Pool, counter: ProgressCounter
) -> Iterator[R]:
    """Hands `function` a few neighbouring images at a time, which share their scene's files."""
    remaining = iter(images)
    sizes: deque[int] = deque()

    def batches() -> Iterator[list[T]]:
        while batch := list(islice(remaining, IMAGES_PER_TASK)):
            sizes.append(len(batch))
            yield batch

    for result in pool.map(function, batches()):
        counter.step(sizes.popleft())
        yield result
