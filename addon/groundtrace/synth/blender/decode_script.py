"""Saves the surface that Blender imports from a file. `io.mesh.blender_import` runs it: `-- FILE FOLDER`."""

import json
import os
import sys
from pathlib import Path


def main(path: Path, folder: Path) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[3]))
    import bpy
    import numpy as np

    from groundtrace.core.errors import GroundtraceError, error_to_json
    from groundtrace.synth.blender.importers import imported_surface

    bpy.ops.wm.read_factory_settings(use_empty=True)
    try:
        mesh = imported_surface(path)
    except GroundtraceError as error:
        (folder / "error.json").write_text(json.dumps(error_to_json(error)), encoding="ascii")
    else:
        np.savez(folder / "mesh.npz", vertices=mesh.vertices, faces=mesh.faces)


if __name__ == "__main__":
    main(Path(sys.argv[-2]), Path(sys.argv[-1]))
    os._exit(0)  # the wheel can crash while the interpreter is torn down
