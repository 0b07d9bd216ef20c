"""The evenly resampled mesh on which BOP measures a pose's error."""

import numpy as np

from ..core.mesh import Mesh

_EDGES_IN_A_DIAGONAL = 32
_MOST_SCANNED_FACES = 20_000
"""A denser mesh is decimated to this many first."""
_MOST_FACES = 100_000


def resampled(mesh: Mesh) -> Mesh:
    """The same surface with vertices all over it, however few or many it had. Only decimation moves any."""
    mesh = mesh.without_loose_vertices().welded()
    if len(mesh.faces) > _MOST_SCANNED_FACES:
        from fast_simplification import simplify

        mesh = Mesh(*simplify(mesh.vertices, mesh.faces, target_count=_MOST_SCANNED_FACES))
    longest_allowed = mesh.diagonal / _EDGES_IN_A_DIAGONAL
    triangles = mesh.vertices[mesh.faces]
    while len(triangles) < _MOST_FACES:
        lengths = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
        is_long = lengths.max(axis=1) > longest_allowed
        if not is_long.any():
            break
        # Each long triangle is turned to start with its longest edge, and cut from that edge's middle.
        order = (lengths[is_long].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[is_long], order[..., None], axis=1).swapaxes(0, 1)
        middle = (a + b) / 2
        halves = [np.stack([a, middle, c], axis=1), np.stack([middle, b, c], axis=1)]
        triangles = np.concatenate([triangles[~is_long], *halves])
    return Mesh(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3)).welded()
