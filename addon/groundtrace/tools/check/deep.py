"""`check --deep` of a BOP scene: decodes every file, renders the masks, and tests poses against depth."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.mask import Mask
from ...core.messages import count
from ...core.poses import Floats
from ...datasets.bop.dataset import SceneSource
from ...datasets.bop.edit_history import last_logged
from ...datasets.bop.image_entries import StoredImage
from ...datasets.bop.image_files import read_mask_values
from ...datasets.bop.layout import Stream
from ...datasets.bop.scene import DepthFile, Scene
from ...datasets.image import Image
from ...datasets.pose_check import fit_instances, surfaces_of
from ...io.images import require_decodable
from ...labelling.masks import InstanceMasks
from ...labelling.options import MaskOptions
from ...verification.depth_bias import depth_shift_px, helpful_rescaling
from ...verification.pose_check import DepthFit
from ...verification.pose_error import measure_errors
from ..diagnose.mask_profile import FEWEST_MISSED_PX, MaskRenderer, is_another_shape, shift_px
from ..findings import Finding, finding
from .bop import from_error, relative

_MOST_OFFSETS = 20_000  # enough for a median, however large the split

_PLAINLY_VISIBLE = 0.1  # with this share of its silhouette in view, no profile gives an empty mask


@dataclass
class DepthCheckCounts:
    verdicts: Counter[str] = field(default_factory=Counter)
    sensor_offsets_m: list[tuple[float, float]] = field(default_factory=list)
    """The distance and the offset of poses that fit a sensor's depth."""

    def count(self, fits: Iterable[DepthFit]) -> None:
        for fit in fits:
            self.verdicts[fit.verdict] += 1
            if fit.verdict == "fits" and not fit.is_exact and fit.distance_m and fit.offset_m is not None:
                self.sensor_offsets_m.append((fit.distance_m, fit.offset_m))

    def add(self, other: "DepthCheckCounts") -> None:
        self.verdicts.update(other.verdicts)
        if len(self.sensor_offsets_m) < _MOST_OFFSETS:
            self.sensor_offsets_m += other.sensor_offsets_m

    def summary(self, path: str) -> Iterator[Finding]:
        if not self.verdicts:
            return
        message = (
            f"of {count(self.verdicts.total(), 'pose')}, {self.verdicts['fits']:,} fit the depth,"
            f" {self.verdicts['wrong']:,} do not, and {self.verdicts['untested']:,}"
            " are hidden, out of view or unmeasured"
        )
        if self.sensor_offsets_m:
            message += "; " + self._bias()
        yield finding("depth-summary", path, message)

    def _bias(self) -> str:
        distances_m, offsets_m = np.array(self.sensor_offsets_m).T
        offset_mm = 1000 * np.median(offsets_m)
        side = "behind" if offset_mm >= 0 else "in front of"
        text = f"the depth is a sensor's, and lies {abs(offset_mm):.1f} mm {side} the models"
        text += f" at {np.median(distances_m):.2f} m"
        if factor := helpful_rescaling(distances_m, offsets_m):
            text += f"; multiplying depth_scale by {factor:.4f} would reduce that"
        return text


@dataclass(frozen=True)
class PixelTask:
    stream: Stream
    stored: StoredImage
    depth: DepthFile | None
    image: Image | None
    delta_mm: float


@dataclass
class PixelFacts:
    findings: list[Finding] = field(default_factory=list)
    profiles: Counter[str] = field(default_factory=Counter)
    mask_shifts_px: list[tuple[float, float]] = field(default_factory=list)
    depth_shifts_px: list[Floats] = field(default_factory=list)
    depth: DepthCheckCounts = field(default_factory=DepthCheckCounts)
    images: Counter[str] = field(default_factory=Counter)
    """How many were `decoded`, and how many compared with their `depth` and their `models`."""

    def add(self, other: "PixelFacts") -> None:
        self.findings += other.findings
        self.profiles.update(other.profiles)
        self.depth.add(other.depth)
        self.images.update(other.images)
        self.mask_shifts_px += other.mask_shifts_px
        self.depth_shifts_px += other.depth_shifts_px

    def summary(self, path: str) -> Iterator[Finding]:
        yield from self.depth.summary(path)
        if not self.profiles:
            return
        profile, images = self.profiles.most_common(1)[0]
        message = f"the masks follow {profile} in {images} of {self.profiles.total()} images"
        if self.mask_shifts_px and self.depth_shifts_px:
            shift = np.median(self.mask_shifts_px, axis=0) - np.median(self.depth_shifts_px, axis=0)
            x, y = shift.round(2) + 0.0  # adding 0 turns -0 into 0
            message += f", and lie {x:+.2f} px in x and {y:+.2f} px in y from the depth"
        yield finding("mask-profile", path, message)


def pixel_tasks(source: SceneSource, can_render: bool) -> Iterator[PixelTask]:
    """Yields a task for each image but those that cannot be read, which the check of the JSON reports."""
    scene: Scene = source.scene
    delta_mm = last_logged(scene.runs, "delta_mm", MaskOptions().delta_mm)
    for image_id in scene.gt:
        try:
            stored = StoredImage.read(scene, None, image_id)
            depth = scene.depth_file(image_id)
            has_meshes = can_render and source.has_meshes(stored.poses.obj_ids)
            image = source.image(image_id) if has_meshes else None
        except InputError:
            continue
        yield PixelTask(scene.stream, stored, depth, image, delta_mm)


def check_pixels(task: PixelTask) -> tuple[Stream, PixelFacts]:
    stored = task.stored
    facts = PixelFacts()

    def note(code: str, path: Path | None, message: str, index: int | None = None) -> None:
        name = relative(path or task.stream.gt_file, task.stream.root)
        facts.findings.append(finding(code, name, message, stored.image_id, index))

    try:
        if stored.image_file:
            require_decodable(stored.image_file)
        fits = [DepthFit()] * len(stored.poses)
        renderer = MaskRenderer(task.image) if task.image else None
        if renderer and task.depth:
            fits = _compare_with_depth(renderer, facts, note)
            facts.images["depth"] += 1
        elif task.depth:
            task.depth.read_m(stored.camera)
        full: dict[int, Mask] = {}
        visible: dict[int, Mask] = {}
        for files, masks in ((stored.full_files, full), (stored.visible_files, visible)):
            for index, path in (files or {}).items():
                values, box = read_mask_values(path, stored.camera)
                masks[index] = Mask.of(values > 0, box)
                if values.dtype != np.bool_ and np.count_nonzero(values == 255) != masks[index].count:
                    note("mask-values", path, "it has values other than 0 and 255", index)
                if box is None and values.shape != stored.camera.image.shape:
                    return task.stream, facts  # reported with the rows
        facts.images["decoded"] += 1
        _note_overlap(visible, note)
        indices = set(range(len(stored.poses)))
        is_complete = all(masks.keys() == indices for masks in (full, visible) if masks)
        if renderer and (full or visible) and is_complete:
            _compare_with_models(task, renderer, full, visible, fits, facts, note)
            facts.images["models"] += 1
        elif not stored.poses:
            facts.images["models"] += 1
    except InputError as error:
        facts.findings.append(from_error(error, task.stream.root, stored.image_id))
    return task.stream, facts


Note = Callable[[str, Path | None, str, int | None], None]


def _note_overlap(visible: dict[int, Mask], note: Note) -> None:
    shared = {(i, j): visible[i].overlap(visible[j]) for i in visible for j in visible if i < j}
    if total := sum(shared.values()):
        i, j = max(shared, key=shared.__getitem__)
        note("overlapping-masks", None, f"{total} pixels are in two visible masks, most in {i} and {j}", i)


def _compare_with_models(
    task: PixelTask,
    renderer: MaskRenderer,
    full: dict[int, Mask],
    visible: dict[int, Mask],
    fits: list[DepthFit],
    facts: PixelFacts,
    note: Note,
) -> None:
    fit = renderer.fit_profile(full, visible, task.delta_mm)
    options = MaskOptions(delta_mm=task.delta_mm)
    exact = fit.rendered if fit.options == options else renderer.masks(options)
    if any(mask.count for mask in (*full.values(), *visible.values())):
        facts.profiles["no known profile" if fit.strays else f"the profile {fit.options.profile}"] += 1
    for index, rendered in enumerate(exact):
        if fits[index].verdict == "wrong":
            continue  # its masks may well be right, and the advice to regenerate them would do harm
        labelled = visible.get(index) or full[index]
        is_in_view = rendered.visible.count >= max(FEWEST_MISSED_PX, _PLAINLY_VISIBLE * rendered.full.count)
        is_covered = fits[index].is_exact and fits[index].verdict == "untested"  # more closely than delta
        if is_in_view and not is_covered and not labelled.count:
            message = f"{rendered.visible.count} of its pixels are in view, and its mask is empty"
            note("labelled-empty", None, message, index)
        elif (
            index in full and index in fit.strays and is_another_shape(full[index], fit.rendered[index].full)
        ):
            message = f"it overlaps the posed model with IoU {full[index].iou(rendered.full):.2f}"
            note("mask-mismatch", (task.stored.full_files or {})[index], message, index)
        elif (
            is_covered and index in visible and _shows_occluded(visible[index], rendered, fit.rendered[index])
        ):
            message = f"it shows {visible[index].count:,} pixels, and the depth hides the posed model"
            note("mask-mismatch", (task.stored.visible_files or {})[index], message, index)
        if index in full and (shift := shift_px(rendered.full, full[index], task.stored.camera)):
            facts.mask_shifts_px.append(shift)


def _shows_occluded(stored: Mask, *renderings: InstanceMasks) -> bool:
    """Whether a stored visible mask plainly shows an instance that all these renderings occlude."""
    is_plain = stored.count >= max(FEWEST_MISSED_PX, _PLAINLY_VISIBLE * renderings[0].full.count)
    return is_plain and not any(rendered.visible.count for rendered in renderings)


def _compare_with_depth(renderer: MaskRenderer, facts: PixelFacts, note: Note) -> list[DepthFit]:
    image = renderer.image
    surfaces = surfaces_of(image, renderer.silhouettes())
    fits = fit_instances(image, surfaces)
    errors = measure_errors(list(surfaces.values()), [fits[place] for place in surfaces])
    for place, error in zip(surfaces, errors, strict=True):
        fits[place] = error.fit
    facts.depth.count(fits)
    for index, fit in enumerate(fits):
        if fit.verdict == "wrong":
            note("pose-against-depth", None, fit.reason, index)
    if (shift := depth_shift_px(list(surfaces.values()))) is not None:
        facts.depth_shifts_px.append(shift)
    return fits
