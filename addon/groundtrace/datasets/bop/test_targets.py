"""The lists that tell BOP's evaluation which images and objects count."""

from collections import Counter as Tally

from .scene import Scene

LOCALIZATION = "test_targets_bop19.json"
DETECTION = "test_targets_bop24.json"
MULTIVIEW = "test_targets_multiview_bop25.json"

LEAST_VISIBLE = 0.1
"""BOP asks for the instances of which at least this share is visible."""


def target_counts(scene: Scene, image_id: int) -> dict[int, int] | None:
    """How many instances of each object count. None if the rows cannot tell."""
    obj_ids = scene.poses(image_id).obj_ids
    rows = scene.info.rows(image_id) if image_id in scene.info else []
    shares = [row.get("visib_fract") for row in rows]
    numbers = [share for share in shares if isinstance(share, int | float)]
    if not len(numbers) == len(rows) == len(obj_ids):
        return None
    counted = Tally(obj_id for obj_id, share in zip(obj_ids, numbers, strict=True) if share >= LEAST_VISIBLE)
    return dict(sorted(counted.items()))
