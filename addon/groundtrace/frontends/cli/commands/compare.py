import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ....core.messages import count
from ....tools.compare.run import compare
from ..arguments import add_workers
from ..output import print_notes, progress_bar

_EXAMPLES = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a", type=Path, metavar="A")
    add("b", type=Path, metavar="B")
    add("--json", action="store_true", help="print everything as JSON")
    add("--pictures", type=Path, metavar="DIR", help="draw the masks that differ most into this new folder")
    add("--models", type=Path, metavar="DIR", help="the models, if neither dataset has them")
    add_workers(parser)


def run(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = compare(
            arguments.a,
            arguments.b,
            models=arguments.models,
            pictures=arguments.pictures,
            workers=arguments.workers,
            progress=progress,
        )
    content = result.as_json()
    if arguments.json:
        print(json.dumps(content, indent=1))
        return int(bool(result.unexplained))

    print(f"{'':<11}{'compared':>9}{'unexplained':>13}   expected")
    for aspect, row in content["aspects"].items():
        expected = ", ".join(f"{number:,} {reason}" for reason, number in row["expected"].items())
        print(f"{aspect:<11}{row['compared']:>9,}{row['unexplained']:>13,}   {expected or '-'}")
    largest = ", ".join(f"{name} {value:.3g}" for name, value in result.largest.items())
    print(f"\nLargest differences: {largest}")
    masks = content["masks"]
    if masks["mean_iou"] is not None:
        print(f"Visible masks: mean IoU {masks['mean_iou']:.4f}, lowest {masks['lowest_iou']:.4f}")
    if masks["shift_px"]:
        print("B's masks lie {:+.2f} px in x and {:+.2f} px in y from A's".format(*masks["shift_px"]))
    if masks["profiles"]:
        print("A follows the profile {}, and B {}".format(*masks["profiles"]))
    print_notes(result.notes)
    for found in result.unexplained[:_EXAMPLES]:
        indices = {"image": found.image, "A's entry": found.index_a, "B's entry": found.index_b}
        place = "".join(f", {name} {value}" for name, value in indices.items() if value is not None)
        print(f"{found.aspect}: {found.scene}{place}: {found.message}")
    print(f"{count(len(result.unexplained), 'unexplained difference')}.")
    return int(bool(result.unexplained))
