import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ....core.messages import count
from ....tools.score.evaluation import TITLES
from ....tools.score.run import ScoreOptions, ScoreResult, score
from ..arguments import add_options, add_workers, options_from
from ..output import print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    forms = "BOP's CSV or JSON, COCO results, or Ultralytics' predictions.json or folder of labels"
    add("predictions", type=Path, help=forms)
    add("dataset", type=Path, help="the ground truth: a run, a BOP dataset, or a COCO or YOLO folder")
    add("--out", type=Path, metavar="PAGE.html", help="write a page on where the model fails")
    training = (
        "the training set, to show which weak cases it lacks, and to match Ultralytics' classes by name"
    )
    add("--trained-on", type=Path, metavar="RUN", help=training)
    add("--json", action="store_true", help="print everything as JSON")
    add_options(parser, ScoreOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = score(
            arguments.predictions,
            arguments.dataset,
            out=arguments.out,
            trained_on=arguments.trained_on,
            options=options_from(arguments, ScoreOptions),
            workers=arguments.workers,
            progress=progress,
        )
    if arguments.json:
        print(json.dumps(result.as_json(), indent=1))
        return 0
    print(f"{count(result.images, 'image')} of {result.ground_truth}\n")
    _print_table(result)
    if result.errors:
        print("\nErrors: " + ", ".join(f"{number:,} {kind}" for kind, number in result.errors.items()))
    for weak in result.weakest:
        line = f"Weak: {weak['title']}: recall {100 * weak['recall']:.0f} % of {weak['instances']:,}"
        if weak["training_share"] is not None:
            line += f"; {100 * weak['training_share']:.1f} % of the training set"
        print(line)
    print_notes(result.notes)
    if arguments.out:
        print(f"Wrote {arguments.out}")
    return 0


def _print_table(result: ScoreResult) -> None:
    rows: list[dict[str, Any]] = [*result.classes, result.as_json() | {"name": "all"}]
    keys = [key for key in TITLES if getattr(result, key) is not None]
    width = max(len(row["name"]) for row in rows)
    print(f"{'':<{width}}  instances" + "".join(f"{TITLES[key]:>11}" for key in keys))
    for row in rows:
        figures = "".join(f"{100 * row[key]:>11.1f}" for key in keys)
        print(f"{row['name']:<{width}}  {row['instances']:>9,}{figures}")
