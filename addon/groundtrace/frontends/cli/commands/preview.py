import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ....core.messages import count
from ....synth.recipe.loader import built_in_names
from ....synth.runs.preview import PreviewOptions, preview
from ....synth.runs.resume import DEFAULT_RECIPE
from ..arguments import add_options, options_from
from ..output import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    recipes = f"a YAML file, or one of {', '.join(built_in_names())} (default: {DEFAULT_RECIPE})"
    add("recipe", nargs="?", default=DEFAULT_RECIPE, help=recipes)
    add(
        "--out", type=Path, default="preview.png", metavar="FILE.png", help="the sheet (default: preview.png)"
    )
    add_options(parser, PreviewOptions)


def run(arguments: Namespace) -> int:
    options = options_from(arguments, PreviewOptions)
    options = replace(options, blender=options.blender or os.environ.get("GROUNDTRACE_BLENDER") or None)
    with progress_bar() as progress:
        images = preview(arguments.recipe, arguments.out, options, progress)
    print(f"Wrote {arguments.out}, with {count(images, 'image')}.")
    return 0
