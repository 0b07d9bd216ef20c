"""Calibration files and rigs in a recipe. OpenCV itself writes the files that are meant to be its own."""

import json

import cv2
import numpy as np
import pytest
import yaml

from groundtrace import InputError
from groundtrace.core.lens import Lens
from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.scene.builder import SceneBuilder
from support.commands import refused
from support.model_files import put
from support.paths import MODELS

K = np.array([[1390.2, 0, 655.1], [0, 1388.7, 470.3], [0, 0, 1]])
D = [-0.21, 0.09, 0.0007, -0.0004, 0.0]
SIZE = {"image_width": 1280, "image_height": 960}
R = cv2.Rodrigues(np.array([0.01, 0.08, -0.02]))[0]
T_MM = np.array([[-120.0], [2.0], [9.0]])
LEFT_FROM_RIGHT = np.linalg.inv(np.block([[R, T_MM / 1000], [np.zeros(3), 1]]))
TYPED = {"resolution": [640, 480], "fov_deg": 50}


def by_opencv(path, **values):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in values.items():
        storage.write(key, np.array([value]) if isinstance(value, list) else value)
    storage.release()
    return path.name


def as_ros(path, matrix=K, rectification=None, projection=None, **changes):
    matrices = {
        "camera_matrix": matrix,
        "distortion_coefficients": changes.pop("distortion", D),
        "rectification_matrix": np.eye(3) if rectification is None else rectification,
        "projection_matrix": K @ np.eye(3, 4) if projection is None else projection,
    }
    content = {key: {"data": np.ravel(value).tolist()} for key, value in matrices.items()}
    path.write_text(yaml.safe_dump(SIZE | {"distortion_model": "plumb_bob"} | content | changes))
    return path.name


def recipe_with(folder, **camera):
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump({"extends": "tabletop", "distractors": [], "camera": camera}))
    return path


def plan_with(folder, overrides=None, **camera):
    return make_plan(recipe_with(folder, **camera), overrides or Overrides())


def test_one_calibration_reads_the_same_however_it_was_written(tmp_path):
    values = SIZE | {"camera_matrix": K, "distortion_coefficients": D}
    names = [by_opencv(tmp_path / f"opencv.{suffix}", **values) for suffix in ("yml", "xml", "json")]
    names.append(as_ros(tmp_path / "ros.yaml"))
    message = f"height: 960\nwidth: 1280\ndistortion_model: plumb_bob\nd: {D}\nk: {K.ravel().tolist()}\n---\n"
    (tmp_path / "écho.txt").write_text(message.replace("0.0007", "7e-4"), "utf-8-sig", newline="\r\n")
    bop = {"fx": 1390.2, "fy": 1388.7, "cx": 655.1, "cy": 470.3, "width": 1280, "height": 960}
    (tmp_path / "camera.json").write_text(json.dumps(bop | {"dist_coeffs": D}))
    for name in (*names, "écho.txt", "camera.json"):
        camera = plan_with(tmp_path, file=name).camera
        assert (camera.K == K).all() and camera.image.shape == (960, 1280)
        assert list(camera.lens.coefficients) == D and not camera.lens.is_fisheye
    assert plan_with(tmp_path, file="ros.yaml", distortion=[]).camera.lens is None


def test_a_stereo_pair_is_placed_as_opencv_and_ros_describe_it(tmp_path):
    cameras = {"M1": K, "D1": D, "M2": K * [[1.01], [1.01], [1]], "D2": D}
    by_opencv(tmp_path / "intrinsics.yml", **cameras)
    by_opencv(tmp_path / "extrinsics.yml", R=R, T=T_MM)
    by_opencv(tmp_path / "both.xml", R=R, T=T_MM / 1000, **cameras, **SIZE)
    R1, R2, P1, P2, *_ = cv2.stereoRectify(
        K, np.array(D), cameras["M2"], np.array(D), (1280, 960), R, T_MM / 1000
    )
    as_ros(tmp_path / "left.yaml", K, R1, P1)
    as_ros(tmp_path / "right.yaml", cameras["M2"], R2, P2)
    apart = {"file": "intrinsics.yml", "resolution": [1280, 960]}
    for left, right in (
        ({"file": "both.xml"}, {"file": "both.xml"}),
        (apart, apart | {"extrinsics": "extrinsics.yml", "units": "mm"}),
        ({"file": "left.yaml"}, {"file": "right.yaml"}),
    ):
        rig = plan_with(tmp_path, rig=[left | {"name": "a"}, right | {"name": "b"}]).rig
        assert np.allclose(rig[1].first_from_sensor, LEFT_FROM_RIGHT, atol=1e-7)
        assert rig[1].camera.fx == pytest.approx(1.01 * rig[0].camera.fx)
    sides = [{"name": side, "side": side, "file": "both.xml"} for side in ("right", "left")]
    assert np.allclose(
        plan_with(tmp_path, rig=sides).rig[1].first_from_sensor, np.linalg.inv(LEFT_FROM_RIGHT)
    )


def test_a_pair_keeps_its_sides_and_its_baseline_wherever_the_rig_lists_it(tmp_path):
    cameras = SIZE | {"M1": K, "D1": D, "M2": K * [[1.01], [1.01], [1]], "D2": D}
    by_opencv(tmp_path / "both.yml", R=R, T=T_MM / 1000, **cameras)
    by_opencv(tmp_path / "extrinsics.yml", R=R, T=T_MM / 1000)
    left = {"name": "left", "file": "both.yml"}
    right = {"name": "right", "file": f"../{tmp_path.name}/both.yml"}

    rig = plan_with(tmp_path, rig=[right | {"side": "right"}, left | {"extrinsics": "extrinsics.yml"}]).rig
    assert rig[0].camera.fx == pytest.approx(1.01 * rig[1].camera.fx)
    assert np.allclose(rig[1].first_from_sensor, np.linalg.inv(LEFT_FROM_RIGHT))

    color_from_left = np.eye(4) + 0.3 * np.eye(4, k=3)
    two = [TYPED | {"name": "color"}, left | {"first_from_sensor": color_from_left.tolist()}]
    for keys in ({}, {"extrinsics": "both.yml"}):
        rig = plan_with(tmp_path, rig=[*two, right | keys]).rig
        assert np.allclose(rig[2].first_from_sensor, color_from_left @ LEFT_FROM_RIGHT)


def test_ros_files_that_were_not_rectified_together_place_nothing(tmp_path):
    infrared = np.array([[640, 0, 640, -32], [0, 640, 480, 0], [0, 0, 1, 0]])
    rig = [
        {"name": "color", "file": as_ros(tmp_path / "color.yaml")},
        {"name": "infra2", "file": as_ros(tmp_path / "infra2.yaml", projection=infrared)},
    ]
    with pytest.raises(InputError, match="nothing says where"):
        plan_with(tmp_path, rig=rig)


def test_a_lens_is_read_or_refused_under_any_name_and_never_left_out(tmp_path):
    path = tmp_path / "camera.json"
    pinhole = {"K": K.tolist(), "cameraResolution": [1280, 960]}
    path.write_text(json.dumps(pinhole | {"dist_coeff": [D], "model": "acA1300"}))
    assert list(plan_with(tmp_path, file=path.name).camera.lens.coefficients) == D
    path.write_text(json.dumps(pinhole | {"camera_model": "OPENCV_FISHEYE", "k1": 0.02, "k4": 0.001}))
    assert plan_with(tmp_path, file=path.name).camera.lens == Lens((0.02, 0, 0, 0.001), is_fisheye=True)
    for key in ("coeffs", "kc"):
        path.write_text(json.dumps(pinhole | {key: D}))
        with pytest.raises(InputError, match="may be a distortion"):
            plan_with(tmp_path, file=path.name)


def test_resolution_scales_a_whole_rig_and_a_field_of_view_is_that_of_the_lens(tmp_path):
    wide = {"name": "wide", "resolution": [800, 400], "fov_deg": 120, "first_from_sensor": np.eye(4).tolist()}
    wide |= {"distortion": [0.01, 0, 0, 0], "distortion_model": "Fisheye"}
    rig = plan_with(tmp_path, Overrides(resolution=(160, 120)), rig=[TYPED | {"name": "a"}, wide]).rig
    assert [sensor.camera.image.shape for sensor in rig] == [(120, 160), (100, 200)]
    assert rig[1].camera.fov_deg == pytest.approx(120)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"matrix": K.T}, "[fx, 0, cx, 0, fy, cy, 0, 0, 1]"),
        ({"matrix": 0 * K}, "never calibrated"),
        ({"matrix": K[:2]}, "has 6 numbers, and needs 9"),
        ({"matrix": K * np.nan}, "not a number"),
        ({"image_width": 640, "image_height": 480}, "another resolution"),
        ({"image_width": 10**6}, "past the limit"),
        ({"distortion": [-0.9, 0, 0, 0, 0]}, "cannot be inverted"),
        ({"distortion": [0.1, 0.1, 0]}, "and this has 3"),
        ({"distortion": [0.1, 0, 0, 0], "distortion_model": ""}, "may be a fisheye's"),
        ({"distortion_model": "omni"}, "lens model omni"),
        ({"binning_x": 2}, "binning"),
        ({"roi": {"x_offset": 0, "y_offset": 0, "width": 800, "height": 600}}, "region of interest"),
    ],
)
def test_a_bad_calibration_is_refused_before_anything_is_written(tmp_path, changes, words):
    recipe = recipe_with(tmp_path, file=as_ros(tmp_path / "color.yaml", **changes))
    assert words in " ".join(refused("generate", recipe, "--out", tmp_path / "run").split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({}, "nothing says where `b` is"),
        ({"name": "A"}, "used twice"),
        ({"name": "../b"}, "rig[1].name"),
        ({"name": "visib"}, "cannot start with"),
        ({"first_from_sensor": LEFT_FROM_RIGHT.T.tolist()}, "not a rotation and a shift"),
        ({"first_from_sensor": np.diag([1, 1, -1, 1]).tolist()}, "not a rotation and a shift"),
        ({"first_from_sensor": (np.eye(4) + 120 * np.eye(4, k=3)).tolist()}, "units: mm"),
        ({"extrinsics": "stereo.yml"}, "unit of the calibration board"),
    ],
)
def test_a_wrong_rig_is_refused(tmp_path, second, words):
    by_opencv(tmp_path / "stereo.yml", R=R, T=T_MM)
    recipe = recipe_with(tmp_path, rig=[TYPED | {"name": "a"}, TYPED | {"name": "b"} | second])
    assert words in " ".join(refused("generate", recipe, "--out", tmp_path / "run").split())


WORLD_FROM_CAMERA = np.block(
    [[cv2.Rodrigues(np.array([3.0, 0.2, 0.1]))[0], np.c_[[0.02, 0.1, 0.8]]], [0, 0, 0, 1]]
)


def test_a_camera_stands_where_hand_eye_calibration_puts_it(tmp_path):
    zone = {"name": "arm", "world_from_camera": WORLD_FROM_CAMERA.round(5).tolist()}
    recipe = yaml.safe_load(recipe_with(tmp_path, zones=[zone]).read_text())
    recipe["classes"] = [{"models": str(MODELS / "block.ply"), "units": "mm", "count": 6}]
    recipe["spawn_zones"] = [{"name": "table", "placement": "scatter", "size": [0.3, 0.3, 0.1]}]
    path = put(tmp_path / "fixed.yaml", yaml.safe_dump(recipe))
    scene = SceneBuilder(make_plan(path, Overrides(frames=2, seed=0))).build(0)
    assert len(scene.views) == 2
    for view in scene.views:
        assert view.world_from_camera == pytest.approx(WORLD_FROM_CAMERA, abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"world_from_camera": WORLD_FROM_CAMERA.T.tolist()}, "not a rotation and a shift"),
        ({"world_from_camera": (np.eye(4) + 800 * np.eye(4, k=3)).tolist()}, "in metres"),
        ({"world_from_camera": WORLD_FROM_CAMERA.tolist(), "roll_deg": 5}, "takes no `roll_deg`"),
    ],
)
def test_a_wrong_camera_pose_is_refused(tmp_path, keys, words):
    with pytest.raises(InputError, match=words):
        plan_with(tmp_path, zones=[{"name": "arm"} | keys])
