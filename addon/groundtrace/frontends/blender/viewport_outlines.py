"""What is drawn over the 3D view: the marks of the user's objects, and Inspect's outlines and clicks."""

from collections.abc import Sequence
from typing import Any

import blf
import bpy
from bpy_extras.view3d_utils import location_3d_to_region_2d

from . import object_roles
from .inspection.blender_scene import MARK, find_scene, models_in

_ROLE_COLORS = {"TARGET": (0.3, 1.0, 0.5), "DISTRACTOR": (1.0, 0.7, 0.2), "SPAWN_ZONE": (0.5, 0.8, 1.0)}
_CLICK_COLOR = (1.0, 0.9, 0.1)
_LINE_PX = 1.5
_TEXT_POINTS = 13

click_pairs: list[list[Any]] = []
"""While Pose from Clicks runs: each point on the model and, once that is clicked, on the photograph."""
_edges: dict[str, Any] = {}
"""By the key of a model's mesh, what `_edges_of` returns."""
_handlers: list[Any] = []


def register() -> None:
    for function, stage in ((_draw_outlines, "POST_VIEW"), (_draw_names, "POST_PIXEL")):
        _handlers.append(bpy.types.SpaceView3D.draw_handler_add(function, (), "WINDOW", stage))


def unregister() -> None:
    while _handlers:
        bpy.types.SpaceView3D.draw_handler_remove(_handlers.pop(), "WINDOW")
    _edges.clear()


def _draw_names() -> None:
    context = bpy.context
    for number, points in enumerate(click_pairs, start=1):
        for point in points:
            _draw_text(f"+{number}", point, _CLICK_COLOR)
    if context.window_manager.groundtrace.mode != "CREATE" or not context.space_data.overlay.show_overlays:
        return
    for obj in context.visible_objects:
        if (role := object_roles.role_of(obj)) in _ROLE_COLORS:
            text = object_roles.class_of(obj) if role == "TARGET" else role.replace("_", " ").lower()
            _draw_text(f"• {text}", obj.matrix_world.translation, _ROLE_COLORS[role])


def _draw_text(text: str, point: Any, color: Sequence[float]) -> None:
    """The middle of its first character lies on the point."""
    context = bpy.context
    if place := location_3d_to_region_2d(context.region, context.region_data, point):
        size_px = _TEXT_POINTS * context.preferences.system.ui_scale
        blf.size(0, size_px)
        blf.position(0, place.x - blf.dimensions(0, text[0])[0] / 2, place.y - size_px / 3, 0)
        blf.color(0, *color, 1.0)
        blf.enable(0, blf.SHADOW)
        blf.shadow(0, 5, 0.0, 0.0, 0.0, 1.0)
        blf.draw(0, text)
        blf.disable(0, blf.SHADOW)


def _draw_outlines() -> None:
    context = bpy.context
    if context.scene != find_scene() or not context.space_data.overlay.show_overlays:
        return
    models = [model for model in models_in(context.scene) if model.visible_get() and MARK in model.data]
    for key in _edges.keys() - {model.data[MARK] for model in models}:
        del _edges[key]
    eye = context.region_data.view_matrix.inverted().translation
    for model in models:
        _draw_lines(_contour(model, eye), [channel ** (1 / 2.2) for channel in model.color[:3]])
    _draw_lines([point for points in click_pairs if len(points) == 2 for point in points], _CLICK_COLOR)


def _contour(model: Any, eye: Any) -> Any:
    """The ends of the edges between a face that turns towards the eye and one that turns away."""
    import numpy as np

    key = model.data[MARK]
    if key not in _edges:
        _edges[key] = _edges_of(model.data)
    ends, normals = _edges[key]
    world_from_model = np.array(model.matrix_world, dtype=np.float32)
    sight = ends[:, 0] - np.array(model.matrix_world.inverted_safe() @ eye, dtype=np.float32)
    facing = np.einsum("eki,ei->ek", normals, sight) > 0
    return (
        ends[facing[:, 0] != facing[:, 1]].reshape(-1, 3) @ world_from_model[:3, :3].T
        + world_from_model[:3, 3]
    )


def _edges_of(data: Any) -> tuple[Any, Any]:
    """(E, 2, 3) each: the ends of the edges that two faces share, and those faces' normals."""
    import numpy as np

    from ...core.mesh import Mesh

    vertices = np.empty((len(data.vertices), 3), dtype=np.float32)
    data.vertices.foreach_get("co", vertices.ravel())
    faces = np.empty((len(data.loop_triangles), 3), dtype=np.int32)
    data.loop_triangles.foreach_get("vertices", faces.ravel())
    mesh = Mesh(vertices, faces).welded()
    edges = np.sort(np.dstack([mesh.faces, np.roll(mesh.faces, 1, axis=1)]).reshape(-1, 2))
    order = np.lexsort(edges.T)
    shared = np.flatnonzero((edges[order[1:]] == edges[order[:-1]]).all(axis=1))
    sides = np.column_stack([order[shared], order[shared + 1]])
    return mesh.vertices[edges[sides[:, 0]]], mesh.area_vectors[sides // 3]


def _draw_lines(ends: Any, color: Sequence[float]) -> None:
    if not len(ends):
        return
    import gpu
    from gpu_extras.batch import batch_for_shader

    shader = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR")
    shader.uniform_float("viewportSize", gpu.state.viewport_get()[2:])
    shader.uniform_float("lineWidth", _LINE_PX * bpy.context.preferences.system.ui_scale)
    shader.uniform_float("color", (*color, 1.0))
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, "LINES", {"pos": ends}).draw(shader)
    gpu.state.blend_set("NONE")
