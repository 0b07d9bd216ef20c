"""Poses are held against depth that Cycles rendered. Each mistake is named, and its advice is followed."""

import json
import re
import shutil

import msgspec
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

import groundtrace
from groundtrace.datasets.pose_check import fit_to_depth
from groundtrace.sensors.depth_sensor import PRESETS, ExactView, measure_depth
from groundtrace.tools.report.depth_errors import DepthErrors, silhouettes
from groundtrace.verification import depth_residuals
from support.commands import error_codes, findings, follow, refused, run
from support.datasets import at, contents, copy, editing, write_scene
from support.depth import edit_cameras, edit_depth, edit_poses, fit_with_pose, perturbed
from support.paths import DATA, LMO
from support.raycast import image, load, mask

SCENE = "train_pbr/000000"
FLIP = np.diag([1.0, -1.0, -1.0])
needs_lmo = pytest.mark.skipif(not LMO.is_dir(), reason="GROUNDTRACE_LMO names no copy of LM-O")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two of BlenderProc's images, with the poses that it saw."""
    root = copy(DATA / "tabletop", tmp_path_factory.mktemp("depth") / "original")
    scene = root / SCENE
    shutil.rmtree(root / "rendered_ids")
    (scene / "scene_gt_coco.json").unlink()
    for path in scene.glob("*.json"):
        with editing(path) as content:
            for key in set(content) - {"0", "1"}:
                del content[key]
    for path in scene.glob("*/*"):
        if int(path.name[:6]) > 1:
            path.unlink()
    return root


@pytest.fixture
def scene(original, tmp_path):
    return copy(original, tmp_path / "data") / SCENE


def without_labels(scene):
    shutil.rmtree(scene / "mask")
    shutil.rmtree(scene / "mask_visib")
    (scene / "scene_gt_info.json").unlink()


def only(code, scene, *flags):
    (found,) = (one for one in findings(scene, *flags) if one["code"] == code)
    return found


def test_each_pose_in_view_is_caught_when_turned_by_a_fifth_of_a_radian_or_moved_by_25_mm(original):
    rng = np.random.default_rng(0)
    view = groundtrace.open_dataset(original)[0]
    seen = [one for one in view.instances if one.mask_visib.count > 500]
    assert len(seen) >= 8
    assert {fit_to_depth(view)[one.index].verdict for one in seen} == {"fits"}
    for instance in seen:
        pose = instance.camera_from_model
        further = pose.copy()
        further[:3, 3] *= 1 + 0.025 / np.linalg.norm(pose[:3, 3])
        for wrong in (perturbed(pose, rng, turn_rad=0.2), perturbed(pose, rng, move_m=0.025), further):
            assert fit_with_pose(view, instance.index, wrong).verdict == "wrong", instance.index


@pytest.mark.parametrize("name", ["tabletop", "closeup"])
def test_occluders_without_a_label_raise_no_alarm(name):
    for view in groundtrace.open_dataset(DATA / name):
        for instance in view.instances:
            assert fit_to_depth(view.with_instances([instance]))[0].verdict != "wrong"


def test_a_box_just_behind_a_wall_is_not_taken_for_the_wall(tmp_path):
    write_scene(tmp_path, [[at(x, 0, 935) for x in (-200, 0, 200)]])
    assert not error_codes(tmp_path, "--deep")


def pile_of_plates(root, poses):
    """The first pose is left without a label, as a distractor is."""
    shapes = {1: trimesh.creation.box((90, 60, 2)), 2: trimesh.creation.box((90, 70, 2))}
    scene = write_scene(root, [poses], shapes=shapes)
    without_labels(scene)
    (scene / "scene_gt_coco.json").unlink()
    with editing(scene / "scene_gt.json") as gt:
        del gt["0"][0]
    return groundtrace.open_dataset(root)[0]


@pytest.mark.parametrize("turn_deg", [0, 10], ids=["wholly", "but for a corner"])
def test_a_part_hidden_in_a_pile_is_not_taken_for_an_unlabelled_neighbour(tmp_path, turn_deg):
    turned = Rotation.from_euler("z", turn_deg, degrees=True).as_matrix()
    view = pile_of_plates(tmp_path, [at(25, 0, 294), at(-20, 0, 286, obj_id=2), at(0, 0, 300, R=turned)])
    assert [fit.reason for fit in fit_to_depth(view)] == ["", ""]


def test_a_part_in_a_pile_is_caught_where_its_true_self_hides_it(tmp_path):
    view = pile_of_plates(tmp_path, [at(20, 0, 294), at(-30, 0, 288, obj_id=2), at(20, 0, 304)])
    assert [fit.verdict for fit in fit_to_depth(view)] == ["fits", "wrong"]


@pytest.mark.parametrize("most_px", [640 * 480, 100_000], ids=["whole", "thinned"])
def test_one_wrong_pose_is_named_and_annotate_keeps_the_evidence(scene, monkeypatch, most_px):
    monkeypatch.setattr(depth_residuals, "_MOST_PX", most_px)
    index = int(np.argmax([row["px_count_visib"] for row in load(scene / "scene_gt_info.json")["1"]]))
    without_labels(scene)
    with editing(scene / "scene_gt.json") as gt:
        gt["1"][index]["cam_t_m2c"] = np.multiply(gt["1"][index]["cam_t_m2c"], 1.04).tolist()
    assert (
        "warning: the depth contradicts 1 pose"
        in run("annotate", scene, "--in-place", "--drop", "invisible", "--workers", 1).out
    )
    found = only("pose-against-depth", scene, "--deep", "--workers", 1)
    assert (found["image"], found["index"], found["severity"]) == (1, index, "error")


def swap_ids(scene):
    with editing(scene / "scene_gt.json") as gt:
        present = sorted({row["obj_id"] for row in gt["0"]})
        for row in (row for rows in gt.values() for row in rows):
            row["obj_id"] = {present[0]: present[1], present[1]: present[0]}.get(row["obj_id"], row["obj_id"])


def scale_depth(factor):
    return lambda scene: edit_cameras(
        scene, depth_scale=factor * load(scene / "scene_camera.json")["0"]["depth_scale"]
    )


EXACT_MISTAKES = {
    "transposed": lambda scene: edit_poses(scene, lambda R, t: (R.T, t)),
    "inverted": lambda scene: edit_poses(scene, lambda R, t: (R.T, -R.T @ t)),
    "opengl": lambda scene: edit_poses(scene, lambda R, t: (FLIP @ R, FLIP @ t)),
    "opengl-transposed": lambda scene: edit_poses(scene, lambda R, t: ((FLIP @ R).T, FLIP @ t)),
    "opengl-inverted": lambda scene: edit_poses(scene, lambda R, t: ((FLIP @ R).T, -R.T @ t)),
    "swapped-ids": swap_ids,
    "depth-scale 0.9": scale_depth(0.9),
    "depth-scale 0.1": scale_depth(0.1),
    "depth-scale 10": scale_depth(10),
}


@pytest.mark.parametrize("name", EXACT_MISTAKES)
def test_an_exact_mistake_is_named_refused_and_undone(original, scene, name):
    root = scene.parents[1]
    without_labels(scene)
    EXACT_MISTAKES[name](scene)
    before = contents(root)
    convention = name.split()[0]
    advice = only("depth-scale" if convention == "depth-scale" else "pose-convention", scene, "--deep")[
        "message"
    ]
    assert f"--convention {convention}`" in advice
    assert f"--convention {convention}`" in refused("annotate", root, "--in-place")
    assert contents(root) == before

    follow(advice, root)
    for file, keys in (("gt", ("cam_R_m2c", "cam_t_m2c", "obj_id")), ("camera", ("cam_K", "depth_scale"))):
        ours, truth = (load(folder / f"scene_{file}.json")["1"] for folder in (scene, original / SCENE))
        for row, expected in zip(
            *([entry] if file == "camera" else entry for entry in (ours, truth)), strict=True
        ):
            for key in keys:
                assert row[key] == pytest.approx(expected[key], abs=1e-5, rel=1e-5)
    refused("repair", root, "--in-place", "--convention", convention)  # a second time, it would do harm
    run("undo", root)
    assert contents(root) == before


@pytest.mark.parametrize("evidence", ["depth", "boxes"])
def test_the_quick_check_names_a_convention_and_not_the_download(scene, evidence):
    EXACT_MISTAKES["transposed"](scene)
    if evidence == "boxes":
        shutil.rmtree(scene / "depth")
    assert error_codes(scene) == {"pose-convention"}
    assert "transposed" in refused("annotate", scene, "--in-place")
    assert "transposed" in refused("repair", scene, "--in-place", "--drop", "outside")
    refused("repair", scene, "--in-place", "--convention", "opengl")
    follow(only("pose-convention", scene)["message"], scene.parents[1])
    assert not error_codes(scene)


@pytest.mark.parametrize("name", ["transposed", "depth-scale 0.9"])
def test_an_export_draws_no_masks_from_a_mistake(scene, tmp_path, name):
    without_labels(scene)
    EXACT_MISTAKES[name](scene)
    advice = refused("export", scene, "--format", "bop-challenge", "--out", tmp_path / "out")
    assert f"--convention {name.split()[0]}`" in advice


def test_depth_that_tests_no_pose_is_no_pass(scene):
    edit_depth(scene, np.zeros_like)
    (left_out,) = groundtrace.check(scene, options=groundtrace.CheckOptions(deep=True)).unchecked
    assert "the poses against the depth in 2 images" in left_out


def test_a_convention_is_undone_only_in_the_images_that_have_it(original, scene):
    EXACT_MISTAKES["transposed"](scene)
    with editing(scene / "scene_gt.json") as gt:
        gt["0"] = load(original / SCENE / "scene_gt.json")["0"]
    run("repair", scene, "--in-place", "--convention", "transposed")
    assert load(scene / "scene_gt.json") == load(original / SCENE / "scene_gt.json")


def rays(scene):
    K = np.reshape(load(scene / "scene_camera.json")["0"]["cam_K"], (3, 3))
    v, u = np.indices(image(scene / "depth/000000.png").shape)
    return K, (u - K[0, 2]) / K[0, 0], (v - K[1, 2]) / K[1, 1]


def distort(scene, k1=-0.2):
    K, x, y = rays(scene)
    shrink = np.ones_like(x)
    for _ in range(20):
        shrink = 1 / (1 + k1 * (x * x + y * y) * shrink**2)
    u = np.rint(K[0, 0] * x * shrink + K[0, 2]).astype(int)
    v = np.rint(K[1, 1] * y * shrink + K[1, 2]).astype(int)
    edit_depth(scene, lambda depth: np.pad(depth, 100)[v + 100, u + 100])


def store_distance(scene):
    _, x, y = rays(scene)
    edit_depth(scene, lambda depth: depth * np.sqrt(1 + x * x + y * y))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda scene: edit_poses(scene, lambda R, t: (R, np.add(t, (0, 0, 20)))), "(0, 0, -20) mm"),
        (lambda scene: edit_poses(scene, lambda R, t: (R, np.add(t, (15, -10, 0)))), "(-15, 10, 0) mm"),
        (distort, "lens distortion that cam_K ignores, with k1 about -0.2"),
        (store_distance, "distance along each ray"),
    ],
    ids=["further", "aside", "lens", "distance"],
)
def test_a_mistake_that_has_to_be_estimated_is_named_and_nothing_is_overwritten(scene, spoil, words):
    spoil(scene)
    before = contents(scene)
    assert any(words in found["message"] for found in findings(scene, "--deep", severity="error"))
    assert words in refused("annotate", scene, "--in-place")
    assert contents(scene) == before
    if words.endswith("mm"):  # the advice is to add that to each pose
        edit_poses(scene, lambda R, t: (R, t + np.array(re.findall(r"-?\d+", words), dtype=float)))
        run("annotate", scene, "--in-place")
    else:
        run("annotate", scene, "--in-place", "--trust-poses")


@pytest.mark.parametrize(("size", "has_depth"), [((320, 240), True), ((320, 240), False), ((800, 600), True)])
def test_images_that_were_resized_without_k_are_named_and_mended(original, scene, size, has_depth):
    if not has_depth:
        shutil.rmtree(scene / "depth")
    for path in scene.glob("*/*"):
        Image.open(path).resize(size, Image.NEAREST).save(path, compress_level=1)
    assert "resized" in refused("annotate", scene, "--in-place")
    follow(only("image-size", scene)["message"], scene.parents[1])
    assert not error_codes(scene, "--deep")
    ours, truth = (
        sum(row["px_count_visib"] for row in load(folder / "scene_gt_info.json")["1"])
        for folder in (scene, original / SCENE)
    )
    assert ours == pytest.approx(truth * (size[0] / 640) ** 2, rel=0.05)


def test_a_crop_that_keeps_k_is_not_taken_for_resizing(scene):
    without_labels(scene)
    for path in scene.glob("*/*"):
        Image.open(path).crop((0, 0, 400, 300)).save(path, compress_level=1)
    run("annotate", scene, "--in-place")
    assert not error_codes(scene, "--deep")


@pytest.mark.parametrize(("noise_mm", "holes"), [(0, 0), (2, 0.1)])
def test_a_sensors_noise_holes_and_bias_are_information(scene, noise_mm, holes):
    rng = np.random.default_rng(0)
    step_mm = load(scene / "scene_camera.json")["0"]["depth_scale"]

    def sensed(depth):
        return (1.008 * depth + rng.normal(0, noise_mm / step_mm, depth.shape)) * (
            rng.random(depth.shape) >= holes
        )

    edit_depth(scene, sensed)
    assert not error_codes(scene, "--deep")
    summary = only("depth-summary", scene, "--deep")["message"]
    assert float(re.search(r"depth_scale by ([\d.]+)", summary)[1]) == pytest.approx(1 / 1.008, abs=0.001)
    assert "warning" not in run("annotate", scene, "--in-place").out


@pytest.mark.parametrize("name", PRESETS)
def test_no_kind_of_sensor_raises_an_alarm(name):
    view = groundtrace.open_dataset(DATA / "tabletop")[3]
    exact = ExactView(view.camera, view.depth_m, view.rgb)
    sensor = msgspec.structs.replace(PRESETS[name], near_m=0.1)  # the table is too near for some
    view.depth_m[:] = measure_depth(sensor, exact, np.random.default_rng(0))
    assert {fit.verdict for fit in fit_to_depth(view)} == {"fits", "untested"}


def test_a_large_image_is_judged_alike_from_some_of_its_pixels(original, monkeypatch):
    monkeypatch.setattr(depth_residuals, "_MOST_PX", 100_000)
    view = groundtrace.open_dataset(original)[0]
    largest = max(view.instances, key=lambda one: one.mask_visib.count)
    assert {(fit.verdict, fit.is_exact) for fit in fit_to_depth(view) if fit.share} == {("fits", True)}
    wrong = perturbed(largest.camera_from_model, np.random.default_rng(0), move_m=0.01)
    assert fit_with_pose(view, largest.index, wrong).verdict == "wrong"


def test_a_report_marks_the_same_pixels_in_a_large_image(tmp_path, monkeypatch):
    scene = write_scene(tmp_path, [[at(110, 60, 450)]])
    edit_poses(scene, lambda R, t: (R, np.add(t, (0, 30, 0))))
    view = groundtrace.open_dataset(tmp_path)[0]
    (moved,) = view.instances
    monkeypatch.setattr(depth_residuals, "_MOST_PX", 4_000)
    seen_past, _ = DepthErrors(view).wrong_pixels(moved, moved.mask_visib, as_fitted=True)
    (posed,) = silhouettes(view)
    whole = view.camera.image
    assert seen_past.count > 100
    assert np.array_equal(seen_past.over(whole), posed.over(whole) & ~moved.mask_visib.over(whole))


@needs_lmo
def test_published_lmo_raises_no_alarm_and_its_mistakes_are_named(tmp_path):
    assert not error_codes(LMO, "--deep")
    assert "warning" not in run("annotate", LMO, "--out", tmp_path / "labelled", "--include-test").out
    for name in ("transposed", "opengl", "depth-scale 10", "swapped-ids"):
        (scene,) = copy(LMO, tmp_path / name).glob("test/*")
        if name == "swapped-ids":
            with editing(scene / "scene_gt.json") as gt:
                first, second = gt["3"][1], gt["3"][3]
                first["obj_id"], second["obj_id"] = second["obj_id"], first["obj_id"]
        elif name.startswith("depth"):
            edit_cameras(scene, depth_scale=10)
        else:
            EXACT_MISTAKES[name](scene)
        assert f"--convention {name.split()[0]}`" in run("check", scene, "--deep", status=1).out


def test_a_check_says_what_it_did_not_look_at(scene):
    deep = groundtrace.CheckOptions(deep=True)
    assert groundtrace.check(scene).headline != "Pass"
    assert "Not checked: the masks' pixels" in run("check", scene).out
    assert "the masks' pixels" in json.loads(run("check", scene, "--json").out)["unchecked"][0]
    assert groundtrace.check(scene, options=deep).headline == "Pass"
    shutil.rmtree(scene / "depth")
    (left_out,) = groundtrace.check(scene, options=deep).unchecked
    assert "the poses against the depth in 2 images" in left_out


def test_a_small_part_just_behind_scenery_is_hidden_in_exact_depth_and_else_warned_of(tmp_path):
    scene = write_scene(tmp_path / "data", [[at(0, 0, 60)]], shapes={1: trimesh.creation.box((4, 4, 4))})
    tilted = 500 + 0.2 * np.indices(image(scene / "depth/000000.png").shape)[1]
    edit_depth(scene, lambda _: tilted)
    flags = ["--in-place", "--drop", "none", "--trust-poses"]
    assert "give a smaller --delta-mm" in run("annotate", scene, *flags, "--profile", "bop_toolkit").out
    assert mask(scene, "mask_visib", 0, 0).any()
    run("annotate", scene, *flags)
    assert mask(scene, "mask", 0, 0).any()
    assert not mask(scene, "mask_visib", 0, 0).any()


def test_a_small_part_in_a_sensors_depth_needs_a_delta_of_its_own(tmp_path):
    shapes = {1: trimesh.creation.box((20, 20, 2))}
    scene = write_scene(tmp_path, [[at(-30, 0, 300), at(30, 0, 300)]], shapes=shapes)

    def cover_the_second(tenths_mm):
        tenths_mm[:, 70:] = 2860
        return tenths_mm + np.random.default_rng(0).normal(0, 30, tenths_mm.shape)

    edit_depth(scene, cover_the_second)
    before = contents(tmp_path)
    assert "--delta-mm" in refused("annotate", scene, "--in-place")
    assert contents(tmp_path) == before
    run("annotate", scene, "--in-place", "--delta-mm", 7)
    assert [row["visib_fract"] for row in load(scene / "scene_gt_info.json")["0"]] == pytest.approx(
        [1, 0], abs=0.1
    )


@pytest.mark.parametrize("export_format", ["yolo", "yolo-pose"])
@pytest.mark.parametrize("shifts_mm", [(90, 90, 90), (-150, -90, -200)], ids=["one mistake", "several"])
def test_export_refuses_wrong_poses_although_their_labels_agree(tmp_path, export_format, shifts_mm):
    places = list(zip((-120, 0, 120), shifts_mm, strict=True))
    right = write_scene(tmp_path / "right", [[at(x, 0, 600) for x, _ in places]])
    wrong = write_scene(tmp_path / "wrong", [[at(x, shift, 600) for x, shift in places]])
    shutil.copytree(right / "depth", wrong / "depth", dirs_exist_ok=True)
    flags = ["--format", export_format, "--val", 0, "--out", tmp_path / "out"]
    assert "cannot be trusted" in refused("export", tmp_path / "wrong", *flags)
    run("export", tmp_path / "right", *flags)
