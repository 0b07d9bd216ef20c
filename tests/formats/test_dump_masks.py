"""An export renders no silhouette that it does not need, and gives the same files for it."""

import shutil

import pytest

from groundtrace.formats import dump_masks
from support.commands import run
from support.datasets import contents, editing, unpack_stored


@pytest.fixture
def half_run(tmp_path):
    """Its first scene has four images and BOP labels. Its second has two images and no labels yet."""
    return unpack_stored("version_2", tmp_path) / "half_run"


@pytest.fixture
def rendered(monkeypatch):
    """The numbers of the images whose silhouettes were rendered."""
    numbers = []
    render = dump_masks.render_masks

    def spy(image, options):
        numbers.append(image.number)
        return render(image, options)

    monkeypatch.setattr(dump_masks, "render_masks", spy)
    return numbers


def exported(source, out, *words):
    run("export", source, "--format", *words, "--val", 0, "--workers", 1, "--out", out)
    return contents(out, ["groundtrace_export.json"])


@pytest.mark.parametrize("format_name", ["yolo", "yolo-seg", "yolo-obb", "yolo-pose"])
def test_yolo_renders_nothing(half_run, tmp_path, rendered, format_name):
    shutil.rmtree(half_run / "bop")
    exported(half_run, tmp_path / "out", format_name)
    assert rendered == []


@pytest.mark.parametrize(
    "words",
    [
        ["coco"],
        ["bop", "--min-pixels", 40],
        ["yolo", "--boxes", "amodal", "--min-visible", 0.9],
        ["bop-challenge", "--keep-lens"],
        ["bop-webdataset", "--keep-lens"],
    ],
    ids=lambda words: words[0],
)
def test_the_run_s_own_labels_stand_in_for_rendering_and_change_no_byte(half_run, tmp_path, rendered, words):
    with_labels = exported(half_run, tmp_path / "with", *words)
    assert rendered == [4, 5]
    shutil.rmtree(half_run / "bop")
    assert exported(half_run, tmp_path / "without", *words) == with_labels
    assert sorted(rendered[2:]) == list(range(6))


def test_a_plain_bop_export_regenerates_every_label(half_run, tmp_path, rendered):
    run("export", half_run, "--format", "bop", "--workers", 1, "--out", tmp_path / "out")
    assert rendered == list(range(6))


@pytest.mark.parametrize("damage", ["row", "mask", "options"])
def test_labels_that_are_not_as_generate_wrote_them_are_not_used(half_run, tmp_path, rendered, damage):
    expected = exported(half_run, tmp_path / "before", "coco", "--boxes", "amodal")
    scene = half_run / "bop/train_pbr/000000"
    if damage == "row":
        with editing(scene / "scene_gt_info_top.json") as rows:
            rows["0"][0]["px_count_all"] *= 2
    elif damage == "mask":
        shutil.copyfile(scene / "mask_top/000000_000001.png", scene / "mask_top/000000_000000.png")
    else:
        with editing(half_run / "bop/groundtrace_export.json") as record:
            record["options"]["profile"] = "blenderproc"
    rendered.clear()
    assert exported(half_run, tmp_path / "after", "coco", "--boxes", "amodal") == expected
    assert rendered == list(range(6))
