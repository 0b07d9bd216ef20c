"""Reading the default scene of a glTF 2 file, as it stands before any animation.

trimesh leaves out fans, morph targets, skins, sparse accessors and Draco. Blender's importer needs Blender.
"""

import base64
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ...core.color import to_srgb
from ...core.errors import GroundtraceWarning, InputError, SetupError
from ...core.material import Material, Pixels, scaled_normal_map
from ...core.mesh import Mesh
from ...core.poses import Floats, Ints, pose
from ..files import parse_json, read_bytes, read_text
from ..images import read_texture
from .linked_files import require_linked

SUFFIXES = (".glb", ".gltf")
DRACO = "KHR_draco_mesh_compression"
_READ_EXTENSIONS = (
    *(DRACO, "KHR_mesh_quantization", "KHR_texture_transform", "KHR_lights_punctual", "KHR_materials_"),
    *("EXT_texture_webp", "EXT_mesh_gpu_instancing"),
)
_GLB_START = struct.Struct("<4sI4xI4x")
"""The magic word, the version, and the length of the JSON that follows."""
_CHUNK_HEADER_BYTES = 8
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_TRIANGLES = 4
_FAN = 6
_MIRROR = 33648
_REPEAT = 10497
_UV_SLACK = 0.01  # exporters round the edge of a clamped texture to just outside it
_MAX_UNWRAPPED_PX = 4096

Json = dict[str, Any]


def _read_description(path: Path) -> Json:
    if path.suffix.lower() == ".gltf":
        text = read_text(path)
    else:
        with path.open("rb") as file:
            magic, version, length = _GLB_START.unpack(file.read(_GLB_START.size).ljust(_GLB_START.size))
            text = file.read(length).decode(errors="replace").rstrip("\0") if magic == b"glTF" else "null"
        if version == 1:
            text = '{"asset": {"version": "1"}}'
    description = parse_json(text, path)
    if not isinstance(description, dict):
        raise InputError(path, "the mesh is damaged, or it is not glTF", "Export it again")
    if not str(description.get("asset", {}).get("version", 2)).startswith("2"):
        raise InputError(path, "it is glTF 1, which is not read", "Export it again as glTF 2")
    return description


def linked_files(path: Path) -> list[Path]:
    """The buffers and the images that are not embedded."""
    description = _read_description(path)
    entries = [*description.get("buffers", ()), *description.get("images", ())]
    uris = dict.fromkeys(entry.get("uri", "data:") for entry in entries)
    return [require_linked(unquote(uri), path) for uri in uris if not uri.startswith("data:")]


def read_gltf(path: Path, appearance: bool) -> list[Mesh]:
    """One mesh for each primitive that the scene places."""
    meshes: list[Mesh] = []
    with _naming_faults("its scene"), np.errstate(invalid="ignore"):  # the caller refuses infinite vertices
        file = _Gltf(path)
        for index, world_from_node in file.nodes_of_scene():
            if "mesh" in (node := file.json["nodes"][index]):
                with _naming_faults(f"meshes[{node['mesh']}]"):
                    meshes += file.primitives(node, world_from_node, appearance)
    return meshes


@contextmanager
def _naming_faults(entry: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{entry} lacks {error}") from None
    except (TypeError, AttributeError, IndexError):
        raise ValueError(f"{entry} has a value of the wrong type or range") from None


def decode_draco(content: bytes, unique_ids: dict[str, int], path: Path) -> dict[str, Any]:
    """The values of each attribute, and those of `indices`."""
    try:
        import DracoPy
    except ImportError:
        raise SetupError(path, "its Draco compression needs DracoPy", "Run `pip install dracopy`") from None
    decoded = DracoPy.decode(content)
    values = {name: decoded.get_attribute_by_unique_id(number)["data"] for name, number in unique_ids.items()}
    return values | {"indices": decoded.faces.ravel()}


def _extension(entry: Json, name: str) -> Json:
    return entry.get("extensions", {}).get(name, {})


def _local_matrix(node: Json) -> Floats:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T.astype(float)
    quaternion = np.array(node.get("rotation", (0, 0, 0, 1)), dtype=float)
    x, y, z, w = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation = np.eye(3) + 2 * w * cross + 2 * cross @ cross
    return pose(rotation * node.get("scale", 1), node.get("translation", (0, 0, 0)))


def _faces(indices: Ints, mode: int) -> Ints:
    if mode == _TRIANGLES:
        if len(indices) % 3:
            raise ValueError(f"a primitive's {len(indices):,} corners are no whole number of triangles")
        return indices.reshape(-1, 3)
    faces = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    if mode == _FAN:
        faces[:, 0] = indices[0]
    else:
        faces[1::2] = faces[1::2, ::-1]
    return faces


def _normalized(values: Any, accessor: Json) -> Any:
    if accessor.get("normalized") and values.dtype.kind != "f":
        return np.maximum(values / np.iinfo(_DTYPES[accessor["componentType"]]).max, -1)
    return values.astype(float)


class _Gltf:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.json = _read_description(path)
        for name in self.json.get("extensionsRequired", ()):
            if not name.startswith(_READ_EXTENSIONS):
                raise InputError(path, f"it needs the extension {name}", "Export it again without that")
        self._buffers = [memoryview(self._content(buffer)) for buffer in self.json.get("buffers", ())]
        self._images: dict[int, Pixels] = {}
        self._materials: dict[int, tuple[Material, list[Json]]] = {}

    def _entry(self, kind: str, index: int) -> Json:
        if index not in range(len(self.json.get(kind, ()))):
            raise ValueError(f"{kind}[{index!r}] does not exist")
        return self.json[kind][int(index)]

    def _content(self, entry: Json) -> bytes:
        """Of a buffer or an image."""
        if "bufferView" in entry:
            return bytes(self._view(entry["bufferView"]))
        if "uri" not in entry:
            content = read_bytes(self.path)
            return content[_GLB_START.size + _GLB_START.unpack_from(content)[2] + _CHUNK_HEADER_BYTES :]
        if entry["uri"].startswith("data:"):
            return base64.b64decode(entry["uri"].partition(",")[2] + "==")
        return read_bytes(require_linked(unquote(entry["uri"]), self.path))

    def _view(self, index: int) -> memoryview:
        view = self._entry("bufferViews", index)
        content = self._buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]
        if len(content) < view["byteLength"]:
            raise ValueError(f"bufferViews[{index}] ends past its buffer")
        return content

    def _array(self, place: Json, component_type: int, count: int, width: int) -> Any:
        dtype = np.dtype(_DTYPES[component_type])
        if "bufferView" not in place:
            return np.zeros((count, width), dtype)
        stride = self._entry("bufferViews", place["bufferView"]).get("byteStride") or width * dtype.itemsize
        content = self._view(place["bufferView"])
        start = place.get("byteOffset", 0)
        if start + (count - 1) * stride + width * dtype.itemsize > len(content):
            raise ValueError(f"an accessor ends past bufferViews[{place['bufferView']}]")
        return np.ndarray((count, width), dtype, content, start, (stride, dtype.itemsize))

    def _accessor(self, index: int) -> Floats:
        accessor = self._entry("accessors", index)
        width = _WIDTHS[accessor["type"]]
        values = self._array(accessor, accessor["componentType"], accessor["count"], width)
        if sparse := accessor.get("sparse"):
            rows = self._array(sparse["indices"], sparse["indices"]["componentType"], sparse["count"], 1)
            values = values.copy()
            values[rows[:, 0]] = self._array(sparse["values"], accessor["componentType"], len(rows), width)
        return _normalized(values, accessor)

    def _walk(self, roots: list[int] | None) -> Iterator[tuple[int, Floats]]:
        """Each node at or below `roots`, with `world_from_node`. None stands for all that have no parent."""
        nodes = self.json.get("nodes", [])
        if roots is None:
            children = {child for node in nodes for child in node.get("children", ())}
            roots = [index for index in range(len(nodes)) if index not in children]
        waiting = [(index, np.eye(4)) for index in roots]
        seen = set()
        for index, world_from_parent in waiting:
            if index in seen:
                raise ValueError(f"node {index} has two parents, or is its own")
            seen.add(index)
            world_from_node = world_from_parent @ _local_matrix(self._entry("nodes", index))
            waiting += [(child, world_from_node) for child in nodes[index].get("children", ())]
            yield index, world_from_node

    def nodes_of_scene(self) -> Iterator[tuple[int, Floats]]:
        if not self.json.get("scenes"):
            return self._walk(None)
        return self._walk(self._entry("scenes", self.json.get("scene", 0)).get("nodes", []))

    def primitives(self, node: Json, world_from_node: Floats, appearance: bool) -> Iterator[Mesh]:
        for primitive in self._entry("meshes", node["mesh"])["primitives"]:
            if primitive.get("mode", _TRIANGLES) < _TRIANGLES:  # points and lines
                continue
            mesh, attributes = self._morphed(primitive, node)
            if appearance:
                mesh = self._with_material(mesh, primitive, attributes)
            if "skin" in node and "JOINTS_0" in attributes:  # the joints place it, and not its own node
                yield self._skinned(mesh, attributes, self._entry("skins", node["skin"]))
            else:
                mesh = mesh.without_loose_vertices()  # primitives may share one large table
                yield from (mesh.transformed(world_from_node @ copy) for copy in self._copies(node))

    def _copies(self, node: Json) -> list[Floats]:
        attributes = _extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
        columns = {name.lower(): self._accessor(index) for name, index in attributes.items()}
        rows = zip(*columns.values(), strict=True)
        return [_local_matrix(dict(zip(columns, row, strict=True))) for row in rows] or [np.eye(4)]

    def _morphed(self, primitive: Json, node: Json) -> tuple[Mesh, dict[str, Any]]:
        """The primitive with its morph targets at their weights, and all its attributes."""
        accessors = dict(primitive["attributes"])
        if "indices" in primitive:
            accessors["indices"] = primitive["indices"]
        attributes = {name: self._accessor(index) for name, index in accessors.items()}
        mode = primitive.get("mode", _TRIANGLES)
        if draco := _extension(primitive, DRACO):
            decoded = decode_draco(bytes(self._view(draco["bufferView"])), draco["attributes"], self.path)
            for name, values in decoded.items():
                attributes[name] = _normalized(values, self.json["accessors"][accessors.get(name, 0)])
            mode = _TRIANGLES
        weights = node.get("weights") or self.json["meshes"][node["mesh"]].get("weights", ())
        for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
            for name in target.keys() & {"POSITION", "NORMAL"} & attributes.keys():
                attributes[name] = attributes[name] + weight * self._accessor(target[name])
        vertices = attributes["POSITION"]
        indices = attributes.pop("indices", np.arange(len(vertices))).astype(np.int64).ravel()
        if indices.max(initial=0) >= len(vertices):
            raise ValueError("a face refers to a vertex that does not exist")
        if any(len(values) != len(vertices) for values in attributes.values()):
            raise ValueError("the attributes of a primitive differ in length")
        return Mesh(vertices, _faces(indices, mode), normals=attributes.get("NORMAL")), attributes

    def _skinned(self, mesh: Mesh, attributes: dict[str, Any], skin: Json) -> Mesh:
        world_from_node = dict(self._walk(None))
        joints = np.array([world_from_node[joint] for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            joints = joints @ self._accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).swapaxes(1, 2)
        blend = np.zeros((len(mesh.vertices), 4, 4))
        for name in (name for name in attributes if name.startswith("JOINTS_")):
            weights = attributes[name.replace("JOINTS", "WEIGHTS")]
            blend += np.einsum("nk,nkij->nij", weights, joints[attributes[name].astype(int)])
        blend[blend[:, 3, 3] == 0] = np.eye(4)
        blend /= blend[:, 3:, 3:]
        vertices = np.einsum("nij,nj->ni", blend[:, :3, :3], mesh.vertices) + blend[:, :3, 3]
        normals = None if mesh.normals is None else np.einsum("nij,nj->ni", blend[:, :3, :3], mesh.normals)
        return replace(mesh, vertices=vertices, normals=normals).transformed(np.eye(4))

    def _with_material(self, mesh: Mesh, primitive: Json, attributes: dict[str, Any]) -> Mesh:
        if "COLOR_0" in attributes:
            mesh = replace(mesh, colors=np.rint(255 * to_srgb(attributes["COLOR_0"][:, :3])).astype(np.uint8))
        index = primitive.get("material")
        if index is None:
            return mesh
        if index not in self._materials:
            with _naming_faults(f"materials[{index}]"):
                self._materials[index] = self._material(self._entry("materials", index))
        material, references = self._materials[index]
        if not references:
            return replace(mesh, materials=(material,))
        with _naming_faults(f"materials[{index}]"):
            uv, *others = (_texture_coordinates(reference, attributes) for reference in references)
        if not all(np.allclose(uv, other, atol=1e-4) for other in others):
            cause = f"the textures of material {index} follow different UV maps"
            raise InputError(self.path, cause, "Bake them to one UV map")
        texture = self.json["textures"][references[0]["index"]]
        sampler = self.json["samplers"][texture["sampler"]] if "sampler" in texture else {}
        for axis, key in enumerate(("wrapS", "wrapT")):
            if sampler.get(key, _REPEAT) != _REPEAT and np.abs(uv[:, axis] - 0.5).max() > 0.5 + _UV_SLACK:
                material, uv[:, axis] = _unwrapped(material, uv[:, axis], 1 - axis, sampler[key])
        return replace(mesh, uv=uv * (1, -1) + (0, 1), materials=(material,))

    def _material(self, entry: Json) -> tuple[Material, list[Json]]:
        """The material, and the references to the textures that it has."""
        references = []

        def pixels(owner: Json, key: str, channels: int | slice = slice(3)) -> Any:
            if key not in owner:
                return None
            references.append(owner[key])
            texture = self._entry("textures", owner[key]["index"])
            source = (texture | _extension(texture, "EXT_texture_webp"))["source"]
            if source not in self._images:
                self._images[source] = read_texture(self.path, self._content(self._entry("images", source)))
            return self._images[source][..., channels].copy()

        extensions = {
            name.removeprefix("KHR_materials_"): e for name, e in entry.get("extensions", {}).items()
        }
        pbr = entry.get("pbrMetallicRoughness", {})
        if (old := extensions.pop("pbrSpecularGlossiness", None)) is not None:
            pbr = {key.replace("diffuse", "baseColor"): value for key, value in old.items()}
            pbr |= {"metallicFactor": 0, "roughnessFactor": 1 - old.get("glossinessFactor", 1)}
        if extensions.pop("unlit", None) is not None:  # as scans are; here they are lit like any other model
            pbr = pbr | {"metallicFactor": 0, "roughnessFactor": 1}
        *base_color, alpha = pbr.get("baseColorFactor", (1, 1, 1, 1))
        alpha_mode = entry.get("alphaMode", "OPAQUE")
        alpha_texture = None if alpha_mode == "OPAQUE" else pixels(pbr, "baseColorTexture", 3)
        if alpha_mode == "MASK":
            opacity = alpha if alpha_texture is None else alpha * alpha_texture / 255
            alpha_texture = np.atleast_2d(255 * (opacity >= entry.get("alphaCutoff", 0.5))).astype(np.uint8)
        strength = extensions.pop("emissive_strength", {}).get("emissiveStrength", 1)
        normal_texture = pixels(entry, "normalTexture")
        if normal_texture is not None:
            normal_texture = scaled_normal_map(normal_texture, entry["normalTexture"].get("scale", 1))
        transmission = extensions.pop("transmission", {})
        material = Material(
            base_color=tuple(map(float, base_color)),
            metallic=float(pbr.get("metallicFactor", 1)),
            roughness=float(pbr.get("roughnessFactor", 1)),
            specular=extensions.pop("specular", {}).get("specularFactor", 1) / 2,
            emission=tuple(float(strength * value) for value in entry.get("emissiveFactor", (0, 0, 0))),
            alpha=float(alpha) if alpha_mode == "BLEND" else 1.0,
            transmission=float(transmission.get("transmissionFactor", 0)),
            ior=float(extensions.pop("ior", {}).get("ior", 1.5)),
            base_color_texture=pixels(pbr, "baseColorTexture"),
            emission_texture=pixels(entry, "emissiveTexture"),
            metallic_texture=pixels(pbr, "metallicRoughnessTexture", 2),
            roughness_texture=pixels(pbr, "metallicRoughnessTexture", 1),
            alpha_texture=None if alpha_texture is None or alpha_texture.min() == 255 else alpha_texture,
            normal_texture=normal_texture,
        )
        if "transmissionTexture" in transmission:
            cause = "a material has a transmission texture, which is not read"
            raise InputError(self.path, cause, "Give the glass a material of its own")
        if "specularGlossinessTexture" in pbr:
            glossiness = pbr.get("glossinessFactor", 1) * pixels(pbr, "specularGlossinessTexture", 3)
            material = replace(material, roughness=1.0, roughness_texture=(255 - glossiness).astype(np.uint8))
        if extensions:
            message = f"{self.path} is rendered without its {', '.join(extensions)}."
            warnings.warn(message, GroundtraceWarning, stacklevel=2)
        return material, references


def _texture_coordinates(reference: Json, attributes: dict[str, Any]) -> Floats:
    """(N, 2), with v pointing down."""
    transform = _extension(reference, "KHR_texture_transform")
    name = f"TEXCOORD_{(reference | transform).get('texCoord', 0)}"
    if name not in attributes:
        raise ValueError(f"a texture needs {name}, which its primitive lacks")
    angle = transform.get("rotation", 0)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return (attributes[name] * transform.get("scale", 1)) @ rotation + transform.get("offset", 0)


def _unwrapped(material: Material, coordinates: Floats, axis: int, wrap: int) -> tuple[Material, Floats]:
    """Bakes clamping or mirroring along one axis of the images, since a Material's textures only repeat."""
    low, high = (0, 2) if wrap == _MIRROR else (np.floor(coordinates.min()), np.floor(coordinates.max()) + 1)
    textures: dict[str, Any] = {}
    for name, pixels in vars(material).items():
        if isinstance(pixels, np.ndarray):
            size = pixels.shape[axis]
            count = int(min((high - low) * size, max(size, _MAX_UNWRAPPED_PX)))
            places = low + (high - low) * (np.arange(count) + 0.5) / count
            places = 1 - np.abs(places - 1) if wrap == _MIRROR else places
            textures[name] = pixels.take((places * size).astype(int), axis, mode="clip")
    return replace(material, **textures), (coordinates - low) / (high - low)
