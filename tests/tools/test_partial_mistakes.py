"""A mistake in a few images or poses is not lost in the many that are right, nor erased by a tool."""

import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from support.commands import error_codes, findings, follow, refused, run
from support.datasets import HEIGHT, WIDTH, at, contents, copy, editing, random_scene, save, write_scene
from support.depth import edit_poses
from support.paths import DATA
from support.raycast import image, load

SCENE = "train_pbr/000000"
FLIP = np.diag([1.0, -1.0, -1.0])
UNSAMPLED = "1"  # of six images, every second one is sampled


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return random_scene(tmp_path_factory.mktemp("partial"), images=6).parents[1]


@pytest.fixture
def root(original, tmp_path):
    return copy(original, tmp_path / "data")


def remove_labels(scene):
    for name in ("mask", "mask_visib"):
        shutil.rmtree(scene / name)
    for name in ("info", "coco"):
        (scene / f"scene_gt_{name}.json").unlink()


def in_one_image(change):
    def spoil(scene):
        right = load(scene / "scene_gt.json")
        edit_poses(scene, change)
        save(scene / "scene_gt.json", right | {UNSAMPLED: load(scene / "scene_gt.json")[UNSAMPLED]})

    return spoil


def one_depth_scale(value):
    def spoil(scene):
        with editing(scene / "scene_camera.json") as cameras:
            cameras[UNSAMPLED]["depth_scale"] = value

    return spoil


def to_opengl(R, t):
    return FLIP @ R, FLIP @ t


def cause_in(root):
    (found,) = (one for one in findings(root, "--deep", severity="error") if one["code"] != "missing-file")
    return found["message"]


@pytest.mark.parametrize(
    ("convention", "spoil", "lacking"),
    [
        ("opengl", in_one_image(to_opengl), None),
        ("opengl", in_one_image(to_opengl), "labels"),
        ("transposed", in_one_image(lambda R, t: (R.T, t)), "depth"),
        ("depth-scale", one_depth_scale(1.0), None),
        ("depth-scale", one_depth_scale(0.01), None),
        ("depth-scale", one_depth_scale(0.01), "labels"),
    ],
)
def test_a_mistake_in_one_image_is_named_refused_and_undone(original, root, convention, spoil, lacking):
    scene = root / SCENE
    spoil(scene)
    if lacking == "labels":
        remove_labels(scene)
    elif lacking == "depth":
        shutil.rmtree(scene / "depth")
    before = contents(root)
    advice = f"--convention {convention}`"
    assert advice in refused("annotate", root, "--in-place")
    if convention != "depth-scale":  # which leaves the labels right
        assert advice in refused("repair", root, "--in-place", "--drop", "outside")
    assert contents(root) == before
    follow(cause_in(root), root)
    for name in ("scene_gt.json", "scene_camera.json"):
        assert load(scene / name) == load(original / SCENE / name)


def test_one_depth_image_in_another_unit_does_not_empty_its_labels(root):
    path = root / SCENE / "depth/000001.png"
    Image.fromarray((image(path) // 10).astype(np.uint16)).save(path)
    assert "--convention depth-scale`" in refused("annotate", root, "--in-place")
    follow(cause_in(root), root)
    assert not error_codes(root, "--deep")


def test_a_visible_mask_of_what_the_depth_hides_is_an_error(tmp_path):
    scene = write_scene(tmp_path, [[at(-100, 0, 500), at(100, 0, 500, 2)]])
    depth = image(scene / "depth/000000.png").astype(np.uint16)
    depth[:, : WIDTH // 2] = 3000
    Image.fromarray(depth).save(scene / "depth/000000.png")
    assert error_codes(tmp_path, "--deep") == {"mask-mismatch"}


def test_an_image_whose_poses_are_rightly_all_unseen_raises_no_alarm(tmp_path):
    write_scene(tmp_path, [[at(0, 0, 500)], [at(0, 0, -500), at(900, 0, 500)], [at(0, 0, 1100)]])
    assert not error_codes(tmp_path, "--deep")
    assert "warning" not in run("annotate", tmp_path, "--in-place").out


@pytest.mark.parametrize(
    ("place", "has_depth"), [((3000, 0, 500), True), ((200, 0, 1100), True), ((140, 0, 500), False)]
)
def test_a_pose_that_only_the_old_labels_contradict_is_kept_and_warned_of(tmp_path, place, has_depth):
    scene = write_scene(tmp_path, [[at(-100, 0, 500), at(100, 0, 500, 2)]])
    if not has_depth:
        shutil.rmtree(scene / "depth")
    with editing(scene / "scene_gt.json") as gt:
        gt["0"][1]["cam_t_m2c"] = place
    before = contents(tmp_path)
    printed = run("annotate", tmp_path, "--in-place", "--drop", "invisible").out
    assert "warning: in 1 image, such as image 0, the old labels show an object" in printed
    assert len(load(scene / "scene_gt.json")["0"]) == 2
    run("undo", tmp_path)
    assert contents(tmp_path) == before


def test_without_models_the_origins_tell_a_convention(original, root):
    shutil.rmtree(root / "models")
    for convention in ("opengl", "inverted"):
        refused("repair", root, "--in-place", "--convention", convention)
    edit_poses(root / SCENE, to_opengl)
    assert error_codes(root) == {"pose-convention"}
    assert "rotations were not verified" in run("repair", root, "--in-place", "--convention", "opengl").out
    assert load(root / SCENE / "scene_gt.json") == load(original / SCENE / "scene_gt.json")


def test_a_slight_resizing_is_found_from_the_size_that_the_camera_file_states(root):
    save(root / "camera.json", {"width": WIDTH, "height": HEIGHT})
    for path in (root / SCENE).glob("*/*"):
        Image.open(path).resize((WIDTH + 6, HEIGHT + 4), Image.NEAREST).save(path)
    assert error_codes(root) == {"image-size"}
    assert "camera file was not changed" in run("repair", root, "--in-place", "--convention", "resized").out


def test_images_that_were_squared_are_found_though_no_file_states_their_old_size(tmp_path):
    scene = copy(DATA / "tabletop", tmp_path / "data") / SCENE
    for path in (tmp_path / "data/camera.json", scene / "scene_gt_coco.json"):
        path.unlink()
    for path in (*scene.glob("rgb/*"), *scene.glob("depth/*"), *scene.glob("mask*/000000_*")):
        Image.open(path).resize((416, 416), Image.NEAREST).save(path, compress_level=1)
    assert error_codes(scene) == {"image-size"}


def test_an_export_draws_no_mask_from_a_pose_that_the_depth_contradicts(tmp_path):
    scene = write_scene(tmp_path / "data", [[at(-100, 0, 500), at(100, 0, 500, 2)]])
    remove_labels(scene)
    export = ["export", tmp_path / "data", "--format", "bop-challenge", "--out"]
    run(*export, tmp_path / "right")
    with editing(scene / "scene_gt.json") as gt:
        gt["0"][1]["cam_t_m2c"][1] += 40
    assert "image 0, entry 1: the depth lies" in refused(*export, tmp_path / "wrong")


def test_the_advice_on_resized_images_names_the_depth_that_was_left(root):
    def halve(folder):
        for path in (root / SCENE / folder).iterdir():
            Image.open(path).resize((WIDTH // 2, HEIGHT // 2), Image.NEAREST).save(path)

    halve("rgb")
    (advice,) = (one["message"] for one in findings(root) if one["code"] == "image-size")
    assert "resize the depth images too" in advice
    halve("depth")
    follow(advice, root)
    assert not error_codes(root, "--deep")


def test_an_id_that_no_image_settles_is_named(tmp_path):
    poses = [at(-120, 0, 500), at(0, 0, 500, 2), at(120, 0, 500), at(0, 5000, 500, 5)]
    scene = write_scene(tmp_path, [poses])
    with editing(scene / "scene_gt.json") as gt:
        for row in gt["0"]:
            row["obj_id"] = {1: 2, 2: 1, 5: 5}[row["obj_id"]]
    assert "which were kept: 5" in run("repair", tmp_path, "--in-place", "--convention", "swapped-ids").out


def test_a_part_that_runs_just_outside_the_images_edge_raises_no_alarm(tmp_path):
    plate = trimesh.creation.box(bounds=[(-20, -20, 0), (20, 20, 0.1)])
    bar = trimesh.creation.box(bounds=[(-50, -100, 0), (-13, 100, 0.1)])  # it ends at column -0.7
    write_scene(tmp_path, [[at(-210, 0, 500)]], shapes={1: plate + bar})
    assert not error_codes(tmp_path, "--deep")
