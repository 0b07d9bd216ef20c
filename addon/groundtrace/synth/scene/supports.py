"""Finding the surface under a point of a spawn zone, and lowering a mesh onto it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ...core.poses import Floats, pose
from ..recipe.schema import SpawnZone
from .ground_trace import trace_ground
from .raycast import BvhMesh, RaycastObject, RaycastScene

UP = np.array([0.0, 0.0, 1.0])
_ABOVE_ZONE_M = 1e-4  # so that a surface at the zone's very top or bottom is found
_SLOPE_SLACK_DEG = 1e-4
_POINTS_TRIED = 1_000


@dataclass
class RefusalError(Exception):
    """Why a candidate cannot stand where it was tried."""

    reason: str
    detail: str
    position: Floats


@dataclass(frozen=True)
class Support:
    obj: RaycastObject
    spot: Floats
    normal: Floats


def top_of(zone: SpawnZone) -> Floats:
    """The middle of the zone's top."""
    return zone.center + UP * (zone.size[2] / 2 + _ABOVE_ZONE_M)


def points_above(zone: SpawnZone, rng: np.random.Generator, count: int) -> Floats:
    """(count, 3) random points at the top of the zone."""
    return top_of(zone) + rng.uniform(-0.5, 0.5, (count, 3)) * (*zone.size[:2], 0)


def find_support(
    start: Floats, zone: SpawnZone, geometry: RaycastScene, actors: list[RaycastObject]
) -> Support:
    """The first surface under `start`, if the zone allows it. One of `actors` never carries another."""
    hit = geometry.cast(start, -UP)
    if hit is None or hit.distance > zone.size[2] + 2 * _ABOVE_ZONE_M:
        raise RefusalError("no_surface", "nothing lies under this point within the zone", start)
    spot = start - hit.distance * UP
    if hit.obj in actors:
        raise RefusalError("overlap", f"with {hit.obj.name}", spot)
    if zone.surfaces and hit.obj.name not in zone.surfaces:
        raise RefusalError("surface_not_allowed", hit.obj.name, spot)
    normal = hit.obj.normals[hit.face] * np.sign(hit.obj.normals[hit.face, 2])
    slope_deg = np.degrees(np.arccos(min(normal[2], 1.0)))
    if slope_deg > zone.max_slope_deg + _SLOPE_SLACK_DEG:
        raise RefusalError("slope", f"{slope_deg:.1f} degrees, above {zone.max_slope_deg:g}", spot)
    return Support(hit.obj, spot, normal)


def holds_a_support(zone: SpawnZone, geometry: RaycastScene) -> bool:
    """Whether anything can be set down in the zone. The same points are tried in every scene."""
    for start in points_above(zone, np.random.default_rng(0), _POINTS_TRIED):
        with suppress(RefusalError):
            find_support(start, zone, geometry, [])
            return True
    return False


def lowered(name: str, shape: BvhMesh, rotation: Floats, support: Support, zone: SpawnZone) -> RaycastObject:
    """The shape, held well clear of the support first, and then lowered by exactly the gap beneath it.

    `rotation` may scale too.
    """
    height = 2 * shape.radius * np.linalg.norm(rotation[0])
    held = RaycastObject(
        name, shape, pose(rotation, support.spot + height * UP - rotation @ shape.mesh.centre)
    )
    beneath = trace_ground(held, RaycastScene([support.obj]))
    if beneath.clearance_m is None or (beneath.slope_deg or 0) > zone.max_slope_deg + _SLOPE_SLACK_DEG:
        detail = f"it would touch {support.obj.name} where that is too steep"
        raise RefusalError("slope", detail, support.spot)
    return held.moved(-beneath.clearance_m * UP)


def require_clear(obj: RaycastObject, support: Support, geometry: RaycastScene) -> None:
    """Refuses an object whose surface crosses any in `geometry` but that of its support."""
    lifted = obj.moved(5e-4 * np.linalg.norm(obj.bounds[1] - obj.bounds[0]) * UP)
    for other in geometry.near(*obj.bounds):
        if other is not support.obj and lifted.intersects(other):
            raise RefusalError("overlap", f"with {other.name}", support.spot)
