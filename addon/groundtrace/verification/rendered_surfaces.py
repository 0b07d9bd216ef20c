"""A posed model's surface as the camera would see it alone, compared pixel by pixel with a depth image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.camera import NOWHERE, Box
from ..core.poses import Bools, Floats
from ..labelling.masks import Silhouette, render_silhouettes
from ..labelling.options import PROFILES
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol
from .depth_residuals import DepthMap, SurfaceSamples

_EXACT = PROFILES["exact"]
_RIM_PX = 3  # around a surface, enough to see whether the depth runs on beyond it
_MOST_SAMPLES = 96
_BESIDE_PX = 5  # from a pixel just inside the outline to one that is clearly beyond it


def model_slack_m(diagonal_m: Floats | float, pixel_m: Floats | float) -> Floats:
    """What another renderer's pixel grid, or a simplified model, may add to the tolerance."""
    return np.maximum(pixel_m, np.minimum(tol.MODEL_ERROR_M, tol.MODEL_ERROR_SHARE * np.asarray(diagonal_m)))


@dataclass(frozen=True, eq=False)
class RenderedSurface:
    posed: PosedMesh
    depth: DepthMap
    box: Box
    model_m: Floats
    """The model's planar depth over `box`, with NaN beside it."""

    @property
    def here(self) -> tuple[slice, slice]:
        """Indexes `box` in the image."""
        return self.box.within(self.depth.camera.image)

    @cached_property
    def measured_m(self) -> Floats:
        measured_m = self.depth.depth_m[self.here]
        return np.where(measured_m > 0, measured_m, np.float32(np.nan))

    @cached_property
    def residual_m(self) -> Floats:
        """How far behind the model the depth lies."""
        return self.measured_m - self.model_m

    @cached_property
    def compared(self) -> Bools:
        """The pixels that have both the model and a measurement."""
        return np.isfinite(self.residual_m)

    @cached_property
    def distance_m(self) -> float:
        return float(self.model_m[self.compared].mean()) if self.compared.any() else 0.0

    @cached_property
    def tolerance_m(self) -> float:
        return float(self.depth.tolerance_m(self.distance_m))

    @cached_property
    def slack_m(self) -> float:
        return float(model_slack_m(self.posed.mesh_m.diagonal, self.depth.pixel_m(self.distance_m)))

    @cached_property
    def agrees(self) -> Bools:
        return np.abs(self.residual_m) <= self.tolerance_m

    @cached_property
    def agrees_on_any_grid(self) -> Bools:
        """`agrees`, allowing for depth that was sampled half a pixel aside, which matters on a slope."""
        padded_m = np.pad(self.model_m, 1, constant_values=np.nan)
        allowed_m = np.full_like(self.model_m, self.tolerance_m)
        for before_m, after_m in (
            (padded_m[1:-1, :-2], padded_m[1:-1, 2:]),
            (padded_m[:-2, 1:-1], padded_m[2:, 1:-1]),
        ):
            slope_m = np.fmin(np.abs(before_m - self.model_m), np.abs(after_m - self.model_m))
            allowed_m += tol.GRID_SHIFT_PX * np.nan_to_num(slope_m)
        return np.abs(self.residual_m) <= allowed_m

    @cached_property
    def past_px(self) -> int:
        """Counts the pixels at which the camera sees past the model, as it does at all eight neighbours."""
        margin_m = self.tolerance_m + self.slack_m
        rows, columns = np.nonzero(self.residual_m[1:-1, 1:-1] > margin_m)
        if not len(rows):
            return 0
        around = np.lib.stride_tricks.sliding_window_view(self.measured_m, (3, 3))[rows, columns]
        around = around.reshape(-1, 9)
        is_past = np.fmin.reduce(around, axis=1) > self.model_m[rows + 1, columns + 1] + margin_m
        return int(np.count_nonzero(is_past & (np.isnan(around).sum(axis=1) <= tol.MOST_LOST_NEIGHBOURS)))

    def loose_share(self, taken: Bools) -> float:
        """The share of the agreeing pixels' border across which the depth runs on without a step or a crease.

        What is seen of a rightly posed model ends at its own edge or at that of something in front. So this
        is near 0, and it is near 1 for a model that cuts through a surface or lies flat in a wall.
        `taken` marks, over `box`, what other instances account for.
        """
        border = 0
        loose = 0
        for measured_m, agrees, others in (
            (self.measured_m, self.agrees, taken),
            (self.measured_m.T, self.agrees.T, taken.T),
        ):
            rows, lefts = np.nonzero(agrees[:, 1:-2] != agrees[:, 2:-1])
            across_m = measured_m[rows[:, None], lefts[:, None] + np.arange(4)]
            is_smooth = (np.abs(np.diff(across_m, 2)) <= self.tolerance_m + self.depth.step_m).all(axis=1)
            is_shared = others[rows, lefts + 1] | others[rows, lefts + 2]
            border += len(rows)
            loose += int(np.count_nonzero(is_smooth & ~is_shared))
        return loose / max(border, 1)

    def surface_samples(self) -> tuple[SurfaceSamples, SurfaceSamples]:
        """Points on the surface, and points just beyond its outline, on the planes that it ends with."""
        down, across = np.gradient(self.model_m.astype(float))
        rows, columns = np.nonzero(np.isfinite(down + across + self.model_m))
        slopes = np.column_stack([across[rows, columns], down[rows, columns]])
        samples = np.column_stack([columns, rows, self.model_m[rows, columns], slopes])

        is_background = np.pad(np.isnan(self.model_m), 2)
        beside = []
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            at_edge = samples[is_background[rows + 2 + 2 * y, columns + 2 + 2 * x]]
            at_edge[:, :2] += _BESIDE_PX * np.array([x, y])
            at_edge[:, 2] += _BESIDE_PX * (at_edge[:, 3:] @ [x, y])
            beside.append(at_edge)
        return self._samples_at(samples), self._samples_at(np.concatenate(beside))

    def _samples_at(self, samples: Floats) -> SurfaceSamples:
        """Each sample is a column and a row of `box`, a depth, and its slopes across and down."""
        samples = np.random.default_rng(0).choice(samples, min(len(samples), _MOST_SAMPLES), replace=False)
        camera = self.depth.camera
        pixels = samples[:, :2] + self.box[:2]
        rays = camera.rays(pixels)
        depths_m = samples[:, 2:3]
        to_the_right = rays * samples[:, 3:4] + depths_m * (camera.rays(np.add(pixels, [1, 0])) - rays)
        downwards = rays * samples[:, 4:5] + depths_m * (camera.rays(np.add(pixels, [0, 1])) - rays)
        normals: Floats = np.cross(downwards, to_the_right)
        return SurfaceSamples(rays * depths_m, normals / np.linalg.norm(normals, axis=1, keepdims=True))


def render_surfaces(instances: Sequence[PosedMesh], depth: DepthMap) -> list[RenderedSurface]:
    """Rasterizes each instance alone."""
    silhouettes = render_silhouettes(instances, depth.camera, _EXACT, depth.camera.image)
    return [surface_of(*pair, depth) for pair in zip(instances, silhouettes, strict=True)]


def surface_of(posed: PosedMesh, silhouette: Silhouette, depth: DepthMap) -> RenderedSurface:
    """From a silhouette that was rasterized with the depth map's camera, under the exact profile."""
    if not silhouette.box.area:
        return RenderedSurface(posed, depth, NOWHERE, np.zeros((0, 0), dtype=np.float32))
    box = silhouette.box.grown(_RIM_PX) & depth.camera.image
    model_m = np.full(box.shape, np.nan, dtype=np.float32)
    inverse_depth = silhouette.inverse_depth
    np.divide(_EXACT.near_m, inverse_depth, out=model_m[silhouette.box.within(box)], where=inverse_depth > 0)
    return RenderedSurface(posed, depth, box, model_m)
