"""How far off a pose is: the distance and the angle by which refinement would move it.

A sensor's depth is noisy enough for a pose that is 30 mm off to agree with most of it. So a pose that fits
less than tightly is refined, and is wrong if that moves it further than the sensor's bias explains.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.poses import angle_between_deg, transform
from . import tolerances as tol
from .pose_check import DepthFit
from .pose_refinement import (
    REACH_M,
    DepthView,
    Refinement,
    better_motions,
    for_fitting,
    motion_scores,
    refine_pose,
)
from .rendered_surfaces import RenderedSurface
from .tolerances import FEWEST_PX

_MOST_REFINED = 10  # in one image. Where more poses are wrong, their cause is a common one.
_MOST_SAMPLES = 400


class PoseError(NamedTuple):
    fit: DepthFit
    """Its `reason` says how far off a wrong pose is, if refinement finds that out."""
    refinement: Refinement | None
    """None for a pose that gave no cause to try."""


def measure_errors(
    surfaces: Sequence[RenderedSurface], fits: Sequence[DepthFit], *, refine_all: bool = False
) -> list[PoseError]:
    """Sharpens the verdicts of `fit_surfaces` on one image. Poses that fit tightly cost next to nothing."""
    flagged = [k for k, fit in enumerate(fits) if _needs_refinement(surfaces[k], fit)]
    errors = [PoseError(fit, None) for fit in fits]
    refined = range(len(fits)) if refine_all else flagged[:_MOST_REFINED]
    if not refined:
        return errors
    depth = replace(surfaces[0].depth, is_exact=fits[0].is_exact)
    claims = np.zeros(depth.depth_m.shape, dtype=np.int16)
    trusted = [k for k, fit in enumerate(fits) if fit.verdict == "fits" and k not in flagged]
    for k in trusted:
        claims[surfaces[k].here] += surfaces[k].agrees

    for k in refined:
        surface = surfaces[k]
        others = claims.copy()
        others[surface.here] -= surface.agrees & (k in trusted)
        mesh_m = surface.posed.mesh_m
        alike = [one.posed for one in surfaces if one is not surface and one.posed.mesh_m is mesh_m]
        neighbours_m = [transform(posed.camera_from_model, mesh_m.centre) for posed in alike]
        view = DepthView(for_fitting(depth), np.eye(4), others > 0)
        refinement = refine_pose(mesh_m, surface.posed.camera_from_model, [view], neighbours_m)
        fit = fits[k]
        if k in flagged and not refinement.failure:
            fit = _judged(fit, refinement, float(depth.bias_limit_m(surface.distance_m)))
        errors[k] = PoseError(fit, refinement)
    return errors


def _needs_refinement(surface: RenderedSurface, fit: DepthFit) -> bool:
    if fit.verdict == "wrong" or fit.is_exact:  # on exact depth, the pose check finds every error itself
        return fit.verdict == "wrong"
    residuals_m = surface.residual_m[surface.residual_m > -2 * REACH_M]
    if not len(residuals_m):
        return False
    residuals_m = residuals_m[:: 1 + len(residuals_m) // _MOST_SAMPLES]
    depth = replace(surface.depth, is_exact=False)
    limit_m = depth.bias_limit_m(surface.distance_m)
    bias_m = np.clip(np.median(residuals_m), -limit_m / 2, limit_m / 2)
    deviations = (residuals_m - bias_m) / for_fitting(depth).tolerance_m(surface.distance_m)
    tight_share = np.mean(np.abs(deviations) <= 1)
    if tight_share >= tol.TIGHT_SHARE or min(surface.box.shape) < 2:
        return False
    if (
        np.mean(deviations > 1) > 1 - tol.TIGHT_SHARE or tight_share < 1 - tol.TIGHT_SHARE
    ):  # seen past, or all off
        return True

    # A right pose that is partly hidden gets here too. One coarse search is a tenth of a refinement.
    samples, beside = surface.surface_samples()
    if len(samples.points) < FEWEST_PX:
        return False
    search = for_fitting(depth), samples, beside, np.zeros(depth.depth_m.shape, dtype=bool)
    motion = next(better_motions(*search), None)
    if motion is None or motion_scores(*search, motion[None])[0] < tol.PROMISING_SHARE * len(samples.points):
        return False
    centre_m = samples.points.mean(axis=0)
    shift_m = np.linalg.norm(transform(motion, centre_m) - centre_m)
    turn_deg = angle_between_deg(motion, np.eye(4))
    is_within_reach = shift_m <= tol.FARTHEST_M and turn_deg <= tol.LARGEST_TURN_DEG
    return bool(is_within_reach and (shift_m > limit_m / 2 or turn_deg > tol.WRONG_FROM_DEG / 2))


def _judged(fit: DepthFit, refinement: Refinement, bias_limit_m: float) -> DepthFit:
    moved = f"refinement would move it by {refinement.motion}"
    if fit.verdict == "wrong":
        return replace(fit, reason=f"{fit.reason}; {moved}")
    if refinement.shift_m > bias_limit_m or refinement.turn_deg > tol.WRONG_FROM_DEG:
        return replace(fit, verdict="wrong", reason=moved, better_pose=refinement.world_from_model)
    return fit
