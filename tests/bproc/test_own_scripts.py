"""write_bop and write_dump, on scenes with known answers that a real BlenderProc script builds."""

from pathlib import Path

import numpy as np
import pytest

from support.blender import blenderproc_run
from support.commands import error_codes, findings, refused, run
from support.paths import CHECKOUT
from support.raycast import cast_bop_image, image, load, mask, wrong_share_of_visible_masks

pytestmark = pytest.mark.blender

SCENE = "train_pbr/000000"


@pytest.fixture(scope="module")
def out(once):
    def make(folder):
        blenderproc_run(Path(__file__).with_name("scripts") / "own_scenes.py", folder, folder)
        for dump in folder.glob("*/dump"):
            run("export", dump, "--format", "bop", "--out", dump.with_name("exported"), "--drop", "none")

    return once("own_scenes", make)


@pytest.fixture(params=["written", "exported"])
def scene_of(request, out):
    """Each case goes both through write_bop, and through write_dump and export."""
    return lambda name: out / name / request.param / SCENE


def result(out, name):
    return load(out / "results.json")[name]


def test_stacked_plates_share_no_pixel(scene_of):
    scene = scene_of("plates")
    assert not (mask(scene, "mask_visib", 0, 0) & mask(scene, "mask_visib", 0, 1)).any()
    assert [row["visib_fract"] for row in load(scene / "scene_gt_info.json")["0"]] == pytest.approx(
        [0.5, 1], abs=0.02
    )
    assert [row["obj_id"] for row in load(scene / "scene_gt.json")["0"]] == [0, 8]


@pytest.mark.parametrize("name", ["step", "near"])
def test_an_unoccluded_part_is_wholly_visible(scene_of, name):
    scene = scene_of(name)
    assert mask(scene, "mask", 0, 0).sum() > 1500
    assert np.array_equal(mask(scene, "mask", 0, 0), mask(scene, "mask_visib", 0, 0))


@pytest.mark.parametrize("name", ["shapes", "link"])
def test_the_exported_models_under_their_poses_reproduce_cycles(scene_of, out, name):
    scene = scene_of(name)
    assert wrong_share_of_visible_masks(scene) < 0.001
    for image_id in (0, 1):
        seg = image(out / name / f"dump/frames/plugin_{image_id:06d}/seg.png").any(axis=2)
        assert np.count_nonzero(np.isfinite(cast_bop_image(scene, image_id)).any(axis=0) != seg) <= 2
    assert result(out, f"{name} unchanged")


def test_one_id_is_one_mesh(scene_of, out):
    scene = scene_of("shapes")
    obj_ids, info = (
        [row["obj_id"] for row in load(scene / "scene_gt.json")["0"]],
        load(scene.parents[1] / "models/models_info.json"),
    )
    assert obj_ids == [1, 100_000, 2, 100_001, 3, 3]
    assert [info[str(obj_id)]["category_id"] for obj_id in obj_ids] == [1, 1, 2, 1, 3, 3]
    assert "smooth differs in shape" in result(out, "shapes")


def test_a_moving_link_is_one_model_with_two_poses(scene_of):
    first, second = (rows[0] for rows in load(scene_of("link") / "scene_gt.json").values())
    assert first["obj_id"] == second["obj_id"] == 6
    assert not np.allclose(first["cam_R_m2c"], second["cam_R_m2c"], atol=0.1)


def test_depth_gets_a_scale_that_fits_and_the_sky_is_zero(scene_of):
    scene = scene_of("far")
    depth_mm = image(scene / "depth/000000.png") * load(scene / "scene_camera.json")["0"]["depth_scale"]
    assert np.array_equal(depth_mm > 0, seen := mask(scene, "mask_visib", 0, 0))
    assert np.count_nonzero(np.abs(depth_mm - cast_bop_image(scene, 0)[0])[seen] > 0.2) <= 2
    assert depth_mm.max() > 6553.5


def test_an_object_beyond_the_threshold_is_logged_by_name(out):
    assert "far" in result(out, "too_far") and "metre" in result(out, "too_far")
    assert load(out / "too_far/written/groundtrace_logs" / f"{SCENE}.json")["runs"][0]["too_far"] == {
        "0": ["far"]
    }


def test_a_call_whose_targets_are_all_too_far_fails_and_says_why(out):
    assert result(out, "all_too_far").startswith("refused")
    assert "beyond ignore_dist_thres (5 m): far" in result(out, "all_too_far")
    assert not (out / "all_too_far").exists()


def test_depth_and_identity_stop_at_the_same_transparent_surface(out):
    assert "first surface" in load(out / "glass/dump/capture.json")["identity"]["rule"]
    assert wrong_share_of_visible_masks(out / "glass/exported" / SCENE) < 0.001
    assert [row["visib_fract"] for row in load(out / "glass/exported" / SCENE / "scene_gt_info.json")["0"]][
        :2
    ] == [1, 1]
    assert not error_codes(out / "glass/dump")


def test_lens_distortion_is_refused(out):
    for name in ("distorted bop", "distorted dump", "resized"):
        assert result(out, name).startswith("refused") and "lens distortion" in result(out, name)
    assert not (out / "distorted").exists()


@pytest.mark.parametrize(
    ("name", "clearance_mm", "slope_deg", "surface"),
    [
        ("resting", 0, 0, "floor"),
        ("floating", 20, 0, "floor"),
        ("on ramp", 0, 15, "ramp"),
        ("stacked", 0, 0, "resting"),
        ("sunk", -10, 0, "floor"),
        ("crossing rod", 3, 0, "lower rod"),
        ("balanced", 0, 0, "spike"),
        ("nothing beneath", None, None, None),
    ],
)
def test_each_actor_records_its_clearance_over_the_ground(out, name, clearance_mm, slope_deg, surface):
    (ground,) = (
        a["ground"]
        for a in load(out / "ground/dump/frames/plugin_000000/frame.json")["actors"]
        if a["name"] == name
    )
    assert (ground["hit"], ground["surface"]) == (surface is not None, surface)
    if surface:
        assert (1000 * ground["clearance_m"], ground["slope_deg"]) == pytest.approx(
            (clearance_mm, slope_deg), abs=0.01
        )


def test_another_scripts_dump_never_overwrites_an_export(out):
    assert "another input" in refused(
        "export", out / "step/dump", "--format", "bop", "--out", out / "near/exported", "--drop", "none"
    )


def test_check_names_the_actors_that_do_not_rest(out):
    loose = [
        found["message"].split(" is ")[0].split(" has ")[0]
        for found in findings(out / "ground/dump")
        if found["code"] == "not-resting"
    ]
    assert loose == ["floating", "nothing beneath", "sunk", "crossing rod"]


def test_coco_opens_its_images_and_names_its_poses(out):
    scene = out / "hidden/written" / SCENE
    coco = load(scene / "scene_gt_coco.json")
    assert [annotation["gt_id"] for annotation in coco["annotations"]] == [0, 2]
    assert (
        load(scene / "scene_gt_info.json")["0"][0]["visib_fract"] == 1
    )  # an object that is not rendered hides nothing
    assert image(scene / coco["images"][0]["file_name"]).shape == (120, 160, 3)


def test_appending_declares_every_category_and_fills_chunks(out):
    scenes = sorted(out.glob("appended/train_pbr/*"))
    assert [[len(rows) for rows in load(scene / "scene_gt.json").values()] for scene in scenes] == [
        [1, 1, 1, 0, 0, 0, 1],
        [1, 1],
    ]
    coco = load(scenes[0] / "scene_gt_coco.json")
    assert [category["id"] for category in coco["categories"]] == [1, 2]
    assert [annotation["id"] for annotation in coco["annotations"]] == [1, 2, 3, 4]
    assert not error_codes(out / "appended")


def test_symmetries_are_written_on_request_even_for_a_model_that_was_stored_without(out):
    assert "symmetries_discrete" not in load(out / "appended/models/models_info.json")["1"]
    cube, monkey = load(out / "symmetric/models/models_info.json").values()
    turns = np.reshape(cube["symmetries_discrete"], (-1, 4, 4))
    assert len(turns) == 23
    assert np.abs(turns - np.rint(turns)).max() < 0.1
    assert not {"symmetries_discrete", "symmetries_continuous"} & monkey.keys()


def test_a_crash_and_two_writers_lose_and_double_nothing(out):
    assert (result(out, "1 writers"), result(out, "2 writers")) == ([9], [0, 0])
    gt = load(out / "shared" / SCENE / "scene_gt.json")
    assert list(gt.values()) == [gt["0"], gt["1"], gt["2"]] * 4
    assert not error_codes(out / "shared", "--deep")


def test_the_arguments_mean_what_they_mean_to_blenderproc(out):
    ours, native = out / "ours/mine", out / "native/mine"
    files = sorted(path.relative_to(native) for path in native.rglob("*.*"))
    assert len(files) == 11
    for name in files:
        if name.suffix != ".json":
            assert (
                np.abs(image(ours / name).astype(int) - image(native / name)).mean() < 1
                or name.parent.name == "depth"
            )
            continue
        for key, entry in load(native / name).items():
            pairs = (
                zip(load(ours / name)[key], entry, strict=True)
                if isinstance(entry, list)
                else [(load(ours / name)[key], entry)]
            )
            for mine, theirs in pairs:
                assert (
                    (mine.keys() == theirs.keys())
                    if isinstance(theirs, dict)
                    else mine == pytest.approx(theirs)
                )
                for field in theirs if isinstance(theirs, dict) else ():
                    assert mine[field] == pytest.approx(theirs[field], abs=1e-4)
    depths = [image(root / SCENE / "depth/000001.png") for root in (ours, native)]
    assert np.abs(depths[0].astype(int) - depths[1] * (depths[1] < 65535)).max() <= 1
    assert not error_codes(ours)
    assert "deprecated" in result(out, "m2mm") and result(out, "no appending").startswith("refused")
    assert np.linalg.norm(load(out / "m2mm" / SCENE / "scene_gt.json")["0"][0]["cam_t_m2c"]) == pytest.approx(
        450
    )


@pytest.mark.parametrize("kind", ["bop", "dump"])
def test_the_examples_run(tmp_path, kind):
    blenderproc_run(CHECKOUT / f"bproc_scripts/own_script_{kind}.py", tmp_path, tmp_path / "out")
    assert "0 errors" in run("check", tmp_path / "out").out
