"""No tool claims a success that it has not verified, and the advice of each refusal works."""

import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import groundtrace
from groundtrace.jobs import journal
from support.commands import error_codes, findings, refused, run
from support.datasets import (
    HEIGHT,
    SHAPES,
    WIDTH,
    at,
    contents,
    copy,
    editing,
    random_scene,
    save,
    write_models,
    write_scene,
)
from support.depth import edit_cameras
from support.paths import DATA
from support.raycast import load, mask

SCENE = "train_pbr/000000"
MASKS = ("mask", "mask_visib")


def rearrange(scene, order, *, rows=True, folders=MASKS, image_id=0):
    """Leaves the labels whose old indices are in `order`, in that order."""
    if rows:
        with editing(scene / "scene_gt_info.json") as info:
            info[str(image_id)] = [info[str(image_id)][k] for k in order]
    for folder in folders:
        files = sorted((scene / folder).glob(f"{image_id:06d}_*.png"))
        kept = [files[k].read_bytes() for k in order]
        for path in files:
            path.unlink()
        for path, content in zip(files, kept, strict=False):
            path.write_bytes(content)


def without(everything, *removed):
    return [k for k in everything if k not in removed]


def swapped(everything, a, b):
    return [{a: b, b: a}.get(k, k) for k in everything]


def damages(rows, rng):
    """Yields a name, and a function that damages image 0 of a scene."""
    everything = range(len(rows))
    seen = [k for k in everything if rows[k]["px_count_visib"]]
    outside = [k for k in everything if not rows[k]["px_count_valid"]]
    a = int(rng.choice(seen))
    b = int(rng.choice(without(everything, a)))

    def damage(order, **where):
        return lambda scene: rearrange(scene, order, **where)

    def leave_gap(scene):
        rearrange(scene, without(everything, a), folders=())
        for folder in MASKS:
            (scene / folder / f"000000_{a:06d}.png").unlink()

    for k in seen:
        yield f"row and masks of {k} removed", damage(without(everything, k))
    yield f"row and masks of {a} removed, with a gap", leave_gap
    yield f"cut at {seen[-1]}", damage(range(seen[-1]))
    yield f"cut at {max(a, 1)}", damage(range(max(a, 1)))
    yield f"rows cut at {a}", damage(range(a), folders=())
    yield f"row {a} removed", damage(without(everything, a), folders=())
    yield f"masks of {a} removed", damage(without(everything, a), rows=False)
    yield "outside excluded", damage(without(everything, *outside))
    yield f"outside and {a} excluded", damage(without(everything, a, *outside))
    yield f"{a} and {b} swapped", damage(swapped(everything, a, b))
    yield f"rows {a} and {b} swapped", damage(swapped(everything, a, b), folders=())
    yield f"masks {a} and {b} swapped", damage(swapped(everything, a, b), rows=False)


def assert_true_to(scene, truth):
    """Every pose in view is still there, with its own row, masks and annotation."""
    true_poses = load(truth / "scene_gt.json")["0"]
    true_rows = load(truth / "scene_gt_info.json")["0"]
    origins = [true_poses.index(pose) for pose in load(scene / "scene_gt.json")["0"]]
    assert {k for k, row in enumerate(true_rows) if row["px_count_valid"]} <= set(origins)
    for index, (origin, row) in enumerate(zip(origins, load(scene / "scene_gt_info.json")["0"], strict=True)):
        slack = 3 + 0.002 * true_rows[origin]["px_count_all"]
        for folder in MASKS:
            assert np.count_nonzero(mask(scene, folder, 0, index) != mask(truth, folder, 0, origin)) <= slack
        for key, value in true_rows[origin].items():
            assert row[key] == pytest.approx(value, abs=slack if key.startswith("px") else 2), key
    annotations = COCO(scene / "scene_gt_coco.json").imgToAnns[0]
    seen = [pose["obj_id"] for pose, row in zip(true_poses, true_rows, strict=True) if row["px_count_visib"]]
    assert sorted(annotation["category_id"] for annotation in annotations) == sorted(seen)


def repair_each_damage(truth, work, rng):
    """Returns how many were put right, and the names of those that were refused. No repair may be wrong."""
    right = 0
    refusals = []
    for name, damage in damages(load(truth / "scene_gt_info.json")["0"], rng):
        shutil.rmtree(work, ignore_errors=True)
        scene = copy(truth.parents[1], work) / SCENE
        damage(scene)
        before = contents(work)
        try:
            groundtrace.repair(work, in_place=True, workers=1)
        except groundtrace.InputError as error:
            assert contents(work) == before
            refusals.append(f"{name}: {error.cause}")
            continue
        print(name)  # shown if the next line fails
        assert_true_to(scene, truth)
        right += 1
    return right, refusals


def first_image_of_tabletop(root, image_id=0):
    scene = copy(DATA / "tabletop", root) / SCENE
    shutil.rmtree(root / "rendered_ids")
    for name in ("gt", "gt_info", "camera"):
        save(scene / f"scene_{name}.json", {0: load(scene / f"scene_{name}.json")[str(image_id)]})
    with editing(scene / "scene_gt_coco.json") as coco:
        coco["images"] = coco["images"][:1]
        coco["annotations"] = [
            one | {"image_id": 0} for one in coco["annotations"] if one["image_id"] == image_id
        ]
    for path in sorted(scene.glob("*/*")):
        if int(path.name[:6]) == image_id:
            path.rename(path.with_name("000000" + path.name[6:]))
        else:
            path.unlink()
    return scene


@pytest.mark.parametrize("seed", [0, 1, 2, 3, "blenderproc"])
@pytest.mark.slow
def test_no_repair_is_wrong_and_four_in_five_are_right(tmp_path, seed):
    if seed == "blenderproc":
        truth = first_image_of_tabletop(tmp_path / "truth")
    else:
        truth = random_scene(tmp_path / "truth", seed, images=1)
    right, refusals = repair_each_damage(truth, tmp_path / "work", np.random.default_rng(len(str(seed))))
    assert right >= 4 * len(refusals), refusals


def test_repair_draws_nothing_from_a_pose_that_the_depth_contradicts(tmp_path):
    scene = write_scene(tmp_path, [[at(-100, 0, 500), at(100, 0, 500, 2)]])
    rearrange(scene, [0])
    with editing(scene / "scene_gt.json") as gt:
        gt["0"][1]["cam_t_m2c"][1] += 40
    assert "pose 1 is wrong" in refused("repair", tmp_path, "--in-place")


def test_without_models_a_swap_is_refused_and_any_other_result_is_called_unverified(tmp_path):
    scene = write_scene(tmp_path / "data", [[at(-100, 0, 500), at(100, 0, 500, 2)]])
    (tmp_path / "data/models").rename(tmp_path / "models")
    assert "not verified" in run("repair", scene, "--in-place").out
    truth = contents(scene)
    rearrange(scene, [1, 0])
    assert "--models" in refused("repair", scene, "--in-place")
    run("repair", scene, "--in-place", "--models", tmp_path / "models")
    assert {
        name: content for name, content in contents(scene).items() if name.startswith("mask")
    }.items() <= truth.items()


@pytest.mark.parametrize("lost", ["models/*.ply", "models/*", "train_pbr/000000/depth/*"])
def test_parts_that_fill_the_frame_are_not_dropped_as_invisible_on_a_labels_word(tmp_path, lost):
    root = copy(DATA / "closeup", tmp_path / "data")
    poses = load(root / SCENE / "scene_gt.json")
    for path in root.glob(lost):
        path.unlink()
    assert "was kept" in run("repair", root, "--in-place", "--drop", "invisible").out
    for key, index in (("2", 0), ("2", 1), ("3", 0)):
        assert poses[key][index] in load(root / SCENE / "scene_gt.json")[key]


def test_export_refuses_labels_on_the_wrong_poses_until_they_are_repaired(tmp_path):
    scene = write_scene(tmp_path / "data", [[at(-100, 0, 500), at(100, 0, 500, 2)]])
    with editing(scene / "scene_gt.json") as gt:
        gt["0"].reverse()
    export = ["export", tmp_path / "data", "--format", "yolo", "--val", 0, "--out", tmp_path / "yolo"]
    assert "`groundtrace repair`" in refused(*export)
    assert not (tmp_path / "yolo").exists()
    run("repair", tmp_path / "data", "--in-place")
    run(*export)
    (labels,) = (tmp_path / "yolo").glob("labels/*/*.txt")
    left, right = sorted(
        (line.split() for line in labels.read_text().splitlines()), key=lambda words: words[1]
    )
    assert int(left[0]) < int(right[0])


@pytest.mark.parametrize("format_name", ["yolo", "bop-challenge"])
def test_export_refuses_masks_that_are_not_their_rows(tmp_path, format_name):
    scene = write_scene(tmp_path / "data", [[at(-100, 0, 500), at(100, 0, 500)]])
    export = ["export", tmp_path / "data", "--format", format_name, "--val", 0, "--out", tmp_path / "out"]
    rearrange(scene, [1, 0], rows=False)
    assert "check --deep" in refused(*export)
    assert error_codes(scene, "--deep")
    rearrange(scene, [1, 0], rows=False)
    Image.new("L", (WIDTH, HEIGHT)).save(scene / "mask_visib/000000_000001.png")
    assert "000000_000001.png" in refused(*export)
    assert error_codes(scene, "--deep")


@pytest.mark.parametrize("format_name", ["yolo-pose", "coco"])
def test_keypoints_follow_a_model_that_was_changed_since_the_export(tmp_path, format_name):
    root = write_scene(tmp_path / "data", [[at(-100, 0, 500), at(100, 0, 500, 2)]]).parents[1]
    export = ["export", root, "--format", format_name, "--keypoints", "box", "--val", 0, "--out"]
    run(*export, tmp_path / "again")
    write_models(root, SHAPES | {1: SHAPES[1].copy().apply_scale(1.03)})
    for name in ("again", "fresh"):
        run(*export, tmp_path / name)
    assert contents(tmp_path / "again", ["groundtrace"]) == contents(tmp_path / "fresh", ["groundtrace"])


def test_export_refuses_wrong_units_only_if_it_uses_the_poses(tmp_path):
    root = write_scene(tmp_path / "data", [[at(-100, 0, 500), at(100, 0, 500, 2)]]).parents[1]
    write_models(root, {obj_id: mesh.copy().apply_scale(0.001) for obj_id, mesh in SHAPES.items()})
    assert (
        "wrong-units" in run("export", root, "--format", "yolo", "--val", 0, "--out", tmp_path / "boxes").out
    )
    with_poses = ["export", root, "--format", "yolo-pose", "--val", 0, "--out", tmp_path / "poses"]
    assert "`groundtrace annotate` with --model-unit" in refused(*with_poses)
    run("annotate", root, "--in-place", "--model-unit", "m", "--pose-unit", "mm")
    run(*with_poses)


def test_an_export_that_leaves_out_every_instance_fails(tmp_path):
    write_scene(tmp_path / "data", [[at(0, 0, 500)]])
    export = ["export", tmp_path / "data", "--format", "yolo", "--val", 0, "--out", tmp_path / "yolo"]
    assert "1 too few pixels" in refused(*export, "--min-pixels", 10_000)
    shutil.rmtree(tmp_path / "yolo")
    run(*export)


def test_an_export_follows_an_image_that_was_replaced(tmp_path):
    scene = write_scene(tmp_path / "data", [[at(0, 0, 500)], [at(50, 0, 500)]])
    export = ["export", tmp_path / "data", "--format", "yolo", "--val", 0, "--out", tmp_path / "yolo"]
    run(*export)
    shutil.copyfile(scene / "rgb/000000.png", scene / "rgb/000001.png")
    run(*export)
    first, second = (tmp_path / "yolo").glob("images/*/*.png")
    assert first.read_bytes() == second.read_bytes()


def test_a_lost_visible_instance_is_not_put_down_to_the_poses_outside(tmp_path):
    scene = write_scene(tmp_path, [[at(0, 0, 500), at(0, 5000, 500), at(100, 0, 500, 2)]])
    rearrange(scene, [1, 2])
    assert error_codes(tmp_path) & {"index-drift", "fov-exclusion"} == {"index-drift"}


def stop_halfway(root, monkeypatch, scenes_done=0):
    """Runs annotate until it has planned a scene's change, and then stops it as a kill would."""
    apply = journal._apply
    steps = iter(range(100))

    def apply_or_stop(*arguments):
        if next(steps) >= scenes_done:
            raise KeyboardInterrupt
        apply(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "_apply", apply_or_stop)
        groundtrace.annotate(root, in_place=True)


def test_a_pending_change_is_neither_opened_nor_exported(tmp_path, monkeypatch):
    root = random_scene(tmp_path / "data", images=1).parents[1]
    stop_halfway(root, monkeypatch)
    with pytest.raises(groundtrace.InputError, match="pending"):
        groundtrace.open_dataset(root)
    assert "pending" in refused("export", root, "--format", "coco", "--out", tmp_path / "coco")
    run("undo", root)
    run("export", root, "--format", "coco", "--out", tmp_path / "coco")


def test_a_dataset_that_was_moved_after_a_kill_continues_and_one_undo_restores_it(tmp_path, monkeypatch):
    for name in ("train/000000", "train/000001", "train/000002"):
        random_scene(tmp_path / "data", images=1, name=name)
    before = contents(tmp_path / "data")
    stop_halfway(tmp_path / "data", monkeypatch, scenes_done=1)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert "done by an interrupted run" in run("annotate", moved, "--in-place").out
    run("undo", moved)
    assert contents(moved) == before


@pytest.mark.parametrize(
    "lost", ["old/train_pbr/000000/scene_gt.json", "old/train_pbr/000000/mask/000000_000003.png"]
)
def test_undo_without_all_its_originals_changes_nothing(tmp_path, lost):
    root = random_scene(tmp_path / "data", images=1).parents[1]
    before = contents(root)
    run("annotate", root, "--in-place")
    (original,) = root.glob(f".groundtrace/undo/*/*/{lost}")
    original.rename(tmp_path / "aside")
    annotated = contents(root)
    assert "nothing was undone" in refused("undo", root, "--force")
    assert contents(root) == annotated
    (tmp_path / "aside").rename(original)
    run("undo", root)
    assert contents(root) == before


@pytest.mark.parametrize("given", [".", "val"])
def test_a_test_split_is_not_changed_through_a_link(tmp_path, given):
    scene = random_scene(tmp_path, images=1, name="test/000000")
    (tmp_path / "val").symlink_to("test")
    before = contents(scene)
    assert "--include-test" in refused("annotate", tmp_path / given, "--in-place")
    assert contents(scene) == before


@pytest.mark.parametrize("text", ["", "{}"])
def test_an_empty_models_info_is_an_error(tmp_path, text):
    random_scene(tmp_path, images=1)
    (tmp_path / "models/models_info.json").write_text(text)
    assert {found["path"] for found in findings(tmp_path, severity="error")} == {"models/models_info.json"}


def test_annotate_fails_if_it_labels_no_pose(tmp_path):
    scene = write_scene(tmp_path, [[at(5000, 0, 500), at(0, 5000, 500)]])
    before = contents(tmp_path)
    assert "2 lie outside their images" in refused("annotate", tmp_path, "--in-place")
    assert contents(tmp_path) == before
    run("annotate", tmp_path, "--in-place", "--drop", "none", "--trust-poses")
    save(scene / "scene_gt.json", {0: []})
    assert "lists none" in refused("annotate", tmp_path, "--in-place")


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"dist_coeffs": [-0.9, 0, 0, 0, 0]}, "(dist_coeffs), and the lens cannot be inverted"),
        ({"cam_dist": [[0, -0.2, 0]]}, "cam_dist"),
        ({"cam_model": {"projection_model_type": "CameraModelType.FISHEYE624"}}, "FISHEYE624"),
        ({"distortion_model": "omni", "dist_coeffs": [0, 0, 0, 0]}, "omni"),
    ],
)
def test_a_lens_that_cannot_be_drawn_is_refused_by_name(tmp_path, keys, name):
    scene = random_scene(tmp_path, images=2)
    edit_cameras(scene, dist_coeffs=[0, 0, 0, 0, 0], distance=3)
    assert len(groundtrace.open_dataset(tmp_path)[1].instances) == 7
    with editing(scene / "scene_camera.json") as cameras:
        cameras["1"] |= keys
    assert name in refused("annotate", tmp_path, "--in-place")
    assert any(name in one["message"] for one in findings(tmp_path) if one["code"] == "unsupported-camera")
    assert not error_codes(tmp_path, "--deep")


def test_sensors_without_cameras_are_named_and_their_counts_checked(tmp_path):
    scene = tmp_path / SCENE
    scene.mkdir(parents=True)
    for sensor, rows in (("cam1", 1), ("cam2", 0)):
        save(scene / f"scene_gt_{sensor}.json", {0: [at(0, 0, 500)]})
        save(scene / f"scene_gt_info_{sensor}.json", {0: [{"bbox_visib": [5, 5, 9, 9]}] * rows})
    found = {(one["code"], one["path"].rpartition("/")[2]) for one in findings(tmp_path, "--deep")}
    assert {("missing-file", "scene_camera_cam1.json"), ("count-mismatch", "scene_gt_cam2.json")} <= found
    assert ("count-mismatch", "scene_gt_cam1.json") not in found
