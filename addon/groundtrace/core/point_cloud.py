"""What follows from a depth image of one surface: its points and its normals."""

import numpy as np

from .camera import Box, Camera
from .poses import Floats


def points_from_depth(depth_m: Floats, camera: Camera, box: Box) -> Floats:
    """(H, W, 3) in the camera's frame, for planar depth that covers `box`. NaN stays NaN."""
    if camera.lens:  # which is slow to invert, so its rays are kept
        return np.dstack([*camera.rays_over(box), np.ones(box.shape)]) * depth_m[..., None]
    pixels = np.dstack(np.meshgrid(np.arange(box.x0, box.x1), np.arange(box.y0, box.y1))).astype(float)
    return camera.rays(pixels) * depth_m[..., None]


def normals_of(points: Floats) -> Floats:
    """(H, W, 3) unit normals that face the camera, for (H, W, 3) points in its frame with NaN for none.

    They are exact on a flat face of three pixels or more, up to its edge.
    """
    across = _tangents(points)
    down = _tangents(points.swapaxes(0, 1)).swapaxes(0, 1)
    normals = np.cross(down, across)
    # A sliver that is one pixel wide shows no slope in one direction, or in both.
    normals = np.where(np.isnan(normals), -points, normals)
    normals *= np.where(np.einsum("hwi,hwi->hw", normals, points) > 0, -1, 1)[..., None]
    return normals / np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), 1e-30)


def _tangents(points: Floats) -> Floats:
    """The step to the left or the right neighbour: to the side on which the surface runs on straighter."""
    padded = np.pad(points, ((0, 0), (2, 2), (0, 0)), constant_values=np.nan)
    steps = np.diff(padded, axis=1)
    directions = steps / np.linalg.norm(steps, axis=-1, keepdims=True)
    bends = np.linalg.norm(np.diff(directions, axis=1), axis=-1)
    bends = np.nan_to_num(bends, nan=np.inf)
    left = steps[:, 1:-2]
    right = steps[:, 2:-1]
    takes_left = (bends[:, :-2] < bends[:, 2:]) | np.isnan(right[..., 0])
    return np.where(takes_left[..., None], left, right)
