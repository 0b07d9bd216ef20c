"""The raster engine's side of a run: one process builds a scene, renders it, stores it and labels it."""

import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from ...core.errors import GroundtraceError
from ...core.mask import Mask
from ...datasets.dump.records import Capture
from ...formats.base import Summary
from ...io.files import exclusive
from ...jobs.child_process import ChildLostError
from ...labelling.masks import split_identity
from ..recipe.plan import Plan
from ..render.postprocess import FinishedFrame, finish_frame
from ..render.raster.renderer import RasterRenderer
from ..scene.builder import SceneBuilder, needs_blender
from ..scene.scene import Scene, View
from .blender_process import Blender
from .bop_export import RendererMasks, label_scene
from .dump_output import declare_models, missing_frames, store_frame
from .render_job import RenderJob

_PHYSICS_TRIES = 3
_MOST_FRAMES_OF_MASKS = 100  # kept until their scene is labelled. The mask pass draws the others again.

_per_thread = threading.local()


class RasterFrames:
    """Builds and renders a plan's frames in memory. Only physics starts a Blender."""

    def __init__(self, plan: Plan, run_id: str, blender: Path | None, timeout_s: float) -> None:
        self._plan = plan
        self._run_id = run_id
        self._simulator = Blender(blender, timeout_s) if needs_blender(plan) else None
        self.builder = SceneBuilder(plan, self._simulator, blender)

    def blender_versions(self) -> dict[str, str]:
        return self._simulator.call("versions") if self._simulator else {}

    def build(self, number: int, frames: Iterable[int] | None) -> Scene:
        """As `SceneBuilder.build`. A Blender that crashes or hangs is replaced."""
        for _ in range(_PHYSICS_TRIES):
            try:
                return self.builder.build(number, frames)
            except ChildLostError as lost:
                cause = f"{lost}, in each of {_PHYSICS_TRIES} tries"
        raise GroundtraceError(f"scene {number}", cause, "The same command tries it again")

    def render(self, scene: Scene, view: View, config_sha256: str) -> tuple[FinishedFrame, dict[int, Mask]]:
        """The frame, and `Rendering.silhouettes`."""
        if not hasattr(_per_thread, "renderer"):  # a context is slow to open, and belongs to its thread
            _per_thread.renderer = RasterRenderer()
        recipe = self._plan.for_scene(scene.number).recipe
        rendering = _per_thread.renderer.render(
            scene, view, supersample=recipe.render.samples > 1, run=self._run_id
        )
        return finish_frame(
            scene, view, rendering, recipe.camera.response, config_sha256
        ), rendering.silhouettes

    def close(self) -> None:
        if self._simulator:
            self._simulator.close()


class RasterWorker:
    """One thread's share of a job."""

    def __init__(self, job: RenderJob) -> None:
        self._job = job
        self._frames = RasterFrames(
            job.plan, job.id, Path(job.blender) if job.blender else None, job.timeout_s
        )
        self.close = self._frames.close

    def render_scene(self, number: int) -> GroundtraceError | Summary:
        """Renders what a scene lacks, and labels it. Returns its summary, or why it could not be rendered."""
        job = self._job
        try:
            # A worker whose scheduler was killed may still be finishing this scene.
            with exclusive(job.run.work / "locks" / f"render-{number:06d}", job.run.dump.root, wait=True):
                masks = self._render_missing_frames(number)
        except GroundtraceError as failure:
            return failure
        return label_scene(job.run, number, job.frame_ids(number), masks)

    @cached_property
    def _capture(self) -> Capture:
        return declare_models(self._job, self._frames.builder, self._frames.blender_versions())

    def _render_missing_frames(self, number: int) -> Mapping[str, RendererMasks]:
        """Returns the masks that came with them, by frame."""
        config_sha256 = self._capture.config_sha256
        scene = self._frames.build(number, missing_frames(self._job, number))
        kept: dict[str, RendererMasks] = {}
        for view in scene.views:
            finished, silhouettes = self._frames.render(scene, view, config_sha256)
            store_frame(self._job, finished)
            if len(kept) < _MOST_FRAMES_OF_MASKS:
                visible = split_identity(finished.identity, len(finished.frame.actors))
                kept[finished.frame.id] = RendererMasks(visible, silhouettes)
        return kept
