"""What Blender and a worker agree on: the tasks, their options as properties, and how one ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal

from ...core.options import Option, build_options, every_option
from ...tools.options import AnnotateOptions, CheckOptions, ImportOptions, RepairOptions

TASK_OPTIONS: dict[str, type] = {
    "regenerate": AnnotateOptions,
    "repair": RepairOptions,
    "check": CheckOptions,
    "import_captures": ImportOptions,
}
POSE_TASKS = {
    "save_poses": "Save Poses",
    "add_object": "Add Object",
    "delete_objects": "Delete",
    "snap_to_depth": "Snap to Depth",
    "copy_to_views": "Copy to All Views",
    "solve_pnp": "Pose from Clicks",
}
"""The tasks that change the poses of the inspected image, with their buttons."""
LARGEST_OBJECT_M = 8.0
"""Across. A larger mesh is taken to be in another unit than the metre."""
DEFAULT_CHOICE = "auto"
"""Stands for None in a menu."""


@dataclass
class Outcome:
    """How a job ended."""

    headline: str
    details: list[str] = field(default_factory=list)
    status: Literal["done", "problems", "cancelled", "failed"] = "done"
    """`problems` is a job that ran to its end and found errors or differences."""
    output: str = ""
    """The new dataset or run, if the job made one."""
    findings: list[dict[str, Any]] | None = None
    """Rows for the panel's list, keyed as `state.FindingRow` is. None leaves the list as it is."""
    contents: dict[str, Any] = field(default_factory=dict)
    """What a task found out for the panel's own use, such as a dataset's scenes."""
    offer: dict[str, Any] = field(default_factory=dict)
    """The way on, as a button: its `text`, its `operator` and that operator's `properties`."""
    picture: str = ""

    @property
    def text(self) -> str:
        return "\n".join([self.headline, *self.details])


@dataclass(frozen=True)
class MarkedObject:
    name: str
    role: str
    class_name: str
    placement: str


@dataclass(frozen=True)
class SceneCopy:
    """The open file, saved for another Blender to work on."""

    file: str
    scene: str
    layer: str
    marks: list[MarkedObject]
    painted: dict[str, str]
    """The .npy file of each image that has unsaved pixels, by the image's name."""
    blender: str
    """This Blender's executable. Empty for the bpy wheel."""
    runs_scripts: bool
    """Whether the file's own scripts and Python drivers are trusted, as they are in the open file."""


def property_name(declared: Option) -> str:
    return declared.flag.replace("-", "_")


def is_typed(declared: Option) -> bool:
    """Whether Blender has no widget for the option, so that it is typed as on the command line."""
    if declared.count != 1:
        return True
    return not declared.choices and (declared.is_optional or declared.kind not in (bool, int, float))


def options_from_properties(options_class: type, properties: Mapping[str, Any]) -> Any:
    """An option that has no property, or an empty one, keeps its default."""
    values = {}
    for declared in every_option(options_class):
        value = properties.get(property_name(declared), "")
        if value in ("", DEFAULT_CHOICE):
            continue
        if is_typed(declared):
            value = declared.parse(value)
        elif declared.kind is float:
            # Blender holds it in single precision, and the logs should say 0.1 where that was typed.
            value = float(f"{value:.6g}")
        values[declared.name] = value
    return build_options(options_class, values)


def unused_folder(folder: Path) -> Path:
    """The folder itself, or else the first of NAME_2, NAME_3, ... that does not exist."""
    choices = (folder.with_name(f"{folder.name}_{n}") if n > 1 else folder for n in count(1))
    return next(choice for choice in choices if not choice.exists())
