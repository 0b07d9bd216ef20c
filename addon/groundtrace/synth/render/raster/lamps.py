"""Lamps as the shaders take them, and the cameras from which their shadow maps are drawn."""

from dataclasses import dataclass

import numpy as np

from ....core.camera import Camera
from ....core.poses import Floats, look_at, transform
from ...scene.scene import Light

LAMPS_A_PASS = 3
"""With ambient occlusion, their shadows fill the four bytes of one texel."""

_SUN_DISTANCE = 200  # in the scene's distances from the camera: a point so far away has parallel rays
_WIDEST_SHADOW_TANGENT = 3.0  # 72 degrees to each side. A wider map would blur the shadows in its middle.
_SHADOW_MARGIN = 0.06
_SHADOW_SEARCH = 0.15  # the usual height of a blocker, in the scene's distances from the camera


@dataclass(frozen=True)
class Lamp:
    """A sphere or a one-sided disc, in the world's frame."""

    position: Floats
    radius_m: float
    intensity: Floats
    """RGB irradiance at 1 m."""
    axis: Floats | None
    """Where a disc points."""

    @classmethod
    def of(cls, light: Light, scene_centre: Floats, scene_distance_m: float) -> "Lamp":
        position = np.array(light.position, dtype=float)
        axis = np.subtract(light.target, position)
        axis /= np.linalg.norm(axis)
        power = light.strength * np.array(light.color)
        if light.type == "point":
            return cls(position, light.size_m / 2, power / (4 * np.pi), None)
        if light.type == "area":
            return cls(position, light.size_m / np.sqrt(np.pi), power / np.pi, axis)
        distance_m = _SUN_DISTANCE * scene_distance_m
        radius_m = distance_m * np.sin(min(light.angle_rad, np.pi) / 2)
        return cls(scene_centre - distance_m * axis, radius_m, power * (distance_m**2 + radius_m**2), None)

    def irradiance_at(self, point: Floats) -> float:
        return float(self.intensity.sum() / (np.square(self.position - point).sum() + self.radius_m**2))

    def uniforms(self, camera_from_world: Floats) -> list[list[float]]:
        """Its three rows of `lamps` in shade.frag."""
        aim = [0.0, 0, 0, 1] if self.axis is None else [*camera_from_world[:3, :3] @ self.axis, 0]
        return [[*transform(camera_from_world, self.position), self.radius_m], [*self.intensity, 0], aim]


@dataclass(frozen=True)
class ShadowView:
    camera: Camera
    lamp_from_world: Floats
    lamp_radius_m: float

    @classmethod
    def over(cls, points: Floats, lamp: Lamp, side_px: int) -> "ShadowView":
        """The lamp's narrowest view of these (N, 3) points in the world."""
        lamp_from_world = np.linalg.inv(look_at(lamp.position, points.mean(axis=0)))
        seen = transform(lamp_from_world, points)
        tangents = seen[:, :2] / np.maximum(seen[:, 2:], 1e-9)
        tangents = tangents.clip(-_WIDEST_SHADOW_TANGENT, _WIDEST_SHADOW_TANGENT)
        low = tangents.min(axis=0)
        high = tangents.max(axis=0)
        margin = _SHADOW_MARGIN * (high - low).max() + 1e-6
        focal = side_px / (high - low + 2 * margin)
        centre = (margin - low) * focal - 0.5
        camera = Camera(focal[0], focal[1], centre[0], centre[1], side_px, side_px)
        return cls(camera, lamp_from_world, lamp.radius_m)

    def uniforms(self, world_from_camera: Floats, scene_distance_m: float) -> list[list[float]]:
        """Its five rows of `shadows` in occlusion.frag."""
        sizes = [self.lamp_radius_m, _SHADOW_SEARCH * scene_distance_m, self.camera.width, 0]
        return [*(self.lamp_from_world @ world_from_camera)[:3], ray_uniform(self.camera), sizes]


def ray_uniform(camera: Camera) -> list[float]:
    """`rays` in common.glsl."""
    return [1 / camera.fx, 1 / camera.fy, -camera.cx / camera.fx, -camera.cy / camera.fy]
