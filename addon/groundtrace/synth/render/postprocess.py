"""From what a renderer returned to a frame of the dump: the lens, the camera response and the records.

It is the same for every engine.
"""

from dataclasses import asdict, dataclass, replace

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from ...core.camera import Camera
from ...core.lens_remap import (
    label_pinhole,
    nearest_index,
    picture_pinhole,
    pinhole_places,
    sample_inverse_depth,
)
from ...core.poses import Floats, Ints
from ...datasets.dump.records import Frame, Manifest
from ...datasets.dump.writer import manifest_of
from ...sensors.camera_response import Response, apply_response, metered_exposure_ev
from ..recipe.schema import ResponseRanges
from ..scene.rng import sample
from ..scene.scene import Scene, View
from .renderer import Rendering


@dataclass(frozen=True, eq=False)
class FinishedFrame:
    frame: Frame
    manifest: Manifest
    picture: NDArray[np.uint8]
    """(H, W, 3) sRGB"""
    identity: Ints
    """(H, W): k + 1 for actor k, and 0 for the rest."""
    depth_m: Floats


def finish_frame(
    scene: Scene, view: View, rendering: Rendering, response: ResponseRanges | None, config_sha256: str
) -> FinishedFrame:
    """`response` is the recipe's `camera.response`. It follows the lens, so its noise is not resampled."""
    assert view.record is not None
    light: Floats = rendering.light
    identity = rendering.identity
    depth_m: Floats = rendering.depth_m
    if view.camera.lens:
        light = _picture_through_lens(light, view.camera)
        identity, depth_m = _passes_through_lens(identity, depth_m, view.camera)

    env = view.record.env
    rng = np.random.default_rng(view.seed)
    if response is not None:
        picture, sampled = _sampled_picture(light, response, rng)
        env = env | {"response": asdict(sampled)}
    elif rendering.is_tone_mapped:
        picture = np.rint(light).astype(np.uint8)
    else:
        picture = apply_response(_highlights_compressed(light), Response(), rng)

    frame = msgspec.structs.replace(view.record, config_sha256=config_sha256, env=env)
    manifest = manifest_of(frame, scene.requested, scene.candidates)
    return FinishedFrame(frame, manifest, picture, identity, depth_m)


def _highlights_compressed(light: Floats) -> Floats:
    """Reinhard's curve. Like Blender's Filmic, it shows 0.18 as about middle grey, and clips no highlight."""
    return light / (light + np.float32(0.65))


def _picture_through_lens(picture: Floats, camera: Camera) -> Floats:
    """Interpolates the (H, W, 3) colours of `picture_pinhole`."""
    columns, rows = pinhole_places(camera, picture_pinhole(camera), camera.image)
    return cv2.remap(np.asarray(picture, dtype=np.float32), columns, rows, cv2.INTER_LINEAR)


def _passes_through_lens(identity: Ints, depth_m: Floats, camera: Camera) -> tuple[Ints, Floats]:
    """Resamples the identity and the depth of `label_pinhole`, with `inf` for the sky. Nothing is blended."""
    columns, rows = pinhole_places(camera, label_pinhole(camera), camera.image)
    with np.errstate(divide="ignore"):
        depth_m = 1 / sample_inverse_depth(1 / depth_m, columns, rows, identity)
    return identity.ravel()[nearest_index(columns, rows, identity.shape)], depth_m


def _sampled_picture(
    light: Floats, ranges: ResponseRanges, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], Response]:
    """The picture of (H, W, 3) linear light, and the response that was sampled for it."""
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
