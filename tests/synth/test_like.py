"""`--like` takes ranges from a real dataset, and is right or refuses whatever that dataset's frames are."""

import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from groundtrace.core.errors import GroundtraceWarning, InputError
from groundtrace.core.poses import look_at, pose, rotation_about
from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.depth import edit_poses

FAR_MM = np.array([2000.0, -1500.0, 500.0])


def write_dataset(root, model_shift_mm=(0, 0, 0), size=(640, 480)):
    """Three bricks that lie flat, seen from 0.7 m and 50 degrees up. No file says which way is up."""
    scene = root / "val/000001"
    (scene / "rgb").mkdir(parents=True)
    (root / "models").mkdir()
    brick(model_shift_mm).export(root / "models/obj_000001.ply")
    cameras, poses = {}, {}
    for image in range(3):
        eye_mm = rotation_about((0, 0, 1), 100 * image) @ [450, 0, 536]
        camera_from_world = np.linalg.inv(look_at(eye_mm, np.zeros(3), 0))
        cameras[image] = {"cam_K": [600, 0, 320, 0, 600, 240, 0, 0, 1]}
        poses[image] = []
        for x, y, turn_deg in ((-90, -50, 10), (90, -50, 70), (0, 100, 130)):
            rotation = rotation_about((0, 0, 1), turn_deg)
            placed = camera_from_world @ pose(rotation, [x, y, 0] - rotation @ model_shift_mm)
            R, t = placed[:3, :3].ravel().tolist(), placed[:3, 3].tolist()
            poses[image].append({"obj_id": 1, "cam_R_m2c": R, "cam_t_m2c": t})
        Image.new("RGB", size, (90, 90, 90)).save(scene / f"rgb/{image:06d}.png")
    (scene / "scene_camera.json").write_text(json.dumps(cameras))
    (scene / "scene_gt.json").write_text(json.dumps(poses))
    return root


def brick(shift_mm):
    return trimesh.creation.box((100, 70, 20)).apply_translation(shift_mm)


@pytest.mark.parametrize("dataset_shift_mm", [0 * FAR_MM, FAR_MM], ids=["centred", "far"])
@pytest.mark.parametrize("file_shift_mm", [0 * FAR_MM, FAR_MM], ids=["centred", "far"])
def test_ranges_are_taken_wherever_the_origins_lie_and_no_pose_is(tmp_path, dataset_shift_mm, file_shift_mm):
    brick(file_shift_mm).export(tmp_path / "brick.stl")
    real = write_dataset(tmp_path / "real", dataset_shift_mm)
    plan = make_plan("general", Overrides(models=tmp_path / "brick.stl", units="mm", like=real))
    for zone in plan.recipe.camera.zones:
        assert zone.distance_m == pytest.approx((0.705, 0.705), abs=0.01)
        assert zone.elevation_deg == pytest.approx((50, 50), abs=1)
    (group,) = plan.groups
    assert group.zone.poses.upright == 1 and group.zone.assume_up and not group.up_directions
    assert plan.for_scene(7).camera.fx == 600


def test_what_the_user_says_overrides_what_is_measured(tmp_path):
    real = write_dataset(tmp_path)
    plan = make_plan("general", Overrides(models=real / "models", like=real, distance=(1.0, 2.0)))
    assert {zone.distance_m for zone in plan.recipe.camera.zones} == {(1, 2)}


def test_images_that_were_resized_without_their_intrinsics_are_refused(tmp_path):
    real = write_dataset(tmp_path, size=(320, 240))
    with pytest.raises(InputError, match=r"resized by 0\.5"):
        make_plan("general", Overrides(models=real / "models", like=real))


@pytest.mark.parametrize(
    ("factors", "said"), [(0.001, "poses in metres"), ((1, -1, -1), "behind the camera")]
)
def test_poses_in_another_unit_or_other_axes_are_refused(tmp_path, factors, said):
    real = write_dataset(tmp_path)
    edit_poses(real / "val/000001", lambda R, t: ((np.sign(factors) * R.T).T, factors * t))
    with pytest.raises(InputError, match=said):
        make_plan("general", Overrides(models=real / "models", like=real))


def write_boxes(root, layout, names):
    """Photographs in which a ball is 100 px across, one of twice its size 200, and each cat 500."""
    (root / "photos").mkdir()
    sides_px = [100, 200, 500, 500, 500]
    classes = [0, 1, 2, 2, 2]
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": k, "name": n} for k, n in enumerate(names)],
    }
    for image in range(3):
        Image.new("RGB", (800, 600), (51, 51, 51)).save(root / f"photos/{image}.jpg")
        coco["images"].append({"id": image, "file_name": f"{image}.jpg"})
        rows = ""
        for index, side in zip(classes, sides_px, strict=True):
            coco["annotations"].append({"image_id": image, "category_id": index, "bbox": [9, 9, side, side]})
            rows += f"{index} 0.5 0.5 {side / 800} {side / 600}\n"
        if layout == "yolo":
            (root / f"photos/{image}.txt").write_text(rows)
    if layout == "yolo":  # all in one folder, as labelImg saves it
        (root / "photos/classes.txt").write_text("\n".join(names))
    else:
        (root / "photos/labels.json").write_text(json.dumps(coco))
    (root / "cad").mkdir()
    trimesh.creation.icosphere(3, 25).export(root / "cad/ball.stl")
    trimesh.creation.icosphere(3, 50).export(root / "cad/globe.stl")
    return {"models": root / "cad", "units": "mm", "like": root / "photos"}


def pixels_a_metre(plan):
    scenes = [plan.for_scene(number) for number in range(3)]
    return [
        one.camera.fx / end for one in scenes for zone in one.recipe.camera.zones for end in zone.distance_m
    ]


@pytest.mark.parametrize("layout", ["coco", "yolo"])
def test_models_appear_as_large_as_the_boxes_of_their_classes_under_any_lens(tmp_path, layout):
    options = write_boxes(tmp_path, layout, ["Ball", "globe", "cat"])
    plan = make_plan("general", Overrides(**options))
    assert (plan.camera.width, plan.recipe.camera.response.brightness) == (800, (0.2, 0.2))
    assert np.allclose(pixels_a_metre(plan), 100 / 0.05, rtol=0.02)
    told = make_plan("general", Overrides(**options, distance=(1.0, 2.0)))
    assert {zone.distance_m for zone in told.recipe.camera.zones} == {(1, 2)}


def test_boxes_with_other_names_are_taken_for_the_median_model_and_the_run_says_so(tmp_path):
    options = write_boxes(tmp_path, "coco", ["a", "b", "c"])
    with pytest.warns(GroundtraceWarning, match="none of its classes"):
        plan = make_plan("general", Overrides(**options))
    assert np.allclose(pixels_a_metre(plan), 500 / 0.1, rtol=0.02)
