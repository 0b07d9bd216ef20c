"""Measuring how far points lie from a mesh's surface, in shares of the mesh's diameter."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree
from trimesh.triangles import closest_point

from ..core.mesh import Mesh, diameter
from ..core.poses import Bools, Floats, Ints, pose, transform
from .symmetries import MATCHING_SHARE

# On a typical part, these lie a third of a percent of the diameter from their neighbours.
_SAMPLES = 80_000
_FACES_TRIED = 6
# A first search may return a sample that is further off than the nearest by this share, which is much faster.
_SEARCH_SLACK = 0.5
# The grid that answers rough questions has cells of this size, and reaches this far past the mesh.
_CELL = 1 / 100
_GRID_BORDER = 0.05
# A motion is tested with few points first, and with more while it is within three standard errors.
_TEST_POINTS = (400, 3_000, 20_000, _SAMPLES)
_STANDARD_ERRORS = 3
# Colours count as the same up to this distance in sRGB, which passes a scan's shading but not a print.
_SAME_COLOR = 40.0
# The same colour is looked for at least this far around a point, since the samples are no denser.
_LEAST_COLOR_REACH = 0.01
# In a rough distance, a wrong colour weighs as much as this gap.
_WRONG_COLOR_GAP = 0.03
# trimesh takes products of lengths below 1e-13 for zero, which small faces of a unit mesh would reach.
_TRIMESH_SCALE = 1e4


class Nearest(NamedTuple):
    """For each of N points, where the surface is closest."""

    points: Floats
    normals: Floats
    distances: Floats


class SampledSurface:
    """A mesh, moved and scaled so that its surface's centroid is the origin and its diameter is 1.

    `points` are spread evenly by area and come in random order, so the first N are a fair sample too.
    """

    def __init__(self, mesh: Mesh, *, texture: bool = False) -> None:
        centroid = mesh.areas @ mesh.vertices[mesh.faces].mean(axis=1) / mesh.areas.sum()
        self.model_from_unit = pose(np.eye(3) * diameter(mesh), centroid)
        vertices = transform(np.linalg.inv(self.model_from_unit), mesh.vertices)
        self.mesh = Mesh(vertices, mesh.faces[mesh.areas > 0], mesh.colors, mesh.uv, mesh.texture)
        self._face_normals = self.mesh.area_vectors / np.maximum(self.mesh.areas, 1e-300)[:, None]
        self._faces, weights = _even_samples(self.mesh)
        self.points = self.mesh.points_at(self._faces, weights)
        self.normals = self._face_normals[self._faces]
        self._colors = _colors_at(self.mesh, self._faces, weights) if texture else None

    def nearest(self, points: Floats) -> Nearest:
        """The closest point on the triangles around each of (N, 3) points."""
        tree, face_of = self._face_tree
        faces = face_of[tree.query(points, k=_FACES_TRIED)[1]]
        triangles = self.mesh.vertices[self.mesh.faces[faces.ravel()]]
        repeated = np.repeat(points, _FACES_TRIED, axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            closest = closest_point(triangles * _TRIMESH_SCALE, repeated * _TRIMESH_SCALE) / _TRIMESH_SCALE
        distances = np.nan_to_num(np.linalg.norm(closest - repeated, axis=1), nan=np.inf)
        best = distances.reshape(faces.shape).argmin(axis=1) + np.arange(len(points)) * _FACES_TRIED
        return Nearest(closest[best], self._face_normals[faces.ravel()[best]], distances[best])

    def roughly_nearest(self, moved: Floats) -> Nearest:
        """Like `nearest`, to within a cell of the grid, and a hundred times as fast.

        `moved` is (..., N, 3): the first N of `points`, under any number of motions.
        """
        low, sample_in = self._grid
        cells = ((moved - low) / _CELL).astype(np.int32)
        samples = sample_in.ravel()[
            np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), sample_in.shape, "clip")
        ]
        points = self.points.take(samples, axis=0)
        normals = self.normals.take(samples, axis=0)
        offsets = moved - points
        from_plane = np.abs(np.einsum("...i,...i", offsets, normals))
        from_sample = np.sqrt(np.einsum("...i,...i", offsets, offsets))
        distances = np.maximum(from_plane, from_sample - _CELL)
        if self._colors is not None:
            change = np.linalg.norm(self._colors[samples] - self._colors[: moved.shape[-2]], axis=-1)
            distances += _WRONG_COLOR_GAP * np.minimum(change / _SAME_COLOR, 1)
        return Nearest(points, normals, distances)

    def deviation(self, motion: Floats, points: int) -> float:
        """The distance within which `MATCHING_SHARE` of the moved surface lies. Colours play no part."""
        distances = self.nearest(transform(motion, self.points[:points])).distances
        return float(np.quantile(distances, MATCHING_SHARE))

    def is_symmetry(self, motion: Floats, tolerance: float) -> bool:
        """Whether a 4x4 motion is a symmetry."""
        for count in _TEST_POINTS:
            share = self._matches(transform(motion, self.points[:count]), tolerance).mean()
            standard_error = np.sqrt(MATCHING_SHARE * (1 - MATCHING_SHARE) / count)
            if abs(share - MATCHING_SHARE) > _STANDARD_ERRORS * standard_error:
                break
        return bool(share >= MATCHING_SHARE)

    def _matches(self, moved: Floats, tolerance: float) -> Bools:
        # Most points have a sample within the tolerance, or none anywhere near. Triangles decide the rest.
        reach = (tolerance + _CELL) * (1 + _SEARCH_SLACK)
        to_sample = self._face_tree[0].query(moved, eps=_SEARCH_SLACK, distance_upper_bound=reach)[0]
        matches = to_sample <= tolerance
        doubtful = ~matches & (to_sample < reach)
        if doubtful.any():
            matches[doubtful] = self.nearest(moved[doubtful]).distances <= tolerance
        if self._colors is not None:
            places = np.column_stack([moved, self._colors[: len(moved)] * _LEAST_COLOR_REACH / _SAME_COLOR])
            reach = np.hypot(max(tolerance, _LEAST_COLOR_REACH), _LEAST_COLOR_REACH)
            found = self._color_tree.query(places, distance_upper_bound=reach)[0]
            matches &= np.isfinite(found)
        return matches

    @cached_property
    def _face_tree(self) -> tuple[KDTree, Ints]:
        """Samples find the large faces, and centroids the small ones. Returns each entry's face too."""
        centroids = self.mesh.vertices[self.mesh.faces].mean(axis=1)
        tree = KDTree(np.concatenate([self.points, centroids]), balanced_tree=False)
        return tree, np.concatenate([self._faces, np.arange(len(centroids))])

    @cached_property
    def _color_tree(self) -> KDTree:
        assert self._colors is not None
        return KDTree(np.column_stack([self.points, self._colors * _LEAST_COLOR_REACH / _SAME_COLOR]))

    @cached_property
    def _grid(self) -> tuple[Floats, Ints]:
        """The grid's lowest corner, and for each cell a sample that is about the nearest."""
        low = self.points.min(axis=0) - _GRID_BORDER
        cells = ((self.points - low) / _CELL).astype(int)
        sample_in = np.full(cells.max(axis=0) + round(_GRID_BORDER / _CELL) + 1, -1, dtype=np.int32)
        sample_in[tuple(cells.T)] = np.arange(len(cells))
        nearest_cell = distance_transform_edt(sample_in < 0, return_distances=False, return_indices=True)
        return low, sample_in[tuple(nearest_cell)]


def _even_samples(mesh: Mesh) -> tuple[Ints, Floats]:
    """Like `Mesh.sample`, but every face gets its due share, which a test near the limit depends on."""
    rng = np.random.default_rng(0)
    shares = (rng.permutation(_SAMPLES) + 0.5) / _SAMPLES
    faces = np.searchsorted(np.cumsum(mesh.areas), shares * mesh.areas.sum())
    return faces, rng.dirichlet(np.ones(3), size=_SAMPLES)


def _colors_at(mesh: Mesh, faces: Ints, weights: Floats) -> Floats | None:
    """(N, 3) sRGB at points of the surface. None for a mesh without colours."""
    corners = mesh.faces[faces]
    if mesh.texture is not None and mesh.uv is not None:
        u, v = np.einsum("nk,nki->in", weights, mesh.uv[corners]) % 1
        height, width = mesh.texture.shape[:2]
        rows = ((1 - v) * height).astype(int).clip(max=height - 1)
        columns = (u * width).astype(int).clip(max=width - 1)
        return mesh.texture[rows, columns].astype(float)
    if mesh.colors is not None:
        return np.einsum("nk,nki->ni", weights, mesh.colors[corners].astype(float))
    return None
