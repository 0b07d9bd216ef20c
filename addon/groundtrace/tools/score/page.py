"""The page of a score: its figures, the weak spots, and pictures of the worst errors."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
import PIL.Image

from ...core.camera import NOWHERE, Box
from ...core.errors import InputError
from ...core.mask import Mask
from ...core.poses import Floats
from ...datasets.bop.models import MeshFile
from ...datasets.image import Image
from ...io.images import read_rgb
from ..overlay import Layer
from ..report import page as report_page
from ..report.data_urls import overlay_url, photo_url
from ..report.depth_errors import silhouettes
from .error_kinds import ErrorKind
from .evaluation import TITLES, Evaluation
from .ground_truth import GroundTruth, Table, Wanted
from .predictions import Predictions
from .recall_breakdown import THIN_CELL, Breakdown

if TYPE_CHECKING:
    from .run import ScoreResult

_CASES_OF_A_KIND = 8
_CASES_ALIKE = 2  # of one image, or of one instance in neighbouring images
_NEIGHBOURING_IMAGES = 20
_CASE_PX = 360
_PX_PER_OUTLINE_PX = 100
_CONTEXT = 1.8  # a picture is this many times as wide as what it is about
_LEAST_CONTEXT = 0.15  # of the image's longer side
# The style sheet calls these `better` and `wrong`.
_TRUTH_COLOR = (0, 200, 70)
_PREDICTION_COLOR = (255, 40, 80)


@dataclass
class Case:
    """One error, as a picture of a part of its image."""

    caption: str
    error: np.void
    view: Box
    true_class: str | None = None
    predicted_class: str | None = None
    confidence: float | None = None
    photo: str | None = None
    outlines: str | None = None
    boxes: dict[str, list[float]] = field(default_factory=dict)
    """By `truth` and `prediction`: x, y, width and height."""


def write_page(
    out: Path,
    result: "ScoreResult",
    evaluation: Evaluation,
    breakdown: Breakdown,
    predictions: Predictions,
    truth: GroundTruth,
    wanted: Wanted,
    compared: tuple[Path, Path] | None,
) -> None:
    """`compared` are the two folders for `report --against`, if it can compare them."""
    kinds = []
    for kind in get_args(ErrorKind):
        errors = evaluation.errors[evaluation.errors["kind"] == kind.encode()]
        if kind not in ("flipped", "shifted") or predictions.poses is not None:
            cases = [_case(error, predictions, truth, wanted) for error in _worst(errors)]
            kinds.append((kind, len(errors), cases))
    report_page.write(
        out,
        "score.html",
        name=predictions.path.resolve().name,
        result=result,
        evaluation=evaluation,
        weaknesses=breakdown.weaknesses(),
        tables=breakdown.tables(),
        thin_cell=THIN_CELL,
        error_kinds=sorted(kinds, key=lambda kind: -kind[1]),
        has_poses=predictions.poses is not None,
        titles=TITLES,
        compared=compared,
    )


def _worst(errors: Table) -> list[np.void]:
    chosen = []
    shown: Counter[object] = Counter()
    for place in np.argsort(-errors["severity"], kind="stable"):
        image, index = errors[["image", "instance"]][place].tolist()
        keys = [image, (image // _NEIGHBOURING_IMAGES, index)] if index >= 0 else [image]
        if all(shown[key] < _CASES_ALIKE for key in keys):
            shown.update(keys)
            chosen.append(errors[place])
        if len(chosen) == _CASES_OF_A_KIND:
            break
    return chosen


def _case(error: np.void, predictions: Predictions, truth: GroundTruth, wanted: Wanted) -> Case:
    names = truth.names(wanted)
    labelled = truth.images[error["image"]]
    labels = labelled.labels(replace(wanted, masks=False))
    frame = Box(0, 0, *labels.size)
    case = Case(labelled.caption, error, frame)
    index = int(error["instance"])
    place = int(error["prediction"])
    if index >= 0:
        case.true_class = names.get(int(labels.instances["class_id"][index]), "")
    if place >= 0:
        case.predicted_class = names[int(predictions.class_ids[place])]
        case.confidence = float(predictions.scores[place])

    if predictions.poses is not None and labels.image and truth.dataset:
        layers = []
        with suppress(InputError):  # a class that nothing was predicted for may lack its mesh
            if index >= 0:
                true = labels.image.with_instances([labels.image.instances[index]])
                layers.append(Layer(silhouettes(true)[0], _TRUTH_COLOR))
        if place >= 0:
            model = truth.dataset.models[int(predictions.class_ids[place])]
            mesh = MeshFile(model.file, model.metres_per_unit) if model.file else None
            if mesh and labels.image.instances:
                layers.append(
                    Layer(_estimate(labels.image, mesh, predictions.poses[place]), _PREDICTION_COLOR)
                )
        subjects = [layer.mask.box for layer in layers]
        case.view = _around(subjects, frame)
        case.outlines = overlay_url(layers, case.view, _PX_PER_OUTLINE_PX)
    else:
        if index >= 0:
            case.boxes["truth"] = labels.instances["box"][index].round(1).tolist()
        if place >= 0 and predictions.boxes is not None:
            case.boxes["prediction"] = predictions.boxes[place].round(1).tolist()
        subjects = [Box(int(x), int(y), int(x + w) + 1, int(y + h) + 1) for x, y, w, h in case.boxes.values()]
        case.view = _around(subjects, frame)
    if labels.rgb_file:
        photo = PIL.Image.fromarray(read_rgb(labels.rgb_file))
        case.photo = photo_url(photo.crop(case.view), _CASE_PX)
    return case


def _estimate(image: Image, mesh: MeshFile, camera_from_model: Floats) -> Mask:
    instance = replace(image.instances[0], model=mesh, camera_from_model=camera_from_model)
    return silhouettes(image.with_instances([instance]))[0]


def _around(subjects: list[Box], frame: Box) -> Box:
    return frame.square_around(reduce(or_, subjects, NOWHERE), _CONTEXT, _LEAST_CONTEXT)
