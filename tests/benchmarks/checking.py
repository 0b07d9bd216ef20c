"""`check` on the JSON of a large dataset, and on a run beside the last release."""

import json
import os
import shutil
from statistics import median

from groundtrace import open_dataset
from support.commands import GROUNDTRACE
from support.paths import DATA, LMO

from .measuring import measure


def write_json_scenes(root, scenes):
    """The JSON of scenes of 1,000 images with 20 poses each."""
    shutil.copyfile(DATA / "tabletop" / "camera.json", root / "camera.json")
    for name in ("scene_gt.json", "scene_gt_info.json", "scene_camera.json"):
        entries = json.loads((DATA / "tabletop/train_pbr/000000" / name).read_text())
        text = json.dumps({image: entries[str(image % len(entries))] for image in range(1000)})
        for scene in range(scenes):
            (folder := root / "train_pbr" / f"{scene:06d}").mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


def check(work):
    print("\ncheck on scenes of 1,000 images with 20 poses each, JSON only")
    shutil.copytree(DATA / "tabletop" / "models", work / "models")
    for scenes in (10, 50):
        write_json_scenes(work, scenes)
        measured = measure([*GROUNDTRACE, "check", work], watch_memory=True)
        print(
            f"  {1000 * scenes:6} images: {measured.seconds:.1f} s,"
            f" {max(mb for mb, _ in measured.samples):.0f} MB in all processes"
        )


def check_run(work):
    """GROUNDTRACE_RUN may name a run to use. Without it, one is rendered from the tabletop's models."""
    if not (run := os.environ.get("GROUNDTRACE_RUN")):
        run = work / "run"
        models = LMO / "models" if LMO.is_dir() else DATA / "tabletop" / "models"
        flags = [
            "--models",
            models,
            "--units",
            "mm",
            "--scenes",
            6,
            "--frames",
            4,
            "--seed",
            0,
            "--samples",
            1,
        ]
        measure([*GROUNDTRACE, "generate", "clutter", *flags, "--out", run])
    print(f"\ncheck on a run of {len(open_dataset(run))} images, as a whole process")
    released = os.environ.get("GROUNDTRACE_RELEASED")
    for flags, repeats in (([], 3), (["--deep"], 1)):
        ours = median(measure([*GROUNDTRACE, "check", run, *flags]).seconds for _ in range(repeats))
        line = f"  {' '.join(['check', *flags]):13} {ours:5.1f} s"
        if released:
            theirs = measure([released, "check", run, *flags]).seconds
            line += f"; the last release takes {theirs:.1f} s, which is {theirs / ours:.1f} times as long"
        print(line, flush=True)
