"""`score`, against bop_toolkit's answers and against cases whose answer is known."""

import json
import re
import shlex

import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

import groundtrace
from groundtrace.core.camera import Camera
from groundtrace.core.lens import parse_lens
from groundtrace.core.mesh import Mesh
from groundtrace.models.symmetries import Symmetries
from groundtrace.tools.score import pose_errors
from groundtrace.tools.score.coco_yolo_folders import labelled_splits
from groundtrace.tools.score.ground_truth import Wanted, blank_instances
from groundtrace.tools.score.recall_breakdown import Breakdown
from support.commands import refused, run
from support.datasets import at, copy, editing, random_poses, save, write_scene
from support.paths import DATA
from support.raycast import load
from support.scoring import (
    SCENE,
    SYMMETRIES,
    TOOLKIT,
    tabletop_as_test_set,
    toolkit_add,
    toolkit_recalls,
    true_poses,
    write_csv,
)

SCORES = DATA / "scores"
HOSTILE_NAME = "<script>document.title='ran'</script>"


@pytest.fixture(scope="module")
def tabletop(tmp_path_factory):
    return tabletop_as_test_set(tmp_path_factory.mktemp("score") / "tabletop")


def scored(predictions, dataset, *flags):
    return json.loads(run("score", predictions, dataset, "--json", *flags).out)


def saved(path, content):
    save(path, content)
    return path


def true_detections(root, keep=lambda row: True):
    """In BOP's JSON, from the scene's own COCO file."""
    rows = load(root / SCENE / "scene_gt_info.json")
    seen = [row for image in rows.values() for row in image if row["px_count_visib"]]
    annotations = load(root / SCENE / "scene_gt_coco.json")["annotations"]
    return [
        {"scene_id": 0, "score": 0.9} | {key: one[key] for key in ("image_id", "category_id", "bbox")}
        for one, row in zip(annotations, seen, strict=True)
        if keep(row)
    ]


def test_the_figures_are_bop_toolkits(tabletop):
    poses = scored(SCORES / "estimates.csv", tabletop)
    detections = scored(SCORES / "detections.json", tabletop)
    for name, expected in load(SCORES / "bop_toolkit.json").items():
        figures, others = (detections, poses) if name.startswith("ap") else (poses, detections)
        assert figures[name] == pytest.approx(expected, abs=1e-6) and 0.2 < expected < 0.8
        assert others[name] is None


@pytest.mark.skipif(TOOLKIT is None, reason="bop_toolkit_lib is not on PYTHONPATH")
def test_the_stored_answers_are_the_real_toolkits(tabletop, tmp_path):
    pytest.importorskip("vispy")
    results = tmp_path / "mine_lm-test-pbr.csv"
    results.write_bytes((SCORES / "estimates.csv").read_bytes())
    answers = toolkit_recalls(tabletop, results) | toolkit_add(tabletop, results)
    assert answers == pytest.approx(
        {name: load(SCORES / "bop_toolkit.json")[name] for name in answers}, abs=1e-3
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_shortcuts_give_the_errors_of_the_definitions(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 0.03, (300, 3))
    mesh = Mesh(points, trimesh.convex.convex_hull(points).faces)
    declared = Symmetries.from_bop([{}, *SYMMETRIES.values()][seed % 4], "", "")
    model = pose_errors.ScoredModel(mesh, 0.2, declared.in_frame(np.diag([1e-3] * 3 + [1])), points)
    lens = parse_lens([-0.2, 0.05, 0, 0, 0]) if seed % 2 else None
    camera = Camera(600, 600, 320, 240, 640, 480, lens=lens)
    poses = np.tile(np.eye(4), (6, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, 0.3, (6, 3))).as_matrix()
    poses[:, :3, 3] = rng.normal((0, 0, 0.8), 0.02, (6, 3))

    def posed(pose):
        return points @ pose[..., :3, :3].swapaxes(-1, -2) + pose[..., None, :3, 3]

    for project, limit, errors in (
        (np.asarray, 0.1, pose_errors.mssd_m(model, poses[:3], poses[3:], 0.1)),
        (camera.project, 60, pose_errors.mspd_px(model, poses[:3], poses[3:], 60, camera)),
    ):
        for (row, column), error in np.ndenumerate(errors):
            offsets = project(posed(poses[3 + column] @ model.motions)) - project(posed(poses[row]))
            expected = np.linalg.norm(offsets, axis=2).max(axis=1).min()
            assert min(error, limit) == pytest.approx(min(expected, limit))


def test_each_kind_of_pose_error_is_told_apart(tmp_path):
    places = [(x, y, 700) for y in (-130, 130) for x in (-220, -75, 75, 220)]
    write_scene(tmp_path / "data", [[at(*place, 2) for place in places]], "test/000000")
    truth = [np.array(place, dtype=float) for place in places]

    def turned(angle_deg):
        return Rotation.from_euler("x", angle_deg, degrees=True).as_matrix()

    estimates = [
        (2, turned(0), truth[0]),
        (2, turned(0), truth[0] + 1),
        (2, turned(170), truth[1]),
        (2, turned(0), truth[2] * 1.1),
        (2, turned(40), truth[3]),
        (1, turned(0), truth[4]),
        (2, turned(0), np.array([0, 0, 1500.0])),
        (2, turned(0), truth[5]),
        (2, turned(0), truth[6]),
    ]
    write_csv(
        tmp_path / "poses.csv",
        [(0, 0, obj_id, 1 - k / 100, R, t) for k, (obj_id, R, t) in enumerate(estimates)],
    )
    errors = scored(tmp_path / "poses.csv", tmp_path / "data")["errors"]
    assert errors == dict.fromkeys(
        ["duplicate", "flipped", "shifted", "loose", "wrong class", "background", "missed"], 1
    )


def test_without_depth_vsd_is_absent_and_a_list_of_targets_is_followed(tabletop, tmp_path):
    root = copy(tabletop, tmp_path / "data")
    for file in root.glob("*/*/depth/*"):
        file.unlink()
    with editing(root / "test_targets_bop19.json") as targets:
        targets[:] = [one for one in targets if one["im_id"] < 2 and one["obj_id"] == 2]
        expected = sum(one["inst_count"] for one in targets)
    figures = scored(SCORES / "estimates.csv", root)
    assert (figures["ar"], figures["ar_vsd"], figures["images"], figures["instances"]) == (
        None,
        None,
        2,
        expected,
    )
    assert figures["ar_mssd"] > 0 and "VSD is absent" in figures["notes"][0]


def visible_poses(dataset, sensor=""):
    return [
        (
            int(image.scene),
            image.image_id,
            one.obj_id,
            one.visib_fract,
            one.camera_from_model[:3, :3],
            1000 * one.camera_from_model[:3, 3],
        )
        for image in dataset
        for one in image.without_distractors().instances
        if image.sensor == sensor
    ]


def test_the_true_poses_of_a_dump_score_one(tmp_path):
    write_csv(tmp_path / "poses.csv", visible_poses(groundtrace.open_dataset(DATA / "dump_v1")))
    result = groundtrace.score(tmp_path / "poses.csv", DATA / "dump_v1")
    assert (result.ar, result.add_s, result.errors) == (1, 1, {})


def test_each_sensor_of_a_rig_is_scored_through_its_lens(rig_run, tmp_path):
    dataset = groundtrace.open_dataset(rig_run)
    write_csv(tmp_path / "first.csv", visible_poses(dataset, dataset[0].sensor))
    assert scored(tmp_path / "first.csv", rig_run)["ar"] == 1
    write_csv(tmp_path / "fish.csv", visible_poses(dataset, "fish"))
    assert scored(tmp_path / "fish.csv", rig_run, "--sensors", "fish")["ar"] == 1
    assert "--sensors" in refused("score", tmp_path / "fish.csv", rig_run)


FLIP = np.diag([1, -1, -1])
POSE_MISTAKES = {
    "in metres": lambda s, i, o, c, R, t: (s, i, o, c, R, t / 1000),
    "in millimetres": lambda s, i, o, c, R, t: (s, i, o, c, R, t / 10),
    "by columns": lambda s, i, o, c, R, t: (s, i, o, c, R.T, t),
    "OpenGL": lambda s, i, o, c, R, t: (s, i, o, c, FLIP @ R, FLIP @ t),
    "from the camera to the model": lambda s, i, o, c, R, t: (s, i, o, c, R.T, -R.T @ t),
    "no rotations": lambda s, i, o, c, R, t: (s, i, o, c, R * 1000, t),
    "one lower": lambda s, i, o, c, R, t: (s, max(i - 1, 0), o, c, R, t),
    "scene 1, image 0": lambda s, i, o, c, R, t: (1, i, o, c, R, t),
    "the class 0": lambda s, i, o, c, R, t: (s, i, o - 1, c, R, t),
    "numbered otherwise": lambda s, i, o, c, R, t: (s, i, {1: 2, 2: 5, 5: 6, 6: 9, 9: 12, 12: 1}[o], c, R, t),
    "NaN": lambda s, i, o, c, R, t: (s, i, o, c, R, t * np.nan),
}


@pytest.mark.parametrize("cause", POSE_MISTAKES)
def test_poses_that_are_plainly_off_are_refused_with_the_cause(tabletop, tmp_path, cause):
    write_csv(tmp_path / "poses.csv", [POSE_MISTAKES[cause](*one) for one in true_poses(tabletop)])
    assert cause in refused("score", tmp_path / "poses.csv", tabletop)


BOX_MISTAKES = {
    "two corners": lambda x, y, w, h: [x, y, x + w, y + h],
    "their centre": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "normalised": lambda x, y, w, h: [x / 640, y / 480, w / 640, h / 480],
    "y before x": lambda x, y, w, h: [y, x, h, w],
    "two corners, with y before x": lambda x, y, w, h: [y, x, y + h, x + w],
    "resized to about 320x240": lambda *box: [value / 2 for value in box],
    "resized to about 1067x800": lambda *box: [value * 800 / 480 for value in box],
    "resized to about 300x300": lambda x, y, w, h: np.multiply(
        [x, y, w, h], [300 / 640, 300 / 480] * 2
    ).tolist(),
    "padded to a square of 640": lambda x, y, w, h: [x, y + 80, w, h],
}


@pytest.mark.parametrize("cause", BOX_MISTAKES)
def test_boxes_that_are_plainly_off_are_refused_with_the_cause(tabletop, tmp_path, cause):
    detections = [one | {"bbox": BOX_MISTAKES[cause](*one["bbox"])} for one in true_detections(tabletop)]
    assert cause in refused("score", saved(tmp_path / "boxes.json", detections), tabletop)


def test_a_csv_as_a_spreadsheet_saves_it_scores_the_same_and_idle_options_are_refused(tabletop, tmp_path):
    text = (SCORES / "estimates.csv").read_text().replace(",", ";").replace("\n", "\r\n")
    (tmp_path / "POSES.CSV").write_bytes(text.encode("utf-8-sig"))
    assert scored(tmp_path / "POSES.CSV", tabletop) == scored(SCORES / "estimates.csv", tabletop)
    assert "--boxes" in refused("score", SCORES / "estimates.csv", tabletop, "--boxes", "visible")
    assert "--delta-mm" in refused("score", SCORES / "detections.json", tabletop, "--delta-mm", 5)
    assert "not overwritten" in refused(
        "score", SCORES / "estimates.csv", tabletop, "--out", tmp_path / "POSES.CSV"
    )


NAMES = ["nut", "bolt"]
SIZE = np.array([200, 100])
BOXES = {"IMG_1": [(0, 20, 10, 40, 30), (1, 100, 40, 60, 50)], "IMG 2": [(1, 10, 10, 80, 40)], "0003": []}


def yolo_lines(boxes, end=""):
    rows = [
        (index, *(np.array([x + w / 2, y + h / 2, w, h]) / np.tile(SIZE, 2))) for index, x, y, w, h in boxes
    ]
    return "".join(" ".join(map(str, row)) + f"{end}\r\n" for row in rows)


def labelled_folder(root, layout):
    """The three photographs with their boxes, as each tool lays them out."""
    images, labels = {
        "CVAT COCO": ("images/default", None),
        "Label Studio COCO": ("images", None),
        "CVAT YOLO 1.1": ("obj_train_data", "obj_train_data"),
        "Label Studio YOLO": ("images", "labels"),
        "Ultralytics": ("images/val", "labels/val"),
    }[layout]
    for folder in (images, labels or "annotations"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": k + 1, "name": n} for k, n in enumerate(NAMES)],
    }
    for number, (stem, boxes) in enumerate(BOXES.items(), start=1):
        # A phone stores its pixels sideways, and says so.
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.new("RGB", tuple(SIZE[::-1])).save(root / images / f"{stem}.JPG", exif=exif)
        coco["images"].append({"id": number, "file_name": f"upload\\{stem}.JPG", "width": 200, "height": 100})
        for index, *box in boxes:
            coco["annotations"].append(
                {"image_id": number, "category_id": index + 1, "bbox": box, "segmentation": []}
            )
        if labels and boxes:
            (root / labels / f"{stem}.txt").write_text(yolo_lines(boxes))
    if not labels:
        save(root / ("annotations/instances_default.json" if "CVAT" in layout else "result.json"), coco)
    elif layout == "Ultralytics":
        (root / "data.yaml").write_text(yaml.safe_dump({"names": dict(enumerate(NAMES)), "val": images}))
    else:
        (root / ("obj.names" if "CVAT" in layout else "classes.txt")).write_text("\n".join(NAMES) + "\n")
    return root


@pytest.mark.parametrize(
    "layout", ["CVAT COCO", "Label Studio COCO", "CVAT YOLO 1.1", "Label Studio YOLO", "Ultralytics"]
)
def test_ultralytics_predictions_are_scored_on_photographs_with_boxes(tmp_path, layout):
    root = labelled_folder(tmp_path / "photos", layout)
    # The nut is found with an IoU of 0.77, so at 6 of the 10 thresholds. One of the two bolts is missed.
    found = [(0, 20, 10, 40, 23.1), (1, 100, 40, 60, 50)]
    expected = pytest.approx((0.6 + 51 / 101) / 2)
    (tmp_path / "predict/labels").mkdir(parents=True)
    (tmp_path / "predict/labels/IMG_1.txt").write_text(yolo_lines(found, " 0.8"))
    assert scored(tmp_path / "predict", root)["ap"] == expected
    entries = [
        {"image_id": "IMG_1", "file_name": "IMG_1.JPG", "category_id": index + 1, "bbox": box, "score": 0.8}
        for index, *box in found
    ]
    figures = scored(saved(tmp_path / "predictions.json", entries), root)
    assert (figures["ap"], figures["errors"], figures["images"]) == (expected, {"missed": 1}, 3)

    (tmp_path / "predict/labels/IMG_1.txt").write_text(yolo_lines(found))
    assert "save_conf=True" in refused("score", tmp_path / "predict", root)
    assert "'IMG_9'" in refused(
        "score", saved(tmp_path / "p.json", [entries[0] | {"file_name": "IMG_9.jpg"}]), root
    )


def test_a_detectors_classes_are_matched_by_the_names_of_its_training_set(tmp_path):
    root = labelled_folder(tmp_path / "photos", "CVAT COCO")
    training = labelled_folder(tmp_path / "training", "Label Studio YOLO")
    (training / "classes.txt").write_text("Bolt\nnut\nwasher\n")
    (tmp_path / "labels").mkdir()
    for stem, boxes in BOXES.items():
        lines = yolo_lines([(1 - index, *box) for index, *box in boxes], " 0.9")
        (tmp_path / f"labels/{stem}.txt").write_text(lines)
    assert "--trained-on" in refused("score", tmp_path / "labels", root)
    (tmp_path / "labels/0003.txt").write_text("2 0.5 0.5 0.2 0.2 0.99")
    figures = scored(tmp_path / "labels", root, "--trained-on", training)
    assert figures["ap"] == pytest.approx(1) and "washer" in figures["notes"][0]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "yolo-seg"])
def test_an_exports_own_labels_score_one_on_it_and_on_its_source(tmp_path, format_name):
    export = tmp_path / "export"
    run("export", DATA / "dump_v1", "--format", format_name, "--val", 0, "--out", export)
    if format_name == "coco":
        annotations = load(export / "annotations/train.json")["annotations"]
        predictions = saved(tmp_path / "results.json", [one | {"score": 1} for one in annotations])
    else:
        predictions = copy(export / "labels/train", tmp_path / "labels")
        for file in predictions.iterdir():
            file.write_text(file.read_text().replace("\n", " 0.9\n"))
    for truth in (export, DATA / "dump_v1"):
        figures = scored(predictions, truth)
        assert figures["ap50"] == pytest.approx(1)
        assert figures["ap50_mask"] == (None if format_name == "yolo" else pytest.approx(1, abs=0.2))


BLIND_SPOTS = {
    "size": lambda row: row["px_count_visib"] > 41**2,
    "occlusion": lambda row: row["visib_fract"] > 0.77,
}


@pytest.mark.parametrize(("factor", "width"), [("size", 1280), ("occlusion", 400)])
def test_the_page_names_what_a_detector_misses_first(page, tabletop, tmp_path, monkeypatch, factor, width):
    monkeypatch.chdir(tmp_path)
    root = copy(tabletop, tmp_path / "my $photos")
    with editing(root / "models/models_info.json") as info:
        for entry in info.values():
            entry["name"] = HOSTILE_NAME + str(entry["diameter"])
    save(tmp_path / "boxes.json", true_detections(root, BLIND_SPOTS[factor]))
    ran = run("score", "boxes.json", root.name, "--trained-on", DATA / "tabletop", "--out", "score.html")
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((tmp_path / "score.html").as_uri())

    first = page.locator("#weakest li").first
    assert first.get_attribute("data-factor") == factor and first.locator("h3").inner_text() in ran.out
    here, in_training = re.findall(r"([\d.]+)\s% of the", first.inner_text())
    assert here == in_training and first.locator(".low").inner_text().startswith("0.0")
    for table in page.locator("#recall table").all():
        counts = [int(row.locator("td").nth(2).inner_text()) for row in table.locator("tr").all()[1:]]
        assert sum(counts) == 116
    assert page.locator("[data-kind=missed] figure image").count() == 8
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.title() == "boxes.json" and page.locator("script").count() == 1
    assert HOSTILE_NAME in page.inner_text("#classes")
    (command,) = page.locator("code.command").all_text_contents()
    assert shlex.split(command)[4] == "my $photos/test_pbr"
    run(*shlex.split(command)[1:])


def test_the_page_shows_each_wrong_pose_with_its_ground_truth(page, tabletop, tmp_path):
    errors = scored(SCORES / "estimates.csv", tabletop, "--out", tmp_path / "score.html")["errors"]
    page.goto((tmp_path / "score.html").as_uri())
    assert page.inner_text("#ar") == "37.9"
    for kind, number in errors.items():
        group = page.locator(f"[data-kind='{kind}']")
        assert int(group.locator(".total").inner_text()) == number and group.locator(".outlines").count() > 2


def test_the_training_share_holds_for_larger_photographs_with_boxes_alone(tabletop, tmp_path):
    """The photographs show the training set itself, at five times its size and without masks."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "part"}]}
    for image_id, rows in load(tabletop / SCENE / "scene_gt_info.json").items():
        coco["images"].append({"id": int(image_id), "file_name": "", "width": 3200, "height": 2400})
        for row in filter(lambda row: row["visib_fract"] >= 0.1, rows):
            box = [5 * value for value in row["bbox_visib"]]
            coco["annotations"].append({"image_id": int(image_id), "category_id": 1, "bbox": box})
    large = [one | {"score": 1} for one in coco["annotations"] if np.prod(one["bbox"][2:]) > 280**2]
    photos = saved(tmp_path / "photos.json", coco)
    (weak,) = scored(saved(tmp_path / "large.json", large), photos, "--trained-on", tabletop)["weakest"]
    assert weak["training_share"] == pytest.approx(1 - len(large) / len(coco["annotations"]))

    # Boxes say nothing of occlusion, so the share of occluded instances among them is unknown, and not 0.
    unoccluded = saved(tmp_path / "boxes.json", true_detections(tabletop, BLIND_SPOTS["occlusion"]))
    figures = scored(unoccluded, tabletop, "--trained-on", photos)
    assert (figures["weakest"][0]["factor"], figures["weakest"][0]["training_share"]) == ("occlusion", None)
    assert "no class name" in figures["notes"][0]


def test_a_run_is_sampled_from_its_rows_and_gives_the_shares_of_its_dump(rig_run, tmp_path, monkeypatch):
    dump = copy(rig_run / "dump", tmp_path / "dump")
    dataset = groundtrace.open_dataset(rig_run)
    write_csv(tmp_path / "poses.csv", visible_poses(dataset, dataset[0].sensor))
    flags = ["--sensors", dataset[0].sensor, "--out", tmp_path / "s.html"]
    shares = []
    for training in (dump, rig_run):
        run("score", tmp_path / "poses.csv", rig_run / "bop", "--trained-on", training, *flags)
        table = re.search('data-factor="class".*?</table>', (tmp_path / "s.html").read_text(), re.DOTALL)
        shares.append(table[0])
        monkeypatch.setattr("groundtrace.datasets.dump.dataset.DumpSequence.image", None)
    assert shares[0] == shares[1]


def test_predictions_for_another_split_with_the_same_ids_are_not_scored_on_this_one(tmp_path):
    rng = np.random.default_rng(0)
    root = tmp_path / "data"
    for split in ("test", "val"):
        write_scene(root, [random_poses(rng) for _ in range(2)], f"{split}/000000")
    poses = write_csv(tmp_path / "poses.csv", true_poses(root, "val"))
    assert "--splits val" in refused("score", poses, root)
    assert scored(poses, root, "--splits", "val")["ar_mssd"] > 0.5

    # As in T-LESS, whose sensors see nearly the same.
    copy((root / "val").rename(root / "test_kinect"), root / "test_primesense")
    assert "test_kinect and test_primesense" in refused("score", poses, root)


def test_models_in_another_unit_are_refused_and_absent_targets_are_named(tabletop, tmp_path):
    root = copy(tabletop, tmp_path / "data")
    with editing(root / "test_targets_bop19.json") as targets:
        targets.append(targets[0] | {"scene_id": 7})
    assert "1 image in the list of targets" in scored(SCORES / "estimates.csv", root)["notes"][0]
    for file in root.glob("models*/*.ply"):
        trimesh.load(file).apply_scale(0.001).export(file)
    assert "--model-unit m" in refused("score", SCORES / "estimates.csv", root)


def test_an_empty_mask_does_not_keep_the_others_from_being_scored(tabletop, tmp_path):
    detections = load(SCORES / "detections.json")
    detections.append(detections[0] | {"segmentation": [], "score": 0})
    expected = load(SCORES / "bop_toolkit.json")["ap_mask"]
    assert scored(saved(tmp_path / "masks.json", detections), tabletop)["ap_mask"] == pytest.approx(expected)


def test_amodal_boxes_are_the_same_from_the_coco_file_and_from_the_masks(tabletop, tmp_path, monkeypatch):
    root = copy(tabletop, tmp_path / "data")
    with editing(root / SCENE / "scene_gt_coco.json") as coco:
        del coco["annotations"][0]  # so that the first image's no longer line up with its poses
    expected = scored(SCORES / "detections.json", root)["ap"]
    monkeypatch.setattr("groundtrace.datasets.bop.image_files.MaskFiles.full", None)
    assert scored(SCORES / "detections.json", tabletop)["ap"] == expected


def test_a_coco_file_finds_each_photograph_in_its_own_folder_and_its_size_there(tmp_path):
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "nut"}]}
    for number, folder in enumerate(["monday", "tuesday"]):
        (tmp_path / "images" / folder).mkdir(parents=True)
        Image.new("RGB", (20 + number, 10)).save(tmp_path / "images" / folder / "1.png")
        coco["images"].append({"id": number, "file_name": f"{folder}/1.png", "width": None, "height": None})
    (split,) = labelled_splits(saved(tmp_path / "result.json", coco))
    assert [image.labels(Wanted()).size for image in split.images] == [(20, 10), (21, 10)]


def test_a_few_lucky_hits_do_not_make_all_the_rest_a_weak_group():
    instances = blank_instances(400)
    instances["distance_m"] = np.linspace(0.5, 1, 400)
    assert not Breakdown(instances, 1.0 * (np.arange(400) < 3), {0: "nut"}, None).weaknesses()


def test_a_second_weak_group_is_counted_among_the_instances_outside_the_first(tabletop, tmp_path):
    def is_found(row):
        return row["visib_fract"] > 0.9 and row["px_count_visib"] < 75**2

    detections = saved(tmp_path / "boxes.json", true_detections(tabletop, is_found))
    figures = scored(detections, tabletop)
    assert [weak["recall"] for weak in figures["weakest"]] == [0, 0]
    assert sum(weak["instances"] for weak in figures["weakest"]) == figures["errors"]["missed"]
