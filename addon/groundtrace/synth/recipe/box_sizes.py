"""How large the models appear in photographs that are labelled with boxes, in a COCO or YOLO folder."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...core.errors import GroundtraceWarning
from ...core.mesh import Mesh
from ...core.poses import random_rotation
from ...tools.camera_angles import recipe_range
from ...tools.score.ground_truth import Labels
from .assets import ModelSource
from .model_setup import MeshOf

_ORIENTATIONS = 64

BoxLabels = tuple[Labels, Mapping[int, str]]
"""A photograph's labels, and the names of their classes."""


def measure_view_width_m(
    photographs: Sequence[BoxLabels],
    size: tuple[int, int],
    models: Sequence[ModelSource],
    mesh_of: MeshOf,
    real: Path,
) -> tuple[float, float] | None:
    """How many metres the width of an image of this size spans at the objects. None if there is no box.

    That takes no calibration: a model that is 0.1 m wide, with a box a fifth as wide as the image, gives 0.5.
    """
    classes = {model.label.casefold(): model for model in models if model.label is not None}
    names = {
        class_names[class_id].casefold()
        for labels, class_names in photographs
        for class_id in labels.instances["class_id"]
    }
    if not names:
        return None
    widths_m = {name: _mean_width_m(mesh_of(classes[name])) for name in names & classes.keys()}
    if not widths_m:
        median = sorted(classes.values(), key=lambda model: model.diameter_m)[len(classes) // 2]
        widths_m = dict.fromkeys(names, _mean_width_m(mesh_of(median)))
        warnings.warn(
            f"{real}: none of its classes is named like `{median.label}` or a model that shares its scenes,"
            " so every box is taken to show a model of that size.",
            GroundtraceWarning,
            stacklevel=2,
        )

    view_widths_m = []
    for labels, class_names in photographs:
        # By the longer sides, which stay the same when the camera is turned on its side.
        view_width_px = size[0] * max(labels.size) / max(size)
        estimates_m = []
        for instance in labels.instances[~labels.instances["is_ignored"]]:
            width_m = widths_m.get(class_names[instance["class_id"]].casefold())
            side_px = instance["box"][2:].mean()
            if width_m and side_px > 0:
                estimates_m.append(width_m * view_width_px / side_px)
        if estimates_m:
            view_widths_m.append(np.median(estimates_m))
    return recipe_range(view_widths_m) if view_widths_m else None


def _mean_width_m(mesh: Mesh) -> float:
    """The side of its box in an image, on average over all orientations."""
    rng = np.random.default_rng(0)
    sides_m = [np.ptp(random_rotation(rng) @ mesh.vertices.T, axis=1) for _ in range(_ORIENTATIONS)]
    return float(np.mean(sides_m))
