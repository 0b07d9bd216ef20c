import blenderproc as bproc

# Renders a run's scenes as a plain BlenderProc script does: its default denoiser, `render`, and `write_bop`.
# The scenes are built by groundtrace, so that both sides pay the same for loading and physics.
# With a fourth argument, it renders each scene's first view with that many samples instead, as a reference.

import sys
from pathlib import Path

import bpy
from PIL import Image

from groundtrace.synth.render.cycles.scene_builder import Stage
from groundtrace.datasets.dump.reader import open_dump
from groundtrace.core.poses import BLENDER_FROM_NED, OPENGL_FROM_OPENCV
from groundtrace.synth.recipe.plan import Overrides, make_plan

work, toolkit, recipe, *reference = sys.argv[1:]
sys.path.append(toolkit)
plan, dump = make_plan(recipe, Overrides()), open_dump(Path(work, "ours"))
bounces = plan.recipe.render.bounces

bproc.init()
bproc.camera.set_intrinsics_from_K_matrix(plan.camera.K, plan.camera.width, plan.camera.height)
bproc.renderer.set_max_amount_of_samples(int(reference[0]) if reference else plan.recipe.render.samples)
bproc.renderer.set_light_bounces(diffuse_bounces=bounces, glossy_bounces=bounces, max_bounces=bounces)
bproc.renderer.enable_depth_output(activate_antialiasing=False)
bpy.context.scene.cycles.seed = 12345 if reference else 0
stage = Stage(plan)
for number, frame_ids in dump.scenes().items():
    with stage.scene(number) as scene:
        bproc.utility.reset_keyframes()
        for frame_id in frame_ids[:1] if reference else frame_ids:
            bproc.camera.add_camera_pose(
                BLENDER_FROM_NED @ dump.frame(frame_id).camera.world_from_camera @ OPENGL_FROM_OPENCV
            )
        data = bproc.renderer.render()
        if reference:
            Image.fromarray(data["colors"][0]).save(Path(work, f"reference_{number}.png"))
            continue
        targets = [bproc.types.MeshObject(obj) for obj in scene.objects]
        for target, actor in zip(targets, scene.population.actors, strict=True):
            target.set_cp("category_id", actor.template.source.obj_id)
        bproc.writer.write_bop(
            f"{work}/plain",
            targets,
            data["depth"],
            data["colors"],
            depth_scale=0.1,
            frames_per_chunk=len(frame_ids),
        )
