"""Ground truth with poses: runs, dumps and BOP datasets."""

from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from ...core.errors import RESTORE_FILE, InputError
from ...core.messages import command
from ...core.poses import Floats
from ...datasets.bop.coco import Coco, coco_box
from ...datasets.bop.dataset import BopDataset, BopSequence
from ...datasets.bop.gt_info import Rows
from ...datasets.bop.scene import Scene
from ...datasets.bop.test_targets import LEAST_VISIBLE, LOCALIZATION, MULTIVIEW
from ...datasets.bop.unit_check import require_plausible_units
from ...datasets.dataset import Dataset, ImageSequence
from ...datasets.dump.dataset import DumpSequence
from ...datasets.dump.reader import frame_number
from ...datasets.image import Image, with_rendered_masks
from ...datasets.splits import split_role
from ...io.files import read_json
from ...io.typed_records import convert
from ...labelling.options import MaskOptions
from .ground_truth import GroundTruth, LabelledImage, Labels, Table, Targets, Wanted, blank_instances

_BOX_TOLERANCE_PX = 2


class PosedImage(LabelledImage):
    """An image of a run, a dump or a BOP dataset."""

    def __init__(self, sequence: ImageSequence, image_id: int, number: int) -> None:
        self.sequence = sequence
        self.image_id: int = image_id
        self.number = number
        self.sensor = sequence.sensor
        folder = sequence.scene.rpartition("/")[2]
        self.scene_id = int(folder) if folder.isdecimal() else 0
        self.caption = f"{sequence.label}, image {image_id}"

    def stems(self) -> set[str]:
        image = self.sequence.image(self.image_id)
        return {image.name, image.rgb_file.stem} if image.rgb_file else {image.name}

    def labels(self, wanted: Wanted) -> Labels:
        if not isinstance(self.sequence, BopSequence):
            return _labels_from_masks(self.sequence.image(self.image_id).without_distractors(), wanted)
        reader = self.sequence.reader()
        image = reader.image(self.image_id)
        scene = reader.scene
        has_masks = bool(scene.visible_masks.names and scene.full_masks.names)
        if not scene.stream.info_file.exists():
            return _labels_from_masks(
                image if has_masks else with_rendered_masks(image, MaskOptions()), wanted
            )

        table = _table_of_poses(image, wanted)
        _describe_by_rows(table, scene, self.image_id, wanted)
        if wanted.exact_boxes:
            is_boxed = wanted.boxes == "amodal" and _box_by_coco(table, scene, image)
            if has_masks and not is_boxed:
                _box_by_masks(table, image, wanted)
        return _labels(image, table, with_masks=wanted.masks and has_masks)


def _labels_from_masks(image: Image, wanted: Wanted) -> Labels:
    table = _table_of_poses(image, wanted)
    table["visible_px"] = [instance.mask_visib.count for instance in image.instances]
    table["visib_fract"] = [instance.visib_fract for instance in image.instances]
    _box_by_masks(table, image, wanted)
    return _labels(image, table, with_masks=wanted.masks)


def _labels(image: Image, table: Table, *, with_masks: bool) -> Labels:
    table["is_ignored"] = table["visib_fract"] < LEAST_VISIBLE
    masks = None
    if with_masks:
        runs = [instance.mask_visib.run_lengths(*image.size) for instance in image.instances]
        masks = [{"counts": counts, "size": image.size[::-1]} for counts in runs]
    return Labels(image.size, image.rgb_file, table, masks, image)


def _table_of_poses(image: Image, wanted: Wanted) -> Table:
    """With each instance's class, and its centre's distance and elevation."""
    instances = image.instances
    table = blank_instances(len(instances))
    table["class_id"] = [one.obj_id if wanted.by_obj_id else one.class_id for one in instances]
    poses = np.reshape([one.camera_from_model for one in instances], (-1, 4, 4))
    centres_m = [one.declared_box_m.centre if one.declared_box_m else np.zeros(3) for one in instances]
    cameras_m = -np.einsum("nij,ni->nj", poses[:, :3, :3], poses[:, :3, 3])  # in each model's frame
    x, y, z = (cameras_m - np.reshape(centres_m, (-1, 3))).T
    table["distance_m"] = np.sqrt(x * x + y * y + z * z)
    table["elevation_deg"] = np.degrees(np.arctan2(z, np.hypot(x, y)))
    return table


def _describe_by_rows(table: Table, scene: Scene, image_id: int, wanted: Wanted) -> None:
    stored = scene.info.rows(image_id) if image_id in scene.info else []
    fractions = [row.get("visib_fract") for row in stored]
    if len(stored) != len(table) or not all(isinstance(fraction, int | float) for fraction in fractions):
        cause = f"image {image_id}: its poses do not each have a row with a visib_fract"
        raise InputError(scene.info.path, cause, command("check") + " says why")
    rows = Rows.of(stored)
    edges = np.nan_to_num(rows.visible if wanted.boxes == "visible" else rows.whole)
    table["box"] = np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]])
    table["visible_px"] = rows.count_visible
    table["visib_fract"] = fractions


def _box_by_coco(table: Table, scene: Scene, image: Image) -> bool:
    """Takes the amodal boxes from scene_gt_coco.json, as BOP's evaluation does, if they are the rows' own."""
    seen = np.flatnonzero(table["visible_px"] != 0)
    annotations = _coco_boxes(scene).get(image.image_id, np.zeros((0, 5)))
    if not np.array_equal(annotations[:, 0], table["class_id"][seen]):
        return False
    boxes = annotations[:, 1:]
    row_edges = _edges(table["box"][seen])
    margins_px = (_edges(boxes) - row_edges) * (1, 1, -1, -1)
    is_whole = ((row_edges >= 0) & (row_edges < np.tile(image.size, 2))).all(axis=1)
    # A row's box reaches beyond the image, and COCO's does not.
    if (margins_px < -_BOX_TOLERANCE_PX).any() or (margins_px[is_whole] > _BOX_TOLERANCE_PX).any():
        return False
    table["box"][seen] = boxes
    return True


def _edges(boxes: Floats) -> Floats:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


@lru_cache(maxsize=1)
def _coco_boxes(scene: Scene) -> dict[int, Floats]:
    """By image id, (N, 5): each annotation's category and box."""
    by_image = Coco.read_or_empty(scene.stream.coco_file).annotations
    return {key: np.array([(one.category_id, *one.bbox) for one in some]) for key, some in by_image.items()}


def _box_by_masks(table: Table, image: Image, wanted: Wanted) -> None:
    for row, instance in zip(table, image.instances, strict=True):
        if row["visible_px"] != 0:
            row["box"] = coco_box(instance.mask_visib if wanted.boxes == "visible" else instance.mask)


def posed_splits(dataset: Dataset) -> list[GroundTruth]:
    """Each split of a run, a dump or a BOP dataset."""
    images: dict[str, list[LabelledImage]] = {}
    numbers = count()
    for sequence in dataset.sequences:
        split = sequence.stream.split if isinstance(sequence, BopSequence) else ""
        for image_id in sequence.image_ids():
            number = next(numbers)
            if isinstance(sequence, DumpSequence):
                number = frame_number(sequence.frame_by_image_id[image_id])
            images.setdefault(split, []).append(PosedImage(sequence, image_id, number))
    splits = []
    for split, members in images.items():
        has_targets = isinstance(dataset, BopDataset) and split_role(split) == "test"
        targets = _read_targets(dataset.root / LOCALIZATION) if has_targets else {}
        splits.append(GroundTruth(dataset.root, split, members, dataset.classes, dataset, targets))
    return splits


class _Target(msgspec.Struct):
    scene_id: int
    im_id: int
    obj_id: int
    inst_count: int


def _read_targets(path: Path) -> Targets:
    targets: Targets = {}
    if path.exists():
        for one in convert(read_json(path), list[_Target], path, RESTORE_FILE):
            targets.setdefault((one.scene_id, one.im_id), {})[one.obj_id] = one.inst_count
    return targets


class _View(msgspec.Struct):
    im_id: list[tuple[str, int]]


def _listed_sensor(path: Path) -> str | None:
    views = convert(read_json(path), list[_View], path, RESTORE_FILE) if path.exists() else []
    return next((sensor for view in views for sensor, _ in view.im_id), None)


def by_sensor(split: GroundTruth) -> list[GroundTruth]:
    """BOP's files name no sensor. The first here is the one that the list of targets goes by."""
    sensors = list(dict.fromkeys(image.sensor for image in split.images))
    listed = _listed_sensor(split.root / MULTIVIEW) if sensors != [""] else None
    parts = []
    for sensor in sorted(sensors, key=lambda sensor: sensor != listed):
        images = [image for image in split.images if image.sensor == sensor]
        parts.append(replace(split, images=images, targets=split.targets if listed in (None, sensor) else {}))
    return parts


def require_units(split: GroundTruth) -> None:
    """Models in another unit than the poses would give figures that are wrong, and some of them too high."""
    first = split.images[0]
    if isinstance(first, PosedImage) and isinstance(first.sequence, BopSequence):
        require_plausible_units(first.sequence.reader())
