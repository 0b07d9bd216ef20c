"""`open_dataset`: the one place that decides whether a folder is read as a dump or as BOP."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ..core.errors import GroundtraceWarning
from ..core.poses import Unit
from ..jobs.journal import require_whole
from .bop.dataset import BopDataset, Source
from .bop.layout import find_dataset
from .dataset import Dataset
from .dump.dataset import DumpDataset, selectable, selected_scenes, selected_sensors
from .dump.reader import find_dump, open_dump
from .options import ReadOptions, Selection
from .splits import unknown_split_error


def open_dataset(
    path: str | PathLike[str],
    *,
    selection: Selection = Selection(),
    models: str | PathLike[str] | None = None,
    model_unit: Unit | None = None,
    pose_unit: Unit | None = None,
    lenient: bool = False,
) -> Dataset:
    """Opens a run, a dump, a pack or a BOP dataset as a sequence of images. No pixel is read yet.

    Args:
        path: The folder. A run opens as its dump, and a BOP dataset may be a root, a split or one scene.
        selection: Limits it to some scenes or sensors. Of a BOP dataset, the training splits are opened
            unless this names others. One that has no training split opens what it has.
        models: For BOP, the folder of models, if it is not the dataset's full-resolution set.
        model_unit: For BOP, the models' unit, if it is not the millimetre.
        pose_unit: For BOP, the unit of cam_t_m2c, if it is not the millimetre.
        lenient: Opens a damaged dataset too, for a look at it. Scenes that cannot be read are skipped, and
            masks are taken by their index even if they do not line up with the poses.

    Returns:
        A `Dataset`. Of a BOP dataset, it holds the scenes that have poses.

    Raises:
        InputError: If the folder is none of these, lacks what was selected, or is half changed.

    Example:
        >>> for image in groundtrace.open_dataset("run"):
        ...     print(image.name, image.rgb.shape, len(image.instances))
    """
    options = ReadOptions(selection=selection, models=models, model_unit=model_unit, pose_unit=pose_unit)
    dataset: Dataset = open_all_splits(path, options, lenient=lenient)
    if lenient:
        return dataset
    if not selection.splits:
        dataset = _training_part(dataset)
    len(dataset)  # a damaged scene is refused at once
    return dataset


def _training_part(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, BopDataset):
        return dataset
    roles = {stream.role for stream in dataset.streams}
    unknown = {stream.split for stream in dataset.streams if stream.role is None}
    if "train" not in roles:
        if unknown and len(roles) > 1:
            raise unknown_split_error(dataset.root, unknown)
        return dataset
    if unknown:
        error = unknown_split_error(dataset.root, unknown)
        warnings.warn(f"{error.where}: {error.cause}, so it is left out", GroundtraceWarning, stacklevel=3)
    return BopDataset(dataset.layout, [one for one in dataset.streams if one.role == "train"], dataset.source)


def require_known_splits(dataset: Dataset, selection: Selection) -> None:
    """Refuses a split whose name says nothing, unless it was selected or its own folder was opened."""
    if isinstance(dataset, BopDataset) and dataset.layout.scope == dataset.root and not selection.splits:
        unknown = {one.split for one in dataset.streams if one.role is None and one.folder != dataset.root}
        if unknown:
            raise unknown_split_error(dataset.root, unknown)


def open_all_splits(
    path: str | PathLike[str], options: ReadOptions = ReadOptions(), *, lenient: bool = False
) -> DumpDataset | BopDataset:
    """`open_dataset` for the tools, which work on held-out splits too."""
    path = Path(path)
    root = find_dump(path)
    if root is None:
        return _open_bop(path, options, lenient)
    dump = replace(open_dump(root), is_corrected=True)
    is_run = root != path.absolute()
    bop = None
    if lenient and is_run and any(path.glob("bop/*/*/scene_*.json")):
        bop = _open_bop(path / "bop", options, lenient)
    else:
        options.require_unset(root, "a dump", but=selectable(dump))
    scenes = selected_scenes(dump, options.selection.scenes, lenient)
    return DumpDataset(dump, selected_sensors(dump, scenes, options.selection.sensors), bop)


def _open_bop(path: Path, options: ReadOptions, lenient: bool) -> BopDataset:
    layout = find_dataset(path)
    if not lenient:
        require_whole(layout.root)
    return BopDataset(layout, layout.select(options.selection), Source.of(options, layout.root), lenient)
