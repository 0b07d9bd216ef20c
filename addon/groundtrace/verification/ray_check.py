"""Compares posed meshes with a rendered depth image at a few pixels, by casting rays. It needs no OpenGL."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..core.camera import Camera
from ..core.lens_remap import label_pinhole
from ..core.mesh import Mesh
from ..core.poses import Bools, Floats, Ints
from ..labelling.culling import faces_in_spatial_order
from ..labelling.rasterizer import PosedMesh

# A renderer works in float32, so its ray may pass this far from the pixel's centre.
_SLACK_PX = 0.05
# Behind a lens, a pixel shows what the pinhole's nearest pixel shows: up to half a diagonal away.
_LENS_SLACK_PX = 0.75
# Its depth for a surface may differ from ours by this share of the depth.
_DEPTH_TOLERANCE = 5e-4
# Behind a lens, a surface is followed from that pixel to the ray, which may lead past a triangle's corners.
_STEEPEST_SLOPE = 2.0
_FACES_IN_A_CLUSTER = 24


class _SphereTree(NamedTuple):
    """Bounding spheres around C clusters of K neighbouring triangles, and around each triangle."""

    faces: Ints
    """(C, K, 3). The last face is repeated to fill the last cluster."""
    cluster_centres: Floats
    """(3, C)"""
    cluster_radii: Floats
    face_centres: Floats
    """(C, 3, K)"""
    face_radii: Floats


_trees: WeakKeyDictionary[Mesh, _SphereTree] = WeakKeyDictionary()


def _sphere_tree(mesh: Mesh) -> _SphereTree:
    faces = faces_in_spatial_order(mesh)
    faces = np.pad(faces, ((0, -len(faces) % _FACES_IN_A_CLUSTER), (0, 0)), mode="edge")
    faces = faces.reshape(-1, _FACES_IN_A_CLUSTER, 3)
    corners = mesh.vertices.T.take(faces.T, axis=1)  # axis, corner, face, cluster

    def sphere(points: Floats) -> tuple[Floats, Floats]:
        centres = (points.min(axis=1) + points.max(axis=1)) / 2
        return centres, np.sqrt(np.square(points - centres[:, None]).sum(axis=0).max(axis=0))

    face_centres, face_radii = sphere(corners)
    clusters = sphere(corners.reshape(3, -1, len(faces)))
    return _SphereTree(faces, *clusters, face_centres.transpose(2, 0, 1).copy(), face_radii.T.copy())


def explains_depth(
    instances: Sequence[PosedMesh], camera: Camera, pixels: Floats, depths_m: Floats, owners: Ints
) -> Bools:
    """For each of (N, 2) pixels, whether the first surface of its instance can lie at that planar depth.

    `owners` has each pixel's index into `instances`. A ray that grazes an edge may hit the triangle or pass
    it, so either result is accepted.
    """
    slack_px = _SLACK_PX
    tolerance = _DEPTH_TOLERANCE
    rays = camera.rays(pixels)
    if camera.lens:
        camera = label_pinhole(camera)
        pixels = camera.project(rays)
        slack_px = _LENS_SLACK_PX
        tolerance += _STEEPEST_SLOPE * slack_px / camera.fx
    slack_rad = 2 * slack_px / min(abs(camera.fx), abs(camera.fy))
    directions = rays / np.linalg.norm(rays, axis=1, keepdims=True)

    ray_parts = [np.empty(0, dtype=np.intp)]
    corner_parts = [np.empty((3, 0, 3))]
    for owner in np.unique(owners).tolist():
        own = np.flatnonzero(owners == owner)
        ray, corners = _triangles_near_rays(instances[owner], directions[own], slack_rad)
        ray_parts.append(own[ray])
        corner_parts.append(corners)
    ray = np.concatenate(ray_parts)
    corners = np.concatenate(corner_parts, axis=1)
    in_box = _boxes_hold(corners, camera, pixels[ray], slack_px)
    ray = ray[in_box]
    corners = corners[:, in_box]

    inside_px, nearest_m, farthest_m = _intersect(corners, rays[ray], camera, slack_px)
    is_in_front = farthest_m < depths_m[ray] * (1 - tolerance)
    is_there = ~is_in_front & (nearest_m <= depths_m[ray] * (1 + tolerance))
    explained = np.zeros(len(pixels), dtype=bool)
    explained[ray[is_there & (inside_px >= -slack_px)]] = True
    explained[ray[is_in_front & (inside_px > slack_px)]] = False
    return explained


def _triangles_near_rays(instance: PosedMesh, directions: Floats, slack_rad: float) -> tuple[Ints, Floats]:
    """The M pairs of a ray and a triangle that it may meet: the ray's index, and (3, M, 3) posed corners."""
    if instance.mesh_m not in _trees:
        _trees[instance.mesh_m] = _sphere_tree(instance.mesh_m)
    tree = _trees[instance.mesh_m]
    rotation = instance.camera_from_model[:3, :3]
    translation = instance.camera_from_model[:3, 3:]
    stretch = np.sqrt(np.abs(rotation.T @ rotation).sum(axis=0).max())  # 1 for a rigid pose

    def least_reach(centres: Floats, radii: Floats) -> Floats:
        """A ray meets a sphere if its product with the centre is this or more."""
        squares = np.square(centres).sum(axis=-2)
        radii = stretch * radii
        radii += slack_rad * (np.sqrt(squares) + radii)
        tangents = squares - np.square(radii)
        return np.where(tangents > 0, np.sqrt(np.abs(tangents)), -np.inf)

    centres = rotation @ tree.cluster_centres + translation
    meets = directions @ centres >= least_reach(centres, tree.cluster_radii)
    ray, cluster = np.divmod(np.flatnonzero(meets), len(tree.faces))

    centres = rotation @ tree.face_centres[cluster] + translation
    reach = (directions[ray, None] @ centres)[:, 0]
    pair, face = np.nonzero(reach >= least_reach(centres, tree.face_radii[cluster]))
    corners = instance.mesh_m.vertices[tree.faces[cluster[pair], face].T]
    return ray[pair], corners @ rotation.T + translation.T


def _boxes_hold(corners: Floats, camera: Camera, pixels: Floats, slack_px: float) -> Bools:
    """Whether the box around each of (3, M, 3) triangles holds its one of (M, 2) pixels."""
    projected = camera.project(corners)
    holds = (projected.min(axis=0) - slack_px <= pixels) & (pixels <= projected.max(axis=0) + slack_px)
    return holds.all(axis=1) | (corners[..., 2] <= 0).any(axis=0)  # such a triangle may cover any pixel


def _intersect(corners: Floats, rays: Floats, camera: Camera, slack_px: float) -> tuple[Floats, ...]:
    """How many pixels inside its triangle each ray passes, and the least and the greatest depth there."""
    a, b, c = corners
    # Each edge spans a plane with the camera. These normals point into the triangle.
    normals = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)])
    volume = np.einsum("ni,ni->n", a, normals[0])
    normals *= np.sign(volume)[:, None]
    sides = np.einsum("kni,ni->kn", normals, rays)

    def per_pixel(vectors: Floats) -> Floats:
        return np.hypot(vectors[..., 0] / camera.fx, vectors[..., 1] / camera.fy)

    with np.errstate(divide="ignore", invalid="ignore"):
        inside_px = (sides / per_pixel(normals)).min(axis=0)
        # Inverse depth is linear across a triangle, and changes fast on one that is seen edge-on.
        inverse = sides.sum(axis=0) / abs(volume)
        spread = slack_px * per_pixel(normals.sum(axis=0)) / abs(volume)
        nearest_m = np.maximum(1 / (inverse + spread), corners[..., 2].min(axis=0))
        farthest_m = np.minimum(1 / np.maximum(inverse - spread, 0), corners[..., 2].max(axis=0))
    return inside_px, nearest_m, farthest_m
