"""Ground truth with poses: runs, dumps and BOP datasets."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.messages import command
from ...datasets.bop.dataset import BopDataset, BopSequence
from ...datasets.bop.gt_info import Rows
from ...datasets.bop.test_targets import LEAST_VISIBLE, LOCALIZATION, MULTIVIEW
from ...datasets.dataset import Dataset, ImageSequence
from ...datasets.dump.dataset import DumpSequence
from ...datasets.dump.reader import frame_number
from ...datasets.image import Image, Instance, with_rendered_masks
from ...datasets.splits import split_role
from ...io.files import read_json
from ...io.records import convert
from ...labelling.options import MaskOptions
from .ground_truth import GroundTruth, LabelledImage, Labels, Table, Targets, Wanted, blank_instances

_RESTORE = "Restore it, or download it again"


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
        image = self.sequence.image(self.image_id)
        has_masks = True
        rows = None
        if isinstance(self.sequence, BopSequence):
            scene = self.sequence.reader().scene
            has_masks = bool(scene.visible_masks.names and scene.full_masks.names)
            rows = self._stored_rows(self.sequence, len(image.instances))
            if has_masks and (wanted.boxes or wanted.masks or rows is None):
                image = self.sequence.reader().image(self.image_id)  # refuses masks that do not line up
            elif rows is None:
                image = with_rendered_masks(image, MaskOptions())
                has_masks = True
        image = image.without_distractors()
        table = blank_instances(len(image.instances))
        for row, instance in zip(table, image.instances, strict=True):
            _describe_pose(row, instance, wanted)
        if rows is None:
            table["visible_px"] = [instance.mask_visib.count for instance in image.instances]
            table["visib_fract"] = [instance.visib_fract for instance in image.instances]
        else:
            _describe_by_rows(table, rows, wanted)
        if has_masks and (wanted.boxes or rows is None):
            _box_the_masks(table, image, wanted)
        table["is_ignored"] = table["visib_fract"] < LEAST_VISIBLE

        masks = None
        if wanted.masks and has_masks:
            runs = [instance.mask_visib.run_lengths(*image.size) for instance in image.instances]
            masks = [{"counts": counts, "size": image.size[::-1]} for counts in runs]
        return Labels(image.size, image.rgb_file, table, masks, image)

    def _stored_rows(self, sequence: BopSequence, poses: int) -> list[dict[str, Any]] | None:
        if not sequence.stream.info_file.exists():
            return None
        info = sequence.reader().scene.info
        rows = info.rows(self.image_id) if self.image_id in info else []
        if len(rows) != poses or not all(isinstance(row.get("visib_fract"), int | float) for row in rows):
            cause = f"image {self.image_id}: its poses do not each have a row with a visib_fract"
            raise InputError(info.path, cause, command("check") + " says why")
        return rows


def _describe_pose(row: np.void, instance: Instance, wanted: Wanted) -> None:
    class_id = instance.obj_id if wanted.by_obj_id else instance.class_id
    row["class_id"] = -1 if class_id is None else class_id
    centre_m = instance.declared_box_m.centre if instance.declared_box_m else np.zeros(3)
    rotation = instance.camera_from_model[:3, :3]
    towards_camera_m = -rotation.T @ instance.camera_from_model[:3, 3] - centre_m
    row["distance_m"] = distance_m = np.linalg.norm(towards_camera_m)
    if distance_m:
        row["elevation_deg"] = np.degrees(np.arcsin(towards_camera_m[2] / distance_m))


def _describe_by_rows(table: Table, stored: list[dict[str, Any]], wanted: Wanted) -> None:
    rows = Rows.of(stored)
    edges = np.nan_to_num(rows.visible if wanted.boxes == "visible" else rows.whole)
    table["box"] = np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]])
    table["visible_px"] = rows.count_visible
    table["visib_fract"] = [row["visib_fract"] for row in stored]


def _box_the_masks(table: Table, image: Image, wanted: Wanted) -> None:
    """As in COCO files. Datasets differ by a pixel in how their rows measure a box."""
    for row, instance in zip(table, image.instances, strict=True):
        if row["visible_px"] != 0:
            box = (instance.mask_visib if wanted.boxes == "visible" else instance.mask).box
            row["box"] = (box.x0, box.y0, *box.shape[::-1])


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
        for one in convert(read_json(path), list[_Target], path, _RESTORE):
            targets.setdefault((one.scene_id, one.im_id), {})[one.obj_id] = one.inst_count
    return targets


class _View(msgspec.Struct):
    im_id: list[tuple[str, int]]


def _listed_sensor(path: Path) -> str | None:
    views = convert(read_json(path), list[_View], path, _RESTORE) if path.exists() else []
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
