"""BOP as the challenge lays it out, so that trainers and bop_toolkit's evaluation take it as it is."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.mesh import has_far_origin
from ..core.messages import count, flag
from ..core.poses import Floats, pose
from ..datasets.bop import test_targets
from ..datasets.bop.image_files import MaskFiles
from ..datasets.bop.layout import Stream, find_dataset
from ..datasets.bop.scene import Scene, gt_row, root_camera
from ..datasets.bop.writer import ImageEntries
from ..datasets.dataset import Dataset, DatasetScene
from ..datasets.dump.dataset import DumpDataset
from ..datasets.image import Image, InstanceSurface, render_masks, whole_surfaces
from ..io.files import content_sha256, file_sha256, json_bytes, read_bytes
from ..io.images import encode_jpeg
from ..jobs.journal import Change
from ..labelling.masks import InstanceMasks
from .base import Batch, FinishedExport, PlacedScene
from .bop import BopFormat
from .bop_models import portable_pickle, write_models
from .options import ChallengeOptions

VIEWS_IN_A_CHUNK = 1000
_JPEG_QUALITY = 95


class _SourceView(NamedTuple):
    scene: DatasetScene
    places: list[int]


class Chunk(DatasetScene):
    """A scene whose images come from other scenes, and are numbered anew. A view's sensors share its id."""

    def __init__(self, number: int, views: list[_SourceView]) -> None:
        self._views = views
        self.name = f"{number:06d}"
        self.number = number

    def __len__(self) -> int:
        return sum(len(view.places) for view in self._views)

    def __iter__(self) -> Iterator[Image]:
        for scene, views in groupby(enumerate(self._views), key=lambda numbered: numbered[1].scene):
            opened = copy(scene)  # what it reads is let go of with the copy
            for image_id, view in views:
                for place in view.places:
                    yield replace(opened.image(place), scene=self.name, image_id=image_id)

    def image(self, place: int) -> Image:
        return list(self)[place]

    def sha256(self) -> str:
        parts = groupby(self._views, key=lambda view: view.scene)
        return content_sha256([[scene.sha256(), [view.places for view in views]] for scene, views in parts])


def chunks_by_split(scenes: Sequence[PlacedScene], size: int) -> Iterator[tuple[str, Chunk]]:
    views_by_split: dict[str, list[_SourceView]] = {}
    for scene, split in scenes:
        views_by_split.setdefault(split, []).extend(_SourceView(scene, places) for places in scene.views())
    for split, views in views_by_split.items():
        for number, start in enumerate(range(0, len(views), size)):
            yield split, Chunk(number, views[start : start + size])


class BopChallengeFormat(BopFormat):
    Options = ChallengeOptions
    takes_bop = True
    takes_several = True
    has_modal_boxes = True

    def __init__(self, options: ChallengeOptions, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        self._sensors = dataset.dump.capture.sensors if isinstance(dataset, DumpDataset) else []
        self._shifts_m: dict[int, Floats] = {}
        """Moves each model whose origin is far away onto it, as BOP's metrics fail on such a model."""
        for model in self._models.values():
            if model.file is None:
                cause = f"there is no mesh for object {model.obj_id}, and the evaluation needs one"
                raise InputError(model.info_file.parent, cause, f"Add obj_{model.obj_id:06d}.ply")
            mesh_m = model.read_m()
            if has_far_origin(mesh_m.bounds):
                self._shifts_m[model.obj_id] = -mesh_m.centre
        self._models_sha256 = content_sha256(
            [[file_sha256(model.file), model.info] for model in self._models.values() if model.file]
        )

    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        chunks = chunks_by_split(scenes, VIEWS_IN_A_CHUNK)
        return [Batch(f"{split}/{chunk.name}", chunk, split) for split, chunk in chunks]

    def source_sha256(self, batch: Batch) -> str:
        shifts = {str(obj_id): shift.tolist() for obj_id, shift in self._shifts_m.items()}
        return content_sha256([super().source_sha256(batch), shifts])

    def image_folders(self, stream: Stream, change: Change) -> dict[str, Path]:
        folders = super().image_folders(stream, change)
        for channel in self.options.channels:
            folders[channel] = change.stage(stream.crop_folder(channel))
        return folders

    def masks_of(self, image: Image) -> list[InstanceMasks]:
        """A BOP dataset keeps the masks that it has, since published results rest on them."""
        if isinstance(image.masks, MaskFiles):
            stored = [image.masks.as_drawn(instance.index, image.depth_m) for instance in image.instances]
            if None not in stored:
                image.require_intact()
                return list(filter(None, stored))
            return render_masks(image, self.options)
        return super().masks_of(image)

    def encode_color(self, image: Image) -> tuple[str, bytes]:
        if image.require_rgb_file().suffix.lower() in (".jpg", ".jpeg"):
            return ".jpg", read_bytes(image.require_rgb_file())
        return ".jpg", encode_jpeg(image.rgb, _JPEG_QUALITY)

    def _centred_pose(self, obj_id: int | None, camera_from_model: Floats) -> Floats:
        if obj_id not in self._shifts_m:
            return camera_from_model
        return camera_from_model @ pose(np.eye(3), -self._shifts_m[obj_id])

    def complete_entries(self, image: Image, entries: ImageEntries, folders: dict[str, Path]) -> None:
        centred = [
            replace(one, camera_from_model=self._centred_pose(one.obj_id, one.camera_from_model))
            for one in image.instances
        ]
        entries.pose_rows = [gt_row(one.obj_id or 0, one.camera_from_model) for one in centred]
        if not self.options.channels:
            return
        kept = image.with_instances(image.instances[place] for place in entries.kept)
        for index, surface in enumerate(whole_surfaces(kept)):
            surface = surface._replace(instance=centred[entries.kept[index]])
            for channel in self.options.channels:
                folders[channel].mkdir(exist_ok=True)
                path = folders[channel] / f"{image.image_id:06d}_{index:06d}-{channel}.pkl"
                path.write_bytes(portable_pickle(_crop(surface, channel)))

    def finish(self, export: FinishedExport) -> None:
        root = export.output.root
        if not export.output.finished("models", self._models_sha256):
            with export.index("models", self._models_sha256) as change:
                folders = [change.stage(root / name) for name in ("models", "models_eval")]
                write_models(self._models.values(), self._shifts_m, *folders)
        names = {batch.name for batch in export.batches}
        streams = [stream for stream in find_dataset(root).streams if stream.scene_name in names]
        order = {sensor: place for place, sensor in enumerate(self._sensors)}
        streams.sort(key=lambda stream: (stream.scene_name, order.get(stream.sensor, 0)))
        tested = [stream for stream in streams if stream.is_test]
        with export.index("description") as change:
            for name, content in (_cameras(streams) | _target_lists(tested)).items():
                change.write(root / name, json_bytes(content))
            change.write(root / "dataset_info.md", self._description(export.batches).encode())
        if not tested:
            export.notes.append("There is no test split, and so nothing to evaluate on; see " + flag("test"))
        if self._shifts_m:
            export.notes.append(
                f"The origins of objects {', '.join(map(str, self._shifts_m))} lay far away. Their models"
                " and poses were centred, by `model_from_source` in models_info.json"
            )

    def _description(self, batches: Sequence[Batch]) -> str:
        lines = ["# A 6D-pose dataset in the BOP format", "", "Exported by groundtrace.", "", "## Splits", ""]
        for split in dict.fromkeys(batch.split for batch in batches):
            chunks = [batch for batch in batches if batch.split == split]
            images = sum(map(len, chunks))
            lines.append(f"- `{split}`: {count(images, 'image')} in {count(len(chunks), 'folder')}")
        lines += ["", "## Objects", "", "Models and poses are in millimetres.", "", "```"]
        for obj_id, model in self._models.items():
            symmetric = " (symmetric)" if model.symmetries_m else ""
            lines.append(f"{obj_id:6d} {str(model.info.get('name', ''))!r}{symmetric}")
        return "\n".join([*lines, "```", ""])


def _crop(surface: InstanceSurface, channel: str) -> dict[str, Any]:
    """As GDRNPP stores it: 0 where there is no surface, and a box that includes its last row and column."""
    covered = np.isfinite(surface.points_m[..., 0])
    rows, columns = np.nonzero(covered)
    if not len(rows):
        return {f"{channel}_crop": np.zeros((1, 1, 3), dtype=np.float32), "xyxy": [0, 0, 0, 0]}
    values = surface.object_coordinates_m() if channel == "xyz" else surface.normals()
    tight = values[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    left, top = surface.box[:2]
    corners = np.array([left + columns.min(), top + rows.min(), left + columns.max(), top + rows.max()])
    return {f"{channel}_crop": np.nan_to_num(tight).astype(np.float32), "xyxy": corners.tolist()}


def _cameras(streams: list[Stream]) -> dict[str, Any]:
    """camera.json, which is the first sensor's, and a file for each sensor that has a name."""
    files: dict[str, Any] = {}
    for stream in streams:
        name = f"camera_{stream.sensor}.json" if stream.sensor else "camera.json"
        if name not in files:
            scene = Scene(stream)
            first = next(iter(scene.cameras))
            files[name] = root_camera(scene.camera(first), scene.cameras[first]["depth_scale"])
            files.setdefault("camera.json", files[name])
    return files


def _target_lists(streams: list[Stream]) -> dict[str, Any]:
    """The two lists for one view go by each scene's first sensor."""
    localization = []
    sensors_by_image: dict[tuple[int, int], list[str]] = {}
    for stream in streams:
        scene = Scene(stream)
        for image_id in scene.gt:
            image = {"scene_id": int(stream.folder.name), "im_id": image_id}
            sensors = sensors_by_image.setdefault((image["scene_id"], image_id), [])
            sensors.append(stream.sensor or stream.image_folder.name)
            if len(sensors) == 1:
                counts = test_targets.target_counts(scene, image_id) or {}
                localization += [image | {"obj_id": i, "inst_count": n} for i, n in counts.items()]
    if not sensors_by_image:
        return {}
    return {
        test_targets.LOCALIZATION: localization,
        test_targets.DETECTION: [
            {"scene_id": scene_id, "im_id": im_id} for scene_id, im_id in sensors_by_image
        ],
        test_targets.MULTIVIEW: [
            {"scene_id": scene_id, "im_id": [[sensor, im_id] for sensor in sensors]}
            for (scene_id, im_id), sensors in sensors_by_image.items()
        ],
    }
