"""A clip's target from a glTF file: its objects in Blender, and its surface at any moment."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ....core.mesh import Mesh
from ....core.poses import Floats, pose, transform
from ....datasets.dump.clip_surface import TargetSurface
from ...blender.importers import GLTF_FROM_BLENDER, import_objects
from ...blender.mesh_conversion import add_object, from_blender, material_indices, set_pose, world_matrix
from ...scene.scene import AnimatedFile

_MOMENTS_COMPARED = 24


class AnimatedTarget:
    """A glTF file keeps its objects, bones and first animation, which plays in a loop."""

    def __init__(self, file: AnimatedFile) -> None:
        self._root = add_object("target", None, np.eye(4))
        objects = import_objects(Path(file.path))
        model_from_import = pose(np.diag(file.to_metres)) @ GLTF_FROM_BLENDER
        axes = add_object("axes", None, model_from_import)
        axes.parent = self._root
        for obj in objects:
            obj.parent = obj.parent or axes
        self._meshes = [obj for obj in objects if obj.type == "MESH" and obj.data.polygons]
        animated = [*objects, *(obj.data.shape_keys for obj in self._meshes if obj.data.shape_keys)]
        actions = [
            owner.animation_data.action
            for owner in animated
            if owner.animation_data and owner.animation_data.action
        ]
        self._loop_frames = max((action.frame_range[1] for action in actions), default=0.0)

        self.surface = self._read_surface()
        moments = np.linspace(
            0, self._loop_frames / bpy.context.scene.render.fps, _MOMENTS_COMPARED if actions else 0
        )
        still = 1e-6 * np.linalg.norm(np.ptp(self.surface.vertices, axis=0))
        self.deforms = any(
            np.abs(self.vertices_at(seconds) - self.surface.vertices).max() > still for seconds in moments
        )

    def show(self, seconds: float, world_from_model: Floats, pass_index: int = 0) -> None:
        set_pose(self._root, world_from_model)
        for obj in self._meshes:
            obj.pass_index = pass_index
        frame = seconds * bpy.context.scene.render.fps
        frame %= self._loop_frames or np.inf
        bpy.context.scene.frame_set(int(frame), subframe=frame % 1)

    def _components(self, seconds: float) -> list[tuple[Any, Mesh]]:
        self.show(seconds, np.eye(4))
        graph = bpy.context.evaluated_depsgraph_get()
        components = []
        for evaluated in (obj.evaluated_get(graph) for obj in self._meshes):
            mesh = from_blender(evaluated)
            assert mesh
            components.append(
                (evaluated, Mesh(transform(world_matrix(evaluated), mesh.vertices), mesh.faces))
            )
        return components

    def vertices_at(self, seconds: float) -> Floats:
        """In the model's frame, as Blender evaluates them."""
        return np.concatenate([mesh.vertices for _, mesh in self._components(seconds)])

    def _read_surface(self) -> TargetSurface:
        components = self._components(0)
        faces = []
        face_part = []
        part_names: list[str] = []
        start = 0
        for obj, mesh in components:
            faces.append(mesh.faces + start)
            face_part.append(material_indices(obj) + len(part_names))
            materials = [slot.material for slot in obj.material_slots] or [None]
            part_names += [
                f"{_plain(obj)}/{_plain(material) if material else 'default'}" for material in materials
            ]
            start += len(mesh.vertices)
        return TargetSurface(
            vertices=np.concatenate([mesh.vertices for _, mesh in components]),
            faces=np.concatenate(faces),
            face_component=np.repeat(np.arange(len(faces)), [len(part) for part in faces]),
            face_part=np.concatenate(face_part),
            component_names=np.array([_plain(obj) for obj in self._meshes]),
            component_mesh_names=np.array([_plain(obj.data) for obj in self._meshes]),
            component_skinned=np.array(
                [any(m.type == "ARMATURE" for m in obj.modifiers) for obj in self._meshes]
            ),
            part_names=np.array(
                [name if part_names.count(name) == 1 else f"{name}#{k}" for k, name in enumerate(part_names)]
            ),
        )


def _plain(block: Any) -> str:
    """Without the `.001` that Blender adds to a name which is taken."""
    stem, _, number = block.name.rpartition(".")
    return stem if stem and number.isdecimal() else block.name
