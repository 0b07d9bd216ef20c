"""Loading a recipe's models into Blender, once, as meshes that all their instances share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ....core.errors import InputError
from ....core.poses import Floats, pose
from ....io.mesh.model_files import read_mesh
from ....models.stable_poses import StablePoses, stable_poses
from ...blender.meshes import add_object, from_blender, to_blender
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
    mesh = read_mesh(path, appearance=True).transformed(pose(scale, source.shift_m))
    data = to_blender(source.name, mesh)
    data.materials.append(plain_material(source.name, mesh))
    data.use_fake_user = True

    probe = add_object(source.name, data, np.eye(4))
    rendered = from_blender(probe.evaluated_get(bpy.context.evaluated_depsgraph_get()), appearance=True)
    bpy.data.objects.remove(probe)
    if rendered is None:
        raise InputError(path, "Blender finds no faces in it", "Export it again")
    dress_model(data, material)
    return LoadedModel(source, data, BvhMesh(rendered))
