"""The images that a report counts and shows, and their instances as columns of numbers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.camera import Box
from ...core.errors import InputError
from ...core.poses import METRES_PER, Bools, Floats, Ints
from ...datasets.bop.dataset import BopSequence, SceneSource
from ...datasets.bop.gt_info import Rows
from ...datasets.dataset import ImageSequence
from ...datasets.dump.dataset import DumpDataset
from ...datasets.options import ReadOptions
from ...datasets.reader import open_all_splits
from ..diagnose.scene_causes import sample_images
from ..findings import Finding

DISTRACTORS = -1
"""Stands for the class of the instances that have none."""
ABOUT_A_SCENE = {"depth-scale", "image-size", "pose-convention", "wrong-units"}
"""These findings name no image, as they hold for all of a scene's. One image is shown for them."""


class ImagePlace(NamedTuple):
    sequence: int
    """An index into `ReportedDataset.sequences`."""
    image_id: int


class InstanceStatistics(NamedTuple):
    """Instances, as one array for each property. A count is NaN where it is not known."""

    class_ids: Ints
    camera_from_model: Floats
    visible_px: Floats
    whole_px: Floats

    @property
    def visib_fract(self) -> Floats:
        return np.minimum(self.visible_px / np.maximum(self.whole_px, 1), 1)

    @staticmethod
    def joined(parts: Iterable["InstanceStatistics"]) -> "InstanceStatistics":
        return InstanceStatistics(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, is_wanted: Bools) -> "InstanceStatistics":
        return InstanceStatistics._make(column[is_wanted] for column in self)


def instance_statistics(sequence: ImageSequence, image_id: int, *, may_render: bool) -> InstanceStatistics:
    """A BOP image's come from its JSON. A dump stores no silhouettes, so its counts take rendering them."""
    if isinstance(sequence, BopSequence):
        return stored_statistics(sequence.reader(), image_id)
    instances = sequence.image(image_id).instances
    class_ids = [DISTRACTORS if one.class_id is None else one.class_id for one in instances]
    poses = np.reshape([one.camera_from_model for one in instances], (-1, 4, 4))
    counts = np.full((len(instances), 2), np.nan)
    with suppress(InputError):  # the verdict names it
        for index, one in enumerate(instances if may_render else ()):
            assert one.masks
            counts[index] = one.mask_visib.count, one.masks.silhouette_px(one.index)
    return InstanceStatistics(np.array(class_ids, dtype=int), poses, counts[:, 0], counts[:, 1])


def stored_statistics(reader: SceneSource, image_id: int) -> InstanceStatistics:
    poses = reader.scene.poses(image_id)
    rows = _rows(reader, image_id)
    poses_m = poses.scaled(METRES_PER[reader.pose_unit])
    return InstanceStatistics(np.array(poses.obj_ids, dtype=int), poses_m, rows.count_visible, rows.count_all)


def stored_boxes(sequence: ImageSequence, image_id: int, *, visible: bool) -> dict[int, Box]:
    """The boxes that scene_gt_info.json states, by instance."""
    if not isinstance(sequence, BopSequence):
        return {}
    rows = _rows(sequence.reader(), image_id)
    boxes = {}
    for index, edges in enumerate(rows.visible if visible else rows.whole):
        if np.isfinite(edges).all():
            left, top, right, bottom = map(int, edges)
            boxes[index] = Box(left, top, right + 1, bottom + 1)
    return boxes


def _rows(reader: SceneSource, image_id: int) -> Rows:
    """One for each pose. They are blank where the file's rows cannot be told apart by their place."""
    scene = reader.scene
    poses = len(scene.gt.rows(image_id))
    with suppress(InputError):
        if image_id in scene.info and len(rows := scene.info.rows(image_id)) == poses:
            return Rows.of(rows)
    return Rows.of([{}] * poses)


class ReportedDataset:
    """A BOP dataset, a dump or a run, however damaged.

    Attributes:
        counted: The sequences whose instances are counted. Of a run these are its BOP dataset's, which is
            what a model trains on, unless that lacks some of the dump's scenes.
        sequences: Those, and then a run's others, in which findings may lie.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.source = open_all_splits(path, options, lenient=True)
        self.bop = self.source.bop if isinstance(self.source, DumpDataset) else self.source
        parts = [self.source]
        if self.bop and self.bop is not self.source:
            is_whole = len(self.bop.sequences) >= len(self.source.sequences)
            parts = [self.bop, self.source] if is_whole else [self.source, self.bop]
        self.counts_a_dump = parts[0] is not self.bop
        self.counted: Sequence[ImageSequence] = parts[0].sequences
        self.sequences: list[ImageSequence] = [sequence for part in parts for sequence in part.sequences]
        self._numbers = {sequence: number for number, sequence in enumerate(self.sequences)}
        self.names = {}
        with suppress(InputError):
            self.names = parts[0].declared_classes

    def name_of(self, class_id: int) -> str:
        if class_id == DISTRACTORS:
            return "(distractors)"
        return self.names.get(class_id) or f"obj_{class_id:06d}"

    def place_of(self, found: Finding) -> ImagePlace | None:
        """The image that shows a finding, if there is one."""
        located = self.source.locate(found.path)
        if located is None:
            return None
        sequence, image_id = located
        if isinstance(sequence, BopSequence):
            image_id = found.image
            if image_id is None and found.code in ABOUT_A_SCENE:
                with suppress(InputError):
                    image_id = next(iter(sample_images(sequence.reader().scene)), None)
        return None if image_id is None else ImagePlace(self._numbers[sequence], image_id)
