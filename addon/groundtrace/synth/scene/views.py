"""What each frame of a scene shows: a sampled view of a still scene, or one view of a clip at one time."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace as replace_fields
from scipy.interpolate import CubicSpline

from ...core.camera import Camera
from ...core.mesh import Mesh
from ...core.poses import Floats, look_at, pose, random_rotation, rotation_about, rotation_between, transform
from ...datasets.dump.clip_surface import TargetSurface, surface_file, vertices_file
from ...datasets.dump.records import (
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
from ...io.mesh import gltf
from ..recipe import schema
from ..recipe.plan import CAMERA_POLICY, Plan
from .ground_trace import trace_ground
from .models import LoadedModel
from .placement import Population, actor_name
from .raycast import BvhMesh, RaycastObject, RaycastScene
from .rng import stream
from .scene import AnimatedFile, SceneObject
from .simulation import Body, Collider, Simulator
from .viewpoints import find_viewpoint, sight_check

ModelFiles = Mapping[LoadedModel, str]
"""Where the dump keeps each model."""


@dataclass(frozen=True)
class CameraPlacement:
    """A frame's camera, and the actors in front of it."""

    camera: Camera
    world_from_camera: Floats
    zone: str
    policy: str
    validation: ViewpointValidation
    actors: list[Actor]
    rig: RigPlace | UnsetType = UNSET
    clip: ClipPlace | None = None
    time_s: float = 0.0
    target: SceneObject | None = None
    scene_files_sha256: dict[str, str] = field(default_factory=dict)


def _actor(
    index: int, obj: RaycastObject, model: LoadedModel, file: str, spawn: str, ground: Ground
) -> Actor:
    return Actor(
        name=obj.name,
        label=model.source.label,
        label_id=model.source.label_id,
        pos=point_to_dump(obj.world_from_local[:3, 3]),
        world_from_model=to_dump(obj.world_from_local),
        color=identity_color(index),
        model=file,
        spawn=spawn,
        ground=ground,
    )


class StillViews:
    """With a rig of S sensors, frame k shows view k // S through sensor k % S."""

    def __init__(self, plan: Plan, population: Population, files: ModelFiles) -> None:
        self._plan = plan
        self._geometry = population.geometry
        self._targets = [actor.obj for actor in population.actors if actor.model.source.label is not None]
        self._actors = [
            _actor(index, actor.obj, actor.model, files[actor.model], actor.candidate.id, actor.ground)
            for index, actor in enumerate(population.actors)
        ]

    def place_camera(self, index: int, frame_id: str, rng: np.random.Generator) -> CameraPlacement:
        """The sensors of one view get equal `rng`s, and so find the same viewpoint."""
        plan = self._plan
        found = find_viewpoint(plan, self._geometry, self._targets, rng, frame_id)
        first = CameraPlacement(
            plan.camera, found.world_from_camera, found.zone, CAMERA_POLICY, found.validation, self._actors
        )
        if not plan.rig:
            return first
        view, place = divmod(index, len(plan.rig))
        sensor = plan.rig[place]
        rng.random(place)  # so that each sensor's render gets another seed
        world_from_camera = found.world_from_camera @ sensor.first_from_sensor
        validation = found.validation
        if place:
            seen, valid = sight_check(sensor.camera, world_from_camera, self._geometry, self._targets)
            validation = replace_fields(validation, visible_targets=seen, depth_valid_percent=valid)
        return replace(
            first,
            camera=sensor.camera,
            world_from_camera=world_from_camera,
            validation=validation,
            rig=RigPlace(sensor.name, view),
        )


def animated_file(plan: Plan) -> AnimatedFile | None:
    """The clip's target, if it is a glTF file."""
    source = plan.models[-1]
    if plan.recipe.clip and Path(source.path).suffix.lower() in gltf.SUFFIXES:
        return AnimatedFile(source.path, source.to_metres)
    return None


@dataclass(frozen=True)
class ClipTarget:
    model: LoadedModel
    surface: TargetSurface
    animation: AnimatedFile | None = None
    deforms: bool = False

    @classmethod
    def load(cls, model: LoadedModel, animation: AnimatedFile | None, simulator: Simulator) -> "ClipTarget":
        if animation:
            surface, deforms = simulator.call("target_surface")
            # An animation may also hold still, in another pose than the model's own.
            is_posed = not model.mesh.same_shape(Mesh(surface.vertices.astype(float), surface.faces))
            return cls(model, surface, animation, deforms or is_posed)
        mesh = model.mesh
        name = model.source.name
        face_part = np.zeros(len(mesh.faces), dtype=int)
        part_names = []
        for index, (_, faces) in enumerate(mesh.material_groups()):
            face_part[faces] = index
            part_names.append(f"{name}/{name}#{index}" if index else f"{name}/{name}")
        surface = TargetSurface(
            vertices=mesh.vertices,
            faces=mesh.faces,
            face_component=np.zeros(len(mesh.faces), dtype=int),
            face_part=face_part,
            component_names=np.array([name]),
            component_mesh_names=np.array([name]),
            component_skinned=np.array([False]),
            part_names=np.array(part_names),
        )
        return cls(model, surface)


class ClipViews(StillViews):
    """With V views, frame k shows view k % V at time k // V. The target is the last actor.

    Attributes:
        candidate: The target's entry in the manifest.
        files: What the dump keeps of its surface.
    """

    def __init__(
        self,
        plan: Plan,
        population: Population,
        files: ModelFiles,
        scene: int,
        target: ClipTarget,
        colliders: list[Collider],
        simulator: Simulator,
    ) -> None:
        super().__init__(plan, population, files)
        assert plan.recipe.clip
        self._clip = clip = plan.recipe.clip
        self._target = target
        self._model_file = files[target.model]
        steps = plan.recipe.frames
        if clip.motion == "fall":
            start = pose(random_rotation(stream(plan.recipe.seed, scene, "fall")), clip.path[0])
            self._poses = simulator.call("fall", Body(target.model.hull, start), colliders, clip.fps, steps)
        else:
            self._poses = _along_path(clip, target.model, steps)
        self.candidate = Candidate(
            id=f"c{len(population.candidates):05d}",
            request=population.requested,
            attempt=1,
            label=target.model.source.label,
            model=target.model.source.name,
            zone=None,
            placement=clip.motion,
            pos=point_to_dump(self._poses[0][:3, 3]),
            status="accepted",
            actor=actor_name(target.model, population.requested),
        )
        self.files = {surface_file(scene): target.surface.to_bytes()}
        if target.deforms:
            times_s = [step / clip.fps for step in range(steps)]
            self._vertices = simulator.call("target_vertices", times_s)
            buffer = io.BytesIO()
            np.save(buffer, self._vertices)
            self.files[vertices_file(scene)] = buffer.getvalue()
        self._hashes = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        self._moment: tuple[int, RaycastObject, Actor] | None = None

    def target_at(self, time: int) -> SceneObject:
        obj, _ = self._go_to(time)
        target = self._target
        key = f"{target.model.key}/{time}" if target.deforms else target.model.key
        identity = len(self._actors) + 1
        return SceneObject(
            obj.name, key, obj.shape.mesh, self._poses[time], identity, "actor", target.animation
        )

    def _go_to(self, time: int) -> tuple[RaycastObject, Actor]:
        if self._moment is None or self._moment[0] != time:
            target = self._target
            shape = target.model.shape
            if target.deforms:
                shape = BvhMesh(Mesh(self._vertices[time].astype(float), target.surface.faces))
            obj = RaycastObject(str(self.candidate.actor), shape, self._poses[time])
            ground = trace_ground(obj, self._geometry)
            actor = _actor(len(self._actors), obj, target.model, self._model_file, self.candidate.id, ground)
            actor.deforming = target.deforms
            self._moment = time, obj, actor
        return self._moment[1:]

    def place_camera(self, index: int, frame_id: str, rng: np.random.Generator) -> CameraPlacement:
        time, number = divmod(index, len(self._clip.views))
        view = self._clip.views[number]
        obj, actor = self._go_to(time)
        centre = transform(self._poses[time], self._target.model.mesh.centre)
        world_from_camera = _camera_pose(view, time / max(len(self._poses) - 1, 1), centre)
        camera = self._plan.camera
        if view.fov_deg:
            camera = Camera.from_fov(view.fov_deg, camera.width, camera.height)
        geometry = RaycastScene([*self._geometry.all, obj])
        seen, valid = sight_check(camera, world_from_camera, geometry, [*self._targets, obj])
        return CameraPlacement(
            camera,
            world_from_camera,
            view.name,
            f"clip_{view.motion}",
            ViewpointValidation(accepted=True, attempts=1, visible_targets=seen, depth_valid_percent=valid),
            [*self._actors, actor],
            clip=ClipPlace(number, time),
            time_s=time / self._clip.fps,
            target=self.target_at(time),
            scene_files_sha256=self._hashes,
        )


def _along_path(clip: schema.Clip, model: LoadedModel, steps: int) -> list[Floats]:
    """Upright and at an even pace along a smooth curve, with the model's x axis pointing ahead."""
    upright = rotation_between(model.up, (0, 0, 1))
    distinct = [point for k, point in enumerate(clip.path) if k == 0 or point != clip.path[k - 1]]
    points = np.array(distinct, dtype=float)
    if len(points) == 1:
        return [pose(upright, points[0])] * steps
    reach = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])
    curve = CubicSpline(reach, points, bc_type="natural")
    along = np.linspace(0, reach[-1], steps)
    headings_deg = [np.degrees(np.arctan2(y, x)) for x, y, _ in curve(along, 1)]
    return [
        pose(rotation_about((0, 0, 1), heading) @ upright, place)
        for place, heading in zip(curve(along), headings_deg, strict=True)
    ]


def _camera_pose(view: schema.View, progress: float, target_centre: Floats) -> Floats:
    position = np.array(view.position, dtype=float)
    aim = np.array(view.look_at, dtype=float)
    if view.motion == "follow":
        return look_at(target_centre + position, target_centre)
    if view.motion == "arc":
        return look_at(aim + rotation_about((0, 0, 1), view.arc_deg * progress) @ (position - aim), aim)
    shift = progress * (np.array(view.end_position or view.position) - position)
    return look_at(position + shift, aim + shift)
