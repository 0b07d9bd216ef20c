"""Calls a user's functions on each scene and view, and refuses the changes that would make labels wrong."""

import random
import sys
import traceback
import types
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import blenderproc as bproc
import bpy
import numpy as np

from ....core.errors import InputError
from ...blender.meshes import world_matrix
from ...recipe.hook_file import HookFile
from ...scene.rng import stream
from .renderer import forget_scene
from .scene_builder import BuiltScene

_MODULE_NAME = "groundtrace_hook"


@dataclass(frozen=True)
class HookScene:
    """What a hook's functions are given. docs/hooks.md describes it."""

    number: int
    view: int | None
    instances: list[Any]
    class_names: list[str | None]
    props: dict[str, Any]
    blender: Any


class HookRunner:
    """Without a file, or without the function in it, each method does nothing."""

    def __init__(self, file: HookFile | None) -> None:
        self._path = file.path if file else ""
        self._module = types.ModuleType(_MODULE_NAME)
        if file:
            self._module.__file__ = file.path
            sys.modules[_MODULE_NAME] = self._module  # dataclasses look their module up there
            with self._failures_explained("loading it"):
                exec(compile(file.source, file.path, "exec"), vars(self._module))

    @contextmanager
    def on_scene(self, scene: BuiltScene) -> Iterator[None]:
        if self._path:
            _unshare_materials(scene.objects)
        before = _what_each_view_draws(scene)
        with self._called("on_scene", scene, None):
            self._require_lasting(before, _what_each_view_draws(scene))
            yield

    @contextmanager
    def on_view(self, scene: BuiltScene, view: int) -> Iterator[None]:
        with self._called("on_view", scene, view):
            yield

    @contextmanager
    def _called(self, name: str, scene: BuiltScene, view: int | None) -> Iterator[None]:
        """What the function adds is removed afterwards, so that a frame does not depend on those before."""
        function = getattr(self._module, name, None)
        if function is None:
            yield
            return
        rng = stream(scene.plan.recipe.seed, scene.number, name, view or 0)
        # BlenderProc's samplers draw from these two.
        random.seed(int(rng.integers(2**32)))
        np.random.seed(rng.integers(2**32))  # noqa: NPY002
        existing = _object_ids()
        labelled = _labelled_objects(scene)
        before = _what_labels_rest_on(labelled)
        added: set[int] = set()
        try:
            try:
                with self._failures_explained(name):
                    function(_hook_scene(scene, view), rng)
            finally:
                added = _object_ids() - existing
            self._require_unchanged(name, before, _what_labels_rest_on(labelled))
            for obj in bpy.data.objects:
                if obj.session_uid not in labelled:  # a copy of an instance must not share its label
                    obj.pass_index = 0
            yield
        finally:
            if added:
                forget_scene()
                bpy.data.batch_remove([obj for obj in bpy.data.objects if obj.session_uid in added])

    def _require_unchanged(self, name: str, before: dict[str, Any], after: dict[str, Any]) -> None:
        for what, value in before.items():
            if after.get(what) != value:
                cause = f"{name} changed {what}, so the labels would not match the pixels"
                remedy = "Leave that to the recipe; a hook may change materials, lights and scenery"
                raise InputError(self._path, cause, remedy)

    def _require_lasting(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        for what, value in after.items():
            if before[what] != value:
                cause = f"on_scene changed {what}, which each view draws again"
                remedy = "Change it in on_view, or set `environment.redraw: scene` in the recipe"
                raise InputError(self._path, cause, remedy)

    @contextmanager
    def _failures_explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            calls = traceback.extract_tb(error.__traceback__)
            lines = [f"line {call.lineno}: " for call in calls if call.filename == self._path]
            cause = f"{''.join(lines[-1:])}{doing} raised {type(error).__name__}: {error}"
            raise InputError(self._path, cause, "Correct the hook") from error


def _hook_scene(scene: BuiltScene, view: int | None) -> HookScene:
    return HookScene(
        number=scene.number,
        view=view,
        instances=[bproc.types.MeshObject(obj) for obj in scene.objects],
        class_names=[actor.template.source.label for actor in scene.population.actors],
        props={name: bproc.types.MeshObject(obj) for name, obj in scene.remaining_props().items()},
        blender=bpy.context.scene,
    )


def _unshare_materials(objects: list[Any]) -> None:
    """The instances of a model share its mesh and materials, which outlive the scene. A hook gets copies."""
    for obj in objects:
        obj.data = obj.data.copy()
        for slot, material in enumerate(obj.data.materials):
            if material:
                obj.data.materials[slot] = material.copy()


def _what_each_view_draws(scene: BuiltScene) -> dict[str, Any]:
    """Comparable values for what `environment.redraw: view` would undo, each under a phrase that names it."""
    if scene.plan.recipe.environment.redraw == "scene":
        return {}
    values: dict[str, Any] = {"the world": _state_of_world(bpy.context.scene.world)}
    for name, obj in scene.remaining_props().items():
        values[f"the surface of `{name}`"] = len(obj.material_slots)  # it has none before the first view
    return values


def _state_of_world(world: Any) -> Any:
    if world is None or world.node_tree is None:
        return world
    tree = world.node_tree
    sockets = [socket for node in tree.nodes for socket in node.inputs if hasattr(socket, "default_value")]
    return world, len(tree.links), [np.array(socket.default_value).tolist() for socket in sockets]


def _object_ids() -> set[int]:
    return {obj.session_uid for obj in bpy.data.objects}


def _labelled_objects(scene: BuiltScene) -> dict[int, str]:
    """The names of the actors' objects, by id. A clip's target is a tree, with no index until it is shown."""
    is_clip = scene.plan.recipe.clip is not None
    return {
        obj.session_uid: obj.name for obj in bpy.data.objects if obj.pass_index or (is_clip and obj.parent)
    }


def _what_labels_rest_on(labelled: dict[int, str]) -> dict[str, Any]:
    """Comparable values, each under a phrase that names it."""
    bpy.context.view_layer.update()
    scene = bpy.context.scene
    render = scene.render
    values: dict[str, Any] = {
        "the image's size": (render.resolution_x, render.resolution_y, render.resolution_percentage),
        "motion blur": render.use_motion_blur,
    }
    if scene.camera:
        lens = scene.camera.data
        values["the camera's pose"] = world_matrix(scene.camera).tolist()
        values["the camera's lens"] = lens.type, lens.lens, lens.sensor_width, lens.shift_x, lens.shift_y
        values["depth of field"] = lens.dof.use_dof
    for obj in scene.objects:
        if name := labelled.get(obj.session_uid):
            values[f"the presence of `{name}`"] = obj.hide_render, obj.visible_camera, obj.is_holdout
            values[f"the pose of `{name}`"] = world_matrix(obj).tolist()
            values[f"the pass index of `{name}`"] = obj.pass_index
            if obj.type == "MESH":
                values[f"the shape of `{name}`"] = _shape_checksum(obj.data), len(obj.modifiers)
    return values


def _shape_checksum(mesh: Any) -> tuple[int, int]:
    coordinates = np.empty(3 * len(mesh.vertices), dtype=np.float32)
    mesh.vertices.foreach_get("co", coordinates)
    return zlib.crc32(coordinates.data), len(mesh.polygons)
