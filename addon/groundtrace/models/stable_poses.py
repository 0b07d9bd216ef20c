"""The ways in which a rigid body can lie on a level surface, worked out from its convex hull."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from ..core.mesh import Mesh, outermost_points
from ..core.poses import Floats, transform

_MOST_HULL_POINTS = 600
_GUESSES_PER_BODY = 24
# How far a body at rest may seem to be from a stable pose and from the common surface, given that real
# datasets' poses are annotated to a few degrees, and that objects lie on mats and boards.
_TILT_DEG = 8.0
_LIFT_SHARE = 0.15  # of its size
_AT_REST = 0.15
"""How well a body must fit a surface, in tilt and lift together: about two of those deviations."""
_OUTLIER_CHANCE = 1e-3  # what a body that fits no guess counts for, so that it cannot veto one
_LEAST_BASE_CHANCE = 0.02  # of tipping into it, which leaves out a nail on its head
_BASE_TILT = np.cos(np.radians(12))  # how level a face must be to count as part of a base
_BASE_HEIGHT = 0.02  # of the diagonal: how near to the ground it must be
_LEAST_THICKNESS = 1e-4  # of its size, which gives a flat mesh two sides and a volume


@dataclass(frozen=True, eq=False)
class StablePoses:
    ups: Floats
    """(N, 3): for each pose, the direction in the model's axes that points up."""
    chances: Floats
    """(N,): how often a body that is set down in a random orientation tips into each."""
    corners: Floats
    """(M, 3): the points on which it can rest."""


def _hull_points(vertices: Floats) -> Floats:
    """The corners of the convex hull, or a few hundred of them that are spread evenly."""
    # Joggling lets a flat mesh have a hull too.
    points = vertices[ConvexHull(vertices, qhull_options="QJ").vertices]
    if len(points) > _MOST_HULL_POINTS:
        return outermost_points(points, 2 * _MOST_HULL_POINTS)
    return points


def stable_poses(vertices: Floats) -> StablePoses:
    """Sets the hull down on each of its faces, and lets it tip over edges until it stays."""
    outermost = _hull_points(vertices)
    points = (outermost - outermost.mean(axis=0)) / np.ptp(outermost, axis=0).max()
    across = np.linalg.svd(points, full_matrices=False)[2][-1]
    if np.ptp(points @ across) < _LEAST_THICKNESS:
        points = np.concatenate([points + _LEAST_THICKNESS * across, points - _LEAST_THICKNESS * across])
    hull = ConvexHull(points, qhull_options="QJ")
    corners = points[hull.simplices]
    volumes = np.abs(np.linalg.det(corners)) + 1e-30
    corners -= volumes @ corners.sum(axis=1) / (4 * volumes.sum())  # the centre of mass is now the origin
    normals = hull.equations[:, :3]

    # Edge k lies opposite corner k, as Qhull's neighbour k does.
    starts = np.roll(corners, -1, axis=1)
    inwards = np.cross(normals[:, None], np.roll(corners, -2, axis=1) - starts)
    inwards *= np.sign(np.sum(inwards * (corners - starts), axis=2, keepdims=True))
    inwards /= np.maximum(np.linalg.norm(inwards, axis=2, keepdims=True), 1e-30)
    overhang = np.sum(inwards * starts, axis=2)

    faces = np.arange(len(corners))
    ends_on = np.where(overhang.max(axis=1) > 0, hull.neighbors[faces, overhang.argmax(axis=1)], faces)
    for _ in range(len(faces).bit_length()):  # each round doubles the number of tips that are followed
        ends_on = ends_on[ends_on]
    chances = np.bincount(ends_on, _solid_angles(corners), len(faces))
    reached = chances > 0
    return StablePoses(-normals[reached], chances[reached] / chances.sum(), outermost)


def flat_bases(mesh: Mesh, stable: StablePoses) -> StablePoses:
    """The stable poses as a person would choose them: the more surface touches the ground, the likelier.

    A mug or a figurine then mostly stands on its base, while a pin still lies.
    """
    ups: list[Floats] = []
    for up in stable.ups[np.argsort(-stable.chances)]:
        is_steady = stable.chances[stable.ups @ up > _BASE_TILT].sum() >= _LEAST_BASE_CHANCE
        if is_steady and all(up @ other < _BASE_TILT for other in ups):
            ups.append(up)
    centroids = mesh.vertices[mesh.faces].mean(axis=1)
    contact_areas = []
    for up in ups:
        is_level = np.abs(mesh.area_vectors @ up) > _BASE_TILT * mesh.areas
        is_low = centroids @ up < (stable.corners @ up).min() + _BASE_HEIGHT * mesh.diagonal
        contact_areas.append(mesh.areas[is_level & is_low].sum())
    weights = np.square(contact_areas)
    if not weights.any():
        return stable
    return StablePoses(np.array(ups), weights / weights.sum(), stable.corners)


def common_up(bodies: Sequence[tuple[StablePoses, Floats]]) -> Floats | None:
    """Which way is up, in a camera's axes, judged from bodies that rest on one level surface below it.

    Args:
        bodies: Each body's stable poses, and its 4x4 `camera_from_model`.

    Returns:
        A unit vector. None unless two bodies or more, and most of all, agree on such a surface.
    """
    if len(bodies) < 2:
        return None
    ups = [stable.ups @ placed[:3, :3].T for stable, placed in bodies]
    corners = [transform(placed, stable.corners) for stable, placed in bodies]
    likeliest = [np.argsort(-stable.chances)[:_GUESSES_PER_BODY] for stable, _ in bodies]
    guesses = np.concatenate([own[chosen] for own, chosen in zip(ups, likeliest, strict=True)])

    feet = np.array([(points @ guesses.T).min(axis=0) for points in corners])
    surface = np.median(feet, axis=0)
    sizes = np.array([[np.linalg.norm(np.ptp(stable.corners, axis=0))] for stable, _ in bodies])
    nearness = [np.exp((own @ guesses.T - 1) / np.radians(_TILT_DEG) ** 2) for own in ups]
    chances = np.array([stable.chances @ near for (stable, _), near in zip(bodies, nearness, strict=True)])
    levelness = np.exp(-(((feet - surface) / (_LIFT_SHARE * sizes)) ** 2) / 2)
    levelness *= surface < 0  # the camera is above the surface

    best = np.log(chances * levelness + _OUTLIER_CHANCE).sum(axis=0).argmax()
    fits = levelness[:, best] * [near[:, best].max() for near in nearness]
    resting = np.flatnonzero(fits > _AT_REST)
    if len(resting) <= len(bodies) / 2:
        return None
    up = np.sum([ups[k][(bodies[k][0].chances * nearness[k][:, best]).argmax()] for k in resting], axis=0)
    return up / np.linalg.norm(up)


def _solid_angles(triangles: Floats) -> Floats:
    """Of (N, 3, 3) triangles, seen from the origin."""
    unit = triangles / np.maximum(np.linalg.norm(triangles, axis=2, keepdims=True), 1e-30)
    cosines = np.sum(unit * np.roll(unit, 1, axis=1), axis=(1, 2))
    return 2 * np.arctan2(np.abs(np.linalg.det(unit)), 1 + cosines)
