"""Works out which of an image's rows and masks belong to which pose, and so why they disagree.

Masks are matched to the poses by where the models project, and rows to the masks. Nothing is assumed from
counts alone. Where the evidence allows two matches, or none, the answer is `UnsettledError`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ...core.mask import Mask
from ...core.messages import command, flag
from ...core.poses import Floats
from ...datasets.bop.coco import Annotation, coco_box
from ...datasets.bop.gt_info import Rows, edges_of
from ...datasets.bop.image_entries import StoredImage
from .projections import Projection, mask_misfit

Assignment = dict[int, int]
"""Label by pose."""

_COST_ROUNDING = 1e-6  # costs that differ by less are sums of the same terms in another order
# Costs are in pixels of misfit. Leaving a visible label unpaired costs more than any possible pairing.
_VISIBLE_UNPAIRED = 1e6
_EMPTY_UNPAIRED = 10.0
_UNLIKELY_ROW = 1.5 * _EMPTY_UNPAIRED  # dearer than no row for a pose, unless no other pose takes that row
_SURE_FIT_PX = 2.5  # two renderers' boxes for one pose are this close

# Published rows and masks come from separate renders. So what describes one instance may differ by:
_FEW_PIXELS = 8  # in a count, besides a share of it; and so many pixels may have no mask at all
_COUNT_SHARE = 0.03
_BOX_PX = 3  # in a box's edge, besides a share of its size
_BOX_SHARE = 0.05
_STRAY_PIXELS = 2  # of a visible mask outside the full one, besides a share of it
_STRAY_SHARE = 0.02
_COCO_BOX_PX = 1  # COCO's box is one pixel wider than BOP's, and writers mix them up
_SAME_MASK_IOU = 0.9  # masks that overlap more show one instance

RENUMBERED = "the masks are numbered otherwise than the poses"
_RESTORE_POSE = "Restore that pose in scene_gt.json"
_ANNOTATE = command("annotate")


class UnsettledError(Exception):
    """Says what is wrong, and what would settle it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


def close_counts(a: float, b: float) -> bool:
    """Whether two pixel counts can be those of one instance."""
    return abs(a - b) <= _FEW_PIXELS + _COUNT_SHARE * max(a, b)


@dataclass(frozen=True)
class LabelEvidence:
    stored: StoredImage
    projections: list[Projection]
    rows: Rows
    full: dict[int, Mask] | None
    visible: dict[int, Mask] | None

    @classmethod
    def read(cls, stored: StoredImage, projections: list[Projection]) -> "LabelEvidence":
        masks = stored.read_masks(stored.full_files), stored.read_masks(stored.visible_files)
        return cls(stored, projections, Rows.of(stored.info_rows or []), *masks)


@dataclass(frozen=True)
class LabelMatch:
    """For each pose that has one, the index of its row and of its two masks."""

    evidence: LabelEvidence
    row: Assignment
    full: Assignment
    visible: Assignment

    @property
    def poses(self) -> range:
        return range(len(self.evidence.projections))

    def full_mask(self, pose: int) -> Mask | None:
        return (self.evidence.full or {})[self.full[pose]] if pose in self.full else None

    def visible_mask(self, pose: int) -> Mask | None:
        return (self.evidence.visible or {})[self.visible[pose]] if pose in self.visible else None

    def is_seen(self, pose: int) -> bool | None:
        """Whether the pose has a visible pixel. None if nothing on disk says."""
        if mask := self.visible_mask(pose):
            return mask.count > 0
        if pose in self.row:
            return not self.evidence.rows.empty[self.row[pose]]
        return False if self.is_off_image(pose) else None

    def is_off_image(self, pose: int) -> bool:
        """Whether the pose covers no pixel of the image, by its full mask or else by its model."""
        if mask := self.full_mask(pose):
            return mask.count == 0
        projection = self.evidence.projections[pose]
        return projection.shape is not None and projection.in_image is None

    def is_outside(self, pose: int) -> bool:
        """Whether the pose clears the image and its margin.

        Without a model, that takes an empty full mask and an origin that is out of view, and not near.
        """
        masks = self.full_mask(pose), self.visible_mask(pose)
        if any(mask.count for mask in masks if mask) or self.is_seen(pose):
            return False
        projection = self.evidence.projections[pose]
        if projection.shape:
            return projection.outside
        return self.is_off_image(pose) and not projection.origin_in_image and not projection.is_too_near

    def _lists(self) -> list[tuple[Assignment, int]]:
        """Each list of labels that the scene has, with its length."""
        lists = self.evidence.stored.info_rows, self.evidence.full, self.evidence.visible
        pairs = zip((self.row, self.full, self.visible), lists, strict=True)
        return [(assignment, len(labels)) for assignment, labels in pairs if labels is not None]

    @property
    def masks_are_renumbered(self) -> bool:
        return any(pose != index for pose, index in (*self.full.items(), *self.visible.items()))

    @property
    def is_aligned(self) -> bool:
        identity = dict(zip(self.poses, self.poses, strict=True))
        return all(assignment == identity and length == len(identity) for assignment, length in self._lists())

    @property
    def mostly_unmatched(self) -> bool:
        """Whether most of the visible rows, and more than one, belong to none of the poses."""
        visible_rows = set(np.flatnonzero(~self.evidence.rows.empty).tolist())
        unused = len(visible_rows - set(self.row.values()))
        return unused > max(1, len(visible_rows) / 2)

    def cause(self) -> tuple[str, str] | None:
        """The code of what happened to the rows or the masks' numbers, and the evidence."""
        for assignment, _ in self._lists():
            labels = [assignment[pose] for pose in sorted(assignment)]
            if labels != sorted(labels):
                return "index-drift", "rows or masks have changed places"
        rows = self.evidence.rows
        if unused := set(range(len(rows))) - set(self.row.values()):
            return "index-drift", f"row {min(unused)} describes none of the instances"
        lacking = [pose for pose in self.poses if pose not in self.row]
        if self.evidence.stored.info_rows is None or not lacking:
            return ("index-drift", RENUMBERED) if self.masks_are_renumbered else None
        listed = ", ".join(map(str, lacking[:8])) + (", ..." if lacking[8:] else "")
        named = f"poses {listed}" if lacking[1:] else f"pose {listed}"
        all_off_image = all(self.is_off_image(pose) for pose in lacking)
        if lacking == list(self.poses[len(rows) :]) and (rows.empty.any() or not all_off_image):
            return "cut-tail", f"the rows end early: there is none for {named}"
        if all_off_image:
            return "fov-exclusion", f"there is no row for {named}, outside the image"
        return "index-drift", f"there is no row for {named}, which may be in view; later rows have moved up"

    @cached_property
    def annotation(self) -> dict[int, Annotation]:
        """For each visible pose, the COCO annotation that describes it, if there is one."""
        left = list(self.evidence.stored.annotations or ())
        found = {}
        for pose in filter(self.is_seen, self.poses):
            costs = [self._annotation_misfit(pose, annotation) for annotation in left]
            if costs and np.isfinite(min(costs)):
                found[pose] = left.pop(int(np.argmin(costs)))
        return found

    def _annotation_misfit(self, pose: int, annotation: Annotation) -> float:
        if annotation.category_id != self.evidence.stored.poses.obj_ids[pose]:
            return np.inf
        if visible := self.visible_mask(pose):
            if not _coco_box_fits(annotation, visible, self.full_mask(pose)):
                return np.inf
            area = float(visible.count)
        else:
            area = self.evidence.rows.count_visible[self.row[pose]]
        if annotation.area is None or np.isnan(area):
            return 1.0
        return abs(annotation.area - area) if close_counts(annotation.area, area) else np.inf

    @property
    def coco_is_right(self) -> bool:
        annotations = self.evidence.stored.annotations
        if annotations is None or (self.evidence.stored.info_rows is None and self.evidence.visible is None):
            return True
        counts = self.evidence.rows.count_visible
        seen = filter(self.is_seen, self.poses)
        # A row with a few pixels may have an empty mask, and so no annotation.
        needed = {pose for pose in seen if pose in self.visible or counts[self.row[pose]] > _FEW_PIXELS}
        return (
            len(self.annotation) == len(annotations)
            and needed <= self.annotation.keys()
            and all(annotation.gt_id in (None, pose) for pose, annotation in self.annotation.items())
        )


def _coco_box_fits(annotation: Annotation, visible: Mask, full: Mask | None) -> bool:
    """Whether the box is that of one of the two masks. Without a full mask, it only has to hold the other."""
    if full:
        apart = np.abs(np.subtract([coco_box(visible), coco_box(full)], annotation.bbox))
        return bool(apart.max(axis=1).min() <= _COCO_BOX_PX)
    x, y, width, height = annotation.bbox
    left, top, right, bottom = visible.box
    return max(x - left, y - top, right - x - width, bottom - y - height) <= _COCO_BOX_PX


def _cost_table(poses: int, labels: Sequence[int], misfit: Callable[[int, int], float]) -> Floats:
    """(poses, labels): the misfit of every pose with every label."""
    table = [[misfit(pose, label) for label in labels] for pose in range(poses)]
    return np.array(table).reshape(poses, len(labels))


def match_labels(evidence: LabelEvidence) -> LabelMatch:
    """Assigns the full masks to the poses, then the visible masks, and then the rows."""
    projections = evidence.projections
    full_masks = evidence.full or {}
    visible_masks = evidence.visible or {}

    def full_misfit(pose: int, index: int) -> float:
        return mask_misfit(projections[pose], full_masks[index].box, whole=True)

    full = _assign_masks(evidence, full_masks, full_misfit, {k: k for k in full_masks}, "mask")

    def visible_misfit(pose: int, index: int) -> float:
        mask = visible_masks[index]
        if pose in full:
            stray = mask.count - mask.overlap(full_masks[full[pose]])
            if stray > _STRAY_PIXELS + _STRAY_SHARE * mask.count:
                return np.inf
        return mask_misfit(projections[pose], mask.box, whole=False)

    likeliest = {k: k for k in visible_masks}
    if visible_masks.keys() <= full_masks.keys():  # the two folders are numbered alike
        likeliest = {pose: k for pose, k in full.items() if k in visible_masks}
    visible = _assign_masks(evidence, visible_masks, visible_misfit, likeliest, "mask_visib")

    masks_only = LabelMatch(evidence, {}, full, visible)
    return LabelMatch(evidence, _assign_rows(masks_only), full, visible)


def _assign_masks(
    evidence: LabelEvidence,
    masks: dict[int, Mask],
    misfit: Callable[[int, int], float],
    likeliest: Assignment,
    folder: str,
) -> Assignment:
    """Assigns one folder's masks. `likeliest` is what their numbers say, and stands unless it is beaten."""
    if not masks:
        return {}
    projections = evidence.projections
    indices = sorted(masks)
    column = {k: j for j, k in enumerate(indices)}
    likeliest = {pose: k for pose, k in likeliest.items() if pose < len(projections)}
    fits = all(np.isfinite(misfit(pose, k)) for pose, k in likeliest.items())
    # A gap in the numbers, or a mask for every pose, shows that the masks are numbered by pose.
    numbered_by_pose = len(indices) == len(projections) or indices[-1] >= len(indices)
    follows_full_masks = folder == "mask_visib" and bool(evidence.full)

    if any(projection.shape is None for projection in projections):
        if not (fits and numbered_by_pose and indices[-1] < len(projections)):
            cause = f"{len(indices)} files in {folder} cannot be matched to {len(projections)} poses"
            raise UnsettledError(f"{cause} without the models", "Give them with " + flag("models"))
        return likeliest
    if fits and len(likeliest) == len(indices) == len(projections):  # as for nearly every image
        return likeliest
    costs = _cost_table(len(projections), indices, misfit)

    def without_empty(assignment: Assignment) -> Assignment:
        return {pose: k for pose, k in assignment.items() if masks[k].count}

    without_mask = np.array(
        [0.0 if projection.in_image is None else _EMPTY_UNPAIRED for projection in projections]
    )
    unused = np.array([_VISIBLE_UNPAIRED if masks[k].count else _EMPTY_UNPAIRED for k in indices])
    ordered, best = _assign_in_order(costs, without_mask, unused)
    assignment = {pose: indices[j] for pose, j in ordered.items()}
    if fits:
        cost = sum(costs[pose, column[k]] for pose, k in likeliest.items())
        cost += np.delete(without_mask, list(likeliest)).sum()
        cost += np.delete(unused, [column[k] for k in likeliest.values()]).sum()
        is_as_good = without_empty(likeliest) == without_empty(assignment) or cost <= best + _COST_ROUNDING
        is_confirmed = cost < _VISIBLE_UNPAIRED and (numbered_by_pose or follows_full_masks)
        if is_as_good or is_confirmed:
            assignment = likeliest
        elif best > cost / 2:  # neither match is clearly the better
            cause = f"the files in {folder} fit the poses in two ways"
            raise UnsettledError(cause, _ANNOTATE + " would regenerate them")
    elif folder == "mask" or follows_full_masks:  # a visible part alone could lie inside any pose's outline
        limit = np.inf if follows_full_masks else _SURE_FIT_PX
        assignment = {pose: indices[j] for pose, j in _complete_out_of_order(ordered, costs, limit).items()}

    for k in sorted(masks.keys() - assignment.values()):
        # A leftover that repeats another mask can go. Any other may be the last trace of a visible object.
        is_repeat = any(masks[k].iou(masks[other]) > _SAME_MASK_IOU for other in assignment.values())
        if masks[k].count and not is_repeat:
            cause = f"{folder} {k} shows an object where no pose puts one"
            raise UnsettledError(cause, f"{_RESTORE_POSE}; or, if the poses are right, run " + _ANNOTATE)
    return assignment


def _assign_rows(match: LabelMatch) -> Assignment:
    """Assigns the info rows, given a match whose masks are assigned."""
    rows = match.evidence.rows
    poses = match.poses
    if len(rows) == len(poses) and all(_row_misfit(match, pose, pose) <= _SURE_FIT_PX for pose in poses):
        return {pose: pose for pose in poses}
    costs = _cost_table(len(poses), range(len(rows)), partial(_row_misfit, match))
    without_row = np.array([0.0 if match.is_off_image(pose) else _EMPTY_UNPAIRED for pose in poses])
    unused = np.where(rows.empty, _EMPTY_UNPAIRED, _VISIBLE_UNPAIRED)
    # Rows that fit a pose very well are paired first, in any order, so that no loose fit takes their place.
    tight = np.where(costs <= _SURE_FIT_PX, costs, np.inf)
    assignment = _complete_out_of_order(_assign_in_order(tight, without_row, unused)[0], tight)
    free = costs.copy()
    free[list(assignment), :] = np.inf
    free[:, list(assignment.values())] = np.inf
    assignment = _complete_out_of_order(assignment | _assign_in_order(free, without_row, unused)[0], costs)

    for j in sorted(set(np.flatnonzero(~rows.empty).tolist()) - set(assignment.values())):
        _require_row_can_go(match, assignment, j)
    projections = match.evidence.projections
    lacks_evidence = any(projections[pose].shape is None and pose not in match.visible for pose in poses)
    if len(rows) != len(poses) and lacks_evidence and match.evidence.stored.info_rows is not None:
        cause = "neither masks nor models show which rows are missing"
        raise UnsettledError(cause, "Give the models with " + flag("models"))
    return assignment


def _require_row_can_go(match: LabelMatch, assignment: Assignment, j: int) -> None:
    """Raises `UnsettledError` if row `j`, which is visible and fits no pose, may be a real object's."""
    rows = match.evidence.rows
    if any(np.array_equal(rows.visible[j], rows.visible[other]) for other in assignment.values()):
        return  # listed twice
    if match.evidence.visible is None:
        cause = f"row {j} fits no pose, and there are no visible masks to decide"
        raise UnsettledError(cause, "If the poses are right, run " + _ANNOTATE)
    for pose in set(match.poses) - assignment.keys():
        mask = match.visible_mask(pose)
        projection = match.evidence.projections[pose]
        is_its_row = projection.row_misfit(rows.whole[j]) <= _SURE_FIT_PX if projection.shape else pose == j
        if mask and not mask.count and is_its_row:
            cause = f"row {j} says that pose {pose} is visible, and its mask says it is not"
            raise UnsettledError(cause, _ANNOTATE + " would decide")
    if len(assignment) == len(match.poses):
        raise UnsettledError(f"row {j} describes a visible object that has no pose", _RESTORE_POSE)


def _row_misfit(match: LabelMatch, pose: int, j: int) -> float:
    """How far, in pixels, row `j` is from describing the pose; `inf` if it cannot."""
    rows = match.evidence.rows
    projection = match.evidence.projections[pose]
    full = match.full_mask(pose)
    visible = match.visible_mask(pose)
    if rows.empty[j]:
        if visible and visible.count > _FEW_PIXELS:
            return np.inf
        lost_its_mask = bool(match.evidence.full) and full is None and not projection.may_be_empty
        if lost_its_mask and rows.count_valid[j] == 0:  # more likely the row of a pose outside the image
            return _UNLIKELY_ROW
        return _empty_row_misfit(rows, j, projection, full)
    has_whole_box = not np.isnan(rows.whole[j, 0])
    if visible is None:
        if has_whole_box:
            misfit = projection.row_misfit(rows.whole[j])
        else:
            misfit = projection.misfit(rows.visible[j], projection.in_image, whole=False)
        return misfit if projection.is_tight or np.isinf(misfit) else min(misfit, _SURE_FIT_PX)
    if not np.isnan(rows.count_visible[j]) and not close_counts(rows.count_visible[j], visible.count):
        return np.inf
    if not visible.count:
        could_be = np.isfinite(projection.row_misfit(rows.whole[j])) and not match.is_off_image(pose)
        return _SURE_FIT_PX if could_be else np.inf
    # One stray pixel can move a visible box far, so either box may confirm the row.
    apart_px = [np.abs(rows.visible[j] - edges_of(visible.box)).max()]
    if full and projection.camera.image.holds_clear(full.box):
        apart_px.append(np.abs(rows.whole[j] - edges_of(full.box)).max())
        misses_mask = apart_px[1] > _BOX_PX + _BOX_SHARE * max(full.box.shape)
        if misses_mask and not (projection.is_tight and projection.row_misfit(rows.whole[j]) <= _SURE_FIT_PX):
            return np.inf
    elif has_whole_box and np.isinf(projection.row_misfit(rows.whole[j])):
        return np.inf
    return float(np.nanmean(apart_px)) / 2 if np.fmin.reduce(apart_px) <= _BOX_PX else np.inf


def _empty_row_misfit(rows: Rows, j: int, projection: Projection, full: Mask | None) -> float:
    """The misfit of a row with nothing visible, by its silhouette's count: hidden, or out of view."""
    count_all = rows.count_all[j]
    count_valid = rows.count_valid[j]
    if full is None:
        return (
            np.inf if projection.shape and projection.in_image is None and count_valid > _FEW_PIXELS else 0.0
        )
    if count_valid > full.count and not close_counts(count_valid, full.count):
        return np.inf
    is_whole = projection.camera.image.holds_clear(full.box)
    if not count_all > 0 or close_counts(count_all, full.count):  # some writers put zeros in an empty row
        return 0.0 if count_all > 0 or not full.count else 1.0
    return np.inf if is_whole or count_all < full.count else 0.0


def _assign_in_order(costs: Floats, without_label: Floats, unused_label: Floats) -> tuple[Assignment, float]:
    """The cheapest assignment that keeps both lists' order. `costs` is (poses, labels).

    Among equals it is the one that pairs the earliest entries, which is what a cut tail leaves.
    """
    poses, labels = costs.shape
    rest = np.zeros((poses + 1, labels + 1))  # rest[i, j]: the least cost of poses i... and labels j...
    rest[-1, :-1] = np.cumsum(unused_label[::-1])[::-1]
    rest[:-1, -1] = np.cumsum(without_label[::-1])[::-1]
    for i in reversed(range(poses)):
        for j in reversed(range(labels)):
            rest[i, j] = min(
                costs[i, j] + rest[i + 1, j + 1],
                without_label[i] + rest[i + 1, j],
                unused_label[j] + rest[i, j + 1],
            )
    assignment = {}
    i = j = 0
    while i < poses and j < labels:
        if costs[i, j] + rest[i + 1, j + 1] <= rest[i, j] + _COST_ROUNDING:
            assignment[i] = j
            i += 1
            j += 1
        elif without_label[i] + rest[i + 1, j] <= rest[i, j] + _COST_ROUNDING:
            i += 1
        else:
            j += 1
    return assignment, float(rest[0, 0])


def _complete_out_of_order(assignment: Assignment, costs: Floats, limit: float = np.inf) -> Assignment:
    """Pairs what is left over, cheapest first. That finds entries which have changed places."""
    assignment = dict(assignment)
    for flat in np.argsort(costs, axis=None, kind="stable"):
        i, j = divmod(int(flat), costs.shape[1])
        if not costs[i, j] < limit:
            break
        if i not in assignment and j not in assignment.values():
            assignment[i] = j
    return assignment
