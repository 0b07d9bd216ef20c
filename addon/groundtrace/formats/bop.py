"""The BOP format. Each scene of the dump becomes one BOP scene."""

from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec import to_builtins

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.messages import command, flag
from ..core.poses import Floats
from ..datasets.bop.image_files import depth_png, fitting_depth_scale
from ..datasets.bop.layout import Stream, find_dataset
from ..datasets.bop.scene import DepthFile, Scene, camera_entry, gt_row, root_camera
from ..datasets.bop.scene_log import read_runs
from ..datasets.bop.writer import ImageEntries, MaskFolders, SceneWriter, write_labels, write_scene
from ..datasets.dataset import Dataset
from ..datasets.dump.dataset import DumpDataset, sensed_depth_m
from ..datasets.image import Image, Instance, render_masks, strays_from_pose
from ..io.files import content_sha256, json_bytes, read_bytes
from ..jobs.journal import Change
from ..jobs.pool import Pool
from ..labelling.masks import InstanceMasks
from ..sensors.depth_sensor import find_depth_sensor
from .base import Batch, ExportedImage, Exporting, FinishedExport, Format, PlacedScene, Summary
from .bop_models import write_models
from .options import BopOptions

_DEEPEST_STEP = 65_535
_FINE_DEPTH_SCALE = 0.1
_LEAST_SENSED_SHARE = 0.5  # with less of the surfaces measured, the sensor is hardly the one for this scene


class DerivedImage(NamedTuple):
    image: Image
    """With the instances that have a BOP pose, dropped ones included."""
    entries: ImageEntries
    kept_masks: list[InstanceMasks]
    depth_png: bytes | None
    exported: ExportedImage


class BopFormat(Format):
    Options: ClassVar[type[BopOptions]] = BopOptions
    split_suffix = "_pbr"
    has_modal_boxes = False

    def __init__(self, options: BopOptions, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        self._models = dataset.models
        self._class_names = dataset.classes
        self._kept_classes = options.kept_classes(dataset.classes)
        self._dataset_name = "groundtrace"
        self._depth_scale = _FINE_DEPTH_SCALE
        if isinstance(dataset, DumpDataset):
            self._dump = dataset.dump
            self._dataset_name = dataset.dump.capture.recipe or self._dataset_name
            self._depth_scale = float(dataset.dump.capture.bop.get("depth_scale", _FINE_DEPTH_SCALE))
        self._depth_sensor = None
        if options.depth_sensor is not None:
            self._depth_sensor = find_depth_sensor(str(options.depth_sensor))
            if not isinstance(dataset, DumpDataset):
                cause = "it needs a dump's exact depth, and that of a BOP dataset may be a sensor's already"
                raise InputError(flag("depth-sensor"), cause, "Leave it out, or export from the run")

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
        suffix, content = self.encode_color(image)
        (folders["rgb"] / f"{stem}{suffix}").write_bytes(content)
        if derived.depth_png is not None:
            (folders["depth"] / f"{stem}.png").write_bytes(derived.depth_png)
        derived.entries.file_name = f"{folders['rgb'].name}/{stem}{suffix}"
        self.complete_entries(derived.image, derived.entries, folders)
        derived.exported.link["label"] = stream.label
        return image.sensor, derived.entries, derived.exported

    def encode_color(self, image: Image) -> tuple[str, bytes]:
        """The suffix and the content of the image's file."""
        return ".png", read_bytes(image.require_rgb_file())

    def complete_entries(self, image: Image, entries: ImageEntries, folders: dict[str, Path]) -> None:
        """Lets a variant of this format change an image's entries, and add files of its own."""

    def masks_of(self, image: Image) -> list[InstanceMasks]:
        return render_masks(image, self.options)

    def derive(self, image: Image, folders: MaskFolders | None) -> DerivedImage:
        """All that BOP says of one image. With `folders`, it also writes the masks."""
        if image.has_identity:  # a BOP dataset was checked as a whole, and need not have masks
            image.require_intact()
        image = image.without_distractors()
        drawn = dict(zip(image.instances, self.masks_of(image), strict=True))
        notes = self._notes_on(drawn)
        image = image.with_instances(instance for instance in drawn if not instance.deforming)
        rigid_masks = [drawn[instance] for instance in image.instances]
        entries = write_labels(image, rigid_masks, self.options, folders, self._filtered(image, rigid_masks))
        entries.pose_rows = [gt_row(one.obj_id or 0, one.camera_from_model) for one in image.instances]

        depth_scale, encoded_depth = self._encode_depth(image, notes)
        entries.camera = camera_entry(image.camera, depth_scale, image.camera_from_world)

        link = image.provenance | {
            "number": image.number,
            "scene_id": int(image.scene),
            "im_id": image.image_id,
        }
        if "im_id" in image.provenance:
            link["source_im_id"] = image.provenance["im_id"]
        link["indices"] = [image.instances[place].index for place in entries.kept]
        name = "_".join(filter(None, [image.scene, f"{image.image_id:06d}", image.sensor]))
        summary = Summary(1, len(entries.kept), Tally(entries.dropped.values()), entries.renderer, notes)
        kept_masks = [rigid_masks[place] for place in entries.kept]
        return DerivedImage(image, entries, kept_masks, encoded_depth, ExportedImage(name, link, summary))

    def _notes_on(self, drawn: dict[Instance, InstanceMasks]) -> list[str]:
        notes = []
        for instance, masks in drawn.items():
            name = self._class_names[instance.class_id or 0]
            if instance.deforming:
                notes.append(f"{name} deforms, so it has no BOP pose and is left out")
            elif strays_from_pose(masks):
                notes.append(
                    f"Pixels of {name} lie beside its posed mesh; " + command("check") + " lists them"
                )
        return notes

    def _encode_depth(self, image: Image, notes: list[str]) -> tuple[float, bytes | None]:
        """The image's depth_scale, and its PNG if it has a depth."""
        preferred = image.depth.scale_mm if isinstance(image.depth, DepthFile) else self._depth_scale
        if image.depth_m is None:
            return preferred, None
        depth_m = self._sensed_m(image, image.depth_m, notes)
        farthest_m = float(depth_m.max())
        if isinstance(image.depth, DepthFile):
            farthest_m -= preferred / 1000  # one step, so that rounding never pushes it past its own scale
        depth_scale = fitting_depth_scale(farthest_m, preferred)
        if depth_scale != preferred:
            notes.append(
                f"Some images reach beyond {preferred * _DEEPEST_STEP / 1000:g} m, so their depth_scale in"
                f" scene_camera.json is coarser than camera.json's {preferred:g}"
            )
        return depth_scale, depth_png(depth_m, depth_scale)

    def _sensed_m(self, image: Image, exact_m: Floats, notes: list[str]) -> Floats:
        """The depth that is written. The labels come from the exact one."""
        sensor = self._depth_sensor
        if sensor is None:
            return exact_m
        depth_m = sensed_depth_m(self._dump, image, sensor)
        if np.count_nonzero(depth_m) < _LEAST_SENSED_SHARE * np.count_nonzero(exact_m):
            reach = f"{sensor.near_m:g} to {sensor.far_m:g} m"
            notes.append(f"The depth sensor measures less than half of some images; its range is {reach}")
        return depth_m

    def _filtered(self, image: Image, drawn: list[InstanceMasks]) -> dict[int, str]:
        reasons = {}
        for place, (instance, masks) in enumerate(zip(image.instances, drawn, strict=True)):
            pixels = masks.visible.count
            is_kept_class = instance.class_id in self._kept_classes
            if reason := self.options.filter_reason(
                is_kept_class, pixels, pixels / max(masks.canvas_count, 1)
            ):
                reasons[place] = reason
        return reasons

    def finish(self, export: FinishedExport) -> None:
        """Writes the models in millimetres, models_info.json and camera.json."""
        source = content_sha256(["as text", *(model.files_sha256 for model in self._dump.capture.models)])
        if export.output.finished("models", source):
            return
        with export.index("models", source) as change:
            write_models(self._models.values(), {}, change.stage(change.root / "models"))
            for name, camera in self._cameras().items():
                change.write(change.root / name, json_bytes(root_camera(camera, self._depth_scale)))

    def _cameras(self) -> dict[str, Camera]:
        """camera.json, which is the first sensor's, and a file for each exported sensor of a rig."""
        wanted = {name.lower() for name in self.options.selection.sensors}
        rig = [sensor for sensor in self._dump.capture.rig if sensor.name.lower() in wanted or not wanted]
        if not rig:
            return {"camera.json": self._dump.frame(self._dump.frame_ids()[0]).camera.intrinsics}
        return {"camera.json": rig[0].camera} | {
            f"camera_{sensor.name}.json": sensor.camera for sensor in rig
        }
