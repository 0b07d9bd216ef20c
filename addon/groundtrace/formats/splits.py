"""Assigns an export's scenes to train, val and test. A scene's views and its twins stay in one split."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgspec

from ..core.errors import InputError
from ..core.messages import count, flag
from ..datasets.dataset import Dataset, ScenePart
from ..datasets.provenance import ExportFacts
from ..datasets.splits import HELD_OUT, ROLES, Role
from ..datasets.twins import ViewGroup, twin_sets, view_groups, whole_scene
from ..jobs.resumable_output import StagedOutput
from ..tools.check.splits import coco_images
from .base import Batch, Format, PlacedScene
from .options import SplitOptions

_PERIOD = 1_000_000
"""The order of splits repeats after this many scenes, so that a scene named after a date is placed fast."""


def assign_splits(scenes: int, val: float, test: float) -> list[str]:
    """The splits of the scenes numbered from 0. Each goes to the split that is furthest below its share."""
    shares = {name: share for name, share in zip(ROLES, (1 - val - test, val, test), strict=True) if share}
    counts = dict.fromkeys(shares, 0)
    assigned: list[str] = []

    def need(name: Role) -> tuple[bool, float]:
        return counts[name] == 0, shares[name] * (len(assigned) + 1) - counts[name]

    while len(assigned) < scenes:
        name = max(shares, key=need) if assigned else "train"
        counts[name] += 1
        assigned.append(name)
    return assigned


def place_scenes(dataset: Dataset, writer: Format) -> tuple[list[PlacedScene], list[str]]:
    """Each scene, or each part of one, with its split. Also returns notes for the user."""
    options = writer.options
    if not isinstance(options, SplitOptions):
        return [PlacedScene(scene, "") for scene in dataset.scenes], []
    val = options.val
    if val is None:
        val = 0.0 if any(scene.role == "val" for scene in dataset.scenes) else writer.default_val
    needs_val = writer.needs_val and options.val != 0

    if val or options.test or needs_val or any(scene.role in HELD_OUT for scene in dataset.scenes):
        groups = []
        for scene in dataset.scenes:
            groups += [whole_scene(scene)] if scene.role in HELD_OUT else view_groups(scene)
        splits = _assign_groups(groups, val, options.test, needs_val)
        if needs_val:
            _require_train_and_val(dataset, set(splits.values()))
        placed = _placed_scenes(groups, splits)
        notes = _notes_on_groups(groups, splits, dataset.classes)
    else:
        placed = [PlacedScene(scene, "train") for scene in dataset.scenes]
        notes = []

    filled = {split for _, split in placed}
    for name, share in zip(ROLES, (1, val, options.test), strict=True):
        if share and name not in filled:
            notes.append(f"None of these scenes falls into {name}")
    if writer.needs_val and "val" not in filled:
        notes.append(f"There is no val split, so give Ultralytics split={min(filled, default='train')}")
    if val + options.test >= 1:
        notes.append(f"With {val:g} for validation, hardly a scene is left for training; see " + flag("val"))
    return [PlacedScene(scene, writer.split_folder(scene, split)) for scene, split in placed], notes


def _assign_groups(groups: list[ViewGroup], val: float, test: float, needs_val: bool) -> dict[ViewGroup, str]:
    """What the source holds out stays held out. Its twins in a training split get no split at all."""
    splits: dict[ViewGroup, str] = {
        group: group.scene.role for group in groups if group.scene.role in HELD_OUT
    }
    free = [twins for twins in twin_sets(groups) if not any(group in splits for group in twins)]
    firsts = [twins[0] for twins in free]

    # The first order keeps a scene in its split when a run grows. The others fill what it leaves empty.
    orders = [_positions(groups, firsts, by_class=True), _positions(groups, firsts, by_class=False)]
    if needs_val:
        orders.append(list(range(len(firsts))))
    longest = max((position for order in orders for position in order), default=0)
    split_at = assign_splits(longest + 1, val, test)
    candidates = [[split_at[position] for position in order] for order in orders]
    for twins, split in zip(free, max(candidates, key=lambda names: len(set(names))), strict=True):
        splits |= dict.fromkeys(twins, split)
    return splits


@dataclass
class _Stratum:
    """Scenes that are linked by the classes they show, such as those of one size band."""

    class_ids: set[int]
    scenes: int
    began_at: int
    """How many scenes of no stratum, negatives or absent ones, came before its first."""


def _positions(groups: list[ViewGroup], firsts: list[ViewGroup], *, by_class: bool) -> list[int]:
    """The place of each of `firsts` in the order of `assign_splits`. It depends on earlier scenes only.

    That is its scene's number, less the earlier twins. With `by_class`, the earlier scenes of other strata
    do not count either, so that each class gets its share of each split.
    """
    positions = dict.fromkeys(firsts, 0)
    for _, of_split in groupby(groups, key=lambda group: (group.scene.source, group.scene.split)):
        strata: list[_Stratum] = []
        neutral = 0
        previous_number = -1
        for group in sorted(of_split, key=lambda group: group.scene.own_number):
            neutral += max(group.scene.own_number - previous_number - 1, 0)
            previous_number = group.scene.own_number
            if group not in positions:
                continue
            if not (by_class and group.class_ids):
                positions[group] = neutral + sum(stratum.scenes for stratum in strata)
                neutral += 1
                continue
            linked = [stratum for stratum in strata if stratum.class_ids & group.class_ids]
            earlier = sum(stratum.scenes for stratum in linked)
            began_at = min((stratum.began_at for stratum in linked), default=neutral if strata else 0)
            positions[group] = earlier + neutral - began_at
            class_ids = group.class_ids.union(*(stratum.class_ids for stratum in linked))
            strata = [stratum for stratum in strata if stratum not in linked]
            strata.append(_Stratum(class_ids, earlier + 1, began_at))
    return [position % _PERIOD for position in positions.values()]


def _require_train_and_val(dataset: Dataset, filled: set[str]) -> None:
    if "train" not in filled:
        cause = "all its scenes are held out, or are twins of one that is, so none is left to train on"
    elif "val" not in filled:
        cause = "it has no scene to spare for validation, and a scene's views and twins stay in one split"
    else:
        return
    remedy = "Export it together with more scenes, or give " + flag("val") + " 0 to do without validation"
    raise InputError(dataset.root, cause, remedy)


def _placed_scenes(groups: list[ViewGroup], splits: dict[ViewGroup, str]) -> list[PlacedScene]:
    placed = []
    for scene, of_scene in groupby(groups, key=lambda group: group.scene):
        places_by_split: dict[str, list[int]] = {}
        for group in of_scene:
            if group in splits:
                places_by_split.setdefault(splits[group], []).extend(group.places)
        for split, places in places_by_split.items():
            is_whole = len(places) == len(scene)
            placed.append(PlacedScene(scene if is_whole else ScenePart(scene, sorted(places), split), split))
    return placed


def _notes_on_groups(
    groups: list[ViewGroup], splits: dict[ViewGroup, str], names: dict[int, str]
) -> list[str]:
    notes = []
    if left_out := [group for group in groups if group not in splits]:
        images = count(sum(len(group.places) for group in left_out), "training image")
        notes.append(f"Left out as twins of held-out scenes: {images}, as in {left_out[0].scene.name}")
    trained = {i for group, split in splits.items() if split == "train" for i in group.class_ids}
    untrained = {i for group in splits for i in group.class_ids} - trained
    if trained and untrained:
        notes.append(f"Only held-out scenes show {', '.join(names[i] for i in sorted(untrained))}")
    return notes


def require_same_splits(output: StagedOutput, batches: Sequence[Batch], split_suffix: str) -> None:
    """Refuses to continue an export that holds an image which would now go elsewhere, or nowhere.

    A model may have been trained on that image already.
    """
    stored = list(_stored_images(output, split_suffix))
    batch_names = {batch.name for batch in batches}
    misplaced = [image for image in stored if image.batch not in batch_names]
    splits = {image.split for image in stored} | {batch.split for batch in batches}
    if stored and len(splits) > 1:
        split_now = {_source_image(image.provenance): batch.split for batch in batches for image in batch}
        misplaced += [image for image in stored if split_now.get(image.source_image) != image.split]
    if misplaced:
        cause = f"it holds {misplaced[0].name} in {misplaced[0].split}, where that no longer belongs"
        raise InputError(output.root, cause, "Export into a new folder with " + flag("out"))


class _StoredImage(NamedTuple):
    name: str
    batch: str
    split: str
    source_image: Hashable


def _stored_images(output: StagedOutput, split_suffix: str) -> Iterator[_StoredImage]:
    """What an export holds. Paths tell the split, except in COCO, where the annotations do."""
    folders = {role + split_suffix for role in ROLES}
    coco_splits: dict[str, str] = {}
    with suppress(InputError):  # damaged annotations are written anew
        coco_splits = {
            path.stem: split for split, paths in coco_images(output.root).items() for path in paths
        }
    for batch in output.recorded_names():
        record = output.record(batch)
        if record is None:
            continue
        try:
            msgspec.convert(record.facts, ExportFacts)
        except msgspec.ValidationError:  # the batch is damaged, or holds no images
            continue
        is_in = {part for file in record.files for part in PurePosixPath(file).parts[:2]} & folders
        for name, link in record.facts.get("links", {}).items():
            if split := min(is_in, default=coco_splits.get(name)):
                yield _StoredImage(name, batch, split, _source_image(link))


def _source_image(provenance: Mapping[str, Any]) -> Hashable:
    """Equal for an image and for its `Link` in an export, however the export has numbered it."""
    image_id = provenance.get("source_im_id", provenance.get("im_id"))
    return provenance.get("source", 0), provenance.get("frame") or (provenance["scene"], image_id)
