import time
from argparse import ArgumentParser, Namespace

from ....core.messages import count
from ....tools.annotate import annotate
from ....tools.options import AnnotateOptions
from ..arguments import add_dataset_to_change, add_options, add_workers, options_from, workers_from
from ..output import by_reason, print_fields, print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_to_change(parser)
    add_options(parser, AnnotateOptions)
    add_workers(parser, cluster=True)


def run(arguments: Namespace) -> int:
    started = time.monotonic()
    options = options_from(arguments, AnnotateOptions)
    with workers_from(arguments) as workers, progress_bar() as progress:
        result = annotate(
            arguments.dataset,
            arguments.out,
            in_place=arguments.in_place,
            options=options,
            workers=workers,
            progress=progress,
        )
    labelled = f"{count(result.instances, 'instance')} in {count(result.images, 'image')}"
    print(f"Labelled {labelled} in {time.monotonic() - started:.1f} s.")
    print_fields(
        dataset=result.dataset,
        models=result.models,
        profile=f"{options.profile}, delta {options.delta_mm:g} mm",
        dropped=by_reason(result.dropped),
        renderer=result.renderer,
    )
    print_notes(result.notes)
    return 0
