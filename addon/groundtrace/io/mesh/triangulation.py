"""Cutting polygons into triangles that cover them and nothing else."""

import numpy as np

from ...core.poses import Floats, Ints


def triangulate(vertices: Floats, corners: Ints, corner_counts: Ints) -> Ints:
    """Cuts flat or nearly flat polygons, convex or not, into triangles of the same winding.

    Args:
        vertices: (N, 3)
        corners: (C,) the vertices of all the polygons, one polygon after the other.
        corner_counts: (P,) how many corners each has. Fewer than three give no triangle.

    Returns:
        (T, 3) indices into `corners`.
    """
    if (corner_counts == 3).all():
        return np.arange(len(corners)).reshape(-1, 3)
    points = vertices[corners]
    starts = np.cumsum(corner_counts) - corner_counts
    triangles = [np.empty((0, 3), dtype=np.int64)]
    for count in np.unique(corner_counts[corner_counts >= 3]):
        polygons = starts[corner_counts == count, None] + np.arange(count)
        fan = np.array([(0, corner, corner + 1) for corner in range(1, count - 1)])
        spokes = points[polygons] - points[polygons[:, :1]]
        fan_normals = np.cross(spokes[:, 1:-1], spokes[:, 2:])
        normals = fan_normals.sum(axis=1)
        # A fan covers its polygon exactly unless one of its triangles is turned over.
        folds = (np.einsum("pti,pi->pt", fan_normals, normals) < 0).any(axis=1)
        triangles.append(polygons[~folds][:, fan].reshape(-1, 3))
        for polygon, normal in zip(polygons[folds], normals[folds], strict=True):
            triangles.append(polygon[_clip_ears(_flattened(points[polygon], normal))])
    return np.concatenate(triangles)


def _flattened(points: Floats, normal: Floats) -> Floats:
    """(N, 2): the polygon seen along the axis nearest to its normal, running anticlockwise."""
    axis = int(np.abs(normal).argmax())
    across = [(axis + 1) % 3, (axis + 2) % 3]
    if normal[axis] < 0:
        across.reverse()
    return points[:, across]


def _clip_ears(outline: Floats) -> Ints:
    """(N - 2, 3): cuts off one ear after another. An ear is a convex corner that covers no other corner."""
    left = list(range(len(outline)))
    triangles = []
    place = 0
    misses = 0
    while len(left) > 3:
        place %= len(left)
        corners = [left[place - 1], left[place], left[(place + 1) % len(left)]]
        # Only an outline that crosses itself has no ear at all, and then any corner will do.
        if misses >= len(left) or _is_ear(outline[corners], outline[left]):
            triangles.append(corners)
            del left[place]
            misses = 0
        else:
            place += 1
            misses += 1
    return np.array([*triangles, left])


def _is_ear(triangle: Floats, outline: Floats) -> bool:
    edges = np.roll(triangle, -1, axis=0) - triangle
    turn = edges[0, 0] * edges[1, 1] - edges[0, 1] * edges[1, 0]
    if turn <= 0:
        return bool(turn == 0)  # a corner on a straight line covers nothing
    offsets = outline[:, None] - triangle
    covered = (edges[:, 0] * offsets[..., 1] >= edges[:, 1] * offsets[..., 0]).all(axis=1)
    # The cut that joins a hole to the rim is walked twice, so its ends are listed twice.
    is_own_corner = (offsets == 0).all(axis=2).any(axis=1)
    return not (covered & ~is_own_corner).any()
