"""The keypoints of COCO and YOLO-pose."""

from contextlib import suppress

import numpy as np

from ..core.errors import InputError
from ..core.messages import flag
from ..core.poses import Floats, Ints, transform
from ..datasets.dataset import Dataset
from ..datasets.image import AbsentMesh, Image, Instance
from ..labelling.masks import depths_alone
from ..labelling.options import PROFILES, MaskOptions
from ..labelling.rasterizer import PosedMesh
from ..models.keypoints import canonical_pose

KEYPOINTS = 9
"""Eight points, and then the middle of the model."""

# COCO's flags. A keypoint that is off the image, or unknown, is all 0.
_OCCLUDED = 1
_VISIBLE = 2


class Keypoints:
    def __init__(self, kind: str, dataset: Dataset) -> None:
        self._on_surface: dict[int | None, Floats] | None = None
        if kind == "farthest":
            models = dataset.models.values()
            if not models or any(model.file is None for model in models):
                cause = flag("keypoints", kind) + " needs a mesh for every object"
                raise InputError(dataset.root, cause, "Add the models, or choose " + flag("keypoints", "box"))
            self._on_surface = {model.obj_id: model.farthest_points_m(KEYPOINTS - 1) for model in models}
        self._symmetries = {obj_id: model.symmetries_m for obj_id, model in dataset.models.items()}

    def of(self, image: Image) -> list[Floats]:
        """(9, 3) for each instance: x and y in pixels from the image's corner, and COCO's flag."""
        surface_m = _nearest_surface_m(image)
        return [self._of_instance(instance, image, surface_m) for instance in image.instances]

    def _of_instance(self, instance: Instance, image: Image, surface_m: Floats) -> Floats:
        keypoints = np.zeros((KEYPOINTS, 3))
        box = instance.model_box_m
        if box is None:
            return keypoints
        outer = box.corners if self._on_surface is None else self._on_surface[instance.obj_id]
        camera_from_model = instance.camera_from_model
        if symmetries := self._symmetries.get(instance.obj_id or 0):
            camera_from_model = canonical_pose(camera_from_model, symmetries, box.centre)
        points_m = transform(camera_from_model, np.vstack([outer, box.centre]))
        pixels = image.camera.project(points_m) + 0.5
        is_in_image = (points_m[:, 2] > 0) & ((pixels >= 0) & (pixels <= image.size)).all(axis=1)
        pixels = pixels[is_in_image]
        z_m = points_m[is_in_image, 2]

        # A point is visible if the view reaches it at one of the four pixels around it. The allowance of
        # one pixel's width is for a point in a hollow, which lies behind all four.
        columns, rows = _pixels_around(pixels - 0.5, image)
        reach_m = surface_m[rows, columns]
        if not image.has_identity:  # its masks may know of an occluder that has neither a pose nor a depth
            with suppress(InputError):  # the dataset has no full masks
                is_hidden = np.asarray(instance.mask) & ~np.asarray(instance.mask_visib)
                reach_m[is_hidden[rows, columns]] = 0
        is_visible = z_m <= reach_m.max(axis=1) + z_m / image.camera.fx
        keypoints[is_in_image] = np.column_stack([pixels, np.where(is_visible, _VISIBLE, _OCCLUDED)])
        return keypoints


def _pixels_around(points_px: Floats, image: Image) -> tuple[Ints, Ints]:
    """The columns and the rows, each (N, 4), of the pixels whose centres surround the points."""
    left, top = np.floor(points_px).astype(int).T
    columns = left[:, None] + np.array([0, 1, 0, 1])
    rows = top[:, None] + np.array([0, 0, 1, 1])
    return columns.clip(0, image.camera.width - 1), rows.clip(0, image.camera.height - 1)


def _nearest_surface_m(image: Image) -> Floats:
    """(H, W): the depth beyond which a point is hidden. `inf` where nothing is known to be in the way."""
    surface_m = np.full(image.camera.image.shape, np.inf, dtype=np.float32)
    if image.depth_m is not None:
        noise_m = 0.0 if image.has_identity else MaskOptions().delta_mm / 1000
        np.copyto(surface_m, image.depth_m + noise_m, where=image.depth_m > 0)
    if image.has_identity:
        return surface_m
    posed = []
    for instance in image.instances:
        shape_m = instance.model_box_m if isinstance(instance.model, AbsentMesh) else instance.mesh_m
        if shape_m is not None:
            posed.append(PosedMesh(shape_m, instance.camera_from_model))
    for box, depth_m in depths_alone(posed, image.camera, PROFILES["exact"]):
        region = surface_m[box.within(image.camera.image)]
        np.fmin(region, depth_m, out=region)
    return surface_m
