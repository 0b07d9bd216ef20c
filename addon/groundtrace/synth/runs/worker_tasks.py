"""What a run's workers do with Blenders and GPUs. Both outlive a task, as a start takes seconds."""

import os
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from ...core.errors import GroundtraceError
from ...formats.base import Summary
from ...labelling.gl_context import prefer_cuda_device
from ...labelling.rasterizer import renderer_name
from . import blender_setup, gpus, render_job
from .blender_process import COMPILING_NOTICE, BlenderLostError, BlenderProcess
from .bop_export import label_scene
from .render_job import ORDER_FILE, RenderJob

_TRIES = 3


class _BlenderWorker:
    """A Blender that renders the scenes of one order, and its place on a GPU."""

    def __init__(self, order: RenderJob) -> None:
        self.busy = True
        self._order = order
        with ExitStack() as held:
            self._gpu = held.enter_context(gpus.least_used_gpu(order, "cycles"))
            folder = Path(order.blender) if order.blender else None
            self.process = BlenderProcess(folder, order.timeout_s, self._gpu)
            held.callback(self.process.close)
            self.process.enclose(ORDER_FILE, order.to_json())
            self.close = held.pop_all().close

    def render(self, scene: int) -> None:
        request = {"task": "scene", "scene": scene, "gpu": self._gpu}
        self.process.ask(request, partial(render_job.post, self._order, "wait", COMPILING_NOTICE))


# All three are by the order's id.
_blenders: dict[str, list[_BlenderWorker]] = defaultdict(list)
_mask_gpus: dict[str, ExitStack] = {}
_closed_orders: set[str] = set()
_lock = threading.Lock()


def _take(order: RenderJob) -> _BlenderWorker | None:
    """An idle Blender, or a new one. None once the order has been closed."""
    with _lock:
        if order.id in _closed_orders:
            return None
        hired = _blenders[order.id]
        for blender in [blender for blender in hired if not blender.busy]:
            if blender.process.alive:
                blender.busy = True
                return blender
            hired.remove(blender)
            blender.close()
        hired.append(_BlenderWorker(order))
        return hired[-1]


def render_scene(order: RenderJob, scene: int) -> GroundtraceError | None:
    """Renders what a scene lacks. Returns why that failed, if it did."""
    if order.blender:
        blender_setup.set_up(Path(order.blender))
    log = order.run.work / "logs" / f"scene-{scene:06d}.log"
    cause = "the run was stopped"
    for _ in range(_TRIES):
        blender = _take(order)
        if blender is None:
            break
        try:
            blender.render(scene)
        except GroundtraceError as failure:
            blender.close()  # whatever went wrong may have left its scene half built
            return failure
        except BlenderLostError as lost:
            cause = f"{lost}, in each of {_TRIES} tries"
            blender.close()
            with suppress(OSError):
                log.parent.mkdir(parents=True, exist_ok=True)
                log.write_text("\n".join([*blender.process.last_lines, str(lost), ""]), encoding="utf-8")
        else:
            return None
        finally:
            blender.busy = False
    return GroundtraceError(f"scene {scene}", cause, f"See {log}; the same command tries it again")


def open_mask_renderer(order: RenderJob) -> None:
    """Opens OpenGL on one of the order's GPUs, and says which renderer that gave."""
    with _lock:
        is_first = order.id not in _mask_gpus
        if is_first:
            held = _mask_gpus[order.id] = ExitStack()
            gpu = held.enter_context(gpus.least_used_gpu(order, "masks"))
            if gpu is not None:
                os.environ.update(gpus.numbering(os.environ))
                prefer_cuda_device(gpu)
    if is_first:
        render_job.post(order, "opengl", renderer_name())


def label_on_own_gpu(order: RenderJob, scene: int) -> Summary:
    open_mask_renderer(order)
    return label_scene(order.run, scene, order.frame_ids(scene))


def close_job(order_id: str) -> None:
    """Ends this process's Blenders for an order, and gives up its places on the GPUs."""
    with _lock:
        _closed_orders.add(order_id)
        for blender in _blenders.pop(order_id, ()):
            blender.close()
        _mask_gpus.pop(order_id, ExitStack()).close()
