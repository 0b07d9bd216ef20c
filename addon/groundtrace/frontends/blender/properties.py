"""Properties that the panel and the operators share. Those of a task's options follow from their fields."""
# mypy: disable-error-code="valid-type"

import math
from pathlib import Path
from typing import Any

from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, StringProperty

from ...core.options import Option, every_option
from .messages import choice_label, sentence
from .tasks import DEFAULT_CHOICE, TASK_OPTIONS, is_typed, property_name

# A script that leaves a property out gets its default, not what the last click used.
FRESH = {"SKIP_SAVE"}
DATASET_TIP = "A BOP dataset's root, one of its splits or scenes, or a run that groundtrace generated"


def folder_property(name: str, description: str, **details: Any) -> Any:
    return StringProperty(name=name, description=description, subtype="DIR_PATH", options=FRESH, **details)


class DatasetProperty:
    dataset: folder_property("Dataset", DATASET_TIP)


class DestinationProperties:
    output: folder_property("Output", "A new or empty folder for the copy. Empty means beside the dataset")
    in_place: BoolProperty(
        name="In Place", description="Change the dataset itself. Undo takes it back", options=FRESH
    )


class OtherProperty:
    other: folder_property("Other", "The BOP dataset to compare this one with")


class CaptureProperties:
    cameras: EnumProperty(
        name="Cameras",
        items=[
            ("ALL", "All", "Every camera that is not disabled in renders"),
            ("ACTIVE", "Active", "The scene's camera, or those that the timeline's markers switch to"),
        ],
        options=FRESH,
    )
    samples: IntProperty(
        name="Samples",
        description="Cycles samples a pixel. 0 takes the scene's own, which may be thousands",
        default=32,
        min=0,
        soft_max=1024,
        options=FRESH,
    )


def import_paths(prefix: str = "") -> Any:
    """A base class with the paths that Import Captures takes. The panel's names for them have a prefix."""
    camera = "The colour camera's calibration"
    made = {
        "captures": folder_property(
            "Captures", "Photographs, or rgb/ and depth/, or a folder of such folders"
        ),
        "camera": StringProperty(name="Camera", description=camera, subtype="FILE_PATH", options=FRESH),
        "models": folder_property("Models", "Mesh files, or a BOP models folder, whose ids are kept"),
        "output": folder_property("Output", "A new folder for the dataset. Empty means beside the captures"),
    }
    return type("ImportPaths", (), {"__annotations__": {prefix + name: one for name, one in made.items()}})


def operator_properties(task: str, *only: str) -> Any:
    """A base class that gives an operator one property for each of its task's options, or for some."""
    made = {property_name(declared): _property(declared) for declared in every_option(TASK_OPTIONS[task])}
    made = {name: made[name] for name in only or made}
    return type(f"{task.title()}Properties", (), {"__annotations__": made})


def panel_properties() -> Any:
    """A base class that gives the panel's settings one property for each option of any task."""
    made = {
        setting_name(task, declared): _property(declared)
        for task, options_class in TASK_OPTIONS.items()
        for declared in every_option(options_class)
    }
    return type("OptionProperties", (), {"__annotations__": made})


def setting_name(task: str, declared: Option) -> str:
    """Tasks share the panel's field for an option, unless they declare it differently."""
    every = (one for options_class in TASK_OPTIONS.values() for one in every_option(options_class))
    first = next(one for one in every if one.flag == declared.flag)
    return property_name(declared) if declared == first else f"{task}_{property_name(declared)}"


def _property(declared: Option) -> Any:
    common = {"name": declared.label, "description": sentence(declared.help), "options": FRESH}
    if is_typed(declared):
        subtype = "NONE"
        if declared.kind is Path:
            subtype = "FILE_PATH" if declared.metavar == "FILE" else "DIR_PATH"
        return StringProperty(default=declared.as_text(declared.default), subtype=subtype, **common)
    if declared.choices:
        items = [
            (choice, choice_label(choice), sentence(declared.meanings.get(choice, "")))
            for choice in declared.choices
        ]
        if declared.is_optional:
            items.insert(0, (DEFAULT_CHOICE, "Default", ""))
        return EnumProperty(items=items, default=declared.default or DEFAULT_CHOICE, **common)
    limits = {"min": declared.at_least, "max": declared.at_most}
    limits = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
    make = {bool: BoolProperty, int: IntProperty, float: FloatProperty}[declared.kind]
    return make(default=declared.default, **limits, **common)
