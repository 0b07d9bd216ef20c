"""Reading PLY with plyfile, and writing it as BOP's readers expect it."""

import codecs
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.baking import baked
from ...core.errors import InputError
from ...core.material import Material, Pixels
from ...core.mesh import Mesh, concatenate
from ..files import read_bytes, write_whole
from ..images import encode_png, read_texture
from .linked_files import find_linked, require_linked
from .triangulation import triangulate

_MAX_HEADER_BYTES = 65_536
_STRUCTURE = re.compile(rb"^[ \t]*((?:format|element|property)[ \t].*?)\s*$", re.MULTILINE)
_TEXTURE = re.compile(rb"^comment\s+TextureFile\s+(.+?)\s*$", re.MULTILINE | re.IGNORECASE)
_TYPE = re.compile(rb"(?<=\s)(?:u?char|u?short|u?int\d*|float\d*|double)(?=[ \t])")
_OF_TRIANGLES = {"face": {"vertex_indices": 3, "vertex_index": 3, "texcoord": 6}}
_UV_NAMES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"))
_ROWS_AT_ONCE = 50_000
_RGB = ("red", "green", "blue")
_COLOR_NAMES = (_RGB, ("r", "g", "b"), tuple(f"diffuse_{name}" for name in _RGB))


def _header(path: Path) -> bytes:
    """All before `end_header`. Empty if the file has no such line."""
    with path.open("rb") as file:
        header, end, _ = file.read(_MAX_HEADER_BYTES).partition(b"end_header")
    return header if end else b""


def declared_faces(path: Path) -> int | None:
    """How many faces the header announces. None if there is no header."""
    header = _header(path)
    if re.search(rb"^element\s+tristrips\s+[1-9]", header, re.MULTILINE):
        return None
    if declared := re.search(rb"^element\s+face\s+(\d+)", header, re.MULTILINE):
        return int(declared[1])
    return 0 if header else None


def _texture_names(header: bytes) -> list[str]:
    return [name.decode(errors="surrogateescape") for name in _TEXTURE.findall(header)]


def linked_files(path: Path) -> list[Path]:
    return [file for name in _texture_names(_header(path)) if (file := find_linked(name, path.parent))]


def read_ply(path: Path, appearance: bool) -> Mesh:
    header = _header(path)
    if not header.removeprefix(codecs.BOM_UTF8).lower().startswith(b"ply"):
        raise ValueError("it has no PLY header")
    if b"element tristrips" in header:
        raise InputError(path, "its triangle strips are not read", "Export it again with triangles")
    vertex_rows, face_rows = _read_rows(header, read_bytes(path)[len(header) :].partition(b"\n")[2])
    points = _columns(vertex_rows, ("x", "y", "z"))
    if points is None:
        raise ValueError("its vertices have no x, y and z")
    if re.search(rb"property\s+float(32)?\s+x\s", header):  # as the same file in binary would hold them
        points = points.astype(np.float32)
    points = points.astype(float)
    polygons = face_rows["vertex_index" if "vertex_index" in face_rows.dtype.names else "vertex_indices"]
    corner_counts = np.full(len(polygons), 3) if polygons.ndim == 2 else np.array(list(map(len, polygons)))
    corners = _flattened(polygons).astype(np.int64)
    if corners.min() < 0 or corners.max() >= len(points):
        raise ValueError("a face refers to a vertex that does not exist")
    triangles = triangulate(points, corners, corner_counts)
    mesh = Mesh(points, corners[triangles])
    if not appearance:
        return mesh

    polygon_of_triangle = np.repeat(np.arange(len(polygons)), corner_counts)[triangles[:, 0]]
    if names := _texture_names(header):
        if "texcoord" in face_rows.dtype.names:
            uv = _flattened(face_rows["texcoord"]).reshape(len(corners), 2)[triangles.ravel()].astype(float)
            textured = Mesh.from_corners(points, mesh.faces.ravel(), uv=uv)
        else:
            textured = replace(mesh, uv=_columns(vertex_rows, *_UV_NAMES))
        if textured.uv is not None:
            textures = [read_texture(require_linked(name, path))[..., :3].copy() for name in names]
            numbers = _columns(face_rows[polygon_of_triangle], ("texnumber",))
            return _with_textures(textured, textures, numbers)
    if (colors := _colors(vertex_rows, header)) is not None:
        return replace(mesh, colors=colors)
    if (colors := _colors(face_rows, header)) is not None:
        return Mesh.from_corners(points, mesh.faces.ravel(), colors=colors[polygon_of_triangle.repeat(3)])
    return mesh


def _read_rows(header: bytes, body: bytes) -> tuple[Any, Any]:
    """The tables of vertices and of faces.

    plyfile maps a binary file of triangles at once, but parses text slowly and fails on a comment that is
    not ASCII. So it gets a copy without comments, in which text has become binary.
    """
    from plyfile import PlyData, PlyElementParseError

    structure = b"\n".join(_STRUCTURE.findall(header))
    is_text = b"ascii" in structure.partition(b"\n")[0]
    if is_text:
        structure = _TYPE.sub(b"double", structure.replace(b"ascii", b"binary_little_endian", 1))
        body = np.array(body.rstrip(b"\0\x1a").split(), dtype="<f8").tobytes()
    with tempfile.TemporaryFile() as file:
        file.writelines([b"ply\n", structure, b"\nend_header\n", body])
        file.seek(0)
        try:
            elements = PlyData.read(file, known_list_len=_OF_TRIANGLES)
        except PlyElementParseError:  # it has other polygons, or it is damaged
            file.seek(0)
            elements = PlyData.read(file)
        if file.read().strip(b"" if is_text else b"\0\x1a \r\n"):
            raise ValueError("it holds more numbers than its header declares")
        return np.array(elements["vertex"].data), np.array(elements["face"].data)


def _flattened(lists: Any) -> Any:
    return lists.ravel() if lists.ndim == 2 else np.concatenate(lists)


def _columns(rows: Any, *spellings: tuple[str, ...]) -> Any:
    """The columns under the first of these sets of names that the table has, or None."""
    for names in spellings:
        if set(names) <= set(rows.dtype.names):
            return np.column_stack([rows[name] for name in names]).astype(float)
    return None


def _colors(rows: Any, header: bytes) -> Pixels | None:
    colors = _columns(rows, *_COLOR_NAMES)
    if colors is None:
        return None
    if colors.max() > 255:
        colors /= 257  # 16 bits
    elif colors.max() <= 1 and re.search(rb"(float\d*|double)\s+(r|red|diffuse_red)\s", header):
        colors *= 255
    return np.rint(colors.clip(0, 255)).astype(np.uint8)


def _with_textures(mesh: Mesh, textures: list[Pixels], numbers: Any) -> Mesh:
    """`numbers` is MeshLab's (F, 1) `texnumber`, which is -1 for a face without a texture."""
    if numbers is None and len(textures) > 1:
        raise ValueError(f"it names {len(textures)} textures, and its faces have no `texnumber`")
    if numbers is None or not numbers.any():
        return replace(mesh, texture=textures[0])
    assert mesh.uv is not None
    parts = []
    for number in np.unique(numbers).astype(int):
        corners = mesh.faces[numbers[:, 0] == number].ravel()
        part = Mesh.from_corners(mesh.vertices, corners, uv=mesh.uv[corners])
        materials = (Material(base_color_texture=textures[number]),) if number >= 0 else ()
        parts.append(replace(part, materials=materials))
    return concatenate(parts)


def write_ply(path: Path, mesh: Mesh, *, as_text: bool = False) -> None:
    """Writes PLY with the property names that BOP's readers expect, and the texture beside it.

    BOP's models are written `as_text`: BlenderProc rewrites a textured PLY, and spoils a binary one.
    """
    mesh = baked(mesh)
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
        vertex_row = " ".join(["%.9g"] * len(columns)) + "\n"  # every digit of a float32
        blocks = [*_as_text(np.column_stack(list(columns.values())), vertex_row)]
        blocks += _as_text(mesh.faces, "3 %d %d %d\n")
        write_whole(path, "\n".join(header).encode() + b"".join(blocks))
        return
    vertices = np.rec.fromarrays(list(columns.values()))
    faces = np.empty(len(mesh.faces), dtype=[("corners", "u1"), ("indices", "<i4", 3)])
    faces["corners"], faces["indices"] = 3, mesh.faces
    write_whole(path, "\n".join(header).encode() + vertices.tobytes() + faces.tobytes())


def _as_text(table: Any, row_format: str) -> Iterator[bytes]:
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[start : start + _ROWS_AT_ONCE]
        yield (row_format * len(rows) % tuple(rows.ravel().tolist())).encode()
