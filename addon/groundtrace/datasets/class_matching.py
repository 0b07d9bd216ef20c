"""Matches the classes of several datasets by name and mesh, and gives them one set of ids."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.mesh import Mesh
from ..core.poses import Floats, pose
from .bop.models import MeshFile
from .dataset import Dataset
from .image import DatasetModel, Instance

_UNNAMED = re.compile(r"obj_\d+")
_SAME_SHAPE = 1e-3
"""Of a mesh's size. That is more than a file's rounding, and less than any revision of a part."""
_SAME_ORIGIN_M = 1e-6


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
    """One model of a source's class, or a class that has none."""

    class_id: int
    name: str
    model: DatasetModel | None

    @property
    def ids(self) -> set[int]:
        return {self.class_id, self.model.obj_id} if self.model else {self.class_id}

    @property
    def is_named(self) -> bool:
        """BOP's `obj_000001` is no name."""
        return not _UNNAMED.fullmatch(self.name)

    @cached_property
    def shape(self) -> _Shape | None:
        return _Shape.of(self.model.read_m()) if self.model and self.model.file else None

    def is_same_as(self, other: "_Object") -> bool:
        """Name and mesh must agree, as far as both have them."""
        has_same_name = self.name.casefold() == other.name.casefold()
        if self.shape is None or other.shape is None:
            return has_same_name
        return (has_same_name or not (self.is_named and other.is_named)) and self.shape.matches(other.shape)


def _objects_of(source: Dataset) -> list[_Object]:
    objects = []
    for model in source.models.values():
        class_id = model.info["category_id"] if source.dump else model.obj_id
        objects.append(_Object(class_id, source.classes[class_id], model))
    with_model = {one.class_id for one in objects}
    return objects + [_Object(i, name, None) for i, name in source.classes.items() if i not in with_model]


@dataclass
class IdMap:
    """Converts one source's labels to the joined dataset's. Each key is an id of that source."""

    class_ids: dict[int, int] = field(default_factory=dict)
    models: dict[int, DatasetModel] = field(default_factory=dict)
    own_from_joined: dict[int, Floats] = field(default_factory=dict)
    """By `obj_id`, for the models whose origin is elsewhere in the joined dataset."""

    def convert(self, instance: Instance) -> Instance:
        if instance.class_id is None:
            return instance
        changes: dict[str, Any] = {"class_id": self.class_ids[instance.class_id]}
        if instance.obj_id is not None:
            model = self.models[instance.obj_id]
            changes |= {"obj_id": model.obj_id, "about_model": model}
            if model.file and not instance.deforming:
                changes["model"] = MeshFile(model.file, model.metres_per_unit)
        if instance.obj_id in self.own_from_joined and not instance.deforming:
            changes["camera_from_model"] = instance.camera_from_model @ self.own_from_joined[instance.obj_id]
            changes["declared_box_m"] = None
        return replace(instance, **changes)


class ClassCatalogue:
    """The classes and models of the sources that were added so far."""

    def __init__(self) -> None:
        self.classes: dict[int, str] = {}
        self.models: dict[int, DatasetModel] = {}
        self.notes: list[str] = []
        """On the classes that had to be renamed."""
        self._joined_ids: dict[_Object, tuple[int, int]] = {}
        """The `class_id` and `obj_id` of each object, as it was first met."""

    def add(self, source: Dataset) -> IdMap:
        """An object that matches no earlier one keeps its ids if they are free, and else gets the next."""
        objects = _objects_of(source)
        matches = self._matches(objects, source)
        new = [own for own in objects if own not in matches]
        ids = IdMap({own.class_id: self._joined_ids[known][0] for own, known in matches.items()})
        taken = {*self.classes, *self.models}
        free_ids = count(max(taken.union(*(own.ids for own in new)), default=0) + 1)
        earlier_names = {name.casefold() for name in self.classes.values()}
        for own in new:
            class_id = own.class_id
            obj_id = own.model.obj_id if own.model else class_id
            if own.ids & taken:
                class_id = obj_id = next(free_ids)
            class_id = ids.class_ids.setdefault(own.class_id, class_id)
            if class_id not in self.classes:
                self.classes[class_id] = self._free_name(own, class_id, earlier_names, source)
            self._joined_ids[own] = class_id, obj_id
        for own in objects:
            self._link_model(own, matches.get(own, own), ids)
        return ids

    def _matches(self, objects: list[_Object], source: Dataset) -> dict[_Object, _Object]:
        """Equal names go first, as objects that differ only in their print have the same mesh."""
        matches: dict[_Object, _Object] = {}
        unmatched = list(self._joined_ids)
        for needs_same_name, own in product((True, False), objects):
            candidates = (known for known in unmatched if own.name == known.name or not needs_same_name)
            if own not in matches and (known := next(filter(own.is_same_as, candidates), None)):
                matches[own] = known
                unmatched.remove(known)
        new = [own for own in objects if own not in matches]
        for these, those in ((new, unmatched), (unmatched, new)):
            unknown = [one.name for one in these if not one.is_named and one.shape is None]
            named = [one.name for one in those if one.is_named]
            if unknown and named:
                cause = f"{unknown[0]} has neither a mesh nor a name, so it may or may not be {named[0]}"
                remedy = "Add its model to its dataset, or give it a `name` in models/models_info.json"
                raise InputError(source.root, cause, remedy)
        return matches

    def _free_name(self, own: _Object, class_id: int, earlier_names: set[str], source: Dataset) -> str:
        name = own.name if own.is_named or class_id == own.class_id else f"obj_{class_id:06d}"
        if name.casefold() in earlier_names:
            name = f"{name}_{class_id}"
        if name != own.name:
            note = f"{own.name} of {source.root} matches no earlier mesh, so it is the class {name}"
            self.notes.append(note)
        return name

    def _link_model(self, own: _Object, known: _Object, ids: IdMap) -> None:
        """The joined dataset has the first mesh that any source gives for an object."""
        if own.model is None:
            return
        class_id, obj_id = self._joined_ids[known]
        if obj_id not in self.models or (own.model.file and not self.models[obj_id].file):
            info = own.model.info | {"name": self.classes[class_id], "category_id": class_id}
            self.models[obj_id] = replace(own.model, obj_id=obj_id, info=info)
            if own is not known:
                known.shape = own.shape
        elif own.shape and known.shape:
            offset_m = own.shape.centre_m - known.shape.centre_m
            if np.abs(offset_m).max() > _SAME_ORIGIN_M:
                ids.own_from_joined[own.model.obj_id] = pose(np.eye(3), offset_m)
        ids.models[own.model.obj_id] = self.models[obj_id]
