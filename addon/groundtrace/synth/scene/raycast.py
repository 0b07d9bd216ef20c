"""The scene as posed triangle meshes that rays can be cast at, without rendering."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from mathutils.bvhtree import BVHTree

from ...core.mesh import Mesh
from ...core.poses import Floats, transform


@dataclass(frozen=True, eq=False)
class BvhMesh:
    """A mesh with its search tree, shared by all its instances."""

    mesh: Mesh

    @cached_property
    def tree(self) -> Any:
        return BVHTree.FromPolygons(self.mesh.vertices.tolist(), self.mesh.faces.tolist(), all_triangles=True)

    @cached_property
    def outward(self) -> int:
        """1 if the faces point outwards, -1 if inwards, and 0 for a sheet, which has no inside."""
        area, leak = self.mesh.areas.sum(), np.linalg.norm(self.mesh.area_vectors.sum(axis=0))
        return (
            int(np.sign(self.mesh.volume))
            if leak < 0.05 * area and abs(self.mesh.volume) > 1e-5 * area**1.5
            else 0
        )

    @cached_property
    def radius(self) -> float:
        """Of the ball around the centre of the bounding box that holds the mesh."""
        return float(np.linalg.norm(self.mesh.vertices - self.mesh.centre, axis=1).max())

    @cached_property
    def probes(self) -> Floats:
        """A few points spread over the surface."""
        return self.mesh.points_at(*self.mesh.sample(16, np.random.default_rng(0)))


class Hit(NamedTuple):
    solid: "RaycastObject"
    distance: float
    face: int


@dataclass(frozen=True, eq=False)
class RaycastObject:
    name: str
    shape: BvhMesh
    world_from_local: Floats
    """May scale and shear."""

    @cached_property
    def local_from_world(self) -> Floats:
        return np.linalg.pinv(self.world_from_local)

    @cached_property
    def vertices(self) -> Floats:
        return transform(self.world_from_local, self.shape.mesh.vertices)

    @cached_property
    def bounds(self) -> Floats:
        large = len(self.shape.mesh.vertices) > 100_000
        points = transform(self.world_from_local, self.shape.mesh.corners) if large else self.vertices
        return np.array([points.min(axis=0), points.max(axis=0)])

    @cached_property
    def face_bounds(self) -> Floats:
        """(2, F, 3): the lowest and the highest corner of each face's box."""
        triangles = self.vertices[self.shape.mesh.faces]
        return np.array([triangles.min(axis=1), triangles.max(axis=1)])

    @cached_property
    def normals(self) -> Floats:
        """(F, 3), of unit length, and outwards if the shape has an inside."""
        normals = self.shape.mesh.area_vectors @ self.local_from_world[:3, :3] * (self.shape.outward or 1)
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)

    def cast(self, origins: Floats, direction: Floats) -> tuple[Floats, np.ndarray[Any, Any]]:
        """Casts parallel rays from (N, 3) origins. Returns distances, `inf` for a miss, and faces."""
        local = self.local_from_world[:3, :3] @ direction
        heading, cast = local.tolist(), self.shape.tree.ray_cast
        hits = [cast(origin, heading)[2:] for origin in transform(self.local_from_world, origins).tolist()]
        faces, distances = np.array([(0, np.inf) if hit[0] is None else hit for hit in hits]).reshape(-1, 2).T
        return distances / max(np.linalg.norm(local), 1e-30), faces.astype(int)

    def distance_to(self, point: Floats) -> float:
        nearest = self.shape.tree.find_nearest(transform(self.local_from_world, point).tolist())[0]
        if nearest is None:
            return np.inf
        return float(np.linalg.norm(transform(self.world_from_local, np.array(nearest)) - point))

    def intersects(self, other: "RaycastObject") -> bool:
        """Whether the two surfaces cross. This one is rebuilt in the other's frame: make it the smaller."""
        if (self.bounds[0] > other.bounds[1]).any() or (self.bounds[1] < other.bounds[0]).any():
            return False
        moved = Mesh(transform(other.local_from_world, self.vertices), self.shape.mesh.faces)
        return bool(BvhMesh(moved).tree.overlap(other.shape.tree))


class RaycastScene:
    def __init__(self, solids: Iterable[RaycastObject] = ()) -> None:
        self.all = list(solids)
        self._bounds = np.array([solid.bounds for solid in self.all]).reshape(-1, 2, 3)

    def add(self, solid: RaycastObject) -> None:
        self.all.append(solid)
        self._bounds = np.concatenate([self._bounds, [solid.bounds]])

    def near(self, low: Floats, high: Floats) -> list[RaycastObject]:
        """The solids whose bounding boxes meet this one."""
        meets = ((self._bounds[:, 0] <= high) & (self._bounds[:, 1] >= low)).all(axis=1)
        return [self.all[index] for index in np.flatnonzero(meets)]

    def within(self, point: Floats, radius: float) -> RaycastObject | None:
        """A solid whose surface comes nearer to the point than `radius`."""
        return next(
            (s for s in self.near(point - radius, point + radius) if s.distance_to(point) < radius), None
        )

    def cast(self, origin: Floats, direction: Floats) -> Hit | None:
        """The first surface on a ray. `direction` has unit length."""
        steps = (self._bounds + np.array([[-1e-6], [1e-6]]) - origin) / np.where(
            direction == 0, 1e-30, direction
        )
        enter, leave = steps.min(axis=1).max(axis=1), steps.max(axis=1).min(axis=1)
        best = None
        for index in sorted(np.flatnonzero(leave >= np.maximum(enter, 0)), key=enter.__getitem__):
            if best and best.distance < enter[index]:
                break
            (distance,), (face,) = self.all[index].cast(origin[None], direction)
            if distance < (best.distance if best else np.inf):
                best = Hit(self.all[index], float(distance), int(face))
        return best
