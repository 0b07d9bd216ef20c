"""Leaves out the triangles that cannot change a depth image, before they are rasterized.

A scanned model has tens of thousands of triangles and may cover a few thousand pixels, so most of its
triangles fall between the pixel centres. A software rasterizer spends most of its time on finding that out.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ..core.camera import Box
from ..core.mesh import Mesh
from ..core.poses import Bools, Floats, Ints

# A rasterizer snaps vertices to 1/256 of a pixel, and projects them in float32. This covers both.
_SNAP_PX = np.float32(1 / 128)
# Snapping can turn a triangle that is seen edge-on towards the camera, so those up to this cosine stay.
_EDGE_ON_COSINE = 0.1
# A vertex's column and row are each counted in 16 bits, in halves of a pixel.
_FARTHEST_PX = 2**13
_UNCHECKED: Final = "wrap"  # the mode in which `take` is fastest
_NO_FACES = np.empty(0, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class RasterMesh:
    """A mesh as the rasterizer takes it."""

    vertices: NDArray[np.float32]
    """(N, 3) around the mesh's centre, so that a far-off origin costs no float32 precision."""
    faces: NDArray[np.uint32]
    winding: int
    """See `outward_winding`."""

    @classmethod
    def of(cls, mesh: Mesh) -> "RasterMesh":
        winding, two_sided = outward_winding(mesh)
        used, faces = drawing_order(with_both_sides(mesh, two_sided))
        return cls(np.ascontiguousarray(mesh.vertices[used] - mesh.centre, dtype=np.float32), faces, winding)

    @cached_property
    def _homogeneous(self) -> NDArray[np.float32]:
        """(4, N)"""
        return np.vstack([self.vertices.T, np.ones(len(self.vertices), dtype=np.float32)])

    @cached_property
    def _corners(self) -> Ints:
        """(3, F), in the type that numpy indexes with."""
        return np.ascontiguousarray(self.faces.T, dtype=np.intp)

    @cached_property
    def _planes(self) -> NDArray[np.float32]:
        """(4, F): the product with a homogeneous point is its height above each face's outer side."""
        mesh = Mesh(self.vertices.astype(float), self._corners.T)
        normals = self.winding * mesh.area_vectors / np.maximum(mesh.areas, np.finfo(float).tiny)[:, None]
        offsets = -np.einsum("ij,ij->i", normals, mesh.vertices[self._corners[0]])
        return np.ascontiguousarray([*normals.T, offsets], dtype=np.float32)

    def front_faces(self, viewpoint: Floats) -> NDArray[np.uint32]:
        """The faces of a closed mesh that may look at `viewpoint`, which is in the frame of `vertices`."""
        return self.faces.take(np.flatnonzero(self._look_at(viewpoint)), axis=0)

    def _look_at(self, viewpoint: Floats) -> Bools:
        heights = np.array([*viewpoint, 1], dtype=np.float32) @ self._planes
        return heights > -_EDGE_ON_COSINE * math.hypot(*viewpoint)

    def faces_on_pixel_centres(
        self, pixel_from_vertex: Floats, viewpoint: Floats, image: Box | None = None
    ) -> NDArray[np.uint32]:
        """The faces that may show at some pixel's centre. The mesh must lie wholly beyond the near plane.

        Args:
            pixel_from_vertex: 3x4, to homogeneous pixels whose centres are whole numbers.
            viewpoint: The camera's position in the frame of `vertices`.
            image: The pixels that count, if the mesh may reach beyond them.
        """
        homogeneous = pixel_from_vertex.astype(np.float32) @ self._homogeneous
        pixels = homogeneous[:2] / homogeneous[2]
        if not np.abs(pixels).max() < _FARTHEST_PX:
            return self.faces
        clamped = pixels
        if image:  # a face beyond an edge then lies on that edge, between two rows or columns of centres
            edges = np.array(image, dtype=np.float32).reshape(2, 2, 1) - 0.5
            clamped = np.minimum(np.maximum(pixels, edges[0]), edges[1])
        needed = _straddle_pixel_centres(clamped, self._corners)
        if self.winding:
            needed &= self._look_at(viewpoint)
        chosen = np.flatnonzero(needed)
        misses = _miss_their_pixel_centre(pixels, self._corners.take(chosen, axis=1, mode=_UNCHECKED))
        return self.faces.take(chosen[~misses], axis=0)


def _straddle_pixel_centres(pixels: Floats, corners: Ints) -> Bools:
    """For (2, N) vertices and (3, F) corners: whether each triangle's box holds a pixel's centre."""
    # Even between two columns of pixel centres and odd on one; likewise for the rows.
    cells = (np.floor(pixels - _SNAP_PX) + np.floor(pixels + _SNAP_PX)).astype(np.int16).view(np.uint16)
    packed = cells[0].astype(np.uint32) << 16 | cells[1]
    a, b, c = packed.take(corners, mode=_UNCHECKED)
    crossings = (a ^ b) | (a ^ c) | (a & 0x0001_0001)
    return (crossings > 0xFFFF) & (crossings << 16 > 0)


def _miss_their_pixel_centre(pixels: Floats, corners: Ints) -> Bools:
    """Whether each triangle's box holds only one pixel's centre, and that lies outside the triangle."""
    u = pixels[0].take(corners, mode=_UNCHECKED)
    v = pixels[1].take(corners, mode=_UNCHECKED)
    u -= np.ceil(u.min(axis=0) - _SNAP_PX)
    v -= np.ceil(v.min(axis=0) - _SNAP_PX)
    has_one_centre = np.maximum(u, v).max(axis=0) < 1 - _SNAP_PX
    # Each is twice the area between that centre and an edge. Inside, all have one sign.
    areas = np.array([u[0] * v[1] - u[1] * v[0], u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2]])
    return has_one_centre & (areas.min(axis=0) < -2 * _SNAP_PX) & (areas.max(axis=0) > 2 * _SNAP_PX)


def faces_in_spatial_order(mesh: Mesh) -> Ints:
    """The faces along Morton's curve: the bits of a triangle's three cell numbers are interleaved."""
    cells = ((mesh.vertices - mesh.bounds[0]) * (1023 / mesh.diagonal)).astype(np.int32)
    spread_bits = sum((np.arange(1024) >> bit & 1) << 3 * bit for bit in range(10))
    place_on_curve = np.take(spread_bits, cells) @ (1, 2, 4)
    return mesh.faces[np.argsort(place_on_curve[mesh.faces[:, 0]], kind="stable")]


def drawing_order(mesh: Mesh) -> tuple[Ints, NDArray[np.uint32]]:
    """Orders the triangles along a space-filling curve, so that neighbours reuse their transformed vertices.

    Returns the vertices' indices in the order of their first use, and the faces as indices into those.
    """
    faces = faces_in_spatial_order(mesh)
    used, first_use, corners = np.unique(faces, return_index=True, return_inverse=True)
    order = np.argsort(first_use)
    return used[order], np.argsort(order).astype(np.uint32)[corners].reshape(-1, 3)


def outward_winding(mesh: Mesh) -> tuple[int, Ints]:
    """1 or -1 if the mesh is made of closed shells that all face outwards, or all inwards. Otherwise 0.

    From outside such a mesh, every ray meets a face that looks at it first, so the others can be skipped.
    That holds for a scan with flipped faces too, if they get both sides, and so do the faces around them,
    where the surface is often folded. The indices of all these come second.
    """
    flipped = _NO_FACES if mesh.is_closed else _flipped_faces(mesh)
    if len(flipped):
        faces = mesh.faces.copy()
        faces[flipped] = faces[flipped, ::-1]
        mesh = Mesh(mesh.vertices, faces)
    if not mesh.is_closed:
        return 0, _NO_FACES
    volumes = np.einsum("ij,ij->i", mesh.vertices[mesh.faces[:, 0]] - mesh.centre, mesh.area_vectors)
    shells = _components(len(mesh.vertices), mesh.faces)[mesh.faces[:, 0]]
    signs = np.unique(np.sign(np.bincount(shells, volumes)[np.unique(shells)]))
    if len(signs) != 1:
        return 0, _NO_FACES
    return int(signs[0]), np.flatnonzero(np.isin(mesh.faces, mesh.faces[flipped]).any(axis=1))


def with_both_sides(mesh: Mesh, chosen: Ints) -> Mesh:
    """Adds a reversed copy of each of the chosen faces."""
    if not len(chosen):
        return mesh
    materials = mesh.face_materials
    if materials is not None:
        materials = np.concatenate([materials, materials[chosen]])
    return replace(mesh, faces=np.vstack([mesh.faces, mesh.faces[chosen, ::-1]]), face_materials=materials)


def _flipped_faces(mesh: Mesh) -> Ints:
    """Those that run against most of their shell, if the mesh is watertight."""
    if len(mesh.faces) % 2:
        return _NO_FACES
    start = mesh.faces.astype(np.int64).ravel()
    end = np.roll(mesh.faces, -1, axis=1).astype(np.int64).ravel()
    edges = np.minimum(start, end) << 32 | np.maximum(start, end)
    one, other = np.argsort(edges).reshape(-1, 2).T
    if not np.array_equal(edges[one], edges[other]):
        return _NO_FACES
    # Node 2k is face k as it is, and 2k + 1 is that face reversed. Linked nodes agree along an edge.
    links = np.column_stack([one // 3 * 2, other // 3 * 2 + (start[one] == start[other])])
    as_given, as_reversed = _components(2 * len(mesh.faces), np.vstack([links, links ^ 1])).reshape(-1, 2).T
    votes = np.bincount(as_given, minlength=2 * len(mesh.faces))
    return np.flatnonzero(votes[as_reversed] > votes[as_given])


def _components(count: int, links: Ints) -> Ints:
    """Labels connected nodes by their lowest: each row of `links` joins its labels until none changes."""
    labels = np.arange(count)
    while True:
        linked = labels[links.T]
        lowest = linked.min(axis=0)
        if (linked == lowest).all():
            return labels
        np.minimum.at(labels, linked.ravel(), np.tile(lowest, len(linked)))
        while not np.array_equal(labels, shorter := labels[labels]):
            labels = shorter
