"""Meshes in OpenGL's buffers: in full for the picture and the labels, and coarser for shadows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ....core.color import to_linear
from ....core.material import Material
from ....core.mesh import CREASE_DEG, Mesh
from ....core.poses import Floats, Ints
from ....labelling.culling import (
    RasterMesh,
    drawing_order,
    faces_in_spatial_order,
    outward_winding,
    with_both_sides,
)
from .gl import Texture, Triangles

DENSE_FACES = 2000
"""With fewer faces, culling or simplifying a mesh costs more than it saves."""

_TEXTURES = {
    "color_map": "base_color_texture",
    "roughness_map": "roughness_texture",
    "metallic_map": "metallic_texture",
    "normal_map": "normal_texture",
    "emission_map": "emission_texture",
}


@dataclass(frozen=True)
class Part:
    """The faces of a mesh that have one material."""

    material: Material
    maps: dict[str, Texture]
    """By their names in surface.frag."""
    has_vertex_colors: bool
    geometry: RasterMesh
    triangles: Triangles


class UploadedMesh:
    """Its vertices are measured from `origin_of(mesh)`."""

    def __init__(self, GL: Any, mesh: Mesh) -> None:
        self._gl = GL
        self.winding = 0
        if len(mesh.faces) >= DENSE_FACES:
            self.winding, two_sided = outward_winding(mesh.welded())
            mesh = with_both_sides(mesh, two_sided)
        self._mesh = mesh
        self._simplified: dict[int, tuple[RasterMesh, Triangles]] = {}
        shaded = with_normals(mesh)
        groups = [(material, faces) for material, faces in shaded.material_groups() if len(faces)]
        self.parts = [self._upload(shaded, material, faces) for material, faces in groups]
        self._textures = [texture for part in self.parts for texture in part.maps.values()]
        self.nbytes = sum(part.triangles.nbytes for part in self.parts)
        self.nbytes += sum(texture.nbytes for texture in self._textures)

    def _upload(self, mesh: Mesh, material: Material, face_indices: Ints) -> Part:
        assert mesh.normals is not None
        used, faces = drawing_order(Mesh(mesh.vertices, mesh.faces[face_indices]))
        vertices = (mesh.vertices[used].astype(np.float32) - origin_of(self._mesh)).astype(np.float32)
        geometry = RasterMesh(vertices, faces, self.winding)
        colors = None if mesh.colors is None else to_linear(mesh.colors[used] / 255)
        uv = None if mesh.uv is None else mesh.uv[used]
        triangles = Triangles(self._gl, [vertices, mesh.normals[used], colors, uv], geometry.faces)
        maps = {
            name: Texture.of_image(self._gl, pixels)
            for name, field in _TEXTURES.items()
            if (pixels := getattr(material, field)) is not None
        }
        return Part(material, maps, colors is not None, geometry, triangles)

    def shadow_casters(self, texel: float) -> list[tuple[RasterMesh, Triangles]]:
        """The mesh for a shadow map whose texels have this size, in the mesh's own unit."""
        if len(self._mesh.faces) < DENSE_FACES:
            return [(part.geometry, part.triangles) for part in self.parts]
        level = math.ceil(math.log2(1.5 * texel))
        if level not in self._simplified:
            coarse = clustered(self._mesh, 2.0**level)
            vertices = (coarse.vertices - origin_of(self._mesh)).astype(np.float32)
            geometry = RasterMesh(vertices, coarse.faces.astype(np.uint32), self.winding)
            self._simplified[level] = geometry, Triangles(self._gl, [vertices], geometry.faces)
        return [self._simplified[level]]

    def free(self) -> None:
        for texture in self._textures:
            texture.free()
        for part in self.parts:
            part.triangles.free()
        for _, triangles in self._simplified.values():
            triangles.free()


def origin_of(mesh: Mesh) -> Floats:
    """The mesh's centre, from which a far-off origin costs no float32 precision.

    It is rounded as a dump's model file is, so that the mask pass gets the very same vertices from that.
    """
    low, high = mesh.bounds.astype(np.float32).astype(float)
    return (low + high) / 2


def with_normals(mesh: Mesh) -> Mesh:
    """The mesh with vertex normals on its faces' front side. Without its own, it is split at its creases."""
    if mesh.normals is not None:
        agreement = np.einsum("ij,ij->", mesh.normals[mesh.faces[:, 0]], mesh.area_vectors)
        return mesh if agreement >= 0 else replace(mesh, normals=-mesh.normals)
    face_normals = _unit(mesh.area_vectors)
    fan_of_corner = _smooth_fans(mesh.faces, face_normals)
    edges = _unit(mesh.vertices[np.roll(mesh.faces, -1, axis=1)] - mesh.vertices[mesh.faces])
    angles = np.arccos(np.clip(-np.einsum("fki,fki->fk", edges, np.roll(edges, 1, axis=1)), -1, 1))
    weighted = (angles[..., None] * face_normals[:, None]).reshape(-1, 3)
    normals = np.column_stack([np.bincount(fan_of_corner, axis) for axis in weighted.T])
    vertex_of_fan = np.empty(len(normals), dtype=np.intp)
    vertex_of_fan[fan_of_corner] = mesh.faces.ravel()
    return replace(
        mesh,
        vertices=mesh.vertices[vertex_of_fan],
        faces=fan_of_corner.reshape(-1, 3),
        normals=_unit(normals),
        colors=None if mesh.colors is None else mesh.colors[vertex_of_fan],
        uv=None if mesh.uv is None else mesh.uv[vertex_of_fan],
    )


def _smooth_fans(faces: Ints, face_normals: Floats) -> Ints:
    """Numbers the (3 F,) corners. Two at one vertex share a number if no crease separates their faces."""
    corners = np.arange(faces.size)
    next_corners = np.roll(corners.reshape(-1, 3), -1, axis=1).ravel()
    start = faces.ravel().astype(np.int64)
    end = start[next_corners]
    # Edge k leaves corner k. Its twin is the edge of another face that runs the other way.
    forwards = start << 32 | end
    backwards = end << 32 | start
    order = np.argsort(forwards, kind="stable")  # of several twins, the first counts
    twins = order[np.searchsorted(forwards[order], backwards).clip(max=len(order) - 1)]
    cosines = np.einsum("ij,ij->i", face_normals[corners // 3], face_normals[twins // 3])
    is_smooth = (forwards[twins] == backwards) & (cosines > np.cos(np.radians(CREASE_DEG)))
    pairs = corners[is_smooth], next_corners[twins[is_smooth]]
    graph = coo_array((np.ones(len(pairs[0])), pairs), shape=(faces.size, faces.size))
    return connected_components(graph, directed=False)[1]


def _unit(vectors: NDArray[Any]) -> NDArray[Any]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def clustered(mesh: Mesh, cell: float) -> Mesh:
    """Joins the vertices in each cube of a grid at their mean, so that no point moves out of its cube."""
    cubes = ((mesh.vertices - mesh.bounds[0]) / max(cell, mesh.diagonal / 2**20)).astype(np.int64)
    _, cluster, counts = np.unique(cubes @ (1, 2**21, 2**42), return_inverse=True, return_counts=True)
    vertices = np.column_stack([np.bincount(cluster, axis) / counts for axis in mesh.vertices.T])
    faces = cluster[faces_in_spatial_order(mesh)]
    return Mesh(vertices, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)])
