"""Takes a 3D view to the inspected image, and afterwards back to exactly where the user had it."""

import math
from operator import attrgetter
from typing import Any

import bpy

from . import blender_scene

_FILLED_SHARE = 0.87
_REMEMBERED = (
    "region_3d.view_perspective",
    "region_3d.view_location",
    "region_3d.view_rotation",
    "region_3d.view_distance",
    "region_3d.view_camera_zoom",
    "region_3d.view_camera_offset",
    "shading.type",
    "overlay.show_overlays",
    "overlay.show_floor",
    "overlay.show_axis_x",
    "overlay.show_axis_y",
    "overlay.show_cursor",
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
    is_new = context.scene != scene
    if context.window:
        context.window.scene = scene
    if not context.area or context.area.type != "VIEW_3D":
        return
    space = context.area.spaces.active
    space.lock_camera = False
    space.overlay.show_overlays = True  # the photograph is one
    for guide in ("show_floor", "show_axis_x", "show_axis_y", "show_cursor"):
        setattr(space.overlay, guide, False)
    space.shading.type = "SOLID"
    space.region_3d.view_perspective = "CAMERA"
    if is_new:
        _fit_beside_sidebar(context.area)
    # Orbiting then turns about the models.
    if places := [model.location for model in blender_scene.models_in(scene)]:
        space.region_3d.view_location = min(places, key=lambda place: (place - scene.camera.location).length)
        space.region_3d.view_distance = (space.region_3d.view_location - scene.camera.location).length


def _fit_beside_sidebar(area: Any) -> None:
    """Zooms until the photograph fills the part of the view that the sidebar leaves free."""
    view, sidebar = (next(one for one in area.regions if one.type == kind) for kind in ("WINDOW", "UI"))
    covered_px = sidebar.width if bpy.context.preferences.system.use_region_overlap else 0
    render = blender_scene.find_scene().render
    tallness = render.resolution_y * render.pixel_aspect_y / (render.resolution_x * render.pixel_aspect_x)
    width_px = _FILLED_SHARE * min(view.width - covered_px, view.height / tallness)
    zoom = width_px / view.width
    # Blender's frame spans (sqrt(2) + view_camera_zoom / 50)^2 / 4 of the view.
    area.spaces.active.region_3d.view_camera_zoom = 50 * (2 * math.sqrt(zoom) - math.sqrt(2))
    area.spaces.active.region_3d.view_camera_offset = covered_px / view.width / zoom / 4, 0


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
