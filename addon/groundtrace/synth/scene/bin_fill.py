"""Filling a bin: parts are poured about a layer at a time, each batch onto the pile that the last one left.

A batch that has settled no longer moves. That keeps the cost of a batch from growing with the pile, and the
pile's weight from pressing thin parts through each other. A part that ends up outside the bin, or that does
not rest on anything, is taken out and poured again.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.poses import Floats, pose, random_rotation, transform
from ...models.bin_cavity import Cavity, Footprint
from .ground_trace import trace_ground
from .raycast import BvhMesh, RaycastObject, RaycastScene
from .simulation import POURING, Body, Collider, Hull, Simulator

_MOST_IN_BATCH = 40
_RANDOM_TURNS = 12
# A part is let go over the lowest of this many places, which fills the bin evenly but not in rows.
_PLACES_COMPARED = 16
# How far above the pile a part is let go, as a share of its size.
_LIFT = 0.05
# The bin is full once this many parts in a row, in at least this many batches, have failed to stay.
_FRUITLESS_TRIES = 20
_FRUITLESS_BATCHES = 3
# A wider gap under a part, as a share of its size, is not the doing of its collision shape.
_WIDEST_GAP = 0.25
# A part that has failed to rest this often stays as it is, and `check` reports it.
_TRIES_AT_RESTING = 2


class Refusal(NamedTuple):
    reason: str
    detail: str
    position: Floats


@dataclass(eq=False)
class PouredPart:
    """A part to pour, and what became of it."""

    name: str
    shape: BvhMesh
    hull: Hull
    refusals: list[Refusal] = field(default_factory=list)
    obj: RaycastObject | None = None
    """Where it lies. None if it was not placed."""

    @property
    def placed(self) -> RaycastObject:
        assert self.obj is not None
        return self.obj

    def body(self) -> Body:
        return Body(self.hull, self.placed.world_from_local)

    def put(self, world_from_model: Floats) -> None:
        self.obj = RaycastObject(self.name, self.shape, world_from_model)

    def take_out(self, reason: str, detail: str) -> None:
        self.refusals.append(Refusal(reason, detail, self.placed.world_from_local[:3, 3]))
        self.obj = None


@dataclass(frozen=True)
class Bin:
    name: str
    cavity: Cavity
    obstacles: Sequence[RaycastObject]
    """All that is in the scene already, the bin included."""
    colliders: Sequence[Collider]
    """The same, for the solver."""
    simulator: Simulator


def pour(
    parts: Sequence[PouredPart],
    into: Bin,
    attempts: int,
    resting_clearance_m: float,
    rng: np.random.Generator,
) -> None:
    """Gives each part that finds room its `obj`, and each failed try a refusal."""
    waiting = deque(parts)
    pile: list[PouredPart] = []
    fruitless: list[int] = []
    while waiting and (len(fruitless) < _FRUITLESS_BATCHES or sum(fruitless) < _FRUITLESS_TRIES):
        batch = _release_batch(waiting, _HeightMap(into.cavity, pile), into, rng)
        staying = _settle_batch([part for part in batch if part.obj], pile, into, resting_clearance_m)
        pile += staying
        waiting.extendleft(part for part in batch if not part.obj and len(part.refusals) < attempts)
        fruitless.append(len(batch))
        if staying:
            fruitless.clear()
    rim_centre = transform(into.cavity.world_from_grid, into.cavity.bounds.mean(axis=0))
    for part in waiting:
        part.refusals.append(Refusal("full", f"{into.name} has no room left", rim_centre))


class _HeightMap:
    """How high the bin, the pile and the parts that wait in the air reach in each cell."""

    def __init__(self, cavity: Cavity, pile: Sequence[PouredPart]) -> None:
        self._cavity = cavity
        self._heights = cavity.floor.copy()
        self.covered_cells = 0
        """By the parts that wait in the air."""
        for body in (part.body() for part in pile):
            points = transform(cavity.grid_from_world @ body.world_from_model, _hull_points(body.hull))
            low = (points[:, :2].min(axis=0) / cavity.cell_m).astype(int).clip(0)
            high = (points[:, :2].max(axis=0) / cavity.cell_m).astype(int) + 1
            box = self._heights[low[0] : high[0], low[1] : high[1]]
            np.maximum(box, points[:, 2].max(), out=box)

    def release(self, hull: Hull, rng: np.random.Generator) -> Floats | None:
        """`world_from_model` just above everything else, or None if the part does not pass the opening."""
        cavity = self._cavity
        points = _hull_points(hull)
        for attempt in range(_RANDOM_TURNS + 1):
            if attempt < _RANDOM_TURNS:
                rotation = random_rotation(rng)
            elif ways_in := list(cavity.ways_in(points)):
                rotation = ways_in[rng.integers(len(ways_in))]
            turned = points @ rotation.T
            footprint, places = cavity.places_for(turned)
            if footprint and len(places):
                break
        else:
            return None
        compared = rng.choice(places, _PLACES_COMPARED)
        place = min(compared, key=lambda place: self._under(footprint, place)[footprint.cells].max())
        under = self._under(footprint, place)
        height = under[footprint.cells].max() + _LIFT * hull.mesh.diagonal - turned[:, 2].min()
        under[footprint.cells] = height + turned[:, 2].max()
        self.covered_cells += int(footprint.cells.sum())
        return cavity.world_from_grid @ pose(rotation, [*place * cavity.cell_m - footprint.corner, height])

    def _under(self, footprint: Footprint, place: Floats) -> Floats:
        rows, columns = footprint.cells.shape
        return self._heights[place[0] : place[0] + rows, place[1] : place[1] + columns]


def _hull_points(hull: Hull) -> Floats:
    return hull.mesh.vertices + hull.centre_of_mass


def _release_batch(
    waiting: deque[PouredPart], heights: _HeightMap, into: Bin, rng: np.random.Generator
) -> list[PouredPart]:
    """Takes about a layer of parts off the queue, and holds them over the pile."""
    batch: list[PouredPart] = []
    geometry = RaycastScene(into.obstacles)
    layer_cells = 0.5 * into.cavity.is_hollow.sum()
    while waiting and len(batch) < _MOST_IN_BATCH and heights.covered_cells < layer_cells:
        part = waiting.popleft()
        batch.append(part)
        world_from_model = heights.release(part.hull, rng)
        part.put(into.cavity.world_from_grid if world_from_model is None else world_from_model)
        if world_from_model is None:
            part.take_out("too_large", f"it does not pass the opening of {into.name}")
        elif touched := next(filter(part.placed.intersects, geometry.near(*part.placed.bounds)), None):
            part.take_out("overlap", f"with {touched.name}")
    return batch


def _settle_batch(
    batch: list[PouredPart], pile: Sequence[PouredPart], into: Bin, resting_clearance_m: float
) -> list[PouredPart]:
    """Returns the parts that stay. Whenever one is taken out, those that it may have held up settle again."""
    fixed = [part.body() for part in pile]
    gaps_m: dict[PouredPart, float | None] = {}
    while batch:
        bodies = [part.body() for part in batch]
        poses = into.simulator.call("settle", bodies, into.colliders, fixed, POURING)
        for part, world_from_model in zip(batch, poses, strict=True):
            part.put(world_from_model)
        geometry = _geometry(into, [*pile, *batch])
        gaps_m = {part: trace_ground(part.placed, geometry).clearance_m for part in batch}
        for part in batch:
            _take_out_if_misplaced(part, gaps_m[part], into, resting_clearance_m)
        staying = [part for part in batch if part.obj]
        if len(staying) == len(batch):
            break
        batch = staying
    if any((gaps_m[part] or 0) > resting_clearance_m / 2 for part in batch):
        _close_gaps(batch, pile, into, resting_clearance_m / 2)
    return batch


def _geometry(into: Bin, parts: Sequence[PouredPart]) -> RaycastScene:
    return RaycastScene([*into.obstacles, *(part.placed for part in parts)])


def _take_out_if_misplaced(
    part: PouredPart, gap_m: float | None, into: Bin, resting_clearance_m: float
) -> None:
    mesh = part.shape.mesh
    may_try_again = sum(refusal.reason == "not_resting" for refusal in part.refusals) < _TRIES_AT_RESTING
    if gap_m is None or not into.cavity.holds(transform(part.placed.world_from_local, mesh.centre)):
        part.take_out("outside", f"it came to rest outside {into.name}, or above its rim")
    elif may_try_again and not -resting_clearance_m <= gap_m <= _WIDEST_GAP * mesh.diagonal:
        part.take_out("not_resting", f"its ground clearance was {gap_m:.2g} m")


def _close_gaps(
    batch: Sequence[PouredPart], pile: Sequence[PouredPart], into: Bin, least_gap_m: float
) -> None:
    """Lowers parts until their true surfaces meet.

    Convex pieces are a little fatter than the part, which between the steep walls of nested cups leaves a
    gap many times as high.
    """
    for _ in batch:  # a stack may come down by one part a round
        has_moved = False
        for part in sorted(batch, key=lambda part: part.placed.bounds[0, 2]):
            gap_m = trace_ground(part.placed, _geometry(into, [*pile, *batch])).clearance_m or 0
            if gap_m > least_gap_m:
                part.put(pose(np.eye(3), (0, 0, -gap_m)) @ part.placed.world_from_local)
                has_moved = True
        if not has_moved:
            return
