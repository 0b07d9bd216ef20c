"""Keeps a run's Blenders rendering.

A scene is built before it takes a Blender, and its images are finished and written beside the next render.
With more scenes under way than there are Blenders, a Blender does little but render.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import GroundtraceError
from ...core.mesh import Mesh
from ...core.poses import BLENDER_FROM_NED
from ...datasets.bop.image_files import fitting_depth_scale
from ...datasets.dump.records import RGB, Capture
from ...io.files import exclusive, remove, rename
from ...io.images import read_rgb
from ...jobs.child_process import ChildLostError
from ..render.cycles.renderer import CyclesRenderer, CyclesSettings, Hook
from ..render.postprocess import finish_frame
from ..render.renderer import Rendering
from ..scene.builder import SceneBuilder
from ..scene.scene import Scene, View
from ..scene.views import animated_file
from . import blender_setup, gpus, render_job
from .blender_process import COMPILING_NOTICE, Blender
from .dump_output import declare_models, missing_frames, store_frame, store_scene_files
from .render_job import RenderJob

_TRIES = 3


class _BlenderPlace:
    """A Blender with its renderer, and its place on a GPU."""

    def __init__(self, job: RenderJob) -> None:
        self._job = job
        self.versions: dict[str, str] = {}
        with ExitStack() as held:
            self._gpu = held.enter_context(gpus.least_used_gpu(job, "cycles"))
            self.blender = Blender(
                Path(job.blender) if job.blender else None,
                job.timeout_s,
                gpu=self._gpu,
                with_blenderproc=job.needs_blenderproc,
                on_compiling=partial(render_job.post, job, "note", COMPILING_NOTICE),
            )
            held.callback(self.blender.close)
            self.renderer = CyclesRenderer(self.blender, _settings_of(job, self._gpu))
            self.close = held.pop_all().close

    def start(self) -> None:
        """Starts the Blender, and says which device it has."""
        self.versions = dict(self.renderer.start())
        device = self.versions.pop("device")
        render_job.post(self._job, "cycles", device if self._gpu is None else f"GPU {self._gpu}: {device}")


def _settings_of(job: RenderJob, gpu: int | None) -> CyclesSettings:
    plan = job.plan
    recipe = plan.recipe
    return CyclesSettings(
        samples=recipe.render.samples,
        bounces=recipe.render.bounces,
        denoise=recipe.render.denoise,
        denoiser=recipe.render.denoiser,
        tone_map=recipe.camera.response is None,
        threads=job.threads,
        use_gpu=job.device != "cpu",
        gpu=gpu,
        scenery_file=plan.blend,
        animation=animated_file(plan),
        hook=Hook(plan.hook.path, plan.hook.source) if plan.hook else None,
        seed=recipe.seed,
        redraws=recipe.environment.redraw == "view",
        toolkit_folder=job.toolkit_folder,
    )


class CyclesWorker:
    """This process's share of one job. Several threads may render scenes at once."""

    def __init__(self, job: RenderJob) -> None:
        self._job = job
        self._builder = SceneBuilder(job.plan, self, Path(job.blender) if job.blender else None)
        self._places: set[_BlenderPlace] = set()
        self._idle: list[_BlenderPlace] = []
        self._changed = threading.Condition()
        self._scenes_under_way = 0
        self._is_closed = False
        self._capture: Capture | None = None
        self._this_thread = threading.local()

    def render_scene(self, number: int) -> GroundtraceError | None:
        """Renders what a scene lacks. Returns why that failed, if it did."""
        with self._changed:
            self._scenes_under_way += 1
        try:
            return self._try_scene(number)
        finally:
            with self._changed:
                self._scenes_under_way -= 1
                self._changed.notify_all()

    def _try_scene(self, number: int) -> GroundtraceError | None:
        job = self._job
        if job.blender and job.needs_blenderproc:
            blender_setup.set_up(Path(job.blender))
        log = job.run.work / "logs" / f"scene-{number:06d}.log"
        for _ in range(_TRIES):
            self._this_thread.last_lines = []
            try:
                # A worker whose scheduler was killed may still be finishing this scene.
                with exclusive(job.run.work / "locks" / f"render-{number:06d}", job.run.dump.root, wait=True):
                    self._complete(number)
            except GroundtraceError as failure:
                return failure
            except ChildLostError as lost:
                cause = f"{lost}, in each of {_TRIES} tries"
                if self._is_closed:
                    break
                with suppress(OSError):
                    log.parent.mkdir(parents=True, exist_ok=True)
                    log.write_text(
                        "\n".join([*self._this_thread.last_lines, str(lost), ""]), encoding="utf-8"
                    )
            else:
                return None
        return GroundtraceError(f"scene {number}", cause, f"See {log}; the same command tries it again")

    def call(self, task: str, *arguments: object) -> Any:
        """The builder's `Simulator`."""
        with self._taken() as place:
            return place.renderer.call(task, *arguments)

    def close(self) -> None:
        """Ends the Blenders. Nothing is written to the run once this has returned."""
        with self._changed:
            self._is_closed = True
            for place in self._places:
                place.close()
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._scenes_under_way)

    @contextmanager
    def _taken(self) -> Iterator[_BlenderPlace]:
        """An idle Blender, or a new one while there are fewer than the job allows."""

        def is_one_free() -> bool:
            has_room = self._job.blenders is None or len(self._places) < self._job.blenders
            return bool(self._idle) or has_room or self._is_closed

        with self._changed:
            self._changed.wait_for(is_one_free)
            if self._is_closed:
                raise ChildLostError("the run was stopped")
            place = self._idle.pop() if self._idle else _BlenderPlace(self._job)
            self._places.add(place)
        try:
            if not place.versions:
                place.start()
            yield place
        except BaseException:  # whatever went wrong may have left its scene half built
            self._this_thread.last_lines = place.blender.last_lines
            with self._changed:
                place.close()
                self._places.remove(place)
                self._changed.notify_all()
            raise
        with self._changed:
            self._idle.append(place)
            self._changed.notify_all()

    def _complete(self, number: int) -> None:
        if missing := missing_frames(self._job, number):
            self._render(number, missing)
        if self._job.lacks_native(number):
            self._write_native(number)

    def _render(self, number: int, frames: list[int]) -> None:
        if self._capture is None:
            with self._taken() as place:
                versions = place.versions
            self._capture = declare_models(self._job, self._builder, versions)
        started = time.perf_counter()
        scene = self._builder.build(number, frames)
        scene_s = time.perf_counter() - started
        store_scene_files(self._job, scene)
        with ThreadPoolExecutor(1) as finisher:
            finishing: Future[None] | None = None
            with self._taken() as place:
                for view in scene.views:
                    rendering = place.renderer.render(scene, view)
                    timings = {"scene_s": scene_s} | place.renderer.timings
                    if finishing:
                        finishing.result()
                    finishing = finisher.submit(self._finish, scene, view, rendering, timings)
            if finishing:
                finishing.result()

    def _finish(self, scene: Scene, view: View, rendering: Rendering, timings: dict[str, float]) -> None:
        assert self._capture
        response = self._job.plan.for_scene(scene.number).recipe.camera.response
        finished = finish_frame(scene, view, rendering, response, self._capture.config_sha256)
        finished.frame.timings = {name: round(seconds, 3) for name, seconds in timings.items()}
        store_frame(self._job, finished)

    def _write_native(self, number: int) -> None:
        """BlenderProc writes the stored scene as a dataset, whose one chunk then gets the scene's number."""
        job = self._job
        dump = job.run.dump
        frames = [dump.frame(name) for name in job.frame_ids(number)]
        obj_ids = {model.file: model.obj_id for model in dump.capture.models if model.obj_id is not None}
        targets = [actor for actor in frames[0].actors if actor.model in obj_ids]
        _, all_meshes = self._builder.capture()
        shown = {actor.model: all_meshes[actor.model] for actor in targets}
        meshes = {obj_ids[file]: Mesh(mesh.vertices, mesh.faces) for file, mesh in shown.items()}
        instances = [(obj_ids[actor.model], BLENDER_FROM_NED @ actor.world_from_model) for actor in targets]
        images = [
            (
                BLENDER_FROM_NED @ frame.camera.world_from_camera,
                read_rgb(dump.file(frame, RGB)),
                dump.depth_m(frame),
            )
            for frame in frames
        ]
        farthest_m = max(
            float(depth_m.max(where=np.isfinite(depth_m), initial=0)) for _, _, depth_m in images
        )
        depth_scale = fitting_depth_scale(farthest_m, job.plan.recipe.bop.depth_scale)

        staging = job.run.work / "native" / f"{number:06d}"
        written = staging / job.run.native.name
        remove(staging)
        self.call(
            "write_native", str(written), meshes, instances, frames[0].camera.intrinsics, images, depth_scale
        )
        (job.run.native / "train_pbr").mkdir(parents=True, exist_ok=True)
        rename(written / "camera.json", job.run.native / "camera.json", overwrite=True)
        rename(written / "train_pbr" / "000000", job.run.native / "train_pbr" / staging.name)
        remove(staging)
