import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....synth.runs.doctor import examine


def add_arguments(parser: ArgumentParser) -> None:
    named = os.environ.get("GROUNDTRACE_BLENDER") or None
    meaning = "a Blender to examine in place of the bpy wheel (default: $GROUNDTRACE_BLENDER)"
    parser.add_argument("--blender", type=Path, default=named, metavar="PATH", help=meaning)


def run(arguments: Namespace) -> int:
    broken = False
    for part in examine(arguments.blender):
        print(f"{part.state:<7}{part.name:<17}{part.detail}")
        if part.remedy:
            print(f"{'':<24}{part.remedy}.")
        broken |= part.state == "broken"
    return int(broken)
