from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....datasets.options import ReadOptions
from ....tools.report.run import report
from ...messages import verdict
from ..arguments import add_options, add_workers, options_from
from ..output import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a run, a dump, a BOP dataset or a track sample")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.html")
    parser.add_argument("--deep", action="store_true", help="base the verdict on `check --deep`")
    real = "a real BOP dataset or a folder of photographs, to set beside it; says which recipe keys to change"
    parser.add_argument("--against", type=Path, metavar="REAL", help=real)
    add_options(parser, ReadOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = report(
            arguments.path,
            arguments.out,
            deep=arguments.deep,
            against=arguments.against,
            **vars(options_from(arguments, ReadOptions)),
            workers=arguments.workers,
            progress=progress,
        )
    print(f"Wrote {arguments.out}: {verdict(result)}")
    return int(not result.ok)
