"""No scene, and no twin of one, is both trained on and held out."""

import os
import shutil
import tarfile
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import yaml

import groundtrace
from groundtrace.datasets.splits import mark_as_own, split_role
from support.commands import error_codes, findings, refused, run
from support.datasets import SHAPES, at, contents, editing, write_scene
from support.dumps import arrangement_in, write_run
from support.paths import DATA
from support.raycast import load

ROLE_OF_NAME = {
    **dict.fromkeys(["train_pbr", "train", "real_train", "Training"], "train"),
    **dict.fromkeys(["val", "real-validation"], "val"),
    **dict.fromkeys(["test", "real_test", "realTest2", "holdout"], "test"),
}


def export(sources, format_name, out, **options):
    return groundtrace.export_dataset(sources, format_name, out, options=options, workers=1)


def boxes(count):
    return [(arrangement, ["box"]) for arrangement in range(count)]


def write_bop(root, splits, scratch):
    """A BOP dataset that groundtrace has no records of. `splits` has each one's folders of arrangements."""
    for split, folders in splits.items():
        for number, arrangements in enumerate(folders):
            write_run(scratch / "run", [(k, ["box", "cone"]) for k in arrangements], views=2)
            export(scratch / "run", "bop-challenge", scratch / "out")
            (root / split).mkdir(parents=True, exist_ok=True)
            (scratch / "out/train_pbr/000000").rename(root / split / f"{number:06d}")
            shutil.copytree(scratch / "out/models", root / "models", dirs_exist_ok=True)
            shutil.rmtree(scratch)
    return root


def yolo_images(out):
    entry = yaml.safe_load((out / "data.yaml").read_text())
    return {key: sorted((out / entry[key]).iterdir()) for key in ("train", "val", "test") if entry.get(key)}


@pytest.mark.parametrize(
    ("name", "role"),
    [
        *ROLE_OF_NAME.items(),
        ("test_primesense", "test"),
        ("onboarding_static", "train"),
        ("trainval", "train"),
    ]
    + [(name, None) for name in ("real", "latest", "valves", "train_test", "contest")],
)
def test_a_splits_name_is_read_by_its_words(name, role):
    assert split_role(name) == role


def test_open_dataset_gives_the_training_splits_unless_there_are_none(tmp_path):
    for k, split in enumerate(["real_test", "train_pbr", "train_real", "val"]):
        write_scene(tmp_path, [[at(10 * k, 0, 500)]], f"{split}/000000")

    def splits(path, *selected):
        return [
            image.split for image in groundtrace.open_dataset(path, selection=groundtrace.Selection(selected))
        ]

    assert splits(tmp_path) == ["train_pbr", "train_real"]
    assert splits(tmp_path, "val", "train_pbr") == ["train_pbr", "val"]
    assert splits(tmp_path / "real_test") == ["real_test"]
    assert groundtrace.check(tmp_path).images == 4
    (tmp_path / "train_real").rename(tmp_path / "extra")
    with pytest.warns(groundtrace.GroundtraceWarning, match="extra"):
        assert splits(tmp_path) == ["train_pbr"]
    shutil.rmtree(tmp_path / "train_pbr")
    with pytest.raises(groundtrace.InputError, match="extra does not say"):
        splits(tmp_path)
    shutil.rmtree(tmp_path / "extra")
    assert splits(tmp_path) == ["real_test", "val"]


def test_open_dataset_leaves_out_a_training_scene_that_is_held_out_too(tmp_path):
    root = write_bop(tmp_path / "bop", {"train": [[0], [1]], "real_test": [[2], [0]]}, tmp_path / "scratch")
    (root / "real_test/000000/scene_gt.json").write_text("damaged, which is no matter for training")
    with pytest.warns(groundtrace.GroundtraceWarning, match="twins.*train/000000"):
        assert {image.scene for image in groundtrace.open_dataset(root)} == {"train/000001"}
    shutil.rmtree(root / "train/000001")
    with pytest.raises(groundtrace.InputError, match="twin"):
        groundtrace.open_dataset(root)
    assert len(groundtrace.open_dataset(root, selection=groundtrace.Selection(splits=["train"]))) == 2


def test_a_name_that_says_nothing_is_asked_about(tmp_path):
    root = write_bop(tmp_path / "bop", {"train": [[0]], "batch2": [[1]]}, tmp_path / "scratch")
    command = ["export", root, "--format", "coco", "--val", 0, "--out", tmp_path / "out"]
    assert "batch2 does not say" in refused(*command)
    assert "2 in train" in run(*command, "--splits", "train,batch2").out


def test_only_a_test_split_that_is_ones_own_is_edited_without_asking(tmp_path):
    write_scene(tmp_path, [[at(0, 0, 500)]], "real_test/000000")
    assert "--include-test" in refused("annotate", tmp_path, "--in-place")
    mark_as_own(tmp_path, "real_test")
    run("annotate", tmp_path, "--in-place")


@pytest.mark.parametrize(
    ("splits", "kept"),
    [
        ({"train": [[0]]}, {"train"}),
        ({"train": [[0], [0]]}, {"train"}),
        ({"train": [[0]], "test": [[1]]}, {"train", "test"}),
        ({"test": [[0], [1]]}, {"test"}),
    ],
)
def test_yolo_refuses_what_cannot_be_split_unless_told_to_do_without_val(tmp_path, splits, kept):
    root = write_bop(tmp_path / "bop", splits, tmp_path / "scratch")
    command = ["export", root, "--format", "yolo", "--out", tmp_path / "out"]
    assert "--val 0" in refused(*command)
    assert not (tmp_path / "out").exists()
    run(*command, "--val", 0)
    assert {key: files[0].parent.name for key, files in yolo_images(tmp_path / "out").items()} == {
        key: key for key in kept
    }
    # Ultralytics reads no data.yaml that lacks one of these, even to evaluate on `test`.
    assert {"train", "val"} <= yaml.safe_load((tmp_path / "out/data.yaml").read_text()).keys()


@pytest.mark.parametrize("views", [1, 3])
def test_a_folder_that_groundtrace_filled_is_split_by_its_views_scenes(tmp_path, views):
    export(write_run(tmp_path / "run", boxes(5), views=views), "bop-challenge", tmp_path / "bop")
    export(tmp_path / "bop", "yolo", tmp_path / "out")
    assert [int(file.stem[-6:]) // views for file in yolo_images(tmp_path / "out")["val"]] == [1] * views


def test_another_writers_folders_are_split_by_world_poses_also_where_one_cuts_a_scene(tmp_path, monkeypatch):
    monkeypatch.setattr("groundtrace.formats.bop_challenge.VIEWS_IN_A_CHUNK", 10)
    export(write_run(tmp_path / "run", boxes(5), views=4), "bop-challenge", tmp_path / "bop")
    shutil.rmtree(tmp_path / "bop/groundtrace_logs")
    export(tmp_path / "bop", "yolo", tmp_path / "out", val=0.5)
    scenes = {
        split: Counter((10 * int(file.stem[-13:-7]) + int(file.stem[-6:])) // 4 for file in files)
        for split, files in yolo_images(tmp_path / "out").items()
    }
    assert scenes == {"train": {0: 4, 2: 4, 4: 4}, "val": {1: 4, 3: 4}}


def test_a_video_of_moving_objects_is_one_scene(tmp_path):
    scene = write_scene(tmp_path / "bop", [[at(5 * k, 0, 500)] for k in range(3)])
    with editing(scene / "scene_camera.json") as cameras:
        for camera in cameras.values():
            camera |= {"cam_R_w2c": np.eye(3).ravel().tolist(), "cam_t_w2c": [0, 0, 0]}
    assert "--val 0" in refused("export", tmp_path / "bop", "--format", "yolo", "--out", tmp_path / "out")


@pytest.mark.parametrize("as_bop", [False, True])
def test_classes_that_take_turns_each_get_their_share(tmp_path, as_bop):
    parts = dict.fromkeys("abcde", SHAPES[1])
    source = write_run(tmp_path / "run", [(k, ["abcde"[k % 5]]) for k in range(25)], parts)
    if as_bop:
        export(source, "bop", tmp_path / "bop")
    export(tmp_path / "bop" if as_bop else source, "yolo", tmp_path / "out")
    for split, share in (("train", 4), ("val", 1)):
        classes = Counter(file.read_text()[0] for file in (tmp_path / "out/labels" / split).iterdir())
        assert classes == dict.fromkeys("01234", share)


def test_extending_a_run_moves_no_scene_and_an_export_that_would_is_refused(tmp_path):
    scenes = [(k, [["box"], ["cone", "ring"], []][k % 3]) for k in range(12)]
    folder = write_run(tmp_path / "run", scenes)
    frames = sorted(folder.glob("dump/frames/*"))
    for frame in frames[7:]:
        frame.rename(tmp_path / frame.name)
    export(folder, "yolo", tmp_path / "out")
    for frame in frames[7:]:
        (tmp_path / frame.name).rename(frame)
    export(folder, "yolo", tmp_path / "out")
    assert sum(map(len, yolo_images(tmp_path / "out").values())) == 12

    folder = write_run(tmp_path / "shard", boxes(4))
    (folder / "dump/frames/plugin_000001").rename(tmp_path / "late")
    export(folder, "yolo", tmp_path / "early")
    (tmp_path / "late").rename(folder / "dump/frames/plugin_000001")
    before = contents(tmp_path / "early")
    assert "no longer belongs" in refused("export", folder, "--format", "yolo", "--out", tmp_path / "early")
    assert contents(tmp_path / "early") == before


@contextmanager
def not_yet_rendered(run_folder, first_frame):
    frames = sorted(run_folder.glob("dump/frames/*"))[first_frame:]
    for frame in frames:
        frame.rename(run_folder / frame.name)
    yield
    for frame in frames:
        (run_folder / frame.name).rename(frame)


@pytest.mark.parametrize("format_name", ["yolo", "coco", "bop-challenge"])
def test_a_joined_export_is_extended_when_its_first_run_has_grown(tmp_path, format_name):
    runs = [write_run(tmp_path / "old", boxes(4)), write_run(tmp_path / "new", boxes(8)[4:])]
    out = tmp_path / "out"
    with not_yet_rendered(runs[0], 3):
        export(runs, format_name, out, val=0.25)
    export(runs, format_name, out, val=0.25)
    images = images_as_the_consumer_finds_them(out, format_name)
    shown = {split: sorted(map(arrangement_in, files)) for split, files in images.items()}
    assert shown == {"train": [0, 2, 3, 4, 6, 7], "val": [1, 5]}
    assert error_codes(out, "--strict") == {"unseen-class"}  # and no stray file


@pytest.mark.parametrize("format_name", ["yolo", "coco", "bop", "bop-challenge", "bop-webdataset"])
def test_no_format_moves_an_image_that_it_had_exported_for_training_into_val(tmp_path, format_name):
    """The first run grows by a val scene, whose twin in the second run has been trained on."""
    runs = [write_run(tmp_path / "old", boxes(2)), write_run(tmp_path / "new", boxes(4)[1:], noise=1)]
    out = tmp_path / "out"
    with not_yet_rendered(runs[0], 1):
        export(runs, format_name, out, val=0.25)
    before = contents(out)
    with pytest.raises(groundtrace.InputError, match="no longer belongs"):
        export(runs, format_name, out, val=0.25)
    assert contents(out) == before


@pytest.mark.parametrize("val", ["images/train", "images", ["images/val", "listed.txt"]])
def test_check_reads_the_splits_from_data_yaml(tmp_path, val):
    out = tmp_path / "out"
    export(DATA / "dump_v1", "yolo", out)
    (out / "listed.txt").write_text("./images/train/plugin_000001.png\n")
    (out / "data.yaml").write_text(yaml.safe_dump({"train": "images/train", "val": val}))
    assert "split-leak" in error_codes(out)


@pytest.mark.parametrize("format_name", ["yolo", "coco"])
def test_check_finds_an_image_under_another_name(tmp_path, format_name):
    export(DATA / "dump_v1", format_name, tmp_path)
    images = sorted(tmp_path.rglob("*.png"))
    shutil.copyfile(images[0], images[-1])
    (leak,) = [one for one in findings(tmp_path) if one["code"] == "split-leak"]
    assert "plugin_000003" in leak["path"] and "plugin_000000" in leak["message"]


@pytest.mark.parametrize("shared", ["poses", "picture", "nothing"])
def test_check_finds_a_twin_of_one_image_in_a_bop_dataset(tmp_path, shared):
    trained = write_scene(tmp_path, [[at(0, 0, 500)], [at(60, 0, 500), at(-60, 0, 500, 2)]])
    poses = [at(-60, 0, 500, 2), at(60 if shared == "poses" else 61, 0, 500)]
    held_out = write_scene(tmp_path, [poses], "real_test/000004")
    picture = (trained / "rgb/000001.png").read_bytes()
    (held_out / "rgb/000000.png").write_bytes(picture if shared == "picture" else picture + b"\0")
    assert ("split-leak" in error_codes(tmp_path, "--strict")) == (shared != "nothing")


def random_source(rng, folder, may_be_bop):
    """Returns the source's folder, and the arrangements that it holds out itself."""

    def arrangements(most):
        return rng.integers(0, 9, rng.integers(1, most + 1)).tolist()

    kind = rng.choice(["run", "rig", "pack", "bop", "bop", "challenge"][: 6 if may_be_bop else 3])
    if kind == "bop":
        names = rng.choice(list(ROLE_OF_NAME), rng.integers(1, 4), replace=False).tolist()
        splits = {name: [list(set(arrangements(3))) for _ in range(rng.integers(1, 3))] for name in names}
        held_out = {k for name in names if ROLE_OF_NAME[name] != "train" for one in splits[name] for k in one}
        return write_bop(folder / "bop", splits, folder / "scratch"), held_out
    scenes = [(k, ["box", "cone"]) for k in arrangements(5)]
    sensors = ["left", "right"] if kind == "rig" else []
    source = write_run(folder, scenes, views=2, sensors=sensors, noise=int(rng.integers(2)))
    if kind in ("pack", "challenge"):
        export(source, "pack" if kind == "pack" else "bop-challenge", folder / "derived")
        return folder / "derived", set()
    return source, set()


def images_as_the_consumer_finds_them(out, format_name):
    """By split, the bytes of each image's file."""
    if format_name.startswith("yolo"):
        return {split: [file.read_bytes() for file in files] for split, files in yolo_images(out).items()}
    if format_name == "coco":
        return {
            file.stem: [(out / "images" / image["file_name"]).read_bytes() for image in load(file)["images"]]
            for file in out.glob("annotations/*.json")
        }
    found = {}
    for split in out.iterdir():
        if not (role := ROLE_OF_NAME.get(split.name.removesuffix("_pbr"))):
            continue
        images = found.setdefault(role, [])
        images += [file.read_bytes() for file in split.glob("*/rgb*/*")]
        for path in split.rglob("*.tar"):
            with tarfile.open(path) as shard:
                images += [shard.extractfile(one).read() for one in shard if ".rgb." in one.name]
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("GROUNDTRACE_SPLIT_TRIALS", 24))))
@pytest.mark.slow
def test_no_scene_or_twin_is_both_trained_on_and_held_out(tmp_path, seed):
    rng = np.random.default_rng(seed)
    format_name = ["yolo", "coco", "bop-challenge", "bop", "yolo-seg", "bop-webdataset"][seed % 6]
    may_be_bop = format_name not in ("bop", "bop-webdataset")
    sources = [random_source(rng, tmp_path / str(k), may_be_bop) for k in range(rng.choice([1, 1, 2]))]
    options = {"val": [None, None, 0, 0.3, 0.5][rng.integers(5)], "test": [0, 0.25][rng.integers(2)]}
    out = tmp_path / "out"
    try:
        export([source for source, _ in sources], format_name, out, **options)
    except groundtrace.InputError as error:
        assert format_name.startswith("yolo") and options["val"] != 0 and "--val 0" in str(error)
        export([source for source, _ in sources], format_name, out, **options | {"val": 0})

    images = images_as_the_consumer_finds_them(out, format_name)
    shown = {split: set(map(arrangement_in, files)) for split, files in images.items()}
    trained = shown.pop("train", set())
    held_out = set().union(*shown.values())
    assert trained | held_out
    assert not trained & held_out
    assert set().union(*(own for _, own in sources)) <= held_out
    assert "split-leak" not in error_codes(out, "--strict")
