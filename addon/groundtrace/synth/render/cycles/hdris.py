"""The HDRIs that Blender ships, and what is measured of any HDRI."""

from functools import cache
from pathlib import Path

import bpy
import numpy as np
from PIL import Image

from ....core.errors import SetupError
from ....core.poses import Floats
from ....sensors.camera_response import Response, apply_response, metered_exposure_ev

_PEAK_OVER_MEAN = 12.0
"""How bright a levelled HDRI may be in one place. A lamp makes a sun with less noise."""
_PRINT_BRIGHTNESS = 0.45
_PRINT_CONTRAST = 1.5


def blender_hdris() -> list[str]:
    """The HDRIs that every Blender ships for its viewport. They are in the public domain."""
    folder = Path(bpy.utils.system_resource("DATAFILES"), "studiolights", "world")
    if found := sorted(map(str, folder.glob("*.exr"))):
        return found
    raise SetupError(folder, "this Blender lacks its HDRIs", "Give environment.hdris in the recipe")


@cache
def blender_photographs() -> list[Image.Image]:
    """Those HDRIs as ordinary pictures, to cut collages from."""
    photographs = []
    for light in map(_light_of, blender_hdris()):
        exposure_ev = metered_exposure_ev(light, Response(contrast=_PRINT_CONTRAST), _PRINT_BRIGHTNESS)
        response = Response(contrast=_PRINT_CONTRAST, exposure_ev=exposure_ev)
        photographs.append(Image.fromarray(apply_response(light[::-1], response, np.random.default_rng(0))))
    return photographs


@cache
def levels(path: str) -> tuple[float, Floats]:
    """The value at which to cut an HDRI, and the gains that then make its upper half white light of 1."""
    light = _light_of(path)
    step = max(1, len(light) // 256)
    sky = light[len(light) // 2 :: step, ::step]
    areas = np.cos(np.linspace(0, np.pi / 2, len(sky), endpoint=False))
    mean = np.average(sky.mean(axis=1), axis=0, weights=areas)
    for _ in range(3):  # cutting the peaks lowers the mean, and so the place to cut
        peak = _PEAK_OVER_MEAN * float(mean.mean())
        mean = np.average(np.minimum(sky, peak).mean(axis=1), axis=0, weights=areas)
    # A colour that the HDRI all but lacks is not made up.
    return peak, 1 / np.maximum(mean, max(mean.max() / 4, 1e-9))


def _light_of(path: str) -> Floats:
    """(H, W, 3) linear light, with the bottom row first."""
    image = bpy.data.images.load(path)
    width, height = image.size
    pixels = np.empty((height, width, image.channels), dtype=np.float32)
    image.pixels.foreach_get(pixels.ravel())
    bpy.data.images.remove(image)
    return pixels[..., :3]
