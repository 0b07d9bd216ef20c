"""The pieces that the panels are made of."""
# mypy: disable-error-code="misc"

from collections.abc import Iterator
from typing import Any

import blf
import bpy
import bpy.utils.previews

from ...core.messages import count
from . import jobs
from .inspection import blender_scene, pose_edits, scene_sync
from .panel_settings import full_path

SEVERITY_ICONS = {"error": "CANCEL", "warning": "ERROR", "info": "INFO"}
_STATUS_ICONS = {"done": "CHECKMARK", "problems": "ERROR", "cancelled": "INFO", "failed": "CANCEL"}
# What the sidebar's tabs and a box's borders take, and what an icon does, at an interface scale of 1.
_MARGINS_PX = 66
_ICON_PX = 22
_THUMBNAIL_ROWS = 9
_thumbnails: list[Any] = []
"""The collection of previews, once one is needed."""


class SidebarPanel(bpy.types.Panel):
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "groundtrace"
    modes: tuple[str, ...] = ("CREATE", "LABEL", "CHECK")

    @classmethod
    def poll(cls, context: Any) -> bool:
        return context.window_manager.groundtrace.mode in cls.modes

    def draw(self, context: Any) -> None:
        self.fill(self.layout, context, context.window_manager.groundtrace)

    def fill(self, layout: Any, context: Any, settings: Any) -> None:
        raise NotImplementedError


def labelled_column(layout: Any) -> Any:
    column = layout.column()
    column.use_property_split = True
    column.use_property_decorate = False
    return column


def paragraph(layout: Any, context: Any, text: str, icon: str = "NONE") -> None:
    """A label that wraps, which Blender's own do not."""
    scale = context.preferences.system.ui_scale
    blf.size(0, context.preferences.ui_styles[0].widget.points * scale)
    width = context.region.width - (_MARGINS_PX + (icon != "NONE") * _ICON_PX) * scale
    column = layout.column(align=True)
    column.scale_y = 0.8
    for number, line in enumerate(_wrapped(text.encode(errors="replace").decode(), width)):
        column.label(text=line, icon=icon if number == 0 or icon == "NONE" else "BLANK1", translate=False)


def _wrapped(text: str, width: float) -> Iterator[str]:
    line = ""
    for character in text.replace("\n", " "):
        line += character
        if len(line) > 1 and blf.dimensions(0, line.rstrip())[0] > width:
            # After a space or a folder's name, or else in the middle of a word that is too long.
            end = max(map(line[:-1].rfind, " /\\")) + 1 or len(line) - 1
            yield line[:end].rstrip()
            line = line[end:]
    yield line


def button(
    layout: Any,
    context: Any,
    operator: str,
    icon: str,
    why_not: str | None = None,
    *,
    text: str = "",
    scale: float = 1,
    **properties: Any,
) -> None:
    """A job's button. It is grey while a job runs, and while there is a reason, which stands under it."""
    row = layout.row(align=True)
    row.scale_y = scale
    text = text or getattr(bpy.ops.groundtrace, operator).get_rna_type().name
    if why_not or jobs.running():
        row.operator("groundtrace.unavailable", text=text, icon=icon)
    else:
        made = row.operator(f"groundtrace.{operator}", text=text, icon=icon)
        for name, value in properties.items():
            setattr(made, name, value)
    if why_not:
        paragraph(layout, context, why_not, "INFO")


def job_status(layout: Any, context: Any, *tasks: str) -> None:
    """The progress or the outcome of the latest job, if it is one of these."""
    if (job := jobs.latest) is None or job.task not in tasks:
        return
    if job.outcome is None:
        _progress(layout, job)
        return
    outcome = job.outcome
    box = layout.box()
    paragraph(box, context, outcome.headline, _STATUS_ICONS[outcome.status])
    for detail in outcome.details:
        paragraph(box, context, detail)
    if offer := outcome.offer:
        button(box, context, offer["operator"], "FORWARD", text=offer["text"], **offer["properties"])
    if outcome.picture:
        box.template_icon(icon_value=_thumbnail(outcome.picture), scale=_THUMBNAIL_ROWS)
        box.operator("groundtrace.show_picture", icon="ZOOM_IN").path = outcome.picture
    if outcome.output:
        paragraph(box, context, f"Written to {outcome.output}")
        row = box.row(align=True)
        if outcome.output != full_path(context.window_manager.groundtrace.dataset):
            row.operator("groundtrace.open_result").dataset = outcome.output
        row.operator("wm.path_open", text="", icon="FILE_FOLDER").filepath = outcome.output


def _progress(layout: Any, job: jobs.PanelJob) -> None:
    name, done, total = job.child.progress
    text = f"{name} {done:,} / {total:,}" if total else f"{name}..."
    if job.child.cancelling:
        text = "Cancelling..."
    layout.progress(factor=done / total if total else 0, text=text)
    row = layout.row()
    row.enabled = not job.child.cancelling
    row.operator("groundtrace.cancel", text="Cancel (Esc)", icon="X")


def _thumbnail(path: str) -> int:
    if not _thumbnails:
        _thumbnails.append(bpy.utils.previews.new())
    if path not in _thumbnails[0]:
        _thumbnails[0].load(path, path, "IMAGE", force_reload=True)
    return _thumbnails[0][path].icon_id


def forget_thumbnails() -> None:
    while _thumbnails:
        bpy.utils.previews.remove(_thumbnails.pop())


def _two_columns(layout: Any, factor: float, left: str, right: str, **icon: Any) -> None:
    split = layout.split(factor=factor)
    split.label(text=left, translate=False, **icon)
    row = split.row()
    row.alignment = "RIGHT"
    row.label(text=right, translate=False)


class SceneList(bpy.types.UIList):
    bl_idname = "GROUNDTRACE_UL_scenes"

    def draw_item(
        self, context: Any, layout: Any, data: Any, item: Any, icon: int, owner: Any, name: str
    ) -> None:
        _two_columns(layout, 0.56, item.name, count(item.images, "image"))


class FindingList(bpy.types.UIList):
    bl_idname = "GROUNDTRACE_UL_findings"

    def draw_item(
        self, context: Any, layout: Any, data: Any, item: Any, icon: int, owner: Any, name: str
    ) -> None:
        place = f"image {item.image}" if item.scene and item.image >= 0 else ""
        _two_columns(layout, 0.66, item.name, place, icon=SEVERITY_ICONS[item.severity])


class ModelList(bpy.types.UIList):
    bl_idname = "GROUNDTRACE_UL_models"

    def draw_item(
        self, context: Any, layout: Any, data: Any, item: Any, icon: int, owner: Any, name: str
    ) -> None:
        facts = item[blender_scene.MARK]
        is_moved = pose_edits.is_moved(item)
        detail = scene_sync.fit_of(item).get("short") or (
            "unsaved" if is_moved else facts["detail"].partition(";")[0]
        )
        symbol = "GREASEPENCIL" if is_moved else state_icon(scene_sync.state_of(item))
        _two_columns(layout, 0.48, facts["name"], detail, icon=symbol)

    def filter_items(self, context: Any, data: Any, name: str) -> tuple[list[int], list[int]]:
        facts = (found.get(blender_scene.MARK, {}) for found in getattr(data, name))
        shown = ("state" in fact and self.filter_name.lower() in fact["name"].lower() for fact in facts)
        return [self.bitflag_filter_item if is_shown else 0 for is_shown in shown], []


def state_icon(state: str) -> str:
    """A swatch near the state's colour."""
    number = {"dropped": 1, "hidden": 2, "visible": 4, "wrong": 7, "unlabelled": 9}[state]
    icons = bpy.types.UILayout.bl_rna.functions["label"].parameters["icon"].enum_items
    # Blender has renamed them.
    return next(
        (name for kind in ("STRIP", "SEQUENCE") if (name := f"{kind}_COLOR_0{number}") in icons), "DOT"
    )
