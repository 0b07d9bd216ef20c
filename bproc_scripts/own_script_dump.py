import blenderproc as bproc

# A BlenderProc script that writes a dump, from which `groundtrace export` derives any format:
#
#     blenderproc run bproc_scripts/own_script_dump.py OUTPUT_DIR

import sys

import numpy as np

import groundtrace

bproc.init()
bproc.object.create_primitive("PLANE").set_name("floor")
monkey = bproc.object.create_primitive("MONKEY", scale=[0.05] * 3, location=[0, 0, 0.05])
monkey.set_cp("category_id", 1)
monkey.set_cp("category_name", "monkey")
bproc.types.Light("SUN").set_energy(3)

bproc.camera.set_resolution(320, 240)
eye = np.array([0.1, -0.4, 0.2])
bproc.camera.add_camera_pose(
    bproc.math.build_transformation_mat(eye, bproc.camera.rotation_from_forward_vec(-eye))
)
bproc.renderer.set_max_amount_of_samples(8)

groundtrace.write_dump(sys.argv[1])  # renders, and adds one scene to OUTPUT_DIR/dump
