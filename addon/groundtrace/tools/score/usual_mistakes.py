"""Refuses predictions whose units, axes or ids are plainly off, which would otherwise just score near 0.

Each usual mistake is undone in turn on a sample of the images. If that makes many predictions right that
were not, it is the cause.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.messages import flag
from ...core.poses import OPENGL_FROM_OPENCV, Bools, Floats
from ...datasets.dataset import spread
from .error_kinds import FOUND_IOU, box_ious
from .ground_truth import GroundTruth, Labels, Wanted
from .id_matching import class_remedy, find_images
from .predictions import Predictions

_SAMPLED_IMAGES = 16
_FEWEST_HITS = 3
_LEAST_SHARE = 0.3  # of the sampled predictions, that the correction makes right
_LEAST_GAIN = 3  # times as many as were right without it
_NEAR_SHARE = 0.05  # of its distance: how far from an instance a pose may be
_NEAR_DEG = 30
_UNIT_FACTOR = 5  # no estimator is so far off in distance for most of its estimates
_ROTATION_TOLERANCE = 0.05
_SCALE_BIN = 0.05
_NETWORK_SIDES_PX = (320, 416, 512, 640, 1024, 1280)


class _Mistake(NamedTuple):
    cause: str
    remedy: str
    corrected: Predictions


class _Sample:
    """A few of the images that have predictions."""

    def __init__(self, predictions: Predictions, truth: GroundTruth, wanted: Wanted) -> None:
        self.truth = truth
        self._wanted = replace(wanted, masks=False)
        self._labels: dict[int, Labels] = {}
        chosen = spread(np.unique(predictions.images).tolist(), _SAMPLED_IMAGES)
        by_image = predictions.by_image(len(truth.images))
        # Detectors add many predictions of low confidence, so each image keeps as many as it has instances.
        kept = [by_image[image][: max(len(self.labels(image).instances), 1)] for image in chosen]
        self.predictions = predictions.where(np.concatenate(kept))

    def labels(self, image: int) -> Labels:
        if image not in self._labels:
            self._labels[image] = self.truth.images[image].labels(self._wanted)
        return self._labels[image]

    def classes_hit(self, predictions: Predictions) -> list[set[int]]:
        """For each prediction, the classes of the instances that it lies on."""
        classes: list[set[int]] = []
        for place, image in enumerate(predictions.images.tolist()):
            if image < 0:
                classes.append(set())
                continue
            labels = self.labels(image)
            if predictions.poses is not None:
                is_hit = _is_near(predictions.poses[place], labels.poses())
            else:
                assert predictions.boxes is not None
                is_hit = box_ious(predictions.boxes[[place]], labels.instances["box"])[0] >= FOUND_IOU
            classes.append(set(labels.instances["class_id"][is_hit].tolist()))
        return classes

    def hits(self, predictions: Predictions) -> int:
        pairs = zip(predictions.class_ids.tolist(), self.classes_hit(predictions), strict=True)
        return sum(class_id in classes for class_id, classes in pairs)


def _is_near(estimate: Floats, truths: Floats) -> Bools:
    offsets_m = np.linalg.norm(truths[:, :3, 3] - estimate[:3, 3], axis=1)
    cosines = (np.einsum("nij,ij->n", truths[:, :3, :3], estimate[:3, :3]) - 1) / 2
    is_close = offsets_m < _NEAR_SHARE * np.linalg.norm(truths[:, :3, 3], axis=1)
    return is_close & (cosines > np.cos(np.radians(_NEAR_DEG)))


def require_plausible(
    predictions: Predictions, truth: GroundTruth, wanted: Wanted, others: list[GroundTruth]
) -> None:
    """`others` are the dataset's other splits and sensors, which may have images with the same ids."""
    sample = _Sample(predictions, truth, wanted)
    given = sample.predictions
    if given.poses is not None:
        _require_rotations(predictions)
        mistakes = [*_pose_mistakes(given, given.poses)]
    else:
        _require_pixels(predictions)
        mistakes = [*_box_mistakes(sample)]

    needed = max(_FEWEST_HITS, _LEAST_SHARE * len(given), _LEAST_GAIN * sample.hits(given))
    if needed <= len(given):
        mistakes += [*_id_mistakes(sample, truth.names(wanted))]
        gains = [(sample.hits(mistake.corrected), mistake) for mistake in mistakes]
        hits, mistake = max(gains, key=lambda gain: gain[0])
        if hits >= needed:
            evidence = f"; {hits} of {len(given)} sampled predictions fit when that is corrected"
            raise InputError(given.path, mistake.cause + evidence, mistake.remedy)
        for other in others:
            if _hits_on(other, given, truth, wanted) >= needed:
                raise _other_part_error(given, other, truth)
    if given.poses is not None:
        _require_millimetres(sample, given.poses)


def _hits_on(other: GroundTruth, given: Predictions, truth: GroundTruth, wanted: Wanted) -> int:
    other_places = find_images(given, other)
    if (other_places < 0).any():
        return 0
    moves = dict(zip(find_images(given, truth), other_places, strict=True))
    moved = replace(given, images=np.array([moves[image] for image in given.images]))
    return _Sample(moved, other, wanted).hits(moved)


def _other_part_error(given: Predictions, other: GroundTruth, truth: GroundTruth) -> InputError:
    if other.split != truth.split:
        cause = f"it fits the split {other.split}, and not {truth.split}"
        return InputError(given.path, cause, "Name that one with " + flag("splits", other.split))
    sensor = other.images[0].sensor
    cause = f"it fits the sensor {sensor}, and not {truth.images[0].sensor}"
    return InputError(given.path, cause, "Name that one with " + flag("sensors", sensor))


def _require_rotations(predictions: Predictions) -> None:
    assert predictions.poses is not None
    rotations = predictions.poses[:, :3, :3]
    deviations = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max(axis=(1, 2))
    if np.median(deviations) > _ROTATION_TOLERANCE or np.median(np.linalg.det(rotations)) < 0:
        cause = "most of its R are no rotations: they scale, shear or mirror"
        raise InputError(predictions.path, cause, "Write the 9 numbers of R by rows, and then t")


def _require_millimetres(sample: _Sample, poses: Floats) -> None:
    images = np.unique(sample.predictions.images).tolist()
    true_m = np.concatenate([sample.labels(image).poses()[:, :3, 3] for image in images])
    if not len(true_m):
        return
    true_mm = 1000 * np.median(np.linalg.norm(true_m, axis=1))
    given_mm = 1000 * np.median(np.linalg.norm(poses[:, :3, 3], axis=1))
    if not true_mm / _UNIT_FACTOR < given_mm < true_mm * _UNIT_FACTOR:
        cause = f"its t are about {given_mm:.3g} long, and the objects are {true_mm:,.0f} mm from the camera"
        if 300 * given_mm < true_mm < 3000 * given_mm:
            cause += ", so they are in metres"
        raise InputError(sample.predictions.path, cause, "Write t in millimetres")


def _require_pixels(predictions: Predictions) -> None:
    assert predictions.boxes is not None
    if 0 < predictions.boxes.max() <= 2:
        cause = "its boxes are normalised: no coordinate is above 2"
        raise InputError(predictions.path, cause, "Write x, y, width and height in pixels")
    if (predictions.boxes[:, 2:] < 0).any():
        raise InputError(predictions.path, "a box has a negative size", "Write x, y, width and height")


def _pose_mistakes(given: Predictions, poses: Floats) -> Iterator[_Mistake]:
    transposed = poses.copy()
    transposed[:, :3, :3] = poses[:, :3, :3].swapaxes(1, 2)
    inverted = transposed.copy()
    inverted[:, :3, 3:] = -transposed[:, :3, :3] @ poses[:, :3, 3:]
    yield _Mistake("its R are written by columns", "Write them by rows", replace(given, poses=transposed))
    cause = "its poses lead from the camera to the model"
    yield _Mistake(cause, "Invert them", replace(given, poses=inverted))
    remedy = "Negate the second and third rows of R and t, for OpenCV's axes"
    flipped = replace(given, poses=OPENGL_FROM_OPENCV @ poses)
    yield _Mistake("its poses are in OpenGL's camera axes", remedy, flipped)


def _box_mistakes(sample: _Sample) -> Iterator[_Mistake]:
    given = sample.predictions
    assert given.boxes is not None
    first, second = np.split(given.boxes, 2, axis=1)
    remedy = "Write x, y, width and height, from the top left corner"
    corners = np.hstack([first, second - first])
    yield _Mistake("its boxes are two corners", remedy, replace(given, boxes=corners))
    centred = np.hstack([first - second / 2, second])
    yield _Mistake("its boxes begin with their centre", remedy, replace(given, boxes=centred))
    swapped = [1, 0, 3, 2]
    yield _Mistake("its boxes have y before x", remedy, replace(given, boxes=given.boxes[:, swapped]))
    yield _Mistake(
        "its boxes are two corners, with y before x", remedy, replace(given, boxes=corners[:, swapped])
    )

    remedy = "Map them back to the original image"
    sizes = np.array([sample.labels(image).size for image in given.images.tolist()])
    if (scale := _commonest_scale(sample)) is not None:
        cause = "its boxes are for images that were resized to about {:.0f}x{:.0f}".format(*sizes[0] * scale)
        yield _Mistake(cause, remedy, replace(given, boxes=given.boxes / np.tile(scale, 2)))
    longer = sizes.max(axis=1, keepdims=True)
    padding = np.hstack([(longer - sizes) / 2, np.zeros_like(sizes)])
    for side in _NETWORK_SIDES_PX:
        cause = f"its boxes are for images that were padded to a square of {side} px"
        yield _Mistake(cause, remedy, replace(given, boxes=given.boxes * longer / side - padding))


def _commonest_scale(sample: _Sample) -> Floats | None:
    """In x and y, from an instance's centre to that of a box of its class. Most such pairs are by chance."""
    given = sample.predictions
    assert given.boxes is not None
    ratios = []
    for image, class_id, box in zip(given.images.tolist(), given.class_ids, given.boxes, strict=True):
        instances = sample.labels(image).instances
        true = instances["box"][instances["class_id"] == class_id]
        ratios.append(np.maximum(box[:2] + box[2:] / 2, 1) / np.maximum(true[:, :2] + true[:, 2:] / 2, 1))
    logarithms = np.log(np.concatenate(ratios))
    if not len(logarithms):
        return None
    _, bins, counts = np.unique(
        np.round(logarithms / _SCALE_BIN), axis=0, return_inverse=True, return_counts=True
    )
    return np.exp(np.median(logarithms[bins.ravel() == counts.argmax()], axis=0))


def _id_mistakes(sample: _Sample, names: dict[int, str]) -> Iterator[_Mistake]:
    given = sample.predictions
    images = sample.truth.images
    for step, relation in ((1, "lower"), (-1, "higher")):
        moved = np.where(np.isin(given.images + step, (-1, len(images))), -1, given.images + step)
        cause = f"its image ids are one {relation} than the ground truth's"
        yield _Mistake(cause, "Use the ground truth's own ids", replace(given, images=moved))

    pairs = zip(given.class_ids.tolist(), sample.classes_hit(given), strict=True)
    meetings = Counter((class_id, hit) for class_id, classes in pairs for hit in classes)
    meant: dict[int, int] = {}
    for (class_id, hit), _ in meetings.most_common():
        meant.setdefault(class_id, hit)
    swaps = [f"{names[key]} ({key}) on {names.get(hit)} ({hit})" for key, hit in meant.items() if key != hit]
    if swaps:
        class_ids = np.array([meant.get(class_id, class_id) for class_id in given.class_ids.tolist()])
        cause = "its classes are numbered otherwise: it puts " + ", and ".join(swaps[:3])
        yield _Mistake(cause, class_remedy(given), replace(given, class_ids=class_ids))
