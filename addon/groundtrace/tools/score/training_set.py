"""A sample of the training set's instances, made comparable with those that were scored."""

from dataclasses import replace

import numpy as np

from ...core.errors import InputError
from ...datasets.dataset import spread
from ...datasets.reader import is_bop_of_run, open_all_splits
from ...jobs.pool import Pool
from ...jobs.progress import Progress
from .detection_ap import read_labels
from .ground_truth import GroundTruth, Table, Wanted
from .id_matching import ids_by_name
from .posed_datasets import posed_splits

SAMPLED_IMAGES = 300


def sample_instances(
    training: GroundTruth, wanted: Wanted, longer_side_px: float | None, pool: Pool, progress: Progress
) -> Table:
    """Those that count. With `longer_side_px`, sizes are as if each image were resized to that."""
    source = _bop_of_run(training) or training
    places = spread(range(len(source.images)), SAMPLED_IMAGES)
    wanted = replace(wanted, masks=False, exact_boxes=False)
    labels = read_labels(source, places, wanted, pool, progress, "Reading the training set").values()
    for one in labels:
        scale = longer_side_px / max(one.size) if longer_side_px else 1
        one.instances["box"] *= scale
        one.instances["visible_px"] *= scale**2
    instances = np.concatenate([one.instances for one in labels])
    instances = instances[~instances["is_ignored"]]
    if not len(instances):
        raise InputError(training.root, "its images show no instance", "Give the training set")
    if source is not training and not wanted.by_obj_id:
        assert training.dataset
        _renumber(instances, {i: model.info["category_id"] for i, model in training.dataset.models.items()})
    return instances


def _bop_of_run(training: GroundTruth) -> GroundTruth | None:
    """Its rows state how much of each instance is visible, which a dump takes rendering to tell."""
    root = training.root.parent / "bop"
    is_run = training.root.name == "dump" and is_bop_of_run(root)
    has_rows = is_run and any(root.glob("*/*/scene_gt_info*.json"))
    return posed_splits(open_all_splits(root))[0] if has_rows else None


def match_training_classes(
    instances: Table, trained_classes: dict[int, str], classes: dict[int, str], *, by_place: bool
) -> list[str]:
    """Gives the instances the ground truth's class ids, and returns notes on that."""
    if ids := ids_by_name(trained_classes, classes):
        _renumber(instances, ids)
        return []
    if by_place:
        _renumber(instances, dict(zip(trained_classes, classes, strict=False)))
    return ["The training set shares no class name with the ground truth, so classes are matched by number"]


def _renumber(instances: Table, ids: dict[int, int]) -> None:
    instances["class_id"] = [ids.get(key, -1) for key in instances["class_id"].tolist()]
