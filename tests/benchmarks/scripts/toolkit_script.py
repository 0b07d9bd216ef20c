# Runs one of bop_toolkit's scripts, unchanged, on a dataset that its table of datasets does not know.

import json
import os
import runpy
import sys
from pathlib import Path

from bop_toolkit_lib import dataset_params

os.environ.setdefault("EGL_PLATFORM", "surfaceless")
script, root = sys.argv[1], Path(sys.argv[2])
camera = json.loads((root / "camera.json").read_text())
split = dataset_params.get_split_params(str(root.parent), "lm", "train", "pbr")
split = {
    k: v.replace(str(root.parent / "lm"), str(root)) if isinstance(v, str) else v for k, v in split.items()
}
split |= {"im_size": (camera["width"], camera["height"]), "scene_ids": [0]}
models = {
    "obj_ids": [int(path.stem[4:]) for path in (root / "models").glob("obj_*.ply")],
    "model_tpath": str(root / "models" / "obj_{obj_id:06d}.ply"),
}
plain_keys = dataset_params.scene_tpaths_keys(None, None, 0)
dataset_params.get_split_params = lambda *_, **__: split
dataset_params.get_model_params = lambda *_, **__: models
dataset_params.scene_tpaths_keys = lambda *_, **__: plain_keys
(root / "test_targets_bop19.json").write_text("[]")
sys.argv = [script]
runpy.run_path(script, run_name="__main__")
