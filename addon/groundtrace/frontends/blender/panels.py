"""The groundtrace tab of the 3D view's sidebar."""

# mypy: disable-error-code="misc"
# ruff: noqa: RUF012

from pathlib import Path
from typing import Any

from ...core.messages import count
from ...core.options import Option, every_option
from ...tools.options import EditOptions

# mypy: disable-error-code="misc"
# ruff: noqa: RUF012
from . import jobs, marks
from .inspection import blender_scene, pose_edits, refresh
from .inspection.operators import chosen_finding
from .messages import CHANGES, sentence
from .operators import UNSAVED_POSES, has_unsaved_poses
from .properties import setting_name
from .render_operators import NO_PROGRAM, why_scene_is_unfit
from .state import EXTENSION, RECIPE_FILE, full_path, preferences
from .tasks import TASK_OPTIONS, cameras_of, frames_of
from .widgets import (
    SEVERITY_ICONS,
    SidebarPanel,
    button,
    job_status,
    labelled_column,
    list_heading,
    paragraph,
    state_icon,
)


def _contents(key: str) -> Any:
    found = jobs.contents()
    return found.contents.get(key) if found else None


def _no_dataset(settings: Any) -> str | None:
    if not settings.dataset:
        return "Choose a dataset first."
    found = jobs.contents()
    return "The dataset cannot be read." if found and found.status == "failed" else None


def _fields(layout: Any, settings: Any, task: str, options: list[Option]) -> None:
    column = labelled_column(layout)
    for declared in options:
        if declared.kind is bool:
            layout.prop(settings, setting_name(task, declared))
        else:
            column.prop(
                settings, setting_name(task, declared), placeholder="All" if declared.count is None else ""
            )


def _own_options(task: str) -> list[Option]:
    """Those that are not under Scenes and Units, which serves every task."""
    return [one for one in every_option(TASK_OPTIONS[task]) if one not in every_option(EditOptions)]


def _destination(layout: Any, settings: Any) -> None:
    row = layout.row(align=True)
    row.prop(settings, "in_place", text="On a Copy", toggle=True, invert_checkbox=True)
    row.prop(settings, "in_place", toggle=True)
    if not settings.in_place:
        layout.prop(settings, "output", text="", placeholder="Output: beside the dataset")


def _undo(layout: Any, context: Any, *commands: str) -> None:
    if (command := _contents("undoable")) in commands:
        button(layout, context, "undo", "LOOP_BACK", text=f"Undo {CHANGES[command]}")


def _why_unchangeable(settings: Any) -> str | None:
    return UNSAVED_POSES if has_unsaved_poses(full_path(settings.dataset)) else _no_dataset(settings)


class DatasetPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_dataset"
    bl_label = "Dataset"

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        layout.prop(settings, "dataset", text="", placeholder="A BOP dataset or a run")
        if not settings.dataset:
            return
        if (found := jobs.contents()) is None:
            layout.label(text="Reading...", icon="TIME")
            return
        paragraph(layout, context, found.headline, "CANCEL" if found.status == "failed" else "NONE")
        for detail in found.details:
            paragraph(layout, context, detail)
        if settings.scene_rows:
            list_heading(layout, f"images / {'objects' if _contents('is_run') else 'poses'}")
            layout.template_list(
                "GROUNDTRACE_UL_scenes", "", settings, "scene_rows", settings, "scene_index", rows=2
            )


class SelectionPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_selection"
    bl_label = "Scenes and Units"
    bl_parent_id = DatasetPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        _fields(layout, settings, "regenerate", every_option(EditOptions))


class AnnotationsPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_annotations"
    bl_label = "Annotations"

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        _destination(layout, settings)
        why_not = _why_unchangeable(settings)
        if not why_not and settings.in_place and _contents("is_run"):
            why_not = "A run's labels are derived from its dump, onto a copy."
        button(layout, context, "regenerate_annotations", "FILE_REFRESH", why_not, scale=1.5)
        job_status(layout, context, "regenerate", "undo")
        _undo(layout, context, "annotate", "repair")
        if not blender_scene.find_scene():  # while Inspect is open, it has this button
            _undo(layout, context, "save-poses")


class LabellingPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_options"
    bl_label = "Options"
    bl_parent_id = AnnotationsPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        _fields(layout, settings, "regenerate", _own_options("regenerate"))


class CheckPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_audit"
    bl_label = "Check and Repair"
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        why_not = _no_dataset(settings)
        row = layout.split(factor=0.68)
        button(row.column(), context, "check", "VIEWZOOM", why_not)
        row.prop(settings, "deep")
        if not why_not:
            button(layout, context, "repair", "MODIFIER", _why_unchangeable(settings), text="Repair...")
            layout.prop(settings, "other", text="", placeholder="A dataset to compare with")
            if settings.other:
                button(layout, context, "compare", "ARROW_LEFTRIGHT")
        job_status(layout, context, "check", "repair", "compare")
        if settings.findings:
            list_heading(layout, "scene / image")
            layout.template_list(
                "GROUNDTRACE_UL_findings", "", settings, "findings", settings, "finding_index", rows=3
            )
        if finding := chosen_finding(context):
            row = layout.row(align=True)
            row.operator("groundtrace.finding_step", text="", icon="TRIA_LEFT").step = -1
            row.operator("groundtrace.inspect_finding", icon="HIDE_OFF")
            row.operator("groundtrace.finding_step", text="", icon="TRIA_RIGHT").step = 1
            box = layout.box()
            paragraph(box, context, f"{sentence(finding.message)}.", SEVERITY_ICONS[finding.severity])
            numbers = (("image", finding.image), ("entry", finding.index))
            paragraph(box, context, finding.path + "".join(f", {name} {n}" for name, n in numbers if n >= 0))
            if finding.remedy:
                paragraph(box, context, f"{finding.remedy}.")


class CheckOptionsPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_audit_options"
    bl_label = "Options"
    bl_parent_id = CheckPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        for task in ("check", "repair"):
            layout.label(text=task.title())
            _fields(layout, settings, task, _own_options(task))


class InspectPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_inspect"
    bl_label = "Inspect"

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        if why_not := _no_dataset(settings):
            button(layout, context, "inspect", "HIDE_OFF", why_not)
        else:
            row = layout.row(align=True)
            row.prop(settings, "image")
            row.operator("groundtrace.inspect", icon="HIDE_OFF")
        if (scene := blender_scene.find_scene()) is None:
            return
        facts = scene[blender_scene.MARK]
        row = layout.row(align=True)
        row.operator("groundtrace.inspect_step", text="Previous", icon="TRIA_LEFT").step = -1
        row.operator("groundtrace.inspect_step", text="Next", icon="TRIA_RIGHT").step = 1
        row.operator("groundtrace.inspect_close", text="", icon="X")
        row = layout.row(align=True)
        for name in ("show_masks", "show_boxes", "show_depth"):
            row.prop(settings, name, toggle=True)
        paragraph(layout, context, f"Scene {facts['scene']}, image {facts['image']}")
        if not Path(facts["dataset"]).is_relative_to(full_path(settings.dataset) or facts["dataset"]):
            paragraph(layout, context, f"Of {facts['dataset']}", "INFO")
        for note in [*facts["notes"].splitlines(), *facts.get("overlay_notes", "").splitlines()]:
            paragraph(layout, context, note, "INFO")
        self._saving(layout, context, scene)
        self._models(layout, context, settings, scene)

    def _saving(self, layout: Any, context: Any, scene: Any) -> None:
        models = blender_scene.models_in(scene)
        if len(models) != scene[blender_scene.MARK].get("model_count", len(models)):
            paragraph(layout, context, "Adding or deleting a model changes nothing in the dataset.", "ERROR")
        if moved := pose_edits.moved_models():
            box = layout.box()
            paragraph(box, context, f"{count(len(moved), 'pose')} moved, not saved", "GREASEPENCIL")
            row = box.split(factor=0.6)
            button(row, context, "save_poses", "FILE_TICK")
            button(row, context, "discard_poses", "NONE")
        job_status(layout, context, "save_poses")
        _undo(layout, context, "save-poses")

    def _models(self, layout: Any, context: Any, settings: Any, scene: Any) -> None:
        models = blender_scene.models_in(scene)
        states = [model[blender_scene.MARK]["state"] for model in models]
        legend = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
        for state in (state for state in blender_scene.COLORS if state in states):
            legend.label(text=f"{states.count(state)} {state}", icon=state_icon(state))
        choice = context.window_manager.groundtrace_model
        layout.template_list(
            "GROUNDTRACE_UL_models", "", scene.collection, "objects", choice, "index", rows=3
        )
        if scene[blender_scene.MARK].get("has_depth"):
            layout.prop(settings, "show_fit")
        if (fit := refresh.fit_outcome()) and fit.status == "failed":
            paragraph(layout, context, fit.headline, "ERROR")
        if (active := scene.view_layers[0].objects.active) in models:
            facts = active[blender_scene.MARK]
            measured = refresh.fit_of(active).get("long", "")
            paragraph(layout, context, f"{facts['name']}, {facts['detail']}. {measured}")


class GeneratePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_generate"
    bl_label = "Generate"
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        column = labelled_column(layout)
        column.prop(settings, "recipe")
        if settings.recipe == RECIPE_FILE:
            column.prop(settings, "recipe_file")
        column.prop(settings, "run", placeholder="A new folder")
        if not preferences(context).program:
            button(layout, context, "generate", "RENDER_STILL", NO_PROGRAM)
            opener = layout.operator("preferences.addon_show", text="Open Preferences", icon="PREFERENCES")
            opener.module = EXTENSION
        elif settings.recipe == RECIPE_FILE and not settings.recipe_file:
            button(layout, context, "generate", "RENDER_STILL", "Choose the recipe's file.")
        else:
            button(layout, context, "preview", "IMAGE_DATA")
            why_not = None if settings.run else "Choose a folder for the run."
            button(layout, context, "generate", "RENDER_STILL", why_not)
        job_status(layout, context, "generate")
        if jobs.latest and jobs.latest.arguments.get("recipe"):
            job_status(layout, context, "preview")


class OpenScenePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_open_scene"
    bl_label = "From This Scene"
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        scene = context.scene
        why_not = why_scene_is_unfit(context)
        if why_not and scene == blender_scene.find_scene():
            paragraph(layout, context, why_not, "INFO")
            return
        self._marks(layout, context)
        column = labelled_column(layout)
        column.row().prop(settings, "cameras", expand=True)
        frames = column.row(align=True)
        frames.prop(scene, "frame_start", text="Frames")
        frames.prop(scene, "frame_end", text="")
        column.prop(settings, "samples")
        layout.prop(settings, "capture_run", text="", placeholder="A folder for the run")
        if not why_not and not settings.capture_run:
            why_not = "Choose a folder for the run."
        button(layout, context, "capture_scene", "RENDER_ANIMATION", why_not, scale=1.5)
        if not why_not:
            images = len(frames_of(scene)) * len(cameras_of(scene, settings.cameras))
            width = scene.render.resolution_x * scene.render.resolution_percentage // 100
            height = scene.render.resolution_y * scene.render.resolution_percentage // 100
            paragraph(layout, context, f"{count(images, 'image')} of {width} x {height}")
        job_status(layout, context, "capture")

    def _marks(self, layout: Any, context: Any) -> None:
        active = context.active_object
        role = marks.role_of(active) if marks.can_be_marked(active) else ""
        grid = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
        for name, label, *_ in marks.ROLES:
            grid.operator("groundtrace.mark", text=label, depress=name == role).role = name
        if role == "TARGET":
            labelled_column(layout).prop(active.groundtrace, "class_name", placeholder=marks.class_of(active))
        elif role == "SPAWN_ZONE":
            labelled_column(layout).prop(active.groundtrace, "placement")
        totals = ((len(marks.marked(context.scene, name)), label) for name, label, *_ in marks.ROLES[1:])
        paragraph(layout, context, ", ".join(count(n, label.lower()) for n, label in totals if n))


class SceneRecipePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_scene_recipe"
    bl_label = "Randomise It"
    bl_parent_id = OpenScenePanel.bl_idname

    @classmethod
    def poll(cls, context: Any) -> bool:
        return not why_scene_is_unfit(context)

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        layout.prop(settings, "recipe_folder", text="", placeholder="A folder for the recipe")
        why_not = None if settings.recipe_folder else "Choose a folder for the recipe."
        button(layout, context, "save_recipe", "FILE_TICK", why_not)
        why_not = None if preferences(context).program else "Preview needs a program: see Generate."
        button(layout, context, "preview", "IMAGE_DATA", why_not, recipe="")
        job_status(layout, context, "save_recipe")
        if jobs.latest and not jobs.latest.arguments.get("recipe"):
            job_status(layout, context, "preview")
