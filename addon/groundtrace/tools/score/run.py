"""`score`: reads predictions and ground truth, refuses what is plainly off, and scores the rest."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...core.errors import InputError
from ...core.messages import count, flag
from ...core.options import option
from ...datasets.options import ReadOptions
from ...datasets.reader import open_all_splits
from ...datasets.splits import split_role
from ...jobs.pool import Pool, Workers, open_pool
from ...jobs.progress import Progress, silent
from . import detection_ap, pose_recall, training_set
from .coco_yolo_folders import labelled_splits
from .evaluation import Evaluation
from .ground_truth import GroundTruth, Wanted
from .id_matching import match_classes, match_images
from .posed_datasets import by_sensor, posed_splits, require_units
from .predictions import Predictions, read_predictions
from .recall_breakdown import CHANCE_RECALL, Breakdown
from .usual_mistakes import require_plausible

_VSD_DELTA_MM = 15.0
_SPLIT_ORDER = ("test", "val", None, "train")


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(ReadOptions):
    """How `score` reads the ground truth.

    Args:
        selection, models, model_unit, pose_unit: As for `open_dataset`.
        boxes: Whether the true boxes surround the visible masks or the whole silhouettes. By default BOP's
            files and COCO results on a BOP dataset are amodal, as in BOP's evaluation, and the rest visible,
            as in our exports.
        delta_mm: VSD's tolerance for visibility. BOP uses 15, and 5 for ITODD.

    Raises:
        InputError: If a value is past its limits.

    Example:
        >>> options = groundtrace.ScoreOptions(boxes="visible")
    """

    boxes: Literal["visible", "amodal"] | None = option(
        None, "what a true box surrounds (default: amodal for BOP's files and datasets, else visible)"
    )
    delta_mm: float | None = option(
        None, "VSD's tolerance for visibility (default: 15)", metavar="MM", at_least=0
    )


@dataclass
class ScoreResult:
    """Each figure is a fraction, or None if the predictions or the ground truth cannot give it."""

    ap: float | None = None
    """COCO's AP of the boxes, or of the masks if there are only those."""
    ap50: float | None = None
    ap_mask: float | None = None
    ap50_mask: float | None = None
    ar: float | None = None
    """BOP's average recall: the mean of the next three."""
    ar_vsd: float | None = None
    ar_mssd: float | None = None
    ar_mspd: float | None = None
    add_s: float | None = None
    """The recall at a tenth of the diameter: by ADD-S for symmetric models, and by ADD for the rest."""
    images: int = 0
    instances: int = 0
    ground_truth: str = ""
    """Which part of the dataset was scored, and by which rules."""
    classes: list[dict[str, Any]] = field(default_factory=list)
    """Each class's `id`, `name`, `instances` and figures."""
    errors: dict[str, int] = field(default_factory=dict)
    """How many there are of each kind."""
    weakest: list[dict[str, Any]] = field(default_factory=list)
    """The groups of instances with the lowest recall: `factor`, `title`, `instances`, `recall`, `advice`."""
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def score(
    predictions: str | PathLike[str],
    dataset: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    trained_on: str | PathLike[str] | None = None,
    options: ScoreOptions = ScoreOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> ScoreResult:
    """Scores a detector by COCO's AP, or a pose estimator by BOP's average recall and ADD(-S).

    Args:
        predictions: Poses as BOP's CSV. Boxes and masks as COCO results, BOP's JSON, or Ultralytics'
            predictions.json or folder of labels.
        dataset: Anything that `open_dataset` reads, or for boxes and masks a COCO or YOLO folder. Of its
            splits, the first of test, val and the rest is scored that has all the images that are named.
        out: Where to write an HTML page on where the model fails. An earlier page is replaced.
        trained_on: The training set, in any of those forms. The page sets it beside the recalls, and
            Ultralytics' classes are matched to the ground truth's by its names.
        options: A `ScoreOptions`.
        workers: The number of processes. By default there is one for each core.
        progress: Called with a stage's name, how much of it is done, and its total.

    Returns:
        A `ScoreResult`, with `ap`, `ap50`, `ar`, `ar_vsd`, `ar_mssd`, `ar_mspd` and `add_s` as fractions.

    Raises:
        InputError: If the predictions name unknown images or classes, or their units, axes or ids are
            plainly off.

    Example:
        >>> groundtrace.score("estimates.csv", "lmo", out="score.html").ar
    """
    if out is not None:
        from ..report.page import require_replaceable  # the report's imports are slow

        require_replaceable(Path(out))
    training = None if trained_on is None else max(_open_splits(Path(trained_on), ReadOptions()), key=_rank)
    predicted = read_predictions(Path(predictions))
    splits = _open_splits(Path(dataset), options)
    wanted = _wanted(predicted, splits[0], options)
    predicted, truth, others = _match_split(predicted, splits)
    names = truth.names(wanted)
    predicted, notes = match_classes(predicted, names, training.classes if training else {})
    places = _scored_images(truth)
    predicted = _only_for(places, predicted)

    longer_side_px = None
    with open_pool(workers, len(places) if truth.dataset else 1) as pool:
        if predicted.poses is None:
            has_boxes = predicted.boxes is not None
            labels = detection_ap.read_labels(truth, places, wanted, pool, progress)
            predicted = detection_ap.in_pixels(predicted, labels)
            require_plausible(predicted, truth, wanted, others)
            evaluation = detection_ap.score_detections(predicted, labels, has_boxes=has_boxes)
            longer_side_px = float(np.median([max(one.size) for one in labels.values()]))
        else:
            require_units(truth)
            require_plausible(predicted, truth, wanted, others)
            evaluation = _score_poses(predicted, truth, places, options, pool, progress)
        if not len(evaluation.instances):
            raise InputError(truth.root, "it has no instance that counts", "Score on labelled images")
        trained = None
        if training:
            trained = training_set.sample_instances(training, wanted, longer_side_px, pool, progress)
            notes += training_set.match_training_classes(
                trained, training.names(wanted), names, by_place=predicted.is_ultralytics
            )

    breakdown = Breakdown(evaluation.instances, evaluation.recalls, names, trained)
    result = _result(evaluation, breakdown, names)
    result.images = len(places)
    result.ground_truth = _described(truth, wanted)
    result.notes = [*notes, *evaluation.notes, *_doubts(predicted, truth, places, evaluation)]
    if out is not None:
        from .page import write_page

        compared = None
        if trained_on and training and _can_compare(training, truth):
            split = Path(dataset, truth.split)
            compared = Path(trained_on), split if split.is_dir() else Path(dataset)
        write_page(Path(out), result, evaluation, breakdown, predicted, truth, wanted, compared)
    return result


def _match_split(
    predictions: Predictions, splits: list[GroundTruth]
) -> tuple[Predictions, GroundTruth, list[GroundTruth]]:
    """As `match_images`. BOP's files are for one sensor of a rig. The other sensors and splits come third."""
    parts = [by_sensor(split) if predictions.names_models else [split] for split in splits]
    predictions, truth = match_images(predictions, [sensors[0] for sensors in parts])
    return predictions, truth, [part for sensors in parts for part in sensors if part is not truth]


def _only_for(places: list[int], predictions: Predictions) -> Predictions:
    kept = predictions.where(np.flatnonzero(np.isin(predictions.images, places)))
    if not len(kept):
        cause = "none of it is for an image and a class that count"
        raise InputError(kept.path, cause, "Predict for the images in the dataset's list of targets")
    return kept


def _score_poses(
    predictions: Predictions,
    truth: GroundTruth,
    places: list[int],
    options: ScoreOptions,
    pool: Pool,
    progress: Progress,
) -> Evaluation:
    assert truth.dataset
    models = pose_recall.evaluation_models(truth.dataset, as_chosen=options.models is not None)
    delta_mm = _VSD_DELTA_MM if options.delta_mm is None else options.delta_mm
    return pose_recall.score_poses(predictions, truth, places, models, delta_mm / 1000, pool, progress)


def _open_splits(path: Path, options: ReadOptions) -> list[GroundTruth]:
    """Those that have images: the test splits first, and the training splits last."""
    try:
        dataset = open_all_splits(path, options)
    except InputError:
        if not (splits := labelled_splits(path)):
            raise
        options.require_unset(path, "a COCO or YOLO folder", but=["splits"])
        splits = _chosen_splits(path, splits, options.selection.splits)
    else:
        splits = posed_splits(dataset)
    splits = [split for split in splits if split.images]
    if not splits:
        raise InputError(path, "it has no images", "Give a dataset with ground truth")
    return sorted(splits, key=_rank)


def _rank(split: GroundTruth) -> int:
    return _SPLIT_ORDER.index(split_role(split.split))


def _chosen_splits(path: Path, splits: list[GroundTruth], names: Collection[str]) -> list[GroundTruth]:
    chosen = {name.lower() for name in names}
    present = {split.split.lower() for split in splits}
    for name in sorted(chosen - present):
        raise InputError(path, f"it has no split {name!r}", f"Choose from {', '.join(sorted(present))}")
    if len(splits) == 1:  # its name is the labelling tool's habit: `default`, `result` or even `train`
        return [replace(splits[0], split="")]
    return [split for split in splits if split.split.lower() in (chosen or present)]


def _wanted(predictions: Predictions, truth: GroundTruth, options: ScoreOptions) -> Wanted:
    """Refuses the options that would have no effect."""
    if predictions.names_models and not truth.dataset:
        cause = "BOP's files name scenes and models, and the ground truth is a COCO or YOLO folder"
        raise InputError(predictions.path, cause, "Give the run or the BOP dataset")
    if predictions.poses is not None:
        if options.boxes:
            raise InputError(predictions.path, flag("boxes") + " is for detections", "Leave it out")
        return pose_recall.WANTED
    if options.delta_mm is not None:
        raise InputError(predictions.path, flag("delta-mm") + " is for poses", "Leave it out")
    if options.boxes and not truth.dataset:
        cause = flag("boxes") + " is for runs and BOP datasets; this folder has one box for each instance"
        raise InputError(truth.root, cause, "Leave it out")
    is_bop = truth.dataset is not None and not truth.dataset.dump
    is_amodal = predictions.names_models or (is_bop and not predictions.is_ultralytics)
    boxes = options.boxes or ("amodal" if is_amodal else "visible")
    return Wanted(boxes, masks=bool(predictions.segmentations), by_obj_id=predictions.names_models)


def _scored_images(truth: GroundTruth) -> list[int]:
    if not truth.targets:
        return list(range(len(truth.images)))
    return [k for k, image in enumerate(truth.images) if (image.scene_id, image.image_id) in truth.targets]


def _can_compare(training: GroundTruth, truth: GroundTruth) -> bool:
    return bool(training.dataset and truth.dataset) and training.root.resolve() != truth.root.resolve()


def _result(evaluation: Evaluation, breakdown: Breakdown, names: dict[int, str]) -> ScoreResult:
    figures: dict[str, Any] = evaluation.metrics
    result = ScoreResult(**figures, instances=len(evaluation.instances))
    for class_id, of_class in evaluation.by_class.items():
        instances = int(np.count_nonzero(evaluation.instances["class_id"] == class_id))
        result.classes.append({"id": class_id, "name": names[class_id], "instances": instances, **of_class})
    kinds, numbers = np.unique(evaluation.errors["kind"], return_counts=True)
    result.errors = {kinds[k].decode(): int(numbers[k]) for k in np.argsort(-numbers, kind="stable")}
    for factor, title, cell, _, advice in breakdown.weaknesses():
        about = {"factor": factor.lower(), "title": title, "instances": cell.instances, "recall": cell.recall}
        result.weakest.append(about | {"advice": advice, "training_share": cell.training_share})
    return result


def _described(truth: GroundTruth, wanted: Wanted) -> str:
    parts = [truth.root.resolve().name]
    if truth.split:
        parts.append(f"split {truth.split}")
    if wanted.by_obj_id and truth.images[0].sensor:
        parts.append(f"sensor {truth.images[0].sensor}")
    if truth.targets:
        parts.append("its list of targets")
    if wanted.boxes and truth.dataset:
        parts.append(f"{wanted.boxes} boxes")
    return ", ".join(parts)


def _doubts(
    predictions: Predictions, truth: GroundTruth, places: list[int], evaluation: Evaluation
) -> list[str]:
    doubts = []
    named = len(np.unique(predictions.images))
    if 2 * named < len(places):
        doubts.append(
            f"Only {named:,} of the {count(len(places), 'image')} have a prediction, and the rest count as"
            " missed. To score a part, give that part's folder, or " + flag("scenes")
        )
    if truth.targets and (absent := len(truth.targets) - len(places)):
        doubts.append(f"Not scored, as not in this part: {count(absent, 'image')} in the list of targets")
    if evaluation.recalls.mean() < CHANCE_RECALL:
        doubts.append(
            "Next to nothing is found. Check that the predictions are for this dataset and its models"
        )
    if split_role(truth.split) == "train":
        doubts.append(f"{truth.split} is a training split. A model that has seen it scores too well on it")
    return doubts
