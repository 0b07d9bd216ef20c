"""Each format, read by its real consumer."""

import io
import json
import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest
import trimesh
import webdataset
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.transform import Rotation

from support.commands import error_codes, refused, run
from support.consumers import filled_by_ultralytics
from support.datasets import HEIGHT, SHAPES, WIDTH, K, at, contents, copy, resave_as_windows, write_scene
from support.paths import DATA
from support.raycast import image, load, mask

DUMP = DATA / "dump_v1"
YOLO = ["yolo", "yolo-seg", "yolo-obb", "yolo-pose"]


def export(source, format_name, folder, *flags):
    run("export", source, "--format", format_name, "--out", folder / format_name, *flags)
    return folder / format_name


def rows_of(path):
    return [np.array(line.split(), dtype=float) for line in path.read_text().splitlines()]


def test_coco_is_the_identity_buffer_and_scores_one_against_itself(tabletop_run, tmp_path):
    out, scenes = export(tabletop_run, "coco", tmp_path, "--test", 0.2), []
    for split in ("train", "val", "test"):
        truth = COCO(out / f"annotations/{split}.json")
        scenes.append({image_id // 2 for image_id in truth.imgs})
        for annotation in truth.anns.values():
            folder = tabletop_run / "dump/frames" / annotation["frame"]
            (actor,) = (a for a in load(folder / "frame.json")["actors"] if a["name"] == annotation["actor"])
            assert np.array_equal(
                truth.annToMask(annotation), (image(folder / "seg.png") == actor["color"]).all(axis=2)
            )
            assert annotation["bbox"] == coco_mask.toBbox(truth.annToRLE(annotation)).tolist()
            assert truth.cats[annotation["category_id"]]["name"] == actor["label"]
            assert (out / "images" / truth.imgs[annotation["image_id"]]["file_name"]).read_bytes() == (
                folder / "rgb.png"
            ).read_bytes()
        for kind in ("bbox", "segm"):
            results = [a | {"score": 1, "segmentation": truth.annToRLE(a)} for a in truth.anns.values()]
            scoring = COCOeval(truth, truth.loadRes(results), kind)
            scoring.evaluate()
            scoring.accumulate()
            scoring.summarize()
            assert scoring.stats[0] == pytest.approx(1.0)
    assert scenes == [{0}, {1}, {2}]


def test_filters_count_what_they_remove_and_the_export_records_its_making(tabletop_run, tmp_path):
    everything = load(export(tabletop_run, "coco", tmp_path / "all", "--val", 0) / "annotations/train.json")[
        "annotations"
    ]
    flags = [
        "--val",
        0,
        "--classes",
        "Gear,5,can",
        "--min-visible",
        0.9,
        "--min-pixels",
        150,
        "--boxes",
        "amodal",
    ]
    out = export(tabletop_run, "coco", tmp_path, *flags)
    kept, record = load(out / "annotations/train.json")["annotations"], load(out / "groundtrace_export.json")
    wanted = [
        a
        for a in everything
        if a["category_id"] in (2, 4, 5) and a["visib_fract"] >= 0.9 and a["area"] >= 150
    ]
    assert 0 < len(kept) == len(wanted) < len(everything)
    removed = record["summary"]["removed"]
    assert removed["other class"] + removed["too few pixels"] + removed["too little visible"] == len(
        everything
    ) - len(kept)
    assert (record["options"]["min_pixels"], record["dump_sha256"]) == (
        150,
        load(tabletop_run / "bop/groundtrace_export.json")["dump_sha256"],
    )
    assert "no class 'spoon'" in refused(
        "export", tabletop_run, "--format", "coco", "--out", tmp_path / "x", "--classes", "spoon"
    )
    assert "never overwritten" in refused("export", tabletop_run, "--format", "coco", "--out", out)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A washer cut in two by a rod, a truncated box, and an object of one pixel, with ids 0, 8 and 18."""
    shapes = {0: SHAPES[5], 8: trimesh.creation.box((12, 160, 8)), 18: trimesh.creation.box((2, 2, 2))}
    speck = (np.linalg.inv(K) @ (20, 80, 1) * 500).tolist()
    tilt = Rotation.from_euler("z", 35, degrees=True).as_matrix()
    poses = [at(0, 0, 500, 0), at(0, 0, 450, 8, tilt), at(195, -130, 500, 8, tilt), at(*speck, 18)]
    root = tmp_path_factory.mktemp("awkward")
    scene = write_scene(root, [poses], "train_pbr/000000", shapes)
    write_scene(root, [poses[1:]], "train_pbr/000001", shapes)
    assert (
        cv2.connectedComponents(mask(scene, "mask_visib", 0, 0).astype(np.uint8))[0],
        mask(scene, "mask", 0, 3).sum(),
    ) == (3, 1)
    return root


@pytest.mark.parametrize("format_name", YOLO)
def test_yolo_has_one_row_each_in_range_and_true_to_the_mask(awkward, tmp_path, format_name):
    out, scene = export(awkward, format_name, tmp_path), awkward / "train_pbr/000000"
    data, rows = (
        yaml.safe_load((out / "data.yaml").read_text()),
        rows_of(out / "labels/train/train_pbr_000000_000000.txt"),
    )
    assert (data["val"], data["category_ids"], [row[0] for row in rows]) == (
        "images/val",
        {0: 0, 1: 8, 2: 18},
        [0, 1, 1, 2],
    )
    for index, row in enumerate(rows):
        pixels = mask(scene, "mask_visib", 0, index)
        points = np.argwhere(pixels)[:, ::-1].astype(np.float32)
        values = np.delete(row[1:], slice(6, None, 3)) if format_name == "yolo-pose" else row[1:]
        assert values.min() >= 0 and values.max() <= 1
        shape = (values.reshape(-1, 2) * (WIDTH, HEIGHT)).astype(np.float32)
        if format_name in ("yolo", "yolo-pose"):
            assert shape[:2].ravel() == pytest.approx(
                [*(points.min(0) + points.max(0) + 1) / 2, *np.ptp(points, axis=0) + 1], abs=1e-3
            )
        elif format_name == "yolo-seg":
            filled = filled_by_ultralytics(row[1:], WIDTH, HEIGHT)
            assert filled[pixels].all()
            assert filled.sum() - pixels.sum() <= (4 if index == 0 else 0)  # the bridge under the rod
        else:
            corners = np.concatenate(
                [points + offset for offset in np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])]
            )
            assert (
                min(cv2.pointPolygonTest(shape, tuple(map(float, corner)), True) for corner in corners)
                > -1e-3
            )
            assert index == 2 or cv2.contourArea(shape) == pytest.approx(
                np.prod(cv2.minAreaRect(corners)[1]), rel=1e-3
            )
    if format_name == "yolo-pose":
        first_corner = K @ (SHAPES[5].bounds[0] + (0, 0, 500))
        assert rows[0][5:7] * (WIDTH, HEIGHT) == pytest.approx(
            first_corner[:2] / first_corner[2] + 0.5, abs=1e-3
        )
        assert [0, 0, 0] in rows[2][5:].reshape(9, 3).tolist() and data["kpt_shape"] == [9, 3]


@pytest.mark.skipif(
    "ULTRALYTICS_PYTHON" not in os.environ, reason="ULTRALYTICS_PYTHON names no Python with Ultralytics"
)
def test_ultralytics_loads_every_image_and_label(tabletop_run, awkward, tmp_path):
    script = """
import sys, yaml
from pathlib import Path
from ultralytics.data.dataset import YOLODataset
for root in map(Path, sys.argv[1:]):
    data = yaml.safe_load((root / "data.yaml").read_text()) | {"channels": 3}
    task = {"seg": "segment", "obb": "obb", "pose": "pose"}.get(root.name[5:], "detect")
    for split in ("train", "val"):
        loaded = YOLODataset(img_path=str(root / data[split]), data=data, task=task, augment=False)
        files = sorted((root / "labels" / split).glob("*.txt"))
        rows = [len(file.read_text().splitlines()) for file in files]
        assert [len(loaded[k]["cls"]) for k in range(len(loaded))] == rows, root
"""
    folders = [
        export(source, name, tmp_path / str(k))
        for k, source in enumerate((tabletop_run, awkward))
        for name in YOLO
    ]
    offline = os.environ | {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(tmp_path),
    }
    subprocess.run([os.environ["ULTRALYTICS_PYTHON"], "-c", script, *folders], check=True, env=offline)


def test_webdataset_reads_the_shards_and_they_match_the_bop_export(tabletop_run, tmp_path):
    out = export(tabletop_run, "bop-webdataset", tmp_path) / "train_pbr"
    models = load(out.parent / "models/models_info.json")
    samples = list(webdataset.WebDataset(str(out / "shard-000000.tar"), shardshuffle=False))
    assert (
        load(out / "key_to_shard.json") == {sample["__key__"]: 0 for sample in samples} and len(samples) == 6
    )
    for sample in samples:
        scene_name, image_name = sample["__key__"].split("_")
        scene, image_id = tabletop_run / "bop/train_pbr" / scene_name, int(image_name)
        rows = load(scene / "scene_gt.json")[str(image_id)]
        for centred, row in zip(json.loads(sample["gt.json"]), rows, strict=True):
            shift = np.reshape(models[str(row["obj_id"])].get("model_from_source", np.eye(4)), (4, 4))[:3, 3]
            assert centred["cam_R_m2c"] == pytest.approx(row["cam_R_m2c"])
            origin = centred["cam_t_m2c"] + np.reshape(row["cam_R_m2c"], (3, 3)) @ shift
            assert origin == pytest.approx(row["cam_t_m2c"])
        for name in ("gt_info", "camera"):
            assert json.loads(sample[f"{name}.json"]) == load(scene / f"scene_{name}.json")[str(image_id)]
        assert np.array_equal(
            Image.open(io.BytesIO(sample["depth.png"])), image(scene / f"depth/{image_name}.png")
        )
        for index, runs in json.loads(sample["mask_visib.json"]).items():
            assert np.array_equal(
                coco_mask.decode(coco_mask.frPyObjects(runs, *runs["size"])),
                mask(scene, "mask_visib", image_id, int(index)),
            )


def test_export_gives_what_generate_gave(tabletop_run, tmp_path):
    assert contents(export(tabletop_run, "bop", tmp_path), ["export.json"]) == contents(
        tabletop_run / "bop", ["export.json"]
    )
    assert "val_pbr" in os.listdir(export(tabletop_run, "bop", tmp_path / "split", "--val", 0.3))  # noqa: PTH208


def test_a_pack_reads_flat_and_opens_as_a_dump(tmp_path):
    pack = export(DUMP, "pack", tmp_path)
    frame = load(pack / "metadata/plugin_000003.frame.json")
    seg, depth = (
        cv2.imread(str(pack / "segmentation/plugin_000003.png"))[:, :, ::-1],
        np.load(pack / "depth/plugin_000003.npy"),
    )
    for actor in (actor for actor in frame["actors"] if (seg == actor["color"]).all(axis=2).any()):
        distance = np.linalg.norm(np.subtract(actor["pos"], frame["camera"]["pos"]))
        assert depth[(seg == actor["color"]).all(axis=2)].mean() == pytest.approx(distance, abs=0.1)
    assert not error_codes(pack)
    assert contents(export(pack, "coco", tmp_path / "a"), ["export.json"]) == contents(
        export(DUMP, "coco", tmp_path / "b"), ["export.json"]
    )


@pytest.mark.parametrize("format_name", ["bop", "coco", "yolo-seg"])
def test_a_moved_and_resaved_dump_checks_and_exports_the_same(tmp_path, format_name):
    moved = copy(DUMP, tmp_path / "mes données #1" / "dump")
    resave_as_windows(moved)
    assert not error_codes(moved)
    outs = export(moved, format_name, tmp_path / "a"), export(DUMP, format_name, tmp_path / "b")
    assert contents(outs[0], ["export.json"]) == contents(outs[1], ["export.json"])
    assert len({load(out / "groundtrace_export.json")["dump_sha256"] for out in outs}) == 1


def test_nothing_is_derived_from_a_changed_frame_or_misaligned_labels(awkward, tmp_path):
    dump = copy(DUMP, tmp_path / "dump")
    shutil.copy(dump / "frames/plugin_000001/seg.png", dump / "frames/plugin_000000")
    assert "plugin_000000/seg.png" in refused("export", dump, "--format", "yolo", "--out", tmp_path / "a")
    (copy(awkward, tmp_path / "bop") / "train_pbr/000000/mask_visib/000000_000001.png").unlink()
    assert "groundtrace check" in refused(
        "export", tmp_path / "bop", "--format", "coco", "--out", tmp_path / "b"
    )
    assert not (tmp_path / "a").exists()
