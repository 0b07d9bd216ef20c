"""Reading a model's predictions, in each of the layouts that they come in."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.poses import Floats, Ints
from ...datasets.bop.results_csv import read_results_csv
from ...io.files import read_json
from ...io.typed_records import convert
from .coco_yolo_folders import Segmentation, parse_yolo_row, read_yolo_rows

Layout = Literal["bop_csv", "bop_json", "coco", "ultralytics_json", "ultralytics_txt"]

_FORMS = "Give BOP's CSV or JSON, COCO results, or Ultralytics' predictions.json or folder of labels"


@dataclass(frozen=True)
class Predictions:
    """One entry in each array for each prediction."""

    path: Path
    layout: Layout
    image_names: list[Hashable]
    """The images as the file names them, each once: an id, a stem, or a scene's and an image's id."""
    images: Ints
    """A place in `image_names`, and once they are matched to a ground truth, in its `images`."""
    class_ids: Ints
    """For Ultralytics, until they are matched: the index of the class, from 0."""
    scores: Floats
    poses: Floats | None = None
    """(N, 4, 4): `camera_from_model`, in metres."""
    boxes: Floats | None = None
    """(N, 4): x, y, width and height. In pixels, but from text files as shares of the image's size."""
    segmentations: list[Segmentation] | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names_models(self) -> bool:
        return self.layout in ("bop_csv", "bop_json")

    @property
    def is_ultralytics(self) -> bool:
        return self.layout.startswith("ultralytics")

    def by_image(self, images: int) -> list[Ints]:
        """For each of so many images, its predictions' places, the most confident first."""
        order = np.lexsort((-self.scores, self.images))
        return np.split(order, np.searchsorted(self.images[order], np.arange(1, images)))

    def where(self, places: Ints) -> "Predictions":
        return replace(
            self,
            images=self.images[places],
            class_ids=self.class_ids[places],
            scores=self.scores[places],
            poses=None if self.poses is None else self.poses[places],
            boxes=None if self.boxes is None else self.boxes[places],
            segmentations=self.segmentations and [self.segmentations[place] for place in places],
        )


def read_predictions(path: Path) -> Predictions:
    if not path.exists():
        raise InputError(path, "there is no such file", _FORMS)
    if path.is_dir() and (path / "predictions.json").exists():
        path = path / "predictions.json"
    if path.is_dir():
        predictions = _read_label_folder(path / "labels" if (path / "labels").is_dir() else path)
    elif path.suffix.lower() == ".json":
        predictions = _read_detections(path)
    elif path.suffix.lower() == ".csv":
        scene_ids, image_ids, obj_ids, scores, poses = read_results_csv(path)
        keys = zip(scene_ids.tolist(), image_ids.tolist(), strict=True)
        predictions = Predictions(path, "bop_csv", *_distinct(keys), obj_ids, scores, poses=poses)
    else:
        raise InputError(path, "it is neither .csv nor .json, nor a folder", _FORMS)
    if not len(predictions):
        raise InputError(path, "it holds no prediction", _FORMS)
    return predictions


def _distinct(keys: Iterator[Hashable]) -> tuple[list[Hashable], Ints]:
    places: dict[Hashable, int] = {}
    indices = np.fromiter((places.setdefault(key, len(places)) for key in keys), dtype=int)
    return list(places), indices


class _Detection(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    score: float
    bbox: list[float] | None = None
    segmentation: Segmentation | None = None
    scene_id: int | None = None
    file_name: str | None = None


def _read_detections(path: Path) -> Predictions:
    detections = convert(read_json(path), list[_Detection], path, _FORMS)
    has_boxes = any(one.bbox for one in detections)
    has_masks = any(one.segmentation for one in detections)
    for number, one in enumerate(detections):
        if problem := _fault_of(one, detections[0], has_boxes, has_masks):
            raise InputError(
                path, f"entry {number} {problem}", "Give every entry the same keys, with numbers"
            )

    class_ids = np.array([one.category_id for one in detections], dtype=int)
    keys: Iterator[Hashable]
    layout: Layout
    if any(one.scene_id is not None for one in detections):
        layout = "bop_json"
        keys = ((one.scene_id, one.image_id) for one in detections)
    elif any(one.file_name or isinstance(one.image_id, str) for one in detections):
        layout = "ultralytics_json"
        keys = (PurePosixPath(one.file_name).stem if one.file_name else one.image_id for one in detections)
        class_ids -= min(class_ids.min(), 1)  # it counts classes from 1, and its older releases from 0
    else:
        layout = "coco"
        keys = (one.image_id for one in detections)
    return Predictions(
        path,
        layout,
        *_distinct(keys),
        class_ids,
        np.array([one.score for one in detections]),
        boxes=np.array([one.bbox for one in detections]) if has_boxes else None,
        segmentations=[one.segmentation or [] for one in detections] if has_masks else None,
    )


def _fault_of(detection: _Detection, first: _Detection, has_boxes: bool, has_masks: bool) -> str | None:
    if not has_boxes and not has_masks:
        return "has neither a bbox nor a segmentation"
    if has_masks and detection.segmentation is None:
        return "has no segmentation, which others have"
    if has_boxes and len(detection.bbox or ()) != 4:
        return "has no bbox of x, y, width and height"
    if not math.isfinite(detection.score + sum(detection.bbox or ())):
        return "holds NaN or infinity"
    if (detection.scene_id is None) != (first.scene_id is None):
        return "differs from the first in whether it has a scene_id"
    if isinstance(detection.segmentation, dict) and not {"counts", "size"} <= detection.segmentation.keys():
        return "has a segmentation without counts and size"
    return None


def _read_label_folder(folder: Path) -> Predictions:
    lines = [(file, *row) for file in sorted(folder.glob("[!.]*.txt")) for row in read_yolo_rows(file)]
    lengths = {len(values) for _, _, values in lines}
    # Polygons differ in length. Rows that all have one length, and more than a rotated box's, hold keypoints.
    has_keypoints = len(lines) > 1 and len(lengths) == 1 and max(lengths) > 10
    rows = []
    for file, line, values in lines:
        if len(values) % 2 and not has_keypoints:
            cause = f"line {line} has no confidence, which AP ranks by"
            raise InputError(file, cause, "Predict again with save_conf=True")
        rows.append(parse_yolo_row(values[:-1], values[-1], has_keypoints, file, line))
    polygons: list[Any] = [[row.polygon.ravel().tolist()] for row in rows if row.polygon is not None]
    return Predictions(
        folder,
        "ultralytics_txt",
        *_distinct(file.stem for file, _, _ in lines),
        np.array([row.class_index for row in rows], dtype=int),
        np.array([row.confidence for row in rows]),
        boxes=np.array([row.box for row in rows]),
        segmentations=polygons if len(polygons) == len(rows) else None,
    )
