"""The mistakes that run through a whole scene, each as the correction that would undo it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...core.camera import Camera
from ...core.lens import parse_lens
from ...core.poses import OPENGL_FROM_OPENCV, Floats
from ..options import Convention


def _transposed(poses: Floats) -> Floats:
    result = poses.copy()
    result[:, :3, :3] = poses[:, :3, :3].transpose(0, 2, 1)
    return result


def _inverted(poses: Floats) -> Floats:
    result = _transposed(poses)
    result[:, :3, 3:] = -result[:, :3, :3] @ poses[:, :3, 3:]
    return result


def _from_opengl(poses: Floats) -> Floats:
    return OPENGL_FROM_OPENCV @ poses


class PoseConvention(NamedTuple):
    mistake: str
    steps: tuple[Callable[[Floats], Floats], ...]
    """Turn (N, 4, 4) stored poses, in any unit, into BOP's."""


_IN_OPENGL = "in OpenGL's camera axes (y up, z backward)"
POSE_CONVENTIONS: dict[Convention, PoseConvention] = {
    "transposed": PoseConvention("the rotations are transposed, which inverts them", (_transposed,)),
    "inverted": PoseConvention(
        "the poses are inverted: they place the camera in the model's frame", (_inverted,)
    ),
    "opengl": PoseConvention(f"the poses are {_IN_OPENGL}", (_from_opengl,)),
    "opengl-transposed": PoseConvention(
        f"the poses are {_IN_OPENGL}, with transposed rotations", (_transposed, _from_opengl)
    ),
    "opengl-inverted": PoseConvention(f"the poses are inverted, and {_IN_OPENGL}", (_inverted, _from_opengl)),
}


@dataclass(frozen=True)
class Correction:
    """Another way to read a scene's files. With no argument it is the way that they are read."""

    convention: Convention | None = None
    """The name under which `repair` makes this correction. None for one that is only an estimate."""
    obj_ids: Mapping[int, int] = field(default_factory=dict)
    """The right id, by the stored one."""
    offset_m: tuple[float, ...] = (0.0, 0.0, 0.0)
    """To add to every pose, in the camera's frame."""
    depth_factor: float = 1.0
    depth_bias_m: float = 0.0
    """To take from every measured depth. It is negative for a sensor that reads short."""
    depth_is_distance: bool = False
    """Whether the depth image holds the distance along each ray."""
    image_scale: tuple[float, float] = (1.0, 1.0)
    """By which the images were resized, across and down."""
    radial_k1: float | None = None
    """The lens that the images have, in place of the stored one. 0 is none."""

    def poses(self, stored: Floats) -> Floats:
        """Corrects (N, 4, 4) poses. They must be in metres only if there is an offset."""
        poses = stored.copy()
        if self.convention in POSE_CONVENTIONS:
            for step in POSE_CONVENTIONS[self.convention].steps:
                poses = step(poses)
        poses[:, :3, 3] += self.offset_m
        return poses

    def ids(self, stored: list[int]) -> list[int]:
        return [self.obj_ids.get(obj_id, obj_id) for obj_id in stored]

    def camera(self, stored: Camera) -> Camera:
        if self.radial_k1 is not None:
            return replace(stored, lens=parse_lens([self.radial_k1, 0, 0, 0, 0]))
        across, down = self.image_scale
        if across == down == 1:
            return stored
        # Resizing keeps the image's edges in place, and those lie half a pixel beyond the first centres.
        cx, cy = (np.add([stored.cx, stored.cy], 0.5) * self.image_scale - 0.5).tolist()
        return replace(
            stored, fx=stored.fx * across, fy=stored.fy * down, cx=cx, cy=cy, skew=stored.skew * across
        )
