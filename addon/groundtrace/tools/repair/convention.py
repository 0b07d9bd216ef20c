"""`repair --convention`: undoes one mistake in a scene's poses or cameras, in the images that show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.messages import command, count
from ...datasets.bop.dataset import SceneSource, Source
from ...datasets.bop.layout import Stream
from ...datasets.bop.scene import Scene
from ...datasets.bop.writer import ImageEntries, write_scene
from ...jobs.journal import Change
from ..diagnose.causes import find_cause
from ..diagnose.corrections import POSE_CONVENTIONS, Correction
from ..diagnose.flagged_images import FlaggedImages
from ..diagnose.image_size import contradicts_root_camera
from ..diagnose.pose_scores import PoseScorers, PoseScores
from ..options import Convention

_CLEAR_GAIN = 0.05  # in an image's score: a twentieth of one instance's probes
_STILL_REFUTED_SHARE = 0.25  # of the poses that hold afterwards
_SCALE_DIGITS = 9  # more would only show the rounding of a product


@dataclass
class ConventionPlan:
    stream: Stream
    correction: Correction = field(default_factory=Correction)
    images: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusal: InputError | None = None


def plan_convention(task: tuple[Source, Stream, Convention]) -> ConventionPlan:
    source, stream, convention = task
    plan = ConventionPlan(stream)
    try:
        _plan(source.for_scene(Scene(stream)), convention, plan)
    except InputError as error:
        plan.refusal = error
    return plan


def _plan(source: SceneSource, convention: Convention, plan: ConventionPlan) -> None:
    """Tries the correction on every image, against its depth or else its boxes."""
    scene = source.scene
    scorers = PoseScorers(source)
    if (correction := _correction(source, scorers, convention)) is None:
        return
    plan.correction = correction
    better: list[int] = []
    worse: list[int] = []
    results = []
    boxes_are_stale = False
    verified_ids: set[int] = set()
    for image_id in scene.gt:
        by_boxes = scorers.by_boxes(image_id)
        # Boxes that were not resized with the images side with the old cam_K.
        if scorer := scorers.by_depth(image_id) or (None if convention == "resized" else by_boxes):
            corrected = scorer.score(correction)
            verified_ids.update(compress(scorer.obj_ids, corrected.holds))
            gain = corrected.score.sum() - scorer.score(Correction()).score.sum()
            if gain < -_CLEAR_GAIN:
                worse.append(image_id)
                continue
            if gain > _CLEAR_GAIN:
                better.append(image_id)
                results.append(corrected)
        if by_boxes and by_boxes.has_models and by_boxes.score(correction).is_refuted.any():
            boxes_are_stale = True

    if worse and not better:
        return
    untold = sorted(set(scene.gt).difference(better, worse))
    if better:
        _require_mended(scene, convention, PoseScores.joined(results))
    label = scene.stream.label
    plan.images = better if worse else list(scene.gt)
    if worse:
        plan.notes.append(
            f"{label}: {count(len(worse), 'image')} fit better as they are, and were left alone"
        )
    if untold:
        outcome = "left alone" if worse else "changed like the others"
        plan.notes.append(
            f"{label}: nothing could verify {count(len(untold), 'image')}, which were {outcome}"
        )
    plan.notes += [f"{label}: {caveat}" for caveat in _caveats(source, convention, verified_ids)]
    if boxes_are_stale:
        plan.notes.append(
            f"{label}: its boxes and masks are not those of the result; run " + command("annotate")
        )


def _caveats(source: SceneSource, convention: Convention, verified_ids: set[int]) -> Iterator[str]:
    """What the correction leaves open. `verified_ids` are the stored ids of the poses that then hold."""
    scene = source.scene
    if not source.models.files:
        yield "there are no meshes, so the rotations were not verified"
    if convention == "resized" and contradicts_root_camera(scene):
        yield "the dataset's camera file was not changed, and describes another image size"
    if convention == "swapped-ids":
        obj_ids = {obj_id for image_id in scene.gt for obj_id in scene.poses(image_id).obj_ids}
        if unverified := sorted(obj_ids - verified_ids):
            yield f"no image settles these ids, which were kept: {', '.join(map(str, unverified))}"


def _correction(source: SceneSource, scorers: PoseScorers, convention: Convention) -> Correction | None:
    """What the convention means for this scene, or None if it has a size that the scene does not show."""
    if convention in POSE_CONVENTIONS:
        return Correction(convention)
    flagged = []
    for image_id in source.scene.gt:  # the mistake may concern only a few of them
        if scorer := scorers.by_depth(image_id) or scorers.by_boxes(image_id):
            stored = scorer.score(Correction())
            if stored.is_refuted.any() or (stored.is_tested.any() and not stored.holds.any()):
                flagged.append(image_id)
    cause = find_cause(source, flagged) or find_cause(source) or FlaggedImages.of(source).cause(source)
    if cause and cause.correction.convention != convention:
        raise InputError(cause.path, cause.message, cause.remedy + ". Nothing was changed")
    return cause.correction if cause else None


def _require_mended(scene: Scene, convention: Convention, corrected: PoseScores) -> None:
    holding = int(corrected.holds.sum())
    refuted = int(corrected.is_refuted.sum())
    if not holding or refuted > _STILL_REFUTED_SHARE * holding:
        cause = f"read as {convention}, {count(holding, 'pose')} would fit the images and {refuted} would not"
        raise InputError(
            scene.gt.path, cause, command("check", deep="") + " names the cause. Nothing was changed"
        )


def stage_convention(plan: ConventionPlan, change: Change) -> None:
    scene = Scene(plan.stream)
    correction = plan.correction
    changes_cameras = correction.convention in ("depth-scale", "resized")
    with write_scene(scene, change, "leave") as writer:
        for image_id in plan.images:
            if changes_cameras:
                writer.set_camera(image_id, _corrected_camera(scene, image_id, correction))
            else:
                rows = _corrected_poses(scene, image_id, correction)
                writer.add(ImageEntries(image_id, (0, 0), pose_rows=rows))
    writer.log(
        "repair",
        convention=correction.convention,
        obj_ids=dict(correction.obj_ids),
        depth_factor=correction.depth_factor,
        image_scale=correction.image_scale,
        corrected_images=plan.images,
    )


def _corrected_poses(scene: Scene, image_id: int, correction: Correction) -> list[dict[str, Any]]:
    """Every other key stays, and so does each value that the correction leaves as it is."""
    stored = scene.poses(image_id)
    rows = [dict(row) for row in scene.gt.rows(image_id)]
    poses = correction.poses(stored.camera_from_model)
    for row, pose, obj_id in zip(rows, poses, correction.ids(stored.obj_ids), strict=True):
        for key, value in (("cam_R_m2c", pose[:3, :3]), ("cam_t_m2c", pose[:3, 3])):
            if not np.array_equal(np.ravel(row[key]), value.ravel()):
                row[key] = value.reshape(np.shape(row[key])).tolist()
        if obj_id != float(row["obj_id"]):
            row["obj_id"] = obj_id
    return rows


def _corrected_camera(scene: Scene, image_id: int, correction: Correction) -> dict[str, Any]:
    camera = correction.camera(scene.camera(image_id))
    entry = dict(scene.cameras[image_id])
    if correction.convention == "resized":
        entry["cam_K"] = camera.K.ravel().tolist()
    elif depth := scene.depth_file(image_id):
        entry["depth_scale"] = float(f"{depth.scale_mm * correction.depth_factor:.{_SCALE_DIGITS}g}")
    return entry
