"""Reading a recipe's YAML and the recipe that it extends, and scaling it to the size of its models.

A file with `fit_m` says for which size of model its lengths were written. They are scaled before the file
is merged with others, so the lengths in a file that extends it are still plain metres.
"""

import math
import re
from pathlib import Path
from typing import Any

import yaml
from PIL import ImageColor

from ...bundled_files import RECIPES
from ...core.errors import InputError
from ...io.files import expand_home, read_text
from ...io.typed_records import convert
from .schema import FORMAT_VERSION, QUALITIES, Recipe

REMEDY = "Correct the recipe; docs/reference/recipe-keys.md lists every key"
_MAX_BYTES = 1_000_000
_MAX_NODES = 200_000
_PATH_KEYS = {"environment": ("blend", "hdris", "textures", "backgrounds"), "camera": ("file",)}
_NAME_KEYS = {"name", "zone", "surfaces", "inside", "models", "model", "like", *_PATH_KEYS["environment"]}
_LENS_KEYS = {"fov_deg", "intrinsics", "file", "rig"}
_CHOICE_KEYS = {
    "around", "collision", "colors", "denoiser", "engine", "kind", "kinds", "motion", "order", "pattern",
    "placement", "quality", "recentre", "redraw", "shape", "side", "symmetries", "type", "units", "up",
    "when_full", "zone_order",
}  # fmt: skip
_SWITCH_KEYS = {
    "assume_up", "blender_hdris", "brushed", "denoise", "grey", "grow", "level_hdris", "randomize_materials",
    "recentre", "texture",
}  # fmt: skip
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_BLANK = object()
"""The value of `key:` with nothing after it. Unlike `null`, it keeps what `extends` gave."""

_SECTIONS = ("spawn_zones", "environment", "camera", "qa")
_LENGTHS = ("center", "size", "target", "target_size")  # and every key that ends in _m
_DIGITS = 4


class _UnknownColorError(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Reads scalars as YAML 1.2 does: `1e-3` is a number, `010` is ten, and `no` or `2024-01-01` is text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"`{key.value}` appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                _keep_as_typed(key)
                if key.value in _NAME_KEYS:
                    _keep_as_typed(value)
        return super().construct_mapping(node, deep)


def _keep_as_typed(node: yaml.Node) -> None:
    """A part number such as `007` or `1.10` is a name, and not the number 7 or 1.1."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if item.tag.endswith((":int", ":float", ":bool")):
            item.tag = yaml.SafeLoader.DEFAULT_SCALAR_TAG


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d[\d_]*",
    "float": r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))
_Loader.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else _BLANK)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def find_recipe(name: str | Path, relative_to: Path = Path()) -> Path:
    path = relative_to / expand_home(name)
    if path.is_file():
        return path.absolute()
    if str(name).lower() in built_in_names():
        return RECIPES / f"{str(name).lower()}.yaml"
    raise InputError(
        name, "there is no such recipe", f"Give a YAML file, or one of {', '.join(built_in_names())}"
    )


def read_recipe(
    path: Path, overrides: dict[str, Any] | None = None, model_size_m: float | None = None
) -> Recipe:
    """The recipe, with every path in it made absolute, and fitted to `model_size_m` if it has `fit_m`."""
    content = _merged(_content(path, (), model_size_m), _with_quality(overrides or {}))
    return convert(content, Recipe, path, REMEDY)


def names_seed(path: Path) -> bool:
    """Whether the recipe, or one that it extends, has a `seed`."""
    return "seed" in _content(path, (), None)


def _with_quality(content: dict[str, Any]) -> dict[str, Any]:
    """Spells out a named quality, so that it replaces the settings of a recipe that is extended."""
    render = content.get("render")
    if not isinstance(render, dict):
        return content
    return content | {"render": QUALITIES.get(str(render.get("quality")), {}) | render}


def _content(path: Path, extended_by: tuple[Path, ...], model_size_m: float | None) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise InputError(path, "extends: the recipes extend each other in a circle", REMEDY)
    content = _with_quality(fitted(_parse(path), model_size_m))
    if isinstance(content.get("version"), int) and content["version"] > FORMAT_VERSION:
        raise InputError(
            path, f"version: {content['version']} is newer than this groundtrace", "Upgrade groundtrace"
        )
    _anchor_paths(content, path.parent)
    if content.get("name") is None:
        content["name"] = path.stem
    if isinstance(base := content.get("extends"), str):
        inherited = _content(find_recipe(base, path.parent), (*extended_by, path.resolve()), model_size_m)
        content = _merged(inherited, content)
    return _without_nulls(content)


def _without_nulls(value: Any) -> Any:
    """Leaves out each key that is set to `null`, so that it takes its default."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(
            path, "it is past the limit of 1 MB for a recipe", "Check that this is the right file"
        )
    try:
        content = _plain(yaml.load(read_text(path), _Loader), [_MAX_NODES])
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(
            path, f"{place}{error.problem}", "Correct the YAML, and indent with spaces"
        ) from None
    except _UnknownColorError as error:
        remedy = "Give a CSS name such as `navy`, or [red, green, blue] from 0 to 1"
        raise InputError(path, f"colors: `{error}` is no colour", remedy) from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise InputError(path, "it is not YAML, or it expands without bounds", "Check the file") from None
    if not isinstance(content, dict):
        raise InputError(path, "it holds no keys", REMEDY)
    return content


def _plain(value: Any, budget: list[int]) -> Any:
    """A copy in which nothing is shared, names are text, and a key without a value is left out."""
    budget[0] -= 1
    if budget[0] < 0:
        raise ValueError
    if isinstance(value, dict):
        return {str(k): _normalised(k, _plain(v, budget)) for k, v in value.items() if v is not _BLANK}
    if isinstance(value, list):
        return [_plain(item, budget) for item in value]
    return None if value is _BLANK else value


def _normalised(key: Any, value: Any) -> Any:
    """A choice in lower case, and a switch's `yes` or `off`, a named colour or a preset as what it means."""
    if key == "material" and isinstance(value, str | list):
        return {"preset": _normalised("preset", value)}
    if key == "preset" and isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    if key == "colors" and isinstance(value, str) and value.strip().lower() != "random":
        value = [value]
    if key == "colors" and isinstance(value, list):
        return [_color(item) if isinstance(item, str) else item for item in value]
    if key in _CHOICE_KEYS and isinstance(value, list):
        return [_normalised(key, item) for item in value]
    if key in _CHOICE_KEYS and isinstance(value, str):
        value = value.strip().lower()
    if key in _SWITCH_KEYS and isinstance(value, str):
        return _SWITCH_WORDS.get(value.lower(), value)
    return value


def named_color(name: str) -> tuple[float, ...] | None:
    """The sRGB colour, from 0 to 1, of a CSS name such as `navy`, or of `#336699`."""
    try:
        return tuple(round(value / 255, 4) for value in ImageColor.getrgb(name.replace(" ", ""))[:3])
    except ValueError:
        return None


def _color(name: str) -> tuple[float, ...]:
    color = named_color(name)
    if color is None:
        raise _UnknownColorError(name)
    return color


def _anchor_paths(content: dict[str, Any], folder: Path) -> None:
    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        return str(folder / expand_home(value.replace("\\", "/"))) if isinstance(value, str) else value

    places = [(content.get(section), key) for section, keys in _PATH_KEYS.items() for key in keys]
    places.append((content, "like"))
    places += [(clip.get("target"), "model")] if isinstance(clip := content.get("clip"), dict) else []
    for groups in (content.get("classes"), content.get("distractors")):
        places += [(group, "models") for group in groups] if isinstance(groups, list) else []
    if isinstance(environment := content.get("environment"), dict):
        props = environment.get("props")
        places += [(prop, "model") for prop in props] if isinstance(props, list) else []
    if isinstance(camera := content.get("camera"), dict) and isinstance(rig := camera.get("rig"), list):
        places += [(sensor, key) for sensor in rig for key in ("file", "extrinsics")]
    for section, key in places:
        if isinstance(section, dict) and key in section:
            section[key] = anchored(section[key])


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; a list replaces a list. One way of giving the lens replaces another."""
    merged = dict(base)
    if any(changes.get(key) is not None for key in _LENS_KEYS):
        merged = {key: value for key, value in base.items() if key not in _LENS_KEYS | {"zoom"}}
    if changes.get("file") is not None or changes.get("rig"):
        for key in ("resolution", "distortion", "distortion_model"):
            merged.pop(key, None)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both else value
    return merged


def fitted(content: dict[str, Any], model_size_m: float | None) -> dict[str, Any]:
    """One file's keys, scaled from its `fit_m` to models of this size. Wrong values are left as they are."""
    written_for_m = content.get("fit_m")
    if model_size_m is None or not _is_number(written_for_m) or not written_for_m:
        return content
    factor = model_size_m / written_for_m
    content = content | {key: _with_lengths(content[key], factor) for key in _SECTIONS if key in content}
    if isinstance(bop := content.get("bop"), dict) and "depth_scale" in bop:
        power_of_ten = 10.0 ** round(math.log10(factor))
        content["bop"] = bop | {"depth_scale": _times(bop["depth_scale"], power_of_ten)}
    return content


def _with_lengths(value: Any, factor: float) -> Any:
    if isinstance(value, list):
        return [_with_lengths(item, factor) for item in value]
    if not isinstance(value, dict):
        return value
    scaled = {}
    for key, item in value.items():
        if key in _LENGTHS or key.endswith("_m"):
            scaled[key] = _times(item, factor)
        elif key == "strength" and value.get("type") != "sun":  # watts, which spread over an area
            scaled[key] = _times(item, factor**2)
        else:
            scaled[key] = _with_lengths(item, factor)
    return scaled


def _times(value: Any, factor: float) -> Any:
    if isinstance(value, list):
        return [_times(item, factor) for item in value]
    if _is_number(value):
        return float(f"{value * factor:.{_DIGITS}g}")
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
