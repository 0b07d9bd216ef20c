import blenderproc as bproc

# Runs the three passes of BlenderProc's BOP writer that follow the frames, as `write_bop` runs them,
# on a dataset that is on disk already. Blender's start-up is not timed.

import json
import sys
import time
from multiprocessing import Pool
from pathlib import Path

import trimesh
from blenderproc.python.writer.BopWriterUtility import _BopWriterUtility as Writer

root, toolkit = Path(sys.argv[1]), sys.argv[2]
sys.path.append(toolkit)
camera = json.loads((root / "camera.json").read_text())
bproc.init()
bproc.camera.set_resolution(camera["width"], camera["height"])
meshes, objects = {}, []
for path in sorted((root / "models").glob("obj_*.ply")):
    loaded = trimesh.load(path, process=False)
    meshes[int(path.stem[4:])] = trimesh.Trimesh(loaded.vertices / 1000, loaded.faces)
    objects.append(bproc.object.create_primitive("CUBE"))
    objects[-1].set_cp("category_id", int(path.stem[4:]))

chunks, started = [str(root / "train_pbr" / "000000")], time.perf_counter()
with Pool(None, Writer._pyrender_init, [camera["width"], camera["height"], meshes]) as pool:
    Writer.calc_gt_masks(pool, chunks)
    Writer.calc_gt_info(pool, chunks)
    Writer.calc_gt_coco(chunks, objects)
(root / "seconds").write_text(str(time.perf_counter() - started))
