"""The report's figures. They are sums and histograms, so their size follows the classes, not the images."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.poses import Floats
from ...datasets.bop.dataset import BopSequence
from ...datasets.dataset import ImageSequence, spread
from ...datasets.dump.dataset import DumpSequence
from ...jobs.pool import Pool
from ...jobs.progress import Progress, ProgressCounter
from .dataset import ImagePlace, InstanceStatistics, ReportedDataset, instance_statistics, stored_statistics

VISIBILITY_EDGES = np.linspace(0, 1, 11)
SIZE_EDGES_PX = np.array([0, 8, 16, 32, 64, 128, 256, 512, np.inf])
CLEARANCE_EDGES_MM = np.array([-np.inf, -2, -0.5, 0.5, 2, 5, 20, 100, np.inf])
VIEW_GRID = (9, 24)
"""Bands of elevation and sectors of azimuth. A cell is about 15 degrees across."""
RENDERED_FRAMES = 240
"""Of a dump, so many frames are rendered to measure visibility. That takes a few seconds."""


class HiddenInstance(NamedTuple):
    visib_fract: float
    place: ImagePlace


@dataclass
class ClassFigures:
    """Some instances have `measured` pixels, and some of those are `seen`. The histograms are of these."""

    instances: int = 0
    measured: int = 0
    seen: int = 0
    visib_fract_sum: float = 0.0
    size_sum_px: float = 0.0
    visibility: Floats = field(default_factory=lambda: np.zeros(len(VISIBILITY_EDGES) - 1))
    sizes: Floats = field(default_factory=lambda: np.zeros(len(SIZE_EDGES_PX) - 1))
    views: Floats = field(default_factory=lambda: np.zeros(VIEW_GRID))

    @classmethod
    def of(cls, instances: InstanceStatistics) -> "ClassFigures":
        is_measured = np.isfinite(instances.visib_fract)
        is_seen = is_measured & (instances.visible_px > 0)
        fractions = instances.visib_fract[is_seen]
        sizes_px = np.sqrt(instances.visible_px[is_seen])
        return cls(
            instances=len(is_seen),
            measured=int(is_measured.sum()),
            seen=int(is_seen.sum()),
            visib_fract_sum=float(fractions.sum()),
            size_sum_px=float(sizes_px.sum()),
            visibility=np.histogram(fractions, VISIBILITY_EDGES)[0].astype(float),
            sizes=np.histogram(sizes_px, SIZE_EDGES_PX)[0].astype(float),
            views=_views(instances.camera_from_model[is_seen]),
        )

    @property
    def view_shares(self) -> Floats:
        """The shares of the views from the top, the middle and the bottom third of all directions."""
        return self.views.reshape(3, -1).sum(axis=1) / max(self.views.sum(), 1)

    def __add__(self, other: "ClassFigures") -> "ClassFigures":
        return ClassFigures(**{name: value + getattr(other, name) for name, value in vars(self).items()})


def _views(camera_from_model: Floats) -> Floats:
    """Counts the directions in which the camera lies from the model, in the cells of `VIEW_GRID`."""
    x, y, z = -np.einsum("nji,nj->in", camera_from_model[:, :3, :3], camera_from_model[:, :3, 3])
    # Even steps of this height give cells of equal area.
    height = z / np.maximum(np.sqrt(x * x + y * y + z * z), 1e-30)
    return np.histogram2d(-height, np.arctan2(y, x), VIEW_GRID, [(-1, 1), (-np.pi, np.pi)])[0]


@dataclass
class DatasetFigures:
    classes: defaultdict[int, ClassFigures] = field(default_factory=lambda: defaultdict(ClassFigures))
    most_hidden: dict[int, HiddenInstance] = field(default_factory=dict)
    """Of each class, among the instances that are seen at all."""
    places: list[ImagePlace] = field(default_factory=list)
    """Every image."""
    clearances: Floats = field(default_factory=lambda: np.zeros(len(CLEARANCE_EDGES_MM) - 1))
    refusals: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> ClassFigures:
        return sum(self.classes.values(), ClassFigures())

    def add(self, other: "DatasetFigures") -> None:
        for class_id, figures in other.classes.items():
            self.classes[class_id] += figures
        for class_id, hidden in other.most_hidden.items():
            self.most_hidden[class_id] = min(hidden, self.most_hidden.get(class_id, hidden))
        self.places += other.places
        self.clearances += other.clearances
        self.refusals.update(other.refusals)


class _CountingTask(NamedTuple):
    number: int
    sequence: ImageSequence
    rendered_ids: set[int]


def count_instances(dataset: ReportedDataset, pool: Pool, progress: Progress) -> DatasetFigures:
    tasks = [_CountingTask(number, sequence, set()) for number, sequence in enumerate(dataset.counted)]
    if dataset.counts_a_dump:
        frames = [(task, image_id) for task in tasks for image_id in task.sequence.image_ids()]
        for task, image_id in spread(frames, RENDERED_FRAMES):
            task.rendered_ids.add(image_id)
    figures = DatasetFigures()
    figures.classes.update({class_id: ClassFigures() for class_id in dataset.names})
    counter = ProgressCounter(progress, "Counting", len(tasks))
    for part in pool.map(_count_sequence, tasks):
        figures.add(part)
        counter.step()
    # The frames of a scene share their actors, so one sensor stands for all.
    scenes = {one.scene: one for one in dataset.sequences if isinstance(one, DumpSequence)}
    for part in pool.map(_count_placements, scenes.values()):
        figures.add(part)
    return figures


def _count_sequence(task: _CountingTask) -> DatasetFigures:
    """Leaves out what cannot be read, which the verdict names."""
    sequence = task.sequence
    figures = DatasetFigures()
    by_image = {}
    with suppress(InputError):
        figures.places = [ImagePlace(task.number, image_id) for image_id in sequence.image_ids()]
        reader = sequence.reader() if isinstance(sequence, BopSequence) else None
    for _, image_id in figures.places:
        with suppress(InputError):
            if reader:  # asking the sequence would look at its files again for each image
                by_image[image_id] = stored_statistics(reader, image_id)
            else:
                by_image[image_id] = instance_statistics(
                    sequence, image_id, may_render=image_id in task.rendered_ids
                )
    if not by_image:
        return figures

    columns = InstanceStatistics.joined(by_image.values())
    image_ids = np.repeat(list(by_image), [len(one.class_ids) for one in by_image.values()])
    for class_id in np.unique(columns.class_ids).tolist():
        is_member = columns.class_ids == class_id
        members = columns.where(is_member)
        figures.classes[class_id] = ClassFigures.of(members)
        fractions = np.where(members.visib_fract > 0, members.visib_fract, np.inf)
        if fractions.min() < 1:
            place = ImagePlace(task.number, int(image_ids[is_member][fractions.argmin()]))
            figures.most_hidden[class_id] = HiddenInstance(float(fractions.min()), place)
    return figures


def _count_placements(sequence: DumpSequence) -> DatasetFigures:
    figures = DatasetFigures()
    with suppress(InputError):
        frame = sequence.frame(sequence.image_ids()[0])
        figures.refusals.update(sequence.dump.manifest(frame).refusals)
        gaps_m = [actor.ground.clearance_m for actor in frame.actors]
        gaps_mm = [np.inf if gap is None else 1000 * gap for gap in gaps_m]
        figures.clearances += np.histogram(gaps_mm, CLEARANCE_EDGES_MM)[0]
    return figures
