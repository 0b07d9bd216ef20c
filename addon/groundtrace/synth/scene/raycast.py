"""The scene as posed triangle meshes that rays can be cast at, without rendering."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ...core.mesh import Mesh
from ...core.poses import Floats, Ints, transform

_TINY = 1e-30  # stands in for a length of 0 that would be divided by
_HULL_FROM_VERTICES = 2_000


@cache
def _embree_device() -> Any:
    from embreex.rtcore import EmbreeDevice

    return EmbreeDevice()


@dataclass(frozen=True, eq=False)
class BvhMesh:
    """A mesh with its bounding volume hierarchy, shared by all its instances.

    Embree and SciPy are imported on first use: the Blender extension has neither, and uses a subclass.
    """

    mesh: Mesh

    @cached_property
    def _tree(self) -> Any:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        tree = EmbreeScene(_embree_device(), robust=True)
        centred = self.mesh.vertices - self.mesh.centre  # Embree has single precision
        TriangleMesh(tree, centred.astype(np.float32), self.mesh.faces.astype(np.int32))
        tree.run(*np.ones((2, 1, 3), dtype=np.float32))  # builds it, before threads can share it
        return tree

    def cast(self, origins: Floats, directions: Floats) -> tuple[Floats, Ints]:
        """Casts (N, 3) rays. Returns distances in lengths of each direction, `inf` for a miss, and faces."""
        centred = (origins - self.mesh.centre).astype(np.float32)
        hits = self._tree.run(centred, directions.astype(np.float32), output=True)
        return np.where(hits["primID"] < 0, np.inf, hits["tfar"].astype(float)), hits["primID"]

    @cached_property
    def outer_points(self) -> Floats:
        """Vertices that reach as far in every direction as the mesh does."""
        vertices = self.mesh.vertices
        if len(vertices) < _HULL_FROM_VERTICES:
            return vertices
        from scipy.spatial import ConvexHull

        return vertices[ConvexHull(vertices, qhull_options="QJ").vertices]  # joggled, as it may be flat

    @cached_property
    def outward(self) -> int:
        """1 if the faces point outwards, -1 if inwards, and 0 for a sheet, which has no inside."""
        area = self.mesh.areas.sum()
        leak = np.linalg.norm(self.mesh.area_vectors.sum(axis=0))
        has_inside = leak < 0.05 * area and abs(self.mesh.volume) > 1e-5 * area**1.5
        return int(np.sign(self.mesh.volume)) if has_inside else 0

    @cached_property
    def radius(self) -> float:
        """Of the ball around the centre of the bounding box that holds the mesh."""
        return float(np.linalg.norm(self.outer_points - self.mesh.centre, axis=1).max())

    @cached_property
    def samples(self) -> Floats:
        """A few points spread over the surface."""
        return self.mesh.points_at(*self.mesh.sample(16, np.random.default_rng(0)))


class Hit(NamedTuple):
    obj: "RaycastObject"
    distance: float
    face: int


@dataclass(frozen=True, eq=False)
class RaycastObject:
    name: str
    shape: BvhMesh
    world_from_local: Floats
    """May scale and shear."""
    known_bounds: Floats | None = None
    """Saves working out `bounds`."""

    @cached_property
    def local_from_world(self) -> Floats:
        return np.linalg.pinv(self.world_from_local)

    @cached_property
    def vertices(self) -> Floats:
        return transform(self.world_from_local, self.shape.mesh.vertices)

    @cached_property
    def bounds(self) -> Floats:
        """(2, 3): the lowest and the highest corner of the box in the world's axes."""
        if self.known_bounds is not None:
            return self.known_bounds
        points = transform(self.world_from_local, self.shape.outer_points)
        return np.array([points.min(axis=0), points.max(axis=0)])

    @cached_property
    def face_bounds(self) -> Floats:
        """(2, F, 3): the same for each face."""
        corners = self.vertices[self.shape.mesh.faces.T]
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @cached_property
    def normals(self) -> Floats:
        """(F, 3), of unit length, and outwards if the shape has an inside."""
        normals = self.shape.mesh.area_vectors @ self.local_from_world[:3, :3] * (self.shape.outward or 1)
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), _TINY)

    def moved(self, offset: Floats) -> "RaycastObject":
        world_from_local = self.world_from_local.copy()
        world_from_local[:3, 3] += offset
        return RaycastObject(self.name, self.shape, world_from_local, self.bounds + offset)

    def cast(self, origins: Floats, directions: Floats) -> tuple[Floats, Ints]:
        """As `BvhMesh.cast`, in the world. One direction may serve all the origins."""
        local = np.broadcast_to(directions @ self.local_from_world[:3, :3].T, origins.shape)
        return self.shape.cast(transform(self.local_from_world, origins), local)

    def triangles_in(self, low: Floats, high: Floats) -> Floats:
        """(N, 3, 3): the corners of the faces whose boxes meet this one."""
        face_low, face_high = self.face_bounds
        meets = ((face_low <= high) & (face_high >= low)).all(axis=1)
        return self.vertices[self.shape.mesh.faces[meets]]

    def comes_within(self, point: Floats, radius: float) -> bool:
        """Whether the surface is nearer to the point than `radius`."""
        triangles = self.triangles_in(point - radius, point + radius)
        return bool(len(triangles) and _distances_from_origin(triangles - point).min() < radius)

    def intersects(self, other: "RaycastObject") -> bool:
        """Whether the two surfaces cross."""
        if (self.bounds[0] > other.bounds[1]).any() or (self.bounds[1] < other.bounds[0]).any():
            return False
        return self._has_edge_through(other) or other._has_edge_through(self)

    def _has_edge_through(self, other: "RaycastObject") -> bool:
        triangles = self.triangles_in(*other.bounds)
        edges = np.roll(triangles, -1, axis=1) - triangles
        if not len(edges):
            return False
        return bool((other.cast(triangles.reshape(-1, 3), edges.reshape(-1, 3))[0] <= 1).any())


def _distances_from_origin(triangles: Floats) -> Floats:
    """To each of (N, 3, 3) triangles: to its plane where the origin lies over it, and else to an edge."""
    edges = np.roll(triangles, -1, axis=1) - triangles
    along = -(triangles * edges).sum(axis=2) / np.maximum(np.square(edges).sum(axis=2), _TINY)
    to_edges = np.linalg.norm(triangles + along.clip(0, 1)[..., None] * edges, axis=2).min(axis=1)
    normals = np.cross(edges[:, 0], edges[:, 1])
    is_over = ((np.cross(triangles, edges) * normals[:, None]).sum(axis=2) > 0).all(axis=1)
    lengths = np.maximum(np.linalg.norm(normals, axis=1), _TINY)
    to_planes = np.abs((triangles[:, 0] * normals).sum(axis=1)) / lengths
    return np.where(is_over, to_planes, to_edges)


class RaycastScene:
    def __init__(self, objects: Iterable[RaycastObject] = ()) -> None:
        self.all = list(objects)
        self._bounds = np.array([obj.bounds for obj in self.all]).reshape(-1, 2, 3)
        self._locals_from_world: Floats | None = None

    def add(self, obj: RaycastObject) -> None:
        self.all.append(obj)
        self._bounds = np.concatenate([self._bounds, [obj.bounds]])
        self._locals_from_world = None

    def replace(self, old: RaycastObject, new: RaycastObject) -> None:
        index = self.all.index(old)
        self.all[index] = new
        self._bounds[index] = new.bounds
        self._locals_from_world = None

    def near(self, low: Floats, high: Floats) -> list[RaycastObject]:
        """The objects whose bounding boxes meet this one."""
        meets = ((self._bounds[:, 0] <= high) & (self._bounds[:, 1] >= low)).all(axis=1)
        return [self.all[index] for index in np.flatnonzero(meets)]

    def within(self, point: Floats, radius: float) -> RaycastObject | None:
        """An object whose surface comes nearer to the point than `radius`."""
        nearby = self.near(point - radius, point + radius)
        return next((obj for obj in nearby if obj.comes_within(point, radius)), None)

    def cast(self, origin: Floats, direction: Floats) -> Hit | None:
        """The first surface on a ray. `direction` has unit length."""
        padded = self._bounds + np.array([[-1e-6], [1e-6]])
        steps = (padded - origin) / np.where(direction == 0, _TINY, direction)
        enter = steps.min(axis=1).max(axis=1)
        leave = steps.max(axis=1).min(axis=1)
        best = None
        for index in sorted(np.flatnonzero(leave >= np.maximum(enter, 0)), key=enter.__getitem__):
            if best and best.distance < enter[index]:
                break
            (distance,), (face,) = self.all[index].cast(origin[None], direction)
            if distance < (best.distance if best else np.inf):
                best = Hit(self.all[index], float(distance), int(face))
        return best

    def cast_from(self, eye: Floats, directions: Floats) -> tuple[Floats, Ints]:
        """Casts (N, 3) rays from one point.

        Returns:
            The distance to the first surface on each, in lengths of its direction, and that object's index in
            `all`. A miss has `inf` and -1.
        """
        if self._locals_from_world is None:
            poses = np.array([obj.world_from_local for obj in self.all]).reshape(-1, 4, 4)
            self._locals_from_world = np.linalg.pinv(poses)
        eyes = self._locals_from_world[:, :3] @ np.append(eye, 1)

        # Each object gets only the rays that pass through the ball around its box.
        centres = self._bounds.mean(axis=1) - eye
        radii_squared = np.square(self._bounds[:, 1] - self._bounds[:, 0]).sum(axis=1) / 4
        tangents_squared = np.square(centres).sum(axis=1) - 1.0001 * radii_squared
        least_along = np.where(tangents_squared > 0, np.sqrt(np.abs(tangents_squared)), -np.inf)
        units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        passes = centres @ units.T >= least_along[:, None]

        nearest = np.full(len(directions), np.inf)
        owners = np.full(len(directions), -1)
        for index in np.flatnonzero(passes.any(axis=1)).tolist():
            rays = passes[index].nonzero()[0]
            local = directions[rays] @ self._locals_from_world[index, :3, :3].T
            distances, _ = self.all[index].shape.cast(eyes[index : index + 1].repeat(len(rays), 0), local)
            is_nearer = distances < nearest[rays]
            nearest[rays[is_nearer]] = distances[is_nearer]
            owners[rays[is_nearer]] = index
        return nearest, owners
