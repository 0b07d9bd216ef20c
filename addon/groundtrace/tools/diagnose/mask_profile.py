"""Which profile a dataset's masks follow, found by rendering them again under each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.camera import Camera
from ...core.mask import Mask
from ...datasets.bop.gt_info import bop_box
from ...datasets.bop.scene import DepthFile
from ...datasets.image import Image, posed_meshes
from ...labelling.masks import InstanceMasks, Silhouette, masks_of_silhouettes, render_silhouettes
from ...labelling.options import PROFILES, MaskOptions, ProfileName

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
    rendered: list[InstanceMasks]
    wrong_px: int
    strays: set[int]
    """The instances with a stored mask that is further from the rendered one than two rasterizers differ."""


def differing_px(a: Mask, b: Mask) -> int:
    return a.count + b.count - 2 * a.overlap(b)


def is_another_shape(stored: Mask, rendered: Mask) -> bool:
    """Whether the two differ by more than another renderer or another copy of the model explains."""
    perimeter_px = 2 * sum(rendered.box.shape)
    allowed = _OTHER_AREA_SHARE * rendered.count + _OTHER_EDGE_PX * perimeter_px + FEWEST_MISSED_PX
    return differing_px(stored, rendered) > allowed


def shift_px(a: Mask, b: Mask, camera: Camera) -> tuple[float, float] | None:
    """From the first mask's centroid to the second's. None if one is tiny, or cut off by the image's edge."""
    if any(mask.count < _FEWEST_CENTROID_PX or not camera.image.holds_clear(mask.box) for mask in (a, b)):
        return None
    x, y = np.subtract(b.centroid(), a.centroid()).tolist()
    return x, y


def slack_px(count: float) -> float:
    """In how many pixels two rasterizers may differ on a mask of this size."""
    return 3 + 0.001 * count


class MaskRenderer:
    """Gives a BOP image's masks under any options, and rasterizes it once for each profile."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._silhouettes: dict[ProfileName, list[Silhouette]] = {}

    def silhouettes(self, name: ProfileName = "exact") -> list[Silhouette]:
        if name not in self._silhouettes:
            posed = posed_meshes(self.image)
            self._silhouettes[name] = render_silhouettes(posed, self.image.camera, PROFILES[name])
        return self._silhouettes[name]

    def masks(self, options: MaskOptions) -> list[InstanceMasks]:
        image = self.image
        silhouettes = self.silhouettes(options.profile)
        profile = PROFILES[options.profile]
        return masks_of_silhouettes(
            silhouettes, image.camera, image.depth_m, profile, options.delta_mm / 1000
        )

    def fit_profile(self, full: dict[int, Mask], visible: dict[int, Mask], delta_mm: float) -> ProfileFit:
        """The profile whose masks come closest to the stored ones."""
        has_pixels = any(mask.count for mask in (*full.values(), *visible.values()))
        best = None
        has_exact_outlines = False
        for options, looseness in _candidates(self.image, delta_mm):
            if has_exact_outlines and options.profile != "exact":
                continue
            rendered = self.masks(options)
            slack = [slack_px(looseness * masks.full.count) for masks in rendered]
            in_full = _differences_px(full, [masks.full for masks in rendered])
            in_visible = _differences_px(visible, [masks.visible for masks in rendered])
            strays = {k for k, px in (*in_full.items(), *in_visible.items()) if px > slack[k]}
            wrong_px = sum(in_full.values()) + sum(in_visible.values())
            if best is None:
                are_within_slack = all(px <= slack[k] for k, px in in_full.items())
                has_exact_outlines = are_within_slack and any(mask.count for mask in full.values())
            if best is None or wrong_px < best.wrong_px:
                best = ProfileFit(options, rendered, wrong_px, strays)
                if has_pixels and not strays:
                    break
        assert best is not None
        return best


def _differences_px(stored: dict[int, Mask], rendered: list[Mask]) -> dict[int, int]:
    return {k: differing_px(mask, rendered[k]) for k, mask in stored.items() if k < len(rendered)}


def _candidates(image: Image, delta_mm: float) -> Iterator[tuple[MaskOptions, float]]:
    """The options to try, the exact profile first, each with a factor for the slack."""
    for name in PROFILES:
        yield MaskOptions(profile=name, delta_mm=delta_mm), 1.0
    if isinstance(image.depth, DepthFile):
        # Masks from an identity buffer know of unlabelled occluders however close those are. One step of the
        # stored depth is as near as a depth test gets to that.
        yield MaskOptions(delta_mm=image.depth.scale_mm), _IDENTITY_LOOSENESS


def row_fits(row: dict[str, Any], visible: Mask, rendered: InstanceMasks) -> bool:
    """Whether an info row is what its visible mask and its posed model give."""
    expected: dict[str, Any] = {
        "px_count_visib": visible.count,
        "px_count_all": rendered.canvas_count,
        "px_count_valid": rendered.valid_count,
    }
    if visible.count:
        expected |= {"bbox_visib": bop_box(visible.box), "bbox_obj": bop_box(rendered.canvas_box)}
    try:
        for key, value in expected.items():
            allowed = _ROW_BOX_PX if key.startswith("bbox") else slack_px(value)
            if not np.abs(np.subtract(row[key], value)).max() <= allowed:
                return False
        fraction = min(1.0, row["px_count_visib"] / max(row["px_count_all"], 1))
        return abs(row["visib_fract"] - fraction) < _ROW_FRACTION
    except (KeyError, TypeError, ValueError):
        return False
