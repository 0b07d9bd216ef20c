"""Corrupts good datasets in known ways. Check must say which; repair must restore the truth or refuse."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image
from pycocotools.coco import COCO

import groundtrace
from support.commands import error_codes, findings, refused, run
from support.datasets import (
    HEIGHT,
    SHAPES,
    WIDTH,
    K,
    at,
    contents,
    copy,
    editing,
    random_scene,
    save,
    write_models,
    write_scene,
)
from support.paths import DATA, LMO
from support.raycast import image, load, mask

MASKS = ("mask", "mask_visib")


def mask_file(scene, folder, index):
    return scene / folder / f"000001_{index:06d}.png"


def indices_where(scene, test):
    return [k for k, row in enumerate(load(scene / "scene_gt_info.json")["1"]) if test(row)]


def visible_ones(scene):
    return indices_where(scene, lambda row: row["px_count_visib"] > 20)


def remove_rows(scene, indices):
    with editing(scene / "scene_gt_info.json") as info:
        info["1"] = [row for k, row in enumerate(info["1"]) if k not in indices]


def cut_tail(scene, rng):
    remove_rows(scene, range(min(visible_ones(scene)[-1], rng.integers(3, 7)), 7))


def exclude(scene, rng, masks="kept"):
    outside = indices_where(scene, lambda row: row["px_count_valid"] == 0)
    remove_rows(scene, outside)
    for folder in MASKS if masks != "kept" else ():
        for index in outside:
            mask_file(scene, folder, index).unlink()
        for new, old in enumerate(sorted(set(range(7)) - set(outside)) if masks == "by row" else ()):
            mask_file(scene, folder, old).rename(mask_file(scene, folder, new))


def lose_visible_row(scene, rng):
    remove_rows(scene, [visible_ones(scene)[0]])


def swap_rows(scene, rng):
    a = rng.choice(visible_ones(scene))
    b = rng.choice([k for k in range(7) if k != a])
    with editing(scene / "scene_gt_info.json") as info:
        info["1"][a], info["1"][b] = info["1"][b], info["1"][a]


def lose_key(name):
    def corrupt(scene, rng):
        with editing(scene / name) as content:
            del content["1"]

    return corrupt


def stale_coco(scene, rng):
    with editing(scene / "scene_gt_coco.json") as coco:
        own = [a for a in coco["annotations"] if a["image_id"] == 1 and a["area"] > 20]
        if rng.integers(2):
            coco["annotations"].remove(own[0])
        else:
            own[0] |= {key: coco["annotations"][0][key] for key in ("bbox", "area", "segmentation")}


def lose_mask(scene, rng):
    mask_file(scene, rng.choice(MASKS), rng.choice(visible_ones(scene))).unlink()


def lose_pose(scene, rng):
    with editing(scene / "scene_gt.json") as gt:
        del gt["1"][rng.choice(visible_ones(scene))]


def lose_outside_pose(scene, rng):
    with editing(scene / "scene_gt.json") as gt:
        del gt["1"][indices_where(scene, lambda row: row["px_count_valid"] == 0)[0]]


# The corruption, the codes that may explain it, and whether repair can put it right when it has the meshes.
CORRUPTIONS = {
    "cut tail": (cut_tail, {"cut-tail"}, True),
    "rows excluded": (exclude, {"fov-exclusion", "cut-tail"}, True),
    "masks by pose": (lambda *a: exclude(*a, "by pose"), {"fov-exclusion", "cut-tail"}, True),
    "masks by row": (lambda *a: exclude(*a, "by row"), {"fov-exclusion", "cut-tail"}, True),
    "visible row lost": (lose_visible_row, {"index-drift"}, True),
    "rows swapped": (swap_rows, {"index-drift"}, True),
    "no info key": (lose_key("scene_gt_info.json"), {"missing-image-entry"}, True),
    "no camera key": (lose_key("scene_camera.json"), {"missing-image-entry"}, True),
    "no pose key": (lose_key("scene_gt.json"), {"missing-image-entry"}, False),
    "stale COCO": (stale_coco, {"stale-coco"}, True),
    "a mask lost": (lose_mask, {"missing-mask"}, True),
    "an outside pose lost": (lose_outside_pose, {"index-drift"}, True),
    "a visible pose lost": (lose_pose, {"unexplained-mismatch"}, False),
}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    root = tmp_path_factory.mktemp("good")
    return [random_scene(root / str(seed), seed, images=2) for seed in range(8)]


def assert_true_to(scene, truth, whole_rows):
    """Every instance that was visible is still there, and every label is its own pose's."""
    coco = COCO(scene / "scene_gt_coco.json")
    for key, true_poses in load(truth / "scene_gt.json").items():
        poses, rows, true_rows = (
            load(scene / "scene_gt.json")[key],
            load(scene / "scene_gt_info.json")[key],
            load(truth / "scene_gt_info.json")[key],
        )
        origins = [true_poses.index(pose) for pose in poses]
        assert {k for k, row in enumerate(true_rows) if row["px_count_valid"]} <= set(origins)
        annotations = [coco.annToMask(a).astype(bool) for a in coco.imgToAnns[int(key)]]
        assert len(annotations) == sum(row["px_count_visib"] > 0 for row in true_rows)
        for index, (origin, row) in enumerate(zip(origins, rows, strict=True)):
            for folder in MASKS:
                assert (
                    np.count_nonzero(
                        mask(scene, folder, int(key), index) != mask(truth, folder, int(key), origin)
                    )
                    <= 2
                )
            for name in row if whole_rows else ("bbox_visib", "px_count_visib", "px_count_valid"):
                assert row[name] == pytest.approx(true_rows[origin][name], abs=2)
            visible = mask(scene, "mask_visib", int(key), index)
            assert not visible.any() or any(np.count_nonzero(visible != other) <= 2 for other in annotations)


@pytest.mark.parametrize("folder", MASKS)
def test_the_plan_names_the_mask_that_it_rebuilds(good, tmp_path, folder):
    scene = copy(good[0].parents[1], tmp_path / "data") / "train_pbr/000000"
    index = visible_ones(scene)[-1]
    mask_file(scene, folder, index).unlink()
    plan = run("repair", scene, "--dry-run").out
    assert f"rebuild a mask of pose {index}" in plan and plan.count("rebuild a mask") == 1


@pytest.mark.parametrize("models", ["meshes", "boxes", "none"])
@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.slow
def test_repair_restores_the_truth_or_changes_nothing(good, tmp_path, name, models):
    corrupt, codes, repairable = CORRUPTIONS[name]
    for seed, truth in enumerate(good):
        root = copy(truth.parents[1], tmp_path / str(seed))
        corrupt(root / "train_pbr/000000", np.random.default_rng(seed))
        for path in root.glob({"meshes": "nothing", "boxes": "models/*.ply", "none": "models/*"}[models]):
            path.unlink()
        before = contents(root)
        if models == "meshes":
            assert error_codes(root) & codes, seed
        status = run("repair", root, "--in-place", status=None)
        if status.status:
            assert status.status == 2 and contents(root) == before
            assert not repairable or (models != "meshes" and ("mask" in name or "outside" in name)), (
                status.err
            )
            continue
        assert_true_to(root / "train_pbr/000000", truth, whole_rows=models == "meshes")
        assert not error_codes(root), seed
        groundtrace.assert_aligned(root)
        repaired = contents(root)
        run("repair", root, "--in-place")
        assert contents(root) == repaired
        run("undo", root)
        assert contents(root) == before


def test_a_cut_tail_and_an_exclusion_are_told_apart(tmp_path):
    poses = [at(900, 0, 500), at(0, 0, 500), at(-900, 0, 500), at(-100, 0, 500, 2), at(0, 900, 500)]
    for removed, code in (([4], "cut-tail"), ([0, 2, 4], "fov-exclusion")):
        scene = write_scene(tmp_path / code, [poses, poses])
        remove_rows(scene, removed)
        assert error_codes(scene) == {"count-mismatch", code}
        assert f"image 1: 5 poses, {5 - len(removed)} info rows, 5 masks" in run("check", scene, status=1).out


def test_88_poses_with_87_boxes_are_diagnosed_and_repaired(tmp_path):
    """A 150 mm part at 600 mm, at 5472x3648 and fx 6667: at x = 500 mm it goes, and at 250 mm it stays."""
    write_models(
        tmp_path / "data",
        {1: trimesh.creation.box((150, 150, 0.01)), 2: trimesh.creation.box((10, 10, 0.01))},
    )
    scene = tmp_path / "data/train_pbr/000000"
    scene.mkdir(parents=True)
    poses = [at(-200 + 25 * (k % 12), -140 + 35 * (k // 12), 600, 2) for k in range(86)] + [
        at(250, 50, 600),
        at(500, 50, 600),
    ]

    def row(pose):
        side = 6667 * (150 if pose["obj_id"] == 1 else 10) / 600
        x, y = (
            round(c + 6667 * t / 600 - side / 2)
            for c, t in zip((2736, 1824), pose["cam_t_m2c"], strict=False)
        )
        width = min(round(side), 5471 - x)
        return {
            "bbox_obj": [x, y, round(side), round(side)],
            "bbox_visib": [x, y, width, round(side)],
            "px_count_visib": width * round(side),
        }

    save(scene / "scene_gt.json", {0: poses})
    save(scene / "scene_gt_info.json", {0: [row(pose) for pose in poses[:87]]})
    save(scene / "scene_camera.json", {0: {"cam_K": [6667, 0, 2736, 0, 6667, 1824, 0, 0, 1]}})
    save(tmp_path / "data/camera.json", {"width": 5472, "height": 3648})
    assert error_codes(scene) == {"count-mismatch", "fov-exclusion"}
    with pytest.raises(
        groundtrace.InputError, match="train_pbr/000000, image 0: it has 88 poses and 87 info rows"
    ):
        groundtrace.assert_aligned(scene)

    before = contents(tmp_path)
    assert "drop pose 87 (outside)" in run("repair", scene, "--dry-run").out
    assert contents(tmp_path) == before
    run("repair", tmp_path / "data", "--out", tmp_path / "out")
    gt, info = (
        load(tmp_path / "out/train_pbr/000000" / name)["0"]
        for name in ("scene_gt.json", "scene_gt_info.json")
    )
    assert (len(gt), len(info), gt[-1]["cam_t_m2c"][0]) == (87, 87, 250)
    assert info[-1]["bbox_visib"][0] + info[-1]["bbox_visib"][2] == 5471
    logged = load(tmp_path / "out/groundtrace_logs/train_pbr/000000.json")["runs"][0]
    assert logged["dropped"]["0"]["removed"] == [{"index": 87, "reason": "outside", "entry": poses[87]}]
    assert list(logged["originals_sha256"]) == ["train_pbr/000000/scene_gt.json"]


@pytest.mark.parametrize("meshes", [True, False])
def test_what_might_be_visible_is_never_dropped(tmp_path, meshes):
    def left_edge_at(u):
        return (u - K[0, 2]) / K[0, 0] * 515 + 35

    shapes = SHAPES | {7: trimesh.creation.box((3000, 3000, 10)), 8: trimesh.creation.box((20, 20, 900))}
    kept = [
        at(0, 0, 800, 7),
        at(-40, 0, -100, 8),
        at(left_edge_at(WIDTH - 1.4), 0, 500),
        at(left_edge_at(WIDTH + 2.5), 100, 500),
    ]
    scene = write_scene(
        tmp_path, [[*kept, at(0, 0, -500), at(left_edge_at(WIDTH + 7), 0, 500)]], shapes=shapes
    )
    assert mask(scene, "mask_visib", 0, 2).any(axis=0).sum() == 1
    for path in () if meshes else tmp_path.glob("models/*.ply"):
        path.unlink()
    run("repair", tmp_path, "--in-place", "--drop", "outside")
    assert load(scene / "scene_gt.json")["0"] == kept
    run("repair", tmp_path, "--in-place", "--drop", "invisible")
    groundtrace.assert_aligned(scene, non_empty=True)
    assert load(scene / "scene_gt.json")["0"] == kept[:3]


def test_an_object_that_blenderproc_labelled_empty_is_redrawn_and_not_dropped(tmp_path):
    run("repair", DATA / "closeup", "--out", tmp_path / "out", "--drop", "invisible")
    before, after = (root / "train_pbr/000000" for root in (DATA / "closeup", tmp_path / "out"))
    groundtrace.assert_aligned(after, non_empty=True)
    assert not error_codes(after, "--deep")
    for image_id, index in ((2, 0), (2, 1), (3, 0)):
        assert not mask(before, "mask", image_id, index).any()
        rendered = image(DATA / f"closeup/rendered_ids/{image_id:06d}.png") == index + 1
        assert (
            np.count_nonzero(mask(after, "mask_visib", image_id, index) != rendered) < 0.001 * rendered.sum()
        )
    assert not groundtrace.repair(
        after, dry_run=True, options=groundtrace.RepairOptions(drop="invisible")
    ).repaired


def test_survivors_keep_their_bytes_and_other_images_are_untouched(good, tmp_path):
    scene = copy(good[0].parents[1], tmp_path / "data") / "train_pbr/000000"
    exclude(scene, None, "by row")
    text = json.dumps(load(scene / "scene_gt.json")).replace(
        '"obj_id"', '"scale" :1.50e0,\r\n\t"né": "oui", "obj_id"'
    )
    (scene / "scene_gt.json").write_bytes(text.encode())
    before = contents(scene)
    run("repair", scene, "--in-place")
    after = contents(scene)
    assert after["scene_gt.json"].decode().startswith(text[: text.index('"1"')])
    assert after["scene_gt.json"].count('"scale" :1.50e0,\r\n\t"né"'.encode()) == 7 + len(
        load(scene / "scene_gt_info.json")["1"]
    )
    assert {name for name in before if before[name] != after[name]} == {"scene_gt.json"}
    with pytest.raises(groundtrace.InputError, match=r"image 0: entry \d has an empty box"):
        groundtrace.assert_aligned(scene, non_empty=True)


def test_without_models_repair_says_what_it_cannot_recover(tmp_path):
    scene = write_scene(tmp_path, [[at(0, 0, 500)], [at(0, 0, 500), at(200, 0, 500)]])
    remove_rows(scene, [1])
    shutil.rmtree(tmp_path / "models")
    assert "bbox_obj, px_count_all and visib_fract" in run("repair", tmp_path, "--in-place").out


def test_test_splits_are_reported_and_left_alone(tmp_path):
    scene = random_scene(tmp_path, name="test/000002")
    cut_tail(scene, np.random.default_rng(0))
    before = contents(tmp_path)
    assert "1 images need repair" in run("repair", tmp_path, "--in-place").out
    assert contents(tmp_path) == before
    run("repair", tmp_path, "--in-place", "--include-test")
    assert not error_codes(tmp_path)


def test_caches_and_duplicates_are_warnings(tmp_path):
    scene = write_scene(tmp_path, [[at(0, 0, 500), at(0, 0, 500)]])
    shutil.copy(scene / "mask/000000_000000.png", scene / "mask_visib/000000_all.png")
    (scene / "per_view_annotations").mkdir()
    (tmp_path / "train_pbr/notes.txt").touch()
    codes = [found["code"] for found in findings(tmp_path, severity="warning")]
    assert sorted(codes) == ["duplicate-pose", "empty-box", "stale-cache", "stale-cache", "stray-file"]
    assert not error_codes(tmp_path)
    assert "empty-box" in error_codes(tmp_path, "--strict")


@pytest.mark.parametrize("name", ["scene_gt.json", "scene_gt_info.json"])
def test_files_from_two_versions_are_a_broken_download(tmp_path, name):
    scene, other = random_scene(tmp_path / "a", 0, 5), random_scene(tmp_path / "b", 1, 5)
    shutil.copy(other / name, scene)
    before = contents(tmp_path)
    assert "broken-download" in error_codes(scene)
    assert "Download the whole split again" in refused("repair", scene, "--in-place")
    assert contents(tmp_path) == before


def test_what_only_models_could_settle_is_no_broken_download(tmp_path):
    scene = write_scene(tmp_path, [[at(0, 0, 500), at(900, 0, 500)]] * 3)
    with editing(scene / "scene_gt_info.json") as info:
        for rows in info.values():
            rows.pop()
    for path in [*scene.glob("mask*/*_000001.png"), *tmp_path.glob("models/*")]:
        path.unlink()
    save(tmp_path / "models/models_info.json", {1: {"diameter": 91}})  # which gives no box
    assert error_codes(scene) == {"count-mismatch", "missing-mask", "unexplained-mismatch"}
    assert "--models" in refused("repair", scene, "--in-place")


def test_archives_are_tested_without_extracting(tmp_path):
    archive = tmp_path / "train.ZIP"
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("a/scene_gt.json", "0123456789" * 500)
    whole = archive.read_bytes()
    assert not findings(archive)
    for damaged in (whole[:3000], whole.replace(b"45", b"54", 1)):
        archive.write_bytes(damaged)
        assert error_codes(archive) == {"truncated-archive"}
    assert list(tmp_path.iterdir()) == [archive]


def test_missing_damaged_and_stray_files_are_named(good, tmp_path):
    scene = copy(good[0].parents[1], tmp_path / "data") / "train_pbr/000000"
    for name in ("rgb/000001.png", "depth/000000.png", "../../models/obj_000005.ply"):
        (scene / name).unlink()
    shutil.copy(mask_file(scene, "mask", 0), mask_file(scene, "mask", 7))
    found = {(f["code"], f["path"].rpartition("/")[2]) for f in findings(scene, severity="error")}
    assert found >= {
        ("missing-image", "000001.png"),
        ("missing-depth", "000000.png"),
        ("missing-model", "obj_000005.ply"),
        ("stray-mask", "000001_000007.png"),
    }
    (scene / "scene_gt_info.json").write_text('{"0": [{"bbox')
    assert error_codes(scene) == {"unreadable-file"}


def test_a_moved_pose_no_longer_fits_its_box(good, tmp_path):
    scene = copy(good[1].parents[1], tmp_path / "data") / "train_pbr/000000"
    with editing(scene / "scene_gt.json") as gt:
        gt["1"][index := visible_ones(scene)[0]]["cam_t_m2c"][0] += 60
    assert [(f["image"], f["index"]) for f in findings(scene) if f["code"] == "box-mismatch"] == [(1, index)]
    assert "annotate" in refused("repair", scene, "--in-place")


def test_what_published_datasets_contain_is_no_error(tmp_path):
    poses = [at(0, 0, 500, 0, np.eye(3) + 0.005), at(215, 0, 500, 0), at(0, 0, 1100, 0), at(900, 0, 500, 0)]
    scene = write_scene(tmp_path, [poses], shapes={0: SHAPES[1]})
    with editing(scene / "scene_gt_info.json") as info:
        whole, _, hidden, _ = info["0"]
        whole |= {"px_count_valid": 3.0, "px_count_all": whole["px_count_visib"] - 2.0, "visib_fract": 1.0}
        whole["bbox_visib"] = [float(v) + d for v, d in zip(whole["bbox_visib"], (-1, 0, 2, 1), strict=True)]
        hidden |= {"bbox_obj": [0, 0, 0, 0], "bbox_visib": [0, 0, 0, 0]}
    before = contents(tmp_path)
    assert not error_codes(tmp_path, "--deep")
    run("repair", tmp_path, "--in-place")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("root", [DATA / "tabletop", DATA / "closeup", LMO], ids=lambda path: path.name)
def test_real_datasets_pass_without_opengl_or_blender(root):
    if not root.is_dir():
        pytest.skip("GROUNDTRACE_LMO names no copy of LM-O")
    script = (
        "import sys, groundtrace as g; assert g.check(sys.argv[1]).ok;"
        " assert not {'OpenGL', 'bpy', 'pyrender'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, root], check=True)
    assert not groundtrace.repair(root, dry_run=True).repaired


def test_deep_finds_the_profile_the_shift_and_what_blenderproc_misses():
    (summary,) = (
        found["message"] for found in findings(DATA / "tabletop", "--deep") if found["code"] == "mask-profile"
    )
    x, y = (float(word) for word in summary.split() if word[0] in "+-")
    assert "blenderproc in 8 of 8" in summary
    assert (x, y) == pytest.approx((-0.375, -0.875), abs=0.06)
    assert {"labelled-empty", "overlapping-masks"} <= {
        found["code"] for found in findings(DATA / "closeup", "--deep")
    }


def test_deep_decodes_every_file(good, tmp_path):
    scene = copy(good[2].parents[1], tmp_path / "data") / "train_pbr/000000"
    assert not error_codes(scene, "--deep")
    (scene / "rgb/000000.png").write_bytes((scene / "rgb/000000.png").read_bytes()[:200])
    path = mask_file(scene, "mask", visible_ones(scene)[0])
    Image.fromarray(image(path) // 255).save(path)
    assert not error_codes(scene)
    assert {"unreadable-file", "mask-values"} <= {found["code"] for found in findings(scene, "--deep")}
    Image.new("L", (WIDTH, HEIGHT + 1)).save(path)
    assert "128x97" in run("check", scene, "--deep", status=1).out
