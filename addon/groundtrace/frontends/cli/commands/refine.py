import json
from argparse import ArgumentParser, Namespace

import msgspec

from ....tools.options import PoseOptions
from ....tools.refine import refine
from ..arguments import add_dataset_to_change, add_options, add_workers, options_from
from ..output import print_fields, print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_to_change(parser)
    parser.add_argument("--json", action="store_true", help="print what was done to each pose, as JSON")
    add_options(parser, PoseOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = refine(
            arguments.dataset,
            arguments.out,
            in_place=arguments.in_place,
            options=options_from(arguments, PoseOptions),
            workers=arguments.workers,
            progress=progress,
        )
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(result, enc_hook=str)))
        return 0
    print(result.summary)
    print_fields(dataset=result.dataset)
    for pose in result.left_alone:
        print(f"  {pose.scene}, image {pose.image}, entry {pose.index} (object {pose.obj_id}): {pose.reason}")
    print_notes(result.notes)
    return 0
