"""The depth of a posed mesh at a few pixels, without a renderer."""

import numpy as np

from .camera import Camera
from .mesh import Mesh
from .poses import Floats, transform

_EDGE_SLACK = 1e-3


def depth_at(mesh: Mesh, camera_from_model: Floats, camera: Camera, pixels: Floats) -> Floats:
    """The planar depth of the first surface on each of (N, 2) pixels' rays, `inf` for a miss."""
    vertices = transform(camera_from_model, mesh.vertices)
    projected = camera.project(vertices).astype(np.float32)[mesh.faces.T]
    low, high = projected.min(axis=0).T - 0.01, projected.max(axis=0).T + 0.01
    if vertices[:, 2].min() <= 0:  # a triangle that reaches behind the camera may cover any pixel
        behind = (vertices[mesh.faces, 2] <= 0).any(axis=1)
        low[:, behind], high[:, behind] = -np.inf, np.inf
    u, v = pixels.astype(np.float32).T[..., None]
    pixel, face = np.nonzero((low[0] <= u) & (u <= high[0]) & (low[1] <= v) & (v <= high[1]))

    a, b, c = vertices[mesh.faces[face].T]
    weights = np.einsum(
        "kni,ni->kn", [np.cross(b, c), np.cross(c, a), np.cross(a, b)], camera.rays(pixels)[pixel]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        weights /= weights.sum(axis=0)
        z = np.einsum("kn,kn->n", weights, [a[:, 2], b[:, 2], c[:, 2]])
    hit, depths = (weights >= -_EDGE_SLACK).all(axis=0) & (z > 0), np.full(len(pixels), np.inf)
    np.minimum.at(depths, pixel[hit], z[hit])
    return depths
