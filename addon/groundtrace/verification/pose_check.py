"""The full test of each pose against a depth image, pixel by pixel.

A pose is wrong if the camera sees past its model. Something in front of a model proves nothing, as it may be
an occluder that has no label. Then the pose is wrong only if the model fits that surface a little way off.
In a pile of alike parts it also fits some neighbour, and that says nothing of a pose that others hide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..core.poses import Bools, Floats, Ints, angle_between_deg, pose, transform
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol
from .depth_residuals import SurfaceSamples
from .pose_refinement import REACH_M, better_motions
from .rendered_surfaces import RenderedSurface, render_surfaces

_MOST_SAMPLES = 400  # of a surface's residuals, for a median


@dataclass(frozen=True)
class DepthFit:
    """How one instance's pose fits a depth image."""

    verdict: Literal["fits", "wrong", "untested"] = "untested"
    """A pose is untested if it is out of view, hidden, or where the depth has no value."""
    reason: str = ""
    """Why it is wrong, as a clause."""
    share: float | None = None
    """The share of its pixels that agree with the depth, leaving out those that something hides."""
    offset_m: float | None = None
    """How far behind the model the depth lies, as a median. It is negative in front."""
    distance_m: float | None = None
    is_exact: bool = False
    """Whether it was tested to a renderer's precision, and not to a sensor's."""
    better_pose: Floats | None = None
    """A `camera_from_model` nearby that fits the depth, if one was found."""


def fit_surfaces(surfaces: Sequence[RenderedSurface]) -> list[DepthFit]:
    """Judges all the instances of one image, from `render_surfaces`."""
    if not surfaces:
        return []
    depth = surfaces[0].depth
    if _is_exact(surfaces) != depth.is_exact:
        depth = replace(depth, is_exact=not depth.is_exact)
        surfaces = [replace(surface, depth=depth) for surface in surfaces]
    claims = np.zeros(depth.depth_m.shape, dtype=np.int16)
    for surface in surfaces:
        claims[surface.here] += surface.agrees

    fits = []
    for surface in surfaces:
        claims[surface.here] -= surface.agrees
        fits.append(_fit(surface, claims))
        claims[surface.here] += surface.agrees
    return fits


def _is_exact(surfaces: Sequence[RenderedSurface]) -> bool:
    """Corrects what the depth image looks like by what the models show: rough ground, or a smooth bias."""
    depth = surfaces[0].depth
    if depth.has_holes:  # a good sensor is as precise as a render on a surface, but not at its edges
        return False
    exact = replace(depth, is_exact=True)
    precise = 0
    offsets_m = []
    biases_m = []
    for surface in surfaces:
        tolerance_m = exact.tolerance_m(surface.distance_m)
        limit_m = depth.bias_limit_m(surface.distance_m)
        residuals_m = _subsampled(surface.residual_m[surface.residual_m > -limit_m])
        if len(residuals_m) < tol.FEWEST_PX:
            continue
        precise += bool(np.mean(np.abs(residuals_m) <= tolerance_m) >= tol.EXACT_SHARE)
        offset_m = _median(residuals_m)
        offsets_m.append(offset_m)
        is_even = _median(np.abs(residuals_m - offset_m)) <= tol.EVEN_OFFSET_SHARE * abs(offset_m)
        if is_even and tolerance_m / 2 < abs(offset_m) <= limit_m:
            biases_m.append(offset_m)
    if not offsets_m:
        return depth.is_smooth
    one_sided = max(sum(bias > 0 for bias in biases_m), sum(bias < 0 for bias in biases_m))
    if one_sided >= tol.ONE_SIDED_SHARE * len(offsets_m):
        return False
    return depth.is_smooth or precise > len(offsets_m) / 2


def _fit(surface: RenderedSurface, claims: Ints) -> DepthFit:
    """`claims` counts, for each pixel of the image, the other instances that agree with it."""
    is_exact = surface.depth.is_exact
    limits = tol.EXACT_LIMITS if is_exact else tol.SENSOR_LIMITS
    compared_px = int(np.count_nonzero(surface.compared))
    if compared_px < tol.FEWEST_PX:
        return DepthFit(is_exact=is_exact)
    taken = claims[surface.here] > 0
    margin_m = surface.tolerance_m + surface.slack_m
    unhidden_m = surface.residual_m[surface.residual_m >= -margin_m]
    fit = DepthFit(distance_m=surface.distance_m, is_exact=is_exact)
    if len(unhidden_m) >= tol.FEWEST_PX:
        share = float(np.mean(unhidden_m <= margin_m))
        fit = replace(fit, verdict="fits", share=share, offset_m=_median(_subsampled(unhidden_m)))

    if is_seen_past(surface):
        past_mm = 1000 * _median(_subsampled(unhidden_m[unhidden_m > margin_m]))
        reason = f"the depth lies {past_mm:.0f} mm behind the posed model"
        reason += f" in {surface.past_px / compared_px:.1%} of its pixels"
        return replace(fit, verdict="wrong", reason=reason, share=fit.share or 0.0)
    if _deserves_search(surface, taken, limits) and (better := _better_surface(surface, claims > 0, limits)):
        return _misplaced(fit, surface, better)
    return fit


def is_seen_past(surface: RenderedSurface) -> bool:
    limits = tol.EXACT_LIMITS if surface.depth.is_exact else tol.SENSOR_LIMITS
    return surface.past_px >= max(tol.FEWEST_PX, limits.past_share * np.count_nonzero(surface.compared))


def _deserves_search(surface: RenderedSurface, taken: Bools, limits: tol.PoseLimits) -> bool:
    """Whether something that no instance accounts for is within reach, and the pose is not plainly right."""
    within_reach = np.count_nonzero((surface.residual_m > -2 * REACH_M) & ~taken)
    if within_reach < limits.refined_px or min(surface.box.shape) < 2:
        return False
    agreeing = np.count_nonzero(surface.agrees & ~taken)
    if not surface.depth.is_exact:
        return bool(limits.gain * agreeing < within_reach)
    if agreeing < max(tol.FEWEST_PX, tol.BY_CHANCE_SHARE * within_reach):
        return True
    return bool(surface.loose_share(taken) > limits.loose_share)


def _better_surface(surface: RenderedSurface, taken: Bools, limits: tol.PoseLimits) -> RenderedSurface | None:
    """The model at another pose nearby, if there it fits more of the depth and ends where that does."""
    samples, beside = surface.surface_samples()
    if len(samples.points) < tol.FEWEST_PX:
        return None
    before = np.count_nonzero(surface.agrees_on_any_grid & ~taken[surface.here])
    for motion in _candidate_motions(surface, samples, beside, taken):
        posed = PosedMesh(surface.posed.mesh_m, motion @ surface.posed.camera_from_model)
        (moved,) = render_surfaces([posed], surface.depth)
        others = taken[moved.here]
        needed = limits.refined_share * np.count_nonzero(moved.compared & ~others)
        needed = max(needed, limits.gain * before + 2 * tol.FEWEST_PX)
        if np.count_nonzero(moved.agrees & ~others) < needed:
            continue
        if _is_hidden_by_others(surface, moved, taken, limits):
            continue
        allowed_px = max(limits.past_share, tol.ROUGH_PAST_SHARE) * np.count_nonzero(moved.compared)
        allowed_loose = max(limits.loose_share, tol.ROUGH_LOOSE_SHARE)
        if moved.past_px <= allowed_px and moved.loose_share(others) <= allowed_loose:
            moved_m = np.linalg.norm(transform(motion, samples.points) - samples.points, axis=1).max()
            same_m = max(surface.slack_m, tol.SAME_POSE_PX * float(surface.depth.pixel_m(surface.distance_m)))
            return moved if moved_m > same_m else None
    return None


def _candidate_motions(
    surface: RenderedSurface, samples: SurfaceSamples, beside: SurfaceSamples, taken: Bools
) -> Iterator[Floats]:
    """Searches around the pose and, if exact depth follows its shape at an even offset, around that place."""
    yield from better_motions(surface.depth, samples, beside, taken)
    residuals_m = _subsampled(surface.residual_m[surface.compared])
    offset_m = _median(residuals_m)
    is_even = _median(np.abs(residuals_m - offset_m)) <= tol.EVEN_OFFSET_SHARE * abs(offset_m)
    if surface.depth.is_exact and is_even and surface.slack_m < abs(offset_m) <= REACH_M:
        centre = samples.points.mean(axis=0)
        shift = pose(np.eye(3), offset_m * centre / centre[2])
        for motion in better_motions(surface.depth, samples.moved(shift), beside.moved(shift), taken):
            yield motion @ shift


def _is_hidden_by_others(
    surface: RenderedSurface, moved: RenderedSurface, taken: Bools, limits: tol.PoseLimits
) -> bool:
    """Whether a pose is occluded, and by something else than the model at the pose that it was moved to."""
    compared_px = np.count_nonzero(surface.compared)
    seen_px = np.count_nonzero(surface.agrees & ~taken[surface.here])
    if seen_px >= max(tol.FEWEST_PX, tol.BY_CHANCE_SHARE * compared_px):
        return False
    shows_moved = np.zeros_like(taken)
    shows_moved[moved.here] = moved.agrees & ~taken[moved.here]
    covered_px = np.count_nonzero(shows_moved[surface.here] & surface.compared)
    return bool(covered_px < limits.cover_share * compared_px)


def _misplaced(fit: DepthFit, surface: RenderedSurface, better: RenderedSurface) -> DepthFit:
    stored = surface.posed.camera_from_model
    found = better.posed.camera_from_model
    centre = surface.posed.mesh_m.centre
    away_mm = 1000 * np.linalg.norm(transform(found, centre) - transform(stored, centre))
    turn_deg = angle_between_deg(stored, found)
    return replace(
        fit,
        verdict="wrong",
        reason=f"the depth shows the model {away_mm:.0f} mm away and turned by {turn_deg:.0f} degrees",
        share=min(1.0, np.count_nonzero(surface.agrees) / np.count_nonzero(better.agrees)),
        offset_m=_median(_subsampled(surface.residual_m[surface.compared])),
        better_pose=found,
    )


def _subsampled(values: Floats) -> Floats:
    return values[:: 1 + len(values) // _MOST_SAMPLES]


def _median(values: Floats) -> float:
    """Several times as fast as numpy's own on a few hundred values."""
    return float(np.sort(values)[len(values) // 2])
