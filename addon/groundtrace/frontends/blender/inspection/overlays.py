"""What Inspect lays over the photograph, as arrays: the stored masks and boxes, and the depth as points."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ....core.camera import Box, Camera
from ....core.mesh import Mesh
from ....core.poses import Floats, Ints
from ....tools.overlay import Layer, class_color, paint
from .image import InspectedImage, undistorted

_MASK_ALPHA = 0.15
_IMAGE_PX_PER_LINE_PX = 640
"""Lines grow with the image, as the viewport shows every image at about one size."""
_MOST_POINTS = 40_000
_POINT_SHARE_OF_SPACING = 0.7
"""Leaves gaps, through which the photograph is seen."""
_SPAN_PERCENTILES = (2, 98)
"""The colours are spread over these, so that a few stray readings do not use them up."""


def label_picture(shown: InspectedImage, *, masks: bool, boxes: bool) -> NDArray[np.float32]:
    """(H, W, 4) from 0 to 1: each instance's visible mask and box as they are stored, in its own colour."""
    whole = shown.camera.image
    layers = []
    for instance in shown.stored.without_distractors().instances:
        color = class_color(instance.index)
        if masks:
            layers.append(Layer(instance.mask_visib, color, _MASK_ALPHA))
        if boxes:
            box = Box(*shown.boxes.get(instance.index) or instance.mask_visib.box)
            layers.append(Layer.of_box(box & whole, color))
    picture = paint(layers, whole, line_px=math.ceil(shown.camera.width / _IMAGE_PX_PER_LINE_PX))
    return undistorted(picture / np.float32(255), shown.camera)


def undistorted_photograph(shown: InspectedImage) -> NDArray[np.float32] | None:
    """(H, W, 4) from 0 to 1. None without a lens, where Blender shows the image's file itself."""
    if shown.camera.lens is None or shown.picture is None:
        return None
    opaque = np.pad(shown.stored.rgb, [(0, 0), (0, 0), (0, 1)], constant_values=255)
    return undistorted(opaque / np.float32(255), shown.camera)


@dataclass(frozen=True)
class PointCloud:
    mesh_m: Mesh
    """A small square for each point, in the camera's frame. Blender draws bare vertices in one colour."""
    nearness: Floats
    """For each face, from 0 for the farthest points to 1 for the nearest."""


def point_cloud(depth_m: Floats, camera: Camera) -> PointCloud | None:
    """None if the depth image has no measurement."""
    spacing_px = math.ceil(math.sqrt(depth_m.size / _MOST_POINTS))
    rows, columns = np.nonzero(depth_m[::spacing_px, ::spacing_px] > 0)
    if not len(rows):
        return None
    z_m = depth_m[rows * spacing_px, columns * spacing_px].astype(float)
    half_px = _POINT_SHARE_OF_SPACING * spacing_px / 2
    u = columns[:, None] * spacing_px + half_px * np.array([-1, -1, 1, 1])
    v = rows[:, None] * spacing_px + half_px * np.array([-1, 1, 1, -1])
    rays = camera.rays(np.stack([u, v], axis=-1))
    vertices = (rays * z_m[:, None, None]).reshape(-1, 3)
    faces: Ints = (4 * np.arange(len(z_m))[:, None] + [0, 1, 2, 0, 2, 3]).reshape(-1, 3)
    near_m, far_m = np.percentile(z_m, _SPAN_PERCENTILES)
    nearness = np.clip((far_m - z_m) / max(far_m - near_m, np.finfo(float).tiny), 0, 1)
    return PointCloud(Mesh(vertices, faces), np.repeat(nearness, 2))
