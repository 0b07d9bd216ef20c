"""Taking a run's folder: a new one, or one that holds the same capture and is continued."""

import math
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import GroundtraceWarning, InputError
from ...core.messages import flag
from ...datasets.dump.reader import open_dump
from ...datasets.dump.records import CAPTURE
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
from ...io.mesh.model_files import linked_files
from ...io.records import convert
from ..recipe.assets import ModelLookup
from ..recipe.configuration import decoded
from ..recipe.loader import built_in_names, find_recipe
from ..recipe.plan import Overrides, Plan, make_plan
from .render_job import RenderJob, RunFolder

_DIFFERENCES_SHOWN = 5
_MODEL_RECORD = "models.json"
_ROUNDING = 1e-11
"""A focal length or a diameter is computed, and its last digits differ between processors."""

DEFAULT_RECIPE = "clutter"
DEFAULT_PARENT = Path("runs")
_FIRST_DEFAULT = "tabletop"


class _ModelRecord(msgspec.Struct):
    """What is known of a run's models beyond its configuration, whose hash the first release has fixed."""

    flat: bool
    """See `ModelLookup.flat`."""
    linked_sha256: list[str]
    """For each model, the hash of all its buffers, material files and textures."""


def claim(run: RunFolder, plan: Plan, lookup: ModelLookup) -> None:
    """Takes a new folder for the plan, or checks that the run in it was made from the same.

    Raises:
        InputError: The folder holds anything else.
    """
    wanted = plan.capture()
    claimed = run.work / "run.json"
    linked = [[file_sha256(file) for file in linked_files(Path(model.path))] for model in plan.models]
    models = _ModelRecord(lookup.flat, [content_sha256(hashes) for hashes in linked])
    if not claimed.exists() and not _has_dump(run):
        # Another shard may have started between these two looks.
        of_a_shard = ["dump", "bop", run.devices.name] if claimed.exists() else []
        require_new_folder(run.root, ours=[run.work.name, *of_a_shard])
    with exclusive(run.work / "capture.lock", run.root, wait=True):
        if _has_dump(run):
            capture = open_dump(run.dump.root).capture
            _require_same(capture.config, wanted.config, run)
            _require_same_linked_files(models, plan, run)
            run.dump.require_intact_capture()
            if capture.scenes < wanted.scenes:
                write_capture(run.dump.root, msgspec.structs.replace(capture, scenes=wanted.scenes))
        elif claimed.exists():
            _require_same(read_json(claimed), wanted.config, run)
        else:
            write_json(claimed, wanted.config)
        write_json(run.work / _MODEL_RECORD, msgspec.to_builtins(models))


def took_models_flat(run: RunFolder) -> bool:
    """Whether there is a run that the first release may have started. That release kept no model record."""
    record = _model_record(run)
    return _has_dump(run) and (record is None or record.flat)


def holds(run: RunFolder, plan: Plan) -> bool:
    """Whether the run's dump has the plan's configuration."""
    stored = open_dump(run.dump.root).capture.config
    return not any(_differences(decoded(stored), decoded(plan.capture().config), ""))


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
        "Repeat that run's command to continue it, or choose a new folder with " + flag("out"),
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


def whole_frames(order: RenderJob, scene: int) -> tuple[int, list[str]]:
    """Counts the scene's frames whose hashes hold, and moves the others out of the dump. Adds notes."""
    dump = order.run.dump
    count = 0
    notes = []
    for name in order.frame_ids(scene):
        if not (folder := dump.root / "frames" / name).exists():
            continue
        if dump.is_whole(name):
            count += 1
        else:
            kept = set_aside(folder, order.run.work / "displaced")
            notes.append(
                f"{name} did not match its hashes and is rendered again; the old files are in {kept}"
            )
    return count, notes


def bytes_per_image(plan: Plan) -> int:
    """The dump and the BOP dataset: float depth, the image twice, and two small masks an instance."""
    instances = sum(sum(group.count) / 2 for group in plan.groups)
    pixels = sum(camera.image.area for camera in plan.cameras) / len(plan.cameras)
    return int(8 * pixels + 12_000 * instances + 20_000)


def warn_if_too_large(run: RunFolder, plan: Plan, images: int) -> None:
    needed = images * bytes_per_image(plan)
    free = shutil.disk_usage(run.root).free
    if needed > free:
        warnings.warn(
            f"{images:,} more images need about {needed / 1e9:.3g} GB,"
            f" and the disk of {run.root} has {free / 1e9:.3g} GB free."
            " The run stops when it is full, and can be continued.",
            GroundtraceWarning,
            stacklevel=3,
        )


def remember_recipe(run: RunFolder, plan: Plan) -> None:
    """Notes the recipe's file in the run. A built-in is noted by name, which outlives an installation."""
    source = Path(plan.source)
    is_built_in = source.stem in built_in_names() and find_recipe(source.stem) == source
    with exclusive(run.work / "capture.lock", run.root, wait=True):  # shards start side by side
        write_json(run.recipe_note, {"recipe": source.stem if is_built_in else str(source)})


def _recipe_of(run: RunFolder) -> str:
    """The recipe of the run in this folder, or the default if there is no run.

    Raises:
        InputError: If the run was made from a file that cannot be found.
    """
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
    folder = DEFAULT_PARENT / f"{name}-{plan.capture().config_sha256[:8]}"
    if folder.exists():
        return folder
    # On another processor the same command can have another hash.
    for other in sorted(DEFAULT_PARENT.glob(f"{name}-{'[0-9a-f]' * 8}")):
        with suppress(InputError):
            if holds(RunFolder(str(other)), plan):
                return other
    return folder


def recipe_meant(out: str | PathLike[str] | None, overrides: Overrides) -> str:
    """The recipe for a command that names none."""
    if out:
        return _recipe_of(RunFolder(str(Path(out))))
    # The first release's default was another, and this very command may have started a run with it.
    if any(DEFAULT_PARENT.glob(f"{_FIRST_DEFAULT}-*")):
        with suppress(InputError):
            plan = make_plan(_FIRST_DEFAULT, overrides, ModelLookup(flat=True))
            run = RunFolder(str(default_folder(plan)))
            if run.root.exists() and not run.recipe_note.exists():
                return _FIRST_DEFAULT
    return DEFAULT_RECIPE
