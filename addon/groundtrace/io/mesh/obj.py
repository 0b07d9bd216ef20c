"""OBJ files: their surface, and the material files and textures that they name."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.mesh import Mesh
from ..files import read_bytes
from .linked_files import find_linked
from .triangulation import triangulate

_VERTEX_OR_FACE = re.compile(r"^[ \t]*([vf])[ \t]+([^#\r\n]*)", re.MULTILINE)
_UV_AND_NORMAL = re.compile(r"/\S*")
_LIBRARY = re.compile(r"^[ \t]*mtllib[ \t]+(\S.*?)[ \t\r]*$", re.MULTILINE)
_TEXTURE = re.compile(
    r"^[ \t]*(?P<statement>(?P<kind>map_\w+|bump|refl)[ \t]+"
    r"(?:-\w+(?:[ \t]+(?:[-+\d.e]+|on|off|sphere|[rgbmlz]))+[ \t]+)*)"
    r"(?P<name>\S.*?)[ \t\r]*$",
    re.MULTILINE | re.IGNORECASE,
)
_COLOR_MAP = "map_kd"


@dataclass(frozen=True)
class ObjMaterials:
    text: str
    """All the material files as one, in which each texture is named by its absolute path."""
    color_files: list[Path]
    """The material files, each followed by its colour textures."""
    other_maps: list[Path]
    missing: list[str]
    """The material files and other maps that are named, and without which the model can still be drawn."""


def _read_text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig", errors="surrogateescape")


def decode_obj(path: Path) -> Mesh:
    """The surface, without the vertices that no face uses. Raises ValueError or IndexError on damage."""
    # trimesh would fill the notch of a concave polygon, and count negative indices from the file's end.
    vertices: list[list[str]] = []
    corners: list[int] = []
    corner_counts = []
    for kind, fields in _VERTEX_OR_FACE.findall(re.sub(r"\\\r?\n", " ", _read_text(path))):
        if kind == "v":
            vertices.append(fields.split()[:3])
            continue
        numbers = [int(number) for number in _UV_AND_NORMAL.sub("", fields).split()]
        corners += [number + len(vertices) if number < 0 else number - 1 for number in numbers]
        corner_counts.append(len(numbers))
    if any(len(vertex) < 3 for vertex in vertices):
        raise ValueError("a vertex has fewer than three coordinates")
    points = np.array(vertices, dtype=float).reshape(-1, 3)
    if not corners:
        return Mesh(points, np.empty((0, 3), dtype=np.int64))
    if min(corners) < 0 or max(corners) >= len(points):
        raise IndexError("a face refers to a vertex that does not exist")
    faces = np.array(corners)[triangulate(points[corners], np.array(corner_counts))]
    used, renumbered = np.unique(faces, return_inverse=True)
    return Mesh(points[used], renumbered.reshape(-1, 3))


def read_materials(path: Path) -> ObjMaterials:
    """Finds all that an OBJ names.

    Raises:
        InputError: A colour texture is missing, which Blender would render in magenta.
    """
    libraries, missing = _libraries(path)
    lines = []
    color_files = []
    other_maps = []
    for library in libraries:
        color_files.append(library)
        for line in _read_text(library).splitlines():
            named = _TEXTURE.match(line)
            if named is None:
                lines.append(line)
                continue
            is_color = named["kind"].lower() == _COLOR_MAP
            texture = find_linked(named["name"], library.parent)
            if texture is None and is_color:
                cause = f"the texture {named['name']} does not exist"
                raise InputError(library, cause, "Put it beside this file")
            if texture is None:
                missing.append(named["name"])
                continue
            lines.append(named["statement"] + str(texture))
            if is_color:
                color_files.append(texture)
            else:
                other_maps.append(texture)
    return ObjMaterials("\n".join([*lines, ""]), color_files, other_maps, missing)


def _libraries(path: Path) -> tuple[list[Path], list[str]]:
    """The material files that were found, and the names of those that were not."""
    found = []
    missing = []
    for name in _LIBRARY.findall(_read_text(path)):
        # The line holds one name with spaces in it, or several names.
        if library := find_linked(name, path.parent):
            found.append(library)
        elif several := [library for one in name.split() if (library := find_linked(one, path.parent))]:
            found += several
        else:
            missing.append(name)
    # People rename an OBJ and its material file together, and leave the name inside as it was.
    if not found and (library := find_linked(f"{path.stem}.mtl", path.parent)):
        return [library], []
    return found, missing


def write_clean_copy(path: Path, folder: Path) -> Path:
    """Copies an OBJ and its materials as Blender's importer needs them: plain UTF-8, with textures found."""
    materials = folder / "materials.mtl"
    materials.write_text(read_materials(path).text, encoding="utf-8", errors="surrogateescape")
    copy = folder / "model.obj"
    copy.write_text(
        f"mtllib {materials.name}\n{_LIBRARY.sub('', _read_text(path))}", "utf-8", "surrogateescape", ""
    )
    return copy
