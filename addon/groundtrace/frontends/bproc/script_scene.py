"""Reads the scene of someone's own BlenderProc script, and leaves it as it was."""

from collections.abc import Callable, Sequence
from typing import Any

import bpy
import numpy as np
from blenderproc.python.types.LinkUtility import Link
from blenderproc.python.utility.GlobalStorage import GlobalStorage
from numpy.typing import NDArray

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.poses import Floats
from ...core.render_passes import SKY_FROM_M
from ...io.images import require_supported_size
from ...synth.blender.temporary_settings import curves_of
from ...synth.capture.depsgraph.frames import (
    Assembly,
    CapturedFrame,
    assemblies_of,
    image_size,
    read_scene,
    rendered_owners,
    require_pinhole,
)
from ...synth.capture.targets import Target, require_labellable, warn

_LARGEST_CATEGORY = 999_999
"""BOP's file names have six digits for it."""


def read_script_scene(
    entities: Sequence[Any] | None, is_default: Callable[[Any], bool], *, with_scenery: bool = False
) -> tuple[list[Target], list[CapturedFrame]]:
    """The targets, and the frame of each camera pose.

    Without `entities`, the targets are the objects that pass `is_default` and that some frame renders.
    """
    numbers = _frame_numbers()
    _require_plain_camera()
    assemblies = (
        _rendered_assemblies(is_default, numbers) if entities is None else _assemblies(entities, numbers)
    )
    targets = [_target_of(assembly) for assembly in assemblies]
    frames = read_scene(assemblies, numbers, with_scenery=with_scenery)
    require_labellable(targets, frames)
    return targets, frames


def require_targets(
    targets: Sequence[Target], entities: Sequence[Any] | None, none_by_default: str, is_new: bool
) -> None:
    """Refuses a call that has nothing to label. An empty list may add backgrounds to what is not new."""
    if targets:
        return
    if entities is None:
        raise InputError("the scene", none_by_default, "Set that property, or pass target_objects")
    if len(entities):
        raise InputError("target_objects", "none of its links has a visual mesh", "Pass links that have one")
    if is_new:
        raise InputError(
            "target_objects",
            "it is empty, so the new dataset would have no pose",
            "Pass the objects to label. Frames without any can be appended afterwards",
        )


def _frame_numbers() -> range:
    scene = bpy.context.scene
    if scene.frame_end <= scene.frame_start:
        raise InputError("the scene", "it has no camera poses", "Call bproc.camera.add_camera_pose first")
    return range(scene.frame_start, scene.frame_end)


def _require_plain_camera() -> None:
    if GlobalStorage.is_in_storage("_lens_distortion_is_used"):
        cause = "lens distortion is switched on, and the labels are those of a pinhole camera"
        raise InputError("the camera", cause, "Render without it, or use a recipe with camera.distortion")
    require_pinhole(bpy.context.scene)
    require_supported_size(*image_size(bpy.context.scene.render), "the camera")


def _rendered_assemblies(is_default: Callable[[Any], bool], frames: range) -> list[Assembly]:
    shown = [obj for obj in bpy.context.scene.objects if not obj.hide_render or curves_of(obj, "hide_render")]
    objects = [obj for obj in shown if is_default(obj)]
    # A mesh with no category of its own may be a part of an empty that has one.
    labelled = assemblies_of([obj for obj in objects if "category_id" in obj])
    parts = {member for assembly in labelled for member in assembly.members[1:]}
    assemblies = assemblies_of([obj for obj in objects if obj not in parts])
    rendered = rendered_owners(frames)
    return [assembly for assembly in assemblies if not rendered.isdisjoint(assembly.members)]


def _assemblies(entities: Sequence[Any], frames: range) -> list[Assembly]:
    """A URDF link is labelled by its first visual mesh, and one that has none gets no label."""
    entities = [entity for entity in entities if not isinstance(entity, Link) or entity.visuals]
    links = {index: entity for index, entity in enumerate(entities) if isinstance(entity, Link)}
    if any(len(link.visuals) > 1 for link in links.values()):
        warn("Only the first visual mesh of each link is labelled.")
    objects = [entity.blender_obj for entity in entities]
    for index, link in links.items():
        objects[index] = link.visuals[0].blender_obj
    assemblies = assemblies_of(objects)
    for index, world_from_origin in _link_poses(links, frames).items():
        assemblies[index] = Assembly(assemblies[index].members, world_from_origin)
    return assemblies


def _link_poses(links: dict[int, Any], frames: range) -> dict[int, dict[int, Floats]]:
    """The pose of each link's visual mesh, by frame. A bone moves it, and leaves its object where it is."""
    if not links:
        return {}
    scene = bpy.context.scene
    shown_frame = scene.frame_current
    poses: dict[int, dict[int, Floats]] = {index: {} for index in links}
    try:
        for frame in frames:
            scene.frame_set(frame)
            for index, link in links.items():
                poses[index][frame] = np.array(link.get_visual_local2world_mats()[0])
    finally:
        scene.frame_set(shown_frame)
    return poses


def _target_of(assembly: Assembly) -> Target:
    obj = assembly.members[0]
    category = str(obj.get("category_id")).removesuffix(".0")
    if not category.isdecimal() or int(category) > _LARGEST_CATEGORY:
        cause = f"it has no category_id from 0 to {_LARGEST_CATEGORY}"
        raise InputError(obj.name, cause, 'Call set_cp("category_id", ...)')
    return Target(assembly, int(category), str(obj.get("category_name", int(category))))


def _image_for(name: str, images: Sequence[Any] | None, frame: int, camera: Camera) -> NDArray[Any]:
    """One frame's image, out of those that the argument `name` holds."""
    numbers = _frame_numbers()
    count = 0 if images is None else len(images)
    if images is None or count not in (len(numbers), numbers.stop):
        cause = f"it holds {count} images, and the scene has {len(numbers)} camera poses"
        raise InputError(name, cause, "Pass what bproc.renderer.render() returned, with depth output enabled")
    image = np.asarray(images[frame - numbers.stop])
    if image.shape[:2] != camera.image.shape:
        raise InputError(
            name,
            f"its images have the shape {image.shape}, and the camera renders {camera.width}x{camera.height}",
            "Pass the images as rendered: after resizing or lens distortion,"
            " pinhole labels would not fit them",
        )
    return image


def color_for(colors: Sequence[Any] | None, frame: CapturedFrame) -> NDArray[np.uint8]:
    color = _image_for("colors", colors, frame.number, frame.camera)
    if color.dtype == np.uint8:
        return color
    return np.clip(np.rint(color), 0, 255).astype(np.uint8)


def depth_for(depths: Sequence[Any] | None, frame: CapturedFrame) -> Floats:
    """In metres, with `inf` for the sky and 0 for no measurement."""
    given = _image_for("depths", depths, frame.number, frame.camera)
    depth_m = np.fmax(given if given.ndim == 2 else given[..., 0], 0, dtype=np.float32)
    depth_m[depth_m >= SKY_FROM_M] = np.inf
    return depth_m
