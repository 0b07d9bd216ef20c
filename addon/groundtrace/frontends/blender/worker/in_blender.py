"""Runs in the second Blender: opens the copy of the user's file, and does one task in it."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import bpy
import msgspec
import numpy as np

from ....core.errors import GroundtraceError, GroundtraceWarning
from ....core.messages import phrase_to_json
from ....io.files import explain, read_json
from ....jobs.progress import EVENTS_VARIABLE, EventFile
from ....synth.capture.targets import warn
from ..tasks import REQUEST_FILE, SceneCopy
from .marked_scene import MarkedScene
from .scene_capture import capture
from .scene_recipe import save_recipe

_TASKS: dict[str, Any] = {"capture": capture, "save_recipe": save_recipe}


def serve(folder: Path) -> None:
    events = EventFile(Path(os.environ[EVENTS_VARIABLE]))
    warnings.showwarning = lambda message, kind, *_: _pass_on(events, message, kind)
    request = read_json(folder / REQUEST_FILE)
    copy = msgspec.convert(request["scene"], SceneCopy)

    def progress(stage: str, done: int, total: int) -> None:
        events.send(progress=[stage, done, total])

    bpy.ops.wm.open_mainfile(filepath=copy.file, load_ui=False, use_scripts=copy.runs_scripts)
    window = bpy.data.window_managers[0].windows[0]
    window.scene = next(scene for scene in bpy.data.scenes if scene.name_full == copy.scene)
    window.view_layer = window.scene.view_layers[copy.layer]
    _restore_painted_images(copy.painted)
    try:
        with bpy.context.temp_override(window=window):
            if bpy.context.mode != "OBJECT":  # a mesh that is being edited reads as empty
                bpy.ops.object.mode_set(mode="OBJECT")
            task = _TASKS[request["task"]]
            events.send(result=task(MarkedScene(copy.marks), folder, progress, **request["arguments"]))
        if bpy.app.autoexec_fail:
            warn("The file's Python scripts and drivers did not run: Auto Run Python Scripts is off.")
    except (GroundtraceError, OSError) as failure:
        error = explain(failure) if isinstance(failure, OSError) else failure
        events.send(error=phrase_to_json(error.message))
    sys.stdout.flush()
    os._exit(0)  # the bpy wheel can crash while the interpreter is torn down


def _restore_painted_images(files: dict[str, str]) -> None:
    for image in [image for image in bpy.data.images if image.name_full in files]:
        pixels = np.load(files[image.name_full])
        height, width = pixels.shape[:2]
        image.scale(width, height)
        image.pixels.foreach_set(pixels.ravel())
        image.pack()  # or Cycles would read the image's file


def _pass_on(events: EventFile, message: object, kind: type) -> None:
    if issubclass(kind, GroundtraceWarning):
        events.send(note=[str(message)])
