"""The sentences that a terminal and the panel have in common."""

from datetime import timedelta
from typing import TYPE_CHECKING, get_args

from ..core.messages import count
from ..tools.options import Convention

if TYPE_CHECKING:
    from ..tools.findings import CheckResult
    from ..tools.repair.run import RepairedImage


def verdict(result: "CheckResult") -> str:
    found = result.severities()
    problems = f"{count(found['error'], 'error')} and {count(found['warning'], 'warning')}"
    return f"{problems} in {count(result.images, 'image')}."


def left_unchecked(result: "CheckResult") -> list[str]:
    return ["Not checked: " + what + "." for what in result.unchecked]


def rendered(images: int, seconds: float) -> str:
    return f"Rendered {count(images, 'image')} in {timedelta(seconds=round(seconds))}."


def repair_steps(image: "RepairedImage") -> str:
    if image.cause in get_args(Convention):
        return "undo that convention"
    steps = [f"drop pose {index} ({reason})" for index, reason in image.dropped.items()]
    steps += [f"rebuild a mask of pose {index}" for index in image.rebuilt_masks]
    steps += [f"rebuild row {index}" for index in image.rebuilt_rows]
    return ", ".join(steps) or "put the labels back with their poses"
