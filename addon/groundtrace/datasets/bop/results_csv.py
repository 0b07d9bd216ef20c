"""BOP's CSV of estimated poses: `scene_id,im_id,obj_id,score,R,t,time`, with R by rows and t in mm."""

from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.poses import Floats, Ints
from ...io.files import read_text

_NUMBERS = 16  # the time may follow
_SEPARATORS = str.maketrans(',;"[]', "     ")
_FORM = "Write scene_id,im_id,obj_id,score,R,t,time, with spaces between the 9 numbers of R and the 3 of t"


class PoseEstimates(NamedTuple):
    """One entry for each row, in the file's order."""

    scene_ids: Ints
    image_ids: Ints
    obj_ids: Ints
    scores: Floats
    camera_from_model: Floats
    """(N, 4, 4), in metres."""


def read_results_csv(path: Path) -> PoseEstimates:
    numbers = array("d")
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        words = line.translate(_SEPARATORS).split()
        if not words or words[0].lower() == "scene_id":
            continue
        if len(words) not in (_NUMBERS, _NUMBERS + 1):
            raise InputError(path, f"line {number} has {len(words)} values, and not 17", _FORM)
        try:
            row = np.array(words[:_NUMBERS], dtype=float)
        except ValueError as error:
            raise InputError(path, f"line {number}: {error}", _FORM) from None
        if not np.isfinite(row).all():
            raise InputError(path, f"line {number} holds NaN or infinity", "Leave failed estimates out")
        if (row[:3] % 1).any():
            raise InputError(path, f"line {number}: an id is not a whole number", _FORM)
        numbers.frombytes(row.tobytes())

    table = np.frombuffer(numbers).reshape(-1, _NUMBERS)
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[:, :3, :3] = table[:, 4:13].reshape(-1, 3, 3)
    poses[:, :3, 3] = table[:, 13:] / 1000
    scene_ids, image_ids, obj_ids = table[:, :3].astype(int).T
    return PoseEstimates(scene_ids, image_ids, obj_ids, table[:, 3].copy(), poses)
