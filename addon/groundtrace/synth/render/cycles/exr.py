"""Reading the float images that Blender has rendered."""

from contextlib import chdir
from pathlib import Path

import cv2

from ....core.poses import Floats


def read_bgr(path: Path) -> Floats | None:
    """(H, W, channels) as stored, blue first. None if the file is missing or damaged."""
    # On Windows, OpenCV cannot open a path that is not ASCII, and the user's name is part of this one.
    with chdir(path.parent):
        return cv2.imread(path.name, cv2.IMREAD_UNCHANGED)
