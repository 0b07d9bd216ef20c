"""What a Blender without BlenderProc is started with. Run as a script, never imported."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[3]))  # last, so that Blender keeps its own numpy
    from groundtrace.synth.runs.inside_blender import serve

    serve()
