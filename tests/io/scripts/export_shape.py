"""Gives shape.ply a textured material, and exports it in its own axes to each format."""

import os
import sys

import bpy
import numpy as np

os.chdir(sys.argv[1])
stem = f"{sys.argv[1]}/shape"
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.wm.ply_import(filepath=f"{stem}.ply")
data = bpy.context.object.data
data.shade_flat()
uv = np.random.default_rng(0).random((len(data.vertices), 2))
np.save("uv.npy", uv)
data.uv_layers.new().data.foreach_set("uv", uv[[loop.vertex_index for loop in data.loops]].ravel())

material = bpy.data.materials.new("skin")
material.use_nodes = True
data.materials.append(material)
tree = material.node_tree
inputs = tree.nodes["Principled BSDF"].inputs
inputs["Metallic"].default_value = 0.75
inputs["Roughness"].default_value = 0.25
texture = tree.nodes.new("ShaderNodeTexImage")
texture.image = bpy.data.images.load(f"{sys.argv[1]}/skin.png")
tree.links.new(texture.outputs["Color"], inputs["Base Color"])

bpy.ops.wm.obj_export(filepath=f"{stem}.obj", forward_axis="Y", up_axis="Z")
bpy.ops.export_scene.gltf(filepath=f"{stem}.glb", export_yup=False)
bpy.ops.export_scene.fbx(filepath=f"{stem}.fbx")
bpy.ops.wm.collada_export(filepath=f"{stem}.dae")
bpy.ops.wm.usd_export(filepath=f"{stem}.usdc", convert_world_material=False)
bpy.ops.wm.save_as_mainfile(filepath=f"{stem}.blend")

inputs["Alpha"].default_value = 0
bpy.ops.export_scene.fbx(filepath=f"{sys.argv[1]}/clear.fbx")
inputs["Alpha"].default_value = 1

# White where x > 0, and black elsewhere.
axes = tree.nodes.new("ShaderNodeSeparateXYZ")
step = tree.nodes.new("ShaderNodeMath")
step.operation = "GREATER_THAN"
step.inputs[1].default_value = 0
tree.links.new(tree.nodes.new("ShaderNodeTexCoord").outputs["Object"], axes.inputs[0])
tree.links.new(axes.outputs["X"], step.inputs[0])
tree.links.new(step.outputs[0], inputs["Base Color"])
bpy.ops.wm.save_as_mainfile(filepath=f"{sys.argv[1]}/procedural.blend")
os._exit(0)
