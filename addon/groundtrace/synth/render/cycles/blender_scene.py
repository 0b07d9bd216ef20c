"""Blender's end of the Cycles renderer: it mirrors a Scene in Blender's objects, and renders its views."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
import numpy as np

from ....core.poses import OPENGL_FROM_OPENCV, look_at
from ...blender.mesh_conversion import add_object, set_pose
from ...blender.temporary_settings import pinned
from ...capture.render_passes import has_gaps_in_passes
from ...scene.scene import Light, Look, Material, Scene, SceneObject, View, World
from ...scene.simulation import SceneryFile
from .asset_cache import AssetCache
from .clip_target import AnimatedTarget
from .render_settings import RenderOutput, aim, configure, forget_scene, set_bounces
from .renderer import CyclesSettings, RenderAnswer, RenderRequest
from .scenery import load_scenery
from .shaders import ShaderKind, add_node, connect, set_properties

if TYPE_CHECKING:
    from .hooks import HookRunner

_LIGHT_MAP_PX = 128
"""Enough for an HDRI without peaks. Cycles' own choice takes as long as a whole fast image."""


@dataclass
class StagedObject:
    source: SceneObject
    obj: Any = None
    """Blender's object. It is made with its first look."""
    kind: ShaderKind | None = None
    keeps_materials: bool = False
    """Whether a hook has changed them, which lasts."""

    @property
    def is_removed(self) -> bool:
        """A hook may remove scenery. Blender then refuses every use of the object."""
        try:
            return self.obj is not None and not self.obj.users
        except ReferenceError:
            return True


class Stage:
    """Takes over the open scene, which must be empty."""

    def __init__(self, settings: CyclesSettings, folder: Path) -> None:
        self._settings = settings
        configure(settings)
        self._output = RenderOutput(folder, settings.tone_map)
        self.scenery = SceneryFile([], False)
        self._scenery_world = None
        if settings.scenery_file:
            self.scenery, self._scenery_world = load_scenery(settings.scenery_file)
        self.target = AnimatedTarget(settings.animation) if settings.animation else None
        self._hook: HookRunner | None = None
        if settings.hook:
            from . import hooks  # which needs BlenderProc

            self._hook = hooks.HookRunner(settings, self._output.compositor)
        self._assets = AssetCache()
        self._objects: dict[int, StagedObject] = {}
        self._lamps: list[Any] = []
        self._lighting: list[Any] = []
        self._has_glass: bool | None = None
        self._collection = bpy.data.collections.new("scene")
        bpy.context.scene.collection.children.link(self._collection)

    def render(self, request: RenderRequest) -> RenderAnswer:
        view = request.view
        if request.scene:
            self._open_scene(request.scene, request.forget_assets)
        if request.is_new_look:
            self._assets.receive_textures(view.look)
            self._assign_materials(view.look)
            self._set_lighting(view.look)
        if request.scene and self._hook:
            instances = [staged for index, staged in self._objects.items() if index not in view.moved]
            self._hook.on_scene(request.scene.number, instances, request.class_names, self._lamps)
        self._move(view)
        aim(view.picture_camera, view.world_from_camera)
        if self._hook is None:
            return self._render_view(view)
        with self._hook.on_view(view.number):
            return self._render_view(view)

    def _clear(self) -> None:
        """Removes the last scene's objects."""
        # Otherwise the picture would depend on the order in which Cycles has met meshes and shaders.
        forget_scene()
        if self._hook:
            self._hook.end_scene()
        _remove([staged.obj for staged in self._objects.values()])
        self._objects = {}

    def _open_scene(self, scene: Scene, forget_assets: bool) -> None:
        self._clear()
        if forget_assets:
            self._assets = AssetCache()
            _remove(self._lighting)
            bpy.data.orphans_purge(do_recursive=True)
        for index, source in enumerate(scene.objects):
            if source.animation is None:
                self._assets.receive_mesh(source)
                self._objects[index] = StagedObject(source)

    def _assign_materials(self, look: Look) -> None:
        present = {index: staged for index, staged in self._objects.items() if not staged.is_removed}
        kinds = {
            index: ShaderKind.of(staged.source, look.materials[index]) for index, staged in present.items()
        }
        in_use = {(present[index].source.mesh_key, kind) for index, kind in kinds.items()}
        for index, staged in present.items():
            material = look.materials[index]
            if self._hook:
                self._assign_own_material(staged, material, kinds[index])
            elif kinds[index] != staged.kind:
                data = self._assets.shared_mesh(staged.source.mesh_key, material, kinds[index], in_use)
                staged.obj = staged.obj or self._add(staged.source, data)
                staged.obj.data = data
            staged.kind = kinds[index]
            set_properties(staged.obj, material)

        has_glass = any(material.transmission for material in look.materials)
        has_glass |= any(self._assets.has_glass(key) for key, _ in in_use)
        if has_glass != self._has_glass:  # otherwise what a hook has set stays
            self._has_glass = has_glass
            set_bounces(self._settings.bounces, has_glass or self._has_foreign_materials)

    @property
    def _has_foreign_materials(self) -> bool:
        return bool(self._hook or self._settings.scenery_file or self.target)

    def _assign_own_material(self, staged: StagedObject, material: Material, kind: ShaderKind) -> None:
        """A hook gets objects with meshes of their own, and instances and props with their own materials."""
        source = staged.source
        staged.obj = staged.obj or self._add(source, self._assets.new_mesh(source.mesh_key))
        if source.role == "prop" or (kind != staged.kind and not staged.keeps_materials):
            data = staged.obj.data
            self._assets.assign_material(data, source.mesh_key, material, kind)
            for slot, shared in enumerate(data.materials if source.role != "clutter" else ()):
                data.materials[slot] = shared and shared.copy()

    def _add(self, source: SceneObject, data: Any) -> Any:
        obj = add_object(source.name, data, source.world_from_model, self._collection)
        obj.pass_index = source.identity
        return obj

    def _move(self, view: View) -> None:
        for index, moved in view.moved.items():
            if self.target and moved.animation:
                self.target.show(view.time_s, moved.world_from_model, moved.identity)
            else:
                set_pose(self._objects[index].obj, moved.world_from_model)

    def _set_lighting(self, look: Look) -> None:
        _remove(self._lighting)
        self._lamps = [_add_lamp(light, self._collection) for light in look.lights]
        self._lighting = [*self._lamps, *(lamp.data for lamp in self._lamps)]
        world = self._scenery_world
        if look.world:
            world = _new_world(look.world, self._assets)
            self._lighting.append(world)
        bpy.context.scene.world = world

    def _render_view(self, view: View) -> RenderAnswer:
        cycles = bpy.context.scene.cycles
        cycles.seed = view.seed
        has_gaps = self._has_foreign_materials and has_gaps_in_passes()
        before_s = self._output.render_s
        light, passes = self._output.render(has_gaps)
        label_passes = passes
        if view.camera.lens:
            # Depth and identity need one ray a pixel, so a finer image of them costs little.
            aim(view.label_camera, view.world_from_camera)
            with pinned(
                [(cycles, "samples", 1), (cycles, "max_bounces", 0), (cycles, "use_denoising", False)]
            ):
                _, label_passes = self._output.render(has_gaps)
        return RenderAnswer(light, passes, label_passes, self._output.render_s - before_s)


def _remove(blocks: list[Any]) -> None:
    """Removes those of these data-blocks that a hook has left, and empties the list."""
    remaining = []
    for block in filter(None, blocks):
        try:
            block.name  # noqa: B018
        except ReferenceError:
            continue
        remaining.append(block)
    bpy.data.batch_remove(remaining)
    blocks.clear()


def _add_lamp(light: Light, collection: Any) -> Any:
    lamp = bpy.data.lights.new(light.type, light.type.upper())
    lamp.energy = light.strength
    lamp.color = light.color
    if light.type == "sun":
        lamp.angle = light.angle_rad
    elif light.type == "area":
        lamp.size = light.size_m
    else:
        lamp.shadow_soft_size = light.size_m / 2
    world_from_lamp = look_at(np.array(light.position), np.array(light.target)) @ OPENGL_FROM_OPENCV
    obj = add_object(light.type, lamp, world_from_lamp, collection)
    obj.visible_camera = False
    return obj


def _new_world(source: World, assets: AssetCache) -> Any:
    world = bpy.data.worlds.new("World")
    world.use_nodes = True
    tree = world.node_tree
    background = next(node for node in tree.nodes if node.type == "BACKGROUND")
    background.inputs["Strength"].default_value = source.strength
    color = source.color
    if source.hdri:
        outwards = add_node(tree, "TexCoord").outputs["Generated"]
        turned = add_node(
            tree, "Mapping", {"Vector": outwards, "Rotation": (0, 0, np.radians(source.turn_deg))}
        )
        image = assets.hdri(source.hdri)
        color = add_node(tree, "TexEnvironment", {"Vector": turned.outputs[0]}, image=image).outputs[0]
        if source.hdri.is_levelled:
            world.cycles.sampling_method = "MANUAL"
            world.cycles.sample_map_resolution = _LIGHT_MAP_PX
    connect(tree, color, background.inputs["Color"])
    return world
