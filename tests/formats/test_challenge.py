"""The challenge's layout and the trainers' labels, held against their consumers and against OpenCV."""

import pickle
import runpy
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy.spatial.transform import Rotation

import groundtrace
from groundtrace.formats.bop_challenge import BopChallengeFormat
from support.blender import blenderproc_command
from support.commands import error_codes, findings, refused, run
from support.consumers import needs_toolkit, toolkit_recalls, toolkit_script
from support.datasets import SHAPES, K, at, contents, copy, editing, save, write_scene
from support.paths import CHECKOUT, DATA
from support.raycast import load, mask

DUMP = DATA / "dump_v1"
FAR_MM = np.array([900.0, -1500.0, 2000.0])
HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])


def export(source, format_name, out, *flags):
    run("export", source, "--format", format_name, "--out", out, "--workers", 1, *flags)
    return out


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A box with a half turn for a symmetry, and a cone whose origin is far away, from a ray caster."""
    root = tmp_path_factory.mktemp("source")
    shapes = {1: SHAPES[1], 2: SHAPES[2].copy().apply_translation(FAR_MM)}
    rng = np.random.default_rng(3)
    for scene in range(2):
        images = []
        for _ in range(2):
            first, second = Rotation.random(2, random_state=rng).as_matrix()
            images.append([at(-25, 0, 420, 1, first), at(*((25, 10, 500) - second @ FAR_MM), 2, second)])
        write_scene(root, images, f"train_pbr/{scene:06d}", shapes)
    with editing(root / "models/models_info.json") as info:
        info["1"]["symmetries_discrete"] = [HALF_TURN.ravel().tolist()]
    return root


@pytest.fixture(scope="module")
def challenge(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("challenge") / "out"
    return export(source, "bop-challenge", out, "--test", 0.5, "--channels", "xyz,normals")


def test_the_layout_passes_the_deep_check_and_keeps_the_source_s_labels(source, challenge):
    assert {found["code"] for found in findings(challenge, "--deep") if found["severity"] != "info"} == set()
    scene = challenge / "test_pbr/000000"
    assert sorted(path.name for path in (scene / "rgb").iterdir()) == ["000000.jpg", "000001.jpg"]
    assert load(scene / "scene_gt_info.json") == load(source / "train_pbr/000001/scene_gt_info.json")
    assert load(challenge / "test_targets_bop19.json") == [
        {"scene_id": 0, "im_id": im_id, "obj_id": obj_id, "inst_count": 1}
        for im_id in (0, 1)
        for obj_id in (1, 2)
    ]
    assert load(challenge / "test_targets_bop24.json") == [
        {"scene_id": 0, "im_id": im_id} for im_id in (0, 1)
    ]
    modal = COCO(str(scene / "scene_gt_coco_modal.json"))
    assert len(modal.anns) == 4
    for annotation in modal.anns.values():
        assert annotation["bbox"] == coco_mask.toBbox(modal.annToRLE(annotation)).tolist()
    cone = trimesh.load(challenge / "models/obj_000002.ply")
    assert np.abs(cone.bounds.mean(axis=0)).max() < 1e-3
    resampled = trimesh.load(challenge / "models_eval/obj_000002.ply")
    assert resampled.area == pytest.approx(cone.area, rel=1e-4)
    assert resampled.edges_unique_length.max() < cone.scale / 31


def test_scenes_are_joined_into_chunks_and_traced_to_their_seed(tmp_path, monkeypatch):
    monkeypatch.setattr("groundtrace.formats.bop_challenge.VIEWS_IN_A_CHUNK", 3)
    out = export(DUMP, "bop-challenge", tmp_path / "out")
    assert [len(load(scene / "scene_gt.json")) for scene in sorted((out / "train_pbr").iterdir())] == [3, 1]
    assert [groundtrace.trace(out, image, 0).frame for image in ("0/2", "1/0")] == [
        "plugin_000002",
        "plugin_000003",
    ]
    assert contents(export(DUMP, "bop-challenge", out)) == contents(
        export(DUMP, "bop-challenge", tmp_path / "b")
    )

    through_bop = export(
        export(DUMP, "bop", tmp_path / "bop"), "bop-challenge", tmp_path / "c", "--test", 0.5
    )
    assert groundtrace.trace(through_bop, "0/1", 0).frame == "plugin_000001"
    assert groundtrace.trace(through_bop, "test_pbr/0/1", 0).frame == "plugin_000003"


def test_a_dataset_with_two_sensors_keeps_their_image_ids_together(source, tmp_path):
    root = copy(source, tmp_path / "rig")
    for entry in list(root.glob("train_pbr/*/*")):
        for sensor in ("left", "right"):
            target = entry.with_name(f"{entry.stem}_{sensor}{entry.suffix}")
            copy(entry, target) if entry.is_dir() else target.write_bytes(entry.read_bytes())
        subprocess.run(["rm", "-r", entry], check=True)
    out = export(root, "bop-challenge", tmp_path / "out", "--test", 0.5)
    assert load(out / "test_targets_multiview_bop25.json")[1] == {
        "scene_id": 0,
        "im_id": [["left", 1], ["right", 1]],
    }
    assert (out / "test_pbr/000000/scene_gt_coco_modal_right.json").exists()
    assert not error_codes(out)


def assert_coordinates_give_the_pose(points_m, pixels, camera_matrix, camera_from_model):
    rotation, translation = camera_from_model[:3, :3], camera_from_model[:3, 3]
    projected = cv2.projectPoints(points_m, cv2.Rodrigues(rotation)[0], translation, camera_matrix, None)[0]
    assert np.abs(projected[:, 0] - pixels).max() < 0.05
    _, turn, shift = cv2.solvePnP(points_m, pixels, camera_matrix, None, flags=cv2.SOLVEPNP_SQPNP)
    assert np.abs(cv2.Rodrigues(turn)[0] - rotation).max() < 1e-3
    assert np.abs(shift.ravel() - translation).max() < 1e-4


def test_gdrnpp_s_files_lie_on_the_model_and_give_the_pose(challenge):
    image = groundtrace.open_dataset(challenge / "train_pbr")[1]
    for instance in image.instances:
        crops = {}
        for channel in ("xyz", "normals"):
            path = challenge / f"train_pbr/{channel}_crop/000000/000001_{instance.index:06d}-{channel}.pkl"
            assert b"numpy.core" not in path.read_bytes() and b"_core" not in path.read_bytes()
            stored = pickle.loads(path.read_bytes())
            x1, y1, x2, y2 = stored["xyxy"]
            crops[channel] = np.zeros((*image.rgb.shape[:2], 3))
            crops[channel][y1 : y2 + 1, x1 : x2 + 1] = stored[f"{channel}_crop"]
        covered = crops["xyz"].any(axis=2)
        assert (covered != mask(challenge / "train_pbr/000000", "mask", 1, instance.index)).sum() <= 1
        points_m = crops["xyz"][covered]
        pixels = np.argwhere(covered)[:, ::-1].astype(float)
        assert_coordinates_give_the_pose(points_m, pixels, K, instance.camera_from_model)

        model = trimesh.load(challenge / f"models/obj_{instance.obj_id:06d}.ply")
        _, distances_mm, faces = trimesh.proximity.closest_point_naive(model, points_m * 1000)
        assert distances_mm.max() < 0.05
        normals = model.face_normals[faces] @ instance.camera_from_model[:3, :3].T
        assert np.mean(np.sum(normals * crops["normals"][covered], axis=1) > 0.999) > 0.8

    keypoints = pickle.loads((challenge / "models/fps_points.pkl").read_bytes())["1"]
    assert [len(keypoints[f"fps{count}_and_center"]) for count in (4, 256)] == [5, 257]
    assert np.abs(keypoints["fps4_and_center"][0]) == pytest.approx([0.035, 0.025, 0.015])
    assert len(np.unique(keypoints["fps256_and_center"], axis=0)) == 257


def test_an_image_s_coordinates_and_normals_agree_between_a_dump_and_its_export(tmp_path):
    exported = groundtrace.open_dataset(export(DUMP, "bop", tmp_path / "bop"))[2]
    image = groundtrace.open_dataset(DUMP)[2]
    seen = np.zeros(image.rgb.shape[:2], dtype=bool)
    for instance in (one for one in image.instances if one.obj_id is not None):
        visible = np.asarray(instance.mask_visib)
        seen |= visible
        points_m = image.object_coordinates_m[visible].astype(float)
        pixels = np.argwhere(visible)[:, ::-1].astype(float)
        assert_coordinates_give_the_pose(points_m, pixels, image.camera.K, instance.camera_from_model)
    for channel in (
        image.object_coordinates_m,
        image.normals,
        exported.object_coordinates_m,
        exported.normals,
    ):
        assert channel.dtype == np.float32
        assert np.array_equal(np.isfinite(channel).all(axis=2), seen)
    assert np.median(np.abs(image.object_coordinates_m - exported.object_coordinates_m)[seen]) < 2e-5
    assert np.median(np.sum(image.normals * exported.normals, axis=2)[seen]) > 0.9999


@pytest.mark.parametrize("kind", ["box", "farthest"])
def test_poses_that_differ_by_a_symmetry_give_the_same_keypoints(tmp_path, kind):
    rng = np.random.default_rng(5)
    offset = np.array([8.0, -5.0, 0.0])
    shapes = {1: SHAPES[1], 2: trimesh.creation.cylinder(20, 60, sections=48).apply_translation(offset)}
    images = []
    for rotation in Rotation.random(3, random_state=rng).as_matrix():
        spin = Rotation.from_euler("z", rng.uniform(0, 6)).as_matrix()
        for box_turn, turn in ((np.eye(3), np.eye(3)), (HALF_TURN[:3, :3], spin)):
            place = (70, 0, 500) + rotation @ (offset - turn @ offset)
            images.append([at(-70, 20, 500, 1, rotation @ box_turn), at(*place, 2, rotation @ turn)])
    write_scene(tmp_path / "bop", images, shapes=shapes)

    def keypoints(name):
        out = export(tmp_path / "bop", "yolo-pose", tmp_path / name, "--keypoints", kind, "--val", 0)
        return np.array([np.loadtxt(path)[:, 5:] for path in sorted(out.glob("labels/train/*"))])

    undeclared = keypoints("undeclared")
    assert np.abs(undeclared[0::2] - undeclared[1::2]).max(axis=2).min() > 1e-3
    with editing(tmp_path / "bop/models/models_info.json") as info:
        info["1"]["symmetries_discrete"] = [HALF_TURN.ravel().tolist()]
        info["2"]["symmetries_continuous"] = [{"axis": [0, 0, 1], "offset": offset.tolist()}]
    declared = keypoints("declared")
    assert declared[0::2] == pytest.approx(declared[1::2], abs=1e-6)
    assert declared[..., -3:] == pytest.approx(undeclared[..., -3:], abs=1e-6)

    out = export(tmp_path / "bop", "coco", tmp_path / "coco", "--keypoints", kind)
    listed = np.array([one["keypoints"] for one in load(out / "annotations/train.json")["annotations"]])
    assert listed.reshape(-1, 3) / (128, 96, 1) == pytest.approx(declared.reshape(-1, 3), abs=1e-4)


def test_check_names_damage_to_the_evaluation_s_files(challenge, tmp_path):
    root = copy(challenge, tmp_path / "damaged")
    with editing(root / "test_targets_bop19.json") as targets:
        targets[0]["inst_count"] = 2
    with editing(root / "test_targets_bop24.json") as targets:
        targets[0]["im_id"] = 77
    with editing(root / "test_pbr/000000/scene_gt_coco_modal.json") as modal:
        modal["annotations"][0]["bbox"][2] += 5
    model = trimesh.load(root / "models_eval/obj_000001.ply")
    model.apply_scale(0.001).export(root / "models_eval/obj_000001.ply")
    (root / "models_eval/obj_000002.ply").unlink()
    assert {(one["code"], one["path"].rpartition("/")[2]) for one in findings(root, severity="error")} == {
        ("target-mismatch", "test_targets_bop19.json"),
        ("target-mismatch", "test_targets_bop24.json"),
        ("modal-mismatch", "scene_gt_coco_modal.json"),
        ("eval-model-mismatch", "obj_000001.ply"),
        ("missing-model", "obj_000002.ply"),
    }
    run("annotate", root, "--in-place", "--include-test")
    assert "modal-mismatch" not in error_codes(root)


@pytest.mark.parametrize(("diagonal", "codes"), [((1, -1, -1, 1), {"eval-model-mismatch"}), (None, set())])
def test_check_holds_the_evaluation_s_symmetries_against_the_model_s(challenge, tmp_path, diagonal, codes):
    root = copy(challenge, tmp_path / "edited")
    for folder, sign in (("models", 1), ("models_eval", -1)):
        with editing(root / folder / "models_info.json") as info:
            info["2"]["symmetries_continuous"] = [{"axis": [0, 0, sign], "offset": [0, 0, 9 * sign]}]
            if diagonal and folder == "models_eval":
                info["1"]["symmetries_discrete"] = [np.diag(diagonal).ravel().tolist()]
    assert error_codes(root) == codes


def test_check_names_the_crops_of_an_image_that_has_lost_a_pose(challenge, tmp_path):
    root = copy(challenge, tmp_path / "edited")
    with editing(root / "train_pbr/000000/scene_gt.json") as poses:
        del poses["1"][0]
    stale = [(one["path"], one["image"]) for one in findings(root) if one["code"] == "stale-crop"]
    assert sorted(stale) == [("train_pbr/normals_crop/000000", 1), ("train_pbr/xyz_crop/000000", 1)]


@pytest.mark.parametrize("format_name", ["coco", "yolo-seg"])
def test_check_takes_our_coco_and_yolo_exports(tmp_path, format_name):
    out = export(DUMP, format_name, tmp_path / "out")
    assert findings(out) == []
    assert "--scenes" in refused("check", out, "--scenes", 0)
    label = min(path for path in out.glob("[al]*/**/*.*"))
    label.write_bytes(label.read_bytes().replace(b"1", b"7"))
    min(out.glob("images/**/*.png")).unlink()
    assert [one["code"] for one in findings(out)] == ["export-changed"] * 2


def test_check_finds_a_yolo_image_in_two_splits(tmp_path):
    out = export(DUMP, "yolo", tmp_path / "out")
    (out / "images/val/plugin_000000.png").write_bytes((out / "images/train/plugin_000000.png").read_bytes())
    assert error_codes(out) == {"split-leak"}


@pytest.mark.blender
@pytest.mark.blenderproc
def test_blenderproc_reads_every_model_face_for_face(tmp_path):
    out = export(DUMP, "bop-challenge", tmp_path / "lm")
    script = Path(__file__).with_name("scripts") / "read_models.py"
    subprocess.run(blenderproc_command(script, tmp_path, out, tmp_path / "read.npz"), check=True)
    read = np.load(tmp_path / "read.npz")
    assert len(read) == 3
    for name, triangles in read.items():
        expected = trimesh.load(DUMP / f"models/{name}.ply", process=False).triangles * 1000
        expected -= (expected.min(axis=(0, 1)) + expected.max(axis=(0, 1))) / 2
        assert triangles == pytest.approx(expected, abs=1e-3)


@needs_toolkit
def test_the_toolkit_reads_every_model_face_for_face(tmp_path):
    from bop_toolkit_lib.inout import load_ply

    out = export(DUMP, "bop-challenge", tmp_path / "out")
    paths = list(out.glob("models*/*.ply"))
    assert len(paths) == 6
    for path in paths:
        model = load_ply(str(path))
        expected = trimesh.load(path, process=False).triangles
        assert model["pts"][model["faces"].astype(int)] == pytest.approx(expected, abs=1e-4)
        assert "normals" in model


@needs_toolkit
def test_the_toolkit_reads_the_sensor_of_a_rig_that_the_targets_go_by(rig_run, tmp_path, monkeypatch):
    from bop_toolkit_lib import dataset_params

    monkeypatch.setattr(BopChallengeFormat, "split_folder", lambda *_: "test_pbr")  # the run has one scene
    monkeypatch.setenv("GROUNDTRACE_DATASET", str(export(rig_run, "bop-challenge", tmp_path / "out")))
    for name in ("get_model_params", "get_split_params"):  # so that they are put back
        monkeypatch.setattr(dataset_params, name, getattr(dataset_params, name))
    runpy.run_path(CHECKOUT / "docs/examples/sitecustomize.py")
    split = dataset_params.get_split_params("", "lm", "test", "pbr")
    assert split["scene_gt_tpath"].endswith("scene_gt_main.json")
    assert cv2.imread(split["rgb_tpath"].format(scene_id=0, im_id=0)).shape[1::-1] == split["im_size"]


@needs_toolkit
@pytest.mark.parametrize(("error", "strictest"), [("mssd", 0.05), ("mspd", 5), ("vsd", 0.05)])
def test_the_toolkit_gives_the_truth_and_its_symmetric_twin_a_recall_of_one(
    challenge, tmp_path, error, strictest
):
    if error == "vsd":
        pytest.importorskip("vispy")
    quarter_turn = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    motions = {"truth": {}, "twin": {1: HALF_TURN[:3, :3]}, "wrong": {1: quarter_turn}}
    recalls = toolkit_recalls(challenge, tmp_path, motions, error, strictest)
    assert recalls == {"truth": 1.0, "twin": 1.0, "wrong": 0.5}


@needs_toolkit
@pytest.mark.parametrize(("kind", "boxes"), [("segm", "amodal"), ("bbox", "amodal"), ("bbox", "modal")])
def test_the_toolkit_s_coco_evaluation_gives_the_masks_a_score_of_one(challenge, tmp_path, kind, boxes):
    try:
        COCO({"images": []})
    except TypeError:
        pytest.skip("the toolkit needs its own fork of pycocotools")
    results = []
    for image in groundtrace.open_dataset(challenge / "test_pbr"):
        for instance in image.instances:
            boxed = np.asarray(instance.mask_visib if boxes == "modal" else instance.mask)
            runs = instance.mask_visib.run_lengths(*image.size)
            results.append(
                {
                    "scene_id": 0,
                    "image_id": image.image_id,
                    "category_id": instance.obj_id,
                    "score": 1.0,
                    "time": 1.0,
                }
                | {"bbox": list(cv2.boundingRect(boxed.astype(np.uint8)))}
                | {"segmentation": {"counts": runs, "size": list(boxed.shape)}}
            )
    save(tmp_path / "truth_lm-test-pbr.json", results)
    flags = [f"--ann_type={kind}", f"--bbox_type={boxes}", "--result_filenames=truth_lm-test-pbr.json"]
    toolkit_script("eval_bop22_coco.py", challenge, tmp_path, f"--results_path={tmp_path}", *flags)
    assert load(next(tmp_path.glob("*/scores_bop22_*.json")))["AP"] == pytest.approx(1.0)
