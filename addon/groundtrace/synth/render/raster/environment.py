"""Image-based lighting: the sky, and a light probe that is blurred for each roughness.

The probe is a small cube map of the props and the sky, seen from the middle of the view. So metal reflects
the floor, walls shut the sky out, and a glowing ceiling lights the scene.
"""

from functools import cache, lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ....core.camera import Camera
from ....core.poses import Floats, look_at, rotation_about
from ...scene.scene import Hdri, World

PROBE_CAMERA = Camera.from_fov(90, 32, 32)
PROBE_FACES = [look_at(np.zeros(3), sign * axis) for axis in np.eye(3) for sign in (1, -1)]
"""For each face of the cube, `probe_from_face`. The probe has the camera's axes."""

_MAP_PX = 32  # as in shade.frag
_BLURRED_ROUGHNESS = (0.25, 0.5, 0.75)
_BLURRED_FACE_PX = 8
_COARSE_SKY = (96, 48)  # about as fine as the probe, which would otherwise miss a sun
_PEAK_OVER_DIFFUSE = 12  # the brightest reflection that 8 bits are spent on


def sky_radiance(world: World, directions: Floats, *, coarse: bool = False) -> Floats:
    """(H, W, 3) radiance from (H, W, 3) directions in the world, of any length."""
    if world.hdri is None:
        return np.broadcast_to(world.strength * np.array(world.color, dtype=np.float32), directions.shape)
    radiance = _coarse(world.hdri) if coarse else world.hdri.radiance
    height, width = radiance.shape[:2]
    turned = cv2.transform(directions.astype(np.float32), rotation_about((0, 0, 1), world.turn_deg))
    x, y, z = cv2.split(turned)
    from_axis, azimuth = cv2.cartToPolar(x, y)
    from_zenith = cv2.phase(z, from_axis)
    columns = (0.5 - azimuth / (2 * np.pi)) * width - 0.5
    rows = np.clip(from_zenith / np.pi * height - 0.5, 0, height - 1)
    return world.strength * cv2.remap(radiance, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


@lru_cache(maxsize=16)
def _coarse(hdri: Hdri) -> Floats:
    return cv2.resize(hdri.radiance, _COARSE_SKY, interpolation=cv2.INTER_AREA)


@cache
def probe_directions(face_px: int = PROBE_CAMERA.width) -> Floats:
    """(6 face_px, face_px, 3): the ray of each pixel of the faces, which lie one under the other."""
    camera = PROBE_CAMERA.resized(face_px, face_px)
    rays = np.dstack([*camera.rays_over(camera.image), np.ones(camera.image.shape)])
    return np.vstack([rays @ probe_from_face[:3, :3].T for probe_from_face in PROBE_FACES])


def prefiltered(probe: Floats) -> tuple[NDArray[np.uint8], float]:
    """`environment` of shade.frag for a probe's radiance, and the radiance that its 255 stands for."""
    nearest, blurs = _filters()
    coarse = cv2.resize(probe, (_BLURRED_FACE_PX, 6 * _BLURRED_FACE_PX), interpolation=cv2.INTER_AREA)
    maps = np.vstack([probe.reshape(-1, 3)[nearest], blurs @ coarse.reshape(-1, 3)])
    diffuse = maps[-(_MAP_PX**2) :]
    peak = max(float(min(maps.max(), _PEAK_OVER_DIFFUSE * diffuse.max())), 1e-12)
    stored = np.rint(255 * np.sqrt(np.clip(maps / peak, 0, 1))).astype(np.uint8)
    return stored.reshape(-1, _MAP_PX, 3), peak


@cache
def _filters() -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """The probe's pixel for each texel of the mirror's map, and the matrix that gives the other maps."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, _MAP_PX)] * 2)
    z = np.abs(x) + np.abs(y) - 1
    fold = np.maximum(z, 0)
    texels = np.dstack([x - fold * np.sign(x), y - fold * np.sign(y), z]).reshape(-1, 3)
    texels /= np.linalg.norm(texels, axis=1, keepdims=True)

    def cosines_and_solid_angles(face_px: int) -> tuple[Floats, Floats]:
        rays = probe_directions(face_px).reshape(-1, 3)
        lengths = np.linalg.norm(rays, axis=1)
        return texels.astype(np.float32) @ (rays.T / lengths).astype(np.float32), lengths**-3

    nearest = cosines_and_solid_angles(PROBE_CAMERA.width)[0].argmax(axis=1)
    cosines, solid_angles = cosines_and_solid_angles(_BLURRED_FACE_PX)
    lambert = np.maximum(cosines, 0) * solid_angles
    half_cosines2 = (1 + cosines) / 2
    ggx = [lambert / (half_cosines2 * (roughness**4 - 1) + 1) ** 2 for roughness in _BLURRED_ROUGHNESS]
    weights = np.vstack([*ggx, lambert])
    return nearest, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
