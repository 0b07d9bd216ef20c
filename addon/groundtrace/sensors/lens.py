"""Turns what pinholes saw into what a camera with a lens sees. `core.lens_remap` says which pinholes."""

import numpy as np
from scipy.ndimage import map_coordinates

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
    channels = np.moveaxis(picture, -1, 0)
    return np.dstack([map_coordinates(channel, (rows, columns), np.float32, order=1) for channel in channels])


def passes_through_lens(identity: Ints, depth_m: Floats, camera: Camera) -> tuple[Ints, Floats]:
    """Resamples the identity and the depth of `label_pinhole`, with `inf` for the sky. Nothing is blended."""
    columns, rows = pinhole_places(camera, label_pinhole(camera), camera.image)
    with np.errstate(divide="ignore"):
        depth_m = 1 / sample_inverse_depth(1 / depth_m, columns, rows, identity)
    return identity.ravel()[nearest_index(columns, rows, identity.shape)], depth_m
