"""A rig with every lens model, rendered by real Blender and held against OpenCV through every format."""

import json
import pickle
import shutil
import tarfile

import cv2
import numpy as np
import pytest
import trimesh
from scipy.ndimage import binary_dilation, binary_erosion

import groundtrace
from support.commands import error_codes, findings, refused, run
from support.datasets import contents, copy
from support.lenses import LENSES, cast_rays, opencv_project, opencv_rays, pixel_grid
from support.raycast import image, load, posed
from support.rigs import LENS_SENSORS, RIG, ROS_FILE, SENSORS, generate

SCENE = "train_pbr/000000"

pytestmark = pytest.mark.blender


def optics(scene, sensor, image_id):
    """The last arguments of `opencv_project`, from the exported files."""
    entry = load(scene / f"scene_camera_{sensor}.json")[str(image_id)]
    return entry["cam_K"], entry.get("dist_coeffs", [0.0] * 5), entry.get("dist_model")


def model_of(root):
    return trimesh.load(root / "models/obj_000001.ply", process=False)


@pytest.mark.parametrize("sensor", LENS_SENSORS)
def test_masks_depth_and_colours_are_those_of_opencvs_rays(rig_run, sensor):
    scene = rig_run / "bop" / SCENE
    depth_mm = image(scene / f"depth_{sensor}/000000.png") * 0.1
    rows = load(scene / f"scene_gt_{sensor}.json")["0"]
    cup = model_of(rig_run / "bop")

    def cast(offset_px):
        rays = opencv_rays(pixel_grid(*depth_mm.shape[::-1]) + offset_px, *optics(scene, sensor, 0))
        depths_mm = [cast_rays(posed(cup, row["cam_R_m2c"], row["cam_t_m2c"]), rays) for row in rows]
        return rays, np.reshape(depths_mm, (-1, *depth_mm.shape))

    rays, alone_mm = cast(0)
    truth = np.isfinite(alone_mm)
    masks = np.array([image(path) > 0 for path in sorted(scene.glob(f"mask_{sensor}/000000_*"))])
    assert truth.sum() > 300 and (masks & truth).sum() / (masks | truth).sum() > 0.94
    # Each pixel is right for a ray within 0.3 px of its centre.
    nearby = [truth, *(np.isfinite(cast(np.array([x, y]))[1]) for x in (-0.3, 0.3) for y in (-0.3, 0.3))]
    assert np.any(masks == nearby, axis=0).all()

    cups = truth.any(axis=0)
    inside = binary_erosion(cups)
    assert np.median(np.abs(depth_mm - alone_mm.min(axis=0))[inside]) < 0.1

    # No pixel lies between a cup and the floor: each is on the floor's plane, or belongs to a cup.
    camera = load(scene / f"scene_camera_{sensor}.json")["0"]
    in_world = (rays * depth_mm.reshape(-1, 1) - camera["cam_t_w2c"]) @ np.reshape(
        camera["cam_R_w2c"], (3, 3)
    )
    assert np.abs(in_world[~masks.any(axis=0).ravel(), 2]).max() < 1.5  # half a pixel's width

    rgb = image(scene / f"rgb_{sensor}/000000.png").astype(int)
    is_green = rgb[..., 1] > rgb[..., 0]
    assert is_green[inside].mean() > 0.95 and not is_green[~binary_dilation(cups, np.ones((3, 3)))].any()
    assert rgb[[0, 0, -1, -1], [0, -1, 0, -1]].max(axis=1).min() > 50


@pytest.fixture(scope="module")
def keypoints(rig_run, tmp_path_factory):
    """COCO's pixels, as OpenCV counts them, and which are in view; by sensor and actor, in view 0."""
    out = tmp_path_factory.mktemp("coco")
    run("export", rig_run, "--format", "coco", "--keypoints", "box", "--val", 0, "--out", out)
    coco = load(out / "annotations/train.json")
    sensors = {entry["id"]: entry["sensor"] for entry in coco["images"] if entry["view"] == 0}
    found = {}
    for one in (one for one in coco["annotations"] if one["image_id"] in sensors):
        triples = np.reshape(one["keypoints"], (9, 3))
        found[sensors[one["image_id"]], one["actor"]] = triples[:, :2] - 0.5, triples[:, 2] > 0
    return found


def box_points_mm(rig_run, sensor, actor):
    """The corners and the centre of a cup's box, in the sensor's frame, from the BOP dataset."""
    scene = rig_run / "bop" / SCENE
    rows = load(scene / f"scene_gt_{sensor}.json")["0"]
    actors = [groundtrace.trace(rig_run, f"0/0:{sensor}", index).actor for index in range(len(rows))]
    row = rows[actors.index(actor)]
    bounds = model_of(rig_run / "bop").bounds
    points = np.vstack([np.stack(np.meshgrid(*bounds.T, indexing="ij"), -1).reshape(8, 3), bounds.mean(0)])
    return points @ np.reshape(row["cam_R_m2c"], (3, 3)).T + row["cam_t_m2c"]


def test_keypoints_are_opencvs_projections_of_the_mesh(rig_run, keypoints):
    assert {sensor for sensor, _ in keypoints} == set(SENSORS)
    for (sensor, actor), (pixels, in_view) in keypoints.items():
        points_mm = box_points_mm(rig_run, sensor, actor)
        expected = opencv_project(points_mm, *optics(rig_run / "bop" / SCENE, sensor, 0))
        assert np.abs(pixels - expected)[in_view].max(initial=0) < 0.01


@pytest.mark.parametrize("place", [1, 2])
def test_a_point_triangulated_from_two_sensors_lands_within_a_tenth_of_a_millimetre(
    rig_run, keypoints, place
):
    other = RIG[place]["name"]
    scene = rig_run / "bop" / SCENE
    other_from_main = np.linalg.inv(RIG[place]["first_from_sensor"])[:3] * (1, 1, 1, 1000)
    errors_mm = []
    for actor in (actor for sensor, actor in keypoints if sensor == "main" and (other, actor) in keypoints):
        pair = [keypoints[sensor, actor] for sensor in ("main", other)]
        rays = [
            opencv_rays(seen[0], *optics(scene, name, 0))
            for name, seen in zip(("main", other), pair, strict=True)
        ]
        point = cv2.triangulatePoints(np.eye(3, 4), other_from_main, *(ray[:, :2].T.copy() for ray in rays))
        apart_mm = (point[:3] / point[3]).T - box_points_mm(rig_run, "main", actor)
        errors_mm += np.linalg.norm(apart_mm, axis=1)[pair[0][1] & pair[1][1]].tolist()
    assert len(errors_mm) > 18 and max(errors_mm) < 0.1


def test_a_rig_raises_the_dumps_version_and_open_dataset_reads_each_sensor(rig_run):
    assert load(rig_run / "dump/capture.json")["format_version"] == 2
    dataset = pickle.loads(pickle.dumps(groundtrace.open_dataset(rig_run)))
    assert [(one.image_id, one.sensor) for one in dataset] == [(i, name) for i in (0, 1) for name in SENSORS]
    assert [one.size for one in dataset[:2]] == [(160, 120), (160, 90)]
    for shot in groundtrace.open_dataset(rig_run, selection=groundtrace.Selection(sensors=["fish"])):
        cup = max(shot.instances, key=lambda instance: instance.mask_visib.count)
        pixels = np.argwhere(np.asarray(cup.mask_visib))
        points = trimesh.transform_points(shot.object_coordinates_m[*pixels.T], cup.camera_from_model)
        projected = opencv_project(points, shot.camera.K, LENSES["equidistant"], "equidistant")
        assert np.abs(projected - pixels[:, ::-1]).max() < 0.01


def test_check_passes_the_run_and_notices_a_lens_that_was_lost(rig_run, tmp_path):
    assert not findings(rig_run, "--deep", "--workers", 1, severity="warning")
    assert json.loads(run("check", rig_run / "dump", "--sensors", "fish", "--json").out)["images"] == 2
    bop = copy(rig_run / "bop", tmp_path / "bop")
    path = bop / SCENE / "scene_camera_aside.json"
    path.write_text(json.dumps({key: entry | {"dist_coeffs": []} for key, entry in load(path).items()}))
    assert error_codes(bop, "--deep", "--sensors", "aside")


def test_the_challenge_export_has_a_target_for_each_view_and_channels_for_each_sensor(rig_run, tmp_path):
    source = copy(rig_run / "bop", tmp_path / "source")
    (source / "train_pbr").rename(source / "test")
    run("export", source, "--format", "bop-challenge", "--out", tmp_path / "again")
    listed = load(tmp_path / "again/test_targets_multiview_bop25.json")
    assert [sorted(target["im_id"]) for target in listed] == [
        [[s, i] for s in sorted(SENSORS)] for i in (0, 1)
    ]

    out = tmp_path / "out"
    run(
        "export",
        rig_run,
        "--format",
        "bop-challenge",
        "--channels",
        "xyz,normals",
        "--keep-lens",
        "--out",
        out,
    )
    assert load(out / "camera.json") == load(out / "camera_main.json") != load(out / "camera_aside.json")
    crop = pickle.loads((out / "train_pbr/xyz_crop_fish/000000/000000_000000-xyz.pkl").read_bytes())
    row = load(out / SCENE / "scene_gt_fish.json")["0"][0]
    pixels = np.argwhere(crop["xyz_crop"].any(axis=2))
    points_mm = 1000 * crop["xyz_crop"][*pixels.T] @ np.reshape(row["cam_R_m2c"], (3, 3)).T + row["cam_t_m2c"]
    projected = opencv_project(points_mm, *optics(out / SCENE, "fish", 0))
    assert np.abs(projected - pixels[:, ::-1] - crop["xyxy"][:2]).max() < 0.01
    assert not error_codes(out)


def test_an_export_of_some_sensors_describes_only_their_cameras(rig_run, tmp_path):
    out = tmp_path / "out"
    run("export", rig_run, "--format", "bop", "--sensors", "fish", "--out", out)
    assert sorted(path.name for path in out.glob("camera*")) == ["camera.json", "camera_fish.json"]
    assert load(out / "camera.json") == load(rig_run / "bop/camera_fish.json")


def test_webdataset_yolo_pack_trace_and_report_take_a_rig(rig_run, keypoints, tmp_path):
    for name, *flags in (["bop-webdataset", "--keep-lens"], ["yolo-pose", "--val", 0], ["pack"]):
        run("export", rig_run, "--format", name, "--out", tmp_path / name, *flags)
        assert not error_codes(tmp_path / name)
    with tarfile.open(tmp_path / "bop-webdataset/train_pbr/fish/shard-000000.tar") as shard:
        assert json.load(shard.extractfile("000000_000001.camera.json"))["dist_model"] == "equidistant"
    assert groundtrace.trace(tmp_path / "bop-webdataset", "0/1:fish", 0).frame == "plugin_000006"
    assert "0/1:main" in refused("trace", rig_run, "--image", "0/1", "--index", 0)

    row = np.loadtxt(tmp_path / "yolo-pose/labels/train/plugin_000002.txt")[0, 5:].reshape(9, 3)
    pixels, in_view = keypoints["fish", groundtrace.trace(tmp_path / "yolo-pose", "plugin_000002", 0).actor]
    assert np.abs(row[:, :2] * (160, 90) - 0.5 - pixels)[in_view].max() < 0.01

    assert [one.sensor for one in groundtrace.open_dataset(tmp_path / "pack")] == 2 * SENSORS
    run("report", rig_run, "--out", tmp_path / "report.html")
    assert "clip" in refused("export", rig_run, "--format", "tracks", "--out", tmp_path / "tracks")


def test_a_lost_frame_is_rendered_again_as_it_was_and_another_calibration_is_another_run(rig_run, tmp_path):
    folder = copy(rig_run.parent, tmp_path / "copy")
    shutil.rmtree(folder / "run/dump/frames/plugin_000006")
    generate(folder, {"rig": RIG})
    frames = [contents(root / "dump/frames", skip=[".json"]) for root in (rig_run, folder / "run")]
    assert frames[0] == frames[1]
    (folder / "color_ros.yaml").write_text(ROS_FILE.replace("-0.21", "-0.2"))
    error = refused("generate", folder / "recipe.yaml", "--out", folder / "run", "--resolution", "160x120")
    assert "lens.coefficients[0] was -0.21" in error


def test_a_single_camera_with_a_lens_and_a_response_keeps_bops_plain_names(tmp_path):
    generate(tmp_path, {"file": "color_ros.yaml", "response": {"brightness": 0.4}})
    assert load(tmp_path / "run/dump/capture.json")["format_version"] == 2
    for entry in (
        load(tmp_path / "run/bop/camera.json"),
        load(tmp_path / f"run/bop/{SCENE}/scene_camera.json")["0"],
    ):
        assert entry["dist_coeffs"] == [-0.21, 0.09, 0.0007, -0.0004, 0.0]
    shot = groundtrace.open_dataset(tmp_path / "run")[0]
    cups = np.any([np.asarray(one.mask_visib) for one in shot.instances], axis=0)
    assert (shot.rgb[..., 1] > shot.rgb[..., 0])[binary_erosion(cups)].mean() > 0.95
    assert not error_codes(tmp_path / "run")
