"""A sequence of images, grouped into scenes."""

import operator
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from ..core.errors import InputError
from ..core.poses import Floats
from ..io.files import content_sha256
from ..io.images import SUFFIXES, image_size
from .bop.layout import Stream
from .dump.reader import Dump
from .image import DatasetModel, Image
from .splits import RENDERED_SPLIT, Role, split_role

_ENTRIES_SAMPLED = 64
"""Enough for the folders of one BOP scene with several sensors."""

T = TypeVar("T")

_GOLDEN_RATIO = 0.618034


class ImageSummary(NamedTuple):
    """What twins are found by. It is read from the JSON alone, and much faster than an `Image`."""

    image_id: int
    class_ids: list[int]
    camera_from_model: Floats
    """(N, 4, 4), in metres, of the instances that have a class."""
    camera_from_world: Floats | None
    rgb_file: Path | None
    origin: Hashable
    """Equal for the views of one scene. None if no record says which those are."""
    fingerprints: list[Hashable]
    """Any image that shares one is of the same scene."""


def pose_fingerprint(class_ids: Sequence[int], poses_m: Floats) -> int:
    """Equal for the same classes in the same poses, to 0.01 mm, in any order."""
    rows = np.column_stack([class_ids, np.rint(poses_m[:, :3].reshape(-1, 12) * 1e5)])
    return hash(frozenset(map(tuple, rows.tolist())))


class DatasetScene(ABC):
    """The images of one scene, from all its sensors. It is small enough to be sent to a worker."""

    name: str
    number: int
    split: str = RENDERED_SPLIT
    """The folder of its split in the dataset that it is read from."""
    source: int = 0
    """Which of several joined datasets that is."""

    @property
    def role(self) -> Role | None:
        return split_role(self.split)

    @property
    def own_number(self) -> int:
        """Its number before its dataset was joined with others."""
        return self.number

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def image(self, place: int) -> Image: ...

    @abstractmethod
    def sha256(self) -> str:
        """Changes when anything changes that an export of this scene is derived from."""

    def summaries(self) -> Iterator[ImageSummary]:
        """One for each image, in order."""
        for image in self:
            instances = image.without_distractors().instances
            class_ids = [instance.class_id or 0 for instance in instances]
            poses_m = np.reshape([instance.camera_from_model for instance in instances], (-1, 4, 4))
            yield ImageSummary(image.image_id, class_ids, poses_m, None, image.rgb_file, self.name, [])

    def views(self) -> list[list[int]]:
        """The places of the images that the sensors took together, for each such moment."""
        return group_places(image.image_id for image in self)

    def __iter__(self) -> Iterator[Image]:
        return map(self.image, range(len(self)))


class ScenePart(DatasetScene):
    """Some of a folder's images, as a scene of their own."""

    def __init__(self, scene: DatasetScene, places: list[int], suffix: str) -> None:
        self._scene = scene
        self._places = places
        self._suffix = suffix
        self.name = f"{scene.name}-{suffix}"
        self.number = scene.number
        self.split = scene.split
        self.source = scene.source

    def __len__(self) -> int:
        return len(self._places)

    def image(self, place: int) -> Image:
        return replace(self._scene.image(self._places[place]), scene=self.name)

    def __iter__(self) -> Iterator[Image]:
        wanted = set(self._places)
        return (replace(image, scene=self.name) for place, image in enumerate(self._scene) if place in wanted)

    def __copy__(self) -> "ScenePart":
        """What the copy reads is let go of with it."""
        return ScenePart(copy(self._scene), self._places, self._suffix)

    def sha256(self) -> str:
        return content_sha256([self._scene.sha256(), self._places])


class ImageSequence(ABC):
    """One sensor's images in one scene, by image id. It reads damaged labels as they are.

    It holds no file's content, so it is cheap to keep and to send to a worker. Its methods raise
    InputError for what cannot be read at all.
    """

    scene: str
    """The scene's name: `000003` in a dump, and `train_pbr/000003` in a BOP dataset."""
    sensor: str

    @property
    def label(self) -> str:
        return f"{self.scene}:{self.sensor}" if self.sensor else self.scene

    @abstractmethod
    def image_ids(self) -> list[int]: ...

    @abstractmethod
    def image(self, image_id: int) -> Image: ...

    @abstractmethod
    def bop_stream(self) -> Stream | None:
        """Its BOP files, where a corrected pose is saved. For a run these are in its `bop` folder."""


def group_places(image_ids: Iterable[int]) -> list[list[int]]:
    places: dict[int, list[int]] = {}
    for place, image_id in enumerate(image_ids):
        places.setdefault(image_id, []).append(place)
    return [places[image_id] for image_id in sorted(places)]


class Dataset(Sequence[Image]):
    """What `open_dataset` returns: a sequence of `Image`, scene after scene. It can be pickled.

    Attributes:
        root: The folder of the dump or the BOP dataset.
        classes: The name of each class, by id.
        models: By `obj_id`. Each has `farthest_points_m(count)`, its `symmetries_m` and its `file`.

    Raises:
        InputError: On indexing an image whose record is missing or damaged.

    Example:
        >>> dataset = groundtrace.open_dataset("run")
        >>> names = [dataset.classes.get(instance.class_id) for instance in dataset[-1].instances]
    """

    root: Path
    dump: Dump | None = None
    """The dump or the pack that it is read from."""

    @property
    def sources(self) -> Sequence["Dataset"]:
        """The datasets that it was joined from, or itself."""
        return [self]

    @property
    @abstractmethod
    def scenes(self) -> Sequence[DatasetScene]:
        """A `cached_property` in each subclass, so that `with_scenes` can set it."""

    def with_scenes(self, scenes: Iterable[DatasetScene]) -> "Dataset":
        """A copy that holds the images of only these of its scenes."""
        chosen = copy(self)
        vars(chosen)["scenes"] = list(scenes)
        vars(chosen).pop("_starts", None)
        return chosen

    @property
    @abstractmethod
    def sequences(self) -> Sequence[ImageSequence]:
        """Each sensor of each scene that has poses, damaged ones included."""

    def find_sequence(self, scene: str | int, sensor: str = "") -> ImageSequence:
        """The first sequence of a scene, which is given by its number, its name or a sequence's label."""
        name, _, named_sensor = str(scene).partition(":")
        sensor = sensor or named_sensor
        for sequence in self.sequences:
            folder = sequence.scene.rpartition("/")[2]
            has_number = name.isdecimal() and folder.isdecimal() and int(name) == int(folder)
            if (has_number or name == sequence.scene) and sensor in ("", sequence.sensor):
                return sequence
        wanted = f"{name}:{sensor}" if sensor else name
        labels = ", ".join(sequence.label for sequence in self.sequences[:6])
        remedy = f"Choose from {labels}" if labels else "Choose a split that has poses"
        raise InputError(self.root, f"it has no scene {wanted!r} with poses", remedy)

    def find_image(self, scene: str | int, image_id: int, sensor: str = "") -> Image:
        """Looks an image up by its scene, its id within that scene, and its sensor."""
        return self.find_sequence(scene, sensor).image(image_id)

    def locate(self, file: str) -> tuple[ImageSequence, int | None] | None:
        """The sequence that a finding's file belongs to, and the image's id if that is a dump's file."""
        return None

    @property
    @abstractmethod
    def classes(self) -> dict[int, str]: ...

    @property
    def declared_classes(self) -> dict[int, str]:
        """The classes that are known without reading any scene."""
        return self.classes

    @property
    @abstractmethod
    def models(self) -> dict[int, DatasetModel]: ...

    @property
    @abstractmethod
    def lineage_sha256(self) -> str:
        """A hash that tells this dataset from others, and stays the same when a run is extended."""

    @abstractmethod
    def hashes(self) -> dict[str, str]:
        """What an export records of the dataset as it is now."""

    def models_stamp(self) -> str:
        """Changes when a model is edited. It is empty for a dump, whose models never change."""
        return ""

    def require_intact(self) -> None:
        """Raises InputError if the files that all images share are not fit to derive a dataset from."""

    def notes(self) -> list[str]:
        """What someone who derives a dataset from this one should know."""
        return []

    @cached_property
    def _starts(self) -> Sequence[int]:
        return list(accumulate(map(len, self.scenes), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Image]:
        for scene in self.scenes:
            yield from scene

    @overload
    def __getitem__(self, index: int) -> Image: ...

    @overload
    def __getitem__(self, index: slice) -> list[Image]: ...

    def __getitem__(self, index: Any) -> Image | list[Image]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.root} has {len(self)} images, and so none at index {index}")
        place = int(index) % len(self)
        scene = bisect_right(self._starts, place) - 1
        return self.scenes[scene].image(place - self._starts[scene])

    def __repr__(self) -> str:
        return f"<groundtrace.Dataset of {len(self):,} images in {self.root}>"


def sampled_image_px(root: Path) -> int:
    """The pixels of the largest among the first images of a dump or a BOP dataset. 0 if none is readable."""
    largest = 0
    # Three levels down, a dump has the files of its frames, and a BOP dataset has its folders of images.
    for entry in islice(root.glob("[!.]*/*/*"), _ENTRIES_SAMPLED):
        with suppress(InputError, OSError):  # the job itself reports what is damaged
            path = next(entry.glob("[!.]*"), entry)
            if path.suffix.lower() in SUFFIXES:
                width, height = image_size(path)
                largest = max(largest, width * height)
    return largest


def spread(items: Sequence[T], most: int) -> list[T]:
    """One item from each of `most` equal stretches, in order, or all if there are no more than that.

    The place within the stretch varies. Even steps through scenes of equal length would take the same frame
    of every scene.
    """
    if len(items) <= most:
        return list(items)
    chosen = []
    for stretch in range(most):
        start = stretch * len(items) // most
        end = (stretch + 1) * len(items) // most
        chosen.append(items[start + int(stretch * _GOLDEN_RATIO % 1 * (end - start))])
    return chosen
