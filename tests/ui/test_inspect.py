"""Inspect shows what is on disk, and a pose that is moved there is saved or refused, never ignored."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support.commands import error_codes, run
from ui.datasets import SCENE, copy_of, edit_json, pose_counts, with_pose_outside
from ui.remote import MODULE, BlenderError, files_in

pytestmark = [pytest.mark.blender, pytest.mark.usefixtures("inspector")]


@pytest.fixture
def inspector(blender):
    blender.run(f"""
        bpy.ops.wm.read_homefile(use_factory_startup=True)
        settings = bpy.context.window_manager.groundtrace
        settings.show_fit = False
        refresh = sys.modules["{MODULE}.frontends.blender.inspection.scene_sync"]

        def shown():
            return bpy.data.scenes["groundtrace Inspect"]

        def models():
            return [obj for obj in shown().objects if "state" in obj["groundtrace"]]
    """)
    yield
    blender.run("bpy.ops.wm.read_homefile(use_factory_startup=True)")


def records(dataset, name):
    return json.loads((dataset / SCENE / f"{name}.json").read_text())


def most_visible(dataset, image):
    return int(np.argmax([row["px_count_visib"] for row in records(dataset, "scene_gt_info")[str(image)]]))


def test_a_moved_pose_is_saved_with_its_labels_and_undo_restores_the_bytes(blender, tmp_path):
    right = tmp_path / "right"
    run("annotate", copy_of("closeup", tmp_path), "--out", right)
    index = most_visible(right, 1)
    wrong = shutil.copytree(right, tmp_path / "wrong")

    def spoil(gt):
        gt["1"][index]["cam_t_m2c"][0] += 30
        gt["1"][index]["own_key"] = "kept"

    edit_json(wrong / SCENE / "scene_gt.json", spoil)
    run("annotate", wrong, "--out", dataset := tmp_path / "dataset", "--drop", "none", "--trust-poses")
    before = files_in(dataset)

    blender.call("inspect", dataset=dataset, image=1)
    blender.run("models()[index].location.x -= 0.030", index=index)  # Blender's x is the camera's here
    with pytest.raises(BlenderError, match="Save or discard the poses"):
        blender.call("regenerate_annotations", dataset=dataset, in_place=True)
    blender.call("save_poses")

    saved = records(dataset, "scene_gt")["1"][index]
    for key in ("cam_t_m2c", "cam_R_m2c"):
        assert saved[key] == pytest.approx(records(right, "scene_gt")["1"][index][key], abs=1e-3)
    assert saved["own_key"] == "kept"
    for mask in (right / SCENE).glob("mask*/000001_*.png"):
        ours = Image.open(dataset / mask.relative_to(right))
        assert np.count_nonzero(np.array(ours) != np.array(Image.open(mask))) <= 1
    changed = {
        name for name, content in files_in(dataset / SCENE).items() if content != before[f"{SCENE}/{name}"]
    }
    assert all(name.endswith(".json") or "/000001_" in name for name in changed)
    assert not error_codes(dataset, "--deep")
    with pytest.raises(BlenderError, match="No pose was moved"):
        blender.call("save_poses")

    place = blender.run("models()[index].location.x")
    blender.call("undo", dataset=dataset)
    assert files_in(dataset) == before
    assert blender.run("models()[index].location.x") == pytest.approx(place + 0.030, abs=1e-5)


def test_a_move_that_is_no_pose_or_is_out_of_date_is_refused(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    blender.call("inspect", dataset=dataset, image=0)
    blender.run("models()[0].scale.x = 2")
    with pytest.raises(BlenderError, match="scaled"):
        blender.call("save_poses")
    blender.call("discard_poses")

    blender.run("models()[0].rotation_euler.z += 1")
    edit_json(dataset / SCENE / "scene_gt.json", lambda gt: gt["0"][0].update(cam_t_m2c=[0, 0, 400]))
    before = files_in(dataset)
    with pytest.raises(BlenderError, match="the file has changed since"):
        blender.call("save_poses")
    assert files_in(dataset) == before


def test_inspect_and_the_findings_follow_the_dataset(blender, tmp_path):
    dataset = with_pose_outside(tmp_path)
    poses = pose_counts(dataset)[1]
    movable = "sum('home' in model['groundtrace'] for model in models())"
    blender.call("inspect", dataset=dataset, image=1)
    assert blender.run(movable) == poses

    before = files_in(dataset)
    blender.call("repair", dataset=dataset, dry_run=True)
    assert files_in(dataset) == before
    assert "drop pose 0 (outside)" in blender.run("settings.findings[0].message")
    offer = blender.outcome()["offer"]
    blender.call(offer["operator"], **offer["properties"], in_place=True)
    assert blender.run(movable) == pose_counts(dataset)[1] < poses

    blender.call("undo", dataset=dataset)
    assert blender.run(f"{movable}, len(settings.findings)") == [poses, 0]

    edit_json(dataset / SCENE / "scene_gt.json", lambda gt: gt["1"].pop())  # as a command in a terminal would
    assert blender.run(f"refresh.keep_current()\n{movable}") == poses - 1

    mask = min(dataset.glob(f"{SCENE}/mask_visib/000001_*"))
    labelled = "refresh.keep_current()\nsum(shown().camera.data.background_images[1].image.pixels[:][3::4])"
    painted = blender.run(f"settings.show_masks = True\n{labelled}")
    Image.new("L", Image.open(mask).size, 255).save(mask)  # where it lies, so that its folder stays as it is
    assert blender.run(labelled) > painted

    other = copy_of("closeup", tmp_path)
    assert blender.run(f"settings.dataset = other\n{movable}", other=other) == pose_counts(other)[1]
    assert blender.run("settings.image = 7\nsettings.dataset = dataset\nsettings.image", dataset=dataset) == 1


def test_stepping_through_findings_shows_each_ones_image(blender, tmp_path):
    dataset = copy_of("tabletop", tmp_path)
    edit_json(dataset / SCENE / "scene_gt_info.json", lambda info: [info[image].pop() for image in "25"])
    blender.call("check", dataset=dataset)
    expected = blender.run("[row.image for row in settings.findings if row.image >= 0]")
    assert {2, 5} <= set(expected)
    blender.run("settings.finding_index = len(settings.findings) - 1")
    step = "bpy.ops.groundtrace.finding_step()\nshown()['groundtrace']['image']"
    assert [blender.run(step) for _ in expected] == expected


def test_saving_a_pose_takes_away_the_findings_of_its_image_alone(blender, tmp_path):
    dataset = copy_of("tabletop", tmp_path)
    edit_json(dataset / SCENE / "scene_gt_info.json", lambda info: [info[image].pop() for image in "257"])
    blender.call("check", dataset=dataset)
    images = "[row.image for row in settings.findings]"
    listed = blender.run(images)
    blender.run("settings.finding_index = index", index=listed.index(5))
    blender.call("inspect_finding")
    blender.run("models()[0].location.x += 0.001")
    blender.call("save_poses")
    assert blender.run(images) == [image for image in listed if image != 5]
    assert blender.run("bpy.ops.groundtrace.finding_step()\nshown()['groundtrace']['image']") == 7


def test_a_rigs_sensors_are_shown_and_corrected_one_at_a_time(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    for path in list((dataset / SCENE).iterdir()):
        copy = shutil.copytree if path.is_dir() else shutil.copy
        copy(path, path.with_stem(f"{path.stem}_left"))
        path.rename(path.with_stem(f"{path.stem}_right"))
    before = files_in(dataset / SCENE)
    blender.call("inspect", dataset=dataset, scene=f"{SCENE}:right")
    blender.run("models()[index].location.x += 0.002", index=0)
    blender.call("save_poses")
    changed = [name for name, content in files_in(dataset / SCENE).items() if content != before[name]]
    assert "scene_gt_right.json" in changed
    assert all("_right" in name for name in changed)
    blender.call("inspect_step", step=-1)
    assert blender.run("shown()['groundtrace']['scene']") == f"{SCENE}:left"


def test_a_fisheye_of_a_rig_is_shown_undistorted_and_the_panel_derives_and_checks_its_run(
    blender, rig_run, tmp_path
):
    folder = shutil.copytree(rig_run, tmp_path / "run")
    blender.call("inspect", dataset=folder, scene="000000:fish", image=1)
    width, height, pixels = blender.run(
        """
        scene = shown()
        scene.render.engine, scene.render.film_transparent, scene.render.filepath = "CYCLES", True, path
        scene.cycles.samples, scene.cycles.use_denoising = 2, False
        bpy.ops.render.render(write_still=True, scene=scene.name)
        picture = scene.camera.data.background_images[0].image
        [*picture.size, picture.pixels[:]]
        """,
        path=tmp_path / "models.png",
    )
    red, green = np.reshape(pixels, (height, width, 4))[::-1, :, :2].transpose(2, 0, 1)
    models = np.array(Image.open(tmp_path / "models.png"))[..., 3] > 127
    assert models.sum() > 300 and (models & (green > red)).sum() / (models | (green > red)).sum() > 0.75

    blender.call("regenerate_annotations", dataset=folder)
    masks = [files_in(folder / name / SCENE / "mask_visib_fish") for name in ("bop", "bop_regenerated")]
    assert masks[0] and masks[0] == masks[1]
    blender.call("check", dataset=folder)
    assert blender.outcome()["status"] == "done"


def test_the_overlays_are_the_stored_masks_boxes_and_depth(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    scene = dataset / SCENE
    depth_m = (
        np.array(Image.open(scene / "depth/000000.png"))
        * records(dataset, "scene_camera")["0"]["depth_scale"]
        / 1000
    )
    alpha = "shown().camera.data.background_images[1].image.pixels[:][3::4]"
    blender.call("inspect", dataset=dataset, image=0)

    drawn = np.reshape(blender.run(f"settings.show_masks = True\n{alpha}"), depth_m.shape)[::-1] > 0
    stored = np.any([np.array(Image.open(path)) for path in scene.glob("mask_visib/000000_*")], axis=0)
    assert np.array_equal(drawn, stored)

    drawn = blender.run(f"settings.show_masks, settings.show_boxes = False, True\n{alpha}")
    expected = np.zeros(depth_m.shape, dtype=bool)
    for x, y, width, height in (
        row["bbox_visib"] for row in records(dataset, "scene_gt_info")["0"] if row["px_count_visib"]
    ):
        expected[[y, y + height], x : x + width + 1] = expected[y : y + height + 1, [x, x + width]] = True
    assert np.array_equal(np.reshape(drawn, depth_m.shape)[::-1] > 0, expected)

    points = blender.run("""
        from bpy_extras.object_utils import world_to_camera_view
        settings.show_depth = True
        cloud = shown().objects["groundtrace Depth"]
        corners = cloud.data.vertices
        centres = [(corners[k].co + corners[k + 2].co) / 2 for k in range(0, len(corners), 4 * 97)]
        [world_to_camera_view(shown(), shown().camera, cloud.matrix_world @ centre) for centre in centres]
    """)
    across, up, distance_m = np.transpose(points)
    height, width = depth_m.shape
    assert len(points) > 50
    assert np.allclose(
        depth_m[((1 - up) * height).astype(int), (across * width).astype(int)], distance_m, atol=1e-5
    )
    blender.call("inspect_close")
    assert not blender.run("[image for image in bpy.data.images.keys() if 'groundtrace' in image]")


def test_each_pose_is_measured_against_the_depth_where_it_lies_now(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    blender.call("inspect", dataset=dataset, image=0)
    measure = "refresh.keep_current()\nrefresh.fit_of(models()[index]), models()[index].color[:3]"
    fit, color = blender.run(f"settings.show_fit = True\n{measure}", index=most_visible(dataset, 0))
    assert not fit["is_wrong"] and np.argmax(color) == 1
    fit, color = blender.run(f"models()[index].location *= 0.9\n{measure}")
    assert fit["is_wrong"] and np.argmin(color) == 1


def test_a_convention_that_check_names_is_offered_planned_and_undone(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    right = records(dataset, "scene_gt")

    def transpose(gt):
        for row in (row for rows in gt.values() for row in rows):
            row["cam_R_m2c"] = np.reshape(row["cam_R_m2c"], (3, 3)).T.ravel().tolist()

    def take_offer(**more):
        offer = blender.outcome()["offer"]
        blender.call(offer["operator"], **offer["properties"], **more)

    edit_json(dataset / SCENE / "scene_gt.json", transpose)
    before = files_in(dataset)
    blender.call("check", dataset=dataset, deep=True)
    assert "Repair with Convention set to Transposed" in blender.run("settings.findings[0].message")
    take_offer()
    assert blender.outcome()["headline"].startswith(f"Would repair {len(right)} images")
    assert files_in(dataset) == before
    take_offer(in_place=True)
    assert records(dataset, "scene_gt") == right


def test_a_dataset_of_only_a_test_split_is_refused_with_the_way_on(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    (dataset / "train_pbr").rename(dataset / "test")
    with pytest.raises(BlenderError, match=r"(?s)only a test split.*Include Test Splits"):
        blender.call("regenerate_annotations", dataset=dataset)
    assert list(tmp_path.iterdir()) == [dataset]
    offer = blender.outcome()["offer"]
    blender.call(offer["operator"], **offer["properties"], dataset=dataset)
    assert (tmp_path / "closeup_regenerated/test/000000/scene_gt_coco.json").is_file()
