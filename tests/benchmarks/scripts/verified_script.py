import blenderproc as bproc

# Times write_bop as it is, without its verification, and with each frame rendered again to verify it.

import json
import sys
import time
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import groundtrace
from groundtrace.frontends.bproc import bop_writer
from groundtrace.synth.capture import verify

WORK = Path(sys.argv[1])
MODELS = sorted(Path(sys.argv[2]).glob("obj_*.ply"))
TARGETS = 20
DISTRACTORS = 8
FRAMES = 12
ROUNDS = 5

bproc.init()
bproc.renderer.set_max_amount_of_samples(1)
bproc.renderer.set_denoiser(None)
bproc.renderer.enable_depth_output(activate_antialiasing=False)
bproc.camera.set_intrinsics_from_K_matrix([[572, 0, 325.3], [0, 573, 242], [0, 0, 1]], 640, 480)
bproc.object.create_primitive("PLANE", scale=[3, 3, 1])
rng = np.random.default_rng(0)
parts = []
for index in range(TARGETS + DISTRACTORS):
    (part,) = bproc.loader.load_obj(str(MODELS[index % len(MODELS)]))
    part.set_scale([0.001] * 3)
    part.set_location(rng.uniform((-0.3, -0.3, 0.03), (0.3, 0.3, 0.1)))
    part.set_rotation_euler(rng.uniform(0, 6, 3))
    part.set_cp("category_id", index % len(MODELS) + 1)
    parts.append(part)
for heading in np.linspace(0, 6, FRAMES):
    eye = np.array([0.7 * np.cos(heading), 0.7 * np.sin(heading), rng.uniform(0.3, 0.7)])
    turn = bproc.camera.rotation_from_forward_vec(-eye)
    bproc.camera.add_camera_pose(bproc.math.build_transformation_mat(eye, turn))
data = bproc.renderer.render()


def unverified():
    """The masks then come from BOP's depth test, as they do in `annotate`."""
    to_image = bop_writer._LabelledTargets.image

    def on_trust(verifier, depths_m, _):
        pairs = zip(verifier._frames, depths_m, strict=True)
        return [replace(frame, masks=[None] * TARGETS, depth_m=depth_m) for frame, depth_m in pairs]

    return [
        patch.object(verify.Verifier, "against_depth", on_trust),
        patch.object(
            bop_writer._LabelledTargets, "image", lambda *given: replace(to_image(*given), masks=None)
        ),
        patch.object(bop_writer, "warn_if_nothing_is_seen"),
    ]


def seconds_with(patches):
    with ExitStack() as stack:
        for one in patches:
            stack.enter_context(one)
        started = time.perf_counter()
        groundtrace.write_bop(
            WORK / "out",
            parts[:TARGETS],
            data["depth"],
            data["colors"],
            "JPEG",
            depth_scale=0.1,
            num_worker=1,
        )
        return (time.perf_counter() - started) / FRAMES


warnings.simplefilter("ignore")
seconds_with([])  # starts the worker, and stores the models
rounds = [(seconds_with(unverified()), seconds_with([])) for _ in range(ROUNDS)]
rendered_again = seconds_with([patch.object(verify, "_is_plain", lambda _: False)])
(WORK / "seconds.json").write_text(json.dumps([*np.median(rounds, axis=0), rendered_again]))
