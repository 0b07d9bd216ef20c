"""Scoring boxes and masks: COCO's AP, through pycocotools."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from pycocotools import mask as rle_codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...core.errors import InputError
from ...core.messages import command
from ...core.poses import Bools, Floats, Ints
from ...jobs.pool import Pool
from ...jobs.progress import Progress, ProgressCounter
from .coco_yolo_folders import encoded
from .error_kinds import classify_detections, error_table
from .evaluation import Evaluation, map_images
from .ground_truth import GroundTruth, LabelledImage, Labels, Table, Wanted
from .predictions import Predictions

_MOST_DETECTIONS = 100  # of a class in an image, as COCO counts them


def read_labels(
    truth: GroundTruth,
    places: Sequence[int],
    wanted: Wanted,
    pool: Pool,
    progress: Progress,
    stage: str = "Reading",
) -> dict[int, Labels]:
    """By the image's place. Without poses, and without the instances that have no visible pixel."""
    images = (truth.images[place] for place in places)
    parts = map_images(
        partial(_read_some, wanted), images, pool, ProgressCounter(progress, stage, len(places))
    )
    return dict(zip(places, chain.from_iterable(parts), strict=True))


def _read_some(wanted: Wanted, images: Sequence[LabelledImage]) -> list[Labels]:
    part = []
    for image in images:
        labels = image.labels(wanted)
        seen = np.flatnonzero(labels.instances["visible_px"] != 0)
        masks = labels.masks and [encoded(labels.masks[index], labels.size) for index in seen]
        part.append(Labels(labels.size, None, labels.instances[seen], masks))
    return part


def in_pixels(predictions: Predictions, labels: dict[int, Labels]) -> Predictions:
    """With boxes in pixels and masks as run lengths. Masks that came alone get their boxes."""
    sizes = [labels[image].size for image in predictions.images.tolist()]
    boxes = predictions.boxes
    segmentations = predictions.segmentations
    if predictions.layout == "ultralytics_txt" and boxes is not None:
        boxes = boxes * np.tile(np.reshape(sizes, (-1, 2)), 2)
        if segmentations:
            pairs = zip(segmentations, sizes, strict=True)
            segmentations = [[(np.array(one).reshape(-1, 2) * size).ravel().tolist()] for one, size in pairs]
    if not segmentations:
        return replace(predictions, boxes=boxes)

    masks: list[Any] = []
    for number, (segmentation, (width, height)) in enumerate(zip(segmentations, sizes, strict=True)):
        if isinstance(segmentation, dict):
            counts = segmentation["counts"]
            is_whole = not isinstance(counts, list) or sum(counts) == width * height
            if list(segmentation["size"]) != [height, width] or not is_whole:
                cause = f"the mask of entry {number} is not one of the {width}x{height} pixels of its image"
                raise InputError(predictions.path, cause, "Map the masks back to the original image")
        masks.append(encoded(segmentation, (width, height)))
    return replace(
        predictions, boxes=rle_codec.toBbox(masks) if boxes is None else boxes, segmentations=masks
    )


class _BopCocoEvaluation(COCOeval):  # type: ignore[misc]
    """BOP ignores barely visible instances. pycocotools itself ignores only crowds."""

    def _prepare(self) -> None:
        super()._prepare()
        for annotations in self._gts.values():
            for annotation in annotations:
                annotation["ignore"] = annotation["is_ignored"]


def score_detections(predictions: Predictions, labels: dict[int, Labels], *, has_boxes: bool) -> Evaluation:
    """`labels` are by the image's place. Unless the file `has_boxes`, the main figures are the masks'."""
    for place, one in labels.items():
        one.instances["image"] = place
    instances = np.concatenate([one.instances for one in labels.values()])
    kinds = ["bbox"] if has_boxes else []
    notes = []
    masks = None
    if predictions.segmentations and all(one.masks is not None for one in labels.values()):
        masks = [mask for one in labels.values() for mask in one.masks or ()]
        kinds.append("segm")
    elif not has_boxes:
        remedy = "Give boxes too. For a BOP dataset, " + command("annotate") + " makes masks"
        raise InputError(predictions.path, "it has only masks, and the ground truth has none", remedy)
    elif predictions.segmentations:
        notes.append("The ground truth has no masks, so only the boxes are scored")

    evaluations = {kind: _evaluate(kind, predictions, instances, masks, list(labels)) for kind in kinds}
    main = evaluations[kinds[0]]
    metrics: dict[str, float] = {}
    by_class: dict[int, dict[str, float]] = {}
    for suffix, evaluation in (("", main), ("_mask", evaluations.get("segm"))):
        if evaluation:
            for class_id, figures in _precisions(evaluation, suffix):
                by_class.setdefault(class_id, {}).update(figures)
    for name in next(iter(by_class.values()), {}):
        metrics[name] = float(np.mean([figures[name] for figures in by_class.values()]))

    counts = ~instances["is_ignored"]
    matches = _matches(main, len(predictions))
    threshold = _best_threshold(predictions.scores, matches, counts)
    is_confident = predictions.scores >= threshold
    is_found = np.isin(np.arange(len(instances)), matches[is_confident])
    false_positives = np.flatnonzero(is_confident & (matches == _UNMATCHED))
    errors = error_table(classify_detections(predictions, false_positives, instances, counts & ~is_found))
    return Evaluation(metrics, by_class, instances[counts], 1.0 * is_found[counts], errors, threshold, notes)


def _evaluate(
    kind: str, predictions: Predictions, instances: Table, masks: list[Any] | None, images: list[int]
) -> COCOeval:
    assert predictions.boxes is not None
    truths = _annotations(instances["image"], instances["class_id"], instances["box"], masks)
    for annotation, row in zip(truths, instances[["is_crowd", "is_ignored"]].tolist(), strict=True):
        annotation["iscrowd"], annotation["is_ignored"] = row
    detections = _annotations(
        predictions.images, predictions.class_ids, predictions.boxes, predictions.segmentations
    )
    for annotation, score in zip(detections, predictions.scores.tolist(), strict=True):
        annotation["score"] = score

    class_ids = np.unique(instances["class_id"]).tolist()
    with contextlib.redirect_stdout(io.StringIO()):
        indices = []
        for annotations in (truths, detections):
            coco = COCO()
            coco.dataset = {"annotations": annotations, "categories": [{"id": i} for i in class_ids]}
            coco.dataset["images"] = [{"id": image, "width": 0, "height": 0} for image in images]
            coco.createIndex()
            indices.append(coco)
        evaluation = _BopCocoEvaluation(*indices, kind)
        evaluation.params.catIds = np.union1d(class_ids, predictions.class_ids).tolist()
        evaluation.params.areaRng = [[0, np.inf]]
        evaluation.params.maxDets = [_MOST_DETECTIONS]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _annotations(
    images: Ints, class_ids: Ints, boxes: Floats, masks: list[Any] | None
) -> list[dict[str, Any]]:
    """Their ids count from 1, as pycocotools takes 0 for no match."""
    annotations = []
    for place, (image, class_id, box) in enumerate(
        zip(images.tolist(), class_ids.tolist(), boxes.tolist(), strict=True)
    ):
        annotation = {"id": place + 1, "image_id": image, "category_id": class_id, "bbox": box, "area": 1}
        annotations.append(annotation | {"segmentation": masks[place]} if masks else annotation)
    return annotations


def _precisions(evaluation: COCOeval, suffix: str) -> Iterator[tuple[int, dict[str, float]]]:
    """For each class that has an instance which counts."""
    by_iou_and_class = evaluation.eval["precision"][..., 0, 0].mean(axis=1)
    for class_id, by_iou in zip(evaluation.params.catIds, by_iou_and_class.T, strict=True):
        if by_iou[0] >= 0:
            yield int(class_id), {f"ap{suffix}": float(by_iou.mean()), f"ap50{suffix}": float(by_iou[0])}


_UNMATCHED = -1
_IGNORED = -2


def _matches(evaluation: COCOeval, predictions: int) -> Ints:
    """For each prediction, the instance that it found at an IoU of 0.5, `_UNMATCHED` or `_IGNORED`."""
    matches = np.full(predictions, _IGNORED)
    for result in filter(None, evaluation.evalImgs):
        found = result["dtMatches"][0].astype(int) - 1
        matches[np.array(result["dtIds"], dtype=int) - 1] = np.where(result["dtIgnore"][0], _IGNORED, found)
    return matches


def _best_threshold(scores: Floats, matches: Ints, counts: Bools) -> float:
    """The confidence that gives the best F1 score."""
    is_counted = matches != _IGNORED
    thresholds, groups = np.unique(-scores[is_counted], return_inverse=True)
    if not len(thresholds):
        return 0.0
    kept = np.bincount(groups).cumsum()
    right = np.bincount(groups, matches[is_counted] >= 0).cumsum()
    f1_scores = 2 * right / (kept + counts.sum())
    return float(-thresholds[np.flatnonzero(f1_scores == f1_scores.max())[-1]])
