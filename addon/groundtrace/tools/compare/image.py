"""Compares what two datasets say about one image."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import numpy as np

from ...core.lens_remap import border_of
from ...core.mask import EMPTY, Mask
from ...core.poses import Floats, angle_between_deg, pose
from ...datasets.bop.coco import Annotation, coco_box
from ...datasets.bop.gt_info import INFO_KEYS
from ...datasets.bop.image_entries import StoredImage, annotations_by_index
from ...datasets.bop.scene import DepthFile
from ...datasets.image import Image
from ...io.files import file_sha256
from ...io.images import read_channel, read_rgb
from ..diagnose.mask_profile import MaskRenderer, ProfileFit, differing_px, row_fits, shift_px, slack_px

Aspect = Literal["poses", "intrinsics", "images", "depth", "masks", "gt_info", "coco"]
# Blender works in float32, and datasets are often written with few decimals.
_SAME_POSE_M = 1e-5
_SAME_POSE_SHARE = 1e-5  # of the largest coordinate in the scene, on top of that
_SAME_POSE_DEG = 0.01
_SAME_K_PX = 0.01
_SAME_NUMBER = 1e-6  # in an info row, whose only fraction is visib_fract
_JPEG_PSNR_DB = 26.0  # a JPEG of usual quality is at least this close to its original, even if it is noisy
_DEPTH_STEPS_APART = 1.05  # one writer rounds where another cuts off, and float32 adds a little
_CLIPPED_DEPTH = 65_535  # what BlenderProc stores for the sky


@dataclass(frozen=True)
class Difference:
    aspect: Aspect
    scene: str
    image: int | None
    index_a: int | None
    index_b: int | None
    message: str
    expected: str | None = None
    """Why it was to be expected. None for an unexplained difference."""


@dataclass(frozen=True)
class MaskPair:
    scene: str
    image: int
    index_a: int
    index_b: int
    iou: float
    differing_px: int
    shift_px: tuple[float, float] | None
    """Of B's full mask from A's, where neither is cut off by the image's edge."""
    files: tuple[Path | None, Path, Path]
    """A's image, and the two masks."""


@dataclass(frozen=True)
class ComparedImage:
    stored: StoredImage
    poses_m: Floats
    camera_entry: dict[str, Any]
    metres_per_unit: float
    depth: DepthFile | None
    image: Image | None
    """None without models."""
    delta_mm: float
    dropped: list[tuple[int, Floats]]
    """The poses that this side's log says were dropped."""

    @cached_property
    def full(self) -> dict[int, Mask] | None:
        return self.stored.read_masks(self.stored.full_files)

    @cached_property
    def visible(self) -> dict[int, Mask] | None:
        return self.stored.read_masks(self.stored.visible_files)

    @cached_property
    def fit(self) -> ProfileFit | None:
        if self.image is None:
            return None
        return MaskRenderer(self.image).fit_profile(self.full or {}, self.visible or {}, self.delta_mm)

    def seen(self, index: int) -> bool | None:
        if self.visible is not None and index in self.visible:
            return self.visible[index].count > 0
        if self.stored.info_rows and len(self.stored.info_rows) == len(self.poses_m):
            return bool(self.stored.info_rows[index].get("px_count_visib", 1))
        return self.fit.rendered[index].visible.count > 0 if self.fit else None

    @cached_property
    def annotations(self) -> dict[int, Annotation] | None:
        seen = [index for index in range(len(self.poses_m)) if self.seen(index)]
        return annotations_by_index(self.stored.annotations or [], seen)

    def row_is_right(self, index: int, row: dict[str, Any]) -> bool:
        """Whether the instance's info row is known to be what its own mask and model give."""
        if self.fit is None:
            return False
        rendered = self.fit.rendered[index]
        return row_fits(row, (self.visible or {}).get(index, rendered.visible), rendered)

    def annotation_fits(self, index: int) -> bool:
        """Whether the instance's annotation, or its having none, is what its own masks give."""
        annotation = (self.annotations or {}).get(index)
        visible = (self.visible or {}).get(index, EMPTY)
        if annotation is None or not visible.count:
            return annotation is None and not visible.count
        boxes = [coco_box(mask) for mask in (visible, (self.full or {}).get(index, EMPTY))]
        runs = visible.run_lengths(self.stored.camera.width, self.stored.camera.height)
        return (
            annotation.category_id == self.stored.poses.obj_ids[index]
            and annotation.area == visible.count
            and list(annotation.bbox) in boxes
            and annotation.run_lengths() in (runs, None)
        )


@dataclass
class ImageComparison:
    scene: str
    image: int
    compared: Counter[str] = field(default_factory=Counter)
    differences: list[Difference] = field(default_factory=list)
    mask_pairs: list[MaskPair] = field(default_factory=list)
    largest: dict[str, float] = field(default_factory=dict)
    profiles: tuple[str, str] | None = None

    def note(
        self,
        aspect: Aspect,
        message: str,
        expected: str | None = None,
        a: int | None = None,
        b: int | None = None,
    ) -> None:
        self.differences.append(Difference(aspect, self.scene, self.image, a, b, message, expected))

    def measured(self, name: str, value: SupportsFloat) -> None:
        self.largest[name] = max(self.largest.get(name, 0.0), float(value))


def compare_image(task: tuple[str, ComparedImage, ComparedImage]) -> ImageComparison:
    scene, a, b = task
    result = ImageComparison(scene, a.stored.image_id)
    _compare_cameras(a, b, result)
    pairs = _match_poses(a, b, result)
    if a.stored.camera.image == b.stored.camera.image:
        _compare_images(a.stored.image_file, b.stored.image_file, result)
        _compare_depth(a, b, result)
        for i, j in pairs:
            why = _compare_masks(a, i, b, j, result)
            _compare_rows(a, i, b, j, why, result)
            _compare_annotations(a, i, b, j, why, result)
        _compare_coco_images(a, b, result)
    return result


def _same_pose(a: Floats, b: Floats, reach_m: float) -> bool:
    is_near = np.linalg.norm(a[:3, 3] - b[:3, 3]) <= _SAME_POSE_M + _SAME_POSE_SHARE * reach_m
    return bool(is_near) and angle_between_deg(a, b) <= _SAME_POSE_DEG


def _camera_from_world_m(side: ComparedImage) -> Floats | None:
    entry = side.camera_entry
    try:
        return pose(entry["cam_R_w2c"], np.array(entry["cam_t_w2c"]) * side.metres_per_unit)
    except (KeyError, TypeError, ValueError):
        return None


def _compare_cameras(a: ComparedImage, b: ComparedImage, result: ImageComparison) -> None:
    first = a.stored.camera
    second = b.stored.camera
    result.compared["intrinsics"] += 1
    result.measured("K_px", apart := np.abs(first.K - second.K).max())
    if first.image != second.image:
        result.note("intrinsics", f"{first.width}x{first.height} against {second.width}x{second.height}")
    elif apart > _SAME_K_PX:
        result.note("intrinsics", f"K differs by up to {apart:.3g} px")
    elif first.lens != second.lens:
        border = border_of(first.image)
        if (apart := np.abs(second.project(first.rays(border)) - border).max()) > _SAME_K_PX:
            result.note("intrinsics", f"the lenses differ by up to {apart:.3g} px")
    world_a = _camera_from_world_m(a)
    world_b = _camera_from_world_m(b)
    if world_a is None or world_b is None:
        return
    if not _same_pose(world_a, world_b, np.abs(world_a).max()):
        result.note("intrinsics", "the camera's pose in the world differs")


def _match_poses(a: ComparedImage, b: ComparedImage, result: ImageComparison) -> list[tuple[int, int]]:
    """Pairs instances of one object, nearest first. Returns the pairs that have the same pose."""
    reach_m = np.abs(a.poses_m[:, :3, 3]).max(initial=0)
    if (world := _camera_from_world_m(a)) is not None:
        reach_m = max(reach_m, np.abs(world[:3, 3]).max())
    ids_a = a.stored.poses.obj_ids
    ids_b = b.stored.poses.obj_ids
    left_a = set(range(len(ids_a)))
    left_b = set(range(len(ids_b)))

    def nearest_first() -> list[tuple[int, int]]:
        pairs = [(i, j) for i in sorted(left_a) for j in sorted(left_b) if ids_a[i] == ids_b[j]]
        return sorted(pairs, key=lambda pair: np.abs(a.poses_m[pair[0]] - b.poses_m[pair[1]]).sum())

    def pair_up(i: int, j: int) -> tuple[float, float]:
        """Takes both off the lists. Returns the millimetres and the degrees between them."""
        left_a.remove(i)
        left_b.remove(j)
        apart_mm = 1000 * float(np.linalg.norm(a.poses_m[i, :3, 3] - b.poses_m[j, :3, 3]))
        turned_deg = angle_between_deg(a.poses_m[i], b.poses_m[j])
        result.measured("translation_mm", apart_mm)
        result.measured("rotation_deg", turned_deg)
        return apart_mm, turned_deg

    same = []
    for i, j in nearest_first():
        if i in left_a and j in left_b and _same_pose(a.poses_m[i], b.poses_m[j], reach_m):
            pair_up(i, j)
            same.append((i, j))
    for name, side, other, left in (("A", a, b, left_a), ("B", b, a, left_b)):
        for k in sorted(left):
            obj_id = side.stored.poses.obj_ids[k]
            logged = any(i == obj_id and _same_pose(side.poses_m[k], p, reach_m) for i, p in other.dropped)
            if logged or side.seen(k) is False:
                left.remove(k)
                indices = (k, None) if side is a else (None, k)
                result.note("poses", f"object {obj_id} is only in {name}", "dropped pose", *indices)
    for i, j in nearest_first():
        if i in left_a and j in left_b:
            apart_mm, turned_deg = pair_up(i, j)
            message = f"object {ids_a[i]} is {apart_mm:.3g} mm and {turned_deg:.3g} degrees apart"
            result.note("poses", message, None, i, j)
    for i in sorted(left_a):
        result.note("poses", f"object {ids_a[i]} is only in A", a=i)
    for j in sorted(left_b):
        result.note("poses", f"object {ids_b[j]} is only in B", b=j)
    result.compared["poses"] += len(same) + sum(d.aspect == "poses" for d in result.differences)
    return sorted(same)


def _compare_images(a: Path | None, b: Path | None, result: ImageComparison) -> None:
    if a is None or b is None:
        if a or b:
            result.note("images", f"the image is only in {'A' if a else 'B'}")
        return
    result.compared["images"] += 1
    if file_sha256(a) == file_sha256(b):
        return
    error = float(np.mean((read_rgb(a).astype(np.float32) - read_rgb(b)) ** 2))
    if error:
        psnr_db = 10 * np.log10(255**2 / error)
        lossy = any(path.suffix.lower() in (".jpg", ".jpeg") for path in (a, b)) and psnr_db >= _JPEG_PSNR_DB
        expected = "JPEG compression" if lossy else None
        result.note("images", f"the pixels differ (PSNR {psnr_db:.1f} dB)", expected)


def _compare_depth(a: ComparedImage, b: ComparedImage, result: ImageComparison) -> None:
    if a.depth is None or b.depth is None:
        if a.depth or b.depth:
            result.note("depth", f"only {'A' if a.depth else 'B'} has a depth image")
        return
    result.compared["depth"] += 1
    apart_mm = 1000 * np.abs(a.depth.read_m(a.stored.camera) - b.depth.read_m(b.stored.camera))
    clipped = (read_channel(a.depth.path) == _CLIPPED_DEPTH) | (read_channel(b.depth.path) == _CLIPPED_DEPTH)
    largest_mm = float(apart_mm.max(where=~clipped, initial=0))
    result.measured("depth_mm", largest_mm)
    step_mm = max(a.depth.scale_mm, b.depth.scale_mm)
    if beyond := np.count_nonzero((apart_mm > _DEPTH_STEPS_APART * step_mm) & ~clipped):
        result.note("depth", f"{beyond} pixels differ, by up to {largest_mm:.3g} mm")
    elif apart_mm[clipped].any():
        result.note("depth", "the sky, or what is out of range, differs", "65535 for 0")
    elif largest_mm:
        result.note("depth", f"pixels differ by up to {largest_mm:.3g} mm", "rounding")


def _compare_masks(a: ComparedImage, i: int, b: ComparedImage, j: int, result: ImageComparison) -> str | None:
    """Returns why the instance's labels may differ between the two sides, or None."""
    why: str | None = "identical"
    for kind, ours, theirs in (("mask", a.full, b.full), ("mask_visib", a.visible, b.visible)):
        if ours is None or theirs is None:
            continue
        result.compared["masks"] += 1
        if i not in ours or j not in theirs:
            result.note("masks", f"its {kind} is missing", None, i, j)
            why = None
            continue
        apart = differing_px(ours[i], theirs[j])
        iou = ours[i].iou(theirs[j])
        if kind == "mask_visib" and (ours[i].count or theirs[j].count):
            files = a.stored.image_file, (a.stored.visible_files or {})[i], (b.stored.visible_files or {})[j]
            shift = shift_px((a.full or {}).get(i, EMPTY), (b.full or {}).get(j, EMPTY), a.stored.camera)
            result.mask_pairs.append(MaskPair(result.scene, result.image, i, j, iou, apart, shift, files))
        if apart:
            reason = _explanation(a, i, b, j, result)
            if reason is None and apart <= slack_px(ours[i].count):
                reason = "rasterisation"
            result.note("masks", f"{kind} differs in {apart} pixels (IoU {iou:.4f})", reason, i, j)
            why = why and reason
    return why


def _explanation(a: ComparedImage, i: int, b: ComparedImage, j: int, result: ImageComparison) -> str | None:
    if a.fit is None or b.fit is None or i in a.fit.strays or j in b.fit.strays:
        return None
    result.profiles = a.fit.options.profile, b.fit.options.profile
    return None if a.fit.options == b.fit.options else "profile"


def _compare_rows(
    a: ComparedImage, i: int, b: ComparedImage, j: int, why: str | None, result: ImageComparison
) -> None:
    rows_a = a.stored.info_rows
    rows_b = b.stored.info_rows
    if rows_a is None or rows_b is None:
        return
    result.compared["gt_info"] += 1
    if i >= len(rows_a) or j >= len(rows_b):
        result.note("gt_info", "its row is missing", None, i, j)
        return
    keys = [key for key in INFO_KEYS if not _same_numbers(rows_a[i].get(key), rows_b[j].get(key))]
    if keys:
        reason = None
        if why and a.row_is_right(i, rows_a[i]) and b.row_is_right(j, rows_b[j]):
            reason = _explanation(a, i, b, j, result) or "rasterisation"
        message = f"{keys[0]} is {rows_a[i].get(keys[0])} against {rows_b[j].get(keys[0])}"
        result.note("gt_info", message, reason, i, j)


def _same_numbers(a: Any, b: Any) -> bool:
    try:
        return a == b or np.allclose(a, b, rtol=0, atol=_SAME_NUMBER)
    except (TypeError, ValueError):
        return False


def _compare_annotations(
    a: ComparedImage, i: int, b: ComparedImage, j: int, why: str | None, result: ImageComparison
) -> None:
    if a.stored.annotations is None or b.stored.annotations is None:
        return
    if a.annotations is None or b.annotations is None:
        return
    facts = [
        annotation and (annotation.category_id, annotation.bbox, annotation.area, annotation.run_lengths())
        for annotation in (a.annotations.get(i), b.annotations.get(j))
    ]
    result.compared["coco"] += any(facts)
    if facts[0] != facts[1]:
        explained = why not in (None, "identical") and a.annotation_fits(i) and b.annotation_fits(j)
        message = "the annotations differ" if all(facts) else "only one has an annotation"
        result.note("coco", message, why if explained else None, i, j)


def _compare_coco_images(a: ComparedImage, b: ComparedImage, result: ImageComparison) -> None:
    if a.stored.annotations is None or b.stored.annotations is None:
        return
    for name, side in (("A", a), ("B", b)):
        if side.annotations is None and a.stored.annotations != b.stored.annotations:
            result.note("coco", f"{name}'s annotations do not correspond to its visible instances")
    names = [str((side.stored.coco_image or {}).get("file_name")) for side in (a, b)]
    if names[0] != names[1]:
        same_image = names[0].rpartition(".")[0] == names[1].rpartition(".")[0]
        expected = "file name suffix" if same_image else None
        result.note("coco", f"file_name is {names[0]} against {names[1]}", expected)
