"""Scoring poses as BOP's 6D localization task does: average recall, and ADD(-S)."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.mesh import Mesh, diameter
from ...core.messages import count, flag
from ...core.poses import Bools, Floats, Ints
from ...datasets.bop.models import MeshFile, Models
from ...datasets.dataset import Dataset
from ...datasets.image import DatasetModel, Image
from ...jobs.pool import Pool
from ...jobs.progress import Progress, ProgressCounter
from ...labelling.rasterizer import PosedMesh
from ...models.remesh import resampled
from ...models.symmetries import Symmetries
from . import pose_errors
from .error_kinds import WrongPose, classify_poses, error_table
from .evaluation import Evaluation, map_images
from .ground_truth import GroundTruth, LabelledImage, Table, Wanted
from .pose_errors import ScoredModel
from .predictions import Predictions

WANTED = Wanted(exact_boxes=False, by_obj_id=True)

_STEPS = np.arange(1, 11)
_VSD_THRESHOLDS = 0.05 * _STEPS
_MSSD_THRESHOLDS = 0.05 * _STEPS  # in diameters
_MSPD_THRESHOLDS: Floats = 5 / 640 * _STEPS  # in widths of the image
_ADD_THRESHOLD = 0.1  # in diameters
_RIGHT_MSSD = 0.1  # in diameters. A pose that is further off is listed as an error.
_FEWEST_VERTICES = 2000  # a mesh with fewer is CAD, whose vertices are no fair sample of its surface
_METRICS = ("ar_vsd", "ar_mssd", "ar_mspd", "add_s")


class _ModelSpec(NamedTuple):
    """Names a model cheaply enough to be sent with every task."""

    file: MeshFile
    diameter_m: float | None
    symmetries_m: str
    """As JSON, which can key a cache."""
    is_for_evaluation: bool


@lru_cache(maxsize=256)
def _scored_model(spec: _ModelSpec, mesh_m: Mesh) -> ScoredModel:
    is_sparse = not spec.is_for_evaluation and len(mesh_m.vertices) < _FEWEST_VERTICES
    points_m = resampled(mesh_m).vertices if is_sparse else mesh_m.vertices
    symmetries_m = Symmetries.from_bop(json.loads(spec.symmetries_m), spec.file.path, "the model")
    return ScoredModel(mesh_m, spec.diameter_m or diameter(mesh_m), symmetries_m, points_m)


def evaluation_models(dataset: Dataset, *, as_chosen: bool) -> dict[int, DatasetModel]:
    """BOP measures errors on `models_eval`. That is passed over if the user has chosen the models."""
    models = dict(dataset.models)
    folder = Models(dataset.root / "models_eval")
    if dataset.dump or as_chosen:
        return models
    for obj_id in models.keys() & folder.files.keys():
        info = folder.info.get(obj_id, models[obj_id].info)
        models[obj_id] = replace(models[obj_id], file=folder.files[obj_id], info=info)
    return models


def _spec_of(model: DatasetModel) -> _ModelSpec:
    if model.file is None:
        cause = f"there is no mesh for object {model.obj_id}, and pose errors are measured on it"
        raise InputError(model.info_file.parent, cause, "Add it, or name the folder with " + flag("models"))
    diameter_m = model.info.get("diameter", 0) * model.info_metres_per_unit
    file = MeshFile(model.file, model.metres_per_unit)
    symmetries_m = json.dumps(model.symmetries_m.to_bop())
    return _ModelSpec(file, diameter_m or None, symmetries_m, model.file.parent.name == "models_eval")


class _ImageTask(NamedTuple):
    place: int
    image: LabelledImage
    target_counts: dict[int, int] | None
    """None where the dataset has no list, so that every instance counts that is visible enough."""
    estimates: Ints
    """Their places among all predictions, the most confident first."""
    scores: Floats
    obj_ids: Ints
    poses: Floats


class _Outcomes(NamedTuple):
    instances: Table
    recalls: Floats
    """A column for each of `_METRICS`. VSD's is NaN in an image without depth."""
    errors: Table

    @staticmethod
    def joined(parts: Sequence["_Outcomes"]) -> "_Outcomes":
        return _Outcomes(*map(np.concatenate, zip(*parts, strict=True)))


def _tasks(predictions: Predictions, truth: GroundTruth, places: list[int]) -> Iterator[_ImageTask]:
    assert predictions.poses is not None
    by_image = predictions.by_image(len(truth.images))
    for place in places:
        image = truth.images[place]
        own = by_image[place]
        counts = truth.targets.get((image.scene_id, image.image_id))
        columns = predictions.scores[own], predictions.class_ids[own], predictions.poses[own]
        yield _ImageTask(place, image, counts, own, *columns)


def score_poses(
    predictions: Predictions,
    truth: GroundTruth,
    places: list[int],
    models: dict[int, DatasetModel],
    delta_m: float,
    pool: Pool,
    progress: Progress,
) -> Evaluation:
    """Scores the images at these places."""
    specs = {obj_id: _spec_of(models[obj_id]) for obj_id in np.unique(predictions.class_ids).tolist()}
    work = partial(_score_images, specs, delta_m)
    parts = map_images(
        work, _tasks(predictions, truth, places), pool, ProgressCounter(progress, "Scoring", len(places))
    )
    instances, recalls, errors = _Outcomes.joined(list(parts))

    notes = []
    names = list(_METRICS)
    without_depth = np.unique(instances["image"][np.isnan(recalls[:, 0])])
    if len(without_depth):
        notes.append(
            f"VSD is absent, and with it BOP's AR: {count(len(without_depth), 'image')} without depth"
        )
        recalls = recalls[:, 1:]
        names = names[1:]
    averages = recalls[:, :-1].mean(axis=1)

    def figures(is_member: Bools) -> dict[str, float]:
        means = dict(zip(names, recalls[is_member].mean(axis=0).tolist(), strict=True))
        return means if len(without_depth) else {"ar": float(averages[is_member].mean())} | means

    class_ids = np.unique(instances["class_id"]).tolist()
    by_class = {class_id: figures(instances["class_id"] == class_id) for class_id in class_ids}
    metrics = figures(np.ones(len(instances), dtype=bool)) if class_ids else {}
    return Evaluation(metrics, by_class, instances, averages, errors, notes=notes)


def _score_images(specs: dict[int, _ModelSpec], delta_m: float, tasks: Sequence[_ImageTask]) -> _Outcomes:
    obj_ids = {obj_id for task in tasks for obj_id in task.obj_ids.tolist()}
    models = {obj_id: _scored_model(specs[obj_id], specs[obj_id].file.load_m()) for obj_id in obj_ids}
    return _Outcomes.joined([_score_image(task, models, delta_m) for task in tasks])


class _ClassInImage(NamedTuple):
    """The targets of one model, and the estimates that count for them."""

    model: ScoredModel
    rows: Ints
    """In the image's table of instances."""
    estimates: Ints
    """Among the image's."""


def _score_image(task: _ImageTask, models: dict[int, ScoredModel], delta_m: float) -> _Outcomes:
    labels = task.image.labels(WANTED)
    image = labels.image
    assert image
    table = labels.instances
    table["image"] = task.place
    truths = labels.poses()
    is_target = _targets(table, task.target_counts, task.image.caption)
    groups = list(_classes_in_image(task, table["class_id"], is_target, models))

    recalls = np.zeros((len(table), len(_METRICS)))
    is_unfound = is_target.copy()
    is_counted = np.zeros(len(task.poses), dtype=bool)
    is_right = is_counted.copy()
    for model, rows, estimates in groups:
        recalls[rows, 1:], right = _point_recalls(model, task.poses[estimates], truths[rows], image.camera)
        is_unfound[rows] = right < 0
        is_counted[estimates] = True
        is_right[estimates[right[right >= 0]]] = True
    if image.depth is None:
        recalls[:, 0] = np.nan
    elif groups := list(_overlapping(groups, task.poses, truths)):
        for rows, vsd in _vsd_errors(groups, task.poses, truths, image, delta_m):
            recalls[rows, 0] = _recalls(vsd, _VSD_THRESHOLDS)

    wrong_poses = []
    for k in np.flatnonzero(~is_right) if is_unfound.any() else ():
        obj_id = task.obj_ids[k]
        wrong_poses.append(
            WrongPose(task.estimates[k], task.scores[k], obj_id, models[obj_id], task.poses[k], is_counted[k])
        )
    errors = error_table(classify_poses(wrong_poses, task.place, table, truths, is_unfound))
    return _Outcomes(table[is_target], recalls[is_target], errors)


def _classes_in_image(
    task: _ImageTask, class_ids: Ints, is_target: Bools, models: dict[int, ScoredModel]
) -> Iterator[_ClassInImage]:
    """Those that have both targets and estimates."""
    for obj_id in np.intersect1d(class_ids[is_target], task.obj_ids).tolist():
        rows = np.flatnonzero(is_target & (class_ids == obj_id))
        most_confident = np.flatnonzero(task.obj_ids == obj_id)[: len(rows)]
        yield _ClassInImage(models[obj_id], rows, most_confident)


def _point_recalls(
    model: ScoredModel, estimates: Floats, truths: Floats, camera: Camera
) -> tuple[Floats, Ints]:
    """For each ground truth: its recalls by MSSD, MSPD and ADD(-S), and the estimate that is right, or -1."""
    mssd_thresholds_m = _MSSD_THRESHOLDS * model.diameter_m
    mspd_thresholds_px = _MSPD_THRESHOLDS * float(camera.width)
    add_thresholds_m = np.array([_ADD_THRESHOLD * model.diameter_m])
    mssd_m = pose_errors.mssd_m(model, estimates, truths, mssd_thresholds_m[-1])
    mspd_px = pose_errors.mspd_px(model, estimates, truths, mspd_thresholds_px[-1], camera)
    add_m = pose_errors.add_m(model, estimates, truths, add_thresholds_m[-1])
    recalls = [
        _recalls(mssd_m[None], mssd_thresholds_m),
        _recalls(mspd_px[None], mspd_thresholds_px),
        _recalls(add_m[None], add_thresholds_m),
    ]
    (right,) = _match(mssd_m[None], np.array([_RIGHT_MSSD * model.diameter_m]))
    return np.transpose(recalls), right


def _targets(table: Table, counts: dict[int, int] | None, caption: str) -> Bools:
    """A list says how many instances of a model count. Those are the most visible ones."""
    if counts is None:
        return ~table["is_ignored"] & (table["class_id"] >= 0)
    is_target = np.zeros(len(table), dtype=bool)
    by_visibility = np.argsort(-table["visib_fract"], kind="stable")
    for obj_id, number in counts.items():
        rows = by_visibility[table["class_id"][by_visibility] == obj_id]
        if len(rows) < number:
            cause = f"the list of targets asks for {number} of object {obj_id}, and it has {len(rows)}"
            raise InputError(caption, cause, "Restore the list, or the image's poses")
        is_target[rows[:number]] = True
    return is_target


def _overlapping(groups: list[_ClassInImage], estimates: Floats, truths: Floats) -> Iterator[_ClassInImage]:
    """Without the estimates and the targets that are not worth rendering."""
    for model, rows, places in groups:
        overlaps = pose_errors.may_overlap(model, estimates[places], truths[rows])
        if overlaps.any():
            yield _ClassInImage(model, rows[overlaps.any(axis=0)], places[overlaps.any(axis=1)])


def _vsd_errors(
    groups: list[_ClassInImage], estimates: Floats, truths: Floats, image: Image, delta_m: float
) -> Iterator[tuple[Ints, Floats]]:
    assert image.depth_m is not None
    posed = []
    for group in groups:
        posed += [PosedMesh(group.model.mesh_m, pose) for pose in estimates[group.estimates]]
        posed += [PosedMesh(group.model.mesh_m, pose) for pose in truths[group.rows]]
    rendered = iter(pose_errors.render_poses(posed, image.camera, image.depth_m, delta_m))
    for group in groups:
        estimated = [next(rendered) for _ in group.estimates]
        true = [next(rendered) for _ in group.rows]
        yield group.rows, pose_errors.vsd(estimated, true, group.model.diameter_m)


def _match(errors: Floats, thresholds: Floats) -> Ints:
    """Each estimate in turn takes the free ground truth with the least error, if that is under the threshold.

    Args:
        errors: (K, E, G), with the most confident estimate first.
        thresholds: (K,), one for each matrix.

    Returns:
        (K, G): the estimate that each ground truth was given to, or -1.
    """
    cases = np.arange(len(errors))
    matched = np.full((len(errors), errors.shape[2]), -1)
    for estimate in range(errors.shape[1]):
        free = np.where(matched < 0, errors[:, estimate], np.inf)
        best = free.argmin(axis=1)
        is_correct = free[cases, best] < thresholds
        matched[cases[is_correct], best[is_correct]] = estimate
    return matched


def _recalls(errors: Floats, thresholds: Floats) -> Floats:
    """For each ground truth: the share of all pairs of a matrix and a threshold in which it is found."""
    matched = _match(np.repeat(errors, len(thresholds), axis=0), np.tile(thresholds, len(errors)))
    return (matched >= 0).mean(axis=0)
