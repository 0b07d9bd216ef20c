"""Compares posed meshes with a rendered depth image at a few pixels, by casting rays. It needs no OpenGL."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..core.camera import Camera
from ..core.lens_remap import label_pinhole
from ..core.mesh import Mesh
from ..core.poses import Bools, Floats, Ints
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol

_BRANCHES = 16


class _SphereTree(NamedTuple):
    """Bounding spheres around each triangle, each group of those, and so on, about the mesh's centre."""

    triangles: Floats
    """(F, 3, 3), in the order of the last level."""
    levels: list[Floats]
    """From the root down, each (groups, 6, _BRANCHES): a centre c, 1, the radius r, and c·c - r²."""


_trees: WeakKeyDictionary[Mesh, _SphereTree] = WeakKeyDictionary()


def _sphere_tree(mesh: Mesh) -> _SphereTree:
    if mesh in _trees:
        return _trees[mesh]
    faces = _in_compact_groups(mesh)
    corners = (mesh.vertices - mesh.centre).T.take(faces.T, axis=1)
    centres, radii = _enclose(corners, 0.0)
    levels: list[Floats] = []
    while not levels or len(radii) > 1:
        spheres = np.vstack([centres, np.ones_like(radii), radii, np.square(centres).sum(axis=0) - radii**2])
        groups = np.pad(spheres, ((0, 0), (0, -len(radii) % _BRANCHES)), mode="edge")
        groups[5, len(radii) :] = np.nan  # no ray meets what only fills the last group
        groups = groups.reshape(6, -1, _BRANCHES)
        levels.insert(0, groups.transpose(1, 0, 2).copy())
        members = groups.transpose(0, 2, 1).copy()
        centres, radii = _enclose(members[:3], members[4])
    _trees[mesh] = _SphereTree(mesh.vertices.take(faces, axis=0), levels)
    return _trees[mesh]


def _in_compact_groups(mesh: Mesh) -> Ints:
    """The faces in the order of a k-d tree: each run of 2^k is halved across its longest side."""
    points = (mesh.vertices[mesh.faces[:, 0]] - mesh.bounds[0]).T / (2 * mesh.diagonal or 1)
    places = order = np.arange(len(mesh.faces))
    for bits in range(len(order).bit_length(), _BRANCHES.bit_length() - 1, -1):
        ordered = points.take(order, axis=1)
        starts = places[:: 1 << bits]
        sides = np.maximum.reduceat(ordered, starts, axis=1) - np.minimum.reduceat(ordered, starts, axis=1)
        run = places >> bits
        order = order[np.argsort(run + ordered[sides.argmax(axis=0)[run], places])]
    return mesh.faces[order]


def _enclose(centres: Floats, radii: Floats | float) -> tuple[Floats, Floats]:
    """Bounding spheres of N groups of K spheres: from (3, K, N) centres, (3, N) centres and N radii."""
    middles = (centres.min(axis=1) + centres.max(axis=1)) / 2
    offsets = centres - middles[:, None]
    return middles, (np.sqrt(np.einsum("ikn,ikn->kn", offsets, offsets)) + radii).max(axis=0)


def explains_depth(
    instances: Sequence[PosedMesh], camera: Camera, pixels: Floats, depths_m: Floats, owners: Ints
) -> Bools:
    """For each of (N, 2) pixels, whether the first surface of its instance can lie at that planar depth.

    `owners` has each pixel's index into `instances`. A ray that grazes an edge may hit the triangle or pass
    it, so either result is accepted.
    """
    slack_px = tol.RAY_SLACK_PX
    tolerance = tol.RAY_SAME_SURFACE
    rays = camera.rays(pixels)
    if camera.lens:
        camera = label_pinhole(camera)
        pixels = camera.project(rays)
        slack_px = tol.LENS_SLACK_PX
        tolerance += tol.LENS_STEEPEST_SLOPE * slack_px / camera.fx
    slack_rad = np.sqrt(2) * slack_px / min(abs(camera.fx), abs(camera.fy))
    farthest_m = depths_m * (1 + tolerance)
    ray, corners = _triangles_near_rays(instances, rays, farthest_m, owners, slack_rad)
    in_box = _boxes_contain(corners, camera, pixels[ray], slack_px)
    ray = ray[in_box]
    corners = corners[:, in_box]

    inside_px, from_m, to_m = _intersect(corners, rays[ray], camera, slack_px)
    is_in_front = to_m < depths_m[ray] * (1 - tolerance)
    is_there = ~is_in_front & (from_m <= farthest_m[ray])
    explained = np.zeros(len(pixels), dtype=bool)
    explained[ray[is_there & (inside_px >= -slack_px)]] = True
    explained[ray[is_in_front & (inside_px > slack_px)]] = False
    return explained


def _triangles_near_rays(
    instances: Sequence[PosedMesh], rays: Floats, farthest_m: Floats, owners: Ints, slack_rad: float
) -> tuple[Ints, Floats]:
    """The M pairs of a ray and a triangle that it may meet: the ray's index, and (3, M, 3) posed corners.

    A ray ends at its planar depth in `farthest_m`.
    """
    poses = np.nan_to_num([instance.camera_from_model for instance in instances])
    tests = _sphere_tests(instances, poses, rays, farthest_m, owners, slack_rad)
    numbers: dict[Mesh, int] = {}
    mesh_of_ray = np.take([numbers.setdefault(one.mesh_m, len(numbers)) for one in instances], owners)
    ray_parts = []
    corner_parts = []
    for mesh, number in numbers.items():
        tree = _sphere_tree(mesh)
        ray = np.flatnonzero(mesh_of_ray == number)
        node = np.zeros_like(ray)
        for level in tree.levels:
            products = tests.take(ray, axis=0) @ level.take(node, axis=0)
            along, squared_gap, beyond_end = products.transpose(1, 0, 2).copy()
            meets = (squared_gap <= np.square(along)) & (beyond_end <= 0)
            pair, branch = np.divmod(np.flatnonzero(meets), _BRANCHES)
            ray = ray[pair]
            node = node[pair] * _BRANCHES + branch
        ray_parts.append(ray)
        corner_parts.append(tree.triangles.take(node, axis=0))
    ray = np.concatenate(ray_parts)
    own_poses = poses.take(owners[ray], axis=0)
    corners = np.concatenate(corner_parts) @ own_poses[:, :3, :3].swapaxes(1, 2) + own_poses[:, None, :3, 3]
    return ray, corners.swapaxes(0, 1).copy()


def _sphere_tests(
    instances: Sequence[PosedMesh],
    poses: Floats,
    rays: Floats,
    farthest_m: Floats,
    owners: Ints,
    slack_rad: float,
) -> Floats:
    """(N, 3, 6): the rows by which each ray is tested against a sphere of its mesh's tree.

    For a ray from o along d, their products with the sphere are d·(c - o), then |c - o|² - (r + slack)²,
    which is at most the square of the first if the line meets the sphere, and then how far the sphere lies
    beyond the ray's end.
    """
    inverses = np.linalg.pinv(poses[:, :3, :3])
    centres = np.array([instance.mesh_m.centre for instance in instances])
    viewpoints = -np.einsum("nij,nj->ni", inverses, poses[:, :3, 3]) - centres
    farthest = np.linalg.norm(viewpoints, axis=1) + [instance.mesh_m.diagonal / 2 for instance in instances]
    origins = viewpoints[owners]
    directions = np.einsum("nij,nj->ni", inverses[owners], rays)
    tests = np.zeros((len(rays), 3, 6))
    with np.errstate(invalid="ignore", divide="ignore"):  # a pose without an inverse meets nothing
        slack = (slack_rad * np.linalg.cond(poses[:, :3, :3]) * farthest)[owners]
        lengths = np.linalg.norm(directions, axis=1)
        tests[:, 0, :3] = directions / lengths[:, None]
    tests[:, 0, 3] = -np.einsum("ni,ni->n", tests[:, 0, :3], origins)
    tests[:, 1, :3] = -2 * origins
    tests[:, 1, 3] = np.square(origins).sum(axis=1) - slack**2
    tests[:, 1, 4] = -2 * slack
    tests[:, 1, 5] = 1
    tests[:, 2] = tests[:, 0]
    tests[:, 2, 3] -= np.minimum(farthest_m * lengths, farthest[owners]) + slack
    tests[:, 2, 4] = -1
    return tests


def _boxes_contain(corners: Floats, camera: Camera, pixels: Floats, slack_px: float) -> Bools:
    """Whether the box around each of (3, M, 3) triangles holds its one of (M, 2) pixels."""
    projected = camera.project(corners)
    contains = (projected.min(axis=0) - slack_px <= pixels) & (pixels <= projected.max(axis=0) + slack_px)
    return contains.all(axis=1) | (corners[..., 2] <= 0).any(axis=0)  # such a triangle may cover any pixel


def _intersect(corners: Floats, rays: Floats, camera: Camera, slack_px: float) -> tuple[Floats, ...]:
    """How many pixels inside its triangle each ray passes, and the least and the greatest depth there."""
    a, b, c = corners
    # Each edge spans a plane with the camera. These normals point into the triangle.
    normals = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)])
    volume = np.einsum("ni,ni->n", a, normals[0])
    normals *= np.sign(volume)[:, None]
    sides = np.einsum("kni,ni->kn", normals, rays)

    def per_pixel(vectors: Floats) -> Floats:
        return np.sqrt(np.square(vectors[..., 0] / camera.fx) + np.square(vectors[..., 1] / camera.fy))

    with np.errstate(divide="ignore", invalid="ignore"):
        inside_px = (sides / per_pixel(normals)).min(axis=0)
        # Inverse depth is linear across a triangle, and changes fast on one that is seen edge-on.
        inverse = sides.sum(axis=0) / abs(volume)
        spread = slack_px * per_pixel(normals.sum(axis=0)) / abs(volume)
        nearest_m = np.maximum(1 / (inverse + spread), corners[..., 2].min(axis=0))
        farthest_m = np.minimum(1 / np.maximum(inverse - spread, 0), corners[..., 2].max(axis=0))
    return inside_px, nearest_m, farthest_m
