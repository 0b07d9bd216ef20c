"""Finds the images and the classes of the ground truth that predictions name."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.messages import count, flag
from ...core.poses import Ints
from ...datasets.splits import split_role
from .ground_truth import GroundTruth, LabelledImage
from .predictions import Layout, Predictions


def match_images(predictions: Predictions, splits: Sequence[GroundTruth]) -> tuple[Predictions, GroundTruth]:
    """The first of the splits that has every image that is named, and the predictions with its places."""
    tried = []
    for split in splits:
        places = find_images(predictions, split)
        if (places >= 0).all():
            _require_only_one(predictions, split, splits)
            return replace(predictions, images=places[predictions.images]), split
        tried.append((split, np.flatnonzero(places < 0)))
    nearest, unknown = min(tried, key=lambda attempt: len(attempt[1]))
    name = predictions.image_names[unknown[0]]
    example = "scene {}, image {}".format(*name) if isinstance(name, tuple) else repr(name)
    where = nearest.root / nearest.split if nearest.dataset else nearest.root
    cause = f"it names {count(len(unknown), 'image')} that {where} lacks, such as {example}"
    remedy = f"Name images as the ground truth does, whose first is {_described(nearest.images[0])}"
    raise InputError(predictions.path, cause, remedy)


def find_images(predictions: Predictions, split: GroundTruth) -> Ints:
    """For each of `image_names`: its place in the split or -1, by the way of naming that finds the most."""
    best = np.full(len(predictions.image_names), -1)
    for names_of in _ways_to_name(predictions.layout, split):
        by_name = _places_by_name(split.images, names_of)
        places = np.array([by_name.get(_plain(name), -1) for name in predictions.image_names])
        best = max(best, places, key=lambda found: np.count_nonzero(found >= 0))
        if (best >= 0).all():
            break
    return best


def _require_only_one(predictions: Predictions, split: GroundTruth, splits: Sequence[GroundTruth]) -> None:
    """Nothing says which of two test splits is meant, such as those of T-LESS's sensors."""
    peers = [one for one in splits if split_role(one.split) == split_role(split.split)]
    fitting = [one.split for one in peers if one is split or (find_images(predictions, one) >= 0).all()]
    if len(fitting) > 1:
        cause = f"the splits {' and '.join(fitting)} each have the images that it names"
        raise InputError(predictions.path, cause, "Choose one with " + flag("splits"))


def _ways_to_name(layout: Layout, split: GroundTruth) -> Iterator[Callable[[LabelledImage], set[Any]]]:
    if layout in ("bop_csv", "bop_json"):
        yield lambda image: {(image.scene_id, image.image_id)}
        return
    if layout == "coco":
        if split.dataset and not split.dataset.dump and len({one.scene_id for one in split.images}) == 1:
            yield lambda image: {image.image_id}  # as in the scene's own COCO file
        yield lambda image: {image.number}
    yield lambda image: image.stems()


def _places_by_name(
    images: Sequence[LabelledImage], names_of: Callable[[LabelledImage], set[Any]]
) -> dict[Hashable, int]:
    """A name that several images share is left out."""
    named = [(_plain(name), place) for place, image in enumerate(images) for name in names_of(image)]
    uses = Counter(name for name, _ in set(named))
    return {name: place for name, place in named if uses[name] == 1}


def _plain(name: Hashable) -> Hashable:
    """Ultralytics turns a stem such as 000012 into a number."""
    return int(name) if isinstance(name, str) and name.isdecimal() else name


def _described(image: LabelledImage) -> str:
    ways = [f"the file {min(image.stems())}"]
    if image.number is not None:
        ways.append(f"image_id {image.number} in COCO results")
    if image.scene_id is not None:
        ways.append(f"scene {image.scene_id}, image {image.image_id} in BOP's files")
    return ", or ".join(ways)


def ids_by_name(trained_classes: dict[int, str], classes: dict[int, str]) -> dict[int, int] | None:
    """Each training class's id in the ground truth, or -1. None if the two share no name."""
    by_name = {name.casefold(): class_id for class_id, name in classes.items()}
    ids = {key: by_name.get(name.casefold(), -1) for key, name in trained_classes.items()}
    ids |= {key: key for key, name in trained_classes.items() if classes.get(key) == name}  # names may repeat
    return ids if any(class_id >= 0 for class_id in ids.values()) else None


def match_classes(
    predictions: Predictions, classes: dict[int, str], trained_classes: dict[int, str]
) -> tuple[Predictions, list[str]]:
    """Gives the predictions the ground truth's class ids, and notes on that.

    Ultralytics numbers classes by their place in the training set's list, or else in the ground truth's.
    """
    if not predictions.is_ultralytics:
        _require_known_classes(predictions, classes)
        return predictions, []
    if by_name := ids_by_name(trained_classes, classes):
        names = list(trained_classes.values())
        ids = list(by_name.values())
    else:
        names = list(classes.values())
        ids = list(classes)
    _require_known_classes(predictions, dict(enumerate(names)))
    matched = replace(predictions, class_ids=np.take(ids, predictions.class_ids))
    absent = [name for name, class_id in zip(names, ids, strict=True) if class_id < 0]
    if not absent:
        return matched, []
    note = f"The ground truth has no class {', '.join(absent)}, so those are not scored"
    return matched.where(np.flatnonzero(matched.class_ids >= 0)), [note]


def _require_known_classes(predictions: Predictions, names: dict[int, str]) -> None:
    unknown = np.setdiff1d(predictions.class_ids, list(names))
    if len(unknown):
        known = ", ".join(f"{key} ({name})" for key, name in list(names.items())[:12])
        what = "class index" if predictions.is_ultralytics else "class"
        cause = f"it names the {what} {unknown[0]}, which the ground truth lacks. That has {known}"
        raise InputError(predictions.path, cause, class_remedy(predictions))


def class_remedy(predictions: Predictions) -> str:
    by_name = ", or match them by name with " + flag("trained-on")
    return "Number the classes as the ground truth does" + (by_name if predictions.is_ultralytics else "")
