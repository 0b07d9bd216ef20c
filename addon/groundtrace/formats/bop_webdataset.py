"""BOP-webdataset: tar shards in which each image's files follow one another, with masks as run lengths."""

import io
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.mask import Mask
from ..datasets.image import Image
from ..io.files import json_bytes
from ..jobs.journal import Change
from ..jobs.pool import Pool
from .base import Batch, ExportedImage, Exporting, FinishedExport, PlacedScene
from .bop_consumer_rules import StandardBopFormat, View, ViewGroup

_IMAGES_IN_A_SHARD = 1000


class BopWebdatasetFormat(StandardBopFormat):
    keeps_negatives = False  # bop_toolkit's decoder raises on an image without masks

    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        """Loaders take a key for a scene and an image, so each sensor of a rig has a folder of shards."""
        views_by_folder: dict[tuple[str, str], list[View]] = {}
        for scene, split in scenes:
            for place, image in enumerate(scene):
                views_by_folder.setdefault((split, image.sensor), []).append(View(scene, [place]))
        batches = []
        for (split, sensor), views in views_by_folder.items():
            for number, start in enumerate(range(0, len(views), _IMAGES_IN_A_SHARD)):
                shard = ViewGroup(number, views[start : start + _IMAGES_IN_A_SHARD])
                batches.append(Batch(Path(split, sensor, f"shard-{number:06d}").as_posix(), shard, split))
        return batches

    def was_edited_on_purpose(self, batch: Batch, root: Path) -> bool:
        return False

    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        with tarfile.open(change.stage(change.root / f"{batch.name}.tar"), "w") as tar:
            for files, exported in pool.map(partial(self._encode, batch.split), batch):
                for suffix, content in files.items():
                    header = tarfile.TarInfo(f"{_key(exported.name)}.{suffix}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))
                yield exported

    def _encode(self, split: str, image: Image) -> tuple[dict[str, bytes], ExportedImage]:
        _, entries, masks, depth_png, exported = self.derive(image, None)
        if not masks:
            exported.summary.images = 0
            exported.summary.notes.append(
                "Images with no instance are left out, as bop_toolkit cannot decode them"
            )
            return {}, exported
        assert depth_png  # every frame of a dump has a depth
        records = {
            "camera": entries.camera,
            "gt": [(entries.pose_rows or [])[index] for index in entries.kept],
            "gt_info": entries.info_rows,
            "mask": _run_lengths([one.full for one in masks], image),
            "mask_visib": _run_lengths([one.visible for one in masks], image),
        }
        files = {f"{name}.json": msgspec.json.encode(content) for name, content in records.items()}
        suffix, color = self.encode_color(image, split)
        return files | {f"rgb{suffix}": color, "depth.png": depth_png}, exported

    def finish(self, export: FinishedExport) -> None:
        super().finish(export)
        shards_by_folder: dict[str, dict[str, int]] = {}
        for batch in export.batches:
            record = export.output.record(batch.name)
            assert record
            shards = shards_by_folder.setdefault(batch.name.rpartition("/")[0], {})
            keys = [_key(name) for name, link in record.facts["links"].items() if link["indices"]]
            shards |= dict.fromkeys(keys, batch.scene.number)
        if not any(shards_by_folder.values()):
            cause = "no image has an instance, and shards cannot hold negatives"
            raise InputError(
                export.output.root, cause, "Delete this folder, and use the format bop-challenge"
            )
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
