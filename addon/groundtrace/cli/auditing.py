"""The commands that only read: check, compare, trace and report."""

import json
from argparse import Namespace

from ..audit import compare as comparing
from .printing import count, print_notes, progress_bar

_EXAMPLES = 10


def compare(arguments: Namespace) -> int:
    with progress_bar() as progress:
        result = comparing.compare(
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
    print(
        "\nLargest differences: " + ", ".join(f"{name} {value:.3g}" for name, value in result.largest.items())
    )
    masks = content["masks"]
    if masks["mean_iou"] is not None:
        print(f"Visible masks: mean IoU {masks['mean_iou']:.4f}, lowest {masks['lowest_iou']:.4f}")
    if masks["shift_px"]:
        print("B's masks lie {:+.2f} px in x and {:+.2f} px in y from A's".format(*masks["shift_px"]))
    if masks["profiles"]:
        print("A follows the profile {}, and B {}".format(*masks["profiles"]))
    print_notes(result.notes)
    for difference in result.unexplained[:_EXAMPLES]:
        indices = {
            "image": difference.image,
            "A's entry": difference.index_a,
            "B's entry": difference.index_b,
        }
        place = "".join(f", {name} {value}" for name, value in indices.items() if value is not None)
        print(f"{difference.aspect}: {difference.scene}{place}: {difference.message}")
    print(f"{count(len(result.unexplained), 'unexplained difference')}.")
    return int(bool(result.unexplained))
