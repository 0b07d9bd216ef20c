"""Scattering models and procedural clutter side by side, in any orientation, with no simulation.

Outlines seen from above keep them apart. On level ground that takes two rays for each, which makes a crowded
scene far cheaper than with `seat` or `physics`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.poses import Floats, pose, random_rotation, rotation_about, rotation_between
from ...datasets.dump.records import Ground
from ..recipe.configuration import SpawnGroup
from ..recipe.schema import Clutter, Recipe, SpawnZone, bounds
from ..render.cycles.models import LoadedModel
from .procedural_clutter import ClutterObject, make_clutter_object
from .raycast import BvhMesh, RaycastObject, RaycastScene
from .rng import log_uniform, pick
from .supports import UP, RefusalError, Support, find_support, lowered, point_above, require_clear

# An outline is the extent along each of these directions: a polygon of 16 sides that holds the thing.
_ANGLES = np.linspace(0, np.pi, 8, endpoint=False)
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])

_LEVEL_TOLERANCE = 1e-4  # of a mesh's size: above the rounding of a ray, and far below what shows

_TUMBLED_SHARE = 0.2


def outline_of(points: Floats) -> Floats:
    """(2, 8): the lowest and the highest reach of (N, 3) points along each direction."""
    reach = _DIRECTIONS.T @ points[:, :2].T
    return np.array([reach.min(axis=1), reach.max(axis=1)])


def moved_outline(outline: Floats, offset: Floats) -> Floats:
    return outline + offset[:2] @ _DIRECTIONS


class Footprints:
    """The places that are taken, each by name."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._outlines = np.empty((0, 2, len(_ANGLES)))

    def add(self, name: str, outline: Floats) -> None:
        self._names.append(name)
        self._outlines = np.concatenate([self._outlines, [outline]])

    def in_the_way(self, outline: Floats) -> str | None:
        """The name of something whose outline overlaps this one."""
        overlaps = ((self._outlines[:, 0] < outline[1]) & (self._outlines[:, 1] > outline[0])).all(axis=1)
        if not overlaps.any():
            return None
        return self._names[overlaps.argmax()]


@dataclass(frozen=True)
class Turned:
    """A mesh in the orientation that it keeps while places are tried, so that crowding favours none."""

    name: str
    shape: BvhMesh
    rotation: Floats

    @cached_property
    def points(self) -> Floats:
        """The vertices, around the centre of the mesh's box."""
        return (self.shape.mesh.vertices - self.shape.mesh.centre) @ self.rotation.T

    @cached_property
    def outline(self) -> Floats:
        return outline_of(self.points)


def sample_orientation(template: LoadedModel, group: SpawnGroup, rng: np.random.Generator) -> Floats:
    """Upright, in a stable pose or tumbled, by the weights of the group's zone."""
    poses = group.zone.poses
    weights = np.array([poses.upright, poses.stable, poses.tumbled])
    kind = rng.choice(["upright", "stable", "tumbled"], p=weights / weights.sum())
    if kind == "tumbled":
        return random_rotation(rng)
    if kind == "stable":
        up = rng.choice(template.stable_poses.ups, p=template.stable_poses.chances)
    elif given := group.up_directions.get(template.source.name):
        up = np.array(pick(rng, given))
    else:
        up = template.up
    return rotation_about(UP, rng.uniform(0, 360)) @ rotation_between(up / np.linalg.norm(up), UP)


class Scatterer:
    """Knows the scenery, and the places on it that are taken."""

    def __init__(self, scenery: RaycastScene) -> None:
        self._scenery = scenery
        self._footprints = Footprints()

    def keep_clear_of(self, solid: RaycastObject) -> None:
        self._footprints.add(solid.name, outline_of(solid.vertices))

    def set_down(self, turned: Turned, start: Floats, zone: SpawnZone) -> tuple[RaycastObject, Ground | None]:
        """The mesh on the surface under `start`, and its ground trace if that is known without tracing."""
        outline = moved_outline(turned.outline, start)
        if other := self._footprints.in_the_way(outline):
            raise RefusalError("overlap", f"with {other}", start)
        support = find_support(start, zone, self._scenery, [])

        lowest = turned.points[turned.points[:, 2].argmin()]
        centre = support.spot - lowest[2] * UP
        world_from_model = pose(turned.rotation, centre - turned.rotation @ turned.shape.mesh.centre)
        solid = RaycastObject(turned.name, turned.shape, world_from_model)
        ground: Ground | None = Ground(hit=True, clearance_m=0.0, slope_deg=0.0, surface=support.solid.name)
        if not _stands_on_level_ground(solid, centre + lowest, support):
            ground = None
            tilted = rotation_between(UP, support.normal) @ turned.rotation
            solid = lowered(turned.name, turned.shape, tilted, support, zone)
            if other := self._footprints.in_the_way(outline_of(solid.vertices)):
                raise RefusalError("overlap", f"with {other}", support.spot)
        require_clear(solid, support, self._scenery)
        return solid, ground


def _stands_on_level_ground(solid: RaycastObject, contact: Floats, support: Support) -> bool:
    """Whether the support is right under the solid's lowest point, and nowhere higher beneath the solid."""
    tolerance = _LEVEL_TOLERANCE * solid.shape.mesh.diagonal
    (distance,), _ = support.solid.cast(contact[None] + solid.shape.radius * UP, -UP)
    if abs(distance - solid.shape.radius) > tolerance:
        return False
    low, high = solid.bounds
    face_low, face_high = support.solid.face_bounds
    beneath = (face_low <= high).all(axis=1) & (face_high[:, :2] >= low[:2]).all(axis=1)
    return not (face_high[beneath, 2] > low[2] + tolerance).any()


@dataclass(frozen=True)
class PlacedClutter:
    thing: ClutterObject
    solid: RaycastObject
    entry: Clutter


def place_clutter(
    recipe: Recipe, scatterer: Scatterer, model_colors: Sequence[Floats], rng: np.random.Generator
) -> Iterator[PlacedClutter]:
    """The things of `environment.clutter` that found a place."""
    zones = {zone.name: zone for zone in recipe.spawn_zones}
    for index, entry in enumerate(recipe.environment.clutter):
        low, high = bounds(entry.count)
        sizes_m = log_uniform(rng, *bounds(entry.size_m), rng.integers(int(low), int(high), endpoint=True))
        # The large ones go first, or they would find no gap.
        for number, size_m in enumerate(np.sort(sizes_m)[::-1]):
            thing = make_clutter_object(rng, size_m, model_colors, entry.kinds)
            rotation = rotation_about(UP, rng.uniform(0, 360))
            if rng.uniform() < _TUMBLED_SHARE:
                rotation = random_rotation(rng)
            turned = Turned(f"{thing.kind}_{index}_{number:03d}", BvhMesh(thing.mesh), rotation)
            if solid := _find_place(turned, zones[entry.zone], scatterer, rng):
                scatterer.keep_clear_of(solid)
                yield PlacedClutter(thing, solid, entry)


def _find_place(
    turned: Turned, zone: SpawnZone, scatterer: Scatterer, rng: np.random.Generator
) -> RaycastObject | None:
    for _ in range(zone.attempts):
        with suppress(RefusalError):
            return scatterer.set_down(turned, point_above(zone, rng), zone)[0]
    return None
