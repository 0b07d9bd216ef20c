"""Hands a rendered scene to BlenderProc's own, unmodified BOP writer."""

import importlib.util

import blenderproc as bproc
import bpy
import numpy as np
from numpy.typing import NDArray

from ....core.camera import Camera
from ....core.mesh import Mesh
from ....core.poses import OPENGL_FROM_OPENCV, Floats
from ...blender.mesh_conversion import add_object, to_blender
from .render_settings import aim

_CYCLES_SKY_M = 1e10


def write_native(
    out: str,
    meshes: dict[int, Mesh],
    instances: list[tuple[int, Floats]],
    camera: Camera,
    frames: list[tuple[Floats, NDArray[np.uint8], Floats]],
    depth_scale: float,
) -> None:
    """Writes one scene as a dataset of its own.

    Args:
        out: The dataset's folder.
        meshes: In metres, by BOP id.
        instances: Each one's BOP id and `world_from_model`.
        camera: That of all frames.
        frames: Each one's `world_from_camera`, picture and depth in metres.
        depth_scale: As in BOP.
    """
    scene = bpy.context.scene
    data = {obj_id: to_blender("model", mesh) for obj_id, mesh in meshes.items()}
    objects = []
    for obj_id, world_from_model in instances:
        objects.append(add_object("instance", data[obj_id], world_from_model))
        objects[-1]["category_id"] = obj_id
    shown_frame = scene.frame_current
    scene.frame_start = scene.frame_end = 0
    aim(camera, np.eye(4))
    scene.camera.rotation_mode = "XYZ"  # which is what BlenderProc sets keyframes on
    for world_from_camera, _, _ in frames:
        bproc.camera.add_camera_pose(world_from_camera @ OPENGL_FROM_OPENCV)
    bproc.writer.write_bop(
        out,
        [bproc.types.MeshObject(obj) for obj in objects],
        [np.where(np.isfinite(depth_m), depth_m, np.float32(_CYCLES_SKY_M)) for _, _, depth_m in frames],
        [np.array(picture) for _, picture, _ in frames],
        depth_scale=depth_scale,
        frames_per_chunk=len(frames),
        ignore_dist_thres=np.inf,
        calc_mask_info_coco=importlib.util.find_spec("bop_toolkit_lib") is not None,
    )
    scene.camera.animation_data_clear()
    scene.frame_set(shown_frame)
    bpy.data.batch_remove([*objects, *data.values()])
