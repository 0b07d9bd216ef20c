"""Which cameras and frames Capture Scene renders. The panel and the Blender that renders both ask here."""

from itertools import chain
from typing import Any

import bpy

_ANIMATABLE = (
    *(
        "scenes",
        "objects",
        "meshes",
        "curves",
        "shape_keys",
        "armatures",
        "lattices",
        "metaballs",
        "particles",
    ),
    *("cameras", "lights", "worlds", "materials", "textures", "node_groups", "volumes", "cache_files"),
)
_TIMED_MODIFIERS = {
    *("BUILD", "CLOTH", "DYNAMIC_PAINT", "FLUID", "MESH_CACHE", "MESH_SEQUENCE_CACHE", "PARTICLE_SYSTEM"),
    *("SOFT_BODY", "WAVE"),
}
_TIMED_NODES = {"GeometryNodeInputSceneTime", "GeometryNodeSimulationOutput", "GeometryNodeBake"}


def frames_of(scene: Any, cameras: str) -> range:
    """The frame range, or its first frame alone if nothing changes with time. `cameras` is ALL or ACTIVE."""
    frames = range(scene.frame_start, scene.frame_end + 1, scene.frame_step)
    switches_camera = cameras == "ACTIVE" and any(marker.camera for marker in scene.timeline_markers)
    return frames if switches_camera or _may_change(scene) else frames[:1]


def _may_change(scene: Any) -> bool:
    blocks = list(chain.from_iterable(getattr(bpy.data, kind) for kind in _ANIMATABLE))
    blocks += filter(None, [getattr(block, "node_tree", None) for block in blocks])
    animations = filter(None, (block.animation_data for block in blocks))
    return bool(
        any(animation.action or animation.drivers or animation.nla_tracks for animation in animations)
        or scene.rigidbody_world
        or any(modifier.type in _TIMED_MODIFIERS for obj in bpy.data.objects for modifier in obj.modifiers)
        or any(node.bl_idname in _TIMED_NODES for group in bpy.data.node_groups for node in group.nodes)
        or any(image.source in ("SEQUENCE", "MOVIE") for image in bpy.data.images)
        or any(one.is_sequence for one in (*bpy.data.volumes, *bpy.data.cache_files))
        or any(not handler.__module__.startswith("bl_") for handler in bpy.app.handlers.frame_change_pre)
    )


def cameras_of(scene: Any, which: str) -> list[Any]:
    """Those that a capture looks through. `which` is ALL or ACTIVE."""
    cameras = sorted((obj for obj in scene.objects if obj.type == "CAMERA"), key=lambda obj: obj.name)
    if which == "ACTIVE":
        return [scene.camera] if scene.camera else cameras[:1]
    return [camera for camera in cameras if camera == scene.camera or not camera.hide_render]
