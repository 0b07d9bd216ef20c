"""The options of the mask pass: its profile (pixel convention and visibility rule), and the drop rules."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ..core.camera import Camera
from ..core.frustum import NEAR_M, touches
from ..core.options import Options, option

ProfileName = Literal["exact", "blenderproc", "bop_toolkit"]

if TYPE_CHECKING:  # Blender reads these options as it starts
    from .masks import InstanceMasks
    from .rasterizer import PosedMesh

Drop = Literal["outside", "invisible", "none"]

DROPS = {
    "outside": "drop the poses that lie outside the image, together with their masks",
    "invisible": "also drop every pose with no visible pixel, so that no box is empty",
    "none": "keep every pose",
}
_PROFILES = {
    "exact": "sample each pixel where the image was sampled, and give it to one object only",
    "blenderproc": "reproduce the masks of BlenderProc's writer, which lie beside the image",
    "bop_toolkit": "reproduce the masks of bop_toolkit, which lie half a pixel off",
}


@dataclass(frozen=True)
class Profile:
    offset_px: tuple[float, float]
    """Pixel (u, v) is sampled at (u, v) plus this."""
    near_m: float
    exclusive: bool
    """Whether a pixel is visible for the nearest instance only."""


PROFILES: dict[ProfileName, Profile] = {
    "exact": Profile((0.0, 0.0), NEAR_M, exclusive=True),
    # BlenderProc reads depth from one off-centre sample of a 4x multisampled target.
    "blenderproc": Profile((0.375, 0.875), 0.1, exclusive=False),
    "bop_toolkit": Profile((0.5, 0.5), NEAR_M, exclusive=False),
}


def margin_option() -> Any:
    about = "a pose this many pixels from the image is not outside"
    return option(5, about, flag="margin", metavar="PX", at_least=0, at_most=10**9)


@dataclass(frozen=True, kw_only=True)
class MaskOptions(Options):
    profile: ProfileName = option("exact", "where in a pixel a mask is sampled", meanings=_PROFILES)
    delta_mm: float = option(
        15.0, "how far behind the depth image a surface is still visible", label="Delta (mm)", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(MaskOptions):
    drop: Drop = option("outside", "which poses to remove", meanings=DROPS)
    margin_px: int = margin_option()

    def labelling(self) -> dict[str, Any]:
        """These four options alone, as logs record them."""
        return {name: getattr(self, name) for name in ("profile", "drop", "margin_px", "delta_mm")}

    def drop_reason(self, posed: "PosedMesh", masks: "InstanceMasks", camera: Camera) -> str | None:
        """Why the drop rule removes this pose, or None if it stays."""
        if self.drop == "none" or masks.visible.count:
            return None
        # The geometry decides, not the pixels, so that a sliver between two sample points stays.
        near_image = camera.image.grown(self.margin_px)
        if not masks.full.count and not touches(posed.mesh_m, posed.camera_from_model, camera, near_image):
            return "outside"
        return "invisible" if self.drop == "invisible" else None
