"""The groundtrace tab of the 3D view's sidebar. It shows one of Create, Label and Check at a time."""
# mypy: disable-error-code="misc"
# ruff: noqa: RUF012

from pathlib import Path
from typing import Any

from ...core.messages import count
from ...core.options import Option, every_option
from ...tools.options import EditOptions
from . import jobs, object_roles
from .capture_plan import cameras_of, frames_of
from .inspection import blender_scene, pose_edits, scene_sync
from .inspection.label_operators import AddObjectMenu
from .inspection.operators import chosen_finding
from .messages import CHANGES, sentence
from .operators import UNSAVED_POSES, has_unsaved_poses
from .panel_settings import EXTENSION, RECIPE_FILE, full_path, preferences
from .properties import setting_name
from .render_operators import NO_PROGRAM, why_scene_cannot_render
from .tasks import POSE_TASKS, TASK_OPTIONS
from .widgets import SEVERITY_ICONS, SidebarPanel, button, job_status, labelled_column, paragraph, state_icon

_CLASSES_LISTED = 8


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


def _why_unchangeable(settings: Any) -> str | None:
    return UNSAVED_POSES if has_unsaved_poses(full_path(settings.dataset)) else _no_dataset(settings)


class ModePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_mode"
    bl_label = "groundtrace"
    bl_options = {"HIDE_HEADER"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        row = layout.row(align=True)
        row.scale_y = 1.3
        row.prop(settings, "mode", expand=True)
        if (job := jobs.running()) and job.mode != settings.mode:
            job_status(layout, context, job.task)


class OpenScenePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_open_scene"
    bl_label = "From This Scene"
    modes = ("CREATE",)

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        scene = context.scene
        why_not = why_scene_cannot_render(context)
        if why_not and scene == blender_scene.find_scene():
            paragraph(layout, context, why_not, "INFO")
            layout.operator("groundtrace.inspect_close", icon="X")
            return
        self._marks(layout, context)
        self._classes(layout, context)
        column = labelled_column(layout)
        column.row().prop(settings, "cameras", expand=True)
        frames = column.row(align=True)
        frames.prop(scene, "frame_start", text="Frames")
        frames.prop(scene, "frame_end", text="")
        column.prop(settings, "samples")
        column.prop(settings, "capture_run", placeholder="A new folder")
        if not why_not and not settings.capture_run:
            why_not = "Choose a folder as Output."
        button(layout, context, "capture_scene", "RENDER_ANIMATION", why_not, scale=1.5)
        if not why_not:
            images = len(frames_of(scene, settings.cameras)) * len(cameras_of(scene, settings.cameras))
            width = scene.render.resolution_x * scene.render.resolution_percentage // 100
            height = scene.render.resolution_y * scene.render.resolution_percentage // 100
            paragraph(layout, context, f"{count(images, 'image')} of {width} x {height}")
        job_status(layout, context, "capture")

    def _marks(self, layout: Any, context: Any) -> None:
        active = context.active_object
        role = object_roles.role_of(active) if object_roles.can_be_marked(active) else ""
        grid = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
        for name, label, *_ in object_roles.ROLES:
            grid.operator("groundtrace.mark", text=label, depress=name == role).role = name
        if role == "TARGET":
            labelled_column(layout).prop(
                active.groundtrace, "class_name", placeholder=object_roles.class_of(active)
            )
        elif role == "SPAWN_ZONE":
            labelled_column(layout).prop(active.groundtrace, "placement")

    def _classes(self, layout: Any, context: Any) -> None:
        classes = object_roles.class_counts(context.scene)
        lines = [f"{name}: {count(number, 'object')}" for name, number in classes.items()]
        if len(lines) > _CLASSES_LISTED:
            lines[_CLASSES_LISTED - 1 :] = [f"And {len(lines) - _CLASSES_LISTED + 1} more classes"]
        totals = (
            (len(object_roles.marked(context.scene, name)), label)
            for name, label, *_ in object_roles.ROLES[2:]
        )
        others = ", ".join(count(number, label.lower()) for number, label in totals if number)
        if lines or others:
            column = layout.box().column(align=True)
            for line in lines:
                column.label(text=line, icon="BOOKMARKS", translate=False)
            if others:
                paragraph(column, context, others)
        if warning := object_roles.size_warning(context.scene):
            paragraph(layout, context, warning, "ERROR")


class SceneRecipePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_scene_recipe"
    bl_label = "Domain Randomization"
    bl_parent_id = OpenScenePanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        return not why_scene_cannot_render(context)

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        labelled_column(layout).prop(settings, "recipe_folder", placeholder="A new folder")
        why_not = None if settings.recipe_folder else "Choose a folder as Output."
        button(layout, context, "save_recipe", "FILE_TICK", why_not)
        why_not = None if preferences(context).program else "Preview needs a program: see From a Recipe."
        button(layout, context, "preview", "IMAGE_DATA", why_not, recipe="")
        job_status(layout, context, "save_recipe")
        if jobs.latest and not jobs.latest.arguments.get("recipe"):
            job_status(layout, context, "preview")


class GeneratePanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_generate"
    bl_label = "From a Recipe"
    bl_options = {"DEFAULT_CLOSED"}
    modes = ("CREATE",)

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
            button(
                layout,
                context,
                "generate",
                "RENDER_STILL",
                None if settings.run else "Choose a folder as Output.",
            )
        job_status(layout, context, "generate")
        if jobs.latest and jobs.latest.arguments.get("recipe"):
            job_status(layout, context, "preview")


class DatasetPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_dataset"
    bl_label = "Dataset"
    modes = ("LABEL", "CHECK")

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        layout.prop(settings, "dataset", text="", placeholder="A BOP dataset or a run")
        if not settings.dataset:
            return
        found = jobs.contents()
        if found and found.status == "failed":
            paragraph(layout, context, found.text, "CANCEL")
            return
        # The same rows while it is read again after each edit, so that the buttons below stay in place.
        paragraph(layout, context, found.headline if found else "Reading...")
        if found and found.details and settings.mode == "CHECK":
            paragraph(layout, context, found.details[0])
        if settings.mode == "LABEL" and len(settings.scene_rows) > 1:
            layout.template_list(
                "GROUNDTRACE_UL_scenes", "", settings, "scene_rows", settings, "scene_index", rows=2
            )
        if command := _contents("undoable"):
            button(layout, context, "undo", "LOOP_BACK", text=f"Undo {CHANGES.get(command, command)}")
        else:
            layout.operator("groundtrace.unavailable", text="Undo", icon="LOOP_BACK")
        job_status(layout, context, "undo")


class SelectionPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_selection"
    bl_label = "Scenes and Units"
    bl_parent_id = DatasetPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        _fields(layout, settings, "regenerate", every_option(EditOptions))


class CheckPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_audit"
    bl_label = "Check and Repair"
    modes = ("CHECK",)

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
        if blender_scene.find_scene():  # Label has the rest
            _overlays(layout, settings)
            _unsaved_poses(layout, context)
            job_status(layout, context, *POSE_TASKS)
            layout.operator("groundtrace.inspect_close", icon="X")


class CheckOptionsPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_audit_options"
    bl_label = "Options"
    bl_parent_id = CheckPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        for task in ("check", "repair"):
            layout.label(text=task.title())
            _fields(layout, settings, task, _own_options(task))


class AnnotationsPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_annotations"
    bl_label = "Annotations"
    modes = ("CHECK",)

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        row = layout.row(align=True)
        row.prop(settings, "in_place", text="On a Copy", toggle=True, invert_checkbox=True)
        row.prop(settings, "in_place", toggle=True)
        if not settings.in_place:
            labelled_column(layout).prop(settings, "output", placeholder="Automatic")
        why_not = _why_unchangeable(settings)
        if not why_not and settings.in_place and _contents("is_run"):
            why_not = "A run's labels are derived from its dump, onto a copy."
        button(layout, context, "regenerate_annotations", "FILE_REFRESH", why_not)
        job_status(layout, context, "regenerate")


class AnnotationOptionsPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_options"
    bl_label = "Options"
    bl_parent_id = AnnotationsPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        _fields(layout, settings, "regenerate", _own_options("regenerate"))


def _overlays(layout: Any, settings: Any) -> None:
    """A switch is grey, and off, while the image has nothing for it to show."""
    facts = blender_scene.find_scene()[blender_scene.MARK]
    row = layout.row(align=True)
    for name in ("masks", "boxes", "depth"):
        if facts.get(f"has_{name}", True):
            row.prop(settings, f"show_{name}", toggle=True)
        else:
            row.operator("groundtrace.unavailable", text=name.title())
    layout.prop(settings, "opacity", slider=True)


def _unsaved_poses(layout: Any, context: Any) -> None:
    if unsaved := pose_edits.unsaved_count():
        box = layout.box()
        paragraph(box, context, f"{count(unsaved, 'pose')} changed, not saved", "GREASEPENCIL")
        row = box.split(factor=0.6)
        button(row, context, "save_poses", "FILE_TICK")
        button(row, context, "discard_poses", "NONE")


class InspectPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_inspect"
    bl_label = "Image"

    @classmethod
    def poll(cls, context: Any) -> bool:
        settings = context.window_manager.groundtrace
        return settings.mode == "LABEL" and bool(settings.dataset or blender_scene.find_scene())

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
        _overlays(layout, settings)
        paragraph(layout, context, f"Scene {facts['scene']}, image {facts['image']}")
        self._tools(layout, context, facts)
        if not Path(facts["dataset"]).is_relative_to(full_path(settings.dataset) or facts["dataset"]):
            paragraph(layout, context, f"Of {facts['dataset']}", "INFO")
        for note in [*facts["notes"].splitlines(), *facts.get("overlay_notes", "").splitlines()]:
            paragraph(layout, context, note, "INFO")
        self._models(layout, context, settings, scene)
        _unsaved_poses(layout, context)
        self._foreign_objects(layout, context, scene)
        job_status(layout, context, "import_captures", "add_model", *POSE_TASKS)

    def _tools(self, layout: Any, context: Any, facts: Any) -> None:
        column = layout.column(align=True)
        column.scale_y = 1.15
        can_add = bool(blender_scene.model_names())  # a run holds what was rendered
        if can_add:
            row = column.split(factor=0.6, align=True)
            row.menu(AddObjectMenu.bl_idname, icon="ADD")
            button(row, context, "delete_objects", "TRASH")
        if facts.get("has_depth"):
            button(column, context, "snap_to_depth", "SNAP_ON")
        button(column, context, "solve_pnp", "TRACKER")
        if can_add:
            button(column, context, "copy_to_views", "DUPLICATE")

    def _foreign_objects(self, layout: Any, context: Any, scene: Any) -> None:
        if foreign := blender_scene.foreign_objects(scene):
            box = layout.box()
            text = f"{foreign[0].name} is no part of the dataset. Closing Inspect moves it to your own scene."
            paragraph(box, context, text, "INFO")
            if any(obj.type == "MESH" for obj in foreign) and not _contents("is_run"):
                button(box, context, "add_model", "MESH_DATA")

    def _models(self, layout: Any, context: Any, settings: Any, scene: Any) -> None:
        models = blender_scene.models_in(scene)
        choice = context.window_manager.groundtrace_model
        layout.template_list(
            "GROUNDTRACE_UL_models", "", scene.collection, "objects", choice, "index", rows=3
        )
        states = [scene_sync.state_of(model) for model in models]
        if set(states) - {"visible"}:
            legend = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
            for state in (state for state in blender_scene.COLORS if state in states):
                legend.label(text=f"{states.count(state)} {state}", icon=state_icon(state))
        if scene[blender_scene.MARK].get("has_depth"):
            layout.prop(settings, "show_fit")
        if (fit := scene_sync.fit_outcome()) and fit.status == "failed":
            paragraph(layout, context, fit.headline, "ERROR")
        if (active := scene.view_layers[0].objects.active) in models:
            facts = active[blender_scene.MARK]
            measured = scene_sync.fit_of(active).get("long", "")
            paragraph(layout, context, f"{facts['name']}, {facts['detail']}. {measured}")


class ImportPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_import"
    bl_label = "Real Captures"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return context.window_manager.groundtrace.mode == "LABEL" and not blender_scene.find_scene()

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        column = labelled_column(layout)
        column.prop(settings, "import_captures", placeholder="A folder")
        column.prop(settings, "import_camera", placeholder="Its calibration")
        column.prop(settings, "import_models", placeholder="A folder")
        column.prop(settings, "import_output", placeholder="Automatic")
        is_ready = settings.import_captures and settings.import_camera and settings.import_models
        why_not = None if is_ready else "Choose the captures, the camera and the models."
        button(layout, context, "import_captures", "IMPORT", why_not, scale=1.5)
        job_status(layout, context, "import_captures")


class ImportOptionsPanel(SidebarPanel):
    bl_idname = "GROUNDTRACE_PT_import_options"
    bl_label = "Camera Poses and Units"
    bl_parent_id = ImportPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        options = [one for one in _own_options("import_captures") if one.name != "symmetries"]
        _fields(layout, settings, "import_captures", options)
