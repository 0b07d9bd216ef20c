"""Renders a plan's scenes into a dump, inside one Blender."""

import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

import blenderproc as bproc
import bpy

from ....core.lens_remap import picture_pinhole
from ....datasets.dump.reader import open_dump
from ....datasets.dump.records import CAPTURE, Frame, FrameCamera, Model, frame_name
from ....datasets.dump.writer import manifest_of, model_file, write_capture, write_frame, write_model
from ....io.files import exclusive
from ....version import __version__
from ...recipe.plan import Plan
from ...scene.rng import stream
from . import renderer
from .clip_target import ClipTarget
from .hooks import HookRunner
from .models import LoadedModel
from .native_writer import write_native
from .renderer import render_through_lens
from .scene_builder import BuiltScene, SceneBuilder
from .views import ClipShots, RigShots, StillShots


def generator_versions() -> dict[str, str]:
    return {"groundtrace": __version__, "blender": bpy.app.version_string, "blenderproc": bproc.__version__}


class Session:
    """`work` is a folder on the dump's disk, outside the dump, that every Blender of the run shares."""

    def __init__(self, plan: Plan, dump: Path, work: Path, scratch: Path, threads: int = 0) -> None:
        self._plan, self._dump, self._work, self._scratch = plan, dump, work, scratch
        bproc.init()
        renderer.configure(plan.recipe.render, threads, scratch)
        self._stage = SceneBuilder(plan)
        self._target = ClipTarget(plan.models[-1]) if plan.recipe.clip else None
        self._hook = HookRunner(plan.hook)
        self._model_files = self._declare_models()
        self._config_sha256 = open_dump(dump).capture.config_sha256  # a continued run keeps its own

    def _declare_models(self) -> dict[LoadedModel, str]:
        """Every Blender arrives at the same files, and the first to get here writes them."""
        capture, files, target = self._plan.capture(), dict[LoadedModel, str](), self._target
        with exclusive(self._work / "capture.lock", self._dump, wait=True):
            is_first = not (self._dump / CAPTURE).exists()
            for template in [*self._stage.templates, *([target.template] if target else [])]:
                source = template.source
                obj_id = None if target and target.deforms and template is target.template else source.obj_id
                file = model_file(obj_id, sum(model.obj_id is None for model in capture.models))
                if file not in files.values():
                    model = Model(
                        file=file,
                        name=source.name,
                        label_id=source.label_id,
                        obj_id=obj_id,
                        symmetries=source.symmetries or source.found_symmetries,
                        symmetry_search=source.deferred_search,
                        model_from_file=source.model_from_file,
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
        """Renders these frames of the scene. With `native`, BlenderProc's writer writes all of it there."""
        started = time.perf_counter()
        file_of = self._model_files.__getitem__
        with self._stage.scene(number) as scene, self._hook.on_scene(scene):
            plan = scene.plan
            shots: StillShots
            if self._target:
                shots = ClipShots(plan, scene, file_of, self._target, self._dump)
            elif plan.rig:
                shots = RigShots(plan, scene, file_of)
            else:
                shots = StillShots(plan, scene, file_of)
            scene_s = round(time.perf_counter() - started, 3)
            for index in sorted(frames):
                self._render_frame(scene, shots, index, scene_s)
                frame_done()
            if native:
                write_native(self._dump, scene, plan, self._work, native)

    def _render_frame(self, scene: BuiltScene, shots: StillShots, index: int, scene_s: float) -> None:
        seed = self._plan.recipe.seed
        started = time.perf_counter()
        name = frame_name(scene.number * self._plan.frames_per_scene + index)
        view = index // len(self._plan.cameras)  # a rig's sensors share it, and so the lighting
        rng = stream(seed, scene.number, "view", view)
        shot = shots.prepare(index, name, rng)
        env = self._stage.prepare_view(scene, view)
        prepared = time.perf_counter()
        settings = self._scratch, int(rng.integers(2**31)), scene.plan.recipe.camera.response
        renderer.aim(picture_pinhole(shot.camera), shot.world_from_camera)
        with self._hook.on_view(scene, view):
            if shot.camera.lens:
                buffers = render_through_lens(shot.camera, shot.world_from_camera, *settings)
            else:
                buffers = renderer.render(*settings)
        if buffers.response:
            env = env | {"response": asdict(buffers.response)}
        frame = Frame(
            id=name,
            scene=scene.number,
            index=index,
            seed=seed,
            config_sha256=self._config_sha256,
            camera=FrameCamera.of(shot.camera, shot.world_from_camera, shot.zone, shot.policy),
            viewpoint_validation=shot.validation,
            actors=shot.actors,
            env=env,
            timings={
                "scene_s": scene_s,
                "viewpoint_s": round(prepared - started, 3),
                "render_s": round(time.perf_counter() - prepared, 3),
            },
            clip=shot.clip,
            rig=shot.rig,
            scene_files_sha256=shot.scene_files_sha256,
        )
        manifest = manifest_of(frame, shot.requested, shot.candidates)
        write_frame(
            self._dump,
            self._work / "frames",
            frame,
            manifest,
            buffers.rgb_png,
            buffers.identity,
            buffers.depth_m,
        )
