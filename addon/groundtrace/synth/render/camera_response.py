"""Drawing a camera response for one image, and applying it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...core.poses import Floats
from ...sensors.camera_response import Response, apply_response, metered_exposure_ev
from ..recipe.schema import ResponseRanges
from ..scene.rng import sample


def sample_response(
    light: Floats, ranges: ResponseRanges, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], Response]:
    """The picture of (H, W, 3) linear light, and the response that was drawn for it."""
    response = Response(
        exposure_ev=sample(rng, ranges.exposure_ev),
        warmth_ev=sample(rng, ranges.warmth_ev),
        tint_ev=sample(rng, ranges.tint_ev),
        contrast=sample(rng, ranges.contrast),
        saturation=sample(rng, ranges.saturation),
        blur_px=sample(rng, ranges.blur_px),
        shot_noise=sample(rng, ranges.shot_noise),
        read_noise=sample(rng, ranges.read_noise),
        sharpen=sample(rng, ranges.sharpen),
    )
    if ranges.jpeg_quality is not None:
        response = replace(response, jpeg_quality=round(sample(rng, ranges.jpeg_quality)))
    if ranges.brightness is not None:
        metered_ev = metered_exposure_ev(light, response, sample(rng, ranges.brightness))
        response = replace(response, exposure_ev=response.exposure_ev + metered_ev)
    return apply_response(light, response, rng), response
