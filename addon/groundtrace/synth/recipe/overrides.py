"""The options by which a command changes a recipe."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...core.errors import InputError
from ...core.messages import flag
from ...core.options import Options, option
from ...core.poses import Unit
from ...io.typed_records import convert
from .loader import REMEDY, read_recipe
from .materials import check_presets, entry_material
from .schema import (
    Engine,
    Frames,
    Group,
    Material,
    Quality,
    Recipe,
    Samples,
    Scenes,
    Seed,
    bounds,
)


@dataclass(frozen=True, kw_only=True)
class Overrides(Options):
    """What a command changes in a recipe. None keeps the recipe's value."""

    models: str | PathLike[str] | None = option(None, "models to replace the recipe's classes", metavar="DIR")
    units: Unit | None = option(None, "the unit of those models, unless a file states its own")
    seed: int | None = option(
        None, "the same seed gives the same scenes (default: the run's, or a random one)", at_least=0
    )
    images: int | None = option(
        None, "how many images, rounded up to whole scenes; raising it extends a run", at_least=1
    )
    scenes: int | None = option(None, "how many scenes; raising it extends a run", at_least=1)
    frames: int | None = option(None, "views of each scene, or a clip's length", at_least=1)
    resolution: tuple[int, int] | None = option(
        None, "keeps the field of view", metavar="WxH", separator="xX*\u00d7"
    )
    engine: Engine | None = option(None, "cycles traces paths; raster draws with OpenGL, many times as fast")
    samples: int | None = option(None, "samples a pixel; the raster engine takes 1 or 4", at_least=1)
    quality: Quality | None = option(None, "fast is enough to train on; fine is for people to look at")
    material: str | None = option(
        None, "what the models are made of, such as aluminium, brass or black-plastic", metavar="NAME"
    )
    distance: tuple[float, float] | None = option(
        None, "from the camera to the objects, in metres", metavar="NEAR:FAR", separator=":"
    )
    camera: str | PathLike[str] | None = option(None, "your camera's calibration", metavar="FILE")
    backgrounds: str | PathLike[str] | None = option(
        None, "photographs to show behind and under the objects, which must not be in them", metavar="DIR"
    )
    like: str | PathLike[str] | None = option(
        None,
        "real photographs, bare or as BOP, COCO or YOLO, whose camera, light and viewpoints are taken",
        metavar="PATH",
    )
    hook: str | PathLike[str] | None = option(
        None, "a Python file whose on_scene and on_view are called inside Blender", metavar="FILE.py"
    )


_NUMBER_OVERRIDES: dict[str, Any] = {"seed": Seed, "scenes": Scenes, "frames": Frames, "samples": Samples}


def overridden_recipe(path: Path, overrides: Overrides, model_size_m: float | None) -> Recipe:
    """The recipe with the options applied, and fitted to models of this size."""
    changes: dict[str, Any] = {
        name: convert(value, kind, Path(f"--{name}"), "Give another number")
        for name, kind in _NUMBER_OVERRIDES.items()
        if (value := getattr(overrides, name)) is not None
    }
    if "samples" in changes:
        changes["render"] = {"samples": changes.pop("samples")}
    if overrides.quality is not None:
        changes.setdefault("render", {})["quality"] = overrides.quality
    if overrides.engine is not None:
        changes.setdefault("render", {})["engine"] = overrides.engine
    recipe = read_recipe(path, changes | _described_scene(overrides), model_size_m)
    if recipe.render.engine == "raster" and overrides.samples not in (None, 1, 4):
        raise InputError(
            flag("samples"), "the raster engine takes 1 or 4 samples a pixel", "Give one of those"
        )
    if overrides.images is not None:
        _fit_to_images(recipe, overrides.images, overrides)
    if not recipe.classes and (overrides.models is not None or not recipe.clip):
        raise InputError(path, "classes: at least one class is needed", REMEDY)
    if overrides.models is not None:
        recipe.classes = [_replacement(recipe, Path(overrides.models), overrides.units)]
    elif overrides.units is not None:
        raise InputError("--units", "it describes --models, which was not given", "Set `units` in the recipe")
    if overrides.material is not None:
        recipe.material = Material(preset=[name.strip() for name in overrides.material.split(",")])
        for group in recipe.classes:
            group.material = Material()
    check_presets(recipe, path if overrides.material is None else flag("material"))
    for group in recipe.classes + recipe.distractors:
        group.material = entry_material(recipe, group.material)
    return recipe


def _fit_to_images(recipe: Recipe, images: int, overrides: Overrides) -> None:
    """Sets the number of scenes, or if that was given, the number of views of each."""
    if overrides.scenes is not None and overrides.frames is not None:
        cause = flag("scenes") + " and " + flag("frames") + " fix the number of images already"
        raise InputError(flag("images"), cause, "Leave out one of the three")
    cameras = len(recipe.clip.views) if recipe.clip else 1
    key, other, kind = (
        ("frames", recipe.scenes, Frames) if overrides.scenes else ("scenes", recipe.frames, Scenes)
    )
    needed = math.ceil(images / (other * cameras))
    setattr(
        recipe, key, convert(needed, kind, Path("--images"), f"That is too many {key}; give fewer images")
    )


def _described_scene(overrides: Overrides) -> dict[str, Any]:
    """The recipe's keys for what the options say about the real camera and its surroundings."""

    def absolute(name: str) -> str:
        path = Path(getattr(overrides, name))
        if not path.exists():
            raise InputError(path, "there is no such file or folder", f"Check the path after {flag(name)}")
        return str(path.absolute())

    changes: dict[str, Any] = {}
    camera: dict[str, Any] = {}
    if overrides.distance is not None:
        near_m, far_m = overrides.distance
        if not 0 < near_m <= far_m:
            raise InputError(
                flag("distance"), f"{near_m:g}:{far_m:g} is no range", "Give metres, as in 0.4:0.9"
            )
        camera["distance_m"] = [near_m, far_m]
    if overrides.camera is not None:
        camera["file"] = absolute("camera")
    if camera:
        changes["camera"] = camera
    if overrides.backgrounds is not None:
        changes["environment"] = {"backgrounds": absolute("backgrounds")}
    if overrides.like is not None:
        changes["like"] = absolute("like")
    return changes


def _replacement(recipe: Recipe, models: Path, units: Unit | None) -> Group:
    """The user's models take over the counts and the zone of the recipe's classes, and keep their colours."""
    if not models.exists():
        raise InputError(models, "there is no such file or folder", "Give --models a folder of meshes")
    low, high = (int(sum(bounds(group.count)[end] for group in recipe.classes)) for end in (0, 1))
    first = recipe.classes[0]
    material = Material(roughness=(0.3, 0.8))
    if recipe.fit_m is not None:  # it was written for any models, and so was its material
        material = replace(first.material, colors=None, wear=None, brushed=False)
    if recipe.material != Material():
        material = Material()
    return Group(
        models=str(models.absolute()),
        units=units,
        count=(low, high),
        zone=first.zone,
        material=material,
        choose=first.choose,
        symmetries=None if first.symmetries and isinstance(first.symmetries, list) else first.symmetries,
    )
