"""Datasets for the extension's tests."""

import json
import shutil

import cv2
import numpy as np
from PIL import Image

from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import rotation_about
from groundtrace.io.mesh.model_files import write_ply
from support.paths import DATA

SCENE = "train_pbr/000000"
FAR_OUTSIDE = {"cam_R_m2c": [1, 0, 0, 0, 1, 0, 0, 0, 1], "cam_t_m2c": [5000, 0, 500], "obj_id": 1}


def copy_of(name, folder):
    return shutil.copytree(DATA / name, folder / name, ignore=shutil.ignore_patterns("rendered_ids"))


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def with_pose_outside(folder):
    """Image 1 gains a pose far outside the image, with no info row or mask, as its first entry."""
    dataset = copy_of("tabletop", folder)
    edit_json(dataset / SCENE / "scene_gt.json", lambda gt: gt["1"].insert(0, FAR_OUTSIDE))
    return dataset


def pose_counts(dataset):
    return [len(rows) for rows in json.loads((dataset / SCENE / "scene_gt.json").read_text()).values()]


def long_dataset(folder, scenes=400):
    """One that takes long enough to be interrupted."""
    dataset = copy_of("tabletop", folder)
    for number in range(1, scenes):
        scene = dataset / "train_pbr" / f"{number:06d}"
        scene.mkdir()
        for name in ("rgb", "depth"):
            (scene / name).symlink_to(dataset / SCENE / name)
        for name in ("scene_gt.json", "scene_camera.json"):
            (scene / name).hardlink_to(dataset / SCENE / name)
    return dataset


def odd_camera(folder, fx, fy, distortion=None):
    """A white box on black, ray-traced here, through a camera whose principal point is far off centre."""
    width, height, cx, cy, fine = 160, 120, 61.3, 74.6, 8
    half, rotation, position = (
        np.array([40.0, 25, 15]),
        rotation_about((1, 2, 0.5), 50),
        np.array([70.0, -75, 420]),
    )
    v, u = (np.mgrid[: height * fine, : width * fine] + 0.5) / fine - 0.5
    plane = np.stack([(u - cx) / fx, (v - cy) / fy], axis=-1)
    if distortion:
        plane = cv2.undistortPoints(plane.reshape(-1, 1, 2), np.eye(3), np.array(distortion))
    rays = np.dstack([plane.reshape(*u.shape, 2), np.ones_like(u)]) @ rotation
    near, far = np.sort([(side * half + position @ rotation) / rays for side in (-1, 1)], axis=0)
    cover = (near.max(axis=-1) < far.min(axis=-1)).reshape(height, fine, width, fine).mean(axis=(1, 3))
    assert cover.sum() > 300
    assert not cover[[0, -1]].any()
    assert not cover[:, [0, -1]].any()

    dataset = folder / "odd_camera"
    (dataset / SCENE / "rgb").mkdir(parents=True)
    Image.fromarray(np.uint8(cover * 255 + 0.5)).convert("RGB").save(dataset / SCENE / "rgb" / "000000.png")
    write_ply(dataset / "models" / "obj_000001.ply", Mesh.box(-half, half))
    entries = {
        "scene_gt": [{"cam_R_m2c": rotation.ravel().tolist(), "cam_t_m2c": position.tolist(), "obj_id": 1}],
        "scene_gt_info": [{"px_count_visib": round(cover.sum()), "visib_fract": 1.0}],
        "scene_camera": {"cam_K": [fx, 0, cx, 0, fy, cy, 0, 0, 1]},
    }
    if distortion:
        entries["scene_camera"]["dist_coeffs"] = distortion
    for name, entry in entries.items():
        (dataset / SCENE / f"{name}.json").write_text(json.dumps({"0": entry}))
    return dataset


def outline(cover):
    """A shape's centre, and the half widths of a rectangle with the same spread, in pixels: (x, y, x, y)."""
    v, u = np.mgrid[: cover.shape[0], : cover.shape[1]]
    centre = [np.average(axis, weights=cover) for axis in (u, v)]
    spread = [
        np.average((axis - middle) ** 2, weights=cover) for axis, middle in zip((u, v), centre, strict=True)
    ]
    return np.array([*centre, *np.sqrt(3 * np.array(spread))])
