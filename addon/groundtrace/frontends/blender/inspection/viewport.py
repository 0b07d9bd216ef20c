"""Takes a 3D view to the inspected image, and afterwards back to exactly where the user had it."""

from operator import attrgetter
from typing import Any

import bpy

from . import blender_scene

_REMEMBERED = (
    "region_3d.view_perspective",
    "region_3d.view_location",
    "region_3d.view_rotation",
    "region_3d.view_distance",
    "region_3d.view_camera_zoom",
    "region_3d.view_camera_offset",
    "shading.type",
    "overlay.show_overlays",
    "lock_camera",
)


def way_back(context: Any) -> dict[str, Any]:
    """The user's scene and view, in a form that a custom property can hold."""
    way = {"scene": context.scene.name, "layer": context.view_layer.name}
    if context.area and context.area.type == "VIEW_3D":
        values = {path: attrgetter(path)(context.area.spaces.active) for path in _REMEMBERED}
        view = {
            path: value if isinstance(value, str | int | float) else list(value)
            for path, value in values.items()
        }
        way |= {
            "screen": context.screen.name,
            "area": list(context.screen.areas).index(context.area),
            "view": view,
        }
    return way


def look_through_camera(context: Any, scene: Any) -> None:
    if context.window:
        context.window.scene = scene
    if not context.area or context.area.type != "VIEW_3D":
        return
    space = context.area.spaces.active
    space.lock_camera = False
    space.overlay.show_overlays = True  # the photograph is one
    space.shading.type = "SOLID"
    space.region_3d.view_perspective = "CAMERA"
    # Orbiting then turns about the models.
    if places := [model.location for model in blender_scene.models_in(scene)]:
        space.region_3d.view_location = min(places, key=lambda place: (place - scene.camera.location).length)
        space.region_3d.view_distance = (space.region_3d.view_location - scene.camera.location).length


def go_back(scene: Any) -> None:
    """Does nothing to a window that the user has taken elsewhere since."""
    way = scene[blender_scene.MARK]["way_back"].to_dict()
    windows = [window for window in bpy.context.window_manager.windows if window.scene == scene]
    for window in windows if way["scene"] in bpy.data.scenes else ():
        window.scene = bpy.data.scenes[way["scene"]]
        window.view_layer = window.scene.view_layers.get(way.get("layer", ""), window.view_layer)
    screen = bpy.data.screens.get(way.get("screen", ""))
    if not windows or not screen:
        return
    for area in screen.areas[way["area"] : way["area"] + 1]:
        for path, value in way["view"].items() if area.type == "VIEW_3D" else ():
            owner, _, name = f"spaces.active.{path}".rpartition(".")
            setattr(attrgetter(owner)(area), name, value)
        area.tag_redraw()
