import blenderproc as bproc

# A BlenderProc script that writes BOP through groundtrace. Run it twice, and the second run appends:
#
#     blenderproc run bproc_scripts/own_script_bop.py OUTPUT_DIR

import sys

import numpy as np

import groundtrace

bproc.init()
bproc.object.create_primitive("PLANE")
parts = [bproc.object.create_primitive(shape, scale=[0.05] * 3) for shape in ("MONKEY", "CONE", "CUBE")]
for index, part in enumerate(parts):
    part.set_location([0.13 * (index - 1), 0, 0.05])
    part.set_cp("category_id", index + 1)
bproc.types.Light("SUN").set_energy(3)

bproc.camera.set_resolution(320, 240)
for eye in np.array([[0.1, -0.6, 0.3], [0.6, -0.1, 0.2]]):
    bproc.camera.add_camera_pose(
        bproc.math.build_transformation_mat(eye, bproc.camera.rotation_from_forward_vec(-eye))
    )
bproc.renderer.set_max_amount_of_samples(8)
bproc.renderer.enable_depth_output(activate_antialiasing=False)
data = bproc.renderer.render()

# This line was bproc.writer.write_bop(...), with the same arguments.
groundtrace.write_bop(sys.argv[1], parts, data["depth"], data["colors"], depth_scale=0.1)
