"""Turns what pinholes saw into what a camera with a lens sees. `core.lens_remap` says which pinholes."""

import cv2
import numpy as np

from ..core.camera import Camera
from ..core.lens_remap import (
    label_pinhole,
    nearest_index,
    picture_pinhole,
    pinhole_places,
    sample_inverse_depth,
)
from ..core.poses import Floats, Ints


def picture_through_lens(picture: Floats, camera: Camera) -> Floats:
    """Interpolates the (H, W, 3) colours of `picture_pinhole`."""
    columns, rows = pinhole_places(camera, picture_pinhole(camera), camera.image)
    return cv2.remap(np.asarray(picture, dtype=np.float32), columns, rows, cv2.INTER_LINEAR)


def passes_through_lens(identity: Ints, depth_m: Floats, camera: Camera) -> tuple[Ints, Floats]:
    """Resamples the identity and the depth of `label_pinhole`, with `inf` for the sky. Nothing is blended."""
    columns, rows = pinhole_places(camera, label_pinhole(camera), camera.image)
    with np.errstate(divide="ignore"):
        depth_m = 1 / sample_inverse_depth(1 / depth_m, columns, rows, identity)
    return identity.ravel()[nearest_index(columns, rows, identity.shape)], depth_m
