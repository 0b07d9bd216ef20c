import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from ....tools.check.run import check
from ....tools.findings import KINDS
from ....tools.options import CheckOptions
from ...messages import left_unchecked, verdict
from ..arguments import add_options, add_workers, options_from
from ..output import progress_bar

_EXAMPLES_OF_A_CODE = 3


def add_arguments(parser: ArgumentParser) -> None:
    kinds = "a BOP dataset, split or scene, a run, a dump, a track sample or a zip"
    parser.add_argument("path", type=Path, help=kinds)
    parser.add_argument("--json", action="store_true", help="print every finding as JSON")
    add_options(parser, CheckOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    options = options_from(arguments, CheckOptions)
    with progress_bar() as progress:
        result = check(arguments.path, options=options, workers=arguments.workers, progress=progress)
    if arguments.json:
        content = {"findings": result.findings, "images": result.images}
        content |= {"checked": result.checked, "unchecked": result.unchecked}
        print(json.dumps(msgspec.to_builtins(content, enc_hook=str)))  # msgspec refuses a Latin-1 path
        return int(not result.ok)
    for code, findings in result.by_code().items():
        print(f"{findings[0].severity} {code} ({len(findings):,})")
        for found in findings[:_EXAMPLES_OF_A_CODE]:
            print(f"  {found.place}: {found.message}")
        if len(findings) > _EXAMPLES_OF_A_CODE:
            print(f"  and {len(findings) - _EXAMPLES_OF_A_CODE:,} more; --json lists all")
        if findings[0].severity != "info":
            print(f"  {KINDS[code].remedy}.")
        print()
    print(*left_unchecked(result), verdict(result), sep="\n")
    return int(not result.ok)
