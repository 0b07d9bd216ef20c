"""COCO: `images/` and `annotations/<split>.json`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..core.poses import Floats
from ..datasets.bop.coco import coco_box
from ..datasets.dataset import Dataset
from ..datasets.image import Image, Instance
from ..io.files import STATE_FOLDER
from .base import FinishedExport
from .image_format import Files, ImageFormat, image_file
from .keypoints import KEYPOINTS, Keypoints
from .options import KeypointOptions


class CocoFormat(ImageFormat):
    Options = KeypointOptions

    def __init__(self, options: KeypointOptions, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        self._keypoints = Keypoints(options.keypoints, dataset) if options.keypoints else None
        self.uses_poses = self._keypoints is not None

    @classmethod
    def revision(cls, options: KeypointOptions) -> int:
        return 2 if options.keypoints else 1

    def encode(self, image: Image, split: str) -> Files:
        width, height = image.size
        file_name, content = image_file(image)
        entry = {"id": image.number, "file_name": file_name, "width": width, "height": height}
        if image.sensor:  # the images that were taken together have the same scene and view
            entry |= {"sensor": image.sensor, "scene": image.scene, "view": image.image_id}
        annotations = [self._annotation(instance, image) for instance in image.instances]
        if self._keypoints:
            for annotation, keypoints in zip(annotations, self._keypoints.of(image), strict=True):
                annotation |= _keypoint_fields(keypoints)
        return {
            f"images/{file_name}": content,
            _part_name(image.scene): msgspec.json.encode([entry, annotations]) + b"\n",
        }

    def _annotation(self, instance: Instance, image: Image) -> dict[str, Any]:
        visible = instance.mask_visib
        return {
            "image_id": image.number,
            "category_id": instance.class_id,
            "iscrowd": 0,
            "bbox": coco_box(self.options.boxed_mask(instance)),
            "area": visible.count,
            "visib_fract": instance.visib_fract,
            **instance.provenance,
            "segmentation": {"counts": visible.run_lengths(*image.size), "size": image.size[::-1]},
        }

    def finish(self, export: FinishedExport) -> None:
        parts: dict[str, list[Path]] = {}
        for batch in export.batches:
            if len(batch):
                parts.setdefault(batch.split, []).append(export.output.root / _part_name(batch.scene.name))
        categories = [{"id": class_id, "name": name} for class_id, name in self.classes.items()]
        if self._keypoints:
            names = [*(f"point_{number}" for number in range(KEYPOINTS - 1)), "centre"]
            categories = [category | {"keypoints": names, "skeleton": []} for category in categories]
        with export.index("annotations") as change:
            for split, files in parts.items():
                lines = (line for file in files for line in file.read_bytes().splitlines())
                _join(lines, categories, change.stage(change.root / "annotations" / f"{split}.json"))


def _keypoint_fields(keypoints: Floats) -> dict[str, Any]:
    numbers = []
    for x, y, visibility in keypoints.round(3).tolist():
        numbers += [x, y, int(visibility)]
    return {"keypoints": numbers, "num_keypoints": int(np.count_nonzero(keypoints[:, 2]))}


def _part_name(scene: str) -> str:
    """A line for each image of the scene. It is kept, so that extending the export derives no image again."""
    return f"{STATE_FOLDER}/parts/{scene}.jsonl"


def _join(lines: Iterable[bytes], categories: list[dict[str, Any]], path: Path) -> None:
    """Streams the images' annotations into one file, numbering them from 1."""
    images = []
    count = 0
    with path.open("wb") as file:
        file.write(b'{"annotations":[')
        for line in lines:
            image, annotations = msgspec.json.decode(line, type=tuple[dict[str, Any], list[msgspec.Raw]])
            images.append(image)
            for annotation in annotations:
                separator = b",\n" if count else b"\n"
                count += 1
                file.write(b'%s{"id":%d,%s' % (separator, count, bytes(annotation).removeprefix(b"{")))
        about = {"info": {"description": "Exported by groundtrace"}, "licenses": []}
        rest = msgspec.json.encode(about | {"categories": categories, "images": images})
        file.write(b"\n]," + rest.removeprefix(b"{") + b"\n")
