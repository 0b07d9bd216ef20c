"""Deals whole scenes out to train, val and test, so that views of one scene never meet across splits."""

from pathlib import PurePosixPath

from ..core.messages import flag
from ..datasets.dataset import Dataset
from ..jobs.staged_output import StagedOutput
from .base import Batch, Format, PlacedScene
from .options import SplitOptions

_SPLITS = ("train", "val", "test")
_PERIOD = 1_000_000
"""The deal starts again after this many scenes, so that a scene named after a date is dealt at once."""


def assign_splits(scenes: int, val: float, test: float) -> list[str]:
    """The splits of the scenes numbered from 0. Each goes to the split that is furthest below its share."""
    shares = {name: share for name, share in zip(_SPLITS, (1 - val - test, val, test), strict=True) if share}
    counts = dict.fromkeys(shares, 0)
    dealt: list[str] = []

    def need(name: str) -> tuple[bool, float]:
        return counts[name] == 0, shares[name] * (len(dealt) + 1) - counts[name]

    while len(dealt) < scenes:
        name = max(shares, key=need) if dealt else "train"
        counts[name] += 1
        dealt.append(name)
    return dealt


def place_scenes(dataset: Dataset, writer: Format) -> tuple[list[PlacedScene], list[str]]:
    """Each scene with its split, which depends on its number alone, and notes on splits that stay empty."""
    options = writer.options
    if not isinstance(options, SplitOptions):
        return [PlacedScene(scene, "") for scene in dataset.scenes], []
    val = options.val
    if val is None:
        val = 0.0 if any(scene.split == "val" for scene in dataset.scenes) else writer.default_val
    dealt = assign_splits(max(scene.number % _PERIOD for scene in dataset.scenes) + 1, val, options.test)
    splits = [scene.split or dealt[scene.number % _PERIOD] for scene in dataset.scenes]
    notes = [
        f"Splits go by a scene's number, and none of these scenes falls into {name}"
        for name, share in zip(_SPLITS, (1, val, options.test), strict=True)
        if share and name not in splits
    ]
    if val + options.test >= 1:
        notes.append(f"With {val:g} for validation, hardly a scene is left for training; see " + flag("val"))
    folders = [split + writer.split_suffix for split in splits]
    return list(map(PlacedScene, dataset.scenes, folders)), notes


def withdraw_misplaced(output: StagedOutput, batches: list[Batch], split_suffix: str) -> list[str]:
    """Sets aside what an earlier export put into another split than its scene belongs to. Returns notes.

    The first release dealt scenes by their order, so completing a dump moved them.
    """
    folders = {split + split_suffix for split in _SPLITS}
    split_of_batch = {batch.name: batch.split for batch in batches}
    notes = []
    for name in output.recorded_names():
        record = output.record(name)
        if record is None or not record.facts:
            continue
        # A BOP scene has its split in its name, and so is now known by another.
        names = [name, *(f"{folder}/{name.partition('/')[2]}" for folder in folders)]
        split = next((split_of_batch[one] for one in names if one in split_of_batch), "")
        is_in = {part for file in record.files for part in PurePosixPath(file).parts[:2]} & folders
        if split and is_in and split not in is_in:
            notes.append(f"{name} belongs in {split}; its earlier files are now in {output.withdraw(name)}")
    return notes
