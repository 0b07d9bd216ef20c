"""Several runs and BOP datasets as one. The first keeps its ids and names, and the others adapt to it."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.mesh import Mesh
from ..core.poses import Floats, pose
from ..io.files import content_sha256
from .bop.models import MeshFile
from .dataset import Dataset, DatasetScene, ImageSequence, ImageSummary
from .image import DatasetModel, Image, Instance

_UNNAMED = re.compile(r"obj_\d+")
_SAME_SHAPE = 1e-3
"""Of a mesh's size. That is more than a file's rounding, and less than any revision of a part."""


class _Shape(NamedTuple):
    """What stays of a mesh when it is stored in another format or unit, or with its origin moved."""

    centre_m: Floats
    lengths_m: Floats
    """The sides of its box, its surface's centroid within that box, and the root of its area."""

    @classmethod
    def of(cls, mesh_m: Mesh) -> "_Shape":
        triangles = mesh_m.vertices[mesh_m.faces].astype(float)
        low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
        areas = np.linalg.norm(np.cross(*(triangles[:, k] - triangles[:, 0] for k in (1, 2))), axis=1) / 2
        centroid = areas @ triangles.mean(axis=1) / max(areas.sum(), np.finfo(float).tiny)
        return cls((low + high) / 2, np.array([*(high - low), *(centroid - low), np.sqrt(areas.sum())]))

    def matches(self, other: "_Shape") -> bool:
        return bool(np.abs(self.lengths_m - other.lengths_m).max() <= _SAME_SHAPE * self.lengths_m[:3].max())


@dataclass(eq=False)
class _Object:
    """One model of a class, or a class that has none."""

    class_id: int
    name: str
    model: DatasetModel | None

    @cached_property
    def shape(self) -> _Shape | None:
        return _Shape.of(self.model.read_m()) if self.model and self.model.file else None

    def is_same_as(self, other: "_Object") -> bool:
        """Name and mesh must agree, as far as both have them. BOP's `obj_000001` is no name."""
        has_same_name = self.name.casefold() == other.name.casefold()
        if self.shape is None or other.shape is None:
            return has_same_name
        is_unnamed = bool(_UNNAMED.fullmatch(self.name) or _UNNAMED.fullmatch(other.name))
        return (has_same_name or is_unnamed) and self.shape.matches(other.shape)


def _objects_of(source: Dataset) -> list[_Object]:
    objects = []
    for model in source.models.values():
        class_id = model.info["category_id"] if source.dump else model.obj_id
        objects.append(_Object(class_id, source.classes[class_id], model))
    with_model = {one.class_id for one in objects}
    return objects + [_Object(i, name, None) for i, name in source.classes.items() if i not in with_model]


@dataclass
class _IdMap:
    """From one source's ids to those of the joined dataset."""

    class_ids: dict[int, int] = field(default_factory=dict)
    objects: dict[int, _Object] = field(default_factory=dict)
    """By the source's `obj_id`."""
    own_from_joined: dict[int, Floats] = field(default_factory=dict)
    """By the source's `obj_id`, for the models whose origin is elsewhere in the joined dataset."""

    def instance(self, instance: Instance) -> Instance:
        if instance.class_id is None:
            return instance
        instance = replace(instance, class_id=self.class_ids[instance.class_id])
        if instance.obj_id is None or (model := self.objects[instance.obj_id].model) is None:
            return instance
        if instance.obj_id in self.own_from_joined:
            pose_m = instance.camera_from_model @ self.own_from_joined[instance.obj_id]
            instance = replace(instance, camera_from_model=pose_m, declared_box_m=None)
        if model.file and not instance.deforming:
            instance = replace(instance, model=MeshFile(model.file, model.metres_per_unit))
        return replace(instance, obj_id=model.obj_id, about_model=model)


class _Catalogue:
    """The classes and models of the sources that were added so far."""

    def __init__(self) -> None:
        self.objects: list[_Object] = []
        self.notes: list[str] = []

    def add(self, source: Dataset) -> _IdMap:
        """An object that matches none keeps its id if that is free, and otherwise gets the next."""
        own_objects = _objects_of(source)
        matches = self._matches(own_objects)
        ids = _IdMap({own.class_id: known.class_id for own, known in matches.items()})
        taken = {i for one in self.objects for i in _ids_of(one)}
        wanted = {i for one in own_objects if one not in matches for i in _ids_of(one)}
        next_id = max(taken | wanted, default=0) + 1
        names = {one.class_id: one.name for one in self.objects}
        earlier_names = {name.casefold() for name in names.values()}
        for own in own_objects:
            if own not in matches:
                obj_id = own.model.obj_id if own.model else own.class_id
                class_id = own.class_id
                if taken.intersection(_ids_of(own)):
                    obj_id = class_id = next_id
                    next_id += 1
                class_id = ids.class_ids.setdefault(own.class_id, class_id)
                if class_id not in names:
                    names[class_id] = self._free_name(own, class_id, earlier_names, source)
                matches[own] = _Object(class_id, names[class_id], None)
                matches[own].model = _renumbered(own.model, obj_id, matches[own])
                self.objects.append(matches[own])
            self._link(own, matches[own], ids)
        return ids

    def _matches(self, own_objects: list[_Object]) -> dict[_Object, _Object]:
        """Equal names go first, as objects that differ only in their print have the same mesh."""
        matches: dict[_Object, _Object] = {}
        unmatched = list(self.objects)
        for needs_same_name in (True, False):
            for own in own_objects:
                candidates = (known for known in unmatched if own.name == known.name or not needs_same_name)
                if own not in matches and (known := next(filter(own.is_same_as, candidates), None)):
                    matches[own] = known
                    unmatched.remove(known)
        return matches

    def _free_name(self, own: _Object, class_id: int, earlier_names: set[str], source: Dataset) -> str:
        name = own.name
        if _UNNAMED.fullmatch(name) and class_id != own.class_id:
            name = f"obj_{class_id:06d}"
        if name.casefold() in earlier_names:
            name = f"{name}_{class_id}"
        if name != own.name:
            self.notes.append(
                f"{own.name} of {source.root} matches no earlier mesh, so it is the class {name}"
            )
        return name

    @staticmethod
    def _link(own: _Object, known: _Object, ids: _IdMap) -> None:
        if own.model is None:
            return
        if known.model is None or (own.model.file and not known.model.file):
            known.model = _renumbered(own.model, known.model.obj_id if known.model else known.class_id, known)
            vars(known).pop("shape", None)
        ids.objects[own.model.obj_id] = known
        if known.model and known.model.file != own.model.file and own.shape and known.shape:
            offset_m = own.shape.centre_m - known.shape.centre_m
            if np.abs(offset_m).max() > 1e-6:
                ids.own_from_joined[own.model.obj_id] = pose(np.eye(3), offset_m)


def _ids_of(one: _Object) -> list[int]:
    return [one.class_id, one.model.obj_id] if one.model else [one.class_id]


def _renumbered(model: DatasetModel | None, obj_id: int, owner: _Object) -> DatasetModel | None:
    if model is None:
        return None
    return replace(
        model, obj_id=obj_id, info=model.info | {"name": owner.name, "category_id": owner.class_id}
    )


@dataclass(eq=False)
class JoinedScene(DatasetScene):
    """A source's scene, with the ids, names and numbers of the joined dataset."""

    own: DatasetScene
    number: int
    name: str
    first_image_number: int
    ids: _IdMap
    source: int
    split: str

    @property
    def own_number(self) -> int:
        return self.own.number

    def __len__(self) -> int:
        return len(self.own)

    def __copy__(self) -> "JoinedScene":
        return replace(self, own=copy(self.own))

    def __iter__(self) -> Iterator[Image]:
        return map(self._joined, self.own)

    def image(self, place: int) -> Image:
        return self._joined(self.own.image(place))

    def _joined(self, image: Image) -> Image:
        return replace(
            image,
            name=f"source{self.source + 1}_{image.name}" if self.source else image.name,
            scene=self.name,
            number=self.first_image_number + image.number,
            instances=tuple(map(self.ids.instance, image.instances)),
            provenance=image.provenance | {"source": self.source},
        )

    def views(self) -> list[list[int]]:
        return self.own.views()

    def summaries(self) -> Iterator[ImageSummary]:
        for image in self.own.summaries():
            shifts = [self.ids.own_from_joined.get(class_id, np.eye(4)) for class_id in image.class_ids]
            poses_m = image.camera_from_model @ np.reshape(shifts, (-1, 4, 4))
            class_ids = [self.ids.class_ids[class_id] for class_id in image.class_ids]
            yield image._replace(class_ids=class_ids, camera_from_model=poses_m)

    def sha256(self) -> str:
        obj_ids = [[i, *_ids_of(known)] for i, known in self.ids.objects.items()]
        return content_sha256([self.own.sha256(), self.name, self.first_image_number, obj_ids])


class JoinedDataset(Dataset):
    def __init__(self, sources: Sequence[Dataset]) -> None:
        self.root = sources[0].root
        self._sources = list(sources)
        self._catalogue = _Catalogue()
        self._scenes: list[DatasetScene] = []
        next_numbers: dict[str, int] = {}
        first_image_number = 0
        for index, source in enumerate(sources):
            ids = self._catalogue.add(source)
            first_numbers = dict(next_numbers)
            for own in source.scenes:
                number = first_numbers.get(own.split, 0) + own.number
                next_numbers[own.split] = max(next_numbers.get(own.split, 0), number + 1)
                name = own.name if number == own.number else f"{number:06d}"
                if not source.dump:
                    name = f"{own.split}/{name.rpartition('/')[2]}"
                self._scenes.append(JoinedScene(own, number, name, first_image_number, ids, index, own.split))
            if len(source):
                first_image_number += source[-1].number + 1

    def with_scenes(self, scenes: Sequence[DatasetScene]) -> "JoinedDataset":
        chosen = copy(self)
        chosen._scenes = list(scenes)
        vars(chosen).pop("_starts", None)
        return chosen

    @property
    def sources(self) -> Sequence[Dataset]:
        return self._sources

    @property
    def scenes(self) -> Sequence[DatasetScene]:
        return self._scenes

    @property
    def sequences(self) -> Sequence[ImageSequence]:
        raise InputError(self.root, "a scene's name is ambiguous in several datasets", "Open one of them")

    @cached_property
    def classes(self) -> dict[int, str]:
        return dict(sorted((one.class_id, one.name) for one in self._catalogue.objects))

    @cached_property
    def models(self) -> dict[int, DatasetModel]:
        models = [one.model for one in self._catalogue.objects if one.model]
        return {model.obj_id: model for model in sorted(models, key=lambda model: model.obj_id)}

    @property
    def lineage_sha256(self) -> str:
        return content_sha256([source.lineage_sha256 for source in self._sources])

    def hashes(self) -> dict[str, str]:
        return {"sources_sha256": content_sha256([source.hashes() for source in self._sources])}

    def models_stamp(self) -> str:
        return "".join(source.models_stamp() for source in self._sources)

    def require_intact(self) -> None:
        for source in self._sources:
            source.require_intact()

    @property
    def class_notes(self) -> list[str]:
        """On the classes that had to be renamed."""
        return self._catalogue.notes

    def notes(self) -> list[str]:
        return [*self.class_notes, *(note for source in self._sources for note in source.notes())]
