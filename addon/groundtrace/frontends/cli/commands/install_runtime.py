from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....io.blender_install import default_location
from ....synth.runs import runtime


def add_arguments(parser: ArgumentParser) -> None:
    meaning = "another folder, for BlenderProc's --custom-blender-path"
    parser.add_argument("--to", type=Path, metavar="DIR", help=meaning)


def run(arguments: Namespace) -> int:
    folder = runtime.install_runtime(arguments.to or default_location())
    named = f" --custom-blender-path {folder}" if arguments.to else ""
    print(f"`blenderproc run{named}` now uses the bpy wheel.")
    print(f"Delete {folder} to undo this.")
    return 0
