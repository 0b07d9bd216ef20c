"""Adds the verified frames of someone's own scene to a dump."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.mesh import Mesh
from ...datasets.bop.models import MeshFile
from ...datasets.dump.reader import Dump, frame_number, open_dump
from ...datasets.dump.records import (
    CAPTURE,
    Actor,
    Candidate,
    Capture,
    Class,
    Frame,
    FrameCamera,
    Model,
    ViewpointValidation,
    frame_name,
    identity_color,
    point_to_dump,
    to_dump,
)
from ...datasets.dump.writer import (
    manifest_of,
    model_file,
    refresh_index,
    write_capture,
    write_frame,
    write_model,
)
from ...io.files import STATE_FOLDER, exclusive, require_new_folder
from ...verification.render_verification import identity_of
from ..blender.mesh_conversion import BlenderBvhMesh
from ..scene.ground_trace import trace_ground
from ..scene.raycast import BvhMesh, RaycastObject, RaycastScene
from .depsgraph.frames import CapturedFrame
from .targets import ModelIds, Target

_POLICY = "script"


def open_capture(dump: Dump) -> Capture | None:
    """The record of a dump that scenes can be added to, or None if there is room for a new dump.

    Raises:
        InputError: The folder holds something else, or a dump that was rendered from a recipe.
    """
    if not (dump.root / CAPTURE).exists():
        require_new_folder(dump.root, ours=["models"])
        return None
    capture = open_dump(dump.root).capture
    if capture.camera.get("policy") != _POLICY:
        raise InputError(
            dump.root, "it was rendered from a recipe, and is never added to", "Choose another folder"
        )
    dump.require_intact_capture()
    return capture


def add_scene(
    dump: Dump,
    targets: Sequence[Target],
    frames: Iterable[tuple[CapturedFrame, bytes]],
    generator: Mapping[str, str],
    seed: int | None = None,
) -> None:
    """Adds frames as one scene. Each was read with its scenery and verified, and comes with its colour PNG.

    `generator` names the programs and their versions, for a new dump's record.
    """
    work = dump.root.parent / STATE_FOLDER
    with exclusive(work / "capture.lock", dump.root, wait=True):
        capture = open_capture(dump) or Capture(camera={"policy": _POLICY}, generator=dict(generator))
        scene = _AddedScene(dump, work, capture, targets, seed)
        try:
            for index, (frame, rgb_png) in enumerate(frames):
                scene.write(index, frame, rgb_png)
        finally:
            if (dump.root / CAPTURE).exists():
                refresh_index(dump)


class _AddedScene:
    def __init__(
        self, dump: Dump, work: Path, capture: Capture, targets: Sequence[Target], seed: int | None
    ) -> None:
        self._dump = dump
        self._work = work
        self._capture = capture
        self._targets = targets
        self._seed = seed
        self._scene = capture.scenes
        capture.scenes += 1
        self._first_frame = max(map(frame_number, dump.frame_ids()), default=-1) + 1
        self._shapes: dict[Mesh, BvhMesh] = {}
        self._traced_state: list[Any] | None = None
        self._traced: list[Actor] = []
        self._ids = ModelIds()
        for model in capture.models:
            if model.obj_id is not None:
                self._ids.know(model.obj_id, model.label_id or 0, self._stored(model.file).load_m)

    def _shape_of(self, mesh: Mesh) -> BvhMesh:
        return self._shapes.setdefault(mesh, BlenderBvhMesh(mesh))

    def _actors(self, frame: CapturedFrame) -> list[Actor]:
        """Declares new models and classes, and traces the ground again if anything has moved."""
        objects = [
            RaycastObject(target.name, self._shape_of(posed.require_mesh_m()), posed.world_from_model)
            for target, posed in zip(self._targets, frame.targets, strict=True)
        ]
        rendered = [obj for obj, posed in zip(objects, frame.targets, strict=True) if posed.is_rendered]
        scenery = [
            RaycastObject(part.owner.name, self._shape_of(part.mesh), part.world_from_part)
            for part in frame.scenery
            if part.mesh
        ]
        state = [
            (s.name, s.shape.mesh, s.world_from_local.tobytes()) for s in (*objects, *scenery, *rendered)
        ]
        if state != self._traced_state:
            world = RaycastScene([*scenery, *rendered])
            self._traced_state = state
            self._traced = [self._actor(index, obj, world) for index, obj in enumerate(objects)]
            colors = self._capture.identity.colors
            colors += [identity_color(index) for index in range(len(colors), len(objects))]
            write_capture(self._dump.root, self._capture)
        return self._traced

    def _declare_class(self, target: Target) -> str | None:
        """The name that the dump has for the target's class."""
        if target.category is None:
            return None
        classes = self._capture.classes
        if all(known.id != target.category for known in classes):
            classes.append(Class(target.category, target.class_name))
        return next(known.name for known in classes if known.id == target.category)

    def _declare_model(self, target: Target, mesh_m: Mesh) -> str:
        """The file of the target's model, which is written if the dump lacks it."""
        models = self._capture.models
        obj_id = None
        if target.category is None:
            others = [model.file for model in models if model.obj_id is None]
            alike = (file for file in others if self._stored(file).load_m().same_shape(mesh_m))
            file = next(alike, model_file(None, len(others)))
        else:
            obj_id = self._ids.resolve(target, mesh_m)
            file = model_file(obj_id, 0)
        if all(model.file != file for model in models):
            models.append(Model(file=file, name=target.name, label_id=target.category, obj_id=obj_id))
            write_model(self._dump.root, models[-1], mesh_m)
        return file

    def _stored(self, file: str) -> MeshFile:
        return MeshFile(self._dump.root / file, 1.0)

    def _actor(self, index: int, obj: RaycastObject, world: RaycastScene) -> Actor:
        target = self._targets[index]
        return Actor(
            name=obj.name,
            label=self._declare_class(target),
            label_id=target.category,
            pos=point_to_dump(obj.world_from_local[:3, 3]),
            world_from_model=to_dump(obj.world_from_local),
            color=identity_color(index),
            model=self._declare_model(target, obj.shape.mesh),
            spawn=f"c{index:05d}",
            ground=trace_ground(obj, world),
        )

    def write(self, index: int, frame: CapturedFrame, rgb_png: bytes) -> None:
        actors = self._actors(frame)
        record = Frame(
            id=frame_name(self._first_frame + index),
            scene=self._scene,
            index=index,
            seed=self._seed,
            config_sha256=self._capture.config_sha256,
            camera=FrameCamera.of(frame.camera, frame.world_from_camera, None, _POLICY),
            viewpoint_validation=ViewpointValidation(
                accepted=True,
                attempts=1,
                visible_targets=sum(masks.visible.count > 0 for masks in frame.masks),
                depth_valid_percent=round(100 * float(np.isfinite(frame.depth_m).mean()), 2),
            ),
            actors=actors,
        )
        manifest = manifest_of(record, len(actors), [_candidate(k, actor) for k, actor in enumerate(actors)])
        identity = identity_of(frame.masks, frame.camera)
        staging = self._work / "frames"
        write_frame(self._dump.root, staging, record, manifest, rgb_png, identity, frame.depth_m)


def _candidate(request: int, actor: Actor) -> Candidate:
    return Candidate(
        id=actor.spawn,
        request=request,
        attempt=1,
        label=actor.label,
        model=Path(actor.model).stem,
        zone=None,
        placement=_POLICY,
        pos=actor.pos,
        status="accepted",
        actor=actor.name,
    )
