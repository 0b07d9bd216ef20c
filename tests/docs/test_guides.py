"""The guides work as they are written. tests/tools/test_real_captures.py follows the one on real captures."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import groundtrace
from support.commands import run
from support.paths import CHECKOUT

# Of two values for a flag, the later one counts.
SMALL = ["--resolution", "160x120", "--seed", 1]
ONE_VIEW_EACH = [*SMALL, "--images", 4, "--frames", 1]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Saves a guide's files, runs its commands with further flags, and returns what they printed."""
    (tmp_path / "tests").symlink_to(CHECKOUT / "tests")
    monkeypatch.chdir(tmp_path)

    def run_line(line, flags):
        program, *arguments = shlex.split(line.replace("$PWD", str(Path.cwd())), comments=True)
        if program == "groundtrace":
            status = int("# exits with 1" in line)
            return run(*arguments, *flags.get(arguments[0], []), status=status).out
        if program == "cd":
            monkeypatch.chdir(*arguments)
        elif program.endswith("/yolo"):
            yolo(arguments)
        else:
            subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)
        return ""

    def follow_guide(name, **flags):
        page = (CHECKOUT / "docs/guides" / name).read_text(encoding="utf-8")
        printed = ""
        for language, file, block in re.findall(r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', page):
            if file:
                Path(file).write_text(block, encoding="utf-8")
            elif language == "text":
                assert block.strip() in printed
            elif language == "sh":
                printed += "".join(run_line(line, flags) for line in block.splitlines())
        for named in re.findall(r"`((?:run|parts)/\S+?|\w+\.(?:html|png))`", page):
            assert Path(named).exists(), named
        return printed

    return follow_guide


def yolo(arguments):
    """Runs Ultralytics briefly where it is installed, and otherwise writes the true boxes as it would."""
    mode = arguments[1]
    if mode == "predict":  # the validation images stand in for photographs
        shutil.copytree("yolo/images/val", "photos/images")
        shutil.copytree("yolo/labels/val", "photos/labels")
        Path("photos/classes.txt").write_text("bracket\ncup\nwasher\n")
    if "ULTRALYTICS_PYTHON" in os.environ:
        program = [os.environ["ULTRALYTICS_PYTHON"], "-c", "import ultralytics.cfg as c; c.entrypoint()"]
        brief = ["model=yolo11n.yaml", "epochs=1", "imgsz=160", "workers=0"] if mode == "train" else []
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(Path.cwd())}
        subprocess.run([*program, *arguments, *brief, "plots=False"], check=True, env=os.environ | offline)
    elif mode == "val":
        Path("validated").mkdir()
        Path("validated/predictions.json").write_text(json.dumps(list(true_detections())))
    elif mode == "predict":
        Path("predicted/labels").mkdir(parents=True)
        for file in Path("photos/labels").iterdir():
            Path("predicted/labels", file.name).write_text(file.read_text().replace("\n", " 0.9\n"))


def true_detections():
    for image in Path("yolo/images/val").iterdir():
        size = np.array(Image.open(image).size)
        for line in Path("yolo/labels/val", f"{image.stem}.txt").read_text().splitlines():
            index, *box = map(float, line.split())
            center, extent = np.reshape(box, (2, 2)) * size
            bbox = [*(center - extent / 2), *extent]
            yield {"image_id": image.stem, "category_id": int(index) + 1, "bbox": bbox, "score": 0.9}


def test_cad_files_become_a_scored_detector(follow):
    follow("detector.md", preview=[*SMALL, "--scenes", 1, "--frames", 1], generate=ONE_VIEW_EACH)

    if "ULTRALYTICS_PYTHON" not in os.environ:
        assert groundtrace.score("validated/predictions.json", "yolo").ap == pytest.approx(1)
        assert groundtrace.score("predicted/labels", "photos").ap == pytest.approx(1)


def test_the_ground_truth_of_a_pose_export_scores_as_right(follow):
    follow("pose-estimator.md", generate=[*SMALL, "--images", 2, "--frames", 1])

    assert groundtrace.score("estimates.csv", "parts").add_s > 0.95


@pytest.mark.blender
def test_a_cell_is_seen_from_where_its_recipe_says(follow):
    follow("bin-picking.md", generate=[*SMALL, "--scenes", 1, "--engine", "raster"])

    left, right = groundtrace.open_dataset("run")
    assert len(left.instances) == 20
    assert 0.7 < left.instances[0].camera_from_model[2, 3] < 0.8
    shift_m = right.instances[0].camera_from_model[:3, 3] - left.instances[0].camera_from_model[:3, 3]
    assert np.allclose(shift_m, [-0.08, 0, 0], atol=1e-6)
    assert [image.sensor for image in groundtrace.open_dataset("parts")] == ["left", "right"]


def test_a_broken_dataset_is_repaired_and_annotated(follow):
    assert "missing-mask" in follow("check-and-repair.md")
    assert groundtrace.check("exact").ok
