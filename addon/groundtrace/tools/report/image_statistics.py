"""Measures a sample of a dataset's images: exposure, blur and noise, and how they show their objects."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from scipy.ndimage import convolve, gaussian_gradient_magnitude, maximum_filter

from ...core.color import to_linear
from ...core.errors import InputError
from ...core.poses import Floats
from ...datasets.dataset import ImageSequence, spread
from ...datasets.image import AbsentMesh, Image, MeshSource
from ...io.images import read_rgb
from ...jobs.pool import Pool
from ...jobs.progress import Progress, ProgressCounter
from ...models.stable_poses import StablePoses, common_up, stable_poses
from ...sensors.camera_response import LUMA, mean_brightness
from ..camera_angles import camera_angles_deg
from .data_urls import photo_url
from .dataset import DISTRACTORS, InstanceStatistics, ReportedDataset, instance_statistics

_COLOR_SAMPLES = 40_000
_DETAIL_PX = 768  # blur and noise are measured at full resolution, on a square of this side in the middle
_SMOOTHING_PX = (1.0, 2.0)
_STRONGEST_EDGES = 0.2  # of the peaks of the gradient
_LEAST_GRADIENT = 2.0  # in grey levels a pixel; below it a peak is noise
_BLOCK_PX = 16
_FLATTEST_PERCENT = 20
_UNCLIPPED = (10, 245)  # grey levels; black and white have no noise
_SECOND_DIFFERENCES = np.outer([1, -2, 1], [1, -2, 1]) / 6
"""Removes shading and straight edges, and leaves the deviation of white noise as it is."""

_MEASURED_IMAGES = 120
_MEASURED_SCENES = 30
_IMAGES_PER_TASK = 12
_THUMBNAIL_PX = 320


def measure_appearance(rgb: NDArray[np.uint8]) -> dict[str, float]:
    """By the names in `domain_gap.MEASURES`. What this picture cannot tell is NaN."""
    height, width, _ = rgb.shape
    step = math.ceil(math.sqrt(height * width / _COLOR_SAMPLES))
    colors = rgb[::step, ::step]
    red_ev, green_ev, blue_ev = np.log2(to_linear(colors / 255).mean(axis=(0, 1)) + 1e-6)
    top = max(height - _DETAIL_PX, 0) // 2
    left = max(width - _DETAIL_PX, 0) // 2
    grey = rgb[top : top + _DETAIL_PX, left : left + _DETAIL_PX] @ LUMA
    return {
        "brightness": mean_brightness(colors),
        "contrast": float((colors @ LUMA).std() / 255),
        "saturation": float(np.ptp(colors, axis=2).mean() / max(colors.max(axis=2).mean(), 1)),
        "warmth": float(red_ev - blue_ev),
        "tint": float(green_ev - (red_ev + blue_ev) / 2),
        "blur": _blur_px(grey),
        "noise": _noise(grey),
    }


def _blur_px(grey: Floats) -> float:
    """The standard deviation of the blur on the strongest edges.

    A step with blur s, smoothed by t, has a gradient in proportion to 1 / sqrt(s² + t²). Two values of t
    give s, whatever the step's height.
    """
    fine_px, coarse_px = _SMOOTHING_PX
    fine = maximum_filter(gaussian_gradient_magnitude(grey, fine_px), 3)
    coarse = gaussian_gradient_magnitude(grey, coarse_px)
    is_peak = (coarse == maximum_filter(coarse, 3)) & (coarse > _LEAST_GRADIENT)
    if not is_peak.any():
        return math.nan
    is_peak &= coarse >= np.quantile(coarse[is_peak], 1 - _STRONGEST_EDGES)
    ratio_squared = max(float(np.median(fine[is_peak] / coarse[is_peak])) ** 2, 1.01)
    return math.sqrt(max(coarse_px**2 - ratio_squared * fine_px**2, 0) / (ratio_squared - 1))


def _noise(grey: Floats) -> float:
    """The standard deviation of the finest grain in the flattest blocks, in grey levels."""
    rows, columns = (side // _BLOCK_PX for side in grey.shape)

    def blocks(values: Floats) -> Floats:
        return values[: rows * _BLOCK_PX, : columns * _BLOCK_PX].reshape(rows, _BLOCK_PX, columns, _BLOCK_PX)

    means = blocks(grey).mean(axis=(1, 3))
    deviations = blocks(convolve(grey, _SECOND_DIFFERENCES)).std(axis=(1, 3))
    usable = deviations[(means > _UNCLIPPED[0]) & (means < _UNCLIPPED[1])]
    return float(np.percentile(usable, _FLATTEST_PERCENT)) if len(usable) else math.nan


@dataclass
class MeasuredImage:
    values: dict[str, float]
    thumbnail: str
    instances: InstanceStatistics | None = None
    """None for a photograph without poses."""
    models: dict[int, MeshSource] = field(default_factory=dict)
    """By class, as far as the dataset has them."""
    up: Floats | None = None
    """In the camera's axes, if the dataset says which way that is."""


def measure_images(
    source: ReportedDataset | list[Path], stage: str, pool: Pool, progress: Progress
) -> list[MeasuredImage]:
    """Of images from all over the source. Those that cannot be read are left out."""
    if isinstance(source, list):
        files = spread(source, _MEASURED_IMAGES)
        counter = ProgressCounter(progress, stage, len(files))
        parts = pool.map(_measure_photograph, files)
    else:
        scenes = spread(source.source.sequences, _MEASURED_SCENES)
        per_scene = math.ceil(_MEASURED_IMAGES / max(len(scenes), 1))
        starts = range(0, per_scene, _IMAGES_PER_TASK)
        tasks = [(scene, per_scene, start) for scene in scenes for start in starts]
        counter = ProgressCounter(progress, stage, len(tasks))
        parts = pool.map(_measure_scene, tasks)
    measured = []
    for part in parts:
        measured += part
        counter.step()
    return measured


def _measure_photograph(file: Path) -> list[MeasuredImage]:
    with suppress(InputError):
        return [_measure_pixels(read_rgb(file))]
    return []


def _measure_pixels(rgb: NDArray[np.uint8]) -> MeasuredImage:
    values = measure_appearance(rgb) | {"width": rgb.shape[1]}
    return MeasuredImage(values, photo_url(PIL.Image.fromarray(rgb), _THUMBNAIL_PX))


def _measure_scene(task: tuple[ImageSequence, int, int]) -> list[MeasuredImage]:
    scene, per_scene, start = task
    measured = []
    with suppress(InputError):
        for image_id in spread(scene.image_ids(), per_scene)[start : start + _IMAGES_PER_TASK]:
            with suppress(InputError):
                measured.append(
                    _measure_image(
                        scene.image(image_id), instance_statistics(scene, image_id, may_render=True)
                    )
                )
    return measured


def _measure_image(image: Image, instances: InstanceStatistics) -> MeasuredImage:
    measured = _measure_pixels(image.rgb)
    measured.values["field of view"] = image.camera.fov_deg
    measured.instances = instances.where(instances.class_ids != DISTRACTORS)
    for instance in image.instances:
        if instance.class_id is not None and not isinstance(instance.model, AbsentMesh):
            measured.models[instance.class_id] = instance.model
    if image.has_identity and image.camera_from_world is not None:  # only a dump's world is sure to have z up
        measured.up = image.camera_from_world[:3, 2]
    return measured


def models_of(images: list[MeasuredImage]) -> dict[int, MeshSource]:
    return {class_id: model for image in images for class_id, model in image.models.items()}


def values_by_measure(images: list[MeasuredImage], spare_models: dict[int, MeshSource]) -> dict[str, Floats]:
    """All that was measured, by the names in `domain_gap.MEASURES`. `spare_models` replace absent ones."""
    values = defaultdict[str, list[float]](list)
    poses_of: dict[int, StablePoses] = {}
    is_up_known = all(image.up is not None for image in images)
    for class_id, model in ({} if is_up_known else spare_models | models_of(images)).items():
        with suppress(InputError):
            poses_of[class_id] = stable_poses(model.load_m().vertices)
    ups = []
    for image in images:
        for name, value in image.values.items():
            values[name].append(value)
        if image.instances is None:
            continue
        is_seen = image.instances.visible_px > 0
        values["visibility"] += list(100 * image.instances.visib_fract[is_seen])
        values["size"] += list(100 * np.sqrt(image.instances.whole_px[is_seen]) / image.values["width"])

        up = image.up
        if up is None:
            posed = zip(
                image.instances.class_ids.tolist(),
                image.instances.camera_from_model,
                strict=True,
            )
            up = common_up([(poses_of[i], pose) for i, pose in posed if i in poses_of])
        if up is not None:
            ups.append(up)
    if 2 * len(ups) >= len(images):  # in fewer, objects may seem to rest on one surface by chance
        values["elevation"], values["roll"] = map(list, camera_angles_deg(ups))
    arrays = {name: np.array(found, dtype=float) for name, found in values.items()}
    return {name: found[np.isfinite(found)] for name, found in arrays.items()}
