"""Turns declared options into flags and back, and adds the arguments that several commands share."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.options import Option, build_options, every_option
from ...jobs.cluster import connect
from ...jobs.pool import Workers

_METAVARS = {int: "N", float: "X", Path: "PATH"}


def add_options(parser: ArgumentParser, options_class: type) -> None:
    """Adds a flag for each option. `options_from` reads them back."""
    for declared in every_option(options_class):
        add_option(parser, declared, help_with_default(declared))


def add_option(parser: ArgumentParser, declared: Option, help: str) -> None:
    """A flag that is not typed is absent from the arguments, so the default stays the class's alone."""
    how: dict[str, Any]
    if declared.kind is bool:
        how = {"action": BooleanOptionalAction if declared.default is not False else "store_true"}
    else:
        how = {"type": partial(_parse, declared), "metavar": declared.metavar or _METAVARS.get(declared.kind)}
        if declared.count is None:
            how["action"] = "extend"
        elif declared.count == 1 and declared.choices:
            how.update(choices=declared.choices, metavar=None)
    name = f"--{declared.flag}"
    parser.add_argument(name, dest=name, default=SUPPRESS, help=help.replace("%", "%%"), **how)


def help_with_default(declared: Option) -> str:
    default = declared.as_text(declared.default)
    return f"{declared.help} (default: {default})" if default and declared.kind is not bool else declared.help


def options_from(arguments: Namespace, options_class: type) -> Any:
    return build_options(options_class, given_options(arguments, every_option(options_class)))


def given_options(arguments: Namespace, options: list[Option]) -> dict[str, Any]:
    """The values that were typed, by field name. A bad one is refused under the name of its flag."""
    given = {}
    for declared in options:
        flag = f"--{declared.flag}"
        if flag in arguments:
            value = getattr(arguments, flag)
            given[declared.name] = tuple(value) if declared.count is None else value
            declared.check(value, flag)
    return given


def _parse(declared: Option, text: str) -> Any:
    try:
        return declared.parse(text)
    except InputError as error:
        raise ArgumentTypeError(f"{error.cause}. {error.remedy}") from None


def at_least(lowest: int) -> Callable[[str], int]:
    """The `type` of a whole number that is a function's argument rather than an option."""

    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < lowest:
            raise ArgumentTypeError(f"{text!r} is not a whole number of at least {lowest}")
        return int(text)

    return whole_number


def add_workers(
    parser: ArgumentParser, meaning: str = "processes (default: one a core)", *, cluster: bool = False
) -> None:
    parser.add_argument("--workers", type=at_least(1), metavar="N", help=f"the number of {meaning}")
    if cluster:
        parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def workers_from(arguments: Namespace) -> AbstractContextManager[Workers]:
    """For a command that takes `--scheduler`."""
    if arguments.scheduler:
        return connect(arguments.scheduler, arguments.workers)
    return nullcontext(arguments.workers)


def add_dataset_to_change(parser: ArgumentParser, *, dry_run: bool = False) -> None:
    parser.add_argument("dataset", type=Path, help="a BOP dataset's root, a split or one scene")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DIR", help="write a complete copy here")
    target.add_argument("--in-place", action="store_true", help="change the dataset; `undo` takes it back")
    if dry_run:
        target.add_argument("--dry-run", action="store_true", help="print the plan and change nothing")
