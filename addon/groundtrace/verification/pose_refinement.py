"""Searches near a pose for one that the depth image bears out better."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from ..core.poses import Bools, Floats
from .depth_residuals import DepthMap, SurfaceSamples

REACH_M = 0.04
"""How far from a pose the search finds another."""

_GRID = np.array(sorted(product((0, -1, 1), repeat=3), key=np.linalg.norm), dtype=float)
_FIRST_SPACING_M = REACH_M / 2
_FINER_SPACINGS = (0.4, 0.15, 0.06)  # of the first; these find the place of a surface that slides in itself
_STEPS = 8
_STEPS_WITHOUT_TURNING = 2  # far from the answer, a free rotation lays the model flat on whatever is there
_DAMPING = 1e-3  # keeps still what the depth does not decide, such as a turn about an axis of symmetry
_PAST_PENALTY = 3  # a probe that the camera sees past costs as much as this many that fit
_LEAST_GAIN = 4  # probes
_CANDIDATES = 3


def better_motions(
    depth: DepthMap, probes: SurfaceSamples, beside: SurfaceSamples, taken: Bools
) -> Iterator[Floats]:
    """Yields a few 4x4 motions, in the camera's frame, after which more of the probes lie on the depth.

    Args:
        depth: What to fit.
        probes: (P, 3) points on the side of the model that faces the camera.
        beside: Points just beyond its outline. If these fit too, it has only been laid into a wall.
        taken: (H, W): the pixels that other instances account for.
    """
    score = partial(_scores, depth, probes, beside, taken)
    size_m = float(np.linalg.norm(np.ptp(probes.points, axis=0)))
    spacing_m = min(_FIRST_SPACING_M, size_m)
    to_beat = score(np.eye(4)[None])[0] + _LEAST_GAIN
    motions = _descend(depth, probes, taken, np.eye(4), spacing_m)
    scores = score(motions)
    centres = probes.moved(motions).points.mean(axis=1)
    for _ in range(_CANDIDATES):
        best = int(scores.argmax())
        if scores[best] < max(to_beat, _LEAST_GAIN):
            return
        motion = motions[best]
        yield motion
        for share in _FINER_SPACINGS:
            finer = _descend(depth, probes, taken, motion, share * spacing_m)
            motion = finer[score(finer).argmax()]
        yield motion
        scores[np.linalg.norm(centres - centres[best], axis=1) < spacing_m / 2] = -np.inf


def _scores(
    depth: DepthMap, probes: SurfaceSamples, beside: SurfaceSamples, taken: Bools, motions: Floats
) -> Floats:
    moved = probes.moved(motions)
    past = depth.sees_past(moved.points, depth.tolerance_m(moved.points[..., 2]))
    running_on = _fitting(depth, beside.moved(motions), taken) / max(len(beside.points), 1)
    return _fitting(depth, moved, taken) * (1 - running_on) ** 2 - _PAST_PENALTY * past.sum(axis=1)


def _fitting(depth: DepthMap, probes: SurfaceSamples, taken: Bools) -> Floats:
    """For each of a stack of sets of probes, how many lie on depth that is not taken."""
    residuals = depth.residuals(probes)
    fits = np.abs(residuals.residual_m) <= depth.tolerance_m(probes.points[..., 2])
    return (fits & ~taken.take(residuals.pixel)).sum(axis=1)


def _descend(
    depth: DepthMap, probes: SurfaceSamples, taken: Bools, around: Floats, spacing_m: float
) -> Floats:
    """Point-to-plane ICP from a grid of starts at once, heeding ever smaller residuals."""
    motions = np.tile(around, (len(_GRID), 1, 1))
    motions[:, :3, 3] += spacing_m * _GRID
    radius_m = float(np.linalg.norm(probes.points.std(axis=0)))
    finest_m = float(depth.tolerance_m(probes.points[:, 2].mean()))
    for step, scale_m in enumerate(np.geomspace(max(spacing_m / 2, finest_m), finest_m, _STEPS)):
        moved = probes.moved(motions)
        residuals = depth.residuals(moved)
        usable = np.isfinite(residuals.residual_m) & ~taken.take(residuals.pixel)
        residual_m = np.where(usable, residuals.residual_m, 0.0)
        weights = usable / (1 + (residual_m / scale_m) ** 2) ** 2

        centres = moved.points.mean(axis=1)
        levers = np.cross(moved.points - centres[:, None], moved.normals) / radius_m
        jacobian = np.concatenate([levers * (step >= _STEPS_WITHOUT_TURNING), moved.normals], axis=2)
        weighted = np.swapaxes(jacobian * weights[..., None], 1, 2)
        damping = _DAMPING * (1 + weights.sum(axis=1))[:, None, None] * np.eye(6)
        distances_m = (residual_m * np.where(usable, residuals.facing, 0.0))[..., None]
        twists = np.linalg.solve(weighted @ jacobian + damping, weighted @ distances_m)[..., 0]
        motions = _motions(twists[:, :3] / radius_m, twists[:, 3:], centres) @ motions
    return motions


def _motions(turns: Floats, shifts_m: Floats, centres_m: Floats) -> Floats:
    """(S, 4, 4): small turns about the centres, by Cayley's formula, followed by the shifts."""
    half = np.cross(np.eye(3), turns[:, None] / 2)
    rotations = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)
    motions = np.tile(np.eye(4), (len(turns), 1, 1))
    motions[:, :3, :3] = rotations
    motions[:, :3, 3] = centres_m + shifts_m - (rotations @ centres_m[..., None])[..., 0]
    return motions
