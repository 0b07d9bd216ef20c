"""What the first release stored opens whole, continues, and is derived again to the same result."""

import json

import numpy as np
import pytest

import groundtrace
from groundtrace.io.files import content_sha256
from groundtrace.synth.recipe import configuration
from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.commands import error_codes, refused, run
from support.datasets import contents
from support.export_contents import assert_same, dataset_in
from support.paths import DATA
from support.raycast import load

RECIPE = DATA / "version_1/recipe.yaml"
STORED_HASH = "c43722d50d3f0a05ae9eb4a756e67f99f7ecc818a92ea9ae04923b4940983e3f"
# Of the first release's configurations at nine decimals, as the last digits depend on the processor.
ROUNDED_HASHES = {
    "tabletop": "77b4a2a26989bf2bb12588bf125f58185ba8ba6eebb4833341a0e50dba2dd861",
    "bin": "b7b14575e8380e29a1987089256f0c21225001ef3bcea0c63aeb89f5908732c3",
    "yard": "8f9faa996803a65fcb641d23fc10a11419527837b720ce0d788a8c6003f0291f",
    "clip": "2249e1995f90fe5889a4b586ebbf6feb65d18acea84f161f3d0709401096f047",
    RECIPE: "8f57b89119757a33123f954c5320596bb6ce3f93e49709392d7fc6ba2027718f",
}
IMAGE_FORMATS = ("bop", "bop-webdataset", "coco", "yolo", "yolo-seg", "yolo-obb", "yolo-pose", "pack")
EXPORTS = [
    *(("dump", name) for name in IMAGE_FORMATS),
    *(("clip_dump", name) for name in ("bop", "tracks", "tapvid3d")),
    *(("bop_source", name) for name in ("coco", "yolo-pose")),
]


@pytest.mark.parametrize("recipe", ROUNDED_HASHES, ids=lambda recipe: getattr(recipe, "name", recipe))
def test_a_released_recipe_keeps_its_configuration_hash(recipe):
    config = make_plan(recipe, Overrides()).capture().config
    if recipe == "clip":  # its rover was measured without its skin, which does not part a run from its recipe
        config["spawn"]["models"][-1]["diameter_m"] = 1.195324244078743
        assert configuration.decoded(config) == configuration.decoded(
            make_plan(recipe, Overrides()).capture().config
        )
    text = json.dumps(config)
    rounded = json.loads(text, parse_float=lambda number: round(float(number), 9))
    assert content_sha256(rounded) == ROUNDED_HASHES[recipe]


@pytest.mark.blender
def test_a_run_is_found_and_continued_on_a_processor_that_rounds_otherwise(stored, monkeypatch):
    folder = stored / f"runs/recipe-{STORED_HASH[:8]}"
    folder.parent.mkdir()
    (stored / "half_run").rename(folder)
    monkeypatch.chdir(stored)
    norm = np.linalg.norm
    monkeypatch.setattr(np.linalg, "norm", lambda *given, **named: norm(*given, **named) * (1 + 1e-15))
    assert make_plan(RECIPE, Overrides()).capture().config_sha256 != STORED_HASH

    run("generate", RECIPE, "--scenes", 1)
    assert list(folder.parent.iterdir()) == [folder]
    assert load(folder / "dump/capture.json")["config_sha256"] == STORED_HASH


@pytest.mark.blender
def test_a_half_finished_run_is_extended_and_its_export_continued_and_traced(stored):
    folder, export = stored / "half_run", stored / "half_run_coco"
    kept = [*folder.glob("dump/frames/*/*"), *folder.glob("bop/train_pbr/*/*/*"), *export.glob("images/*")]
    written_at = {path: path.stat().st_mtime_ns for path in kept}

    assert "Rendered 4 images" in run("generate", RECIPE, "--scenes", 4, "--out", folder).out
    assert load(folder / "dump/capture.json")["config_sha256"] == STORED_HASH
    assert not error_codes(folder, "--deep")

    run("export", folder, "--format", "coco", "--val", 0, "--out", export)
    assert [image["id"] for image in load(export / "annotations/train.json")["images"]] == list(range(8))
    assert [groundtrace.trace(export, image, 0).scene for image in (0, 2, 4, 6)] == [0, 1, 2, 3]
    assert groundtrace.trace(folder, "2/1", 0).frame == "plugin_000005"
    assert written_at == {path: path.stat().st_mtime_ns for path in kept}


def without_keypoint_flags(files, source):
    """The first release flagged hidden keypoints as visible, and ignored the symmetry of the dump's nut."""
    for row in (row for name, rows in files.items() if name.endswith(".txt") for row in rows):
        row[7::3] = row[7::3] > 0
        if source == "dump" and row[0] == 1:
            row[5:-3] = 0
    return files


def with_boxes_for_polygons(files, _):
    for rows in (rows for name, rows in files.items() if name.endswith(".txt")):
        for index, row in enumerate(rows):
            points = row[1:].reshape(-1, 2) * (80, 60)
            rows[index] = np.rint([row[0], *points.min(axis=0), *points.max(axis=0)])
    return files


def without_colors_and_origins(files, _):
    """The shards now have JPEG images and centred models."""
    for name in (name for name in list(files) if name.endswith(".tar")):
        files[name] = [member for member in files[name] if ".rgb." not in member[0]]
        for row in (row for member, rows in files[name] if member.endswith(".gt.json") for row in rows):
            model = files[f"models/obj_{row['obj_id']:06d}.ply"]
            centre = (model.min(axis=(0, 1)) + model.max(axis=(0, 1))) / 2
            row["cam_t_m2c"] = (row["cam_t_m2c"] + np.reshape(row["cam_R_m2c"], (3, 3)) @ centre).round(2)
    return {name: content for name, content in files.items() if not name.startswith("models/")}


def with_visible_queries_only(files, _):
    for arrays in files.values():
        is_kept = arrays["query_visible.npy"]
        arrays.pop("point_ids.npy", None)
        for name in ("queries_xyt.npy", "query_visible.npy"):
            arrays[name] = arrays[name][is_kept]
        for name in ("tracks_XYZ.npy", "visibility.npy"):
            arrays[name] = arrays[name][:, is_kept]
    return files


# The formats that were corrected since, each with what takes the correction out of the comparison.
CORRECTED = {
    "yolo-pose": without_keypoint_flags,
    "yolo-seg": with_boxes_for_polygons,
    "bop-webdataset": without_colors_and_origins,
    "tapvid3d": with_visible_queries_only,
}


@pytest.mark.parametrize(("source", "format_name"), EXPORTS)
def test_every_format_gives_what_it_gave_and_leaves_a_finished_export_alone(stored, source, format_name):
    released = stored / f"exports/{source}-{format_name}"
    command = ["export", stored / source, "--format", format_name]
    if format_name in ("tracks", "tapvid3d"):
        command += ["--points", 16]
    comparable = CORRECTED.get(format_name, lambda files, _: files)
    was = comparable(dataset_in(released), source)
    is_leaky = (source, format_name) == ("bop_source", "yolo-pose")  # it validated on its only scene
    if is_leaky:
        command += ["--val", 0]
        was["data.yaml"]["val"] = None
    run(*command, "--out", stored / "again")
    assert_same(was, comparable(dataset_in(stored / "again"), source), format_name)

    assert error_codes(released) == ({"split-leak"} if is_leaky else set())
    if format_name in CORRECTED:
        before = contents(released)
        assert "a new folder" in refused(*command, "--out", released)
        assert contents(released) == before
    else:
        run(*command, "--out", released)
        assert_same(was, dataset_in(released), format_name)


def test_a_released_track_sample_passes_the_check(stored):
    assert not error_codes(stored / "exports/clip_dump-tracks")
