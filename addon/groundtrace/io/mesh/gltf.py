"""What a glTF file says about itself: the files that it links to, and how its meshes are compressed."""

import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ...core.errors import InputError
from ..files import parse_json, read_text
from .linked_files import find_linked

SUFFIXES = (".glb", ".gltf")
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_mesh_quantization"}
_GLB_START = struct.Struct("<4s8xI4x")
"""The magic word, and the length of the JSON that follows."""


def read_description(path: Path) -> dict[str, Any]:
    """The JSON of a .gltf or a .glb."""
    if path.suffix.lower() == ".gltf":
        text = read_text(path)
    else:
        with path.open("rb") as file:
            magic, length = _GLB_START.unpack(file.read(_GLB_START.size).ljust(_GLB_START.size))
            text = file.read(length).decode(errors="replace") if magic == b"glTF" else "null"
    description = parse_json(text, path)
    if not isinstance(description, dict):
        raise InputError(path, "the mesh is damaged, or it is not glTF", "Export it again")
    return description


def is_compressed(path: Path) -> bool:
    """Whether its meshes need a decoder that trimesh lacks."""
    return not _COMPRESSIONS.isdisjoint(read_description(path).get("extensionsRequired", ()))


def linked_by_uri(path: Path, section: str) -> dict[str, Path]:
    """The files of the "buffers" or the "images" that are not embedded. A missing one is an InputError."""
    files = {}
    for entry in read_description(path).get(section, ()):
        uri = entry.get("uri", "data:")
        if uri.startswith("data:"):
            continue
        file = find_linked(unquote(uri), path.parent)
        if file is None:
            raise InputError(
                path, f"it needs {unquote(uri)}, which does not exist", "Put that beside this file"
            )
        files[uri] = file
    return files
