"""Ground truth without poses: COCO and YOLO folders, as CVAT, Label Studio and `export` write them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec
import numpy as np
import yaml
from pycocotools import mask as rle_codec

from ...core.errors import InputError
from ...core.poses import Floats
from ...datasets.bop.test_targets import LEAST_VISIBLE
from ...io.files import is_os_metadata, read_json, read_text
from ...io.images import PHOTO_SUFFIXES, image_size
from ...io.typed_records import convert
from .ground_truth import GroundTruth, LabelledImage, Labels, Rle, Wanted, blank_instances

Segmentation = list[list[float]] | dict[str, Any]

_COCO_FILES = ("*.json", "annotations/*.json", "*/_annotations.coco.json")
_CLASS_LISTS = ("classes.txt", "obj.names")
_EXPORT_AGAIN = "Export the labels again"
_ROUNDING = 0.01  # tools that do not clip leave normalised coordinates a little outside the image


def labelled_splits(path: Path) -> list[GroundTruth]:
    """Each split of a COCO file, or of a COCO or YOLO folder. Empty if `path` is none of these."""
    if path.is_file() and path.suffix.lower() == ".json":
        root = path.parent.parent if path.parent.name == "annotations" else path.parent
        return list(_coco_splits(root, [path]))
    root = path.parent if path.suffix.lower() in (".yaml", ".yml") else path
    if not root.is_dir():
        return []
    # A BOP scene's own COCO file is no such folder.
    files = [file for pattern in _COCO_FILES for file in sorted(root.glob(pattern))]
    files = [file for file in files if not file.name.startswith("scene_") and not is_os_metadata(file.name)]
    return list(_coco_splits(root, files)) or _yolo_splits(root)


def encoded(segmentation: Segmentation, size: tuple[int, int]) -> Rle:
    """Polygons or run lengths, in the compressed form that pycocotools compares."""
    width, height = size
    if isinstance(segmentation, list):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        if polygons:
            return rle_codec.merge(rle_codec.frPyObjects(polygons, height, width))
        segmentation = {"counts": [width * height], "size": [height, width]}
    if isinstance(segmentation["counts"], list):
        return rle_codec.frPyObjects(segmentation, *segmentation["size"])
    return segmentation


def _photographs(root: Path) -> list[Path]:
    files = (file for file in root.rglob("*") if file.suffix.lower() in PHOTO_SUFFIXES)
    return sorted(file for file in files if not any(map(is_os_metadata, file.relative_to(root).parts)))


class _CocoAnnotation(msgspec.Struct):
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    segmentation: Segmentation | None = None
    area: float | None = None
    iscrowd: bool | int = 0
    ignore: bool | int = 0
    visib_fract: float | None = None


class _CocoEntry(msgspec.Struct):
    id: int
    file_name: str
    width: int | None = None
    height: int | None = None


class _CocoCategory(msgspec.Struct):
    id: int
    name: str


class _CocoContent(msgspec.Struct):
    images: list[_CocoEntry]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


@dataclass
class _CocoImage(LabelledImage):
    caption: str
    number: int | None
    size: tuple[int, int]
    file: Path | None
    annotations: list[_CocoAnnotation]

    def stems(self) -> set[str]:
        return {PurePosixPath(self.caption).stem}

    def labels(self, wanted: Wanted) -> Labels:
        table = blank_instances(len(self.annotations))
        for row, one in zip(table, self.annotations, strict=True):
            row["class_id"] = one.category_id
            row["box"] = one.bbox
            row["visible_px"] = one.area or one.bbox[2] * one.bbox[3]
            row["visib_fract"] = np.nan if one.visib_fract is None else one.visib_fract
            row["is_crowd"] = one.iscrowd
            row["is_ignored"] = one.iscrowd or one.ignore or row["visib_fract"] < LEAST_VISIBLE
        segmentations = [one.segmentation for one in self.annotations if one.segmentation]
        masks = None
        if wanted.masks and len(segmentations) == len(table):
            masks = [encoded(one, self.size) for one in segmentations]
        return Labels(self.size, self.file, table, masks)


def _coco_splits(root: Path, files: list[Path]) -> Iterator[GroundTruth]:
    for path in files:
        content = read_json(path)
        if not (isinstance(content, dict) and "annotations" in content):
            continue
        coco = convert(content, _CocoContent, path, _EXPORT_AGAIN)
        classes = dict(sorted((category.id, category.name) for category in coco.categories))
        annotations: dict[int, list[_CocoAnnotation]] = {entry.id: [] for entry in coco.images}
        for number, one in enumerate(coco.annotations):
            if one.image_id not in annotations or one.category_id not in classes:
                cause = f"annotations[{number}] names an image or a category that the file does not list"
                raise InputError(path, cause, _EXPORT_AGAIN)
            annotations[one.image_id].append(one)

        split = path.parent.name if path.name.startswith("_") else path.stem.removeprefix("instances_")
        by_name = defaultdict(list)
        for photograph in _photographs(root):
            by_name[photograph.name].append(photograph)
        images = []
        for entry in coco.images:
            stated = PurePosixPath(entry.file_name.replace("\\", "/"))
            file = _likeliest_photograph(by_name[stated.name], {*stated.parts, split})
            size = _size_of(entry, file, path)
            images.append(_CocoImage(stated.name, entry.id, size, file, annotations[entry.id]))
        yield GroundTruth(root, split, images, classes)


def _likeliest_photograph(files: list[Path], folders: set[str]) -> Path | None:
    """Of those with one name, the one that lies in most of these folders."""
    return max(files, key=lambda file: len(folders.intersection(file.parts)), default=None)


def _size_of(entry: _CocoEntry, photograph: Path | None, path: Path) -> tuple[int, int]:
    if entry.width and entry.height:
        return entry.width, entry.height
    if photograph is None:
        cause = f"{entry.file_name} has no width and height, and is not in the folder"
        raise InputError(path, cause, "Export the labels together with their images")
    return image_size(photograph)


class YoloRow(NamedTuple):
    class_index: int
    box: Floats
    """x, y, width and height, as shares of the image's size."""
    polygon: Floats | None
    """(N, 2), likewise."""
    confidence: float


def read_yolo_rows(path: Path) -> list[tuple[int, Floats]]:
    """The numbers in each line of a label file, with the line's number."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        try:
            values = np.array(line.split(), dtype=float)
        except ValueError as error:
            raise InputError(path, f"line {number}: {error}", _EXPORT_AGAIN) from None
        if len(values) and (len(values) < 5 or values[0] % 1 or not np.isfinite(values).all()):
            raise InputError(
                path, f"line {number} is not a class followed by a box or a polygon", _EXPORT_AGAIN
            )
        if len(values):
            rows.append((number, values))
    return rows


def parse_yolo_row(values: Floats, confidence: float, has_keypoints: bool, path: Path, line: int) -> YoloRow:
    """`values` are the class, and a box, a box with keypoints, or a polygon."""
    coordinates = values[1:5] if has_keypoints else values[1:]
    if len(coordinates) % 2:
        raise InputError(path, f"line {line} has an odd number of coordinates", _EXPORT_AGAIN)
    if (coordinates.max() > 1 + _ROUNDING and len(coordinates) != 8) or coordinates.max() > 2:
        cause = f"line {line} has the coordinate {coordinates.max():g}, and YOLO's run from 0 to 1"
        raise InputError(path, cause, "Divide pixels by the image's width and height")
    points = coordinates.reshape(-1, 2)
    if len(points) == 2:
        centre, extent = points
        return YoloRow(int(values[0]), np.hstack([centre - extent / 2, extent]), None, confidence)
    box = np.hstack([points.min(axis=0), np.ptp(points, axis=0)])
    return YoloRow(int(values[0]), box, points, confidence)


@dataclass
class _YoloImage(LabelledImage):
    caption: str
    number: int | None
    file: Path
    label_file: Path | None
    class_ids: Sequence[int]
    has_keypoints: bool

    def stems(self) -> set[str]:
        return {self.file.stem}

    def labels(self, wanted: Wanted) -> Labels:
        size = image_size(self.file)
        rows = []
        if path := self.label_file:
            for line, values in read_yolo_rows(path):
                if not 0 <= values[0] < len(self.class_ids):
                    cause = f"line {line} has class {values[0]:g}, and {len(self.class_ids)} are named"
                    raise InputError(path, cause, "Add it to the names of the classes")
                rows.append(parse_yolo_row(values, 1, self.has_keypoints, path, line))
        table = blank_instances(len(rows))
        for entry, row in zip(table, rows, strict=True):
            entry["class_id"] = self.class_ids[row.class_index]
            entry["box"] = row.box * np.tile(size, 2)
        table["visible_px"] = table["box"][:, 2:].prod(axis=1)
        polygons = [(row.polygon * size).ravel().tolist() for row in rows if row.polygon is not None]
        masks = None
        if wanted.masks and len(polygons) == len(rows):
            masks = [encoded([polygon], size) for polygon in polygons]
        return Labels(size, self.file, table, masks)


class _YoloDescription(msgspec.Struct):
    names: list[Any] | dict[int, Any]
    category_ids: dict[int, int] = {}
    kpt_shape: list[int] | None = None


def _yolo_description(root: Path) -> _YoloDescription | None:
    for path in [*root.glob("data.y*ml"), *sorted(root.glob("[!.]*.y*ml"))]:
        try:
            content = yaml.safe_load(read_text(path))
        except yaml.YAMLError as error:
            raise InputError(path, f"it is not YAML ({error})", _EXPORT_AGAIN) from None
        if isinstance(content, dict) and "names" in content:
            return convert(content, _YoloDescription, path, _EXPORT_AGAIN)
    for name in _CLASS_LISTS:
        if (root / name).exists():
            return _YoloDescription(read_text(root / name).strip().splitlines())
    return None


def _yolo_splits(root: Path) -> list[GroundTruth]:
    description = _yolo_description(root)
    if description is None:
        return []
    names = description.names
    by_index = dict(enumerate(names)) if isinstance(names, list) else dict(sorted(names.items()))
    classes = {description.category_ids.get(index, index): str(name) for index, name in by_index.items()}

    # A label lies beside its photograph, or in `labels` where that is in `images`.
    texts = [*root.glob("[!.]*.txt"), *root.glob("[!.]*/**/[!.]*.txt")]
    label_files = {_shared_name(file, root): file for file in texts}
    images = defaultdict(list)
    for file in _photographs(root):
        label_file = label_files.pop(_shared_name(file, root), None)
        folders = [part for part in file.relative_to(root).parent.parts if part not in ("images", "data")]
        split = re.sub(r"^obj_(.*)_data$", r"\1", folders[0]) if folders else ""
        has_keypoints = bool(description.kpt_shape)
        images[split].append(_YoloImage(file.name, None, file, label_file, list(classes), has_keypoints))
    for file in label_files.values():
        is_other_text = file.name in _CLASS_LISTS or file.parent == root  # such as train.txt or a README
        if not is_other_text:
            raise InputError(file, "it has no photograph", "Export the labels together with their images")
    return [GroundTruth(root, split, members, classes) for split, members in images.items()]


def _shared_name(file: Path, root: Path) -> tuple[str, ...]:
    parts = file.relative_to(root).with_suffix("").parts
    return tuple(part for part in parts if part not in ("images", "labels"))
