"""Named materials and colours, and which material each model of a recipe gets."""

import difflib
import math
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from ...core.errors import InputError
from .assets import ModelSource
from .loader import named_color
from .schema import ColorRange, Material, Recipe

ANY = "any"
"""The preset of a model without colours."""


def _around(color: tuple[float, ...], spread: float = 0.08) -> ColorRange:
    """From a darker to a lighter shade of an sRGB colour."""
    red, green, blue = (max(0.0, value - spread) for value in color)
    low = red, green, blue
    red, green, blue = (min(1.0, value + spread) for value in color)
    return ColorRange(low=low, high=(red, green, blue), grey=True)


def _metal(color: tuple[float, ...], roughness: tuple[float, float], **keys: Any) -> Material:
    return replace(
        Material(colors=_around(color), metallic=1.0, roughness=roughness, wear=(0.1, 0.8)), **keys
    )


_GREYS = ColorRange(low=(0.05, 0.05, 0.05), high=(0.95, 0.95, 0.95), grey=True)
_METALS = {
    "aluminium": _metal((0.86, 0.87, 0.88), (0.3, 0.55)),
    "steel": _metal((0.72, 0.72, 0.73), (0.2, 0.45)),
    "brushed-steel": _metal((0.75, 0.75, 0.76), (0.3, 0.45), wear=(0.5, 0.9), brushed=True),
    "chrome": _metal((0.8, 0.81, 0.82), (0.04, 0.15), wear=(0.0, 0.3)),
    "cast-iron": _metal((0.36, 0.35, 0.34), (0.55, 0.8), wear=(0.6, 1.0)),
    "black-oxide": _metal((0.18, 0.18, 0.19), (0.3, 0.55)),
    "brass": _metal((0.87, 0.74, 0.44), (0.2, 0.45)),
    "copper": _metal((0.9, 0.62, 0.5), (0.2, 0.45)),
}
_FINISHES = {
    "plastic": Material(colors="random", metallic=0.0, roughness=(0.25, 0.65), wear=(0.0, 0.3)),
    "paint": Material(colors="random", metallic=0.0, roughness=(0.15, 0.5), wear=(0.0, 0.7)),
    "rubber": Material(
        colors=_around((0.13, 0.13, 0.13), 0.05), metallic=0.0, roughness=(0.7, 0.95), wear=(0.1, 0.6)
    ),
    "anodised": Material(colors="random", metallic=1.0, roughness=(0.35, 0.55), wear=(0.0, 0.4)),
    "glass": Material(colors=[(1.0, 1.0, 1.0)], metallic=0.0, roughness=(0.0, 0.08), transmission=1.0),
}
"""These may follow a colour's name, as in `red-plastic`."""
_PRESETS = {name: [material] for name, material in (_METALS | _FINISHES).items()} | {
    "metal": list(_METALS.values()),
    ANY: [
        *(_METALS[name] for name in ("aluminium", "brushed-steel", "cast-iron", "brass")),
        *[_FINISHES["plastic"]] * 7,
        *[replace(_FINISHES["plastic"], colors=_GREYS)] * 4,
        *[_FINISHES["paint"], replace(_FINISHES["paint"], colors=_GREYS)] * 2,
        _FINISHES["rubber"],
    ],
}
"""Each is a list to sample from."""
_SPELLINGS = {"aluminum": "aluminium", "anodized": "anodised"}

_REAL_RANGE = (0.1, 0.9)  # in sRGB: no real surface is wholly black, white or pure in colour
_SCANNED = Material(color_error=0.45)
_UNKNOWN_FINISH = Material(roughness=(0.2, 0.7), specular=(0.1, 0.5))


def preset_materials(name: str) -> list[Material]:
    """The materials that a preset samples from. Empty if there is no such preset."""
    words = [_SPELLINGS.get(word, word) for word in name.lower().replace("_", " ").replace("-", " ").split()]
    if not words or "-".join(words) in _PRESETS:
        return _PRESETS.get("-".join(words), [])
    finish = words.pop() if words[-1] in _FINISHES else "plastic"
    color = named_color("".join(words))
    if color is None:
        return []
    low, high = _REAL_RANGE
    return [
        replace(_FINISHES[finish], colors=_around(tuple(low + (high - low) * one for one in color), 0.05))
    ]


def check_presets(recipe: Recipe, where: Path | str) -> None:
    for material in (recipe.material, *(group.material for group in recipe.classes + recipe.distractors)):
        for name in material.preset:
            if preset_materials(name):
                continue
            close = difflib.get_close_matches(name, _PRESETS, n=1)
            raise InputError(
                where,
                f"material: `{name}` is no preset" + "".join(f" (is `{one}` meant?)" for one in close),
                f"Choose from {', '.join(_PRESETS)}, or name a colour, as in red-plastic",
            )


def overlaid(base: Material, changes: Material) -> Material:
    """`base`, with the keys that `changes` sets."""
    unset = asdict(Material())
    return replace(base, **{key: value for key, value in asdict(changes).items() if value != unset[key]})


def entry_material(recipe: Recipe, own: Material) -> Material:
    """An entry's own material, over that of the whole recipe. A preset of its own starts afresh."""
    return own if own.preset else overlaid(recipe.material, own)


def _preset_choices(names: list[str], changes: Material) -> list[Material]:
    """The presets' materials with these changes, repeated so that each preset is as likely as another."""
    presets = [[overlaid(material, changes) for material in preset_materials(name)] for name in names]
    length = math.lcm(*map(len, presets))
    return [material for preset in presets for material in preset * (length // len(preset))]


def mean_finish(material: Material) -> dict[str, float]:
    """Over all that the material's presets sample from. A simulated depth sensor goes by it."""
    choices = _preset_choices(material.preset, material)
    return {
        key: round(float(np.mean([np.mean(getattr(choice, key) or 0) for choice in choices])), 3)
        for key in ("metallic", "roughness", "transmission")
    }


def material_choices(material: Material, model: ModelSource, randomize: bool) -> list[Material]:
    """The materials that an instance of this model samples from, with their presets spelled out.

    With `randomize`, what neither the model's file nor `material` settles is left to chance.
    """
    names = material.preset
    if randomize and not names and material.colors is None:
        if model.has_color:
            return [overlaid(_SCANNED if model.has_finish else overlaid(_SCANNED, _UNKNOWN_FINISH), material)]
        names = ["glass" if np.any(material.transmission or 0) else ANY]
    return _preset_choices(names, material) or [material]
