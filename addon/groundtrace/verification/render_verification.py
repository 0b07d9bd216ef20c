"""Compares rasterized, posed models with a ray tracer's depth and object index of the same scene.

Its depth is exact, so a model is visible just where its surface has that depth, and needs no tolerance of
millimetres. What the models do not explain is counted, for the caller to look into or to refuse.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.camera import Box, Camera
from ..core.mask import Mask
from ..core.poses import Bools, Floats, Ints
from ..core.render_passes import RenderPasses
from ..labelling.masks import InstanceMasks, Silhouette, render_silhouettes, split_identity
from ..labelling.options import PROFILES
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol

_EXACT = PROFILES["exact"]
_OCCLUDER_SAMPLES = 4
_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_SIDES_AND_CORNERS = (*_SIDES, (-1, -1), (-1, 1), (1, -1), (1, 1))


@dataclass(frozen=True)
class DepthAgreement:
    """The masks that an exact depth image gives, and how far they can be trusted."""

    masks: list[InstanceMasks]
    is_doubtful: bool
    """The depth lies behind a model, fits two at once, or fits one that is not rendered."""
    occluders_m: Floats
    """(N, 3) in the camera's frame: a sample of the points that hide a model and lie on no other."""


@dataclass(frozen=True)
class PassAgreement:
    """The masks that a renderer's object index gives, and the instances whose models do not fit them."""

    masks: list[InstanceMasks]
    misplaced_px: dict[int, int]
    """By instance: the pixels at which the render shows it outside its model."""
    missing_px: dict[int, int]
    """By instance: the pixels at which the render sees past its model."""


@dataclass(frozen=True)
class _SilhouetteFit:
    """One silhouette against the depth, over the silhouette's box."""

    covered: Bools
    agrees: Bools
    inverse_depth_error: Floats
    """The render's inverse depth less the model's: positive where the render has something nearer."""

    @property
    def seen_past(self) -> Bools:
        return self.covered & ~self.agrees & (self.inverse_depth_error < 0)


def agree_with_depth(
    instances: Sequence[PosedMesh], camera: Camera, depth_m: Floats, unrendered: Collection[int]
) -> DepthAgreement:
    """Finds what each instance shows, from (H, W) `depth_m` with `inf` or 0 where it has no surface."""
    silhouettes = render_silhouettes(instances, camera, _EXACT)
    rendered = _inverse_depth_of(depth_m)
    comparisons = [_compare(silhouette, rendered, camera) for silhouette in silhouettes]
    identity = np.zeros(camera.image.shape, dtype=np.int32)
    least_error = np.full(camera.image.shape, np.inf, dtype=np.float32)
    is_doubtful = False
    for index, (silhouette, comparison) in enumerate(zip(silhouettes, comparisons, strict=True)):
        if index not in unrendered:
            here = silhouette.box.within(camera.image)
            error = np.abs(comparison.inverse_depth_error)
            is_tied = comparison.agrees & (
                np.abs(error - least_error[here]) < tol.TIED * silhouette.inverse_depth
            )
            is_doubtful |= np.count_nonzero(is_tied) > _flipped_px(silhouette.box)
            fits_best = comparison.agrees & (error < least_error[here])
            np.copyto(identity[here], index + 1, where=fits_best)
            np.copyto(least_error[here], error, where=fits_best)

    masks = []
    occluders_m = [np.empty((0, 3))]
    for index, (silhouette, comparison) in enumerate(zip(silhouettes, comparisons, strict=True)):
        box = silhouette.box
        owners = identity[box.within(camera.image)]
        unowned = owners == 0
        if index in unrendered:
            is_doubtful |= np.count_nonzero(comparison.agrees & unowned) > _flipped_px(box)
            full = comparison.covered
        else:
            seen_past = comparison.seen_past
            is_doubtful |= np.count_nonzero(seen_past) > _flipped_px(box)
            full = comparison.covered & ~seen_past
            occluders_m.append(_sample_points(full & unowned, box, camera, depth_m))
        masks.append(_masks_of(silhouette, full, owners == index + 1, rendered, camera))
    return DepthAgreement(masks, bool(is_doubtful), np.concatenate(occluders_m))


def agree_with_passes(
    instances: Sequence[PosedMesh], camera: Camera, passes: RenderPasses, unrendered: Collection[int]
) -> PassAgreement:
    """Takes what each instance shows from the renderer's object index, and tests its model against that."""
    silhouettes = render_silhouettes(instances, camera, _EXACT)
    rendered = _inverse_depth_of(passes.depth_m)
    identity = _settle_shared_indices(silhouettes, camera, passes, rendered, unrendered)
    agreement = PassAgreement([], {}, {})
    for index, visible_mask in enumerate(split_identity(identity, len(instances))):
        silhouette = silhouettes[index]
        silhouette.widen(visible_mask.box)
        comparison = _compare(silhouette, rendered, camera)
        visible = visible_mask.over(silhouette.box)
        full = comparison.covered | visible
        if index not in unrendered:
            with np.errstate(divide="ignore", invalid="ignore"):
                model_m = _EXACT.near_m / silhouette.inverse_depth
                behind_m = passes.depth_m[silhouette.box.within(camera.image)] - model_m
            tolerance_m = tol.MISPLACED_SHARE_OF_DIAGONAL * instances[index].mesh_m.diagonal
            allowed_px = _flipped_px(silhouette.box) + tol.MISPLACED_SHARE_OF_PIXELS * visible_mask.count
            seen_past = comparison.seen_past
            misplaced_px = np.count_nonzero(visible & ~comparison.agrees & (behind_m < -tolerance_m))
            missing_px = np.count_nonzero(seen_past & (~visible | (behind_m > tolerance_m)))
            if misplaced_px > allowed_px:
                agreement.misplaced_px[index] = int(misplaced_px)
            if missing_px > allowed_px:
                agreement.missing_px[index] = int(missing_px)
            else:  # the renderer decides the few pixels of the outline
                full &= visible | ~seen_past
        agreement.masks.append(_masks_of(silhouette, full, visible, rendered, camera))
    return agreement


def identity_of(masks: Sequence[InstanceMasks], camera: Camera) -> Ints:
    """An (H, W) image with k + 1 where instance k is visible, and 0 elsewhere."""
    identity = np.zeros(camera.image.shape, dtype=np.int32)
    for index, instance in enumerate(masks):
        identity[instance.visible.box.within(camera.image)][instance.visible.pixels] = index + 1
    return identity


def _inverse_depth_of(depth_m: Floats) -> Floats:
    inverse_depth = np.zeros(depth_m.shape, dtype=np.float32)
    return np.divide(np.float32(_EXACT.near_m), depth_m, out=inverse_depth, where=depth_m > 0)


def _flipped_px(box: Box) -> float:
    """How many pixels of a silhouette in this box two right renderers may disagree on."""
    return tol.FLIPPED_PX + tol.FLIPPED_SHARE_OF_OUTLINE * 2 * sum(box.shape)


def _compare(silhouette: Silhouette, rendered: Floats, camera: Camera) -> _SilhouetteFit:
    rasterized = silhouette.inverse_depth
    covered = rasterized > 0
    inverse_depth_error = rendered[silhouette.box.within(camera.image)] - rasterized
    error = np.abs(inverse_depth_error)
    agrees = error < tol.SAME_SURFACE * rasterized
    differs = covered & ~agrees
    if not differs.any():
        return _SilhouetteFit(covered, agrees, inverse_depth_error)

    near = _places(differs & (error < tol.LARGEST_SNAP_ERROR * rasterized))
    around = _around(rasterized, near, _SIDES)
    steps = np.where(around > 0, np.abs(around - rasterized[near]), np.nan)
    # Of two opposite neighbours, the one that differs more may lie across an edge.
    slope = np.nansum([np.fmin(steps[0], steps[1]), np.fmin(steps[2], steps[3])], axis=0)
    agrees[near] = error[near] < tol.SAME_SURFACE * rasterized[near] + tol.SNAP_PX * slope

    # Where a model hides a part of itself, a flipped pixel of that inner outline still shows the model.
    enclosed = np.zeros_like(agrees)
    enclosed[1:-1, 1:-1] = agrees[:-2, 1:-1] & agrees[2:, 1:-1] & agrees[1:-1, :-2] & agrees[1:-1, 2:]
    lone = _places(enclosed & covered & ~agrees)
    nearest_around = _around(rasterized, lone, _SIDES_AND_CORNERS).max(axis=0)
    pixel_width = nearest_around / camera.fx
    is_at_inner_outline = nearest_around - rasterized[lone] > tol.INNER_OUTLINE_STEP_PX * pixel_width
    is_on_nearer_side = (
        np.abs(rasterized[lone] + inverse_depth_error[lone] - nearest_around)
        < tol.INNER_OUTLINE_STEP_PX * pixel_width
    )
    agrees[lone] = (inverse_depth_error[lone] < 0) | (is_at_inner_outline & is_on_nearer_side)
    return _SilhouetteFit(covered, agrees, inverse_depth_error)


def _places(pixels: Bools) -> tuple[Ints, Ints]:
    """The rows and columns of the true pixels; several times as fast as `np.nonzero` in two dimensions."""
    return np.divmod(np.flatnonzero(pixels), pixels.shape[1])


def _around(values: Floats | Ints, places: tuple[Ints, Ints], steps: Sequence[tuple[int, int]]) -> Floats:
    """(len(steps), N): the neighbours of N places. Beyond the array's edge, a place is its own."""
    down, across = np.array(steps).T[..., None]
    rows = np.minimum(np.maximum(places[0] + down, 0), values.shape[0] - 1)
    columns = np.minimum(np.maximum(places[1] + across, 0), values.shape[1] - 1)
    return values[rows, columns]


def _sample_points(pixels: Bools, box: Box, camera: Camera, depth_m: Floats) -> Floats:
    """The rendered points at a few of these pixels, or none if flipped pixels can account for them."""
    places = np.flatnonzero(pixels)
    if len(places) <= _flipped_px(box):
        return np.empty((0, 3))
    shares = (np.arange(_OCCLUDER_SAMPLES) + 0.5) / _OCCLUDER_SAMPLES
    rows, columns = np.divmod(places[(shares * len(places)).astype(int)], pixels.shape[1])
    rows += box.y0
    columns += box.x0
    return camera.rays(np.column_stack([columns, rows])) * depth_m[rows, columns, None]


def _masks_of(
    silhouette: Silhouette, full: Bools, visible: Bools, rendered: Floats, camera: Camera
) -> InstanceMasks:
    box = silhouette.box
    full_mask = Mask.of(full, box)
    is_whole = np.count_nonzero(visible) == full_mask.count
    valid_count = int(np.count_nonzero(full & (rendered[box.within(camera.image)] > 0)))
    return silhouette.masks(full_mask, full_mask if is_whole else Mask.of(visible, box), valid_count)


def _settle_shared_indices(
    silhouettes: Sequence[Silhouette],
    camera: Camera,
    passes: RenderPasses,
    rendered: Floats,
    unrendered: Collection[int],
) -> Ints:
    """Gives a pixel whose index several instances share to the one whose surface lies at its depth."""
    identity = np.where(passes.index > len(silhouettes), 0, passes.index)
    for shared_index, identities in passes.shared.items():
        unsettled = passes.index == shared_index
        candidates = [value for value in identities if value > 0 and value - 1 not in unrendered]
        for value in candidates:
            here = silhouettes[value - 1].box.within(camera.image)
            fits = unsettled[here] & _compare(silhouettes[value - 1], rendered, camera).agrees
            identity[here][fits] = value
            unsettled[here] &= ~fits
        if candidates and 0 not in identities:
            # No scenery has this index, so what is left is a flipped pixel beside its owner, or misplaced.
            left = _places(unsettled)
            around = _around(identity, left, _SIDES_AND_CORNERS)
            beside = np.where(np.isin(around, candidates), around, 0).max(axis=0)
            identity[left] = np.where(beside > 0, beside, candidates[0])
    return identity
