"""What the driver does for every format: splits, resuming, options, records, and other packages' formats."""

import hashlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import groundtrace
from groundtrace.datasets.image import Image
from groundtrace.formats.splits import assign_splits
from support.commands import GROUNDTRACE, error_codes, refused, run
from support.datasets import contents, copy, editing, random_poses, write_scene
from support.paths import DATA
from support.raycast import load

DUMP = DATA / "dump_v1"
RECORD = "groundtrace_export.json"
FORMATS = ["bop", "coco", "yolo", "bop-webdataset"]


@pytest.fixture
def derived(monkeypatch):
    """The names of the images that exports in this process derive, as every derivation verifies its image."""
    names = []
    verify = Image.require_intact
    monkeypatch.setattr(Image, "require_intact", lambda image: (names.append(image.name), verify(image))[1])
    return names


def export(source, format_name, out, *flags):
    run("export", source, "--format", format_name, "--out", out, "--workers", 1, *flags)
    return out


def dataset_in(folder):
    return contents(folder, [RECORD, "displaced"])


def stop_after(images):
    def progress(stage, done, total):
        if done >= images:
            raise KeyboardInterrupt

    return progress


def test_splits_are_proportional_and_begin_with_one_scene_each():
    dealt = assign_splits(200, val=0.1, test=0.05)
    assert dealt[:3] == ["train", "val", "test"]
    assert [dealt.count(name) for name in ("train", "val", "test")] == [170, 20, 10]


@pytest.mark.parametrize("format_name", ["bop", "coco", "bop-webdataset"])
def test_no_scene_changes_its_split_when_a_missing_one_arrives(tmp_path, format_name):
    dump = copy(DUMP, tmp_path / "dump")
    first_scene = [dump / "frames/plugin_000000", dump / "frames/plugin_000001"]
    for frame in first_scene:
        frame.rename(tmp_path / frame.name)
    out = export(dump, format_name, tmp_path / "grown", "--val", 0.5)
    assert not [name for name in dataset_in(out) if "train" in name]
    for frame in first_scene:
        (tmp_path / frame.name).rename(frame)
    export(dump, format_name, out, "--val", 0.5)
    assert dataset_in(out) == dataset_in(export(dump, format_name, tmp_path / "whole", "--val", 0.5))


def test_a_test_share_that_leaves_nothing_beside_the_default_val_is_pointed_out(tmp_path):
    summary = groundtrace.export_dataset(DUMP, "coco", tmp_path / "out", options={"test": 0.9}, workers=1)
    assert any("left for training" in note for note in summary.notes)


def test_check_reports_a_scene_that_is_in_train_and_in_val(tmp_path):
    out = export(DUMP, "bop", tmp_path / "bop", "--val", 0.5)
    assert not error_codes(out)
    copy(out / "val_pbr/000001", out / "train_pbr/000001")
    assert error_codes(out) == {"split-leak"}


@pytest.mark.parametrize("format_name", ["bop", "coco", "yolo"])
def test_an_interrupted_export_derives_only_the_rest_and_a_finished_one_nothing(
    tmp_path, format_name, derived
):
    out = tmp_path / "stopped"
    with pytest.raises(KeyboardInterrupt):
        groundtrace.export_dataset(DUMP, format_name, out, workers=1, progress=stop_after(3))
    derived.clear()
    export(DUMP, format_name, out)
    assert derived == ["plugin_000002", "plugin_000003"]
    derived.clear()
    export(DUMP, format_name, out)
    assert derived == []
    assert contents(out) == contents(export(DUMP, format_name, tmp_path / "straight"))


@pytest.mark.parametrize("format_name", ["yolo", "pack"])
def test_an_export_continues_after_an_interrupt_at_any_move(tmp_path, format_name, monkeypatch):
    expected = contents(export(DUMP, format_name, tmp_path / "straight"))
    for stop_at in range(6):
        moves = itertools.count()

        def rename(path, target, stop_at=stop_at, moves=moves):
            if next(moves) == stop_at:
                raise KeyboardInterrupt
            return path.replace(target)

        out = tmp_path / f"stopped_{stop_at}"
        with monkeypatch.context() as patched:
            patched.setattr(Path, "rename", rename)
            run("export", DUMP, "--format", format_name, "--out", out, status=130)
        assert contents(export(DUMP, format_name, out)) == expected


def key_paths(content, above=()):
    for key, value in content.items() if isinstance(content, dict) else ():
        yield (*above, key)
        yield from key_paths(value, (*above, key))


@pytest.mark.parametrize("name", [RECORD, "groundtrace_logs/export/000000.json"])
def test_damage_to_any_key_of_a_record_is_named_or_mended(tmp_path, name):
    whole = export(DUMP, "yolo", tmp_path / "whole")
    for number, (*above, key) in enumerate(key_paths(load(whole / name))):
        out = copy(whole, tmp_path / str(number))
        with editing(out / name) as content:
            for step in above:
                content = content[step]
            if number % 2:
                del content[key]
            else:
                content[key] = [{}]
        run("trace", out, "--image", 0, "--index", 0, status=None)
        ran = run("export", DUMP, "--format", "yolo", "--out", out, status=None)
        assert "Exported 4 images with 16 labels" in ran.out or (ran.status == 2 and str(out) in ran.err)


@pytest.mark.parametrize(
    ("format_name", "flags"),
    [
        ("pack", ["--classes", "can"]),
        ("pack", ["--scenes", "0"]),
        ("pack", ["--val", "0.5"]),
        ("bop", ["--boxes", "amodal"]),
        ("bop", ["--points", "9"]),
        ("bop", ["--splits", "train_pbr"]),
        ("bop", ["--delta-mm", "3"]),
        ("coco", ["--drop", "none"]),
        ("coco", ["--sensors", "left"]),
        ("yolo-seg", ["--boxes", "amodal"]),
        ("tracks", ["--min-pixels", "9"]),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(tmp_path, format_name, flags):
    assert flags[0] in refused("export", DUMP, "--format", format_name, "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_a_bop_source_is_not_said_to_follow_a_profile(tmp_path):
    source = DATA / "version_1/repaired"
    assert "annotate" in refused(
        "export", source, "--format", "coco", "--out", tmp_path / "out", "--profile", "blenderproc"
    )


def test_check_honours_or_refuses_a_selection_of_a_dump(tmp_path):
    dump = copy(DUMP, tmp_path / "dump")
    (dump / "frames/plugin_000003/rgb.png").unlink()
    assert not error_codes(dump, "--scenes", 0)
    assert error_codes(dump, "--scenes", 1) == {"missing-file"}
    assert "no scene 99" in refused("check", dump, "--scenes", 99)
    assert "--model-unit" in refused("check", dump, "--model-unit", "m")


def test_an_image_that_was_replaced_in_the_source_is_exported_again(tmp_path):
    rng = np.random.default_rng(0)
    scene = write_scene(tmp_path / "bop", [random_poses(rng), random_poses(rng)])
    out = export(tmp_path / "bop", "yolo", tmp_path / "yolo", "--val", 0)
    first, second = sorted((scene / "rgb").iterdir())
    first.write_bytes(second.read_bytes() + b"\0")
    export(tmp_path / "bop", "yolo", out, "--val", 0)
    assert min((out / "images/train").iterdir()).read_bytes() == first.read_bytes()


def test_a_track_sample_lists_the_checksums_that_sha256sum_gives(clip_run, tmp_path):
    sample = export(clip_run, "tracks", tmp_path / "tracks", "--points", 8) / "clip_00000"
    listed = load(sample / "sample.json")["files_sha256"]
    assert "captions.json" in listed
    assert listed == {name: hashlib.sha256((sample / name).read_bytes()).hexdigest() for name in listed}


def test_a_copy_fills_a_folder_that_cannot_be_replaced_and_survives_a_stop(tmp_path, monkeypatch):
    """As a mount point does, this folder refuses to go, and refuses what is renamed into it from outside."""
    source = DATA / "version_1/repaired"
    run("annotate", source, "--out", tmp_path / "plain")
    mount = tmp_path / "mount"
    mount.mkdir()
    inode = mount.stat().st_ino
    arrivals = itertools.count()

    def rename(path, target):
        assert path.is_relative_to(mount) == Path(target).is_relative_to(mount)
        if Path(target).parent == mount and next(arrivals) == 1:
            raise KeyboardInterrupt
        return path.replace(target)

    monkeypatch.setattr(Path, "rename", rename)
    run("annotate", source, "--out", mount, status=130)
    run("annotate", source, "--out", mount)
    assert mount.stat().st_ino == inode
    assert contents(mount) == contents(tmp_path / "plain")


def test_another_package_adds_a_format_that_exports_resumes_and_traces(tmp_path):
    package = copy(Path(__file__).with_name("centres_format"), tmp_path / "package")
    assert len((package / "centres_format.py").read_text().splitlines()) < 40
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "uv", "pip", *install, package], check=True)
    out = tmp_path / "out"
    command = [*GROUNDTRACE, "export", DUMP, "--format", "centres", "--out", out, "--workers", "2"]

    def export_centres(*flags):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run([*command, *flags], env=environment, capture_output=True, text=True)

    assert export_centres("--separator", ";").returncode == 0
    kept = out / "train/plugin_000000.csv"
    lost = out / "val/plugin_000002.csv"
    written_at = kept.stat().st_mtime_ns
    whole = contents(out)
    assert len(kept.read_text().splitlines()[0].split(";")) == 3
    lost.unlink()
    assert export_centres("--separator", ";").returncode == 0
    assert contents(out) == whole
    assert kept.stat().st_mtime_ns == written_at
    assert "other options" in export_centres().stderr
    assert groundtrace.trace(out, "plugin_000002", 0).scene == 1
