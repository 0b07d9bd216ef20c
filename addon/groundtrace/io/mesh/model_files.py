"""Reading a model from any file that holds one. Each format has one reader, which all commands use."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.baking import baked
from ...core.errors import GroundtraceError, InputError
from ...core.mesh import Mesh, concatenate
from ...core.poses import Floats, Unit
from ..files import read_bytes
from . import blender_import, gltf, obj, ply, step, threemf
from .parts import Part, cached_parts, encode_parts
from .ply import write_ply as write_ply

SUFFIXES = (".ply", ".obj", ".stl", ".glb", ".gltf")
"""The formats that a BOP dataset's models may have."""
MAX_TRIANGLES = 10_000_000
_MAX_BYTES = 2**31
_ASSEMBLY_SUFFIXES = (*step.SUFFIXES, ".3mf")
_REMEDY = "Export it again as PLY, OBJ, STL or GLB"
# Blender converts FBX and Collada to metres. It leaves USD's numbers as they are.
_CONVERTED_TO: dict[str, Unit] = {".fbx": "m", ".dae": "m", **dict.fromkeys(_ASSEMBLY_SUFFIXES, "mm")}
_METRES_BY_CUSTOM = (*gltf.SUFFIXES, ".blend")
_STL_HEADER_BYTES = 84
_STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def read_model(path: Path, *, body: str | None = None, blender: Path | None = None) -> Mesh:
    """Reads a whole model with its appearance, in the file's own axes and in `unit_of` it.

    FBX, USD, Collada and .blend files come as Blender imports them, with z up.

    Args:
        path: The file.
        body: One of `body_names`, to read only that, in its own frame.
        blender: The installation that reads what only Blender can. See `read_in_blender` for the default.

    Raises:
        InputError: The file or one that it links to is missing, damaged, past a limit, or not a surface.
        SetupError: The file needs Blender or a library, and there is none.
    """
    parts = _read_parts(path, True, blender)
    if body is not None:
        parts = [Part(body, next(part.mesh for part in parts if part.name == body))]
    mesh = _assembled(parts, path).without_loose_vertices()
    if not all(material.alpha for material in mesh.materials):
        cause = "a material is fully transparent, so masks would show a surface that pictures lack"
        raise InputError(path, cause, "Raise its opacity, or delete its faces")
    if mesh.normals is not None:
        lengths = np.linalg.norm(mesh.normals, axis=1, keepdims=True)
        is_usable = lengths[:, 0] > 0  # exporters write zeros where they have none
        normals = mesh.normals / np.where(lengths > 0, lengths, 1)
        normals[~is_usable] = mesh.vertex_normals[~is_usable] if not is_usable.all() else 0
        mesh = replace(mesh, normals=normals if is_usable.any() else None)
    return mesh


def read_mesh(path: Path, *, appearance: bool = False, blender: Path | None = None) -> Mesh:
    """The surface of `read_model`, which needs no material file or texture.

    With `appearance` it has its base colour, as a BOP model does. Without, a PLY keeps the vertices that no
    face uses, since BOP's metrics count them.
    """
    if appearance:
        return baked(read_model(path, blender=blender))
    parts = _read_parts(path, False, blender)
    bare = [replace(part, mesh=Mesh(part.mesh.vertices, part.mesh.faces)) for part in parts]
    mesh = _assembled(bare, path)
    return mesh if path.suffix.lower() in (".ply", ".stl") else mesh.without_loose_vertices().welded()


def body_names(path: Path) -> list[str]:
    """The different bodies of an assembly. A body that it places several times is listed once."""
    if path.suffix.lower() not in _ASSEMBLY_SUFFIXES:
        raise InputError(path, "only STEP and 3MF files can be split into bodies", "Leave out `split`")
    return list(dict.fromkeys(part.name for part in _read_parts(path, True, None)))


def unit_of(path: Path, named: Unit | None = None) -> Unit | None:
    """The unit of what `read_model` returns, given the one that the user has `named`. None if unknown.

    A file that states its unit is converted as it is read, so no other unit can be right for it.
    """
    kind = path.suffix.lower()
    if kind in _CONVERTED_TO:
        return _CONVERTED_TO[kind]
    return named or ("m" if kind in _METRES_BY_CUSTOM else None)


def linked_files(path: Path) -> list[Path]:
    """The material files, textures, buffers and parts of a PLY, OBJ, glTF or STEP file."""
    kind = path.suffix.lower()
    if kind == ".obj":
        color_files, other_maps = obj.linked_files(path)
        return color_files + other_maps
    if kind in gltf.SUFFIXES:
        return gltf.linked_files(path)
    if kind in step.SUFFIXES:
        return step.linked_files(path)
    return ply.linked_files(path) if kind == ".ply" else []


def _read_parts(path: Path, appearance: bool, blender: Path | None) -> list[Part]:
    kind = path.suffix.lower()
    if kind not in (*SUFFIXES, *_ASSEMBLY_SUFFIXES, *blender_import.SUFFIXES):
        raise InputError(path, f"{path.suffix or 'a file without a suffix'} is not a mesh format", _REMEDY)
    if not path.is_file():
        raise InputError(path, "the file does not exist", "Check the path, or restore the file")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(path, "the file is past the limit of 2 GiB for a mesh", "Decimate it")
    try:
        if kind == ".ply":
            if (declared := ply.declared_faces(path)) is not None:
                _require_supported_count(declared, path)
            return [Part("", ply.read_ply(path, appearance))]
        if kind == ".obj":
            return [Part("", mesh) for mesh in obj.read_obj(path, appearance)]
        if kind in gltf.SUFFIXES:
            return [Part("", mesh) for mesh in gltf.read_gltf(path, appearance)]
        if kind == ".stl":
            content = read_bytes(path)
            return cached_parts([b"stl", content], lambda: encode_parts([Part("", _decode_stl(content))]))
        if kind in step.SUFFIXES:
            return step.read_step(path)
        if kind == ".3mf":
            return threemf.read_3mf(path)
        return blender_import.read_in_blender(path, blender)
    except (GroundtraceError, ImportError, OSError, Warning):
        raise
    except Exception as error:  # the parsers raise whatever they meet
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(path, f"the mesh is damaged or cut short ({detail})", _REMEDY) from None


def _assembled(parts: list[Part], path: Path) -> Mesh:
    _require_supported_count(sum(len(part.mesh.faces) for part in parts), path)
    meshes = []
    for part in parts:
        is_in_place = np.array_equal(part.model_from_part, np.eye(4))
        meshes.append(part.mesh if is_in_place else part.mesh.transformed(part.model_from_part))
    mesh = concatenate([mesh for mesh in meshes if len(mesh.faces)])
    vertices = np.array(mesh.vertices, dtype=float, order="F")
    mesh = replace(mesh, vertices=vertices, faces=np.array(mesh.faces, dtype=np.int64))
    is_finite = np.isfinite(mesh.vertices).all(axis=1)
    if not is_finite.all():
        raise InputError(path, f"vertex {is_finite.argmin()} is not a finite number", _REMEDY)
    if mesh.diagonal == 0:
        raise InputError(path, "all vertices lie in one point", _REMEDY)
    return mesh


def _require_supported_count(faces: int, path: Path) -> None:
    if faces == 0:
        raise InputError(
            path, "the file holds no faces: it is a point cloud, or empty", "Give a surface mesh"
        )
    if faces > MAX_TRIANGLES:
        raise InputError(path, f"{faces:,} faces are past the limit of {MAX_TRIANGLES:,}", "Decimate it")


def _decode_stl(content: bytes) -> Mesh:
    # A binary header may begin with "solid" too, but the count that ends it has a zero byte.
    is_binary = b"\0" in content[:_STL_HEADER_BYTES]
    corners = _binary_stl_corners(content) if is_binary else _text_stl_corners(content.lower())
    return Mesh(corners, np.arange(len(corners)).reshape(-1, 3)).welded()


def _binary_stl_corners(content: bytes) -> Floats:
    declared = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    size = _STL_HEADER_BYTES + _STL_FACET.itemsize * declared
    padding = content[size:]
    if len(content) < size or (len(padding) >= _STL_FACET.itemsize and padding.strip(b"\0 \r\n")):
        held = max(0, len(content) - _STL_HEADER_BYTES) // _STL_FACET.itemsize
        raise ValueError(f"it declares {declared:,} triangles, and holds {held:,}")
    facets = np.frombuffer(content, _STL_FACET, declared, _STL_HEADER_BYTES)
    return np.asarray(facets["corners"], dtype=np.float32).reshape(-1, 3)


def _text_stl_corners(content: bytes) -> Floats:
    if b"endsolid" not in content[max(0, content.rfind(b"endfacet")) :]:
        raise ValueError("it has no `endsolid` line at its end")
    facets = re.sub(rb"solid[^\r\n]*", b"", content)  # a name may be any word, in any encoding
    corners = np.array(re.findall(rb"vertex\s+(\S+)\s+(\S+)\s+(\S+)", facets), dtype=float).reshape(-1, 3)
    if len(corners) != 3 * (declared := facets.count(b"endfacet")):
        raise ValueError(f"it has {declared:,} facets, and {len(corners):,} corners")
    return corners
