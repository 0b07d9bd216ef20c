"""Fits a pose to depth images, by projective point-to-plane ICP.

`better_motions` searches one image from a grid of starts. `refine_pose` begins with that search, polishes its
result in all views at once, and gives a pose up where the depth does not determine it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ..core.mesh import Mesh
from ..core.point_cloud import normals_of, points_from_depth
from ..core.poses import Bools, Floats, angle_between_deg, pose, rotation_between, transform
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol
from .depth_residuals import DepthMap, SurfaceSamples, surface_samples
from .rendered_surfaces import RenderedSurface, render_surfaces

REACH_M = 0.04
"""How far from a pose the search finds another."""

TOO_HIDDEN = "it is too hidden"
TOO_FLAT = "what is seen of it is too flat"
NO_FIT = "it fits the depth nowhere nearby"

_GRID = np.array(sorted(product((0, -1, 1), repeat=3), key=np.linalg.norm), dtype=float)
_FIRST_SPACING_M = REACH_M / 2
_FINER_SPACINGS = (0.4, 0.15, 0.06)  # of the first; these find the place of a surface that slides in itself
_STEPS = 8
_STEPS_WITHOUT_TURNING = 2  # far from the answer, a free rotation lays the model flat on whatever is there
_DAMPING = 1e-3  # keeps still what the depth does not decide, such as a turn about an axis of symmetry
_PAST_PENALTY = 3  # a sample that the camera sees past costs as much as this many that fit
_LEAST_GAIN = 4  # samples
_CANDIDATES = 3

# A row is the steps after one rendering of the model: their weights' scale, in inlier tolerances.
COARSE_SCALES = ((3, 2, 2, 1.5), (1.5,) * 4)
FINE_SCALES = ((3, 2, 1.5, 1.5), (1.5,) * 6, (1.5, 1.5, 1, 1, 1, 1))
_POLISH_SAMPLES = 1500  # in each view
_SHAPE_SAMPLES = 4000


class _FittingDepth(DepthMap):
    """A depth image with the tolerance of a fit's inliers."""

    def tolerance_m(self, distance_m: Floats | float) -> Floats:
        tightened_m = tol.INLIER_SHARE_OF_TOLERANCE * super().tolerance_m(distance_m)
        return np.maximum(tightened_m, np.multiply(tol.INLIER_SHARE_OF_DISTANCE, distance_m))


def for_fitting(depth: DepthMap) -> DepthMap:
    return _FittingDepth(**{one.name: getattr(depth, one.name) for one in fields(depth)})


class DepthView(NamedTuple):
    depth: DepthMap
    """From `for_fitting`."""
    camera_from_world: Floats
    taken: Bools
    """(H, W): the pixels that other instances account for."""


@dataclass(frozen=True)
class Refinement:
    world_from_model: Floats
    """The pose that was given, if there is a `failure`."""
    shift_m: float = 0.0
    """How far the model's centre has moved."""
    turn_deg: float = 0.0
    failure: str = ""
    """Why the depth does not determine the pose, as a clause."""

    @property
    def motion(self) -> str:
        return f"{1000 * self.shift_m:.1f} mm and {self.turn_deg:.1f}°"


@dataclass(frozen=True)
class PoseInView:
    """A posed model, rendered into one view and compared with its depth."""

    view: DepthView
    surface: RenderedSurface

    @classmethod
    def render(cls, mesh_m: Mesh, world_from_model: Floats, view: DepthView) -> "PoseInView":
        posed = PosedMesh(mesh_m, view.camera_from_world @ world_from_model)
        return cls(view, render_surfaces([posed], view.depth)[0])

    @cached_property
    def measured_px(self) -> int:
        return int(np.count_nonzero(self.surface.compared))

    @cached_property
    def inliers(self) -> Bools:
        return self.surface.agrees & ~self.view.taken[self.surface.here]

    @cached_property
    def inlier_px(self) -> int:
        return int(np.count_nonzero(self.inliers))

    @property
    def visible_share(self) -> float:
        return self.inlier_px / max(self.measured_px, 1)

    @property
    def past_share(self) -> float:
        return self.surface.past_px / max(self.measured_px, 1)

    @property
    def hidden_share(self) -> float:
        """Of its pixels, at which the depth lies further in front than a rough pose explains."""
        hidden_px = np.count_nonzero(self.surface.residual_m < -REACH_M / 2)
        return int(hidden_px) / self.measured_px if self.measured_px else 1.0

    @property
    def is_plain(self) -> bool:
        """Whether enough of it lies on the depth to say that the object is here."""
        is_visible = self.inlier_px >= tol.FEWEST_INLIERS_PX and self.visible_share >= tol.LEAST_VISIBLE_SHARE
        return is_visible and self.past_share <= tol.MOST_PAST_SHARE

    @property
    def is_confirmed(self) -> bool:
        """`is_plain`, and not by lying in the table or in a wall."""
        return self.is_plain and self.quality >= tol.LEAST_MERIT

    @property
    def is_contradicted(self) -> bool:
        """Whether the view plainly shows that the object is not there."""
        far_past_px = int(np.count_nonzero(self.surface.residual_m > 2 * self.surface.tolerance_m))
        past_px = min(far_past_px, self.surface.past_px)  # the second leaves out a sensor's flying pixels
        return bool(past_px > max(tol.CONTRADICTING_SHARE * self.measured_px, tol.FEWEST_INLIERS_PX / 4))

    def explains(self, other: "PoseInView") -> bool:
        """Whether most inliers of another pose in this view are this one's too, so both are one object."""
        both = self.surface.box & other.surface.box
        shared = self.inliers[both.within(self.surface.box)] & other.inliers[both.within(other.surface.box)]
        return 2 * int(np.count_nonzero(shared)) >= other.inlier_px

    def is_occlusion_contradicted(self, other: DepthView) -> bool:
        """Whether another view sees empty space where this one shows the surface that hides the model."""
        surface = self.surface
        is_in_front = surface.residual_m < -surface.tolerance_m
        points = points_from_depth(surface.measured_m, self.view.depth.camera, surface.box)[is_in_front]
        points = transform(other.camera_from_world @ np.linalg.inv(self.view.camera_from_world), points)
        past = other.depth.sees_past(points, 2 * other.depth.tolerance_m(points[:, 2]))
        return bool(np.count_nonzero(past) > tol.CONTRADICTING_SHARE * self.measured_px)

    @cached_property
    def running_on(self) -> float:
        """The share of the outline beyond which the depth goes on as the model's surface would."""
        if min(self.surface.box.shape) < 2:
            return 0.0
        beside = self.surface.surface_samples()[1]
        fitting = _fitting(self.view.depth, beside.moved(np.eye(4)[None]), self.view.taken)[0]
        return float(fitting) / max(len(beside.points), 1)

    @property
    def quality(self) -> float:
        """1 for a model that is seen whole, and that ends where the depth does."""
        return (self.visible_share - self.past_share) * (1 - self.running_on**2)

    def samples(self, among: Bools) -> SurfaceSamples:
        """Points of the rendered surface at some of these pixels, in the camera's frame."""
        model_m = self.surface.model_m
        is_inner = np.zeros_like(among)  # on the outline, a sensor mixes in the background
        is_inner[1:-1, 1:-1] = np.isfinite(
            model_m[1:-1, 1:-1]
            + model_m[:-2, 1:-1]
            + model_m[2:, 1:-1]
            + model_m[1:-1, :-2]
            + model_m[1:-1, 2:]
        )
        chosen = np.flatnonzero(among & is_inner)
        if not len(chosen):
            return SurfaceSamples(np.empty((0, 3)), np.empty((0, 3)))
        chosen = np.random.default_rng(0).choice(chosen, min(len(chosen), _POLISH_SAMPLES), replace=False)
        points = points_from_depth(model_m, self.view.depth.camera, self.surface.box)
        return SurfaceSamples(points.reshape(-1, 3)[chosen], normals_of(points).reshape(-1, 3)[chosen])


def refine_pose(
    mesh_m: Mesh, world_from_model: Floats, views: Sequence[DepthView], neighbours_m: Sequence[Floats] = ()
) -> Refinement:
    """Fits one object's pose to the depth. A turn about an axis of symmetry stays as it was.

    Args:
        mesh_m: The object's model.
        world_from_model: Its pose, within about `REACH_M` and 20 degrees.
        views: The first is searched. The others help, as far as they show the object at the same place.
        neighbours_m: The centres of other instances of the model, onto which this one must not slide.
    """
    start = PoseInView.render(mesh_m, world_from_model, views[0])
    if start.measured_px < tol.FEWEST_INLIERS_PX:
        return Refinement(world_from_model, failure=TOO_HIDDEN)
    failure = TOO_HIDDEN if start.hidden_share > (1 - tol.LEAST_VISIBLE_SHARE) / 2 else NO_FIT

    def merit(found: Floats, seen: PoseInView) -> float:
        return seen.quality * _nearness(mesh_m, world_from_model, found, neighbours_m)

    candidates = [
        polish(mesh_m, found, views[:1], COARSE_SCALES) for found in _search(start, world_from_model)
    ]
    rendered = [PoseInView.render(mesh_m, found, views[0]) for found in candidates]
    merits = list(map(merit, candidates, rendered))
    if rendered and rendered[0].is_plain and not _is_determined(mesh_m, rendered[:1]):
        failure = TOO_FLAT
    if max(merits, default=0) <= 0:
        return Refinement(world_from_model, failure=failure)
    # The last of a row of like objects has the clearest outline, so the best fit may be on a neighbour.
    best = int(np.argmax(merits))
    apart = [k for k, one in enumerate(rendered) if one.is_confirmed and not rendered[best].explains(one)]
    nearest = max(
        [best, *apart], key=lambda k: _nearness(mesh_m, world_from_model, candidates[k], neighbours_m)
    )
    found, seen = _fit_all_views(mesh_m, candidates[nearest], views)

    is_found = any(one.is_plain and merit(found, one) >= tol.LEAST_MERIT for one in seen)
    if not is_found or seen[0].is_contradicted:
        return Refinement(world_from_model, failure=failure)
    if not _is_determined(mesh_m, seen):
        return Refinement(world_from_model, failure=TOO_FLAT)
    return _refinement(mesh_m, world_from_model, found)


def _search(start: PoseInView, world_from_model: Floats) -> list[Floats]:
    """Rough poses to polish: where the best motions lead, or else the pose itself."""
    view = start.view
    samples, beside = start.surface.surface_samples()
    if len(samples.points) < _LEAST_GAIN:
        return []
    motions = list(better_motions(view.depth, samples, beside, view.taken))[
        1::2
    ]  # each after its finer search
    world_from_camera = np.linalg.inv(view.camera_from_world)
    return [
        world_from_model,
        *(world_from_camera @ m @ start.surface.posed.camera_from_model for m in motions),
    ]


def _fit_all_views(
    mesh_m: Mesh, found: Floats, views: Sequence[DepthView]
) -> tuple[Floats, list[PoseInView]]:
    """Views that show the object elsewhere are left out. The first always stays."""
    others = [PoseInView.render(mesh_m, found, view) for view in views[1:]]
    helping = [one.view for one in others if one.visible_share >= tol.SUPPORTING_SHARE]
    while True:
        polished = polish(mesh_m, found, [views[0], *helping], FINE_SCALES)
        seen = [PoseInView.render(mesh_m, polished, view) for view in (views[0], *helping)]
        agreeing = [one.view for one in seen[1:] if not one.is_contradicted]
        if len(agreeing) == len(helping):
            return polished, seen
        helping = agreeing


def polish(
    mesh_m: Mesh, world_from_model: Floats, views: Sequence[DepthView], schedule: Sequence[Sequence[float]]
) -> Floats:
    """ICP on many samples of the visible surface, in all views at once."""
    centre = _shape_of(mesh_m).centroid_m
    radius_m = mesh_m.diagonal / 4
    for scales in schedule:
        rendered = [PoseInView.render(mesh_m, world_from_model, view) for view in views]
        in_world = [
            one.samples(one.surface.compared).moved(np.linalg.inv(one.view.camera_from_world))
            for one in rendered
        ]
        motion = np.eye(4)
        for scale in scales:
            centre_m = transform(motion @ world_from_model, centre)
            hessian = np.zeros((1, 6, 6))
            gradient = np.zeros((1, 6, 1))
            for one, samples in zip(rendered, in_world, strict=True):
                depth, camera_from_world, taken = one.view
                in_camera = samples.moved((camera_from_world @ motion)[None])
                weights, distances_m = _weigh(depth, in_camera, taken, scale * one.surface.tolerance_m)
                weights *= np.abs(in_camera.normals[..., 2])  # a sensor measures slopes worst
                jacobian = _jacobian(samples.moved(motion[None]), centre_m[None], radius_m)
                weighted = np.swapaxes(jacobian * weights[..., None], 1, 2)
                hessian += weighted @ jacobian + _DAMPING / 10 * (1 + weights.sum()) * np.eye(6)
                gradient += weighted @ distances_m[..., None]
            twist = np.linalg.solve(hessian, gradient)[..., 0]
            motion = small_motions(twist[:, :3] / radius_m, twist[:, 3:], centre_m[None])[0] @ motion
        world_from_model = motion @ world_from_model
    return world_from_model


def _refinement(mesh_m: Mesh, start: Floats, found: Floats) -> Refinement:
    shape = _shape_of(mesh_m)
    if len(shape.symmetry_axes):
        turn = np.eye(3)
        if len(shape.symmetry_axes) == 1:
            axis = shape.symmetry_axes[0]
            turn = rotation_between(axis, start[:3, :3].T @ found[:3, :3] @ axis)
        rotation = start[:3, :3] @ turn
        found = pose(rotation, transform(found, shape.centroid_m) - rotation @ shape.centroid_m)
    shift_m = np.linalg.norm(transform(found, mesh_m.centre) - transform(start, mesh_m.centre))
    return Refinement(found, float(shift_m), angle_between_deg(start, found))


def _nearness(mesh_m: Mesh, start: Floats, found: Floats, neighbours_m: Sequence[Floats]) -> float:
    """1 at the start, and 0 out of reach. The further a fit has gone, the likelier it is on a neighbour."""
    moved = _refinement(mesh_m, start, found)
    centre_m = transform(found, mesh_m.centre)
    if any(np.linalg.norm(centre_m - neighbour_m) < moved.shift_m for neighbour_m in neighbours_m):
        return 0.0
    shares = np.array(
        [moved.shift_m / min(tol.FARTHEST_M, mesh_m.diagonal), moved.turn_deg / tol.LARGEST_TURN_DEG]
    )
    return float(1 - shares @ shares / 2) if shares.max() <= 1 else 0.0


class _Shape(NamedTuple):
    centroid_m: Floats
    symmetry_axes: Floats
    """(0, 1 or 3, 3): turns about these leave the surface in itself."""
    visible_twists: Floats
    """(6, K): all other motions, each scaled to move the surface by 1 on average."""


@lru_cache(maxsize=512)
def _shape_of(mesh_m: Mesh) -> _Shape:
    samples = surface_samples(mesh_m, _SHAPE_SAMPLES)
    centroid_m = mesh_m.areas @ mesh_m.vertices[mesh_m.faces].mean(axis=1) / mesh_m.areas.sum()
    offsets_m = samples.points - centroid_m
    spread = offsets_m.T @ offsets_m / len(offsets_m)
    inertia = np.trace(spread) * np.eye(3) - spread  # the mean squared displacement of a turn
    unit_turns = np.linalg.inv(np.linalg.cholesky(inertia)).T
    along_normals = np.cross(offsets_m, samples.normals) @ unit_turns
    shares, directions = np.linalg.eigh(along_normals.T @ along_normals / len(offsets_m))
    turns = unit_turns @ directions
    axes = turns[:, shares < tol.SYMMETRIC_BELOW].T
    turns = turns[:, shares >= tol.SYMMETRIC_BELOW]
    twists = np.block([[turns, np.zeros((3, 3))], [np.zeros(turns.shape), np.eye(3)]])
    return _Shape(centroid_m, axes / np.linalg.norm(axes, axis=1, keepdims=True), twists)


def nearly_round_axis(mesh_m: Mesh) -> tuple[Floats, Floats] | None:
    """A point and the direction of an axis about which a model is nearly symmetric, but not quite."""
    shape = _shape_of(mesh_m)
    if len(shape.symmetry_axes):
        return None
    samples = surface_samples(mesh_m, _SHAPE_SAMPLES).moved(np.eye(4)[None])
    along_normals = _jacobian(samples, shape.centroid_m[None], 1.0)[0] @ shape.visible_twists
    shares, twists = np.linalg.eigh(along_normals.T @ along_normals / len(along_normals))
    is_a_turn = np.linalg.norm(twists[:3, 0]) > np.linalg.norm(twists[3:, 0])
    if shares[0] > tol.NEARLY_SYMMETRIC_BELOW or not is_a_turn:
        return None
    turn, shift_m = np.split(shape.visible_twists @ twists[:, 0], 2)
    return shape.centroid_m + np.cross(turn, shift_m) / (turn @ turn), turn


def _is_determined(mesh_m: Mesh, seen: Sequence[PoseInView]) -> bool:
    """Whether every motion of the model but a symmetry would change the depth at the pixels that fit."""
    shape = _shape_of(mesh_m)
    jacobians = []
    for one in seen:
        samples = one.samples(one.inliers)
        is_measured = np.isfinite(one.view.depth.residuals(samples).residual_m)
        in_model = samples.moved(np.linalg.inv(one.surface.posed.camera_from_model)[None])
        jacobians.append(_jacobian(in_model, shape.centroid_m[None], 1.0)[0, is_measured])
    along_normals = np.concatenate(jacobians) @ shape.visible_twists
    shares = np.linalg.eigvalsh(along_normals.T @ along_normals / max(len(along_normals), 1))
    return bool(shares[0] >= tol.DETERMINED_FROM)


def better_motions(
    depth: DepthMap, samples: SurfaceSamples, beside: SurfaceSamples, taken: Bools
) -> Iterator[Floats]:
    """Yields a few 4x4 motions, in the camera's frame, after which more of the samples lie on the depth.

    Each comes twice: as the first grid finds it, and after the finer grids.

    Args:
        depth: What to fit.
        samples: (P, 3) points on the side of the model that faces the camera.
        beside: Points just beyond its outline. If these fit too, it has only been laid into a wall.
        taken: (H, W): the pixels that other instances account for.
    """
    score = partial(motion_scores, depth, samples, beside, taken)
    size_m = float(np.linalg.norm(np.ptp(samples.points, axis=0)))
    spacing_m = min(_FIRST_SPACING_M, size_m)
    to_beat = score(np.eye(4)[None])[0] + _LEAST_GAIN
    motions = descend(depth, samples, taken, _grid_around(np.eye(4), spacing_m), spacing_m)
    scores = score(motions)
    centres = samples.moved(motions).points.mean(axis=1)
    for _ in range(_CANDIDATES):
        best = int(scores.argmax())
        if scores[best] < max(to_beat, _LEAST_GAIN):
            return
        motion = motions[best]
        yield motion
        for share in _FINER_SPACINGS:
            finer = descend(depth, samples, taken, _grid_around(motion, share * spacing_m), share * spacing_m)
            motion = finer[score(finer).argmax()]
        yield motion
        scores[np.linalg.norm(centres - centres[best], axis=1) < spacing_m / 2] = -np.inf


def _grid_around(motion: Floats, spacing_m: float) -> Floats:
    motions = np.tile(motion, (len(_GRID), 1, 1))
    motions[:, :3, 3] += spacing_m * _GRID
    return motions


def motion_scores(
    depth: DepthMap, samples: SurfaceSamples, beside: SurfaceSamples, taken: Bools, motions: Floats
) -> Floats:
    """For each motion, about the number of samples that then lie on the depth."""
    moved = samples.moved(motions)
    past = depth.sees_past(moved.points, depth.tolerance_m(moved.points[..., 2]))
    running_on = _fitting(depth, beside.moved(motions), taken) / max(len(beside.points), 1)
    return _fitting(depth, moved, taken) * (1 - running_on) ** 2 - _PAST_PENALTY * past.sum(axis=1)


def _fitting(depth: DepthMap, samples: SurfaceSamples, taken: Bools) -> Floats:
    """For each of a stack of sets of samples, how many lie on depth that is not taken."""
    residuals = depth.residuals(samples)
    fits = np.abs(residuals.residual_m) <= depth.tolerance_m(samples.points[..., 2])
    return (fits & ~taken.take(residuals.pixel)).sum(axis=1)


def descend(
    depth: DepthMap, samples: SurfaceSamples, taken: Bools, motions: Floats, spacing_m: float
) -> Floats:
    """ICP from (S, 4, 4) starts at once. It heeds residuals of half `spacing_m` first, then smaller."""
    radius_m = float(np.linalg.norm(samples.points.std(axis=0)))
    finest_m = float(depth.tolerance_m(samples.points[:, 2].mean()))
    for step, scale_m in enumerate(np.geomspace(max(spacing_m / 2, finest_m), finest_m, _STEPS)):
        moved = samples.moved(motions)
        weights, distances_m = _weigh(depth, moved, taken, scale_m)
        centres_m = moved.points.mean(axis=1)
        jacobian = _jacobian(moved, centres_m, radius_m)
        jacobian[..., :3] *= step >= _STEPS_WITHOUT_TURNING
        weighted = np.swapaxes(jacobian * weights[..., None], 1, 2)
        damping = _DAMPING * (1 + weights.sum(axis=1))[:, None, None] * np.eye(6)
        twists = np.linalg.solve(weighted @ jacobian + damping, weighted @ distances_m[..., None])[..., 0]
        motions = small_motions(twists[:, :3] / radius_m, twists[:, 3:], centres_m) @ motions
    return motions


def _weigh(depth: DepthMap, samples: SurfaceSamples, taken: Bools, scale_m: float) -> tuple[Floats, Floats]:
    """Each sample's Geman-McClure weight, and how far along its normal the depth lies."""
    residuals = depth.residuals(samples)
    usable = np.isfinite(residuals.residual_m) & ~taken.take(residuals.pixel)
    residual_m = np.where(usable, residuals.residual_m, 0.0)
    weights = usable / (1 + (residual_m / scale_m) ** 2) ** 2
    return weights, residual_m * np.where(usable, residuals.facing, 0.0)


def _jacobian(samples: SurfaceSamples, centres_m: Floats, radius_m: float) -> Floats:
    """(S, P, 6): how far a turn about the centre and a shift move each sample along its normal."""
    levers = np.cross(samples.points - centres_m[:, None], samples.normals) / radius_m
    return np.concatenate([levers, samples.normals], axis=2)


def small_motions(turns: Floats, shifts_m: Floats, centres_m: Floats) -> Floats:
    """(S, 4, 4): small turns about the centres, by Cayley's formula, followed by the shifts."""
    half = np.cross(np.eye(3), turns[:, None] / 2)
    rotations = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)
    motions = np.tile(np.eye(4), (len(turns), 1, 1))
    motions[:, :3, :3] = rotations
    motions[:, :3, 3] = centres_m + shifts_m - (rotations @ centres_m[..., None])[..., 0]
    return motions
