"""The operators that show an image with its camera and posed models."""
# mypy: disable-error-code="misc, valid-type"
# ruff: noqa: RUF012

from typing import Any

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, StringProperty

from ....core.errors import GroundtraceError
from ....core.messages import count
from ..messages import refusal
from ..panel_settings import full_path, reading_settings
from ..properties import FRESH, DatasetProperty
from . import blender_scene, pose_edits, scene_sync, view_navigation


def _show(operator: Any, context: Any, address: dict[str, Any], index: int = -1, **how: Any) -> set[str]:
    try:
        shown = scene_sync.read(address, **how)
    except (GroundtraceError, OSError) as failure:
        operator.report({"ERROR"}, "\n".join(refusal(failure)))
        return {"CANCELLED"}
    way_back = None if context.scene == blender_scene.find_scene() else view_navigation.way_back(context)
    scene = scene_sync.present(shown, address, way_back)
    blender_scene.select_index(scene, index)
    view_navigation.look_through_camera(context, scene)
    return {"FINISHED"}


class _LeavesImage:
    """A click asks what is to become of unsaved poses. A script is not asked."""

    bl_options = {"UNDO", "INTERNAL"}

    unsaved: EnumProperty(
        name="Unsaved Poses",
        items=[("SAVE", "Save", "Write them into the dataset"), ("DISCARD", "Discard", "Lose them")],
        default="DISCARD",
        options=FRESH,
    )

    def invoke(self: Any, context: Any, event: Any) -> set[str]:
        if not (unsaved := pose_edits.unsaved_count()):
            return self.execute(context)
        self.unsaved = "SAVE"
        title = f"{count(unsaved, 'pose')} not saved"
        return context.window_manager.invoke_props_dialog(self, title=title, confirm_text="Continue")

    def draw(self: Any, context: Any) -> None:
        self.layout.prop(self, "unsaved", expand=True)

    def execute(self: Any, context: Any) -> set[str]:
        if self.unsaved == "SAVE" and pose_edits.unsaved_count():
            settings = context.window_manager.groundtrace
            try:
                bpy.ops.groundtrace.save_poses(include_test=settings.include_test, profile=settings.profile)
            except RuntimeError as error:
                self.report({"ERROR"}, str(error).removeprefix("Error: ").strip())
                return {"CANCELLED"}
        return self.leave(context)


class _WhileInspecting(_LeavesImage):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return blender_scene.find_scene() is not None


class InspectOperator(_LeavesImage, DatasetProperty, bpy.types.Operator):
    """Show an image's camera and posed models over the image, in a scene of their own"""

    bl_idname = "groundtrace.inspect"
    bl_label = "Inspect"
    bl_options = {"UNDO"}

    scene: StringProperty(name="Scene", description="As in train_pbr/000003, or its number", options=FRESH)
    image: IntProperty(
        name="Image", description="Its id, or -1 for the first", default=-1, min=-1, options=FRESH
    )

    def leave(self, context: Any) -> set[str]:
        settings = context.window_manager.groundtrace
        if self.dataset:
            address = {"dataset": full_path(self.dataset), "scene": self.scene, "image": self.image}
            return _show(self, context, address)
        if not (self.options.is_invoke and settings.dataset):
            self.report({"ERROR"}, "Choose a dataset first")
            return {"CANCELLED"}
        address = {"dataset": full_path(settings.dataset), "image": settings.image}
        if settings.scene_index < len(settings.scene_rows):
            address["scene"] = settings.scene_rows[settings.scene_index].name
        return _show(self, context, address | reading_settings(settings), or_next=True)


def chosen_finding(context: Any) -> Any:
    settings = context.window_manager.groundtrace
    if 0 <= settings.finding_index < len(settings.findings):
        return settings.findings[settings.finding_index]
    return None


def has_image(finding: Any) -> bool:
    return bool(finding and finding.scene and finding.image >= 0)


def _show_finding(operator: Any, context: Any) -> set[str]:
    finding = chosen_finding(context)
    address = {"dataset": finding.dataset, "scene": finding.scene, "image": finding.image}
    return _show(
        operator, context, address | reading_settings(context.window_manager.groundtrace), finding.index
    )


class InspectFindingOperator(_LeavesImage, bpy.types.Operator):
    """Show the image that this finding is about, with its instance selected"""

    bl_idname = "groundtrace.inspect_finding"
    bl_label = "Inspect Finding"

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("This finding is not about one image")
        return has_image(chosen_finding(context))

    def leave(self, context: Any) -> set[str]:
        return _show_finding(self, context)


class FindingStepOperator(_LeavesImage, bpy.types.Operator):
    bl_idname = "groundtrace.finding_step"
    bl_label = "Step Through Findings"

    step: IntProperty(default=1, options=FRESH)

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        return f"Show the {'next' if properties.step > 0 else 'previous'} finding that is about one image"

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("No finding is about one image")
        return any(map(has_image, context.window_manager.groundtrace.findings))

    def leave(self, context: Any) -> set[str]:
        settings = context.window_manager.groundtrace
        direction = 1 if self.step > 0 else -1
        total = len(settings.findings)
        onwards = (
            (settings.finding_index + direction * distance) % total for distance in range(1, total + 1)
        )
        settings.finding_index = next(index for index in onwards if has_image(settings.findings[index]))
        return _show_finding(self, context)


class InspectStepOperator(_WhileInspecting, bpy.types.Operator):
    bl_idname = "groundtrace.inspect_step"
    bl_label = "Step Through Images"

    step: IntProperty(default=1, options=FRESH)

    is_shortcut: BoolProperty(options={"HIDDEN", *FRESH})

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        return (
            "Show the next image (Right Arrow)"
            if properties.step > 0
            else "Show the previous image (Left Arrow)"
        )

    def invoke(self, context: Any, event: Any) -> set[str]:
        if self.is_shortcut and context.scene != blender_scene.find_scene():
            return {"PASS_THROUGH"}
        return super().invoke(context, event)

    def leave(self, context: Any) -> set[str]:
        return _show(self, context, scene_sync.shown_address(), step=self.step, or_next=True)


class DiscardPosesOperator(_WhileInspecting, bpy.types.Operator):
    """Put the models back where the dataset has them"""

    bl_idname = "groundtrace.discard_poses"
    bl_label = "Discard"

    def invoke(self, context: Any, event: Any) -> set[str]:
        return self.execute(context)

    def leave(self, context: Any) -> set[str]:
        scene_sync.reload()
        return {"FINISHED"}


class InspectCloseOperator(_WhileInspecting, bpy.types.Operator):
    """Remove the inspection scene, and go back to your own"""

    bl_idname = "groundtrace.inspect_close"
    bl_label = "Close Inspect"

    def leave(self, context: Any) -> set[str]:
        scene_sync.close()
        return {"FINISHED"}


def _chosen_model(window_manager: Any) -> int:
    scene = blender_scene.find_scene()
    active = scene.view_layers[0].objects.active if scene else None
    return scene.collection.objects.find(active.name) if active else -1


def _choose_model(window_manager: Any, index: int) -> None:
    if (scene := blender_scene.find_scene()) and 0 <= index < len(scene.collection.objects):
        blender_scene.select(scene, scene.collection.objects[index])


class ModelChoice(bpy.types.PropertyGroup):
    """Makes the list's active row and the scene's active object one and the same."""

    index: IntProperty(name="Model", get=_chosen_model, set=_choose_model)
