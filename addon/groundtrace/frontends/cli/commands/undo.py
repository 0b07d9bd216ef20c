from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....core.messages import count
from ....tools.edit_dataset import undo
from ..output import print_notes


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--force", action="store_true", help="set aside files edited since, and go on")


def run(arguments: Namespace) -> int:
    undone = undo(arguments.dataset, force=arguments.force)
    scenes = f" in {count(len(undone.changes), 'scene')}" if undone.changes else ""
    print(f"Took back `{undone.command}`{scenes}.")
    if undone.kept_in:
        print_notes([f"The files that it replaced are in {undone.kept_in}"])
    return 0
