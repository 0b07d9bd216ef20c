"""How a dataset's cameras are held, as `generate --like` and `report --against` both measure it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..core.poses import Floats

_PERCENTILES = (2, 98)  # a few wrong annotations must not widen a range


def camera_angles_deg(ups: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The `elevation_deg` and `roll_deg` of cameras, given which way is up in the axes of each."""
    right, down, forward = np.transpose(ups)
    elevations_deg = np.degrees(np.arcsin(np.clip(-forward, -1, 1)))
    return elevations_deg, _unwrapped_deg(np.arctan2(-right, -down))


def _unwrapped_deg(angles: Floats) -> Floats:
    """Angles around their mean, so that those of a camera that hangs upside down form one narrow range."""
    mean = np.angle(np.exp(1j * angles).sum())
    return np.degrees(mean + np.angle(np.exp(1j * (angles - mean))))


def recipe_range(values: ArrayLike) -> tuple[float, float]:
    """To three digits, which are the same on every machine, and so is the run's hash."""
    low, high = np.percentile(np.asarray(values, dtype=float), _PERCENTILES)
    return float(f"{low:.3g}"), float(f"{high:.3g}")
