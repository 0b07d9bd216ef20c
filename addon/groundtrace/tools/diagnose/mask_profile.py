"""Which profile a dataset's masks follow, found by drawing them again under each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.camera import Camera
from ...core.mask import Mask
from ...datasets.bop.gt_info import bop_box
from ...datasets.bop.scene import DepthFile
from ...datasets.image import Image, render_masks
from ...labelling.masks import InstanceMasks
from ...labelling.options import PROFILES, MaskOptions

FEWEST_MISSED_PX = 25
"""Another renderer, or another profile, may well miss an object that shows fewer pixels."""
_FEWEST_CENTROID_PX = 50  # the centroid of a smaller mask jumps with every edge pixel
_IDENTITY_LOOSENESS = 5.0  # a ray tracer and a rasterizer differ this many times as much as two rasterizers
# Other renderers and other copies of a model may move a mask by this much all round, and by this share of it.
_OTHER_EDGE_PX = 2
_OTHER_AREA_SHARE = 0.2
_ROW_BOX_PX = 2  # by which the boxes of two rasterizers differ
_ROW_FRACTION = 1e-3  # visib_fract may be written with three decimals


@dataclass(frozen=True)
class ProfileFit:
    options: MaskOptions
    drawn: list[InstanceMasks]
    wrong_px: int
    strays: set[int]
    """The instances with a stored mask that is further from the drawn one than two rasterizers differ."""


def differing_px(a: Mask, b: Mask) -> int:
    return a.count + b.count - 2 * a.overlap(b)


def is_another_shape(stored: Mask, drawn: Mask) -> bool:
    """Whether the two differ by more than another renderer or another copy of the model explains."""
    perimeter_px = 2 * sum(drawn.box.shape)
    allowed = _OTHER_AREA_SHARE * drawn.count + _OTHER_EDGE_PX * perimeter_px + FEWEST_MISSED_PX
    return differing_px(stored, drawn) > allowed


def shift_px(a: Mask, b: Mask, camera: Camera) -> tuple[float, float] | None:
    """From the first mask's centroid to the second's. None if one is tiny, or cut off by the image's edge."""
    if any(mask.count < _FEWEST_CENTROID_PX or not camera.image.holds_clear(mask.box) for mask in (a, b)):
        return None
    x, y = np.subtract(b.centroid(), a.centroid()).tolist()
    return x, y


def slack_px(count: float) -> float:
    """In how many pixels two rasterizers may differ on a mask of this size."""
    return 3 + 0.001 * count


def fit_profile(
    image: Image, full: dict[int, Mask] | None, visible: dict[int, Mask] | None, delta_mm: float
) -> ProfileFit:
    """The profile whose masks come closest to the stored ones."""
    best = None
    for options, looseness in _candidates(image, delta_mm):
        drawn = render_masks(image, options)
        pairs = [(k, mask, drawn[k].full) for k, mask in (full or {}).items() if k < len(drawn)]
        pairs += [(k, mask, drawn[k].visible) for k, mask in (visible or {}).items() if k < len(drawn)]
        wrong = [differing_px(stored, expected) for _, stored, expected in pairs]
        slack = [slack_px(looseness * masks.full.count) for masks in drawn]
        strays = {k for (k, _, _), px in zip(pairs, wrong, strict=True) if px > slack[k]}
        if best is None or sum(wrong) < best.wrong_px:
            best = ProfileFit(options, drawn, sum(wrong), strays)
        if pairs and not strays and best.options == options and any(stored.count for _, stored, _ in pairs):
            break
    assert best is not None
    return best


def _candidates(image: Image, delta_mm: float) -> Iterator[tuple[MaskOptions, float]]:
    for name in PROFILES:
        yield MaskOptions(profile=name, delta_mm=delta_mm), 1.0
    if isinstance(image.depth, DepthFile):
        # Masks from an identity buffer know of unlabelled occluders however close those are. One step of the
        # stored depth is as near as a depth test gets to that.
        yield MaskOptions(delta_mm=image.depth.scale_mm), _IDENTITY_LOOSENESS


def row_fits(row: dict[str, Any], visible: Mask, drawn: InstanceMasks) -> bool:
    """Whether an info row is what its visible mask and its posed model give."""
    expected: dict[str, Any] = {
        "px_count_visib": visible.count,
        "px_count_all": drawn.canvas_count,
        "px_count_valid": drawn.valid_count,
    }
    if visible.count:
        expected |= {"bbox_visib": bop_box(visible.box), "bbox_obj": bop_box(drawn.canvas_box)}
    try:
        for key, value in expected.items():
            allowed = _ROW_BOX_PX if key.startswith("bbox") else slack_px(value)
            if not np.abs(np.subtract(row[key], value)).max() <= allowed:
                return False
        fraction = min(1.0, row["px_count_visib"] / max(row["px_count_all"], 1))
        return abs(row["visib_fract"] - fraction) < _ROW_FRACTION
    except (KeyError, TypeError, ValueError):
        return False
