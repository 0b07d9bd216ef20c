"""The half of a run that lives in Blender: it renders views and simulates physics when it is asked to.

It needs only numpy, so any Blender can run it. Hooks and `--native` need BlenderProc as their host.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import bpy
import numpy as np

from ...core.poses import Floats
from ...jobs import child_process
from ..blender import physics
from ..render.cycles.blender_scene import Stage
from ..render.cycles.devices import CyclesDevices, find_devices, use_devices
from ..render.cycles.renderer import CyclesSettings, RenderAnswer, RenderRequest
from ..scene.simulation import SceneryFile
from . import blender_messages

_IDLE_LIMIT_S = 300


class _Tasks:
    """Each public method is a task. All but `versions`, `settle` and `fall` come after `set_up`."""

    settle = staticmethod(physics.settle)
    fall = staticmethod(physics.fall)

    def __init__(self) -> None:
        self._blenderproc = sys.modules.get("blenderproc")
        if self._blenderproc:
            self._blenderproc.init()
            self._blenderproc.renderer.set_denoiser(None)  # BlenderProc's runs in the compositor, and is slow
        else:
            bpy.data.batch_remove(list(bpy.data.objects))  # the cube, its lamp and its camera
        if bpy.app.version >= (5, 0):  # it renders in silence, which would be taken for a hang
            bpy.app.handlers.render_stats.append(lambda status, _: print(f"Fra:0 | {status}"))

    def versions(self) -> dict[str, str]:
        versions = {"blender": bpy.app.version_string}
        if self._blenderproc:
            versions["blenderproc"] = self._blenderproc.__version__
        return versions

    def set_up(self, settings: CyclesSettings) -> dict[str, str]:
        if settings.toolkit_folder and settings.toolkit_folder not in sys.path:
            sys.path.append(settings.toolkit_folder)
        devices = find_devices(bpy.context, settings.gpu) if settings.use_gpu else CyclesDevices()
        self._stage = Stage(settings, child_process.shared_folder())
        use_devices(bpy.context, devices)
        return self.versions() | {"device": str(devices)}

    def render(self, request: RenderRequest) -> RenderAnswer:
        return self._stage.render(request)

    def scenery(self) -> SceneryFile:
        return self._stage.scenery

    def target_surface(self) -> tuple[Any, bool]:
        """Of the clip's animated target, and whether that deforms."""
        assert self._stage.target
        return self._stage.target.surface, self._stage.target.deforms

    def target_vertices(self, times_s: Sequence[float]) -> Floats:
        assert self._stage.target
        return np.array([self._stage.target.vertices_at(time_s) for time_s in times_s], dtype=np.float32)

    def write_native(self, *arguments: Any) -> None:
        from ..render.cycles.native_writer import write_native

        write_native(*arguments)


def serve() -> None:
    """Answers `blender_process.Blender` until that has gone."""
    tasks = _Tasks()
    file = child_process.shared_folder() / blender_messages.FILE

    def call(name: str) -> None:
        task: Callable[..., object] = getattr(tasks, name)
        blender_messages.write(file, task(*blender_messages.read(file)))

    child_process.serve({"call": call}, idle_limit_s=_IDLE_LIMIT_S)
