"""The tasks that label the image that Inspect shows, and one that measures its poses against the depth."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ....core.errors import InputError
from ....core.mesh import Mesh
from ....core.messages import count
from ....core.poses import pose, rotation_about, transform
from ....datasets.pose_check import fit_instances, surfaces_of
from ....jobs.progress import Progress
from ....tools import edit_poses
from ....tools.edit_poses import EditedScene, PoseEdit, PoseEntry
from ....tools.options import PoseOptions
from ....tools.propagate import PropagateResult, carry_poses
from ....tools.refine import RefineResult, apply_fit, fit_entry
from ....verification import pose_estimation
from ....verification.pose_error import PoseError, measure_errors
from ..inspection.image import Address
from ..inspection.reader import editable_stream, read_inspected
from ..messages import note_lines, sentence
from ..tasks import LARGEST_OBJECT_M, POSE_TASKS, Outcome, options_from_properties

# Without depth, an object is put where it spans this share of the image, upright and seen from above.
_SHARE_OF_WIDTH = 0.25
_TILT_DEG = 120
_LARGE_ERROR_SHARE = 0.01  # of the image's width, for the reprojection error of clicks

Action = Callable[[EditedScene, int, list[PoseEntry]], Outcome]
"""Edits a scene, given the shown image's id and the entries of the models that were chosen."""


def _address(request: dict[str, Any]) -> Address:
    return Address(**{one.name: request[one.name] for one in fields(Address) if one.name in request})


def _refuse_test_split(task: str, request: dict[str, Any]) -> Outcome:
    why = "Scores on a changed test split cannot be compared with published scores. Nothing was saved."
    kept = {name: request[name] for name in ("obj_id", "pixel") if name in request}
    text = f"{POSE_TASKS[task]} Anyway"
    offer = {"text": text, "operator": task, "properties": kept | {"include_test": True}}
    return Outcome("This image is in a test split.", [why], "failed", offer=offer)


def _edit(task: str, action: Action, progress: Progress, request: dict[str, Any]) -> Outcome:
    """Applies the unsaved edits and then the action, and saves both as one step of the journal."""
    address = _address(request)
    stream = editable_stream(address)
    options = options_from_properties(PoseOptions, request)
    if stream.is_protected and not options.include_test:
        return _refuse_test_split(task, request)
    progress(POSE_TASKS[task], 0, 0)
    with edit_poses.edit_scene(stream, task.replace("_", "-"), request, options, progress) as scene:
        if scene is None:
            return Outcome("An interrupted job had saved this already.")
        entries = scene.apply(address.image, [PoseEdit(**edit) for edit in request["edits"]])
        outcome = action(scene, address.image, entries[: request["chosen"]])
    if not scene.writes_labels:
        outcome.details.append("This scene has no masks or boxes yet. Regenerate Annotations makes them.")
    if stream.sensor:
        outcome.details.append("The other sensors' poses are unchanged.")
    places = [{"dataset": str(stream.root), "scene": stream.label, "image": i} for i in scene.changed_images]
    outcome.contents["saved"] = places
    return outcome


def _selecting(scene: EditedScene, entry: PoseEntry) -> dict[str, Any]:
    return {"select": scene.entries(entry.image_id).index(entry)}


def save_poses(progress: Progress, **request: Any) -> Outcome:
    return _edit(
        "save_poses", lambda *_: Outcome(f"Saved {count(len(request['edits']), 'pose')}."), progress, request
    )


def delete_objects(progress: Progress, **request: Any) -> Outcome:
    def delete(scene: EditedScene, image_id: int, chosen: list[PoseEntry]) -> Outcome:
        for entry in chosen:
            scene.entries(image_id).remove(entry)
        return Outcome(f"Deleted {count(len(chosen), 'object')} from this image.", contents={"select": -1})

    return _edit("delete_objects", delete, progress, request)


def add_object(progress: Progress, **request: Any) -> Outcome:
    def add(scene: EditedScene, image_id: int, _: list[PoseEntry]) -> Outcome:
        mesh_m = scene.mesh_m(request["obj_id"])
        camera = scene.reader.scene.camera(image_id)
        pixel = np.array(request["pixel"])
        if not (-0.5 <= pixel[0] < camera.width and -0.5 <= pixel[1] < camera.height):
            raise InputError("pixel", "it lies outside the image", "Give a column and a row on the object")
        view = scene.depth_view(image_id, np.eye(4), scene.entries(image_id))
        depth_m = pose_estimation.depth_at(view, pixel) if view else None
        found = None
        if view and depth_m:
            found = pose_estimation.pose_at_point(mesh_m, camera.rays(pixel) * depth_m, view)
        outcome = Outcome(
            "Added the object where it fits the depth.", ["Check its outline, and turn it if need be."]
        )
        if found is None:
            distance_m = mesh_m.diagonal * camera.fx / (_SHARE_OF_WIDTH * camera.width)
            if depth_m:
                distance_m = depth_m + mesh_m.diagonal / 4
            rotation = rotation_about((1, 0, 0), _TILT_DEG)
            found = pose(rotation, camera.rays(pixel) * distance_m - rotation @ mesh_m.centre)
            how = "Turn it roughly (R R), then Snap to Depth." if view else "Place it with Pose from Clicks."
            outcome = Outcome("Added the object, but its pose is a guess.", [how], "problems")
        outcome.contents = _selecting(scene, scene.add(image_id, request["obj_id"], found, "placed"))
        return outcome

    return _edit("add_object", add, progress, request)


def snap_to_depth(progress: Progress, **request: Any) -> Outcome:
    def snap(scene: EditedScene, image_id: int, chosen: list[PoseEntry]) -> Outcome:
        result = RefineResult(scene.stream.root)
        for entry in chosen:
            result.add(apply_fit(scene, fit_entry(scene, entry)))
        reasons = [f"Entry {one.index} was left alone: {one.reason}" for one in result.left_alone]
        if not result.refined:
            cause = f"nothing was snapped, as {result.left_alone[0].reason}"
            raise InputError(
                f"Image {image_id}", cause, "Move it closer, or use another view or Pose from Clicks"
            )
        return Outcome(result.summary, note_lines(reasons), "problems" if reasons else "done")

    return _edit("snap_to_depth", snap, progress, request)


def copy_to_views(progress: Progress, **request: Any) -> Outcome:
    def copy(scene: EditedScene, image_id: int, _: list[PoseEntry]) -> Outcome:
        result = PropagateResult(scene.stream.root)
        carry_poses(scene, image_id, result, progress)
        return Outcome(result.summary, note_lines(result.notes), "problems" if result.skipped else "done")

    return _edit("copy_to_views", copy, progress, request)


def solve_pnp(progress: Progress, **request: Any) -> Outcome:
    def solve(scene: EditedScene, image_id: int, chosen: list[PoseEntry]) -> Outcome:
        camera = scene.reader.scene.camera(image_id)
        points_m = np.reshape([pair["point"] for pair in request["pairs"]], (-1, 3))
        pixels = np.reshape([pair["pixel"] for pair in request["pairs"]], (-1, 2))
        solution = pose_estimation.solve_pnp(points_m, camera.rays(pixels))
        if solution is None:
            raise InputError(
                f"Image {image_id}", "these clicks give no pose", "Click four points or more, not on a line"
            )
        chosen[0].move(solution.camera_from_model, "placed")
        errors_px = np.linalg.norm(
            camera.project(transform(solution.camera_from_model, points_m)) - pixels, axis=1
        )
        headline = f"Placed it from {len(pixels)} pairs, to within {errors_px.max():.1f} px."
        if errors_px.max() > _LARGE_ERROR_SHARE * camera.width:
            return Outcome(headline, [f"Pair {errors_px.argmax() + 1} fits worst. Try again."], "problems")
        return Outcome(headline)

    return _edit("solve_pnp", solve, progress, request)


def add_model(name: str, file: str, progress: Progress, **request: Any) -> Outcome:
    with np.load(Path(file)) as arrays:
        mesh_m = Mesh(arrays["vertices"], arrays["faces"])
    if not len(mesh_m.faces):
        raise InputError(name, "it has no faces", "Import a surface mesh")
    if mesh_m.diagonal > LARGEST_OBJECT_M:
        raise InputError(name, f"it is {mesh_m.diagonal:.3g} m across", "Scale it to its real size in metres")
    root = editable_stream(_address(request)).root
    obj_id = edit_poses.add_model(root, mesh_m, name, options_from_properties(PoseOptions, request))
    details = ["Add Object now offers it. Its symmetries were not searched for."]
    return Outcome(f"{name} is object {obj_id}.", details, contents={"added_model": name})


def fit(address: dict[str, Any], edits: list[dict[str, Any]], stamp: str, progress: Progress) -> Outcome:
    """Measures the poses, moved ones where they lie now. `stamp` only tells one request from the next."""
    image = read_inspected(Address(**address)).stored
    changed = {edit["index"]: edit["after"] for edit in edits if edit["before"]}
    image = image.with_instances(
        replace(one, camera_from_model=np.array(changed.get(one.index, one.camera_from_model)))
        for one in image.instances
        if one.index not in changed or changed[one.index]
    )
    surfaces = surfaces_of(image)
    fits = fit_instances(image, surfaces)
    errors = measure_errors(list(surfaces.values()), [fits[place] for place in surfaces], refine_all=True)
    indices = [str(image.instances[place].index) for place in surfaces]
    return Outcome("Measured.", contents=dict(zip(indices, map(_worded, errors), strict=True)))


def _worded(error: PoseError) -> dict[str, Any]:
    fit, refinement = error
    assert refinement
    is_wrong = fit.verdict == "wrong"
    if not refinement.failure:
        short = f"{1000 * refinement.shift_m:.1f} mm, {refinement.turn_deg:.1f}°"
        text = f"This view's depth would move it by {refinement.motion}."
    elif is_wrong:
        short = "far off"
        text = f"{sentence(fit.reason)}."
    else:
        short = "not measured"
        text = f"How far off it is cannot be measured, as {refinement.failure}."
    return {"short": short, "long": f"Its pose is wrong. {text}" if is_wrong else text, "is_wrong": is_wrong}
