"""The ground truth that predictions are scored against, whichever kind of dataset it is from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.poses import Floats
from ...datasets.dataset import Dataset
from ...datasets.image import Image

INSTANCE = np.dtype(
    [
        ("image", np.int32),  # its place in `GroundTruth.images`
        ("index", np.int32),  # among that image's instances
        ("class_id", np.int64),
        ("box", np.float32, 4),  # x, y, width and height, in pixels
        ("visible_px", np.float32),
        ("visib_fract", np.float64),
        ("distance_m", np.float32),
        ("elevation_deg", np.float32),  # of the camera, above the model's xy plane
        ("is_ignored", bool),  # finding it is neither right nor wrong
        ("is_crowd", bool),
    ]
)
"""A row of a table of instances. A number that the ground truth cannot give is NaN."""

Table = NDArray[Any]
Targets = dict[tuple[int | None, int | None], dict[int, int]]
Rle = dict[str, Any]
"""A mask in COCO's run-length encoding."""


@dataclass(frozen=True)
class Wanted:
    """What the predictions need of the ground truth."""

    boxes: Literal["visible", "amodal"] | None = None
    """None for poses."""
    exact_boxes: bool = True
    """Otherwise those in scene_gt_info.json will do. Datasets differ by a pixel in how they measure them."""
    masks: bool = False
    by_obj_id: bool = False
    """BOP's files name models. In a run, a class may have several."""


@dataclass
class Labels:
    size: tuple[int, int]
    rgb_file: Path | None
    instances: Table
    masks: list[Rle] | None = None
    """The visible masks, if they were wanted and every instance has one."""
    image: Image | None = None
    """Where there are poses. Its instances are in the table's order."""

    def poses(self) -> Floats:
        """(N, 4, 4): each instance's `camera_from_model`, in metres."""
        assert self.image
        return np.reshape([instance.camera_from_model for instance in self.image.instances], (-1, 4, 4))


class LabelledImage(ABC):
    """Names an image as predictions may. It reads its labels on demand, also in a worker."""

    caption: str
    number: int | None
    """Its id in a COCO file of the whole dataset."""
    scene_id: int | None = None
    image_id: int | None = None
    sensor: str = ""

    @abstractmethod
    def stems(self) -> set[str]:
        """What its file may be called, without the suffix."""

    @abstractmethod
    def labels(self, wanted: Wanted) -> Labels: ...


@dataclass
class GroundTruth:
    """One split."""

    root: Path
    split: str
    images: Sequence[LabelledImage]
    classes: dict[int, str]
    """In the order of a YOLO dataset's class indices."""
    dataset: Dataset | None = None
    """None for a COCO or YOLO folder."""
    targets: Targets = field(default_factory=dict)
    """From BOP's list of targets: by scene and image id, how many instances of each model count."""

    def names(self, wanted: Wanted) -> dict[int, str]:
        """The name for each id that such predictions use."""
        if not (wanted.by_obj_id and self.dataset and self.dataset.dump):
            return self.classes
        return {obj_id: model.info["name"] for obj_id, model in self.dataset.models.items()}


def blank_instances(number: int) -> Table:
    table = np.zeros(number, INSTANCE)
    table["index"] = np.arange(number)
    for name in ("visible_px", "visib_fract", "distance_m", "elevation_deg"):
        table[name] = np.nan
    return table
