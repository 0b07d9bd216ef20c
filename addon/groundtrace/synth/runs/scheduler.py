"""Hands a run's scenes to the workers: first to be rendered, and then to be labelled."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...core.errors import DiskFullError, GroundtraceError, InputError, SetupError
from ...datasets.dump.records import CAPTURE
from ...formats.base import Summary
from ...io.files import explain
from ...jobs.pool import Pool, lost_workers_explained
from ...jobs.progress import Progress, ProgressCounter
from . import resume
from .bop_export import write_models
from .forecast import Forecast
from .render_job import RenderJob, WorkerMessages
from .worker_tasks import label_on_own_gpu, open_mask_renderer

_FAILURES_IN_A_ROW = 5
_POLL_INTERVAL_S = 0.5

RenderTask = Callable[[RenderJob, int], GroundtraceError | Summary | None]
"""Renders what a scene lacks. Returns why that failed, or the scene's summary if it also labelled it."""


@dataclass
class GenerateResult:
    run: Path
    rendered: int = 0
    """The frames that this call rendered. The rest were there already."""
    seconds: float = 0.0
    labels: Summary = field(default_factory=Summary)
    failures: dict[int, str] = field(default_factory=dict)
    """Why a scene is missing, by its number."""
    notes: list[str] = field(default_factory=list)
    seed: int = 0


@dataclass
class Scheduler:
    """Keeps every renderer busy, and hands each finished scene on to be labelled."""

    job: RenderJob
    render: RenderTask
    rendering: Pool
    labelling: Pool
    result: GenerateResult
    progress: Progress
    messages: WorkerMessages

    def __post_init__(self) -> None:
        self._renders: dict[Future[Any], int] = {}
        self._label_tasks: set[Future[Any]] = set()
        self._on_disk: dict[int, int] = {}
        self._failures_in_a_row = 0

    def run(self, scenes: range) -> None:
        # A machine without OpenGL should say so now, and not after its first scene.
        self._submit_to_labellers(open_mask_renderer, self.job)
        self._verify_stored_frames(scenes)
        per_scene = self.job.plan.frames_per_scene
        to_render: deque[int] = deque()
        to_label: deque[int] = deque()
        for scene in scenes:
            is_whole = self._on_disk[scene] == per_scene and not self.job.lacks_native(scene)
            (to_label if is_whole else to_render).append(scene)
        missing = per_scene * len(scenes) - sum(self._on_disk.values())
        self._forecast = Forecast(self.job, missing, self.messages.announce)
        self._counter = ProgressCounter(self.progress, "Rendering", missing)
        try:
            while to_render or to_label or self._renders or self._label_tasks:
                self._start_renders(to_render)
                while to_label and len(self._label_tasks) <= 2 * self.labelling.size:
                    self._submit_to_labellers(label_on_own_gpu, self.job, to_label.popleft())
                to_label += self._collect()
        finally:
            for future in (*self._renders, *self._label_tasks):
                future.cancel()

    def _verify_stored_frames(self, scenes: range) -> None:
        self._on_disk = dict.fromkeys(scenes, 0)
        if not (self.job.run.dump.root / CAPTURE).exists():
            return
        started = [scene for scene in self.job.run.dump.scenes() if scene in scenes]
        counter = ProgressCounter(self.progress, "Verifying", len(started))
        verified = self.labelling.map(partial(resume.whole_frames, self.job), started)
        for scene, (count, notes) in zip(started, verified, strict=True):
            self._on_disk[scene] = count
            self.result.notes += notes
            counter.step()

    def _submit_to_labellers(self, function: Callable[..., object], *arguments: object) -> None:
        self._label_tasks.add(self.labelling.executor.submit(function, *arguments))

    def _start_renders(self, waiting: deque[int]) -> None:
        if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
            reason = f"not tried, after {_FAILURES_IN_A_ROW} failures in a row"
            self.result.failures |= dict.fromkeys(waiting, reason)
            waiting.clear()
        while waiting and len(self._renders) < self.rendering.size:
            scene = waiting.popleft()
            with lost_workers_explained():
                self._renders[self.rendering.executor.submit(self.render, self.job, scene)] = scene

    def _collect(self) -> list[int]:
        """Waits a moment for tasks to end. Returns the scenes that are now rendered."""
        running = [*self._renders, *self._label_tasks]
        finished = wait(running, timeout=_POLL_INTERVAL_S, return_when=FIRST_COMPLETED).done
        self.messages.read()
        for scene in self._renders.values():
            self._count_frames(scene)
        self._forecast.update(self.result.rendered)
        rendered = []
        for future in finished:
            if future in self._renders:
                rendered += self._rendered(self._renders.pop(future), future)
            else:
                self._label_task_done(future)
        return rendered

    def _count_frames(self, scene: int) -> None:
        """The disk is all that every kind of worker shares with this process."""
        frames = self.job.run.dump.root / "frames"
        count = sum((frames / name).exists() for name in self.job.frame_ids(scene))
        self.result.rendered += count - self._on_disk[scene]
        self._counter.step(count - self._on_disk[scene])
        self._on_disk[scene] = count

    def _rendered(self, scene: int, future: Future[Any]) -> list[int]:
        try:
            outcome = future.result()
        except GroundtraceError:
            raise
        except OSError as error:
            raise explain(error) from error
        except Exception as crash:
            outcome = GroundtraceError(f"scene {scene}", f"its worker was lost ({crash!r})", "Run again")
        if outcome is None:
            self._failures_in_a_row = 0
            return [scene]
        if isinstance(outcome, Summary):
            self._failures_in_a_row = 0
            self._add_labels(outcome)
            return []
        # Each of these would come up in every scene.
        is_fault_of_recipe = isinstance(outcome, InputError) and not any(self._on_disk.values())
        if is_fault_of_recipe or isinstance(outcome, DiskFullError | SetupError):
            raise outcome
        self._failures_in_a_row += 1
        self.result.failures[scene] = str(outcome)
        return []

    def _label_task_done(self, future: Future[Any]) -> None:
        self._label_tasks.remove(future)
        with lost_workers_explained():
            outcome = future.result()
        if isinstance(outcome, Summary):
            self._add_labels(outcome)

    def _add_labels(self, summary: Summary) -> None:
        if not self.result.labels.images:
            self._submit_to_labellers(write_models, self.job.run)
        self.result.labels.add(summary)
