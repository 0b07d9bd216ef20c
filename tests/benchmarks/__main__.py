"""Runs the benchmarks that are named, or all of them: `make bench BENCH="masks check"`."""

import importlib
import platform
import sys
import tempfile
from pathlib import Path

from groundtrace.jobs.pool import core_count
from groundtrace.labelling.rasterizer import renderer_name

MODULES = {
    "commands": "commands",
    "commands_small": "commands",
    "masks": "masks",
    "masks_hd": "masks",
    "masks_memory": "masks",
    "check": "checking",
    "report": "reporting",
    "report_memory": "reporting",
    "deep_check": "poses",
    "deep_memory": "poses",
    "pose_errors": "poses",
    "refine": "poses",
    "preview": "reporting",
    "reading": "reading",
    "write_bop": "own_scripts",
    "symmetries": "parts",
    "tote": "parts",
    "large_model": "large_model",
    "transfer": "transfer",
    "transfer_speed": "transfer",
    "transfer_colourless": "transfer",
    "transfer_told": "transfer",
    "transfer_engines": "transfer",
    "real_depth": "depth_sensors",
    "frames": "rendering",
    "soak": "rendering",
    "score": "scoring",
    "engines": "engines",
    "engines_other_inputs": "engines",
    "raster_memory": "engines",
    "gpu": "gpu",
}

if unknown := set(sys.argv[1:]) - MODULES.keys():
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(MODULES)}.")
print(f"{core_count()} cores, {platform.machine()}, {renderer_name()}")
for name in sys.argv[1:] or MODULES:
    with tempfile.TemporaryDirectory() as work:
        getattr(importlib.import_module(f"benchmarks.{MODULES[name]}"), name)(Path(work))
