"""Placing a scene's actors, and accounting for every candidate that was tried."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.poses import Floats, pose, random_rotation, rotation_about, rotation_between, transform
from ...datasets.dump.records import Candidate, Ground, point_to_dump
from ...models.bin_cavity import NO_HOLLOW, Cavity
from ..blender.physics import Body, Collider, Hull, settle
from ..recipe.configuration import SpawnGroup
from ..recipe.schema import SpawnZone
from ..render.cycles.models import LoadedModel
from ..render.cycles.scenery import Scenery
from .bin_fill import Bin, PouredPart, pour
from .ground_trace import trace_ground
from .raycast import RaycastObject, RaycastScene
from .rng import in_box
from .scatter import Scatterer, Turned, sample_orientation
from .supports import UP, RefusalError, find_support, lowered, point_above, require_clear


@dataclass
class Spawned:
    template: LoadedModel
    group: SpawnGroup
    candidate: Candidate
    solid: RaycastObject
    ground: Ground = field(default_factory=lambda: Ground(hit=False))

    @property
    def centre(self) -> Floats:
        return transform(self.solid.world_from_local, self.template.shape.mesh.centre)


@dataclass
class Population:
    requested: int
    candidates: list[Candidate]
    actors: list[Spawned]
    solids: RaycastScene
    """The scenery and the actors."""


class _Request(NamedTuple):
    number: int
    group: SpawnGroup
    template: LoadedModel


@dataclass
class BinError(Exception):
    """A zone's `inside` cannot be filled as the recipe asks."""

    cause: str
    remedy: str


def populate(
    groups: Sequence[SpawnGroup],
    templates: Sequence[LoadedModel],
    scenery: Sequence[Scenery],
    rng: np.random.Generator,
    resting_clearance_m: float,
) -> Population:
    # What falls comes last, so that it lands on what was seated.
    requests = sorted(
        _requests(groups, templates, rng), key=lambda request: request[0].zone.placement == "physics"
    )
    population = Population(len(requests), [], [], RaycastScene(part.solid for part in scenery))
    scatterer = Scatterer(RaycastScene(population.solids.all))
    falling: list[Spawned] = []
    to_pour: dict[str, list[_Request]] = defaultdict(list)
    for number, (group, template) in enumerate(requests):
        if group.zone.inside:
            to_pour[group.zone.name].append(_Request(number, group, template))
        elif actor := _place(number, group, template, population, falling, scatterer, rng):
            population.actors.append(actor)
            if group.zone.placement == "physics":
                falling.append(actor)
            else:
                population.solids.add(actor.solid)
                scatterer.keep_clear_of(actor.solid)
    if falling:
        _let_fall(falling, scenery, population)
    for zone_requests in to_pour.values():
        _fill_bin(zone_requests, scenery, population, resting_clearance_m, rng)
    for actor in population.actors:
        if not actor.ground.hit:
            actor.ground = trace_ground(actor.solid, population.solids)
    return population


def _requests(
    groups: Sequence[SpawnGroup], templates: Sequence[LoadedModel], rng: np.random.Generator
) -> list[tuple[SpawnGroup, LoadedModel]]:
    def in_turn(models: list[int]) -> Iterator[int]:
        while True:  # no model repeats before each has had its turn
            yield from rng.permutation(models).tolist()

    requests = []
    for group in groups:
        chosen = group.models
        if group.choose is not None:
            chosen = rng.permutation(group.models)[: group.choose].tolist()
        models = in_turn(chosen)
        requests += [
            (group, templates[next(models)]) for _ in range(rng.integers(*group.count, endpoint=True))
        ]
    return [requests[index] for index in rng.permutation(len(requests))]


def _place(
    number: int,
    group: SpawnGroup,
    template: LoadedModel,
    population: Population,
    falling: list[Spawned],
    scatterer: Scatterer,
    rng: np.random.Generator,
) -> Spawned | None:
    zone = group.zone
    name = _actor_name(template, number)
    turned = None
    if zone.placement == "scatter":
        turned = Turned(name, template.shape, sample_orientation(template, group, rng))
    for attempt in range(zone.attempts):
        candidate = _add_candidate(_Request(number, group, template), attempt, population)
        ground = None
        try:
            if turned:
                start = point_above(zone, rng)
                _require_spacing(start, zone, population.actors, axes=2)
                solid, ground = scatterer.set_down(turned, start, zone)
            elif zone.placement == "seat":
                solid = _seat(name, template, zone, population, rng)
            else:
                solid = _release(name, template, zone, attempt, population, falling, rng)
        except RefusalError as refusal:
            candidate.pos, candidate.reason, candidate.detail = (
                point_to_dump(refusal.position),
                refusal.reason,
                refusal.detail,
            )
            continue
        candidate.pos, candidate.status, candidate.actor = (
            point_to_dump(solid.world_from_local[:3, 3]),
            "accepted",
            name,
        )
        return Spawned(template, group, candidate, solid, ground or Ground(hit=False))
    return None


def _actor_name(template: LoadedModel, number: int) -> str:
    return re.sub(r"[^\w-]+", "_", f"{template.source.label or template.source.name}_{number:03d}")


def _add_candidate(request: _Request, attempt: int, population: Population) -> Candidate:
    """It counts as refused until it is filled in."""
    candidate = Candidate(
        id=f"c{len(population.candidates):05d}",
        request=request.number,
        attempt=attempt + 1,
        label=request.template.source.label,
        model=request.template.source.name,
        zone=request.group.zone.name,
        placement=request.group.zone.placement,
        pos=(0, 0, 0),
        status="refused",
    )
    population.candidates.append(candidate)
    return candidate


def _hull(template: LoadedModel, zone: SpawnZone) -> Hull:
    return template.concave_hull if zone.is_concave else template.hull


def _fill_bin(
    requests: Sequence[_Request],
    scenery: Sequence[Scenery],
    population: Population,
    resting_clearance_m: float,
    rng: np.random.Generator,
) -> None:
    zone = requests[0].group.zone
    solid = next(part.solid for part in scenery if part.solid.name == zone.inside)
    cavity = Cavity.of(solid.shape.mesh, solid.world_from_local)
    if cavity is None:
        raise BinError(f"`{solid.name}` {NO_HOLLOW[0]}", NO_HOLLOW[1])
    into = Bin(solid.name, cavity, list(population.solids.all), colliders_of(scenery, population.actors))
    parts = [
        PouredPart(_actor_name(template, number), template.shape, _hull(template, zone))
        for number, _, template in requests
    ]
    pour(parts, into, zone.attempts, resting_clearance_m, rng)
    placed = sum(part.solid is not None for part in parts)
    if placed < len(parts) and zone.when_full == "error":
        reasons = tally(Counter(part.refusals[-1].reason for part in parts if not part.solid))
        raise BinError(
            f"`{solid.name}` is too small: {placed} of {len(parts)} parts found room (the rest: {reasons})",
            "Lower the counts, use a larger bin, or set the zone's `when_full: warn`",
        )
    for request, part in zip(requests, parts, strict=True):
        for attempt, refusal in enumerate(part.refusals):
            candidate = _add_candidate(request, attempt, population)
            candidate.pos = point_to_dump(refusal.position)
            candidate.reason = refusal.reason
            candidate.detail = refusal.detail
        if part.solid:
            candidate = _add_candidate(request, len(part.refusals), population)
            candidate.pos = point_to_dump(part.solid.world_from_local[:3, 3])
            candidate.status = "accepted"
            candidate.actor = part.name
            population.actors.append(Spawned(request.template, request.group, candidate, part.solid))
            population.solids.add(part.solid)


def _release(
    name: str,
    template: LoadedModel,
    zone: SpawnZone,
    attempt: int,
    population: Population,
    falling: list[Spawned],
    rng: np.random.Generator,
) -> RaycastObject:
    """A random pose in mid-air, with a clear ball around it."""
    radius = template.shape.radius
    centre = in_box(rng, zone.center, np.maximum(np.array(zone.size) - 2 * radius, 0))
    if zone.placement == "physics":
        centre[2] += attempt * radius  # a crowded zone stacks upwards
    rotation = random_rotation(rng)
    _require_spacing(centre, zone, population.actors, axes=3)
    for other in population.actors if zone.placement == "free" else falling:
        if np.linalg.norm(other.centre - centre) < radius + other.template.shape.radius:
            raise RefusalError("overlap", f"with {other.solid.name}", centre)
    if touched := population.solids.within(centre, radius):
        raise RefusalError("overlap", f"with {touched.name}", centre)
    return RaycastObject(name, template.shape, pose(rotation, centre - rotation @ template.shape.mesh.centre))


def _seat(
    name: str, template: LoadedModel, zone: SpawnZone, population: Population, rng: np.random.Generator
) -> RaycastObject:
    """Upright on the first surface under a random point at the top of the zone."""
    start = point_above(zone, rng)
    yaw_deg = rng.uniform(0, 360)
    support = find_support(start, zone, population.solids, [actor.solid for actor in population.actors])
    _require_spacing(support.spot, zone, population.actors, axes=2)
    rotation = (
        rotation_between(UP, support.normal) @ rotation_about(UP, yaw_deg) @ rotation_between(template.up, UP)
    )
    solid = lowered(name, template.shape, rotation, support, zone)
    for actor in population.actors:
        if (share := _footprint_overlap(solid, actor.solid)) > zone.max_overlap:
            detail = f"{share:.0%} of a footprint, with {actor.solid.name}"
            raise RefusalError("overlap", detail, support.spot)
    require_clear(solid, support, population.solids)
    return solid


def _require_spacing(point: Floats, zone: SpawnZone, actors: Sequence[Spawned], axes: int) -> None:
    for actor in actors if zone.min_spacing_m else ():
        if (distance := np.linalg.norm((actor.centre - point)[:axes])) < zone.min_spacing_m:
            raise RefusalError("spacing", f"{distance:.3g} m from {actor.solid.name}", point)


def _footprint_overlap(a: RaycastObject, b: RaycastObject) -> float:
    """The share of the smaller bounding box, seen from above, that the other covers."""
    shared = np.minimum(a.bounds[1], b.bounds[1]) - np.maximum(a.bounds[0], b.bounds[0])
    if (shared[:2] <= 0).any() or shared[2] < 0:
        return 0.0
    return float(shared[:2].prod() / min(np.ptp(solid.bounds, axis=0)[:2].prod() for solid in (a, b)))


def colliders_of(scenery: Sequence[Scenery], actors: Sequence[Spawned]) -> list[Collider]:
    fixed = [*scenery, *(Scenery.of(actor.solid) for actor in actors)]
    return [collider for part in fixed for collider in part.colliders]


def _let_fall(falling: list[Spawned], scenery: Sequence[Scenery], population: Population) -> None:
    colliders = colliders_of(
        scenery, [actor for actor in population.actors if actor.group.zone.placement != "physics"]
    )
    bodies = [
        Body(_hull(actor.template, actor.group.zone), actor.solid.world_from_local) for actor in falling
    ]
    poses = settle(bodies, colliders)
    lowest = min((solid.bounds[0, 2] for solid in population.solids.all), default=np.inf)
    for actor, world_from_model in zip(falling, poses, strict=True):
        actor.solid = RaycastObject(actor.solid.name, actor.template.shape, world_from_model)
        if actor.solid.bounds[1, 2] > lowest:
            population.solids.add(actor.solid)
            continue
        candidate = actor.candidate
        candidate.status, candidate.reason, candidate.actor = "refused", "fell", None
        candidate.detail, candidate.ground = (
            "it fell past every surface",
            trace_ground(actor.solid, population.solids),
        )
    population.actors = [actor for actor in population.actors if actor.candidate.status == "accepted"]


def tally(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason} {count}" for reason, count in reasons.most_common())
