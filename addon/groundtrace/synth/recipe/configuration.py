"""A run's configuration: the form in which a dump stores, hashes and compares its recipe.

A key may be added to the schema, at any depth, without touching this module. It stays out of the
stored form while it has its default, so old runs keep their hash. Its default must therefore mean
"as before", and must never change.
"""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ...core.camera import Camera
from . import schema
from .assets import ModelSource

_ALWAYS_STORED: dict[type, str] = {
    Camera: "fx fy cx cy width height skew",
    ModelSource: "name path sha256 to_metres up diameter_m symmetries label label_id obj_id",
    schema.Bop: "depth_scale",
    schema.CameraSection: "resolution fov_deg intrinsics file distortion zones",
    schema.CameraZone: "name target target_size distance_m elevation_deg azimuth_deg roll_deg weight",
    schema.Clip: "fps target kind motion path views depth_test min_visible_px",
    schema.DepthTest: "tol_rel tol_min_m tol_max_m near_m",
    schema.Environment: "blend props lights hdris textures ambient ambient_color",
    schema.Group: "models name id units scale up count zone symmetries material",
    schema.Light: "type strength temperature_k target distance_m elevation_deg azimuth_deg size_m",
    schema.Material: "colors roughness metallic specular alpha transmission",
    schema.Prop: "name shape size center rotation_deg surface",
    schema.Qa: "min_visible_targets min_depth_valid_percent min_camera_clearance_m viewpoint_attempts"
    " min_placed_fraction resting_clearance_m max_floating_fraction",
    schema.Recipe: "version extends name seed scenes frames classes distractors spawn_zones environment"
    " camera render qa bop clip",
    schema.Render: "samples denoise bounces",
    schema.SpawnZone: "name center size placement attempts max_slope_deg min_spacing_m max_overlap surfaces",
    schema.Surface: "pattern colors roughness feature_size_m",
    schema.TargetSection: "model name id units scale up",
    schema.View: "name motion position look_at end_position arc_deg fov_deg",
    schema.Intrinsics: "fx fy cx cy",
    schema.Symmetry: "axis order offset",
}
"""The keys of the first release, whose hashes cover them even at their defaults. Never add to this."""

_NEVER_STORED: dict[type, str] = {
    ModelSource: "centre_m unshifted_symmetries found_symmetries deferred_search pieces is_bop has_color"
    " has_finish"
}
"""Results of searches, whose last digits may differ between machines and releases."""


class SpawnGroup(Struct):
    """An entry under `classes` or `distractors`, with its models found and its zone looked up."""

    models: list[int]
    """Indices into the plan's models."""
    count: tuple[int, int]
    zone: schema.SpawnZone
    material: schema.Material
    choose: int | None = None
    up_directions: dict[str, list[schema.Vector]] = {}


class _StoredSpawn(Struct):
    models: list[ModelSource]
    groups: list[SpawnGroup]


@dataclass(frozen=True, kw_only=True)
class _StoredCamera(Camera):
    zones: list[schema.CameraZone]


class _StoredSections(Struct):
    camera: _StoredCamera
    spawn: _StoredSpawn
    environment: schema.Environment
    render: schema.Render
    qa: schema.Qa
    bop: schema.Bop
    clip: schema.Clip | None


def stored_form(value: Any) -> Any:
    """A part of a recipe or a plan as JSON values, without the later keys that have their defaults."""
    if isinstance(value, list | tuple):
        return [stored_form(item) for item in value]
    if isinstance(value, dict):
        return {key: stored_form(item) for key, item in value.items()}
    if not _is_record(value):
        return msgspec.to_builtins(value)
    return {key: stored_form(getattr(value, key)) for key in _first_keys(value)} | _later_keys(value)


def _is_record(value: Any) -> bool:
    return isinstance(value, Struct) or is_dataclass(value)


@cache
def _fields(kind: type) -> tuple[msgspec.inspect.Field, ...]:
    return getattr(msgspec.inspect.type_info(kind), "fields", ())


def _first_keys(record: Any) -> list[str]:
    return _ALWAYS_STORED.get(type(record), "").split()


def _later_keys(record: Any) -> dict[str, Any]:
    """The record's keys that the first release lacked, where they differ from their defaults."""
    found = {}
    for field in _fields(record.__class__):
        if field.name in _first_keys(record) + _NEVER_STORED.get(type(record), "").split():
            continue
        value = stored_form(getattr(record, field.name))
        if field.required or value != stored_form(_default(field)):
            found[field.name] = _without_folders(value)
    return found


def _without_folders(value: Any) -> Any:
    """Shortens absolute paths to file names, so that a run has one hash on every machine."""
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    if isinstance(value, str) and Path(value).is_absolute():
        return Path(value).name
    return value


def other_keys(recipe: schema.Recipe) -> dict[str, Any]:
    """The later keys that are set in sections which a dump stores resolved rather than as written.

    Each is named by its place in the recipe, such as `classes[0].weight`.
    """
    return {
        place + key: value
        for place, section in _resolved_sections(recipe)
        for key, value in _later_keys(section).items()
    }


def _resolved_sections(recipe: schema.Recipe) -> Iterator[tuple[str, Any]]:
    yield "", recipe
    yield "camera.", recipe.camera
    yield "camera.intrinsics.", recipe.camera.intrinsics
    if recipe.clip:
        yield "clip.target.", recipe.clip.target
    for name in ("classes", "distractors"):
        for index, group in enumerate(getattr(recipe, name)):
            yield f"{name}[{index}].", group
            declared = group.symmetries if isinstance(group.symmetries, list) else []
            for number, symmetry in enumerate(declared):
                yield f"{name}[{index}].symmetries[{number}].", symmetry


def decoded(configuration: dict[str, Any]) -> Any:
    """A stored configuration read by today's schema, with defaults filled in: the form to compare."""
    info = msgspec.inspect.type_info(_StoredSections)
    compared = _with_defaults(msgspec.json.decode(msgspec.json.encode(configuration)), info)
    for model in compared.get("spawn", {}).get("models", ()):
        model.pop(
            "diameter_m", None
        )  # it follows from the file, but a better reader may measure it otherwise
    return compared


def _with_defaults(stored: Any, info: msgspec.inspect.Type) -> Any:
    """Stored JSON in which every key that the schema `info` has, and the JSON lacks, holds its default."""
    match info, stored:
        case msgspec.inspect.UnionType(types=options), _:
            for option in options:
                stored = _with_defaults(stored, option)
        case msgspec.inspect.CollectionType(item_type=item_info), list():
            return [_with_defaults(item, item_info) for item in stored]
        case msgspec.inspect.StructType(fields=fields) | msgspec.inspect.DataclassType(fields=fields), dict():
            stored = dict(stored)
            for field in fields:
                if field.name in stored or not field.required:
                    value = stored.get(field.name, stored_form(_default(field)))
                    stored[field.name] = _with_defaults(value, field.type)
    return stored


def _default(field: msgspec.inspect.Field) -> Any:
    if field.default_factory is not msgspec.NODEFAULT:
        return field.default_factory()
    return None if field.default is msgspec.NODEFAULT else field.default
