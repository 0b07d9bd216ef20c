"""Triangle meshes: their appearance, extent, diameter and origin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .material import UNCOLORED, Material
from .poses import Floats, Ints

_CORNER_IS_HIGH = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)], dtype=bool)
# Two outward triangles for each side of a box, over the corners in the order above.
_BOX_SIDES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_BOX_FACES = _BOX_SIDES[:, [0, 1, 2, 0, 2, 3]].reshape(12, 3)
_TINY = 1e-30  # stands in for a length or an area of 0 that would be divided by
_SAME_SHAPE = 5e-5  # of the diagonal: above the rounding of float32 and of text files, below any real edit
_LEAST_THICKNESS = 1e-3  # of the diagonal
_PAIRS_AT_ONCE = 4_000_000  # 32 MB of distances
_ROWS_IN_CACHE = 16_384  # arithmetic on blocks that stay in the processor's cache is twice as fast
_PER_VERTEX: dict[str, Any] = {"colors": np.full(3, 255, np.uint8), "uv": np.zeros(2), "normals": np.zeros(3)}
"""The attributes of a vertex, each with the value that stands for none."""
_WHITE = Material()

CREASE_DEG = 35
"""A mesh without normals is shaded smoothly across the edges that bend by less than this."""

FAR_ORIGIN = 1.0
"""In diagonals of the bounding box, from its centre. An origin on a corner of the part is at 0.5."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """A surface, with an appearance in one of two forms.

    A model to render has `materials`. A BOP model has only `colors`, or `uv` and one `texture`, and
    `baking.baked` gives that form. A vertex is repeated where its normal, colour, UV coordinates or material
    jump.
    """

    vertices: Floats
    """(N, 3)"""
    faces: Ints
    """(F, 3)"""
    colors: NDArray[np.uint8] | None = None
    """(N, 3) sRGB"""
    uv: Floats | None = None
    """(N, 2), with v pointing up"""
    texture: NDArray[np.uint8] | None = None
    """(H, W, 3) sRGB"""
    normals: Floats | None = None
    """(N, 3), the file's own. Without them, faces that share vertices are smooth up to a crease angle."""
    materials: tuple[Material, ...] = ()
    face_materials: Ints | None = None
    """(F,) indices into `materials`. None if all faces have the first."""

    @property
    def has_color(self) -> bool:
        return bool(self.materials) or self.colors is not None or self.texture is not None

    def material_groups(self) -> list[tuple[Material, Ints]]:
        """Each material with the indices of its faces, whichever form the appearance has."""
        if self.face_materials is not None:
            return [(m, np.flatnonzero(self.face_materials == i)) for i, m in enumerate(self.materials)]
        material = UNCOLORED
        if self.materials:
            material = self.materials[0]
        elif self.has_color:
            material = _WHITE if self.texture is None else Material(base_color_texture=self.texture)
        return [(material, np.arange(len(self.faces)))]

    @classmethod
    def box(cls, low: Floats, high: Floats) -> Self:
        return cls(np.where(_CORNER_IS_HIGH, high, low).astype(float), _BOX_FACES)

    @classmethod
    def from_corners(cls, points: Floats, corners: Ints, **per_corner: Any) -> "Mesh":
        """Builds a mesh from (3F,) indices into `points`, and the `colors`, `uv` or `normals` of each."""
        given = {name: values for name, values in per_corner.items() if values is not None}
        kept, index = _distinct_rows([corners[:, None], *given.values()])
        per_vertex = {name: values[kept] for name, values in given.items()}
        return cls(points[corners[kept]], index.reshape(-1, 3), **per_vertex)

    @cached_property
    def bounds(self) -> Floats:
        """(2, 3): the lowest and the highest corner."""
        return np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)])

    @cached_property
    def centre(self) -> Floats:
        """The centre of the bounding box."""
        return self.bounds.mean(axis=0)

    @cached_property
    def corners(self) -> Floats:
        """(8, 3) corners of the bounding box; z varies fastest, then y."""
        return np.where(_CORNER_IS_HIGH, self.bounds[1], self.bounds[0])

    @cached_property
    def diagonal(self) -> float:
        return float(np.linalg.norm(self.bounds[1] - self.bounds[0]))

    @cached_property
    def area_vectors(self) -> Floats:
        """(F, 3): each face's normal times its area."""
        axes = np.ascontiguousarray(self.vertices.T)
        doubled = np.empty((len(self.faces), 3))
        for start in range(0, len(self.faces), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            a, b, c = (axes.take(corner, axis=1) for corner in self.faces[rows].T)
            doubled[rows] = np.cross(b - a, c - a, axis=0).T
        return doubled / 2

    @cached_property
    def areas(self) -> Floats:
        return np.linalg.norm(self.area_vectors, axis=1)

    @cached_property
    def volume(self) -> float:
        """Negative when the faces point inwards. Only meaningful for a mesh that is about closed."""
        first = self.vertices[self.faces[:, 0]] - self.centre
        return float(np.einsum("ij,ij->", first, self.area_vectors) / 3)

    @cached_property
    def vertex_normals(self) -> Floats:
        corners = self.faces.ravel()
        sums = np.column_stack(
            [np.bincount(corners, w.repeat(3), len(self.vertices)) for w in self.area_vectors.T]
        )
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), _TINY)

    @cached_property
    def has_repeats(self) -> bool:
        """Whether a face names a vertex twice, or two faces may have the same vertices."""
        low, middle, high = np.sort(self.faces, axis=1).astype(np.int64).T
        keys = np.sort((low * len(self.vertices) + middle) * len(self.vertices) + high)  # it may overflow
        return bool((low == middle).any() or (middle == high).any() or (keys[1:] == keys[:-1]).any())

    @cached_property
    def is_closed(self) -> bool:
        """Whether every edge is walked as often forwards as backwards, so that no ray can enter unseen."""
        start = self.faces.astype(np.int64).ravel()
        end = np.roll(self.faces, -1, axis=1).astype(np.int64).ravel()
        return np.array_equal(np.sort(start << 32 | end), np.sort(end << 32 | start))

    @cached_property
    def surface_moments(self) -> tuple[Floats, Floats]:
        """The centroid of the surface, and its 3x3 covariance."""
        weights = self.areas / max(self.areas.sum(), _TINY)
        vertex_weights = np.bincount(self.faces.ravel(), weights.repeat(3), len(self.vertices))
        centre = vertex_weights @ self.vertices / 3
        offsets = self.vertices - centre
        sums = sum(offsets.take(corner, axis=0) for corner in self.faces.T)
        return centre, ((offsets.T * vertex_weights) @ offsets + (np.transpose(sums) * weights) @ sums) / 12

    @cached_property
    def _moments(self) -> Floats:
        """Lengths that describe the surface whatever the order of its vertices and its triangulation."""
        centre, spread = self.surface_moments
        size = max(self.diagonal, _TINY)
        return np.concatenate([self.bounds.ravel(), centre, spread.ravel() / size, [self.areas.sum() / size]])

    def same_shape(self, other: "Mesh") -> bool:
        """Whether both have the same surface in the same place, to a part in 20,000."""
        return np.allclose(self._moments, other._moments, rtol=0, atol=_SAME_SHAPE * self.diagonal)

    def welded(self) -> "Mesh":
        """The bare surface, with the vertices that lie in one place joined, which STL files keep apart."""
        return Mesh(self.vertices, self.faces).without_repeats()

    def without_repeats(self) -> "Mesh":
        """Joins the vertices that agree in position, colour, UV coordinates and normal, and sorts them."""
        given = {name: values for name in _PER_VERTEX if (values := getattr(self, name)) is not None}
        kept, index = _distinct_rows([self.vertices, *given.values()])
        per_vertex = {name: values[kept] for name, values in given.items()}
        return replace(self, vertices=self.vertices[kept], faces=index[self.faces], **per_vertex)

    def without_loose_vertices(self) -> "Mesh":
        """Drops the vertices that no face uses, which would count towards the size and the convex hull."""
        is_used = np.bincount(self.faces.ravel(), minlength=len(self.vertices)) > 0
        if is_used.all():
            return self
        kept = {name: values[is_used] for name in _PER_VERTEX if (values := getattr(self, name)) is not None}
        return replace(
            self, vertices=self.vertices[is_used], faces=np.cumsum(is_used)[self.faces] - 1, **kept
        )

    def scaled(self, factor: float) -> "Mesh":
        return replace(self, vertices=self.vertices * factor)

    def stretched(self, matrix: Floats) -> "Mesh":
        """Applies a 3x3 matrix. A mirrored mesh keeps its faces pointing outwards."""
        faces = self.faces[:, ::-1] if np.linalg.det(matrix) < 0 else self.faces
        normals = self.normals
        if normals is not None:
            normals = normals @ np.linalg.pinv(matrix)
            normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), _TINY)
        return replace(self, vertices=self.vertices @ matrix.T, faces=faces, normals=normals)

    def transformed(self, matrix: Floats) -> "Mesh":
        """Applies a 4x4 matrix."""
        mesh = self.stretched(matrix[:3, :3])
        return replace(mesh, vertices=mesh.vertices + matrix[:3, 3])

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Points spread evenly by area, as (count,) faces and (count, 3) barycentric weights."""
        faces = rng.choice(len(self.faces), size=count, p=self.areas / self.areas.sum())
        return faces, rng.dirichlet(np.ones(3), size=count)

    def points_at(self, faces: Ints, weights: Floats) -> Floats:
        return np.einsum("nk,nki->ni", weights, self.vertices[self.faces[faces]])


def _distinct_rows(tables: Sequence[NDArray[Any]]) -> tuple[Ints, Ints]:
    """The `index` and `inverse` of `np.unique(np.hstack(tables), axis=0)`, in a fifth of its time.

    Sorting by a hash brings equal rows together, so only the distinct ones are sorted by their values.
    """
    rows = np.hstack(tables)
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        block = hashes[start : start + _ROWS_IN_CACHE]
        for column in rows[start : start + _ROWS_IN_CACHE].T:
            block ^= (column.astype(np.float64) + 0).view(np.uint64)  # adding 0 makes -0 into 0
            for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64
                block ^= block >> np.uint64(30)
                block *= np.uint64(factor)
    order = np.argsort(hashes)
    is_new = np.zeros(len(rows), dtype=bool)
    is_new[:1] = True
    for column in rows.take(order, axis=0).T:
        is_new[1:] |= column[1:] != column[:-1]
    distinct = order[is_new]
    by_value = np.lexsort(rows[distinct].T[::-1])
    inverse = np.empty_like(order)
    inverse[order] = np.argsort(by_value)[np.cumsum(is_new) - 1]
    return distinct[by_value], inverse


def concatenate(meshes: Sequence[Mesh]) -> Mesh:
    """One mesh of several, in which each keeps its appearance."""
    if len(meshes) == 1:
        return meshes[0]
    if any(mesh.normals is not None for mesh in meshes):
        meshes = [_flat_shaded(mesh) if mesh.normals is None else mesh for mesh in meshes]
    joined: dict[str, Any] = {}
    for name in _PER_VERTEX:
        if any(getattr(mesh, name) is not None for mesh in meshes):
            joined[name] = np.concatenate([_per_vertex(mesh, name) for mesh in meshes])
    if any(mesh.has_color for mesh in meshes):
        numbers: dict[Material, int] = {}
        face_materials = []
        for mesh in meshes:
            face_materials.append(np.empty(len(mesh.faces), dtype=np.int64))
            for material, faces in mesh.material_groups():
                face_materials[-1][faces] = numbers.setdefault(material, len(numbers))
        joined |= {"materials": tuple(numbers), "face_materials": np.concatenate(face_materials)}
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    all_faces = np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)])
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), all_faces, **joined)


def _per_vertex(mesh: Mesh, name: str) -> NDArray[Any]:
    values = getattr(mesh, name)
    return np.tile(_PER_VERTEX[name], (len(mesh.vertices), 1)) if values is None else values


def _flat_shaded(mesh: Mesh) -> Mesh:
    corners = mesh.faces.ravel()
    normals = np.repeat(mesh.area_vectors / np.maximum(mesh.areas, _TINY)[:, None], 3, axis=0)
    colors, uv = (None if values is None else values[corners] for values in (mesh.colors, mesh.uv))
    faces = np.arange(len(corners)).reshape(-1, 3)
    return replace(mesh, vertices=mesh.vertices[corners], faces=faces, colors=colors, uv=uv, normals=normals)


def thickened(points: Floats) -> Floats:
    """Points in one plane become a thin slab, which has a volume and two sides to collide with."""
    normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    missing = _LEAST_THICKNESS * np.linalg.norm(np.ptp(points, axis=0)) - np.ptp(points @ normal)
    if missing <= 0:
        return points
    return np.concatenate([points + missing / 2 * normal, points - missing / 2 * normal])


def outermost_points(points: Floats, directions: int) -> Floats:
    """The point that reaches furthest in each of these many directions, spread evenly over the sphere."""
    z = np.linspace(-1, 1, directions)
    turn = np.arange(directions) * np.pi * (3 - np.sqrt(5))  # steps of the golden angle
    headings = np.column_stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])
    # Measured in the points' own box, so that a long or flat shape gets as fair a share as a round one.
    headings /= np.maximum(np.ptp(points, axis=0), _TINY)
    return points[np.unique([(points @ heading).argmax() for heading in headings])]


def diameter(mesh: Mesh) -> float:
    """The largest distance between two vertices."""
    points = mesh.vertices - mesh.centre
    radii = np.linalg.norm(points, axis=1)
    # The vertex that is furthest out, and the one furthest from that, bound the result from below.
    best = float(np.linalg.norm(points - points[radii.argmax()], axis=1).max())
    points = points[radii + radii.max() >= best * (1 - _SAME_SHAPE)]
    points = points[_distinct_rows([points])[0]]
    radii = np.linalg.norm(points, axis=1)
    order = np.argsort(-radii)
    points = points[order]
    radii = radii[order]
    # Two points are at most the sum of their radii apart, which rules out nearly all pairs.
    step = max(1, _PAIRS_AT_ONCE // len(points))
    for start in range(0, len(points), step):
        stop = int(np.searchsorted(-radii, radii[start] - best, side="right"))
        if stop <= start:
            break
        rows = slice(start, start + step)
        others = slice(start, stop)
        squares = radii[rows, None] ** 2 + radii[others] ** 2 - 2 * points[rows] @ points[others].T
        best = max(best, float(np.sqrt(max(squares.max(), 0))))
    return best


def origin_distance(bounds: Floats) -> float:
    """From the centre of (2, 3) bounds to the origin, in the box's diagonals."""
    return float(np.linalg.norm(bounds.mean(axis=0)) / np.linalg.norm(bounds[1] - bounds[0]))


def has_far_origin(bounds: Floats) -> bool:
    """Whether the origin lies well outside the model, as it does for a part cut from an assembly.

    A small turn then changes a pose's translation by much, and the translation can lie behind the camera.
    """
    return origin_distance(bounds) > FAR_ORIGIN
