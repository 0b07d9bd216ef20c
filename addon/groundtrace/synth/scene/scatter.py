"""Scattering models and procedural clutter side by side, in any orientation, with no simulation.

Outlines seen from above keep them apart. On open, level ground that takes no ray at all, which makes a
crowded scene far cheaper than with `seat` or `physics`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ...core.poses import Floats, pose, random_rotation, rotation_about, rotation_between, transform
from ...datasets.dump.records import Ground
from ..recipe.configuration import SpawnGroup
from ..recipe.schema import Clutter, Recipe, SpawnZone, bounds
from .asset_pools import AssetPools, PooledClutter
from .ground_trace import trace_ground
from .models import LoadedModel
from .raycast import BvhMesh, RaycastObject, RaycastScene
from .rng import log_uniform, pick
from .supports import UP, RefusalError, Support, find_support, lowered, points_above, require_clear, top_of

# An outline is the extent along each of these directions: a polygon of 16 sides that holds the object.
_ANGLES = np.linspace(0, np.pi, 8, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros(8)])
_DIRECTIONS_AND_UP = np.vstack([_DIRECTIONS, UP])
_WORLD_AXES = [0, 4, 8]  # x, y and z among those

_LEVEL_TOLERANCE = 1e-4  # of a mesh's size: above the rounding of a ray, and far below what shows
_SAME_HEIGHT = 1e-6  # of a support's size
_PLACES_AT_ONCE = 64
_TUMBLED_SHARE = 0.2
_GAPS_TRIED = 128  # in a zone that grows; more would pack it tighter
_HEAPED_TILT_DEG = 35.0
_HEAP_SUPPORTS = 3
_CONTACT_SLACK = 5e-3  # of a mesh's radius: how far it may sink into what it lies on


def outline_of(points: Floats) -> Floats:
    """(2, 8): the lowest and the highest reach of (N, 3) points along each direction."""
    reach = _DIRECTIONS @ points.T
    return np.array([reach.min(axis=1), reach.max(axis=1)])


class Footprints:
    """The places that are taken, each by name."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._limits = np.empty((2 * len(_ANGLES), 0))
        """A column for each outline: its highest reach along each direction, and against each."""

    def add(self, name: str, outline: Floats) -> None:
        self._names.append(name)
        self._limits = np.column_stack([self._limits, np.concatenate([outline[1], -outline[0]])])

    def reach_from(self, point: Sequence[float]) -> float:
        """How far the outlines reach from a point, along any of the directions."""
        along = _DIRECTIONS @ point
        return float((self._limits - np.concatenate([along, -along])[:, None]).max(initial=0))

    def in_the_way(self, outline: Floats, offsets: Floats) -> list[str | None]:
        """For each of (N, 3) offsets of this outline, the name of something that it then overlaps."""
        if not self._names:
            return [None] * len(offsets)
        shifts = _DIRECTIONS @ offsets.T
        lows = np.concatenate([outline[0, :, None] + shifts, -outline[1, :, None] - shifts])
        names: list[str | None] = []
        for first in range(0, len(offsets), _PLACES_AT_ONCE):
            some = lows[:, first : first + _PLACES_AT_ONCE]
            overlaps = (some[:, :, None] < self._limits[:, None]).all(axis=0)
            indices = np.where(overlaps.any(axis=1), overlaps.argmax(axis=1), -1)
            names += [None if index < 0 else self._names[index] for index in indices.tolist()]
        return names


class Turned:
    """A mesh in the orientation that it keeps while places are tried, so that crowding favours none.

    Attributes:
        rotation: It may scale too.
        outline, box: Its reach around the centre of the mesh's own box, the second in the world's axes.
    """

    def __init__(self, name: str, shape: BvhMesh, rotation: Floats) -> None:
        self.name = name
        self.shape = shape
        self.rotation = rotation
        directions = _DIRECTIONS_AND_UP @ rotation
        reach = directions @ shape.outer_points.T
        extent = np.array([reach.min(axis=1), reach.max(axis=1)]) - directions @ shape.mesh.centre
        self.outline = extent[:, :-1]
        self.box = extent[:, _WORLD_AXES]

    def standing_at(self, x: float, y: float, height: float) -> RaycastObject:
        """With its centre over this point, and its lowest point at this height."""
        centre = np.array([x, y, height - self.box[0, 2]])
        world_from_model = pose(self.rotation, centre - self.rotation @ self.shape.mesh.centre)
        return RaycastObject(self.name, self.shape, world_from_model, self.box + centre)


def sample_orientation(model: LoadedModel, group: SpawnGroup, rng: np.random.Generator) -> Floats:
    """Upright, in a stable pose or tumbled, by the weights of the group's zone."""
    poses = group.zone.poses
    choice = rng.uniform(0, poses.upright + poses.stable + poses.tumbled)
    if choice < poses.tumbled:
        return random_rotation(rng)
    given = group.up_directions.get(model.source.name)
    if choice < poses.tumbled + poses.stable:
        up = rng.choice(model.stable_poses.ups, p=model.stable_poses.chances)
    elif given:
        up = np.array(pick(rng, given))
    elif group.zone.assume_up:
        up = model.up
    else:
        up = rng.choice(model.flat_bases.ups, p=model.flat_bases.chances)
    return rotation_about(UP, rng.uniform(0, 360)) @ rotation_between(up / np.linalg.norm(up), UP)


@dataclass(frozen=True)
class _OpenGround:
    """A level rectangle of scenery under a zone, and the boxes of all that rises above it."""

    name: str
    height: float
    rectangle: tuple[float, ...]
    """The lowest x and y, and the highest."""
    obstacles: Floats
    """(N, 2, 3)"""
    zone_top: float

    @classmethod
    def under(cls, zone: SpawnZone, scenery: RaycastScene) -> "_OpenGround | None":
        try:
            support = find_support(top_of(zone), zone, scenery, [])
        except RefusalError:
            return None
        obj = support.obj
        face_low, face_high = obj.face_bounds
        tolerance = _SAME_HEIGHT * np.linalg.norm(obj.bounds[1] - obj.bounds[0])
        is_level = np.abs(obj.face_bounds[..., 2] - support.spot[2]).max(axis=0) < tolerance
        if not is_level.any():
            return None
        low = face_low[is_level].min(axis=0)
        high = face_high[is_level].max(axis=0)
        a, b, c = obj.vertices[obj.shape.mesh.faces[is_level].T]
        if not np.isclose(np.abs(np.cross(b - a, c - a)[:, 2]).sum() / 2, (high - low)[:2].prod(), atol=0):
            return None  # the level faces do not fill their rectangle
        others = np.array([other.bounds for other in scenery.all if other is not obj]).reshape(-1, 2, 3)
        boxes = np.concatenate([obj.face_bounds.swapaxes(0, 1), others])
        obstacles = boxes[boxes[:, 1, 2] > high[2] + tolerance]
        return cls(obj.name, high[2], (*low[:2], *high[:2]), obstacles, top_of(zone)[2])

    def has_room_for(self, obj: RaycastObject) -> bool:
        (left, front, _), (right, back, top) = obj.bounds.tolist()
        x0, y0, x1, y1 = self.rectangle
        if not (x0 <= left and right <= x1 and y0 <= front and back <= y1):
            return False
        if not len(self.obstacles):
            return True
        column_top = right, back, max(top, self.zone_top)
        meets = (self.obstacles[:, 0] <= column_top) & (self.obstacles[:, 1] >= obj.bounds[0])
        return not meets.all(axis=1).any()


class Scatterer:
    """Knows the scenery, and the places on it that are taken."""

    def __init__(self, scenery: RaycastScene) -> None:
        self._scenery = scenery
        self._footprints = Footprints()
        self._open_ground: dict[str, _OpenGround | None] = {}

    def keep_clear_of(self, obj: RaycastObject) -> None:
        self._footprints.add(obj.name, _object_outline(obj))

    def obstacles_at(self, turned: Turned, starts: Floats) -> list[str | None]:
        """What takes up the place under each of (N, 3) points."""
        return self._footprints.in_the_way(turned.outline, starts)

    def sample_starts(self, turned: Turned, zone: SpawnZone, rng: np.random.Generator) -> Floats:
        """(N, 3) points above the places to try. In a zone that grows, these are its gaps, from within."""
        if not zone.grow:
            return points_above(zone, rng, zone.attempts)
        clear_m = self._footprints.reach_from(zone.center) + np.abs(turned.outline).max()
        half_m = np.array(zone.size[:2]) / 2
        growth = np.linspace(0, 1, _GAPS_TRIED)[:, None] ** 4  # so that most tries are in the zone as it is
        halves_m = half_m + growth * np.maximum(clear_m - half_m, 0)
        within = halves_m * rng.uniform(-1, 1, halves_m.shape)
        beyond = 1.01 * clear_m * rng.permutation(np.vstack([_DIRECTIONS, -_DIRECTIONS]))
        starts = top_of(zone) + np.vstack([np.pad(within, [(0, 0), (0, 1)]), beyond])
        is_free = [obstacle is None for obstacle in self.obstacles_at(turned, starts)]
        return starts[is_free][: zone.attempts]

    def drop_onto(
        self, turned: Turned, heap: Sequence[RaycastObject], geometry: RaycastScene, rng: np.random.Generator
    ) -> tuple[RaycastObject, Ground]:
        """Lowers the mesh, tilted, between some neighbours in the heap until it touches `geometry`."""
        centres = np.array([obj.bounds.mean(axis=0) for obj in heap])
        chosen = centres[min(rng.integers(len(heap), size=2), key=lambda index: centres[index, 2])]
        nearest = np.linalg.norm(centres - chosen, axis=1).argsort()[:_HEAP_SUPPORTS]
        x, y, _ = rng.dirichlet(np.ones(len(nearest))) @ centres[nearest]
        tilt = rotation_about(rng.choice(_DIRECTIONS), rng.uniform(-_HEAPED_TILT_DEG, _HEAPED_TILT_DEG))
        tilted = Turned(turned.name, turned.shape, tilt @ turned.rotation)
        held = tilted.standing_at(x, y, max(obj.bounds[1, 2] for obj in heap) + turned.shape.radius)
        ground = trace_ground(held, geometry)
        if ground.clearance_m is None:
            raise RefusalError("no_surface", "nothing lies under this point", held.bounds.mean(axis=0))
        obj = held.moved(-ground.clearance_m * UP)
        lifted = obj.moved(_CONTACT_SLACK * turned.shape.radius * UP)
        for other in geometry.near(*lifted.bounds):
            if lifted.intersects(other):
                raise RefusalError("overlap", f"with {other.name}", obj.bounds.mean(axis=0))
        self.keep_clear_of(obj)
        return obj, replace(ground, clearance_m=0.0)

    def set_down(self, turned: Turned, start: Floats, zone: SpawnZone) -> tuple[RaycastObject, Ground | None]:
        """Puts the mesh on the surface under `start`, which has no obstacle, and takes that place.

        Returns it, and its ground trace if that is known without tracing.
        """
        if zone.name not in self._open_ground:
            self._open_ground[zone.name] = _OpenGround.under(zone, self._scenery)
        if ground := self._open_ground[zone.name]:
            obj = turned.standing_at(start[0], start[1], ground.height)
            if ground.has_room_for(obj):
                self._footprints.add(turned.name, turned.outline + _DIRECTIONS @ start)
                return obj, _resting_on(ground.name)
        return self._set_down_by_rays(turned, start, zone)

    def _set_down_by_rays(
        self, turned: Turned, start: Floats, zone: SpawnZone
    ) -> tuple[RaycastObject, Ground | None]:
        support = find_support(start, zone, self._scenery, [])
        obj = turned.standing_at(*support.spot)
        ground: Ground | None = _resting_on(support.obj.name)
        if not _stands_on_level_ground(obj, support):
            ground = None
            tilted = rotation_between(UP, support.normal) @ turned.rotation
            obj = lowered(turned.name, turned.shape, tilted, support, zone)
            if other := self._footprints.in_the_way(_object_outline(obj), np.zeros((1, 3)))[0]:
                raise RefusalError("overlap", f"with {other}", support.spot)
        require_clear(obj, support, self._scenery)
        self.keep_clear_of(obj)
        return obj, ground


def _object_outline(obj: RaycastObject) -> Floats:
    return outline_of(transform(obj.world_from_local, obj.shape.outer_points))


def _resting_on(surface: str) -> Ground:
    return Ground(hit=True, clearance_m=0.0, slope_deg=0.0, surface=surface)


def _stands_on_level_ground(obj: RaycastObject, support: Support) -> bool:
    """Whether the support is right under the object's lowest point, and nowhere higher beneath the object."""
    low, high = obj.bounds
    size = np.linalg.norm(high - low)
    tolerance = _LEVEL_TOLERANCE * size
    points = transform(obj.world_from_local, obj.shape.outer_points)
    contact = points[points[:, 2].argmin()]
    (distance,), _ = support.obj.cast(contact[None] + size / 2 * UP, -UP)
    if abs(distance - size / 2) > tolerance:
        return False
    return not len(support.obj.triangles_in(low + tolerance * UP, high))


@dataclass(frozen=True)
class PlacedClutter:
    pooled: PooledClutter
    size_m: float
    obj: RaycastObject
    entry: Clutter


def place_clutter(
    recipe: Recipe, scatterer: Scatterer, pools: AssetPools, rng: np.random.Generator
) -> Iterator[PlacedClutter]:
    """The objects of `environment.clutter` that found a place."""
    zones = {zone.name: zone for zone in recipe.spawn_zones}
    for index, entry in enumerate(recipe.environment.clutter):
        low, high = bounds(entry.count)
        count = int(rng.integers(int(low), int(high), endpoint=True))
        # The large ones go first, or they would find no gap.
        sizes_m = np.sort(log_uniform(rng, *bounds(entry.size_m), count))[::-1].tolist()
        for number, pooled in enumerate(pools.sample_clutter(entry.kinds, count, rng)):
            if rng.uniform() < _TUMBLED_SHARE:
                rotation = random_rotation(rng)
            else:
                rotation = rotation_about(UP, rng.uniform(0, 360))
            turned = Turned(f"{pooled.kind}_{index}_{number:03d}", pooled.shape, rotation * sizes_m[number])
            if obj := _find_place(turned, zones[entry.zone], scatterer, rng):
                yield PlacedClutter(pooled, sizes_m[number], obj, entry)


def _find_place(
    turned: Turned, zone: SpawnZone, scatterer: Scatterer, rng: np.random.Generator
) -> RaycastObject | None:
    starts = scatterer.sample_starts(turned, zone, rng)
    for attempt, obstacle in enumerate(scatterer.obstacles_at(turned, starts)):
        if obstacle is None:
            with suppress(RefusalError):
                return scatterer.set_down(turned, starts[attempt], zone)[0]
    return None
