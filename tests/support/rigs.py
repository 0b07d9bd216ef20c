"""A small scene under a rig that has one sensor of each lens model, and a pinhole."""

import cv2
import numpy as np
import yaml

from .commands import run
from .lenses import LENSES
from .shapes import CAD

ROS_FILE = """\
image_width: 1280
image_height: 960
camera_matrix: {rows: 3, cols: 3, data: [1390.2, 0, 655.1, 0, 1388.7, 470.3, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.21, 0.09, 0.0007, -0.0004, 0.0]}
"""
LENS_SENSORS = ["main", "aside", "fish"]
SENSORS = [*LENS_SENSORS, "plain"]


def beside(x_m, turn_rad):
    matrix = np.eye(4)
    matrix[:3, :3] = cv2.Rodrigues(np.array([0.02, turn_rad, 0.05]))[0]
    matrix[0, 3] = x_m
    return matrix.tolist()


def typed(name, model, first_from_sensor):
    intrinsics = {"fx": 900, "fy": 890, "cx": 649.5, "cy": 355.5}
    sensor = {"name": name, "resolution": [1280, 720], "intrinsics": intrinsics}
    lens = {"distortion": LENSES[model], "distortion_model": model} if model else {}
    return sensor | lens | {"first_from_sensor": first_from_sensor}


RIG = [
    {"name": "main", "file": "color_ros.yaml"},
    typed("aside", "rational_polynomial", beside(0.15, -0.1)),
    typed("fish", "equidistant", beside(-0.15, 0.1)),
    typed("plain", None, beside(0.05, 0)),
]


def generate(folder, camera, *flags):
    """Green cups on a red floor, under even light."""
    folder.mkdir(exist_ok=True)
    (folder / "color_ros.yaml").write_text(ROS_FILE)
    # Without symmetries, a keypoint is the same point of the mesh for every sensor.
    cups = {"models": str(CAD / "cup.stl"), "units": "mm", "count": 6, "symmetries": []}
    floor = {"name": "floor", "shape": "plane", "size": [9, 9, 0], "surface": {"colors": [[0.8, 0, 0]]}}
    recipe = {
        "frames": 2,
        "classes": [cups | {"material": {"colors": [[0, 0.8, 0]], "specular": 0}}],
        "spawn_zones": [{"name": "floor", "placement": "scatter", "size": [0.36, 0.26, 0.1]}],
        "environment": {"props": [floor], "ambient": 1},
        "camera": camera | {"zones": [{"name": "above", "distance_m": 0.5, "elevation_deg": [70, 80]}]},
        "render": {"samples": 4, "bounces": 1, "denoise": False},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return run("generate", folder / "recipe.yaml", "--out", folder / "run", "--resolution", "160x120", *flags)
