"""`models`: says what a folder of models is like, and prepares it as a BOP models folder."""

import re
import tempfile
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from ..core.errors import InputError
from ..core.mesh import Mesh, diameter, has_far_origin
from ..core.messages import flag
from ..core.options import Options, option
from ..core.poses import METRES_PER, Unit, pose, transform
from ..datasets.bop.models import INFO_NAME, Models, info_entry
from ..io.files import rename, require_new_folder, write_json
from ..io.mesh.model_files import read_mesh, unit_of, write_ply
from ..io.mesh.search import ModelFile, find_model_files
from ..jobs.pool import Workers, open_pool
from ..jobs.progress import Progress, ProgressCounter, silent
from ..models.symmetries import DEFAULT_TOLERANCE, TOLERANCE_RANGE, Symmetries, false_symmetries

# A search takes as long as labelling this many images, which is what a pool's size is chosen by.
_IMAGES_LIKE_ONE_MODEL = 8
_TURNS_PER_AXIS = 12
_POINTS_FOR_DEVIATION = 5_000


@dataclass(frozen=True, kw_only=True)
class ModelsOptions(Options):
    """How `survey_models` reads, judges and prepares models.

    Args:
        units: The unit of the files whose format has none.
        tolerance: How far a symmetry may move the surface, as a share of the diameter.
        texture: Whether a symmetry must keep the colours too.
        symmetries: Whether to search for symmetries.
        out: A new folder to write the models to, as BOP lays them out.
        keep_origin: Whether the written models stay where they are, rather than being centred.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> groundtrace.ModelsOptions(units="mm", out="models")
    """

    units: Unit | None = option(None, "the unit of the files whose format has none, such as STL and OBJ")
    tolerance: float = option(
        DEFAULT_TOLERANCE,
        "how far a symmetry may move the surface, as a share of the diameter",
        metavar="SHARE",
        at_least=TOLERANCE_RANGE[0],
        at_most=TOLERANCE_RANGE[1],
    )
    texture: bool = option(False, "count only the symmetries that keep the colours too")
    symmetries: bool = option(True, "search for symmetries")
    out: str | PathLike[str] | None = option(
        None, "write a BOP models folder: in millimetres, centred, with symmetries", metavar="DIR"
    )
    keep_origin: bool = option(False, "leave the written models' origins where they are")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_origin and self.out is None:
            raise InputError(flag("keep-origin"), "nothing is written", "Give " + flag("out") + " too")


class DeclaredSymmetry(Struct):
    name: str
    """Its place in models_info.json."""
    deviation: float
    """Within which share of the diameter 95 % of the moved surface lies."""
    holds: bool
    """At the tolerance that was asked for."""


class ModelFacts(Struct, kw_only=True):
    """One model. Lengths and symmetries are in the file's own frame and unit."""

    file: str
    name: str
    obj_id: int
    units: Unit | None
    """None if neither the format nor the caller names one."""
    triangles: int
    size: list[float]
    diameter: float
    centre: list[float]
    """Of the bounding box."""
    far_origin: bool
    watertight: bool
    symmetries_discrete: list[list[float]]
    symmetries_continuous: list[dict[str, list[float]]]
    declared_symmetries: list[DeclaredSymmetry]
    false_symmetries: list[str]
    """The declared ones that `check` would report."""


@dataclass
class ModelSurvey:
    models: list[ModelFacts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _ModelTask:
    file: ModelFile
    obj_id: int
    units: Unit | None
    declared: Symmetries
    options: ModelsOptions
    staging: Path | None = None


@dataclass(frozen=True)
class _ModelOutcome:
    facts: ModelFacts
    info: dict[str, Any]
    """Its entry in the written models_info.json."""
    notes: list[str]


def survey_models(
    path: str | PathLike[str],
    *,
    options: ModelsOptions = ModelsOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> ModelSurvey:
    """Measures each model at or below `path`, finds its symmetries, and tests those declared for it.

    Args:
        path: A mesh or STEP file, a folder of them, or a BOP dataset. It is never changed.
        options: With `out`, the models are also written to that new folder, whole or not at all.
        workers: How many processes to use.
        progress: Called with a stage's name, the number done and the total.

    Returns:
        The facts of each model, and notes on the files that were skipped.

    Raises:
        InputError: There is no model, one cannot be read, or `out` exists or needs a unit that is not known.

    Example:
        >>> for model in groundtrace.survey_models("cad").models:
        ...     print(model.name, model.diameter, len(model.symmetries_discrete))
    """
    if not Path(path).exists():
        raise InputError(path, "there is no such file or folder", "Give a model, or a folder of models")
    search = find_model_files(Path(path))
    survey = ModelSurvey(notes=[f"{file.path} was skipped: {file.reason}" for file in search.skipped])
    tasks = _tasks(search.found, options)
    if options.out is None:
        _survey_each(tasks, survey, workers, progress)
        return survey

    out = Path(options.out).absolute()
    require_new_folder(out)
    for task in tasks:
        if task.units is None:
            remedy = "Name it with " + flag("units") + f", as one of {', '.join(METRES_PER)}"
            raise InputError(task.file.path, "its unit is not known", remedy)
    # An empty folder may be a mount point, which nothing can be renamed onto or into from outside.
    home = out if out.exists() else out.parent
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".models-", dir=home) as scratch:
        staging = Path(scratch, "models")
        info = _survey_each([replace(task, staging=staging) for task in tasks], survey, workers, progress)
        write_json(staging / INFO_NAME, info)
        if home == out:
            for file in sorted(staging.iterdir(), key=lambda file: file.name == INFO_NAME):
                rename(file, out / file.name)
        else:
            rename(staging, out)
    return survey


def _tasks(files: list[ModelFile], options: ModelsOptions) -> list[_ModelTask]:
    """BOP's models keep their ids, unless two have the same. Any others are numbered in order."""
    bop_ids = [_bop_id(file.path) for file in files]
    keep_ids = None not in bop_ids and len(set(bop_ids)) == len(files)
    folders = {file.path.parent: Models(file.path.parent) for file in files}
    tasks = []
    for number, (file, bop_id) in enumerate(zip(files, bop_ids, strict=True), 1):
        entry: dict[str, Any] = {}
        units = unit_of(file.path) or options.units
        if bop_id is not None:
            entry = folders[file.path.parent].info.get(bop_id, {})
            units = units or "mm"
        declared = Symmetries.from_bop(entry, file.path.with_name(INFO_NAME), file.path.name)
        named = replace(file, name=str(entry.get("name", file.name)))
        obj_id = bop_id if keep_ids and bop_id is not None else number
        tasks.append(_ModelTask(named, obj_id, units, declared, options))
    return tasks


def _bop_id(path: Path) -> int | None:
    match = re.fullmatch(r"obj_(\d+)", path.stem, re.IGNORECASE)
    return int(match[1]) if match else None


def _survey_each(
    tasks: list[_ModelTask], survey: ModelSurvey, workers: Workers, progress: Progress
) -> dict[str, Any]:
    """Fills `survey`, and returns the content of models_info.json."""
    info = {}
    counter = ProgressCounter(progress, "Measuring models", len(tasks))
    if isinstance(workers, int):
        workers = min(workers, len(tasks))
    with open_pool(workers, len(tasks) * _IMAGES_LIKE_ONE_MODEL) as pool:
        for outcome in pool.map(_survey_one, tasks):
            survey.models.append(outcome.facts)
            survey.notes += outcome.notes
            info[str(outcome.facts.obj_id)] = outcome.info
            counter.step()
    return info


def _survey_one(task: _ModelTask) -> _ModelOutcome:
    path = task.file.path
    options = task.options
    mesh = read_mesh(path, appearance=options.texture or bool(task.staging)).without_loose_vertices()
    if not mesh.areas.any():
        raise InputError(path, "its faces have no area", "Give a surface mesh")
    notes = []
    if options.texture and not mesh.has_color:
        notes.append(f"no colours were read from {path}, so only its shape was compared")
    if options.units and task.units != options.units:
        notes.append(f"{path} is read in {task.units}, which its format fixes")
    found = Symmetries()
    if options.symmetries:
        from ..models.symmetry_search import find_symmetries  # loads scipy, which the Blender extension lacks

        found = find_symmetries(mesh, options.tolerance, texture=options.texture)
    faults = list(false_symmetries(mesh, task.declared))
    facts = ModelFacts(
        file=str(path),
        name=task.file.name,
        obj_id=task.obj_id,
        units=task.units,
        triangles=len(mesh.faces),
        size=np.ptp(mesh.bounds, axis=0).tolist(),
        diameter=diameter(mesh),
        centre=mesh.centre.tolist(),
        far_origin=has_far_origin(mesh.bounds),
        watertight=mesh.welded().is_closed,
        symmetries_discrete=found.to_bop().get("symmetries_discrete", []),
        symmetries_continuous=found.to_bop().get("symmetries_continuous", []),
        declared_symmetries=_test_declared(mesh, task.declared, options),
        false_symmetries=faults,
    )
    info = {}
    if task.staging:
        # Published symmetries overlook features on purpose, and results are compared by them.
        info = _write_model(
            mesh, task.declared if task.declared and not faults else found, task, task.staging
        )
    return _ModelOutcome(facts, info, notes)


def _test_declared(mesh: Mesh, declared: Symmetries, options: ModelsOptions) -> list[DeclaredSymmetry]:
    if not declared or not options.symmetries:
        return []
    from ..models.surface_distance import SampledSurface

    surface = SampledSurface(mesh, texture=options.texture)
    tested = []
    for name, motions in declared.in_frame(np.linalg.inv(surface.model_from_unit)).named_motions(
        _TURNS_PER_AXIS
    ):
        deviation = max(surface.deviation(motion, _POINTS_FOR_DEVIATION) for motion in motions)
        holds = all(surface.is_symmetry(motion, options.tolerance) for motion in motions)
        tested.append(DeclaredSymmetry(name, round(deviation, 4), holds))
    return tested


def _write_model(mesh: Mesh, symmetries: Symmetries, task: _ModelTask, folder: Path) -> dict[str, Any]:
    assert task.units is not None
    to_mm = METRES_PER[task.units] * 1000
    shift_mm = np.zeros(3) if task.options.keep_origin else -mesh.centre * to_mm
    model_from_file = pose(np.eye(3) * to_mm, shift_mm)
    prepared = replace(mesh, vertices=transform(model_from_file, mesh.vertices))
    write_ply(folder / f"obj_{task.obj_id:06d}.ply", prepared, as_text=True)
    return {
        **info_entry(prepared),
        **symmetries.in_frame(model_from_file).to_bop(),
        "name": task.file.name,
        "source_file": task.file.path.name,
        "model_from_file": (model_from_file.ravel() + 0.0).tolist(),
    }
