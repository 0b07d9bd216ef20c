import blenderproc as bproc

# Labels a small scene for each of Blender's features, and for seeded mixes of them. Each scene's folder gets
# Cycles' own object index as `truth.npy`, and `outcome.json` with what the writers said.

import json
import os
import sys
import warnings
from pathlib import Path

import bpy
import cv2
import numpy as np

import groundtrace
from groundtrace.frontends.bproc.worker_pool import stop_kept_worker

sys.path.append(str(Path(__file__).parent))
from features import FEATURES, NOT_MIXED, REFUSED, SWAPS, Sketch, primitive

OUT = Path(sys.argv[1])
SEEDS = range(int(sys.argv[2]), int(sys.argv[3]))
TARGETS = 3
FRAMES = 2
SCENE = bpy.context.scene

bproc.init()
bproc.renderer.set_max_amount_of_samples(1)
bproc.renderer.set_denoiser(None)
bproc.renderer.set_cpu_threads(1)
bproc.renderer.enable_depth_output(activate_antialiasing=False)
bproc.renderer.enable_segmentation_output(output_dir=str(OUT / "index"))
LAYER = bpy.context.view_layer
PLAIN_LENS = SCENE.camera.data


def begin(seed):
    bpy.data.batch_remove([*(obj for obj in bpy.data.objects if obj != SCENE.camera), *bpy.data.collections])
    bpy.data.batch_remove([*bpy.data.materials, *bpy.data.meshes])
    SCENE.node_tree.nodes["Render Layers"].layer = LAYER.name
    for layer in SCENE.view_layers[1:]:
        SCENE.view_layers.remove(layer)
    bproc.utility.reset_keyframes()
    SCENE.camera.data = PLAIN_LENS.copy()
    SCENE.render.use_motion_blur = False
    SCENE.render.resolution_percentage = 100
    LAYER.pass_alpha_threshold = 0.5
    bproc.camera.set_intrinsics_from_K_matrix([[150, 0, 61.3], [0, 150, 43.8], [0, 0, 1]], 120, 90, 0.01, 10)

    rng = np.random.default_rng(seed)
    sketch = Sketch(rng, np.array([0, -0.45, 0.3]) + rng.uniform(-0.04, 0.04, 3))
    for frame in range(FRAMES):
        eye = sketch.eye + frame * np.array([0.06, 0, 0.02])
        turn = bproc.camera.rotation_from_forward_vec(-eye, inplane_rot=0.1)
        bproc.camera.add_camera_pose(bproc.math.build_transformation_mat(eye, turn))
    primitive("plane", (0, 0, -0.06), 0.25)
    for place in ((0, -0.03, 0), (-0.1, 0.04, 0), (0.1, 0.06, 0)):
        sketch.add_target(place + rng.uniform(-0.02, 0.02, 3))
    return sketch


def render():
    return bproc.renderer.render(load_keys={"depth"}, keys_with_alpha_channel=set())


def read_index():
    files = [OUT / "index" / f"segmap_{frame:04d}.exr" for frame in range(FRAMES)]
    return np.array([cv2.imread(str(file), cv2.IMREAD_UNCHANGED)[..., 0] for file in files]).round()


def state():
    """What the writers must leave as it was."""
    structs = [SCENE.render, SCENE.render.image_settings, SCENE.cycles, LAYER, SCENE.camera.data.dof]
    values = [
        (prop.identifier, getattr(struct, prop.identifier))
        for struct in structs
        for prop in struct.bl_rna.properties
        if prop.type in ("BOOLEAN", "INT", "FLOAT", "ENUM", "STRING") and not getattr(prop, "is_array", False)
    ]
    objects = [(o.pass_index, o.hide_render, o.is_holdout, len(o.users_collection)) for o in bpy.data.objects]
    trees = [SCENE.node_tree, *(material.node_tree for material in bpy.data.materials)]
    links = [sorted((k.from_node.name, k.to_node.name, k.is_valid) for k in tree.links) for tree in trees]
    nodes = [(node.name, node.mute) for tree in trees for node in tree.nodes]
    curves = [curve.mute for action in bpy.data.actions for curve in action.fcurves]
    return values, objects, links, sorted(nodes), curves, SCENE.frame_current, len(bpy.data.collections)


def attempt(write):
    before = state()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            write()
            refusal = None
        except groundtrace.GroundtraceError as error:
            refusal = str(error)
    said = " ".join(str(warning.message) for warning in caught)
    return {"refusal": refusal, "warnings": said, "is_unchanged": state() == before}


def label(name, sketch, features, *, dump=True, meddle=lambda data: None, by_default=False, **arguments):
    data = render()
    meddle(data)
    folder = OUT / name
    folder.mkdir(parents=True)
    targets = None if by_default else [bproc.types.Entity(obj) for obj in sketch.targets]
    frames = {"depths": data["depth"], "colors": data["colors"], "depth_scale": 0.1}
    outcome = {"features": features}
    outcome["bop"] = attempt(lambda: groundtrace.write_bop(folder / "bop", targets, **frames, **arguments))
    if dump:
        outcome["dump"] = attempt(lambda: groundtrace.write_dump(folder, targets, data["colors"]))
    if sketch.plain or "half_transparent" in features:
        for setting in [*sketch.plain, (LAYER, "pass_alpha_threshold", 0.05)]:
            setattr(*setting)
        render()
    np.save(folder / "truth.npy", read_index())
    (folder / "outcome.json").write_text(json.dumps(outcome))


def label_each_feature():
    for seed, (name, add) in enumerate(FEATURES.items()):
        sketch = begin(seed)
        add(sketch, sketch.targets[0])
        label(name, sketch, [name])


def label_mixes():
    chances = np.array([0.2 if name in REFUSED else float(name not in NOT_MIXED) for name in FEATURES])
    for seed in SEEDS:
        sketch = begin(1000 + seed)
        names = sketch.rng.choice(list(FEATURES), 2 * TARGETS, replace=False, p=chances / chances.sum())
        applied = []
        for turn, name in enumerate(names):
            target = sketch.targets[turn % TARGETS]
            if target.type == "MESH" and (turn < TARGETS or name not in SWAPS):
                FEATURES[name](sketch, target)
                applied.append(name)
        label(f"mix{seed}", sketch, applied, dump=seed % 2 == 0)


def label_meddled_scenes():
    """Scripts that change the scene, or its depth, between rendering and writing."""

    def move(towards_eye):
        sketch.targets[0].location = np.array(sketch.targets[0].location) + towards_eye * sketch.eye

    def change_depth(data, change):
        data["depth"] = [change(depth) for depth in data["depth"]]

    meddling = {
        "moved_nearer": lambda data: move(0.005),
        "moved_away": lambda data: move(-0.005),
        "moved_out_of_view": lambda data: setattr(sketch.targets[2], "location", (0, 0, 5)),
        "hidden_afterwards": lambda data: setattr(sketch.targets[0], "hide_render", True),
        "distance": lambda data: change_depth(data, lambda depth: 1.15 * depth),
        "noise": lambda data: change_depth(
            data, lambda depth: depth + sketch.rng.normal(0, 0.002, depth.shape)
        ),
    }
    for name, meddle in meddling.items():
        sketch = begin(0)
        label(name, sketch, [], dump=False, meddle=meddle)


def label_restless_particles():
    sketch = begin(0)
    FEATURES["particle_instances"](sketch, sketch.targets[0])
    sketch.targets[0].particle_systems[-1].settings.emit_from = "FACE"
    label("particles_on_faces", sketch, [])


def label_with_other_arguments():
    sketch = begin(0)
    bpy.data.objects.remove(bpy.data.objects["Plane"])
    for name, target in zip(
        ("keyframed_hiding", "collection_excluded", "empty_with_children"), sketch.targets, strict=True
    ):
        FEATURES[name](sketch, target)
    SCENE.frame_set(1)
    label("default_targets", sketch, [], by_default=True)

    sketch = begin(0)
    for target in sketch.targets:
        target.location.z += 5
    label("all_dropped", sketch, [], dump=False, drop="outside")
    label("none_seen", sketch, [])
    sketch.targets.clear()
    label("no_targets", sketch, [])


def label_without_opengl():
    stop_kept_worker()
    os.environ["PYOPENGL_PLATFORM"] = "egl"
    os.environ["EGL_DEVICE_ID"] = "99"
    label("no_opengl", begin(0), [], calc_mask_info_coco=False)


label_mixes()
if not SEEDS.start:
    label_each_feature()
    label_meddled_scenes()
    label_restless_particles()
    label_with_other_arguments()
    label_without_opengl()
