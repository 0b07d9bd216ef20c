"""The rows of scene_gt_info.json."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.camera import Box
from ...core.poses import Bools, Floats

EMPTY_BOX = [-1, -1, -1, -1]
INFO_KEYS = ("bbox_obj", "bbox_visib", "px_count_all", "px_count_valid", "px_count_visib", "visib_fract")
_NO_BOX = [np.nan] * 4


def bop_box(box: Box) -> list[int]:
    """A box as BOP's x, y, width, height: from the first pixel to the last, so one pixel has width 0."""
    return [box.x0, box.y0, box.x1 - 1 - box.x0, box.y1 - 1 - box.y0]


def edges_of(box: Box) -> Floats:
    """The first and last column and row, as x0, y0, x1, y1."""
    return np.array([box.x0, box.y0, box.x1 - 1, box.y1 - 1], dtype=float)


@dataclass(frozen=True)
class Rows:
    """An image's rows as arrays, with NaN for whatever is absent, empty or no number."""

    whole: Floats
    """(N, 4): `bbox_obj` as edges."""
    visible: Floats
    count_all: Floats
    count_valid: Floats
    count_visible: Floats
    empty: Bools

    @classmethod
    def of(cls, rows: list[dict[str, Any]]) -> "Rows":
        try:
            table = np.array([_numbers(row) for row in rows], dtype=float).reshape(len(rows), 11)
        except (TypeError, ValueError):
            table = np.array([_careful_numbers(row) for row in rows]).reshape(len(rows), 11)
        boxes = table[:, :8].reshape(-1, 2, 4)  # each row's whole and visible box, as a view of the table
        count_all, count_valid, count_visible = table[:, 8:].T
        # A box of four zeros is empty, unless the count says that it is the one pixel in the corner.
        is_blank = ~boxes.any(axis=2) & ~(count_visible[:, None] > 0)
        boxes[(boxes[..., 2] < 0) | is_blank] = np.nan
        boxes[..., 2:] += boxes[..., :2]
        no_box = np.isnan(boxes[..., 0])
        gives_visible_box = np.array(["bbox_visib" in row for row in rows], dtype=bool)
        empty = (count_visible == 0) | (no_box[:, 1] & gives_visible_box) | no_box.all(axis=1)
        return cls(boxes[:, 0], boxes[:, 1], count_all, count_valid, count_visible, empty)

    def __len__(self) -> int:
        return len(self.empty)


def _numbers(row: dict[str, Any]) -> list[Any]:
    counts = row.get("px_count_all"), row.get("px_count_valid"), row.get("px_count_visib")
    return [*row.get("bbox_obj", _NO_BOX), *row.get("bbox_visib", _NO_BOX), *counts]


def _careful_numbers(row: dict[str, Any]) -> Floats:
    try:
        return np.array(_numbers(row), dtype=float).reshape(11)
    except (TypeError, ValueError):
        return np.full(11, np.nan)


def is_empty_row(row: dict[str, Any]) -> bool:
    return bool(Rows.of([row]).empty[0])
