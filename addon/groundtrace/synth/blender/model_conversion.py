"""What Blender imports from a model file, as plain meshes and materials.

An input of a shader that is a number, an image or the vertex colours is copied. Any other is baked.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ...core.color import to_srgb
from ...core.errors import InputError, SetupError
from ...core.material import Material, Pixels, scaled_normal_map
from ...core.mesh import Mesh, concatenate
from ...io.mesh.parts import Part
from .importers import import_objects
from .mesh_conversion import GEOMETRY_TYPES, add_object

# The socket of each value of a Material, and what a shader without such a socket stands for.
_SHADERS: dict[str, dict[str, Any]] = {
    "BSDF_PRINCIPLED": {
        "base_color": "Base Color",
        "metallic": "Metallic",
        "roughness": "Roughness",
        "specular": "Specular IOR Level",
        "emission": "Emission Color",
        "alpha": "Alpha",
        "transmission": "Transmission Weight",
        "ior": "IOR",
        "normal": "Normal",
    },
    "BSDF_DIFFUSE": {"base_color": "Color", "normal": "Normal", "specular": 0.0, "roughness": 1.0},
    "BSDF_GLOSSY": {"base_color": "Color", "roughness": "Roughness", "normal": "Normal", "metallic": 1.0},
    "BSDF_GLASS": {"base_color": "Color", "roughness": "Roughness", "ior": "IOR", "transmission": 1.0},
    "EMISSION": {"emission": "Color", "base_color": (0.0, 0.0, 0.0), "specular": 0.0},
}
_COLORS = ("base_color", "emission")
_WITHOUT_TEXTURE = ("specular", "transmission", "ior")
_BAKED_SIDE_PX = 1024
_BAKED_UV = "groundtrace baked"


class _NeedsBakingError(Exception):
    """An input is computed by nodes."""


def convert_model(path: Path) -> tuple[list[Part], list[Path]]:
    """One part for each surface that the file renders, instances included; and the files that it links to."""
    linked = _usd_files(path) if path.suffix.lower().startswith(".usd") else []
    owners = set(import_objects(path))
    for library in bpy.data.libraries:
        linked.append(Path(bpy.path.abspath(library.filepath)))
        if not linked[-1].is_file():
            raise InputError(path, f"it needs {linked[-1].name}, which does not exist", "Restore that file")
    surfaces: dict[tuple[Any, ...], Any] = {}
    instances = []
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        owner = (instance.parent or instance.object).original
        # Blender lists a curve twice: as itself, and as an instance of the mesh that it evaluates to.
        is_surface = instance.object.type == "MESH" and owner.type in (*GEOMETRY_TYPES, "EMPTY", "POINTCLOUD")
        if is_surface and owner in owners and not owner.hide_render and instance.show_self:
            materials = [slot.material and slot.material.original for slot in instance.object.material_slots]
            key = (instance.object.data.as_pointer(), *materials)
            if key not in surfaces:
                surfaces[key] = bpy.data.meshes.new_from_object(instance.object), materials
            instances.append((owner.name, key, np.array(instance.matrix_world, dtype=float)))
    converter = _Converter(path)
    meshes = {key: converter.mesh(*surface) for key, surface in surfaces.items() if surface[0].polygons}
    images = (Path(bpy.path.abspath(image.filepath, library=image.library)) for image in bpy.data.images)
    parts = [Part(name, meshes[key], matrix) for name, key, matrix in instances if key in meshes]
    return parts, [file for file in (*linked, *images) if file.is_file()]


def _usd_files(path: Path) -> list[Path]:
    """Blender would import the rest of a stage that lacks a layer."""
    try:
        from pxr import UsdUtils
    except ImportError:
        raise SetupError(path, "reading USD needs usd-core", "Run `pip install usd-core`") from None
    layers, _, unresolved = UsdUtils.ComputeAllDependencies(str(path))
    for name in unresolved:
        if Path(name.rstrip("]")).suffix.lower().startswith((".usd", ".abc")):
            raise InputError(path, f"it needs {name}, which does not exist", "Put that beside this file")
    return [Path(layer.realPath) for layer in layers]


def _array(collection: Any, attribute: str, width: int, dtype: type = np.float32) -> Any:
    values: Any = np.empty(len(collection) * width, dtype=dtype)
    collection.foreach_get(attribute, values)
    return values.reshape(-1, width)


def _source(socket: Any) -> tuple[Any, Any]:
    """The node that feeds a socket, and its output. None twice if there is none."""
    for link in socket.links:
        if link.from_node.type == "REROUTE":
            return _source(link.from_node.inputs[0])
        if not link.is_muted:
            return link.from_node, link.from_socket
    return None, None


def _to_bytes(values: Any) -> Pixels:
    return np.rint(255 * np.clip(values, 0, 1)).astype(np.uint8)


class _Converter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._copies: dict[Any, tuple[Material, Any, str | None]] = {}

    def mesh(self, data: Any, materials: list[Any]) -> Mesh:
        slots = _array(data.loop_triangles, "material_index", 1, np.int32)[:, 0]
        loops = _array(data.loop_triangles, "loops", 3, np.int32)
        points = _array(data.vertices, "co", 3).astype(float)
        point_of_loop = _array(data.loops, "vertex_index", 1, np.int32)[:, 0]
        normals = _array(data.corner_normals, "vector", 3)
        meshes = []
        for slot in np.unique(slots):
            own = loops[slots == slot].ravel()
            original = materials[slot] if slot < len(materials) else None
            material = uv = None
            color_name: str | None = ""
            if original:
                try:
                    if original not in self._copies:
                        self._copies[original] = self._copied(original)
                    material, placement, color_name = self._copies[original]
                    uv = None if placement is None else self._uv(data, *placement)[own]
                except _NeedsBakingError:
                    color_name = None
                    material, uv = self._baked(data, slot, original)
            colors = None
            if color_name is not None and data.color_attributes:
                painted = data.color_attributes.get(color_name) or data.color_attributes[0]
                colors = _to_bytes(_array(painted.data, "color_srgb", 4)[:, :3])
                colors = colors[point_of_loop[own] if painted.domain == "POINT" else own]
            mesh = Mesh.from_corners(points, point_of_loop[own], normals=normals[own], uv=uv, colors=colors)
            meshes.append(replace(mesh, materials=(material,) if material else ()))
        return concatenate(meshes)

    def _shader(self, original: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """The shader, its inputs that are plain values, and the sockets of those that are not."""
        output = original.node_tree.get_output_node("CYCLES")
        shader, _ = _source(output.inputs["Surface"]) if output else (None, None)
        if shader is None or shader.type not in _SHADERS:
            cause = f"the material {original.name} ends in {shader.name if shader else 'no shader'}"
            raise InputError(self._path, cause, "Give it one Principled BSDF, or bake it to one")
        values = {}
        sockets = {}
        for name, socket_name in _SHADERS[shader.type].items():
            if not isinstance(socket_name, str):
                values[name] = socket_name
            elif _source(socket := shader.inputs[socket_name])[0]:
                sockets[name] = socket
                values[name] = (1.0, 1.0, 1.0) if name in _COLORS else 1.0
            else:
                values[name] = socket.default_value[:3] if name in _COLORS else socket.default_value
        values.pop("normal", None)
        if self._path.suffix.lower() == ".fbx" and values.get("alpha") == 0:
            values["alpha"] = 1.0  # Blender takes a white TransparentColor for clear, even at a factor of 0
        if strength := shader.inputs.get("Emission Strength") or shader.inputs.get("Strength"):
            values["emission"] = tuple(strength.default_value * value for value in values["emission"])
        for name in sockets.keys() & _WITHOUT_TEXTURE:
            if name == "transmission":
                cause = f"the material {original.name} has a transmission texture, which is not read"
                raise InputError(self._path, cause, "Give the glass a material of its own")
            values[name] = sockets.pop(name).default_value
        return shader, values, sockets

    def _copied(self, original: Any) -> tuple[Material, Any, str | None]:
        """The material, where its images lie, and the name of the vertex colours that it shows, if any."""
        if not original.use_nodes:
            return Material(original.diffuse_color[:3], original.metallic, original.roughness), None, None
        _, values, sockets = self._shader(original)
        placements = set()
        color_name = None
        for name, socket in sockets.items():
            node, output = _source(socket)
            if name == "base_color" and node.type == "VERTEX_COLOR" and output.name == "Color":
                color_name = node.layer_name
                continue
            strength = 1.0
            if name == "normal":
                if node.type != "NORMAL_MAP" or node.space != "TANGENT" or node.inputs["Strength"].is_linked:
                    raise _NeedsBakingError
                strength = node.inputs["Strength"].default_value
                node, output = _source(node.inputs["Color"])
                if node is None:  # as the FBX importer leaves it
                    continue
            pixels, placement = self._image(node, output, name)
            placements.add(placement)
            if name != "alpha" or pixels.min() < 255:
                values[f"{name}_texture"] = scaled_normal_map(pixels, strength)
        if len(placements) > 1:
            raise _NeedsBakingError
        return Material(**values), next(iter(placements), None), color_name

    def _image(self, node: Any, output: Any, name: str) -> tuple[Pixels, tuple[Any, ...]]:
        """The texture for the value `name`, with the name of its UV map and the scale and offset of that."""
        channel: int | slice = slice(3)
        if node.type == "SEPARATE_COLOR" and node.mode == "RGB":
            channel = list(node.outputs).index(output)
            node, output = _source(node.inputs[0])
        is_plain = node and node.type == "TEX_IMAGE" and node.image and node.image.source != "TILED"
        if not is_plain or (node.projection, node.extension) != ("FLAT", "REPEAT"):
            raise _NeedsBakingError
        placement = self._placement(node.inputs["Vector"])
        image = node.image
        if not all(image.size):
            raise InputError(self._path, f"the texture {image.name} cannot be read", "Save it as PNG")
        rgba = np.empty(len(image.pixels), dtype=np.float32)
        image.pixels.foreach_get(rgba)
        pixels = rgba.reshape(image.size[1], image.size[0], 4)[
            ::-1, :, 3 if output.name == "Alpha" else channel
        ]
        if name in _COLORS and (image.is_float or image.colorspace_settings.is_data):
            pixels = to_srgb(pixels)
        if name in (*_COLORS, "normal"):
            return _to_bytes(np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3))), placement
        return _to_bytes(np.atleast_3d(pixels).mean(axis=2)), placement

    def _placement(self, socket: Any) -> tuple[Any, ...]:
        node, output = _source(socket)
        scale = (1.0, 1.0)
        offset = (0.0, 0.0)
        if node and node.type == "MAPPING":
            vector, location, rotation, size = node.inputs
            is_fixed = not (location.is_linked or rotation.is_linked or size.is_linked)
            if node.vector_type != "POINT" or not is_fixed or any(rotation.default_value):
                raise _NeedsBakingError
            scale = size.default_value[:2]
            offset = location.default_value[:2]
            node, output = _source(vector)
        if node and output.name != "UV":
            raise _NeedsBakingError
        return getattr(node, "uv_map", ""), scale, offset

    def _uv(self, data: Any, name: str, scale: tuple[float, float], offset: tuple[float, float]) -> Any:
        default = next((layer for layer in data.uv_layers if layer.active_render), data.uv_layers.active)
        layer = data.uv_layers.get(name) or default
        uv = np.zeros((len(data.loops), 2)) if layer is None else _array(layer.data, "uv", 2)
        return uv * scale + offset

    def _baked(self, data: Any, slot: int, original: Any) -> tuple[Material, Any]:
        """Bakes the computed inputs of one slot's material. Returns it, and the UV of the slot's corners."""
        data = data.copy()
        material = original.copy()
        slots = _array(data.polygons, "material_index", 1, np.int32)[:, 0]
        data.materials.clear()
        data.materials.append(None)
        data.materials.append(material)
        data.polygons.foreach_set("material_index", (slots == slot).astype(np.int32))
        obj = add_object("baked", data, np.eye(4))
        bpy.context.view_layer.objects.active = obj
        for other in bpy.context.view_layer.objects:
            other.select_set(other == obj)
        data.uv_layers.active = data.uv_layers.new(name=_BAKED_UV)
        bpy.ops.object.mode_set(mode="EDIT")
        bpy.ops.mesh.reveal()
        bpy.ops.mesh.select_mode(type="FACE")
        bpy.ops.mesh.select_all(action="DESELECT")
        obj.active_material_index = 1
        bpy.ops.object.material_slot_select()
        bpy.ops.uv.smart_project(island_margin=0.005)
        bpy.ops.object.mode_set(mode="OBJECT")

        shader, values, sockets = self._shader(material)
        tree = material.node_tree
        surface = tree.get_output_node("CYCLES").inputs["Surface"]
        emission = tree.nodes.new("ShaderNodeEmission")
        tree.nodes.active = target = tree.nodes.new("ShaderNodeTexImage")
        bpy.context.scene.render.engine = "CYCLES"
        bpy.context.scene.cycles.samples = 1
        for name, socket in sockets.items():
            target.image = bpy.data.images.new(name, *[_BAKED_SIDE_PX] * 2, is_data=name not in _COLORS)
            tree.links.new(_source(socket)[1], emission.inputs["Color"])
            tree.links.new((shader if name == "normal" else emission).outputs[0], surface)
            bpy.ops.object.bake(type="NORMAL" if name == "normal" else "EMIT", uv_layer=_BAKED_UV)
            rgba = np.empty((_BAKED_SIDE_PX, _BAKED_SIDE_PX, 4), dtype=np.float32)
            target.image.pixels.foreach_get(rgba.ravel())
            rgb = rgba[::-1, :, :3]
            values[f"{name}_texture"] = _to_bytes(rgb if name in (*_COLORS, "normal") else rgb.mean(axis=2))
        is_own = _array(data.loop_triangles, "material_index", 1, np.int32)[:, 0] == 1
        loops = _array(data.loop_triangles, "loops", 3, np.int32)[is_own].ravel()
        uv = _array(data.uv_layers[_BAKED_UV].data, "uv", 2)[loops]
        bpy.data.objects.remove(obj)
        return Material(**values), uv
