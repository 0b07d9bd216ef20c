"""What a scene asks of Blender while it is built: physics, and the geometry in .blend and animated files.

Blender gets plain data and hands back poses and meshes. `synth.runs.inside_blender` is the other end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...core.mesh import Mesh, outermost_points, thickened
from ...core.poses import Floats

_MOST_HULL_POINTS = 400
_MOST_PIECE_POINTS = 40


class Simulator(Protocol):
    def call(self, task: str, *arguments: object) -> Any:
        """Runs one of `inside_blender`'s tasks in a Blender, and returns its result."""


@dataclass(frozen=True)
class Tuning:
    """How bodies are settled. Lengths are in the solver's units, and time is in frames."""

    linear_damping: float
    angular_damping: float
    friction: float
    time_scale: float
    substeps: int
    most_frames: int
    frames_between_checks: int
    at_rest: float
    """Bodies lie still once none has moved further than this between two checks."""


DROPPING = Tuning(0.8, 0.6, 0.8, 1.0, 10, 360, 6, 0.002)
"""Damping keeps the fall slow, so that thin parts do not pass through each other between two steps."""
POURING = Tuning(0.95, 0.8, 0.6, 4.0, 40, 40, 1, 0.004)
"""Slower still, for sheet metal. Blender's own work for each piece is by the frame, so frames are long."""


@dataclass(frozen=True, eq=False)
class Hull:
    mesh: Mesh
    """Around the centre of mass."""
    centre_of_mass: Floats
    pieces: tuple[Mesh, ...] = ()
    """Convex, and around the centre of mass. If there are any, they collide in place of `mesh`."""


@dataclass(frozen=True, eq=False)
class Collider:
    mesh: Mesh
    world_from_mesh: Floats
    convex: bool


@dataclass(frozen=True, eq=False)
class Body:
    hull: Hull
    world_from_model: Floats


class SceneryFile(NamedTuple):
    """All that a .blend or .glb file renders."""

    parts: list[tuple[str, Mesh, Floats]]
    """Each part's name, mesh and pose in the world."""
    has_world: bool


def convex_hull(mesh: Mesh) -> Hull:
    hull = _hull_of(mesh.vertices, _MOST_HULL_POINTS)
    centre, _ = _centre_and_volume(hull)
    return Hull(Mesh(hull.vertices - centre, hull.faces), centre)


def hull_of_pieces(mesh: Mesh, corners_of_pieces: Sequence[ArrayLike]) -> Hull:
    """A body that collides as its convex pieces do, and has their centre of mass."""
    if not corners_of_pieces:
        return convex_hull(mesh)
    pieces = [_hull_of(np.array(corners), _MOST_PIECE_POINTS) for corners in corners_of_pieces]
    centres, volumes = zip(*map(_centre_and_volume, pieces), strict=True)
    centre = np.average(centres, axis=0, weights=volumes)
    whole = _hull_of(mesh.vertices, _MOST_HULL_POINTS)
    centred = [Mesh(part.vertices - centre, part.faces) for part in (whole, *pieces)]
    return Hull(centred[0], centre, tuple(centred[1:]))


def _hull_of(points: Floats, most_points: int) -> Mesh:
    from scipy.spatial import ConvexHull  # Blender imports this module, and has no SciPy

    points = thickened(points)
    points = points[ConvexHull(points, qhull_options="QJ").vertices]
    if len(points) > most_points:
        points = outermost_points(points, 2 * most_points)
    return Mesh(points, ConvexHull(points, qhull_options="QJ").simplices)


def _centre_and_volume(convex: Mesh) -> tuple[Floats, float]:
    inside = convex.vertices.mean(axis=0)
    wedges = convex.vertices[convex.faces] - inside
    volumes = np.abs(np.linalg.det(wedges)) + 1e-30
    return inside + volumes @ wedges.sum(axis=1) / (4 * volumes.sum()), float(volumes.sum() / 6)
