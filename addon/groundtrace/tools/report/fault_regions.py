"""Works out, for one finding, which instances of its image are at fault and which of their pixels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from pathlib import PurePosixPath

import numpy as np

from ...core.camera import NOWHERE, Box
from ...core.errors import InputError, SetupError
from ...core.mask import EMPTY, Mask
from ...core.poses import transform
from ...datasets.bop.dataset import BopSequence
from ...datasets.dataset import ImageSequence
from ...datasets.image import Image, Instance, render_masks
from ...io.images import read_channel
from ...labelling.masks import InstanceMasks
from ...labelling.options import MaskOptions
from ..check.bop import MARGIN_PX
from ..diagnose.label_matching import UnsettledError
from ..diagnose.mask_profile import FEWEST_MISSED_PX
from ..diagnose.scene_causes import find_cause
from ..diagnose.scene_scan import SceneScan
from ..findings import Finding
from ..overlay import Layer
from .data_urls import overlay_url
from .dataset import ABOUT_A_SCENE, stored_boxes
from .depth_errors import DepthErrors, silhouettes

# Style sheet and legend know these by name. They stay apart for the colour-blind.
_COLORS = {"wrong": (255, 40, 80), "missing": (0, 220, 255), "posed": (255, 214, 0), "better": (0, 200, 70)}
_OPACITY = 0.6
_OUTLINE = 0  # as an opacity

_ABOUT_ROWS = {
    "count-mismatch",
    "cut-tail",
    "fov-exclusion",
    "index-drift",
    "stale-coco",
    "unexplained-mismatch",
}
_ABOUT_MASKS = {"mask-mismatch", "labelled-empty", "missing-mask", "box-mismatch", "empty-box", *_ABOUT_ROWS}
_ABOUT_BOXES = {"box-mismatch", "index-drift", "wrong-units", "pose-convention", "image-size"}
_ABOUT_DEPTH = {"pose-mismatch", "pose-against-depth", "pose-convention", "depth-scale", "image-size"}
# Masks that share this much agree, whatever convention they follow at their edges.
_SAME_MASK_IOU = 0.75
_CONTEXT = 1.5  # a close-up is this many times as wide as what is marked
_LEAST_CONTEXT = 0.12  # of the image's longer side: a close-up shows at least so much


@dataclass
class FaultMarks:
    """What the page draws over an image for one finding. Boxes are in its pixels, and may lie outside it."""

    class_ids: dict[int, int] = field(default_factory=dict)
    """Of the instances at fault, by their index."""
    posed_boxes: list[Box] = field(default_factory=list)
    stated_boxes: list[Box] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)
    """The name of a colour, and what it marks."""
    region: Box = NOWHERE
    overlay: str | None = None
    """A data URL of the wrong pixels, which covers `region`."""
    focus: Box = NOWHERE
    """The part of the image's plane that shows the fault best."""
    close_up: tuple[Box, str] | None = None
    """A sharper piece of the photograph, if the whole had to be shrunk."""


@dataclass(frozen=True)
class _MarkedPixels:
    color: str
    meaning: str
    mask: Mask
    opacity: float = _OPACITY


class FaultMarker:
    """Marks the findings of one image."""

    def __init__(self, sequence: ImageSequence, image_id: int, image: Image) -> None:
        self._sequence = sequence
        self._bop = sequence if isinstance(sequence, BopSequence) else None
        self._image_id = image_id
        self._image = image
        self._depth_errors = DepthErrors(image)

    @cached_property
    def rendered(self) -> list[InstanceMasks]:
        """Empty without the meshes or without OpenGL, which a report of a BOP dataset does not require."""
        for depth in (self._image.depth, None):  # the depth may be what is at fault
            with suppress(InputError, SetupError):
                image = self._image if depth else replace(self._image, depth=None)
                return render_masks(image, MaskOptions())
        return []

    def mark(self, found: Finding) -> FaultMarks:
        marks = FaultMarks()
        pixels: list[_MarkedPixels] = []
        with suppress(InputError):  # what was marked before a damaged file stays
            instances = self._at_fault(found)
            marks.class_ids = {instance.index: instance.class_id or 0 for instance in instances}
            self._add_boxes(found, instances, marks)
            pixels.extend(self._image_wide_pixels(found))
            for instance in instances:
                pixels.extend(self._wrong_pixels(found, instance))
        pixels = [one for one in pixels if one.mask.count]
        pixels.sort(key=lambda one: one.opacity == _OUTLINE)  # outlines lie on top
        marks.legend += _legend(pixels)
        marks.legend.sort(key=lambda line: not line[0])  # sentences follow the colours

        layers = [Layer(one.mask, _COLORS[one.color], one.opacity) for one in pixels]
        if marks.class_ids and self.rendered:
            layers[:0] = [Layer(self.rendered[index].full, _COLORS["posed"]) for index in marks.class_ids]
        marks.region = reduce(or_, (mask.box for mask, _, _ in layers), NOWHERE) & self._image.camera.image
        if marks.region.area:
            marks.overlay = overlay_url(layers, marks.region)
        marks.focus = self._focus(reduce(or_, [*marks.posed_boxes, *marks.stated_boxes], marks.region))
        return marks

    def _at_fault(self, found: Finding) -> list[Instance]:
        indices = []
        if found.index is not None and found.code != "stray-mask":
            indices = [found.index]
        elif found.code in _ABOUT_ROWS:
            indices = self._misaligned(found) or self._with_wrong_masks()
        elif found.code in ABOUT_A_SCENE or found.code == "pose-mismatch":
            return list(self._image.instances)
        return [instance for instance in self._image.instances if instance.index in indices]

    @property
    def _has_masks(self) -> bool:
        return self._bop is None or bool(self._bop.reader().scene.visible_masks.names)

    def _misaligned(self, found: Finding) -> list[int]:
        """The instances at fault, for a finding that names a whole image."""
        if self._bop is None:
            return []
        scan = SceneScan(self._bop.reader(), MARGIN_PX)
        try:
            match = scan.read(scan.json_check(self._image_id))
        except UnsettledError:
            return []
        if found.code == "stale-coco":
            return [pose for pose in match.poses if match.is_seen(pose) and pose not in match.annotation]
        # One lost row moves all later ones, and those are not at fault.
        lists = [labels for labels in (match.row, match.full, match.visible) if labels]
        lacking = [pose for pose in match.poses if any(pose not in labels for labels in lists)]
        return lacking or [pose for pose in match.poses if any(labels[pose] != pose for labels in lists)]

    def _named_mask(self, found: Finding, *, odd_values_only: bool = False) -> Mask:
        """The pixels of the mask file that a finding names."""
        if self._bop is None:
            return EMPTY
        values = read_channel(self._bop.stream.folder.joinpath(*PurePosixPath(found.path).parts[-2:]))
        pixels = values > 0
        if odd_values_only:
            pixels &= values != 255
        return Mask.of(pixels)

    def _corrected(self) -> Image | None:
        """The image with its scene's fault undone. None if that is not known, or moves no model."""
        if self._bop is None:
            return None
        reader = self._bop.reader()
        cause = find_cause(reader, [self._image_id])
        if cause is None or cause.code == "depth-scale":
            return None
        instances = []
        for instance in self._image.instances:
            (obj_id,) = cause.correction.ids([instance.obj_id or 0])
            (pose,) = cause.correction.poses(instance.camera_from_model[None])
            instances.append(replace(instance, model=reader.mesh_file(obj_id), camera_from_model=pose))
        camera = cause.correction.camera(self._image.camera)
        return replace(self._image, camera=camera, instances=tuple(instances))

    def _with_wrong_masks(self) -> list[int]:
        if not (self.rendered and self._has_masks):
            return []
        indices = []
        for instance, drawn in zip(self._image.instances, self.rendered, strict=True):
            labelled = instance.mask_visib
            is_a_speck = max(labelled.count, drawn.visible.count) < FEWEST_MISSED_PX
            if labelled.iou(drawn.visible) < _SAME_MASK_IOU and not is_a_speck:
                indices.append(instance.index)
        return indices

    def _add_boxes(self, found: Finding, instances: list[Instance], marks: FaultMarks) -> None:
        undrawn: Counter[str] = Counter()
        for instance in instances:
            box = self.rendered[instance.index].canvas_box if self.rendered else NOWHERE
            if not box.area:
                box = _projected_box(instance)
            if box.area:
                marks.posed_boxes.append(box)
            elif instance.camera_from_model[2, 3] <= 0:
                undrawn["behind the camera"] += 1
            else:
                undrawn["too far out of view to be drawn"] += 1
        if marks.posed_boxes:
            marks.legend.append(("posed", "where the pose puts the model"))
        for where, number in undrawn.items():
            poses = "A pose puts its model" if number == 1 else f"{number} poses put their models"
            marks.legend.append(("", f"{poses} {where}."))

        if found.code in ABOUT_A_SCENE and found.code in _ABOUT_DEPTH and self.rendered:
            marks.posed_boxes.clear()  # so many boxes would bury the outlines, which say more
        elif found.code in _ABOUT_BOXES:
            stated = stored_boxes(self._sequence, self._image_id, visible=False)
            marks.stated_boxes = [stated[index] for index in marks.class_ids if index in stated]
        if marks.stated_boxes:
            marks.legend.append(("stated", "the stored box"))

    def _image_wide_pixels(self, found: Finding) -> Iterator[_MarkedPixels]:
        if found.code == "stray-mask":
            yield _MarkedPixels("wrong", "the mask that has no pose", self._named_mask(found))
        elif found.code in ABOUT_A_SCENE and self.rendered:
            corrected = self._corrected()
            for mask in silhouettes(corrected) if corrected else ():
                yield _MarkedPixels("better", "where it lies once this is corrected", mask, _OUTLINE)

    def _wrong_pixels(self, found: Finding, instance: Instance) -> Iterator[_MarkedPixels]:
        if found.code == "mask-values":
            odd = self._named_mask(found, odd_values_only=True)
            yield _MarkedPixels("wrong", "values other than 0 and 255", odd)
        elif found.code == "overlapping-masks":
            own = instance.mask_visib
            others = np.zeros(own.box.shape, dtype=bool)
            for other in self._image.instances:
                if other is not instance:
                    others |= other.mask_visib.over(own.box)
            yield _MarkedPixels("wrong", "in another visible mask too", Mask.of(own.pixels & others, own.box))
        elif found.code in _ABOUT_DEPTH and self.rendered:
            yield from self._against_depth(found, instance)
        elif found.code in _ABOUT_MASKS and self.rendered and self._has_masks:
            labelled: Mask = instance.mask_visib
            drawn = self.rendered[instance.index].visible
            folder = PurePosixPath(found.path).parent.name.lower()
            if folder.startswith("mask") and not folder.startswith("mask_visib"):
                labelled = instance.mask
                drawn = self.rendered[instance.index].full
            yield _MarkedPixels("wrong", "wrongly in the mask", _without(labelled, drawn))
            yield _MarkedPixels("missing", "missing from the mask", _without(drawn, labelled))

    def _against_depth(self, found: Finding, instance: Instance) -> Iterator[_MarkedPixels]:
        is_fitted = found.code == "pose-against-depth"
        better = self._depth_errors.better_silhouette(instance) if is_fitted else EMPTY
        yield _MarkedPixels("better", "where the depth shows the model", better, _OUTLINE)
        expected = better
        if found.code == "depth-scale":
            expected = self.rendered[instance.index].full
        elif self._has_masks and not better.count:
            expected = instance.mask_visib
        past, elsewhere = self._depth_errors.wrong_pixels(instance, expected, as_fitted=is_fitted)
        yield _MarkedPixels("wrong", "the depth lies behind the model", past)
        yield _MarkedPixels("missing", "the object is seen before or beside the model", elsewhere)

    def _focus(self, marked: Box) -> Box:
        """A square around what is marked, with some of its surroundings, cut to the image."""
        frame = self._image.camera.image
        if not marked.area:
            return frame
        if not (marked & frame).area:  # it is out of view, which shows only beside the whole image
            return (marked | frame).grown(max(frame.shape) // 20)
        return frame.square_around(marked, _CONTEXT, _LEAST_CONTEXT)


def _legend(pixels: list[_MarkedPixels]) -> list[tuple[str, str]]:
    """One line for each meaning. Those that fill pixels say how many."""
    counts: Counter[tuple[str, str]] = Counter()
    for one in pixels:
        counts[one.color, one.meaning] += 0 if one.opacity == _OUTLINE else one.mask.count
    return [
        (color, f"{meaning} ({count:,}\N{NO-BREAK SPACE}px)" if count else meaning)
        for (color, meaning), count in counts.items()
    ]


def _without(mask: Mask, other: Mask) -> Mask:
    return Mask.of(mask.pixels & ~other.over(mask.box), mask.box)


def _projected_box(instance: Instance) -> Box:
    """The box of the model's corners, or a dot at its origin if its shape is unknown, on BOP's canvas."""
    shape = instance.model_box_m
    points = transform(instance.camera_from_model, shape.vertices if shape else np.zeros((1, 3)))
    if points[:, 2].min() <= 0:
        return NOWHERE
    pixels = instance.camera.project(points).clip(-1e6, 1e6)
    left, top = pixels.min(axis=0)
    right, bottom = pixels.max(axis=0)
    return Box(int(left), int(top), int(right), int(bottom)).grown(2) & instance.camera.canvas
