"""How `annotate` verifies poses, so that it neither labels a mistake nor erases its traces."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.messages import flag
from ..datasets.bop.dataset import SceneSource
from ..datasets.bop.gt_info import Rows
from ..datasets.bop.scene import Scene
from ..datasets.bop.writer import ImageEntries, MaskFolders, write_labels
from ..datasets.image import Image, posed_meshes
from ..datasets.pose_check import depth_map_of, fit_instances, fit_to_depth, surfaces_of
from ..labelling.masks import Silhouette, masks_of_silhouettes, render_silhouettes
from ..labelling.options import PROFILES, LabelOptions, Profile
from ..verification.depth_bias import erasing_offsets_m
from ..verification.sampled_pose_check import needs_full_check
from .diagnose.per_image_causes import FlaggedImages
from .diagnose.scene_causes import sample_images
from .options import AnnotateOptions

_SMALL_PART_DELTAS = 2  # a part whose diagonal is shorter than so many deltas can hide within the tolerance
_EXACT_DELTA_PX = 4  # on a steep surface, the depth changes by this many pixels' widths from one to the next
_FEWEST_LOST = 2  # another profile or delta may well hide an image's only instance


class CheckedImage(NamedTuple):
    entries: ImageEntries
    wrong: dict[int, str]
    """Why the depth contradicts a pose, by its index."""
    is_disputed: bool
    """Whether the labels that are replaced speak against the poses, and the depth does not settle that."""
    short_by_m: list[float]
    """How far in front the depth lies, for each instance whose mask only that offset has erased."""


class OldLabels(NamedTuple):
    """What an image's stored rows say."""

    visible: int
    """How many instances they show."""
    are_misplaced: bool
    """Whether a box is not where its pose puts the model."""

    def dispute(self, visible: int, has_depth: bool) -> bool:
        """The depth cannot test a pose that a mistake has hidden, or has carried out of view."""
        if self.are_misplaced:
            return visible < self.visible or not has_depth
        return not visible and self.visible >= _FEWEST_LOST


def old_labels(scene: Scene, flagged: FlaggedImages) -> dict[int, OldLabels]:
    """By image id."""
    misplaced = set(flagged.misplaced)
    labels = dict.fromkeys(scene.gt, OldLabels(0, are_misplaced=False))
    for image_id in labels.keys() & set(scene.info):
        rows = Rows.of(scene.info.rows(image_id))
        labels[image_id] = OldLabels(int(np.count_nonzero(~rows.empty)), image_id in misplaced)
    return labels


def label_checked(
    options: AnnotateOptions, folders: MaskFolders, task: tuple[Image, OldLabels]
) -> CheckedImage:
    """Labels an image. If anything contradicts a pose, none is dropped, so that it can be corrected."""
    image, old = task
    profile = PROFILES[options.profile]
    silhouettes = render_silhouettes(posed_meshes(image), image.camera, profile)
    wrong = {} if options.trust_poses else _wrong_poses(image, silhouettes, profile)
    masks = masks_of_silhouettes(silhouettes, image.camera, image.depth_m, profile, options.delta_mm / 1000)
    visible = sum(one.visible.count > 0 for one in masks)
    is_disputed = not wrong and old.dispute(visible, has_depth=image.depth is not None)
    if wrong or is_disputed:
        options = replace(options, drop="none")
    short_by_m = []
    if image.depth_m is not None:
        short_by_m = erasing_offsets_m(silhouettes, masks, image.camera, image.depth_m, profile)
    return CheckedImage(write_labels(image, masks, options, folders), wrong, is_disputed, short_by_m)


def _wrong_poses(image: Image, silhouettes: Sequence[Silhouette], profile: Profile) -> dict[int, str]:
    """The quick test clears most images at once. The others get the test of `check --deep`."""
    depth = depth_map_of(image)
    if not (depth and image.instances and needs_full_check(posed_meshes(image), silhouettes, depth, profile)):
        return {}
    fits = fit_instances(image, surfaces_of(image, silhouettes if profile is PROFILES["exact"] else ()))
    return {index: fit.reason for index, fit in enumerate(fits) if fit.verdict == "wrong"}


def delta_for_small_parts(source: SceneSource, options: LabelOptions) -> tuple[float, list[str]]:
    """The delta to label a scene with, and a note if it has a part that is small beside the one asked for.

    Under the exact profile, exact depth needs no more tolerance than its own precision. Only the user knows
    a sensor's, so there the default is refused.
    """
    scene = source.scene
    obj_ids = {int(float(row["obj_id"])) for image_id in scene.gt for row in scene.gt.rows(image_id)}
    sizes_mm = {obj_id: 1000 * source.mesh_file(obj_id).load_m().diagonal for obj_id in obj_ids}
    smallest = min(sizes_mm, key=sizes_mm.__getitem__, default=None)
    if smallest is None or not scene.depths or sizes_mm[smallest] >= _SMALL_PART_DELTAS * options.delta_mm:
        return options.delta_mm, []

    part = f"object {smallest} is only {sizes_mm[smallest]:.1f} mm across"
    risk = f"with a delta of {options.delta_mm:g} mm it counts as visible behind whatever lies that close"
    if options.profile != "exact" or options.delta_mm != LabelOptions().delta_mm:
        warning = f"{scene.stream.label}: {part}, so {risk}; give a smaller " + flag("delta-mm")
        return options.delta_mm, [warning]

    images = [source.image(image_id) for image_id in sample_images(scene)]
    fits = [fit for image in images for fit in fit_to_depth(image) if fit.distance_m]
    if not fits or not all(fit.is_exact for fit in fits):
        remedy = (
            "Give a "
            + flag("delta-mm")
            + " just above the depth's error, or "
            + flag("profile", "bop_toolkit")
        )
        raise InputError(scene.stream.folder, f"{part}, so {risk}", remedy + " for BOP's own masks")
    pixel_mm = 1000 * max(fit.distance_m or 0.0 for fit in fits) / min(image.camera.fx for image in images)
    step_mm = max(depth.scale_mm for image in images if (depth := scene.depth_file(image.image_id)))
    delta_mm = min(options.delta_mm, round(step_mm + _EXACT_DELTA_PX * pixel_mm, 2))
    return delta_mm, [f"{scene.stream.label}: {part} and the depth is exact, so delta is {delta_mm:g} mm"]
