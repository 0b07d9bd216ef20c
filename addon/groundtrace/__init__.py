"""Synthetic 6D-pose datasets whose labels match their pixels, and tools for any BOP dataset.

The names below are the whole public API (docs/reference/python-api.md); submodules may change. Each is
imported when it is first used, so `import groundtrace` needs neither Blender nor OpenGL.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.errors import GroundtraceError, GroundtraceWarning, InputError
from .version import __version__

if TYPE_CHECKING:
    from .core.poses import bop_pose_to_pyrender_coordinate_system as bop_pose_to_pyrender_coordinate_system
    from .datasets.bop.index_alignment import assert_aligned as assert_aligned
    from .datasets.dataset import Dataset as Dataset
    from .datasets.image import Image as Image, Instance as Instance
    from .datasets.options import Selection as Selection
    from .datasets.reader import open_dataset as open_dataset
    from .datasets.track_sample import TrackSample as TrackSample
    from .formats.driver import export_dataset as export_dataset
    from .formats.image_format import ImageFormat as ImageFormat
    from .formats.options import ExportOptions as ExportOptions
    from .frontends.bproc.bop_writer import write_bop as write_bop
    from .frontends.bproc.dump_writer import write_dump as write_dump
    from .synth.runs.generate import GenerateOptions as GenerateOptions, generate as generate
    from .synth.runs.synthesize import synthesize as synthesize
    from .tools.annotate import annotate as annotate
    from .tools.check.run import check as check
    from .tools.compare.run import compare as compare
    from .tools.edit_dataset import undo as undo
    from .tools.import_captures import import_captures as import_captures
    from .tools.options import (
        AnnotateOptions as AnnotateOptions,
        CheckOptions as CheckOptions,
        ImportOptions as ImportOptions,
        PoseOptions as PoseOptions,
        RepairOptions as RepairOptions,
    )
    from .tools.prepare_models import ModelsOptions as ModelsOptions, survey_models as survey_models
    from .tools.propagate import propagate as propagate
    from .tools.refine import refine as refine
    from .tools.repair.run import repair as repair
    from .tools.report.run import report as report
    from .tools.score.run import ScoreOptions as ScoreOptions, score as score
    from .tools.trace import trace as trace

_HOMES = {
    "tools.check.run": ["check"],
    "tools.compare.run": ["compare"],
    "tools.repair.run": ["repair"],
    "tools.options": ["AnnotateOptions", "CheckOptions", "ImportOptions", "PoseOptions", "RepairOptions"],
    "tools.import_captures": ["import_captures"],
    "tools.propagate": ["propagate"],
    "tools.refine": ["refine"],
    "tools.prepare_models": ["ModelsOptions", "survey_models"],
    "tools.report.run": ["report"],
    "tools.score.run": ["ScoreOptions", "score"],
    "tools.trace": ["trace"],
    "datasets.bop.index_alignment": ["assert_aligned"],
    "datasets.options": ["Selection"],
    "frontends.bproc.bop_writer": ["write_bop"],
    "frontends.bproc.dump_writer": ["write_dump"],
    "datasets.dataset": ["Dataset"],
    "datasets.image": ["Image", "Instance"],
    "datasets.reader": ["open_dataset"],
    "formats.image_format": ["ImageFormat"],
    "formats.driver": ["export_dataset"],
    "formats.options": ["ExportOptions"],
    "core.poses": ["bop_pose_to_pyrender_coordinate_system"],
    "tools.annotate": ["annotate"],
    "tools.edit_dataset": ["undo"],
    "synth.runs.generate": ["GenerateOptions", "generate"],
    "synth.runs.synthesize": ["synthesize"],
    "datasets.track_sample": ["TrackSample"],
}

__all__ = ["GroundtraceError", "GroundtraceWarning", "InputError", "__version__"]
__all__ += [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


def register() -> None:
    """Called by Blender when it enables the extension."""
    importlib.import_module(".frontends.blender", __name__).register()


def unregister() -> None:
    importlib.import_module(".frontends.blender", __name__).unregister()
