"""Detects that cam_K was made for images of another size."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...datasets.bop.gt_info import Rows
from ...datasets.bop.image_entries import read_coco
from ...datasets.bop.scene import Scene
from ...io.images import image_size

_USUAL_SCALES = (1 / 8, 1 / 4, 1 / 3, 2 / 5, 1 / 2, 2 / 3, 3 / 4, 4 / 5, 5 / 4, 4 / 3, 3 / 2, 2, 3, 4)
_USUAL_SIZES = ((640, 480), (720, 540), (848, 480), (1280, 720), (1280, 960), (1280, 1024), (1920, 1080))
# A calibrated principal point lies within this share of the image's size from its centre. A crop's need not.
_NEAR_CENTRE = 0.05
_FAR_FROM_CENTRE = 0.12
_SAME_SCALE = 0.12  # by which the principal point's two coordinates may differ on the scale


class ResizeEvidence(NamedTuple):
    scale: tuple[float, float]
    """The images' size over the size that cam_K is for."""
    evidence: str
    is_certain: bool


def resize_evidence(scene: Scene, image_id: int) -> ResizeEvidence | None:
    """Looks at the principal point and, if that is off centre, at the sizes that other files state."""
    camera = scene.camera(image_id)
    size = camera.width, camera.height
    off_centre = _off_centre(camera, size)
    if off_centre <= _NEAR_CENTRE:
        return None
    for name, stated in _stated_sizes(scene, image_id).items():
        if _off_centre(camera, stated) <= min(2 * _NEAR_CENTRE, off_centre / 2):
            scale = size[0] / stated[0], size[1] / stated[1]
            return ResizeEvidence(scale, f"{name} and the principal point say so", is_certain=True)

    centred = np.maximum([2 * camera.cx + 1, 2 * camera.cy + 1], 1)
    across, down = np.log(np.divide(size, centred))
    if off_centre <= _FAR_FROM_CENTRE or abs(across - down) > _SAME_SCALE:
        return None
    usual = min(_USUAL_SCALES, key=lambda scale: abs(np.log(scale) - (across + down) / 2))
    visible = Rows.of(scene.info.rows(image_id) if image_id in scene.info else []).visible
    if (visible[:, 2:] > size).any():
        return ResizeEvidence((usual, usual), "visible boxes reach beyond the image", is_certain=True)
    return ResizeEvidence(
        (usual, usual), "the principal point is the centre of such an image", is_certain=False
    )


def likely_scales(scene: Scene, image_id: int) -> list[tuple[float, float]]:
    """The ways in which an image may have been resized, for its depth to choose from."""
    scales = [(scale, scale) for scale in _USUAL_SCALES]
    with suppress(InputError):
        camera = scene.camera(image_id)
        sizes = [size for size in _USUAL_SIZES if _off_centre(camera, size) <= _NEAR_CENTRE]
        for width, height in (*_stated_sizes(scene, image_id).values(), *sizes):
            scales.append((camera.width / width, camera.height / height))
    return [scale for scale in dict.fromkeys(scales) if scale != (1, 1)]


def may_be_resized(scene: Scene) -> bool:
    """Whether the first image deserves a closer look. It is quick enough for every scene."""
    with suppress(InputError, StopIteration):
        camera = scene.camera(next(iter(scene.gt)))
        is_off_centre = _off_centre(camera, (camera.width, camera.height)) > _NEAR_CENTRE
        return is_off_centre or contradicts_root_camera(scene)
    return False


def contradicts_root_camera(scene: Scene) -> bool:
    """Whether the dataset's camera file states another size than the scene's images have."""
    with suppress(InputError):
        return _size_in(scene.root_camera) not in (None, scene.usual_size)
    return False


def depth_size(scene: Scene, image_id: int) -> tuple[int, int] | None:
    """None without a depth image that can be read."""
    if image_id in scene.depths:
        with suppress(InputError):
            return image_size(scene.stream.depth_folder / scene.depths[image_id])
    return None


def _off_centre(camera: Camera, size: tuple[int, int]) -> float:
    return float(np.abs(np.divide([camera.cx + 0.5, camera.cy + 0.5], size) - 0.5).max())


def _stated_sizes(scene: Scene, image_id: int) -> dict[str, tuple[int, int]]:
    """The image's size according to each other file that has one."""
    entries = {"camera.json": scene.root_camera, "the camera's entry": scene.cameras[image_id]}
    sizes = {"the depth image": depth_size(scene, image_id)}
    with suppress(InputError):
        if coco := read_coco(scene):
            entries["the COCO file"] = coco.images.get(image_id, {})
        for name in list(scene.visible_masks.names.get(image_id, {}).values())[:1]:
            sizes["a mask"] = image_size(scene.visible_masks.path / name)
    sizes |= {name: _size_in(entry) for name, entry in entries.items()}
    return {name: size for name, size in sizes.items() if size}


def _size_in(entry: dict[str, Any]) -> tuple[int, int] | None:
    sides = entry.get("width"), entry.get("height")
    if all(isinstance(side, int | float) and 1 <= side < np.inf for side in sides):
        return int(entry["width"]), int(entry["height"])
    return None
