"""The built zip, installed into an empty profile of the bpy wheel. One Blender serves all these tests.

GROUNDTRACE_BPY_PYTHON names a Python with another bpy wheel to test on.
"""

import json
import shutil
import sys
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grimp
import numpy as np
import pytest
from PIL import Image

from groundtrace.frontends.cli import main
from groundtrace.synth.runs.runtime import install_runtime
from support.blender import BLENDERPROC
from support.paths import DATA
from ui.datasets import (
    SCENE,
    copy_of,
    edit_json,
    long_dataset,
    odd_camera,
    outline,
    pose_counts,
    with_pose_outside,
)
from ui.remote import MODULE, BlenderError, files_in, has_ended, wait_until

pytestmark = pytest.mark.blender

DUMP = DATA / "dump_v1"
SETTINGS = "bpy.context.window_manager.groundtrace"


def command_line(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def findings(blender):
    keys = ("name", "severity", "scene", "image", "message", "remedy")
    return blender.run(
        f"[{{key: getattr(row, key) for key in keys}} for row in {SETTINGS}.findings]", keys=keys
    )


def shown(blender):
    """What the inspection scene shows, and the facts of each model in it."""
    return blender.run("""
        scene = bpy.data.scenes["groundtrace Inspect"]
        models = [found["groundtrace"].to_dict() for found in scene.objects if found.type == "MESH"]
        [scene["groundtrace"]["scene"], scene["groundtrace"]["image"]], models
    """)


def test_the_zip_has_wheels_for_every_platform_and_python(extension_zip):
    with zipfile.ZipFile(extension_zip) as archive:
        wheels = tomllib.loads(archive.read("blender_manifest.toml").decode())["wheels"]
        assert {wheel.removeprefix("./") for wheel in wheels} <= set(archive.namelist())
    for package in ("msgspec", "pillow"):
        for python in ("cp311", "cp313"):
            for system, processor in (
                ("linux", "x86_64"),
                ("win", "amd64"),
                ("macosx", "arm64"),
                ("macosx", "x86_64"),
            ):
                assert any(
                    all(part in wheel for part in (package, python, system, processor)) for wheel in wheels
                )
    assert not any("numpy" in wheel for wheel in wheels)


def test_the_zip_has_a_wheel_for_whatever_the_panel_can_import(extension_zip):
    """Imports inside functions count too, so this covers the paths that no other test takes."""
    graph = grimp.build_graph(
        "groundtrace", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    starts = graph.find_descendants("groundtrace.frontends.blender") | {"groundtrace.formats.bop"}
    reached = set().union(*map(graph.find_upstream_modules, starts))
    outside = {name for name in reached if not name.startswith("groundtrace")} - sys.stdlib_module_names
    with zipfile.ZipFile(extension_zip) as archive:
        wheels = [zipfile.ZipFile(archive.open(name)) for name in archive.namelist() if name.endswith(".whl")]
        bundled = {Path(file).parts[0].removesuffix(".py") for wheel in wheels for file in wheel.namelist()}
    in_blender = {"bpy", "bpy_extras", "blf", "gpu", "gpu_extras", "mathutils", "_cycles", "numpy"}
    for_no_job_of_the_panel = {"av", "fast_simplification", "embreex"}  # videos, models_eval, placements
    refused_without = {"OCP", "lib3mf", "DracoPy", "pillow_heif", "cv2", "scipy"}  # a message names them
    assert outside - bundled - in_blender - refused_without == for_no_job_of_the_panel


def test_regenerating_writes_what_the_command_line_writes(blender, tmp_path):
    dataset = with_pose_outside(tmp_path / "a 'b' $c ü")
    before = files_in(dataset)
    assert blender.call("regenerate_annotations", dataset=dataset, output=tmp_path / "clicked") == [
        "FINISHED"
    ]
    command_line("annotate", dataset, "--out", tmp_path / "typed")

    assert files_in(tmp_path / "clicked") == files_in(tmp_path / "typed")
    assert files_in(dataset) == before
    report = blender.outcome()
    assert "8 images" in report["headline"]
    gone = sum(pose_counts(dataset)) - sum(pose_counts(tmp_path / "clicked"))
    assert report["details"][0] == f"Dropped {gone} poses outside the image."
    assert report["details"][1].startswith("Renderer: ")
    assert not list((blender.folder / "temporary").glob("groundtrace-*"))


def test_options_reach_the_pass_and_the_copy_goes_beside_the_dataset(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    shutil.copytree(dataset / SCENE, dataset / "train_pbr" / "000007")
    options = {"profile": "bop_toolkit", "drop": "invisible", "margin": 2, "delta_mm": 7.1, "scenes": "7"}
    blender.call("regenerate_annotations", dataset=f"{dataset}/", **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command_line("annotate", dataset, "--out", tmp_path / "typed", *flags)
    assert files_in(tmp_path / "closeup_regenerated") == files_in(tmp_path / "typed")


def test_a_change_in_place_can_be_undone(blender, tmp_path):
    dataset = with_pose_outside(tmp_path)
    before, poses = files_in(dataset), pose_counts(dataset)[1]
    blender.call("regenerate_annotations", dataset=dataset, in_place=True)
    gone = poses - pose_counts(dataset)[1]
    assert gone > 0

    blender.call("inspect", dataset=dataset, image=1)
    assert [model["detail"] for model in shown(blender)[1] if model["state"] == "dropped"] == [
        "outside"
    ] * gone

    blender.call("undo", dataset=dataset)
    assert files_in(dataset) == before


def test_a_run_is_derived_from_its_dump(blender, tmp_path):
    run = shutil.copytree(DUMP, tmp_path / "run" / "dump").parent
    blender.call("regenerate_annotations", dataset=run)
    command_line("export", run, "--format", "bop", "--drop", "outside", "--out", run / "typed")

    clicked, typed = files_in(run / "bop_regenerated"), files_in(run / "typed")
    assert clicked.keys() == typed.keys()
    # Two versions of Pillow compress a picture differently, and the export's records hold the files' hashes.
    for name in (name for name in typed if clicked[name] != typed[name] and "logs/export/" not in name):
        assert name.endswith(".png") and "mask" not in name
        assert np.array_equal(*(Image.open(run / folder / name) for folder in ("bop_regenerated", "typed")))
    with pytest.raises(BlenderError, match="derived from its dump"):
        blender.call("regenerate_annotations", dataset=run, in_place=True)


def test_a_refusal_is_a_message_and_harms_nothing(blender, tmp_path):
    dataset = copy_of("closeup", tmp_path)
    (dataset / SCENE / "scene_gt.json").write_text('{"0": [')
    before = files_in(tmp_path)
    with pytest.raises(BlenderError, match=r"JSON is damaged.*\n.*scene_gt\.json\nRestore the file"):
        blender.call("regenerate_annotations", dataset=dataset, in_place=True)
    with pytest.raises(BlenderError, match="Choose a new folder with Output"):
        blender.call("regenerate_annotations", dataset=DATA / "closeup", output=dataset)
    with pytest.raises(BlenderError, match="Choose a dataset first"):
        blender.call("regenerate_annotations")
    assert {
        name: content for name, content in files_in(tmp_path).items() if "/.groundtrace/" not in name
    } == before


def test_a_killed_worker_is_reported(blender, tmp_path):
    dataset = long_dataset(tmp_path, scenes=50)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(blender.call, "regenerate_annotations", dataset=dataset, output=tmp_path / "out")
        wait_until(lambda: call.done() or list(tmp_path.glob(".out.partial/done/*")), "the first scene")
        worker, *its_own = blender.workers()
        worker.kill()
        with pytest.raises(BlenderError, match="stopped unexpectedly"):
            call.result()
    wait_until(lambda: all(map(has_ended, its_own)), "the worker's own processes to end")
    assert not (tmp_path / "out").exists()


def test_cancelling_a_worker_that_has_just_ended_does_not_kill_blender(blender):
    assert (
        blender.run(f"""
        import signal, time
        earlier = signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as in Blender's own executable
        job = sys.modules["{MODULE}.frontends.blender.jobs"].PanelJob.start("contents", {{"dataset": "none"}})
        while job.child._child.status is None:
            time.sleep(0.02)
        job.child.cancel()
        signal.signal(signal.SIGPIPE, earlier)
        job.child.wait().status
    """)
        == "failed"
    )


def test_choosing_a_dataset_lists_its_scenes(blender, tmp_path):
    dataset = copy_of("tabletop", tmp_path)
    shutil.copytree(DATA / "closeup" / SCENE, dataset / "val" / "000003")
    expected = []
    for name in (SCENE, "val/000003"):
        gt = json.loads((dataset / name / "scene_gt.json").read_text())
        expected.append([name, len(gt), sum(map(len, gt.values()))])
    listed = (
        f"{SETTINGS}.dataset = path\n[(row.name, row.images, row.poses) for row in {SETTINGS}.scene_rows]"
    )
    assert blender.run(listed, path=dataset) == expected
    assert sum(row[1] for row in blender.run(listed, path=DUMP)) == len(list(DUMP.glob("frames/*")))
    assert blender.run(listed, path="") == []


def test_check_finds_what_repair_mends_and_compare_explains(blender, tmp_path):
    dataset, repaired = with_pose_outside(tmp_path), tmp_path / "repaired"
    blender.call("check", dataset=dataset)
    found = findings(blender)
    cause = next(index for index, row in enumerate(found) if row["name"] == "fov-exclusion")
    assert found[cause]["remedy"].startswith("Run Repair")
    blender.run(f"{SETTINGS}.finding_index = index", index=cause)
    blender.call("inspect_finding")
    assert shown(blender)[0] == [SCENE, 1]

    blender.call("repair", dataset=dataset, output=repaired)
    assert [(row["name"], row["image"]) for row in findings(blender)] == [("repaired", 1)]
    blender.call("check", dataset=repaired)
    assert not [row for row in findings(blender) if row["severity"] == "error"]

    edit_json(repaired / SCENE / "scene_gt_info.json", lambda info: info["2"][0].update(px_count_visib=1))
    blender.call("compare", dataset=DATA / "tabletop", other=repaired)
    assert [(row["name"], row["image"]) for row in findings(blender)] == [("gt_info", 2)]


def background_and_models(blender, tmp_path):
    """How much of each pixel is white in the camera's background, and how much the models cover."""
    red = blender.run(
        """
        scene = bpy.data.scenes["groundtrace Inspect"]
        scene.render.engine, scene.render.film_transparent, scene.render.filepath = "CYCLES", True, path
        scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = 16, False, 1
        bpy.ops.render.render(write_still=True, scene=scene.name)
        (background,) = scene.camera.data.background_images
        assert background.frame_method == "STRETCH" and scene.camera.data.show_background_images
        background.image.pixels[:][::4]
        """,
        path=tmp_path / "models.png",
    )
    models = np.array(Image.open(tmp_path / "models.png"))[..., -1] / 255
    return np.reshape(red, models.shape)[::-1], models


@pytest.mark.parametrize(("fx", "fy"), [(230, 170), (170, 230)])
def test_inspected_models_line_up_with_the_background(blender, tmp_path, fx, fy):
    blender.call("inspect", dataset=odd_camera(tmp_path, fx, fy))
    image, models = background_and_models(blender, tmp_path)
    assert np.abs(outline(models) - outline(image)).max() < 0.1
    assert np.abs(models - image).max() < 0.5  # no edge is off by half a pixel


def test_an_image_with_a_lens_is_undistorted_to_line_up_with_its_models(blender, tmp_path):
    blender.call("inspect", dataset=odd_camera(tmp_path, 230, 170, [-0.3, 0.1, 0.01, -0.01, 0]))
    image, models = background_and_models(blender, tmp_path)
    assert np.abs(outline(models) - outline(image)).max() < 0.2


def test_inspect_steps_through_images_and_leaves_the_users_scene_alone(blender, tmp_path):
    everything = """
        kinds = "scenes", "objects", "meshes", "materials", "cameras"
        scene = bpy.data.scenes["Scene"]
        (
            [sorted(getattr(bpy.data, kind).keys()) for kind in kinds],
            [image.name for image in bpy.data.images if image.source == "FILE"],
            [(o.name, o.matrix_world, o.select_get(view_layer=scene.view_layers[0])) for o in scene.objects],
            [scene.camera.name, scene.render.resolution_x, scene.render.pixel_aspect_y, scene.keys()],
        )
    """
    blender.run("bpy.ops.groundtrace.inspect_close.poll() and bpy.ops.groundtrace.inspect_close()")
    before = blender.run(everything)
    dataset = copy_of("tabletop", tmp_path)
    shutil.copytree(dataset / SCENE, dataset / "train_pbr" / "000004")
    hide = {"px_count_visib": 0, "visib_fract": 0.0}
    edit_json(dataset / SCENE / "scene_gt_info.json", lambda info: info["7"][3].update(hide))

    blender.call("inspect", dataset=dataset, scene="4")
    blender.call("inspect_step", step=-1)
    place, models = shown(blender)
    assert place == [SCENE, 7]
    info = json.loads((dataset / SCENE / "scene_gt_info.json").read_text())["7"]
    assert [model["state"] for model in models] == [
        "visible" if row["px_count_visib"] else "hidden" for row in info
    ]
    blender.call("inspect_step", step=1)
    assert shown(blender)[0] == ["train_pbr/000004", 0]
    with pytest.raises(BlenderError, match="no poses for image 99"):
        blender.call("inspect", dataset=dataset, image=99)

    assert blender.run(everything)[2:] == before[2:]
    blender.call("inspect_close")
    assert blender.run(everything) == before


def test_inspecting_a_dump_shows_ground_clearance(blender):
    frame = json.loads((min(DUMP.glob("frames/*")) / "frame.json").read_text())
    blender.call("inspect", dataset=DUMP)
    models = shown(blender)[1]
    assert "visible" in {model["state"] for model in models}
    for model, actor in zip(models, frame["actors"], strict=True):
        assert float(model["detail"].split()[1]) == pytest.approx(
            actor["ground"]["clearance_m"] * 1000, abs=0.051
        )
    places = blender.run("[o.location for o in scene.objects if o.type == 'MESH']")
    north, east, down = np.array([actor["world_from_model"] for actor in frame["actors"]])[:, :3, 3].T
    assert np.allclose(places, np.column_stack([east, north, -down]), atol=1e-5)


def test_generate_runs_the_program_named_in_the_preferences(blender, tmp_path):
    choose = f"bpy.context.preferences.addons['{MODULE}'].preferences.program = path"
    with pytest.raises(BlenderError, match="needs a separate install"):
        blender.call("generate", output=tmp_path / "run")

    blender.run(choose, path=Path(sys.executable).with_name("groundtrace"))
    recipe = tmp_path / "tiny.yaml"
    recipe.write_text("extends: tabletop\nscenes: none\n")
    with pytest.raises(BlenderError, match=r"Generating failed.\n.*tiny\.yaml.*scenes"):
        blender.call("generate", recipe=recipe, output=tmp_path / "run")

    recipe.write_text(
        "extends: tabletop\nseed: 0\nscenes: 1\nframes: 1\ndistractors: []\ncamera: {resolution: [96, 72]}\n"
        "spawn_zones: [{name: table, placement: seat, center: [0, 0, 0], size: [0.65, 0.55, 0.3]}]\n"
        "render: {samples: 1}\n"
    )
    assert blender.call("generate", recipe=recipe, output=tmp_path / "run") == ["FINISHED"]
    assert (tmp_path / "run" / "bop" / SCENE / "rgb" / "000000.png").is_file()

    blender.run(choose, path=BLENDERPROC)
    blender.run(choose.replace(".program", ".blender"), path=install_runtime(tmp_path / "runtime"))
    assert blender.call("generate", recipe=recipe, output=tmp_path / "second") == ["FINISHED"]
    assert pose_counts(tmp_path / "second" / "bop") == pose_counts(tmp_path / "run" / "bop")


def test_disabling_leaves_nothing_behind_and_enabling_works_again(blender):
    traces = """
        handlers = [getattr(bpy.app.handlers, name) for name in dir(bpy.app.handlers)]
        functions = [function for listed in handlers if isinstance(listed, list) for function in listed]
        (
            [name for name in dir(bpy.types) if "groundtrace" in name.lower()],
            [name for name in bpy.types.WindowManager.bl_rna.properties.keys() if "groundtrace" in name],
            [function.__name__ for function in functions if "groundtrace" in function.__module__],
            dir(bpy.ops.groundtrace),
        )
    """
    enabled = blender.run(traces)
    assert "regenerate_annotations" in enabled[-1]
    blender.run(f"bpy.ops.preferences.addon_disable(module='{MODULE}')")
    assert blender.run(traces) == [[], [], [], []]
    blender.run(f"bpy.ops.preferences.addon_enable(module='{MODULE}')")
    assert blender.run(traces) == enabled
    assert blender.call("check", dataset=DATA / "closeup") == ["FINISHED"]
    # Blender's own list of what extensions do against its rules, such as editing sys.path.
    assert blender.run("import addon_utils\naddon_utils._extensions_warnings_get()") == {}
    assert not blender.workers()
