"""Full masks from the pass that draws the picture, so that the mask pass need not draw the meshes again.

The stencil buffer is written whether or not a fragment passes the depth test, so it records hidden parts too.
Each actor marks one of its 8 bits. Actors whose boxes lie apart share a bit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.camera import Box, Camera
from ....core.frustum import NEAR_M, footprint
from ....core.mask import Mask
from ....core.mesh import Mesh
from ....core.poses import Floats
from ...scene.scene import SceneObject


class SilhouetteStencil:
    """Records the actors that lie wholly inside the image, as far as its bits last."""

    def __init__(self, GL: Any, camera: Camera, camera_from_world: Floats) -> None:
        self._gl = GL
        self._camera = camera
        self._camera_from_world = camera_from_world
        self._boxes_by_bit: dict[int, dict[int, Box]] = {1 << place: {} for place in range(8)}

    @contextmanager
    def recording(self) -> Iterator[None]:
        GL = self._gl
        GL.glStencilFunc(GL.GL_ALWAYS, 0xFF, 0xFF)
        GL.glStencilOp(GL.GL_KEEP, GL.GL_REPLACE, GL.GL_REPLACE)
        try:
            yield
        finally:
            GL.glDisable(GL.GL_STENCIL_TEST)
            GL.glStencilMask(0xFF)  # which also masks clearing

    def record_next(self, obj: SceneObject) -> None:
        """Call this before each object is drawn."""
        GL = self._gl
        if obj.identity and (box := self._box_inside_image(obj)):
            for bit, boxes in self._boxes_by_bit.items():
                if not any((box & other).area for other in boxes.values()):
                    boxes[obj.identity] = box
                    GL.glEnable(GL.GL_STENCIL_TEST)
                    GL.glStencilMask(bit)
                    return
        GL.glDisable(GL.GL_STENCIL_TEST)

    def _box_inside_image(self, obj: SceneObject) -> Box | None:
        camera = self._camera
        camera_from_model = self._camera_from_world @ obj.world_from_model
        for mesh in (Mesh.box(*obj.mesh.bounds), obj.mesh):  # the first is quick, and the second exact
            box, nearest_m = footprint(mesh, camera_from_model, camera, camera.canvas)
            if nearest_m > NEAR_M and box.area and box & camera.image == box:
                return box
        return None

    def masks(self, stencil: NDArray[np.uint8]) -> dict[int, Mask]:
        """By identity, from the (H, W) stencil buffer."""
        return {
            identity: Mask.of(stencil[box.within(self._camera.image)] & bit > 0, box)
            for bit, boxes in self._boxes_by_bit.items()
            for identity, box in boxes.items()
        }
