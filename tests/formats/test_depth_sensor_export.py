"""`export --depth-sensor`, on a dump of the first release."""

import numpy as np
import pytest

import groundtrace
from support.commands import error_codes, refused, run
from support.datasets import contents
from support.paths import DATA
from support.raycast import image, load, mask

DUMP = DATA / "dump_v1"


def test_only_the_depth_and_its_count_change_and_they_are_the_same_each_time(tmp_path):
    run("export", DUMP, "--format", "bop", "--out", tmp_path / "exact")
    for name in ("sensed", "again"):
        run("export", DUMP, "--format", "bop", "--depth-sensor", "realsense-d435", "--out", tmp_path / name)
    exact, sensed, again = (
        contents(tmp_path / name / "train_pbr", skip=["coco"]) for name in ("exact", "sensed", "again")
    )
    assert sensed == again
    assert {name for name in exact if exact[name] != sensed[name]} == {
        name for name in exact if "depth" in name or "gt_info" in name
    }

    true_m = groundtrace.open_dataset(DUMP)[0].depth_m
    sensed_m = groundtrace.open_dataset(tmp_path / "sensed")[0].depth_m
    measured = sensed_m > 0
    assert 0.5 < measured.sum() / np.count_nonzero(true_m) < 1
    disparity_error_px = 424 * 0.05 * (1 / sensed_m[measured] - 1 / true_m[measured])
    assert 0.07 < disparity_error_px.std() < 0.09
    assert not error_codes(tmp_path / "sensed", "--deep")


@pytest.mark.parametrize("format_name", ["bop", "bop-challenge"])
def test_px_count_valid_counts_the_depth_that_was_written(tmp_path, format_name):
    run(
        "export", DUMP, "--format", format_name, "--depth-sensor", "realsense-d435", "--out", tmp_path / "out"
    )
    scene = tmp_path / "out/train_pbr/000000"
    holes = 0
    for key, rows in load(scene / "scene_gt_info.json").items():
        depth = image(scene / f"depth/{int(key):06d}.png")
        for index, row in enumerate(rows):
            full = mask(scene, "mask", int(key), index)
            assert row["px_count_valid"] == np.count_nonzero(depth[full])
            holes += full.sum() - row["px_count_valid"]
    assert holes > 20


def test_a_changed_file_writes_the_depth_anew_and_instances_without_any_are_noted(tmp_path):
    path = tmp_path / "sensor.yaml"
    command = ["export", DUMP, "--format", "bop-challenge", "--depth-sensor", path, "--out", tmp_path / "out"]
    path.write_text("extends: realsense-d435")
    assert "measures no pixel" not in "".join(run(*command)[1:])
    path.write_text("{extends: realsense-d435, grazing_deg: 0.001, dark_level: 1}")
    assert "measures no pixel" in "".join(run(*command)[1:])


@pytest.mark.parametrize("keys", ["near_m: 0.8", "near_m: 0.01, far_m: 0.2"])
def test_a_sensor_whose_range_misses_the_parts_is_refused(tmp_path, keys):
    path = tmp_path / "sensor.yaml"
    path.write_text(f"{{extends: realsense-d435, {keys}}}")
    message = refused("export", DUMP, "--format", "bop", "--depth-sensor", path, "--out", tmp_path / "out")
    assert "lie outside" in message
    assert not (tmp_path / "out").exists()


def test_a_material_preset_loses_depth_as_its_finish_does(tmp_path):
    lost = {}
    for material in ("chrome", "white-plastic"):
        folder = tmp_path / material
        flags = ["--units", "mm", "--material", material, "--distance", "0.3:0.4", "--engine", "raster"]
        flags += ["--seed", 3, "--scenes", 1, "--frames", 1, "--resolution", "96x72", "--workers", 1]
        run("generate", "--models", DATA / "cad/cup.stl", "--out", folder, *flags)
        sensor = tmp_path / "sensor.yaml"
        sensor.write_text("{extends: realsense-d435, baseline_m: 0.001, dark_level: 0.001, shiny_loss: 1}")
        run("export", folder, "--format", "bop", "--depth-sensor", sensor, "--out", folder / "sensed")
        rows = load(folder / "sensed/train_pbr/000000/scene_gt_info.json")["0"]
        rows = [row for row in rows if row["visib_fract"] > 0.9]
        lost[material] = 1 - sum(row["px_count_valid"] for row in rows) / sum(
            row["px_count_all"] for row in rows
        )
    assert lost["chrome"] > lost["white-plastic"] + 0.15


def test_a_format_without_depth_and_a_source_without_exact_depth_refuse_it(tmp_path):
    flags = ["--depth-sensor", "kinect-v1", "--out", tmp_path / "out"]
    assert "coco has no such option" in refused("export", DUMP, "--format", "coco", *flags)
    assert "exact depth" in refused("export", DATA / "tabletop", "--format", "bop-challenge", *flags)
    assert not (tmp_path / "out").exists()
