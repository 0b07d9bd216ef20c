"""Real captures are imported and labelled through the panel's operators, with the bundled wheels alone."""

import numpy as np
import pytest

from support.captures import SCENE, capture_scene, error, pose_of
from support.commands import error_codes
from support.raycast import load
from ui.datasets import copy_of
from ui.remote import MODULE, BlenderError, files_in

pytestmark = pytest.mark.blender


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return capture_scene(tmp_path_factory.mktemp("scan"), ("mug", "rock"), views=3, width=400)


@pytest.fixture
def dataset(blender, made, tmp_path):
    """Imported, with its first image in Inspect."""
    blender.run(f"""
        bpy.ops.wm.read_homefile(use_factory_startup=True)
        bpy.context.window_manager.groundtrace.show_fit = False
        refresh = sys.modules["{MODULE}.frontends.blender.inspection.scene_sync"]
        inspected = lambda: bpy.data.scenes["groundtrace Inspect"]
    """)
    paths = {
        "captures": "captures",
        "camera": "camera.json",
        "models": "models",
        "camera_poses": "poses.json",
    }
    blender.call(
        "import_captures", output=tmp_path / "real", **{k: made.folder / v for k, v in paths.items()}
    )
    blender.call("inspect", dataset=tmp_path / "real")
    yield tmp_path / "real"
    blender.run("bpy.ops.wm.read_homefile(use_factory_startup=True)")


def pixel_of(made, obj_id, point_m=(0, 0, 0)):
    camera = load(made.folder / "camera.json")
    x, y, z, _ = made.truth(0, obj_id) @ [*point_m, 1]
    return [camera["fx"] * x / z + camera["cx"], camera["fy"] * y / z + camera["cy"]]


def first_rows(dataset):
    return load(dataset / SCENE / "scene_gt.json")["0"]


def test_objects_are_added_at_a_click_snapped_copied_deleted_and_all_of_it_undone(blender, made, dataset):
    imported = files_in(dataset)
    for obj_id in (1, 2):
        blender.call("add_object", obj_id=obj_id, pixel=pixel_of(made, obj_id))
    assert [row["pose_source"] for row in first_rows(dataset)] == ["placed"] * 2
    assert made.errors(dataset).max() < 5

    fit = blender.run("""
        rock = inspected().objects["1: rock"]
        rock.location.x += 0.03
        bpy.context.window_manager.groundtrace.show_fit = True
        refresh.keep_current()
        refresh.fit_of(rock)
    """)
    assert fit["is_wrong"] and float(fit["short"].split()[0]) == pytest.approx(30, abs=1)
    blender.call("snap_to_depth")
    blender.call("copy_to_views")
    assert len(made.errors(dataset)) == 6 and made.errors(dataset)[1::2].max() < 2
    blender.run("bpy.data.objects.remove(inspected().objects['0: mug'])")  # as Blender's own Delete does
    blender.call("save_poses")
    assert [row["obj_id"] for row in first_rows(dataset)] == [2]
    assert not error_codes(dataset, "--deep")
    for _ in range(5):
        blender.call("undo", dataset=dataset)
    assert files_in(dataset) == imported


def test_an_imported_mesh_becomes_a_model_whose_pose_comes_from_clicks_and_is_never_lost(
    blender, made, dataset
):
    blender.run("""
        for name in ("Part", "Other"):
            inspected().collection.objects.link(bpy.data.objects.new(name, bpy.data.meshes["Cube"]))
        inspected().view_layers[0].update()
        bpy.data.objects["Part"].select_set(True, view_layer=inspected().view_layers[0])
        bpy.data.objects["Part"].scale = 25, 25, 25
    """)
    with pytest.raises(BlenderError, match="Scale it to its real size"):
        blender.call("add_model")
    blender.run("bpy.data.objects['Part'].scale = 0.01, 0.02, 0.03")
    blender.call("add_model")
    info = load(dataset / "models/models_info.json")["3"]
    assert (info["name"], info["size_x"], info["size_z"]) == ("Part", pytest.approx(20), pytest.approx(60))

    blender.call("add_object", obj_id=3, pixel=[30, 30])
    points_m = np.array([(1, 2, 3), (-1, 2, 3), (1, -2, 3), (1, 2, -3)]) / 100
    pairs = [{"name": "", "point": list(point), "pixel": pixel_of(made, 1, point)} for point in points_m]
    with pytest.raises(BlenderError, match="four points or more"):
        blender.call("solve_pnp", pairs=pairs[:3])
    blender.call("solve_pnp", pairs=pairs)
    assert max(error(pose_of(first_rows(dataset)[0]), made.truth(0, 1))) < 0.01
    blender.call("delete_objects")
    assert first_rows(dataset) == [] and not list(dataset.glob(f"{SCENE}/mask*/*"))

    blender.call("inspect_close")
    assert {"Part", "Other"} <= set(blender.run("bpy.data.scenes['Scene'].objects.keys()"))


def test_saving_into_a_scene_without_labels_says_that_it_wrote_none(blender, tmp_path):
    bare = copy_of("closeup", tmp_path)
    for path in [*bare.glob("*/*/mask*/*"), *bare.glob("*/*/scene_gt_*.json")]:
        path.unlink()
    blender.call("inspect", dataset=bare)
    blender.run("""
        inspected = bpy.data.scenes["groundtrace Inspect"]
        assert not inspected["groundtrace"]["has_masks"]
        next(obj for obj in inspected.objects if obj.type == "MESH").location.x += 0.001
    """)
    blender.call("save_poses")
    assert "no masks or boxes yet" in blender.outcome()["details"][0]
    blender.call("inspect_close")
