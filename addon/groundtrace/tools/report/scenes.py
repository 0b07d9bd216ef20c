"""A dataset's scenes as the report reads them.

`open_dataset` refuses a dataset with one damaged scene, and masks that do not line up with their poses.
A report has to show just those, so it opens each scene by itself, and takes its labels as they are.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ...core.camera import Box
from ...core.errors import InputError
from ...core.mask import EMPTY, Mask
from ...core.poses import METRES_PER, Bools, Floats, Ints
from ...datasets.bop.dataset import SceneSource, Source
from ...datasets.bop.gt_info import Rows
from ...datasets.bop.layout import Stream, find_dataset
from ...datasets.bop.scene import Scene
from ...datasets.dump.dataset import DumpScene, selected_scenes, selected_sensors
from ...datasets.dump.reader import Dump, find_dump, open_dump
from ...datasets.image import Image
from ...datasets.options import ReadOptions, Selection
from ...io.images import read_channel
from ..check.bop import MARGIN_PX, relative
from ..diagnose.causes import find_cause, sample_of
from ..diagnose.reconcile import UnsettledError
from ..diagnose.scene_scan import SceneScan
from ..findings import Finding

DISTRACTORS = -1
"""Stands for the class of the instances that have none."""
ABOUT_A_SCENE = {"depth-scale", "image-size", "pose-convention", "wrong-units"}
"""These findings name no image, as they hold for all of a scene's. One image is shown for them."""


class ImagePlace(NamedTuple):
    scene: int
    """An index into `ReportedDataset.scenes`."""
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


class ReportScene(ABC):
    """It keeps the files that it has read, so work on `fresh()`. Its methods raise InputError on damage."""

    @abstractmethod
    def fresh(self) -> "ReportScene": ...

    @abstractmethod
    def image_ids(self) -> list[int]: ...

    @abstractmethod
    def caption(self, image_id: int) -> str: ...

    @abstractmethod
    def image(self, image_id: int) -> Image: ...

    @abstractmethod
    def instance_statistics(self, image_id: int, *, may_draw: bool) -> InstanceStatistics: ...

    def has_masks(self) -> bool:
        return True

    def row_boxes(self, image_id: int, *, visible: bool) -> dict[int, Box]:
        """The boxes that scene_gt_info.json states, by instance."""
        return {}

    def flagged(self, found: Finding) -> list[int]:
        """The instances at fault, for a finding that names a whole image."""
        return []

    def named_mask(self, found: Finding, *, odd_values_only: bool = False) -> Mask:
        """The pixels of the mask file that a finding names."""
        return EMPTY

    def example(self) -> int | None:
        """The image to show for a fault that runs through the scene."""
        return None

    def corrected(self, image_id: int) -> Image | None:
        """The image with that fault undone. None if the fault is not known, or undoing it moves no model."""
        return None


@dataclass(frozen=True)
class BopReportScene(ReportScene):
    source: Source
    stream: Stream

    def fresh(self) -> "BopReportScene":
        return BopReportScene(self.source, self.stream)

    @cached_property
    def _reader(self) -> SceneSource:
        return self.source.for_scene(Scene(self.stream))

    @cached_property
    def _survey(self) -> SceneScan:
        return SceneScan(self._reader, MARGIN_PX)

    @cached_property
    def _info_is_readable(self) -> bool:
        with suppress(InputError):
            return bool(len(self._reader.scene.info))
        return False

    def image_ids(self) -> list[int]:
        return list(self._reader.scene.gt)

    def caption(self, image_id: int) -> str:
        return f"{self.stream.label}, image {image_id}"

    def image(self, image_id: int) -> Image:
        if image_id not in self._reader.scene.gt:
            raise InputError(self.stream.gt_file, f"image {image_id} has no entry", "Restore that entry")
        return self._reader.image(image_id, lenient=True)

    def has_masks(self) -> bool:
        return bool(self._reader.scene.visible_masks.names)

    def _rows(self, image_id: int) -> Rows:
        """One for each pose. They are blank where the file's rows cannot be told apart by their place."""
        scene = self._reader.scene
        poses = len(scene.gt.rows(image_id))
        if self._info_is_readable and image_id in scene.info:
            with suppress(InputError):
                if len(rows := scene.info.rows(image_id)) == poses:
                    return Rows.of(rows)
        return Rows.of([{}] * poses)

    def instance_statistics(self, image_id: int, *, may_draw: bool) -> InstanceStatistics:
        """From the JSON alone: opening every mask of a large dataset would take hours."""
        poses = self._reader.scene.poses(image_id)
        poses_m = poses.scaled(METRES_PER[self._reader.pose_unit])
        rows = self._rows(image_id)
        return InstanceStatistics(
            np.array(poses.obj_ids, dtype=int), poses_m, rows.count_visible, rows.count_all
        )

    def row_boxes(self, image_id: int, *, visible: bool) -> dict[int, Box]:
        rows = self._rows(image_id)
        boxes = {}
        for index, edges in enumerate(rows.visible if visible else rows.whole):
            if np.isfinite(edges).all():
                left, top, right, bottom = map(int, edges)
                boxes[index] = Box(left, top, right + 1, bottom + 1)
        return boxes

    def flagged(self, found: Finding) -> list[int]:
        assert found.image is not None
        try:
            reading = self._survey.read(self._survey.json_check(found.image))
        except UnsettledError:
            return []
        if found.code == "stale-coco":
            return [
                pose for pose in reading.poses if reading.is_seen(pose) and pose not in reading.annotation
            ]
        # One lost row moves all later ones, and those are not at fault.
        lists = [labels for labels in (reading.row, reading.full, reading.visible) if labels]
        lacking = [pose for pose in reading.poses if any(pose not in labels for labels in lists)]
        return lacking or [pose for pose in reading.poses if any(labels[pose] != pose for labels in lists)]

    def named_mask(self, found: Finding, *, odd_values_only: bool = False) -> Mask:
        values = read_channel(self.stream.folder.joinpath(*PurePosixPath(found.path).parts[-2:]))
        pixels = values > 0
        if odd_values_only:
            pixels &= values != 255
        return Mask.of(pixels)

    def example(self) -> int | None:
        return next(iter(sample_of(self._reader.scene)), None)

    def corrected(self, image_id: int) -> Image | None:
        cause = find_cause(self._reader, [image_id])
        if cause is None or cause.code == "depth-scale":
            return None
        image = self.image(image_id)
        instances = []
        for instance in image.instances:
            (obj_id,) = cause.correction.ids([instance.obj_id or 0])
            (pose,) = cause.correction.poses(instance.camera_from_model[None])
            instances.append(replace(instance, model=self._reader.mesh_file(obj_id), camera_from_model=pose))
        return replace(image, camera=cause.correction.camera(image.camera), instances=tuple(instances))


@dataclass(frozen=True)
class DumpReportScene(ReportScene):
    """An image's id is its place among the scene's frames."""

    scene: DumpScene

    def fresh(self) -> "DumpReportScene":
        return self

    def image_ids(self) -> list[int]:
        return list(range(len(self.scene)))

    def caption(self, image_id: int) -> str:
        return f"scene {self.scene.number}, {self.scene.frame_ids[image_id]}"

    def image(self, image_id: int) -> Image:
        return self.scene.image(image_id)

    def instance_statistics(self, image_id: int, *, may_draw: bool) -> InstanceStatistics:
        """A dump does not store the area of silhouettes, so counting pixels takes drawing them."""
        instances = self.image(image_id).instances
        class_ids = [DISTRACTORS if one.class_id is None else one.class_id for one in instances]
        poses = np.reshape([one.camera_from_model for one in instances], (-1, 4, 4))
        counts = np.full((len(instances), 2), np.nan)
        with suppress(InputError):  # the verdict names it
            for index, one in enumerate(instances if may_draw else ()):
                assert one.masks
                counts[index] = one.mask_visib.count, one.masks.silhouette_px(one.index)
        return InstanceStatistics(np.array(class_ids, dtype=int), poses, counts[:, 0], counts[:, 1])


class ReportedDataset:
    """A BOP dataset, a dump, or a run, whose BOP scenes are then opened only to show their findings.

    Attributes:
        scenes: All scenes. The first `counted` of them hold each image once.
        names: The classes that the dataset declares, by id.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.scenes: list[ReportScene] = []
        self.names: dict[int, str] = {}
        self.dump: Dump | None = None
        self._scene_of_file: dict[str, int] = {}
        self._place_of_frame: dict[str, ImagePlace] = {}
        if dump_root := find_dump(path):
            self._add_dump(open_dump(dump_root), options.selection)
            self.counted = len(self.scenes)
            with suppress(InputError):  # it is no run, or has no labels yet
                self._add_bop(path / "bop", "bop/", options)
        else:
            self.names = self._add_bop(path, "", options)
            self.counted = len(self.scenes)

    def _add_dump(self, dump: Dump, selection: Selection) -> None:
        self.dump = dump
        self.names = {known.id: known.name for known in dump.capture.classes}
        try:
            sensors = selection.sensors if dump.capture.rig else ()
            scenes = selected_sensors(dump, selected_scenes(dump, selection.scenes), sensors)
        except InputError:  # a damaged frame hides which scene it is of
            scenes = {0: dump.frame_ids()}
        for number, frame_ids in scenes.items():
            for image_id, frame_id in enumerate(frame_ids):
                self._place_of_frame[frame_id] = ImagePlace(len(self.scenes), image_id)
            self.scenes.append(DumpReportScene(DumpScene(dump, number, frame_ids)))

    def _add_bop(self, path: Path, prefix: str, options: ReadOptions) -> dict[int, str]:
        """Returns the classes' names. `prefix` starts the paths in its findings."""
        layout = find_dataset(path)
        source = Source.of(options, layout.root)
        for stream in layout.select(options.selection):
            if not stream.gt_file.exists():
                continue
            files = [stream.gt_file, stream.info_file, stream.camera_file, stream.coco_file]
            files += [stream.image_folder, stream.depth_folder, stream.mask_folder, stream.visible_folder]
            for file in files:
                self._scene_of_file[prefix + relative(file, layout.root)] = len(self.scenes)
            self.scenes.append(BopReportScene(source, stream))
        info = source.models.info
        return {i: str(info.get(i, {}).get("name", unnamed(i))) for i in {*info, *source.models.files}}

    def name_of(self, class_id: int) -> str:
        return self.names.get(class_id) or unnamed(class_id)

    def place_of(self, found: Finding) -> ImagePlace | None:
        """The image that shows a finding, if there is one."""
        if frame := found.image is None and re.search(r"plugin_\d+", found.path):
            return self._place_of_frame.get(frame[0])
        folder = found.path.rpartition("/")[0]
        scene = self._scene_of_file.get(found.path, self._scene_of_file.get(folder))
        if scene is None:
            return None
        image_id = found.image
        if image_id is None and found.code in ABOUT_A_SCENE:
            with suppress(InputError):
                image_id = self.scenes[scene].fresh().example()
        return None if image_id is None else ImagePlace(scene, image_id)


def unnamed(class_id: int) -> str:
    return "(distractors)" if class_id == DISTRACTORS else f"obj_{class_id:06d}"
