"""Ultralytics' YOLO formats: boxes, polygons, rotated boxes, and the keypoints of 3D boxes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import yaml
from numpy.typing import ArrayLike

from ..core.camera import Box, Camera
from ..core.mask import Mask
from ..core.poses import Floats
from ..datasets.dataset import Dataset
from ..datasets.image import Image, Instance
from ..datasets.splits import ROLES
from .base import Batch
from .image_format import Files, ImageFormat, image_file_name
from .keypoints import KEYPOINTS, Keypoints
from .options import BoxOptions, ImageOptions, KeypointOptions

_NO_KEYPOINT = ["0", "0", "0"]

_ROUNDING_PX = 1e-6  # a corner on the image's edge may be computed this far beyond it


def _shares(points_px: ArrayLike, camera: Camera) -> list[str]:
    """Pixels, counted from the image's corner, as shares of its width and height."""
    shares = np.clip(np.divide(points_px, (camera.width, camera.height)), 0, 1)
    return [f"{share:.7f}" for share in shares.ravel()]


class YoloFormat(ImageFormat):
    Options: ClassVar[type[ImageOptions]] = BoxOptions
    uses_poses = False
    needs_val = True

    def row(self, instance: Instance, camera: Camera) -> list[str]:
        """What follows the class in an instance's line."""
        x0, y0, x1, y1 = self.options.boxed_mask(instance).box
        return _shares([((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)], camera)

    def encode(self, image: Image, split: str) -> Files:
        class_ids: list[int | None] = list(self.classes)
        lines = []
        for instance in image.instances:
            words = [str(class_ids.index(instance.class_id)), *self.row(instance, image.camera)]
            lines.append(" ".join(words) + "\n")
        return {
            f"images/{split}/{image_file_name(image)}": image.require_rgb_file(),
            f"labels/{split}/{image.name}.txt": "".join(lines).encode(),
        }

    def description(self, splits: Sequence[str]) -> dict[str, Any]:
        data: dict[str, Any] = {split: f"images/{split}" for split in ROLES if split in splits}
        data["names"] = dict(enumerate(self.classes.values()))
        data["category_ids"] = dict(enumerate(self.classes))
        return data

    def shared_files(self, splits: Sequence[str]) -> Files:
        text = yaml.safe_dump(self.description(splits), sort_keys=False, allow_unicode=True)
        return {"data.yaml": text.encode()}


class YoloSegFormat(YoloFormat):
    Options = ImageOptions

    def row(self, instance: Instance, camera: Camera) -> list[str]:
        return _shares(polygon(instance.mask_visib), camera)


class YoloObbFormat(YoloFormat):
    def row(self, instance: Instance, camera: Camera) -> list[str]:
        return _shares(smallest_rectangle(self.options.boxed_mask(instance), camera.image), camera)


class YoloPoseFormat(YoloFormat):
    Options = KeypointOptions
    uses_poses = True

    def __init__(self, options: KeypointOptions, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        self._keypoints = Keypoints(options.keypoints or "box", dataset)

    def source_sha256(self, batch: Batch) -> str:
        # The first release ignored symmetries, so its labels are not mixed with today's.
        source = super().source_sha256(batch)
        return f"{source} canonical" if self._keypoints.follow_symmetries else source

    def row(self, instance: Instance, camera: Camera) -> list[str]:
        row = super().row(instance, camera)
        for pixel in self._keypoints.of(instance):
            row += _NO_KEYPOINT if np.isnan(pixel).any() else [*_shares(pixel, camera), "2"]
        return row

    def description(self, splits: Sequence[str]) -> dict[str, Any]:
        return super().description(splits) | {"kpt_shape": [KEYPOINTS, 3]}


def polygon(mask: Mask) -> Floats:
    """(N, 2): one closed outline. Separate pieces and holes are joined to it by bridges of no width."""
    from contourpy import contour_generator
    from scipy.spatial import KDTree

    lines = contour_generator(z=np.pad(mask.pixels, 1).astype(float), line_type="Separate").lines(0.5)
    outline, *rings = sorted((_corners(np.asarray(line)[:-1]) for line in lines), key=len, reverse=True)
    for ring in rings:
        distances, nearest = KDTree(outline).query(ring)
        start = int(distances.argmin())
        joint = nearest[start]
        ring = np.roll(ring, -start, axis=0)
        outline = np.concatenate([outline[: joint + 1], ring, ring[:1], outline[joint:]])
    return outline + np.array([mask.box.x0, mask.box.y0]) - 0.5


def _corners(ring: Floats) -> Floats:
    """Keeps the points of a closed line at which it turns."""
    before = ring - np.roll(ring, 1, axis=0)
    after = np.roll(ring, -1, axis=0) - ring
    return ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def smallest_rectangle(mask: Mask, within: Box) -> Floats:
    """(4, 2): the corners of the smallest rectangle around the pixels that stays inside `within`."""
    from scipy.spatial import ConvexHull

    rows = np.flatnonzero(mask.pixels.any(axis=1))
    lefts = mask.pixels[rows].argmax(axis=1)
    rights = mask.pixels.shape[1] - mask.pixels[rows, ::-1].argmax(axis=1)
    points = np.concatenate([np.column_stack([x, rows + down]) for x in (lefts, rights) for down in (0, 1)])
    points = points + np.array(mask.box[:2], dtype=float)
    hull = points[ConvexHull(points).vertices]
    # One side of the smallest rectangle lies along the hull. The upright one, tried first, always fits.
    candidates = []
    for x, y in [(1.0, 0.0), *(np.roll(hull, -1, axis=0) - hull)]:
        axes = np.array([[x, y], [-y, x]]) / np.hypot(x, y)
        left, top = (hull @ axes.T).min(axis=0)
        right, bottom = (hull @ axes.T).max(axis=0)
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ axes
        if (corners + _ROUNDING_PX >= within[:2]).all() and (corners - _ROUNDING_PX <= within[2:]).all():
            candidates.append(((right - left) * (bottom - top), corners))
    return min(candidates, key=lambda candidate: candidate[0])[1]
