"""The objects that get labels, and the BOP id of each of their shapes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.errors import GroundtraceWarning, InputError
from ...core.mesh import Mesh
from .depsgraph.frames import Assembly, CapturedFrame
from .depsgraph.materials import Effect

FIRST_SPARE_ID = 100_000
"""BOP ids for further meshes of a category start here, clear of categories that a later call may bring."""

# The same polygons, split into other triangles, have the same vertices and nearly the same area.
_SAME_VERTEX_SHARE_OF_DIAGONAL = 5e-5
_SAME_AREA_SHARE = 0.005


@dataclass(frozen=True)
class Target:
    """An assembly whose pose is a label."""

    assembly: Assembly
    category: int | None
    """None for a distractor, which a dump records without a label."""
    class_name: str

    @property
    def name(self) -> str:
        return self.assembly.name


def warn(message: str) -> None:
    """Warns of something in the user's scene, to which no line of their code would point."""
    warnings.warn(message, GroundtraceWarning, stacklevel=2)


def require_labellable(targets: Sequence[Target], frames: Sequence[CapturedFrame]) -> None:
    """Refuses a target that no label can describe, and warns of one that is rendered without a label."""
    for index, target in enumerate(targets):
        if frames[0].targets[index].mesh_m is None:
            remedy = "Leave it out of the targets, or give it a mesh or children that have one"
            raise InputError(target.name, "it has no faces", remedy)
        is_rendered = any(frame.targets[index].is_rendered for frame in frames)
        if is_rendered and any(member.is_shadow_catcher for member in target.assembly.members):
            cause = "it is a shadow catcher, so the depth shows it and the picture does not"
            raise InputError(target.name, cause, "Leave it out of the targets, or make it a plain object")
        is_rescattered = any(Effect.RESCATTERED in frame.targets[index].effects for frame in frames)
        if is_rescattered and target.category is not None:
            cause = "it has particles on its faces or in its volume, which may move from render to render"
            raise InputError(target.name, cause, "Make its instances real objects")
    members = {member for target in targets for member in target.assembly.members}
    copies = {
        f"{part.source.name} by {part.owner.name}"
        for frame in frames
        for part in frame.scenery
        if part.is_in_picture and part.source in members
    }
    if copies:
        warn(
            f"Scenery holds instances of targets, and those get no label: {', '.join(sorted(copies))}."
            " To label them, make the instances real objects."
        )


def _is_same_model(known: Mesh, mesh: Mesh) -> bool:
    """Overlooks how polygons are split into triangles, which BlenderProc's own writer changes in place."""
    if known.same_shape(mesh):
        return True
    if known.vertices.shape != mesh.vertices.shape or known.faces.shape != mesh.faces.shape:
        return False
    has_moved = np.abs(known.vertices - mesh.vertices).max() > _SAME_VERTEX_SHARE_OF_DIAGONAL * mesh.diagonal
    return not has_moved and abs(known.areas.sum() - mesh.areas.sum()) < _SAME_AREA_SHARE * mesh.areas.sum()


@dataclass
class _KnownModel:
    category: int
    load: Callable[[], Mesh]


class ModelIds:
    """Gives each distinct mesh a BOP id: its category's if that is free, or else a spare one."""

    def __init__(self) -> None:
        self._known: dict[int, _KnownModel] = {}
        self._resolved: dict[tuple[int, Mesh], int] = {}
        self.added: dict[int, tuple[int, Mesh]] = {}
        """The category and the mesh, in metres, of each new id."""

    def know(self, obj_id: int, category: int, load_m: Callable[[], Mesh]) -> None:
        self._known[obj_id] = _KnownModel(category, load_m)

    def resolve(self, target: Target, mesh_m: Mesh) -> int:
        """The id of a labelled target's mesh."""
        assert target.category is not None
        key = target.category, mesh_m
        if key not in self._resolved:
            self._resolved[key] = self._find_or_add(target.name, *key)
        return self._resolved[key]

    def in_use(self) -> set[int]:
        """The ids that `resolve` has given."""
        return set(self._resolved.values())

    def _find_or_add(self, name: str, category: int, mesh_m: Mesh) -> int:
        for obj_id, known in self._known.items():
            if known.category == category and _is_same_model(known.load(), mesh_m):
                return obj_id
        obj_id = category
        if obj_id in self._known:
            obj_id = max(FIRST_SPARE_ID, max(self._known) + 1)
            warn(
                f"{name} differs in shape or scale from the first model of category {category}."
                f" In BOP one id is one mesh, so it is object {obj_id};"
                " models_info.json gives its category_id."
            )
        self.know(obj_id, category, lambda: mesh_m)
        self.added[obj_id] = category, mesh_m
        return obj_id
