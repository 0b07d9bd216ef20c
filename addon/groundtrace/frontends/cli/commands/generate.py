import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ....core.messages import count
from ....jobs.child_process import send_event
from ....synth.recipe.loader import built_in_names
from ....synth.runs.generate import CONTACT_SHEET, GenerateOptions, run_generate
from ...messages import rendered
from ..arguments import add_options, add_workers, options_from, workers_from
from ..output import by_reason, print_error, print_fields, print_notes, print_status, progress_bar

_FAILURES_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    built_in = ", ".join(built_in_names())
    add("recipe", nargs="?", help=f"a YAML file, or one of {built_in} (default: the run's own, or general)")
    add("--out", type=Path, metavar="RUN", help="the run's folder (default: runs/RECIPE-HASH)")
    add_options(parser, GenerateOptions)
    add_workers(
        parser, "Blenders, or raster processes (default: as many as keep the machine busy)", cluster=True
    )


def run(arguments: Namespace) -> int:
    options = options_from(arguments, GenerateOptions)
    blender = options.blender or os.environ.get("GROUNDTRACE_BLENDER") or None
    if arguments.inside_blender:
        blender = blender or Path(sys.executable).parents[3]  # the Blender that runs this script
    options = replace(options, blender=blender)
    with workers_from(arguments) as workers, progress_bar() as progress:
        result = run_generate(arguments.recipe, arguments.out, options, workers, progress, print_status)

    send_event(rendered={"images": result.rendered, "seconds": result.seconds})
    print(rendered(result.rendered, result.seconds))
    labels = result.labels
    if labels.images:
        contents = f"{count(labels.images, 'image')}, {count(labels.instances, 'instance')}"
        print_fields(
            dump=result.run / "dump",
            BOP_dataset=f"{result.run / 'bop'} ({contents})",
            native_writer=result.run / "bop_native" if options.native else None,
            poses_left_out=by_reason(labels.removed),
            mask_renderer=labels.renderer,
            contact_sheet=result.run / CONTACT_SHEET,
        )
    print_notes([*result.notes, *labels.notes])
    for scene, failure in sorted(result.failures.items())[:_FAILURES_SHOWN]:
        print_error(f"scene {scene} is missing. " + failure)
    if len(result.failures) > _FAILURES_SHOWN:
        print_error(f"{len(result.failures)} scenes are missing in all.")
    return 1 if result.failures else 0
