"""Full and visible masks of the instances in one image, and the counts that BOP keeps about them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core.camera import NOWHERE, Box, Camera
from ..core.mask import EMPTY, Mask
from ..core.poses import Floats, Ints
from .options import Profile
from .rasterizer import PosedMesh, shared_rasterizer

MAX_INSTANCES = 10_000
SAME_SURFACE = 1e-4
"""Two renderers' depths for one surface that faces the camera agree to this share of the depth."""


@dataclass(frozen=True)
class InstanceMasks:
    full: Mask
    """The silhouette inside the image."""
    visible: Mask
    canvas_box: Box
    """The box of the silhouette on BOP's larger canvas."""
    canvas_count: int
    valid_count: int
    """The pixels of `full` at which the image has a depth."""
    unexplained_count: int = 0
    """The pixels that the identity buffer gives the instance although its posed mesh is not there."""


@dataclass
class Silhouette:
    box: Box = NOWHERE
    """The part of the image that `inverse_depth` covers."""
    inverse_depth: Floats = field(default_factory=lambda: np.zeros((0, 0), dtype=np.float32))
    beyond_box: Box = NOWHERE
    """With `beyond_count`, what lies on the canvas but outside the image."""
    beyond_count: int = 0

    def widen(self, box: Box) -> None:
        if (wider := self.box | box) != self.box:
            inverse_depth = np.zeros(wider.shape, dtype=np.float32)
            if self.box.area:
                inverse_depth[self.box.within(wider)] = self.inverse_depth
            self.box = wider
            self.inverse_depth = inverse_depth

    def masks(self, full: Mask, visible: Mask, valid_count: int, unexplained: int = 0) -> InstanceMasks:
        count = full.count + self.beyond_count
        return InstanceMasks(full, visible, full.box | self.beyond_box, count, valid_count, unexplained)


def render_silhouettes(
    instances: Sequence[PosedMesh], camera: Camera, profile: Profile, window: Box | None = None
) -> list[Silhouette]:
    """Rasterizes each instance alone, over `window` or else over BOP's canvas."""
    silhouettes = [Silhouette() for _ in instances]
    for patch in shared_rasterizer().draw(instances, camera, window or camera.canvas, profile):
        silhouette = silhouettes[patch.instance]
        inside = patch.box & camera.image
        if inside == patch.box and not silhouette.box.area:  # as for nearly every instance
            silhouette.box = inside
            silhouette.inverse_depth = patch.inverse_depth.copy()
            continue
        if inside.area:
            silhouette.widen(inside)
            silhouette.inverse_depth[inside.within(silhouette.box)] = patch.inverse_depth[
                inside.within(patch.box)
            ]
        if inside != patch.box:
            covered = patch.inverse_depth > 0
            if inside.area:
                covered[inside.within(patch.box)] = False
            beyond = Mask.of(covered, patch.box)
            silhouette.beyond_box |= beyond.box
            silhouette.beyond_count += beyond.count
    return silhouettes


def depths_alone(
    instances: Sequence[PosedMesh], camera: Camera, profile: Profile
) -> list[tuple[Box, Floats]]:
    """Each instance's planar depth over a box of the image, as if nothing hid it. NaN where it is not."""
    return [
        (
            rasterized.box,
            profile.near_m
            / np.where(rasterized.inverse_depth > 0, rasterized.inverse_depth.astype(float), np.nan),
        )
        for rasterized in render_silhouettes(instances, camera, profile, camera.image)
    ]


def masks_from_depth(
    instances: Sequence[PosedMesh],
    camera: Camera,
    depth_m: Floats | None,
    profile: Profile,
    delta_m: float,
    unrendered: Collection[int] = (),
) -> list[InstanceMasks]:
    """Decides visibility by BOP's depth test against `depth_m`, (H, W) with 0 for no measurement.

    Without a depth image the instances only hide each other. Under an exclusive profile, those in
    `unrendered` are invisible and hide nothing.
    """
    silhouettes = render_silhouettes(instances, camera, profile)
    return masks_of_silhouettes(silhouettes, camera, depth_m, profile, delta_m, unrendered)


def masks_of_silhouettes(
    silhouettes: Sequence[Silhouette],
    camera: Camera,
    depth_m: Floats | None,
    profile: Profile,
    delta_m: float,
    unrendered: Collection[int] = (),
) -> list[InstanceMasks]:
    """`masks_from_depth`, for a caller that has another use for the silhouettes."""
    image_box = camera.image
    exclusive = profile.exclusive or depth_m is None
    nearest = np.zeros(image_box.shape, dtype=np.float32)
    if exclusive:
        for index, silhouette in enumerate(silhouettes):
            if index not in unrendered:
                region = nearest[silhouette.box.within(image_box)]
                np.maximum(region, silhouette.inverse_depth, out=region)

    results = []
    for index, silhouette in enumerate(silhouettes):
        if not silhouette.box.area:
            results.append(silhouette.masks(EMPTY, EMPTY, 0))
            continue
        here = silhouette.box.within(image_box)
        inverse_depth = silhouette.inverse_depth
        covered = inverse_depth > 0
        visible = covered.copy()
        valid_count = int(np.count_nonzero(covered))
        if depth_m is not None:
            unmeasured = depth_m[here] <= 0
            farthest_m = depth_m[here] + delta_m / camera.ray_lengths(silhouette.box)
            visible &= (inverse_depth * farthest_m >= profile.near_m) | unmeasured
            valid_count -= int(np.count_nonzero(covered & unmeasured))
        if exclusive:
            visible &= (inverse_depth == nearest[here]) & (index not in unrendered)
            nearest[here][visible] = np.inf  # of two equally near surfaces, the first has the pixel
        full = Mask.of(covered, silhouette.box)
        unoccluded = np.count_nonzero(visible) == full.count
        seen = full if unoccluded else Mask.of(visible, silhouette.box)
        results.append(silhouette.masks(full, seen, valid_count))
    return results


def masks_from_identity(
    instances: Sequence[PosedMesh], camera: Camera, depth_m: Floats, profile: Profile, seen: Sequence[Mask]
) -> list[InstanceMasks]:
    """Takes the visible masks that the renderer recorded, and rasterizes only what is occluded.

    A rasterizer and a ray tracer disagree on a few edge pixels. The renderer decides those:
    a pixel that it gave the instance is covered, and one at which it saw past the instance is not.
    """
    results = []
    for silhouette, visible in zip(render_silhouettes(instances, camera, profile), seen, strict=True):
        silhouette.widen(visible.box)
        measured_m = depth_m[silhouette.box.within(camera.image)]
        inverse_depth = silhouette.inverse_depth
        recorded = visible.over(silhouette.box)
        is_behind = inverse_depth * measured_m <= profile.near_m * (1 + SAME_SURFACE)
        hidden = (inverse_depth > 0) & (measured_m > 0) & is_behind
        full = Mask.of(recorded | hidden, silhouette.box)
        unexplained = int(np.count_nonzero(recorded & (inverse_depth == 0)))
        results.append(silhouette.masks(full, visible, full.count, unexplained))
    return results


def split_identity(identity: Ints, count: int) -> list[Mask]:
    """The masks of the values 1 to `count` in an (H, W) image, found in one pass over its runs."""
    height, width = identity.shape
    starts_run = np.ones(identity.shape, dtype=bool)
    np.not_equal(identity[:, 1:], identity[:, :-1], out=starts_run[:, 1:])
    starts = np.flatnonzero(starts_run)
    values = identity.ravel()[starts]
    rows, lefts = np.divmod(starts, width)
    rights = lefts + np.diff(starts, append=height * width)

    labelled = np.flatnonzero((values > 0) & (values <= count))
    runs = labelled[np.argsort(values[labelled], kind="stable")]
    firsts = np.flatnonzero(np.diff(values[runs], prepend=0))
    edges = np.column_stack(
        [
            np.minimum.reduceat(lefts[runs], firsts),
            rows[runs[firsts]],
            np.maximum.reduceat(rights[runs], firsts),
            np.maximum.reduceat(rows[runs], firsts) + 1,
        ]
    )
    masks = [EMPTY] * count
    for value, box in zip(values[runs[firsts]].tolist(), map(Box._make, edges.tolist()), strict=True):
        masks[value - 1] = Mask(box, identity[box.y0 : box.y1, box.x0 : box.x1] == value)
    return masks
