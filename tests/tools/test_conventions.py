"""`repair --convention` gives back the true poses, all of them, or changes nothing."""

import itertools
import shutil

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from support.commands import refused, run
from support.datasets import at, contents, copy, editing, write_scene
from support.depth import edit_depth, edit_poses
from support.raycast import load

FLIP = np.diag([1.0, -1.0, -1.0])
MISTAKES = {
    "transposed": lambda R, t: (R.T, t),
    "inverted": lambda R, t: (R.T, -R.T @ t),
    "opengl": lambda R, t: (FLIP @ R, FLIP @ t),
    "opengl-transposed": lambda R, t: ((FLIP @ R).T, FLIP @ t),
    "opengl-inverted": lambda R, t: ((FLIP @ R).T, -R.T @ t),
}
# Within a sensor's tolerance, the smaller of the first two fits the depth of the larger.
SHAPES = {
    1: trimesh.creation.box((90, 70, 24)),
    2: trimesh.creation.box((50, 36, 18)),
    3: trimesh.creation.cone(35, 110, sections=7),
}


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    """Two scenes that show every object, one with only the larger box, and one where all is hidden."""
    root, rng = tmp_path_factory.mktemp("conventions"), np.random.default_rng(0)

    def poses(obj_ids, z):
        places = itertools.product((-120, 0, 120), (-70, 70))
        turns = Rotation.random(len(obj_ids), random_state=rng).as_matrix()
        return [at(x, y, z, k, R) for k, (x, y), R in zip(obj_ids, places, turns, strict=False)]

    for number, rows in enumerate([([1, 2, 3] * 2, 500), ([2, 3, 1] * 2, 520), ([1], 500), ([1, 2], 1200)]):
        write_scene(root, [poses(*rows)], f"train_pbr/{number:06d}", SHAPES)
    return root


@pytest.fixture
def root(truth, tmp_path):
    return copy(truth, tmp_path / "data")


def scenes(root):
    return sorted(root.glob("train_pbr/*"))


def poses_of(root):
    rows = [row for scene in scenes(root) for row in load(scene / "scene_gt.json")["0"]]
    return np.array([[*row["cam_R_m2c"], *row["cam_t_m2c"], row["obj_id"]] for row in rows])


def repair(root, convention):
    return "repair", root, "--in-place", "--convention", convention


@pytest.mark.parametrize("mistake", MISTAKES)
def test_only_the_right_name_is_accepted(truth, root, mistake):
    for scene in scenes(root):
        edit_poses(scene, MISTAKES[mistake])
    before = contents(root)
    for name in MISTAKES.keys() - {mistake}:
        assert f"--convention {mistake}`" in refused(*repair(root, name))
        assert contents(root) == before
    run(*repair(root, mistake))
    assert poses_of(root) == pytest.approx(poses_of(truth))
    assert "in 4 scenes" in run("undo", root).out


def test_a_scene_with_another_mistake_stops_the_whole_repair(root):
    for scene, mistake in zip(scenes(root), ("transposed", "opengl"), strict=False):
        edit_poses(scene, MISTAKES[mistake])
    before = contents(root)
    refused(*repair(root, "transposed"), "--scenes", "0", "--scenes", "1")
    assert contents(root) == before


def test_without_any_evidence_a_correction_is_made_once_and_never_behind_the_camera(truth, root):
    shutil.rmtree(root / "models")
    for scene in scenes(root):
        (scene / "scene_gt_info.json").unlink()
        edit_poses(scene, MISTAKES["transposed"])
    assert "behind the camera" in refused(*repair(root, "opengl"))
    run(*repair(root, "transposed"))
    refused(*repair(root, "transposed"))
    assert poses_of(root) == pytest.approx(poses_of(truth))


@pytest.mark.parametrize("stored_ids", [{1: 2, 2: 1, 3: 3}, {1: 2, 2: 3, 3: 1}])
@pytest.mark.parametrize("noise_mm", [0, 3])
def test_swapped_ids_are_put_right_in_every_scene(truth, root, stored_ids, noise_mm):
    rng = np.random.default_rng(1)
    for scene in scenes(root):
        edit_depth(scene, lambda values: values + 10 * rng.normal(0, noise_mm, values.shape))
        with editing(scene / "scene_gt.json") as gt:
            for row in gt["0"]:
                row["obj_id"] = stored_ids[row["obj_id"]]
    run(*repair(root, "swapped-ids"))
    assert np.array_equal(poses_of(root), poses_of(truth))


def test_a_sliver_whose_box_is_short_either_way_is_no_reason_to_annotate_again(root):
    scene = scenes(root)[0]
    with editing(scene / "scene_gt_info.json") as info:
        info["0"][0]["bbox_obj"][2] //= 3
    edit_poses(scene, MISTAKES["transposed"])
    assert "annotate" not in run(*repair(root, "transposed")).out


def test_labels_that_were_made_from_the_wrong_poses_have_to_be_made_again(root):
    scene = scenes(root)[0]
    edit_poses(scene, MISTAKES["transposed"])
    run("annotate", root, "--in-place", "--trust-poses", "--scenes", "0")
    assert "run `groundtrace annotate`" in run(*repair(root, "transposed")).out
