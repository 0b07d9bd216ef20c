"""The keypoints of COCO and YOLO-pose."""

import numpy as np

from ..core.errors import InputError
from ..core.messages import flag
from ..core.poses import Floats, transform
from ..datasets.dataset import Dataset
from ..datasets.image import Instance

KEYPOINTS = 9
"""Eight points, and then the middle of the model."""


class Keypoints:
    def __init__(self, kind: str, dataset: Dataset) -> None:
        self._on_surface: dict[int | None, Floats] | None = None
        if kind == "farthest":
            models = dataset.models.values()
            if not models or any(model.file is None for model in models):
                cause = flag("keypoints", kind) + " needs a mesh for every object"
                raise InputError(dataset.root, cause, "Add the models, or choose " + flag("keypoints", "box"))
            self._on_surface = {model.obj_id: model.farthest_points_m(KEYPOINTS - 1) for model in models}
        self.follow_symmetries = any(model.symmetries_m for model in dataset.models.values())

    def of(self, instance: Instance) -> Floats:
        """(9, 2) pixels, counted from the image's corner. NaN for one that is off the image, or unknown."""
        box = instance.model_box_m
        if box is None:
            return np.full((KEYPOINTS, 2), np.nan)
        outer = box.corners if self._on_surface is None else self._on_surface[instance.obj_id]
        points = transform(instance.canonical_camera_from_model, np.vstack([outer, box.centre]))
        pixels = instance.camera.project(points) + 0.5
        size = (instance.camera.width, instance.camera.height)
        is_in_image = (points[:, 2] > 0) & ((pixels >= 0) & (pixels <= size)).all(axis=1)
        return np.where(is_in_image[:, None], pixels, np.nan)
