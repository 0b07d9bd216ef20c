"""Renders a plan's scenes into a dump, inside one Blender."""

import time
from collections.abc import Callable, Collection
from pathlib import Path

import blenderproc as bproc
import bpy
import numpy as np

from ..dump.records import (
    CAPTURE,
    Actor,
    Frame,
    FrameCamera,
    Model,
    frame_name,
    identity_color,
    point_to_dump,
    to_dump,
)
from ..dump.writer import manifest_of, model_file, write_capture, write_frame, write_model
from ..files import exclusive
from ..recipe.plan import CAMERA_POLICY, Plan
from ..version import __version__
from . import renderer
from .chance import stream
from .library import Template
from .native import write_native
from .stage import BuiltScene, Stage
from .viewpoints import find_viewpoint


def generator_versions() -> dict[str, str]:
    return {"groundtrace": __version__, "blender": bpy.app.version_string, "blenderproc": bproc.__version__}


class Session:
    """`work` is a folder on the dump's disk, outside the dump, that every Blender of the run shares."""

    def __init__(self, plan: Plan, dump: Path, work: Path, scratch: Path, threads: int = 0) -> None:
        self._plan, self._dump, self._work, self._scratch = plan, dump, work, scratch
        bproc.init()
        renderer.configure(plan.recipe.render, threads, scratch)
        self._stage = Stage(plan)
        self._config_sha256 = plan.capture().config_sha256
        self._model_files = self._declare_models()

    def _declare_models(self) -> dict[Template, str]:
        """Every Blender arrives at the same files, and the first to get here writes them."""
        capture, files = self._plan.capture(), dict[Template, str]()
        with exclusive(self._work / "capture.lock", self._dump, wait=True):
            is_first = not (self._dump / CAPTURE).exists()
            for template in self._stage.templates:
                source = template.source
                file = model_file(source.obj_id, sum(model.obj_id is None for model in capture.models))
                if file not in files.values():
                    model = Model(
                        file=file,
                        name=source.name,
                        label_id=source.label_id,
                        obj_id=source.obj_id,
                        symmetries=source.symmetries,
                    )
                    if is_first:
                        write_model(self._dump, model, template.shape.mesh)
                    capture.models.append(model)
                files[template] = file
            if is_first:
                capture.generator = generator_versions()
                write_capture(self._dump, capture)
        return files

    def render_scene(
        self, number: int, frames: Collection[int], native: Path | None, frame_done: Callable[[], None]
    ) -> None:
        """Renders these frames of the scene. With `native`, BlenderProc's writer then writes all of it there."""
        plan, started = self._plan, time.perf_counter()
        with self._stage.scene(number) as scene:
            actors = self._actors(scene)
            population = scene.population
            targets = [actor.solid for actor in population.actors if actor.template.source.label is not None]
            timings = {"scene_s": round(time.perf_counter() - started, 3)}
            for index in sorted(frames):
                started = time.perf_counter()
                name = frame_name(number * plan.frames_per_scene + index)
                rng = stream(plan.recipe.seed, number, "view", index)
                view = find_viewpoint(plan, population.solids, targets, rng, name)
                validated = time.perf_counter()
                renderer.aim(plan.camera, view.world_from_camera)
                buffers = renderer.render(self._scratch, int(rng.integers(2**31)))
                frame = Frame(
                    id=name,
                    scene=number,
                    index=index,
                    seed=plan.recipe.seed,
                    config_sha256=self._config_sha256,
                    camera=FrameCamera.of(plan.camera, view.world_from_camera, view.zone, CAMERA_POLICY),
                    viewpoint_validation=view.validation,
                    actors=actors,
                    env=scene.env,
                    timings=timings
                    | {
                        "viewpoint_s": round(validated - started, 3),
                        "render_s": round(time.perf_counter() - validated, 3),
                    },
                )
                manifest = manifest_of(frame, population.requested, population.candidates)
                write_frame(
                    self._dump,
                    self._work / "frames",
                    frame,
                    manifest,
                    buffers.rgb_png,
                    buffers.identity,
                    buffers.depth_m,
                )
                frame_done()
            if native:
                write_native(self._dump, scene, plan, self._work, native)

    def _actors(self, scene: BuiltScene) -> list[Actor]:
        return [
            Actor(
                name=actor.solid.name,
                label=actor.template.source.label,
                label_id=actor.template.source.label_id,
                pos=point_to_dump(actor.solid.world_from_local[:3, 3]),
                world_from_model=to_dump(np.array(actor.solid.world_from_local)),
                color=identity_color(index),
                model=self._model_files[actor.template],
                spawn=actor.candidate.id,
                ground=actor.ground,
            )
            for index, actor in enumerate(scene.population.actors)
        ]
