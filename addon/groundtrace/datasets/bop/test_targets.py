"""The lists that tell BOP's evaluation which images and objects count."""

from collections import Counter
from pathlib import Path

import msgspec

from ...io.files import read_json
from ...io.typed_records import convert
from .scene import Scene

LOCALIZATION = "test_targets_bop19.json"
DETECTION = "test_targets_bop24.json"
MULTIVIEW = "test_targets_multiview_bop25.json"

LEAST_VISIBLE = 0.1
"""BOP asks for the instances of which at least this share is visible."""


class Target(msgspec.Struct):
    scene_id: int
    im_id: int | list[tuple[str, int]]
    obj_id: int | None = None
    inst_count: int | None = None


def read_targets(path: Path) -> list[Target]:
    return convert(read_json(path), list[Target], path, "Restore the list, or delete it")


def target_counts(scene: Scene, image_id: int) -> dict[int, int] | None:
    """How many instances of each object count. None if the rows cannot tell."""
    obj_ids = scene.poses(image_id).obj_ids
    rows = scene.info.rows(image_id) if image_id in scene.info else []
    shares = [row.get("visib_fract") for row in rows]
    numbers = [share for share in shares if isinstance(share, int | float)]
    if not len(numbers) == len(rows) == len(obj_ids):
        return None
    counted = Counter(
        obj_id for obj_id, share in zip(obj_ids, numbers, strict=True) if share >= LEAST_VISIBLE
    )
    return dict(sorted(counted.items()))
