"""The options of annotate, check and repair. Blender reads them as it starts, so import little here."""

from dataclasses import dataclass
from typing import Literal

from ..core.options import option
from ..datasets.options import ReadOptions
from ..labelling.options import DROPS, Drop, LabelOptions, margin_option

Convention = Literal[
    "transposed",
    "inverted",
    "opengl",
    "opengl-transposed",
    "opengl-inverted",
    "depth-scale",
    "swapped-ids",
    "resized",
]
"""A mistake that runs through a scene, and that can be undone exactly."""


@dataclass(frozen=True, kw_only=True)
class EditOptions(ReadOptions):
    include_test: bool = option(
        False, "change test splits too, whose scores then differ from others'", label="Include Test Splits"
    )
    trust_poses: bool = option(False, "do not verify the poses against the depth or the boxes")


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions(LabelOptions, EditOptions):
    """The options of `annotate`.

    Args:
        profile: Where in a pixel a mask is sampled: `exact`, `blenderproc` or `bop_toolkit`.
        delta_mm: How far behind the depth image a surface is still visible.
        drop: Which poses to remove: `outside`, `invisible` or `none`.
        margin_px: A pose this near the image is not `outside`.
        include_test: Whether test splits are changed too.
        trust_poses: Whether to skip verifying the poses against the depth or the boxes.
        selection, models, model_unit, pose_unit: As for `open_dataset`.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> options = groundtrace.AnnotateOptions(profile="bop_toolkit", drop="invisible")
    """


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ReadOptions):
    """The options of `check`.

    Args:
        deep: Whether to decode every file and draw the models. This needs OpenGL.
        strict: Whether warnings count as errors.
        selection, models, model_unit, pose_unit: As for `open_dataset`.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> options = groundtrace.CheckOptions(deep=True)
    """

    deep: bool = option(False, "decode every file and draw the models, which is slower and needs OpenGL")
    strict: bool = option(False, "count warnings as errors")


@dataclass(frozen=True, kw_only=True)
class RepairOptions(EditOptions):
    """The options of `repair`.

    Args:
        drop: A rule to apply to every image. None drops the poses outside, in mismatched images only.
        margin_px: A pose this near the image is not `outside`.
        convention: A mistake to undo, as `check` names it. Nothing else is repaired in that run.
        open_masks: Whether to open every mask of a large dataset too, where the JSON raises no doubt.
        include_test: Whether test splits are changed too.
        trust_poses: Whether to skip verifying the poses against the depth or the boxes.
        selection, models, model_unit, pose_unit: As for `open_dataset`.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> options = groundtrace.RepairOptions(drop="invisible")
    """

    drop: Drop | None = option(
        None, "apply this rule to every image (default: outside, in mismatched images only)", meanings=DROPS
    )
    margin_px: int = margin_option()
    convention: Convention | None = option(None, "undo this mistake, as check names it, and nothing else")
    open_masks: bool = option(False, "open every mask, even in a dataset of over 1,000 images")
