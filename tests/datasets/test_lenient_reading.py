"""The lenient mode of `open_dataset` shows what a damaged dataset still holds."""

import numpy as np
import pytest

import groundtrace
from support.commands import run
from support.datasets import copy, editing, random_scene
from support.paths import DATA
from support.raycast import load, mask


def test_a_damaged_scene_hides_no_other_and_masks_are_taken_by_index(tmp_path):
    cut = random_scene(tmp_path, images=1, name="train_pbr/000000") / "scene_gt.json"
    cut.write_text(cut.read_text()[:40])
    scene = random_scene(tmp_path, seed=1, images=2, name="test/000007")
    with editing(scene / "scene_gt_info.json") as info:
        info["1"].pop()
    with pytest.raises(groundtrace.InputError, match=r"scene_gt\.json"):
        groundtrace.open_dataset(tmp_path)

    dataset = groundtrace.open_dataset(tmp_path, lenient=True)
    assert [sequence.label for sequence in dataset.sequences] == ["test/000007", "train_pbr/000000"]
    assert (len(dataset), list(dataset.classes)) == (2, [1, 2, 5])
    for image in (dataset[1], dataset.find_image(7, 1), dataset.find_image("test/000007", 1)):
        for instance in image.instances:
            assert np.array_equal(instance.mask_visib, mask(scene, "mask_visib", 1, instance.index))
    assert dataset.locate("test/000007/mask/000001_000000.png") == (dataset.sequences[0], None)
    assert dataset.locate("models/obj_000001.ply") is None
    with pytest.raises(groundtrace.InputError, match="image 5 has no entry"):
        dataset.find_image(7, 5)
    with pytest.raises(groundtrace.InputError, match="no scene '7:left'"):
        dataset.find_image(7, 0, "left")

    with editing(scene / "scene_gt.json") as poses:
        poses["0"][0]["cam_t_m2c"] = [1, 2, 3000]
    assert dataset.find_image(7, 0).instances[0].camera_from_model[2, 3] == 3


def test_a_run_opens_as_its_dump_and_leads_to_its_bop_files(tmp_path):
    dump = copy(DATA / "dump_v1", tmp_path / "dump")
    run("export", dump, "--format", "bop", "--out", tmp_path / "bop")
    frame = load(dump / "frames/plugin_000003/frame.json")
    (dump / "frames/plugin_000002/frame.json").write_text("{")

    dataset = groundtrace.open_dataset(tmp_path, lenient=True)
    assert dataset.find_image(frame["scene"], frame["index"]).name == "plugin_000003"
    sequence, image_id = dataset.locate("dump/frames/plugin_000002/seg.png")
    assert (sequence.label, image_id) == ("000001", 0)
    with pytest.raises(groundtrace.InputError, match=r"frame\.json"):
        sequence.image(image_id)
    assert sequence.bop_stream().folder == tmp_path / "bop/train_pbr/000001"
    assert dataset.locate("bop/train_pbr/000001/scene_gt.json")[0].label == "train_pbr/000001"
    assert [image.name for image in dataset] == ["plugin_000000", "plugin_000001"]


@pytest.mark.parametrize("name", ["scene_gt.json", "scene_camera.json"])
def test_a_scene_with_a_damaged_entry_does_not_end_the_iteration(tmp_path, name):
    damaged = random_scene(tmp_path, images=2, name="train_pbr/000000")
    random_scene(tmp_path, seed=1, images=1, name="train_pbr/000001")
    with editing(damaged / name) as entries:
        entries["1"] = [{"obj_id": 1}]
    dataset = groundtrace.open_dataset(tmp_path, lenient=True)
    assert [image.scene for image in dataset] == [dataset[-len(dataset)].scene] == ["train_pbr/000001"]
    assert dataset.find_image(0, 0).instances
