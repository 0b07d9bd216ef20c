"""Saves the panel's settings in the .blend file, and brings them back when it is opened.

They belong to the window manager, which stays the same while Inspect changes scenes, but whose properties
Blender does not save. So a scene carries them, for just as long as the file is being written.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy

from . import jobs

_KEY = "groundtrace_settings"
_NOT_SAVED = ("name", "finding_index")
_is_saving_a_copy = False


def save_copy(path: Path) -> None:
    """Writes the open file as it is now, for another Blender to work on. The user's own file is untouched."""
    global _is_saving_a_copy
    _is_saving_a_copy = True
    try:
        bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True, relative_remap=True, compress=False)
    finally:
        _is_saving_a_copy = False


def save_painted_images(folder: Path) -> dict[str, str]:
    """A copy of the file lacks the pixels that are not saved yet. Returns each such image's .npy, by name."""
    import numpy as np

    files: dict[str, str] = {}
    for image in bpy.data.images:
        if image.is_dirty and image.type in ("IMAGE", "UV_TEST") and image.source in ("FILE", "GENERATED"):
            width, height = image.size
            pixels = np.empty((height, width, image.channels), dtype=np.float32)
            image.pixels.foreach_get(pixels.ravel())
            files[image.name_full] = str(folder / f"painted {len(files)}.npy")
            np.save(files[image.name_full], pixels)
    return files


def _own_scenes() -> list[Any]:
    return [scene for scene in bpy.data.scenes if not scene.library]


@bpy.app.handlers.persistent  # type: ignore[untyped-decorator]
def _store(*_: Any) -> None:
    """A file whose user has changed no setting gains nothing."""
    settings = bpy.context.window_manager.groundtrace
    changed = {
        one.identifier: getattr(settings, one.identifier)
        for one in settings.bl_rna.properties
        if one.type not in ("POINTER", "COLLECTION") and one.identifier not in _NOT_SAVED
        if getattr(settings, one.identifier) != one.default
    }
    if changed and not _is_saving_a_copy:
        _own_scenes()[0][_KEY] = json.dumps(changed)


@bpy.app.handlers.persistent  # type: ignore[untyped-decorator]
def _take_out(*_: Any) -> list[str]:
    return [scene.pop(_KEY) for scene in _own_scenes() if _KEY in scene]


@bpy.app.handlers.persistent  # type: ignore[untyped-decorator]
def _restore(*_: Any) -> None:
    window_manager = bpy.context.window_manager
    window_manager.property_unset("groundtrace")
    jobs.forget_unless_about("")
    jobs.read_contents("")
    for stored in _take_out()[:1]:
        values = json.loads(stored)
        # The dataset comes first, as choosing one resets the scene and the image.
        for name in sorted(values, key=lambda name: name != "dataset"):
            with suppress(AttributeError, TypeError):  # a setting or a choice of another version
                setattr(window_manager.groundtrace, name, values[name])


HANDLERS = {"save_pre": _store, "save_post": _take_out, "save_post_fail": _take_out, "load_post": _restore}
