"""`import`, `refine` and `propagate`, on captures whose true poses are known."""

import json
import re
import shlex
import shutil

import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

import groundtrace
from groundtrace.core.camera import Camera
from groundtrace.verification.pose_estimation import solve_pnp
from support.captures import BOARD, SCENE, capture_scene, error, pose_of, write_guide_files
from support.commands import error_codes, findings, refused, run
from support.datasets import contents, editing
from support.depth import add_errors_mm, disturb_poses, edit_depth, perturbed
from support.paths import CHECKOUT, LMO
from support.raycast import cast, image, load, wrong_share_of_visible_masks

needs_lmo = pytest.mark.skipif(not LMO.is_dir(), reason="GROUNDTRACE_LMO names no folder")


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return write_guide_files(tmp_path_factory.mktemp("noisy"))


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return capture_scene(tmp_path_factory.mktemp("exact"), ("mug", "can", "block"), 3, 320, sensor=None)


@pytest.fixture
def own(exact, tmp_path):
    """A copy of the exact captures to spoil, and the arguments that import it."""
    folder = shutil.copytree(exact.folder, tmp_path / "own")
    arguments = [str(word).replace(str(exact.folder), str(folder)) for word in exact.arguments]
    return folder, ["import", *arguments, "--out", tmp_path / "real"]


def rough(made, places, seed=0):
    rng = np.random.default_rng(seed)
    return {place: perturbed(made.truth(*place), rng, np.radians(10), 0.015) for place in places}


def imported(made, folder, poses, *, with_cameras=True):
    cameras = ["--camera-poses", made.folder / "poses.json"] * with_cameras
    estimates = made.estimates(folder / "rough.csv", poses)
    run("import", *made.arguments, *cameras, "--poses", estimates, "--out", folder / "real")
    return folder / "real"


def rows(dataset):
    return load(dataset / SCENE / "scene_gt.json")


def test_the_guides_commands_label_all_views_from_a_board_alone(noisy, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(noisy.folder, tmp_path / "work"))
    originals = contents(tmp_path / "work/captures")
    commands = re.findall(r"(?m)^groundtrace (.*)", (CHECKOUT / "docs/guides/real-test-set.md").read_text())
    for command in commands:
        run(*shlex.split(command))
    errors = noisy.errors(tmp_path / "work/real")
    assert len(errors) == 36 and errors.max() < 2
    assert contents(tmp_path / "work/captures") == originals


@pytest.mark.parametrize("order", [("refine", "propagate"), ("propagate", "refine")])
def test_one_rough_view_labels_twelve_and_undo_restores_the_bytes(noisy, tmp_path, order):
    dataset = imported(noisy, tmp_path, rough(noisy, [(5, 1), (5, 2), (5, 3)], seed=1))
    before = contents(dataset)
    for command in order:
        run(command, dataset, "--in-place", *["--from", "test/000000/5"] * (command == "propagate"))
    errors = noisy.errors(dataset)
    assert len(errors) == 36 and errors.max() < 2
    sources = {key: {row["pose_source"] for row in own} for key, own in rows(dataset).items()}
    assert (sources["5"], sources["0"]) == ({"refined"}, {"carried" if order[0] == "refine" else "refined"})
    for _ in order:
        run("undo", dataset)
    assert contents(dataset) == before


def test_carried_masks_are_those_of_a_ray_caster_and_a_second_carry_replaces_the_first(exact, tmp_path):
    dataset = imported(exact, tmp_path, {(0, obj_id): exact.truth(0, obj_id) for obj_id in (1, 2, 3)})
    run("propagate", dataset, "--from", "0/0", "--out", copy := tmp_path / "copy")
    assert not rows(dataset)["1"]
    assert wrong_share_of_visible_masks(copy / SCENE) < 0.01
    assert not error_codes(copy, "--deep")
    with editing(copy / SCENE / "scene_gt.json") as gt:
        del gt["0"][0]
    run("annotate", copy, "--in-place", "--trust-poses")
    run("propagate", copy, "--from", "0/0", "--in-place")
    assert [[row["obj_id"] for row in own] for own in rows(copy).values()] == [[2, 3]] * 3
    assert not error_codes(copy, "--deep")


def test_an_object_that_is_placed_in_both_views_gives_the_camera_pose(exact, tmp_path):
    poses = {(0, obj_id): exact.truth(0, obj_id) for obj_id in (1, 2, 3)} | rough(exact, [(1, 1)])
    dataset = imported(exact, tmp_path, poses, with_cameras=False)
    for _ in range(2):  # the placed object still gives it the second time
        result = groundtrace.propagate(dataset, "0/0", in_place=True)
        assert (result.images, list(result.skipped)) == (1, [2])
        assert len(exact.errors(dataset)) == 6 and exact.errors(dataset).max() < 1


def test_a_symmetric_object_gives_the_camera_pose_only_where_the_depth_decides(exact, own, tmp_path):
    folder, arguments = own
    with editing(folder / "models/models_info.json") as info:
        info["2"]["symmetries_continuous"] = [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]
    spun = np.eye(4)
    spun[:3, :3] = Rotation.from_euler("z", 123, degrees=True).as_matrix()
    poses = {(0, obj_id): exact.truth(0, obj_id) for obj_id in (1, 2, 3)} | {(1, 2): exact.truth(1, 2) @ spun}
    run(*arguments, "--poses", exact.estimates(folder / "rough.csv", poses))
    run("propagate", tmp_path / "real", "--from", "0/0", "--out", tmp_path / "carried")
    assert len(rows(tmp_path / "carried")["1"]) == 3 and exact.errors(tmp_path / "carried").max() < 1
    shutil.rmtree(tmp_path / "real" / SCENE / "depth")
    assert "symmetric" in refused("propagate", tmp_path / "real", "--from", "0/0", "--in-place")


def test_a_scene_of_one_image_is_said_to_need_no_propagation(exact, own, tmp_path):
    folder, arguments = own
    for kind in ("rgb", "depth"):
        for file in sorted((folder / "captures" / kind).iterdir())[1:]:
            file.unlink()
    run(*arguments, "--poses", exact.estimates(tmp_path / "rough.csv", {(0, 1): exact.truth(0, 1)}))
    message = refused("propagate", tmp_path / "real", "--from", "0/0", "--in-place")
    assert "only one image" in message and "camera poses" not in message


def test_no_pose_is_carried_by_a_wrong_camera_pose(exact, tmp_path):
    dataset = imported(exact, tmp_path, {(0, obj_id): exact.truth(0, obj_id) for obj_id in (1, 2, 3)})
    with editing(dataset / SCENE / "scene_camera.json") as cameras:
        cameras["2"]["cam_t_w2c"][0] += 60
    assert "Image 2: the depth shows" in run("propagate", dataset, "--from", "0/0", "--in-place").out
    assert [len(own) for own in rows(dataset).values()] == [3, 3, 0]
    assert "has no poses" in refused("propagate", dataset, "--from", "0/2", "--in-place")
    assert "SCENE/IMAGE" in refused("propagate", dataset, "--from", "2", "--in-place")


@pytest.mark.parametrize("misread", [np.linalg.inv, lambda pose: pose + np.outer(pose[:, 3], (0, 0, 0, 0.2))])
def test_no_rough_pose_is_carried_by_inverted_or_wrongly_scaled_camera_poses(noisy, tmp_path, misread):
    poses = {f"view_{view:02d}": misread(pose) for view, pose in enumerate(noisy.world_from_camera)}
    content = {name: [*pose[:3].tolist(), [0, 0, 0, 1]] for name, pose in poses.items()}
    (tmp_path / "poses.json").write_text(json.dumps(content))
    estimates = noisy.estimates(tmp_path / "rough.csv", rough(noisy, [(0, 1), (0, 2), (0, 3)]))
    flags = ["--camera-poses", tmp_path / "poses.json", "--poses", estimates]
    run("import", *noisy.arguments, *flags, "--out", tmp_path / "real")
    assert "camera pose" in refused("propagate", tmp_path / "real", "--from", "0/0", "--in-place")


def test_no_pose_is_carried_to_below_the_table_by_a_wrong_camera_pose(exact, tmp_path):
    dataset = imported(exact, tmp_path, {(0, obj_id): exact.truth(0, obj_id) for obj_id in (1, 2, 3)})
    with editing(dataset / SCENE / "scene_camera.json") as cameras:
        cameras["2"]["cam_t_w2c"][2] += 250
    assert "Image 2: the depth shows" in run("propagate", dataset, "--from", "0/0", "--in-place").out
    assert [len(own) for own in rows(dataset).values()] == [3, 3, 0]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two upright cans side by side. Their models are alike, so object 1 stands for both."""
    folder = tmp_path_factory.mktemp("twins")
    places_m = [(0, -0.017), (0, 0.017)]
    return capture_scene(folder, ("can", "can"), 2, sensor=None, places_m=places_m, diagonal_m=0.072)


@pytest.mark.parametrize("command", [["refine"], ["propagate", "--from", "0/0"]])
def test_a_label_is_not_moved_onto_a_twin_that_another_view_has_labelled(twins, tmp_path, command):
    neighbour = twins.truth(1, 2)
    neighbour[:3, :3] = twins.truth(1, 1)[:3, :3]
    dataset = imported(twins, tmp_path, {(0, 1): twins.truth(0, 1), (1, 1): neighbour})
    run(*command, dataset, "--in-place")
    assert error(pose_of(rows(dataset)["0"][0]), twins.truth(0, 1))[0] < 1
    assert error(pose_of(rows(dataset)["1"][0]), neighbour)[0] < 1
    assert len(rows(dataset)["1"]) == (1 if command == ["refine"] else 2)


def test_a_right_pose_does_not_slide_along_a_row_of_like_objects_that_have_no_labels(tmp_path):
    made = capture_scene(tmp_path, (), 1, 640, sensor=None)
    K = Camera(**load(tmp_path / "camera.json")).K
    pin = trimesh.creation.cylinder(12, 90, sections=24)
    pin.export(tmp_path / "models/obj_000001.ply")
    world_from_pin = np.eye(4)
    world_from_pin[:3, :3] = Rotation.from_euler("yz", (90, -35), degrees=True).as_matrix()
    poses = []
    for step in range(3):
        world_from_pin[:3, 3] = 0.026 * step * world_from_pin[:3, 1] + (0, 0, 0.012)
        poses.append(np.linalg.solve(made.world_from_camera[0], world_from_pin))
    pins_m = [pin.copy().apply_scale(0.001).apply_transform(pose).triangles for pose in poses]
    pins_mm = 1000 * cast(np.concatenate(pins_m), K, 640, 480)
    noise_mm = np.random.default_rng(0).normal(0, 0.7, pins_mm.shape)
    edit_depth(tmp_path / "captures", lambda mm: np.minimum(mm, pins_mm) + noise_mm)
    dataset = imported(made, tmp_path, {(0, 1): poses[1]})
    assert groundtrace.refine(dataset, in_place=True).refined[0].moved_mm < 1


def test_an_object_that_has_moved_between_views_gets_a_pose_for_each(exact, tmp_path):
    dataset = imported(exact, tmp_path, {(view, 1): exact.truth(view, 1) for view in range(3)})
    with editing(dataset / SCENE / "scene_camera.json") as cameras:
        cameras["1"]["cam_t_w2c"][0] += 20
    run("refine", dataset, "--in-place")
    assert exact.errors(dataset).max() < 1


def test_what_the_depth_cannot_fix_is_left_alone_and_listed(exact, own, tmp_path):
    folder, arguments = own
    trimesh.creation.box((80, 60, 1)).export(folder / "models/obj_000003.ply")
    on_the_table = np.linalg.inv(exact.world_from_camera[0])
    on_the_table[:3, 3] += on_the_table[:3, :3] @ (0.1, -0.17, 0.004)
    hidden = exact.truth(0, 1)
    hidden[:3, 3] *= 1.3
    run(*arguments, "--poses", exact.estimates(folder / "rough.csv", {(0, 3): on_the_table, (0, 1): hidden}))
    before = contents(tmp_path / "real")
    result = json.loads(run("refine", tmp_path / "real", "--in-place", "--json").out)
    assert not result["refined"]
    assert [(pose["obj_id"], pose["reason"].split()[-1]) for pose in result["left_alone"]] == [
        (3, "flat"),
        (1, "hidden"),
    ]
    assert contents(tmp_path / "real") == before


def test_a_turn_about_an_axis_of_symmetry_stays_as_it_was_placed(exact, tmp_path):
    spun = exact.truth(0, 2)
    spun[:3, :3] = spun[:3, :3] @ Rotation.from_euler("z", 4, degrees=True).as_matrix()
    shifted = spun.copy()
    shifted[0, 3] += 0.01
    dataset = imported(exact, tmp_path, {(0, 2): shifted})
    run("refine", dataset, "--in-place")
    assert max(error(pose_of(rows(dataset)["0"][0]), spun)) < 0.5


@needs_lmo
def test_real_poses_are_refined_or_left_alone_and_never_made_worse(tmp_path):
    (published,) = groundtrace.open_dataset(LMO)
    dataset = shutil.copytree(LMO, tmp_path / "lmo")
    disturb_poses(dataset / "test/000002", np.random.default_rng(5), np.radians(10), 0.015)
    before_mm = add_errors_mm(groundtrace.open_dataset(dataset)[0], published)
    assert "--include-test" in refused("refine", dataset, "--in-place")
    run("refine", dataset, "--in-place", "--include-test")
    after_mm = add_errors_mm(groundtrace.open_dataset(dataset)[0], published)
    assert (after_mm <= before_mm).all()
    assert [one.obj_id for one in published.instances if after_mm[one.index] < 8] == [5, 6, 8, 9, 11, 12]


def test_check_says_how_far_off_a_pose_is_that_still_agrees_with_most_of_a_sensors_depth(noisy, tmp_path):
    poses = {(0, obj_id): noisy.truth(0, obj_id) for obj_id in (1, 2, 3)}
    poses[0, 3][0, 3] += 0.016
    (found,) = findings(imported(noisy, tmp_path, poses), "--deep", severity="error")
    assert (found["code"], found["index"]) == ("pose-against-depth", 2)
    moved = re.fullmatch(r"refinement would move it by (\S+) mm and (\S+)°", found["message"])
    assert tuple(map(float, moved.groups())) == pytest.approx((16, 0), abs=1.5)


def test_colmaps_poses_are_scaled_and_equal_those_of_the_json(exact, own, tmp_path):
    folder, arguments = own
    lines = ["# IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID, NAME"]
    for view, points in ((2, ""), (0, "1.5 2.5 -1 " * 4)):
        pose = np.linalg.inv(exact.world_from_camera[view])
        numbers = [*np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1), *pose[:3, 3] * 4]
        lines += [f"{view + 1} {' '.join(map(str, numbers))} 1 rgb/view_{view:02d}.png", points]
    (folder / "images.txt").write_bytes("\r\n".join(lines).encode())
    assert "--colmap-scale" in refused(*arguments, "--camera-poses", folder / "images.txt")
    assert "view_01.png" in run(*arguments, "--camera-poses", folder, "--colmap-scale", 0.25).out
    first, second, third = groundtrace.open_dataset(tmp_path / "real")
    assert second.camera_from_world is None
    for one in (first, third):
        assert np.allclose(one.camera_from_world @ exact.world_from_camera[one.image_id], np.eye(4))
    assert not error_codes(tmp_path / "real", "--deep")


def test_a_folder_of_folders_gives_scenes_of_upright_photographs_and_of_depth_in_metres(own, tmp_path):
    folder, arguments = own
    captures = folder / "captures"
    rgb, depth_mm = image(captures / "rgb/view_00.png"), image(captures / "depth/view_00.png")
    shutil.rmtree(captures)
    for name in ("a phöne", "b/RGB", "b/depth"):
        (captures / name).mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(rgb)).save(captures / "a phöne/IMG.JPG", exif=exif, quality=98)
    Image.fromarray(rgb).save(captures / "b/RGB/0.jpeg")
    np.save(captures / "b/depth/0.npy", depth_mm / np.float32(1000))
    assert re.search(r"0\.npy.*--depth-scale", refused(*arguments))
    run(*arguments, "--depth-scale", 1000)
    phone, sensor = groundtrace.open_dataset(tmp_path / "real")
    assert phone.depth_m is None and np.abs(image(phone.rgb_file) - rgb.astype(int)).mean() < 3
    assert sensor.rgb_file.read_bytes() == (captures / "b/RGB/0.jpeg").read_bytes()
    assert np.allclose(sensor.depth_m, depth_mm / 1000, atol=1e-4)


def test_cad_models_keep_their_origin_and_get_their_symmetries(own, tmp_path):
    folder, arguments = own
    shutil.rmtree(folder / "models")
    (folder / "models").mkdir()
    trimesh.creation.box((6, 8, 12)).apply_translation((3, 4, 6)).export(folder / "models/bar.stl")
    assert "--units" in refused(*arguments)
    run(*arguments, "--units", "cm")
    info = load(tmp_path / "real/models/models_info.json")["1"]
    assert (info["name"], info["min_z"], info["size_z"], len(info["symmetries_discrete"])) == (
        "bar",
        0,
        120,
        3,
    )


def shrink(path):
    Image.open(path).resize((160, 120), Image.Resampling.NEAREST).save(path)


@pytest.mark.parametrize(
    ("spoil", "flags", "named"),
    [
        (lambda at: (at / "depth/view_01.png").unlink(), [], r"rgb.view_01\.png: it has no depth image"),
        (lambda at: (at / "rgb/view_02.png").unlink(), [], r"depth.view_02\.png: it has no photograph"),
        (lambda at: shrink(at / "rgb/view_01.png"), [], r"view_01\.png: it is 160x120, and camera\.json"),
        (lambda at: shrink(at / "depth/view_02.png"), [], r"view_02\.png: it is 160x120"),
        (
            lambda at: (at / "rgb/view_02.png").write_bytes(b"\x89PNG"),
            [],
            r"view_02\.png: the image is damaged",
        ),
        (lambda at: edit_depth(at, lambda mm: 20 * mm), [], r"view_00\.png.*not plausible"),
        (None, ["--depth-scale", 0.001], "not plausible"),
        (None, ["--depth-scale", 1000], "not plausible"),
        (None, ["--board", "5x5", "--square-mm", 50, "--dictionary", "7x7"], "no photograph shows the board"),
        (None, ["--square-mm", 50], "Give --board too"),
        (None, [*BOARD, "--camera-poses", "poses.json"], "--board.*--camera-poses"),
        (lambda at: (at / "depth").rename(at / "aligned_depth"), [], r"aligned_depth: .*Name it depth"),
        (lambda at: (at / "depth").rename(at / "z") and (at / "rgb").rename(at / "a"), [], r"z.view_00.*16"),
    ],
)
def test_bad_captures_are_refused_by_name_and_leave_nothing(own, tmp_path, spoil, flags, named):
    folder, arguments = own
    if spoil:
        spoil(folder / "captures")
    assert re.search(named, refused(*arguments, *flags))
    assert list(tmp_path.iterdir()) == [folder]


def test_an_estimate_in_opengls_axes_is_refused(exact, own):
    folder, arguments = own
    estimates = exact.estimates(folder / "rough.csv", {(0, 1): np.diag([1, -1, -1, 1]) @ exact.truth(0, 1)})
    assert "behind the camera" in refused(*arguments, "--poses", estimates)


def test_a_board_that_was_printed_at_another_size_is_refused(noisy, tmp_path):
    assert "1.11 times as far" in refused(
        "import", *noisy.arguments, *BOARD[:3], 45, "--out", tmp_path / "real"
    )


@pytest.mark.parametrize("seed", range(8))
def test_pnp_reprojects_clicks_at_least_as_well_as_opencv(seed):
    rng = np.random.default_rng(seed)
    points_m = rng.uniform(-0.05, 0.05, (4 + seed // 2, 3)) * (1, 1, seed % 2) + (2, 0, 0)
    seen = Rotation.random(random_state=seed).apply(points_m - (2, 0, 0)) + rng.uniform(
        (-0.2, -0.2, 0.2), 0.6
    )
    rays = seen / seen[:, 2:] + rng.normal(0, 1 / 600, seen.shape) * (1, 1, 0)
    _, turn, shift = cv2.solvePnP(points_m, rays[:, :2].copy(), np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
    ours = solve_pnp(points_m, rays).camera_from_model

    def misfit(turn, shift):
        return np.linalg.norm(
            cv2.projectPoints(points_m, turn, shift, np.eye(3), None)[0][:, 0] - rays[:, :2]
        )

    assert misfit(cv2.Rodrigues(ours[:3, :3])[0], ours[:3, 3]) <= misfit(turn, shift) * 1.001
    assert solve_pnp(points_m[:3], rays[:3]) is None
    assert solve_pnp(points_m * (1, 0, 0), rays) is None
