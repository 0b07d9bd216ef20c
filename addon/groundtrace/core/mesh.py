"""Triangle meshes: their materials, extent, diameter and origin."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .color import to_linear, to_srgb
from .poses import Floats, Ints

_CORNER_IS_HIGH = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)], dtype=bool)
# Two outward triangles for each side of a box, over the corners in the order above.
_BOX_SIDES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_BOX_FACES = _BOX_SIDES[:, [0, 1, 2, 0, 2, 3]].reshape(12, 3)
_TINY = 1e-30  # stands in for a length or an area of 0 that would be divided by
_SAME_SHAPE = 5e-5  # of the diagonal: above the rounding of float32 and of text files, below any real edit
_PAIRS_AT_ONCE = 4_000_000  # 32 MB of distances

CREASE_DEG = 35
"""A mesh without normals is shaded smoothly across the edges that bend by less than this."""

FAR_ORIGIN = 1.0
"""In diagonals of the bounding box, from its centre. An origin on a corner of the part is at 0.5."""


Pixels = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Material:
    """A metallic-roughness material. The defaults are those of Blender's Principled BSDF, but in white.

    A texture multiplies the value of the same name. All repeat, follow `Mesh.uv`, and have their top row
    first.
    """

    base_color: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Linear RGB. `Mesh.colors` multiplies it too."""
    metallic: float = 0.0
    roughness: float = 0.5
    specular: float = 0.5
    """Blender's Specular IOR Level."""
    emission: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Linear RGB, times its strength."""
    alpha: float = 1.0
    transmission: float = 0.0
    ior: float = 1.5
    base_color_texture: Pixels | None = None
    """(H, W, 3) sRGB"""
    emission_texture: Pixels | None = None
    """(H, W, 3) sRGB"""
    metallic_texture: Pixels | None = None
    """(H, W) linear"""
    roughness_texture: Pixels | None = None
    """(H, W) linear"""
    alpha_texture: Pixels | None = None
    """(H, W) linear"""
    normal_texture: Pixels | None = None
    """(H, W, 3) in tangent space, with green along +v."""

    @property
    def is_opaque(self) -> bool:
        return self.alpha == 1 and self.transmission == 0 and self.alpha_texture is None


UNCOLORED = Material(base_color=(float(to_linear(0.7)),) * 3)
"""The light grey of a model that has no material."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """A surface, with an appearance in one of two forms.

    A model to render has `materials`. A BOP model has only `colors`, or `uv` and one `texture`, and
    `baked` gives that form. A vertex is repeated where its normal, colour or UV coordinates jump.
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
            material = Material(base_color_texture=self.texture)
        return [(material, np.arange(len(self.faces)))]

    @classmethod
    def box(cls, low: Floats, high: Floats) -> Self:
        return cls(np.where(_CORNER_IS_HIGH, high, low).astype(float), _BOX_FACES)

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
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) / 2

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
        weights = np.repeat(self.area_vectors, 3, axis=0)
        sums = np.column_stack([np.bincount(self.faces.ravel(), w, len(self.vertices)) for w in weights.T])
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), _TINY)

    @cached_property
    def is_closed(self) -> bool:
        """Whether every edge is walked as often forwards as backwards, so that no ray can enter unseen."""
        start = self.faces.astype(np.int64).ravel()
        end = np.roll(self.faces, -1, axis=1).astype(np.int64).ravel()
        return np.array_equal(np.sort(start << 32 | end), np.sort(end << 32 | start))

    @cached_property
    def surface_moments(self) -> tuple[Floats, Floats]:
        """The centroid of the surface, and its 3x3 covariance."""
        triangles = self.vertices[self.faces]
        weights = self.areas / max(self.areas.sum(), _TINY)
        centre = weights @ triangles.mean(axis=1)
        points = np.concatenate([triangles - centre, (triangles - centre).sum(axis=1, keepdims=True)], axis=1)
        return centre, np.einsum("f,fki,fkj->ij", weights, points, points, optimize=True) / 12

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
        vertices, index = np.unique(self.vertices, axis=0, return_inverse=True)
        return Mesh(vertices, index.ravel()[self.faces])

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

    def baked(self) -> "Mesh":
        """The same surface with its base colour as a BOP model has it: vertex colours, or one texture."""
        if not self.materials:
            return replace(self, normals=None)
        if self.uv is not None and self.materials[0].base_color_texture is not None:
            return Mesh(self.vertices, self.faces, uv=self.uv, texture=self.materials[0].base_color_texture)
        linear = np.ones_like(self.vertices) if self.colors is None else to_linear(self.colors / 255)
        for material, faces in self.material_groups():
            linear[np.unique(self.faces[faces])] *= material.base_color
        return Mesh(self.vertices, self.faces, np.rint(255 * to_srgb(linear)).astype(np.uint8))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Points spread evenly by area, as (count,) faces and (count, 3) barycentric weights."""
        faces = rng.choice(len(self.faces), size=count, p=self.areas / self.areas.sum())
        return faces, rng.dirichlet(np.ones(3), size=count)

    def points_at(self, faces: Ints, weights: Floats) -> Floats:
        return np.einsum("nk,nki->ni", weights, self.vertices[self.faces[faces]])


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
    points = np.unique(mesh.vertices, axis=0) - mesh.centre
    radii = np.linalg.norm(points, axis=1)
    order = np.argsort(-radii)
    points = points[order]
    radii = radii[order]
    # Two points are at most the sum of their radii apart, which rules out nearly all pairs.
    best = 0.0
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
