"""BOP-webdataset: tar shards in which each image's files follow one another, with masks as run lengths."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..core.mask import Mask
from ..datasets.dump.dataset import DumpScene
from ..datasets.image import Image
from ..io.files import json_bytes, read_bytes
from ..jobs.journal import Change
from ..jobs.pool import Pool
from .base import Batch, ExportedImage, Exporting, FinishedExport, PlacedScene
from .bop import BopFormat

_IMAGES_IN_A_SHARD = 1000


class BopWebdatasetFormat(BopFormat):
    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        """Loaders take a key for a scene and an image, so each sensor of a rig has a folder of shards."""
        frames_by_folder: dict[tuple[str, str], list[str]] = {}
        for scene, split in scenes:
            assert isinstance(scene, DumpScene)
            for frame_id in scene.frame_ids:
                frames_by_folder.setdefault((split, self._dump.sensor_of(frame_id)), []).append(frame_id)
        batches = []
        for (split, sensor), frame_ids in frames_by_folder.items():
            for shard, start in enumerate(range(0, len(frame_ids), _IMAGES_IN_A_SHARD)):
                frames = DumpScene(self._dump, shard, frame_ids[start : start + _IMAGES_IN_A_SHARD])
                batches.append(Batch(Path(split, sensor, f"shard-{shard:06d}").as_posix(), frames, split))
        return batches

    def was_edited_on_purpose(self, batch: Batch, root: Path) -> bool:
        return False

    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        with tarfile.open(change.stage(change.root / f"{batch.name}.tar"), "w") as tar:
            for files, exported in pool.map(self._encode, batch):
                for suffix, content in files.items():
                    header = tarfile.TarInfo(f"{_key(exported.name)}.{suffix}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))
                yield exported

    def _encode(self, image: Image) -> tuple[dict[str, bytes], ExportedImage]:
        _, entries, masks, depth_png, exported = self.derive(image, None)
        assert depth_png  # every frame of a dump has a depth
        records = {
            "camera": entries.camera,
            "gt": [(entries.pose_rows or [])[index] for index in entries.kept],
            "gt_info": entries.info_rows,
            "mask": _run_lengths([one.full for one in masks], image),
            "mask_visib": _run_lengths([one.visible for one in masks], image),
        }
        files = {f"{name}.json": msgspec.json.encode(content) for name, content in records.items()}
        return files | {"rgb.png": read_bytes(image.require_rgb_file()), "depth.png": depth_png}, exported

    def finish(self, export: FinishedExport) -> None:
        super().finish(export)
        shards_by_folder: dict[str, dict[str, int]] = {}
        for batch in export.batches:
            record = export.output.record(batch.name)
            assert record
            shards = shards_by_folder.setdefault(batch.name.rpartition("/")[0], {})
            shards |= dict.fromkeys(map(_key, record.facts["links"]), batch.scene.number)
        for folder, shards in shards_by_folder.items():
            with export.index(f"{folder}/keys") as change:
                change.write(change.root / folder / "key_to_shard.json", json_bytes(shards))


def _key(image_name: str) -> str:
    """The scene and the image id, without the sensor."""
    return "_".join(image_name.split("_")[:2])


def _run_lengths(masks: list[Mask], image: Image) -> dict[str, Any]:
    return {
        str(index): {"counts": mask.run_lengths(*image.size), "size": image.size[::-1]}
        for index, mask in enumerate(masks)
    }
