from argparse import ArgumentParser, Namespace

from ....core.messages import count
from ....tools.options import RepairOptions
from ....tools.repair.run import repair
from ...messages import repair_steps
from ..arguments import add_dataset_to_change, add_options, add_workers, options_from
from ..output import by_reason, print_fields, print_notes, progress_bar

_IMAGES_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_to_change(parser, dry_run=True)
    add_options(parser, RepairOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = repair(
            arguments.dataset,
            arguments.out,
            in_place=arguments.in_place,
            dry_run=arguments.dry_run,
            options=options_from(arguments, RepairOptions),
            workers=arguments.workers,
            progress=progress,
        )
    for image in result.repaired if arguments.dry_run else result.repaired[:_IMAGES_SHOWN]:
        print(f"{image.scene}, image {image.image}, {image.cause}: {repair_steps(image)}")
    print(f"{'Would repair' if arguments.dry_run else 'Repaired'} {count(len(result.repaired), 'image')}.")
    print_fields(dataset=result.dataset, dropped=by_reason(result.dropped))
    print_notes(result.notes)
    return 0
