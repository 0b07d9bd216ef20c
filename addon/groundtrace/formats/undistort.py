"""Takes the lens out of an image and its labels, for consumers that project with `cam_K` alone."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.camera import Camera
from ..core.lens_remap import border_of, nearest_index, sample_inverse_depth
from ..core.mask import Mask
from ..core.poses import Bools, Floats
from ..datasets.image import Image, render_depths, render_masks
from ..labelling.masks import InstanceMasks
from ..labelling.options import MaskOptions

_TOUCHING_MM = 0.1  # a surface that is this near in front of an instance is the one that it rests on
_IN_FRONT_OF_ALL_M = 1e-9


@lru_cache(maxsize=16)
def undistorted_camera(camera: Camera) -> Camera:
    """The pinhole with the camera's own K and size, zoomed in only if some pixel would otherwise be empty."""
    pinhole = replace(camera, lens=None)
    if camera.lens is None:
        return pinhole
    size = np.array([camera.width, camera.height])
    middle = (size - 1) / 2
    border = pinhole.project(camera.rays(border_of(camera.image)))
    reach = (np.abs(border - middle) / (size / 2)).max(axis=1)  # 1 on the edge of the pinhole's image
    if reach.min() >= 1:
        return pinhole
    zoom = float(1 / reach.min())
    cx, cy = (middle + zoom * ((camera.cx, camera.cy) - middle)).tolist()
    return replace(pinhole, fx=zoom * camera.fx, fy=zoom * camera.fy, skew=zoom * camera.skew, cx=cx, cy=cy)


@lru_cache(maxsize=4)
def _source_pixels(camera: Camera) -> tuple[Floats, Floats]:
    """For each pixel of the undistorted image, the column and the row at which the lens shows the same."""
    x, y = undistorted_camera(camera).rays_over(camera.image).astype(float)
    pixels = camera.project(np.dstack([x, y, np.ones_like(x)])).astype(np.float32)
    return pixels[..., 0].clip(0, camera.width - 1), pixels[..., 1].clip(0, camera.height - 1)


def _nearest(values: NDArray[Any], camera: Camera) -> NDArray[Any]:
    return values.ravel()[nearest_index(*_source_pixels(camera), values.shape)]


def undistort_colors(rgb: NDArray[np.uint8], camera: Camera) -> NDArray[np.uint8]:
    import cv2

    columns, rows = _source_pixels(camera)
    return np.asarray(cv2.remap(rgb, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


@dataclass(frozen=True, eq=False)
class _DepthArray:
    depth_m: Floats

    def read_m(self, camera: Camera) -> Floats:
        return self.depth_m


def undistort_labels(
    image: Image, depth_m: Floats | None, stored: list[InstanceMasks] | None, options: MaskOptions
) -> tuple[Image, list[InstanceMasks], Floats | None]:
    """The image as a pinhole sees it, its masks and its depth.

    The masks are rendered anew, as resampled ones would lie up to half a pixel beside their models.

    Args:
        image: With a lens.
        depth_m: The depth that is to be exported. It is the image's own, or a sensor's measurement of that.
        stored: The masks of a BOP dataset that has them. They say where something unlabelled is in front.
        options: How the masks are rendered.
    """
    camera = image.camera
    pinhole = undistorted_camera(camera)
    is_exact = image.has_identity and options.profile == "exact"
    occluders_m = image.depth_m
    if stored is not None:
        is_hidden = _union([one.full for one in stored], camera)
        is_hidden &= ~_union([one.visible for one in stored], camera)
        occluders_m = np.where(is_hidden, _IN_FRONT_OF_ALL_M, 0.0)
        options = MaskOptions(delta_mm=0)
    elif is_exact and occluders_m is not None:
        # The instances hide each other by their meshes, so the depth stands for the rest of the scene.
        is_instance = _union([one.mask_visib for one in image.instances], camera)
        occluders_m = np.where(is_instance, 0.0, occluders_m)
        options = MaskOptions(delta_mm=_TOUCHING_MM)
    undistorted = replace(
        image,
        camera=pinhole,
        instances=tuple(replace(one, camera=pinhole, masks=None) for one in image.instances),
        depth=None if occluders_m is None else _DepthArray(_nearest(occluders_m, camera)),
        masks=None,
        has_identity=False,
    )
    masks = render_masks(undistorted, options)
    if depth_m is None:
        return undistorted, masks, None
    if image.has_identity and not image.is_corrected and depth_m is image.depth_m:
        return undistorted, masks, _exact_depth_m(depth_m, camera, undistorted, masks)
    return undistorted, masks, _nearest(depth_m, camera)


def _union(masks: list[Mask], camera: Camera) -> Bools:
    pixels = np.zeros(camera.image.shape, dtype=bool)
    for mask in masks:
        pixels[mask.box.within(camera.image)] |= mask.pixels
    return pixels


def _exact_depth_m(depth_m: Floats, camera: Camera, undistorted: Image, masks: list[InstanceMasks]) -> Floats:
    """A rendered depth, resampled without blending surfaces. Under a visible mask it is the model's own."""
    resampled_m = _inverse(sample_inverse_depth(_inverse(depth_m), *_source_pixels(camera)))
    for (box, of_model_m), of_instance in zip(render_depths(undistorted), masks, strict=True):
        is_seen = of_instance.visible.over(box) & np.isfinite(of_model_m)
        np.copyto(resampled_m[box.within(camera.image)], of_model_m, where=is_seen)
    return resampled_m


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
