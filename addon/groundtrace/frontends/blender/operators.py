"""The operators that check or change a dataset."""
# mypy: disable-error-code="misc, valid-type"
# ruff: noqa: RUF012

from pathlib import Path
from typing import Any

import bpy
from bpy.props import BoolProperty

from . import jobs
from .inspection import pose_edits, scene_sync
from .job_operators import RunsJob
from .panel_settings import full_path, preferences, values_of
from .properties import (
    FRESH,
    DatasetProperty,
    DestinationProperties,
    OtherProperty,
    import_paths,
    operator_properties,
)

UNSAVED_POSES = "Save or discard the poses that you moved in Inspect first."


def has_unsaved_poses(dataset: str) -> bool:
    """Whether a job on this dataset would pass over poses that were moved in Inspect."""
    if not dataset or not pose_edits.unsaved_count():
        return False
    shown = Path(scene_sync.shown_address()["dataset"])
    return shown.is_relative_to(dataset) or Path(dataset).is_relative_to(shown)


class _ChangesDataset(RunsJob, DatasetProperty, DestinationProperties):
    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        if has_unsaved_poses(arguments["dataset"]):
            return UNSAVED_POSES
        return super().why_not(context, arguments)

    def invoke(self: Any, context: Any, event: Any) -> set[str]:
        self.take_from_panel(context)
        if not self.in_place or getattr(self, "dry_run", False):
            return self.execute(context)
        self.output = ""
        return context.window_manager.invoke_confirm(
            self,
            event,
            title="Change the dataset itself?",
            message="Its labels are replaced. The panel's Undo button brings them back.",
            confirm_text=self.bl_label,
            icon="WARNING",
        )


class RegenerateOperator(_ChangesDataset, operator_properties("regenerate"), bpy.types.Operator):
    """Make the masks, gt_info and COCO files again from the poses, and drop the poses outside the image"""

    bl_idname = "groundtrace.regenerate_annotations"
    bl_label = "Regenerate Annotations"
    task = "regenerate"


class RepairOperator(_ChangesDataset, operator_properties("repair"), bpy.types.Operator):
    """Make the smallest change after which poses, info rows and masks agree, or change nothing"""

    bl_idname = "groundtrace.repair"
    bl_label = "Repair"
    task = "repair"

    dry_run: BoolProperty(name="Plan Only", description="List what would be done, and stop", options=FRESH)

    def take_from_panel(self, context: Any) -> None:
        """A click shows the plan, and the button under the plan carries it out."""
        if not self.properties.is_property_set("dry_run"):
            self.dry_run = True
        super().take_from_panel(context)


class ImportCapturesOperator(
    RunsJob, import_paths(), operator_properties("import_captures"), bpy.types.Operator
):
    """Turn photographs, with or without depth, into a BOP dataset to label. The originals are not changed"""

    bl_idname = "groundtrace.import_captures"
    bl_label = "Import Captures"
    task = "import_captures"
    panel_names = {name: f"import_{name}" for name in ("captures", "camera", "models", "output")}

    def arguments(self, context: Any) -> dict[str, Any]:
        return values_of(self.properties) | {"program": full_path(preferences(context).program)}

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        is_ready = all(arguments[name] for name in ("captures", "camera", "models"))
        return None if is_ready else "Choose the captures, the camera and the models"


def job_ended(job: jobs.PanelJob) -> None:
    """After a click on Import Captures, shows the first image."""
    if job.task != "import_captures" or job.is_blocking or not job.outcome or not job.outcome.output:
        return
    bpy.context.window_manager.groundtrace.dataset = job.outcome.output
    views = [(one, area) for one in bpy.context.window_manager.windows for area in one.screen.areas]
    for window, area in [view for view in views if view[1].type == "VIEW_3D"][:1]:
        with bpy.context.temp_override(window=window, area=area):
            bpy.ops.groundtrace.inspect(dataset=job.outcome.output)


class UndoOperator(RunsJob, DatasetProperty, bpy.types.Operator):
    """Restore the files that the latest change in place replaced"""

    bl_idname = "groundtrace.undo"
    bl_label = "Undo Change in Place"
    task = "undo"


class CheckOperator(RunsJob, DatasetProperty, operator_properties("check"), bpy.types.Operator):
    """List what is wrong with the dataset. Nothing is changed"""

    bl_idname = "groundtrace.check"
    bl_label = "Check"
    task = "check"


class CompareOperator(RunsJob, DatasetProperty, OtherProperty, bpy.types.Operator):
    """List the differences from another dataset that neither a profile nor a logged drop explains"""

    bl_idname = "groundtrace.compare"
    bl_label = "Compare"
    task = "compare"


class OpenResultOperator(DatasetProperty, bpy.types.Operator):
    """Make what the job wrote the panel's dataset"""

    bl_idname = "groundtrace.open_result"
    bl_label = "Use as Dataset"
    bl_options = {"INTERNAL"}

    def execute(self, context: Any) -> set[str]:
        settings = context.window_manager.groundtrace
        settings.dataset = self.dataset
        settings.output = ""
        return {"FINISHED"}
