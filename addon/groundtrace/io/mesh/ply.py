"""Decoding PLY: polygons and plain binary triangles through plyfile, and the rest through trimesh."""

import codecs
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core.mesh import Mesh
from ..files import read_bytes
from .linked_files import find_linked
from .triangulation import triangulate

_MAX_HEADER_BYTES = 65_536
_NOT_STRUCTURE = re.compile(rb"^[ \t]*(?:(?:comment|obj_info)\b.*)?\r?\n", re.MULTILINE)
_LIST_NAME = re.compile(rb"^property\s+list\s+\S+\s+\S+\s+(\S+)", re.MULTILINE)
_UV_NAMES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"))
_RGB = ("red", "green", "blue")


def _header(path: Path) -> bytes:
    """All before `end_header`. Empty if the file has no such line."""
    with path.open("rb") as file:
        return b"".join(file.read(_MAX_HEADER_BYTES).split(b"end_header")[:-1][:1])


def declared_faces(path: Path) -> int | None:
    """How many faces the header announces. None if there is no header."""
    header = _header(path)
    if declared := re.search(rb"^element\s+face\s+(\d+)", header, re.MULTILINE):
        return int(declared[1])
    return 0 if header else None


def texture_of(path: Path) -> Path | None:
    """The texture that the header names: where it is, or else where it should be."""
    named = re.search(rb"^comment\s+TextureFile\s+(.+?)\s*$", _header(path), re.MULTILINE | re.IGNORECASE)
    if named is None:
        return None
    name = named[1].decode(errors="surrogateescape")
    return find_linked(name, path.parent) or path.parent / name


def decode_ply(path: Path, appearance: bool) -> Mesh:
    """The surface, with its colours or UV coordinates if `appearance` is set. The texture is not read."""
    header = _header(path)
    if not appearance and _is_plain_binary(header):
        with suppress(Exception):  # it has other polygons, or something that the readers below mend or name
            return _decode_binary_triangles(path)

    import trimesh  # most of a second and 100 MB, which the usual file does not cost

    # Comments are in any encoding, and mean nothing to the geometry.
    body = read_bytes(path)[len(header) :]
    content = _NOT_STRUCTURE.sub(b"", header.removeprefix(codecs.BOM_UTF8)) + body
    # trimesh fails on binary polygons of mixed sizes, and cuts other polygons into fans.
    with suppress(Exception):
        loaded = trimesh.load(io.BytesIO(content), "ply", process=False, skip_materials=True, force="mesh")
        if len(loaded.faces) == declared_faces(path):
            mesh = Mesh(np.asarray(loaded.vertices), np.asarray(loaded.faces))
            return _with_visual(mesh, loaded.visual) if appearance else mesh
    return _decode_polygons(content, appearance)


def _is_plain_binary(header: bytes) -> bool:
    """Whether its only list is the faces' corners, so that plyfile can map it instead of parsing it."""
    return b"format binary" in header and _LIST_NAME.findall(header) == [b"vertex_indices"]


def _decode_binary_triangles(path: Path) -> Mesh:
    from plyfile import PlyData

    elements = PlyData.read(path, known_list_len={"face": {"vertex_indices": 3}})
    faces = np.array(elements["face"].data["vertex_indices"], dtype=np.int64)
    return Mesh(_columns(elements["vertex"].data, ("x", "y", "z")).astype(float), faces)


def _with_visual(mesh: Mesh, visual: Any) -> Mesh:
    if visual.kind == "vertex":
        return Mesh(mesh.vertices, mesh.faces, np.array(visual.vertex_colors[:, :3]))
    if visual.kind == "face" and len(visual.face_colors) == len(mesh.faces):
        return _apart(mesh, colors=np.repeat(visual.face_colors[:, :3], 3, axis=0))
    if getattr(visual, "uv", None) is not None:
        return Mesh(mesh.vertices, mesh.faces, uv=np.array(visual.uv))
    return mesh


def _apart(mesh: Mesh, **of_corners: Any) -> Mesh:
    """Gives every corner a vertex of its own, so that it can have its own colour or UV coordinates."""
    corners = mesh.vertices[mesh.faces].reshape(-1, 3)
    return Mesh(corners, np.arange(len(corners)).reshape(-1, 3), **of_corners)


def _decode_polygons(content: bytes, appearance: bool) -> Mesh:
    from plyfile import PlyData
    from trimesh.visual.color import to_rgba

    elements = PlyData.read(io.BytesIO(content))
    vertex_rows = elements["vertex"].data
    face_rows = elements["face"].data
    points = _columns(vertex_rows, ("x", "y", "z")).astype(float)
    polygons = face_rows["vertex_index" if _has(face_rows, ("vertex_index",)) else "vertex_indices"]
    corners = np.concatenate(polygons).astype(np.int64)
    corner_counts = np.array([len(polygon) for polygon in polygons])
    if corners.min() < 0 or corners.max() >= len(points):
        raise IndexError("a face refers to a vertex that does not exist")
    triangles = triangulate(points[corners], corner_counts)
    mesh = Mesh(points, corners[triangles])
    if not appearance:
        return mesh

    if _has(face_rows, ("texcoord",)):
        corner_uv = np.concatenate(face_rows["texcoord"]).reshape(-1, 2).astype(float)
        return _apart(mesh, uv=corner_uv[triangles.ravel()])
    if _has(vertex_rows, _RGB):
        return Mesh(points, mesh.faces, to_rgba(_columns(vertex_rows, _RGB))[:, :3])
    if _has(face_rows, _RGB):
        corner_colors = np.repeat(to_rgba(_columns(face_rows, _RGB))[:, :3], corner_counts, axis=0)
        return _apart(mesh, colors=corner_colors[triangles.ravel()])
    for names in _UV_NAMES:
        if _has(vertex_rows, names):
            return Mesh(points, mesh.faces, uv=_columns(vertex_rows, names).astype(float))
    return mesh


def _has(rows: Any, names: tuple[str, ...]) -> bool:
    return set(names) <= set(rows.dtype.names)


def _columns(rows: Any, names: tuple[str, ...]) -> Any:
    return np.column_stack([rows[name] for name in names])
