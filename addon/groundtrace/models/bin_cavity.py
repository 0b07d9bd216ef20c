"""The hollow of a bin, seen from above: where water would stand in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from ..core.mesh import Mesh, thickened
from ..core.poses import Bools, Floats, Ints, pose, rotation_about, transform

NO_HOLLOW = (
    "has no hollow that is open upwards",
    "Give a bin with a floor and walls all around, and check its `up` and `rotation_deg`",
)
"""The cause and the remedy when `Cavity.of` finds none."""

_CELLS_ACROSS = 160
_POINTS_PER_CELL = 8
_MOST_POINTS = 2_000_000
# Smaller hollows than this share of the largest are grooves and pockets between ribs, not compartments.
_LEAST_COMPARTMENT = 0.05


@dataclass(frozen=True, eq=False)
class Footprint:
    """The cells under a turned part."""

    cells: Bools
    corner: Floats
    """(2,): where the first cell begins, from the part's origin."""


@dataclass(frozen=True, eq=False)
class Cavity:
    """A grid over a bin. Its z is the world's, and its x runs along the bin."""

    world_from_grid: Floats
    cell_m: float
    floor: Floats
    """The height of the bin's top surface in each cell."""
    rim: Floats
    """The height at which water would run out of each cell, or -inf for a cell outside the hollow."""

    @classmethod
    def of(cls, mesh: Mesh, world_from_mesh: Floats) -> Self | None:
        """The hollow of a posed mesh, or None if nothing that is open upwards has walls all around it."""
        level_axis = world_from_mesh[:3, np.abs(world_from_mesh[2, :2]).argmin()]
        turn = rotation_about((0, 0, 1), np.degrees(np.arctan2(level_axis[1], level_axis[0])))
        upright = Mesh(transform(pose(turn.T) @ world_from_mesh, mesh.vertices), mesh.faces)
        low, high = upright.bounds
        cell_m = float((high - low)[:2].max()) / _CELLS_ACROSS
        start = np.array([low[0] - cell_m, low[1] - cell_m, 0])
        points = _dense_points(upright, cell_m) - start

        cells = (points[:, :2] / cell_m).astype(int)
        # The holes in a crate's floor count as floor.
        floor = np.full(cells.max(axis=0) + 2, low[2])
        np.maximum.at(floor, tuple(cells.T), points[:, 2])
        floor = ndimage.grey_closing(floor, size=3)  # fills the odd cell that no point fell into
        rim = _water_level(floor)
        hollows, count = ndimage.label(rim - floor > cell_m)
        if not count:
            return None
        volumes = np.bincount(hollows.ravel(), (rim - floor).ravel())
        volumes[0] = 0
        rim[volumes[hollows] < _LEAST_COMPARTMENT * volumes.max()] = -np.inf
        return cls(pose(turn, turn @ start), cell_m, floor, rim)

    @cached_property
    def grid_from_world(self) -> Floats:
        return np.linalg.inv(self.world_from_grid)

    @cached_property
    def is_hollow(self) -> Bools:
        return np.isfinite(self.rim)

    @property
    def volume_m3(self) -> float:
        return float((self.rim - self.floor)[self.is_hollow].sum() * self.cell_m**2)

    @cached_property
    def bounds(self) -> Floats:
        """(2, 3): the lowest and the highest corner of the hollow, in the grid's frame."""
        cells = np.argwhere(self.is_hollow)
        low = [*cells.min(axis=0) * self.cell_m, self.floor[self.is_hollow].min()]
        high = [*(cells.max(axis=0) + 1) * self.cell_m, self.rim.max()]
        return np.array([low, high])

    def holds(self, point_world: Floats) -> bool:
        """Whether a point lies over the hollow, and below its rim."""
        x, y, z = transform(self.grid_from_world, point_world)
        row, column = np.floor(np.array([x, y]) / self.cell_m).astype(int)
        if not (0 <= row < self.rim.shape[0] and 0 <= column < self.rim.shape[1]):
            return False
        # The floor is each cell's highest point, which beside a wall is the wall.
        return bool(self.bounds[0, 2] - self.cell_m <= z <= self._rim_up_to_walls[row, column])

    @cached_property
    def _rim_up_to_walls(self) -> Floats:
        return ndimage.maximum_filter(self.rim, size=3)

    def footprint(self, points_grid: Floats) -> Footprint:
        """The cells that the convex outline of (N, 3) points touches."""
        corner = points_grid[:, :2].min(axis=0)
        outline = (points_grid[:, :2] - corner) / self.cell_m
        centres = np.moveaxis(np.indices(outline.max(axis=0).astype(int) + 1), 0, -1) + 0.5
        sides = ConvexHull(outline, qhull_options="QJ").equations
        half_cell = np.abs(sides[:, :2]).sum(axis=1) / 2
        return Footprint((centres @ sides[:, :2].T + sides[:, 2] <= half_cell).all(axis=-1), corner)

    def places_for(self, points_grid: Floats) -> tuple[Footprint | None, Ints]:
        """The points' footprint, and the (N, 2) cells at which it can begin and lie wholly in the hollow."""
        if (np.ptp(points_grid, axis=0)[:2] >= np.ptp(self.bounds, axis=0)[:2]).any():
            return None, np.empty((0, 2), dtype=int)
        from scipy.signal import fftconvolve  # a third of a second, which a recipe without a bin does not pay

        footprint = self.footprint(points_grid)
        on_walls = fftconvolve(~self.is_hollow * 1.0, footprint.cells[::-1, ::-1] * 1.0, mode="valid")
        return footprint, np.argwhere(on_walls < 0.5)

    def takes(self, points: Floats) -> bool:
        """Whether a part with these outermost points fits in the hollow."""
        return next(self.ways_in(points), None) is not None

    def ways_in(self, points: Floats) -> Iterator[Floats]:
        """Rotations into the grid's frame with which a part, lying or standing squarely, fits in the hollow.

        It fits if it passes the opening, and its middle is then below the rim.
        """
        depth_m = np.ptp(self.bounds[:, 2])
        axes = _box_axes(points)
        for upwards in range(3):
            for yaw_deg in range(0, 180, 15):
                rotation = rotation_about((0, 0, 1), yaw_deg) @ np.roll(axes, upwards, axis=0)
                turned = points @ rotation.T
                if np.ptp(turned[:, 2]) / 2 <= depth_m and len(self.places_for(turned)[1]):
                    yield rotation


def _dense_points(mesh: Mesh, cell_m: float) -> Floats:
    """Points all over the surface, and along every edge, so that the thinnest wall marks its cells."""
    starts = mesh.vertices[mesh.faces.ravel()]
    edges = mesh.vertices[np.roll(mesh.faces, -1, axis=1).ravel()] - starts
    lengths = np.linalg.norm(edges[:, :2], axis=1)
    spacing = max(cell_m / 2, lengths.sum() / _MOST_POINTS)
    counts = (lengths / spacing).astype(int) + 1
    edge = np.repeat(np.arange(len(edges)), counts)
    steps = np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts)
    on_edges = starts[edge] + edges[edge] * (steps / counts[edge])[:, None]
    shadow = Mesh(mesh.vertices * [1, 1, 0], mesh.faces)
    count = min(_MOST_POINTS, int(_POINTS_PER_CELL * shadow.areas.sum() / cell_m**2))
    if not count:
        return on_edges
    return np.concatenate([on_edges, mesh.points_at(*shadow.sample(count, np.random.default_rng(0)))])


def _water_level(floor: Floats) -> Floats:
    """Floods the grid, and lets the water run off over its border."""
    level = floor.copy()
    level[1:-1, 1:-1] = floor.max()
    neighbours = ndimage.generate_binary_structure(2, 1)
    while True:
        lower = np.maximum(floor, ndimage.minimum_filter(level, footprint=neighbours))
        if np.array_equal(lower, level):
            return level
        level = lower


def _box_axes(points: Floats) -> Floats:
    """The rotation that lines points up with a tight box around them."""
    from trimesh.bounds import oriented_bounds  # half a second, which commands that read no mesh do not pay

    rotation = oriented_bounds(thickened(points))[0][:3, :3]
    return rotation * np.sign(np.linalg.det(rotation))
