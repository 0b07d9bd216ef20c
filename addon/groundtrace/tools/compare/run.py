"""Compares two BOP datasets, matching instances by pose, and tells expected differences from the rest."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ...core.camera import Box
from ...core.errors import InputError
from ...core.messages import flag
from ...core.poses import METRES_PER, pose
from ...datasets.bop.dataset import Source
from ...datasets.bop.edit_history import last_logged
from ...datasets.bop.image_entries import StoredImage, read_coco
from ...datasets.bop.image_files import read_mask
from ...datasets.bop.layout import BopLayout, Stream, find_dataset
from ...datasets.bop.models import Models, find_models
from ...datasets.bop.scene import Scene
from ...datasets.dataset import sampled_image_px
from ...io.files import require_new_folder, write_whole
from ...io.images import encode_png, image_size, read_rgb
from ...jobs.pool import Workers, open_pool
from ...jobs.progress import Progress, ProgressCounter, silent
from .image import Aspect, ComparedImage, Difference, ImageComparison, MaskPair, compare_image

ASPECTS: tuple[Aspect, ...] = get_args(Aspect)
_WORST_KEPT = 12


@dataclass
class Comparison:
    compared: Counter[str] = field(default_factory=Counter)
    expected: dict[str, Counter[str]] = field(
        default_factory=lambda: {aspect: Counter() for aspect in ASPECTS}
    )
    """For each aspect, how many differences had which reason."""
    unexplained: list[Difference] = field(default_factory=list)
    largest: dict[str, float] = field(default_factory=dict)
    ious: list[float] = field(default_factory=list)
    shifts_px: list[tuple[float, float]] = field(default_factory=list)
    profiles: Counter[tuple[str, str]] = field(default_factory=Counter)
    worst: list[MaskPair] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, image: ImageComparison) -> None:
        self.compared.update(image.compared)
        for difference in image.differences:
            if difference.expected:
                self.expected[difference.aspect][difference.expected] += 1
            else:
                self.unexplained.append(difference)
        self.largest |= {name: max(value, self.largest.get(name, 0)) for name, value in image.largest.items()}
        self.ious += [pair.iou for pair in image.mask_pairs]
        self.shifts_px += [pair.shift_px for pair in image.mask_pairs if pair.shift_px]
        if image.profiles:
            self.profiles[image.profiles] += 1
        differing = self.worst + [pair for pair in image.mask_pairs if pair.differing_px]
        self.worst = heapq.nlargest(_WORST_KEPT, differing, key=lambda p: p.differing_px * (1 - p.iou))

    def as_json(self) -> dict[str, Any]:
        counts = Counter(difference.aspect for difference in self.unexplained)
        aspects = {
            a: {"compared": self.compared[a], "expected": dict(self.expected[a]), "unexplained": counts[a]}
            for a in ASPECTS
        }
        unexplained = [{k: v for k, v in asdict(d).items() if k != "expected"} for d in self.unexplained]
        return {
            "aspects": aspects,
            "largest": self.largest,
            "masks": {
                "mean_iou": float(np.mean(self.ious)) if self.ious else None,
                "lowest_iou": min(self.ious, default=None),
                "shift_px": np.median(self.shifts_px, axis=0).tolist() if self.shifts_px else None,
                "profiles": self.profiles.most_common(1)[0][0] if self.profiles else None,
            },
            "unexplained": unexplained,
            "notes": self.notes,
        }


def compare(
    a: str | PathLike[str],
    b: str | PathLike[str],
    *,
    models: str | PathLike[str] | None = None,
    pictures: str | PathLike[str] | None = None,
    workers: Workers = None,
    progress: Progress = silent,
) -> Comparison:
    """Compares two BOP datasets, matching instances by pose, and tells expected differences from the rest.

    Args:
        a: A dataset's root, a split or one scene.
        b: The other one.
        models: The folder of models, if neither dataset has one.
        pictures: A new folder for pictures of the masks that differ most.
        workers: The number of processes. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `unexplained` lists the differences that have no known reason, `expected` counts the others by
        aspect and reason, and `as_json()` gives all the figures.

    Raises:
        InputError: A file cannot be read, a dataset has no poses, or `pictures` exists already.

    Example:
        >>> assert not groundtrace.compare("run/bop", "run/bop_native").unexplained
    """
    if pictures:
        require_new_folder(Path(pictures))
    first = find_dataset(Path(a))
    second = find_dataset(Path(b))
    result = Comparison()
    own = [find_models(dataset.root, Path(models) if models else None) for dataset in (first, second)]
    sets = [mine if mine.files else other for mine, other in (own, own[::-1])]  # one may borrow the other's
    if not sets[0].files:
        result.notes.append(
            "Neither dataset has models, so no difference in masks can be put down to a profile; see "
            + flag("models")
        )
    pairs = list(_pair_streams(first, second, result))
    total = sum(len(Scene(stream).gt) for stream, _ in pairs)
    counter = ProgressCounter(progress, "Comparing", total)
    with open_pool(workers, 4 * total, image_px=sampled_image_px(first.root)) as pool:
        for image in pool.map(compare_image, (task for pair in pairs for task in _tasks(pair, sets, result))):
            result.add(image)
            counter.step()
    for rank, pair in enumerate(result.worst if pictures else ()):
        scene = pair.scene.replace("/", "_").replace(":", "_")
        name = f"{rank + 1:02d}_{scene}_{pair.image:06d}_{pair.index_a}.png"
        write_whole(Path(pictures or "", name), _picture(pair))
    return result


def _pair_streams(a: BopLayout, b: BopLayout, result: Comparison) -> Iterator[tuple[Stream, Stream]]:
    ours, theirs = ({s.label: s for s in dataset.streams if s.gt_file.exists()} for dataset in (a, b))
    for dataset, streams in ((a, ours), (b, theirs)):
        if not streams:
            cause = "no scene here has a scene_gt.json"
            raise InputError(dataset.scope, cause, "Give a split that has poses")
    if len(ours) == len(theirs) == 1:  # whatever they are called
        theirs = dict(zip(ours, theirs.values(), strict=True))
    for label in sorted(ours | theirs):
        if label in ours and label in theirs:
            yield ours[label], theirs[label]
        else:
            message = f"the scene is only in {'A' if label in ours else 'B'}"
            result.unexplained.append(Difference("images", label, None, None, None, message))


def _tasks(
    pair: tuple[Stream, Stream], sets: list[Models], result: Comparison
) -> Iterator[tuple[str, ComparedImage, ComparedImage]]:
    a, b = (_SceneReader(Scene(stream), models) for stream, models in zip(pair, sets, strict=True))
    for name, reader, other in (("A", a, b), ("B", b, a)):
        lacking = [kind for kind, has in reader.has.items() if other.has[kind] and not has]
        note = f"{name} has no {', '.join(lacking)}, so those were not compared"
        if lacking and note not in result.notes:
            result.notes.append(note)
    for image_id in sorted({*a.scene.gt, *b.scene.gt}):
        if image_id in a.scene.gt and image_id in b.scene.gt:
            yield pair[0].label, a.side(image_id), b.side(image_id)
        else:
            message = f"the image is only in {'A' if image_id in a.scene.gt else 'B'}"
            result.unexplained.append(Difference("images", pair[0].label, image_id, None, None, message))


class _SceneReader:
    def __init__(self, scene: Scene, models: Models) -> None:
        self.scene = scene
        self._coco = read_coco(scene)
        self._runs = scene.runs
        self._source = Source(models).for_scene(scene)
        self.has = {
            "mask": bool(scene.full_masks.names),
            "mask_visib": bool(scene.visible_masks.names),
            "gt_info": len(scene.info) > 0,
            "COCO": self._coco is not None,
        }

    def side(self, image_id: int) -> ComparedImage:
        stored = StoredImage.read(self.scene, self._coco, image_id)
        metres = METRES_PER[self._source.pose_unit]
        has_meshes = self._source.has_meshes(stored.poses.obj_ids)
        dropped = []
        for run in self._runs:
            for item in run.get("dropped", {}).get(str(image_id), {}).get("removed", ()):
                row = item["entry"]
                dropped.append(
                    (int(row["obj_id"]), pose(row["cam_R_m2c"], np.array(row["cam_t_m2c"]) * metres))
                )
        return ComparedImage(
            stored,
            stored.poses.scaled(metres),
            self.scene.cameras[image_id],
            metres,
            self.scene.depth_file(image_id),
            self._source.image(image_id) if has_meshes else None,
            last_logged(self._runs, "delta_mm", 15.0),
            dropped,
        )


def _picture(pair: MaskPair) -> bytes:
    """The image around the instance: red where only A has a pixel, and blue where only B has."""
    image_file, *mask_files = pair.files
    a, b = map(read_mask, mask_files)
    image = Box(0, 0, *image_size(mask_files[0]))
    box = (a.box | b.box).grown(12) & image
    picture = np.zeros((*box.shape, 3), np.uint8)
    if image_file:
        picture[:] = read_rgb(image_file)[box.within(image)]
    in_a = a.over(box)
    in_b = b.over(box)
    picture[~(in_a | in_b)] //= 2
    picture[in_a & ~in_b] = (255, 40, 40)
    picture[in_b & ~in_a] = (40, 140, 255)
    zoom = max(1, 512 // max(box.shape))
    return encode_png(picture.repeat(zoom, axis=0).repeat(zoom, axis=1))
