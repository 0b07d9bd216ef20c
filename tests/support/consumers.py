"""What trainers and evaluations do with an export: bop_toolkit's own scripts, and Ultralytics' fill."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from .paths import CHECKOUT
from .raycast import load

TOOLKIT = importlib.util.find_spec("bop_toolkit_lib")
needs_toolkit = pytest.mark.skipif(TOOLKIT is None, reason="bop_toolkit_lib is not installed")


def filled_by_ultralytics(shares, width, height, shift_px=0.0):
    """It cuts the points down to whole pixels, and fills the polygon together with its outline."""
    points = np.float32(shares).reshape(-1, 2) * np.float32([width, height]) + shift_px
    return cv2.fillPoly(np.zeros((height, width), np.uint8), [points.astype(np.int32)], 1) > 0


def toolkit_script(name, dataset, results, *arguments):
    root = Path(TOOLKIT.origin).parents[1]
    search_path = (CHECKOUT / "docs/examples", root, os.environ.get("PYTHONPATH", root))
    environment = os.environ | {
        "GROUNDTRACE_DATASET": str(dataset),
        "PYTHONPATH": os.pathsep.join(map(str, search_path)),
        "PYOPENGL_PLATFORM": "egl",
        "EGL_PLATFORM": "surfaceless",
    }
    command = [sys.executable, root / "scripts" / name, f"--eval_path={results}", *arguments]
    subprocess.run(command, env=environment, check=True)


def toolkit_recalls(dataset, work, turns_by_method, error, threshold, split="test_pbr"):
    """Each method's recall. A method gives the true poses, with some objects turned about their origin."""
    files = []
    for method, turns in turns_by_method.items():
        lines = ["scene_id,im_id,obj_id,score,R,t,time"]
        for scene in (dataset / split).glob("[0-9]*"):
            info = load(scene / "scene_gt_info.json")
            for image_id, rows in load(scene / "scene_gt.json").items():
                for row, info_row in zip(rows, info[image_id], strict=True):
                    if info_row["visib_fract"] < 0.1:  # no target, and its estimate would displace one's
                        continue
                    rotation = np.reshape(row["cam_R_m2c"], (3, 3)) @ turns.get(row["obj_id"], np.eye(3))
                    R, t = (" ".join(map(str, values)) for values in (rotation.ravel(), row["cam_t_m2c"]))
                    lines.append(f"{int(scene.name)},{image_id},{row['obj_id']},1,{R},{t},1")
        files.append(f"{method}_lm-{split.replace('_', '-')}.csv")
        (work / files[-1]).write_text("\n".join(lines) + "\n")
    flags = [f"--error_type={error}", "--n_top=-1", "--vsd_taus=0.05", "--num_workers=1"]
    flags += [f"--results_path={work}", f"--result_filenames={','.join(files)}"]
    toolkit_script("eval_calc_errors.py", dataset, work, *flags)
    folders = ",".join(str(folder.relative_to(work)) for folder in work.glob(f"*/error={error}*"))
    flags = [f"--error_dir_paths={folders}", f"--correct_th_{error}={threshold}", "--visib_gt_min=-1"]
    toolkit_script("eval_calc_scores.py", dataset, work, *flags)
    return {
        method: load(next(work.glob(f"{method}_*/error={error}*/scores_*.json")))["recall"]
        for method in turns_by_method
    }
