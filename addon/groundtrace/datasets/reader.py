"""`open_dataset`: the one place that decides whether a folder is read as a dump or as BOP."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ..core.errors import GroundtraceWarning, InputError
from ..core.messages import count, flag
from ..core.poses import Unit
from ..jobs.journal import require_whole
from .bop.dataset import BopDataset, Source
from .bop.layout import find_dataset
from .dataset import Dataset, DatasetScene
from .dump.dataset import DumpDataset, selectable, selected_scenes, selected_sensors
from .dump.reader import find_dump, open_dump
from .joined import JoinedDataset
from .options import ReadOptions, Selection
from .splits import HELD_OUT, RENDERED_SPLIT, split_role, unknown_split_error
from .twins import leaks

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


def open_dataset(
    path: Paths,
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
            A list of folders is joined: classes are matched by name and mesh, and keep the first one's ids.
        selection: Limits it to some scenes or sensors. Of a BOP dataset, the training splits are opened
            unless this names others, without the twins of held-out scenes. One that has no training split
            opens what it has.
        models: For BOP, the folder of models, if it is not the dataset's full-resolution set.
        model_unit: For BOP, the models' unit, if it is not the millimetre.
        pose_unit: For BOP, the unit of cam_t_m2c, if it is not the millimetre.
        lenient: Opens all splits of one dataset, even if it is damaged, for a look at it. Scenes that cannot
            be read are skipped, and masks are taken by their index even if they do not match the poses.

    Returns:
        A `Dataset`. Of a BOP dataset, it holds the scenes that have poses.

    Raises:
        InputError: If the folder is none of these, lacks what was selected, or is half changed.

    Example:
        >>> for image in groundtrace.open_dataset("run"):
        ...     print(image.name, image.rgb.shape, len(image.instances))
    """
    options = ReadOptions(selection=selection, models=models, model_unit=model_unit, pose_unit=pose_unit)
    paths = as_paths(path)
    if lenient:
        if len(paths) > 1:
            raise InputError("lenient", "damaged datasets cannot be joined", "Open them one by one")
        damaged: Dataset = open_all_splits(paths[0], options, lenient=True)
        return damaged.with_scenes(filter(_is_readable, damaged.scenes))
    dataset = open_sources(paths, options)
    if not selection.splits:
        dataset = _training_part(dataset)
    len(dataset)  # a damaged scene is refused at once
    for note in dataset.class_notes if isinstance(dataset, JoinedDataset) else ():
        warnings.warn(note, GroundtraceWarning, stacklevel=2)
    return dataset


def _is_readable(scene: DatasetScene) -> bool:
    """Whether the records of all its images can be read. It looks at no pixel."""
    try:
        list(scene)
    except InputError:
        return False
    return True


def as_paths(paths: Paths) -> list[Path]:
    found = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
    if not found:
        raise InputError("the list of datasets", "it is empty", "Give at least one folder")
    resolved = [path.resolve() for path in found]
    for path in found:
        if resolved.count(path.resolve()) > 1:
            raise InputError(path, "it is given twice", "Give each folder once")
    return found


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


def open_sources(paths: Sequence[Path], options: ReadOptions) -> Dataset:
    """All splits of one or more folders. The options for BOP apply to those folders that are BOP."""
    if len(paths) == 1:
        return open_all_splits(paths[0], options)
    bop_paths = [path for path in paths if not find_dump(path)]
    selection = options.selection
    splits_of = {path: {stream.split.lower() for stream in find_dataset(path).streams} for path in bop_paths}
    missing = [
        name for name in selection.splits if not any(name.lower() in one for one in splits_of.values())
    ]
    sources = []
    for path in paths:
        if path in bop_paths:  # it need not have a split that another has, but it must have one
            splits = [name for name in selection.splits if name.lower() in splits_of[path] or name in missing]
            own = replace(options, selection=replace(selection, splits=splits or selection.splits))
        else:
            own = ReadOptions(selection=replace(selection, splits=())) if bop_paths else options
        sources.append(open_all_splits(path, own))
    return JoinedDataset(sources)


def _splits_of(source: Dataset) -> set[str]:
    return {stream.split for stream in source.streams} if isinstance(source, BopDataset) else {RENDERED_SPLIT}


def _unknown_splits(source: Dataset) -> set[str]:
    """The splits whose names say nothing. Whoever opens such a folder itself means to train on it."""
    if not isinstance(source, BopDataset) or source.layout.scope != source.root:
        return set()
    return {stream.split for stream in source.streams if stream.role is None and stream.folder != source.root}


def require_known_splits(dataset: Dataset) -> None:
    for source in dataset.sources:
        if unknown := _unknown_splits(source):
            raise unknown_split_error(source.root, unknown)


def _training_part(dataset: Dataset) -> Dataset:
    trained = []
    is_any_held_out = False
    for source in dataset.sources:
        held_out = {name for name in _splits_of(source) if split_role(name) in HELD_OUT}
        is_any_held_out |= bool(held_out)
        trained.append(_splits_of(source) - held_out - _unknown_splits(source))
    if not any(trained):
        if is_any_held_out:
            require_known_splits(dataset)
        return dataset
    for source, splits in zip(dataset.sources, trained, strict=True):
        if unknown := _unknown_splits(source):
            _warn(f"{unknown_split_error(source.root, unknown)} It is left out.")
        elif not splits:
            _warn(f"{source.root} has only held-out splits, so it is left out. See " + flag("splits"))
    if isinstance(dataset, BopDataset):
        streams = [stream for stream in dataset.streams if stream.split in trained[0]]
        if is_any_held_out:  # whose damage is no reason to refuse the rest
            readable = BopDataset(dataset.layout, dataset.streams, dataset.source, lenient=True)
            leaked_names = {scene.name for scene in _leaked_scenes(readable, trained)}
            streams = [stream for stream in streams if stream.scene_name not in leaked_names]
        return BopDataset(dataset.layout, streams, dataset.source)
    if isinstance(dataset, JoinedDataset):
        leaked = _leaked_scenes(dataset, trained)
        scenes = [scene for scene in dataset.scenes if scene.split in trained[scene.source]]
        return dataset.with_scenes([scene for scene in scenes if scene not in leaked])
    return dataset


def _leaked_scenes(dataset: Dataset, trained: list[set[str]]) -> set[DatasetScene]:
    """The training scenes that are twins of held-out ones. `trained` has each source's training splits."""
    training = {scene for scene in dataset.scenes if scene.split in trained[scene.source]}
    leaked = training.intersection(scene for scene, _ in leaks(dataset.scenes))
    if leaked and leaked == training:
        remedy = "Hold out other scenes, or name the splits to train on with " + flag("splits")
        raise InputError(dataset.root, "each of its training scenes is a twin of a held-out one", remedy)
    if leaked:
        scenes = f"{count(len(leaked), 'training scene')}, such as {min(scene.name for scene in leaked)}"
        _warn(f"Left out as twins of held-out scenes: {scenes}", stacklevel=5)
    return leaked


def _warn(text: str, stacklevel: int = 4) -> None:
    warnings.warn(str(text), GroundtraceWarning, stacklevel=stacklevel)


def is_bop_of_run(root: Path) -> bool:
    """Whether a BOP dataset is the one that a run keeps beside its dump."""
    return root.name == "bop" and find_dump(root.parent) is not None
