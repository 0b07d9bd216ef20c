"""Finds the images that must stay in one split: the views of one scene, and the twins of that scene.

Scenes are twins if two of their images have the same image file's content, show the same classes in the
same poses, or were derived from one rendered scene. Names and numbers do not count.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..io.files import file_sha256
from .dataset import DatasetScene, ImageSummary, pose_fingerprint
from .splits import HELD_OUT

_SAME_PLACE_M = 1e-4
_LEAST_MULTI_VIEW_SHARE = 0.9
"""If fewer of a folder's views share their objects' places with another view, it may be a video."""


@dataclass(eq=False)
class ViewGroup:
    """The views of one arrangement of objects. A BOP folder of rendered images often holds many."""

    scene: DatasetScene
    places: list[int] = field(default_factory=list)
    """Of its images in `scene`."""
    class_ids: set[int] = field(default_factory=set)
    fingerprints: set[Hashable] = field(default_factory=set)
    image_files: list[Path] = field(default_factory=list)

    def add(self, place: int, image: ImageSummary) -> None:
        self.places.append(place)
        self.class_ids.update(image.class_ids)
        self.fingerprints.update(image.fingerprints)
        if image.class_ids:
            self.fingerprints.add(pose_fingerprint(image.class_ids, image.camera_from_model))
        if image.rgb_file:
            self.image_files.append(image.rgb_file)


def whole_scene(scene: DatasetScene) -> ViewGroup:
    group = ViewGroup(scene)
    for place, image in enumerate(scene.summaries()):
        group.add(place, image)
    return group


def view_groups(scene: DatasetScene) -> list[ViewGroup]:
    """Divides a folder by the scenes of its views, where the records or the world poses tell them."""
    images = list(scene.summaries())
    origins: Sequence[Hashable] = [image.origin for image in images]
    if None in origins:
        origins = _arrangement_numbers(images)
    groups: dict[Hashable, ViewGroup] = {}
    for place, (origin, image) in enumerate(zip(origins, images, strict=True)):
        groups.setdefault(origin, ViewGroup(scene)).add(place, image)
    if len(groups) > 1 and images[0].origin is None:
        _link_to_neighbouring_folders(list(groups.values()), images)
    return list(groups.values())


def _world_places(image: ImageSummary) -> Iterator[Hashable]:
    """Each object's cell in two shifted grids, as rounding may put one place into two cells of either."""
    assert image.camera_from_world is not None
    world_from_model = np.linalg.inv(image.camera_from_world) @ image.camera_from_model
    for shift in (0.25, 0.75):
        cells = np.floor(world_from_model[:, :3, 3] / _SAME_PLACE_M + shift).tolist()
        yield from ((shift, class_id, *cell) for class_id, cell in zip(image.class_ids, cells, strict=True))


def _arrangement_numbers(images: Sequence[ImageSummary]) -> list[int]:
    """Counts up at each view from which on no object stands where one stood before. All 0 if unknown."""
    unknown = [0] * len(images)
    if any(image.camera_from_world is None for image in images):
        return unknown
    image_ids, view_of_image = np.unique([image.image_id for image in images], return_inverse=True)
    views_by_place: dict[Hashable, list[int]] = {}
    continues = np.ones(len(image_ids), dtype=bool)  # so does a view without objects
    for view, image in zip(view_of_image.tolist(), images, strict=True):
        try:
            for place in _world_places(image):
                views_by_place.setdefault(place, []).append(view)
                continues[view] = False
        except np.linalg.LinAlgError:  # some writers put zeros for a camera pose that they lack
            return unknown
    for views in views_by_place.values():
        continues[min(views) + 1 : max(views) + 1] = True
    numbers = np.cumsum(~continues)
    has_other_views = np.bincount(numbers)[numbers] > 1
    return numbers[view_of_image].tolist() if has_other_views.mean() >= _LEAST_MULTI_VIEW_SHARE else unknown


def _link_to_neighbouring_folders(groups: list[ViewGroup], images: Sequence[ImageSummary]) -> None:
    """A writer that fills folders of 1,000 images cuts a scene in two where a folder ends."""
    scene = groups[0].scene
    for group, seam in ((groups[0], scene.number), (groups[-1], scene.number + 1)):
        for place in group.places:
            group.fingerprints.update((scene.split, seam, cell) for cell in _world_places(images[place]))


def equal_files(owners: dict[Path, int]) -> Iterator[list[Path]]:
    """The sets of files with equal content that have several owners. Few are read, as sizes differ."""
    by_size: dict[int, list[Path]] = {}
    for path in owners:
        with suppress(OSError):  # whoever needs the file reports it
            by_size.setdefault(path.stat().st_size, []).append(path)

    def shared(candidates: Iterable[list[Path]]) -> Iterator[list[Path]]:
        return (paths for paths in candidates if len({owners[path] for path in paths}) > 1)

    for paths in shared(by_size.values()):
        by_content: dict[str, list[Path]] = {}
        for path in paths:
            with suppress(OSError):
                by_content.setdefault(file_sha256(path), []).append(path)
        yield from shared(by_content.values())


def twin_sets(groups: Sequence[ViewGroup], *, only_leaks: bool = False) -> list[list[ViewGroup]]:
    """Sorts the groups into sets of twins, in their order. A group without a twin is a set of one.

    With `only_leaks`, image files are compared only between training and held-out splits.
    """
    first_twin = list(range(len(groups)))

    def first_of(index: int) -> int:
        while first_twin[index] != index:
            index = first_twin[index]
        return index

    def unite(one: int, other: int) -> None:
        earlier, later = sorted((first_of(one), first_of(other)))
        first_twin[later] = earlier

    first_with: dict[Hashable, int] = {}
    for index, group in enumerate(groups):
        for key in (*group.fingerprints, *group.image_files):
            unite(first_with.setdefault(key, index), index)
    owners = {path: first_with[path] for group in groups for path in group.image_files}
    if only_leaks:
        is_held_out = [group.scene.role in HELD_OUT for group in groups]
        owners = {path: is_held_out[index] for path, index in owners.items()}
    for first, *others in equal_files(owners):
        for other in others:
            unite(first_with[first], first_with[other])

    sets: dict[int, list[ViewGroup]] = {}
    for index, group in enumerate(groups):
        sets.setdefault(first_of(index), []).append(group)
    return list(sets.values())


def leaks(scenes: Sequence[DatasetScene]) -> Iterator[tuple[DatasetScene, DatasetScene]]:
    """Each pair of a training scene and a held-out twin of it."""
    if {scene.role in HELD_OUT for scene in scenes} != {True, False}:
        return
    for twins in twin_sets([whole_scene(scene) for scene in scenes], only_leaks=True):
        held_out = [group.scene for group in twins if group.scene.role in HELD_OUT]
        trained = [group.scene for group in twins if group.scene.role not in HELD_OUT]
        yield from ((one, other) for other in held_out for one in trained)
