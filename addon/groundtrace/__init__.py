"""Synthetic 6D-pose datasets whose labels match their pixels, and tools for any BOP dataset.

The names below are the whole public API (docs/python-api.md); submodules may change. Each is imported
when it is first used, so `import groundtrace` needs neither Blender nor OpenGL.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import GroundtraceError, GroundtraceWarning, InputError
from .version import __version__

if TYPE_CHECKING:
    from .audit.check import CheckOptions as CheckOptions, check as check
    from .audit.compare import compare as compare
    from .audit.repair import repair as repair
    from .audit.repair_plan import RepairOptions as RepairOptions
    from .audit.report import report as report
    from .audit.trace import trace as trace
    from .bop.invariant import assert_aligned as assert_aligned
    from .bop.layout import Selection as Selection
    from .capture.bop_writer import write_bop as write_bop
    from .capture.dump_writer import write_dump as write_dump
    from .export.formats import export_dataset as export_dataset
    from .export.options import ExportOptions as ExportOptions
    from .geometry.poses import (
        bop_pose_to_pyrender_coordinate_system as bop_pose_to_pyrender_coordinate_system,
    )
    from .labels.annotate import AnnotateOptions as AnnotateOptions, annotate as annotate
    from .labels.editing import undo as undo
    from .runs.generate import GenerateOptions as GenerateOptions, generate as generate
    from .tracks.sample import TrackSample as TrackSample

_HOMES = {
    "audit.check": ["CheckOptions", "check"],
    "audit.compare": ["compare"],
    "audit.repair": ["repair"],
    "audit.repair_plan": ["RepairOptions"],
    "audit.report": ["report"],
    "audit.trace": ["trace"],
    "bop.invariant": ["assert_aligned"],
    "bop.layout": ["Selection"],
    "capture.bop_writer": ["write_bop"],
    "capture.dump_writer": ["write_dump"],
    "export.formats": ["export_dataset"],
    "export.options": ["ExportOptions"],
    "geometry.poses": ["bop_pose_to_pyrender_coordinate_system"],
    "labels.annotate": ["AnnotateOptions", "annotate"],
    "labels.editing": ["undo"],
    "runs.generate": ["GenerateOptions", "generate"],
    "tracks.sample": ["TrackSample"],
}

__all__ = ["GroundtraceError", "GroundtraceWarning", "InputError", "__version__"]
__all__ += [name for names in _HOMES.values() for name in names]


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
