"""`score` against bop_toolkit's evaluation, on disturbed poses."""

import json
import os
import subprocess
import time

import numpy as np

from groundtrace.jobs.pool import core_count
from support.commands import GROUNDTRACE
from support.datasets import save
from support.raycast import load
from support.scoring import (
    SCENE,
    TOOLKIT,
    disturbed_poses,
    tabletop_as_test_set,
    toolkit_recalls,
    write_csv,
    write_targets,
)

from .measuring import measure

_VIEWS_IN_A_SCENE = 200
_CLASSES_IN_AN_IMAGE = 2  # about five targets


def _test_set(root, images):
    """The eight views of the tabletop scene, over and over. Only depth and JSON are scored."""
    first = tabletop_as_test_set(root) / SCENE
    first = first.rename(root / "views")
    for scene_id in range(images // _VIEWS_IN_A_SCENE):
        scene = root / f"test_pbr/{scene_id:06d}"
        for folder in ("depth", "rgb"):
            (scene / folder).mkdir(parents=True)
            files = sorted((first / folder).iterdir())
            for image_id in range(_VIEWS_IN_A_SCENE):
                file = files[image_id % len(files)]
                os.link(file, scene / folder / f"{image_id:06d}{file.suffix}")
        for name in ("scene_gt.json", "scene_gt_info.json", "scene_camera.json"):
            entries = list(load(first / name).values())
            save(scene / name, {i: entries[i % len(entries)] for i in range(_VIEWS_IN_A_SCENE)})
    first.rename(root.with_name(f"{root.name}_views"))
    write_targets(root, _CLASSES_IN_AN_IMAGE)
    wanted = {
        (one["scene_id"], one["im_id"], one["obj_id"]) for one in load(root / "test_targets_bop19.json")
    }
    estimates = [one for one in disturbed_poses(root, np.random.default_rng(0)) if one[:3] in wanted]
    return write_csv(root.with_name(f"{root.name}_lm-test-pbr.csv"), estimates)


def _score(work, images):
    root = work / f"set{images}"
    results = _test_set(root, images)
    command = [*GROUNDTRACE, "score", results, root, "--json"]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    measured = measure(command, watch_memory=True)
    line = f"  {images:,} images, {figures['instances']:,} targets: {measured.seconds:.1f} s"
    print(f"{line}, {measured.largest_process_mb:.0f} MB in the largest process", flush=True)
    return root, results, measured.seconds, figures


def score(work):
    print("\nBOP's average recall, whole process", flush=True)
    root, results, seconds, figures = _score(work, 1000)
    _score(work, 5000)
    if TOOLKIT is None:
        print("  bop_toolkit: skipped, as bop_toolkit_lib is not on PYTHONPATH")
        return
    started = time.perf_counter()
    expected = toolkit_recalls(root, results, workers=core_count())
    theirs = time.perf_counter() - started
    difference = max(abs(figures[name] - value) for name, value in expected.items())
    print(f"  bop_toolkit, 1,000 images: {theirs:.0f} s, {theirs / seconds:.0f} times as long")
    print(f"  the recalls differ by at most {difference:.5f}")
