"""What the first release stored opens whole, continues, and is derived again to the same result."""

import io
import json
import tarfile
import zipfile

import av
import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image

import groundtrace
from groundtrace.io.files import content_sha256
from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.commands import error_codes, run
from support.datasets import contents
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
# These name the machine, the release or the bytes of other files, which are themselves compared.
UNCOMPARED_KEYS = {"renderer", "groundtrace", "generator", "files_sha256"}


@pytest.mark.parametrize("recipe", ROUNDED_HASHES, ids=lambda recipe: getattr(recipe, "name", recipe))
def test_a_released_recipe_keeps_its_configuration_hash(recipe):
    text = json.dumps(make_plan(recipe, Overrides()).capture().config)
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


def decoded(name, content):
    """A file's meaning, which does not depend on the processor or on an encoder's choices."""
    match name.rpartition(".")[2]:
        case "json":
            return json.loads(content)
        case "jsonl":
            return [json.loads(line) for line in content.splitlines()]
        case "yaml":
            return yaml.safe_load(content)
        case "txt":
            return [np.array(line.split(), dtype=float) for line in content.decode().splitlines()]
        case "png":
            return np.asarray(Image.open(io.BytesIO(content)))
        case "npy":
            return np.load(io.BytesIO(content))
        case "ply":
            return trimesh.load(io.BytesIO(content), "ply", process=False, skip_materials=True).triangles
        case "mp4":
            return [(frame.width, frame.height) for frame in av.open(io.BytesIO(content)).decode(video=0)]
        case "zip" | "npz":
            archive = zipfile.ZipFile(io.BytesIO(content))
            return {member: decoded(member, archive.read(member)) for member in archive.namelist()}
        case "tar":
            with tarfile.open(fileobj=io.BytesIO(content)) as shard:
                return [[one.name, decoded(one.name, shard.extractfile(one).read())] for one in shard]
    raise AssertionError(f"{name} is of no known kind")


def assert_same(was, now, where):
    if isinstance(was, dict):
        assert was.keys() == now.keys(), where
        for key in was.keys() - UNCOMPARED_KEYS:
            assert_same(was[key], now[key], f"{where}/{key}")
    elif isinstance(was, list):
        assert len(was) == len(now), where
        for index, pair in enumerate(zip(was, now, strict=True)):
            assert_same(*pair, f"{where}/{index}")
    elif np.asarray(was).dtype.kind == "f":
        np.testing.assert_allclose(now, was, rtol=1e-6, atol=1e-6, err_msg=where)
    else:
        np.testing.assert_array_equal(now, was, err_msg=where)


def dataset_in(folder):
    files = contents(folder, ["groundtrace_export.json", ".groundtrace/"])
    return {name: decoded(name, content) for name, content in files.items() if "logs/export/" not in name}


def with_keypoints_of_the_nut(was, now):
    """The first release ignored the nut's symmetry, so that its corners could not be learnt."""
    for name in (name for name in was if name.endswith(".txt")):
        for old, new in zip(was[name], now[name], strict=True):
            if old[0] == 1:
                old[5:-3] = new[5:-3]
    return was


@pytest.mark.parametrize(("source", "format_name"), EXPORTS)
def test_every_format_gives_what_it_gave_and_leaves_a_finished_export_alone(stored, source, format_name):
    released = stored / f"exports/{source}-{format_name}"
    command = ["export", stored / source, "--format", format_name]
    if format_name in ("tracks", "tapvid3d"):
        command += ["--points", 16]
    was = dataset_in(released)
    if (source, format_name) == ("bop_source", "yolo-pose"):  # of one scene, which it also validated on
        run(*command, "--val", 0, "--out", stored / "again")
        del was["data.yaml"]["val"]
        assert_same(was, dataset_in(stored / "again"), format_name)
        assert error_codes(released) == {"split-leak"}
        return
    run(*command, "--out", stored / "again")
    if (source, format_name) == ("dump", "yolo-pose"):
        was = with_keypoints_of_the_nut(was, dataset_in(stored / "again"))
    assert_same(was, dataset_in(stored / "again"), format_name)

    run(*command, "--out", released)
    assert_same(was, dataset_in(released), format_name)


def test_a_released_track_sample_passes_the_check(stored):
    assert not error_codes(stored / "exports/clip_dump-tracks")
