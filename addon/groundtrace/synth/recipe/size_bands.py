"""Sorting models into bands of like size, each of which gets scenes that are fitted to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from .assets import ModelSource

_WIDEST_SIZE_RATIO = 5.0
"""Models that differ more than this get scenes of their own: no one view shows both well."""


@dataclass(frozen=True)
class SizeBand:
    """Models that are alike in size, and so share scenes."""

    size_m: float
    """The median of the labelled ones."""
    models: frozenset[int]
    """Indices of the labelled ones, and of the distractors that would not dwarf them."""
    labelled_count: int


def median_size_m(models: Sequence[ModelSource]) -> float:
    """To two digits, which keeps fitted lengths readable, and the same on every processor."""
    return float(f"{median(model.diameter_m for model in models):.2g}")


def size_bands(models: Sequence[ModelSource]) -> list[SizeBand]:
    """Sorts the labelled models into bands, the smallest first."""
    sizes_m = [model.diameter_m for model in models]
    labelled = [index for index, model in enumerate(models) if model.label is not None]
    distractors = [index for index, model in enumerate(models) if model.label is None]
    bands = []
    for part in _cut(sorted(labelled, key=sizes_m.__getitem__), sizes_m):
        size_m = median_size_m([models[index] for index in part])
        fitting = [index for index in distractors if sizes_m[index] <= _WIDEST_SIZE_RATIO * size_m]
        bands.append(SizeBand(size_m, frozenset(part + fitting), len(part)))
    return bands


def _cut(ascending: list[int], sizes_m: Sequence[float]) -> list[list[int]]:
    """Cuts a run of sizes that is too wide at its widest gap, preferring one near its middle."""
    logs = np.log([sizes_m[index] for index in ascending])
    if logs[-1] - logs[0] <= math.log(_WIDEST_SIZE_RATIO):
        return [ascending]
    off_middle = np.abs(logs[:-1] + logs[1:] - logs[0] - logs[-1]) / 2
    place = int((np.diff(logs) - off_middle / 10).argmax()) + 1
    return _cut(ascending[:place], sizes_m) + _cut(ascending[place:], sizes_m)


def band_turns(bands: Sequence[SizeBand]) -> list[int]:
    """An order in which each band comes once for each of its labelled models, as evenly as can be."""
    turns = [
        (turn / band.labelled_count, number)
        for number, band in enumerate(bands)
        for turn in range(band.labelled_count)
    ]
    return [number for _, number in sorted(turns)]
