"""Cameras and rigs, in OpenCV's convention: whole numbers are pixel centres."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .lens import Lens
from .poses import Floats

_TILE_PX = 128


class Box(NamedTuple):
    """The pixels with x0 <= x < x1 and y0 <= y < y1."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.y1 - self.y0, 0), max(self.x1 - self.x0, 0)

    @property
    def area(self) -> int:
        x0, y0, x1, y1 = self
        return (x1 - x0) * (y1 - y0) if x1 > x0 and y1 > y0 else 0

    def __and__(self, other: "Box") -> "Box":
        """The intersection."""
        x0 = max(self.x0, other.x0)
        y0 = max(self.y0, other.y0)
        return Box(x0, y0, max(x0, min(self.x1, other.x1)), max(y0, min(self.y1, other.y1)))

    def __or__(self, other: "Box") -> "Box":
        """The smallest box around both. An empty box adds nothing."""
        if not self.area or not other.area:
            return self if self.area else other
        return Box(
            min(self.x0, other.x0), min(self.y0, other.y0), max(self.x1, other.x1), max(self.y1, other.y1)
        )

    def grown(self, pixels: int) -> "Box":
        return Box(self.x0 - pixels, self.y0 - pixels, self.x1 + pixels, self.y1 + pixels)

    def square_around(self, subject: "Box", context: float, least_share: float) -> "Box":
        """A close-up of this box: `context` times as wide as `subject`, and at least a share of the whole."""
        subject &= self
        if not subject.area:
            return self
        side = round(max(context * max(subject.shape), least_share * max(self.shape)))
        height, width = (min(side, length) for length in self.shape)
        left = min(max((subject.x0 + subject.x1 - width) // 2, self.x0), self.x1 - width)
        top = min(max((subject.y0 + subject.y1 - height) // 2, self.y0), self.y1 - height)
        return Box(left, top, left + width, top + height)

    def holds_clear(self, inner: "Box") -> bool:
        """Whether `inner` has pixels, and none of them on this box's edge or beyond."""
        return inner.area > 0 and inner & self.grown(-1) == inner

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Indexes this box in an array that covers `outer`, which must contain it."""
        return slice(self.y0 - outer.y0, self.y1 - outer.y0), slice(self.x0 - outer.x0, self.x1 - outer.x0)


NOWHERE = Box(0, 0, 0, 0)


@dataclass(frozen=True)
class Camera:
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    skew: float = 0.0
    lens: Lens | None = None
    """Every method follows it. Only `K` leaves it out, so never project with `K` alone."""

    @classmethod
    def from_matrix(cls, K: ArrayLike, width: int, height: int, lens: Lens | None = None) -> Self:
        fx, skew, cx, _, fy, cy, *_ = (float(value) for value in np.ravel(K))
        return cls(fx, fy, cx, cy, width, height, skew, lens)

    @classmethod
    def from_fov(cls, fov_deg: float, width: int, height: int) -> Self:
        """A centred camera with square pixels and this horizontal field of view."""
        focal = float(width / 2 / np.tan(np.radians(fov_deg) / 2))
        return cls(focal, focal, (width - 1) / 2, (height - 1) / 2, width, height)

    @property
    def K(self) -> Floats:
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def fov_deg(self) -> float:
        """The horizontal field of view, from the image's left edge to its right."""
        if self.lens:
            edges = self.rays(np.array([[-0.5, self.cy], [self.width - 0.5, self.cy]]))
            return float(np.degrees(np.ptp(np.arctan(edges[:, 0]))))
        left = self.cx + 0.5
        right = self.width - left
        return float(np.degrees(np.arctan(left / self.fx) + np.arctan(right / self.fx)))

    @property
    def image(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def canvas(self) -> Box:
        """The area over which BOP counts a silhouette: three times the image in each direction."""
        return Box(-self.width, -self.height, 2 * self.width, 2 * self.height)

    def resized(self, width: int, height: int) -> "Camera":
        """The same horizontal field of view and pixel shape at another resolution."""
        scale = width / self.width
        cx = (self.cx + 0.5) * scale - 0.5
        cy = (self.cy - (self.height - 1) / 2) * scale + (height - 1) / 2
        return Camera(self.fx * scale, self.fy * scale, cx, cy, width, height, self.skew * scale, self.lens)

    def project(self, points: Floats) -> Floats:
        """(..., 3) points in the camera's frame to (..., 2) pixels. Meaningless where z <= 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.lens is None:
                return (points @ self.K[:2].T) / points[..., 2:]
            x, y = self.lens.distort(points[..., 0] / points[..., 2], points[..., 1] / points[..., 2])
            return np.stack([self.fx * x + self.skew * y + self.cx, self.fy * y + self.cy], axis=-1)

    def rays(self, pixels: Floats) -> Floats:
        """(..., 2) pixels to (..., 3) directions with z = 1."""
        if self.lens:
            pixels = pixels.astype(float)  # the lens is inverted more finely than float32 can tell
        y = (pixels[..., 1] - self.cy) / self.fy
        x = (pixels[..., 0] - self.cx - self.skew * y) / self.fx
        if self.lens:
            x, y = self.lens.undistort(x, y)
        return np.stack([x, y, np.ones_like(y)], axis=-1)

    def rays_over(self, box: Box) -> Floats:
        """(2, H, W) float32: x and y of the ray of each pixel of `box`. A lens is inverted only once."""
        if self.lens is None:
            return _rays_of(self, box)
        rays = np.empty((2, *box.shape), dtype=np.float32)
        tiles = _ray_tiles(self)
        lefts = range(box.x0 - box.x0 % _TILE_PX, box.x1, _TILE_PX)
        tops = range(box.y0 - box.y0 % _TILE_PX, box.y1, _TILE_PX)
        for left, top in product(lefts, tops):
            tile = Box(left, top, left + _TILE_PX, top + _TILE_PX)
            if tile not in tiles:
                tiles[tile] = _rays_of(self, tile)
            shared = tile & box
            rays[:, *shared.within(box)] = tiles[tile][:, *shared.within(tile)]
        return rays

    def ray_lengths(self, box: Box) -> Floats:
        """For each pixel of `box`, the distance along its ray per unit of planar depth."""
        if self.lens:
            return np.sqrt(np.square(self.rays_over(box)).sum(axis=0) + 1)
        y = (np.arange(box.y0, box.y1, dtype=np.float32)[:, None] - self.cy) / self.fy
        x = np.arange(box.x0, box.x1, dtype=np.float32) - self.cx
        x = (x - self.skew * y if self.skew else x) / self.fx
        return np.sqrt(x * x + (y * y + 1))


def _rays_of(camera: Camera, box: Box) -> Floats:
    pixels = np.stack(np.meshgrid(np.arange(box.x0, box.x1), np.arange(box.y0, box.y1)), axis=-1)
    return np.moveaxis(camera.rays(pixels.astype(float))[..., :2], -1, 0).astype(np.float32, order="C")


@lru_cache(maxsize=16)
def _ray_tiles(camera: Camera) -> dict[Box, Floats]:
    """The rays that have been worked out so far."""
    return {}


@dataclass(frozen=True)
class RigSensor:
    name: str
    camera: Camera
    first_from_sensor: list[list[float]]
    """4x4, in metres and OpenCV's axes. It leads to the rig's first sensor."""
