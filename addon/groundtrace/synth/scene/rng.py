"""Random sampling. Each purpose has its own stream, so that changing one part of a recipe leaves the rest."""

import colorsys
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ...core.color import to_linear
from ...core.poses import Floats
from ..recipe.schema import ColorRange, Colors, bounds

T = TypeVar("T")


def stream(seed: int, scene: int, purpose: str, frame: int = 0) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(scene, zlib.crc32(purpose.encode()), frame))
    )


def sample(rng: np.random.Generator, value: float | tuple[float, ...]) -> float:
    return float(rng.uniform(*bounds(value)))


def log_uniform(rng: np.random.Generator, low: float, high: float, count: Any = None) -> Any:
    """A number, or `count` of them, that is as likely in one octave as in another."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def pick(rng: np.random.Generator, items: Sequence[T]) -> T:
    return items[int(rng.integers(len(items)))]


def sample_color(rng: np.random.Generator, colors: Colors) -> tuple[float, float, float]:
    if isinstance(colors, str):
        return colorsys.hsv_to_rgb(rng.uniform(), rng.uniform(0.1, 0.8), rng.uniform(0.25, 0.9))
    if isinstance(colors, ColorRange):
        shares = rng.uniform(size=1 if colors.grey else 3)
        red, green, blue = (colors.low + shares * np.subtract(colors.high, colors.low)).tolist()
        return red, green, blue
    return pick(rng, colors)


def linear_color(srgb: Any) -> tuple[float, float, float]:
    red, green, blue = to_linear(srgb).tolist()
    return red, green, blue


def in_box(rng: np.random.Generator, center: Sequence[float], size: Sequence[float] | Floats) -> Floats:
    return np.asarray(center) + rng.uniform(-0.5, 0.5, 3) * np.asarray(size)


def direction(azimuth_deg: float, elevation_deg: float) -> Floats:
    """Azimuth turns from +x towards +y."""
    azimuth, elevation = np.radians([azimuth_deg, elevation_deg])
    return np.array(
        [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    )
