from argparse import SUPPRESS, ArgumentError, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.errors import GroundtraceError
from ....core.messages import count
from ....core.options import Option, every_option
from ....formats.driver import export_dataset
from ....formats.registry import find_format, format_names
from ..arguments import add_option, add_workers, given_options, help_with_default, workers_from
from ..output import by_reason, print_fields, print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE [SOURCE ...] --format FORMAT --out DIR [options]"
    add = parser.add_argument
    sources = "a run, a dump or a pack, or for bop-challenge, coco and yolo a BOP dataset; several are joined"
    add("source", type=Path, nargs="+", metavar="SOURCE", help=sources)
    formats = f"{', '.join(format_names())}; with --help, only that format's options are listed"
    add("--format", required=True, type=str.lower, help=formats.replace("%", "%%"))
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder, or an unfinished export's")
    add_workers(parser, cluster=True)

    # The flags depend on the format, so that is read first, from the words that `build_parser` was given.
    chosen = _chosen_format(parser.get_default("words"))
    flags = _flags_of_formats(chosen)
    sections: dict[str, Any] = {}
    for takers in sorted(flags.values(), key=lambda takers: (chosen in takers, len(takers)), reverse=True):
        declared = next(iter(takers.values()))
        title = _section_title(list(takers), chosen)
        if title not in sections:
            sections[title] = parser.add_argument_group(title.replace("%", "%%"))
        if chosen in takers:
            add_option(sections[title], declared, help_with_default(declared))
            continue
        # Another format's flag is parsed too, so that the refusal can say why.
        with suppress(ArgumentError):  # its name is taken
            add_option(sections[title], declared, SUPPRESS if chosen else help_with_default(declared))
    parser.set_defaults(declared=[next(iter(takers.values())) for takers in flags.values()])


def _section_title(formats: list[str], chosen: str) -> str:
    """The heading in `--help` for a flag that these formats take."""
    others = [name for name in format_names() if name not in formats]
    if len(formats) <= 2 * len(others):
        return f"options of {chosen or ', '.join(formats)}"
    if others and not chosen:
        return f"common options, but not of {', '.join(others)}"
    return "common options"


def _chosen_format(words: list[str]) -> str:
    early = ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--format", nargs="?", type=str.lower)
    return early.parse_known_args(words)[0].format or ""


def _flags_of_formats(chosen: str) -> dict[str, dict[str, Option]]:
    """For each flag, how each format that takes it declares it. The chosen format comes first."""
    flags: dict[str, dict[str, Option]] = {}
    if chosen:
        find_format(chosen)  # a misspelt or broken format is named before its flags are missed
    for name in sorted(format_names(), key=lambda name: name != chosen):
        with suppress(GroundtraceError):  # another package's broken format stops no other
            for declared in every_option(find_format(name).Options):
                flags.setdefault(declared.flag, {})[name] = declared
    return flags


def run(arguments: Namespace) -> int:
    options = given_options(arguments, arguments.declared)
    with workers_from(arguments) as workers, progress_bar() as progress:
        summary = export_dataset(
            arguments.source,
            arguments.format,
            arguments.out,
            options=options,
            workers=workers,
            progress=progress,
        )
    print(f"Exported {count(summary.images, 'image')} with {count(summary.instances, 'label')}.")
    print_fields(
        dataset=arguments.out,
        scenes=", ".join(f"{number:,} in {split}" for split, number in summary.splits.items()),
        left_out=by_reason(summary.removed),
        renderer=summary.renderer,
    )
    print_notes(summary.notes)
    return 0
