"""Choosing a camera pose, and testing it with a few rays before the costly render."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.poses import Floats, look_at, transform
from ...datasets.dump.reader import frame_number
from ...datasets.dump.records import ViewpointValidation
from ..recipe.plan import Plan
from .placement import tally
from .raycast import RaycastObject, RaycastScene
from .rng import direction, in_box, sample

_GRID = (16, 12)


@dataclass(frozen=True)
class Viewpoint:
    world_from_camera: Floats
    zone: str
    validation: ViewpointValidation


def find_viewpoint(
    plan: Plan,
    solids: RaycastScene,
    targets: Sequence[RaycastObject],
    rng: np.random.Generator,
    frame_id: str,
) -> Viewpoint:
    zones, qa = plan.recipe.camera.zones, plan.recipe.qa
    if plan.recipe.camera.zone_order == "in_turn":
        views_before = frame_number(frame_id) * plan.recipe.frames // plan.frames_per_scene
        zones = [zones[views_before % len(zones)]]
    weights = np.array([zone.weight for zone in zones])
    rejections: Counter[str] = Counter()
    for attempt in range(1, qa.viewpoint_attempts + 1):
        zone = zones[rng.choice(len(zones), p=weights / weights.sum())]
        target = in_box(rng, zone.target, zone.target_size)
        eye = target + sample(rng, zone.distance_m) * direction(
            sample(rng, zone.azimuth_deg), sample(rng, zone.elevation_deg)
        )
        if zone.aim_among and targets:
            target = _most_central(targets, zone.aim_among, rng)
        world_from_camera = look_at(eye, target, sample(rng, zone.roll_deg))
        eyes = [(world_from_camera @ sensor.first_from_sensor)[:3, 3] for sensor in plan.rig] or [eye]
        if any(solids.within(place, qa.min_camera_clearance_m) for place in eyes):
            rejections["too_close_to_surface"] += 1
        elif (
            seen := count_visible(plan.camera, world_from_camera, solids, targets)
        ) < qa.min_visible_targets:
            rejections["too_few_targets"] += 1
        elif (
            valid := depth_valid_percent(plan.camera, world_from_camera, solids)
        ) < qa.min_depth_valid_percent:
            rejections["too_little_depth"] += 1
        else:
            validation = ViewpointValidation(
                accepted=True,
                attempts=attempt,
                visible_targets=seen,
                depth_valid_percent=valid,
                rejections=dict(sorted(rejections.items())),
            )
            return Viewpoint(world_from_camera, zone.name, validation)
    raise InputError(
        plan.source,
        "camera.zones:"
        f" no viewpoint was found for {frame_id} in {qa.viewpoint_attempts} attempts ({tally(rejections)})",
        "Aim the camera zones at the spawn zones, or relax the limits under qa",
    )


def _most_central(targets: Sequence[RaycastObject], among: int, rng: np.random.Generator) -> Floats:
    """Of `among` targets drawn at random, the centre that is nearest to the mean of their centres."""
    centres = rng.permutation(np.array([target.bounds.mean(axis=0) for target in targets]))[:among]
    return centres[np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin()]


def count_visible(
    camera: Camera, world_from_camera: Floats, solids: RaycastScene, targets: Sequence[RaycastObject]
) -> int:
    eye, camera_from_world = world_from_camera[:3, 3], np.linalg.inv(world_from_camera)

    def is_seen(target: RaycastObject) -> bool:
        points = transform(target.world_from_local, target.shape.probes)
        in_camera = transform(camera_from_world, points)
        pixels = camera.project(in_camera)
        in_image = (in_camera[:, 2] > 0) & (
            (pixels >= 0) & (pixels <= (camera.width - 1, camera.height - 1))
        ).all(axis=1)
        hits = (solids.cast(eye, ray / np.linalg.norm(ray)) for ray in points[in_image] - eye)
        return any(hit and hit.solid is target for hit in hits)

    return sum(map(is_seen, targets))


def depth_valid_percent(camera: Camera, world_from_camera: Floats, solids: RaycastScene) -> float:
    axes = (
        (np.arange(n) + 0.5) * size / n - 0.5
        for n, size in zip(_GRID, (camera.width, camera.height), strict=True)
    )
    rays = camera.rays(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)) @ world_from_camera[:3, :3].T
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return round(
        100 * sum(solids.cast(world_from_camera[:3, 3], ray) is not None for ray in rays) / len(rays), 2
    )
