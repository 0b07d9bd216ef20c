"""The ground trace: the smallest vertical gap under an actor's mesh, and what is on the other side of it.

Between two meshes that gap lies at a vertex of one of them or where two edges cross. So rays go down from
the vertices and edges of the actor's underside, and up from those of each support.
"""

from typing import NamedTuple

import numpy as np

from ...core.poses import Bools, Floats, Ints
from ...datasets.dump.records import Ground
from .raycast import RaycastObject, RaycastScene

_UP = np.array([0.0, 0.0, 1.0])
_POINTS_ACROSS = 200
_CELLS_ACROSS = 16
_FINE_RAYS = 200


class _Gap(NamedTuple):
    metres: float
    slope_deg: float


_NO_GAP = _Gap(np.inf, 0.0)


def trace_ground(actor: RaycastObject, geometry: RaycastScene) -> Ground:
    low, high = actor.bounds
    size = float(np.linalg.norm(high - low))
    underside = _outline_points(actor, -1, low, high, size / _POINTS_ACROSS)
    supports = [s for s in geometry.near(np.array([low[0], low[1], -np.inf]), high) if s is not actor]
    best, surface = _NO_GAP, None
    for support in sorted(supports, key=lambda obj: obj.bounds[1, 2], reverse=True):
        top = support.bounds[1, 2]
        if low[2] - top >= best.metres:
            break
        shared = np.maximum(low, support.bounds[0]), np.minimum(high, support.bounds[1])
        above = underside[_over(underside, *shared) & (underside[:, 2] - top < best.metres)]
        below = _outline_points(support, 1, *shared, size / _POINTS_ACROSS)
        below = below[(below[:, 2] <= high[2]) & (low[2] - below[:, 2] < best.metres)]
        gap = _smallest_gap(actor, above, support, -1, size)
        # Where both find the same gap, the support's own face gives the slope.
        reverse = _smallest_gap(support, below, actor, 1, size)
        gap = reverse if reverse.metres < gap.metres - 1e-5 * size else gap
        if gap.metres < best.metres:
            best, surface = gap, support.name
    if surface is None:
        return Ground(hit=False)
    return Ground(True, round(best.metres, 7) + 0.0, round(best.slope_deg, 4), surface)


def _over(points: Floats, low: Floats, high: Floats) -> Bools:
    return ((points[:, :2] >= low[:2] - 1e-9) & (points[:, :2] <= high[:2] + 1e-9)).all(axis=1)


def _outline_points(obj: RaycastObject, facing: int, low: Floats, high: Floats, spacing: float) -> Floats:
    """The vertices and edge points of the faces that look up (1) or down (-1) over a rectangle."""
    faces, xy = obj.shape.mesh.faces, obj.vertices[:, :2]
    sides = np.packbits(np.column_stack([xy < low[:2], xy > high[:2]]), axis=1)[:, 0][faces.T]
    wanted = sides[0] & sides[1] & sides[2] == 0
    if obj.shape.outward:
        wanted &= obj.normals[:, 2] * facing > 1e-6
    faces = faces[wanted]
    start = obj.vertices[faces.ravel()]
    along = obj.vertices[np.roll(faces, -1, axis=1).ravel()] - start
    # Only the stretch over the rectangle is sampled: a floor's edges may be a thousand actors long.
    crossings = (np.array([low[:2], high[:2]])[:, None] - start[:, :2]) / np.where(along == 0, 1e-30, along)[
        :, :2
    ]
    enter, leave = crossings.min(axis=0).max(axis=1).clip(0, 1), crossings.max(axis=0).min(axis=1).clip(0, 1)
    counts = (np.linalg.norm(along[:, :2], axis=1) * np.maximum(leave - enter, 0) / spacing).astype(int)
    edge = np.repeat(np.arange(len(counts)), counts)
    steps = (np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts) + 0.5) / counts[edge]
    on_edges = start[edge] + along[edge] * (enter[edge] + steps * (leave - enter)[edge])[:, None]
    points = np.concatenate([obj.vertices[np.unique(faces)], on_edges])
    return points[_over(points, low, high)]


def _smallest_gap(
    source: RaycastObject, points: Floats, target: RaycastObject, heading: int, size: float
) -> _Gap:
    """Casts one ray in each cell of a coarse grid, and then more where those say that the gap is smallest."""
    if not len(points):
        return _NO_GAP
    points = points[np.argsort(-heading * points[:, 2], kind="stable")]
    cells = np.floor((points[:, :2] - points[:, :2].min(axis=0)) * (_CELLS_ACROSS / size)).astype(int)
    _, first, cell = np.unique(cells[:, 0] * 1024 + cells[:, 1], return_index=True, return_inverse=True)
    coarse, coarse_faces = _gaps(source, points[first], target, heading, size)
    expected = coarse[cell] + heading * (points[first][cell, 2] - points[:, 2])
    likely = np.flatnonzero(expected < coarse.min() + size / _CELLS_ACROSS)
    promising = likely[np.argsort(expected[likely], kind="stable")]
    # Besides the most promising points, a spread of the rest: on a slope the best is not the lowest.
    chosen = np.union1d(promising[:_FINE_RAYS], likely[:: max(1, len(likely) // _FINE_RAYS)])
    fine, fine_faces = _gaps(source, points[chosen], target, heading, size)

    gaps, faces = np.concatenate([coarse, fine]), np.concatenate([coarse_faces, fine_faces])
    cast_from = np.concatenate([points[first], points[chosen]])
    for index in np.argsort(gaps, kind="stable"):
        # A point that grazes into the target's side lies far below its top, but has not sunk that far.
        if gaps[index] >= -1e-3 * size or not target.comes_within(cast_from[index], -gaps[index] / 2):
            slope = np.degrees(np.arccos(min(1.0, abs(target.normals[faces[index], 2]))))
            return _Gap(float(gaps[index]), float(slope))
    return _NO_GAP


def _gaps(
    source: RaycastObject, points: Floats, target: RaycastObject, heading: int, size: float
) -> tuple[Floats, Ints]:
    """Each ray starts halfway inside the source, so that a point which has sunk in gets a negative gap."""
    nudge = 1e-4 * size
    thickness = source.cast(points - heading * nudge * _UP, -heading * _UP)[0]
    back = np.where(np.isfinite(thickness), thickness / 2, 0) + nudge
    distances, faces = target.cast(points - heading * back[:, None] * _UP, heading * _UP)
    if target.shape.outward:  # a hit from inside belongs to something that lies on the other side
        distances[target.normals[faces, 2] * heading > 0] = np.inf
    return distances - back, faces
