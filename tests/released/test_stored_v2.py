"""What was stored in format version 2, with a rig and a lens, opens whole, continues, and is undone."""

import numpy as np
import pytest
from PIL import Image

import groundtrace
from support.commands import error_codes, refused, run
from support.datasets import contents
from support.export_contents import assert_same, dataset_in
from support.paths import DATA
from support.raycast import load

RECIPE = DATA / "version_2/recipe.yaml"


def test_a_half_finished_run_opens_with_every_frame_that_it_has(stored_v2):
    dump = stored_v2 / "half_run/dump"
    dataset = groundtrace.open_dataset(dump.parent)
    assert [image.sensor for image in dataset] == ["top", "side"] * 3
    assert list(dataset.classes.values()) == ["bracket", "écrou", "block"]
    for image in dataset:
        folder = dump / "frames" / image.name
        assert (image.camera.lens is not None) == (image.sensor == "top")
        np.testing.assert_array_equal(image.rgb, Image.open(folder / "rgb.png"))
        np.testing.assert_array_equal(image.depth_m, np.nan_to_num(np.load(folder / "depth.npy"), posinf=0))
        identity = np.asarray(Image.open(folder / "seg.png"))
        for instance, actor in zip(image.instances, load(folder / "frame.json")["actors"], strict=True):
            np.testing.assert_array_equal(instance.mask_visib, (identity == actor["color"]).all(axis=2))
    assert error_codes(dump, "--deep") <= {"missing-frame", "index-mismatch"}


@pytest.mark.parametrize("name", ["half_run/bop", "challenge", "saved_poses"])
def test_a_stored_bop_dataset_opens_whole(stored_v2, name):
    dataset = groundtrace.open_dataset(stored_v2 / name)
    assert sorted(image.sensor for image in dataset) == ["side", "side", "top", "top"]
    for image in dataset:
        rows = load(stored_v2 / name / f"train_pbr/000000/scene_gt_info_{image.sensor}.json")
        counts = [row["px_count_visib"] for row in rows[str(image.image_id)]]
        assert [instance.mask_visib.count for instance in image.instances] == counts
        assert (image.camera.lens is not None) == (image.sensor == "top")
        assert image.rgb.shape[:2] == image.depth_m.shape
    assert not error_codes(stored_v2 / name)


def test_a_stored_challenge_export_passes_the_deep_check_and_is_traced(stored_v2):
    assert not error_codes(stored_v2 / "challenge", "--deep")
    assert groundtrace.trace(stored_v2 / "challenge", "0/1:side", 0).frame == "plugin_000003"


@pytest.mark.blender
def test_a_killed_run_is_finished_and_its_finished_scene_is_left_alone(stored_v2):
    folder = stored_v2 / "half_run"
    finished = [*folder.glob("dump/frames/plugin_00000[0-3]/*"), *folder.glob("bop/train_pbr/000000/**/*.*")]
    before = {path: path.read_bytes() for path in finished}
    config_sha256 = load(folder / "dump/capture.json")["config_sha256"]

    run("generate", RECIPE, "--out", folder)

    assert before == {path: path.read_bytes() for path in finished}
    assert load(folder / "dump/frames/plugin_000007/frame.json")["config_sha256"] == config_sha256
    assert len(groundtrace.open_dataset(folder)) == len(groundtrace.open_dataset(folder / "bop")) == 8
    assert not error_codes(folder, "--deep")
    # Both views of the scene that was cut short show one arrangement.
    first, last = (load(folder / f"dump/frames/plugin_00000{number}/frame.json") for number in (4, 7))
    for one, other in zip(first["actors"], last["actors"], strict=True):
        np.testing.assert_allclose(one["world_from_model"], other["world_from_model"], atol=1e-6)


@pytest.mark.parametrize("format_name", ["coco", "yolo-obb"])
def test_an_export_of_a_rig_gives_what_it_gave_and_is_continued(stored_v2, format_name):
    was = dataset_in(stored_v2 / format_name)
    for out in (stored_v2 / "again", stored_v2 / format_name):
        run("export", stored_v2 / "half_run", "--format", format_name, "--val", 0, "--out", out)
        now = dataset_in(out)
        for files in (was, now):
            files.get("data.yaml", {}).pop("val", None)  # it named the training images
        assert_same(was, now, format_name)


def test_the_bop_formats_give_the_labels_that_they_gave(stored_v2):
    command = ["export", stored_v2 / "half_run", "--scenes", 0, "--format"]
    run(*command, "bop", "--out", stored_v2 / "bop")
    assert_same(dataset_in(stored_v2 / "half_run/bop"), dataset_in(stored_v2 / "bop"), "bop")

    run(*command, "bop-challenge", "--keep-lens", "--out", stored_v2 / "again")
    was = dataset_in(stored_v2 / "challenge/train_pbr/000000")
    now = dataset_in(stored_v2 / "again/train_pbr/000000")
    for files in (was, now):  # the models are now centred
        del files["scene_gt_top.json"], files["scene_gt_side.json"]
    assert_same(was, now, "bop-challenge")


def test_a_stored_challenge_export_is_not_mixed_with_centred_and_undistorted_images(stored_v2):
    before = contents(stored_v2 / "challenge")
    command = ["export", stored_v2 / "half_run", "--format", "bop-challenge", "--channels", "xyz"]
    assert "Export into a new folder" in refused(*command, "--out", stored_v2 / "challenge")
    assert contents(stored_v2 / "challenge") == before


def test_undoing_saved_poses_restores_the_bytes(stored_v2):
    original = contents(stored_v2 / "challenge")
    assert contents(stored_v2 / "saved_poses", [".groundtrace/"]) != original
    run("undo", stored_v2 / "saved_poses")
    assert contents(stored_v2 / "saved_poses", [".groundtrace/"]) == original
