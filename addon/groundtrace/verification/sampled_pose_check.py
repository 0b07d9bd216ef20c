"""The quick test of poses: points sampled on each mesh are compared with the depth. It needs no OpenGL."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.camera import Box
from ..core.poses import Bools, Floats, Ints
from ..labelling.masks import Silhouette
from ..labelling.options import Profile
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol
from .depth_residuals import DepthMap, SurfaceSamples, surface_samples
from .pose_check import is_seen_past
from .pose_refinement import REACH_M
from .rendered_surfaces import model_slack_m, surface_of

SAMPLES = 192
"""On each mesh."""


class PoseScores(NamedTuple):
    """One value for each of some instances."""

    score: Floats
    """At most 1, and negative where the evidence speaks against the pose."""
    is_tested: Bools
    fits: Bools
    is_refuted: Bools

    @classmethod
    def joined(cls, parts: Sequence["PoseScores"]) -> "PoseScores":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def of(self, chosen: Bools) -> "PoseScores":
        return PoseScores._make(column[chosen] for column in self)

    @property
    def total(self) -> float:
        return float(self.score.sum())

    @property
    def fitting(self) -> int:
        return int(np.count_nonzero(self.fits))

    @property
    def refuted(self) -> int:
        return int(np.count_nonzero(self.is_refuted))

    @property
    def raises_doubt(self) -> bool:
        few_fit = self.fitting <= tol.UNDOUBTED_FITTING_SHARE * np.count_nonzero(self.is_tested)
        return few_fit or self.refuted > tol.UNDOUBTED_REFUTED_SHARE * self.fitting

    def clearly_beats(self, other: "PoseScores") -> bool:
        """Whether these poses fit, and clearly better than the same instances at the other poses."""
        mended = self.fitting - other.fitting
        if not self.fitting or mended < 0 or self.refuted > tol.STILL_REFUTED_SHARE * self.fitting:
            return False
        gain = 1 if mended >= tol.MANY_MENDED else tol.CORRECTION_GAIN
        return self.total > gain * max(other.total, 0.0)


def score_samples(depth: DepthMap, samples: SurfaceSamples) -> PoseScores:
    """Scores N instances, given (N, SAMPLES, 3) points on them in the camera's frame."""
    residual_m = depth.residuals(samples).residual_m
    distance_m = np.abs(samples.points[..., 2])
    tolerance_m = depth.tolerance_m(distance_m)
    tested = np.isfinite(residual_m).sum(axis=1)

    is_past = depth.sees_past(samples.points, tolerance_m + 2 * depth.pixel_m(distance_m))
    past = np.count_nonzero(is_past & (residual_m > 0), axis=1)
    past_share = tol.EXACT_PAST_SHARE if depth.is_exact else tol.SENSOR_PAST_SHARE
    is_refuted = past >= np.maximum(tol.FEWEST_SAMPLES / 2, past_share * tested)

    fit = np.fmax(1 - np.abs(residual_m) / np.maximum(tolerance_m, 1e-12), 0)
    is_near = np.count_nonzero(fit, axis=1) >= np.maximum(tol.FEWEST_SAMPLES, tol.FITTING_SHARE * tested)
    score = (fit.sum(axis=1) - tol.PAST_PENALTY * past) / SAMPLES
    return PoseScores(score, tested >= tol.FEWEST_SAMPLES, is_near & ~is_refuted, is_refuted)


def needs_full_check(
    instances: Sequence[PosedMesh], silhouettes: Sequence[Silhouette], depth: DepthMap, profile: Profile
) -> bool:
    """Whether the quick test leaves a doubt about one of an image's poses. Mostly it does not."""
    in_models = [surface_samples(instance.mesh_m, SAMPLES) for instance in instances]
    poses = np.array([instance.camera_from_model for instance in instances])
    samples = SurfaceSamples(*np.swapaxes(in_models, 0, 1)).moved(poses)
    scores = score_samples(depth, samples)
    unproven = np.flatnonzero(scores.is_tested & ~scores.fits)
    if scores.refuted or not len(unproven):
        return scores.refuted > 0
    if depth.stride == 1 and any(
        is_seen_past(surface_of(instances[k], silhouettes[k], depth)) for k in unproven
    ):
        return True

    # A pose that is too far away lies just behind depth which no posed model explains. The full test reports
    # no error below its slack, so depth within half of that counts as explained.
    samples = SurfaceSamples(samples.points[unproven], samples.normals[unproven])
    residual_m, _, pixels = depth.residuals(samples)
    model_m = _nearest_model_m(silhouettes, depth, pixels, profile)
    diagonals_m = np.array([[instances[k].mesh_m.diagonal] for k in unproven])
    allowed_m = depth.tolerance_m(model_m) + model_slack_m(diagonals_m, depth.pixel_m(model_m)) / 2
    is_explained = np.abs(model_m - depth.depth_m.take(pixels)) <= allowed_m
    covered = np.count_nonzero((residual_m > -REACH_M) & ~is_explained, axis=1)
    return bool((covered > tol.CLOSELY_COVERED_SHARE * np.isfinite(residual_m).sum(axis=1)).any())


def _nearest_model_m(
    silhouettes: Sequence[Silhouette], depth: DepthMap, pixels: Ints, profile: Profile
) -> Floats:
    """The depth of the nearest silhouette, or NaN, at these indices into the flattened depth map."""
    height, width = depth.depth_m.shape
    full_size = Box(0, 0, depth.stride * width, depth.stride * height)
    nearest = np.zeros(full_size.shape, dtype=np.float32)
    for silhouette in silhouettes:
        region = nearest[silhouette.box.within(full_size)]
        np.maximum(region, silhouette.inverse_depth, out=region)
    inverse_depth = nearest[:: depth.stride, :: depth.stride].take(pixels)
    return profile.near_m / np.where(inverse_depth > 0, inverse_depth, np.nan)
