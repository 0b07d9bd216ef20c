"""Choosing a camera pose, and testing it with a few rays before the costly render."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.poses import Floats, look_at, transform
from ...datasets.dump.reader import frame_number
from ...datasets.dump.records import ViewpointValidation
from ..recipe.cameras import fixed_pose
from ..recipe.plan import Plan
from ..recipe.schema import CameraZone, bounds
from .placement import format_counts
from .raycast import RaycastObject, RaycastScene
from .rng import direction, in_box, log_uniform, sample

_GRID = (16, 12)
_OFF_CENTRE = 0.3  # of the image's shorter side: how far the instance that a camera orbits may be


@dataclass(frozen=True)
class Viewpoint:
    world_from_camera: Floats
    zone: str
    validation: ViewpointValidation


def find_viewpoint(
    plan: Plan,
    geometry: RaycastScene,
    targets: Sequence[RaycastObject],
    rng: np.random.Generator,
    frame_id: str,
) -> Viewpoint:
    zones = plan.recipe.camera.zones
    qa = plan.recipe.qa
    if plan.recipe.camera.zone_order == "in_turn":
        views_before = frame_number(frame_id) * plan.recipe.frames // plan.frames_per_scene
        zones = [zones[views_before % len(zones)]]
    weights = np.array([zone.weight for zone in zones])
    rejections: Counter[str] = Counter()
    for attempt in range(1, qa.viewpoint_attempts + 1):
        zone = zones[rng.choice(len(zones), p=weights / weights.sum())]
        subject = None
        if zone.world_from_camera:
            world_from_camera = fixed_pose(zone, Path(plan.source))
            eye = world_from_camera[:3, 3]
        else:
            subject, eye, target = _sample_sight_line(zone, plan.camera, targets, rng)
            world_from_camera = look_at(eye, target, sample(rng, zone.roll_deg))
        eyes = [(world_from_camera @ sensor.first_from_sensor)[:3, 3] for sensor in plan.rig] or [eye]
        if any(geometry.within(place, qa.min_camera_clearance_m) for place in eyes):
            rejections["too_close_to_surface"] += 1
            continue
        if subject and _is_behind_scenery(subject, eye, geometry, targets):
            rejections["instance_hidden"] += 1
            continue
        seen, valid = sight_check(plan.camera, world_from_camera, geometry, targets)
        if seen < min(qa.min_visible_targets, len(targets)):
            rejections["too_few_targets"] += 1
        elif valid < qa.min_depth_valid_percent:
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
        f" no viewpoint was found for {frame_id} in {qa.viewpoint_attempts} attempts"
        f" ({format_counts(rejections)})",
        "Aim the camera zones at the spawn zones, or relax the limits under qa",
    )


def _sample_sight_line(
    zone: CameraZone, camera: Camera, targets: Sequence[RaycastObject], rng: np.random.Generator
) -> tuple[RaycastObject | None, Floats, Floats]:
    """The instance that the camera orbits if there is one, where the camera is, and what it looks at."""
    assert zone.distance_m is not None  # a scene's plan has turned `object_size` into it
    target = in_box(rng, zone.target, zone.target_size)
    if zone.around == "target":
        eye = target + sample(rng, zone.distance_m) * _sample_direction(zone, rng)
        if zone.aim_among and targets:
            target = _most_central(targets, zone.aim_among, rng).bounds.mean(axis=0)
        return None, eye, target
    subject = _most_central(targets, zone.aim_among or 1, rng) if targets else None
    if subject:
        target = subject.bounds.mean(axis=0)
    distance_m = log_uniform(rng, *bounds(zone.distance_m))
    eye = target + distance_m * _sample_direction(zone, rng)
    view_m = distance_m * min(camera.width / camera.fx, camera.height / camera.fy)
    return subject, eye, target + _OFF_CENTRE * view_m * rng.uniform(-1, 1, 3) * (1, 1, 0)


def _sample_direction(zone: CameraZone, rng: np.random.Generator) -> Floats:
    return direction(sample(rng, zone.azimuth_deg), sample(rng, zone.elevation_deg))


def _most_central(targets: Sequence[RaycastObject], among: int, rng: np.random.Generator) -> RaycastObject:
    """Of `among` targets chosen at random, the one that is nearest to the mean of their centres."""
    chosen = [targets[index] for index in rng.permutation(len(targets))[:among]]
    centres = np.array([target.bounds.mean(axis=0) for target in chosen])
    return chosen[np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin()]


def _is_behind_scenery(
    subject: RaycastObject, eye: Floats, geometry: RaycastScene, targets: Sequence[RaycastObject]
) -> bool:
    """Whether anything but a target hides its centre, as a wall in front of the camera would."""
    to_centre = subject.bounds.mean(axis=0) - eye
    distance_m = np.linalg.norm(to_centre)
    hit = geometry.cast(eye, to_centre / distance_m)
    return bool(hit and hit.obj not in targets and hit.distance < distance_m - subject.shape.radius)


def sight_check(
    camera: Camera, world_from_camera: Floats, geometry: RaycastScene, targets: Sequence[RaycastObject]
) -> tuple[int, float]:
    """How many targets the camera sees any part of, and the percentage of its image that has depth."""
    eye = world_from_camera[:3, 3]
    rotation = world_from_camera[:3, :3]
    samples = np.array([transform(target.world_from_local, target.shape.samples) for target in targets])
    owners = np.repeat([geometry.all.index(target) for target in targets], samples.shape[1] if targets else 0)
    to_samples = samples.reshape(-1, 3) - eye
    in_camera = to_samples @ rotation
    pixels = camera.project(in_camera)
    is_inside = ((pixels >= 0) & (pixels <= (camera.width - 1, camera.height - 1))).all(axis=1)
    is_inside &= in_camera[:, 2] > 0

    grid = _grid_rays(camera) @ rotation.T
    _, hit = geometry.cast_from(eye, np.concatenate([grid, to_samples[is_inside]]))
    seen = hit[len(grid) :][hit[len(grid) :] == owners[is_inside]]
    return len(np.unique(seen)), round(100 * float(np.mean(hit[: len(grid)] >= 0)), 2)


@lru_cache(maxsize=16)
def _grid_rays(camera: Camera) -> Floats:
    columns = (np.arange(_GRID[0]) + 0.5) * camera.width / _GRID[0] - 0.5
    rows = (np.arange(_GRID[1]) + 0.5) * camera.height / _GRID[1] - 0.5
    return camera.rays(np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2))
