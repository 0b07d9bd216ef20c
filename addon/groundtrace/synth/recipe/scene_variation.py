"""What changes from scene to scene before anything is placed: the layout, the props and the lens."""

import math
from collections.abc import Sequence
from dataclasses import replace as replace_fields

import numpy as np
from msgspec.structs import replace

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.messages import flag
from .configuration import SpawnGroup
from .schema import CameraSection, CameraZone, Layout, PositiveRange, Recipe, SpawnZone, bounds


def sample_layout(layouts: Sequence[Layout], rng: np.random.Generator) -> Layout:
    weights = np.array([layout.weight for layout in layouts])
    return layouts[rng.choice(len(layouts), p=weights / weights.sum())]


def with_layout(
    recipe: Recipe, groups: Sequence[SpawnGroup], labelled: Sequence[bool], layout: Layout
) -> tuple[Recipe, list[SpawnGroup]]:
    """The recipe and its groups with the layout's counts and zones. `labelled` has a value for each group."""
    zones = {zone.name: _laid_out(zone, layout) for zone in recipe.spawn_zones}
    changed = []
    targets = 0
    for group, is_labelled in zip(groups, labelled, strict=True):
        count = _scaled_count(group.count, layout.instances if is_labelled else layout.clutter)
        changed.append(replace(group, count=count, zone=zones[group.zone.name]))
        targets += count[0] * is_labelled
    clutter = [
        replace(entry, count=_scaled_count(bounds(entry.count), layout.clutter))
        for entry in recipe.environment.clutter
    ]
    recipe = replace(
        recipe,
        spawn_zones=list(zones.values()),
        environment=replace(recipe.environment, clutter=clutter),
        qa=replace(recipe.qa, min_visible_targets=min(recipe.qa.min_visible_targets, targets)),
    )
    return recipe, changed


def _scaled_count(count: tuple[float, float], factor: float) -> tuple[int, int]:
    return math.ceil(count[0] * factor), math.ceil(count[1] * factor)


def _laid_out(zone: SpawnZone, layout: Layout) -> SpawnZone:
    if not zone.grow:
        return zone
    width, depth, height = zone.size
    size = width * layout.spread, depth * layout.spread, height
    return replace(zone, size=size, heaped=max(zone.heaped, layout.heaped))


def with_some_props(recipe: Recipe, rng: np.random.Generator) -> Recipe:
    props = [prop for prop in recipe.environment.props if rng.uniform() < prop.chance]
    return replace(recipe, environment=replace(recipe.environment, props=props))


def zoomed(camera: Camera, zoom: float | tuple[float, ...], rng: np.random.Generator) -> Camera:
    """With a focal length that is as likely in one octave as in another."""
    if zoom == 1:
        return camera
    factor = round(math.exp(rng.uniform(*np.log(bounds(zoom)))), 3)  # the same on every processor
    return replace_fields(camera, fx=camera.fx * factor, fy=camera.fy * factor)


def set_distances(
    section: CameraSection, distance_m: PositiveRange | None = None, object_size: PositiveRange | None = None
) -> None:
    """Gives every camera zone one of the two, in place of its own."""
    for zone in section.zones:
        if zone.world_from_camera:
            cause = f"the camera zone `{zone.name}` is fixed, so it takes no distance"
            raise InputError("camera.distance_m", cause, f"Leave out {flag('distance')} and {flag('like')}")
        zone.distance_m = distance_m
        zone.object_size = object_size


def with_distances(recipe: Recipe, camera: Camera, model_size_m: float) -> Recipe:
    """Gives a `distance_m` to each camera zone that says how large the models appear."""

    def resolved(zone: CameraZone) -> CameraZone:
        if zone.object_size is None:
            return zone
        smallest, largest = bounds(zone.object_size)
        filling_m = model_size_m * camera.fx / camera.width
        return replace(zone, object_size=None, distance_m=(filling_m / largest, filling_m / smallest))

    return replace(recipe, camera=replace(recipe.camera, zones=list(map(resolved, recipe.camera.zones))))
