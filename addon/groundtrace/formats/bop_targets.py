"""The target lists of an export: the test images and instances that BOP's evaluation asks for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..datasets.bop.layout import Stream
from ..datasets.bop.scene import Scene
from ..datasets.bop.test_targets import DETECTION, LOCALIZATION, MULTIVIEW, read_targets, target_counts

_Published = dict[tuple[int, int], dict[int, int]]
"""How many instances of each object a list asks for, by scene and image."""


class SourceDataset(NamedTuple):
    root: Path
    obj_ids: Mapping[int, int]
    """The exported id of each of its objects that may have got another."""


def target_lists(streams: Sequence[Stream], sources: Mapping[int, SourceDataset]) -> dict[str, Any]:
    """The content of each list, by its file's name. The two for single views go by a scene's first sensor.

    Args:
        streams: Those of one test split.
        sources: By scene id, the dataset in which a scene had the same ids. If that has lists of its own,
            their choice of targets stands, as published scores rest on it.
    """
    read_published = cache(_read_published)
    localization = []
    sensors_by_image: dict[tuple[int, int], list[str]] = {}
    detection = []
    for stream in streams:
        scene = Scene(stream)
        scene_id = int(stream.folder.name)
        root, obj_ids = sources.get(scene_id, (None, {}))
        instances = read_published(root, LOCALIZATION)
        images = read_published(root, DETECTION) or instances
        for image_id in scene.gt:
            key = (scene_id, image_id)
            is_first_sensor = key not in sensors_by_image
            sensors_by_image.setdefault(key, []).append(stream.sensor or stream.image_folder.name)
            if not is_first_sensor:
                continue
            is_target = key in images or not images
            if is_target:
                detection.append(key)
            counts: Mapping[int, int] = {}
            if instances:
                listed = {obj_ids.get(i, i): number for i, number in instances.get(key, {}).items()}
                counts = Counter(listed) & Counter(
                    scene.poses(image_id).obj_ids
                )  # a filter may have removed some
            elif is_target:
                counts = target_counts(scene, image_id) or {}
            for obj_id, number in counts.items():
                localization.append(_entry(*key) | {"obj_id": obj_id, "inst_count": number})
    multiview = []
    for scene_id, image_id in detection:
        views = [[sensor, image_id] for sensor in sensors_by_image[scene_id, image_id]]
        multiview.append(_entry(scene_id, views))
    return {LOCALIZATION: localization, DETECTION: [_entry(*key) for key in detection], MULTIVIEW: multiview}


def _entry(scene_id: int, im_id: Any) -> dict[str, Any]:
    return {"scene_id": scene_id, "im_id": im_id}


def _read_published(root: Path | None, name: str) -> _Published:
    """Empty if there is no such list."""
    published: _Published = {}
    if root is None or not (root / name).is_file():
        return published
    for target in read_targets(root / name):
        if isinstance(target.im_id, int):
            counts = published.setdefault((target.scene_id, target.im_id), {})
            if target.obj_id is not None:
                counts[target.obj_id] = target.inst_count or 1
    return published
