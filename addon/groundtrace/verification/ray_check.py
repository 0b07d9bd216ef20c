"""Holding a posed mesh against a depth image at a few pixels, without a renderer."""

import numpy as np

from ..core.camera import Camera
from ..core.lens_remap import label_pinhole
from ..core.mesh import Mesh
from ..core.poses import Bools, Floats, Ints, transform

# A renderer works in float32, so its ray may pass this far from the pixel's centre.
_SLACK_PX = 0.05
# Behind a lens, a pixel shows what the pinhole's nearest pixel shows: up to half a diagonal away.
_LENS_SLACK_PX = 0.75
# Its depth for a surface may differ from ours by this share of the depth.
_DEPTH_TOLERANCE = 5e-4
# Behind a lens, a surface is followed from that pixel to the ray, which may lead past a triangle's corners.
_STEEPEST_SLOPE = 2.0


def explains_depth(
    mesh: Mesh, camera_from_model: Floats, camera: Camera, pixels: Floats, depths: Floats
) -> Bools:
    """For each of (N, 2) pixels, whether the first surface on its ray can lie at that planar depth.

    A ray that grazes an edge may hit the triangle or pass it, so either result is accepted.
    """
    slack_px = _SLACK_PX
    tolerance = _DEPTH_TOLERANCE
    if camera.lens:
        rays = camera.rays(pixels)
        camera = label_pinhole(camera)
        pixels = camera.project(rays)
        slack_px = _LENS_SLACK_PX
        tolerance += _STEEPEST_SLOPE * slack_px / camera.fx
    vertices = transform(camera_from_model, mesh.vertices)
    pixel, face = _pixels_in_boxes(vertices, mesh, camera, pixels, slack_px)
    corners = a, b, c = vertices[mesh.faces[face].T]
    # Each edge spans a plane with the camera. These normals point into the triangle.
    normals = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)])
    volume = np.einsum("ni,ni->n", a, normals[0])
    normals *= np.sign(volume)[:, None]
    sides = np.einsum("kni,ni->kn", normals, camera.rays(pixels)[pixel])

    def per_pixel(vectors: Floats) -> Floats:
        return np.hypot(vectors[..., 0] / camera.fx, vectors[..., 1] / camera.fy)

    with np.errstate(divide="ignore", invalid="ignore"):
        inside_px = (sides / per_pixel(normals)).min(axis=0)
        # Inverse depth is linear across a triangle, and changes fast on one that is seen edge-on.
        inverse = sides.sum(axis=0) / abs(volume)
        spread = slack_px * per_pixel(normals.sum(axis=0)) / abs(volume)
        nearest = np.maximum(1 / (inverse + spread), corners[..., 2].min(axis=0))
        farthest = np.minimum(1 / np.maximum(inverse - spread, 0), corners[..., 2].max(axis=0))
    is_in_front = farthest < depths[pixel] * (1 - tolerance)
    is_there = ~is_in_front & (nearest <= depths[pixel] * (1 + tolerance))

    explained = np.zeros(len(pixels), dtype=bool)
    explained[pixel[is_there & (inside_px >= -slack_px)]] = True
    explained[pixel[is_in_front & (inside_px > slack_px)]] = False
    return explained


def _pixels_in_boxes(
    vertices: Floats, mesh: Mesh, camera: Camera, pixels: Floats, slack_px: float
) -> tuple[Ints, ...]:
    """The pairs of a pixel and a triangle whose box holds it, as two arrays of indices."""
    projected = camera.project(vertices).astype(np.float32)[mesh.faces.T]
    low = projected.min(axis=0).T - slack_px
    high = projected.max(axis=0).T + slack_px
    if vertices[:, 2].min() <= 0:  # a triangle that reaches behind the camera may cover any pixel
        behind = (vertices[mesh.faces, 2] <= 0).any(axis=1)
        low[:, behind] = -np.inf
        high[:, behind] = np.inf
    u, v = pixels.astype(np.float32).T[..., None]
    return np.nonzero((low[0] <= u) & (u <= high[0]) & (low[1] <= v) & (v <= high[1]))
