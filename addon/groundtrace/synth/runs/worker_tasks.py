"""The tasks of a run's workers. Their Blenders and GPUs outlive a task, as a start takes seconds."""

import os
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ...core.errors import GroundtraceError, SetupError
from ...core.messages import flag
from ...formats.base import Summary
from ...labelling.gl_context import prefer_cuda_device, prefer_software
from ...labelling.rasterizer import is_software, renderer_name
from . import gpus, render_job
from .bop_export import label_scene
from .render_job import RenderJob

if TYPE_CHECKING:
    from .cycles_worker import CyclesWorker
    from .raster_worker import RasterWorker

_ENABLE_GPU = "Install the GPU's EGL driver (in a container, set NVIDIA_DRIVER_CAPABILITIES=all)"

# All are by the job's id.
_cycles_workers: dict[str, "CyclesWorker"] = {}
_raster_workers: dict[str, dict[int, "RasterWorker"]] = {}  # and then by thread
_mask_gpus: dict[str, ExitStack] = {}
_closed_jobs: set[str] = set()
_lock = threading.Lock()


def render_scene(job: RenderJob, scene: int) -> GroundtraceError | None:
    """Renders what a scene lacks with Cycles. Returns why that failed, if it did."""
    from .cycles_worker import CyclesWorker  # a process that only labels need not load it

    with _lock:
        if job.id in _closed_jobs:
            return _stopped(scene)
        if job.id not in _cycles_workers:
            _cycles_workers[job.id] = CyclesWorker(job)
        worker = _cycles_workers[job.id]
    return worker.render_scene(scene)


def rasterize_scene(job: RenderJob, scene: int) -> GroundtraceError | Summary:
    """Renders what a scene lacks with the raster engine, and labels it."""
    from .raster_worker import RasterWorker

    open_mask_renderer(job)
    with _lock:
        if job.id in _closed_jobs:
            return _stopped(scene)
        workers = _raster_workers.setdefault(job.id, {})
        if threading.get_ident() not in workers:
            workers[threading.get_ident()] = RasterWorker(job)
    return workers[threading.get_ident()].render_scene(scene)


def _stopped(scene: int) -> GroundtraceError:
    return GroundtraceError(f"scene {scene}", "the run was stopped", "The same command continues it")


def open_mask_renderer(job: RenderJob) -> None:
    """Opens OpenGL on one of the job's GPUs, and says which renderer that gave.

    Raises:
        SetupError: The raster engine was told to use GPUs, and would run in software.
    """
    with _lock:
        is_first = job.id not in _mask_gpus
        if is_first:
            held = _mask_gpus[job.id] = ExitStack()
            gpu = held.enter_context(gpus.least_used_gpu(job, "masks"))
            if gpu is not None:
                os.environ.update(gpus.numbering(os.environ))
                prefer_cuda_device(gpu)
            elif job.device == "cpu":
                prefer_software()
    lacks_gpu = job.gpus and job.plan.is_rasterized and is_software(renderer_name())
    if lacks_gpu and job.requires_gpus:
        raise SetupError(flag("gpus"), "OpenGL finds no GPU", f"{_ENABLE_GPU}, or leave the option out")
    if is_first:
        render_job.post(job, "opengl", renderer_name())
        if lacks_gpu:
            render_job.post(job, "note", f"OpenGL finds no GPU, though nvidia-smi does. {_ENABLE_GPU}.")


def label_on_own_gpu(job: RenderJob, scene: int) -> Summary:
    open_mask_renderer(job)
    return label_scene(job.run, scene, job.frame_ids(scene))


def close_job(job_id: str) -> None:
    """Ends this process's Blenders for a job, and gives up its places on the GPUs."""
    with _lock:
        _closed_jobs.add(job_id)
        if worker := _cycles_workers.pop(job_id, None):
            worker.close()
        for raster_worker in _raster_workers.pop(job_id, {}).values():
            raster_worker.close()
        _mask_gpus.pop(job_id, ExitStack()).close()
