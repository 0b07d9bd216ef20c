"""What each frame of a scene shows: a sampled view of a still scene, or one view of a clip at one time."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace as replace_fields
from scipy.interpolate import CubicSpline

from ....core.camera import Camera
from ....core.mesh import Mesh
from ....core.poses import Floats, look_at, pose, random_rotation, rotation_about, rotation_between, transform
from ....datasets.dump.clip_surface import surface_file, vertices_file
from ....datasets.dump.records import (
    Actor,
    Candidate,
    ClipPlace,
    Ground,
    RigPlace,
    ViewpointValidation,
    identity_color,
    point_to_dump,
    to_dump,
)
from ....io.files import file_sha256, write_whole
from ...blender.physics import Body, fall
from ...recipe.plan import CAMERA_POLICY, Plan
from ...recipe.schema import Clip, View
from ...scene.ground_trace import trace_ground
from ...scene.placement import colliders_of
from ...scene.raycast import BvhMesh, RaycastObject, RaycastScene
from ...scene.rng import stream
from ...scene.viewpoints import count_visible, depth_valid_percent, find_viewpoint
from .clip_target import ClipTarget
from .models import LoadedModel
from .scene_builder import BuiltScene

ModelFile = Callable[[LoadedModel], str]


@dataclass(frozen=True)
class Shot:
    camera: Camera
    world_from_camera: Floats
    zone: str
    policy: str
    validation: ViewpointValidation
    actors: list[Actor]
    requested: int
    candidates: list[Candidate]
    clip: ClipPlace | None = None
    rig: RigPlace | UnsetType = UNSET
    scene_files_sha256: dict[str, str] = field(default_factory=dict)


def _actor(
    index: int, solid: RaycastObject, template: LoadedModel, file: str, spawn: str, ground: Ground
) -> Actor:
    return Actor(
        name=solid.name,
        label=template.source.label,
        label_id=template.source.label_id,
        pos=point_to_dump(solid.world_from_local[:3, 3]),
        world_from_model=to_dump(solid.world_from_local),
        color=identity_color(index),
        model=file,
        spawn=spawn,
        ground=ground,
    )


class StillShots:
    def __init__(self, plan: Plan, scene: BuiltScene, model_file: ModelFile) -> None:
        self._plan, self._population = plan, scene.population
        spawned = scene.population.actors
        self._actors = [
            _actor(k, a.solid, a.template, model_file(a.template), a.candidate.id, a.ground)
            for k, a in enumerate(spawned)
        ]
        self._targets = [actor.solid for actor in spawned if actor.template.source.label is not None]

    def prepare(self, index: int, name: str, rng: np.random.Generator) -> Shot:
        population = self._population
        view = find_viewpoint(self._plan, population.solids, self._targets, rng, name)
        return Shot(
            self._plan.camera,
            view.world_from_camera,
            view.zone,
            CAMERA_POLICY,
            view.validation,
            self._actors,
            population.requested,
            population.candidates,
        )


class RigShots(StillShots):
    """Frame k shows view k // S through sensor k % S. The sensors of a view get equal `rng`s."""

    def prepare(self, index: int, name: str, rng: np.random.Generator) -> Shot:
        view, place = divmod(index, len(self._plan.rig))
        sensor = self._plan.rig[place]
        first = super().prepare(index, name, rng)
        rng.random(place)  # so that each sensor's render draws another seed
        world_from_camera = first.world_from_camera @ sensor.first_from_sensor
        solids = self._population.solids
        validation = first.validation
        if place:
            validation = replace_fields(
                validation,
                visible_targets=count_visible(sensor.camera, world_from_camera, solids, self._targets),
                depth_valid_percent=depth_valid_percent(sensor.camera, world_from_camera, solids),
            )
        return replace(
            first,
            camera=sensor.camera,
            world_from_camera=world_from_camera,
            validation=validation,
            rig=RigPlace(sensor.name, view),
        )


class ClipShots(StillShots):
    """Frame k shows view k % V at time k // V. The target is the last actor."""

    def __init__(
        self, plan: Plan, scene: BuiltScene, model_file: ModelFile, target: ClipTarget, dump: Path
    ) -> None:
        super().__init__(plan, scene, model_file)
        assert plan.recipe.clip
        self._clip, self._target, self._file = plan.recipe.clip, target, model_file(target.template)
        template, frames, population = target.template, plan.recipe.frames, scene.population
        if self._clip.motion == "fall":
            start = pose(random_rotation(stream(plan.recipe.seed, scene.number, "fall")), self._clip.path[0])
            self._poses = fall(
                Body(template.hull, start),
                colliders_of(scene.scenery, population.actors),
                self._clip.fps,
                frames,
            )
        else:
            self._poses = _along_path(self._clip, template, frames)
        self._candidate = Candidate(
            id=f"c{len(population.candidates):05d}",
            request=population.requested,
            attempt=1,
            label=template.source.label,
            model=template.source.name,
            zone=None,
            placement=self._clip.motion,
            pos=point_to_dump(self._poses[0][:3, 3]),
            status="accepted",
            actor=re.sub(r"[^\w-]+", "_", f"{template.source.label}_{population.requested:03d}"),
        )
        self._files = self._store_surface(dump, scene.number)
        self._moment: tuple[int, RaycastObject, Actor] | None = None

    def _store_surface(self, dump: Path, scene: int) -> dict[str, str]:
        files = {surface_file(scene): self._target.surface.to_bytes()}
        if self._target.deforms:
            buffer = io.BytesIO()
            np.save(
                buffer,
                np.array(
                    [self._target.vertices_at(t / self._clip.fps) for t in range(len(self._poses))],
                    dtype=np.float32,
                ),
            )
            files[vertices_file(scene)] = buffer.getvalue()
        for name, content in files.items():
            write_whole(dump / name, content)
        return {name: file_sha256(dump / name) for name in files}

    def _go_to(self, time: int) -> tuple[RaycastObject, Actor]:
        if self._moment is None or self._moment[0] != time:
            target, seconds = self._target, time / self._clip.fps
            shape = (
                BvhMesh(Mesh(target.vertices_at(seconds), target.surface.faces))
                if target.deforms
                else target.template.shape
            )
            solid = RaycastObject(str(self._candidate.actor), shape, self._poses[time])
            ground = trace_ground(solid, self._population.solids)
            actor = _actor(len(self._actors), solid, target.template, self._file, self._candidate.id, ground)
            actor.deforming = target.deforms
            target.show(seconds, self._poses[time], len(self._actors) + 1)
            self._moment = time, solid, actor
        return self._moment[1:]

    def prepare(self, index: int, name: str, rng: np.random.Generator) -> Shot:
        time, number = divmod(index, len(self._clip.views))
        view, camera, population = self._clip.views[number], self._plan.camera, self._population
        solid, actor = self._go_to(time)
        centre = transform(self._poses[time], self._target.template.shape.mesh.centre)
        world_from_camera = _camera_pose(view, time / max(len(self._poses) - 1, 1), centre)
        camera = Camera.from_fov(view.fov_deg, camera.width, camera.height) if view.fov_deg else camera
        solids = RaycastScene([*population.solids.all, solid])
        validation = ViewpointValidation(
            accepted=True,
            attempts=1,
            visible_targets=count_visible(camera, world_from_camera, solids, [*self._targets, solid]),
            depth_valid_percent=depth_valid_percent(camera, world_from_camera, solids),
        )
        candidates = [*population.candidates, self._candidate]
        shot = Shot(
            camera,
            world_from_camera,
            view.name,
            f"clip_{view.motion}",
            validation,
            [*self._actors, actor],
            population.requested + 1,
            candidates,
        )
        return replace(shot, clip=ClipPlace(number, time), scene_files_sha256=self._files)


def _along_path(clip: Clip, template: LoadedModel, frames: int) -> list[Floats]:
    """Upright and at an even pace along a smooth curve, with the model's x axis pointing ahead."""
    upright = rotation_between(template.up, (0, 0, 1))
    points = np.array(
        [point for k, point in enumerate(clip.path) if k == 0 or point != clip.path[k - 1]], dtype=float
    )
    if len(points) == 1:
        return [pose(upright, points[0])] * frames
    reach = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])
    curve, along = CubicSpline(reach, points, bc_type="natural"), np.linspace(0, reach[-1], frames)
    headings_deg = [np.degrees(np.arctan2(y, x)) for x, y, _ in curve(along, 1)]
    return [
        pose(rotation_about((0, 0, 1), heading) @ upright, place)
        for place, heading in zip(curve(along), headings_deg, strict=True)
    ]


def _camera_pose(view: View, progress: float, target_centre: Floats) -> Floats:
    position, aim = np.array(view.position, dtype=float), np.array(view.look_at, dtype=float)
    if view.motion == "follow":
        return look_at(target_centre + position, target_centre)
    if view.motion == "arc":
        return look_at(aim + rotation_about((0, 0, 1), view.arc_deg * progress) @ (position - aim), aim)
    shift = progress * (np.array(view.end_position or view.position) - position)
    return look_at(position + shift, aim + shift)
