"""A model's symmetries as BOP's models_info.json lists them, and a test of declared ones with numpy alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
from msgspec import Struct

from ..core.errors import InputError
from ..core.mesh import Mesh, outermost_points
from ..core.poses import Floats, pose, rotation_about, transform

DEFAULT_TOLERANCE = 0.015
"""How far a symmetry may move the surface from itself, as a share of the model's diameter."""
TOLERANCE_RANGE = (1e-4, 0.1)
"""Below this, a mesh's own rounding decides. Above it, nearly any lump is a ball."""
MATCHING_SHARE = 0.95
"""The share of the surface that must stay within the tolerance. The rest may be a latch, a seam or a logo."""

# Steps of the golden angle spread evenly however few are taken, and coincide with no gear's teeth.
_GOLDEN_ANGLE_DEG = 180 * (3 - np.sqrt(5))

FALSE_BEYOND = 0.06
"""In diameters. Published symmetries overlook small features: T-LESS's reach 0.05."""

_TURNS_PER_AXIS = 8
# These lie so close together that their gaps add less than a hundredth to a distance of `FALSE_BEYOND`.
_SAMPLES = 12_000
# A few points pass what is plainly true. Only the rest is measured with many.
_FEW_POINTS = 100
_MANY_POINTS = 3_000
_POINTS_AT_ONCE = 100
_RIGID_TOLERANCE = 1e-3
_DIAMETER_DIRECTIONS = 100


class SearchSettings(Struct, frozen=True):
    """The arguments of `symmetry_search.find_symmetries`, as a dump stores them."""

    tolerance: float = DEFAULT_TOLERANCE
    texture: bool = False


@dataclass(frozen=True, eq=False)
class Axis:
    """A line in the model's frame."""

    direction: Floats
    """(3,), of unit length."""
    point: Floats
    """(3,), anywhere on the line."""

    def turn(self, angle_deg: float) -> Floats:
        """The 4x4 transform that turns the model about this line."""
        rotation = rotation_about(self.direction, angle_deg)
        return pose(rotation, self.point - rotation @ self.point)

    def spread_turns(self, count: int) -> list[Floats]:
        """Turns by `count` angles that stand for every angle."""
        return [self.turn(step * _GOLDEN_ANGLE_DEG) for step in range(1, count + 1)]


@dataclass(frozen=True, eq=False)
class Symmetries:
    """The rigid motions that leave a model looking the same."""

    discrete: tuple[Floats, ...] = ()
    """4x4 transforms. The identity is not listed."""
    continuous: tuple[Axis, ...] = ()
    """Axes about which any angle is a symmetry."""

    def __bool__(self) -> bool:
        return bool(self.discrete or self.continuous)

    @classmethod
    def from_bop(cls, entry: Mapping[str, Any], where: str | PathLike[str], model: str) -> Self:
        """Reads the symmetries in an entry of models_info.json.

        Raises:
            InputError: They are malformed. The error names the file `where` and the `model`.
        """
        try:
            discrete = [_numbers(matrix, (4, 4)) for matrix in entry.get("symmetries_discrete") or ()]
            continuous = [_axis(item) for item in entry.get("symmetries_continuous") or ()]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                where,
                f"the symmetries of {model} are malformed",
                "Give 16 numbers for a discrete one, and an `axis` and an `offset` for a continuous one",
            ) from None
        return cls(tuple(discrete), tuple(continuous))

    def to_bop(self) -> dict[str, Any]:
        """The keys for an entry of models_info.json. As in BOP's own files, an empty list is left out."""
        entry: dict[str, Any] = {}
        if self.continuous:
            entry["symmetries_continuous"] = [
                {"axis": _plain(axis.direction), "offset": _plain(axis.point)} for axis in self.continuous
            ]
        if self.discrete:
            entry["symmetries_discrete"] = [_plain(matrix) for matrix in self.discrete]
        return entry

    def in_frame(self, new_from_old: Floats) -> "Symmetries":
        """The same symmetries after the model was moved, turned or evenly scaled by a 4x4 transform."""
        old_from_new = np.linalg.inv(new_from_old)
        discrete = [new_from_old @ matrix @ old_from_new for matrix in self.discrete]
        continuous = []
        for axis in self.continuous:
            direction = new_from_old[:3, :3] @ axis.direction
            continuous.append(
                Axis(direction / np.linalg.norm(direction), transform(new_from_old, axis.point))
            )
        return Symmetries(tuple(discrete), tuple(continuous))

    def named_motions(self, turns_per_axis: int) -> Iterator[tuple[str, list[Floats]]]:
        """Each symmetry's place in models_info.json, with the transforms that put it to the test."""
        for index, axis in enumerate(self.continuous):
            yield f"symmetries_continuous[{index}]", axis.spread_turns(turns_per_axis)
        for index, matrix in enumerate(self.discrete):
            yield f"symmetries_discrete[{index}]", [matrix]


def _numbers(values: Any, shape: tuple[int, ...]) -> Floats:
    numbers = np.array(values, dtype=float).reshape(shape)
    if not np.isfinite(numbers).all():
        raise ValueError("not a finite number")
    return numbers


def _axis(item: Mapping[str, Any]) -> Axis:
    direction = _numbers(item["axis"], (3,))
    if not direction.any():
        raise ValueError("no direction")
    return Axis(direction / np.linalg.norm(direction), _numbers(item["offset"], (3,)))


def _plain(numbers: Floats) -> list[float]:
    """Without rounding noise or negative zeros, so that the file can be read by eye."""
    return (numbers.ravel().round(10) + 0.0).tolist()


def false_symmetries(mesh: Mesh, symmetries: Symmetries) -> Iterator[str]:
    """A phrase for each symmetry that is none, such as "symmetries_discrete[0] moves the surface by ..."."""
    if not symmetries or not mesh.areas.any():
        return
    samples = mesh.points_at(*mesh.sample(_SAMPLES, np.random.default_rng(0)))
    extremes = outermost_points(mesh.vertices, _DIAMETER_DIRECTIONS)
    diameter = np.linalg.norm(extremes[:, None] - extremes, axis=2).max()
    surface = ((samples - mesh.centre) / diameter).astype(np.float32)

    def deviation(motion: Floats, count: int) -> float:
        moved = (transform(motion, samples[:count]) - mesh.centre) / diameter
        return float(np.quantile(_distances(moved, surface), MATCHING_SHARE))

    for name, motions in symmetries.named_motions(_TURNS_PER_AXIS):
        if not all(map(_is_rigid, motions)):
            yield f"{name} mirrors, scales or shears the model, which no pose can"
            continue
        doubtful = [motion for motion in motions if deviation(motion, _FEW_POINTS) > FALSE_BEYOND / 2]
        worst = max((deviation(motion, _MANY_POINTS) for motion in doubtful), default=0)
        if worst > FALSE_BEYOND:
            yield f"{name} moves the surface by {worst:.0%} of the diameter"


def _is_rigid(motion: Floats) -> bool:
    rotation = motion[:3, :3]
    keeps_lengths = np.allclose(rotation.T @ rotation, np.eye(3), atol=_RIGID_TOLERANCE)
    return bool(keeps_lengths and np.linalg.det(rotation) > 0 and np.allclose(motion[3], [0, 0, 0, 1]))


def _distances(points: Floats, surface: Floats) -> Floats:
    """From each of (N, 3) points to the nearest of (M, 3)."""
    half_squares = (surface**2).sum(axis=1) / 2
    blocks = np.array_split(points.astype(np.float32), max(1, len(points) // _POINTS_AT_ONCE))
    nearest = np.concatenate([(block @ surface.T - half_squares).argmax(axis=1) for block in blocks])
    return np.linalg.norm(points - surface[nearest], axis=1)
