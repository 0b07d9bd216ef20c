"""Hands a rendered scene to BlenderProc's own, unmodified BOP writer."""

import importlib.util
from pathlib import Path

import blenderproc as bproc
import bpy
import numpy as np

from ....core.poses import BLENDER_FROM_NED, OPENGL_FROM_OPENCV
from ....datasets.bop.image_files import fitting_depth_scale
from ....datasets.dump.reader import Dump
from ....datasets.dump.records import RGB, frame_name
from ....io.files import remove, rename
from ....io.images import read_rgb
from ...recipe.plan import Plan
from . import renderer
from .scene_builder import BuiltScene

_CYCLES_SKY_M = 1e10


def write_native(dump_root: Path, scene: BuiltScene, plan: Plan, work: Path, out: Path) -> None:
    """Writes the scene as a dataset of its own, and moves its one chunk to the scene's number in `out`."""
    dump, first = Dump(dump_root), scene.number * plan.frames_per_scene
    frames = [dump.frame(frame_name(first + index)) for index in range(plan.frames_per_scene)]
    depths = [dump.depth_m(frame) for frame in frames]
    farthest_m = max(float(depth.max(where=np.isfinite(depth), initial=0)) for depth in depths)
    targets = []
    for obj, actor in zip(scene.objects, scene.population.actors, strict=True):
        if actor.template.source.obj_id is not None:
            obj["category_id"] = actor.template.source.obj_id
            targets.append(bproc.types.MeshObject(obj))

    partial, shown_frame = work / "native" / f"{scene.number:06d}", bpy.context.scene.frame_current
    remove(partial)
    bproc.utility.reset_keyframes()
    renderer.aim(plan.camera, np.eye(4))
    bpy.context.scene.camera.rotation_mode = "XYZ"  # which is what BlenderProc sets keyframes on
    try:
        for frame in frames:
            bproc.camera.add_camera_pose(
                BLENDER_FROM_NED @ frame.camera.world_from_camera @ OPENGL_FROM_OPENCV
            )
        bproc.writer.write_bop(
            str(partial / out.name),
            targets,
            [np.where(np.isfinite(depth), depth, np.float32(_CYCLES_SKY_M)) for depth in depths],
            [np.array(read_rgb(dump.file(frame, RGB))) for frame in frames],
            depth_scale=fitting_depth_scale(farthest_m, plan.recipe.bop.depth_scale),
            frames_per_chunk=plan.frames_per_scene,
            ignore_dist_thres=np.inf,
            calc_mask_info_coco=importlib.util.find_spec("bop_toolkit_lib") is not None,
        )
    finally:
        bpy.context.scene.camera.animation_data_clear()
        bpy.context.scene.frame_set(shown_frame)
    (out / "train_pbr").mkdir(parents=True, exist_ok=True)
    rename(partial / out.name / "camera.json", out / "camera.json", overwrite=True)
    rename(partial / out.name / "train_pbr" / "000000", out / "train_pbr" / partial.name)
    remove(partial)
