"""Recall by class, size, distance, occlusion and viewpoint, and the groups where it is lowest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...core.poses import Bools, Floats
from .ground_truth import Table

THIN_CELL = 10
"""A recall of fewer instances than this says little."""
CHANCE_RECALL = 0.03
"""Below this, the hits may be luck, and say nothing of where a model is weak."""

_MOST_WEAKNESSES = 3
_FEWEST_IN_A_GROUP = 3
_LEAST_GAP = 0.1  # in recall, between a weak group and the rest
_LEAST_SIGMAS = 3.5  # high, since the best of many possible groups is taken
_DISTANCE_CELLS = 6


class Cell(NamedTuple):
    name: str
    instances: int
    recall: float
    """NaN if it has no instance."""
    test_share: float
    training_share: float | None


class Weakness(NamedTuple):
    """A group of instances whose recall is far below that of the rest."""

    factor: str
    title: str
    cell: Cell
    recall_of_the_rest: float
    advice: str
    """Which key of a recipe gives more such instances."""


@dataclass(frozen=True)
class _Measure:
    factor: str
    values_of: Callable[[Table], Floats]
    unit: str
    low: tuple[str, str]
    """The title and the advice for a weak group below a limit, which fills their `{}`."""
    high: tuple[str, str]

    def is_known(self, table: Table) -> bool:
        return bool(np.isfinite(self.values_of(table)).any())


_FURTHER = "Raise the upper end of `camera.zones[].distance_m`"
_NEARER = "Lower the near end of `camera.zones[].distance_m`"
_ANY_POSE = ", or give `spawn_zones[].poses` a `tumbled` share"
_SIZE = _Measure(
    "Size",
    lambda table: np.sqrt(table["visible_px"]),
    "px",
    ("Small instances, under {} across", _FURTHER),
    ("Large instances, over {} across", _NEARER),
)
_BOX_SIZE = _Measure(
    "Size",
    lambda table: np.sqrt(table["box"][:, 2:].prod(axis=1)),
    "px",
    ("Small instances, with a box under {} across", _FURTHER),
    ("Large instances, with a box over {} across", _NEARER),
)
_DISTANCE = _Measure(
    "Distance",
    lambda table: table["distance_m"],
    "m",
    ("Near instances, within {}", _NEARER + " to below {}"),
    ("Far instances, beyond {}", _FURTHER + " to beyond {}"),
)
_OCCLUSION = _Measure(
    "Occlusion",
    lambda table: 100 * (1 - table["visib_fract"]),
    "%",
    ("Instances in plain view, under {} hidden", "Lower `classes[].count` and `environment.clutter[].count`"),
    (
        "Occluded instances, over {} hidden",
        "Raise `classes[].count` or `environment.clutter[].count`, or lower `camera.zones[].elevation_deg`",
    ),
)
_VIEWPOINT = _Measure(
    "Viewpoint",
    lambda table: table["elevation_deg"],
    "degrees",
    ("Views from below an elevation of {}", "Lower `camera.zones[].elevation_deg`" + _ANY_POSE),
    ("Views from above an elevation of {}", "Raise `camera.zones[].elevation_deg`" + _ANY_POSE),
)
_SIZE_EDGES_PX = [0, 16, 32, 48, 64, 96, 128, 256, np.inf]
_OCCLUSION_EDGES = [0, 10, 30, 50, 70, 100]
_ELEVATION_EDGES_DEG = [-90, -60, -30, 0, 30, 60, 90]


class _Group(NamedTuple):
    """Instances that may be a weakness."""

    explained: float
    """The sum of squares, of the differences in recall."""
    title: str
    advice: str
    members_of: Callable[[Table], Bools]
    measure: _Measure | None = None
    """None for a set of classes."""


def _has_masks(table: Table) -> bool:
    """Without them, a box's area stands in for the visible pixels."""
    return not np.allclose(table["visible_px"], table["box"][:, 2:].prod(axis=1), rtol=0.01)


class Breakdown:
    """`training` are the instances of the training set, with the same class ids, if it is known."""

    def __init__(
        self, instances: Table, recalls: Floats, names: dict[int, str], training: Table | None
    ) -> None:
        self._instances = instances
        self._recalls = recalls
        self._names = names
        self._training = training
        has_masks = _has_masks(instances) and (training is None or _has_masks(training))
        self._sizes = [_SIZE, _BOX_SIZE] if has_masks else [_BOX_SIZE]

    def _cell(self, name: str, members_of: Callable[[Table], Bools], measure: _Measure | None = None) -> Cell:
        is_member = members_of(self._instances)
        recall = float(self._recalls[is_member].mean()) if is_member.any() else np.nan
        share = None
        if self._training is not None and (measure is None or measure.is_known(self._training)):
            share = float(members_of(self._training).mean())
        return Cell(name, int(is_member.sum()), recall, float(is_member.mean()), share)

    def tables(self) -> dict[str, list[Cell]]:
        """The cells of each factor that the ground truth can give."""
        tables = {"Class": [self._class_cell([i]) for i in np.unique(self._instances["class_id"]).tolist()]}
        for measure, edges in (
            (self._sizes[0], _SIZE_EDGES_PX),
            (_DISTANCE, self._distance_edges_m()),
            (_OCCLUSION, _OCCLUSION_EDGES),
            (_VIEWPOINT, _ELEVATION_EDGES_DEG),
        ):
            if measure.is_known(self._instances):
                cells = [
                    self._range_cell(measure, low, high, high == edges[-1]) for low, high in pairwise(edges)
                ]
                tables[measure.factor] = [cell for cell in cells if cell.instances or cell.training_share]
        return tables

    def _class_cell(self, class_ids: list[int]) -> Cell:
        name = ", ".join(self._names.get(class_id, str(class_id)) for class_id in class_ids)
        return self._cell(name, lambda table: np.isin(table["class_id"], class_ids))

    def _range_cell(self, measure: _Measure, low: float, high: float, is_last: bool) -> Cell:
        def members_of(table: Table) -> Bools:
            values = measure.values_of(table)
            return (values >= low) & ((values < high) | is_last)

        name = f"over {low:g}" if np.isinf(high) else f"{low:g} to {high:g}"
        return self._cell(f"{name} {measure.unit}", members_of, measure)

    def _distance_edges_m(self) -> list[float]:
        distances_m = self._instances["distance_m"]
        distances_m = distances_m[distances_m > 0]
        if not len(distances_m):
            return []
        near_m, far_m = np.percentile(distances_m, (2, 98))
        inner_m = np.geomspace(near_m, far_m, _DISTANCE_CELLS + 1)[1:-1]
        return [0, *sorted({float(f"{edge:.2g}") for edge in inner_m}), np.inf]

    def weaknesses(self) -> list[Weakness]:
        """The group that explains most of the differences in recall, and then the same among the rest."""
        found: list[Weakness] = []
        is_left = np.ones(len(self._instances), dtype=bool)
        while len(found) < _MOST_WEAKNESSES and self._recalls.mean() >= CHANCE_RECALL:
            candidates = list(self._candidates(is_left))
            if not candidates:
                break
            group = max(candidates, key=lambda group: group.explained)
            is_member = is_left & group.members_of(self._instances)
            is_left &= ~is_member
            factor = group.measure.factor if group.measure else "Class"
            title = f"{group.title}, among the rest" if found else group.title
            cell = self._cell(title, group.members_of, group.measure)
            cell = cell._replace(
                instances=int(is_member.sum()), recall=float(self._recalls[is_member].mean())
            )
            found.append(Weakness(factor, title, cell, float(self._recalls[is_left].mean()), group.advice))
        return found

    def _candidates(self, is_left: Bools) -> Iterator[_Group]:
        instances = self._instances[is_left]
        recalls = self._recalls[is_left]
        for measure in (_OCCLUSION, *self._sizes, _DISTANCE, _VIEWPOINT):
            for sign, (title, advice) in ((1, measure.low), (-1, measure.high)):
                if split := _weakest_below(sign * measure.values_of(instances), recalls, groups=2):
                    gain, limit = split
                    text = f"{sign * limit:.3g} {measure.unit}"
                    members_of = _below(measure, sign, limit)
                    yield _Group(gain, title.format(text), advice.format(text), members_of, measure)

        class_ids, classes = np.unique(instances["class_id"], return_inverse=True)
        class_recalls = np.bincount(classes, recalls) / np.bincount(classes)
        if split := _weakest_below(class_recalls[classes], recalls, groups=len(class_ids)):
            weak = class_ids[class_recalls < split[1]].tolist()
            title = f"{'The class' if len(weak) == 1 else 'The classes'} {self._class_cell(weak).name}"
            advice = (
                "Raise `classes[].count` for these, and compare the model's colours with the real object's"
            )
            yield _Group(split[0], title, advice, lambda table: np.isin(table["class_id"], weak))


def _below(measure: _Measure, sign: int, limit: float) -> Callable[[Table], Bools]:
    return lambda table: sign * measure.values_of(table).astype(float) < limit


def _weakest_below(values: Floats, recalls: Floats, groups: int) -> tuple[float, float] | None:
    """The limit that best parts low recalls, below it, from high ones. None if no limit clearly does.

    Args:
        values: One for each instance, NaN where it is not known.
        recalls: Likewise.
        groups: How many groups were sorted by their recall to give the values, which flatters the result.

    Returns:
        The sum of squares that the limit explains, and the limit.
    """
    is_known = np.isfinite(values)
    order = np.argsort(values[is_known], kind="stable")
    values = values[is_known][order].astype(float)
    recalls = recalls[is_known][order]
    total = len(values)
    if total < 2 * _FEWEST_IN_A_GROUP:
        return None
    below = np.arange(1, total)
    sums = recalls.cumsum()
    gaps = (sums[-1] - sums[:-1]) / (total - below) - sums[:-1] / below
    is_possible = (np.diff(values) > 0) & (np.minimum(below, total - below) >= _FEWEST_IN_A_GROUP)
    explained = np.where(is_possible & (gaps >= _LEAST_GAP), gaps**2 * below * (total - below) / total, 0)
    best = int(explained.argmax())
    gain = float(explained[best] - (groups - 2) * recalls.var())
    if gain <= _LEAST_SIGMAS**2 * recalls.var():
        return None
    return gain, float(values[best : best + 2].mean())
