"""Verifies a render against its labels, by casting rays at the posed models. A hook can change anything."""

from functools import lru_cache

import numpy as np

from ....core.errors import InputError
from ....core.mesh import Mesh
from ....core.render_passes import RenderPasses
from ...scene.raycast import BvhMesh, RaycastObject, RaycastScene
from ...scene.scene import Material, Scene, View

_MOST_RAYS = 80_000
_SAME_DEPTH = 2e-4  # of the depth
_IN_FRONT = 1e-5  # of the depth: a sticker may lie this near an instance
# Two ray tracers may disagree about a pixel whose centre lies on an edge.
_STRAY_PIXELS = 2
_STRAY_SHARE = 0.005
_REMEDY = "Leave instances and the camera to the recipe; a hook may change materials, lights and scenery"

_shape_of = lru_cache(maxsize=64)(BvhMesh)


def require_matching_labels(scene: Scene, view: View, passes: RenderPasses, hook_path: str) -> None:
    """Raises InputError unless each instance is rendered where its pose puts it, or is hidden by scenery."""
    if fault := _fault(scene, view, passes):
        raise InputError(hook_path, f"after the hook, {fault}, so the labels would not match it", _REMEDY)


def _fault(scene: Scene, view: View, passes: RenderPasses) -> str | None:
    camera = view.picture_camera
    height, width = passes.depth_m.shape
    if (width, height) != (camera.width, camera.height):
        return f"the render has {width}x{height} pixels in place of {camera.width}x{camera.height}"
    if missing := np.count_nonzero(np.isnan(passes.depth_m)):
        return f"the render lacks {missing:,} of its pixels"

    step = int(np.ceil(np.sqrt(width * height / _MOST_RAYS)))
    depth_m = passes.depth_m[::step, ::step].ravel()
    shown = passes.index[::step, ::step].ravel()
    pixels = np.stack(np.meshgrid(np.arange(0, width, step), np.arange(0, height, step)), axis=-1)
    rays = camera.rays(pixels.reshape(-1, 2).astype(float)) @ view.world_from_camera[:3, :3].T

    with_materials = zip(scene.objects_in(view), view.look.materials, strict=True)
    actors = [(obj, material) for obj, material in with_materials if obj.identity]
    geometry = RaycastScene(
        RaycastObject(obj.name, _shape_of(obj.mesh), obj.world_from_model) for obj, _ in actors
    )
    labelled_m, owners = geometry.cast_from(view.world_from_camera[:3, 3], rays)
    labelled = np.array([*(obj.identity for obj, _ in actors), 0])[owners]
    has_holes = np.array([*(_has_cut_outs(obj.mesh, material) for obj, material in actors), False])[owners]

    with np.errstate(invalid="ignore"):  # the sky's depth is `inf`
        is_as_labelled = (shown == labelled) & (np.abs(depth_m - labelled_m) <= _SAME_DEPTH * depth_m)
    is_scenery_in_front = (shown == 0) & ((labelled == 0) | (depth_m < (1 - _IN_FRONT) * labelled_m))
    is_through_a_hole = has_holes & (depth_m > labelled_m)
    is_wrong = ~(is_as_labelled | is_scenery_in_front | is_through_a_hole)
    for obj, _ in actors:
        its_pixels = (shown == obj.identity) | (labelled == obj.identity)
        wrong = np.count_nonzero(is_wrong & its_pixels)
        if wrong > _STRAY_PIXELS + _STRAY_SHARE * its_pixels.sum():
            share = wrong / its_pixels.sum()
            return f"the render differs from the pose and model of `{obj.name}` in {share:.0%} of its pixels"
    return None


def _has_cut_outs(mesh: Mesh, material: Material) -> bool:
    """Whether the recipe or the model itself may leave parts of it wholly transparent."""
    is_faded = any(own.alpha < 1 or own.alpha_texture is not None for own in mesh.materials)
    return is_faded or material.alpha is not None
