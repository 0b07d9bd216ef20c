"""The command line: parsing arguments and printing results, nothing else."""

import importlib
import os
import sys
import warnings
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence

from ...core.errors import GroundtraceError, GroundtraceWarning
from ...version import __version__
from .examples import examples_of
from .output import print_error, print_warning

COMMANDS = {
    "init": "Write a commented recipe for your models.",
    "preview": "Render a few small images of a recipe onto one sheet, in seconds.",
    "generate": "Render a recipe into a dump and a BOP dataset, or continue such a run.",
    "models": "Show each model's size, origin and symmetries, and prepare a BOP models folder.",
    "export": "Derive a dataset from a run, a dump or a BOP dataset, without Blender.",
    "annotate": "Regenerate the masks, gt_info and COCO files of any BOP dataset.",
    "import": "Turn real captures, with or without depth, into a BOP dataset that can be labelled.",
    "refine": "Fit a BOP dataset's poses to its depth images.",
    "propagate": "Carry one view's objects to the other views of a still scene, and label them.",
    "check": "Say what is wrong with a dataset or a dump, and why. Never writes.",
    "repair": "Bring a BOP dataset's files back into agreement.",
    "undo": "Take back the latest change in place.",
    "compare": "Compare two BOP datasets, and tell expected differences from the rest.",
    "trace": "Follow one label back to its actor, spawn decision and seed.",
    "report": "Write one HTML page on a dump, a BOP dataset or a track sample.",
    "score": "Score a model's boxes, masks or poses, and show where it fails.",
    "doctor": "Say what this machine has, and how to get what it lacks.",
    "install-runtime": "Make `blenderproc run` use the bpy wheel, with no download.",
}
"""Each is the module of that name in `commands`, which has `add_arguments` and `run`."""


def build_parser(words: Sequence[str]) -> ArgumentParser:
    """Lists every command, but imports only the chosen one, so that `--help` is quick."""
    parser = ArgumentParser(
        "groundtrace",
        description="6D-pose datasets whose labels match their pixels.",
        epilog=examples_of(""),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"groundtrace {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    chosen = next((word for word in words if word in COMMANDS), None)
    for name, summary in COMMANDS.items():
        # Abbreviations would stop working whenever a flag is added.
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples_of(name),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name == chosen:
            stem = "import_captures" if name == "import" else name.replace("-", "_")  # a keyword of Python's
            module = importlib.import_module(f".commands.{stem}", __name__)
            command.set_defaults(run=module.run, words=words)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None, *, inside_blender: bool = False) -> int:
    """Returns the exit status: 0 fine, 1 errors or differences found, 2 bad input or usage."""
    words = sys.argv[1:] if argv is None else argv
    # Work is spread over processes. On our small matrices, numpy's own threads would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot spell is no reason to fail
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", GroundtraceWarning)
            warnings.showwarning = print_warning
            arguments = build_parser(words).parse_args(words)
            arguments.inside_blender = inside_blender
            return arguments.run(arguments)
    except BrokenPipeError:  # as in `groundtrace check ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (GroundtraceError, OSError) as failure:
        from ...io.files import explain

        error = explain(failure) if isinstance(failure, OSError) else failure
        print_error(error.message)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted. Nothing is lost, and the same command continues from here.", file=sys.stderr)
        return 130
