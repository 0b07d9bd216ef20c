"""Reading 3MF with lib3mf, the library of its consortium."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from ...core.errors import InputError, SetupError
from ...core.material import Material
from ...core.mesh import Mesh, concatenate
from ...core.poses import Floats
from ..files import read_bytes
from ..images import read_texture
from .parts import Part, cached_parts, encode_parts, with_unique_names

_MM_PER_UNIT = (0.001, 1, 10, 25.4, 304.8, 1000)  # in the order of lib3mf's ModelUnit
_SLICER_SETTINGS = "Metadata/Slic3r_PE_model.config"  # PrusaSlicer keeps its helpers in the part's own mesh
_HELPER_VOLUME = re.compile(rb'"volume_type" value="(?!ModelPart)')
_HAS_HELPERS = ("it holds a slicer's supports, modifiers or negative volumes", "Export the part alone")


def read_3mf(path: Path) -> list[Part]:
    """Each object where the file's build places it, in millimetres."""
    content = read_bytes(path)
    return cached_parts([b"3mf", content], lambda: encode_parts(_convert(content, path)))


def _convert(content: bytes, path: Path) -> list[Part]:
    try:
        import lib3mf
    except ImportError:
        raise SetupError(path, "reading 3MF needs lib3mf", "Run `pip install lib3mf`") from None
    with ZipFile(io.BytesIO(content)) as package:
        if _SLICER_SETTINGS in package.namelist() and _HELPER_VOLUME.search(package.read(_SLICER_SETTINGS)):
            raise InputError(path, *_HAS_HELPERS)
    model = lib3mf.get_wrapper().CreateModel()
    reader = model.QueryReader("3mf")
    reader.ReadFromBuffer(_with_content_types(content))
    for warning in map(reader.GetWarning, range(reader.GetWarningCount())):
        if "required extension" in str(warning).lower():
            raise InputError(path, "it requires an extension of 3MF that is not read", "Export it as a mesh")
    to_mm = _MM_PER_UNIT[model.GetUnit()]
    parts = []
    items = model.GetBuildItems()
    while items.MoveNext():
        item = items.GetCurrent()
        for body, placement in _placed(item.GetObjectResource(), _matrix(item.GetObjectTransform())):
            if body.GetType() != lib3mf.ObjectType.Model:
                raise InputError(path, *_HAS_HELPERS)
            placement[:3, 3] *= to_mm
            parts.append(Part(body.GetName() or "body", _mesh(body, model, path).scaled(to_mm), placement))
    return with_unique_names(parts)


def _with_content_types(content: bytes) -> bytes:
    """Some programs do not declare the type of `.rels` files. Slicers accept that, and lib3mf does not."""
    name = "[Content_Types].xml"
    rels = (
        b'<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    )
    completed = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as source, ZipFile(completed, "w") as target:
        if b"relationships+xml" in source.read(name):
            return content
        for entry in source.namelist():
            end = b"</Types>"
            target.writestr(entry, source.read(entry).replace(end, rels + end, entry == name))
    return completed.getvalue()


def _matrix(transform: Any) -> Floats:
    matrix = np.eye(4)
    matrix[:3] = np.array(transform.Fields).T
    return matrix


def _placed(resource: Any, model_from_object: Floats) -> Iterator[tuple[Any, Floats]]:
    if resource.IsMeshObject():
        yield resource, model_from_object
        return
    for component in map(resource.GetComponent, range(resource.GetComponentCount())):
        model_from_component = model_from_object @ _matrix(component.GetTransform())
        yield from _placed(component.GetObjectResource(), model_from_component)


def _table(records: list[Any], dtype: str, width: int) -> Any:
    return np.frombuffer(b"".join(map(bytes, records)), dtype).reshape(-1, width)


def _mesh(body: Any, model: Any, path: Path) -> Mesh:
    if body.BeamLattice().GetBeamCount() or not body.GetTriangleCount():
        raise InputError(path, "an object is made of beams or slices, not triangles", "Export it as a mesh")
    points = _table(body.GetVertices(), "f4", 3).astype(float)
    faces = _table(body.GetTriangleIndices(), "u4", 3).astype(np.int64)
    # For each triangle: a group of colours or UV coordinates, and the entry of each corner in it.
    properties = _table(body.GetAllTriangleProperties(), "u4", 4).copy()
    group_id, entry_id, has_default = body.GetObjectLevelProperty()
    if has_default:
        properties[properties[:, 0] == 0] = (group_id, entry_id, entry_id, entry_id)
    meshes = []
    for group_id in np.unique(properties[:, 0]).tolist():
        is_own = properties[:, 0] == group_id
        corners = faces[is_own].ravel()
        if group_id == 0:
            meshes.append(Mesh.from_corners(points, corners))
            continue
        entry_ids, entries = np.unique(properties[is_own, 1:].ravel(), return_inverse=True)
        group = model.GetResourceByID(group_id)
        if hasattr(group, "GetTex2Coord"):
            uv = _table(list(map(group.GetTex2Coord, entry_ids.tolist())), "f8", 2)
            texture = read_texture(path, bytes(group.GetTexture2D().GetAttachment().WriteToBuffer()))
            material = Material(base_color_texture=texture[..., :3].copy())
            meshes.append(replace(Mesh.from_corners(points, corners, uv=uv[entries]), materials=(material,)))
        elif color_of := getattr(group, "GetColor", None) or getattr(group, "GetDisplayColor", None):
            colors = _table(list(map(color_of, entry_ids.tolist())), "u1", 4)[:, :3]
            meshes.append(Mesh.from_corners(points, corners, colors=colors[entries]))
        else:
            raise InputError(
                path, "its layered or mixed materials are not read", "Export it with plain colours"
            )
    return concatenate(meshes)
