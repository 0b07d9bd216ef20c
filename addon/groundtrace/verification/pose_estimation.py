"""A first pose from a person's clicks: from one click on a depth image, or from pairs of points by PnP."""

from typing import NamedTuple

import numpy as np

from ..core.mesh import Mesh
from ..core.poses import Floats, pose, random_rotation, rotation_about, rotation_between, transform
from .pose_refinement import (
    COARSE_SCALES,
    DepthView,
    PoseInView,
    descend,
    motion_scores,
    nearly_round_axis,
    polish,
    refine_pose,
    small_motions,
)

FEWEST_PAIRS = 4
_PNP_STARTS = 48
_PNP_STEPS = 30
_PNP_DAMPING = 1e-4
_COLLINEAR = 0.02  # the points' second extent, as a share of their first
_VIEWPOINTS = 80  # about 23 degrees apart
_ROLLS = 16
_SPINS = 24
_CANDIDATES = 10
_CLICK_RADIUS_PX = 3
_FEWEST_SAMPLES = 12


class PnpSolution(NamedTuple):
    camera_from_model: Floats
    error: float
    """The root mean square of the reprojection errors, on the plane z = 1."""


def solve_pnp(points_m: Floats, rays: Floats) -> PnpSolution | None:
    """The pose that projects (N, 3) points of a model onto (N, 3) rays with z = 1. They may lie in a plane.

    Gauss-Newton from many rotations at once needs no special cases, and no OpenCV, which the Blender
    extension lacks. Returns None if the points are too few or lie on a line.
    """
    if len(np.unique(points_m, axis=0)) < FEWEST_PAIRS:
        return None
    centre_m = points_m.mean(axis=0)
    extents_m = np.linalg.svd(points_m - centre_m, compute_uv=False)
    spread = np.linalg.norm(rays - rays.mean(axis=0))
    if extents_m[1] < _COLLINEAR * extents_m[0] or not spread > 0:
        return None
    rng = np.random.default_rng(0)
    place_m = rays.mean(axis=0) * np.linalg.norm(extents_m) / spread
    rotations = [random_rotation(rng) for _ in range(_PNP_STARTS)]
    poses = np.array([pose(rotation, place_m - rotation @ centre_m) for rotation in rotations])
    radius_m = float(np.linalg.norm(extents_m) / np.sqrt(len(points_m)))
    for _ in range(_PNP_STEPS):
        moved = points_m @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]
        depths_m = np.maximum(moved[..., 2:], radius_m / 100)
        projected = moved[..., :2] / depths_m
        residuals = (rays[:, :2] - projected).reshape(len(poses), -1, 1)
        # (S, N, 2, 3): how each of a projection's two coordinates follows its point.
        gradients = (np.eye(3)[:2] - projected[..., None] * np.eye(3)[2]) / depths_m[..., None]
        centres_m = moved.mean(axis=1)
        levers = np.cross((moved - centres_m[:, None])[:, :, None], gradients) / radius_m
        jacobian = np.concatenate([levers, gradients], axis=-1).reshape(len(poses), -1, 6)
        hessian = jacobian.swapaxes(1, 2) @ jacobian
        damped = hessian + _PNP_DAMPING * hessian * np.eye(6) + 1e-12 * np.eye(6)
        twists = np.linalg.solve(damped, jacobian.swapaxes(1, 2) @ residuals)[..., 0]
        twists /= np.maximum(np.abs(twists[:, :3]).max(axis=1, keepdims=True) / (radius_m / 2), 1)
        poses = small_motions(twists[:, :3] / radius_m, twists[:, 3:], centres_m) @ poses

    solutions = []
    for found in poses:
        moved = transform(found, points_m)
        if (moved[:, 2] > 0).all():
            squares = np.square(moved[:, :2] / moved[:, 2:] - rays[:, :2]).sum(axis=1)
            solutions.append(PnpSolution(found, float(np.sqrt(squares.mean()))))
    return min(solutions, key=lambda solution: solution.error, default=None)


def depth_at(view: DepthView, pixel: Floats) -> float | None:
    """The median depth around a pixel of the whole image. None in a hole."""
    column, row = np.rint(pixel / view.depth.stride).astype(int)
    rows = slice(max(row - _CLICK_RADIUS_PX, 0), row + _CLICK_RADIUS_PX + 1)
    columns = slice(max(column - _CLICK_RADIUS_PX, 0), column + _CLICK_RADIUS_PX + 1)
    around_m = view.depth.depth_m[rows, columns]
    return float(np.median(around_m[around_m > 0])) if around_m.any() else None


def pose_at_point(mesh_m: Mesh, point_m: Floats, view: DepthView) -> Floats | None:
    """Finds the object whose surface shows at a point of the camera's frame, at any rotation.

    Returns its `camera_from_model`, or None if the model fits nowhere around the point.
    """
    direction = point_m / np.linalg.norm(point_m)
    rolls = np.array([pose(rotation_about(direction, 360 * step / _ROLLS)) for step in range(_ROLLS)])
    candidates = []
    for outward in _sphere_directions(_VIEWPOINTS):
        rotation = rotation_between(outward, -direction)
        start = pose(rotation, point_m + direction * mesh_m.diagonal / 4 - rotation @ mesh_m.centre)
        surface = PoseInView.render(mesh_m, start, view).surface
        if min(surface.box.shape) < 2:
            continue
        samples, beside = surface.surface_samples()
        if len(samples.points) < _FEWEST_SAMPLES:
            continue
        # People click near the middle of what they see, which for a ring is not the middle of its box.
        offsets_m = np.cross(samples.points - samples.points.mean(axis=0), direction)
        clicked_m = samples.points[np.linalg.norm(offsets_m, axis=1).argmin()]
        starts = rolls @ pose(np.eye(3), point_m - clicked_m)
        motions = descend(view.depth, samples, view.taken, starts, mesh_m.diagonal / 3)
        motions = descend(view.depth, samples, view.taken, motions, 0)
        scores = motion_scores(view.depth, samples, beside, view.taken, motions) / len(samples.points)
        area_px = np.count_nonzero(np.isfinite(surface.model_m))
        candidates += [(scores[k] * np.sqrt(area_px), motions[k] @ start) for k in np.argsort(-scores)[:2]]

    pixel = np.rint(view.depth.camera.project(point_m)).astype(int)
    found = []
    for _, rough in sorted(candidates, key=lambda candidate: -candidate[0])[:_CANDIDATES]:
        rough = polish(mesh_m, rough, [view], COARSE_SCALES)
        seen = PoseInView.render(mesh_m, refine_pose(mesh_m, rough, [view]).world_from_model, view)
        x0, y0, x1, y1 = seen.surface.box
        if seen.is_plain and x0 <= pixel[0] < x1 and y0 <= pixel[1] < y1:
            found.append(seen)
    best = max(found, key=lambda seen: seen.quality**2 * seen.inlier_px, default=None)
    return _best_spin(mesh_m, best.surface.posed.camera_from_model, view) if best else None


def _best_spin(mesh_m: Mesh, camera_from_model: Floats, view: DepthView) -> Floats:
    """Tries all turns of a nearly round model, such as a mug: ICP cannot feel a handle that it misses."""
    axis = nearly_round_axis(mesh_m)
    if axis is None:
        return camera_from_model
    point_m, direction = axis

    def score(found: Floats) -> int:
        seen = PoseInView.render(mesh_m, found, view)
        return seen.inlier_px - seen.surface.past_px

    candidates = []
    for step in range(_SPINS):
        turn = rotation_about(direction, 360 * step / _SPINS)
        spun = camera_from_model @ pose(turn, point_m - turn @ point_m)
        candidates.append(polish(mesh_m, spun, [view], COARSE_SCALES))
    return refine_pose(mesh_m, max(candidates, key=score), [view]).world_from_model


def _sphere_directions(count: int) -> Floats:
    z = (2 * np.arange(count) + 1) / count - 1
    turn = np.arange(count) * np.pi * (3 - np.sqrt(5))  # steps of the golden angle
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])
