"""What actors rest on and hide behind: the recipe's props, and a .blend or .glb file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ....core.mesh import Mesh
from ....core.poses import Floats
from ...blender.importers import append_active_scene, import_objects
from ...blender.meshes import add_object, to_blender
from ...blender.overrides import curves_of
from ...blender.physics import Collider
from ...capture.depsgraph.objects import ObjectReader, read_each_frame
from ...recipe.bins import bin_sides, joined_boxes, prop_pose, read_prop_mesh
from ...recipe.schema import Prop
from ...scene.raycast import BvhMesh, RaycastObject

_TERRAIN_CELLS = 128


@dataclass(frozen=True)
class Scenery:
    solid: RaycastObject
    colliders: list[Collider]

    @classmethod
    def of(cls, solid: RaycastObject) -> "Scenery":
        return cls(solid, [Collider(solid.shape.mesh, solid.world_from_local, convex=False)])


def add_prop(prop: Prop, rng: np.random.Generator, collection: Any) -> tuple[Scenery, Any]:
    """Returns the prop, and its Blender object, which has no material yet."""
    world_from_prop = prop_pose(prop)
    half = np.array(prop.size) / 2
    if prop.shape == "terrain":
        mesh, convex_parts = _terrain(half, rng), []
    elif prop.shape == "plane":
        # Physics gets a slab under the plane, which nothing can pass through in one step.
        slab = Mesh.box(np.array([-half[0], -half[1], -half.max() / 4]), half * (1, 1, 0))
        mesh, convex_parts = _grid(half, np.zeros((2, 2))), [slab]
    elif prop.shape == "mesh":
        mesh, convex_parts = read_prop_mesh(prop), []
    elif prop.shape == "room":
        mesh, convex_parts = _room(half)
    else:
        convex_parts = [Mesh.box(-half, half)] if prop.shape == "box" else bin_sides(half)
        mesh = joined_boxes(convex_parts)

    data = to_blender(prop.name, mesh)
    if prop.shape != "terrain":
        # Tiles and normal maps need a UV map to tell them which way the surface runs.
        across = np.array([[1, 2], [0, 2], [0, 1]])[np.abs(mesh.area_vectors).argmax(axis=1)]
        uv = np.take_along_axis(mesh.vertices[mesh.faces], across[:, None], axis=2)
    else:
        uv = mesh.vertices[mesh.faces][..., :2]
    data.uv_layers.new().data.foreach_set("uv", uv.astype(np.float32).ravel())
    obj = add_object(prop.name, data, world_from_prop, collection)

    solid = RaycastObject(prop.name, BvhMesh(mesh), world_from_prop)
    colliders = [Collider(part, world_from_prop, convex=True) for part in convex_parts]
    return Scenery(solid, colliders) if colliders else Scenery.of(solid), obj


def _room(half: Floats) -> tuple[Mesh, list[Mesh]]:
    """A floor and four walls that face inwards, and for physics a thick slab behind each."""
    box = Mesh.box(-half, half)
    is_ceiling = box.area_vectors[:, 2] > 0
    steps = np.array([[0, 0, -2], [-2, 0, 0], [2, 0, 0], [0, -2, 0], [0, 2, 0]]) * half
    slabs = [Mesh.box(step - half, step + half) for step in steps]
    return Mesh(box.vertices, box.faces[~is_ceiling, ::-1]), slabs


def _grid(half: Floats, heights: Floats) -> Mesh:
    x, y = np.meshgrid(
        *(np.linspace(-h, h, n) for h, n in zip(half, heights.shape, strict=False)), indexing="ij"
    )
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


def load_blend(path: str) -> tuple[list[Scenery], Any]:
    """Brings in all that the file's active scene renders. Returns its geometry, and its world if any."""
    world = None
    if path.lower().endswith(".glb"):
        import_objects(Path(path))
    else:
        world = _append_scenery(path)
    frame = bpy.context.scene.frame_current
    reader = ObjectReader(is_wanted=lambda _: True, is_painted=lambda _: False)
    (parts,) = read_each_frame([frame], lambda _, graph: reader.read(graph))
    shapes = {part.mesh: BvhMesh(part.mesh) for part in parts if part.mesh}
    solids = [
        RaycastObject(part.owner.name, shapes[part.mesh], part.world_from_part) for part in parts if part.mesh
    ]
    return [Scenery.of(solid) for solid in solids], world


def _append_scenery(path: str) -> Any:
    """Goes to the frame that the .blend file shows. Returns its world, if it has one."""
    source = append_active_scene(path)
    for obj in bpy.data.objects:
        obj.pass_index = 0  # any other would be taken for an actor's
        for curve in curves_of(obj, "pass_index"):
            curve.mute = True
    world = source.world
    if world is not None:
        world.use_fake_user = True
    bpy.context.scene.frame_set(source.frame_current)
    bpy.data.scenes.remove(source)
    return world
