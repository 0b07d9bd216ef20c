"""What the panel holds. It lives in the window manager; `saved_settings` takes it into the .blend file."""
# mypy: disable-error-code="misc, valid-type"

import os
from typing import Any

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    StringProperty,
)

from ...bundled_files import RECIPES
from . import jobs
from .inspection import scene_sync
from .properties import (
    DATASET_TIP,
    CaptureProperties,
    DestinationProperties,
    OtherProperty,
    folder_property,
    import_paths,
    panel_properties,
)

EXTENSION = __name__.rpartition(".frontends.")[0]
RECIPE_FILE = "FILE"

_RECIPES = [
    *((path.stem, path.stem.title(), "A built-in recipe") for path in sorted(RECIPES.glob("*.yaml"))),
    (RECIPE_FILE, "From a File", "A YAML recipe of your own"),
]


def full_path(text: str) -> str:
    """A path as Blender spells it, where // is the .blend file's folder, as one that a worker can use."""
    return os.path.abspath(os.path.expanduser(bpy.path.abspath(text))) if text else ""  # noqa: PTH100, PTH111


def values_of(properties: Any) -> dict[str, Any]:
    """An operator's properties by name, as a worker takes them."""
    values = {}
    for described in properties.bl_rna.properties:
        if described.type not in ("POINTER", "COLLECTION"):
            value = getattr(properties, described.identifier)
            values[described.identifier] = full_path(value) if described.subtype.endswith("_PATH") else value
    return values


class SceneRow(bpy.types.PropertyGroup):
    images: IntProperty()
    poses: IntProperty()


class FindingRow(bpy.types.PropertyGroup):
    """Its `name` is the finding's code."""

    severity: StringProperty()
    message: StringProperty()
    remedy: StringProperty()
    path: StringProperty()
    dataset: StringProperty()
    scene: StringProperty()
    image: IntProperty()
    index: IntProperty()


def reading_settings(settings: Any) -> dict[str, Any]:
    """Those fields of a `inspection.image.Address` that say how the models and poses are read."""
    units = {"model_unit": settings.model_unit, "pose_unit": settings.pose_unit}
    return {"models": full_path(settings.models), **units}


def _dataset_chosen(settings: Any, context: Any) -> None:
    dataset = full_path(settings.dataset)
    settings.scene_index = settings.image = 0
    jobs.forget_unless_about(dataset)
    jobs.read_contents(dataset)
    scene_sync.follow_dataset({"dataset": dataset, **reading_settings(settings)})


def _overlay(name: str, description: str, default: bool = False) -> Any:
    return BoolProperty(
        name=name, description=description, default=default, update=scene_sync.overlays_chosen
    )


class PanelSettings(
    panel_properties(),
    import_paths("import_"),
    DestinationProperties,
    OtherProperty,
    CaptureProperties,
    bpy.types.PropertyGroup,
):
    mode: EnumProperty(
        name="Mode",
        items=[
            ("CREATE", "Create", "Render a synthetic dataset, from this scene or from a recipe"),
            ("LABEL", "Label", "Import real captures, look at images, and place or correct their objects"),
            ("CHECK", "Check", "Check, repair and compare datasets, and regenerate their annotations"),
        ],
    )
    dataset: folder_property("Dataset", DATASET_TIP, update=_dataset_chosen)
    scene_rows: CollectionProperty(type=SceneRow)
    scene_index: IntProperty(name="Scene", description="The scene that Inspect opens")
    image: IntProperty(
        name="Image", description="The image's id. If there is none such, the next is shown", min=0
    )
    show_masks: _overlay("Masks", "The visible masks as they are stored")
    show_boxes: _overlay("Boxes", "The visible boxes as they are stored")
    show_depth: _overlay("Depth", "The depth image as a point cloud, white where it is near. Orbit to see it")
    show_fit: BoolProperty(
        name="Measure Against Depth",
        description="List how far Snap to Depth would move each pose, and colour the wrong ones magenta",
        default=True,
        update=scene_sync.repaint,
    )
    opacity: FloatProperty(
        name="Opacity",
        description="Of the models. At 0 only their outlines show",
        default=0.3,
        min=0,
        max=1,
        update=scene_sync.repaint,
    )
    capture_run: folder_property(
        "Output", "A new folder, or a run that was captured before and gains a scene"
    )
    recipe_folder: folder_property("Output", "A new or empty folder for recipe.yaml and its files")
    findings: CollectionProperty(type=FindingRow)
    finding_index: IntProperty(name="Finding")
    recipe: EnumProperty(name="Recipe", description="What to render", items=_RECIPES, default="general")
    recipe_file: StringProperty(name="File", description="A recipe's YAML file", subtype="FILE_PATH")
    run: folder_property("Output", "A new folder for the dump and the dataset, or a run to continue")


class ExtensionPreferences(bpy.types.AddonPreferences):
    bl_idname = EXTENSION

    program: StringProperty(
        name="Program",
        description="The groundtrace or blenderproc program for Generate and Preview, and for boards",
        subtype="FILE_PATH",
    )
    blender: StringProperty(
        name="Blender",
        description="The Blender that renders. Empty means the program's, or in Blender 5 this one",
        subtype="DIR_PATH",
    )

    def draw(self, context: Any) -> None:
        self.layout.use_property_split = True
        self.layout.label(
            text="Recipes and boards need these. The panel is in the 3D view's sidebar (press N)."
        )
        self.layout.prop(self, "program", placeholder="The path of groundtrace or blenderproc")
        self.layout.prop(self, "blender", placeholder="Optional")


def preferences(context: Any) -> Any:
    return context.preferences.addons[EXTENSION].preferences
