"""Meshes into Blender, and out of it as they are rendered."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix
from mathutils.bvhtree import BVHTree
from numpy.typing import DTypeLike, NDArray

from ...core.color import to_srgb
from ...core.mesh import CREASE_DEG, Mesh
from ...core.poses import Floats, Ints
from ..scene.raycast import BvhMesh

GEOMETRY_TYPES = ("MESH", "CURVE", "SURFACE", "FONT", "META")

Textures = dict[Any, NDArray[np.uint8] | None]
"""The pixels of each of Blender's images."""


class BlenderBvhMesh(BvhMesh):
    """Casts its rays with Blender's own tree, where only Blender's packages can be counted on."""

    @cached_property
    def _tree(self) -> Any:
        return BVHTree.FromPolygons(self.mesh.vertices.tolist(), self.mesh.faces.tolist(), all_triangles=True)

    @cached_property
    def outer_points(self) -> Floats:
        return self.mesh.vertices

    def cast(self, origins: Floats, directions: Floats) -> tuple[Floats, Ints]:
        hits = [hit[2:] for hit in map(self._tree.ray_cast, origins.tolist(), directions.tolist())]
        faces, lengths = np.array([(-1, np.inf) if hit[0] is None else hit for hit in hits]).reshape(-1, 2).T
        return lengths / np.maximum(np.linalg.norm(directions, axis=1), 1e-30), faces.astype(int)


def _read(collection: Any, attribute: str, width: int, dtype: DTypeLike) -> NDArray[Any]:
    values = np.empty(len(collection) * width, dtype=dtype)
    collection.foreach_get(attribute, values)
    return values.reshape(-1, width) if width > 1 else values


def to_blender(name: str, mesh: Mesh, *, smooth: bool = True) -> Any:
    data = bpy.data.meshes.new(name)
    data.vertices.add(len(mesh.vertices))
    data.vertices.foreach_set("co", mesh.vertices.astype(np.float32).ravel())
    data.loops.add(mesh.faces.size)
    data.loops.foreach_set("vertex_index", mesh.faces.astype(np.int32).ravel())
    data.polygons.add(len(mesh.faces))
    data.polygons.foreach_set("loop_start", np.arange(0, mesh.faces.size, 3, dtype=np.int32))
    if mesh.colors is not None:
        rgba = np.column_stack([mesh.colors / 255, np.ones(len(mesh.colors))]).astype(np.float32)
        data.color_attributes.new("Color", "FLOAT_COLOR", "POINT").data.foreach_set(
            "color_srgb", rgba.ravel()
        )
    if mesh.uv is not None:
        data.uv_layers.new().data.foreach_set("uv", mesh.uv[mesh.faces].astype(np.float32).ravel())
    if mesh.face_materials is not None:
        data.polygons.foreach_set("material_index", mesh.face_materials.astype(np.int32))
    for _ in mesh.materials:
        data.materials.append(None)  # or validating would reset the indices
    data.update(calc_edges=True)
    if mesh.has_repeats:  # as scans do, and Blender cannot work with them
        data.validate()
    if mesh.normals is not None:
        data.normals_split_custom_set_from_vertices(mesh.normals.astype(np.float32))
    elif smooth:
        data.set_sharp_from_angle(angle=np.radians(CREASE_DEG))
    return data


def add_object(name: str, data: Any, world_from_object: Floats, collection: Any = None) -> Any:
    obj = bpy.data.objects.new(name, data)
    (collection or bpy.context.scene.collection).objects.link(obj)
    set_pose(obj, world_from_object)
    return obj


def set_pose(obj: Any, world_from_object: Floats) -> None:
    obj.rotation_mode = "QUATERNION"  # Euler angles lose precision near their poles
    obj.matrix_world = Matrix(world_from_object.tolist())


def world_matrix(obj: Any) -> Floats:
    return np.array(obj.matrix_world, dtype=float)


Setting = tuple[Any, str, Any]
"""What to set, on what, and the value."""


@contextmanager
def temporarily(settings: Iterable[Setting]) -> Iterator[None]:
    """Applies settings in order, and restores them in order: a file's format comes before its depth."""
    settings = list(settings)
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in settings]
    try:
        _apply(settings)
        yield
    finally:
        _apply(before)


def _apply(settings: list[Setting]) -> None:
    for owner, name, value in settings:
        if getattr(owner, name) != value:  # each assignment has Blender evaluate its owner again
            setattr(owner, name, value)


def render_time_shape(objects: Iterable[Any]) -> Iterator[Setting]:
    """Gives objects their rendered shape. Python sees only the viewport's, which may be coarser."""
    render = bpy.context.scene.render
    if render.use_simplify:
        yield render, "simplify_subdivision", render.simplify_subdivision_render
    for obj in objects:
        yield obj, "hide_viewport", False
        for modifier in obj.modifiers:
            yield modifier, "show_viewport", modifier.show_render
            for viewport, final in (("levels", "render_levels"), ("steps", "render_steps")):
                if hasattr(modifier, final):
                    yield modifier, viewport, getattr(modifier, final)


def vertex_positions(evaluated: Any) -> tuple[NDArray[np.float32], tuple[int, int]]:
    """An evaluated mesh's vertices, and how many faces and corners it has: a quick test for a change."""
    data = evaluated.to_mesh()
    try:
        return _read(data.vertices, "co", 3, np.float32), (len(data.polygons), len(data.loops))
    finally:
        evaluated.to_mesh_clear()


def from_blender(
    evaluated: Any, *, appearance: bool = False, textures: Textures | None = None
) -> Mesh | None:
    """An evaluated object's triangles in its own frame, split as Cycles splits them. None if it has none.

    With `appearance`, it has colours or a texture. `textures` keeps images that were read for later calls.
    """
    data = evaluated.to_mesh()
    try:
        if data is None or not len(data.loop_triangles):
            return None
        vertices = _read(data.vertices, "co", 3, np.float32).astype(float)
        mesh = Mesh(vertices, _read(data.loop_triangles, "vertices", 3, np.int32))
        if not appearance:
            return mesh
        materials = [slot.material for slot in evaluated.material_slots]
        return _with_appearance(mesh, data, materials, {} if textures is None else textures)
    finally:
        evaluated.to_mesh_clear()


def material_indices(evaluated: Any) -> NDArray[np.int32]:
    """The material slot of each triangle, in the order of `from_blender`."""
    return _read(evaluated.data.loop_triangles, "material_index", 1, np.int32)


def principled(material: Any) -> Any:
    nodes = material.node_tree.nodes if material and material.use_nodes else ()
    return next((node for node in nodes if node.type == "BSDF_PRINCIPLED"), None)


def _upstream(socket: Any, kinds: tuple[str, ...]) -> Any:
    """The nearest node of one of these kinds that feeds the socket."""
    nodes = [link.from_node for link in socket.links]
    for node in nodes:
        if node.type in kinds:
            return node
        nodes += [
            link.from_node for other in node.inputs for link in other.links if link.from_node not in nodes
        ]
    return None


def _pixels(image: Any) -> NDArray[np.uint8] | None:
    if image is None or not all(image.size):
        return None
    values = np.empty(len(image.pixels), dtype=np.float32)
    image.pixels.foreach_get(values)
    rgb = values.reshape(image.size[1], image.size[0], -1)[::-1, :, :3]
    return np.rint(255 * (to_srgb(rgb) if image.is_float else rgb)).astype(np.uint8)


def colors_at(texture: NDArray[np.uint8], uv: Floats) -> NDArray[np.uint8]:
    """The nearest texel of a repeating texture at each of (..., 2) coordinates."""
    height, width = texture.shape[:2]
    x = np.rint(uv[..., 0] % 1 * (width - 1)).astype(int)
    y = np.rint(uv[..., 1] % 1 * (height - 1)).astype(int)
    return texture[::-1][y, x]


def _with_appearance(mesh: Mesh, data: Any, materials: list[Any], textures: Textures) -> Mesh:
    """Keeps a texture that the whole mesh shares. Anything else becomes vertex colours."""
    loops = _read(data.loop_triangles, "loops", 3, np.int32)
    slots = _read(data.loop_triangles, "material_index", 1, np.int32)
    uv = _read(data.uv_layers.active.data, "uv", 2, np.float32)[loops] if data.uv_layers.active else None
    corner_colors = np.full((*loops.shape, 3), 0.8)
    if painted := next(iter(data.color_attributes), None):
        values = _read(painted.data, "color_srgb", 4, np.float32)[:, :3]
        corner_colors[:] = values[mesh.faces if painted.domain == "POINT" else loops]

    images = []
    for slot in np.unique(slots):
        shader = principled(materials[slot]) if slot < len(materials) else None
        node = _upstream(shader.inputs["Base Color"], ("TEX_IMAGE",)) if shader else None
        image = node.image.original if node and node.image and uv is not None else None
        if image not in textures:
            textures[image] = _pixels(image)
        texture = textures[image]
        images.append((None if texture is None else image, texture))
        if texture is not None and uv is not None:
            corner_colors[slots == slot] = colors_at(texture, uv[slots == slot]) / 255
        elif shader and not shader.inputs["Base Color"].is_linked:
            corner_colors[slots == slot] = to_srgb(shader.inputs["Base Color"].default_value[:3])

    if uv is not None and images[0][0] is not None and all(image == images[0][0] for image, _ in images):
        corners = np.column_stack([mesh.faces.ravel(), uv.reshape(-1, 2).view(np.int32)])
        _, first, faces = np.unique(corners, axis=0, return_index=True, return_inverse=True)
        vertices = mesh.vertices[mesh.faces.ravel()[first]]
        return Mesh(vertices, faces.reshape(-1, 3), uv=uv.reshape(-1, 2)[first], texture=images[0][1])
    colors = np.zeros((len(mesh.vertices), 3), dtype=np.uint8)
    colors[mesh.faces] = np.rint(255 * np.clip(corner_colors, 0, 1))
    return Mesh(mesh.vertices, mesh.faces, colors)
