"""Loading a recipe's models into Blender, once, as meshes that all their instances share."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from ....core.errors import InputError
from ....core.mesh import Mesh
from ....core.poses import Floats, pose
from ....io.mesh.model_files import keeps_materials, read_mesh
from ....models.stable_poses import StablePoses, stable_poses
from ...blender.importers import import_objects, model_from_blender
from ...blender.meshes import add_object, from_blender, to_blender, world_matrix
from ...blender.physics import Hull, convex_hull, hull_of_pieces
from ...recipe.assets import ModelSource
from ...recipe.schema import Material
from ...scene.raycast import BvhMesh
from .materials import dress_model, plain_material


@dataclass(frozen=True, eq=False)
class LoadedModel:
    source: ModelSource
    data: Any
    """Blender's mesh, in metres and in the file's axes."""
    shape: BvhMesh

    @cached_property
    def hull(self) -> Hull:
        return convex_hull(self.shape.mesh)

    @cached_property
    def concave_hull(self) -> Hull:
        return hull_of_pieces(self.shape.mesh, self.source.pieces)

    @cached_property
    def stable_poses(self) -> StablePoses:
        return stable_poses(self.shape.mesh.vertices)

    @cached_property
    def color(self) -> Floats | None:
        """The model's median colour, as sRGB from 0 to 1."""
        mesh = self.shape.mesh
        colors = mesh.colors if mesh.texture is None else mesh.texture.reshape(-1, 3)
        if colors is None:
            return None
        return np.median(colors, axis=0) / 255

    @property
    def up(self) -> Floats:
        return np.eye(3)["xyz".index(self.source.up)]


def load_template(source: ModelSource, material: Material) -> LoadedModel:
    path = Path(source.path)
    scale = np.diag(source.to_metres)
    if not keeps_materials(path):
        mesh = _welded(read_mesh(path, appearance=True)).stretched(scale)
        data = to_blender(source.name, replace(mesh, vertices=mesh.vertices + source.shift_m))
        data.materials.append(plain_material(source.name, mesh))
    else:
        data = _import_as_one_mesh(path, pose(scale, source.shift_m))
    data.use_fake_user = True

    probe = add_object(source.name, data, np.eye(4))
    rendered = from_blender(probe.evaluated_get(bpy.context.evaluated_depsgraph_get()), appearance=True)
    bpy.data.objects.remove(probe)
    if rendered is None:
        raise InputError(path, "Blender finds no faces in it", "Export it again")
    dress_model(data, material)
    return LoadedModel(source, data, BvhMesh(rendered))


def _welded(mesh: Mesh) -> Mesh:
    """STL repeats each vertex for every face, which would leave no surface smooth."""
    if mesh.colors is not None or mesh.uv is not None or len(mesh.vertices) < mesh.faces.size:
        return mesh
    vertices, index = np.unique(mesh.vertices, axis=0, return_inverse=True)
    return replace(mesh, vertices=vertices, faces=index.ravel()[mesh.faces])


def _import_as_one_mesh(path: Path, scale: Floats) -> Any:
    imported = import_objects(path)
    model_from_world = scale @ model_from_blender(path)
    graph, parts = bpy.context.evaluated_depsgraph_get(), []
    for evaluated in [obj.evaluated_get(graph) for obj in imported if obj.type == "MESH"]:
        data = bpy.data.meshes.new_from_object(evaluated, preserve_all_data_layers=True, depsgraph=graph)
        model_from_part = model_from_world @ world_matrix(evaluated)
        data.transform(Matrix(model_from_part.tolist()))
        if np.linalg.det(model_from_part) < 0:
            data.flip_normals()
        parts.append(data)
    bpy.data.batch_remove(imported)
    if not parts:
        raise InputError(path, "Blender finds no mesh in it", "Export it again")

    objects = [add_object("part", data, np.eye(4)) for data in parts]
    if len(objects) > 1:
        with bpy.context.temp_override(active_object=objects[0], selected_editable_objects=objects):
            bpy.ops.object.join()
    bpy.data.objects.remove(objects[0])
    return parts[0]
