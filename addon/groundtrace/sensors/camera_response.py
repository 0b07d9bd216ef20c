"""A camera's response: from the light that a renderer computed to the picture that a camera stores.

Every step works on a pixel where it is, or with a symmetric kernel. So nothing moves, and labels stay exact.
"""

import io
import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from ..core.color import to_srgb
from ..core.poses import Floats

LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_METERED_PIXELS = 5_000
_EXPOSURE_LIMIT_EV = 24.0
_METERING_STEPS = 16  # of bisection, which leave the exposure right to a thousandth of a stop
_SHARPEN_RADIUS_PX = 1.2
_TONE_STEPS = 16_384  # so many that the darkest step is a fifth of a grey level
_NOISE_VALUES = 1 << 20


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
    signal = cv2.transform(np.asarray(light, dtype=np.float32), np.diag(_gains(response)))
    cv2.patchNaNs(signal, 0)
    # A well that is full takes no more light. Clipping first also keeps one bright sample from spreading.
    signal = _blurred(np.clip(signal, 0, 1, out=signal), response.blur_px)
    if response.shot_noise or response.read_noise:
        variance = cv2.addWeighted(signal, response.shot_noise**2, signal, 0, response.read_noise**2)
        cv2.accumulateProduct(cv2.sqrt(variance, variance), _white_noise(signal.shape, rng), signal)

    picture = _toned(signal, 255 * _tone_curve(response.contrast))
    saturate = response.saturation * np.eye(3) + (1 - response.saturation) * LUMA
    picture = cv2.transform(picture, saturate)
    luma = cv2.transform(picture, LUMA[None])
    detail = cv2.cvtColor(luma - _blurred(luma, _SHARPEN_RADIUS_PX), cv2.COLOR_GRAY2RGB)
    stored = cv2.addWeighted(picture, 1, detail, response.sharpen, 0, dtype=cv2.CV_8U)  # rounds and clips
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
        if (_toned(np.minimum(metered * 2**middle, 1), curve) @ LUMA).mean() < brightness:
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
    side_px = 2 * round(3 * sigma_px) + 1
    return cv2.GaussianBlur(image, (side_px, side_px), sigma_px, borderType=cv2.BORDER_REPLICATE)


def _white_noise(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Standard normal values. Each row is cut at random from one long table, at a tenth of the cost."""
    rows = sliding_window_view(_noise_table(), math.prod(shape[1:]))
    return rows[rng.integers(len(rows), size=shape[0])].reshape(shape)


@cache
def _noise_table() -> Floats:
    return np.random.default_rng(0).standard_normal(_NOISE_VALUES, dtype=np.float32)


def _tone_curve(contrast: float) -> Floats:
    """A table from linear light to what is stored: sRGB, bent into an S."""
    rising = _srgb_table() ** contrast
    return (rising / (rising + (1 - _srgb_table()) ** contrast)).astype(np.float32)


@cache
def _srgb_table() -> Floats:
    return to_srgb(np.linspace(0, 1, _TONE_STEPS + 1)).clip(0, 1)


def _toned(signal: Floats, curve: Floats) -> Floats:
    steps = cv2.addWeighted(signal, _TONE_STEPS, signal, 0, 0, dtype=cv2.CV_16U)
    return curve.take(steps, mode="clip")


def _through_jpeg(picture: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))
