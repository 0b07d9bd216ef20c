"""`--like` takes ranges from a real dataset, and is right or refuses whatever that dataset's frames are."""

import json
import warnings

import numpy as np
import pytest
import trimesh
from PIL import ExifTags, Image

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


def write_balls(folder, **diameters_mm):
    folder.mkdir()
    for name, diameter_mm in diameters_mm.items():
        trimesh.creation.icosphere(2, diameter_mm / 2).export(folder / f"{name}.stl")
    return {"models": folder, "units": "mm"}


def write_yolo(folder, names, sizes):
    """Each photograph shows the next class, 100 px across."""
    (folder / "classes.txt").write_text("\n".join(names))
    for image, (width, height) in enumerate(sizes):
        Image.new("RGB", (width, height)).save(folder / f"{image}.jpg")
        (folder / f"{image}.txt").write_text(f"{image % len(names)} 0.5 0.5 {100 / width} {100 / height}")


@pytest.mark.filterwarnings("ignore:.*none of its classes")
@pytest.mark.parametrize("names", [["bead", "ball"], ["ball"], ["a", "b"]])
def test_each_size_band_appears_as_large_as_its_own_boxes(tmp_path, names):
    write_yolo(tmp_path, names, [(800, 600)] * 4)
    options = write_balls(tmp_path / "cad", bead=10, ball=500)
    plan = make_plan("general", Overrides(**options, like=tmp_path))
    for number, diameter_m in enumerate([0.01, 0.5]):
        scene = plan.for_scene(number)
        distances_m = np.array(scene.recipe.camera.zones[0].distance_m)
        assert diameter_m * scene.camera.fx / distances_m == pytest.approx([100, 100], rel=0.04)


@pytest.mark.filterwarnings("ignore:.*at rest on one surface")
def test_each_size_band_is_as_far_away_as_the_images_that_show_it(tmp_path):
    real = write_dataset(tmp_path)
    brick((0, 0, 0)).apply_scale(10).export(real / "models/obj_000002.ply")
    file = real / "val/000001/scene_gt.json"
    poses = json.loads(file.read_text())
    poses["2"] = [one | {"obj_id": 2, "cam_t_m2c": [10 * t for t in one["cam_t_m2c"]]} for one in poses["2"]]
    file.write_text(json.dumps(poses))
    plan = make_plan("general", Overrides(models=real / "models", like=real))
    for band, distance_m in zip(plan.bands, [0.705, 7.05], strict=True):
        assert band.recipe.camera.zones[0].distance_m == pytest.approx([distance_m] * 2, rel=0.02)


def test_a_photograph_that_is_turned_on_its_side_shows_the_same_size(tmp_path):
    write_yolo(tmp_path, ["ball"], [(800, 450), (450, 800), (800, 450)])
    plan = make_plan("general", Overrides(**write_balls(tmp_path / "cad", ball=50), like=tmp_path))
    assert np.allclose(pixels_a_metre(plan), 100 / 0.05, rtol=0.04)


def write_photographs(folder, lengths_mm):
    for image, length_mm in enumerate(lengths_mm):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: length_mm}
        Image.new("RGB", (900, 600)).save(folder / f"{image}.jpg", exif=exif)
    return {"like": folder, "distance": (0.5, 0.7)}


def test_one_photograph_without_exif_does_not_lose_the_lens(tmp_path):
    options = write_photographs(tmp_path, [36, 0, 36])
    with warnings.catch_warnings(action="error"):  # nor is a distance asked for that was given
        plan = make_plan("general", Overrides(**options))
    assert plan.for_scene(0).camera.fx == pytest.approx(900)


def test_exif_does_not_replace_a_calibration(tmp_path):
    options = write_photographs(tmp_path, [36])
    (tmp_path / "camera.json").write_text(
        '{"fx": 700, "fy": 700, "cx": 320, "cy": 240, "width": 640, "height": 480}'
    )
    (tmp_path / "recipe.yaml").write_text("{extends: general, camera: {file: camera.json}}")
    assert make_plan(tmp_path / "recipe.yaml", Overrides(**options)).camera.fx == 700
    assert len(make_plan("cell", Overrides(**options)).rig) == 2


def test_a_bop_scene_whose_poses_are_withheld_gives_its_intrinsics(tmp_path):
    scene = write_dataset(tmp_path) / "val/000001"
    (scene / "scene_gt.json").unlink()
    (scene / "rgb").rename(scene / "gray")
    (scene / "depth").mkdir()
    Image.fromarray(np.full((480, 640), 700, np.uint16)).save(scene / "depth/000000.png")
    with pytest.warns(GroundtraceWarning, match="neither poses nor boxes"):
        plan = make_plan("general", Overrides(like=tmp_path))
    assert plan.for_scene(0).camera.fx == 600
    assert plan.recipe.camera.response.brightness == pytest.approx([90 / 255] * 2, abs=0.01)
