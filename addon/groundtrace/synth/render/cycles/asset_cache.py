"""Blender's meshes, materials and images for the keys of a Scene. They are kept from scene to scene."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray

from ....core.mesh import Mesh
from ...blender.mesh_conversion import to_blender
from ...scene.scene import Hdri, Look, Material, SceneObject, Texture
from .shaders import ShaderKind, make_shader


@dataclass
class _KeptMesh:
    mesh: Mesh
    bare: Any = None
    """Blender's mesh without shaders, to make copies of."""
    by_shader: dict[ShaderKind, Any] = field(default_factory=dict)
    """Cycles shares a mesh among objects only if the materials belong to the mesh: one copy for each kind."""


class AssetCache:
    def __init__(self) -> None:
        self._meshes: dict[str, _KeptMesh] = {}
        self._arrays: dict[str, NDArray[Any]] = {}
        self._images: dict[tuple[str | int, bool], Any] = {}
        self._shaders: dict[tuple[Any, ...], Any] = {}

    def receive_mesh(self, obj: SceneObject) -> None:
        if len(obj.mesh.faces):
            self._meshes[obj.mesh_key] = _KeptMesh(obj.mesh)

    def receive_textures(self, look: Look) -> None:
        for projection in (material.projection for material in look.materials if material.projection):
            for texture in (projection.color, projection.roughness, projection.normal):
                if texture and len(texture.pixels):
                    self._arrays[texture.key] = texture.pixels

    def has_glass(self, mesh_key: str) -> bool:
        return any(material.transmission for material in self._meshes[mesh_key].mesh.materials)

    def shared_mesh(
        self, mesh_key: str, material: Material, kind: ShaderKind, in_use: Collection[tuple[str, ShaderKind]]
    ) -> Any:
        """Blender's mesh with shaders of this kind. A copy whose kind is not `in_use` gets new shaders."""
        by_shader = self._meshes[mesh_key].by_shader
        if kind not in by_shader:
            spare = next((other for other in by_shader if (mesh_key, other) not in in_use), None)
            by_shader[kind] = self.new_mesh(mesh_key) if spare is None else by_shader.pop(spare)
            self.assign_material(by_shader[kind], mesh_key, material, kind)
        return by_shader[kind]

    def new_mesh(self, mesh_key: str) -> Any:
        kept = self._meshes[mesh_key]
        if kept.bare is None:
            kept.bare = to_blender("mesh", kept.mesh)
        return kept.bare.copy()

    def assign_material(self, data: Any, mesh_key: str, material: Material, kind: ShaderKind) -> None:
        mesh = self._meshes[mesh_key].mesh
        has_colors = mesh.colors is not None
        is_plain = not mesh.materials and mesh.texture is None  # all such meshes share their shaders
        for slot, (base, _) in enumerate(mesh.material_groups()):
            key = (None if is_plain else mesh_key, slot, has_colors, kind)
            if key not in self._shaders:
                self._shaders[key] = make_shader(base, has_colors, material, kind, self._image)
            if slot < len(data.materials):
                data.materials[slot] = self._shaders[key]
            else:
                data.materials.append(self._shaders[key])
        if material.projection and material.projection.normal and "box" not in data.uv_layers:
            _add_box_uv(data)

    def hdri(self, hdri: Hdri) -> Any:
        if (hdri.key, False) not in self._images:
            self._images[hdri.key, False] = _new_image(hdri.radiance, float_buffer=True)
        return self._images[hdri.key, False]

    def _image(self, source: Texture | NDArray[np.uint8], is_color: bool) -> Any:
        pixels = self._arrays[source.key] if isinstance(source, Texture) else source
        key = id(pixels), is_color  # the array is kept, here or by its mesh
        if key not in self._images:
            self._images[key] = _new_image(np.atleast_3d(pixels) / np.float32(255), is_data=not is_color)
        return self._images[key]


def _new_image(values: NDArray[Any], **settings: bool) -> Any:
    height, width = values.shape[:2]
    image = bpy.data.images.new("texture", width, height, **settings)
    opaque = np.ones((height, width, 4), dtype=np.float32)
    opaque[..., :3] = values[::-1]
    image.pixels.foreach_set(opaque.ravel())
    return image


def _add_box_uv(data: Any) -> None:
    """A normal map needs a UV map to tell it which way the texture runs: that of `BoxProjection`."""
    points = np.empty((len(data.vertices), 3), dtype=np.float32)
    data.vertices.foreach_get("co", points.ravel())
    faces = np.empty((len(data.polygons), 3), dtype=np.int32)
    data.loops.foreach_get("vertex_index", faces.ravel())
    normals = Mesh(points, faces).area_vectors
    side = np.abs(normals).argmax(axis=1)
    uv = np.take_along_axis(points[faces], np.array([[1, 2], [0, 2], [1, 0]])[side, None], axis=2)
    uv[..., 0] *= np.sign(normals * (1, -1, -1))[np.arange(len(side)), side, None]
    data.uv_layers.new(name="box").data.foreach_set("uv", uv.ravel())
