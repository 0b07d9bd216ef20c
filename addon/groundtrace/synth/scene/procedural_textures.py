"""Endless pictures for surfaces, with a photograph's statistics: edges at every scale, and plain areas.

A collage is a ground, with sheets of many sizes lying on it and strands across them. Each sheet is plain,
printed, or cut from a photograph.
"""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw
from scipy.ndimage import gaussian_filter

from ...core.color import to_srgb
from ...core.poses import Floats
from .rng import log_uniform, pick
from .scene import Texture

SIDE_PX = 1024
_WEAR_PX = 512
_SCRATCHES = 120
TILES_A_SIDE = 8
_NOISE_PX = 512
_SHEETS = (30, 120)
_PHOTOGRAPH_SHARE = 0.3
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_TURNS = np.linspace(0, 2 * np.pi, 14, endpoint=False)
_DISC = np.column_stack([np.cos(_TURNS), np.sin(_TURNS)])
_FORMS = (_SQUARE, _SQUARE, _DISC, _DISC[::5])


@cache
def noise_texture() -> Texture:
    """Grey clouds that tile, whose linear values span 0 to 1."""
    frequencies = np.fft.fftfreq(_NOISE_PX, 1 / _NOISE_PX)
    cycles = np.hypot(*np.meshgrid(frequencies, frequencies))
    white = np.random.default_rng(0).normal(size=cycles.shape)
    noise = np.fft.ifft2(np.fft.fft2(white) / (cycles + 6) ** 1.3).real
    return _grey_texture("noise", to_srgb(0.5 + (noise - noise.mean()) / (4 * noise.std())))


@cache
def tiles_texture() -> Texture:
    """Square tiles that are white or a little darker, with dark joints."""
    tile_px = SIDE_PX // TILES_A_SIDE
    tile = np.pad(np.ones((tile_px - 4, tile_px - 4)), 2)
    shades = np.random.default_rng(0).uniform(0.86, 1, (TILES_A_SIDE, TILES_A_SIDE))
    return _grey_texture("tiles", np.maximum(np.kron(shades, tile), 0.48))


@cache
def wear_texture(brushed: bool) -> Texture:
    """White, darkened by stains, grain and scratches. `brushed` adds fine lines along one direction."""
    rng = np.random.default_rng(0)

    def noise(*sigma_px: float) -> Floats:
        field = gaussian_filter(rng.standard_normal((_WEAR_PX, _WEAR_PX)), sigma_px, mode="wrap")
        return field / field.std()

    stains = np.maximum(noise(24, 24) + 0.5 * noise(8, 8) + 0.25 * noise(2, 2) - 0.3, 0)
    scratches = Image.new("L", (_WEAR_PX, _WEAR_PX))
    for start in rng.uniform(0, _WEAR_PX, (_SCRATCHES, 2)):
        end = start + rng.normal(0, log_uniform(rng, 5, 60), 2)
        ImageDraw.Draw(scratches).line([*start, *end], fill=int(rng.integers(30, 100)))
    srgb = 0.96 - 0.02 * noise(0.7, 0.7) - np.asarray(scratches) / 255
    srgb -= 0.03 * stains + 0.08 * (noise(0.7, 40) + 0.5) if brushed else 0.1 * stains
    return _grey_texture(f"wear/{brushed}", srgb.clip(0, 1))


def _grey_texture(key: str, srgb: Floats) -> Texture:
    return Texture(key, np.dstack([np.rint(255 * srgb).astype(np.uint8)] * 3))


def everyday_color(rng: np.random.Generator) -> Floats:
    """An sRGB colour as rooms have them: much that is dark, pale or dull, and some that is vivid."""
    kind = rng.choice(["dark", "pale", "dull", "vivid"], p=[0.2, 0.2, 0.35, 0.25])
    saturation, value = {
        "dark": ((0.0, 0.3), (0.06, 0.25)),
        "pale": ((0.0, 0.12), (0.7, 0.95)),
        "dull": ((0.0, 0.45), (0.3, 0.8)),
        "vivid": ((0.5, 0.95), (0.35, 0.9)),
    }[kind]
    return np.array(colorsys.hsv_to_rgb(rng.uniform(), rng.uniform(*saturation), rng.uniform(*value)))


@dataclass(frozen=True)
class _Sheet:
    """A turned rectangle of the picture, with its own pixel coordinates around its centre."""

    canvas: ImageDraw.ImageDraw
    centre: Floats
    half: Floats
    turn: float

    def paint(self, polygons: Floats, colors: Floats) -> None:
        """Fills (N, corners, 2) polygons, cut to the sheet, with (N, 3) colours or with one."""
        placed = _turned(np.clip(polygons, -self.half, self.half), self.turn) + self.centre
        fills = np.broadcast_to(np.rint(255 * np.clip(colors, 0, 1)).astype(int), (len(polygons), 3))
        for corners, fill in zip(placed.reshape(len(placed), -1).tolist(), fills.tolist(), strict=True):
            self.canvas.polygon(corners, fill=tuple(fill))


def paint_collage(
    rng: np.random.Generator, photographs: Sequence[Image.Image] = (), ground: NDArray[np.uint8] | None = None
) -> NDArray[np.uint8]:
    """A (SIDE_PX, SIDE_PX, 3) sRGB picture.

    Some sheets are cut from `photographs`. `ground` takes the place of the painted ground.
    """
    if ground is None:
        picture = Image.new("RGB", (SIDE_PX, SIDE_PX))
    else:
        picture = Image.fromarray(ground).resize((SIDE_PX, SIDE_PX))
    canvas = ImageDraw.Draw(picture)
    if ground is None:
        _print(_Sheet(canvas, np.full(2, SIDE_PX / 2), np.full(2, SIDE_PX / 2 + 1), 0.0), rng)

    halves_px = log_uniform(rng, 20, 170, rng.integers(*_SHEETS))
    for half_px in np.sort(halves_px)[::-1]:
        half = half_px * np.array([1, rng.uniform(0.3, 1)])
        sheet = _Sheet(canvas, rng.uniform(0, SIDE_PX, 2), half, rng.uniform(0, 2 * np.pi))
        if photographs and rng.uniform() < _PHOTOGRAPH_SHARE:
            _paste_cutting(picture, sheet, pick(rng, photographs), rng)
        else:
            _print(sheet, rng)
    for _ in range(rng.integers(20)):
        _draw_strand(canvas, rng)
    return np.asarray(ImageChops.overlay(picture, _mottling(rng)))


def _paste_cutting(
    picture: Image.Image, sheet: _Sheet, photograph: Image.Image, rng: np.random.Generator
) -> None:
    """A piece of the photograph's middle band, where a panorama has its detail, in false colours."""
    width, height = (2 * sheet.half).astype(int).tolist()
    zoom = min(rng.uniform(1, 2), 0.6 * photograph.height / height, photograph.width / width)
    left = rng.uniform(0, photograph.width - zoom * width)
    top = rng.uniform(0.2 * photograph.height, 0.81 * photograph.height - zoom * height)
    box = (left, top, left + zoom * width, top + zoom * height)
    cutting = photograph.resize((width, height), Image.Resampling.BILINEAR, box)
    mixing = np.eye(3)[rng.permutation(3)] * rng.uniform(0.7, 1.3, (3, 1))
    cutting = cutting.convert("RGB", tuple(np.column_stack([mixing, np.zeros(3)]).ravel()))
    cutting = cutting.convert("RGBA").rotate(np.degrees(sheet.turn), expand=True)
    left, top = (sheet.centre - np.divide(cutting.size, 2)).astype(int).tolist()
    picture.paste(cutting, (left, top), cutting)


def _print(sheet: _Sheet, rng: np.random.Generator) -> None:
    paper = everyday_color(rng)
    sheet.paint(_SQUARE[None] * sheet.half, paper)
    prints: list[Callable[[_Sheet, Floats, np.random.Generator], None] | None]
    prints = [None, _leaves, _leaves, _leaves, _stripes, _writing, _writing]
    if printer := pick(rng, prints):
        printer(sheet, paper, rng)


def _leaves(sheet: _Sheet, paper: Floats, rng: np.random.Generator) -> None:
    """Shapes whose sizes follow a power law, piled up. Their spectrum is that of natural images."""
    smallest_px = log_uniform(rng, 2, 14)
    count = int(np.clip(rng.uniform(0.05, 0.3) * sheet.half.prod() / smallest_px**2, 3, 500))
    radii = np.minimum(smallest_px / rng.uniform(1e-4, 1, count) ** 0.55, sheet.half.min() / 2)
    radii = np.sort(radii)[::-1]
    forms = pick(rng, _FORMS) * radii[:, None, None] * rng.uniform(0.4, 1.2, (count, 1, 2))
    turns = rng.uniform(0, 2 * np.pi, (count, 1)) * rng.integers(2)
    centres = rng.uniform(-1, 1, (count, 1, 2)) * sheet.half
    inks = np.array([everyday_color(rng) for _ in range(rng.integers(1, 7))])
    inks = paper + rng.uniform(0.3, 1.4) * (inks - paper)
    colors = inks[rng.integers(len(inks), size=count)] + rng.normal(0, 0.04, (count, 1))
    sheet.paint(_turned(forms, turns) + centres, colors)


def _stripes(sheet: _Sheet, paper: Floats, rng: np.random.Generator) -> None:
    """From the grain of wood to bold bands."""
    pitch_px = log_uniform(rng, 3, 50)
    count = int(2 * sheet.half[0] / pitch_px) + 1
    centres = np.column_stack([np.arange(count) * pitch_px - sheet.half[0], np.zeros(count)])
    halves = np.column_stack([rng.uniform(0.1, 0.5, count) * pitch_px, np.full(count, sheet.half[1])])
    ink = log_uniform(rng, 0.15, 1) * (everyday_color(rng) - paper)
    sheet.paint(_SQUARE * halves[:, None] + centres[:, None], paper + ink * rng.uniform(0.4, 1, (count, 1)))


def _writing(sheet: _Sheet, paper: Floats, rng: np.random.Generator) -> None:
    """Lines of short strokes, dark on light or light on dark."""
    height_px = max(log_uniform(rng, 5, 50), sheet.half.max() / 12)
    count = int(np.clip(2.5 * sheet.half.prod() / height_px**2, 4, 600))
    centres = rng.uniform(-0.85, 0.85, (count, 2)) * sheet.half
    centres[:, 1] = np.round(centres[:, 1] / (1.7 * height_px)) * 1.7 * height_px
    boldness = rng.uniform(0.06, 0.2)
    strokes = _SQUARE * np.array([boldness, 0.5]) * height_px * rng.uniform(0.5, 1, (count, 1, 2))
    turns = rng.choice([0, 0, 0.5, -0.5, np.pi / 2], (count, 1))
    ink = 0.2 * everyday_color(rng) + 0.8 * (paper.mean() < 0.45)
    sheet.paint(_turned(strokes, turns) + centres[:, None], ink)


def _draw_strand(canvas: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    """A cable, a crack or a scribble."""
    headings = rng.uniform(0, 2 * np.pi) + np.cumsum(np.cumsum(rng.normal(0, 0.02, rng.integers(10, 70))))
    steps = 8 * np.column_stack([np.cos(headings), np.sin(headings)])
    path = rng.uniform(0, SIDE_PX, 2) + np.cumsum(steps, axis=0)
    red, green, blue = np.rint(255 * everyday_color(rng)).astype(int).tolist()
    canvas.line(path.ravel().tolist(), fill=(red, green, blue), width=int(rng.integers(1, 7)))


def _mottling(rng: np.random.Generator) -> Image.Image:
    """Stains and grain around middle grey: no real surface is of one colour."""
    depth = log_uniform(rng, 1.5, 7)
    field = Image.new("F", (1, 1), 128)
    for side_px in (8, 32, 128, SIDE_PX // 2):
        coarser = np.asarray(field.resize((side_px, side_px), Image.Resampling.BICUBIC))
        field = Image.fromarray(coarser + np.float32(depth) * rng.standard_normal(coarser.shape, np.float32))
    return field.convert("L").resize((SIDE_PX, SIDE_PX), Image.Resampling.BILINEAR).convert("RGB")


def _turned(points: Floats, angle: float | Floats) -> Floats:
    turned = (points[..., 0] + 1j * points[..., 1]) * np.exp(1j * angle)
    return np.stack([turned.real, turned.imag], axis=-1)
