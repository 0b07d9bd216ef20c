"""A camera's response: from the light that a renderer computed to the picture that a camera stores.

Every step works on a pixel where it is, or with a symmetric kernel. So nothing moves, and labels stay exact.
"""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from ..core.color import to_srgb
from ..core.poses import Floats

LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_METERED_PIXELS = 5_000
_EXPOSURE_LIMIT_EV = 24.0
_METERING_STEPS = 16  # of bisection, which leave the exposure right to a thousandth of a stop
_SHARPEN_RADIUS_PX = 1.2
_TONE_STEPS = 16_384  # so many that the darkest step is a fifth of a grey level


@dataclass(frozen=True, kw_only=True)
class Response:
    """A camera's settings for one picture. The defaults give plain sRGB."""

    exposure_ev: float = 0.0
    """Each stop doubles the light."""
    warmth_ev: float = 0.0
    """White balance: stops of red over blue."""
    tint_ev: float = 0.0
    """White balance: stops of green over red and blue."""
    contrast: float = 1.0
    """The slope of the tone curve at middle grey. Black and white stay where they are."""
    saturation: float = 1.0
    blur_px: float = 0.0
    """The standard deviation of the lens's blur."""
    shot_noise: float = 0.0
    """Its standard deviation at white, as a share of white. It grows with the root of the light."""
    read_noise: float = 0.0
    """Its standard deviation at any light, as a share of white."""
    sharpen: float = 0.0
    """The amount of an unsharp mask."""
    jpeg_quality: int | None = None


def apply_response(light: Floats, response: Response, rng: np.random.Generator) -> NDArray[np.uint8]:
    """The (H, W, 3) sRGB picture that a camera makes of (H, W, 3) linear light. `rng` gives the noise."""
    # A well that is full takes no more light. Clipping first also keeps one bright sample from spreading.
    signal = np.clip(np.nan_to_num(light) * _gains(response), 0, 1).astype(np.float32)
    signal = _blurred(signal, response.blur_px)
    if response.shot_noise or response.read_noise:
        deviation = np.sqrt(response.shot_noise**2 * signal + response.read_noise**2)
        signal += deviation * rng.standard_normal(signal.shape, dtype=np.float32)

    picture = _toned(signal, _tone_curve(response.contrast))
    if response.saturation != 1:
        luma = (picture @ LUMA)[..., None]
        picture = luma + response.saturation * (picture - luma)
    if response.sharpen:
        luma = (picture @ LUMA)[..., None]
        picture += response.sharpen * (luma - _blurred(luma, _SHARPEN_RADIUS_PX))
    stored = np.rint(255 * np.clip(picture, 0, 1)).astype(np.uint8)
    if response.jpeg_quality is None:
        return stored
    return _through_jpeg(stored, response.jpeg_quality)


def metered_exposure_ev(light: Floats, response: Response, brightness: float) -> float:
    """The exposure at which `response` gives the picture this `mean_brightness`, or comes nearest to it."""
    step = max(1, round(np.sqrt(light[..., 0].size / _METERED_PIXELS)))
    metered = np.nan_to_num(light[::step, ::step]) * _gains(response) / 2**response.exposure_ev
    curve = _tone_curve(response.contrast)
    low = -_EXPOSURE_LIMIT_EV
    high = _EXPOSURE_LIMIT_EV
    for _ in range(_METERING_STEPS):
        middle = (low + high) / 2
        if (_toned(metered * 2**middle, curve) @ LUMA).mean() < brightness:
            low = middle
        else:
            high = middle
    return (low + high) / 2


def mean_brightness(picture: NDArray[np.uint8]) -> float:
    """The mean luma of an (H, W, 3) sRGB picture, from 0 to 1."""
    return float((picture @ LUMA).mean() / 255)


def _gains(response: Response) -> Floats:
    balance_ev = np.array([response.warmth_ev / 2, response.tint_ev, -response.warmth_ev / 2])
    return np.exp2(response.exposure_ev + balance_ev).astype(np.float32)


def _blurred(image: Floats, sigma_px: float) -> Floats:
    return gaussian_filter(image, (sigma_px, sigma_px, 0), mode="nearest", truncate=3)


def _tone_curve(contrast: float) -> Floats:
    """A table from linear light to what is stored: sRGB, bent into an S."""
    plain = to_srgb(np.linspace(0, 1, _TONE_STEPS + 1)).clip(0, 1)
    return (plain**contrast / (plain**contrast + (1 - plain) ** contrast)).astype(np.float32)


def _toned(signal: Floats, curve: Floats) -> Floats:
    return curve[np.rint(np.clip(signal, 0, 1) * _TONE_STEPS).astype(np.int32)]


def _through_jpeg(picture: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))
