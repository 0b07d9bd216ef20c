"""The half of a run that lives in Blender: it renders the scenes that it is asked for."""

import json
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import bpy

from ...core.errors import GroundtraceError, error_to_json
from ...io.files import exclusive, explain
from ..render.cycles.devices import find_devices, use_devices
from ..render.cycles.self_test import render_triangle
from ..render.cycles.session import Session
from . import render_job
from .render_job import MESSAGE_MARK, ORDER_FILE, RenderJob

_IDLE_LIMIT_S = 300


class SceneRenderer:
    def __init__(self, order: RenderJob, scratch: Path, gpu: int | None = None) -> None:
        if order.toolkit_folder and order.toolkit_folder not in sys.path:
            sys.path.append(order.toolkit_folder)
        devices = find_devices(bpy.context, gpu)
        render_job.post(order, "cycles", str(devices) if gpu is None else f"GPU {gpu}: {devices}")
        self._order = order
        self._session = Session(order.plan, order.run.dump.root, order.run.work, scratch, order.threads)
        use_devices(bpy.context, devices)  # in place of those that BlenderProc has just chosen

    def render(self, scene: int, frame_done: Callable[[], None]) -> None:
        order = self._order
        frames = order.run.dump.root / "frames"
        # A Blender whose parent was killed may still be finishing a frame of this scene.
        with exclusive(order.run.work / "locks" / f"render-{scene:06d}", order.run.dump.root, wait=True):
            names = order.frame_ids(scene)
            missing = [index for index, name in enumerate(names) if not (frames / name).exists()]
            native = order.run.native if order.lacks_native(scene) else None
            if missing or native:
                self._session.render_scene(scene, missing, native, frame_done)


class RenderInThisBlender:
    """For `blenderproc run`, where the process that runs the capture is itself the Blender."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="groundtrace-")
        self._renderer: SceneRenderer | None = None

    def __call__(
        self, order: RenderJob, scene: int, frame_done: Callable[[], None]
    ) -> GroundtraceError | None:
        with _output_to(order.run.work / "logs" / "blender.log"):
            self._renderer = self._renderer or SceneRenderer(order, Path(self._scratch.name))
            try:
                self._renderer.render(scene, frame_done)
            except GroundtraceError as error:
                return error
        return None


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Sends what Blender prints, a line for every few samples, to a file."""
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    terminal = os.dup(1)
    try:
        with log.open("wb") as file:
            os.dup2(file.fileno(), 1)
        yield
    finally:
        sys.stdout.flush()
        os.dup2(terminal, 1)
        os.close(terminal)


def serve(scratch: Path) -> None:
    """Answers the requests that arrive on standard input, one a line, and ends when that closes."""
    requests = _listen(scratch)
    renderer = None
    while True:
        try:
            request = requests.get(timeout=_IDLE_LIMIT_S)
        except queue.Empty:
            return _leave(scratch)
        answer: dict[str, Any] = {"result": None}
        try:
            if request["task"] == "triangle":
                answer["result"] = render_triangle(scratch)
            elif request["task"] == "scene":
                if renderer is None:
                    order = RenderJob.from_json((scratch / ORDER_FILE).read_bytes())
                    renderer = SceneRenderer(order, scratch, request["gpu"])
                renderer.render(request["scene"], lambda: None)
        except GroundtraceError as error:
            answer["error"] = error_to_json(error)
        except OSError as error:
            answer["error"] = error_to_json(explain(error))
        os.write(1, b"\n" + MESSAGE_MARK + json.dumps(answer).encode() + b"\n")


def _listen(scratch: Path) -> queue.Queue[dict[str, Any]]:
    requests: queue.Queue[dict[str, Any]] = queue.Queue()
    # Not standard input itself. On Windows, a thread that waits on that blocks the loading of libraries.
    # And BlenderProc's writer forks, whose child would wait for ever on the lock of sys.stdin.
    lines = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def pass_on() -> None:
        for line in lines:
            requests.put(json.loads(line))
        _leave(scratch)

    threading.Thread(target=pass_on, daemon=True).start()
    return requests


def _leave(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    if sys.platform != "win32" and os.getpgid(0) == os.getppid():  # the group that was made for this Blender
        os.killpg(0, signal.SIGKILL)
    os._exit(0)
