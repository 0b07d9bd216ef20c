"""Cutting a concave mesh into convex pieces, which is all that a physics solver can collide quickly."""

from itertools import combinations

import msgspec
import numpy as np
from scipy.spatial import ConvexHull

from ..core.mesh import Mesh
from ..core.poses import Floats
from ..io.cache import cached

Piece = list[tuple[float, float, float]]
"""The corners of a convex piece."""

# A closed mesh that fills this much of its hull has no hollow that another part could enter.
_CONVEX_SHARE = 0.97
# V-HACD works on voxels, so it takes a few seconds whatever the number of triangles, and whether or not they
# close. CoACD fits thin walls a little closer, but takes minutes over an ordinary CAD export.
_SETTINGS = {
    "maxConvexHulls": 32,
    "resolution": 200_000,
    "maxRecursionDepth": 8,
    "maxNumVerticesPerCH": 32,
    "minimumVolumePercentErrorAllowed": 5.0,
    "asyncACD": False,
}
# Two pieces become one if that adds less than these shares to their own volume, and to the model's.
_JOINING_ADDS_TO_PAIR = 0.12
_JOINING_ADDS_TO_WHOLE = 0.05


def convex_pieces(mesh: Mesh) -> list[Piece]:
    """Convex pieces that together have about the mesh's shape, in its frame and unit.

    Cutting takes seconds, so the result is kept in the user's cache folder under the mesh's hash. The list is
    empty for a mesh that its convex hull describes well enough.
    """
    mesh = mesh.welded()
    if _is_convex(mesh):
        return []
    settings = [_SETTINGS, _JOINING_ADDS_TO_PAIR, _JOINING_ADDS_TO_WHOLE]
    inputs = [msgspec.json.encode(settings), mesh.vertices.tobytes(), mesh.faces.tobytes()]
    stored = cached("pieces", inputs, lambda: msgspec.json.encode(_cut(mesh)))
    return msgspec.json.decode(stored, type=list[Piece])


def _is_convex(mesh: Mesh) -> bool:
    hull_volume = _hull((mesh.vertices - mesh.centre) / mesh.diagonal).volume
    is_flat = hull_volume < 1e-6
    return is_flat or (mesh.is_closed and abs(mesh.volume) / mesh.diagonal**3 > _CONVEX_SHARE * hull_volume)


def _hull(points: Floats) -> ConvexHull:
    # Joggling lets flat points have a hull too.
    return ConvexHull(points, qhull_options="QJ")


def _cut(mesh: Mesh) -> list[Piece]:
    import vhacdx  # not at the top: Blender gets the pieces with the plan, and may not have it

    counted_faces = np.insert(mesh.faces, 0, 3, axis=1).astype(np.uint32).ravel()
    cut = vhacdx.compute_vhacd(mesh.vertices - mesh.centre, counted_faces, **_SETTINGS)
    pieces = _joined([np.array(corners) for corners, _ in cut if len(corners) > 3])
    return [list(map(tuple, (corners + mesh.centre).tolist())) for corners in pieces]


def _joined(pieces: list[Floats]) -> list[Floats]:
    """Joins pieces that are about convex together. V-HACD cuts up even a flat plate, and each piece costs."""
    corners = dict(enumerate(pieces))
    volumes = {index: _hull(points).volume for index, points in corners.items()}
    most_added = _JOINING_ADDS_TO_WHOLE * sum(volumes.values())

    def growth(first: int, second: int) -> float:
        apart = volumes[first] + volumes[second]
        added = _hull(np.vstack([corners[first], corners[second]])).volume - apart
        return added / apart if added < most_added else np.inf

    growths = {pair: growth(*pair) for pair in combinations(corners, 2)}
    while growths and min(growths.values()) < _JOINING_ADDS_TO_PAIR:
        kept, gone = min(growths, key=growths.__getitem__)
        points = np.vstack([corners[kept], corners.pop(gone)])
        corners[kept] = points[_hull(points).vertices]
        volumes[kept] += volumes.pop(gone)
        growths = {
            pair: growth(*pair) if kept in pair else growths[pair] for pair in combinations(corners, 2)
        }
    return list(corners.values())
