"""Chooses the findings and images that the page shows, the worst first, and makes their layered pictures."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, groupby
from typing import NamedTuple, get_args

import numpy as np
import PIL.Image

from ...core.camera import Box
from ...core.errors import InputError
from ...core.mask import EMPTY, Mask
from ...core.poses import transform
from ...datasets.dataset import ImageSequence, spread
from ...datasets.image import Image, Instance
from ...io.images import read_rgb
from ...jobs.pool import Pool
from ...jobs.progress import Progress, ProgressCounter
from ..findings import CheckResult, Finding, Severity
from ..overlay import Layer, class_color
from .data_urls import PICTURE_PX, depth_url, overlay_url, photo_url
from .dataset import (
    ABOUT_A_SCENE,
    DISTRACTORS,
    ImagePlace,
    ReportedDataset,
    instance_statistics,
    stored_boxes,
)
from .fault_regions import FaultMarker, FaultMarks
from .statistics import DatasetFigures

# A picture takes up to 130 kB, so these keep the page under 25 MB however large the dataset is.
_MOST_LISTED = 20
_MOST_FINDING_PICTURES = 100
_MOST_HIDDEN_PICTURES = 12
_SPREAD_PICTURES = 36

_MASK_OPACITY = 0.24
_AXIS_PER_DIAGONAL = 0.4
_CLOSE_UP_PX = 280
_MOST_BOXES = 150  # a browser grows slow with tens of thousands of shapes on one page
_PICTURES_PER_TASK = 12


class ListedFinding(NamedTuple):
    number: int
    """Unique on the page."""
    finding: Finding
    place: ImagePlace | None


class FindingGroup(NamedTuple):
    """The findings of one code and severity."""

    severity: Severity
    code: str
    total: int
    listed: list[ListedFinding]


@dataclass
class PictureRequest:
    place: ImagePlace
    findings: list[ListedFinding] = field(default_factory=list)
    hidden: dict[int, float] = field(default_factory=dict)
    """The classes whose least visible instance is in this image, with its visible fraction."""


def group_findings(result: CheckResult, dataset: ReportedDataset | None) -> list[FindingGroup]:
    """The gravest first. With many groups each lists fewer, so that every listed finding has its picture."""
    members = defaultdict(list)
    for found in result.findings:
        members[found.severity, found.code].append(found)
    place_of = dataset.place_of if dataset else lambda found: None
    pictured = [len(group) for group in members.values() if place_of(group[0]) or place_of(group[-1])]
    most = _MOST_LISTED
    while most > 1 and sum(min(size, most) for size in pictured) > _MOST_FINDING_PICTURES:
        most -= 1

    groups = []
    numbers = count()
    for severity, code in sorted(members, key=lambda key: _rank(*key)):
        group = members[severity, code]
        listed = [ListedFinding(next(numbers), found, place_of(found)) for found in spread(group, most)]
        groups.append(FindingGroup(severity, code, len(group), listed))
    return groups


def _rank(severity: Severity, code: str) -> tuple[int, bool, bool, bool]:
    """Causes come before their symptoms, whose remedies would do harm if they were followed first."""
    is_a_wrong_pose = code == "pose-against-depth"
    is_a_bare_symptom = code == "count-mismatch"
    return (
        get_args(Severity).index(severity),
        code not in ABOUT_A_SCENE,
        not is_a_wrong_pose,
        is_a_bare_symptom,
    )


def order_pictures(groups: list[FindingGroup], figures: DatasetFigures) -> list[PictureRequest]:
    """The images with findings, then those with a class's least visible instance, then a spread of all."""
    orders: dict[ImagePlace, PictureRequest] = {}

    def order_of(place: ImagePlace) -> PictureRequest:
        return orders.setdefault(place, PictureRequest(place))

    for group in groups:
        for listed in group.listed:
            if listed.place:
                order_of(listed.place).findings.append(listed)
    hidden = [(one, class_id) for class_id, one in figures.most_hidden.items() if class_id != DISTRACTORS]
    for one, class_id in sorted(hidden)[:_MOST_HIDDEN_PICTURES]:
        order_of(one.place).hidden[class_id] = one.visib_fract
    for place in spread(figures.places, _SPREAD_PICTURES):
        order_of(place)
    return list(orders.values())


class PictureLabel(NamedTuple):
    number: int
    """The instance's index."""
    class_id: int
    box: Box
    visible_px: int
    visib_fract: float | None
    axes: list[list[float]]
    """The model's origin and the ends of its three axes, in pixels. Empty if they cannot be drawn."""


@dataclass
class LayeredPicture:
    """The layers are data URLs, or None where their files are absent or damaged."""

    order: PictureRequest
    caption: str
    frame: Box
    photo: str | None = None
    depth: str | None = None
    masks: str | None = None
    labels: list[PictureLabel] = field(default_factory=list)
    boxes_left_out: int = 0
    marks: dict[int, FaultMarks] = field(default_factory=dict)
    """By the number of the listed finding."""


def make_pictures(
    dataset: ReportedDataset, orders: list[PictureRequest], pool: Pool, progress: Progress
) -> list[LayeredPicture]:
    """In the order given, without the images of which nothing can be shown."""
    tasks = []
    by_place = sorted(orders, key=lambda order: order.place)
    for number, group in groupby(by_place, key=lambda order: order.place.sequence):
        of_scene = list(group)
        for start in range(0, len(of_scene), _PICTURES_PER_TASK):
            tasks.append((dataset.sequences[number], of_scene[start : start + _PICTURES_PER_TASK]))
    counter = ProgressCounter(progress, "Making pictures", len(tasks))
    made: dict[ImagePlace, LayeredPicture] = {}
    for pictures in pool.map(_make_pictures, tasks):
        made |= {picture.order.place: picture for picture in pictures}
        counter.step()
    return [made[order.place] for order in orders if order.place in made]


def _make_pictures(task: tuple[ImageSequence, list[PictureRequest]]) -> list[LayeredPicture]:
    sequence, orders = task
    pictures = []
    for order in orders:
        with suppress(InputError):  # here and below, the verdict names the damage
            picture = _layered(sequence, order)
            if picture.photo or picture.masks or any(marks.class_ids for marks in picture.marks.values()):
                pictures.append(picture)
    return pictures


def _layered(sequence: ImageSequence, order: PictureRequest) -> LayeredPicture:
    image_id = order.place.image_id
    image = sequence.image(image_id)
    picture = LayeredPicture(order, f"{sequence.label}, image {image_id}", image.camera.image)
    marker = FaultMarker(sequence, image_id, image)
    picture.marks = {listed.number: marker.mark(listed.finding) for listed in order.findings}
    _add_labels(picture, sequence, image, marker)
    with suppress(InputError):
        if image.depth_m is not None:
            picture.depth = depth_url(image.depth_m)
    rgb_file = image.rgb_file
    del image, marker  # a large image's depth and masks make room for its photograph
    if rgb_file:
        with suppress(InputError):
            _add_photo(picture, PIL.Image.fromarray(read_rgb(rgb_file)))
    return picture


def _add_photo(picture: LayeredPicture, photo: PIL.Image.Image) -> None:
    picture.photo = photo_url(photo)
    shrinking = max(photo.size) / PICTURE_PX
    for marks in picture.marks.values():
        box = marks.focus & picture.frame
        if shrinking > 1 and 0 < max(box.shape) / shrinking < _CLOSE_UP_PX:
            marks.close_up = box, photo_url(photo.crop(box), _CLOSE_UP_PX)


def _add_labels(picture: LayeredPicture, sequence: ImageSequence, image: Image, marker: FaultMarker) -> None:
    """A dataset without masks still has the boxes and counts of its rows."""
    image_id = picture.order.place.image_id
    row_boxes = stored_boxes(sequence, image_id, visible=True)
    stated = instance_statistics(sequence, image_id, may_render=False)
    fractions = stated.visib_fract
    layers = []
    for instance, mask in _visible_masks(image):
        index = instance.index
        class_id = instance.class_id or 0
        if mask.count:
            layers.append(Layer(mask, class_color(class_id), _MASK_OPACITY))
            box, visible_px = mask.box, mask.count
        elif index in row_boxes and fractions[index] > 0:
            box, visible_px = row_boxes[index], int(stated.visible_px[index])
        else:
            continue
        fraction = None
        if np.isfinite(fractions[index]):
            fraction = float(fractions[index])
        elif marker.rendered:  # the stored masks end at the image's edge, and may be another pose's
            rendered = marker.rendered[index]
            fraction = min(1.0, rendered.visible.count / max(rendered.canvas_count, 1))
        picture.labels.append(PictureLabel(index, class_id, box, visible_px, fraction, _axes(instance)))
    if layers:
        picture.masks = overlay_url(layers, picture.frame)
    picture.labels.sort(key=lambda label: -label.box.area)  # small boxes lie on top, within a pointer's reach
    picture.boxes_left_out = max(len(picture.labels) - _MOST_BOXES, 0)
    del picture.labels[_MOST_BOXES:]


def _visible_masks(image: Image) -> Iterator[tuple[Instance, Mask]]:
    for instance in image.without_distractors().instances:
        try:
            yield instance, instance.mask_visib
        except InputError:
            yield instance, EMPTY


def _axes(instance: Instance) -> list[list[float]]:
    shape = None
    with suppress(InputError):
        shape = instance.model_box_m
    if shape is None:
        return []
    ends = np.eye(3) * _AXIS_PER_DIAGONAL * shape.diagonal
    points = transform(instance.camera_from_model, np.vstack([np.zeros(3), ends]))
    if points[:, 2].min() <= 0:
        return []
    return np.round(instance.camera.project(points) + 0.5, 1).tolist()
