"""Goes through a scene's images. The JSON alone clears most; the masks are read for the rest."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.messages import flag
from ...core.poses import METRES_PER, Bools, Floats
from ...datasets.bop.coco import Annotation
from ...datasets.bop.dataset import SceneSource
from ...datasets.bop.gt_info import Rows
from ...datasets.bop.image_entries import StoredImage, annotations_by_index, read_coco
from ...datasets.bop.scene import Poses
from .label_matching import LabelEvidence, LabelMatch, UnsettledError, close_counts, match_labels
from .projections import Projections, boxes_contain

# A scene is a broken download when its files disagree in this share of its images, and in at least so many.
_BROKEN_SHARE = 0.75
_FEWEST_BROKEN_IMAGES = 3
# Rows, masks and COCO boxes come from separate renders, so a box may stick out of another by this much.
_VISIBLE_PAST_WHOLE_PX = 3
_VISIBLE_PAST_COCO_PX = 2


@dataclass(frozen=True)
class JsonCheck:
    image_id: int
    camera: Camera
    poses: Poses
    poses_m: Floats
    rows: Rows
    counts: dict[str, int]
    """How many entries each file or folder has for the image."""
    counts_agree: bool
    outside: Bools
    doubtful: bool
    """Whether the boxes or the COCO annotations do not look right."""


class SceneScan:
    def __init__(self, source: SceneSource, margin_px: int, *, use_models: bool = True) -> None:
        self.source = source
        self.scene = source.scene
        self.coco = read_coco(source.scene)
        self.lens_error = next(filter(None, map(self.scene.lens_error, self.scene.cameras)), None)
        self.can_project = self.lens_error is None and self.scene.stream.camera_file.exists()
        self.projections = Projections(source if use_models and self.can_project else None, margin_px)

    @cached_property
    def poseless_images(self) -> list[int]:
        """The images that have rows, masks or annotations, and no entry in scene_gt.json."""
        labelled = {*self.scene.info, *self.scene.full_masks.names, *self.scene.visible_masks.names}
        if self.coco:
            labelled.update(self.coco.annotations)
        return sorted(labelled.difference(self.scene.gt))

    def camera(self, image_id: int) -> Camera:
        """An image's camera, or the scene's first if its entry is missing."""
        if not self.can_project:
            size = (1, 1)  # if nothing tells the size, there is no mask to compare with it either
            with suppress(InputError):
                size = self.scene.size(image_id)
            return Camera.from_fov(90, *size)  # stands in for the size alone
        size = self.scene.size(image_id)
        if image_id not in self.scene.cameras:
            image_id = next(iter(self.scene.cameras), image_id)
        return self.scene.camera(image_id, size)

    def json_check(self, image_id: int) -> JsonCheck:
        """Judges an image by its JSON and its files' names alone."""
        scene = self.scene
        camera = self.camera(image_id)
        poses = scene.poses(image_id)
        poses_m = poses.scaled(METRES_PER[self.source.pose_unit])
        rows = Rows.of(scene.info.rows(image_id) if image_id in scene.info else [])
        counts = {"poses": len(poses), "info rows": len(rows)}
        agree = len(rows) == len(poses) or not scene.stream.info_file.exists()
        for name, folder in (("masks", scene.full_masks), ("visible masks", scene.visible_masks)):
            if folder.names:
                indices = folder.names.get(image_id, ())
                counts[name] = len(indices)
                agree &= len(indices) == len(poses) and max(indices, default=-1) < len(poses)
        boxes = rows.whole if len(rows) == len(poses) else np.full((len(poses), 4), np.nan)
        outside, doubtful = self.projections.screen(poses.obj_ids, poses_m, camera, boxes)
        sticks_out_px = (rows.visible - rows.whole) * (-1, -1, 1, 1)
        odd = bool(doubtful.any() or (sticks_out_px > _VISIBLE_PAST_WHOLE_PX).any())
        odd |= bool(self._swapped(poses, poses_m, camera, boxes))
        if self.coco:
            annotations = self.coco.annotations.get(image_id, [])
            counts["COCO annotations"] = len(annotations)
            odd |= len(rows) != len(poses) or not _coco_follows_rows(annotations, poses, rows)
        return JsonCheck(image_id, camera, poses, poses_m, rows, counts, agree, outside, odd)

    def read(self, json_check: JsonCheck) -> LabelMatch:
        """Reads an image's masks, and works out which labels belong to which pose."""
        stored = StoredImage.read(self.scene, self.coco, json_check.image_id, json_check.camera)
        projections = self.projections.of(json_check.poses.obj_ids, json_check.poses_m, json_check.camera)
        match = match_labels(LabelEvidence.read(stored, projections))
        boxes = np.full((len(projections), 4), np.nan)
        for pose, j in match.row.items():
            boxes[pose] = match.evidence.rows.whole[j]
        if swapped := self._swapped(json_check.poses, json_check.poses_m, json_check.camera, boxes):
            cause = f"the origins of poses {', '.join(map(str, swapped))} lie in each other's boxes"
            raise UnsettledError(cause, "To put their labels back, give the models with " + flag("models"))
        return match

    def _swapped(self, poses: Poses, poses_m: Floats, camera: Camera, boxes: Floats) -> list[int]:
        """Without models: the poses whose origins lie well outside their own boxes, and in each other's."""
        if not self.can_project or any(self.projections.shape(obj_id) for obj_id in poses.obj_ids):
            return []
        origins = camera.project(poses_m[:, :3, 3])
        is_known = ~np.isnan(boxes[:, 0]) & ~np.isnan(origins[:, 0])
        misplaced = np.flatnonzero(is_known & ~boxes_contain(boxes, origins))
        if len(misplaced) < 2:
            return []
        inside = boxes_contain(boxes[misplaced], origins[misplaced, None])
        # Models whose origins lie beside them stray too, but do not fill one another's places so neatly.
        return misplaced.tolist() if inside.any(axis=0).all() and inside.any(axis=1).all() else []

    def caches(self) -> Iterator[str]:
        """What loaders derive from the labels and keep, and so goes stale when those change."""
        for folder in (self.scene.full_masks, self.scene.visible_masks):
            if cached := [name for name in folder.others if name.endswith("_all.png")]:
                yield f"{folder.path.name}/*_all.png ({len(cached)} files)"
        if (self.scene.stream.folder / "per_view_annotations").is_dir():
            yield "per_view_annotations/"

    def broken_download(self, unmatched: int, unsettled: int) -> str | None:
        """Describes the scene as a broken download if `_BROKEN_SHARE` of its images disagree, or is None.

        `unmatched` counts the images whose rows describe other objects, and `unsettled` those that could not
        be diagnosed. Images without poses count too.
        """
        images = unmatched + len(self.poseless_images)
        models = self.source.models
        # Without models an image may be unsettled for want of evidence, which proves nothing.
        if models.files or any(map(models.declared_box, models.info)):
            images += unsettled
        all_images = len(self.scene.gt) + len(self.poseless_images)
        if images < max(_FEWEST_BROKEN_IMAGES, _BROKEN_SHARE * all_images):
            return None
        return f"its files disagree in {images} images, nearly all, as those of a broken download do"


def _coco_follows_rows(annotations: list[Annotation], poses: Poses, rows: Rows) -> bool:
    seen = np.flatnonzero(~rows.empty).tolist()
    by_index = annotations_by_index(annotations, seen)
    if by_index is None or sorted(by_index) != seen:
        return False
    areas = rows.count_visible.tolist()
    boxes = rows.visible.tolist()
    for index, annotation in by_index.items():
        x, y, width, height = annotation.bbox
        left, top, right, bottom = boxes[index]
        if not (
            annotation.category_id == poses.obj_ids[index]
            and (annotation.area is None or close_counts(annotation.area, areas[index]))
            and x - _VISIBLE_PAST_COCO_PX <= left <= right <= x + width + _VISIBLE_PAST_COCO_PX
            and y - _VISIBLE_PAST_COCO_PX <= top <= bottom <= y + height + _VISIBLE_PAST_COCO_PX
        ):
            return False
    return True
