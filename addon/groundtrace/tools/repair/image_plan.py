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
from ..diagnose.assignment import Assignment
from ..diagnose.mask_profile import FEWEST_MISSED_PX, MaskRenderer, is_another_shape
from ..diagnose.reconcile import LabelMatch, UnsettledError, close_counts


def verified(
    reading: LabelMatch, drawn: Sequence[InstanceMasks], fits: Sequence[DepthFit], *, has_depth: bool
) -> LabelMatch:
    """The reading without the empty labels that it gave to the wrong poses, so that those get new ones.

    An empty mask or row does not say whose it is, and boxes alone cannot tell what is hidden.

    Raises:
        UnsettledError: The depth contradicts a pose, or a mask that shows something is not its pose's.
    """
    for pose, fit in enumerate(fits):
        if fit.verdict == "wrong":
            remedy = "Correct that pose; " + command("check", deep="") + " lists all such"
            raise UnsettledError(f"pose {pose} is wrong: {fit.reason}", remedy)
    for pose, masks in enumerate(drawn):
        _require_same_shape(pose, "mask", reading.full_mask(pose), masks.full)
        if has_depth:  # without it, an occluder that has no label is not drawn
            _require_same_shape(pose, "mask_visib", reading.visible_mask(pose), masks.visible)
    if reading.is_aligned:  # nothing moves, so an empty label is its writer's word on that very pose
        return reading

    def vouched_for(assignment: Assignment, stored: dict[int, Mask] | None, own: list[Mask]) -> Assignment:
        return {pose: k for pose, k in assignment.items() if (stored or {})[k].count or not own[pose].count}

    full = vouched_for(reading.full, reading.evidence.full, [masks.full for masks in drawn])
    visible = vouched_for(reading.visible, reading.evidence.visible, [masks.visible for masks in drawn])
    for pose, k in full.items():  # a full mask that shows the pose vouches for the visible one of its number
        if (reading.evidence.full or {})[k].count and reading.visible.get(pose) == k:
            visible[pose] = k
    reading = replace(reading, full=full, visible=visible)
    rows = {pose: j for pose, j in reading.row.items() if _may_keep_row(reading, pose, drawn[pose])}
    return replace(reading, row=rows)


def require_empty_rows_placed(reading: LabelMatch) -> None:
    """Where nothing can be drawn: refuses to move an empty row to a pose that no mask shows to be unseen."""
    for pose, j in reading.row.items():
        has_moved = j != pose and reading.evidence.rows.empty[j]
        lacks_mask = reading.evidence.visible is not None and pose not in reading.visible
        if has_moved and lacks_mask and not reading.is_off_image(pose):
            cause = f"pose {pose} may be visible, and only an empty row is left for it"
            raise UnsettledError(cause, "Give the meshes with " + flag("models"))


def _require_same_shape(pose: int, folder: str, stored: Mask | None, drawn: Mask) -> None:
    if stored and stored.count and is_another_shape(stored, drawn):
        cause = f"the file in {folder} for pose {pose} overlaps its model with IoU {stored.iou(drawn):.2f}"
        raise UnsettledError(cause, "If the poses are right, run " + command("annotate"))


def _may_keep_row(reading: LabelMatch, pose: int, drawn: InstanceMasks) -> bool:
    rows = reading.evidence.rows
    j = reading.row[pose]
    if not rows.empty[j]:
        return True
    if drawn.visible.count and pose not in reading.visible:
        return False
    return bool(np.isnan(rows.count_all[j]) or close_counts(rows.count_all[j], drawn.canvas_count))


LOWER_BOUNDS = (
    "a rebuilt row's bbox_obj, px_count_all and visib_fract cover only the part inside the image,"
    " as the rest takes the mesh"
)
NO_FULL_MASK = (
    "a rebuilt row's bbox_obj, px_count_all, px_count_valid and visib_fract cover only the visible part,"
    " as there is no full mask"
)

REDRAWN = "an object that was labelled empty is in plain view, so its masks were drawn and its pose kept"
NOT_DRAWN = "the result was not verified against the meshes and the depth, as that takes both, and OpenGL"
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


@dataclass(frozen=True)
class Planner:
    reading: LabelMatch
    image: Image | None
    """None unless every pose has a mesh."""
    depth: DepthFile | None
    delta_mm: float
    caveats: tuple[str, ...] = ()

    @cached_property
    def _drawn(self) -> list[InstanceMasks]:
        """Every instance's masks, drawn in the profile that the image's stored masks follow."""
        assert self.image
        full = {pose: mask for pose in self.reading.poses if (mask := self.reading.full_mask(pose))}
        visible = {pose: mask for pose in self.reading.poses if (mask := self.reading.visible_mask(pose))}
        return MaskRenderer(self.image).fit_profile(full, visible, self.delta_mm).drawn

    @cached_property
    def _missed(self) -> dict[int, InstanceMasks]:
        """The poses at which the depth image shows the model, although they are labelled as unseen.

        BlenderProc leaves the masks of whatever is nearer than 0.1 m empty.
        """
        reading = self.reading
        unseen = [p for p in reading.poses if reading.evidence.outlines[p].in_image is not None]
        unseen = [p for p in unseen if not self._is_seen(p)]
        if not (unseen and self.image and self.depth):
            return {}
        # With one step of depth for a tolerance, even a thin unlabelled cover hides what is beneath it.
        strictly = render_masks(self.image, MaskOptions(delta_mm=self.depth.scale_mm))
        missed = [pose for pose in unseen if strictly[pose].visible.count >= FEWEST_MISSED_PX]
        drawn = render_masks(self.image, MaskOptions(delta_mm=self.delta_mm)) if missed else []
        return {pose: drawn[pose] for pose in missed}

    def verified(self, trust_poses: bool) -> "Planner":
        """The planner for what the meshes and the depth bear out of the reading. See `verifying.verified`."""
        drawn = None
        with suppress(SetupError):  # without OpenGL, the plan says that it was not verified
            drawn = self._drawn if self.image else None
        if self.image is None or drawn is None:
            require_empty_rows_placed(self.reading)
            return replace(self, caveats=(NOT_DRAWN,))
        fits = [] if trust_poses else fit_to_depth(self.image)
        reading = verified(self.reading, drawn, fits, has_depth=self.depth is not None)
        return replace(self, reading=reading, caveats=() if self.depth else (NOT_DRAWN,))

    def plan(self, cause: str, drop: Drop) -> ImagePlan:
        stored = self.reading.evidence.stored
        plan = ImagePlan(stored.image_id, (stored.camera.width, stored.camera.height), cause)
        plan.caveats.update(self.caveats)
        for pose in self.reading.poses:
            if drop != "none" and self.reading.is_outside(pose):
                plan.dropped[pose] = "outside"
            elif drop == "invisible" and pose in self._missed:
                plan.entries.append(self._redrawn_entry(pose, plan))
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
        outline = self.reading.evidence.outlines[pose]
        if self.image and self.depth:
            return False
        if outline.shape is None:
            has_silhouette = (self.reading.full_mask(pose) or EMPTY).count > 0
            return outline.is_too_near or (outline.origin_in_image and not has_silhouette)
        return outline.in_image is not None and outline.is_too_near

    def _is_seen(self, pose: int) -> bool:
        seen = self.reading.is_seen(pose)
        return self._visible(pose).count > 0 if seen is None else seen

    def _entry(self, pose: int, plan: ImagePlan) -> Entry:
        """Keeps each label that was found for the pose, and rebuilds the others that the scene has."""
        reading = self.reading
        stored = reading.evidence.stored
        entry = Entry(pose, reading.row[pose] if pose in reading.row else self._row(pose, plan))
        if stored.full_files is not None:
            if pose in reading.full:
                entry.full = stored.full_files[reading.full[pose]]
            else:
                entry.full = mask_png(self._full(pose), *plan.size)
        if stored.visible_files is not None:
            if pose in reading.visible:
                entry.visible = stored.visible_files[reading.visible[pose]]
            else:
                entry.visible = mask_png(self._visible(pose), *plan.size)
        if stored.annotations is None:
            return entry
        if pose in reading.annotation:
            entry.annotation = stored.annotations.index(reading.annotation[pose])
        elif self._is_seen(pose) and (visible := self._visible(pose)).count:
            row = entry.row if isinstance(entry.row, dict) else (stored.info_rows or [])[reading.row[pose]]
            full = reading.full_mask(pose) or (self._full(pose) if self.image else visible)
            obj_id = stored.poses.obj_ids[pose]
            fraction = float(row.get("visib_fract", 1.0))
            entry.annotation = Segment.of(len(plan.entries), obj_id, full, visible, fraction, plan.size)
        return entry

    def _redrawn_entry(self, pose: int, plan: ImagePlan) -> Entry:
        stored = self.reading.evidence.stored
        drawn = self._missed[pose]
        old = (stored.info_rows or [])[self.reading.row[pose]] if pose in self.reading.row else {}
        row = old | info_row(drawn)
        entry = Entry(pose, row)
        if stored.full_files is not None:
            entry.full = mask_png(drawn.full, *plan.size)
        if stored.visible_files is not None:
            entry.visible = mask_png(drawn.visible, *plan.size)
        if stored.annotations is not None:
            ids = len(plan.entries), stored.poses.obj_ids[pose]
            entry.annotation = Segment.of(*ids, drawn.full, drawn.visible, row["visib_fract"], plan.size)
        plan.caveats.add(REDRAWN)
        return entry

    def _visible(self, pose: int) -> Mask:
        if mask := self.reading.visible_mask(pose):
            return mask
        if self.reading.is_seen(pose) is False:
            return EMPTY
        return self._require_drawn(pose, "visible mask").visible

    def _full(self, pose: int) -> Mask:
        if mask := self.reading.full_mask(pose):
            return mask
        if self.reading.is_off_image(pose):
            return EMPTY
        drawn = self._require_drawn(pose, "full mask").full
        visible = self.reading.visible_mask(pose) or EMPTY
        box = drawn.box | visible.box
        return Mask.of(drawn.over(box) | visible.over(box), box)

    def _require_drawn(self, pose: int, lacking: str) -> InstanceMasks:
        if self.image is None:
            raise UnsettledError(
                f"pose {pose} may be visible and has no {lacking}", "Give the meshes with " + flag("models")
            )
        return self._drawn[pose]

    def _row(self, pose: int, plan: ImagePlan) -> dict[str, Any]:
        """Rebuilds an info row from the masks, and from the mesh where there is one."""
        camera = self.reading.evidence.stored.camera
        visible = self._visible(pose)
        if self.image or pose in self.reading.full or self.reading.is_off_image(pose):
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
            drawn = self._drawn[pose]
            if beyond := drawn.canvas_count - drawn.full.count:
                canvas_box |= drawn.canvas_box
                canvas_count += beyond
        elif not camera.image.holds_clear(full.box):
            plan.caveats.add(LOWER_BOUNDS)
        return info_row(InstanceMasks(full, visible, canvas_box, max(canvas_count, visible.count), valid))
