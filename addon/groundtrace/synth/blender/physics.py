"""Lets bodies fall and come to rest, with Blender's rigid-body solver in a scene of its own.

The solver is tuned for bodies about one unit across, so the world is scaled until they are. Each body is
its convex hull or a set of convex pieces, and turns about its centre of mass, not the model's origin.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import bpy
import numpy as np

from ...core.mesh import Mesh
from ...core.poses import Floats, pose, split_stretch, transform
from ..scene.simulation import DROPPING, Body, Collider, Tuning
from .mesh_conversion import add_object, to_blender, world_matrix

_MARGIN = 0.001
_FPS = 24


class _Simulation:
    def __init__(
        self,
        scene: Any,
        bodies: Sequence[Body],
        colliders: Sequence[Collider],
        fixed: Sequence[Body],
        friction: float,
    ) -> None:
        self.scene = scene
        self._bodies = bodies
        self._friction = friction
        self._data_of: dict[Mesh, Any] = {}
        sizes = [body.hull.mesh.diagonal for body in bodies]
        self.scale = 1 / min(float(np.median(sizes)), 4 * min(sizes))
        for collider in colliders:
            world_from_mesh, stretch = split_stretch(collider.world_from_mesh)
            data = to_blender("collider", collider.mesh.stretched(stretch * self.scale), smooth=False)
            shape = "CONVEX_HULL" if collider.convex else "MESH"
            self._add(data, world_from_mesh, shape).rigid_body.type = "PASSIVE"
        for body in fixed:
            self._add_body(body).rigid_body.type = "PASSIVE"
        self.objects = [self._add_body(body) for body in bodies]
        for obj, size in zip(self.objects, sizes, strict=True):
            # The solver cannot balance masses that differ as volumes do.
            obj.rigid_body.mass = size * self.scale

    def _add_body(self, body: Body) -> Any:
        hull = body.hull
        world_from_hull = body.world_from_model @ pose(np.eye(3), hull.centre_of_mass)
        obj = self._add(self._data(hull.mesh), world_from_hull, "COMPOUND" if hull.pieces else "CONVEX_HULL")
        for piece in hull.pieces:
            self._add(self._data(piece), np.eye(4), "CONVEX_HULL").parent = obj
        return obj

    def _data(self, mesh: Mesh) -> Any:
        if mesh not in self._data_of:
            self._data_of[mesh] = to_blender("hull", mesh.scaled(self.scale), smooth=False)
        return self._data_of[mesh]

    def _add(self, data: Any, world_from_mesh: Floats, shape: str) -> Any:
        scaled = pose(world_from_mesh[:3, :3], world_from_mesh[:3, 3] * self.scale)
        obj = add_object("body", data, scaled, self.scene.rigidbody_world.collection)
        obj.rigid_body.collision_shape = shape
        obj.rigid_body.use_margin = True
        obj.rigid_body.collision_margin = _MARGIN
        obj.rigid_body.friction = self._friction
        return obj

    def damp(self, linear: float, angular: float) -> None:
        for obj in self.objects:
            obj.rigid_body.linear_damping = linear
            obj.rigid_body.angular_damping = angular

    def poses(self) -> list[Floats]:
        """`world_from_model` of each body."""
        graph = bpy.context.evaluated_depsgraph_get()
        poses = []
        for obj, body in zip(self.objects, self._bodies, strict=True):
            scaled = split_stretch(world_matrix(obj.evaluated_get(graph)))[0]
            world_from_hull = pose(scaled[:3, :3], scaled[:3, 3] / self.scale)
            poses.append(world_from_hull @ pose(np.eye(3), -body.hull.centre_of_mass))
        return poses


@contextmanager
def _simulation(
    bodies: Sequence[Body], colliders: Sequence[Collider], fixed: Sequence[Body], tuning: Tuning, frames: int
) -> Iterator[_Simulation]:
    scene = bpy.data.scenes.new("physics")
    collection = bpy.data.collections.new("bodies")
    try:
        with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0]):
            bpy.ops.rigidbody.world_add()
            world = scene.rigidbody_world
            world.collection = collection
            world.point_cache.frame_end = frames + 1
            world.time_scale = tuning.time_scale
            world.substeps_per_frame = tuning.substeps
            world.solver_iterations = 20
            scene.render.fps = _FPS
            scene.collection.children.link(collection)
            yield _Simulation(scene, bodies, colliders, fixed, tuning.friction)
    finally:
        bpy.data.batch_remove(
            {scene, collection, *collection.objects, *(obj.data for obj in collection.objects)}
        )


def settle(
    bodies: Sequence[Body],
    colliders: Sequence[Collider],
    fixed: Sequence[Body] = (),
    tuning: Tuning = DROPPING,
) -> list[Floats]:
    """`world_from_model` of each body once all lie still, or have fallen past everything.

    `colliders` and the `fixed` bodies do not move.
    """
    lowest = min(
        (transform(c.world_from_mesh, c.mesh.corners)[:, 2].min() for c in colliders), default=np.inf
    )
    with _simulation(bodies, colliders, fixed, tuning, tuning.most_frames) as simulation:
        simulation.damp(tuning.linear_damping, tuning.angular_damping)
        poses = simulation.poses()
        for frame in range(1, tuning.most_frames + 1):
            simulation.scene.frame_set(frame)
            # Nothing moves in the first frame.
            if frame > 1 and frame % tuning.frames_between_checks == 0:
                earlier = poses
                poses = simulation.poses()
                if _furthest_move(bodies, earlier, poses, lowest) * simulation.scale < tuning.at_rest:
                    break
        return poses


def _furthest_move(
    bodies: Sequence[Body], earlier: Sequence[Floats], later: Sequence[Floats], lowest: float
) -> float:
    """Among the bodies that have not fallen below `lowest`."""
    furthest = 0.0
    for body, before, now in zip(bodies, earlier, later, strict=True):
        corners = body.hull.mesh.corners + body.hull.centre_of_mass
        moved = transform(now, corners)
        if moved[:, 2].max() > lowest:
            furthest = max(furthest, np.abs(moved - transform(before, corners)).max())
    return furthest


def fall(body: Body, colliders: Sequence[Collider], fps: float, frames: int) -> list[Floats]:
    """`world_from_model` at each frame of a fall in real time, under the Earth's gravity."""
    with _simulation([body], colliders, (), DROPPING, frames) as simulation:
        world = simulation.scene.rigidbody_world
        simulation.scene.gravity = (0, 0, -9.81 * simulation.scale)
        world.time_scale = _FPS / fps
        world.substeps_per_frame = int(np.clip(2400 / fps, 10, 1000))
        simulation.damp(0.0, 0.1)
        poses = simulation.poses()
        for frame in range(1, frames + 1):
            simulation.scene.frame_set(frame)
            poses += simulation.poses()
        return poses[1:]
