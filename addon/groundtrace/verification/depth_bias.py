"""How a depth image as a whole is off from the posed models: by an offset, a factor or a sideways shift."""

from collections.abc import Sequence

import numpy as np

from ..core.camera import Camera
from ..core.poses import Floats
from ..labelling.masks import InstanceMasks, Silhouette
from ..labelling.options import Profile
from . import tolerances as tol
from .rendered_surfaces import RenderedSurface

_FEWEST_FOR_A_HINT = 5
_HELPFUL_SHARE = 0.9  # a rescaling helps if it leaves less than this share of the offsets
# The shift of the depth is fitted where surfaces are smooth and near their models, in widths of a pixel.
_STEEPEST_SLOPE = 3
_LARGEST_RESIDUAL = 5
_FEWEST_FITTED_PX = 500


def erasing_offsets_m(
    silhouettes: Sequence[Silhouette],
    masks: Sequence[InstanceMasks],
    camera: Camera,
    depth_m: Floats,
    profile: Profile,
) -> list[float]:
    """How far in front the depth lies, for each occluded instance whose shape it follows closely.

    That is what a sensor does which reads short by more than the depth test allows.
    """
    offsets_m = []
    for silhouette, own in zip(silhouettes, masks, strict=True):
        occluded_px = own.valid_count - own.visible.count
        if occluded_px < max(tol.FEWEST_PX, own.valid_count / 2):
            continue
        if sum(own.full.overlap(other.visible) for other in masks) > own.valid_count / 2:
            continue  # another instance occludes it
        measured_m = depth_m[silhouette.box.within(camera.image)]
        compared = (silhouette.inverse_depth > 0) & (measured_m > 0)
        model_m = profile.near_m / silhouette.inverse_depth[compared]
        low_m, offset_m, high_m = np.quantile(model_m - measured_m[compared], [0.2, 0.5, 0.8])
        is_even = high_m - low_m <= tol.OFFSET_SPREAD_SHARE * offset_m
        if is_even and offset_m <= tol.LARGEST_BIAS_SHARE * model_m.mean():
            offsets_m.append(float(offset_m))
    return offsets_m


def helpful_rescaling(distances_m: Floats, offsets_m: Floats) -> float | None:
    """A factor for the depth that would reduce its offsets from models at these distances, if one does."""
    measured_m = distances_m + offsets_m
    factor = float(np.median(distances_m / measured_m))
    helps = np.abs(measured_m * factor - distances_m).mean() < _HELPFUL_SHARE * np.abs(offsets_m).mean()
    if helps and len(offsets_m) >= _FEWEST_FOR_A_HINT and abs(factor - 1) >= tol.EXACT_FACTOR_ERROR:
        return factor
    return None


def depth_shift_px(surfaces: list[RenderedSurface]) -> Floats | None:
    """How far the depth image lies from the posed models: on a slope, a shift changes the depth."""
    equations = [np.empty((0, 4))]
    for surface in surfaces:
        if min(surface.box.shape) < 3:
            continue
        down, across = np.gradient(surface.model_m)
        residual = surface.residual_m
        pixel_m = surface.model_m / surface.depth.camera.fx
        smooth = np.hypot(across, down) < _STEEPEST_SLOPE * pixel_m
        smooth &= np.abs(residual) < _LARGEST_RESIDUAL * pixel_m
        equations.append(np.column_stack([-across[smooth], -down[smooth], pixel_m[smooth], residual[smooth]]))
    table = np.concatenate(equations)
    if len(table) < _FEWEST_FITTED_PX:
        return None
    return surfaces[0].depth.stride * np.linalg.lstsq(table[:, :3], table[:, 3], rcond=None)[0][:2]
