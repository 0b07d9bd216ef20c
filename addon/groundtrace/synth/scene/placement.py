"""Placing a scene's actors, and accounting for every candidate that was tried."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...core.poses import Floats, pose, random_rotation, rotation_about, rotation_between, transform
from ...datasets.dump.records import Candidate, Ground, point_to_dump
from ...models.bin_cavity import NO_HOLLOW, Cavity
from ..recipe.configuration import SpawnGroup
from ..recipe.schema import SpawnZone
from .bin_fill import Bin, PouredPart, pour
from .ground_trace import trace_ground
from .models import SHEET_GAP, LoadedModel
from .props import Scenery
from .raycast import RaycastObject, RaycastScene
from .rng import in_box
from .scatter import Scatterer, Turned, sample_orientation
from .simulation import Body, Collider, Hull, Simulator
from .supports import UP, RefusalError, find_support, lowered, points_above, require_clear

_PACKED_SHARE = 0.45  # of the ground: what scattering can cover before it finds no more gaps


@dataclass
class Spawned:
    model: LoadedModel
    group: SpawnGroup
    candidate: Candidate
    obj: RaycastObject
    ground: Ground = field(default_factory=lambda: Ground(hit=False))

    @property
    def centre(self) -> Floats:
        return transform(self.obj.world_from_local, self.model.mesh.centre)


@dataclass
class Population:
    requested: int
    requested_targets: int
    """Those of the requested instances that have a label."""
    candidates: list[Candidate]
    actors: list[Spawned]
    geometry: RaycastScene
    """The scenery and the actors."""


class _Request(NamedTuple):
    number: int
    group: SpawnGroup
    model: LoadedModel


@dataclass
class BinError(Exception):
    """A zone's `inside` cannot be filled as the recipe asks."""

    cause: str
    remedy: str


def populate(
    groups: Sequence[SpawnGroup],
    models: Sequence[LoadedModel],
    scenery: Sequence[Scenery],
    rng: np.random.Generator,
    resting_clearance_m: float,
    simulator: Simulator,
) -> Population:
    requests = _requests(groups, models, rng)
    # What falls comes last, so that it lands on what was seated.
    requests.sort(key=lambda request: request[0].zone.placement == "physics")
    targets = sum(model.source.label is not None for _, model in requests)
    population = Population(len(requests), targets, [], [], RaycastScene(part.obj for part in scenery))
    scatterer = Scatterer(RaycastScene(population.geometry.all))
    falling: list[Spawned] = []
    to_pour: dict[str, list[_Request]] = defaultdict(list)
    for number, group, model in _in_order_of_placing(requests):
        if group.zone.inside:
            to_pour[group.zone.name].append(_Request(number, group, model))
        elif actor := _place(number, group, model, population, falling, scatterer, rng):
            population.actors.append(actor)
            if group.zone.placement == "physics":
                falling.append(actor)
            else:
                population.geometry.add(actor.obj)
            if group.zone.placement in ("seat", "free"):
                scatterer.keep_clear_of(actor.obj)
    if falling:
        _let_fall(falling, scenery, population, simulator)
    for zone_requests in to_pour.values():
        _fill_bin(zone_requests, scenery, population, resting_clearance_m, rng, simulator)
    _raise_sheets(population, resting_clearance_m)
    for actor in population.actors:
        if not actor.ground.hit:
            actor.ground = trace_ground(actor.obj, population.geometry)
    return population


def _requests(
    groups: Sequence[SpawnGroup], models: Sequence[LoadedModel], rng: np.random.Generator
) -> list[tuple[SpawnGroup, LoadedModel]]:
    def in_turn(indices: list[int]) -> Iterator[int]:
        while True:  # no model repeats before each has had its turn
            yield from rng.permutation(indices).tolist()

    requests = []
    for group in groups:
        chosen = group.models
        if group.choose is not None:
            chosen = rng.permutation(group.models)[: group.choose].tolist()
        turns = in_turn(chosen)
        count = rng.integers(*group.count, endpoint=True)
        requests += [(group, models[next(turns)]) for _ in range(count)]
    return [requests[index] for index in rng.permutation(len(requests))]


def _in_order_of_placing(requests: Sequence[tuple[SpawnGroup, LoadedModel]]) -> list[_Request]:
    """A zone that grows is widened for all its instances first, and takes the large ones first.

    Otherwise the small ones would gather in its middle, and be seen more often.
    """
    numbered = [_Request(number, *request) for number, request in enumerate(requests)]
    growing = [request for request in numbered if request.group.zone.grow]
    areas_m2: dict[str, float] = defaultdict(float)
    for _, group, model in growing:
        areas_m2[group.zone.name] += (1 - group.zone.heaped) * model.footprint_m2 / _PACKED_SHARE

    def widened(request: _Request) -> _Request:
        zone = request.group.zone
        side_m = np.sqrt(areas_m2[zone.name])
        size = max(zone.size[0], side_m), max(zone.size[1], side_m), zone.size[2]
        return request._replace(group=replace(request.group, zone=replace(zone, size=size)))

    growing.sort(key=lambda one: (_is_heaped(one, len(requests)), -one.model.footprint_m2))
    return [*map(widened, growing), *(request for request in numbered if not request.group.zone.grow)]


def _is_heaped(request: _Request, requested: int) -> bool:
    return request.number >= (1 - request.group.zone.heaped) * requested


def _place(
    number: int,
    group: SpawnGroup,
    model: LoadedModel,
    population: Population,
    falling: list[Spawned],
    scatterer: Scatterer,
    rng: np.random.Generator,
) -> Spawned | None:
    zone = group.zone
    name = actor_name(model, number)
    turned = None
    if zone.placement == "scatter":
        turned = Turned(name, model.shape, sample_orientation(model, group, rng))
        starts = scatterer.sample_starts(turned, zone, rng)
        obstacles = scatterer.obstacles_at(turned, starts)
    heap = []
    request = _Request(number, group, model)
    if _is_heaped(request, population.requested):
        heap = [actor.obj for actor in population.actors if actor.group.zone.name == zone.name]
    for attempt in range(len(starts) if turned else zone.attempts):
        candidate = _add_candidate(request, attempt, population)
        ground = None
        try:
            if turned and heap:
                obj, ground = scatterer.drop_onto(turned, heap, population.geometry, rng)
            elif turned:
                start = starts[attempt]
                _require_spacing(start, zone, population.actors, axes=2)
                if obstacles[attempt]:
                    raise RefusalError("overlap", f"with {obstacles[attempt]}", start)
                obj, ground = scatterer.set_down(turned, start, zone)
            elif zone.placement == "seat":
                obj = _seat(name, model, zone, population, rng)
            else:
                obj = _release(name, model, zone, attempt, population, falling, rng)
        except RefusalError as refusal:
            candidate.pos = point_to_dump(refusal.position)
            candidate.reason = refusal.reason
            candidate.detail = refusal.detail
            continue
        candidate.pos = point_to_dump(obj.world_from_local[:3, 3])
        candidate.status = "accepted"
        candidate.actor = name
        return Spawned(model, group, candidate, obj, ground or Ground(hit=False))
    return None


def actor_name(model: LoadedModel, number: int) -> str:
    return re.sub(r"[^\w-]+", "_", f"{model.source.label or model.source.name}_{number:03d}")


def _add_candidate(request: _Request, attempt: int, population: Population) -> Candidate:
    """It counts as refused until it is filled in."""
    candidate = Candidate(
        id=f"c{len(population.candidates):05d}",
        request=request.number,
        attempt=attempt + 1,
        label=request.model.source.label,
        model=request.model.source.name,
        zone=request.group.zone.name,
        placement=request.group.zone.placement,
        pos=(0, 0, 0),
        status="refused",
    )
    population.candidates.append(candidate)
    return candidate


def _hull(model: LoadedModel, zone: SpawnZone) -> Hull:
    return model.concave_hull if zone.is_concave else model.hull


def _fill_bin(
    requests: Sequence[_Request],
    scenery: Sequence[Scenery],
    population: Population,
    resting_clearance_m: float,
    rng: np.random.Generator,
    simulator: Simulator,
) -> None:
    zone = requests[0].group.zone
    obj = next(part.obj for part in scenery if part.obj.name == zone.inside)
    cavity = Cavity.of(obj.shape.mesh, obj.world_from_local)
    if cavity is None:
        raise BinError(f"`{obj.name}` {NO_HOLLOW[0]}", NO_HOLLOW[1])
    colliders = colliders_of(scenery, population.actors)
    into = Bin(obj.name, cavity, list(population.geometry.all), colliders, simulator)
    parts = [
        PouredPart(actor_name(model, number), model.shape, _hull(model, zone))
        for number, _, model in requests
    ]
    pour(parts, into, zone.attempts, resting_clearance_m, rng)
    placed = sum(part.obj is not None for part in parts)
    if placed < len(parts) and zone.when_full == "error":
        reasons = format_counts(Counter(part.refusals[-1].reason for part in parts if not part.obj))
        raise BinError(
            f"`{obj.name}` is too small: {placed} of {len(parts)} parts found room (the rest: {reasons})",
            "Lower the counts, use a larger bin, or set the zone's `when_full: warn`",
        )
    for request, part in zip(requests, parts, strict=True):
        for attempt, refusal in enumerate(part.refusals):
            candidate = _add_candidate(request, attempt, population)
            candidate.pos = point_to_dump(refusal.position)
            candidate.reason = refusal.reason
            candidate.detail = refusal.detail
        if part.obj:
            candidate = _add_candidate(request, len(part.refusals), population)
            candidate.pos = point_to_dump(part.obj.world_from_local[:3, 3])
            candidate.status = "accepted"
            candidate.actor = part.name
            population.actors.append(Spawned(request.model, request.group, candidate, part.obj))
            population.geometry.add(part.obj)


def _release(
    name: str,
    model: LoadedModel,
    zone: SpawnZone,
    attempt: int,
    population: Population,
    falling: list[Spawned],
    rng: np.random.Generator,
) -> RaycastObject:
    """A random pose in mid-air, with a clear ball around it."""
    radius = model.shape.radius
    centre = in_box(rng, zone.center, np.maximum(np.array(zone.size) - 2 * radius, 0))
    if zone.placement == "physics":
        centre[2] += attempt * radius  # a crowded zone stacks upwards
    rotation = random_rotation(rng)
    _require_spacing(centre, zone, population.actors, axes=3)
    for other in population.actors if zone.placement == "free" else falling:
        if np.linalg.norm(other.centre - centre) < radius + other.model.shape.radius:
            raise RefusalError("overlap", f"with {other.obj.name}", centre)
    if touched := population.geometry.within(centre, radius):
        raise RefusalError("overlap", f"with {touched.name}", centre)
    return RaycastObject(name, model.shape, pose(rotation, centre - rotation @ model.mesh.centre))


def _seat(
    name: str, model: LoadedModel, zone: SpawnZone, population: Population, rng: np.random.Generator
) -> RaycastObject:
    """Upright on the first surface under a random point at the top of the zone."""
    (start,) = points_above(zone, rng, 1)
    yaw_deg = rng.uniform(0, 360)
    support = find_support(start, zone, population.geometry, [actor.obj for actor in population.actors])
    _require_spacing(support.spot, zone, population.actors, axes=2)
    rotation = (
        rotation_between(UP, support.normal) @ rotation_about(UP, yaw_deg) @ rotation_between(model.up, UP)
    )
    obj = lowered(name, model.shape, rotation, support, zone)
    for actor in population.actors:
        if (share := _footprint_overlap(obj, actor.obj)) > zone.max_overlap:
            detail = f"{share:.0%} of a footprint, with {actor.obj.name}"
            raise RefusalError("overlap", detail, support.spot)
    require_clear(obj, support, population.geometry)
    return obj


def _require_spacing(point: Floats, zone: SpawnZone, actors: Sequence[Spawned], axes: int) -> None:
    for actor in actors if zone.min_spacing_m else ():
        if (distance := np.linalg.norm((actor.centre - point)[:axes])) < zone.min_spacing_m:
            raise RefusalError("spacing", f"{distance:.3g} m from {actor.obj.name}", point)


def _footprint_overlap(a: RaycastObject, b: RaycastObject) -> float:
    """The share of the smaller bounding box, seen from above, that the other covers."""
    shared = np.minimum(a.bounds[1], b.bounds[1]) - np.maximum(a.bounds[0], b.bounds[0])
    if (shared[:2] <= 0).any() or shared[2] < 0:
        return 0.0
    return float(shared[:2].prod() / min(np.ptp(obj.bounds, axis=0)[:2].prod() for obj in (a, b)))


def colliders_of(scenery: Sequence[Scenery], actors: Sequence[Spawned]) -> list[Collider]:
    fixed = [*scenery, *(Scenery(actor.obj) for actor in actors)]
    return [collider for part in fixed for collider in part.colliders]


def _let_fall(
    falling: list[Spawned], scenery: Sequence[Scenery], population: Population, simulator: Simulator
) -> None:
    fixed = [actor for actor in population.actors if actor.group.zone.placement != "physics"]
    bodies = [Body(_hull(actor.model, actor.group.zone), actor.obj.world_from_local) for actor in falling]
    poses = simulator.call("settle", bodies, colliders_of(scenery, fixed))
    lowest = min((obj.bounds[0, 2] for obj in population.geometry.all), default=np.inf)
    for actor, world_from_model in zip(falling, poses, strict=True):
        actor.obj = RaycastObject(actor.obj.name, actor.model.shape, world_from_model)
        if actor.obj.bounds[1, 2] > lowest:
            population.geometry.add(actor.obj)
            continue
        candidate = actor.candidate
        candidate.status = "refused"
        candidate.actor = None
        candidate.reason = "fell"
        candidate.detail = "it fell past every surface"
        candidate.ground = trace_ground(actor.obj, population.geometry)
    population.actors = [actor for actor in population.actors if actor.candidate.status == "accepted"]


def _raise_sheets(population: Population, resting_clearance_m: float) -> None:
    """Leaves a gap under each sheet. In its support's own plane, either might be seen in any pixel."""
    sheets = [actor for actor in population.actors if actor.model.is_sheet]
    for actor in sorted(sheets, key=lambda actor: actor.obj.bounds[0, 2]):
        gap_m = min(SHEET_GAP * actor.model.mesh.diagonal, resting_clearance_m / 2)
        if actor.ground.hit:  # it stands on level ground, and nothing lies on it
            _raise(actor, gap_m, population)
            actor.ground.clearance_m = gap_m
            continue
        for _ in sheets:  # it may come up into the plane of another
            clearance_m = trace_ground(actor.obj, population.geometry).clearance_m
            if clearance_m is None or not -gap_m <= clearance_m < gap_m / 2:
                break
            _raise(actor, gap_m - clearance_m, population)


def _raise(actor: Spawned, height_m: float, population: Population) -> None:
    raised = actor.obj.moved(height_m * UP)
    population.geometry.replace(actor.obj, raised)
    actor.obj = raised
    if actor.group.zone.inside or actor.group.zone.placement != "physics":  # else it is where it was let go
        actor.candidate.pos = point_to_dump(raised.world_from_local[:3, 3])


def format_counts(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
