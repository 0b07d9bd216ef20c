"""Keeps the inspection scene showing what is on disk. Reading waits until then, as it needs the wheels."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy

from ....core.errors import GroundtraceError
from .. import jobs
from ..messages import refusal
from ..tasks import DEFAULT_CHOICE, POSE_TASKS
from . import blender_scene, pose_edits, view_navigation

if TYPE_CHECKING:
    from .image import InspectedImage

SECONDS_BETWEEN_CHECKS = 0.5
_HOLD_OBJECTS = ("TRANSFORM_", "OBJECT_", "GIZMO", "GROUNDTRACE_OT_solve_pnp", "GROUNDTRACE_OT_add_object")
"""The modal operators during which the scene must stay as it is."""
_ADDRESS = ("dataset", "scene", "image", "models", "model_unit", "pose_unit")


def shown_address() -> dict[str, Any]:
    """The fields of the `image.Address` that is shown."""
    facts = blender_scene.find_scene()[blender_scene.MARK]
    return {name: facts[name] for name in _ADDRESS if name in facts and facts[name] != DEFAULT_CHOICE}


def read(address: dict[str, Any], **how: Any) -> "InspectedImage":
    from .image import Address
    from .reader import read_inspected

    return read_inspected(
        Address(**{key: value for key, value in address.items() if value != DEFAULT_CHOICE}), **how
    )


def present(shown: "InspectedImage", address: dict[str, Any], way_back: dict[str, Any] | None = None) -> Any:
    """Fills the inspection scene. Without a `way_back` it keeps the one that it has."""
    way_back = way_back or blender_scene.find_scene()[blender_scene.MARK]["way_back"].to_dict()
    scene = blender_scene.show(shown, address | {"way_back": way_back, "stamp": _stamp(shown.files)})
    _lay_over(scene, shown)
    settings = bpy.context.window_manager.groundtrace
    if shown.scene in settings.scene_rows:
        settings.scene_index = settings.scene_rows.find(shown.scene)
    settings.image = shown.image
    jobs.redraw_views()
    return scene


def _lay_over(scene: Any, shown: "InspectedImage") -> None:
    from .overlays import label_picture, point_cloud, undistorted_photograph

    settings = bpy.context.window_manager.groundtrace
    photograph = picture = cloud = None
    notes = []
    try:
        photograph = undistorted_photograph(shown)
        if settings.show_masks or settings.show_boxes:
            picture = label_picture(shown, masks=settings.show_masks, boxes=settings.show_boxes)
        if settings.show_depth and shown.stored.depth_m is not None:
            cloud = point_cloud(shown.stored.depth_m, shown.camera)
    except (GroundtraceError, OSError) as failure:  # Inspect is for damaged files too
        notes = [" ".join(refusal(failure)[:2])]
    scene[blender_scene.MARK]["overlay_notes"] = "\n".join(notes)
    blender_scene.show_pictures(scene, behind=photograph, in_front=picture)
    blender_scene.show_cloud(scene, shown, cloud)


def overlays_chosen(_settings: Any, _context: Any) -> None:
    """The models stay where the user has moved them."""
    if (scene := blender_scene.find_scene()) and scene.camera:
        with suppress(GroundtraceError, OSError):  # `keep_current` reports a dataset that has gone
            _lay_over(scene, read(shown_address()))
    jobs.redraw_views()


def repaint(_settings: Any = None, _context: Any = None) -> None:
    scene = blender_scene.find_scene()
    for model in blender_scene.models_in(scene) if scene else ():
        blender_scene.paint(model, state_of(model))
    jobs.redraw_views()


def reload(select: int | None = None) -> None:
    """Reads the shown image again, and selects the same entry or another. Unsaved moves are lost."""
    scene = blender_scene.find_scene()
    address = shown_address()
    active = scene.view_layers[0].objects.active
    index = active[blender_scene.MARK]["index"] if active in blender_scene.models_in(scene) else -1
    try:
        blender_scene.select_index(
            present(read(address, or_next=True), address), index if select is None else select
        )
    except (GroundtraceError, OSError) as failure:
        facts = scene[blender_scene.MARK]
        facts["stamp"] = _stamp(json.loads(facts.get("stamp", "{}")))
        blender_scene.show_nothing(scene, refusal(failure))
        jobs.redraw_views()


def follow_dataset(address: dict[str, Any]) -> None:
    """Shows the same image of the dataset that was just chosen, or else its first, or else closes."""
    if not blender_scene.find_scene() or pose_edits.unsaved_count():
        return
    earlier = shown_address()
    if address["dataset"] == earlier["dataset"]:
        return
    for place in ({"scene": earlier["scene"], "image": earlier["image"]}, {}) if address["dataset"] else ():
        with suppress(GroundtraceError, OSError):
            present(read(address | place), address)
            return
    close()


def close() -> None:
    view_navigation.go_back(blender_scene.find_scene())
    blender_scene.close()


def keep_current() -> float:
    """A timer. It notices any change to the files, whether a job here made it or a command elsewhere."""
    scene = blender_scene.find_scene()
    if not scene or jobs.running() or _is_being_handled(scene):
        return SECONDS_BETWEEN_CHECKS
    stamp = scene[blender_scene.MARK].get("stamp", "{}")
    if stamp != _stamp(json.loads(stamp)) and not pose_edits.unsaved_count():
        reload()
    if (request := _fit_request()) and request != jobs.side_arguments("fit"):
        jobs.run_side_job("fit", request)
    return SECONDS_BETWEEN_CHECKS


def job_ended(job: jobs.PanelJob) -> None:
    scene = blender_scene.find_scene()
    if not scene or not job.outcome:
        return
    if job.task == "fit":
        repaint()
    if job is not jobs.latest or _is_being_handled(scene):
        return
    if added := scene.objects.get(job.outcome.contents.get("added_model", "")):
        blender_scene.hand_back(scene, [added])
    has_saved = job.task in POSE_TASKS and job.outcome.status in ("done", "problems")
    if has_saved or (job.changes_dataset and not pose_edits.unsaved_count()):
        reload(job.outcome.contents.get("select"))


def _stamp(files: Any) -> str:
    """Differs whenever one of the files does."""
    stamps: dict[str, Any] = dict.fromkeys(map(str, files))
    for name in stamps:
        with suppress(OSError):
            status = Path(name).stat()
            stamps[name] = [status.st_ino, status.st_mtime_ns, status.st_size]
    return json.dumps(stamps)


def _is_being_handled(scene: Any) -> bool:
    """Blender crashes if an object is removed while it is dragged or edited."""
    windows = bpy.context.window_manager.windows
    running = (operator.bl_idname for window in windows for operator in window.modal_operators)
    is_dragged = any(name.startswith(_HOLD_OBJECTS) for name in running)
    return is_dragged or any(obj.mode != "OBJECT" for obj in scene.collection.objects)


def _fit_request() -> dict[str, Any] | None:
    """The arguments of the job that measures the poses, as they lie now, against the depth."""
    scene = blender_scene.find_scene()
    if not bpy.context.window_manager.groundtrace.show_fit or not scene[blender_scene.MARK].get("has_depth"):
        return None
    try:
        return {
            "address": shown_address(),
            "edits": pose_edits.unsaved_edits(),
            "stamp": scene[blender_scene.MARK]["stamp"],
        }
    except GroundtraceError:
        return None


def fit_outcome() -> jobs.Outcome | None:
    """How the poses fit the depth, once that has been measured for where they lie now."""
    request = _fit_request()
    return jobs.side_outcome("fit") if request and request == jobs.side_arguments("fit") else None


def state_of(model: Any) -> str:
    """One of `blender_scene.COLORS`."""
    return "wrong" if fit_of(model).get("is_wrong") else model[blender_scene.MARK]["state"]


def fit_of(model: Any) -> dict[str, Any]:
    """How far off it is, as `short` and `long` text, and whether it `is_wrong`. Empty until that is known."""
    outcome = fit_outcome()
    return outcome.contents.get(str(model[blender_scene.MARK]["index"]), {}) if outcome else {}
