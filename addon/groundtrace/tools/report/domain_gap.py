"""`report --against`: sets a synthetic dataset beside a real one, and says which recipe key to change."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.poses import Floats
from ...datasets.dataset import spread
from ...datasets.options import ReadOptions
from ...io.files import list_names
from ...io.images import PHOTO_SUFFIXES
from ...jobs.pool import Pool
from ...jobs.progress import Progress
from ..camera_angles import recipe_range
from .dataset import InstanceStatistics, ReportedDataset
from .image_statistics import MeasuredImage, measure_images, models_of, values_by_measure
from .statistics import ClassFigures, DatasetFigures

_SHOWN_PICTURES = 8
_PERCENTILES = (5, 25, 50, 75, 95)
_MOST_UNCOVERED = 0.25  # the share of the real values that may lie beyond the synthetic ones


class Measure(NamedTuple):
    about: str
    unit: str
    tolerance: float
    """A smaller difference is not worth a change."""
    if_too_low: str
    """What to do if the synthetic values are too low. `_advice` fills in what stands in braces."""
    if_too_high: str = ""
    """Empty if it is the same."""


MEASURES = {
    "brightness": Measure("The mean, from 0 to 1", "", 0.02, "Set `camera.response.brightness` to {range}"),
    "contrast": Measure(
        "The standard deviation of brightness",
        "",
        0.015,
        "Raise `camera.response.contrast`, or lower `environment.ambient`",
        "Lower `camera.response.contrast`, or raise `environment.ambient`",
    ),
    "saturation": Measure("0 is grey", "", 0.02, "Multiply `camera.response.saturation` by {ratio:.2g}"),
    "warmth": Measure("Red over blue", " stops", 0.05, "Add {shift:.2f} to `camera.response.warmth_ev`"),
    "tint": Measure(
        "Green over red and blue", " stops", 0.04, "Add {shift:.2f} to `camera.response.tint_ev`"
    ),
    "blur": Measure(
        "Of the strongest edges; less is sharper",
        " px",
        0.1,
        "Raise `camera.response.blur_px`, or lower `camera.response.sharpen`",
        "Lower `camera.response.blur_px`, or raise `camera.response.sharpen`",
    ),
    "noise": Measure(
        "In flat areas, in grey levels",
        "",
        0.2,
        "Raise `camera.response.shot_noise` or `camera.response.jpeg_quality`",
        "Lower `camera.response.shot_noise` or `camera.response.jpeg_quality`",
    ),
    "width": Measure("Of the image", " px", 8, "Set the width in `camera.resolution` to {median:.0f}"),
    "field of view": Measure("Horizontal", "°", 2, "Set `camera.fov_deg` to {median:.3g}"),
    "size": Measure(
        "The root of an object's area, as a share of the image's width",
        " %",
        0.5,
        "With the field of view as it is, divide `camera.zones[].distance_m` by {ratio:.2g}",
    ),
    "visibility": Measure(
        "Of the objects that are seen at all",
        " %",
        8,
        "Lower `classes[].count` or `environment.clutter[].count`, or enlarge `spawn_zones[].size`",
        "Raise `classes[].count` or `environment.clutter[].count`, or shrink `spawn_zones[].size`",
    ),
    "elevation": Measure(
        "Of the camera over the surface", "°", 3, "Set `camera.zones[].elevation_deg` to {range}"
    ),
    "roll": Measure("Of the camera about its axis", "°", 3, "Set `camera.zones[].roll_deg` to {range}"),
}


class ComparedMeasure(NamedTuple):
    name: str
    measure: Measure
    synthetic: Floats
    """Here and below, the values at `_PERCENTILES`."""
    real: Floats
    advice: str
    """Empty if the synthetic values cover the real ones."""


class ComparedViews(NamedTuple):
    """Of the classes whose ids both datasets have."""

    synthetic: Floats
    real: Floats
    covered: float
    """The share of the real instances that are seen from a direction which the synthetic ones have too."""


@dataclass(frozen=True)
class RealComparison:
    name: str
    images: dict[str, int]
    """How many were measured. This and `thumbnails` have the keys "synthetic" and "real"."""
    thumbnails: dict[str, list[str]]
    measures: list[ComparedMeasure]
    unmeasured: list[str]
    views: ComparedViews | None


def open_real(path: Path) -> ReportedDataset | list[Path]:
    """A dataset, or else the photographs in a folder."""
    try:
        dataset = ReportedDataset(path, ReadOptions())
    except InputError as error:
        if photographs := _photographs_in(path):
            return photographs
        raise InputError(path, error.cause, "Give a BOP dataset, or a folder of photographs") from None
    if not dataset.counted:
        raise InputError(path, "it has no scene with poses", "Give the folder that holds its photographs")
    return dataset


def _photographs_in(folder: Path) -> list[Path]:
    files = [folder / name for name in list_names(folder)] if folder.is_dir() else []
    return [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]


def compare_with_real(
    paths: tuple[Path, Path],
    sources: tuple[ReportedDataset, ReportedDataset | list[Path]],
    figures: DatasetFigures,
    pool: Pool,
    progress: Progress,
) -> RealComparison:
    """`paths` and `sources` have the synthetic side first, and `figures` are of that side."""
    sides = {}
    for side, path, source in zip(("synthetic", "real"), paths, sources, strict=True):
        sides[side] = measure_images(source, f"Measuring {side} images", pool, progress)
        if not sides[side]:
            raise InputError(path, "none of its images can be read", "Give a dataset that has its pictures")
    synthetic = values_by_measure(sides["synthetic"], {})
    real = values_by_measure(sides["real"], models_of(sides["synthetic"]))
    known = [name for name in MEASURES if len(synthetic.get(name, ())) and len(real.get(name, ()))]
    return RealComparison(
        name=paths[1].resolve().name,
        images={side: len(images) for side, images in sides.items()},
        thumbnails={
            side: [image.thumbnail for image in spread(images, _SHOWN_PICTURES)]
            for side, images in sides.items()
        },
        measures=[_compared(name, synthetic[name], real[name]) for name in known],
        unmeasured=[name for name in MEASURES if name not in known],
        views=_compared_views(figures, sides["real"]),
    )


def _compared(name: str, synthetic: Floats, real: Floats) -> ComparedMeasure:
    measure = MEASURES[name]
    synthetic_spread = np.percentile(synthetic, _PERCENTILES)
    real_spread = np.percentile(real, _PERCENTILES)
    return ComparedMeasure(name, measure, synthetic_spread, real_spread, _advice(measure, synthetic, real))


def _advice(measure: Measure, synthetic: Floats, real: Floats) -> str:
    """Training data may vary more than the real images do. It should surround them, not merely reach them."""
    low = np.percentile(synthetic, _PERCENTILES[0], method="lower")
    high = np.percentile(synthetic, _PERCENTILES[-1], method="higher")
    lower_quarter, median, upper_quarter = np.percentile(synthetic, _PERCENTILES[1:-1])
    real_median = float(np.median(real))
    is_centred = lower_quarter - measure.tolerance <= real_median <= upper_quarter + measure.tolerance
    uncovered = np.mean((real < low - measure.tolerance) | (real > high + measure.tolerance))
    if is_centred and uncovered <= _MOST_UNCOVERED:
        return ""
    advice = measure.if_too_low
    if real_median < median:
        advice = measure.if_too_high or advice
    if is_centred and "{range}" not in advice:
        return f"The real images vary more: widen the range of `{advice.split('`')[1]}`"
    ratio = real_median / max(median, measure.tolerance)
    return advice.format(
        range=list(recipe_range(real)), median=real_median, shift=real_median - median, ratio=ratio
    )


def _compared_views(figures: DatasetFigures, real: list[MeasuredImage]) -> ComparedViews | None:
    posed = [image.instances for image in real if image.instances]
    if not posed:
        return None
    instances = InstanceStatistics.joined(posed)
    pairs = []
    for class_id in set(instances.class_ids.tolist()) & figures.classes.keys():
        of_real = ClassFigures.of(instances.where(instances.class_ids == class_id))
        pairs.append((figures.classes[class_id].views, of_real.views))
    if not any(real_views.any() for _, real_views in pairs):
        return None
    synthetic_views, real_views = np.swapaxes(pairs, 0, 1)
    covered = real_views[synthetic_views > 0].sum() / real_views.sum()
    return ComparedViews(synthetic_views.sum(axis=0), real_views.sum(axis=0), float(covered))
