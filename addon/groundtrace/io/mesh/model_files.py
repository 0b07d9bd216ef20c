"""Reading a model from any file that holds one, and writing PLY."""

import codecs
import io
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import GroundtraceError, InputError
from ...core.mesh import Mesh
from ...core.poses import Unit
from ..files import read_bytes, write_whole
from ..images import encode_png, read_rgb
from . import blender_import, gltf, obj, ply, step

SUFFIXES = (".ply", ".obj", ".stl", ".glb", ".gltf")
"""The mesh formats that are read without Blender."""
MAX_TRIANGLES = 10_000_000
_MAX_BYTES = 2**31
_REMEDY = "Export it again as PLY, OBJ, STL or GLB"
_NOT_A_SURFACE = "the file holds no faces: it is a point cloud, or empty"
# Blender converts FBX and Collada to metres. It leaves USD's numbers as they are.
_CONVERTED_TO: dict[str, Unit] = {".fbx": "m", ".dae": "m", **dict.fromkeys(step.SUFFIXES, "mm")}
_METRES_BY_CUSTOM = (*gltf.SUFFIXES, ".blend")
_STL_HEADER_BYTES = 84
_STL_TRIANGLE_BYTES = 50

_READ_BY_TRIMESH = (".obj", ".glb", ".gltf")


def read_model(path: Path, *, blender: Path | None = None) -> Mesh:
    """Like `read_mesh`, with the model's whole appearance."""
    if path.suffix.lower() in _READ_BY_TRIMESH:
        return read_colored_mesh(path)
    mesh = read_mesh(path, appearance=True, blender=blender)
    return mesh.welded() if path.suffix.lower() == ".stl" else mesh


def read_mesh(path: Path, *, appearance: bool = False, blender: Path | None = None) -> Mesh:
    """Reads all the triangles of a file, in the file's own axes and unit.

    FBX, USD, Collada and .blend files come as Blender imports them, with z up.

    Args:
        path: The file.
        appearance: Whether a PLY's colours and texture come along.
        blender: The installation that reads what only Blender can. See `decode_in_blender` for the default.

    Raises:
        InputError: The file is missing, damaged, past a limit, or not a surface.
        SetupError: The file needs Blender, and there is none.
    """
    _require_supported_file(path)
    try:
        mesh = _decode(path, appearance, blender)
    except (GroundtraceError, ImportError):
        raise
    except Exception as error:  # the decoders pass on whatever their parsers raise
        raise InputError(path, f"the mesh is damaged or cut short ({error})", _REMEDY) from None
    vertices = np.array(mesh.vertices, dtype=float, order="F")
    mesh = replace(mesh, vertices=vertices, faces=np.array(mesh.faces, dtype=np.int64))
    _require_surface(mesh, path)
    if mesh.uv is None:
        return mesh
    texture = ply.texture_of(path)
    return replace(mesh, texture=read_rgb(texture)) if texture else replace(mesh, uv=None)


def unit_of(path: Path, named: Unit | None = None) -> Unit | None:
    """The unit of what `read_mesh` returns, given the one that the user has `named`. None if unknown.

    A file that states its unit is converted as it is read, so no other unit can be right for it.
    """
    kind = path.suffix.lower()
    if kind in _CONVERTED_TO:
        return _CONVERTED_TO[kind]
    return named or ("m" if kind in _METRES_BY_CUSTOM else None)


def keeps_materials(path: Path) -> bool:
    """Whether the format has materials, which only Blender's own importer brings into a render."""
    return path.suffix.lower() in (".obj", *gltf.SUFFIXES, *blender_import.SUFFIXES)


def linked_files(path: Path) -> list[Path]:
    """The material files, textures and buffers of a PLY, an OBJ or a glTF file."""
    kind = path.suffix.lower()
    if kind == ".obj":
        materials = obj.read_materials(path)
        return [*materials.color_files, *materials.other_maps]
    if kind in gltf.SUFFIXES:
        sections = (gltf.linked_by_uri(path, section) for section in ("buffers", "images"))
        return [file for files in sections for file in files.values()]
    if kind == ".ply" and (texture := ply.texture_of(path)) and texture.is_file():
        return [texture]
    return []


def _require_supported_file(path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".ply", *_DECODERS, *blender_import.SUFFIXES):
        raise InputError(path, f"{path.suffix or 'a file without a suffix'} is not a mesh format", _REMEDY)
    if not path.is_file():
        raise InputError(path, "the file does not exist", "Check the path, or restore the file")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(path, "the file is past the limit of 2 GiB for a mesh", "Decimate it")
    if kind == ".ply" and (declared := ply.declared_faces(path)) is not None:
        _require_supported_count(declared, path)


def _require_supported_count(faces: int, path: Path) -> None:
    if faces == 0:
        raise InputError(path, _NOT_A_SURFACE, "Give a surface mesh")
    if faces > MAX_TRIANGLES:
        raise InputError(path, f"{faces:,} faces are past the limit of {MAX_TRIANGLES:,}", "Decimate it")


def _require_surface(mesh: Mesh, path: Path) -> None:
    _require_supported_count(len(mesh.faces), path)
    if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise InputError(path, "a face refers to a vertex that does not exist", _REMEDY)
    is_finite = np.isfinite(mesh.vertices).all(axis=1)
    if not is_finite.all():
        raise InputError(path, f"vertex {is_finite.argmin()} is not a finite number", _REMEDY)
    if mesh.diagonal == 0:
        raise InputError(path, "all vertices lie in one point", _REMEDY)


def _decode(path: Path, appearance: bool, blender: Path | None) -> Mesh:
    kind = path.suffix.lower()
    if kind == ".ply":
        return ply.decode_ply(path, appearance)
    if kind in blender_import.SUFFIXES or (kind in gltf.SUFFIXES and gltf.is_compressed(path)):
        return blender_import.decode_in_blender(path, blender)
    return _DECODERS[kind](path)


def _load_with_trimesh(content: bytes, path: Path, buffers: dict[str, bytes] | None = None) -> Mesh:
    import trimesh  # half a second, which commands that read no mesh do not pay

    kind = path.suffix.lower()[1:]
    scene = trimesh.load(
        io.BytesIO(content), kind, buffers, force="scene", process=False, skip_materials=True
    )
    if not any(isinstance(geometry, trimesh.Trimesh) for geometry in scene.geometry.values()):
        raise InputError(path, _NOT_A_SURFACE, "Give a surface mesh")
    surfaces = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
    vertices, faces = trimesh.util.append_faces(
        [surface.vertices for surface in surfaces], [surface.faces for surface in surfaces]
    )
    return Mesh(vertices, faces)


def _decode_gltf(path: Path) -> Mesh:
    buffers = {uri: read_bytes(file) for uri, file in gltf.linked_by_uri(path, "buffers").items()}
    return _load_with_trimesh(read_bytes(path).removeprefix(codecs.BOM_UTF8), path, buffers)


def _decode_stl(path: Path) -> Mesh:
    content = read_bytes(path)
    declared = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    size = _STL_HEADER_BYTES + _STL_TRIANGLE_BYTES * declared
    # A binary header may begin with "solid" too, but the count that ends it has a zero byte.
    if b"\0" not in content[:_STL_HEADER_BYTES]:
        if b"endsolid" not in content.lower():
            raise ValueError("it has no `endsolid` line")
        without_names = re.sub(rb"(?im)^\W*((?:end)?solid).*", rb"\1", content)
        return _load_with_trimesh(without_names, path)
    padding = content[size:]
    if len(content) < size or (len(padding) % _STL_TRIANGLE_BYTES == 0 and padding.strip(b"\0")):
        held = max(0, len(content) - _STL_HEADER_BYTES) // _STL_TRIANGLE_BYTES
        raise ValueError(f"it declares {declared:,} triangles, and holds {held:,}")
    return _load_with_trimesh(content[:size], path)


_DECODERS: dict[str, Callable[[Path], Mesh]] = {
    ".obj": obj.decode_obj,
    ".stl": _decode_stl,
    ".glb": _decode_gltf,
    ".gltf": _decode_gltf,
    **dict.fromkeys(step.SUFFIXES, step.decode_step),
}


def write_ply(path: Path, mesh: Mesh, *, as_text: bool = False) -> None:
    """Writes PLY with the property names that BOP's readers expect, and the texture beside it.

    BOP's models are written `as_text`: BlenderProc rewrites a textured PLY, and spoils a binary one.
    """
    columns: dict[str, Any] = dict(zip("xyz", mesh.vertices.astype("<f4").T, strict=True))
    columns |= zip(("nx", "ny", "nz"), mesh.vertex_normals.astype("<f4").T, strict=True)
    header = ["ply", f"format {'ascii' if as_text else 'binary_little_endian'} 1.0"]
    if mesh.texture is not None and mesh.uv is not None:
        write_whole(path.with_suffix(".png"), encode_png(mesh.texture))
        header.append(f"comment TextureFile {path.stem}.png")
        columns |= zip(("texture_u", "texture_v"), mesh.uv.astype("<f4").T, strict=True)
    elif mesh.colors is not None:
        columns |= zip(("red", "green", "blue"), mesh.colors.T, strict=True)
    header.append(f"element vertex {len(mesh.vertices)}")
    header += [
        f"property {'uchar' if c.dtype == np.uint8 else 'float'} {name}" for name, c in columns.items()
    ]
    header += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices", "end_header\n"]

    if as_text:
        text = io.BytesIO()
        np.savetxt(text, np.column_stack(list(columns.values())), fmt="%.9g")  # every digit of a float32
        np.savetxt(text, mesh.faces, fmt="3 %d %d %d")
        write_whole(path, "\n".join(header).encode() + text.getvalue())
        return
    vertices = np.rec.fromarrays(list(columns.values()))
    faces = np.empty(len(mesh.faces), dtype=[("corners", "u1"), ("indices", "<i4", 3)])
    faces["corners"], faces["indices"] = 3, mesh.faces
    write_whole(path, "\n".join(header).encode() + vertices.tobytes() + faces.tobytes())


def read_colored_mesh(path: Path) -> Mesh:
    """Like `read_mesh`, with the base colour of a PLY, an OBJ or a glTF file. Other formats come without."""
    import trimesh  # half a second, which commands that read no mesh do not pay

    plain = read_mesh(path, appearance=True)
    if path.suffix.lower() not in _READ_BY_TRIMESH:
        return plain
    try:
        # Joining a file's parts packs their materials into one texture.
        loaded = trimesh.load(path, force="mesh", process=False)
    except Exception as error:  # trimesh passes on whatever its parsers raise
        raise InputError(path, f"its materials cannot be read ({error})", "Export it again as GLB") from None
    vertices = np.array(loaded.vertices, dtype=float)
    faces = np.array(loaded.faces)
    if not Mesh(vertices, faces).same_shape(plain):
        raise InputError(path, "its materials cannot be read with all of its faces", "Export it again as GLB")
    visual = loaded.visual
    if visual.kind == "vertex":
        return Mesh(vertices, faces, np.array(visual.vertex_colors[:, :3]))
    if visual.kind != "texture":
        return plain
    image = getattr(visual.material, "baseColorTexture", None) or getattr(visual.material, "image", None)
    if image is None or visual.uv is None:
        color = np.array(visual.material.main_color[:3], dtype=np.uint8)
        return Mesh(vertices, faces, np.tile(color, (len(vertices), 1)))
    return Mesh(vertices, faces, uv=np.array(visual.uv), texture=np.array(image.convert("RGB")))
