"""What every engine does: it takes one view of a Scene, and returns arrays."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ...core.mask import Mask
from ...core.poses import Ints
from ..scene.scene import Scene, View


@dataclass(frozen=True, eq=False)
class Rendering:
    """All arrays have the top row first. Depth and identity are those at each pixel's centre."""

    light: NDArray[np.float32]
    """(H, W, 3) linear RGB, as `view.picture_camera` sees it."""
    depth_m: NDArray[np.float32]
    """(H, W) along the axis of `view.label_camera`, with `inf` where there is no surface."""
    identity: Ints
    """(H, W): the `identity` of the object that `view.label_camera` sees, and 0 where there is none."""
    is_tone_mapped: bool = False
    """Whether `light` holds finished sRGB values from 0 to 255 instead. For a recipe without a camera
    response, Blender's view transform makes those."""
    silhouettes: dict[int, Mask] = field(default_factory=dict)
    """By identity, the full masks of some actors that lie wholly inside the image, if they came for free."""


class Renderer(Protocol):
    def render(self, scene: Scene, view: View) -> Rendering:
        """The result does not depend on which scenes and views were rendered before."""

    def close(self) -> None:
        """Frees the GL context, or ends the Blender."""
