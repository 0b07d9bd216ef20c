"""Runs in the second Blender: opens the copy of the user's file, and does one task in it."""

import os
import sys
import warnings
from functools import partial
from typing import Any

import bpy
import msgspec
import numpy as np

from ....core.errors import GroundtraceWarning
from ....jobs.child_process import send_event, send_progress, serve, shared_folder
from ....synth.capture.targets import warn
from ..tasks import SceneCopy
from .marked_scene import MarkedScene
from .scene_capture import capture
from .scene_recipe import save_recipe


def main() -> None:
    warnings.showwarning = lambda message, kind, *_: _pass_on(message, kind)
    serve({task.__name__: partial(_in_copy, task) for task in (capture, save_recipe)}, once=True)
    sys.stdout.flush()
    os._exit(0)  # the bpy wheel can crash while the interpreter is torn down


def _in_copy(task: Any, scene: dict[str, Any], **arguments: Any) -> Any:
    copy = msgspec.convert(scene, SceneCopy)
    bpy.ops.wm.open_mainfile(filepath=copy.file, load_ui=False, use_scripts=copy.runs_scripts)
    window = bpy.data.window_managers[0].windows[0]
    window.scene = next(one for one in bpy.data.scenes if one.name_full == copy.scene)
    window.view_layer = window.scene.view_layers[copy.layer]
    _restore_painted_images(copy.painted)
    with bpy.context.temp_override(window=window):
        if bpy.context.mode != "OBJECT":  # a mesh that is being edited reads as empty
            bpy.ops.object.mode_set(mode="OBJECT")
        result = task(MarkedScene(copy.marks), shared_folder(), send_progress, **arguments)
    if bpy.app.autoexec_fail:
        warn("The file's Python scripts and drivers did not run: Auto Run Python Scripts is off.")
    return result


def _restore_painted_images(files: dict[str, str]) -> None:
    for image in [image for image in bpy.data.images if image.name_full in files]:
        pixels = np.load(files[image.name_full])
        height, width = pixels.shape[:2]
        image.scale(width, height)
        image.pixels.foreach_set(pixels.ravel())
        image.pack()  # or Cycles would read the image's file


def _pass_on(message: object, kind: type) -> None:
    if issubclass(kind, GroundtraceWarning):
        send_event(note=[str(message)])
