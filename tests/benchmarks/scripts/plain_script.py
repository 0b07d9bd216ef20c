import blenderproc as bproc

# Renders a run's scenes as a plain BlenderProc script does: its default denoiser, `render`, and `write_bop`.
# The scenes are built by groundtrace, so that both sides pay the same for loading and physics.
# With a fourth argument, it renders each scene's first view with that many samples instead, as a reference.

import sys
from pathlib import Path
from types import SimpleNamespace

import bpy
from PIL import Image

from groundtrace.core.poses import OPENGL_FROM_OPENCV
from groundtrace.synth.blender import physics
from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.render.cycles import blender_scene
from groundtrace.synth.render.cycles.renderer import CyclesSettings, RenderRequest
from groundtrace.synth.scene.builder import SceneBuilder

work, toolkit, recipe, *reference = sys.argv[1:]
sys.path.append(toolkit)
plan = make_plan(recipe, Overrides(seed=0))
builder = SceneBuilder(plan, SimpleNamespace(call=lambda _, *arguments: physics.settle(*arguments)))
obj_ids = {model.file: model.obj_id for model in builder.capture()[0].models}

bproc.init()
bproc.renderer.set_max_amount_of_samples(int(reference[0]) if reference else plan.recipe.render.samples)
bproc.renderer.enable_depth_output(activate_antialiasing=False)
bpy.context.scene.cycles.seed = 12345 if reference else 0
# The stage only makes Blender's objects. The settings and the rendering stay BlenderProc's.
blender_scene.configure = blender_scene.RenderOutput = blender_scene.aim = (
    blender_scene.Stage._render_view
) = lambda *_: None
objects = blender_scene.Stage(CyclesSettings(bounces=plan.recipe.render.bounces), Path(work))
bproc.camera.set_intrinsics_from_K_matrix(plan.camera.K, plan.camera.width, plan.camera.height)
for number in range(plan.recipe.scenes):
    scene = builder.build(number, [0] if reference else None)
    objects.render(RenderRequest(scene, scene.views[0], True, True, []))
    bproc.utility.reset_keyframes()
    for view in scene.views:
        bproc.camera.add_camera_pose(view.world_from_camera @ OPENGL_FROM_OPENCV)
    data = bproc.renderer.render()
    if reference:
        Image.fromarray(data["colors"][0]).save(Path(work, f"reference_{number}.png"))
        continue
    targets = []
    for actor in scene.views[0].record.actors:
        targets.append(bproc.types.MeshObject(bpy.data.objects[actor.name]))
        targets[-1].set_cp("category_id", obj_ids[actor.model])
    bproc.writer.write_bop(
        f"{work}/plain",
        targets,
        data["depth"],
        data["colors"],
        depth_scale=0.1,
        frames_per_chunk=len(scene.views),
    )
