"""Synthetic 6D-pose datasets whose labels match their pixels, and tools for any BOP dataset.

The names below are the whole public API (docs/python-api.md); submodules may change. Each is imported
when it is first used, so `import groundtrace` needs neither Blender nor OpenGL.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import GroundtraceError, GroundtraceWarning, InputError
from .version import __version__

if TYPE_CHECKING:
    from .audit.compare import compare
    from .bop.layout import Selection
    from .capture.bop_writer import write_bop
    from .capture.dump_writer import write_dump
    from .geometry.poses import bop_pose_to_pyrender_coordinate_system
    from .labels.annotate import AnnotateOptions, annotate
    from .labels.editing import undo
    from .runs.generate import GenerateOptions, generate

_HOMES = {
    "audit.compare": ["compare"],
    "bop.layout": ["Selection"],
    "capture.bop_writer": ["write_bop"],
    "capture.dump_writer": ["write_dump"],
    "geometry.poses": ["bop_pose_to_pyrender_coordinate_system"],
    "labels.annotate": ["AnnotateOptions", "annotate"],
    "labels.editing": ["undo"],
    "runs.generate": ["GenerateOptions", "generate"],
}

__all__ = [
    "AnnotateOptions",
    "GenerateOptions",
    "GroundtraceError",
    "GroundtraceWarning",
    "InputError",
    "Selection",
    "__version__",
    "annotate",
    "bop_pose_to_pyrender_coordinate_system",
    "compare",
    "generate",
    "undo",
    "write_bop",
    "write_dump",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register() -> None:
    """Called by Blender when it enables the extension."""
    importlib.import_module(".ui", __name__).register()


def unregister() -> None:
    importlib.import_module(".ui", __name__).unregister()
