"""A scene's scene_gt_coco.json. Segmentations stay unparsed, as they are nearly all of its bytes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.mask import Mask
from ...io.files import parse_json, read_text

_IGNORE_BELOW_VISIBLE_FRACTION = 0.1  # as in BOP's own COCO files
_SAME_INSTANCE_IOU = 0.5  # boxes that overlap this much are taken for one instance, as COCO's metric does
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')


class Annotation(msgspec.Struct, gc=False):
    id: int
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    gt_id: int | None = None
    """The instance's index in scene_gt.json. Other writers leave it out."""
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    position: int = msgspec.field(default=0, name="(position in the file)")

    def run_lengths(self) -> list[int] | None:
        """The segmentation's runs. None for a polygon or a compressed encoding."""
        segmentation = msgspec.json.decode(self.segmentation)
        counts = segmentation.get("counts") if isinstance(segmentation, dict) else None
        return counts if isinstance(counts, list) else None


class _CocoFile(msgspec.Struct):
    annotations: list[Annotation]
    images: list[dict[str, Any]] = []
    categories: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Coco:
    images: dict[int, dict[str, Any]] = field(default_factory=dict)
    annotations: dict[int, list[Annotation]] = field(default_factory=dict)
    """By image id."""
    categories: dict[int, dict[str, Any]] = field(default_factory=dict)
    text: str = '{"annotations": []}'
    """The file, from which a writer copies what it carries over."""

    @classmethod
    def read_or_empty(cls, path: Path) -> "Coco":
        if not path.exists():
            return cls()
        text = read_text(path)
        if "NaN" in text or "Infinity" in text:  # Python writes these, although JSON has neither
            text = _STRING_OR_NAN.sub(lambda match: match[1] or "null", text)
        try:
            content = msgspec.json.decode(text, type=_CocoFile, strict=False)
            images = {int(image["id"]): image for image in content.images}
            categories = {int(category["id"]): category for category in content.categories}
        except (msgspec.DecodeError, KeyError, TypeError, ValueError, RecursionError) as error:
            parse_json(text, path)  # if the syntax is wrong, this names the line, which msgspec does not
            cause = f"it is not a COCO annotation file ({error})"
            raise InputError(path, cause, "Restore it, or delete it and run annotate") from None
        annotations: dict[int, list[Annotation]] = {}
        for position, annotation in enumerate(content.annotations):
            annotation.position = position
            annotations.setdefault(annotation.image_id, []).append(annotation)
        return cls(images, annotations, categories, text)


def _members(text: str | msgspec.Raw) -> dict[str, Any]:
    """Cuts a JSON object into the texts of its values."""
    return msgspec.json.decode(text, type=dict[str, msgspec.Raw])


@dataclass(frozen=True)
class Segment:
    """What COCO says about one visible instance."""

    gt_id: int
    obj_id: int
    bbox: list[int]
    area: int
    ignore: bool
    segmentation: bytes

    @classmethod
    def of(
        cls, gt_id: int, obj_id: int, full: Mask, visible: Mask, visib_fract: float, size: tuple[int, int]
    ) -> "Segment":
        """As in BOP's own COCO files, the box is the full mask's and the segmentation the visible one's."""
        runs = {"counts": visible.run_lengths(*size), "size": size[::-1]}
        ignore = visib_fract < _IGNORE_BELOW_VISIBLE_FRACTION
        return cls(gt_id, obj_id, coco_box(full), visible.count, ignore, msgspec.json.encode(runs))


def coco_box(mask: Mask) -> list[int]:
    return [mask.box.x0, mask.box.y0, *mask.box.shape[::-1]]


class CocoWriter:
    """Streams annotations to a file. Names, licences and unknown keys of the previous file carry over."""

    def __init__(self, file: IO[bytes], previous: Coco, dataset: str, first_id: int) -> None:
        self._file = file
        self._previous = previous
        self._dataset = dataset
        self._next_id = first_id
        self._other_keys = _members(previous.text)
        self._old_texts = msgspec.json.decode(self._other_keys.pop("annotations"), type=list[msgspec.Raw])
        self._images: dict[int, dict[str, Any]] = {}
        self._categories = dict(previous.categories)
        self._separator = b"\n"

    def declare(self, obj_id: int, name: str | None = None) -> None:
        category = {"id": obj_id, "name": name or str(obj_id), "supercategory": self._dataset}
        self._categories.setdefault(obj_id, category)

    def keep_image(self, image_id: int) -> None:
        if image_id in self._previous.images:
            self._images[image_id] = self._previous.images[image_id]

    def add_image(self, image_id: int, file_name: str, size: tuple[int, int]) -> None:
        fields = {"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]}
        self._images[image_id] = self._previous.images.get(image_id, {}) | fields

    def keep(self, annotation: Annotation, gt_id: int | None = None, bbox: list[int] | None = None) -> None:
        """Carries an annotation over byte for byte, unless its index has changed or it gets another box."""
        self.declare(annotation.category_id)
        changes: dict[str, Any] = {"bbox": bbox} if bbox else {}
        if annotation.gt_id is not None and gt_id not in (None, annotation.gt_id):
            changes["gt_id"] = gt_id
        text = self._old_texts[annotation.position]
        self._write(_members(text) | changes if changes else text)

    def add(
        self, image_id: int, segments: Sequence[Segment], old_index: Mapping[int, int] | None = None
    ) -> None:
        """Adds an image's annotations. `old_index` gives the index that a renumbered instance had."""
        unclaimed = list(self._previous.annotations.get(image_id, ()))
        for segment in segments:
            self.declare(segment.obj_id)
            earlier = _claim(unclaimed, segment, (old_index or {}).get(segment.gt_id, segment.gt_id))
            fields = {
                "id": self._next_id,
                "image_id": image_id,
                "category_id": segment.obj_id,
                "gt_id": segment.gt_id,
                "iscrowd": 0,
                "area": segment.area,
                "bbox": segment.bbox,
                "ignore": segment.ignore,
                "width": self._images[image_id].get("width"),
                "height": self._images[image_id].get("height"),
                "segmentation": msgspec.Raw(segment.segmentation),
            }
            if earlier:
                old_fields = _members(self._old_texts[earlier.position])
                fields |= {key: value for key, value in old_fields.items() if key not in fields}
            self._write(fields)
            self._next_id += 1

    def _write(self, annotation: Any) -> None:
        self._file.write(self._separator + msgspec.json.encode(annotation))
        self._separator = b",\n"

    def _closing(self) -> bytes:
        rest: dict[str, Any] = {"info": {"description": self._dataset}, "licenses": []}
        rest |= {key: text for key, text in self._other_keys.items() if key not in ("categories", "images")}
        rest["categories"] = [self._categories[key] for key in sorted(self._categories)]
        rest["images"] = [self._images[key] for key in sorted(self._images)]
        return b"\n]," + msgspec.json.encode(rest)[1:] + b"\n"


@contextmanager
def write_coco(path: Path, previous: Coco, dataset: str, *, keeps_ids: bool = False) -> Iterator[CocoWriter]:
    """Opens a COCO file for writing. With `keeps_ids`, new annotations are numbered after the previous."""
    ids = (annotation.id for group in previous.annotations.values() for annotation in group)
    with path.open("wb") as file:
        file.write(b'{"annotations":[')
        writer = CocoWriter(file, previous, dataset, max(ids, default=0) + 1 if keeps_ids else 1)
        yield writer
        file.write(writer._closing())


def box_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """The intersection over union of two boxes, each as x, y, width, height."""
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared) if shared else 0.0


def _claim(unclaimed: list[Annotation], segment: Segment, old_index: int) -> Annotation | None:
    """Takes the earlier annotation of the same instance out of the list, if there is one."""

    def overlap(annotation: Annotation) -> float:
        if annotation.category_id != segment.obj_id:
            return 0.0
        if annotation.gt_id is not None:
            return float(annotation.gt_id == old_index)
        return box_iou(annotation.bbox, segment.bbox)

    best = max(unclaimed, key=overlap, default=None)
    if best is None or overlap(best) < _SAME_INSTANCE_IOU:
        return None
    unclaimed.remove(best)
    return best


def modal_file(coco_file: Path) -> Path:
    """The COCO file with boxes around the visible masks. A sensor's name comes last, as in bop_toolkit."""
    stem = "scene_gt_coco"
    return coco_file.with_name(f"{stem}_modal{coco_file.name[len(stem) :]}")


def write_modal(amodal: Coco, path: Path) -> None:
    """An annotation whose mask is not in plain run lengths is left out, for `check` to report."""
    with write_coco(path, amodal, "") as modal:
        for image_id, image in amodal.images.items():
            modal.keep_image(image_id)
            for annotation in amodal.annotations.get(image_id, ()):
                if box := visible_box(annotation, image.get("height")):
                    modal.keep(annotation, bbox=box)


def visible_box(annotation: Annotation, height: int | None) -> list[int] | None:
    """As x, y, width and height, from run lengths that go down the columns."""
    runs = annotation.run_lengths()
    if not runs or len(runs) < 2 or not height:
        return None
    ends = np.cumsum(runs)
    last_columns, last_rows = np.divmod(ends[1::2] - 1, height)
    first_columns, first_rows = np.divmod(ends[0::2][: len(last_rows)], height)
    wraps = bool((first_columns != last_columns).any())
    top = 0 if wraps else int(first_rows.min())
    bottom = height - 1 if wraps else int(last_rows.max())
    return [int(first_columns[0]), top, int(last_columns[-1] - first_columns[0]) + 1, bottom - top + 1]
