"""From what a renderer returned to a frame of the dump: the lens, the camera response and the records.

It is the same for every engine.
"""

from dataclasses import asdict, dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...core.poses import Floats, Ints
from ...datasets.dump.records import Frame, Manifest
from ...datasets.dump.writer import manifest_of
from ...sensors.camera_response import Response, apply_response
from ...sensors.lens import passes_through_lens, picture_through_lens
from ..recipe.schema import ResponseRanges
from ..scene.scene import Scene, View
from .camera_response import sample_response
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
        light = picture_through_lens(light, view.camera)
        identity, depth_m = passes_through_lens(identity, depth_m, view.camera)

    env = view.record.env
    rng = np.random.default_rng(view.seed)
    if response is not None:
        picture, sampled = sample_response(light, response, rng)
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
