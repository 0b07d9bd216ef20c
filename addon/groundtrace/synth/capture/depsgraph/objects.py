"""The objects and instances in a final render's dependency graph, and joining them into models.

Python is normally shown the viewport's graph, which has other objects, other modifiers and coarser levels.
Only a render engine is handed the render's. So a stand-in engine, which renders nothing, asks for it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import bpy
import numpy as np
from numpy.typing import NDArray

from ....core.mesh import Mesh
from ....core.poses import Floats, transform
from ...blender.mesh_conversion import Textures, colors_at, from_blender, vertex_positions
from ...blender.temporary_settings import compositor_links_kept, pictured_layer, pinned
from .materials import Effect, effects_of, is_only_volume

Read = TypeVar("Read")

_ENGINE_NAME = "GROUNDTRACE_READER"

# Curves, text and metaballs are not among these: the graph lists the mesh of each as an instance.
_EFFECT_OF_TYPE = {
    "MESH": Effect.NONE,
    "CURVES": Effect.STRANDS,
    "POINTCLOUD": Effect.STRANDS,
    "VOLUME": Effect.VOLUME,
}

# Blender's matrices are float32, so a rigid object's vertices wander by about this share of its size.
_SAME_SHAPE_SHARE = 2e-5


def read_each_frame(frames: Iterable[int], read: Callable[[int, Any], Read]) -> list[Read]:
    """Calls `read(frame, graph)` for each frame of the current scene's picture, and lists the results.

    The graph is freed afterwards, so a result must not refer to evaluated data.
    """
    scene = bpy.context.scene
    layer = pictured_layer()
    results: list[Read] = []
    failures: list[BaseException] = []

    class GraphReader(bpy.types.RenderEngine):  # type: ignore[misc]
        bl_idname = _ENGINE_NAME
        bl_label = "groundtrace"

        def render(self, graph: Any) -> None:
            if graph.view_layer.name != layer.name:
                return
            try:
                for frame in frames:
                    self.frame_set(frame, 0.0)
                    results.append(read(frame, graph))
            except BaseException as error:  # Blender would print it and carry on
                failures.append(error)

    settings = [
        (scene.render, "engine", _ENGINE_NAME),
        (scene.render, "use_compositing", False),
        (scene.render, "use_sequencer", False),
        (scene.render, "use_freestyle", False),
        (layer, "use", True),
    ]
    shown_frame = scene.frame_current
    bpy.utils.register_class(GraphReader)
    try:
        with compositor_links_kept(scene), pinned(settings):
            bpy.ops.render.render(layer=layer.name)
    finally:
        bpy.utils.unregister_class(GraphReader)
        scene.frame_set(shown_frame)
    if failures:
        raise failures[0]
    return results


@dataclass(frozen=True)
class EvaluatedObject:
    """One object, or one instance, in one frame."""

    owner: Any
    """The scene's object that it belongs to: for an instance, the one that makes it."""
    source: Any
    """The object whose pass index Cycles gives it: for an instance, the one that is copied."""
    has_faces: bool
    """False for hair, points and fog."""
    mesh: Mesh | None
    """In the part's own frame. None if it has no faces, or was not asked for."""
    world_from_part: Floats
    is_in_picture: bool
    """False if it only casts shadows, shows in reflections, or is a holdout."""
    effects: Effect


_Known = list[tuple[NDArray[np.float32], Mesh | None]]


class ObjectReader:
    """Lists the parts of one frame after another. A shape that did not change stays the same `Mesh`.

    `is_wanted(owner)` says whose meshes are read, and `is_painted(owner)` whose with colours or texture.
    """

    def __init__(self, is_wanted: Callable[[Any], bool], is_painted: Callable[[Any], bool]) -> None:
        self._is_wanted = is_wanted
        self._is_painted = is_painted
        self._textures: Textures = {}
        self._earlier: dict[tuple[Any, ...], _Known] = {}
        self._current: dict[tuple[Any, ...], _Known] = {}
        self._by_address: dict[tuple[Any, ...], Mesh | None] = {}
        self._effects: dict[Any, Effect] = {}

    def read(self, graph: Any) -> list[EvaluatedObject]:
        """The parts of a graph that `read_each_frame` gave."""
        self._earlier = self._current
        self._current = {}
        self._by_address = {}
        self._effects = {}
        layer = graph.view_layer
        return [part for instance in graph.object_instances for part in self._parts_of(instance, layer)]

    def _parts_of(self, instance: Any, layer: Any) -> Iterator[EvaluatedObject]:
        obj = instance.object
        if obj.type not in _EFFECT_OF_TYPE:
            return
        world_from_part = np.array(instance.matrix_world, dtype=float)
        if not _has_area(world_from_part):
            return
        maker = instance.parent if instance.is_instance else obj
        owner = maker.original
        is_holdout = maker.is_holdout or owner.holdout_get(view_layer=layer)
        meets_camera_rays = obj.visible_camera and maker.visible_camera
        is_in_picture = meets_camera_rays and not is_holdout and not owner.indirect_only_get(view_layer=layer)

        if instance.show_particles and _has_hair(obj):
            yield EvaluatedObject(
                owner, obj.original, False, None, world_from_part, is_in_picture, Effect.STRANDS
            )
        if not instance.show_self:
            return
        materials = [slot.material for slot in obj.material_slots]
        if layer.material_override:
            materials = [layer.material_override]
        effects = _EFFECT_OF_TYPE[obj.type]
        for material in materials:
            effects |= self._effects_of(material)
        if is_holdout:
            effects |= Effect.HOLDOUT
        if instance.particle_system and instance.particle_system.settings.emit_from != "VERT":
            effects |= Effect.RESCATTERED
        is_fog = Effect.VOLUME in effects and all(map(is_only_volume, materials))
        has_faces = obj.type == "MESH" and not is_fog and len(obj.data.polygons) > 0
        mesh = None
        if has_faces and self._is_wanted(owner):
            mesh = self._mesh_of(obj, self._is_painted(owner))
        yield EvaluatedObject(owner, obj.original, has_faces, mesh, world_from_part, is_in_picture, effects)

    def _effects_of(self, material: Any) -> Effect:
        if material not in self._effects:
            self._effects[material] = effects_of(material)
        return self._effects[material]

    def _mesh_of(self, obj: Any, is_painted: bool) -> Mesh | None:
        """Instances share their data, so each address is looked at once in a frame."""
        address = obj.data.as_pointer(), obj.original, is_painted
        if address not in self._by_address:
            self._by_address[address] = self._read_unless_unchanged(obj, is_painted)
        return self._by_address[address]

    def _read_unless_unchanged(self, obj: Any, is_painted: bool) -> Mesh | None:
        positions, counts = vertex_positions(obj)
        key = obj.original, counts, is_painted
        for known, mesh in self._earlier.get(key, ()):  # noqa: B007
            if np.array_equal(known, positions):
                break
        else:
            mesh = from_blender(obj, appearance=is_painted, textures=self._textures)
        self._current.setdefault(key, []).append((positions, mesh))
        return mesh


def _has_area(world_from_part: Floats) -> bool:
    """False at a scale of zero, which is a common way to hide something."""
    return np.count_nonzero(world_from_part[:3, :3].any(axis=0)) >= 2


def _has_hair(obj: Any) -> bool:
    systems = [m.particle_system for m in obj.modifiers if m.type == "PARTICLE_SYSTEM" and m.show_render]
    return any(s.settings.type == "HAIR" and s.settings.render_type == "PATH" for s in systems)


class ModelAssembler:
    """Builds one target's model in one frame after another, and keeps it while the shape stays."""

    def __init__(self) -> None:
        self._model: Mesh | None = None
        self._meshes: list[Mesh] = []
        self._corners = np.empty((0, 8, 3))

    def assemble(self, parts: Sequence[EvaluatedObject], world_from_model: Floats) -> Mesh | None:
        """The parts' triangles in the model's frame, or None if they have none."""
        model_from_world = np.linalg.inv(world_from_model)
        placed = [(part.mesh, model_from_world @ part.world_from_part) for part in parts if part.mesh]
        if not placed:
            return None
        meshes = [mesh for mesh, _ in placed]
        corners = np.array([transform(model_from_part, mesh.corners) for mesh, model_from_part in placed])
        if meshes == self._meshes and self._are_close(corners, self._corners):
            return self._model
        self._meshes = meshes
        self._corners = corners
        # An armature moves a rigid link by moving its vertices, which leaves the model as it was.
        model = _joined([_moved(mesh, model_from_part) for mesh, model_from_part in placed])
        if self._model is None or not self._are_close(model.vertices, self._model.vertices):
            self._model = model
        return self._model

    def _are_close(self, points: Floats, others: Floats) -> bool:
        if self._model is None or points.shape != others.shape:
            return False
        return bool(np.abs(points - others).max() < _SAME_SHAPE_SHARE * self._model.diagonal)


def _moved(mesh: Mesh, model_from_part: Floats) -> Mesh:
    stretched = mesh.stretched(model_from_part[:3, :3])
    return replace(stretched, vertices=stretched.vertices + model_from_part[:3, 3])


def _joined(meshes: list[Mesh]) -> Mesh:
    """Keeps a texture that all share. Anything else becomes vertex colours."""
    if len(meshes) == 1:
        return meshes[0]
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    firsts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    faces = np.concatenate([mesh.faces + first for mesh, first in zip(meshes, firsts, strict=True)])
    texture = meshes[0].texture
    if texture is not None and all(mesh.texture is texture for mesh in meshes):
        uv = np.concatenate([mesh.uv for mesh in meshes if mesh.uv is not None])
        return Mesh(vertices, faces, uv=uv, texture=texture)
    colors = []
    for mesh in meshes:
        if mesh.texture is not None and mesh.uv is not None:
            colors.append(colors_at(mesh.texture, mesh.uv))
        elif mesh.colors is not None:
            colors.append(mesh.colors)
    return Mesh(vertices, faces, np.concatenate(colors))
