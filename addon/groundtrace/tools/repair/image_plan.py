"""Plans the smallest change that aligns one image's poses, rows, masks and annotations, and verifies it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import SetupError
from ...core.mask import EMPTY, Mask
from ...core.messages import command, flag
from ...datasets.bop.coco import Segment
from ...datasets.bop.image_files import mask_png
from ...datasets.bop.scene import DepthFile
from ...datasets.bop.writer import info_row
from ...datasets.image import Image, render_masks
from ...datasets.pose_check import fit_to_depth
from ...labelling.masks import InstanceMasks
from ...labelling.options import Drop, MaskOptions
from ...verification.pose_check import DepthFit
from ..diagnose.label_matching import Assignment, LabelMatch, UnsettledError, close_counts
from ..diagnose.mask_profile import FEWEST_MISSED_PX, MaskRenderer, is_another_shape


def verified(
    match: LabelMatch, rendered: Sequence[InstanceMasks], fits: Sequence[DepthFit], *, has_depth: bool
) -> LabelMatch:
    """The match without the empty labels that it gave to the wrong poses, so that those get new ones.

    An empty mask or row does not say whose it is, and boxes alone cannot tell what is hidden.

    Raises:
        UnsettledError: The depth contradicts a pose, or a mask that shows something is not its pose's.
    """
    for pose, fit in enumerate(fits):
        if fit.verdict == "wrong":
            remedy = "Correct that pose; " + command("check", deep="") + " lists all such"
            raise UnsettledError(f"pose {pose} is wrong: {fit.reason}", remedy)
    for pose, masks in enumerate(rendered):
        _require_same_shape(pose, "mask", match.full_mask(pose), masks.full)
        if has_depth:  # without it, an occluder that has no label is not rendered
            _require_same_shape(pose, "mask_visib", match.visible_mask(pose), masks.visible)
    if match.is_aligned:  # nothing moves, so an empty label is what its writer meant for that very pose
        return match

    def confirmed(assignment: Assignment, stored: dict[int, Mask] | None, own: list[Mask]) -> Assignment:
        return {pose: k for pose, k in assignment.items() if (stored or {})[k].count or not own[pose].count}

    full = confirmed(match.full, match.evidence.full, [masks.full for masks in rendered])
    visible = confirmed(match.visible, match.evidence.visible, [masks.visible for masks in rendered])
    for pose, k in full.items():  # a full mask that shows the pose confirms the visible one of its number
        if (match.evidence.full or {})[k].count and match.visible.get(pose) == k:
            visible[pose] = k
    match = replace(match, full=full, visible=visible)
    rows = {pose: j for pose, j in match.row.items() if _may_keep_row(match, pose, rendered[pose])}
    return replace(match, row=rows)


def require_empty_rows_placed(match: LabelMatch) -> None:
    """Without a rendering: refuses to move an empty row to a pose that no mask shows to be unseen."""
    for pose, j in match.row.items():
        has_moved = j != pose and match.evidence.rows.empty[j]
        lacks_mask = match.evidence.visible is not None and pose not in match.visible
        if has_moved and lacks_mask and not match.is_off_image(pose):
            cause = f"pose {pose} may be visible, and only an empty row is left for it"
            raise UnsettledError(cause, "Give the meshes with " + flag("models"))


def _require_same_shape(pose: int, folder: str, stored: Mask | None, rendered: Mask) -> None:
    if stored and stored.count and is_another_shape(stored, rendered):
        cause = f"the file in {folder} for pose {pose} overlaps its model with IoU {stored.iou(rendered):.2f}"
        raise UnsettledError(cause, "If the poses are right, run " + command("annotate"))


def _may_keep_row(match: LabelMatch, pose: int, rendered: InstanceMasks) -> bool:
    rows = match.evidence.rows
    j = match.row[pose]
    if not rows.empty[j]:
        return True
    if rendered.visible.count and pose not in match.visible:
        return False
    return bool(np.isnan(rows.count_all[j]) or close_counts(rows.count_all[j], rendered.canvas_count))


LOWER_BOUNDS = (
    "a rebuilt row's bbox_obj, px_count_all and visib_fract cover only the part inside the image,"
    " as the rest takes the mesh"
)
NO_FULL_MASK = (
    "a rebuilt row's bbox_obj, px_count_all, px_count_valid and visib_fract cover only the visible part,"
    " as there is no full mask"
)

RELABELLED = (
    "an object that was labelled empty is in plain view, so its masks were regenerated and its pose kept"
)
NOT_VERIFIED = "the result was not verified against the meshes and the depth, as that takes both, and OpenGL"
TOO_NEAR = (
    "a pose that is labelled empty was kept, as it may be nearer than 0.1 m, where BlenderProc labels"
    " nothing; the meshes and the depth would settle that"
)


@dataclass
class Entry:
    """One instance after the repair. A label is where it was found, or what it is rebuilt as."""

    old_index: int
    row: int | dict[str, Any] | None
    full: Path | bytes | None = None
    visible: Path | bytes | None = None
    annotation: int | Segment | None = None
    """Its place among the image's old annotations, or a new one."""


@dataclass
class ImagePlan:
    image_id: int
    size: tuple[int, int]
    cause: str
    entries: list[Entry] = field(default_factory=list)
    dropped: dict[int, str] = field(default_factory=dict)
    caveats: set[str] = field(default_factory=set)

    @property
    def rebuilt_rows(self) -> list[int]:
        return [index for index, entry in enumerate(self.entries) if isinstance(entry.row, dict)]

    @property
    def rebuilt_masks(self) -> list[int]:
        return [
            entry.old_index
            for entry in self.entries
            if isinstance(entry.full, bytes) or isinstance(entry.visible, bytes)
        ]


@dataclass(frozen=True)
class Planner:
    match: LabelMatch
    image: Image | None
    """None unless every pose has a mesh."""
    depth: DepthFile | None
    delta_mm: float
    caveats: tuple[str, ...] = ()

    @cached_property
    def _rendered(self) -> list[InstanceMasks]:
        """Every instance's masks, rendered in the profile that the image's stored masks follow."""
        assert self.image
        full = {pose: mask for pose in self.match.poses if (mask := self.match.full_mask(pose))}
        visible = {pose: mask for pose in self.match.poses if (mask := self.match.visible_mask(pose))}
        return MaskRenderer(self.image).fit_profile(full, visible, self.delta_mm).rendered

    @cached_property
    def _missed(self) -> dict[int, InstanceMasks]:
        """The poses at which the depth image shows the model, although they are labelled as unseen.

        BlenderProc leaves the masks of whatever is nearer than 0.1 m empty.
        """
        match = self.match
        unseen = [p for p in match.poses if match.evidence.projections[p].in_image is not None]
        unseen = [p for p in unseen if not self._is_seen(p)]
        if not (unseen and self.image and self.depth):
            return {}
        # With one step of depth for a tolerance, even a thin unlabelled cover hides what is beneath it.
        strictly = render_masks(self.image, MaskOptions(delta_mm=self.depth.scale_mm))
        missed = [pose for pose in unseen if strictly[pose].visible.count >= FEWEST_MISSED_PX]
        rendered = render_masks(self.image, MaskOptions(delta_mm=self.delta_mm)) if missed else []
        return {pose: rendered[pose] for pose in missed}

    def verified(self, trust_poses: bool) -> "Planner":
        """The planner for the part of the match that the meshes and the depth confirm."""
        rendered = None
        with suppress(SetupError):  # without OpenGL, the plan says that it was not verified
            rendered = self._rendered if self.image else None
        if self.image is None or rendered is None:
            require_empty_rows_placed(self.match)
            return replace(self, caveats=(NOT_VERIFIED,))
        fits = [] if trust_poses else fit_to_depth(self.image)
        match = verified(self.match, rendered, fits, has_depth=self.depth is not None)
        return replace(self, match=match, caveats=() if self.depth else (NOT_VERIFIED,))

    def plan(self, cause: str, drop: Drop) -> ImagePlan:
        stored = self.match.evidence.stored
        plan = ImagePlan(stored.image_id, (stored.camera.width, stored.camera.height), cause)
        plan.caveats.update(self.caveats)
        for pose in self.match.poses:
            if drop != "none" and self.match.is_outside(pose):
                plan.dropped[pose] = "outside"
            elif drop == "invisible" and pose in self._missed:
                plan.entries.append(self._rendered_entry(pose, plan))
            elif drop == "invisible" and not self._is_seen(pose) and self._may_be_missed(pose):
                plan.caveats.add(TOO_NEAR)
                plan.entries.append(self._entry(pose, plan))
            elif drop == "invisible" and not self._is_seen(pose):
                plan.dropped[pose] = "invisible"
            else:
                plan.entries.append(self._entry(pose, plan))
        return plan

    def _may_be_missed(self, pose: int) -> bool:
        """Whether an empty label may be its writer's fault, and nothing can show if it is."""
        projection = self.match.evidence.projections[pose]
        if self.image and self.depth:
            return False
        if projection.shape is None:
            has_silhouette = (self.match.full_mask(pose) or EMPTY).count > 0
            return projection.is_too_near or (projection.origin_in_image and not has_silhouette)
        return projection.in_image is not None and projection.is_too_near

    def _is_seen(self, pose: int) -> bool:
        seen = self.match.is_seen(pose)
        return self._visible(pose).count > 0 if seen is None else seen

    def _entry(self, pose: int, plan: ImagePlan) -> Entry:
        """Keeps each label that was found for the pose, and rebuilds the others that the scene has."""
        match = self.match
        stored = match.evidence.stored
        entry = Entry(pose, match.row[pose] if pose in match.row else self._row(pose, plan))
        if stored.full_files is not None:
            if pose in match.full:
                entry.full = stored.full_files[match.full[pose]]
            else:
                entry.full = mask_png(self._full(pose), *plan.size)
        if stored.visible_files is not None:
            if pose in match.visible:
                entry.visible = stored.visible_files[match.visible[pose]]
            else:
                entry.visible = mask_png(self._visible(pose), *plan.size)
        if stored.annotations is None:
            return entry
        if pose in match.annotation:
            entry.annotation = stored.annotations.index(match.annotation[pose])
        elif self._is_seen(pose) and (visible := self._visible(pose)).count:
            row = entry.row if isinstance(entry.row, dict) else (stored.info_rows or [])[match.row[pose]]
            full = match.full_mask(pose) or (self._full(pose) if self.image else visible)
            obj_id = stored.poses.obj_ids[pose]
            fraction = float(row.get("visib_fract", 1.0))
            entry.annotation = Segment.of(len(plan.entries), obj_id, full, visible, fraction, plan.size)
        return entry

    def _rendered_entry(self, pose: int, plan: ImagePlan) -> Entry:
        stored = self.match.evidence.stored
        rendered = self._missed[pose]
        old = (stored.info_rows or [])[self.match.row[pose]] if pose in self.match.row else {}
        row = old | info_row(rendered)
        entry = Entry(pose, row)
        if stored.full_files is not None:
            entry.full = mask_png(rendered.full, *plan.size)
        if stored.visible_files is not None:
            entry.visible = mask_png(rendered.visible, *plan.size)
        if stored.annotations is not None:
            ids = len(plan.entries), stored.poses.obj_ids[pose]
            entry.annotation = Segment.of(
                *ids, rendered.full, rendered.visible, row["visib_fract"], plan.size
            )
        plan.caveats.add(RELABELLED)
        return entry

    def _visible(self, pose: int) -> Mask:
        if mask := self.match.visible_mask(pose):
            return mask
        if self.match.is_seen(pose) is False:
            return EMPTY
        return self._require_rendered(pose, "visible mask").visible

    def _full(self, pose: int) -> Mask:
        if mask := self.match.full_mask(pose):
            return mask
        if self.match.is_off_image(pose):
            return EMPTY
        rendered = self._require_rendered(pose, "full mask").full
        visible = self.match.visible_mask(pose) or EMPTY
        box = rendered.box | visible.box
        return Mask.of(rendered.over(box) | visible.over(box), box)

    def _require_rendered(self, pose: int, lacking: str) -> InstanceMasks:
        if self.image is None:
            raise UnsettledError(
                f"pose {pose} may be visible and has no {lacking}", "Give the meshes with " + flag("models")
            )
        return self._rendered[pose]

    def _row(self, pose: int, plan: ImagePlan) -> dict[str, Any]:
        """Rebuilds an info row from the masks, and from the mesh where there is one."""
        camera = self.match.evidence.stored.camera
        visible = self._visible(pose)
        if self.image or pose in self.match.full or self.match.is_off_image(pose):
            full = self._full(pose)
        else:
            full = visible
            plan.caveats.add(NO_FULL_MASK)
        valid = full.count
        if self.depth and full.count:
            depth_m = self.depth.read_m(camera)[full.box.within(camera.image)]
            valid = int(np.count_nonzero(depth_m[full.pixels] > 0))

        canvas_box = full.box
        canvas_count = full.count
        if self.image:  # the masks end at the image's edge, and the row counts what lies beyond it too
            rendered = self._rendered[pose]
            if beyond := rendered.canvas_count - rendered.full.count:
                canvas_box |= rendered.canvas_box
                canvas_count += beyond
        elif not camera.image.holds_clear(full.box):
            plan.caveats.add(LOWER_BOUNDS)
        return info_row(InstanceMasks(full, visible, canvas_box, max(canvas_count, visible.count), valid))
