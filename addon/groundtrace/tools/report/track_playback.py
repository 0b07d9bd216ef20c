"""Track samples, made ready to be played back with their points drawn on the videos' frames."""

import math
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from ...datasets.track_sample import TrackSample
from .data_urls import photo_url

# These keep the page at a few megabytes.
_MOST_CLIPS = 3
_MOST_FRAMES = 48
_MOST_POINTS = 256
_WIDTH_PX = 400


class PlayedClip(NamedTuple):
    meta: dict[str, Any]
    playback: dict[str, Any]
    """What player.js reads."""
    canvas_px: int = 2 * _WIDTH_PX
    """Wider than the frames, so that the points are sharp."""


def played_clips(folders: list[Path]) -> list[PlayedClip]:
    return [_played(TrackSample(folder)) for folder in folders[:_MOST_CLIPS]]


def _played(sample: TrackSample) -> PlayedClip:
    step = math.ceil(sample.meta["n_frames"] / _MOST_FRAMES)
    clip = PlayedClip(sample.meta, {"step": step, "fps": float(sample.meta["fps"]), "views": []})
    for view, about in enumerate(sample.meta["views"]):
        pixels, visible = (values[::step, :_MOST_POINTS] for values in sample.tracks_2d(view))
        in_frustum = sample.tracks["in_frustum"][::step, :_MOST_POINTS, view]
        places = np.where(in_frustum[..., None], pixels + 0.5, 0) * clip.canvas_px / about["width"]
        states = in_frustum.astype(int) + visible  # out of view, hidden or visible
        points = np.dstack([np.rint(places).astype(int), states])
        shown = islice(sample.frames(view), 0, None, step)
        frames = [photo_url(PIL.Image.fromarray(frame), _WIDTH_PX) for frame in shown]
        clip.playback["views"].append({"frames": frames, "points": points.tolist()})
    return clip
