import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....core.messages import command, count
from ....core.options import options_of
from ....synth.recipe.loader import built_in_names
from ....synth.recipe.overrides import Overrides
from ....synth.recipe.template import write_starter
from ....synth.runs.resume import DEFAULT_RECIPE
from ..arguments import add_option, given_options

_OPTIONS = [declared for declared in options_of(Overrides) if declared.name in ("models", "units")]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    choices = f"the recipe to start from: {', '.join(built_in_names())} (default: {DEFAULT_RECIPE})"
    add("built_in", nargs="?", default=DEFAULT_RECIPE, help=choices)
    add(
        "--out",
        type=Path,
        default="recipe.yaml",
        metavar="FILE.yaml",
        help="a new file (default: recipe.yaml)",
    )
    for declared in _OPTIONS:
        add_option(parser, declared, declared.help)


def run(arguments: Namespace) -> int:
    given = given_options(arguments, _OPTIONS)
    named = os.environ.get("GROUNDTRACE_BLENDER")
    blender = Path(named) if named else None
    plan = write_starter(arguments.built_in, arguments.out, given.get("models"), given.get("units"), blender)
    print(f"Wrote {arguments.out}, for {count(len(plan.models), 'model')}.")
    print(f"Edit it, look at it with {command('preview')}, and render it with {command('generate')}.")
    return 0
