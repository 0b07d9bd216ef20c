"""The operators that render: the open scene as it is, or a recipe through a program outside Blender."""
# mypy: disable-error-code="misc, valid-type"

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy
from bpy.props import StringProperty

from ...core.errors import GroundtraceError
from . import jobs, object_roles, saved_settings
from .inspection import blender_scene
from .job_operators import RunsJob
from .panel_settings import RECIPE_FILE, full_path, preferences
from .properties import FRESH, CaptureProperties, folder_property

NO_PROGRAM = (
    "Rendering a recipe needs a separate install: groundtrace with its generate extra, or BlenderProc."
    " Name its program in the preferences."
)


def why_scene_cannot_render(context: Any) -> str | None:
    if context.scene == blender_scene.find_scene():
        return "Close Inspect to return to your own scene."
    if not object_roles.marked(context.scene, "TARGET"):
        return "Mark at least one object as a target."
    if not any(obj.type == "CAMERA" for obj in context.scene.objects):
        return "Add a camera."
    for image in bpy.data.images:
        if image.is_dirty and image.source == "TILED":  # Python can read only the first tile's pixels
            return f"Save the UDIM image {image.name} first, or its new paint would be left out."
    return None


def _copy_open_scene(context: Any, folder: Path) -> dict[str, Any]:
    """The argument `scene` of a task: the fields of a `tasks.SceneCopy`."""
    saved_settings.save_copy(folder / "scene.blend")
    copy = {
        "file": str(folder / "scene.blend"),
        "scene": context.scene.name_full,
        "layer": context.view_layer.name,
        "marks": object_roles.marks_in(context.scene),
        "painted": saved_settings.save_painted_images(folder),
        "blender": bpy.app.binary_path,
        "runs_scripts": context.preferences.filepaths.use_scripts_auto_execute and not bpy.app.autoexec_fail,
    }
    return {"scene": copy}


def _own_blender(context: Any) -> str:
    """Blender 5 renders its own recipes, as the groundtrace program's default cannot read their scenery."""
    if bpy.app.version >= (5, 0) and Path(preferences(context).program).stem.lower() == "groundtrace":
        from ...io.blender_install import blender_folder

        with suppress(GroundtraceError):  # a distribution's build has no Python of its own
            return str(blender_folder(Path(bpy.app.binary_path)))
    return ""


def _chosen_recipe(settings: Any) -> str:
    return settings.recipe_file if settings.recipe == RECIPE_FILE else settings.recipe


def _recipe_argument(recipe: str) -> str:
    """A built-in recipe's name, or a whole path."""
    return recipe if recipe.replace("-", "").isalnum() else full_path(recipe)


class CaptureSceneOperator(RunsJob, CaptureProperties, bpy.types.Operator):
    """Render this scene's cameras and frames into a run with labels. The scene is left as it is"""

    bl_idname = "groundtrace.capture_scene"
    bl_label = "Capture Scene"
    task = "capture"
    panel_names = {"output": "capture_run"}  # noqa: RUF012

    output: folder_property("Output", "A new folder, or a run that was captured before and gains a scene")

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return why_scene_cannot_render(context) or (None if self.output else "Choose a folder for the run")

    def prepare(self, context: Any, folder: Path) -> dict[str, Any]:
        return _copy_open_scene(context, folder) | {"warning": object_roles.size_warning(context.scene)}


class SaveRecipeOperator(RunsJob, bpy.types.Operator):
    """Write the marked scene as a recipe, with its models and scenery, for Generate to randomize"""

    bl_idname = "groundtrace.save_recipe"
    bl_label = "Save as Recipe"
    task = "save_recipe"
    panel_names = {"output": "recipe_folder"}  # noqa: RUF012

    output: folder_property("Output", "A new or empty folder for recipe.yaml and its files")

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return why_scene_cannot_render(context) or (None if self.output else "Choose a folder for the recipe")

    def prepare(self, context: Any, folder: Path) -> dict[str, Any]:
        return _copy_open_scene(context, folder)


class _RunsProgram(RunsJob):
    @classmethod
    def poll(cls, context: Any) -> bool:
        if not preferences(context).program:
            cls.poll_message_set(NO_PROGRAM)  # type: ignore[attr-defined]
            return False
        return super().poll(context)

    def arguments(self: Any, context: Any) -> dict[str, Any]:
        return {
            "recipe": _recipe_argument(self.recipe),
            "output": full_path(self.output),
            "program": full_path(preferences(context).program),
            "blender": full_path(preferences(context).blender) or _own_blender(context),
            "is_online": bpy.app.online_access,
        }


class GenerateOperator(_RunsProgram, bpy.types.Operator):
    """Render a recipe into a dump and a BOP dataset, through the program named in the preferences"""

    bl_idname = "groundtrace.generate"
    bl_label = "Generate"
    task = "generate"

    recipe: StringProperty(
        name="Recipe",
        description="A YAML file, or a built-in recipe's name",
        default="general",
        options=FRESH,
    )
    output: folder_property("Output", "The run's folder")

    def take_from_panel(self, context: Any) -> None:
        settings = context.window_manager.groundtrace
        if not self.properties.is_property_set("recipe"):
            self.recipe = _chosen_recipe(settings)
        self.output = self.output or settings.run

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return None if self.recipe and self.output else "Choose a recipe and a folder for the run"


class PreviewOperator(_RunsProgram, bpy.types.Operator):
    """Render a few small images, to see what Generate would make"""

    bl_idname = "groundtrace.preview"
    bl_label = "Preview"
    task = "preview"

    recipe: StringProperty(
        name="Recipe", description="A YAML file or a built-in name. Empty is the marked scene", options=FRESH
    )
    output: StringProperty(name="Picture", description="A PNG file", subtype="FILE_PATH", options=FRESH)

    def take_from_panel(self, context: Any) -> None:
        if not self.properties.is_property_set("recipe"):
            self.recipe = _chosen_recipe(context.window_manager.groundtrace)

    def arguments(self, context: Any) -> dict[str, Any]:
        self.output = self.output or str(Path(bpy.app.tempdir, f"preview-{uuid.uuid4().hex[:8]}.png"))
        return super().arguments(context)

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return None if self.recipe else why_scene_cannot_render(context)

    def prepare(self, context: Any, folder: Path) -> dict[str, Any]:
        return {} if self.recipe else _copy_open_scene(context, folder)


class ShowPictureOperator(bpy.types.Operator):
    """Open the picture in a window of its own"""

    bl_idname = "groundtrace.show_picture"
    bl_label = "Enlarge"
    bl_options = {"INTERNAL"}  # noqa: RUF012

    path: StringProperty(options=FRESH)

    def execute(self, context: Any) -> set[str]:
        image = bpy.data.images.load(self.path, check_existing=True)
        bpy.ops.wm.window_new()
        area = context.window_manager.windows[-1].screen.areas[0]
        area.type = "IMAGE_EDITOR"
        area.spaces.active.image = image
        return {"FINISHED"}


def job_ended(job: jobs.PanelJob) -> None:
    """Makes what was just written the panel's next subject."""
    settings = bpy.context.window_manager.groundtrace
    if not job.outcome or job.outcome.status != "done":
        return
    if job.task == "capture" and not settings.dataset:
        is_from_panel = full_path(settings.capture_run) == job.outcome.output
        settings.dataset = settings.capture_run if is_from_panel else job.outcome.output
    elif job.task == "save_recipe":
        settings.recipe = RECIPE_FILE
        settings.recipe_file = job.outcome.contents["recipe"]
