"""Each export, judged by what its consumer takes for granted and never checks."""

import json
import pickle
import tarfile

import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.ndimage import gaussian_filter, label
from scipy.spatial.transform import Rotation

import groundtrace
from groundtrace.core.camera import Camera
from groundtrace.core.lens import parse_lens
from groundtrace.core.mask import Mask
from groundtrace.formats.undistort import undistorted_camera
from groundtrace.formats.yolo import polygon
from support.commands import error_codes, findings, refused, run
from support.consumers import filled_by_ultralytics, needs_toolkit, toolkit_recalls
from support.datasets import HEIGHT, SHAPES, WIDTH, K, at, contents, copy, editing, save, write_scene
from support.dumps import write_run
from support.paths import DATA
from support.raycast import cast, image, load, mask, posed

DUMP = DATA / "dump_v1"


def export(source, format_name, out, *flags):
    run("export", source, "--format", format_name, "--out", out, "--workers", 1, *flags)
    return out


def gdrnpp_targets(dataset):
    """`xyz / extent + 0.5` at every pixel of every crop."""
    info = load(dataset / "models/models_info.json")
    targets = []
    for path in dataset.glob("*/xyz_crop/*/*.pkl"):
        image_id, index = map(int, path.name.removesuffix("-xyz.pkl").split("_"))
        rows = load(path.parents[2] / path.parent.name / "scene_gt.json")[str(image_id)]
        extent_m = [info[str(rows[index]["obj_id"])][f"size_{axis}"] / 1000 for axis in "xyz"]
        xyz = pickle.loads(path.read_bytes())["xyz_crop"]
        targets.append(xyz[xyz.any(axis=2)] / extent_m + 0.5)
    return np.concatenate(targets)


@pytest.mark.parametrize("offset_mm", [(35, 25, 15), (0, 0, 0.05), (900, -1500, 0)])
def test_a_model_is_centred_wherever_its_origin_is_and_its_surface_stays_in_place(tmp_path, offset_mm):
    shape = SHAPES[1].copy().apply_translation(offset_mm)
    rotations = Rotation.random(3, random_state=1).as_matrix()
    rows = [at(*((0, 0, 400) - rotation @ offset_mm), 1, rotation) for rotation in rotations]
    write_scene(tmp_path / "bop", [[row] for row in rows], shapes={1: shape})
    out = export(tmp_path / "bop", "bop-challenge", tmp_path / "out", "--channels", "xyz")

    targets = gdrnpp_targets(out)
    assert targets.min() > -1e-6 and targets.max() < 1 + 1e-6 and np.ptp(targets, axis=0).min() > 0.9
    for folder in ("models", "models_eval"):
        assert trimesh.load(out / folder / "obj_000001.ply").bounds == pytest.approx(
            SHAPES[1].bounds, abs=1e-3
        )
    for (centred,) in load(out / "train_pbr/000000/scene_gt.json").values():
        assert centred["cam_t_m2c"] == pytest.approx([0, 0, 400], abs=1e-3)


@needs_toolkit
@pytest.mark.blender
def test_cad_files_give_a_dataset_in_which_poses_turned_about_an_axis_of_symmetry_score_one(tmp_path):
    small = ["--scenes", 2, "--frames", 1, "--resolution", "160x120"]
    models = tmp_path / "cad"
    models.mkdir()
    for name in ("bracket.stl", "cup.stl", "washer.stl"):
        (models / name).write_bytes((DATA / "cad" / name).read_bytes())
    run("generate", "--models", models, "--units", "mm", "--out", tmp_path / "run", *small)
    out = export(tmp_path / "run", "bop-challenge", tmp_path / "out", "--test", 0.5, "--channels", "xyz")
    ids = {entry["name"]: int(key) for key, entry in load(out / "models/models_info.json").items()}
    assert {target["obj_id"] for target in load(out / "test_targets_bop19.json")} == set(ids.values())

    turn = Rotation.from_euler("z", 77, degrees=True).as_matrix()
    methods = {"turned": {ids["cup"]: turn, ids["washer"]: turn}, "wrong": {ids["bracket"]: turn}}
    for error, strictest in (("mssd", 0.05), ("mspd", 5)):
        recalls = toolkit_recalls(out, tmp_path, methods, error, strictest)
        assert recalls["turned"] == 1.0 > recalls["wrong"]
    targets = gdrnpp_targets(out)
    assert targets.min() > -1e-5 and targets.max() < 1 + 1e-5


def pinhole_depths(dataset, sensor, image_id):
    """(N, H, W) in millimetres: each exported model alone, cast with `cam_K` and nothing else."""
    scene = dataset / "train_pbr/000000"
    cam_K = np.reshape(load(scene / f"scene_camera_{sensor}.json")[str(image_id)]["cam_K"], (3, 3))
    height, width = image(scene / f"depth_{sensor}/{image_id:06d}.png").shape
    depths = []
    for row in load(scene / f"scene_gt_{sensor}.json")[str(image_id)]:
        model = trimesh.load(dataset / f"models/obj_{row['obj_id']:06d}.ply", process=False)
        depths.append(cast(posed(model, row["cam_R_m2c"], row["cam_t_m2c"]), cam_K, width, height))
    return np.array(depths)


@pytest.mark.parametrize("source", [".", "bop"])
def test_a_lens_is_taken_out_so_that_cam_k_alone_explains_masks_depth_and_colors(rig_run, tmp_path, source):
    out = export(rig_run / source, "bop-challenge", tmp_path / "out")
    scene = out / "train_pbr/000000"
    assert not any(b"dist_" in content for name, content in contents(out).items() if "camera" in name)
    for sensor in ("main", "aside", "fish"):
        depths = pinhole_depths(out, sensor, 1)
        is_cup = np.isfinite(depths).any(axis=0)
        visible = np.array([mask(scene, f"mask_visib_{sensor}", 1, k) for k in range(len(depths))])
        full = np.array([mask(scene, f"mask_{sensor}", 1, k) for k in range(len(depths))])
        assert (full != np.isfinite(depths)).sum() < 0.005 * is_cup.sum()
        assert (visible.any(axis=0) != is_cup).sum() < 0.005 * is_cup.sum()

        error_mm = np.abs(image(scene / f"depth_{sensor}/000001.png") * 0.1 - depths.min(axis=0))[is_cup]
        if source == ".":
            assert np.quantile(error_mm, 0.99) < 0.2
        else:  # a depth that may be a sensor's is moved, and never interpolated. A pixel is 3 to 5 mm wide.
            assert np.median(error_mm) < 2
        rgb = image(scene / f"rgb_{sensor}/000001.jpg").astype(int)
        is_green = rgb[..., 1] > rgb[..., 0]
        assert (is_green != is_cup).sum() < 0.1 * is_cup.sum()
        assert np.abs(np.argwhere(is_green).mean(axis=0) - np.argwhere(is_cup).mean(axis=0)).max() < 0.4
    assert not error_codes(out, "--deep")


def test_keep_lens_leaves_the_masks_and_the_coefficients(rig_run, tmp_path):
    scene = export(rig_run, "bop-challenge", tmp_path / "out", "--keep-lens") / "train_pbr/000000"
    original = rig_run / "bop/train_pbr/000000"
    assert load(scene / "scene_camera_fish.json") == load(original / "scene_camera_fish.json")
    assert contents(scene / "mask_fish") == contents(original / "mask_fish")
    assert "no such option" in refused(
        "export", rig_run, "--format", "coco", "--keep-lens", "--out", tmp_path / "coco"
    )


def test_shards_are_undistorted_too(rig_run, tmp_path):
    out = export(rig_run, "bop-webdataset", tmp_path / "out")
    with tarfile.open(out / "train_pbr/fish/shard-000000.tar") as shard:
        camera = json.load(shard.extractfile("000000_000001.camera.json"))
    assert "dist_coeffs" not in camera | load(out / "camera_fish.json")


def test_an_undistorted_image_has_no_empty_pixel_and_is_zoomed_no_more_than_that_takes():
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[-0.5:60:2, -0.5:80:2]
    zoomed = 0
    for _ in range(30):
        coefficients = rng.uniform(-1, 1, 5) * (0.2, 0.03, 0.003, 0.003, 0)
        cx, cy = rng.uniform((37, 27), (43, 33))
        camera = Camera(110, 108, cx, cy, 80, 60, lens=parse_lens(coefficients.tolist(), None))
        pinhole = undistorted_camera(camera)
        rays = np.dstack([columns, rows, np.ones_like(rows)]).reshape(-1, 3) @ np.linalg.inv(pinhole.K).T
        sources = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), camera.K, coefficients)[0][:, 0]
        margin_px = np.minimum(sources + 0.5, (79.5, 59.5) - sources).min()
        assert margin_px > -0.05
        if pinhole.fx != camera.fx:
            assert margin_px < 0.05
            zoomed += 1
    assert 5 < zoomed < 25


@pytest.fixture(scope="module")
def with_real_test(tmp_path_factory):
    """Its test split has scene 2 with the images 3 and 8, of which the published list asks for a part."""
    root = tmp_path_factory.mktemp("real")
    write_scene(root, [[at(0, 0, 500, 1), at(90, 0, 500, 2), at(-90, 0, 500, 5)]])
    scene = write_scene(root, [[at(-60, 9 * k, 450, 1), at(60, 0, 480, 2)] for k in range(2)], "test/000002")
    for path in list(scene.glob("*/*.png")):
        path.rename(path.with_name(f"{(3, 8)[int(path.name[:6])]:06d}{path.name[6:]}"))
    (scene / "scene_gt_coco.json").unlink()
    for path in scene.glob("*.json"):
        save(path, dict(zip((3, 8), load(path).values(), strict=True)))
    save(root / "test_targets_bop19.json", [{"scene_id": 2, "im_id": 8, "obj_id": 2, "inst_count": 1}])
    return root


def test_a_real_test_split_keeps_its_name_ids_pixels_and_targets(with_real_test, tmp_path):
    out = tmp_path / "out"
    summary = groundtrace.export_dataset(with_real_test, "bop-challenge", out, workers=1)
    assert summary.splits == {"train_pbr": 1, "test": 1}
    scene, original = out / "test/000002", with_real_test / "test/000002"
    assert contents(scene / "rgb") == contents(original / "rgb")
    assert np.array_equal(image(scene / "depth/000008.png"), image(original / "depth/000008.png"))
    assert load(scene / "scene_gt_info.json") == load(original / "scene_gt_info.json")
    assert load(out / "test_targets_bop19.json") == load(with_real_test / "test_targets_bop19.json")
    assert load(out / "test_targets_bop24.json") == [{"scene_id": 2, "im_id": 8}]
    assert "2 'obj_000002'" in (out / "dataset_info.md").read_text()
    assert not error_codes(out, "--deep")


def test_a_real_split_without_a_list_is_all_targets_and_keeps_its_jpegs(with_real_test, tmp_path):
    root = copy(with_real_test, tmp_path / "source")
    (root / "test_targets_bop19.json").unlink()
    (root / "test").rename(root / "test_kinect")
    for path in root.glob("test_kinect/*/rgb/*.png"):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    out = export(root, "bop-challenge", tmp_path / "out")
    assert contents(out / "test_kinect/000002/rgb") == contents(root / "test_kinect/000002/rgb")
    targets = load(out / "test_targets_bop19.json")
    assert [(one["im_id"], one["obj_id"]) for one in targets] == [(3, 1), (3, 2), (8, 1), (8, 2)]


def test_a_published_list_follows_the_ids_of_joined_datasets(with_real_test, tmp_path):
    write_scene(tmp_path / "first", [[at(0, 20, 550, 7)]], shapes={7: SHAPES[2]})
    groundtrace.export_dataset([tmp_path / "first", with_real_test], "bop-challenge", tmp_path / "out")
    assert [one["obj_id"] for one in load(tmp_path / "out/test_targets_bop19.json")] == [7]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "bop-challenge"])
def test_a_photograph_that_exif_turns_is_stored_upright(tmp_path, format_name):
    original = write_scene(tmp_path / "bop", [[at(0, 0, 500)]]) / "rgb/000000.png"
    exif = Image.Exif()
    exif[0x0112] = 6  # it is shown a quarter turn clockwise
    Image.open(original).rotate(90, expand=True).save(original.with_suffix(".jpg"), exif=exif, quality=98)
    upright = image(original)
    original.unlink()
    out = export(tmp_path / "bop", format_name, tmp_path / "out", "--val", 0)
    (exported,) = [*out.glob("images/**/*.*"), *out.glob("*/*/rgb/*")]
    assert np.abs(image(exported).astype(int) - upright).mean() < 2


@needs_toolkit
def test_the_toolkit_scores_a_real_split_under_its_own_ids(with_real_test, tmp_path):
    out = export(with_real_test, "bop-challenge", tmp_path / "out")
    assert toolkit_recalls(out, tmp_path, {"truth": {}}, "mssd", 0.05, split="test") == {"truth": 1.0}


def samples_of(shard):
    samples = {}
    with tarfile.open(shard) as tar:
        for member in tar:
            key, _, suffix = member.name.partition(".")
            samples.setdefault(key, {"__key__": key, "__url__": ""})[suffix] = tar.extractfile(member).read()
    return list(samples.values())


def test_a_shard_has_the_keys_of_the_toolkit_s_own_shards(tmp_path):
    sample = samples_of(export(DUMP, "bop-webdataset", tmp_path / "out") / "train_pbr/shard-000000.tar")[0]
    records = {f"{name}.json" for name in ("camera", "gt", "gt_info", "mask", "mask_visib")}
    assert sample.keys() == {"__key__", "__url__", "rgb.jpg", "depth.png", *records}
    assert sample["rgb.jpg"].startswith(b"\xff\xd8")


def test_a_shard_has_no_image_without_masks_as_the_toolkit_cannot_stack_none(tmp_path):
    source = write_run(tmp_path / "run", [(0, ["box"]), (1, []), (2, ["cone"]), (3, ["cone", "box"])])
    out = tmp_path / "out"
    shard = out / "train_pbr/shard-000000.tar"
    written_at = set()
    for _ in range(2):
        summary = groundtrace.export_dataset(source, "bop-webdataset", out, options={"classes": ["box"]})
        written_at.add((out / "groundtrace_logs/export/train_pbr/shard-000000.json").stat().st_mtime_ns)
    assert len(written_at) == 1
    keys = ["000000_000000", "000003_000000"]
    assert [sample["__key__"] for sample in samples_of(shard)] == keys
    assert list(load(out / "train_pbr/key_to_shard.json")) == keys
    assert summary.images == 2
    assert "no instance" in " ".join(summary.notes)
    assert not error_codes(out, "--strict")

    negatives = write_run(tmp_path / "negatives", [(0, [])])
    assert "no image" in refused(
        "export", negatives, "--format", "bop-webdataset", "--out", tmp_path / "none"
    )


@needs_toolkit
def test_the_toolkit_decodes_a_shard_with_its_defaults(tmp_path):
    from bop_toolkit_lib.dataset.bop_webdataset import decode_sample

    shard = export(DUMP, "bop-webdataset", tmp_path / "out") / "train_pbr/shard-000000.tar"
    for sample, source in zip(samples_of(shard), groundtrace.open_dataset(DUMP), strict=True):
        decoded = decode_sample(sample, True, True, False, True, True, True, True, True)
        assert np.abs(decoded["im_rgb"].astype(int) - source.rgb).mean() < 5
        assert np.abs(decoded["im_depth"] - 1000 * source.depth_m).max() < 0.06
        counts = [row["px_count_visib"] for row in decoded["gt_info"]]
        assert decoded["mask_visib"].sum(axis=(1, 2)).tolist() == counts


@pytest.mark.parametrize("has_depth", [True, False])
@pytest.mark.parametrize("kind", ["box", "farthest"])
def test_a_keypoint_is_flagged_visible_only_if_a_ray_reaches_it(tmp_path, kind, has_depth):
    rng = np.random.default_rng(2)
    images = []
    for _ in range(4):
        near, far = Rotation.random(2, random_state=rng).as_matrix()
        images.append([at(-20, 5, 300, 1, near), at(25, -10, 420, 1, far)])
    scene = write_scene(tmp_path / "bop", images, shapes={1: SHAPES[1]})
    for path in [] if has_depth else [*(scene / "depth").iterdir(), scene / "depth"]:
        path.rmdir() if path.is_dir() else path.unlink()
    flags = ["--keypoints", kind, "--val", 0]
    annotations = load(export(tmp_path / "bop", "coco", tmp_path / "coco", *flags) / "annotations/train.json")
    models = groundtrace.open_dataset(tmp_path / "bop").models
    outer_mm = SHAPES[1].vertices if kind == "box" else models[1].farthest_points_m(8) * 1000
    tally = {1: 0, 2: 0}
    for annotation in annotations["annotations"]:
        rows = images[annotation["image_id"]]
        triangles = np.concatenate([posed(SHAPES[1], row["cam_R_m2c"], row["cam_t_m2c"]) for row in rows])
        row = rows[annotation["gt_id"]]
        points_mm = (
            np.vstack([outer_mm, (0, 0, 0)]) @ np.reshape(row["cam_R_m2c"], (3, 3)).T + row["cam_t_m2c"]
        )
        for point, (x, y, visibility) in zip(
            points_mm, np.reshape(annotation["keypoints"], (9, 3)), strict=True
        ):
            assert (x - 0.5, y - 0.5) == pytest.approx((K @ point)[:2] / point[2], abs=1e-2)
            around = cast(triangles, K, 3, 3, origin=(x - 1.5, y - 1.5))
            if around[1, 1] > point[2] - 0.1:
                assert visibility == 2
                tally[2] += 1
            elif around.max() < point[2] - 5:  # within a pixel of an edge, either flag is right
                assert visibility == 1
                tally[1] += 1
    assert min(tally.values()) > 12

    labels = sorted(export(tmp_path / "bop", "yolo-pose", tmp_path / "yolo", *flags).glob("labels/train/*"))
    in_yolo = np.concatenate([np.loadtxt(path, ndmin=2)[:, 7::3] for path in labels])
    assert in_yolo.tolist() == [one["keypoints"][2::3] for one in annotations["annotations"]]


def test_a_rendered_image_s_keypoints_are_flagged_by_its_depth(tmp_path):
    out = export(DUMP, "coco", tmp_path / "out", "--keypoints", "farthest", "--val", 0)
    flags = np.array([one["keypoints"][2::3] for one in load(out / "annotations/train.json")["annotations"]])
    assert 0.15 < np.mean(flags[:, :8] == 1) < 0.7


def test_ultralytics_fills_a_polygon_to_its_mask_and_takes_the_mask_s_box_from_it():
    rng = np.random.default_rng(0)
    shifted_area = area = 0
    for _ in range(40):
        pieces, count = label(gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), 3) > -0.01, np.ones((3, 3)))
        for piece in {np.bincount(pieces.ravel())[1:].argmax() + 1, count}:  # a large one with holes, and any
            pixels = pieces == piece
            points = polygon(Mask.of(pixels))
            shares = (points / (WIDTH, HEIGHT)).round(7)
            assert len(points) >= 3
            assert np.array_equal(filled_by_ultralytics(shares, WIDTH, HEIGHT), pixels)
            x, y, width, height = cv2.boundingRect(pixels.astype(np.uint8))
            assert [*points.min(axis=0), *points.max(axis=0)] == pytest.approx(
                [x, y, x + width, y + height], abs=0.02
            )
            shifted_area += filled_by_ultralytics(shares, WIDTH, HEIGHT, rng.uniform(-0.5, 0.5, 2)).sum()
            area += pixels.sum()
    assert shifted_area == pytest.approx(area, rel=0.002)  # as under augmentation


@pytest.mark.parametrize("format_name", ["coco", "yolo", "bop-challenge"])
def test_a_class_that_no_image_shows_is_named_by_export_and_by_check(tmp_path, format_name):
    write_scene(tmp_path / "bop", [[at(0, 0, 500, 1), at(90, 0, 500, 2)]])
    with editing(tmp_path / "bop/models/models_info.json") as info:
        info["5"]["name"] = "washer"
    for _ in ("anew", "continued"):
        ran = run("export", tmp_path / "bop", "--format", format_name, "--val", 0, "--out", tmp_path / "out")
        assert "No image shows washer." in ran.out + ran.err
    for folder, severity in (("bop", "info"), ("out", "warning")):
        (found,) = (one for one in findings(tmp_path / folder) if one["code"] == "unseen-class")
        assert (found["severity"], found["message"]) == (severity, "no image shows the class washer")

    ran = run(
        "export",
        tmp_path / "bop",
        "--format",
        format_name,
        "--val",
        0,
        "--classes",
        1,
        "--out",
        tmp_path / "one",
    )
    assert "No image shows" not in ran.out + ran.err


@pytest.mark.blender
def test_a_run_of_negatives_exports_in_every_format_that_holds_negatives(tmp_path):
    cup = {"name": "cup", "models": str(DATA / "cad/cup.stl"), "units": "mm", "count": 0}
    save(tmp_path / "negatives.yaml", {"extends": "tabletop", "classes": [cup]})
    small = ["--scenes", 2, "--frames", 1, "--resolution", "32x24", "--samples", 1]
    run("generate", tmp_path / "negatives.yaml", "--out", tmp_path / "run", *small)
    assert [one["code"] for one in findings(tmp_path / "run", severity="warning")] == ["unseen-class"]
    for name in (
        "bop",
        "bop-challenge",
        "coco",
        "yolo",
        "yolo-seg",
        "yolo-obb",
        "yolo-pose",
        "pack",
    ):
        summary = groundtrace.export_dataset(tmp_path / "run", name, tmp_path / name, workers=1)
        assert summary.images == 2
        assert "No image shows cup" in summary.notes
        assert not error_codes(tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.glob("yolo/labels/*/*.txt")] == [b"", b""]
