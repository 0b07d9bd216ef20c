"""The BOP format. Each scene of the dump becomes one BOP scene."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import to_builtins

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.mask import Mask
from ..core.messages import command, flag
from ..core.poses import Floats
from ..datasets.bop.edit_history import read_runs
from ..datasets.bop.image_files import depth_png, fitting_depth_scale
from ..datasets.bop.layout import Stream, find_dataset
from ..datasets.bop.scene import DepthFile, Scene, camera_entry, gt_row, root_camera
from ..datasets.bop.writer import ImageEntries, MaskFolders, SceneWriter, write_labels, write_scene
from ..datasets.dataset import Dataset, spread
from ..datasets.dump.dataset import sensed_depth_m
from ..datasets.image import Image, Instance, render_masks
from ..io.files import content_sha256, file_sha256, json_bytes, read_bytes
from ..jobs.journal import Change
from ..jobs.pool import Pool
from ..labelling.masks import InstanceMasks
from ..sensors.depth_sensor import DepthSensor, find_depth_sensor
from ..verification.outline_check import strays_from_pose
from .base import Batch, ExportedImage, Exporting, FinishedExport, Format, PlacedScene, Summary
from .bop_models import write_models
from .dump_masks import DumpMasks
from .options import BopOptions

_DEEPEST_STEP = 65_535
_FINE_DEPTH_SCALE = 0.1
_IMAGES_SAMPLED = 32  # to see whether a depth sensor's range suits the dataset


class LabelledImage(NamedTuple):
    image: Image
    masks: list[InstanceMasks]
    """For each of its instances."""
    depth_m: Floats | None
    """As it is exported."""
    notes: list[str]


class DerivedImage(NamedTuple):
    image: Image
    """With the instances that have a BOP pose, dropped ones included."""
    entries: ImageEntries
    kept_masks: list[InstanceMasks]
    depth_png: bytes | None
    exported: ExportedImage


class BopFormat(Format):
    Options: ClassVar[type[BopOptions]] = BopOptions
    takes_several = True
    split_suffix = "_pbr"
    has_modal_boxes = False

    def __init__(self, options: BopOptions, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        self._models = dataset.models
        self._shifts_m: dict[int, Floats] = {}
        """By how much a model is moved in its own frame, by `obj_id`."""
        self._class_names = dataset.classes
        self.classes = options.kept_classes(dataset.classes)
        self._dataset_name = "groundtrace"
        self._depth_scale = _FINE_DEPTH_SCALE
        if dump := dataset.sources[0].dump:
            self._dataset_name = dump.capture.recipe or self._dataset_name
            self._depth_scale = float(dump.capture.bop.get("depth_scale", _FINE_DEPTH_SCALE))
        self._depth_sensor = None
        if options.depth_sensor is not None:
            self._depth_sensor = find_depth_sensor(str(options.depth_sensor))
            if not all(self._dumps):
                cause = "it needs a dump's exact depth, and that of a BOP dataset may be a sensor's already"
                raise InputError(flag("depth-sensor"), cause, "Leave it out, or export from the run")
            self._require_in_range(dataset, self._depth_sensor)

    def _require_in_range(self, dataset: Dataset, sensor: DepthSensor) -> None:
        """Refuses a sensor that would measure nothing of most instances of some class."""
        distances_m: dict[int, list[float]] = {}
        for image in spread(dataset, _IMAGES_SAMPLED):
            assert image.depth_m is not None
            for instance in image.instances:
                if instance.class_id in self.classes and (mask := instance.mask_visib).count:
                    seen_m = image.depth_m[mask.box.within(image.camera.image)][mask.pixels]
                    distances_m.setdefault(instance.class_id, []).append(float(np.median(seen_m)))
        for class_id, of_class_m in distances_m.items():
            in_range = sum(sensor.near_m <= distance_m <= sensor.far_m for distance_m in of_class_m)
            if in_range < len(of_class_m) / 2:
                name = self.classes[class_id]
                cause = (
                    f"the sensor measures from {sensor.near_m:g} to {sensor.far_m:g} m, and most instances of"
                    f" {name} lie outside that, at {min(of_class_m):.2f} to {max(of_class_m):.2f} m"
                )
                remedy = "Choose a sensor for that distance, or generate in this one's range with " + flag(
                    "distance"
                )
                raise InputError(flag("depth-sensor"), cause, remedy)

    def source_sha256(self, batch: Batch) -> str:
        source = super().source_sha256(batch)
        if self._depth_sensor is None:
            return source
        return content_sha256([source, to_builtins(self._depth_sensor)])

    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        return [Batch(f"{split}/{scene.name}", scene, split) for scene, split in scenes]

    def was_edited_on_purpose(self, batch: Batch, root: Path) -> bool:
        if not any((root / batch.name).glob("scene_gt*.json")):
            return False
        streams = find_dataset(root / batch.name).streams
        runs = (run for stream in streams for run in read_runs(replace(stream, root=root)))
        return any(run["command"] != "export" for run in runs)

    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        """Each sensor's files are opened when its first image arrives."""
        writers: dict[str, SceneWriter] = {}
        folders: dict[str, dict[str, Path]] = {}
        renderer = ""
        with ExitStack() as files:

            def task(image: Image) -> tuple[Image, Stream, dict[str, Path]]:
                stream = Stream(change.root, change.root / batch.name, image.sensor)
                if image.sensor not in writers:
                    writers[image.sensor] = files.enter_context(self._open_scene(stream, change))
                    folders[image.sensor] = self.image_folders(stream, change)
                return image, stream, folders[image.sensor]

            for sensor, entries, exported in pool.map(self._write_image, map(task, batch)):
                writers[sensor].add(entries)
                renderer = entries.renderer
                yield exported
        for writer in writers.values():
            writer.log("export", **self.options.labelling(), renderer=renderer, dropped=writer.drops)

    @contextmanager
    def _open_scene(self, stream: Stream, change: Change) -> Iterator[SceneWriter]:
        with write_scene(
            Scene(stream),
            change,
            "replace",
            anew=True,
            with_modal=self.has_modal_boxes,
            dataset_name=self._dataset_name,
        ) as writer:
            for obj_id, model in self._models.items():
                writer.declare(obj_id, model.info.get("name"))
            yield writer

    def image_folders(self, stream: Stream, change: Change) -> dict[str, Path]:
        """Where the workers write one sensor's files, by kind."""
        suffix = f"_{stream.sensor}" if stream.sensor else ""
        kinds = ("rgb", "depth", "mask", "mask_visib")
        return {kind: change.staging_dir(stream.folder / f"{kind}{suffix}") for kind in kinds}

    def _write_image(
        self, task: tuple[Image, Stream, dict[str, Path]]
    ) -> tuple[str, ImageEntries, ExportedImage]:
        image, stream, folders = task
        derived = self.derive(image, MaskFolders(folders["mask"], folders["mask_visib"]))
        stem = f"{image.image_id:06d}"
        suffix, content = self.encode_color(image, stream.split)
        (folders["rgb"] / f"{stem}{suffix}").write_bytes(content)
        if derived.depth_png is not None:
            (folders["depth"] / f"{stem}.png").write_bytes(derived.depth_png)
        derived.entries.file_name = f"{folders['rgb'].name}/{stem}{suffix}"
        self.write_channels(derived, folders)
        derived.exported.link["label"] = stream.label
        return image.sensor, derived.entries, derived.exported

    def encode_color(self, image: Image, split: str) -> tuple[str, bytes]:
        """The suffix and the content of the image's file."""
        return ".png", read_bytes(image.require_rgb_file())

    def write_channels(self, derived: DerivedImage, folders: dict[str, Path]) -> None:
        """Lets a variant of this format add files of its own."""

    def exported_camera(self, camera: Camera) -> Camera:
        return camera

    def exported_pose(self, instance: Instance) -> Floats:
        """`camera_from_model`, for the model as it is exported."""
        return instance.camera_from_model

    def label(self, image: Image, depth_m: Floats | None) -> LabelledImage:
        """The image's masks. They come from its own depth, and `depth_m` may be a sensor's."""
        has_recorded_masks = image.has_identity and not image.is_corrected and self.options.profile == "exact"
        if not has_recorded_masks or self.options.drop != "invisible":
            return LabelledImage(image, render_masks(image, self.options), depth_m, [])
        # Plain `bop` is the export that makes a run's labels, and the one that regenerates them.
        run_labels = None if self.options == BopOptions() else self.dump_of(image).bop_folder
        source = DumpMasks(image, run_labels, self._export_id)
        masks = [source.of(instance.index) for instance in image.instances]
        return LabelledImage(image, masks, depth_m, list(source.notes))

    def derive(self, source: Image, folders: MaskFolders | None) -> DerivedImage:
        """All that BOP says of one image. With `folders`, it also writes the masks."""
        if source.has_identity:  # a BOP dataset was checked as a whole, and need not have masks
            source.require_intact()
        source = source.without_distractors()
        depth_m = source.depth_m
        if self._depth_sensor:
            depth_m = sensed_depth_m(self.dump_of(source), source, self._depth_sensor)
        image, masks, depth_m, notes = self.label(source, depth_m)
        by_instance = dict(zip(image.instances, masks, strict=True))
        notes += self._notes_on(by_instance, depth_m)

        image = image.with_instances(instance for instance in by_instance if not instance.deforming)
        masks = [_with_valid_count(by_instance[instance], depth_m) for instance in image.instances]
        entries = write_labels(image, masks, self.options, folders, self._filtered(image, masks))
        entries.pose_rows = [gt_row(one.obj_id or 0, self.exported_pose(one)) for one in image.instances]
        depth_scale = self._depth_scale_of(source, depth_m, notes)
        entries.camera = camera_entry(image.camera, depth_scale, image.camera_from_world)

        kept = [image.instances[place] for place in entries.kept]
        labelled = [*kept, *(instance for instance in by_instance if instance.deforming)]
        class_ids = {one.class_id or 0 for one in labelled if by_instance[one].visible.count}
        removed = Counter(entries.dropped.values())
        summary = Summary(1, len(kept), removed, entries.renderer, notes, class_ids=class_ids)
        name = "_".join(filter(None, [image.scene, f"{image.image_id:06d}", image.sensor]))
        exported = ExportedImage(name, _link(image, kept), summary)
        encoded_depth = None if depth_m is None else depth_png(depth_m, depth_scale)
        return DerivedImage(image, entries, [masks[place] for place in entries.kept], encoded_depth, exported)

    def _notes_on(self, by_instance: dict[Instance, InstanceMasks], depth_m: Floats | None) -> list[str]:
        notes = []
        for instance, masks in by_instance.items():
            name = self._class_names[instance.class_id or 0]
            if instance.deforming:
                notes.append(f"{name} deforms, so it has no BOP pose and is left out")
            elif strays_from_pose(masks):
                notes.append(
                    f"Pixels of {name} lie beside its posed mesh; " + command("check") + " lists them"
                )
            if self._depth_sensor and masks.visible.count and not _measured_px(masks.visible, depth_m):
                notes.append("The depth sensor measures no pixel of some instances; see their px_count_valid")
        return notes

    def _depth_scale_of(self, source: Image, depth_m: Floats | None, notes: list[str]) -> float:
        preferred = source.depth.scale_mm if isinstance(source.depth, DepthFile) else self._depth_scale
        if depth_m is None:
            return preferred
        farthest_m = float(depth_m.max())
        if isinstance(source.depth, DepthFile):
            farthest_m -= preferred / 1000  # one step, so that rounding never pushes it past its own scale
        depth_scale = fitting_depth_scale(farthest_m, preferred)
        if depth_scale != preferred:
            notes.append(
                f"Some images reach beyond {preferred * _DEEPEST_STEP / 1000:g} m, so their depth_scale in"
                f" scene_camera.json is coarser than camera.json's {preferred:g}"
            )
        return depth_scale

    def _filtered(self, image: Image, masks: list[InstanceMasks]) -> dict[int, str]:
        reasons = {}
        for place, (instance, of_instance) in enumerate(zip(image.instances, masks, strict=True)):
            pixels = of_instance.visible.count
            visib_fract = pixels / max(of_instance.canvas_count, 1)
            if reason := self.options.filter_reason(instance.class_id in self.classes, pixels, visib_fract):
                reasons[place] = reason
        return reasons

    def finish(self, export: FinishedExport) -> None:
        """Writes the files that all scenes share, unless they are there."""
        models = [[file_sha256(model.file), model.info] for model in self._models.values() if model.file]
        source = content_sha256(models)
        if not export.output.finished("models", source):
            with export.index("models", source) as change:
                self.write_shared_files(export.dataset, change)

    def write_shared_files(self, dataset: Dataset, change: Change) -> None:
        """The models in millimetres, models_info.json and the camera files."""
        write_models(self._models.values(), self._shifts_m, change.stage(change.root / "models"))
        cameras = {sensor: self.exported_camera(camera) for sensor, camera in self._cameras(dataset).items()}
        for name, content in camera_files(cameras, dict.fromkeys(cameras, self._depth_scale)).items():
            change.write(change.root / name, json_bytes(content))

    def _cameras(self, dataset: Dataset) -> dict[str, Camera]:
        """By sensor. A run writes them before it has a whole scene."""
        dump = dataset.dump
        if dump is None:
            return {image.sensor: image.camera for image in dataset.scenes[0]}
        wanted = {name.lower() for name in self.options.selection.sensors}
        rig = [sensor for sensor in dump.capture.rig if sensor.name.lower() in wanted or not wanted]
        if rig:
            return {sensor.name: sensor.camera for sensor in rig}
        return {"": dump.frame(dump.frame_ids()[0]).camera.intrinsics}


def camera_files(cameras: dict[str, Camera], depth_scales: dict[str, float]) -> dict[str, Any]:
    """camera.json, which is the first sensor's, and a file for each sensor that has a name."""
    files: dict[str, Any] = {}
    for sensor, camera in cameras.items():
        content = root_camera(camera, depth_scales[sensor])
        files.setdefault("camera.json", content)
        if sensor:
            files[f"camera_{sensor}.json"] = content
    return files


def _measured_px(mask: Mask, depth_m: Floats | None) -> int:
    if depth_m is None:
        return mask.count
    x0, y0, x1, y1 = mask.box
    return int(np.count_nonzero(depth_m[y0:y1, x0:x1][mask.pixels]))


def _with_valid_count(masks: InstanceMasks, depth_m: Floats | None) -> InstanceMasks:
    """BOP's `px_count_valid` counts the pixels of the full mask at which the written depth has a value."""
    return replace(masks, valid_count=_measured_px(masks.full, depth_m))


def _link(image: Image, kept: list[Instance]) -> dict[str, Any]:
    link = image.provenance | {"number": image.number, "scene_id": int(image.scene), "im_id": image.image_id}
    if "im_id" in image.provenance:
        link["source_im_id"] = image.provenance["im_id"]
    return link | {"indices": [instance.index for instance in kept]}
