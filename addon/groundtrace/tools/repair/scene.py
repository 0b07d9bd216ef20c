"""Plans the repair of one scene, and turns the plan into files. Whatever survives keeps its bytes."""

import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.messages import count
from ...datasets.bop.coco import Coco, Segment
from ...datasets.bop.dataset import SceneSource, Source
from ...datasets.bop.distortion import lens_entries
from ...datasets.bop.edit_history import last_logged
from ...datasets.bop.layout import MaskFolder, Stream
from ...datasets.bop.scene import DepthFile, Scene
from ...datasets.bop.scene_json import entry_text
from ...datasets.bop.writer import ImageEntries, KeptAnnotation, write_scene
from ...io.files import file_sha256
from ...jobs.journal import Change
from ..diagnose.label_matching import UnsettledError
from ..diagnose.per_image_causes import FlaggedImages
from ..diagnose.scene_causes import require_no_cause
from ..diagnose.scene_scan import JsonCheck, SceneScan
from ..options import RepairOptions
from .image_plan import ImagePlan, Planner

_ONLY_DROPS = "--drop"  # the cause of an image whose files agree


@dataclass
class ScenePlan:
    stream: Stream
    images: dict[int, ImagePlan] = field(default_factory=dict)
    cameras: dict[int, dict[str, Any]] = field(default_factory=dict)
    stale_coco_images: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusal: InputError | None = None
    unopened: int = 0
    """The images whose masks were not opened."""

    @property
    def is_needed(self) -> bool:
        return bool(self.images or self.cameras or self.stale_coco_images)


def plan_scene(task: tuple[Source, Stream, RepairOptions]) -> ScenePlan:
    source, stream, options = task
    plan = ScenePlan(stream)
    try:
        scan = SceneScan(source.for_scene(Scene(stream)), options.margin_px)
        if not scan.lens_error:
            _require_right_poses(scan.source, options)
        _plan_images(scan, options, plan)
    except InputError as error:
        plan.refusal = error
    return plan


def _require_right_poses(source: SceneSource, options: RepairOptions) -> None:
    require_no_cause(source, options.trust_poses)
    if options.trust_poses or len(source.scene.info):  # each image's rows will show what its poses lack
        return
    if cause := FlaggedImages.of(source).cause(source):
        raise cause.refusal()


def _plan_images(scan: SceneScan, options: RepairOptions, plan: ScenePlan) -> None:
    scene = scan.scene
    unsettled = {}  # why, by image
    doubted = set()
    unmatched = 0
    caveats = Counter[str]()
    for image_id in scan.poseless_images:
        if any(image_id in ids for ids in (scene.full_masks.names, scene.visible_masks.names, scene.info)):
            reason = "it has labels and no poses, which nothing can rebuild"
            unsettled[image_id] = UnsettledError(reason, "Restore its entry in scene_gt.json")
    if scan.coco:
        plan.stale_coco_images = [i for i in scan.coco.annotations if i not in scene.gt]
    for image_id in scene.gt:
        try:
            if image_id not in scene.cameras:
                plan.cameras[image_id] = _shared_camera(scene)
            json_check = scan.json_check(image_id)
            if json_check.doubtful:
                doubted.add(image_id)
            if _may_stay_unopened(scan, json_check, options):
                plan.unopened += 1
                continue
            image, mostly_unmatched = _plan_image(scan, json_check, options)
            unmatched += mostly_unmatched
            if image:
                caveats.update(image.caveats)
            if image and (image.cause != _ONLY_DROPS or image.dropped or image.rebuilt_rows):
                plan.images[image_id] = image
        except UnsettledError as error:
            unsettled[image_id] = error

    flagged = [i for i in sorted(doubted.union(unsettled)) if i in scene.gt and i in scene.cameras]
    if flagged and not scan.lens_error:
        require_no_cause(scan.source, options.trust_poses, flagged)
    if cause := scan.broken_download(unmatched, len(unsettled.keys() - scan.poseless_images)):
        raise InputError(scene.stream.folder, cause, "Download the whole split again")
    if unsettled:
        first = unsettled[min(unsettled)]
        others = f" ({len(unsettled) - 1} more images cannot be settled either)" if len(unsettled) > 1 else ""
        cause = f"image {min(unsettled)}: {first.cause}{others}"
        raise InputError(scene.gt.path, cause, first.remedy + ". Nothing was changed")
    notes = [f"in {count(images, 'image')}, {caveat}" for caveat, images in caveats.items()]
    notes += [f"image {image_id} got the camera that all others have" for image_id in plan.cameras]
    if plan.is_needed:
        notes += [f"delete {cache}, a loader's cache that is now stale" for cache in scan.caches()]
    plan.notes += [f"{scene.stream.label}: {note}" for note in notes]


def _shared_camera(scene: Scene) -> dict[str, Any]:
    """The camera that every image of the scene has, for an image that has lost its own."""
    cameras = [scene.cameras[image_id] for image_id in scene.cameras]
    keys = ["cam_K", *sorted({key for camera in cameras for key in lens_entries(camera)}), "depth_scale"]
    distinct = {entry_text([camera.get(key) for key in keys]) for camera in cameras}
    if len(distinct) != 1 or "cam_K" not in cameras[0]:
        cause = "it has no camera, and the other images' cameras differ"
        raise UnsettledError(cause, "Restore its entry in scene_camera.json")
    return {key: cameras[0][key] for key in keys if key in cameras[0]}


def _may_stay_unopened(scan: SceneScan, json_check: JsonCheck, options: RepairOptions) -> bool:
    """Whether the JSON raises no doubt, and there are meshes by which it would have."""
    scene = scan.scene
    image_id = json_check.image_id
    has_meshes = not scan.lens_error and scan.source.has_meshes(json_check.poses.obj_ids)
    in_coco = scan.coco is None or image_id in scan.coco.images
    is_listed = in_coco and image_id in scene.info and image_id in scene.cameras
    looks_right = is_listed and json_check.counts_agree and not json_check.doubtful
    may_drop = options.drop in ("outside", "invisible") and (
        json_check.outside.any() or json_check.rows.empty.any()
    )
    return looks_right and has_meshes and not may_drop and not options.open_masks


def _plan_image(
    scan: SceneScan, json_check: JsonCheck, options: RepairOptions
) -> tuple[ImagePlan | None, bool]:
    """The image's plan, if it needs one, and whether most of its rows are unmatched."""
    scene = scan.scene
    source = scan.source
    image_id = json_check.image_id
    has_meshes = not scan.lens_error and source.has_meshes(json_check.poses.obj_ids)
    in_coco = scan.coco is None or image_id in scan.coco.images
    match = scan.read(json_check)
    mismatched = not match.is_aligned or image_id not in scene.info
    if image_id not in scene.info:
        cause = "missing-image-entry"
    elif found := match.cause():
        cause = found[0]
    elif mismatched:
        cause = "missing-mask"
    else:
        cause = _ONLY_DROPS if match.coco_is_right and in_coco else "stale-coco"
    depth = None
    if image_id in scene.depths:  # an image without a camera entry takes its depth scale from another
        like = image_id if image_id in scene.cameras else next(i for i in scene.cameras if i in scene.depths)
        known = scene.depth_file(like)
        depth = known and DepthFile(scene.stream.depth_folder / scene.depths[image_id], known.scale_mm)
    image = None
    if has_meshes and (depth or not scene.depths):
        image = source.image(image_id, camera=json_check.camera, depth=depth)
    planner = Planner(match, image, depth, last_logged(scene.runs, "delta_mm", 15.0))
    drop = options.drop or ("outside" if mismatched and scene.stream.info_file.exists() else "none")
    if cause == _ONLY_DROPS and drop == "none":
        return None, False
    if cause != _ONLY_DROPS:
        planner = planner.verified(options.trust_poses)
    return planner.plan(cause, drop), match.mostly_unmatched


def stage_repair(plan: ScenePlan, change: Change, options: RepairOptions) -> None:
    scene = Scene(plan.stream)
    images = {image_id: _entries(image) for image_id, image in sorted(plan.images.items())}
    changes_coco = _changes_coco(plan, images)
    of_other_sensors = {*change.staged, *change.removed}
    with write_scene(scene, change, "edit" if changes_coco else "leave") as writer:
        for image_id in plan.stale_coco_images:
            writer.forget_annotations(image_id)
        for image_id, camera in plan.cameras.items():
            writer.set_camera(image_id, camera)
        for image_id, entries in images.items():
            writer.add(entries)
            planned = plan.images[image_id].entries
            _stage_masks(scene, scene.full_masks, image_id, [one.full for one in planned], change)
            _stage_masks(scene, scene.visible_masks, image_id, [one.visible for one in planned], change)

    touched = sorted({*change.staged, *change.removed} - of_other_sensors)
    writer.log(
        "repair",
        drop=options.drop,
        margin_px=options.margin_px,
        images={image_id: _log_entry(scene, image) for image_id, image in plan.images.items()},
        dropped=writer.drops,
        originals_sha256={n: file_sha256(change.root / n) for n in touched if (change.root / n).exists()},
    )


def _entries(image: ImagePlan) -> ImageEntries:
    annotations: list[Segment | KeptAnnotation] = []
    for index, entry in enumerate(image.entries):
        if isinstance(entry.annotation, Segment):
            annotations.append(entry.annotation)
        elif entry.annotation is not None:
            annotations.append(KeptAnnotation(entry.annotation, index))
    kept = [entry.old_index for entry in image.entries]
    rows = [entry.row for entry in image.entries if entry.row is not None]
    return ImageEntries(
        image.image_id, image.size, kept, image.dropped, info_rows=rows, annotations=annotations
    )


def _changes_coco(plan: ScenePlan, images: dict[int, ImageEntries]) -> bool:
    if not plan.stream.coco_file.exists():
        return False
    previous = Coco.read_or_empty(plan.stream.coco_file)
    for image_id, entries in images.items():
        old = previous.annotations.get(image_id, [])
        new = entries.annotations or []
        if image_id not in previous.images or len(new) != len(old):
            return True
        if any(isinstance(one, Segment) or old[one.place].gt_id not in (None, one.gt_id) for one in new):
            return True
    return bool(plan.stale_coco_images)


def _stage_masks(
    scene: Scene, folder: MaskFolder, image_id: int, masks: list[Path | bytes | None], change: Change
) -> None:
    names = folder.names.get(image_id, {})
    for index, mask in enumerate(masks):
        target = folder.path / names.get(index, scene.mask_names.of(image_id, index))
        if isinstance(mask, bytes):
            change.write(target, mask)
        elif mask is not None and mask != target:
            shutil.copyfile(mask, change.stage(target))
    for index, name in names.items():
        if index >= len(masks):
            change.remove(folder.path / name)


def _log_entry(scene: Scene, image: ImagePlan) -> dict[str, Any]:
    old_rows = scene.info.rows(image.image_id) if image.image_id in scene.info else []
    used = {entry.row for entry in image.entries if isinstance(entry.row, int)}
    removed = {place: row for place, row in enumerate(old_rows) if place not in used}
    return {"cause": image.cause, "rebuilt_rows": image.rebuilt_rows, "removed_rows": removed}
