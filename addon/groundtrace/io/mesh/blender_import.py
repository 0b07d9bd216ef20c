"""Reading the formats that only Blender knows, in a Blender process of its own."""

import importlib.metadata
import os
import re
import sys
from pathlib import Path

from ...bundled_files import DECODE_SCRIPT
from ...core.errors import InputError, SetupError
from ...core.messages import flag
from ...jobs.child_process import ChildLostError, ChildProcess
from ..blender_install import blender_folder, default_location, executable_of
from ..files import read_bytes
from .parts import Part, cached_parts

SUFFIXES = (".fbx", ".usdz", ".usdc", ".usda", ".usd", ".dae", ".blend")
# What Blender's Collada importer would leave out without a word.
_UNREAD_COLLADA = {
    rb"<tristrips\b": "triangle strips",
    rb"<ph>": "polygons with holes",
    rb"<instance_(?:node|geometry|controller)\b[^>]*\burl=.[^#>]+#": "links to other files",
}
# What it prints where it leaves something out, and still reports success.
_COLLADA_LOSS = re.compile("unsupported loops|TEXTDATA_PARSING_FAILED|Image not found")


def read_in_blender(path: Path, blender: Path | None) -> list[Part]:
    """What Blender imports from a file, with z up.

    Args:
        path: The file.
        blender: An installation to use. Without one it is GROUNDTRACE_BLENDER, the bpy wheel, or the
            Blender that BlenderProc has downloaded, whichever is there first.
    """
    content = read_bytes(path)
    if path.suffix.lower() == ".fbx" and not content.startswith(b"Kaydara FBX Binary"):
        raise InputError(path, "Blender reads only binary FBX", "Export it again as binary FBX, or as GLB")
    if path.suffix.lower() == ".dae":
        for pattern, feature in _UNREAD_COLLADA.items():
            if re.search(pattern, content):
                raise InputError(path, f"its {feature} are not read", "Export it again with triangles only")

    def convert() -> bytes:
        printed: list[str] = []
        with ChildProcess() as child:
            child.start(_command(path, blender))
            try:
                result = child.ask("convert", {"file": str(path.absolute())}, watch=printed.extend)
            except ChildLostError as error:
                raise InputError(
                    path, f"Blender ended while it read the file ({error})", "Export it again"
                ) from None
            for line in filter(_COLLADA_LOSS.search, [*printed, *child.last_lines]):
                cause = f"Blender cannot read all of it ({line.strip('|! ')})"
                raise InputError(path, cause, "Export it again as GLB")
            return Path(result).read_bytes()

    # The folder decides which files it links to.
    return cached_parts([os.fsencode(path.absolute()), content], convert)


def _command(path: Path, blender: Path | None) -> list[str | Path]:
    named = blender or os.environ.get("GROUNDTRACE_BLENDER")
    if not named and any(importlib.metadata.distributions(name="bpy")):
        return [sys.executable, "-P", DECODE_SCRIPT]
    if not named and not default_location().exists():
        raise SetupError(
            path,
            "only Blender reads this kind of file, and none was found",
            "Name a Blender with " + flag("blender") + ", or export the model as GLB",
        )
    executable = executable_of(blender_folder(Path(named or default_location())))
    return [executable, "--background", "--factory-startup", "--python", DECODE_SCRIPT]
