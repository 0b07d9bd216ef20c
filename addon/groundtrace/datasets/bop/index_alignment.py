"""Asserts that poses, info rows and masks line up, as a data loader assumes. It opens no image."""

from os import PathLike
from pathlib import Path

from ...core.errors import InputError
from ...core.messages import command
from .gt_info import is_empty_row
from .layout import find_dataset
from .scene import Scene

_REMEDY = command("check") + " says why, and " + command("repair") + " corrects it"


def assert_aligned(path: str | PathLike[str], *, non_empty: bool = False) -> None:
    """Makes sure that each image of a BOP dataset has as many info rows, and masks, as it has poses.

    Args:
        path: A dataset's root, a split or one scene.
        non_empty: Also refuse an instance whose visible box is empty.

    Raises:
        InputError: It names the first image that breaks the rule, or a file that cannot be read.

    Example:
        >>> groundtrace.assert_aligned("lmo/train_pbr")  # before training starts
    """
    for stream in find_dataset(Path(path)).streams:
        if stream.gt_file.exists() or stream.info_file.exists():
            scene = Scene(stream)
            for image_id in sorted({*scene.gt, *scene.info}):
                _assert_image_aligned(scene, image_id, non_empty)


def _assert_image_aligned(scene: Scene, image_id: int, non_empty: bool) -> None:
    where = f"scene {scene.stream.label}, image {image_id}"
    for file in (scene.gt, scene.info):
        if image_id not in file:
            raise InputError(where, f"{file.path.name} lacks it", _REMEDY)
    poses = len(scene.gt.rows(image_id))
    rows = scene.info.rows(image_id)
    if poses != len(rows):
        raise InputError(where, f"it has {poses} poses and {len(rows)} info rows", _REMEDY)
    for folder in (scene.full_masks, scene.visible_masks):
        indices = sorted(folder.names.get(image_id, {}))
        if folder.names and indices != list(range(poses)):
            cause = f"its {len(indices)} files in {folder.path.name} are not those of its {poses} poses"
            raise InputError(where, cause, _REMEDY)
    for index, row in enumerate(rows):
        if non_empty and is_empty_row(row):
            remedy = command("repair", drop="invisible") + " removes those"
            raise InputError(where, f"entry {index} has an empty box", remedy)
