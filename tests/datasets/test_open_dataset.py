"""`open_dataset` gives the same images, whatever they are stored as."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import groundtrace
from groundtrace.core.camera import Camera
from groundtrace.core.mask import Mask
from groundtrace.datasets.bop.image_files import mask_png, read_mask
from support.commands import run
from support.datasets import copy
from support.paths import CHECKOUT, DATA
from support.raycast import image as read_png, load, mask

DUMP = DATA / "dump_v1"


@pytest.mark.parametrize("format_name", ["bop", "pack"])
def test_a_dump_and_its_export_give_equal_cameras_poses_and_masks(tmp_path, format_name):
    run("export", DUMP, "--format", format_name, "--out", tmp_path / "out")
    dump = groundtrace.open_dataset(DUMP)
    export = groundtrace.open_dataset(tmp_path / "out")
    assert len(dump) == len(export) == 4
    assert dump.classes == export.classes == {0: "bracket", 8: "écrou", 18: "can"}
    for first, second in zip(dump, export, strict=True):
        assert first.camera == second.camera
        assert np.allclose(first.camera_from_world, second.camera_from_world)
        assert np.array_equal(first.rgb, second.rgb)
        assert first.depth_m.dtype == second.depth_m.dtype == np.float32
        assert np.abs(first.depth_m - second.depth_m).max() < 6e-5
        assert None in [instance.obj_id for instance in first.instances]
        labelled = [[one for one in image.instances if one.obj_id is not None] for image in (first, second)]
        for ours, theirs in zip(*labelled, strict=True):
            assert ours.obj_id == theirs.obj_id
            assert np.allclose(ours.camera_from_model, theirs.camera_from_model)
            assert np.array_equal(np.asarray(ours.mask_visib), np.asarray(theirs.mask_visib))
            assert np.array_equal(np.asarray(ours.mask), np.asarray(theirs.mask))
            assert ours.visib_fract == theirs.visib_fract > 0


def test_a_dataset_of_another_writer_reads_as_its_files_say():
    scene = DATA / "tabletop/train_pbr/000000"
    dataset = groundtrace.open_dataset(DATA / "tabletop")
    image = dataset[-3]
    assert (len(dataset), image.image_id, image.number) == (8, 5, 5)
    camera = load(scene / "scene_camera.json")["5"]
    assert image.camera.K.ravel().tolist() == camera["cam_K"]
    assert np.allclose(image.depth_m * 1000, read_png(scene / "depth/000005.png") * camera["depth_scale"])
    rows = zip(load(scene / "scene_gt.json")["5"], load(scene / "scene_gt_info.json")["5"], strict=True)
    for instance, (pose, info) in zip(image.instances, rows, strict=True):
        assert np.allclose(instance.camera_from_model[:3, 3] * 1000, pose["cam_t_m2c"])
        assert np.array_equal(np.asarray(instance.mask), mask(scene, "mask", 5, instance.index))
        assert instance.visib_fract == pytest.approx(info["visib_fract"], abs=0.01)
    with pytest.raises(IndexError):
        dataset[8]
    assert [one.image_id for one in dataset[1:6:2]] == [1, 3, 5]


@pytest.mark.parametrize("source", [DUMP, DATA / "closeup"], ids=["dump", "bop"])
def test_datasets_and_images_are_lazy_and_can_be_pickled(tmp_path, source):
    root = copy(source, tmp_path / "data")
    expected = groundtrace.open_dataset(source)[1]
    pixel_files = [path for path in root.rglob("*") if path.suffix == ".npy" or "mask" in path.parent.name]
    for path in pixel_files:
        path.write_bytes(b"")
    dataset = pickle.loads(pickle.dumps(groundtrace.open_dataset(root)))
    image = pickle.loads(pickle.dumps(dataset[1]))
    shutil.copytree(source, root, dirs_exist_ok=True)
    assert np.array_equal(image.depth_m, expected.depth_m)
    assert np.array_equal(image.instances[0].mask_visib, expected.instances[0].mask_visib)


def test_masks_that_do_not_line_up_with_their_poses_are_refused():
    image = groundtrace.open_dataset(DATA / "version_1/original")[0]
    assert len(image.instances) == 2
    with pytest.raises(groundtrace.InputError, match="do not match its poses"):
        np.asarray(image.instances[0].mask_visib)


def test_the_training_example_learns_with_two_loader_workers():
    pytest.importorskip("torch")
    command = [sys.executable, CHECKOUT / "docs/examples/train.py", DUMP]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert losses[-1] < losses[0]


_FORKING_LOADER = """
import multiprocessing, sys
import numpy as np, groundtrace
dump, bop = map(groundtrace.open_dataset, sys.argv[1:])
def item(index):
    whole = [instance.mask.count for instance in dump[index].instances]
    return whole, float(np.nansum(bop[index].object_coordinates_m))
expected = [item(0), item(1)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(item, [0, 1]).get(60) == expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="loaders fork on Linux only")
def test_a_loader_may_fork_after_its_parent_has_rendered_masks():
    command = [sys.executable, "-c", _FORKING_LOADER, DUMP, DATA / "closeup"]
    subprocess.run(command, check=True, env=os.environ | {"LP_NUM_THREADS": "2"})  # threads that a fork loses


def test_our_own_masks_are_read_as_a_png_library_reads_them(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(200):
        width, height = (int(side) for side in rng.integers(1, 70, 2))
        pixels = rng.random((height, width)) < rng.choice([0, 0.01, 0.5, 1])
        top, bottom = np.sort(rng.integers(0, height + 1, 2))
        pixels[:top] = pixels[bottom:] = False
        (tmp_path / "mask.png").write_bytes(mask_png(Mask.of(pixels), width, height))
        camera = Camera.from_fov(60, width, height)
        read = read_mask(tmp_path / "mask.png", camera).over(camera.image)
        assert np.array_equal(read, read_png(tmp_path / "mask.png") > 0)
