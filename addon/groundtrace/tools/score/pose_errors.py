"""The errors between estimated and ground-truth poses of one model: MSSD, MSPD, VSD and ADD(-S).

The first three are defined in Hodaň et al., "BOP Challenge 2020 on 6D Object Localization" (ECCV Workshops
2020), and ADD(-S) in Hinterstoisser et al. (ACCV 2012). Each function gives a matrix with a row for each
estimate and a column for each ground truth. An error that is past its `limit` may be given as infinity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.camera import Box, Camera
from ...core.mesh import Mesh, outermost_points
from ...core.poses import Bools, Floats, transform
from ...labelling.masks import depths_alone
from ...labelling.options import PROFILES
from ...labelling.rasterizer import PosedMesh
from ...models.symmetries import Symmetries

if TYPE_CHECKING:
    from scipy.spatial import KDTree

VSD_TAUS = np.arange(1, 11) * 0.05
"""The distances, in diameters, from which two surfaces count as misaligned."""

_TURNS_PER_AXIS = 315  # BOP's steps: no vertex moves by more than a hundredth of the diameter
_BOUNDING_DIRECTIONS = 24
_SAMPLE_SIZES = (48, 256, 1024, None)
_SURE_SIGMAS = 5


@dataclass(frozen=True, eq=False)
class ScoredModel:
    mesh_m: Mesh
    diameter_m: float
    symmetries_m: Symmetries
    points_m: Floats
    """(N, 3), spread over the surface. ADD(-S) is a mean over these."""

    @cached_property
    def motions(self) -> Floats:
        """(S, 4, 4): every symmetry, the identity first, with the continuous ones in steps."""
        discrete = np.array([np.eye(4), *self.symmetries_m.discrete])
        angles_deg = np.arange(_TURNS_PER_AXIS) * 360 / _TURNS_PER_AXIS
        turns = [axis.turn(angle) for axis in self.symmetries_m.continuous for angle in angles_deg]
        if not turns:
            return discrete
        return (np.array(turns)[None] @ discrete[:, None]).reshape(-1, 4, 4)

    @cached_property
    def extremes_m(self) -> Floats:
        """(S, P, 3): a few outermost vertices, after each symmetry."""
        return _posed(self.motions, outermost_points(self.mesh_m.vertices, _BOUNDING_DIRECTIONS))

    @cached_property
    def vertices_m(self) -> Floats:
        """(4, N), homogeneous. Whole rows are several times as fast to work on as (N, 3)."""
        return _homogeneous(self.mesh_m.vertices)

    @cached_property
    def mean_points_m(self) -> Floats:
        """(4, N), shuffled, so that the first few are a fair sample."""
        return _homogeneous(np.random.default_rng(0).permutation(self.points_m))

    @cached_property
    def tree(self) -> "KDTree":
        from scipy.spatial import KDTree  # slow to import, and only symmetric models need it

        # So built, it answers half again as fast for points that lie off the surface.
        return KDTree(self.points_m, leafsize=32, balanced_tree=False, compact_nodes=False)


def _homogeneous(points: Floats) -> Floats:
    return np.vstack([points.T, np.ones(len(points))])


def _posed(poses: Floats, points: Floats) -> Floats:
    """(K, P, 3): points under each of (K, 4, 4) poses."""
    return points @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]


def _squared_lengths(vectors: Floats) -> Floats:
    return np.einsum("...i,...i->...", vectors, vectors)


def mssd_m(model: ScoredModel, estimates: Floats, truths: Floats, limit_m: float) -> Floats:
    """Maximum symmetry-aware surface distance."""

    def farthest_m(estimate: Floats, truth: Floats) -> float:
        offsets = (estimate - truth)[:3] @ model.vertices_m
        return float(np.sqrt(_squared_lengths(offsets.T).max()))

    return _least_over_symmetries(model, estimates, truths, limit_m, lambda points: points, farthest_m)


def mspd_px(model: ScoredModel, estimates: Floats, truths: Floats, limit_px: float, camera: Camera) -> Floats:
    """Maximum symmetry-aware projection distance, through the camera's lens if it has one."""

    def pixels(pose: Floats) -> Floats:
        if camera.lens:
            return camera.project((pose[:3] @ model.vertices_m).T).T
        projected = camera.K @ pose[:3] @ model.vertices_m
        return projected[:2] / projected[2]

    def farthest_px(estimate: Floats, truth: Floats) -> float:
        return float(np.sqrt(_squared_lengths((pixels(estimate) - pixels(truth)).T).max()))

    with np.errstate(all="ignore"):  # an estimate may lie in the camera's plane
        return _least_over_symmetries(model, estimates, truths, limit_px, camera.project, farthest_px)


def _least_over_symmetries(
    model: ScoredModel,
    estimates: Floats,
    truths: Floats,
    limit: float,
    project: Callable[[Floats], Floats],
    farthest: Callable[[Floats, Floats], float],
) -> Floats:
    """The outermost vertices give a lower bound for each symmetry, so few need all the vertices."""
    errors = np.full((len(estimates), len(truths)), np.inf)
    estimated = project(_posed(estimates, model.extremes_m[0]))
    for column, truth in enumerate(truths):
        true = project(transform(truth, model.extremes_m))
        # One vertex rules out most estimates, which are of other instances.
        least_offsets = _squared_lengths(true[:, 0] - estimated[:, :1]).min(axis=1)
        for row in np.flatnonzero(least_offsets < limit**2):
            bounds = np.sqrt(_squared_lengths(true - estimated[row]).max(axis=1))
            for symmetry in np.argsort(bounds):
                if not bounds[symmetry] < min(errors[row, column], limit):
                    break
                error = farthest(estimates[row], truth @ model.motions[symmetry])
                errors[row, column] = min(errors[row, column], error)
    return errors


def add_m(model: ScoredModel, estimates: Floats, truths: Floats, limit_m: float) -> Floats:
    """The mean distance between the same points (ADD), or to the nearest (ADD-S) if the model is symmetric.

    An error that a sample of the points puts far from `limit_m` is given as that sample's mean.
    """
    errors = np.full((len(estimates), len(truths)), np.inf)
    centre = model.mesh_m.centre[None]
    offsets_m = _posed(estimates, centre) - _posed(truths, centre).swapaxes(0, 1)
    for row, column in np.argwhere(_squared_lengths(offsets_m) < model.diameter_m**2):
        for sample_size in _SAMPLE_SIZES:
            points = model.mean_points_m[:, :sample_size]
            distances_m = _point_distances_m(model, points, estimates[row], truths[column])
            errors[row, column] = distances_m.mean()
            standard_error_m = distances_m.std() / np.sqrt(len(distances_m))
            is_sure = abs(errors[row, column] - limit_m) > _SURE_SIGMAS * standard_error_m
            if is_sure or len(distances_m) == len(model.points_m):
                break
    return errors


def _point_distances_m(model: ScoredModel, points: Floats, estimate: Floats, truth: Floats) -> Floats:
    if not model.symmetries_m:
        return np.sqrt(_squared_lengths(((estimate - truth)[:3] @ points).T))
    in_estimates_frame = ((truth[:3] @ points).T - estimate[:3, 3]) @ estimate[:3, :3]
    return model.tree.query(in_estimates_frame)[0]


def rotation_error_deg(model: ScoredModel, estimate: Floats, truth: Floats) -> float:
    """The angle to the nearest of the rotations that look like the true one."""
    traces = np.einsum("ij,sij->s", truth[:3, :3].T @ estimate[:3, :3], model.motions[:, :3, :3])
    return float(np.degrees(np.arccos(np.clip((traces.max() - 1) / 2, -1, 1))))


def may_overlap(model: ScoredModel, estimates: Floats, truths: Floats) -> Bools:
    """False for the pairs whose silhouettes cannot meet, through any lens. Their VSD is 1."""
    corners = _posed(np.concatenate([estimates, truths]), model.mesh_m.corners)
    is_in_front = (corners[..., 2:] > 0).all(axis=1)
    rays = corners[..., :2] / np.maximum(corners[..., 2:], 1e-9)
    low = np.where(is_in_front, rays.min(axis=1), -np.inf)
    high = np.where(is_in_front, rays.max(axis=1), np.inf)
    split = len(estimates)
    return ((low[:split, None] <= high[split:]) & (low[split:] <= high[:split, None])).all(axis=2)


class RenderedPose(NamedTuple):
    """A posed model's surface, over a box of the image."""

    box: Box
    distance_m: Floats
    """Along each pixel's ray. NaN where the model is not."""
    is_visible: Bools


def render_poses(
    posed: list[PosedMesh], camera: Camera, depth_m: Floats, delta_m: float
) -> list[RenderedPose]:
    """A pixel is visible unless the depth image has a surface more than `delta_m` in front of it."""
    rendered = []
    # BOP's own renderers sample half a pixel off, and every published score was made so.
    for box, model_m in depths_alone(posed, camera, PROFILES["bop_toolkit"]):
        ray_lengths = camera.ray_lengths(box)
        distance_m = model_m.astype(np.float32) * ray_lengths
        measured_m = depth_m[box.within(camera.image)] * ray_lengths
        farthest_m = np.where(measured_m > 0, measured_m + delta_m, np.inf)
        rendered.append(RenderedPose(box, distance_m, distance_m <= farthest_m))
    return rendered


def vsd(estimates: list[RenderedPose], truths: list[RenderedPose], diameter_m: float) -> Floats:
    """Visible surface discrepancy, as one matrix for each of `VSD_TAUS`."""
    errors = np.ones((len(VSD_TAUS), len(estimates), len(truths)))
    for row, estimate in enumerate(estimates):
        for column, truth in enumerate(truths):
            shared = estimate.box & truth.box
            if not shared.area:
                continue
            in_estimate = shared.within(estimate.box)
            in_truth = shared.within(truth.box)
            # The estimate also counts as visible wherever the ground truth is.
            in_both = truth.is_visible[in_truth] & np.isfinite(estimate.distance_m[in_estimate])
            union_px = np.count_nonzero(truth.is_visible) + np.count_nonzero(estimate.is_visible)
            union_px -= np.count_nonzero(truth.is_visible[in_truth] & estimate.is_visible[in_estimate])
            gaps_m = np.abs(estimate.distance_m[in_estimate] - truth.distance_m[in_truth])[in_both]
            aligned_px = np.searchsorted(np.sort(gaps_m), VSD_TAUS * diameter_m)
            if union_px:
                errors[:, row, column] = (union_px - aligned_px) / union_px
    return errors
