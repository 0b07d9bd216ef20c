"""Runs and BOP datasets that are opened or exported together."""

import pickle
import shutil

import numpy as np
import pytest
import yaml

import groundtrace
from support.commands import error_codes, refused, run
from support.datasets import SHAPES, at, write_scene
from support.dumps import PARTS, write_run
from support.raycast import load

BOX, CONE, RING = PARTS.values()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second run has a new part, which sorts between the others and so takes the id of one."""
    folder = tmp_path_factory.mktemp("runs")
    old = write_run(
        folder / "old", [(k, ["box", "ring"]) for k in range(2)], {"box": BOX, "ring": RING}, seed=7
    )
    new = write_run(folder / "new", [(k, ["ring", "cone", "box"]) for k in range(2, 4)], seed=8)
    return [old, new]


def names_in(image, dataset):
    return [dataset.classes[instance.class_id] for instance in image.instances]


def test_classes_keep_the_first_runs_ids_and_images_their_labels(runs):
    dataset = pickle.loads(pickle.dumps(groundtrace.open_dataset(runs)))
    assert dataset.classes == {1: "box", 2: "ring", 3: "cone"}
    assert [names_in(image, dataset) for image in dataset] == [["box", "ring"]] * 2 + [
        ["ring", "cone", "box"]
    ] * 2
    for key in ("name", "number", "scene"):
        assert len({getattr(image, key) for image in dataset}) == 4
    for joined, alone in zip(
        dataset[2].instances, groundtrace.open_dataset(runs[1])[0].instances, strict=True
    ):
        assert np.array_equal(joined.mask_visib, alone.mask_visib)
        assert np.allclose(dataset.models[joined.obj_id].read_m().bounds, alone.mesh_m.bounds)


def test_yolo_and_coco_label_a_part_alike_in_both_runs_and_trace_finds_each_seed(runs, tmp_path):
    for name in ("yolo", "coco"):
        run("export", *runs, "--format", name, "--out", tmp_path / name)
        assert not error_codes(tmp_path / name)
    names = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["names"]
    seeds = []
    for split in ("train", "val"):
        for file in sorted((tmp_path / "yolo/labels" / split).iterdir()):
            for index, line in enumerate(file.read_text().splitlines()):
                found = groundtrace.trace(tmp_path / "yolo", file.stem, index)
                assert found.label == names[int(line.split()[0])]
            seeds.append(found.seed)
        coco = load(tmp_path / f"coco/annotations/{split}.json")
        categories = {category["id"]: category["name"] for category in coco["categories"]}
        assert [groundtrace.trace(tmp_path / "coco", one["id"], 0).seed for one in coco["images"]] == [7, 8]
        assert all(one["actor"].startswith(categories[one["category_id"]]) for one in coco["annotations"])
    assert seeds == [7, 8, 7, 8]


@pytest.mark.parametrize("format_name", ["bop", "bop-challenge"])
def test_a_joined_bop_export_has_labels_that_fit_its_models(runs, tmp_path, format_name):
    run("export", *runs, "--format", format_name, "--out", tmp_path / "out")
    assert not error_codes(tmp_path / "out", "--deep")
    dataset = groundtrace.open_dataset(tmp_path / "out")
    assert dataset.classes == {1: "box", 2: "ring", 3: "cone"}
    assert names_in(dataset[3], dataset) == ["ring", "cone", "box"]
    assert groundtrace.trace(tmp_path / "out", f"{dataset[3].scene}/{dataset[3].image_id}", 0).seed == 8


def test_a_frame_gets_the_same_sensor_depth_alone_and_joined(runs, tmp_path):
    for name, sources in (("alone", runs[1:]), ("joined", runs)):
        run(
            "export",
            *sources,
            "--format",
            "bop",
            "--depth-sensor",
            "realsense-d435",
            "--out",
            tmp_path / name,
        )
    alone, joined = (groundtrace.open_dataset(tmp_path / name)[-1].depth_m for name in ("alone", "joined"))
    assert np.array_equal(alone, joined)
    assert not np.allclose(alone, groundtrace.open_dataset(runs)[-1].depth_m, atol=2e-4)


def test_unnamed_models_match_by_mesh_even_with_another_origin(runs, tmp_path):
    shapes = {1: RING.copy().apply_translation((40, 0, 10)), 2: SHAPES[2], 9: BOX.subdivide()}
    write_scene(
        tmp_path, [[at(-150, 0, 500, 1), at(0, 0, 500, 2), at(100, 0, 500, 9)]], "train_real/000000", shapes
    )
    with pytest.warns(groundtrace.GroundtraceWarning, match="is the class obj_000003"):
        dataset = groundtrace.open_dataset([runs[0], tmp_path])
    image = dataset[-1]
    assert (image.split, names_in(image, dataset)) == ("train_real", ["ring", "obj_000003", "box"])
    assert np.allclose(image.instances[0].camera_from_model[:3, 3], [-0.11, 0, 0.51])
    assert np.allclose(image.instances[0].mesh_m.bounds, RING.bounds / 1000)


def test_a_name_or_a_mesh_alone_is_no_match(runs, tmp_path):
    parts = {"box": BOX.copy().apply_scale(1.02), "washer": RING}
    other = write_run(tmp_path / "other", [(5, ["box", "washer"])], parts)
    assert (
        "is the class box_3"
        in run("export", runs[0], other, "--format", "coco", "--out", tmp_path / "out").out
    )
    categories = load(tmp_path / "out/annotations/train.json")["categories"]
    assert [one["name"] for one in categories] == ["box", "ring", "box_3", "washer"]


def test_photographs_without_models_are_matched_by_name_or_refused(runs, tmp_path):
    write_scene(tmp_path, [[at(0, 0, 500, 1)]], "train_real/000000")
    shutil.rmtree(tmp_path / "models")
    with pytest.raises(groundtrace.InputError, match="obj_000001 has neither a mesh nor a name"):
        groundtrace.open_dataset([runs[0], tmp_path])
    (tmp_path / "models").mkdir()
    (tmp_path / "models/models_info.json").write_text('{"1": {"name": "Ring"}}')
    assert groundtrace.open_dataset([runs[0], tmp_path])[-1].instances[0].class_id == 2
    dataset = groundtrace.open_dataset([tmp_path, runs[0]])
    assert dataset.classes == {1: "Ring", 2: "box"}
    assert np.allclose(dataset.models[1].read_m().bounds, RING.bounds / 1000)


def test_held_out_scenes_and_their_twins_in_another_source_are_not_trained_on(runs, tmp_path):
    run("export", runs[0], "--format", "bop", "--test", 0.5, "--out", tmp_path / "bop")
    shutil.rmtree(tmp_path / "bop/train_pbr")
    with pytest.warns(groundtrace.GroundtraceWarning, match="held-out"):
        dataset = groundtrace.open_dataset([runs[0], tmp_path / "bop"])
    assert [image.name for image in dataset] == ["plugin_000000"]
    selection = groundtrace.Selection(splits=["test_pbr"])
    assert groundtrace.open_dataset([runs[0], tmp_path / "bop"], selection=selection)[-1].split == "test_pbr"


def test_what_cannot_be_joined_is_refused(runs, tmp_path):
    assert "takes one source" in refused("export", *runs, "--format", "pack", "--out", tmp_path / "out")
    assert "given twice" in refused("export", runs[0], runs[0], "--format", "coco", "--out", tmp_path / "out")
    assert "--splits" in refused(
        "export", *runs, "--format", "coco", "--splits", "a", "--out", tmp_path / "out"
    )
