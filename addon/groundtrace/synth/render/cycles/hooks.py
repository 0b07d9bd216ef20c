"""Calls a user's functions on each scene and view. `render_check` then verifies what they have left."""

import random
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import blenderproc as bproc
import bpy
import numpy as np

from ....core.errors import InputError
from ...scene.rng import stream
from .render_settings import forget_scene
from .renderer import CyclesSettings

if TYPE_CHECKING:
    from .blender_scene import StagedObject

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
    """What a function adds is removed afterwards, so that a frame does not depend on those before."""

    def __init__(self, settings: CyclesSettings, compositor: Any) -> None:
        assert settings.hook
        self._settings = settings
        self._path = settings.hook.path
        self._compositor = compositor
        self._props: list[StagedObject] = []
        self._added_to_scene: set[int] = set()
        self._module = types.ModuleType(_MODULE_NAME)
        self._module.__file__ = self._path
        sys.modules[_MODULE_NAME] = self._module  # dataclasses look their module up there
        with self._failures_explained("loading it"):
            exec(compile(settings.hook.source, self._path, "exec"), vars(self._module))

    def on_scene(
        self, number: int, objects: list["StagedObject"], class_names: list[str | None], lamps: list[Any]
    ) -> None:
        instances = [bproc.types.MeshObject(staged.obj) for staged in objects if staged.source.identity]
        self._props = [staged for staged in objects if staged.source.role == "prop"]
        self._scene = HookScene(number, None, instances, class_names[: len(instances)], {}, bpy.context.scene)
        materials_before = [_state_of_materials(staged.obj) for staged in objects]
        world_before = _state_of_nodes(bpy.context.scene.world)
        # Under `redraw: view` these are the first view's alone.
        out_of_reach = [(lamp.users_collection[0], lamp) for lamp in lamps if self._settings.redraws]
        for collection, lamp in out_of_reach:
            collection.objects.unlink(lamp)
        self._added_to_scene = self._call("on_scene", None)
        for collection, lamp in out_of_reach:
            collection.objects.link(lamp)

        for staged, before in zip(objects, materials_before, strict=True):
            staged.keeps_materials = not staged.is_removed and _state_of_materials(staged.obj) != before
        changed = [f"the surface of `{prop.source.name}`" for prop in self._props if prop.keeps_materials]
        if _state_of_nodes(bpy.context.scene.world) != world_before:
            changed.append("the world")
        if changed and self._settings.redraws:
            cause = f"on_scene changed {changed[0]}, which each view samples again"
            remedy = "Change it in on_view, or set `environment.redraw: scene` in the recipe"
            raise InputError(self._path, cause, remedy)

    def end_scene(self) -> None:
        _remove_objects(self._added_to_scene)

    @contextmanager
    def on_view(self, view: int) -> Iterator[None]:
        added = self._call("on_view", view)
        yield
        _remove_objects(added)

    def _call(self, name: str, view: int | None) -> set[int]:
        """Returns the ids of the objects that the function has added."""
        function = getattr(self._module, name, None)
        if function is None:
            return set()
        rng = stream(self._settings.seed, self._scene.number, name, view or 0)
        # BlenderProc's samplers take their numbers from these two.
        random.seed(int(rng.integers(2**32)))
        np.random.seed(rng.integers(2**32))  # noqa: NPY002
        indices = {obj.session_uid: obj.pass_index for obj in bpy.data.objects}
        compositor_before = _state_of_tree(self._compositor)
        props = {
            prop.source.name: bproc.types.MeshObject(prop.obj) for prop in self._props if not prop.is_removed
        }
        with self._failures_explained(name):
            function(replace(self._scene, view=view, props=props), rng)
        if _state_of_tree(self._compositor) != compositor_before:
            cause = f"{name} changed the compositor, whose result cannot be verified against the labels"
            raise InputError(self._path, cause, "Use the recipe's `camera.response` and `render.denoise`")
        for obj in bpy.data.objects:
            if not indices.get(obj.session_uid):  # a copy of an instance must not share its label
                obj.pass_index = 0
        return {obj.session_uid for obj in bpy.data.objects} - indices.keys()

    @contextmanager
    def _failures_explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            calls = traceback.extract_tb(error.__traceback__)
            lines = [f"line {call.lineno}: " for call in calls if call.filename == self._path]
            cause = f"{''.join(lines[-1:])}{doing} raised {type(error).__name__}: {error}"
            raise InputError(self._path, cause, "Correct the hook") from error


def _remove_objects(ids: set[int]) -> None:
    if ids:
        forget_scene()
        bpy.data.batch_remove([obj for obj in bpy.data.objects if obj.session_uid in ids])


def _state_of_materials(obj: Any) -> list[Any]:
    return [_state_of_nodes(slot.material) for slot in obj.material_slots]


def _state_of_nodes(owner: Any) -> Any:
    """A value that changes when a material or a world does."""
    return owner and (owner.session_uid, owner.node_tree and _state_of_tree(owner.node_tree))


def _state_of_tree(tree: Any) -> Any:
    links = [(link.from_socket.as_pointer(), link.to_socket.as_pointer()) for link in tree.links]
    sockets = [socket for node in tree.nodes for socket in node.inputs if hasattr(socket, "default_value")]
    return links, [np.array(socket.default_value).tolist() for socket in sockets]
