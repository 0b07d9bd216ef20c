"""Finds the classes that a dataset declares and no image shows, as a model cannot learn those."""

from collections.abc import Iterable
from pathlib import Path

from ...core.errors import InputError
from ...datasets.bop.dataset import BopDataset
from ...datasets.bop.scene import Scene
from ...datasets.dataset import Dataset
from ...datasets.options import Selection
from ...datasets.provenance import RECORD_NAME, read_record
from ...datasets.reader import open_all_splits
from ..findings import Finding, finding
from ..options import CheckOptions


def unseen_class_findings(path: Path, options: CheckOptions) -> list[Finding]:
    """For a whole dataset that has no error. A part of one need not show every class."""
    if options.selection != Selection():
        return []
    try:
        if (path / RECORD_NAME).is_file() and (record := read_record(path)).summary:
            return _findings(record.unseen_classes)
        dataset = open_all_splits(path, options, lenient=True)
        if not isinstance(dataset, BopDataset):
            return _findings(_without_pixels(dataset))
        if dataset.layout.scope != dataset.root:
            return []
        findings = _findings(_without_poses(dataset))
    except InputError:  # it is no dataset of images, or the other findings say what cannot be read
        return []
    for found in findings:  # a published dataset may come with more models than its download uses
        found.severity = "info"
    return findings


def _findings(names: Iterable[str]) -> list[Finding]:
    return [finding("unseen-class", ".", f"no image shows the class {name}") for name in names]


def _without_pixels(dataset: Dataset) -> Iterable[str]:
    unseen = dict(dataset.classes)
    for image in dataset:
        for instance in image.instances:
            if instance.class_id in unseen and instance.mask_visib.count:
                del unseen[instance.class_id]
        if not unseen:
            break
    return unseen.values()


def _without_poses(dataset: BopDataset) -> Iterable[str]:
    unseen = dict(dataset.declared_classes)
    for scene in map(Scene, dataset.streams):
        for image_id in scene.gt:
            for obj_id in scene.poses(image_id).obj_ids:
                unseen.pop(obj_id, None)
        if not unseen:
            break
    return unseen.values()
