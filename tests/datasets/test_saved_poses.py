"""A pose that is corrected in a run is used wherever the run is read."""

import numpy as np
import pytest

import groundtrace
from groundtrace.datasets.bop.layout import find_dataset
from groundtrace.tools.edit_poses import PoseEdit, edit_scene
from support.commands import error_codes, refused, run
from support.datasets import contents, copy, editing
from support.paths import DATA
from support.raycast import cast, load, mask

SCENE = "bop/train_pbr/000001"


@pytest.fixture
def folder(tmp_path):
    """A run whose BOP dataset lacks the first class, so that its indices are not the dump's."""
    dump = copy(DATA / "dump_v1", tmp_path / "run/dump")
    run("export", dump, "--format", "bop", "--classes", "8,18", "--out", tmp_path / "run/bop")
    return tmp_path / "run"


def move(folder, index, shift_m):
    """Moves an instance of the run's last image, and returns its new pose."""
    instance = groundtrace.open_dataset(folder / "bop")[3].instances[index]
    after = instance.camera_from_model.copy()
    after[:3, 3] += shift_m
    (stream,) = find_dataset(folder / SCENE).streams
    with edit_scene(stream, "save-poses", shift_m, groundtrace.PoseOptions()) as scene:
        scene.apply(1, [PoseEdit(instance.index, instance.obj_id, instance.camera_from_model, after)])
    return after


def instances_at(image, pose):
    return [one for one in image.instances if np.allclose(one.camera_from_model, pose)]


def test_the_run_its_exports_and_its_pack_have_the_saved_pose_and_masks_to_match(folder, tmp_path):
    run("export", folder, "--format", "coco", "--out", tmp_path / "coco")
    rendered = groundtrace.open_dataset(folder)[3]
    move(folder, -1, [0.01, 0, 0])
    after = move(folder, -1, [0.02, 0, -0.03])
    for name in ("bop", "pack", "coco"):
        run("export", folder, "--format", name, "--out", tmp_path / name)

    saved = mask(folder / SCENE, "mask_visib", 1, len(load(folder / SCENE / "scene_gt.json")["1"]) - 1)
    for source in (folder, tmp_path / "bop", tmp_path / "pack"):
        (instance,) = instances_at(groundtrace.open_dataset(source)[3], after)
        triangles = instance.mesh_m.vertices[instance.mesh_m.faces] @ after[:3, :3].T + after[:3, 3]
        silhouette = np.isfinite(cast(triangles, rendered.camera.K, *rendered.size))
        assert (np.asarray(instance.mask) ^ silhouette).sum() <= 2 < silhouette.sum()
        assert np.array_equal(instance.mask_visib, saved)
    pairs = zip(rendered.instances, groundtrace.open_dataset(folder)[3].instances, strict=True)
    (before,) = [old for old, new in pairs if not np.allclose(old.camera_from_model, new.camera_from_model)]
    assert not np.array_equal(before.mask_visib, saved)
    annotations = load(tmp_path / "coco/annotations/val.json")["annotations"]
    (annotation,) = [one for one in annotations if before.provenance.items() <= one.items()]
    assert annotation["bbox"][:2] == np.argwhere(saved).min(axis=0)[::-1].tolist()
    assert not error_codes(folder / "dump") | error_codes(tmp_path / "pack")

    run("undo", folder / "bop")
    assert not instances_at(groundtrace.open_dataset(folder)[3], after)


def test_a_saved_pose_outlasts_renumbering_and_an_export_into_the_runs_own_folder(folder):
    gone = move(folder, 0, [5, 0, 0])
    after = move(folder, -1, [0.02, 0, 0])
    run("repair", folder / "bop", "--in-place", "--drop", "invisible", "--trust-poses")
    assert not instances_at(groundtrace.open_dataset(folder / "bop")[3], gone)
    files = contents(folder / SCENE)
    run("export", folder, "--format", "bop", "--classes", "8,18", "--out", folder / "bop")
    assert contents(folder / SCENE) == files
    image = groundtrace.open_dataset(folder)[3]
    assert [len(instances_at(image, pose)) for pose in (gone, after)] == [1, 1]


def test_a_saved_pose_that_can_no_longer_be_attributed_is_refused(folder, tmp_path):
    move(folder, -1, [0.02, 0, 0])
    with editing(folder / SCENE / "scene_gt.json") as poses:
        del poses["1"][0]
    assert "has corrected poses" in refused("export", folder, "--format", "coco", "--out", tmp_path / "coco")
