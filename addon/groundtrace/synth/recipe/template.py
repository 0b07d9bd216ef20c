"""`init`: writes a commented recipe that extends a built-in one, with the keys that people change."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ...core.errors import InputError
from ...core.poses import Unit
from ...io.files import write_whole
from .loader import built_in_names
from .overrides import Overrides
from .plan import Plan, make_plan
from .schema import AutoSymmetries

_COMMENT_COLUMN = 44
_MODELS_LISTED = 30
_COMMENTS = {
    "scenes": "raise it, and the same command extends the run",
    "frames": "views of each scene, or a clip's length",
    "models": "a folder, where each model is a class, or one file",
    "units": "of the files' coordinates",
    "count": "instances in a scene, of all these models together",
    "material": "sampled anew for each instance",
    "spawn_zones": "the boxes in which instances are placed",
    "placement": "scatter, physics, seat or free",
    "size": "a smaller zone gives more occlusion",
    "attempts": "places to try for each instance",
    "poses": "how often an instance lies in each way",
    "resolution": "width and height; give your camera's",
    "fov_deg": "horizontal; or give intrinsics: {fx, fy, cx, cy}, or a calibration file",
    "zones": "each view samples one of these",
    "zoom": "times the focal length, for each scene; remove it with your own calibration",
    "grow": "widens when it is crowded",
    "assume_up": "false: only a BOP model, or a class with `up`, has a way up",
    "object_size": "the share of the image's width that a model spans; or give distance_m",
    "around": "what the camera orbits",
    "target": "the middle of the box that the camera looks into",
    "distance_m": "from that point; it decides how large the objects appear",
    "elevation_deg": "0 is level, and 90 straight down",
    "roll_deg": "about the camera's own axis",
    "response": "what a camera does to the light, sampled for each image",
    "brightness": "the picture's mean, from 0 to 1",
    "warmth_ev": "stops of red over blue",
    "tint_ev": "stops of green over both",
    "quality": "fast is enough to train on; fine is for people to look at",
    "samples": "of Cycles, for each pixel",
}
_OPENING = """\
# A groundtrace recipe. docs/reference/recipe-keys.md lists every key.
#
#   groundtrace preview THIS_FILE     shows a few images, in seconds
#   groundtrace generate THIS_FILE    renders the dataset
#
# Lengths are metres, and z points up. [low, high] is a range to sample from. Paths count from this folder.
# A key that is not here comes from the recipe that this one extends. A list replaces that recipe's list.
"""
_OWN_CLASSES = """\
# The built-in recipe's own models are used. To use yours:
# classes:
#   - {models: my_models, units: mm, count: 20}
"""
_CLOSING = """\
# What the models are made of, and photographs of your workplace that do not show them:
# material: aluminium
# environment: {backgrounds: my_photographs}
#
# Objects that get no label, and your own pictures for the surfaces and the light:
# distractors:
#   - {models: my_distractors, units: mm, count: [0, 6]}
# environment:
#   textures: my_textures
#   hdris: my_hdris
"""


def write_starter(
    built_in: str, out: Path, models: Path | None, units: Unit | None, blender: Path | None
) -> Plan:
    """Writes a recipe that renders what `generate BUILT_IN --models` would, and returns its plan.

    Raises:
        InputError: If there is no such built-in recipe, the models cannot be used, or `out` exists.
    """
    if built_in.lower() not in built_in_names():
        raise InputError(built_in, "it is no built-in recipe", f"Choose from {', '.join(built_in_names())}")
    if out.exists():
        raise InputError(out, "it exists, so it is not overwritten", "Choose another name")
    plan = make_plan(built_in.lower(), Overrides(models=models, units=units), blender)
    recipe = plan.recipe
    top = {"extends": built_in.lower(), "scenes": recipe.scenes, "frames": recipe.frames}
    classes = _OWN_CLASSES
    if models is not None:
        group = _set_keys(recipe.classes[0]) | {"models": _path_from(out.parent, models)}
        classes = _listing(plan) + _yaml({"classes": [group]})
    render = (
        {"quality": recipe.render.quality} if recipe.render.quality else {"samples": recipe.render.samples}
    )
    sections: dict[str, Any] = {
        "spawn_zones": _set_keys(recipe.spawn_zones),
        "camera": _set_keys(recipe.camera),
        "render": render,
    }
    if plan.bands:  # no one length suits them all, so the zones stay as the built-in recipe fits them
        del sections["spawn_zones"]
        if any(zone.distance_m for zone in recipe.camera.zones):
            del sections["camera"]["zones"]
    parts = [
        _OPENING,
        _yaml(top),
        classes,
        *(_yaml({key: value}) for key, value in sections.items() if value),
    ]
    write_whole(out, "\n".join([*parts, _CLOSING]).encode(errors="backslashreplace"))
    return plan


def _path_from(folder: Path, path: Path) -> str:
    if path.is_absolute() or folder.resolve().anchor != path.resolve().anchor:
        return path.absolute().as_posix()
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def _listing(plan: Plan) -> str:
    labelled = [model for model in plan.models if model.label is not None]
    lines = [
        "# The classes, with their ids and the diagonals of their boxes. If a size is wrong, so is the unit."
    ]
    for model in labelled[:_MODELS_LISTED]:
        lines.append(f"#   {model.label_id:>4}  {1000 * model.diameter_m:7.1f} mm  {model.label!r}")
    if len(labelled) > _MODELS_LISTED:
        lines.append(f"#   and {len(labelled) - _MODELS_LISTED:,} more, which `groundtrace models` lists")
    lines.append("# For a name, an id, a count or symmetries of its own, give a model an entry of its own.")
    return "\n".join(lines) + "\n"


def _set_keys(value: Any) -> Any:
    """A part of a recipe as plain values, without the keys that have their defaults."""
    if isinstance(value, list | tuple):
        return [_set_keys(item) for item in value]
    if value == AutoSymmetries():
        return "auto"
    if not isinstance(value, Struct):
        return value
    keys = {}
    for field in msgspec.structs.fields(value):
        default = field.default
        if field.default_factory is not msgspec.NODEFAULT:
            default = field.default_factory()
        if getattr(value, field.name) != default:
            keys[field.name] = _set_keys(getattr(value, field.name))
    return keys


def _yaml(keys: dict[str, Any]) -> str:
    """Written here because PyYAML cannot write comments."""
    lines = []
    for line, key in _lines(keys):
        if key in _COMMENTS:
            line = f"{line:<{_COMMENT_COLUMN}}  # {_COMMENTS[key]}"
        lines.append(line)
    return "\n".join(lines) + "\n"


def _lines(keys: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each line, with the key that it has."""
    for key, value in keys.items():
        if value and isinstance(value, dict):
            yield f"{key}:", key
            for line, inner_key in _lines(value):
                yield "  " + line, inner_key
        elif value and isinstance(value, list) and isinstance(value[0], dict):
            yield f"{key}:", key
            for item in value:
                for place, (line, inner_key) in enumerate(_lines(item)):
                    yield ("    " if place else "  - ") + line, inner_key
        else:
            yield f"{key}: {json.dumps(value, ensure_ascii=False)}", key  # JSON is YAML, with text quoted
