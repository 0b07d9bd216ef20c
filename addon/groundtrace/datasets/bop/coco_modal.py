"""scene_gt_coco_modal.json: the scene's COCO file, with boxes around the visible masks."""

from pathlib import Path

import numpy as np

from .coco import Annotation, Coco, write_coco


def modal_file(coco_file: Path) -> Path:
    """A sensor's name comes last, as bop_toolkit expects it."""
    stem = "scene_gt_coco"
    return coco_file.with_name(f"{stem}_modal{coco_file.name[len(stem) :]}")


def write_modal(amodal: Coco, path: Path) -> None:
    """An annotation whose mask is not in plain run lengths is left out, for `check` to report."""
    with write_coco(path, amodal, "") as modal:
        for image_id, image in amodal.images.items():
            modal.keep_image(image_id)
            for annotation in amodal.annotations.get(image_id, ()):
                if box := visible_box(annotation, image.get("height")):
                    modal.keep(annotation, bbox=box)


def visible_box(annotation: Annotation, height: int | None) -> list[int] | None:
    """As x, y, width and height, from run lengths that go down the columns."""
    runs = annotation.run_lengths()
    if not runs or len(runs) < 2 or not height:
        return None
    ends = np.cumsum(runs)
    last_columns, last_rows = np.divmod(ends[1::2] - 1, height)
    first_columns, first_rows = np.divmod(ends[0::2][: len(last_rows)], height)
    wraps = bool((first_columns != last_columns).any())
    top = 0 if wraps else int(first_rows.min())
    bottom = height - 1 if wraps else int(last_rows.max())
    return [int(first_columns[0]), top, int(last_columns[-1] - first_columns[0]) + 1, bottom - top + 1]
