"""A test set with disturbed estimates of its poses and masks, and bop_toolkit's scores for them."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as rle_codec
from scipy.spatial.transform import Rotation

from .datasets import copy, editing, save
from .paths import CHECKOUT, DATA
from .raycast import load

TOOLKIT = importlib.util.find_spec("bop_toolkit_lib")
SCENE = "test_pbr/000000"
HALF_TURN = np.diag([-1.0, -1, 1, 1])
SYMMETRIES = {
    "1": {"symmetries_discrete": [HALF_TURN.ravel().tolist()]},
    "2": {"symmetries_continuous": [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]},
    "5": {
        "symmetries_continuous": [{"axis": [0, 0, 1], "offset": [1, -2, 0]}],
        "symmetries_discrete": [np.diag([1.0, -1, -1, 1]).ravel().tolist()],
    },
}


def _other(obj_id):
    return 2 if obj_id == 1 else 1


def tabletop_as_test_set(root):
    """BlenderProc's tabletop scene with symmetries, `models_eval` and a list of targets."""
    copy(DATA / "tabletop/train_pbr/000000", root / SCENE)
    copy(DATA / "tabletop/models", root / "models")
    shutil.copyfile(DATA / "tabletop/camera.json", root / "camera.json")
    with editing(root / "models/models_info.json") as info:
        for obj_id, entry in info.items():
            info[obj_id] = {key: value for key, value in entry.items() if "symmetries" not in key}
            info[obj_id] |= SYMMETRIES.get(obj_id, {})
    copy(root / "models", root / "models_eval")
    write_targets(root)
    return root


def write_targets(root, most_classes=None):
    targets = []
    images = []
    for scene in sorted(root.glob("test_pbr/*")):
        rows = load(scene / "scene_gt_info.json")
        for image_id, poses in load(scene / "scene_gt.json").items():
            pairs = zip(poses, rows[image_id], strict=True)
            counts = Counter(pose["obj_id"] for pose, row in pairs if row["visib_fract"] >= 0.1)
            place = {"scene_id": int(scene.name), "im_id": int(image_id)}
            targets += [
                place | {"obj_id": i, "inst_count": n} for i, n in list(counts.items())[:most_classes]
            ]
            images.append({"scene_id": place["scene_id"], "im_id": [["", place["im_id"]]]})
    save(root / "test_targets_bop19.json", targets)
    save(root / "test_targets_multiview_bop25.json", images)


def true_poses(root, split="test_pbr"):
    """(scene_id, im_id, obj_id, score, R, t) of every instance."""
    return [
        (
            int(scene.name),
            int(image_id),
            pose["obj_id"],
            1.0,
            np.reshape(pose["cam_R_m2c"], (3, 3)),
            np.array(pose["cam_t_m2c"]),
        )
        for scene in sorted(root.glob(f"{split}/*"))
        for image_id, poses in load(scene / "scene_gt.json").items()
        for pose in poses
    ]


def disturbed_poses(root, rng):
    """Some are missing, some are there twice, some are turned about z, and a few name another model."""
    estimates = []
    for scene_id, image_id, obj_id, _, R, t in true_poses(root):
        for _ in range(rng.choice(3, p=[0.15, 0.7, 0.15])):
            size = rng.choice([0.2, 1, 3])
            about_z = Rotation.from_euler("z", rng.choice([0, 0, 180, 37]), degrees=True)
            noise = Rotation.from_rotvec(rng.normal(0, 0.06 * size, 3))
            named = obj_id if rng.uniform() < 0.95 else _other(obj_id)
            pose = R @ (noise * about_z).as_matrix(), t + rng.normal(0, 4 * size, 3)
            estimates.append((scene_id, image_id, named, round(rng.uniform(), 4), *pose))
    return estimates


def write_csv(path, estimates):
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for *ids, R, t in estimates:
        numbers = [" ".join(f"{value:.6g}" for value in np.ravel(part)) for part in (R, t)]
        lines.append(",".join([*map(str, ids), *numbers, "-1"]))
    path.write_text("\n".join(lines) + "\n")
    return path


def disturbed_detections(root, rng):
    """In BOP's JSON: moved amodal boxes and visible masks, with duplicates and wrong classes."""
    detections = []
    for image_id, poses in load(root / SCENE / "scene_gt.json").items():
        for index, pose in enumerate(poses):
            name = f"{int(image_id):06d}_{index:06d}.png"
            full, visible = (
                np.asarray(Image.open(root / SCENE / kind / name)) > 0 for kind in ("mask", "mask_visib")
            )
            for _ in range(rng.choice(3, p=[0.15, 0.7, 0.15]) * visible.any()):
                shift = rng.integers(-6, 7, 2)
                full_rle, rle = (
                    rle_codec.encode(np.asfortranarray(np.roll(one, shift, (0, 1)), np.uint8))
                    for one in (full, visible)
                )
                detection = {
                    "scene_id": 0,
                    "image_id": int(image_id),
                    "score": round(rng.uniform(), 4),
                    "time": -1,
                }
                detection["category_id"] = pose["obj_id"] if rng.uniform() < 0.9 else _other(pose["obj_id"])
                detection["bbox"] = rle_codec.toBbox(full_rle).tolist()
                detection["segmentation"] = rle | {"counts": rle["counts"].decode()}
                detections.append(detection)
    return detections


def run_toolkit(script, dataset, results, *arguments):
    """`results` is a file with a name such as `mine_lm-test-pbr.csv`. Scores are written beside it."""
    root = Path(TOOLKIT.origin).parents[1]
    environment = os.environ | {
        "GROUNDTRACE_DATASET": str(dataset),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(
            [str(CHECKOUT / "docs/examples"), os.environ.get("PYTHONPATH", str(root))]
        ),
        "PYOPENGL_PLATFORM": "egl",
        "EGL_PLATFORM": "surfaceless",
    }
    command = [sys.executable, root / "scripts" / script, f"--eval_path={results.parent}", *arguments]
    if "calc_scores" not in script:
        command += [f"--results_path={results.parent}", f"--result_filenames={results.name}"]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return results.parent / results.stem


def toolkit_recalls(dataset, results, workers=1):
    folder = run_toolkit("eval_bop19_pose.py", dataset, results, f"--num_workers={workers}")
    scores = load(folder / "scores_bop19.json")
    return {"ar": scores["bop19_average_recall"]} | {
        f"ar_{name}": scores[f"bop19_average_recall_{name}"] for name in ("vsd", "mssd", "mspd")
    }


def toolkit_add(dataset, results):
    folder = run_toolkit(
        "eval_calc_errors.py", dataset, results, "--error_type=ad", "--n_top=-1", "--num_workers=1"
    )
    (errors,) = folder.glob("error=ad_*")
    flags = [f"--error_dir_paths={folder.name}/{errors.name}", "--visib_gt_min=-1", "--correct_th_ad=0.1"]
    run_toolkit("eval_calc_scores.py", dataset, results, *flags)
    return {"add_s": load(next(errors.glob("scores_*.json")))["recall"]}


def toolkit_precisions(dataset, results):
    """It needs the toolkit's own fork of pycocotools."""
    figures = {}
    for kind, suffix in (("bbox", ""), ("segm", "_mask")):
        folder = run_toolkit("eval_bop22_coco.py", dataset, results, f"--ann_type={kind}")
        scores = load(folder / f"scores_bop22_coco_{kind}.json")
        figures |= {f"ap{suffix}": scores["AP"], f"ap50{suffix}": scores["AP50"]}
    return figures
