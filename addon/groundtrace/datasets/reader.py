"""`open_dataset`: the one place that decides whether a folder is read as a dump or as BOP."""

from os import PathLike
from pathlib import Path

from ..core.poses import Unit
from ..jobs.journal import require_whole
from .bop.dataset import BopDataset, Source
from .bop.layout import find_dataset
from .dataset import Dataset
from .dump.dataset import DumpDataset, selectable, selected_scenes, selected_sensors
from .dump.reader import find_dump, open_dump
from .options import ReadOptions, Selection


def open_dataset(
    path: str | PathLike[str],
    *,
    selection: Selection = Selection(),
    models: str | PathLike[str] | None = None,
    model_unit: Unit | None = None,
    pose_unit: Unit | None = None,
) -> Dataset:
    """Opens a run, a dump, a pack or a BOP dataset as a sequence of images. No pixel is read yet.

    Args:
        path: The folder. A run opens as its dump, and a BOP dataset may be a root, a split or one scene.
        selection: Limits it to some scenes or sensors, and a BOP dataset also to some splits.
        models: For BOP, the folder of models, if it is not the dataset's full-resolution set.
        model_unit: For BOP, the models' unit, if it is not the millimetre.
        pose_unit: For BOP, the unit of cam_t_m2c, if it is not the millimetre.

    Returns:
        A `Dataset`. Of a BOP dataset, it holds the scenes that have poses.

    Raises:
        InputError: If the folder is none of these, lacks what was selected, or is half changed.

    Example:
        >>> for image in groundtrace.open_dataset("run"):
        ...     print(image.name, image.rgb.shape, len(image.instances))
    """
    options = ReadOptions(selection=selection, models=models, model_unit=model_unit, pose_unit=pose_unit)
    if root := find_dump(Path(path)):
        dump = open_dump(root)
        options.require_unset(root, "a dump", but=selectable(dump))
        scenes = selected_scenes(dump, selection.scenes)
        return DumpDataset(dump, selected_sensors(dump, scenes, selection.sensors))
    layout = find_dataset(Path(path))
    require_whole(layout.root)
    return BopDataset(layout, layout.select(selection), Source.of(options, layout.root))
