"""One camera, written as each maker writes it, reads the same. What is not understood is refused by name."""

import json

import cv2
import numpy as np
import pytest
import yaml

from groundtrace.core.errors import InputError
from groundtrace.core.lens import Lens
from groundtrace.io.calibration import CalibrationFile
from support.model_files import put

SIZE = (1280, 720)
K = np.array([[910.5, 0, 645.25], [0, 908.75, 351.5], [0, 0, 1]])
D = [-0.05, 0.06, 0.0002, -0.0004, -0.02]
PINHOLE = {"fx": 910.5, "fy": 908.75, "cx": 645.25, "cy": 351.5}
NAMED = dict(zip(("k1", "k2", "p1", "p2", "k3"), D, strict=True))
FISHEYE = {"k1": -0.01, "k2": 0.04, "k3": -0.03, "k4": 0.007}
WIDTH_HEIGHT = {"width": 1280, "height": 720}
REALSENSE = WIDTH_HEIGHT | {"fx": 910.5, "fy": 908.75, "ppx": 645.25, "ppy": 351.5, "coeffs": D}
KALIBR = {
    "camera_model": "pinhole",
    "intrinsics": list(PINHOLE.values()),
    "distortion_model": "radtan",
    "distortion_coeffs": D[:4],
    "resolution": list(SIZE),
    "rostopic": "/cam0/image_raw",
    "cam_overlaps": [1],
    "timeshift_cam_imu": -8e-05,
}


def upper(values):
    return {key.upper(): value for key, value in values.items()}


def kinect(color_size=(4096, 3072), height_share=1.0):
    """In shares of the whole sensor, from its corner. 720p is the middle of 1280x960."""
    whole_height = 960 * height_share
    shares = [
        645.75 / 1280,
        (352 + (whole_height - 720) / 2) / whole_height,
        910.5 / 1280,
        908.75 / whole_height,
    ]

    def camera(purpose, size, numbers):
        model = "CALIBRATION_LensDistortionModelBrownConrady"
        lens = [D[0], D[1], D[4], 0, 0, 0, 0, 0, D[3], D[2]]
        intrinsics = {"ModelParameterCount": 14, "ModelParameters": numbers + lens, "ModelType": model}
        sensor = {"Purpose": f"CALIBRATION_CameraPurpose{purpose}", "Intrinsics": intrinsics}
        return sensor | {"SensorWidth": size[0], "SensorHeight": size[1]}

    cameras = [camera("Depth", (1024, 1024), [0.5] * 4), camera("PhotoVideo", color_size, shares)]
    return json.dumps({"CalibrationInformation": {"Cameras": cameras}}) + "\0"


def opencv_json():
    storage = cv2.FileStorage(".json", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("calibration_time", "see http://example.org")
    storage.writeComment("flags: +fix_k4")
    storage.write("camera_matrix", K)
    storage.write("distortion_coefficients", np.array([D]))
    storage.write("avg_reprojection_error", 0.3)
    return storage.releaseAndGetString()


ZIVID = {"CameraIntrinsics": {"CameraMatrix": upper(PINHOLE), "Distortion": upper(NAMED)}}
LAYOUTS = {
    "realsense.json": (json.dumps(REALSENSE | {"model": "distortion.inverse_brown_conrady"}), D),
    "realsense_streams.json": (json.dumps({"color": REALSENSE | {"model": 4}, "depth": {"fx": 640}}), D),
    "kinect.json": (kinect(), D),
    "early_kinect.json": (kinect((4096, 2304), 0.75), D),
    "zivid.yml": (yaml.safe_dump({"__version__": {"serializer": 1, "data": 1}} | ZIVID), D),
    "open3d.json": (json.dumps(WIDTH_HEIGHT | {"intrinsic_matrix": K.T.ravel().tolist()}), []),
    "kalibr.yaml": (yaml.safe_dump({"cam0": KALIBR}), D[:4]),
    "cam_K.txt": ("".join(" ".join(f"{value:.18e}" for value in row) + "\n" for row in K), []),
    "named.yaml": (yaml.safe_dump(WIDTH_HEIGHT | PINHOLE | NAMED), D),
    "twice.json": (json.dumps(PINHOLE | NAMED | {"K": K.tolist(), "dist": D, "rms": 0.2}), D),
    "opencv.json": (opencv_json(), D),
}


def assert_is_the_camera(camera, coefficients):
    points = np.random.default_rng(0).uniform((-0.6, -0.35, 1), (0.6, 0.35, 2), (50, 3))
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, np.array(coefficients or [0.0] * 4))[0]
    assert camera.project(points) == pytest.approx(expected[:, 0], abs=1e-6)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_projects_as_opencv_does(tmp_path, name):
    text, coefficients = LAYOUTS[name]
    file = CalibrationFile.read(put(tmp_path / name, text))
    assert file.size in (SIZE, None) and not file.is_pair
    assert_is_the_camera(file.camera(SIZE), coefficients)


def test_numpy_files_are_read(tmp_path):
    np.savez(tmp_path / "a.npz", ret=0.3, mtx=K, dist=[D], rvecs=np.ones((9, 3, 1)), tvecs=np.ones((9, 3, 1)))
    np.save(tmp_path / "K.npy", K)
    assert_is_the_camera(CalibrationFile.read(tmp_path / "a.npz").camera(SIZE), D)
    assert_is_the_camera(CalibrationFile.read(tmp_path / "K.npy").camera(SIZE), [])


def test_the_size_chooses_the_mode_of_a_kinect(tmp_path):
    file = CalibrationFile.read(put(tmp_path / "kinect.json", kinect()))
    depth = file.camera((640, 576))
    assert (depth.fx, depth.cx, depth.cy) == (512, 319.5, 331.5)
    with pytest.raises(InputError, match="640x480 is none of"):
        file.camera((640, 480))


def test_a_kalibr_pair_has_a_size_and_a_lens_for_each_side(tmp_path):
    second_from_first = np.eye(4) - 0.11 * np.eye(4, k=3)
    second = {
        "resolution": [1280, 800],
        "distortion_model": "equidistant",
        "T_cn_cnm1": second_from_first.tolist(),
    }
    file = CalibrationFile.read(
        put(tmp_path / "chain.yaml", json.dumps({"cam0": KALIBR, "cam1": KALIBR | second}))
    )
    assert [file.side(side).size for side in (0, 1)] == [SIZE, (1280, 800)]
    assert [file.side(side).camera(SIZE).lens.is_fisheye for side in (0, 1)] == [False, True]
    assert file.second_from_first() == pytest.approx(second_from_first)


@pytest.mark.parametrize(
    "flag", [{"fisheye": True}, {"is_fisheye": "true"}, {"fisheye_model": 1}, {"camera_type": "Fisheye"}]
)
def test_a_flag_makes_the_lens_a_fisheye(tmp_path, flag):
    file = CalibrationFile.read(put(tmp_path / "c.json", json.dumps(PINHOLE | FISHEYE | flag)))
    assert file.camera(SIZE).lens == Lens(tuple(FISHEYE.values()), is_fisheye=True)


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize(
    "content",
    [
        REALSENSE | {"depth_scale": 0.00025},
        {"intrinsics": REALSENSE, "depthScale": 0.00025},
        WIDTH_HEIGHT | {"intrinsic_matrix": K.T.ravel().tolist(), "depth_scale": 4000},  # Open3D
        WIDTH_HEIGHT | PINHOLE | {"depth_scale": 0.25},  # BOP
    ],
)
def test_a_depth_scale_is_in_the_unit_of_its_layout(tmp_path, content, dump):
    assert CalibrationFile.read(put(tmp_path / "camera", dump(content))).depth_scale_mm == 0.25


def test_skew_by_name_is_used(tmp_path):
    file = CalibrationFile.read(put(tmp_path / "c.json", json.dumps(PINHOLE | {"skew": 1.5})))
    assert file.camera(SIZE).K[0, 1] == 1.5


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PINHOLE | {"radial": [-0.1, 0.02]}, "`radial` may be"),
        (PINHOLE | NAMED | {"xi": 0.8}, "`xi` may be"),
        (PINHOLE | FISHEYE, "`k4` without k5 and k6"),
        (PINHOLE | {"lens_model": "double_sphere"}, "lens model double_sphere"),
        (PINHOLE | {"projection_parameters": {"k2": 0.1}}, "`projectionparameters` may be"),
        (PINHOLE | {"optics": {"barrel": "1e-2"}}, "`optics` may be"),
        (PINHOLE | {"dist": D, "k1": 0.3}, "`k1` differs"),
        (PINHOLE | {"K": (K * [[2], [2], [1]]).tolist()}, "differs"),
        (PINHOLE | {"FX": 900}, "`fx` appears twice"),
        ({"fx": 0.71, "fy": 1.26, "cx": 0.5, "cy": 0.49}, "normalised"),
        ({"IntrinsicMatrix": K.T.tolist()}, "transposed"),
        ({"cam0": KALIBR | {"camera_model": "omni"}}, "camera_model omni"),
        (
            REALSENSE | {"model": "Modified Brown Conrady", "coeffs": [0.3, 0, 0.01, 0, 0]},
            "pixels from OpenCV's",
        ),
        (REALSENSE | {"model": 3}, "lens model ftheta"),
    ],
)
def test_what_is_not_understood_is_refused(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        CalibrationFile.read(put(tmp_path / "c.json", json.dumps(content))).camera(SIZE)
