"""The options of the export formats. A format takes the fields of its own class, and no others."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from ..core.errors import InputError
from ..core.mask import Mask
from ..core.options import Options, option
from ..datasets.image import Instance
from ..datasets.options import Selection
from ..labelling.options import Drop, LabelOptions, MaskOptions
from ..sensors.depth_sensor import PRESETS

MAX_POINTS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class SceneOptions(Options):
    selection: Selection = field(default_factory=Selection)


@dataclass(frozen=True, kw_only=True)
class SplitOptions(SceneOptions):
    val: float | None = option(
        None, "the share of scenes for validation (default: 0, or 0.2 for coco and yolo)", metavar="SHARE"
    )
    test: float = option(0.0, "the share of scenes for testing", metavar="SHARE")

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = [self.val or 0, self.test]
        if min(shares) < 0 or sum(shares) >= 1:
            remedy = "Give shares of at least 0 that add up to less than 1"
            raise InputError("val and test", f"they are {shares[0]:g} and {shares[1]:g}", remedy)


@dataclass(frozen=True, kw_only=True)
class FilterOptions(SplitOptions):
    classes: Collection[str | int] = option((), "keep only these classes, by name or id", metavar="A,B")
    min_visible_fraction: float = option(
        0.0,
        "leave out instances less visible than this",
        flag="min-visible",
        metavar="SHARE",
        at_least=0,
        at_most=1,
    )
    min_pixels: int = option(1, "leave out instances with fewer pixels", metavar="N", at_least=0)

    def kept_classes(self, classes: dict[int, str]) -> dict[int, str]:
        """Those of a dataset's classes that are to be exported. Asking for one that it lacks is refused."""
        kept: dict[int, str] = {}
        for wanted in self.classes:
            found = {i: name for i, name in classes.items() if str(wanted).lower() in (name.lower(), str(i))}
            if not found:
                remedy = f"Choose from {', '.join(classes.values())}"
                raise InputError("classes", f"there is no class {wanted!r}", remedy)
            kept |= found
        return dict(sorted(kept.items())) or classes

    def filter_reason(self, is_kept_class: bool, pixels: int, visib_fract: float) -> str | None:
        """Why an instance is left out, or None if it stays."""
        if not is_kept_class:
            return "other class"
        if pixels < self.min_pixels and self.min_pixels > 1:  # at 1, the drop rule decides
            return "too few pixels"
        if visib_fract < self.min_visible_fraction:
            return "too little visible"
        return None


@dataclass(frozen=True, kw_only=True)
class ImageOptions(FilterOptions, MaskOptions):
    """The options of every `ImageFormat`."""


@dataclass(frozen=True, kw_only=True)
class BoxOptions(ImageOptions):
    boxes: Literal["visible", "amodal"] = option("visible", "which of an instance's masks a box surrounds")

    def boxed_mask(self, instance: Instance) -> Mask:
        if self.boxes == "amodal" and instance.mask.count:
            return instance.mask
        return instance.mask_visib


@dataclass(frozen=True, kw_only=True)
class KeypointOptions(BoxOptions):
    keypoints: Literal["box", "farthest"] | None = option(
        None, "the corners of the model's box, or points on its surface (default: box for yolo-pose)"
    )


@dataclass(frozen=True, kw_only=True)
class BopOptions(FilterOptions, LabelOptions):
    drop: Drop = option("invisible", "which poses to remove")
    depth_sensor: str | None = option(
        None, f"write the depth as measured by {', '.join(PRESETS)}, or a file's sensor", metavar="NAME"
    )


@dataclass(frozen=True, kw_only=True)
class StandardBopOptions(BopOptions):
    keep_lens: bool = option(False, "leave a lens's distortion in the images, for a loader that models it")


@dataclass(frozen=True, kw_only=True)
class ChallengeOptions(StandardBopOptions):
    channels: Collection[Literal["xyz", "normals"]] = option(
        (), "also write each instance's object coordinates (xyz) or normals", metavar="A,B"
    )


@dataclass(frozen=True, kw_only=True)
class TrackOptions(SceneOptions):
    points: int = option(256, "how many points to track", metavar="N", at_least=1, at_most=MAX_POINTS)
    seed: int = option(0, "chooses the tracked points", metavar="N", at_least=0)


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ChallengeOptions, KeypointOptions, TrackOptions):
    """The options of all built-in formats. One that the chosen format does not take must keep its default.

    Args:
        val: The share of scenes for validation. None is 0.2 for COCO and YOLO, and otherwise 0.
        test: The share of scenes for testing.
        classes: Names or ids to keep. Empty keeps all.
        min_visible_fraction: Leaves out instances that are less visible.
        min_pixels: Leaves out instances with fewer visible pixels.
        boxes: `visible` or `amodal`, for COCO and YOLO.
        keypoints: `box` or `farthest`, for COCO and YOLO-pose.
        channels: Any of `xyz` and `normals`, for `bop-challenge`.
        keep_lens: Whether `bop-challenge` and `bop-webdataset` leave a lens's distortion in the images.
        depth_sensor: A preset's name or a file, for the BOP formats. None writes the exact depth.
        profile: Where in a pixel a mask is sampled.
        delta_mm: The depth test's tolerance, under a profile other than `exact`.
        drop: Which poses BOP leaves out.
        margin_px: A pose this near the image is not `outside`.
        points: How many points to track.
        seed: Chooses those points.
        selection: Limits the export to some scenes, and that of a BOP dataset to some splits or sensors.

    Raises:
        InputError: If a value is out of range.

    Example:
        >>> options = groundtrace.ExportOptions(val=0.1, classes=["gear"])
    """
