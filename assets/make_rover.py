"""Makes the clip's target, a rover with turning wheels and a skinned arm: `python assets/make_rover.py`."""

import math
import os
from pathlib import Path
from typing import Any

import bpy

FRAMES, BONES, ARM_M, DECK_M = 48, 4, 0.44, 0.24


def part(name: str, color: tuple[float, float, float]) -> Any:
    """Names and paints the object that was added last."""
    obj = bpy.context.object
    obj.name = obj.data.name = name
    bpy.ops.object.transform_apply(location=False)
    material = bpy.data.materials.new(f"{name}_paint")
    material.use_nodes = True
    material.node_tree.nodes["Principled BSDF"].inputs["Base Color"].default_value = (*color, 1)
    obj.data.materials.append(material)
    return obj


def animate(owner: Any, angles: list[tuple[float, float, float]]) -> None:
    owner.rotation_mode = "XYZ"
    for frame, angle in enumerate(angles):
        owner.rotation_euler = angle
        owner.keyframe_insert("rotation_euler", frame=frame)


bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.context.scene.frame_start, bpy.context.scene.frame_end = 0, FRAMES
phases = [2 * math.pi * frame / FRAMES for frame in range(FRAMES + 1)]

bpy.ops.mesh.primitive_cube_add(size=1, location=(0, 0, 0.17), scale=(0.56, 0.3, 0.14))
part("body", (0.85, 0.45, 0.04))
for name, x, y in (
    ("front_left", 1, 1),
    ("front_right", 1, -1),
    ("rear_left", -1, 1),
    ("rear_right", -1, -1),
):
    bpy.ops.mesh.primitive_cylinder_add(
        vertices=14, radius=0.1, depth=0.06, location=(0.18 * x, 0.19 * y, 0.1), rotation=(math.pi / 2, 0, 0)
    )
    animate(part(f"wheel_{name}", (0.03, 0.03, 0.035)), [(0, 2 * phase, 0) for phase in phases])

bpy.ops.object.armature_add(location=(0.1, 0, DECK_M), enter_editmode=True)
rig = bpy.context.object
bones = rig.data.edit_bones
bones.remove(bones[0])
for k in range(BONES):
    bone = bones.new(f"bone{k}")
    bone.head, bone.tail = (0, 0, k * ARM_M / BONES), (0, 0, (k + 1) * ARM_M / BONES)
    bone.parent = bones.get(f"bone{k - 1}")
bpy.ops.object.mode_set(mode="OBJECT")

bpy.ops.mesh.primitive_uv_sphere_add(
    segments=12, ring_count=24, location=(0.1, 0, DECK_M + 0.2), scale=(0.05, 0.05, 0.28)
)
arm = part("arm", (0.05, 0.4, 0.6))
bpy.ops.object.shade_smooth()
for k in range(BONES):  # each vertex is shared between the two nearest bones
    group = arm.vertex_groups.new(name=f"bone{k}")
    for vertex in arm.data.vertices:
        place = min(max((vertex.co.z + 0.2) / ARM_M * BONES - 0.5, 0), BONES - 1)
        group.add([vertex.index], max(0, 1 - abs(place - k)), "REPLACE")
arm.modifiers.new("skin", "ARMATURE").object = rig
arm.parent, arm.matrix_parent_inverse = rig, rig.matrix_world.inverted()

bpy.ops.mesh.primitive_cube_add(size=1, scale=(0.14, 0.1, 0.08))
head = part("head", (0.8, 0.8, 0.82))
head.parent, head.parent_type, head.parent_bone = rig, "BONE", f"bone{BONES - 1}"
for k, bone in enumerate(rig.pose.bones):
    animate(
        bone, [(0.2 * math.sin(phase - 0.6 * k), 0, 0.25 * math.cos(phase - 0.6 * k)) for phase in phases]
    )

path = Path(__file__).parent / "models" / "rover.glb"
bpy.ops.export_scene.gltf(filepath=str(path), export_animation_mode="ACTIVE_ACTIONS")
os._exit(0)  # the bpy wheel can crash while Python shuts down
