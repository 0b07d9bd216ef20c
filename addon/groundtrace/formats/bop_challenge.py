"""BOP as the challenge lays it out, so that trainers and bop_toolkit's evaluation take it as it is."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.messages import count, flag
from ..core.poses import Floats
from ..datasets.bop.layout import Stream, find_dataset
from ..datasets.bop.scene import Scene
from ..datasets.dataset import Dataset, DatasetScene
from ..datasets.image import Image, InstanceSurface, whole_surfaces
from ..datasets.joined import JoinedScene
from ..datasets.splits import HELD_OUT
from ..io.files import json_bytes
from ..jobs.journal import Change
from .base import Batch, FinishedExport, PlacedScene
from .bop import DerivedImage, camera_files
from .bop_consumer_rules import StandardBopFormat, View, ViewGroup
from .bop_models import portable_pickle, write_models
from .bop_targets import SourceDataset, target_lists
from .options import ChallengeOptions

VIEWS_IN_A_CHUNK = 1000


class Chunk(ViewGroup):
    """A folder of a rendered split. Its images are numbered anew, and a view's sensors share an id."""

    def renamed(self, image: Image, view_index: int) -> Image:
        return replace(image, scene=self.name, image_id=view_index)


class RealScene(ViewGroup):
    """A folder of a real held-out split. It keeps its ids, as results and target lists go by them."""

    def renamed(self, image: Image, view_index: int) -> Image:
        return replace(image, scene=self.name)


class BopChallengeFormat(StandardBopFormat):
    Options = ChallengeOptions
    takes_bop = True
    has_modal_boxes = True

    def split_folder(self, scene: DatasetScene, role: str) -> str:
        is_real = scene.role in HELD_OUT and not scene.split.lower().endswith(self.split_suffix)
        return scene.split if is_real else super().split_folder(scene, role)

    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        rendered: dict[str, list[View]] = {}
        real: dict[str, Batch] = {}
        for scene, split in scenes:
            views = [View(scene, places) for places in scene.views()]
            if split.endswith(self.split_suffix):
                rendered.setdefault(split, []).extend(views)
                continue
            kept = RealScene(scene.own_number, views)
            name = f"{split}/{kept.name}"
            if name in real:
                cause = "two held-out scenes have this number, and each would keep it"
                raise InputError(name, cause, "Rename one of the two folders, or of their splits")
            real[name] = Batch(name, kept, split)
        batches = []
        for split, views in rendered.items():
            for number, start in enumerate(range(0, len(views), VIEWS_IN_A_CHUNK)):
                chunk = Chunk(number, views[start : start + VIEWS_IN_A_CHUNK])
                batches.append(Batch(f"{split}/{chunk.name}", chunk, split))
        return [*batches, *real.values()]

    def image_folders(self, stream: Stream, change: Change) -> dict[str, Path]:
        folders = super().image_folders(stream, change)
        for channel in self.options.channels:
            folders[channel] = change.stage(stream.crop_folder(channel))
        return folders

    def write_channels(self, derived: DerivedImage, folders: dict[str, Path]) -> None:
        if not self.options.channels:
            return
        image = derived.image
        kept = image.with_instances(image.instances[place] for place in derived.entries.kept)
        for index, surface in enumerate(whole_surfaces(kept)):
            for channel in self.options.channels:
                values = self._object_coordinates_m(surface) if channel == "xyz" else surface.normals()
                folders[channel].mkdir(exist_ok=True)
                path = folders[channel] / f"{image.image_id:06d}_{index:06d}-{channel}.pkl"
                path.write_bytes(portable_pickle(_crop(surface, channel, values)))

    def _object_coordinates_m(self, surface: InstanceSurface) -> Floats:
        """In the centred model, and inside its box even where a face is seen edge-on."""
        instance = surface.instance
        points_m = np.clip(surface.object_coordinates_m(), *instance.mesh_m.bounds)
        return points_m + self._shifts_m.get(instance.obj_id or 0, 0.0)

    def write_shared_files(self, dataset: Dataset, change: Change) -> None:
        folders = [change.stage(change.root / name) for name in ("models", "models_eval")]
        write_models(self._models.values(), self._shifts_m, *folders)

    def finish(self, export: FinishedExport) -> None:
        super().finish(export)
        streams = _written_streams(export)
        with export.index("description") as change:
            for name, content in (_cameras(streams) | self._target_lists(export, streams)).items():
                change.write(change.root / name, json_bytes(content))
            change.write(change.root / "dataset_info.md", self._description(export.batches).encode())

    def _target_lists(self, export: FinishedExport, streams: list[Stream]) -> dict[str, Any]:
        """The lists name no split, so they are those of one. A real one comes before a rendered one."""
        splits = {stream.split for stream in streams if stream.is_test}
        if not splits:
            export.notes.append("There is no test split, and so nothing to evaluate on; see " + flag("test"))
            return {}
        split = min(splits, key=lambda name: (name.endswith(self.split_suffix), name))
        if len(splits) > 1:
            export.notes.append(f"The target lists are those of {split}")
        sources = {}
        for scene in export.dataset.scenes:
            if scene.split == split and not split.endswith(self.split_suffix):
                models = scene.ids.models if isinstance(scene, JoinedScene) else {}
                obj_ids = {own_id: model.obj_id for own_id, model in models.items()}
                sources[scene.own_number] = SourceDataset(export.dataset.sources[scene.source].root, obj_ids)
        return target_lists([stream for stream in streams if stream.split == split], sources)

    def _description(self, batches: Sequence[Batch]) -> str:
        lines = ["# A 6D-pose dataset in the BOP format", "", "Exported by groundtrace.", "", "## Splits", ""]
        for split in dict.fromkeys(batch.split for batch in batches):
            folders = [batch for batch in batches if batch.split == split]
            images = sum(map(len, folders))
            lines.append(f"- `{split}`: {count(images, 'image')} in {count(len(folders), 'folder')}")
        lines += ["", "## Objects", "", "Models and poses are in millimetres.", "", "```"]
        for obj_id, model in self._models.items():
            name = str(model.info.get("name") or f"obj_{obj_id:06d}")
            symmetric = " (symmetric)" if model.symmetries_m else ""
            lines.append(f"{obj_id:6d} {name!r}{symmetric}")
        return "\n".join([*lines, "```", ""])


def _crop(surface: InstanceSurface, channel: str, values: Floats) -> dict[str, Any]:
    """As GDRNPP stores it: 0 where there is no surface, and a box that includes its last row and column."""
    rows, columns = np.nonzero(np.isfinite(surface.points_m[..., 0]))
    if not len(rows):
        return {f"{channel}_crop": np.zeros((1, 1, 3), dtype=np.float32), "xyxy": [0, 0, 0, 0]}
    tight = values[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    left, top = surface.box[:2]
    corners = np.array([left + columns.min(), top + rows.min(), left + columns.max(), top + rows.max()])
    return {f"{channel}_crop": np.nan_to_num(tight).astype(np.float32), "xyxy": corners.tolist()}


def _written_streams(export: FinishedExport) -> list[Stream]:
    """Scene by scene, and within a scene in the order of the rig's sensors."""
    names = {batch.name for batch in export.batches}
    streams = [stream for stream in find_dataset(export.output.root).streams if stream.scene_name in names]
    dump = export.dataset.sources[0].dump
    order = {sensor: place for place, sensor in enumerate(dump.capture.sensors if dump else [])}
    return sorted(streams, key=lambda stream: (stream.scene_name, order.get(stream.sensor, 0)))


def _cameras(streams: list[Stream]) -> dict[str, Any]:
    """The camera files, from each sensor's first image."""
    cameras = {}
    depth_scales = {}
    for stream in streams:
        if stream.sensor not in cameras:
            scene = Scene(stream)
            first = next(iter(scene.cameras))
            cameras[stream.sensor] = scene.camera(first)
            depth_scales[stream.sensor] = scene.cameras[first]["depth_scale"]
    return camera_files(cameras, depth_scales)
