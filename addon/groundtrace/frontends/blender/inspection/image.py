"""One image as Inspect shows it: its posed models, and a pinhole camera with undistorted pixels."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ....core.camera import Box, Camera
from ....core.lens_remap import nearest_index, pinhole_over
from ....core.mesh import Mesh
from ....core.poses import Bools, Floats, Ints, Unit
from ....datasets.image import Image, Instance
from ....datasets.options import ReadOptions

_MOST_PX = 2_000_000
"""A fisheye's corners would otherwise take a picture of many times its size."""

State = Literal["visible", "hidden", "dropped", "unlabelled"]


def pinhole_for(camera: Camera) -> Camera:
    """The camera that Inspect looks through. It sees all of the image."""
    if camera.lens is None:
        return camera
    density = math.sqrt(_MOST_PX / pinhole_over(camera, camera.image).image.area)
    return pinhole_over(camera, camera.image, min(density, 1.0))


def undistorted(picture: NDArray[np.float32], camera: Camera) -> NDArray[np.float32]:
    """An (H, W, 4) picture as `pinhole_for(camera)` sees it. It is transparent beyond the image's edge."""
    if camera.lens is None:
        return picture
    source, is_inside = _sources(camera)
    return picture.reshape(-1, 4)[source] * is_inside[..., None]


@lru_cache(maxsize=2)
def _sources(camera: Camera) -> tuple[Ints, Bools]:
    """For each pixel of the pinhole, the image's nearest pixel, and whether the image reaches there."""
    pinhole = pinhole_for(camera)
    x, y = pinhole.rays_over(pinhole.image)
    columns, rows = np.moveaxis(camera.project(np.dstack([x, y, np.ones_like(x)])), -1, 0)
    is_across = (columns > -0.5) & (columns < camera.width - 0.5)
    is_down = (rows > -0.5) & (rows < camera.height - 0.5)
    return nearest_index(columns, rows, camera.image.shape), is_across & is_down


@dataclass(frozen=True)
class Address:
    """Names an image. An empty `scene` is the first, and so is an `image` of -1."""

    dataset: str
    scene: str = ""
    image: int = -1
    models: str = ""
    model_unit: Unit | None = None
    pose_unit: Unit | None = None

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(models=self.models or None, model_unit=self.model_unit, pose_unit=self.pose_unit)


@dataclass(frozen=True)
class PosedModel:
    name: str
    index: int
    """In scene_gt.json or among the frame's actors. -1 for a pose that only the log still has."""
    mesh_m: Mesh
    world_from_model: Floats
    state: State
    detail: str
    stored: Instance | None = None
    """None for a pose that cannot be moved, as no BOP dataset holds it."""


@dataclass(frozen=True)
class InspectedImage:
    scene: str
    image: int
    stored: Image
    world_from_camera: Floats
    files: list[Path]
    """What it shows is out of date once any of these has changed."""
    models: list[PosedModel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    boxes: dict[int, Box] = field(default_factory=dict)
    """By index, the visible boxes that are stored apart from the masks."""
    model_names: dict[int, str] = field(default_factory=dict)
    """By id, the models that can be added to it."""
    has_masks: bool = True

    @property
    def camera(self) -> Camera:
        return self.stored.camera

    @property
    def pinhole(self) -> Camera:
        """What Blender's camera stands for: `camera` itself, unless that has a lens."""
        return pinhole_for(self.camera)

    @property
    def picture(self) -> Path | None:
        return self.stored.rgb_file
