"""The job that is running and how the last one ended. A timer follows the workers, so Blender stays free."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy

from .tasks import POSE_TASKS, Outcome as Outcome
from .worker_process import Preparation, WorkerProcess

SECONDS_BETWEEN_POLLS = 0.1


@dataclass
class PanelJob:
    task: str
    arguments: dict[str, Any]
    child: WorkerProcess
    mode: str
    """The part of the panel that it was started from."""
    is_blocking: bool = False
    outcome: Outcome | None = None

    @classmethod
    def start(cls, task: str, arguments: dict[str, Any], prepare: Preparation | None = None) -> "PanelJob":
        # Blender unpacks the wheels of all extensions into one folder, which it has put on the path.
        extensions = bpy.utils.user_resource("EXTENSIONS")
        wheels = [folder for folder in sys.path if extensions and Path(folder).is_relative_to(extensions)]
        mode = bpy.context.window_manager.groundtrace.mode
        return cls(task, arguments, WorkerProcess(task, arguments, wheels, prepare), mode)

    @property
    def is_running(self) -> bool:
        return self.outcome is None

    @property
    def changes_dataset(self) -> bool:
        """Whether it works on a dataset itself, rather than on a copy."""
        if self.arguments.get("dry_run"):
            return False
        return bool(self.arguments.get("in_place")) or self.task in ("undo", "add_model", *POSE_TASKS)


latest: PanelJob | None = None
"""The job that the user started last."""
listeners: list[Callable[[PanelJob], None]] = []
"""Called when any job has ended."""
_side_jobs: dict[str, PanelJob] = {}
"""By task, the latest of the jobs that only look something up for the panel. They run beside `latest`."""
_superseded: list[PanelJob] = []


def running() -> PanelJob | None:
    return latest if latest and latest.is_running else None


def run(
    task: str, arguments: dict[str, Any], *, blocking: bool, prepare: Preparation | None = None
) -> PanelJob:
    global latest
    latest = job = PanelJob.start(task, arguments, prepare)
    job.is_blocking = blocking
    _follow(job, blocking)
    return job


def run_side_job(task: str, arguments: dict[str, Any]) -> None:
    _drop_side_job(task)
    _side_jobs[task] = PanelJob.start(task, arguments)
    _follow(_side_jobs[task], blocking=bpy.app.background)  # where no timer runs


def _drop_side_job(task: str) -> None:
    if (job := _side_jobs.pop(task, None)) and job.is_running:
        job.child.cancel()
        _superseded.append(job)


def side_arguments(task: str) -> dict[str, Any]:
    return _side_jobs[task].arguments if task in _side_jobs else {}


def side_outcome(task: str) -> Outcome | None:
    return _side_jobs[task].outcome if task in _side_jobs else None


def contents() -> Outcome | None:
    """What the panel's dataset holds, once that is known."""
    return side_outcome("contents") if bpy.context.window_manager.groundtrace.dataset else None


def read_contents(dataset: str) -> None:
    earlier = side_arguments("contents").get("dataset")
    _drop_side_job("contents")
    if dataset != earlier:  # the list of the same dataset stays, so that the panel does not jump
        bpy.context.window_manager.groundtrace.scene_rows.clear()
    if dataset:
        run_side_job("contents", {"dataset": dataset})


def forget_unless_about(dataset: str) -> None:
    """Takes away an outcome and findings that would seem to describe another dataset."""
    global latest
    if latest and latest.outcome and dataset not in (latest.outcome.output, latest.arguments.get("dataset")):
        latest = None
    if not latest or (latest.outcome and latest.outcome.findings is None):
        bpy.context.window_manager.groundtrace.findings.clear()


def stop_all() -> None:
    global latest
    if bpy.app.timers.is_registered(_poll):
        bpy.app.timers.unregister(_poll)
    for job in _unfinished():
        job.child.cancel()
    for job in _unfinished():
        job.outcome = job.child.wait()
    latest = None
    _side_jobs.clear()
    _superseded.clear()


def _unfinished() -> list[PanelJob]:
    return [job for job in (latest, *_side_jobs.values(), *_superseded) if job and job.is_running]


def _follow(job: PanelJob, blocking: bool) -> None:
    if blocking:
        _finish(job, job.child.wait())
    elif not bpy.app.timers.is_registered(_poll):
        bpy.app.timers.register(_poll, persistent=True)


def _poll() -> float | None:
    changed = False
    for job in _unfinished():
        before = job.child.progress
        if outcome := job.child.poll():
            _finish(job, outcome)
        changed |= bool(outcome) or job.child.progress != before
    _superseded[:] = [job for job in _superseded if job.is_running]
    if changed:
        redraw_views("UI")
    return SECONDS_BETWEEN_POLLS if _unfinished() else None


def redraw_views(only_region: str = "") -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions if area.type == "VIEW_3D" else ():
                if only_region in ("", region.type):
                    region.tag_redraw()


def _finish(job: PanelJob, outcome: Outcome) -> None:
    job.outcome = outcome
    settings = bpy.context.window_manager.groundtrace
    if job is _side_jobs.get("contents"):
        _fill(settings.scene_rows, outcome.contents.get("scenes", []))
    if job.task in POSE_TASKS:
        _remove_findings(settings, outcome.contents.get("saved", []))
    elif outcome.findings is not None or job.changes_dataset:  # the old ones describe what is no longer there
        _fill(settings.findings, outcome.findings or [])
        settings.finding_index = 0
    if job.task in ("regenerate", "repair") and outcome.status in ("cancelled", "failed"):
        if job.changes_dataset and not outcome.offer:
            outcome.details.append(
                "Each scene is either finished or as it was. Undo takes back the finished ones."
            )
        else:
            outcome.details.append("The dataset is unchanged.")
    chosen = side_arguments("contents").get("dataset")
    if chosen and (job.changes_dataset or (job is latest and chosen == job.arguments.get("output"))):
        read_contents(chosen)
    for listener in listeners:
        listener(job)


def _remove_findings(settings: Any, places: list[dict[str, Any]]) -> None:
    """Removes those about some images. The next step then leads to the finding that came after them."""
    for index in reversed(range(len(settings.findings))):
        row = settings.findings[index]
        if {"dataset": row.dataset, "scene": row.scene, "image": row.image} in places:
            settings.findings.remove(index)
            if index <= settings.finding_index:
                settings.finding_index -= 1
    if settings.findings:
        settings.finding_index %= len(settings.findings)


def _fill(collection: Any, rows: list[dict[str, Any]]) -> None:
    collection.clear()
    for row in rows:
        item = collection.add()
        for name, value in row.items():
            # A name that is not UTF-8 on disk arrives with characters that Blender refuses.
            setattr(item, name, value.encode(errors="replace").decode() if isinstance(value, str) else value)
