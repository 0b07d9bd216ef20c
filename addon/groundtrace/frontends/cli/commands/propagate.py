from argparse import ArgumentParser, Namespace

from ....tools.options import PoseOptions
from ....tools.propagate import propagate
from ..arguments import add_dataset_to_change, add_options, add_workers, options_from
from ..output import print_fields, print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_to_change(parser)
    about = "the image whose objects are carried, as in 0/3"
    parser.add_argument("--from", dest="source", required=True, metavar="SCENE/IMAGE", help=about)
    add_options(parser, PoseOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = propagate(
            arguments.dataset,
            arguments.source,
            arguments.out,
            in_place=arguments.in_place,
            options=options_from(arguments, PoseOptions),
            workers=arguments.workers,
            progress=progress,
        )
    print(result.summary)
    print_fields(dataset=result.dataset)
    print_notes(result.notes)
    return 0
