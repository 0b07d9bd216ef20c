"""Turns pixels into data URLs that are small enough for a page to hold a few hundred."""

import base64
import math
from collections.abc import Iterable

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ...core.camera import Box
from ...core.poses import Floats
from ...io.images import encode_jpeg, encode_png
from ..overlay import Layer, paint

PICTURE_PX = 640
"""The longer side of a picture. BOP's usual images keep every pixel."""
_QUALITIES = (80, 65, 45, 25, 10)
_JPEG_BYTES_PER_PIXEL = 0.2  # a picture takes the best quality that stays below this
_JPEG_HEADER_BYTES = 4000
_PX_PER_OUTLINE_PX = 400  # an outline must still show when a whole picture is shrunk
_NEAR_TO_FAR = np.array([(253, 231, 37), (53, 183, 121), (49, 104, 142), (68, 1, 84)])


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def photo_url(photo: PIL.Image.Image, longest_px: int = PICTURE_PX) -> str:
    scale = min(1, longest_px / max(photo.size))
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    pixels = np.asarray(photo.resize(size, PIL.Image.Resampling.LANCZOS, reducing_gap=2))
    for quality in _QUALITIES:
        content = encode_jpeg(pixels, quality)
        if len(content) <= _JPEG_HEADER_BYTES + _JPEG_BYTES_PER_PIXEL * size[0] * size[1]:
            break
    return data_url("image/jpeg", content)


def depth_url(depth_m: Floats) -> str:
    """Near is yellow, far is violet, and what was not measured is black."""
    step = math.ceil(2 * max(depth_m.shape) / PICTURE_PX)
    depth_m = depth_m[step // 2 :: step, step // 2 :: step]
    known = depth_m > 0
    colors = np.zeros((*depth_m.shape, 3), dtype=np.uint8)
    if known.any():
        stops = np.quantile(depth_m[known], np.linspace(0, 1, len(_NEAR_TO_FAR)))
        colors[known] = np.transpose([np.interp(depth_m[known], stops, one) for one in _NEAR_TO_FAR.T])
    return photo_url(PIL.Image.fromarray(colors))


def overlay_url(layers: Iterable[Layer], region: Box, px_per_outline_px: int = _PX_PER_OUTLINE_PX) -> str:
    """A transparent picture of `region`, with the layers painted on it."""
    step = math.ceil(max(region.shape) / PICTURE_PX)
    line_px = 1 + max(region.shape) // step // px_per_outline_px
    return png_url(paint(layers, region, line_px=line_px, step=step))


def png_url(pixels: NDArray[np.uint8]) -> str:
    return data_url("image/png", encode_png(pixels))
