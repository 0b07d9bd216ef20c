"""`check` on the JSON of a large dataset."""

import json
import shutil

from support.commands import GROUNDTRACE
from support.paths import DATA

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
