"""A scene's frames as they are rendered: the pinhole camera, and each target's pose and model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import bpy
import numpy as np

from ....core.camera import Camera
from ....core.errors import InputError
from ....core.mesh import Mesh
from ....core.poses import OPENGL_FROM_OPENCV, Floats, split_stretch
from ....core.render_passes import SCENERY
from ....datasets.image import Image, Instance
from ....labelling.masks import InstanceMasks
from ....labelling.rasterizer import PosedMesh
from ...blender.mesh_conversion import GEOMETRY_TYPES, world_matrix
from ...blender.temporary_settings import revealed
from ..mesh_cache import MeshCache
from .materials import Effect, effects_of
from .objects import EvaluatedObject, ModelAssembler, ObjectReader, read_each_frame


def require_pinhole(scene: Any) -> None:
    """Raises an InputError unless the scene is rendered through one perspective camera."""
    if scene.camera is None:
        raise InputError("the scene", "it has no camera", "Add one, and make it the active camera")
    if scene.camera.type != "CAMERA" or scene.camera.data.type != "PERSP" or scene.render.use_multiview:
        raise InputError(
            "the camera", "it is not a single perspective camera", "Labels are made for a pinhole only"
        )


def read_camera(graph: Any) -> tuple[Camera, Floats]:
    """The active camera's intrinsics, and `world_from_camera` in OpenCV's axes."""
    scene = bpy.context.scene
    require_pinhole(scene)
    obj = scene.camera.evaluated_get(graph)
    world_from_object = world_matrix(obj)
    if np.linalg.det(world_from_object) <= 0:
        raise InputError(obj.name, "its scale mirrors the picture", "Give the camera a scale of 1")
    # Cycles takes the length out of each axis, and so ignores a camera's scale.
    world_from_object[:3, :3] /= np.linalg.norm(world_from_object[:3, :3], axis=0)
    world_from_camera = split_stretch(world_from_object)[0] @ OPENGL_FROM_OPENCV
    return _intrinsics(obj.data, scene.render), world_from_camera


def image_size(render: Any) -> tuple[int, int]:
    """The width and the height of the images that these render settings give."""
    percent = render.resolution_percentage
    return render.resolution_x * percent // 100, render.resolution_y * percent // 100


def _intrinsics(lens: Any, render: Any) -> Camera:
    width, height = image_size(render)
    pixel_tallness = render.pixel_aspect_y / render.pixel_aspect_x
    # The sensor spans one side of the image. That side, in pixel widths, is also the unit of the shift.
    side_px = {
        "HORIZONTAL": width,
        "VERTICAL": height * pixel_tallness,
        "AUTO": max(width, height * pixel_tallness),
    }[lens.sensor_fit]
    sensor_mm = lens.sensor_height if lens.sensor_fit == "VERTICAL" else lens.sensor_width
    fx = lens.lens / sensor_mm * side_px
    cx = (width - 1) / 2 - lens.shift_x * side_px
    cy = (height - 1) / 2 + lens.shift_y * side_px / pixel_tallness
    return Camera(fx, fx / pixel_tallness, cx, cy, width, height)


@dataclass(frozen=True)
class Assembly:
    """The objects that share one label and one pose. What they instance belongs to it too."""

    members: Sequence[Any]
    """The first gives the name and the model's frame."""
    world_from_origin: Mapping[int, Floats] | None = None
    """By frame: another frame for the model than the first member's."""

    @property
    def name(self) -> str:
        return self.members[0].name


@dataclass(frozen=True)
class PosedTarget:
    """An assembly in one frame."""

    mesh_m: Mesh | None
    """The model: the very same object for as long as the shape stays. None if it has faces in no frame."""
    world_from_model: Floats
    """Rigid. Scale, shear and mirroring are in the mesh."""
    is_rendered: bool
    """Whether camera rays can meet it. It may still be out of view, or behind something."""
    effects: Effect

    def require_mesh_m(self) -> Mesh:
        assert self.mesh_m is not None, "targets without faces are refused before they are labelled"
        return self.mesh_m


@dataclass(frozen=True)
class CapturedFrame:
    """One frame, as Blender renders it. `verify.Verifier` adds its masks and its depth."""

    number: int
    camera: Camera
    world_from_camera: Floats
    """In OpenCV's axes."""
    targets: list[PosedTarget]
    scenery: list[EvaluatedObject]
    """All other parts. They have meshes only if `read_scene` was asked for them."""
    effects: Effect
    """Those of the camera, the world and every part."""
    identities: dict[Any, set[int]] = field(repr=False)
    """For each object that is rendered, as itself or as an instance, whose parts those are."""
    masks: Sequence[InstanceMasks] = ()
    """One for each target."""
    depth_m: Floats = field(default_factory=lambda: np.empty((0, 0)), repr=False)
    """(H, W), with `inf` for the sky."""
    is_depth_exact: bool = True
    """False for depth that was given with noise."""

    def posed_mesh(self, index: int) -> PosedMesh:
        target = self.targets[index]
        camera_from_model = np.linalg.inv(self.world_from_camera) @ target.world_from_model
        return PosedMesh(target.require_mesh_m(), camera_from_model)

    def image(self, meshes: MeshCache) -> Image:
        """Its camera and posed targets, without ids or pixels, in a form that another process can take."""
        instances = tuple(
            Instance(
                index=index,
                obj_id=None,
                class_id=None,
                camera_from_model=self.posed_mesh(index).camera_from_model,
                is_rendered=target.is_rendered,
                camera=self.camera,
                model=meshes.add(target.require_mesh_m()),
            )
            for index, target in enumerate(self.targets)
        )
        camera_from_world = np.linalg.inv(self.world_from_camera)
        return Image(camera=self.camera, camera_from_world=camera_from_world, instances=instances)


def assemblies_of(objects: Sequence[Any]) -> list[Assembly]:
    """One assembly for each object. One with no geometry, such as an empty, stands for its descendants.

    A descendant that is among `objects` keeps its own label, and so do the descendants of that.
    """
    listed = set(objects)
    children = defaultdict(list)
    for obj in bpy.data.objects:
        if obj.parent and obj not in listed:
            children[obj.parent].append(obj)
    assemblies = []
    for obj in objects:
        members = [obj]
        if _is_a_mere_frame(obj):
            for member in members:
                members += children[member]
        assemblies.append(Assembly(members))
    return assemblies


def _is_a_mere_frame(obj: Any) -> bool:
    if obj.type == "MESH":
        return not len(obj.data.vertices) and not obj.modifiers
    return obj.type not in GEOMETRY_TYPES


def read_scene(
    assemblies: Sequence[Assembly], numbers: Sequence[int], *, with_scenery: bool = False
) -> list[CapturedFrame]:
    """Reads frames of the current scene, and leaves the scene as it was.

    A target that a frame does not render still gets its pose and its model there.

    Raises:
        InputError: The camera is no pinhole, or an object is in two assemblies.
    """
    require_pinhole(bpy.context.scene)
    reader = _FrameReader(assemblies, with_scenery)
    frames = read_each_frame(numbers, reader.read)
    _complete_absent_targets(assemblies, frames)
    return frames


def rendered_owners(frames: Sequence[int]) -> set[Any]:
    """The objects of which camera rays can meet some faces, in any of these frames."""
    reader = ObjectReader(is_wanted=lambda _: False, is_painted=lambda _: False)

    def read(_: int, graph: Any) -> set[Any]:
        return {part.owner for part in reader.read(graph) if part.is_in_picture and part.has_faces}

    return set().union(*read_each_frame(frames, read))


class _FrameReader:
    def __init__(self, assemblies: Sequence[Assembly], with_scenery: bool) -> None:
        self._assemblies = assemblies
        self._assemblers = [ModelAssembler() for _ in assemblies]
        self._identity: dict[Any, int] = {}
        for index, assembly in enumerate(assemblies):
            for member in assembly.members:
                if self._identity.setdefault(member, index + 1) != index + 1:
                    raise InputError(member.name, "it is among the targets twice", "List each object once")
        is_target = self._identity.__contains__
        self._parts = ObjectReader(lambda owner: with_scenery or is_target(owner), is_target)

    def read(self, frame: int, graph: Any) -> CapturedFrame:
        parts_of: dict[int, list[EvaluatedObject]] = defaultdict(list)
        identities: dict[Any, set[int]] = defaultdict(set)
        effects = _effects_of_view(graph)
        for part in self._parts.read(graph):
            identity = self._identity.get(part.owner, SCENERY)
            parts_of[identity].append(part)
            effects |= part.effects
            if part.is_in_picture:
                identities[part.source].add(identity)
            elif Effect.HOLDOUT in part.effects:
                identities[part.source].add(SCENERY)
        targets = [self._pose(k, parts_of[k + 1], frame, graph) for k in range(len(self._assemblies))]
        camera, world_from_camera = read_camera(graph)
        return CapturedFrame(
            frame, camera, world_from_camera, targets, parts_of[SCENERY], effects, dict(identities)
        )

    def _pose(self, index: int, parts: list[EvaluatedObject], frame: int, graph: Any) -> PosedTarget:
        assembly = self._assemblies[index]
        if assembly.world_from_origin is None:
            world_from_origin = world_matrix(assembly.members[0].evaluated_get(graph))
        else:
            world_from_origin = assembly.world_from_origin[frame]
        if not np.isfinite(world_from_origin).all():
            raise InputError(assembly.name, f"its pose in frame {frame} is not a number", "Place it again")
        world_from_model = split_stretch(world_from_origin)[0]
        in_picture = [part for part in parts if part.is_in_picture]
        effects = Effect.NONE
        for part in in_picture:
            effects |= part.effects
        mesh_m = self._assemblers[index].assemble(in_picture or parts, world_from_model)
        return PosedTarget(mesh_m, world_from_model, bool(in_picture) and mesh_m is not None, effects)


def _effects_of_view(graph: Any) -> Effect:
    scene = graph.scene_eval
    effects = effects_of(scene.world) & Effect.VOLUME
    if scene.render.use_motion_blur or bpy.context.scene.camera.evaluated_get(graph).data.dof.use_dof:
        effects |= Effect.BLUR
    return effects


def _complete_absent_targets(assemblies: Sequence[Assembly], frames: list[CapturedFrame]) -> None:
    """Blender does not evaluate what it does not render, so those targets are revealed and read again."""
    absent = [k for k in range(len(assemblies)) if any(r.targets[k].mesh_m is None for r in frames)]
    if not absent:
        return
    reader = _FrameReader([assemblies[index] for index in absent], with_scenery=False)
    with revealed(member for index in absent for member in assemblies[index].members):
        again = read_each_frame([frame.number for frame in frames], reader.read)
    for place, index in enumerate(absent):
        when_revealed = [frame.targets[place] for frame in again]
        # The shape that some frame renders is preferred: revealing also shows members that none does.
        candidates = [*(frame.targets[index] for frame in frames), *when_revealed]
        mesh_m = next((posed.mesh_m for posed in candidates if posed.mesh_m), None)
        for frame, posed in zip(frames, when_revealed, strict=True):
            if frame.targets[index].mesh_m is None:
                frame.targets[index] = replace(posed, mesh_m=mesh_m, is_rendered=False, effects=Effect.NONE)
