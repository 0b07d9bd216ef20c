"""Decoding what only Blender can read, in a Blender process of its own."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ...bundled_files import DECODE_SCRIPT
from ...core.errors import InputError, SetupError, error_from_json
from ...core.mesh import Mesh
from ...core.messages import flag
from ..blender_install import blender_folder, default_location, executable_of

SUFFIXES = (".fbx", ".usdz", ".usdc", ".usda", ".usd", ".dae", ".blend")


def decode_in_blender(path: Path, blender: Path | None) -> Mesh:
    """The surface that Blender imports from a file.

    Args:
        path: The file.
        blender: An installation to use. Without one it is GROUNDTRACE_BLENDER, the bpy wheel, or the
            Blender that BlenderProc has downloaded, whichever is there first.
    """
    with tempfile.TemporaryDirectory(prefix="groundtrace-") as scratch:
        ran = subprocess.run(
            [*_command(path, blender), "--", path.absolute(), scratch],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if Path(scratch, "error.json").exists():
            raise error_from_json(json.loads(Path(scratch, "error.json").read_bytes()))
        if not Path(scratch, "mesh.npz").exists():
            last_words = ran.stdout.strip().rpartition("\n")[2]
            raise InputError(path, f"Blender ended while it read the file ({last_words})", "Export it again")
        with np.load(Path(scratch, "mesh.npz")) as stored:
            return Mesh(stored["vertices"], stored["faces"])


def _command(path: Path, blender: Path | None) -> list[str | Path]:
    named = blender or os.environ.get("GROUNDTRACE_BLENDER")
    if not named and any(importlib.metadata.distributions(name="bpy")):
        return [sys.executable, "-P", DECODE_SCRIPT]
    if not named and not default_location().exists():
        raise SetupError(
            path,
            "only Blender reads this kind of file, and none was found",
            "Name a Blender 4.2 with " + flag("blender") + ", or export the model as GLB without compression",
        )
    executable = executable_of(blender_folder(Path(named or default_location())))
    return [executable, "--background", "--factory-startup", "--python", DECODE_SCRIPT]
