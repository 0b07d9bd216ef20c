"""The options of the tools that the panel runs too. Blender reads them as it starts, so import little."""

from dataclasses import dataclass
from os import PathLike
from typing import Literal

from ..core.errors import InputError
from ..core.messages import flag
from ..core.options import Options, option
from ..core.poses import Unit
from ..datasets.options import ReadOptions
from ..labelling.options import DROPS, Drop, LabelOptions, MaskOptions, margin_option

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
class ChangeOptions(ReadOptions):
    include_test: bool = option(
        False, "change test splits too, whose scores then differ from others'", label="Include Test Splits"
    )


@dataclass(frozen=True, kw_only=True)
class EditOptions(ChangeOptions):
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
        deep: Whether to decode every file and render the models. This needs OpenGL.
        strict: Whether warnings count as errors.
        selection, models, model_unit, pose_unit: As for `open_dataset`.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> options = groundtrace.CheckOptions(deep=True)
    """

    deep: bool = option(False, "decode every file and render the models, which is slower and needs OpenGL")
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


@dataclass(frozen=True, kw_only=True)
class PoseOptions(MaskOptions, ChangeOptions):
    """The options of `refine` and `propagate`.

    Args:
        profile, delta_mm: As for `annotate`, in a scene whose log does not say how its masks were made.
        include_test: Whether a benchmark's test splits are changed too.
        selection, models, model_unit, pose_unit: As for `open_dataset`.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> options = groundtrace.PoseOptions(include_test=True)
    """


@dataclass(frozen=True, kw_only=True)
class ImportOptions(Options):
    """The options of `import_captures`.

    Args:
        units: The unit of the models whose format has none.
        symmetries: Whether to find the symmetries of models that are no BOP models yet.
        depth_scale_mm: The millimetres in one unit of the depth files. By default the calibration's, or 1.
        camera_poses: JSON of `{"STEM": 4x4}`, each `world_from_camera` in metres, or COLMAP's `images.txt`.
        colmap_scale: The metres in one unit of COLMAP's model.
        board: The squares across and down of a ChArUco board in the images, which gives the camera poses.
        square_mm, marker_mm, dictionary: The board's squares, its markers, and their bits.
        poses: An estimator's results in BOP's CSV, as first guesses.
        min_score: Estimates with a lower score are left out.

    Raises:
        InputError: If a value is out of range, or an option lacks the one that it belongs to.

    Example:
        >>> options = groundtrace.ImportOptions(units="mm", board=(10, 7), square_mm=40)
    """

    units: Unit | None = option(None, "the unit of the models whose format has none", label="Model Unit")
    symmetries: bool = option(True, "find the symmetries of models that are no BOP models yet")
    depth_scale_mm: float | None = option(
        None,
        "the millimetres in one unit of the depth files (default: the calibration's, or else 1)",
        flag="depth-scale",
        metavar="MM",
        at_least=1e-6,
    )
    camera_poses: str | PathLike[str] | None = option(
        None, "JSON of each image's world_from_camera in metres, or COLMAP's images.txt", metavar="FILE"
    )
    colmap_scale: float | None = option(
        None, "the metres in one unit of COLMAP's model", metavar="M", label="COLMAP Scale", at_least=1e-9
    )
    board: tuple[int, int] | None = option(
        None,
        "take camera poses from a ChArUco board of so many squares across and down",
        metavar="COLUMNSxROWS",
        separator="x",
        at_least=3,
        at_most=44,
    )
    square_mm: float | None = option(
        None, "the side of the board's squares", metavar="MM", label="Square (mm)", at_least=0.1
    )
    marker_mm: float | None = option(
        None,
        "the side of its markers (default: 3/4 of a square)",
        metavar="MM",
        label="Marker (mm)",
        at_least=0.1,
    )
    dictionary: Literal["4x4", "5x5", "6x6", "7x7"] | None = option(
        None, "the bits of its markers (default: whichever are found)"
    )
    poses: str | PathLike[str] | None = option(
        None, "an estimator's results in BOP's CSV, as first guesses", metavar="FILE", label="Estimates"
    )
    min_score: float | None = option(None, "leave out the estimates with a lower score")

    def __post_init__(self) -> None:
        super().__post_init__()
        needs = {
            "colmap_scale": "camera_poses",
            "board": "square_mm",
            "square_mm": "board",
            "marker_mm": "board",
            "dictionary": "board",
            "min_score": "poses",
        }
        for name, other in needs.items():
            if getattr(self, name) is not None and getattr(self, other) is None:
                own, lacking = (flag(one.replace("_", "-")) for one in (name, other))
                raise InputError(own, "it means nothing alone", "Give " + lacking + " too")
        if self.board and self.camera_poses:
            raise InputError(flag("board"), flag("camera-poses") + " gives the camera poses too", "Give one")
        if self.marker_mm and self.square_mm and self.marker_mm >= self.square_mm:
            raise InputError(flag("marker-mm"), "a marker is smaller than its square", "Measure the board")
