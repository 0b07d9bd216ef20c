"""What sample.json states outright, rather than computes, is true of the sample's data."""

import io
import zipfile

import numpy as np
import pytest
import yaml
from PIL import Image

from support.commands import run
from support.paths import CHECKOUT
from support.raycast import load

RECIPE = yaml.safe_load((CHECKOUT / "assets/recipes/clip.yaml").read_text())


@pytest.fixture(scope="module")
def sample(clip_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("metadata") / "out"
    run("export", clip_run, "--format", "tracks", "--out", out)
    return out / "clip_00000"


@pytest.fixture(scope="module")
def meta(sample):
    return load(sample / "sample.json")


def test_the_stated_units_axes_and_transforms_lead_to_the_recipes_cameras(clip_run, sample, meta):
    world = meta["world"]
    world_from_camera = np.linalg.inv(np.load(sample / "cameras.npz")["w2c"][:3, 0])
    eyes = world_from_camera[:, :3, 3]
    in_recipe_m = np.array([view["position"] for view in RECIPE["clip"]["views"][:3]])

    metres_per = {"m": 1, "cm": 0.01, "mm": 0.001}
    apart_m = np.linalg.norm(eyes[1] - eyes[0]) * metres_per[world["units"]]
    assert apart_m == pytest.approx(np.linalg.norm(in_recipe_m[1] - in_recipe_m[0]))
    heights = eyes[:, "xyz".index(world["up"][1])] * float(world["up"][0] + "1")
    assert heights == pytest.approx(in_recipe_m[:, 2])
    # OpenCV's camera axes are right-handed, so a rotation leads to them from a right-handed world only.
    assert np.linalg.det(world_from_camera) == pytest.approx({"right": 1, "left": -1}[world["handedness"]])

    def moved_m(key):
        return (eyes @ np.array(world[key]["A"]).T + world[key]["b"]) * metres_per[world[key]["source_units"]]

    frames = [load(clip_run / f"dump/frames/plugin_{view:06d}/frame.json") for view in range(3)]
    assert moved_m("to_source") == pytest.approx(np.array([frame["camera"]["pos"] for frame in frames]))
    assert moved_m("to_ue_cm") == pytest.approx(in_recipe_m * [1, -1, 1], abs=1e-6)


def test_depth_is_stored_as_it_is_described(clip_run, sample, meta):
    about = meta["depth"]
    member = about["member"].format(source_view=about["view_member_names"][0], t=0)
    with zipfile.ZipFile(sample / about["file"]) as archive:
        stored = np.asarray(Image.open(io.BytesIO(archive.read(member))))
    planar_m = np.load(clip_run / "dump/frames/plugin_000000/depth.npy")
    is_sky = np.isinf(planar_m)
    assert is_sky.any()

    assert (stored.dtype.name, stored.shape) == (about["dtype"], (about["height"], about["width"]))
    assert meta["tracks"]["depth_test"]["grid"] == [stored.shape[1], stored.shape[0]]
    for invalid_values in (about["invalid_values"], meta["tracks"]["depth_test"]["invalid_values"]):
        assert np.array_equal(np.isin(stored, invalid_values), is_sky)
    assert about["valid_max_m"] == pytest.approx((min(about["invalid_values"]) - 1) * about["unit_scale"])
    is_planar = np.abs(stored * about["unit_scale"] - planar_m)[~is_sky].max() <= about["unit_scale"]
    assert about["planar_z"] == is_planar


def test_the_stated_camera_matrix_and_rounding_reproduce_visibility(sample, meta):
    rule = meta["tracks"]["depth_test"]
    file, key = rule["K"].split()
    cameras = np.load(sample / file)
    tracks = np.load(sample / meta["files"]["tracks3d"])
    view = 3  # it follows the target, and so has every point in its frustum
    assert tracks["in_frustum"][0, :, view].all()
    w2c = cameras["w2c"][view, 0]
    uvz = (tracks["xyz"][0] @ w2c[:3, :3].T + w2c[:3, 3]) @ cameras[key][view].T
    u, v = getattr(np, rule["pixel"])(uvz[:, :2] / uvz[:, 2:]).astype(int).T
    with zipfile.ZipFile(sample / meta["files"]["depth"]) as archive:
        stored = np.asarray(Image.open(io.BytesIO(archive.read("chase/frame_0000.png"))))
    apart_m = np.abs(stored[v, u] * meta["depth"]["unit_scale"] - uvz[:, 2])
    tolerance_m = np.clip(rule["tol_rel"] * uvz[:, 2], rule["tol_min_m"], rule["tol_max_m"])
    assert np.array_equal(apart_m <= tolerance_m, tracks["visible"][0, :, view])


def test_every_file_group_and_array_that_is_named_is_there(sample, meta):
    files = dict(meta["files"])
    named = [*files.pop("labels").values(), *files.values(), *(view["video"] for view in meta["views"])]
    present = {path.relative_to(sample).as_posix() for path in sample.rglob("*.*")}
    assert present == {*named, "sample.json"}

    tracks = np.load(sample / meta["files"]["tracks3d"])
    about = meta["tracks"]
    assert about["groups"] == tracks["group_names"].tolist()
    assert set(tracks["group_names"][tracks["group"]]) == {about["default_report_group"]}
    for name, description in about["extras"].items():
        assert str(tracks[name].shape).replace(str(about["n_points"]), "N") in description
    assert meta["attributes"]["caption_generated"] == load(sample / files["captions"])["generated"]
