"""What the raster engine cannot draw. It is refused by its key before any work."""

from collections.abc import Iterator
from pathlib import Path

from ....core.errors import InputError
from ....core.messages import flag
from ...recipe.classes import entries_of
from ...recipe.materials import preset_materials
from ...recipe.model_setup import mesh_reader
from ...recipe.plan import Plan
from ...recipe.schema import bounds

USE_CYCLES = "Leave it out, or render with " + flag("engine", "cycles")


def require_drawable(plan: Plan, blender: Path | None = None) -> None:
    """Raises InputError for the first part of the plan that only Cycles can render."""
    for key, what in _undrawable_keys(plan):
        raise InputError(plan.source, f"{key}: the raster engine cannot draw {what}", USE_CYCLES)
    if plan.hook:
        raise InputError(
            flag("hook"), "a hook runs inside Blender, and the raster engine draws without it", USE_CYCLES
        )
    mesh_of = mesh_reader(blender)
    for group in plan.groups:
        for model in (plan.models[index] for index in group.models):
            for material in mesh_of(model).materials:
                if group.material.transmission is None and material.transmission:
                    raise _transparent_model(model.path, "transmission: 0")
                if group.material.alpha is None and (
                    material.alpha < 1 or material.alpha_texture is not None
                ):
                    raise _transparent_model(model.path, "alpha: 1")


def _undrawable_keys(plan: Plan) -> Iterator[tuple[str, str]]:
    recipe = plan.recipe
    if recipe.clip:
        yield "clip", "clips"
    if recipe.environment.blend:
        yield "environment.blend", "the scenery of a Blender or glTF file"
    for key, group in entries_of(recipe):
        if any(preset.transmission for name in group.material.preset for preset in preset_materials(name)):
            yield f"{key}.material", "glass"
        if group.material.transmission is not None and bounds(group.material.transmission)[1] > 0:
            yield f"{key}.material.transmission", "glass"
        if group.material.alpha is not None and bounds(group.material.alpha)[0] < 1:
            yield f"{key}.material.alpha", "transparent surfaces"


def _transparent_model(path: str, opaque: str) -> InputError:
    cause = "one of its materials is transparent, which the raster engine cannot draw"
    remedy = f"Give the recipe `material: {{{opaque}}}`, or render with " + flag("engine", "cycles")
    return InputError(path, cause, remedy)
