"""A scene that was built and marked by hand becomes a run, or a recipe."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import groundtrace
from groundtrace.io.mesh.model_files import read_model, unit_of
from support.commands import error_codes, run
from ui.remote import MODULE, BlenderError, files_in
from ui.scenes import MARKS, STILL_LIFE

pytestmark = pytest.mark.blender

EVERYTHING = """
    def values(struct):
        names = [one.identifier for one in struct.bl_rna.properties if one.type != "POINTER"]
        return [repr(getattr(struct, name)) for name in names]

    settings = [scene.render, scene.render.image_settings, scene.cycles, scene.view_layers[0], *scene.objects]
    [values(one) for one in settings], bpy.data.filepath, scene.frame_current, scene.camera.name, scene.keys()
"""

# Cycles' own object index, which the compositor writes as white where it is the one wanted.
INDEX_PASS = """
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 1, False
    scene.view_layers[0].use_pass_object_index = zone.hide_render = True
    scene.view_settings.view_transform, scene.render.dither_intensity = "Raw", 0
    monkey.pass_index, ring.pass_index = 1, 2
    if bpy.app.version < (5, 0):
        scene.use_nodes = True
        tree, math_node = scene.node_tree, "CompositorNodeMath"
        layers, output = tree.nodes["Render Layers"], tree.nodes["Composite"]
    else:
        tree = scene.compositing_node_group = bpy.data.node_groups.new("index", "CompositorNodeTree")
        tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
        layers, output = map(tree.nodes.new, ("CompositorNodeRLayers", "NodeGroupOutput"))
        math_node = "ShaderNodeMath"
    equal = tree.nodes.new(math_node)
    equal.operation, wanted = "COMPARE", equal.inputs[1]
    tree.links.new(layers.outputs.get("IndexOB") or layers.outputs["Object Index"], equal.inputs[0])
    tree.links.new(equal.outputs[0], output.inputs[0])
    for number, (camera, frame) in enumerate((c, f) for c in ("Camera", "Side") for f in (1, 2)):
        scene.camera, scene.frame_current = bpy.data.objects[camera], frame
        for index in (1, 2):
            wanted.default_value = index
            scene.render.filepath = f"{folder}/index_{number}_{index}.png"
            bpy.ops.render.render(write_still=True)
"""

# Green, in pixels that exist only in memory.
PAINTED_TABLE = """
    tree = table.active_material.node_tree
    texture = tree.nodes.new("ShaderNodeTexImage")
    texture.image = bpy.data.images.new("Paint", 2, 2)
    texture.image.pixels = [0, 1, 0, 1] * 4
    _ = tree.links.new(texture.outputs[0], tree.nodes["Principled BSDF"].inputs[0])
"""

PAINTED_TILE = """
    tiled = bpy.data.images.new("Tiles", 2, 2, tiled=True)
    tiled.pixels = [0, 1, 0, 1] * 4
"""

CHEQUERED_BLOCK = """
    tree = block.active_material.node_tree
    checker = tree.nodes.new("ShaderNodeTexChecker")
    checker.inputs["Color1"].default_value = (1, 0, 0, 1)
    checker.inputs["Color2"].default_value = (0, 0, 1, 1)
    _ = tree.links.new(checker.outputs[0], tree.nodes["Principled BSDF"].inputs[0])
"""

# The change stays in Edit Mode's own copy of the mesh until that mode is left.
EDITING_THE_MONKEY = """
    import bmesh
    zone.select_set(False)
    bpy.context.view_layer.objects.active = monkey
    bpy.ops.object.mode_set(mode="EDIT")
    for vertex in bmesh.from_edit_mesh(monkey.data).verts:
        vertex.co.xy *= -1
    bmesh.update_edit_mesh(monkey.data)
"""

# Each in another of Blender's ways. A render shows them all.
HIDDEN_IN_THE_VIEWPORT = """
    for obj in (ring, block):
        obj.users_collection[0].objects.unlink(obj)
        scene.collection.children.link(collection := bpy.data.collections.new(obj.name))
        collection.objects.link(obj)
    bpy.data.collections[ring.name].hide_viewport = True
    bpy.context.view_layer.layer_collection.children[block.name].hide_viewport = True
    table.hide_viewport = True
    monkey.hide_set(True)
"""


@pytest.fixture
def marked(blender):
    blender.run("bpy.ops.wm.read_homefile(use_factory_startup=True)")
    blender.run(STILL_LIFE + MARKS)
    yield blender
    blender.run("bpy.ops.wm.read_homefile(use_factory_startup=True)")


def skip_blender_5(blender):
    if blender.run("bpy.app.version >= (5, 0)"):
        pytest.skip("this environment's Blender 4.2 cannot render the scenery that Blender 5 saves")


def test_a_capture_is_a_run_whose_masks_are_cycles_own_and_whose_poses_can_be_corrected(marked, tmp_path):
    marked.run("""
        scene.frame_end = 2
        ring.keyframe_insert("location", frame=1)
        ring.location = -0.02, -0.04, 0.025
        ring.keyframe_insert("location", frame=2)
        side = bpy.data.objects.new("Side", scene.camera.data.copy())
        side.location, side.rotation_euler, side.data.shift_x = (0.8, 0, 0.3), (1.25, 0, 1.57), 0.05
        scene.collection.objects.link(side)
        scene.frame_set(1)
    """)
    marked.run(EDITING_THE_MONKEY)
    before = marked.run(EVERYTHING)
    out = tmp_path / "run"
    marked.call("capture_scene", output=out, samples=1)
    assert marked.run(EVERYTHING) == before
    assert not error_codes(out, "--deep")

    marked.run("bpy.ops.object.mode_set(mode='OBJECT')")
    marked.run(INDEX_PASS, folder=tmp_path)
    dataset = groundtrace.open_dataset(out / "bop")
    assert (len(dataset), dataset.classes) == (4, {1: "ape ü", 2: "Ring"})
    differing = total = 0
    for number, image in enumerate(dataset):
        for index, obj_id in ((1, 1), (2, 2)):
            truth = np.array(Image.open(tmp_path / f"index_{number}_{index}.png"))[..., 0] > 127
            (instance,) = (one for one in image.instances if one.obj_id == obj_id)
            differing += np.count_nonzero(np.asarray(instance.mask_visib) != truth)
            total += np.count_nonzero(truth)
    print(f"{differing} of {total} pixels differ")
    assert total > 4000
    assert differing <= 0.0005 * total
    actors = json.loads((min(out.glob("dump/frames/*")) / "frame.json").read_text())["actors"]
    assert [(actor["name"], actor["label"], actor["ground"]["surface"]) for actor in actors] == [
        ("Monkey", "ape ü", "Table"),
        ("Ring.001", "Ring", "Table"),
        ("Block", None, "Table"),
    ]

    stored = files_in(out)
    old = dataset[3].instances[1].camera_from_model
    marked.call("inspect", dataset=out, image=3)
    marked.run("bpy.data.objects['1: Ring'].location.z += 0.05")
    marked.call("save_poses")
    new = groundtrace.open_dataset(out / "bop")[3].instances[1].camera_from_model
    assert np.linalg.solve(dataset[3].camera_from_world, new - old)[:3, 3] == pytest.approx(
        [0, 0, 0.05], abs=1e-6
    )
    assert "BOP dataset" in marked.run("bpy.data.scenes['groundtrace Inspect']['groundtrace']['notes']")
    marked.call("regenerate_annotations", dataset=out, output=tmp_path / "from the dump")
    regenerated = groundtrace.open_dataset(tmp_path / "from the dump")[3]
    assert regenerated.instances[1].camera_from_model == pytest.approx(new)
    marked.call("undo", dataset=out)
    assert files_in(out) == stored


def test_a_second_capture_adds_the_scene_as_it_is_now_in_metres_and_keeps_saved_poses(marked, tmp_path):
    marked.call("capture_scene", output=tmp_path / "run", samples=1)
    marked.call("inspect", dataset=tmp_path / "run")
    marked.run("bpy.data.objects['1: Ring'].location.x += 0.0001")
    marked.call("save_poses")
    marked.call("inspect_close")
    corrected = files_in(tmp_path / "run/bop/train_pbr/000000")
    marked.run(PAINTED_TABLE)
    marked.run("scene.unit_settings.scale_length = 0.5\nring.groundtrace.class_name = 'A ring'")
    marked.call("capture_scene", output=tmp_path / "run", samples=1)
    assert files_in(tmp_path / "run/bop/train_pbr/000000") == corrected
    whole, halved = dataset = groundtrace.open_dataset(tmp_path / "run")
    assert dataset.classes == {1: "ape ü", 2: "Ring", 3: "A ring"}
    assert [image.rgb[-10:].mean(axis=(0, 1)).argmax() for image in dataset] == [0, 1]  # brown, then green
    assert np.allclose(halved.depth_m, whole.depth_m / 2)
    for small, large, moved_m in zip(halved.instances, whole.instances, (0, 0.0001, 0), strict=True):
        gap_m = np.linalg.norm(2 * small.camera_from_model[:3, 3] - large.camera_from_model[:3, 3])
        assert gap_m == pytest.approx(moved_m, abs=1e-6)
    assert not error_codes(tmp_path / "run", "--deep")


def test_a_capture_leaves_out_frames_in_which_nothing_changes_and_names_a_target_in_millimetres(
    marked, tmp_path
):
    marked.run("scene.frame_end, scene.render.resolution_percentage = 250, 25")
    marked.call("capture_scene", output=tmp_path / "still", samples=1)
    outcome = marked.outcome()
    assert outcome["headline"] == "Captured 1 image." and Path(outcome["picture"]).is_file()
    assert not any("Left out" in line or "Unit Scale" in line for line in outcome["details"])
    marked.run("""
        scene.frame_end, monkey.scale, monkey.location.y = 4, (200,) * 3, 90
        ring.keyframe_insert("location", frame=1)
        ring.location.x += 0.05
        ring.keyframe_insert("location", frame=2)
        bpy.context.view_layer.update()
    """)
    marked.call("capture_scene", output=tmp_path / "moving", samples=1)
    outcome = marked.outcome()
    assert outcome["headline"] == "Captured 2 images."
    assert any(line.startswith("Monkey is 54.7 m long") for line in outcome["details"])


def test_what_cannot_be_captured_is_refused_and_leaves_nothing(marked, tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(BlenderError, match="never overwritten"):
        marked.call("capture_scene", output=tmp_path)
    marked.run("scene.camera.data.type = 'ORTHO'")
    with pytest.raises(BlenderError, match="not a single perspective camera"):
        marked.call("capture_scene", output=tmp_path / "run")
    marked.run(PAINTED_TILE)
    with pytest.raises(BlenderError, match="Save the UDIM image Tiles"):
        marked.call("capture_scene", output=tmp_path / "run")
    marked.run("monkey.groundtrace.role = ring.groundtrace.role = 'SCENERY'")
    with pytest.raises(BlenderError, match="Mark at least one object"):
        marked.call("capture_scene", output=tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
    assert not list((marked.folder / "temporary").glob("groundtrace-*"))


def test_a_saved_recipe_runs_under_generate_from_another_place(marked, tmp_path):
    marked.run(HIDDEN_IN_THE_VIEWPORT)
    marked.call("save_recipe", output=tmp_path / "saved")
    recipe = (tmp_path / "saved").rename(tmp_path / "cluster") / "recipe.yaml"
    lamps = "with bpy.data.libraries.load(path) as (stored, _):\n    lamps = list(stored.lights)\nlamps"
    assert marked.run(lamps, path=recipe.with_name("scenery.blend")) == ["Light"]
    skip_blender_5(marked)
    run("generate", recipe, "--out", tmp_path / "run", "--scenes", 2, "--frames", 1, "--samples", 1)
    first, second = dataset = groundtrace.open_dataset(tmp_path / "run")
    assert dataset.classes == {1: "ape ü", 2: "Ring"}
    sizes = {one.class_id: np.ptp(one.mesh_m.vertices, axis=0) for one in first.instances}
    for class_id, name in ((2, "ring"), (1, "monkey"), (None, "block")):
        assert sizes[class_id] == pytest.approx(marked.run(f"{name}.dimensions"), abs=1e-5)
    assert not np.allclose(
        first.instances[0].camera_from_model, second.instances[0].camera_from_model, atol=0.01
    )
    actors = json.loads((min(tmp_path.glob("run/dump/frames/*")) / "frame.json").read_text())["actors"]
    assert (
        "Table" in {actor["ground"]["surface"] for actor in actors} <= {"Table", *(a["name"] for a in actors)}
    )


def test_a_saved_recipe_keeps_procedural_colours_and_unsaved_paint(marked, tmp_path):
    marked.run(CHEQUERED_BLOCK + PAINTED_TABLE)
    marked.call("save_recipe", output=tmp_path / "saved")
    load_paint = "with bpy.data.libraries.load(path) as (_, loaded):\n    loaded.images = ['Paint']\n"
    paint = marked.run(load_paint + "list(loaded.images[0].pixels)", path=tmp_path / "saved/scenery.blend")
    skip_blender_5(marked)
    (file,) = tmp_path.glob("saved/models/*Block*")
    mesh = read_model(file)
    texels = mesh.materials[0].base_color_texture[::16, ::16, :3].reshape(-1, 3)
    assert {(255, 0, 0), (0, 0, 255)} <= set(map(tuple, texels.tolist()))
    assert np.ptp(mesh.vertices, axis=0) == pytest.approx([0.08, 0.08, 0.1])
    assert unit_of(file) == "m"
    assert paint == [0, 1, 0, 1] * 4


def test_a_preview_renders_the_marked_scene_and_leaves_only_its_picture(marked, tmp_path):
    skip_blender_5(marked)
    choose = f"bpy.context.preferences.addons['{MODULE}'].preferences.program = path"
    marked.run(choose, path=Path(sys.executable).with_name("groundtrace"))
    marked.run("scene.render.resolution_percentage, zone.groundtrace.placement = 40, 'seat'")
    marked.call("preview", output=tmp_path / "draws.png")
    marked.run(choose, path="")
    assert marked.outcome()["picture"] == str(tmp_path / "draws.png")
    red, _, blue = np.array(Image.open(tmp_path / "draws.png")).mean(axis=(0, 1))
    assert red > blue + 10  # the brown table
    assert [path.name for path in tmp_path.iterdir()] == ["draws.png"]
    assert not list((marked.folder / "temporary").glob("groundtrace-*"))


def test_marks_and_settings_are_saved_in_the_blend_file(marked, tmp_path):
    marked.run(
        """
        settings = bpy.context.window_manager.groundtrace
        settings.capture_run, settings.samples, settings.profile = "//run", 7, "bop_toolkit"
        bpy.ops.wm.save_as_mainfile(filepath=path)
        bpy.ops.wm.read_homefile(use_factory_startup=True)
    """,
        path=tmp_path / "mine.blend",
    )
    assert marked.run("bpy.context.window_manager.groundtrace.samples") == 32
    assert marked.run("""
        bpy.ops.wm.open_mainfile(filepath=path)
        settings, mark = bpy.context.window_manager.groundtrace, bpy.data.objects["Monkey"].groundtrace
        settings.capture_run, settings.samples, settings.profile, mark.role, mark.class_name
    """) == ["//run", 7, "bop_toolkit", "TARGET", "ape ü"]
