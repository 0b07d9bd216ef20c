"""The smallest render that shows whether a Blender works."""

from pathlib import Path

import blenderproc as bproc
import bpy
import numpy as np

from ....core.camera import Camera
from ....core.errors import SetupError
from ....core.mesh import Mesh
from ...blender.meshes import add_object, to_blender
from ...recipe.schema import Render
from . import renderer
from .devices import find_devices, use_devices

_CAMERA = Camera.from_fov(90, 16, 16)
_DISTANCE_M = 2.0
_TRIANGLE = Mesh(
    np.array([[-1, -1, _DISTANCE_M], [0, 1, _DISTANCE_M], [1, -1, _DISTANCE_M]]), np.array([[0, 1, 2]])
)


def render_triangle(scratch: Path) -> str:
    """Renders one triangle the way that a run renders a frame, and checks its depth. Returns the device."""
    bproc.init()
    renderer.configure(Render(samples=1), 0, scratch)
    devices = find_devices(bpy.context, None)
    use_devices(bpy.context, devices)
    add_object("triangle", to_blender("triangle", _TRIANGLE), np.eye(4))
    renderer.aim(_CAMERA, np.eye(4))
    depth_m = renderer.render(scratch, 0).depth_m
    in_the_middle = depth_m[_CAMERA.height // 2, _CAMERA.width // 2]
    if not np.isclose(in_the_middle, _DISTANCE_M, rtol=1e-3) or np.isfinite(depth_m[0, 0]):
        raise SetupError("Cycles", f"a triangle came out wrong on {devices}", "Update the graphics driver")
    return str(devices)
