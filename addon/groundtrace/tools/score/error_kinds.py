"""Sorts wrong predictions and unfound instances into kinds of error, for detections and for poses."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from pycocotools import mask as rle_codec

from ...core.poses import Bools, Floats, Ints
from .ground_truth import Table
from .pose_errors import ScoredModel, rotation_error_deg
from .predictions import Predictions

ErrorKind = Literal["missed", "wrong class", "loose", "flipped", "shifted", "duplicate", "background"]

FOUND_IOU = 0.5
_TOUCHING_IOU = 0.1  # below this, a box is on the background
_FLIPPED_DEG = 90


class Error(NamedTuple):
    kind: ErrorKind
    image: int
    instance: int = -1
    """Its index within its image."""
    prediction: int = -1
    """Its place among all predictions."""
    severity: float = 0
    """Ranks the errors of one kind."""
    iou: float = 0
    offset_mm: float = 0
    angle_deg: float = 0


_ERROR_ROW = np.dtype(list(zip(Error._fields, ["S11", *["i4"] * 3, *["f4"] * 4], strict=True)))


def error_table(errors: Iterable[Error]) -> Table:
    """With a column for each field. It takes a fraction of the tuples' memory."""
    return np.array(list(errors), dtype=_ERROR_ROW)


def _missed(instances: Table) -> Iterator[Error]:
    """The larger the instance, the worse."""
    sizes_px = np.nan_to_num(instances["visible_px"])
    for instance, size_px in zip(instances, sizes_px, strict=True):
        yield Error("missed", instance["image"], instance["index"], severity=size_px)


def box_ious(first: Floats, second: Floats) -> Floats:
    """(N, M), for boxes of x, y, width and height."""
    if not (len(first) and len(second)):
        return np.zeros((len(first), len(second)))
    return rle_codec.iou(first.astype(float), second.astype(float), [0] * len(second))


def classify_detections(
    predictions: Predictions, false_positives: Ints, instances: Table, is_unfound: Bools
) -> Iterator[Error]:
    """The kinds of Bolya et al., "TIDE" (ECCV 2020). An instance that no error explains is missed."""
    assert predictions.boxes is not None
    is_missed = is_unfound.copy()
    image_of_instance = instances["image"].astype(int)
    for place in false_positives.tolist():
        image = predictions.images[place]
        score = predictions.scores[place]
        start, end = np.searchsorted(image_of_instance, [image, image + 1])
        ious = box_ious(predictions.boxes[[place]], instances["box"][start:end])[0]
        is_same_class = instances["class_id"][start:end] == predictions.class_ids[place]
        rules: list[tuple[ErrorKind, Bools]] = [
            ("duplicate", (ious >= FOUND_IOU) & is_same_class & ~is_unfound[start:end]),
            ("wrong class", (ious >= FOUND_IOU) & ~is_same_class),
            ("loose", (ious >= _TOUCHING_IOU) & is_same_class),
        ]
        if found := _first_rule_that_applies(rules, distances=1 - ious):
            kind, row = found
            is_missed[start + row] = False
            yield Error(kind, image, instances["index"][start + row], place, score, iou=ious[row])
        else:
            yield Error("background", image, prediction=place, severity=score)
    yield from _missed(instances[is_missed])


def _first_rule_that_applies(
    rules: list[tuple[ErrorKind, Bools]], distances: Floats
) -> tuple[ErrorKind, int] | None:
    """Its kind, and the nearest of the instances that it applies to."""
    for kind, applies in rules:
        if applies.any():
            return kind, int(np.where(applies, distances, np.inf).argmin())
    return None


class WrongPose(NamedTuple):
    """An estimate that is right for no target."""

    prediction: int
    score: float
    obj_id: int
    model: ScoredModel
    camera_from_model: Floats
    is_counted: bool
    """Only the most confident count, as many as there are targets. The rest can only show a wrong class."""


def classify_poses(
    wrong_poses: Iterable[WrongPose], image: int, instances: Table, truths: Floats, is_unfound: Bools
) -> Iterator[Error]:
    """Each wrong pose of one image, in turn, explains an unfound target. Those that are left are missed."""
    is_missed = is_unfound.copy()
    for wrong in wrong_poses:
        offsets, offsets_across_sight = _offsets_in_diameters(wrong, truths)
        is_same_class = instances["class_id"] == wrong.obj_id
        is_on_it = offsets < 0.5
        is_aimed_at_it = (offsets < 1) | (offsets_across_sight < 0.5)
        rules: list[tuple[ErrorKind, Bools]] = [
            ("loose", is_missed & is_same_class & is_aimed_at_it & wrong.is_counted),
            ("wrong class", is_missed & ~is_same_class & is_on_it),
            ("duplicate", is_same_class & is_on_it & wrong.is_counted),
        ]
        found = _first_rule_that_applies(rules, offsets)
        if not found:
            if wrong.is_counted:
                yield Error("background", image, prediction=wrong.prediction, severity=wrong.score)
            continue
        kind, row = found
        if kind != "duplicate":
            is_missed[row] = False
        elif instances["is_ignored"][row]:
            continue
        yield _measured(kind, wrong, instances[row], truths[row], offsets[row])
    yield from _missed(instances[is_missed])


def _offsets_in_diameters(wrong: WrongPose, truths: Floats) -> tuple[Floats, Floats]:
    """How far each true centre is from the estimated one, and from the line of sight through that."""
    centre = np.append(wrong.model.mesh_m.centre, 1) / wrong.model.diameter_m
    estimated = wrong.camera_from_model[:3] @ centre
    true = truths[:, :3] @ centre
    sight = estimated / max(float(np.linalg.norm(estimated)), 1e-9)
    across_sight = true - np.outer(true @ sight, sight)
    return np.linalg.norm(true - estimated, axis=1), np.linalg.norm(across_sight, axis=1)


def _measured(kind: ErrorKind, wrong: WrongPose, instance: np.void, truth: Floats, offset: float) -> Error:
    """A loose pose is flipped or shifted if that is the most of its error. `offset` is in diameters."""
    angle_deg = rotation_error_deg(wrong.model, wrong.camera_from_model, truth)
    turn = np.radians(angle_deg) / 2  # how far the rotation moves the rim, in diameters
    if kind == "loose" and angle_deg > _FLIPPED_DEG:
        kind = "flipped"
    elif kind == "loose" and offset > turn:
        kind = "shifted"
    return Error(
        kind,
        instance["image"],
        instance["index"],
        wrong.prediction,
        severity=(offset + turn) * instance["visib_fract"],
        offset_mm=1000 * offset * wrong.model.diameter_m,
        angle_deg=angle_deg,
    )
