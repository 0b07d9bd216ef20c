"""Corrections that have a size, estimated from the depth images."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ...core.poses import Floats, transform
from ...verification import tolerances as tol
from ...verification.depth_residuals import SurfaceSamples
from ...verification.pose_refinement import better_motions
from .corrections import Correction
from .pose_scorers import DepthScorer

_REFINED_INSTANCES = 5
_FEWEST_SAMPLES = 20
_LARGEST_K1 = 0.6  # beyond that, a lens is no longer described by this one term
_K1_STEPS = 12


def _depths_m(scorers: Sequence[DepthScorer]) -> tuple[Floats, Floats]:
    """For all the samples that can be compared: the model's depth, and the measured one."""
    measured = []
    residuals = []
    for scorer in scorers:
        compared = scorer.depth.residuals(scorer.surface_samples(Correction()))
        usable = np.isfinite(compared.residual_m)
        measured.append(scorer.depth.depth_m.take(compared.pixel[usable]))
        residuals.append(compared.residual_m[usable])
    measured_m = np.concatenate(measured)
    model_m = measured_m - np.concatenate(residuals)
    return model_m[model_m > 0], measured_m[model_m > 0]


def _commonest(values: Floats, window: float) -> float:
    """The middle of the most crowded window. Occluded samples scatter, and those in view crowd."""
    ordered = np.sort(values)
    ends = np.searchsorted(ordered, ordered + window, side="right")
    start = int((ends - np.arange(len(ordered))).argmax())
    return float(np.median(ordered[start : ends[start]]))


def _window(scorer: DepthScorer, measured_m: Floats) -> float:
    """As a share of the distance."""
    if not scorer.depth.is_exact:
        return tol.SENSOR_SPREAD_SHARE
    distance_m = float(np.median(measured_m))
    return float(scorer.depth.tolerance_m(distance_m)) / distance_m


def depth_scales(scorers: Sequence[DepthScorer]) -> Iterator[Correction]:
    """The factor that brings the depth onto the models. It is exact if depth_scale comes out round."""
    model_m, measured_m = _depths_m(scorers)
    if len(model_m) < _FEWEST_SAMPLES:
        return
    depth = scorers[0].depth
    factor = float(np.exp(_commonest(np.log(model_m / measured_m), _window(scorers[0], measured_m))))
    for digits in (1, 2) if depth.is_exact else (1,):
        rounded = float(f"{depth.step_m * factor:.{digits}g}") / depth.step_m
        if abs(rounded / factor - 1) <= (
            tol.EXACT_FACTOR_ERROR if depth.is_exact else tol.SENSOR_FACTOR_ERROR
        ):
            yield Correction("depth-scale", depth_factor=rounded)
            return
    yield Correction(depth_factor=factor)


def offsets(scorers: Sequence[DepthScorer]) -> Iterator[Correction]:
    """The commonest offset in z, as the depth's bias or the poses', and how far a few instances are off."""
    model_m, measured_m = _depths_m(scorers)
    if len(model_m) < _FEWEST_SAMPLES:
        return
    window_m = _window(scorers[0], measured_m) * float(np.median(measured_m))
    offset_m = _commonest(measured_m - model_m, window_m)
    yield Correction(offset_m=(0.0, 0.0, offset_m))
    yield Correction(depth_bias_m=offset_m)
    for scorer, samples in islice(_facing_samples(scorers), _REFINED_INSTANCES):
        centre = samples.points.mean(axis=0)
        nothing_taken = np.zeros(scorer.depth.depth_m.shape, dtype=bool)
        no_outline = SurfaceSamples(np.empty((0, 3)), np.empty((0, 3)))
        for motion in islice(better_motions(scorer.depth, samples, no_outline, nothing_taken), 2):
            yield Correction(offset_m=tuple((transform(motion, centre) - centre).tolist()))


def _facing_samples(scorers: Sequence[DepthScorer]) -> Iterator[tuple[DepthScorer, SurfaceSamples]]:
    """For each instance that is well in view, the samples on the side that faces the camera."""
    for scorer in scorers:
        samples = scorer.surface_samples(Correction())
        residuals = scorer.depth.residuals(samples)
        for index, obj_id in enumerate(scorer.obj_ids):
            mesh = scorer.mesh_of(obj_id)
            outwards = -1 if mesh and mesh.volume < 0 else 1
            chosen = np.isfinite(residuals.residual_m[index]) & (outwards * residuals.facing[index] < 0)
            if np.count_nonzero(chosen) >= 2 * _FEWEST_SAMPLES:
                yield scorer, SurfaceSamples(samples.points[index, chosen], samples.normals[index, chosen])


def lenses(scorers: Sequence[DepthScorer]) -> Iterator[Correction]:
    """The radial term under which the models fit best, found on a coarse grid and then a finer one."""
    if scorers[0].camera.lens:  # the images may have been undistorted since it was written down
        yield Correction(radial_k1=0.0)
        return

    def score(k1: float) -> float:
        return sum(scorer.score(Correction(radial_k1=k1)).total for scorer in scorers)

    steps = np.linspace(-1, 1, _K1_STEPS + 1)
    best = max((_LARGEST_K1 * steps).tolist(), key=score)
    best = max((best + _LARGEST_K1 / _K1_STEPS * steps).tolist(), key=score)
    if best:
        yield Correction(radial_k1=best)
