"""Finding the symmetries of a mesh, about any axis and origin.

Every finite group of rotations about an axis has a member that turns by 120 to 180 degrees. So a few such
angles are tried about every direction through the centroid. The best directions are fitted, which also frees
them from the centroid. Nothing here decides that a symmetry holds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from ..core.baking import baked
from ..core.errors import InputError
from ..core.mesh import Mesh
from ..core.poses import Bools, Floats, pose, transform
from ..io.cache import cached
from ..version import __version__
from .surface_distance import Nearest, SampledSurface
from .symmetries import DEFAULT_TOLERANCE, MATCHING_SHARE, TOLERANCE_RANGE, Axis, SearchSettings, Symmetries

# The largest turn of an axis of order 2, 3, 5, 7, 11 and 17. Every other order has one within 3 degrees.
_TRIAL_ANGLES_DEG = (180.0, 120.0, 144.0, 360 * 3 / 7, 360 * 5 / 11, 360 * 8 / 17)
# About 4 degrees apart, which is well within what a fit recovers from.
_DIRECTIONS = 1_200
_DIRECTIONS_IN_PLANE = 120
_TRIAL_POINTS = 128
# An icosahedron has 31 axes. Shapes with more get the rest by combining those that were found.
_MOST_CANDIDATES = 48
_CANDIDATES_APART_DEG = 8
_ROUGH_POINTS = 400
_ROUGH_STEPS = 10
_FINE_POINTS = 1_000
_FINE_STEPS = 8
_CONVERGED = 1e-5
# A pair of points on opposite sides of a thin wall would hold a fit half a wall off.
_OPPOSITE_SIDE_WEIGHT = 0.02

_MOST_ORDER = 120
_PROFILE_ANGLES_DEG = np.arange(0, 180.5, 0.5)
_PROFILE_POINTS = 256
# A turn stands out when it fits this much better than the turns halfway to its neighbours.
_CONTRAST = 0.85

# A rough deviation may be this much too high, in diameters.
_ROUGH_ERROR = 0.012
# A continuous axis is fitted to these angles, and must then hold at this many.
_ROUND_ANGLES_DEG = (41.0, 97.0, 139.0, 180.0, 203.0, 251.0, 307.0)
_TURNS_PER_AXIS = 36
# Axes, or rotations, that are closer than this count as one, unless the shape has finer steps.
_SAME_AXIS_DEG = 4.0
_SAME_ROTATION_DEG = 20.0
# Only a ball is round about axes that are further apart than this.
_OTHER_ROUND_AXIS_DEG = 40.0
_MOST_DISCRETE = 240
# An axis this close to one of the file's own, in radians and in diameters, was meant to be that one.
_SNAP = 3e-4
# A longer model is searched squashed to this many widths. Else its whole cross-section would lie within the
# tolerance, and any bar would count as round.
_LONGEST_IN_WIDTHS = 2.0


class TrialAxis(NamedTuple):
    axis: Axis
    angle_deg: float
    """The turn that it was fitted to."""
    deviation: float
    """Rough, in diameters."""
    mean_distance: float


def candidate_axes(surface: SampledSurface) -> list[TrialAxis]:
    """Roughly fitted axes, the best first. Several may be the same."""
    directions = _trial_directions(surface)
    points = surface.points[:_TRIAL_POINTS]
    scores = np.array(
        [
            surface.roughly_nearest(_turned(points, directions[:, None], angle)).distances.mean(axis=1)
            for angle in _TRIAL_ANGLES_DEG
        ]
    )
    remaining = scores.min(axis=0)
    candidates: list[TrialAxis] = []
    while len(candidates) < _MOST_CANDIDATES and np.isfinite(remaining).any():
        best = remaining.argmin()
        remaining[np.abs(directions @ directions[best]) > np.cos(np.radians(_CANDIDATES_APART_DEG))] = np.inf
        angle_deg = _TRIAL_ANGLES_DEG[scores[:, best].argmin()]
        candidates.append(_fit_roughly(surface, Axis(directions[best], np.zeros(3)), angle_deg))
    return sorted(candidates, key=lambda candidate: candidate.mean_distance)


def fit_axis(surface: SampledSurface, axis: Axis, angles_deg: Sequence[float], slack: float) -> Axis:
    """Moves an axis to where turns by these angles bring the surface closest to itself.

    Points that end up much further off than `slack` hardly count. With 0, that follows the typical point,
    so that a shape which is exactly symmetric but for one feature gets its exact axis.
    """
    angles = np.resize(angles_deg, _FINE_POINTS)
    return _fit(surface, surface.nearest, axis, angles, _FINE_STEPS, slack)


def outstanding_angles_deg(surface: SampledSurface, axis: Axis) -> list[float]:
    """The multiples of 360 / N, for each N whose turns all fit better than the turns between them."""
    points = surface.points[:_PROFILE_POINTS] - axis.point
    moved = _turned(points, axis.direction, _PROFILE_ANGLES_DEG[:, None]) + axis.point
    profile = surface.roughly_nearest(moved).distances.mean(axis=1)

    def distance_at(angles_deg: Floats) -> Floats:
        return np.interp(180 - np.abs(180 - angles_deg), _PROFILE_ANGLES_DEG, profile)

    found = {180.0}
    for order in range(3, _MOST_ORDER + 1):
        angles = 360 * np.arange(1, order) / order
        between = np.minimum(distance_at(angles - 180 / order), distance_at(angles + 180 / order))
        if (distance_at(angles) < _CONTRAST * between).all():
            found.update(angles.tolist())
    return sorted(found)


def _trial_directions(surface: SampledSurface) -> Floats:
    """Half a sphere of directions, and more in the principal planes, where a thin shape needs them exact."""
    heights = (np.arange(_DIRECTIONS) + 0.5) / _DIRECTIONS
    turns = np.arange(_DIRECTIONS) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    hemisphere = np.column_stack([radii * np.cos(turns), radii * np.sin(turns), heights])
    turns = np.arange(_DIRECTIONS_IN_PLANE) * np.pi / _DIRECTIONS_IN_PLANE
    ring = np.column_stack([np.cos(turns), np.sin(turns), np.zeros_like(turns)])
    rings = [np.roll(ring, shift, axis=1) for shift in range(3)]
    principal = np.linalg.eigh(surface.points.T @ surface.points)[1]
    return np.concatenate([*rings, hemisphere]) @ principal.T


def _turned(points: Floats, direction: Floats, angle_deg: float | Floats) -> Floats:
    """Rodrigues' formula, broadcast over (..., 3) points, (..., 3) directions and (...) angles."""
    angle = np.radians(angle_deg)[..., None]
    along = np.einsum("...i,...i", points, direction)[..., None] * direction
    return along + np.cos(angle) * (points - along) + np.sin(angle) * np.cross(direction, points)


def _fit_roughly(surface: SampledSurface, axis: Axis, angle_deg: float) -> TrialAxis:
    angles = np.full(_ROUGH_POINTS, angle_deg)
    axis = _fit(surface, surface.roughly_nearest, axis, angles, _ROUGH_STEPS, slack=0.01)
    moved = _turned(surface.points[:_ROUGH_POINTS] - axis.point, axis.direction, angles) + axis.point
    distances = surface.roughly_nearest(moved).distances
    return TrialAxis(axis, angle_deg, float(np.quantile(distances, MATCHING_SHARE)), float(distances.mean()))


def _fit(
    surface: SampledSurface,
    nearest_to: Callable[[Floats], Nearest],
    axis: Axis,
    angles_deg: Floats,
    steps: int,
    slack: float,
) -> Axis:
    """Point-to-plane ICP in which the axis moves and each point keeps its angle."""
    points = surface.points[: len(angles_deg)]
    normals = surface.normals[: len(angles_deg)]
    for _ in range(steps):
        before = points - axis.point
        after = _turned(before, axis.direction, angles_deg)
        nearest = nearest_to(after + axis.point)
        gaps = np.einsum("ni,ni->n", after + axis.point - nearest.points, nearest.normals)

        # Moving the axis is moving the points back, turning them, and moving them forth again.
        normals_before = _turned(nearest.normals, axis.direction, -angles_deg)
        by_tilt = np.cross(after, nearest.normals) - np.cross(before, normals_before)
        by_shift = nearest.normals - normals_before
        slopes = np.column_stack([by_tilt, by_shift])

        scale = max(slack, 3 * float(np.median(nearest.distances)), 1e-9)
        weights = 1 / (1 + (nearest.distances / scale) ** 2)
        weights[np.einsum("ni,ni->n", normals, normals_before) < 0] *= _OPPOSITE_SIDE_WEIGHT
        weighted = slopes.T * weights
        # The damping keeps still what the surface does not decide, such as which way a disc is flipped.
        damping = 1e-4 * weights.sum() * np.eye(6)
        tilt, shift = np.linalg.solve(weighted @ slopes + damping, -weighted @ gaps).reshape(2, 3)
        direction = axis.direction + np.cross(tilt, axis.direction)
        axis = Axis(direction / np.linalg.norm(direction), axis.point + shift)
        if np.linalg.norm([tilt, shift]) < _CONVERGED:
            break
    return axis


def find_symmetries(mesh: Mesh, tolerance: float = DEFAULT_TOLERANCE, *, texture: bool = False) -> Symmetries:
    """Finds the rotations that leave a mesh looking the same.

    Args:
        mesh: In any frame and unit. It need not be closed.
        tolerance: A symmetry holds when 95 % of the moved surface lies within this share of the diameter.
            Across a long model, the diameter is that of a piece twice as long as it is wide.
        texture: Whether the mesh's colours or texture must match too.

    Returns:
        The symmetries, in the mesh's frame and unit. Each one was tested. Beside a continuous axis, the only
        discrete symmetry is the half turn that swaps its ends. A ball gets three continuous axes.

    Raises:
        InputError: The tolerance is outside `TOLERANCE_RANGE`.

    Example:
        >>> brick = Mesh.box(np.zeros(3), np.array([1.0, 2.0, 3.0]))
        >>> len(find_symmetries(brick).discrete)
        3
    """
    _require_tolerance(tolerance)
    if not mesh.areas.any():
        return Symmetries()
    long_axis, length_in_widths = _elongation(mesh)
    if length_in_widths <= _LONGEST_IN_WIDTHS:
        return _search(mesh, tolerance, texture)
    # Every symmetry maps the long axis onto itself, so it is a symmetry of the squashed model too.
    along = np.outer(long_axis.direction, long_axis.direction)
    squash = np.eye(3) + (_LONGEST_IN_WIDTHS / length_in_widths - 1) * along
    squashed = replace(mesh, vertices=mesh.vertices @ squash)
    found = _search(squashed, tolerance, texture).in_frame(pose(np.linalg.inv(squash), np.zeros(3)))
    round_axes = [
        axis for axis in found.continuous if _is_among(axis, [long_axis], _OTHER_ROUND_AXIS_DEG / 2)
    ]
    return Symmetries(tuple(_made_rigid(motion, long_axis) for motion in found.discrete), tuple(round_axes))


def cached_symmetries(mesh: Mesh, settings: SearchSettings) -> Symmetries:
    """Like `find_symmetries`, but kept in the user's cache folder."""
    mesh = baked(mesh)
    arrays = [mesh.vertices, mesh.faces]
    if settings.texture:
        arrays += [part for part in (mesh.colors, mesh.uv, mesh.texture) if part is not None]

    def search() -> bytes:
        found = find_symmetries(mesh, settings.tolerance, texture=settings.texture)
        return msgspec.json.encode(found.to_bop())

    inputs = [msgspec.json.encode([__version__, settings]), *(array.tobytes() for array in arrays)]
    return Symmetries.from_bop(msgspec.json.decode(cached("symmetries", inputs, search)), "cache", "a model")


def _search(mesh: Mesh, tolerance: float, texture: bool) -> Symmetries:
    surface = SampledSurface(mesh, texture=texture)
    return _SymmetrySearch(surface, tolerance).run().in_frame(surface.model_from_unit)


def _elongation(mesh: Mesh) -> tuple[Axis, float]:
    """The surface's first principal axis, and how many times as long as wide the model is along it."""
    centroid, covariance = mesh.surface_moments
    direction = np.linalg.eigh(covariance)[1][:, -1]
    offsets = mesh.vertices - centroid
    width = 2 * np.linalg.norm(np.cross(offsets, direction), axis=1).max()
    return Axis(direction, centroid), float(np.ptp(offsets @ direction) / width)


def _made_rigid(motion: Floats, long_axis: Axis) -> Floats:
    """Takes out the shear that stretching has made of a fit's error. The long axis is where it has least."""
    basis = np.linalg.svd(long_axis.direction[None])[2].T
    turned, scales = np.linalg.qr(motion[:3, :3] @ basis)
    rotation = (turned * np.sign(np.diag(scales))) @ basis.T
    return pose(rotation, transform(motion, long_axis.point) - rotation @ long_axis.point)


def _require_tolerance(tolerance: float) -> None:
    low, high = TOLERANCE_RANGE
    if not low <= tolerance <= high:
        raise InputError(
            "tolerance",
            f"{tolerance:g} is not between {low:g} and {high:g}",
            f"Give a share of the model's diameter, such as {DEFAULT_TOLERANCE:g}",
        )


class _SymmetrySearch:
    def __init__(self, surface: SampledSurface, tolerance: float) -> None:
        self._surface = surface
        self._tolerance = tolerance

    def run(self) -> Symmetries:
        # A turn that holds, done twice, may be twice as far off. It is the larger turn that was tried.
        limit = 2 * self._tolerance + _ROUGH_ERROR
        candidates = [found for found in candidate_axes(self._surface) if found.deviation < limit]
        round_axes = self._round_axes(candidates)
        if len(round_axes) > 1:
            return Symmetries(continuous=tuple(round_axes))
        if round_axes:
            return Symmetries(self._flip(round_axes[0]), tuple(round_axes))
        return Symmetries(tuple(self._discrete(candidates)))

    def _is_symmetry(self, motion: Floats) -> bool:
        return self._surface.is_symmetry(motion, self._tolerance)

    def _may_be_symmetry(self, motion: Floats) -> bool:
        moved = transform(motion, self._surface.points[:400])
        distances = self._surface.roughly_nearest(moved).distances
        return bool(np.mean(distances < self._tolerance + _ROUGH_ERROR) > 0.85)

    def _fits(self, axis: Axis, angles_deg: Sequence[float]) -> Iterator[Axis]:
        """The axis of the part that is exactly symmetric; failing that, the best compromise for all of it."""
        exact = fit_axis(self._surface, axis, angles_deg, slack=0)
        yield self._snapped(exact)
        yield fit_axis(self._surface, exact, angles_deg, slack=2 * self._tolerance)

    def _snapped(self, axis: Axis) -> Axis:
        """Takes the noise out of an axis that is one of the file's, or meets its origin or centre."""
        direction = axis.direction * np.sign(axis.direction[np.abs(axis.direction).argmax()])
        snap = min(_SNAP, self._tolerance / 8)
        direction = np.where(np.abs(direction) < snap, 0, direction)
        direction /= np.linalg.norm(direction)
        origin = np.linalg.inv(self._surface.model_from_unit)[:3, 3]
        for point in (origin, self._surface.mesh.centre, np.zeros(3)):
            if np.linalg.norm(np.cross(point - axis.point, direction)) < snap / 2:
                return Axis(direction, point)
        return Axis(direction, axis.point)

    def _round_axes(self, candidates: Sequence[TrialAxis]) -> list[Axis]:
        found: list[Axis] = []
        tried: list[Axis] = []
        for axis in (candidate.axis for candidate in candidates):
            if _is_among(axis, tried, _SAME_AXIS_DEG) or _is_among(axis, found, _OTHER_ROUND_AXIS_DEG):
                continue
            tried.append(axis)
            if not all(self._may_be_symmetry(turn) for turn in axis.spread_turns(8)):
                continue
            for fitted in self._fits(axis, _ROUND_ANGLES_DEG):
                if all(self._is_symmetry(turn) for turn in fitted.spread_turns(_TURNS_PER_AXIS)):
                    found.append(fitted)
                    break
            if len(found) == 3:
                break
        return found

    def _flip(self, round_axis: Axis) -> tuple[Floats, ...]:
        """The half turn that swaps a round shape's ends, if they are alike."""
        direction = round_axis.direction
        across = np.eye(3)[np.abs(direction).argmin()]
        across -= (across @ direction) * direction
        across /= np.linalg.norm(across)
        middle = round_axis.point - (round_axis.point @ direction) * direction
        for fitted in self._fits(Axis(across, middle), [180.0]):
            # It has to cross the round axis squarely, or the two would combine into further motions.
            crossing = middle + (fitted.point @ direction) * direction
            flip = Axis(across, crossing).turn(180)
            turns = round_axis.spread_turns(8)
            if self._is_symmetry(flip) and all(self._is_symmetry(turn @ flip) for turn in turns):
                return (flip,)
        return ()

    def _discrete(self, candidates: Sequence[TrialAxis]) -> list[Floats]:
        tried: list[Axis] = []
        turns: list[Floats] = []
        apart_deg = _SAME_ROTATION_DEG
        for candidate in candidates:
            if _is_among(candidate.axis, tried, _SAME_AXIS_DEG):
                continue
            tried.append(candidate.axis)
            angles = outstanding_angles_deg(self._surface, candidate.axis)
            apart_here_deg = min(apart_deg, angles[0] / 2)
            angles = [
                angle
                for angle in angles
                if _is_new(turn := candidate.axis.turn(angle), turns, apart_here_deg)
                and self._may_be_symmetry(turn)
            ]
            if passed := self._symmetric_turns(candidate.axis, angles):
                apart_deg = apart_here_deg
                turns += [turn for turn in passed if _is_new(turn, turns, apart_deg)]
                turns = self._with_products(turns, apart_deg)
        return turns

    def _symmetric_turns(self, axis: Axis, angles_deg: Sequence[float]) -> list[Floats]:
        best: list[Floats] = []
        for fitted in self._fits(axis, angles_deg) if angles_deg else ():
            passed = [turn for turn in map(fitted.turn, angles_deg) if self._is_symmetry(turn)]
            best = max(best, passed, key=len)
            if len(best) == len(angles_deg):
                break
        return best

    def _with_products(self, turns: Sequence[Floats], apart_deg: float) -> list[Floats]:
        """Adds what two symmetries give one after the other, where that still holds."""
        found = list(turns)
        tried = list(turns)
        for first in turns:
            products = np.array(turns) @ first
            for product in products[_are_new(products, tried, apart_deg)]:
                tried.append(product)
                if len(found) < _MOST_DISCRETE and self._is_symmetry(product):
                    found.append(product)
        return found


def _is_among(axis: Axis, others: Sequence[Axis], within_deg: float) -> bool:
    return any(abs(axis.direction @ other.direction) > np.cos(np.radians(within_deg)) for other in others)


def _are_new(motions: Floats, known: Sequence[Floats], apart_deg: float) -> Bools:
    """For each of (N, 4, 4) motions, whether it turns unlike the identity and all known ones."""
    others = np.array([np.eye(4), *known])
    traces = np.einsum("nij,mij->nm", motions[:, :3, :3], others[:, :3, :3])
    return traces.max(axis=1) < 1 + 2 * np.cos(np.radians(apart_deg))


def _is_new(motion: Floats, known: Sequence[Floats], apart_deg: float) -> bool:
    return bool(_are_new(motion[None], known, apart_deg)[0])
