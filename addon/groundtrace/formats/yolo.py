"""Ultralytics' YOLO formats: boxes, polygons, rotated boxes, and the keypoints of 3D boxes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import yaml
from numpy.typing import ArrayLike

from ..core.camera import Box, Camera
from ..core.mask import Mask
from ..core.poses import Floats, Ints
from ..datasets.dataset import Dataset
from ..datasets.image import Image, Instance
from ..datasets.splits import ROLES
from .image_format import Files, ImageFormat, image_file
from .keypoints import KEYPOINTS, Keypoints
from .options import BoxOptions, ImageOptions, KeypointOptions

_TO_PIXEL_EDGE_PX = 0.49  # from its centre, and just inside it
_ROUNDING_PX = 1e-6  # a corner on the image's edge may be computed this far beyond it


def _shares(points_px: ArrayLike, camera: Camera) -> list[str]:
    """Pixels, counted from the image's corner, as shares of its width and height."""
    shares = np.clip(np.divide(points_px, (camera.width, camera.height)), 0, 1)
    return [f"{share:.7f}" for share in shares.ravel().tolist()]


class YoloFormat(ImageFormat):
    Options: ClassVar[type[ImageOptions]] = BoxOptions
    uses_poses = False
    needs_val = True

    def row(self, instance: Instance, camera: Camera) -> list[str]:
        """What follows the class in an instance's line."""
        x0, y0, x1, y1 = self.options.boxed_mask(instance).box
        return _shares([((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)], camera)

    def rows(self, image: Image) -> list[list[str]]:
        return [self.row(instance, image.camera) for instance in image.instances]

    def encode(self, image: Image, split: str) -> Files:
        class_ids: list[int | None] = list(self.classes)
        lines = []
        for instance, row in zip(image.instances, self.rows(image), strict=True):
            words = [str(class_ids.index(instance.class_id)), *row]
            lines.append(" ".join(words) + "\n")
        file_name, content = image_file(image)
        return {
            f"images/{split}/{file_name}": content,
            f"labels/{split}/{image.name}.txt": "".join(lines).encode(),
        }

    def description(self, splits: Sequence[str]) -> dict[str, Any]:
        data: dict[str, Any] = {"train": None, "val": None}  # Ultralytics insists on both keys
        data |= {split: f"images/{split}" for split in ROLES if split in splits}
        data["names"] = dict(enumerate(self.classes.values()))
        data["category_ids"] = dict(enumerate(self.classes))
        return data

    def shared_files(self, splits: Sequence[str]) -> Files:
        text = yaml.safe_dump(self.description(splits), sort_keys=False, allow_unicode=True)
        return {"data.yaml": text.encode()}


class YoloSegFormat(YoloFormat):
    Options = ImageOptions

    @classmethod
    def revision(cls, options: Any) -> int:
        return 2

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

    @classmethod
    def revision(cls, options: Any) -> int:
        return 2

    def rows(self, image: Image) -> list[list[str]]:
        rows = super().rows(image)
        for row, keypoints in zip(rows, self._keypoints.of(image), strict=True):
            shares = _shares(keypoints[:, :2], image.camera)
            for x, y, visibility in zip(shares[0::2], shares[1::2], keypoints[:, 2], strict=True):
                row += [x, y, f"{visibility:.0f}"] if visibility else ["0", "0", "0"]
        return rows

    def description(self, splits: Sequence[str]) -> dict[str, Any]:
        return super().description(splits) | {"kpt_shape": [KEYPOINTS, 3]}


def polygon(mask: Mask) -> Floats:
    """(N, 2): one closed outline. Separate pieces and holes are joined to it by bridges of no width.

    Ultralytics fills every pixel that the outline touches, so this runs through the centres of the mask's
    outermost pixels. It also takes the box from the outline, so one point on each side reaches to the edge.
    """
    import cv2

    contours, _ = cv2.findContours(mask.pixels.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    outline, *rings = sorted((contour.reshape(-1, 2) for contour in contours), key=len, reverse=True)
    for ring in rings:
        outline = _bridged(outline, ring)
    corners = _corners(outline)
    points = (corners + mask.box[:2] + 0.5).tolist()
    sides = [(corners[:, axis].argmin(), axis, -1) for axis in (0, 1)]
    sides += [(corners[:, axis].argmax(), axis, 1) for axis in (0, 1)]
    for place, axis, sign in sorted(sides, reverse=True):
        tip = list(points[place])
        tip[axis] += sign * _TO_PIXEL_EDGE_PX
        points[place:place] = [points[place], tip]
    return np.array(points)


def _bridged(outline: Ints, ring: Ints) -> Ints:
    """One closed line that follows both, and crosses between them where they are nearest."""
    from scipy.spatial import KDTree

    distances, nearest = KDTree(outline).query(ring)
    start = int(distances.argmin())
    joint = nearest[start]
    return np.concatenate([outline[: joint + 1], ring[start:], ring[: start + 1], outline[joint:]])


def _corners(ring: Ints) -> Ints:
    """Keeps the first point of a closed line, and those at which it turns."""
    steps = np.diff(ring, axis=0, append=ring[:1])
    turns = (steps[1:] != steps[:-1]).any(axis=1)
    return ring[np.concatenate([[True], turns])]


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
    edges = np.vstack([(1.0, 0.0), np.roll(hull, -1, axis=0) - hull])
    x, y = (edges / np.hypot(*edges.T)[:, None]).T
    axes = np.array([[x, y], [-y, x]]).transpose(2, 0, 1)
    turned = (hull @ axes.reshape(-1, 2).T).reshape(len(hull), -1, 2)
    left, top = turned.min(axis=0).T
    right, bottom = turned.max(axis=0).T
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]).transpose(2, 0, 1) @ axes
    fits = ((corners + _ROUNDING_PX >= within[:2]) & (corners - _ROUNDING_PX <= within[2:])).all(axis=(1, 2))
    areas = np.where(fits, (right - left) * (bottom - top), np.inf)
    return corners[areas.argmin()]
