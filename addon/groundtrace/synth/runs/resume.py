"""Taking a run's folder: a new one, or one that holds the same capture and is continued."""

import math
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.messages import flag
from ...datasets.dump.reader import open_dump
from ...datasets.dump.records import CAPTURE, Capture
from ...datasets.dump.writer import write_capture
from ...io.files import (
    content_sha256,
    exclusive,
    file_sha256,
    read_json,
    remove,
    require_new_folder,
    set_aside,
    write_json,
)
from ...io.mesh.model_files import linked_files, read_model
from ...io.typed_records import convert
from ...version import __version__
from ..recipe.configuration import decoded
from ..recipe.loader import built_in_names, find_recipe
from ..recipe.model_setup import MeshOf, mesh_reader, set_shift
from ..recipe.plan import Plan
from .render_job import RenderJob, RunFolder

_DIFFERENCES_SHOWN = 5
_SEED_LIMIT = 2**40
"""Among a thousand runs, two share a random seed less than once in a million times."""
_MODEL_RECORD = "models.json"
_ROUNDING = 1e-11
"""A focal length or a diameter is computed, and its last digits differ between processors."""
_SAME_SURFACE = 0.02
"""As a share of a model's size or area. Two tessellations of one surface differ by less."""

DEFAULT_RECIPE = "general"
DEFAULT_PARENT = Path("runs")


class _ModelRecord(msgspec.Struct):
    """What is known of a run's models beyond its configuration, whose hash the first release has fixed."""

    linked_sha256: list[str]
    """For each model, the hash of all its buffers, material files and textures."""


def claim(run: RunFolder, plan: Plan, blender: Path | None = None) -> Plan:
    """Takes a new folder for the plan, or checks that the run in it was made from the same.

    Returns:
        The plan with the run's seed and its models' origins. If it names no seed, the first shard to get here
        samples one for all.

    Raises:
        InputError: The folder holds anything else.
    """
    claimed = run.work / "run.json"
    linked = [[file_sha256(file) for file in linked_files(Path(model.path))] for model in plan.models]
    models = _ModelRecord([content_sha256(hashes) for hashes in linked])
    if not claimed.exists() and not _has_dump(run):
        # Another shard may have started between these two looks.
        of_a_shard = ["dump", "bop", run.devices.name] if claimed.exists() else []
        require_new_folder(run.root, ours=[run.work.name, *of_a_shard])
    with exclusive(run.work / "capture.lock", run.root, wait=True):
        if _has_dump(run):
            capture = open_dump(run.dump.root).capture
            plan = _with_stored_origins(_with_stored_seed(plan, capture.config), capture.config)
            _require_same(capture.config, plan.capture().config, run)
            _require_same_linked_files(models, plan, run)
            run.dump.require_intact_capture()
            if capture.generator.get("groundtrace") != __version__:
                _require_same_surfaces(capture, plan, run, mesh_reader(blender))
            if capture.scenes < plan.recipe.scenes:
                write_capture(run.dump.root, msgspec.structs.replace(capture, scenes=plan.recipe.scenes))
        elif claimed.exists():
            config = read_json(claimed)
            plan = _with_stored_origins(_with_stored_seed(plan, config), config)
            _require_same(config, plan.capture().config, run)
        else:
            plan = plan if plan.has_seed else plan.with_seed(random_seed())
            write_json(claimed, plan.capture().config)
        write_json(run.work / _MODEL_RECORD, msgspec.to_builtins(models))
    return plan


def random_seed() -> int:
    return secrets.randbelow(_SEED_LIMIT)


def _with_stored_seed(plan: Plan, config: dict[str, Any]) -> Plan:
    seed = config.get("seed")  # None in a dump that no recipe made
    return plan if plan.has_seed or seed is None else plan.with_seed(seed)


def _with_stored_origins(plan: Plan, config: dict[str, Any]) -> Plan:
    """Another release may cut a model into other triangles, and so find its centre a little elsewhere."""
    models = list(map(copy, plan.models))
    for model, stored in zip(models, config.get("spawn", {}).get("models", ()), strict=False):
        shift_m = np.array(stored.get("shift_m", model.shift_m))
        change_m = np.linalg.norm(shift_m - model.shift_m)
        if any(model.shift_m) and 0 < change_m < _SAME_SURFACE * model.diameter_m:
            set_shift(model, shift_m)
    return msgspec.structs.replace(plan, models=models)


def _require_same_surfaces(capture: Capture, plan: Plan, run: RunFolder, mesh_of: MeshOf) -> None:
    """Labels come from the dump's copy of a model, so new pictures must show the same surface."""
    sources = {model.obj_id: model for model in plan.models}
    for stored in capture.models:
        if stored.obj_id is None or stored.obj_id not in sources:
            continue
        old = read_model(run.dump.root / stored.file)
        new = mesh_of(sources[stored.obj_id])
        has_same_bounds = np.allclose(old.bounds, new.bounds, rtol=0, atol=_SAME_SURFACE * new.diagonal)
        if not (has_same_bounds and math.isclose(old.areas.sum(), new.areas.sum(), rel_tol=_SAME_SURFACE)):
            name = Path(sources[stored.obj_id].path).name
            cause = f"the release that began it read another surface from {name}, which its images show"
            raise InputError(run.root, cause, "Start a new run with " + flag("out"))


def release_if_empty(run: RunFolder) -> None:
    """A run that failed before its first frame leaves only its logs, so its folder can be used again."""
    if run.dump.frame_ids() or (run.work / "displaced").exists() or not (run.work / "run.json").exists():
        return
    for path in (
        run.dump.root,
        run.devices,
        run.recipe_note,
        run.work / _MODEL_RECORD,
        run.work / "run.json",
    ):
        remove(path)


def _has_dump(run: RunFolder) -> bool:
    return (run.dump.root / CAPTURE).exists()


def _model_record(run: RunFolder) -> _ModelRecord | None:
    path = run.work / _MODEL_RECORD
    return convert(read_json(path), _ModelRecord, path, "Delete it") if path.exists() else None


def _require_same(stored: dict[str, Any], wanted: dict[str, Any], run: RunFolder) -> None:
    _refuse_any(list(_differences(decoded(stored), decoded(wanted), "")), run)


def _require_same_linked_files(wanted: _ModelRecord, plan: Plan, run: RunFolder) -> None:
    stored = _model_record(run) or wanted
    hashes = zip(plan.models, stored.linked_sha256, wanted.linked_sha256, strict=False)
    changed = [model.name for model, old, new in hashes if old != new]
    _refuse_any([f"{name}: the files have changed" for name in changed], run)


def _refuse_any(differences: list[str], run: RunFolder) -> None:
    if not differences:
        return
    shown = differences[:_DIFFERENCES_SHOWN]
    if len(differences) > len(shown):
        shown.append(f"and {len(differences) - len(shown)} more")
    raise InputError(
        run.root,
        f"it holds another run, which is never overwritten ({'; '.join(shown)})",
        "Repeat that run's command, with the models that it had, to continue it. Or choose a new folder with "
        + flag("out")
        + ", and export the two runs together",
    )


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        if len(old) != len(new):
            yield f"{key} had {len(old)} entries, now {len(new)}"
        else:
            for index, pair in enumerate(zip(old, new, strict=True)):
                yield from _differences(*pair, f"{key}[{index}]")
    elif old != new and key.endswith("sha256"):
        yield f"{key}: the files have changed"
    elif old != new and not _differ_by_rounding(old, new):
        yield f"{key} was {old!r:.60}, now {new!r:.60}"


def _differ_by_rounding(old: Any, new: Any) -> bool:
    if not (isinstance(old, float) and isinstance(new, float)):
        return False
    return math.isclose(old, new, rel_tol=_ROUNDING, abs_tol=_ROUNDING)


def whole_frames(job: RenderJob, scene: int) -> tuple[int, list[str]]:
    """Counts the scene's frames that can stay, and moves the others out of the dump. Adds notes."""
    from ..scene.builder import is_of_this_version  # a new run's scheduler need not load it

    dump = job.run.dump
    folder = dump.root / "frames"
    displaced = job.run.work / "displaced"
    whole = []
    notes = []
    for name in job.frame_ids(scene):
        if not (folder / name).exists():
            continue
        if dump.is_whole(name):
            whole.append(name)
        else:
            kept = set_aside(folder / name, displaced)
            notes.append(
                f"{name} did not match its hashes and is rendered again; the old files are in {kept}"
            )
    if len(whole) < job.plan.frames_per_scene and not all(map(is_of_this_version, map(dump.frame, whole))):
        for name in whole:
            set_aside(folder / name, displaced)
        if (native := job.run.native / "train_pbr" / f"{scene:06d}").exists():
            set_aside(native, displaced)
        cause = f"scene {scene} was left unfinished by an earlier release, and is made again whole"
        return 0, [*notes, f"{cause}; its old frames are in {displaced}"]
    return len(whole), notes


def remember_recipe(run: RunFolder, plan: Plan) -> None:
    """Notes the recipe's file in the run. A built-in is noted by name, which outlives an installation."""
    source = Path(plan.source)
    is_built_in = source.stem in built_in_names() and find_recipe(source.stem) == source
    with exclusive(run.work / "capture.lock", run.root, wait=True):  # shards start side by side
        write_json(run.recipe_note, {"recipe": source.stem if is_built_in else str(source)})


def recipe_meant(out: str | PathLike[str] | None) -> str:
    """The recipe for a command that names none: that of the run in `out`, or else the default.

    Raises:
        InputError: If the run was made from a file that cannot be found.
    """
    if not out:
        return DEFAULT_RECIPE
    run = RunFolder(str(Path(out)))
    records = [run.recipe_note, run.dump.root / CAPTURE, run.work / "run.json"]
    if not any(path.exists() for path in records[1:]):
        return DEFAULT_RECIPE
    record = read_json(next(path for path in records if path.exists()))
    name = record.get("recipe") if isinstance(record, dict) else None
    if isinstance(name, str) and (
        name in built_in_names() or (Path(name).is_absolute() and Path(name).is_file())
    ):
        return name
    raise InputError(
        run.root,
        f"it holds a run of the recipe `{name}`, which is never overwritten, and that recipe was not found",
        "Name the recipe's file to continue the run, or choose a new folder",
    )


def default_folder(plan: Plan) -> Path:
    """The same command comes back to the same folder, and any other gets its own."""
    name = re.sub(r"[^\w-]+", "_", plan.recipe.name or "run")
    capture = plan.capture()
    config_sha256 = (
        capture.config_sha256 if plan.has_seed else content_sha256(capture.config | {"seed": None})
    )
    folder = DEFAULT_PARENT / f"{name}-{config_sha256[:8]}"
    if folder.exists():
        return folder
    # On another processor the same command can have another hash.
    for other in sorted(DEFAULT_PARENT.glob(f"{name}-{'[0-9a-f]' * 8}")):
        with suppress(InputError):
            if _has_same_config(RunFolder(str(other)), plan):
                return other
    return folder


def _has_same_config(run: RunFolder, plan: Plan) -> bool:
    """Whether the run's dump has the plan's configuration. A plan without a seed fits a random one, or 0."""
    stored = open_dump(run.dump.root).capture
    is_named_for_seed = run.root.name.endswith(stored.config_sha256[:8])
    if not plan.has_seed and not is_named_for_seed:
        plan = _with_stored_seed(plan, stored.config)
    plan = _with_stored_origins(plan, stored.config)
    return not any(_differences(decoded(stored.config), decoded(plan.capture().config), ""))
