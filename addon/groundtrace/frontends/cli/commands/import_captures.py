from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....core.messages import count
from ....tools.import_captures import import_captures
from ....tools.options import ImportOptions
from ..arguments import add_options, add_workers, options_from
from ..output import print_fields, print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, help="photographs, or rgb/ and depth/, or a folder of such folders"
    )
    for name, metavar, meaning in (
        ("camera", "FILE", "the colour camera's calibration"),
        ("models", "DIR", "the objects' models, or a BOP models folder, whose ids are kept"),
        ("out", "DATASET", "a new folder for the dataset"),
    ):
        parser.add_argument(f"--{name}", type=Path, required=True, metavar=metavar, help=meaning)
    add_options(parser, ImportOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = import_captures(
            arguments.folder,
            arguments.out,
            camera=arguments.camera,
            models=arguments.models,
            options=options_from(arguments, ImportOptions),
            workers=arguments.workers,
            progress=progress,
        )
    print(f"Imported {count(result.images, 'image')} in {count(result.scenes, 'scene')}.")
    print_fields(
        dataset=result.dataset,
        depth_images=result.depth_images or "none",
        camera_poses=result.camera_poses or "none",
        models=result.models,
        object_poses=result.poses or "none yet",
    )
    print_notes(result.notes)
    return 0
