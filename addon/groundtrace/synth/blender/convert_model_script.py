"""Converts a model that only Blender can read. `io.mesh.blender_import` runs it, also in a bare Blender."""

import os
import sys
from pathlib import Path


def main() -> None:
    sys.path.append(str(Path(__file__).resolve().parents[3]))
    import bpy

    from groundtrace.io.mesh.parts import encode_parts
    from groundtrace.jobs.child_process import serve, shared_folder
    from groundtrace.synth.blender.model_conversion import convert_model

    def convert(file: str) -> str:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        result = shared_folder() / "parts.npz"
        result.write_bytes(encode_parts(*convert_model(Path(file))))
        return str(result)

    serve({"convert": convert}, once=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # the wheel can crash while the interpreter is torn down
