"""The entries under `classes` and `distractors`: their models, classes, sizes and size bands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from ...core.errors import InputError
from .assets import ModelSource, models_of, tell_classes_apart
from .configuration import SpawnGroup
from .loader import REMEDY
from .schema import MAX_ACTORS, Group, Recipe, SpawnZone, TargetSection, bounds

_WIDEST_SIZE_RATIO = 5.0
"""Models that differ more than this get scenes of their own: no one view shows both well."""
_AXES = {"x": (1.0, 0.0, 0.0), "y": (0.0, 1.0, 0.0), "z": (0.0, 0.0, 1.0)}
_FITTED_SIZES_M = (0.0005, 20.0)
"""A recipe that fits itself would fit a wrong unit too. Outside these sizes that is the likelier cause."""


def entries_of(recipe: Recipe) -> list[tuple[str, Group]]:
    """Those of `classes` and then of `distractors`, each with its place in the recipe."""
    return [
        (f"{section}[{index}]", group)
        for section in ("classes", "distractors")
        for index, group in enumerate(getattr(recipe, section))
    ]


def _zone_of(group: Group, recipe: Recipe) -> SpawnZone:
    zones = {zone.name: zone for zone in recipe.spawn_zones}
    return zones[group.zone] if group.zone else recipe.spawn_zones[0]


def check_up_directions(recipe: Recipe, path: Path) -> None:
    for key, group in entries_of(recipe):
        zone = _zone_of(group, recipe)
        if group.up_directions and not zone.poses.upright:
            cause = f"{key}.up_directions: the zone `{zone.name}` would never use them"
            raise InputError(path, cause, "Give it `placement: scatter` and `poses: {upright: 1}`")


def spawn_groups(recipe: Recipe, models: list[ModelSource], members: list[list[int]]) -> list[SpawnGroup]:
    groups = []
    for (_, group), indices in zip(entries_of(recipe), members, strict=True):
        low, high = bounds(group.count)
        zone = _zone_of(group, recipe)
        count = (int(low), int(high))
        names = {models[index].name for index in indices}
        ups = {name: directions for name, directions in group.up_directions.items() if name in names}
        if not zone.assume_up:
            ups = {
                models[index].name: [_AXES[models[index].up]]
                for index in indices
                if group.up or models[index].is_bop
            } | ups
        groups.append(SpawnGroup(indices, count, zone, group.material, group.choose, ups))
    return groups


def find_models(
    recipe: Recipe, path: Path, blender: Path | None
) -> tuple[list[ModelSource], list[list[int]]]:
    """All models, and for each entry the indices of its own."""
    most = sum(bounds(group.count)[1] for _, group in entries_of(recipe))
    if most > MAX_ACTORS:
        raise InputError(
            path, f"count: {most} instances in a scene are past the limit of {MAX_ACTORS}", REMEDY
        )

    models: list[ModelSource] = []
    named_by_file: list[ModelSource] = []
    members = []
    for key, group in entries_of(recipe):
        found = list(models_of(group, path, key, blender))
        if key.startswith("classes"):
            _label(found, group)
            if group.name is None and group.id is None:
                named_by_file += found
        else:
            for model in found:
                model.label_id = None
        members.append(list(range(len(models), len(models) + len(found))))
        models += found
    tell_classes_apart(named_by_file)
    for (key, group), indices in zip(entries_of(recipe), members, strict=True):
        if unknown := group.up_directions.keys() - {models[index].name for index in indices}:
            raise InputError(path, f"{key}.up_directions: it has no model `{min(unknown)}`", REMEDY)
    if recipe.clip:
        models.append(_target(recipe.clip.target, path, blender))
    _number_classes([model for model in models if model.label is not None], path)
    return models, members


def _label(models: list[ModelSource], group: Group) -> None:
    """With a name or an id, all of an entry's models are one class. Without, each is its own."""
    is_one_class = group.name is not None or group.id is not None
    for model in models:
        model.label = group.name or (models[0] if is_one_class else model).name
        if group.id is not None:
            model.label_id = group.id
        elif is_one_class and len(models) > 1:
            model.label_id = None


def _target(target: TargetSection, path: Path, blender: Path | None) -> ModelSource:
    group = Group(models=target.model, units=target.units, scale=target.scale, up=target.up)
    model, *others = models_of(group, path, "clip.target", blender)
    if others:
        raise InputError(
            path, "clip.target.model: a clip has one target, and this folder has several models", REMEDY
        )
    model.label, model.label_id = (
        target.name or model.name,
        model.label_id if target.id is None else target.id,
    )
    return model


def check_fit(models: list[ModelSource]) -> None:
    low, high = _FITTED_SIZES_M
    for model in models:
        if model.label is not None and not low <= model.diameter_m <= high:
            cause = f"a recipe fits itself to models from {1000 * low:g} mm to {high:g} m"
            _refuse_size(model, cause, "classes[]")


def check_sizes(recipe: Recipe, models: list[ModelSource], members: list[list[int]]) -> None:
    for (key, group), indices in zip(entries_of(recipe), members, strict=True):
        zone = _zone_of(group, recipe)
        for index in indices:
            _check_size(models[index], max(zone.size), recipe, key)
    if recipe.clip:
        _check_size(models[-1], 0, recipe, "clip.target")


def _check_size(model: ModelSource, zone_size_m: float, recipe: Recipe, key: str) -> None:
    """A wrong unit is a factor of ten or more, and shows as a speck or as a model that dwarfs the scene."""
    if any(zone.distance_m is None for zone in recipe.camera.zones):  # no distance says what size is meant
        return
    distances = [distance for zone in recipe.camera.zones for distance in bounds(zone.distance_m or 0)]
    for view in recipe.clip.views if recipe.clip else ():
        distances.append(math.dist(view.position, (0, 0, 0) if view.motion == "follow" else view.look_at))
    if model.diameter_m > 3 * max(zone_size_m, *distances):
        _refuse_size(model, "far larger than its spawn zone and the camera's distance", key)
    if model.diameter_m < min(distances) / 200:
        _refuse_size(model, f"a speck to a camera that is {min(distances):g} m away or more", key)


def _refuse_size(model: ModelSource, cause: str, key: str) -> None:
    digits = max(0, 2 - math.floor(math.log10(model.diameter_m)))
    raise InputError(
        model.path,
        f"read with its unit, it is {model.diameter_m:.{digits}f} m across: {cause}",
        f"Check the unit ({key}.units, or --units): metres and millimetres are often mixed up, and the"
        " camera's distances are in metres. Files in different units need a recipe with an entry for each,"
        " and `scale` corrects a STEP, FBX or Collada file that states a wrong one",
    )


def _number_classes(models: list[ModelSource], path: Path) -> None:
    """Gives each class an id, and each mesh a BOP id. In BOP one id is one mesh."""
    ids: dict[str | None, int] = {}
    for model in (model for model in models if model.label_id is not None):
        assert model.label_id is not None
        other = next((name for name, taken in ids.items() if taken == model.label_id), model.label)
        if other != model.label:
            raise InputError(
                path, f"classes: `{other}` and `{model.label}` both have id {model.label_id}", REMEDY
            )
        if ids.setdefault(model.label, model.label_id) != model.label_id:
            raise InputError(path, f"classes: `{model.label}` has two ids", REMEDY)
    for model in models:
        model.label_id = ids.setdefault(model.label, max(ids.values(), default=0) + 1)
    spare, first_meshes = max(ids.values()), set()
    obj_ids: dict[Any, int | None] = {}
    for model in models:
        mesh = model.label_id, model.sha256, model.to_metres
        if mesh not in obj_ids:
            spare += model.label_id in first_meshes
            obj_ids[mesh] = spare if model.label_id in first_meshes else model.label_id
            first_meshes.add(model.label_id)
        model.obj_id = obj_ids[mesh]


@dataclass(frozen=True)
class SizeBand:
    """Models that are alike in size, and so share scenes."""

    size_m: float
    """The median of the labelled ones."""
    models: frozenset[int]
    """Indices of the labelled ones, and of the distractors that would not dwarf them."""
    labelled_count: int


def median_size_m(models: Sequence[ModelSource]) -> float:
    """To two digits, which keeps fitted lengths readable, and the same on every processor."""
    return float(f"{median(model.diameter_m for model in models):.2g}")


def size_bands(models: Sequence[ModelSource]) -> list[SizeBand]:
    """Sorts the labelled models into bands, the smallest first."""
    sizes_m = [model.diameter_m for model in models]
    labelled = [index for index, model in enumerate(models) if model.label is not None]
    distractors = [index for index, model in enumerate(models) if model.label is None]
    bands = []
    for part in _split_at_gaps(sorted(labelled, key=sizes_m.__getitem__), sizes_m):
        size_m = median_size_m([models[index] for index in part])
        fitting = [index for index in distractors if sizes_m[index] <= _WIDEST_SIZE_RATIO * size_m]
        bands.append(SizeBand(size_m, frozenset(part + fitting), len(part)))
    return bands


def _split_at_gaps(ascending: list[int], sizes_m: Sequence[float]) -> list[list[int]]:
    """Cuts a run of sizes that is too wide at its widest gap, preferring one near its middle."""
    logs = np.log([sizes_m[index] for index in ascending])
    if logs[-1] - logs[0] <= math.log(_WIDEST_SIZE_RATIO):
        return [ascending]
    off_middle = np.abs(logs[:-1] + logs[1:] - logs[0] - logs[-1]) / 2
    place = int((np.diff(logs) - off_middle / 10).argmax()) + 1
    return _split_at_gaps(ascending[:place], sizes_m) + _split_at_gaps(ascending[place:], sizes_m)


def band_turns(bands: Sequence[SizeBand]) -> list[int]:
    """An order in which each band comes once for each of its labelled models, as evenly as can be."""
    turns = [
        (turn / band.labelled_count, number)
        for number, band in enumerate(bands)
        for turn in range(band.labelled_count)
    ]
    return [number for _, number in sorted(turns)]
