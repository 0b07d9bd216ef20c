"""What actors rest on and hide behind: the meshes of a recipe's props."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.mesh import Mesh
from ...core.poses import Floats
from ..recipe.bins import bin_sides, joined_boxes, prop_pose, read_prop_mesh
from ..recipe.schema import Prop
from .raycast import BvhMesh, RaycastObject
from .scene import SceneObject
from .simulation import Collider

_TERRAIN_CELLS = 128
_SHAPES_KEPT = 64


@dataclass(frozen=True)
class Scenery:
    obj: RaycastObject
    convex_parts: tuple[Mesh, ...] = ()
    """If there are any, they collide in place of its mesh."""

    @property
    def colliders(self) -> list[Collider]:
        world_from_mesh = self.obj.world_from_local
        if self.convex_parts:
            return [Collider(part, world_from_mesh, convex=True) for part in self.convex_parts]
        mesh = self.obj.shape.mesh
        return [Collider(Mesh(mesh.vertices, mesh.faces), world_from_mesh, convex=False)]


class PropMaker:
    """Props of one shape and size share their mesh, from scene to scene."""

    def __init__(self) -> None:
        self._shape_of = lru_cache(_SHAPES_KEPT)(_fixed_shape)

    def make(self, prop: Prop, rng: np.random.Generator) -> tuple[Scenery, SceneObject]:
        if prop.shape == "terrain":
            key, shape, convex_parts = _keyed(_terrain(np.array(prop.size) / 2, rng), [])
        else:
            key, shape, convex_parts = self._shape_of(prop.shape, prop.size, prop.model, prop.units, prop.up)
        world_from_prop = prop_pose(prop)
        scenery = Scenery(RaycastObject(prop.name, shape, world_from_prop), convex_parts)
        return scenery, SceneObject(prop.name, key, shape.mesh, world_from_prop)


_KeyedShape = tuple[str, BvhMesh, tuple[Mesh, ...]]


def _keyed(mesh: Mesh, convex_parts: list[Mesh]) -> _KeyedShape:
    digest = hashlib.sha256(mesh.vertices.tobytes() + mesh.faces.tobytes()).hexdigest()
    return f"prop/{digest[:16]}", BvhMesh(mesh), tuple(convex_parts)


def _fixed_shape(shape: Any, size: Any, model: str | None, units: Any, up: Any) -> _KeyedShape:
    """Takes those keys of a `Prop` that decide its mesh."""
    if shape == "mesh":
        return _keyed(read_prop_mesh(Prop(name="prop", shape=shape, model=model, units=units, up=up)), [])
    half = np.array(size) / 2
    if shape == "plane":
        # Physics gets a slab under the plane, which nothing can pass through in one step.
        slab = Mesh.box(np.array([-half[0], -half[1], -half.max() / 4]), half * (1, 1, 0))
        return _keyed(_grid(half, np.zeros((2, 2))), [slab])
    if shape == "room":
        return _keyed(*_room(half))
    boxes = [Mesh.box(-half, half)] if shape == "box" else bin_sides(half)
    return _keyed(joined_boxes(boxes), boxes)


def _room(half: Floats) -> tuple[Mesh, list[Mesh]]:
    """A floor and four walls that face inwards, and for physics a thick slab behind each."""
    box = Mesh.box(-half, half)
    is_ceiling = box.area_vectors[:, 2] > 0
    steps = np.array([[0, 0, -2], [-2, 0, 0], [2, 0, 0], [0, -2, 0], [0, 2, 0]]) * half
    slabs = [Mesh.box(step - half, step + half) for step in steps]
    return Mesh(box.vertices, box.faces[~is_ceiling, ::-1]), slabs


def _grid(half: Floats, heights: Floats) -> Mesh:
    xs = np.linspace(-half[0], half[0], heights.shape[0])
    ys = np.linspace(-half[1], half[1], heights.shape[1])
    x, y = np.meshgrid(xs, ys, indexing="ij")
    index = np.arange(heights.size).reshape(heights.shape)
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    return Mesh(
        np.stack([x, y, heights], axis=-1).reshape(-1, 3),
        np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3),
    )


def _terrain(half: Floats, rng: np.random.Generator) -> Mesh:
    """Rolling ground: a sum of waves, the shorter the lower, that spans the prop's height."""
    places = np.stack(np.meshgrid(*[np.linspace(0, 1, _TERRAIN_CELLS + 1)] * 2, indexing="ij"), axis=-1)
    cycles, headings = np.geomspace(2, 24, 32), rng.uniform(0, 2 * np.pi, 32)
    waves = 2 * np.pi * cycles * np.array([np.cos(headings), np.sin(headings)])
    heights = np.sin(places @ waves + rng.uniform(0, 2 * np.pi, 32)) @ (1 / cycles)
    return _grid(half, (2 * (heights - heights.min()) / np.ptp(heights) - 1) * half[2])
