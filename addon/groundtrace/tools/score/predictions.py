"""Reading a model's predictions, and finding the images and classes of the ground truth that they name."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.messages import count, flag
from ...core.poses import Floats, Ints
from ...datasets.bop.results_csv import read_results_csv
from ...io.files import read_json
from ...io.records import convert
from .coco_and_yolo import Segmentation, parse_yolo_row, read_yolo_rows
from .ground_truth import GroundTruth, LabelledImage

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
    has_masks = all(one.segmentation for one in detections)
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
    if not has_boxes and not has_masks and not detection.segmentation:
        return "has neither a bbox nor a segmentation"
    if has_boxes and len(detection.bbox or ()) != 4:
        return "has no bbox of x, y, width and height"
    if not np.isfinite([detection.score, *(detection.bbox or ())]).all():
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


def match_images(predictions: Predictions, splits: Sequence[GroundTruth]) -> tuple[Predictions, GroundTruth]:
    """The first of the splits that has every image that is named, and the predictions with its places."""
    fewest_unknown: list[Hashable] | None = None
    nearest = splits[0]
    for split in splits:
        for names_of in _ways_to_name(predictions.layout, split):
            places = _places_by_name(split.images, names_of)
            unknown = [name for name in predictions.image_names if _plain(name) not in places]
            if not unknown:
                found = np.array([places[_plain(name)] for name in predictions.image_names])
                return replace(predictions, images=found[predictions.images]), split
            if fewest_unknown is None or len(unknown) < len(fewest_unknown):
                fewest_unknown = unknown
                nearest = split
    assert fewest_unknown
    name = fewest_unknown[0]
    example = "scene {}, image {}".format(*name) if isinstance(name, tuple) else repr(name)
    where = nearest.root / nearest.split if nearest.dataset else nearest.root
    cause = f"it names {count(len(fewest_unknown), 'image')} that {where} lacks, such as {example}"
    remedy = f"Name images as the ground truth does, whose first is {_described(nearest.images[0])}"
    raise InputError(predictions.path, cause, remedy)


def _ways_to_name(layout: Layout, split: GroundTruth) -> Iterator[Callable[[LabelledImage], set[Any]]]:
    if layout in ("bop_csv", "bop_json"):
        yield lambda image: {(image.scene_id, image.image_id)}
        return
    if layout == "coco":
        if split.dataset and not split.dataset.dump and len({one.scene_id for one in split.images}) == 1:
            yield lambda image: {image.image_id}  # as in the scene's own COCO file
        yield lambda image: {image.number}
    yield lambda image: image.stems()


def _places_by_name(
    images: Sequence[LabelledImage], names_of: Callable[[LabelledImage], set[Any]]
) -> dict[Hashable, int]:
    """A name that several images share is left out."""
    named = [(_plain(name), place) for place, image in enumerate(images) for name in names_of(image)]
    uses = Counter(name for name, _ in set(named))
    return {name: place for name, place in named if uses[name] == 1}


def _plain(name: Hashable) -> Hashable:
    """Ultralytics turns a stem such as 000012 into a number."""
    return int(name) if isinstance(name, str) and name.isdecimal() else name


def _described(image: LabelledImage) -> str:
    ways = [f"the file {min(image.stems())}"]
    if image.number is not None:
        ways.append(f"image_id {image.number} in COCO results")
    if image.scene_id is not None:
        ways.append(f"scene {image.scene_id}, image {image.image_id} in BOP's files")
    return ", or ".join(ways)


def match_classes(
    predictions: Predictions, classes: dict[int, str], trained_classes: dict[int, str] | None
) -> tuple[Predictions, list[str]]:
    """Gives the predictions the ground truth's class ids, and notes on that.

    A detector numbers its classes as its training set did. If that is known, they are matched by name.
    """
    by_name = {name.casefold(): class_id for class_id, name in classes.items()}
    is_by_name = bool(trained_classes) and any(
        name.casefold() in by_name for name in (trained_classes or {}).values()
    )
    own = trained_classes if is_by_name and trained_classes and predictions.is_ultralytics else classes
    keys = range(len(own)) if predictions.is_ultralytics else own
    names = dict(zip(keys, own.values(), strict=True))
    unknown = np.setdiff1d(predictions.class_ids, list(names))
    if len(unknown):
        known = ", ".join(f"{key} ({name})" for key, name in list(names.items())[:12])
        what = "class index" if predictions.is_ultralytics else "class"
        cause = f"it names the {what} {unknown[0]}, which the ground truth lacks. That has {known}"
        remedy = "Number the classes as the ground truth does"
        if predictions.is_ultralytics:
            remedy += ", or match them by name with " + flag("trained-on")
        raise InputError(predictions.path, cause, remedy)
    if not predictions.is_ultralytics:
        return predictions, []

    ids = [by_name.get(name.casefold()) for name in own.values()] if own is not classes else list(classes)
    absent = [name for name, class_id in zip(own.values(), ids, strict=True) if class_id is None]
    kept = predictions.where(np.flatnonzero(np.array([i is not None for i in ids])[predictions.class_ids]))
    matched = replace(kept, class_ids=np.array([i or 0 for i in ids])[kept.class_ids])
    if absent:
        return matched, [f"The ground truth has no class {', '.join(absent)}, so those are not scored"]
    return matched, []
