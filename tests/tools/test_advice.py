"""Whoever does as a finding says is rid of it, and has no new error."""

import re
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from support.commands import error_codes, findings, follow, run
from support.datasets import HEIGHT, SHAPES, WIDTH, at, copy, editing, save, write_scene
from support.depth import edit_depth, edit_poses
from support.raycast import image

SCENE = "train_pbr/000000"
FIRST = "000000_000000.png"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A pose in view, one outside, one behind the wall, and another in view."""
    poses = [at(-100, 0, 500), at(0, 5000, 500), at(0, 0, 1100), at(100, 0, 500, 2)]
    return write_scene(tmp_path_factory.mktemp("advice"), [poses]).parents[1]


def edit(name, change):
    def damage(scene):
        with editing(scene / f"scene_{name}.json") as content:
            change(content)

    return damage


def paint(change, *folders):
    def damage(scene):
        for folder in folders:
            path = scene / folder / FIRST
            Image.fromarray(change(image(path)).astype(np.uint8)).save(path)

    return damage


def blank_first(scene):
    paint(np.zeros_like, "mask", "mask_visib")(scene)
    (scene / "scene_gt_coco.json").unlink()


def overlap(scene):
    last = image(scene / "mask_visib/000000_000003.png")
    paint(lambda pixels: pixels | last, "mask_visib")(scene)


def add_empty_mask(scene):
    Image.new("L", (WIDTH, HEIGHT)).save(scene / "mask/000000_000004.png")


DAMAGES = {
    "cut-tail": edit("gt_info", lambda info: info["0"].pop()),
    "fov-exclusion": edit("gt_info", lambda info: info["0"].pop(1)),
    "index-drift": edit("gt_info", lambda info: info["0"].pop(0)),
    "box-mismatch": edit("gt_info", lambda info: info["0"].reverse()),
    "missing-image-entry": edit("gt_info", dict.clear),
    "stale-coco": edit("gt_coco", lambda coco: coco["annotations"].pop()),
    "coco-file-name": edit("gt_coco", lambda coco: coco["images"][0].update(file_name="rgb/0.jpg")),
    "missing-mask": lambda scene: (scene / "mask" / FIRST).unlink(),
    "stray-mask": add_empty_mask,
    "mask-mismatch": paint(lambda pixels: np.roll(pixels, 20, axis=0), "mask"),
    "labelled-empty": blank_first,
    "mask-values": paint(lambda pixels: pixels // 255, "mask"),
    "overlapping-masks": overlap,
    "empty-box": lambda scene: None,
    "outside-frustum": lambda scene: None,
}


@pytest.mark.parametrize("code", DAMAGES)
def test_following_a_findings_remedy_removes_it(original, tmp_path, code):
    root = copy(original, tmp_path / "data")
    DAMAGES[code](root / SCENE)
    printed = run("check", root, "--deep", status=None).out
    paragraph = re.search(rf"(?ms)^\w+ {code} \(.*?\n\n", printed)
    assert paragraph, printed
    follow(paragraph[0].strip().splitlines()[-1], root)
    assert code not in {found["code"] for found in findings(root, "--deep")}
    assert not error_codes(root, "--deep")


@pytest.mark.parametrize("has_models", [True, False])
@pytest.mark.parametrize("has_coco", [True, False])
def test_a_scene_that_was_never_labelled_is_sent_to_annotate(original, tmp_path, has_models, has_coco):
    root = copy(original, tmp_path / "data")
    for name in ("mask", "mask_visib", *(() if has_models else ("../../models",))):
        shutil.rmtree((root / SCENE / name).resolve())
    for name in ("info", *(() if has_coco else ("coco",))):
        (root / SCENE / f"scene_gt_{name}.json").unlink()
    assert "download" not in run("check", root, "--deep", status=1).out
    (error,) = findings(root, "--deep", severity="error")
    assert "never labelled" in error["message"]
    if has_models:
        follow(error["message"], root)
        assert not error_codes(root, "--deep")


@pytest.mark.parametrize("others", [[], [at(100, 0, 500, 2)]])
def test_depth_that_reads_short_is_named_with_the_delta_that_keeps_the_masks(tmp_path, others):
    plate = trimesh.creation.box((80, 60, 2))
    scene = write_scene(tmp_path / "data", [[at(-100, 0, 500), *others]], shapes=SHAPES | {1: plate})
    truth = image(scene / "mask_visib" / FIRST)
    edit_depth(scene, lambda values: values - 250 * (np.arange(WIDTH) < WIDTH // 2))
    ran = run("annotate", tmp_path / "data", "--out", tmp_path / "first", status=0 if others else 2)
    said = " ".join((ran.out + ran.err).split())
    assert "lies 25 mm in front" in said
    assert "--delta-mm 40" in said
    run("annotate", tmp_path / "data", "--out", tmp_path / "out", "--delta-mm", "40")
    assert np.array_equal(image(tmp_path / "out" / SCENE / "mask_visib" / FIRST), truth)


def test_a_target_list_may_ask_for_any_instance_of_the_image(tmp_path):
    write_scene(tmp_path, [[at(-100, 0, 500), at(0, 0, 1100)]], "test/000001")
    for asked, codes in ((1, set()), (2, set()), (3, {"target-mismatch"})):
        target = {"scene_id": 1, "im_id": 0, "obj_id": 1, "inst_count": asked}
        save(tmp_path / "test_targets_bop19.json", [target])
        assert error_codes(tmp_path) == codes


def spread_boxes(root):
    places = [(-150, -90, 480), (160, 90, 500), (0, 0, 540), (-170, 110, 560), (180, -110, 520)]
    return write_scene(root, [[at(*place) for place in places]] * 2)


def test_poses_that_are_all_too_far_are_not_taken_for_a_sensors_bias(tmp_path):
    edit_poses(spread_boxes(tmp_path), lambda R, t: (R, np.add(t, (0, 0, 40))))
    assert "(0, 0, -40) mm from them" in run("check", tmp_path, "--deep", status=1).out


@pytest.mark.parametrize(("bias_mm", "said"), [(-40, "40 mm in front of"), (35, "35 mm behind")])
def test_a_sensors_constant_bias_is_not_taken_for_a_scale_or_for_wrong_poses(tmp_path, bias_mm, said):
    rng = np.random.default_rng(0)
    scene = spread_boxes(tmp_path / "data")
    truth = image(scene / "mask_visib" / FIRST)
    edit_depth(scene, lambda values: values + 10 * rng.normal(bias_mm, 1.5, values.shape))
    message = run("annotate", tmp_path / "data", "--out", tmp_path / "out", status=2).err
    assert f"the depth lies {said} the models" in message
    if bias_mm < 0:
        assert "--delta-mm 55 and --trust-poses" in message
        run("annotate", tmp_path / "data", "--out", tmp_path / "out", "--delta-mm", "55", "--trust-poses")
        assert np.array_equal(image(tmp_path / "out" / SCENE / "mask_visib" / FIRST), truth)
