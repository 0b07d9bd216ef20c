"""An image behind a lens is drawn by a pinhole that sees all that the lens sees, and then resampled."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from .camera import Box, Camera
from .lens import WIDEST_DEG
from .poses import Bools, Floats, Ints

# Depth and identity cannot be interpolated, so a pixel takes those of the pinhole's nearest pixel. At twice
# the density, that lies within a quarter of a pixel. A wide lens or a large image gets less, down to 1.
_LABEL_DENSITY = 2.0
_MOST_LABEL_PX_PER_PIXEL = 16
_MOST_LABEL_PX = 32_000_000
_BORDER_PX = 3  # of the pinhole, as resampling looks at two neighbours on each side
_POINTS_A_SIDE = 65
_ROUND_TRIP_PX = 1e-3
_SAME_SLOPE = 0.25  # two steps in a row that differ by less than this share lie on one smooth surface


def border_of(box: Box) -> Floats:
    """(N, 2) points along the outer edge of the box's pixels."""
    xs = np.linspace(box.x0, box.x1, _POINTS_A_SIDE) - 0.5
    ys = np.linspace(box.y0, box.y1, _POINTS_A_SIDE) - 0.5
    grid = np.stack(np.meshgrid(xs, ys), axis=-1)
    return np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])


def box_around(pixels: Floats, margin_px: int) -> Box:
    x0, y0 = np.floor(pixels.min(axis=0)).tolist()
    x1, y1 = np.ceil(pixels.max(axis=0)).tolist()
    return Box(int(x0), int(y0), int(x1) + 1, int(y1) + 1).grown(margin_px)


@lru_cache(maxsize=256)
def pinhole_over(camera: Camera, box: Box, density: float = 1.0) -> Camera:
    """The smallest pinhole that sees all of `box`, with `density` pixels for each of the camera's."""
    focal = density * max(camera.fx, camera.fy)
    seen = box_around(camera.rays(border_of(box))[:, :2] * focal, _BORDER_PX)
    height, width = seen.shape
    return Camera(focal, focal, -seen.x0, -seen.y0, width, height)


def picture_pinhole(camera: Camera) -> Camera:
    """The pinhole that colours are rendered by. It sees all that a lens sees, so no corner stays black."""
    return pinhole_over(camera, camera.image) if camera.lens else camera


def label_pinhole(camera: Camera) -> Camera:
    """The pinhole from which depth, identity and masks are taken. Cycles and the mask pass share it."""
    affordable_px = min(_MOST_LABEL_PX_PER_PIXEL * camera.image.area, _MOST_LABEL_PX)
    density = np.sqrt(affordable_px / pinhole_over(camera, camera.image).image.area)
    return pinhole_over(camera, camera.image, float(np.clip(round(density, 2), 1, _LABEL_DENSITY)))


@lru_cache(maxsize=256)
def lens_fault(camera: Camera) -> str | None:
    """Says why some pixel of the image has no single ray that a pinhole can draw, or is None."""
    if camera.lens is None:
        return None
    xs = np.linspace(0, camera.width - 1, _POINTS_A_SIDE)
    ys = np.linspace(0, camera.height - 1, _POINTS_A_SIDE)
    pixels = np.stack(np.meshgrid(xs, ys), axis=-1)
    with np.errstate(all="ignore"):
        rays = camera.rays(pixels)
        returns = np.abs(camera.project(rays) - pixels).max() < _ROUND_TRIP_PX
    reach_deg = float(np.degrees(np.arctan(camera.lens.reach)))
    if not np.hypot(rays[..., 0], rays[..., 1]).max() <= camera.lens.reach:
        if np.isclose(reach_deg, WIDEST_DEG):
            return f"the lens sees more than {WIDEST_DEG:g} degrees from its axis, which is past the limit"
        fold = f"its image folds back {reach_deg:.0f} degrees from the axis"
        return f"the lens cannot be inverted: {fold}, before it reaches the corners"
    if not returns:
        return "the lens cannot be inverted: its tangential coefficients fold the image"
    return None


def pinhole_places(camera: Camera, pinhole: Camera, box: Box) -> tuple[Floats, Floats]:
    """For each pixel of `box`, the column and the row at which the pinhole sees the same."""
    x, y = camera.rays_over(box)
    columns = x * np.float32(pinhole.fx) + np.float32(pinhole.cx)
    rows = y * np.float32(pinhole.fy) + np.float32(pinhole.cy)
    return columns, rows


def nearest_index(columns: Floats, rows: Floats, shape: tuple[int, ...]) -> Ints:
    """Indexes a flattened image of this shape at the pixels that are nearest to these places."""
    row = np.clip(np.floor(rows + 0.5).astype(np.intp), 0, shape[0] - 1)
    return row * shape[1] + np.clip(np.floor(columns + 0.5).astype(np.intp), 0, shape[1] - 1)


def sample_inverse_depth(
    inverse: Floats, columns: Floats, rows: Floats, identity: Ints | None = None
) -> Floats:
    """Samples 1 / depth, with 0 for no surface, without ever blending two surfaces.

    Each place takes its nearest pixel, and follows that pixel's own surface for the rest of the way.
    Inverse depth is linear across a plane, so this is exact there. `identity` tells objects apart.
    """
    padded = np.pad(inverse, 2)
    values = padded.ravel()
    owners = None if identity is None else np.pad(identity, 2).ravel()
    index = nearest_index(np.floor(columns + 0.5) + 2, np.floor(rows + 0.5) + 2, padded.shape)
    nearest = values[index]
    across = _slope(values, owners, index, 1) * (columns - np.floor(columns + 0.5))
    down = _slope(values, owners, index, padded.shape[1]) * (rows - np.floor(rows + 0.5))
    followed = nearest + across + down
    return np.where((nearest > 0) & (followed > 0), followed, nearest)


def _slope(values: Floats, owners: Ints | None, index: Ints, stride: int) -> Floats:
    """The change per pixel along a row or a column. It is 0 where no three pixels lie on one surface."""
    line = np.array([values.take(index + k * stride, mode="clip") for k in range(-2, 3)])
    if owners is not None:
        for k in (-2, -1, 1, 2):
            line[k + 2][owners.take(index + k * stride, mode="clip") != owners[index]] = np.nan
    steps = np.diff(line, axis=0)
    before, after = (np.where(_are_alike(near, far), near, np.inf) for near, far in (steps[1::-1], steps[2:]))
    # On a crease, the steeper side would lead far from the other surface.
    gentler = np.nan_to_num(np.where(np.abs(before) < np.abs(after), before, after), posinf=0)
    return np.where(_are_alike(steps[1], steps[2]), (steps[1] + steps[2]) / 2, gentler)


def _are_alike(step: Floats, other: Floats) -> Bools:
    return np.abs(step - other) <= _SAME_SLOPE * np.abs(step)


def shifted(camera: Camera, offset_px: tuple[float, float]) -> Camera:
    """The camera whose pixel (u, v) sees what this one sees at (u, v) plus the offset."""
    return replace(camera, cx=camera.cx - offset_px[0], cy=camera.cy - offset_px[1])
