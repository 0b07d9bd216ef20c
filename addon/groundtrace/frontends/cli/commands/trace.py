import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from ....core.messages import count
from ....tools.trace import trace
from ..arguments import at_least
from ..output import print_fields


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("export", type=Path)
    add(
        "--image",
        required=True,
        metavar="ID",
        help="an image's id or file name; in BOP also SCENE/ID[:SENSOR]",
    )
    add("--index", required=True, type=at_least(0), metavar="K", help="which of its labels, from 0")
    add("--scene", type=at_least(0), metavar="N", help="in BOP (default: the first that has the image)")
    add("--dump", type=Path, metavar="DIR", help="the dump, if it or the export has moved")
    add("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    found = trace(
        arguments.export, arguments.image, arguments.index, scene=arguments.scene, dump=arguments.dump
    )
    if arguments.json:
        print(json.dumps(asdict(found), indent=1, default=str))
        return 0
    ground = "nothing beneath"
    if found.ground["hit"]:
        ground = f"{1000 * found.ground['clearance_m']:.2f} mm over {found.ground['surface']}"
    spawn = "candidate {id} ({placement}, zone {zone}), accepted at attempt {attempt}".format(**found.spawn)
    if found.refused_before:
        spawn += f", after refusals for {', '.join(found.refused_before)}"
    print(f"Label {arguments.index} of image {found.image}")
    print_fields(
        frame=f"{found.frame} in {found.dump}",
        colour=f"RGB {found.color}, on {count(found.pixels, 'pixel')} of seg.png",
        actor=f"{found.actor}, of class {found.label}, with the mesh {found.model}",
        ground=ground,
        spawn=spawn,
        scene=str(found.scene),
        seed=f"{found.seed}, with the recipe {found.recipe} (configuration {found.config_sha256[:12]})",
    )
    return 0
