"""Shows how an image contradicts its poses: at which pixels, and where the models belong instead."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...core.errors import InputError
from ...core.mask import EMPTY, Mask
from ...core.poses import Floats
from ...datasets.image import Image, Instance, render_depths
from ...datasets.pose_check import depth_map_of, fit_to_depth
from ...verification.pose_check import DepthFit


def silhouettes(image: Image) -> list[Mask]:
    """Of each instance, as if nothing hid it."""
    return [Mask.of(np.isfinite(model_m), box) for box, model_m in render_depths(image)]


class DepthErrors:
    """Compares one image's poses with its depth, as `check` does. It needs the meshes and OpenGL."""

    def __init__(self, image: Image) -> None:
        self._image = image

    @cached_property
    def _fits(self) -> list[DepthFit]:
        return fit_to_depth(self._image)

    def better_silhouette(self, instance: Instance) -> Mask:
        """Where the depth shows the model, if that is near its pose."""
        pose = self._fits[instance.index].better_pose
        if pose is None:
            return EMPTY
        return silhouettes(self._image.with_instances([replace(instance, camera_from_model=pose)]))[0]

    def wrong_pixels(self, instance: Instance, expected: Mask, *, as_fitted: bool) -> tuple[Mask, Mask]:
        """Where the camera sees past the posed model, and where it sees the instance before or beside that.

        Args:
            instance: One of the image's.
            expected: Where the instance is known to be seen. Elsewhere, what is in front may hide it.
            as_fitted: Whether to take the tolerance that the fit of all poses settles on, which is slow.
        """
        image = self._image
        depth = None
        with suppress(InputError):  # it may be of another size than the image
            depth = depth_map_of(image)
        ((model_box, drawn_m),) = render_depths(image.with_instances([instance]))
        box = model_box | expected.box
        if depth is None or image.depth_m is None or not box.area:
            return EMPTY, EMPTY
        if as_fitted:
            depth = replace(depth, is_exact=self._fits[instance.index].is_exact)
        model_m: Floats = np.full(box.shape, np.inf, dtype=np.float32)
        if model_box.area:
            model_m[model_box.within(box)] = np.nan_to_num(drawn_m, nan=np.inf)
        measured_m = image.depth_m[box.within(image.camera.image)]  # `depth` may have only some of the pixels
        margin_m = depth.tolerance_m(measured_m) + depth.pixel_m(measured_m)
        seen_past = measured_m > model_m + margin_m
        seen_elsewhere = expected.over(box) & (measured_m > 0) & (measured_m < model_m - margin_m)
        return Mask.of(seen_past, box), Mask.of(seen_elsewhere, box)
