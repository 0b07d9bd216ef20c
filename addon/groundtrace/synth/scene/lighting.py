"""Sampling a scene's lamps and its world, and reading the HDRIs for that."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import OpenEXR
from numpy.typing import NDArray
from PIL import Image

from ...bundled_files import HDRIS
from ...core.color import blackbody
from ...core.errors import InputError
from ...datasets.dump.records import point_to_dump
from ...sensors.camera_response import Response, apply_response, metered_exposure_ev
from ..recipe import schema
from .rng import direction, linear_color, pick, sample, sample_color
from .scene import Hdri, Light, World

_PEAK_OVER_MEAN = 12.0
"""How bright a levelled HDRI may be in one place. A lamp makes a sun with less noise."""
_PRINT_BRIGHTNESS = 0.45
_PRINT_CONTRAST = 1.5

Record = dict[str, Any]
"""What was sampled, as a frame's `env` stores it."""


def sample_light(ranges: schema.Light, rng: np.random.Generator) -> tuple[Light, Record] | None:
    """None if the lamp is off this time."""
    if ranges.chance < 1 and rng.uniform() >= ranges.chance:
        return None
    strength = sample(rng, ranges.strength)
    temperature_k = sample(rng, ranges.temperature_k)
    size_m = sample(rng, ranges.size_m)
    distance_m = sample(rng, ranges.distance_m)
    heading = direction(sample(rng, ranges.azimuth_deg), sample(rng, ranges.elevation_deg))
    position = ranges.target + distance_m * heading

    record = {"type": ranges.type, "strength": strength, "pos": point_to_dump(position)}
    if ranges.colors is None:
        record["temperature_k"] = temperature_k
        color = tuple(blackbody(temperature_k).tolist())
    else:
        record["color"] = list(sample_color(rng, ranges.colors))
        color = linear_color(record["color"])
    return Light(ranges.type, strength, color, tuple(position.tolist()), ranges.target, size_m), record


def sample_world(
    environment: schema.Environment,
    hdris: Sequence[str],
    load: Callable[[str, bool], Hdri],
    rng: np.random.Generator,
) -> tuple[World, Record]:
    strength = sample(rng, 1.0 if environment.ambient is None else environment.ambient)
    if not hdris:
        return World(strength, linear_color(environment.ambient_color)), {"ambient": strength}
    path = pick(rng, hdris)
    turn_deg = sample(rng, (0, 360))
    world = World(strength, hdri=load(path, environment.level_hdris), turn_deg=turn_deg)
    return world, {"ambient": strength, "hdri": Path(path).name, "hdri_turn_deg": turn_deg}


@cache
def bundled_hdris() -> list[str]:
    """The HDRIs that Blender ships for its viewport, which are in the public domain."""
    return sorted(map(str, HDRIS.glob("*.exr")))


@cache
def bundled_photographs() -> list[Image.Image]:
    """Those HDRIs as ordinary pictures, to cut collages from."""
    photographs = []
    for radiance in map(_read_radiance, bundled_hdris()):
        exposure_ev = metered_exposure_ev(radiance, Response(contrast=_PRINT_CONTRAST), _PRINT_BRIGHTNESS)
        response = Response(contrast=_PRINT_CONTRAST, exposure_ev=exposure_ev)
        photographs.append(Image.fromarray(apply_response(radiance, response, np.random.default_rng(0))))
    return photographs


def load_hdri(path: str, level: bool) -> Hdri:
    """With `level`, its peaks are cut, and its upper half is made white light of 1."""
    radiance = _read_radiance(path)
    if not level:
        return Hdri(f"hdri/{path}", radiance)
    step = max(1, len(radiance) // 256)
    sky = radiance[len(radiance) // 2 - 1 :: -step, ::step]  # from the horizon up
    areas = np.cos(np.linspace(0, np.pi / 2, len(sky), endpoint=False))
    mean = np.average(sky.mean(axis=1), axis=0, weights=areas)
    for _ in range(3):  # cutting the peaks lowers the mean, and so the place to cut
        peak = _PEAK_OVER_MEAN * float(mean.mean())
        mean = np.average(np.minimum(sky, peak).mean(axis=1), axis=0, weights=areas)
    # A colour that the HDRI all but lacks is not made up.
    gains = 1 / np.maximum(mean, max(mean.max() / 4, 1e-9))
    return Hdri(f"levelled/{path}", np.minimum(radiance, peak) * gains.astype(np.float32), is_levelled=True)


def _read_radiance(path: str) -> NDArray[np.float32]:
    """(H, W, 3) linear RGB of an OpenEXR or a Radiance file."""
    try:
        with Path(path).open("rb") as file:
            if file.peek(2).startswith(b"#?"):
                rgb = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)[..., ::-1]
            else:
                channels = OpenEXR.File(file, separate_channels=True).channels()
                rgb = np.dstack([channels[name].pixels for name in ("RGB" if "R" in channels else "YYY")])
    except (RuntimeError, TypeError, KeyError, ValueError, cv2.error):
        raise InputError(path, "it cannot be read as an RGB HDRI", "Replace or remove it") from None
    return np.nan_to_num(rgb.astype(np.float32, order="C"), copy=False, posinf=0).clip(min=0)
