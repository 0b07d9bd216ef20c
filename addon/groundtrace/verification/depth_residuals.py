"""A depth image with its tolerance, and its residuals at points on a surface. It needs no OpenGL."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, sqrt
from typing import NamedTuple, Self

import numpy as np

from ..core.camera import Camera
from ..core.mesh import Mesh
from ..core.poses import Bools, Floats, Ints
from . import tolerances as tol

_MOST_PX = 2_100_000  # full HD; more pixels cost time and memory, and tell no more about a pose
_ROWS_LOOKED_AT = 60
_MEDIAN_BEND_IN_DEVIATIONS = 1.65  # of the second difference of white noise

_TINY = 1e-12


class SurfaceSamples(NamedTuple):
    """Points on a surface and their unit normals, each (..., P, 3)."""

    points: Floats
    normals: Floats

    def moved(self, a_from_b: Floats) -> "SurfaceSamples":
        """Moves them by one 4x4 transform, or by each of a stack."""
        rotation = np.swapaxes(a_from_b[..., :3, :3], -1, -2)
        return SurfaceSamples(self.points @ rotation + a_from_b[..., None, :3, 3], self.normals @ rotation)


@lru_cache(maxsize=512)
def surface_samples(mesh: Mesh, count: int) -> SurfaceSamples:
    """Points spread over a mesh by area. They are the same in every process."""
    if not mesh.areas.sum() > 0:
        return SurfaceSamples(np.tile(mesh.centre, (count, 1)), np.zeros((count, 3)))
    faces, weights = mesh.sample(count, np.random.default_rng(0))
    return SurfaceSamples(mesh.points_at(faces, weights), mesh.area_vectors[faces] / mesh.areas[faces, None])


class DepthResiduals(NamedTuple):
    """One value for each surface sample."""

    residual_m: Floats
    """How far behind the sample the depth lies. NaN out of view, in a hole, and on a grazing surface."""
    facing: Floats
    """The normal's component along the ray, which turns a residual into a distance from the surface."""
    pixel: Ints
    """The nearest pixel, as an index into the flattened image."""


@dataclass(frozen=True, eq=False)
class DepthMap:
    depth_m: Floats
    """(H, W) planar depth, with 0 for no measurement."""
    camera: Camera
    step_m: float
    """What it was rounded to when it was stored."""
    noise_m: float
    has_holes: bool
    """Whether values are lost in small patches, as only a sensor's are."""
    is_exact: bool
    """Whether poses are tested to a renderer's precision, and not to a sensor's."""
    stride: int = 1
    """Of a large image, `depth_m` and `camera` have only every so many rows and columns."""
    scale: float = 1.0
    """A way to read the image otherwise than its files say. Only residuals use it."""

    @classmethod
    def of(cls, depth_m: Floats, camera: Camera, step_m: float) -> Self:
        """Estimates the noise from the image alone, so that wrong poses cannot loosen their own test."""
        stride = ceil(sqrt(depth_m.size / _MOST_PX))
        depth_m = np.ascontiguousarray(depth_m[::stride, ::stride])
        camera = _subsampled(camera, stride)
        rows = depth_m[:: max(1, camera.height // _ROWS_LOOKED_AT)]
        measured = rows > 0
        whole = measured[:, :-2] & measured[:, 1:-1] & measured[:, 2:]
        bends_m = np.abs(np.diff(rows, 2))[whole]
        if not len(bends_m):
            return cls(depth_m, camera, step_m, 0.0, has_holes=True, is_exact=False, stride=stride)
        allowed_m = tol.ROUNDING_STEPS * step_m + tol.CURVATURE_PX * rows[:, 1:-1][whole] / camera.fx
        has_noise = np.mean(bends_m <= allowed_m) < tol.SMOOTH_SHARE
        has_holes = _narrow_holes(measured) > tol.HOLES_IN_A_ROW * len(rows)
        noise_m = float(np.median(bends_m)) / _MEDIAN_BEND_IN_DEVIATIONS if has_noise else 0.0
        is_exact = not (has_noise or has_holes)
        return cls(depth_m, camera, step_m, noise_m, has_holes, is_exact, stride)

    @property
    def is_smooth(self) -> bool:
        return not (self.noise_m or self.has_holes)

    def read_with(self, camera: Camera, scale: float) -> Self:
        """The same pixels, if the whole image had this camera and its values were `scale` times as large."""
        return replace(self, camera=_subsampled(camera, self.stride), scale=scale)

    def pixel_m(self, distance_m: Floats | float) -> Floats:
        """A pixel's width at this distance."""
        return np.divide(distance_m, self.camera.fx)

    def bias_limit_m(self, distance_m: Floats | float) -> Floats:
        """The largest offset from the models that is put down to the sensor."""
        limit_m = tol.BIAS_M + np.multiply(tol.BIAS_SHARE, distance_m)
        return np.minimum(limit_m, tol.SMOOTH_BIAS_M) if self.is_smooth else limit_m

    def tolerance_m(self, distance_m: Floats | float) -> Floats:
        """How far the depth may lie from a surface that it shows."""
        exact_m = self.scale * self.step_m + tol.EXACT_PX * self.pixel_m(distance_m)
        if self.is_exact:
            return exact_m
        return exact_m + self.bias_limit_m(distance_m) + tol.NOISE_DEVIATIONS * self.scale * self.noise_m

    def residuals(self, samples: SurfaceSamples) -> DepthResiduals:
        """Compares each sample's tangent plane with the depth of the nearest pixel."""
        camera = self.camera
        u, v, in_view = self._project(samples.points)
        column = np.rint(u)
        row = np.rint(v)
        pixel = (row * camera.width + column).astype(np.intp)
        measured_m = self.scale * self.depth_m.take(pixel)

        height_m = np.einsum("...i,...i->...", samples.points, samples.normals)
        facing = height_m / np.maximum(samples.points[..., 2], _TINY)
        facing += samples.normals[..., 0] * (column - u) / camera.fx
        facing += samples.normals[..., 1] * (row - v) / camera.fy
        usable = in_view & (measured_m > 0) & (np.abs(facing) > tol.GRAZING_COSINE)
        return DepthResiduals(measured_m - height_m / np.where(usable, facing, np.nan), facing, pixel)

    def sees_past(self, points: Floats, margin_m: Floats) -> Bools:
        """Whether all four pixels around each point show something more than `margin_m` behind it."""
        u, v, past = self._project(points)
        farthest_m = (points[..., 2] + margin_m) / self.scale
        for column in (np.floor(u), np.ceil(u)):
            for row in (np.floor(v), np.ceil(v)):
                past &= self.depth_m.take((row * self.camera.width + column).astype(np.intp)) > farthest_m
        return past

    def _project(self, points: Floats) -> tuple[Floats, Floats, Bools]:
        """Each point's column and row, which are 0 where it is out of view, and whether it is in view."""
        camera = self.camera
        z = np.maximum(points[..., 2], _TINY)
        x = points[..., 0] / z
        y = points[..., 1] / z
        in_view = points[..., 2] > 0
        if camera.lens:
            x, y = camera.lens.distort(x, y)
        u = camera.fx * x + camera.skew * y + camera.cx
        v = camera.fy * y + camera.cy
        in_view &= (u >= 0) & (u <= camera.width - 1) & (v >= 0) & (v <= camera.height - 1)
        return u * in_view, v * in_view, in_view


def _subsampled(camera: Camera, stride: int) -> Camera:
    """The camera whose pixel (u, v) is this one's (stride * u, stride * v)."""
    if stride == 1:
        return camera
    K = camera.K / [[stride], [stride], [1]]
    return Camera.from_matrix(K, ceil(camera.width / stride), ceil(camera.height / stride), camera.lens)


def _narrow_holes(measured: Bools) -> int:
    """Counts the short runs without a value in these rows."""
    changes = np.flatnonzero(np.diff(measured.ravel(), prepend=True, append=True))
    return int(np.count_nonzero(changes[1::2] - changes[::2] <= tol.WIDEST_HOLE_PX))
