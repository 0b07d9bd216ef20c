"""The tutorial and the page on cells work as written, and the links between pages lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np

import groundtrace
from support.commands import run
from support.paths import CHECKOUT
from support.rigs import ROS_FILE
from support.shapes import CAD, step_cylinder

# Of two values for a flag, the later one counts.
CHEAPLY = ["--scenes", 2, "--frames", 1, "--resolution", "120x90", "--samples", 1]


def test_every_step_of_the_tutorial_works(tmp_path, monkeypatch, capsys):
    page = (CHECKOUT / "docs/tutorial.md").read_text()
    (tmp_path / "tests").symlink_to(CHECKOUT / "tests")
    monkeypatch.chdir(tmp_path)
    printed = ""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page):
        if language == "yaml":
            Path("parts.yaml").write_text(block)
        elif language == "python":
            exec(block, {})
        elif language == "text":
            assert block.strip() in printed
        else:
            for program, *arguments in map(shlex.split, block.splitlines()):
                if program == "cd":
                    monkeypatch.chdir(*arguments)
                elif program == "groundtrace":
                    printed += run(*arguments, *(CHEAPLY if arguments[0] == "generate" else [])).out
                else:
                    subprocess.run([program, *arguments], check=True)

    assert capsys.readouterr().out.count("visible pixels") >= 4
    for named in re.findall(r"`((?:run|yolo)/\S+?|report\.html)`", page):
        assert Path(named).exists(), named


def test_a_step_file_and_calibrations_become_a_dataset_as_the_page_on_cells_says(tmp_path, monkeypatch):
    blocks = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", (CHECKOUT / "docs/cell.md").read_text()))
    monkeypatch.chdir(tmp_path)
    Path("my_cell.yaml").write_text(blocks["yaml"])
    Path("part.step").write_text(step_cylinder(20, 60, (2400, -800, 600)))
    shutil.copy(CAD / "tote.stl", tmp_path)
    Path("color_ros.yaml").write_text(ROS_FILE)
    K = np.array([[1200.0, 0, 640], [0, 1200, 360], [0, 0, 1]])
    for name, values in {
        "side_opencv.yml": {"image_width": 1280, "image_height": 720, "K": K, "D": np.eye(1, 5) / 10},
        "stereo.yml": {"R": np.eye(3), "T": np.array([-80.0, 0, 0])},
    }.items():
        storage = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
        for key, value in values.items():
            storage.write(key, value)
        storage.release()

    for _, *arguments in map(shlex.split, blocks["sh"].splitlines()):
        run(*arguments, *(CHEAPLY if arguments[0] == "generate" else []))

    color, side = groundtrace.open_dataset("run")
    assert len(color.instances) == 20
    shift_m = side.instances[0].camera_from_model[:3, 3] - color.instances[0].camera_from_model[:3, 3]
    assert np.allclose(shift_m, [-0.08, 0, 0], atol=1e-6)
    assert [image.sensor for image in groundtrace.open_dataset("dataset")] == ["color", "side"]


def test_every_link_between_pages_leads_to_a_file():
    for page in (CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
