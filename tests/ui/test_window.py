"""The panel in a real Blender window, really clicked. `make test-gui` runs these, and CI does not."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from groundtrace.frontends.cli import main
from support.captures import SCENE as REAL_SCENE, capture_scene, error, pose_of
from support.commands import error_codes
from ui.datasets import SCENE, copy_of, long_dataset, odd_camera, outline, with_pose_outside
from ui.remote import MODULE, Blender, files_in, has_ended, wait_until
from ui.scenes import STILL_LIFE
from ui.window import BLENDER, Window, start_screen

pytestmark = pytest.mark.gui


@pytest.fixture(scope="module")
def display():
    process, name = start_screen()
    with process:
        yield name
        process.terminate()


@pytest.fixture(scope="module")
def profile(tmp_path_factory, extension_zip):
    subprocess.run([*BLENDER, "--version"], check=True)  # builds the Debian system on first use
    folder = tmp_path_factory.mktemp("profile")
    blender = Blender([*BLENDER, "--background", "--python"], folder, folder / "profile", ["--"])
    try:
        blender.install(extension_zip)
        blender.run("""
            view = bpy.context.preferences.view
            view.show_splash, view.show_tooltips, view.smooth_view = False, False, 0
            bpy.ops.wm.save_userpref()
        """)
    finally:
        blender.close()
    return folder / "profile"


@pytest.fixture
def window(tmp_path, profile, display):
    (tmp_path / "blender").mkdir()
    window = Window(tmp_path / "blender", profile, display)
    try:
        window.open_tab()
        yield window
        assert "Traceback" not in window.log
    finally:
        window.close()


def start_long_job(window, tmp_path):
    """Returns the job's processes, once they are labelling."""
    window.choose(long_dataset(tmp_path), tmp_path / "out")
    window.click("regenerate_annotations")
    wait_until(
        lambda: window.outcome() or window.run("jobs.latest and jobs.latest.child.progress[1]"), "progress"
    )
    assert window.outcome() is None
    return window.workers()


def test_a_click_regenerates_the_annotations(window, tmp_path):
    window.picture("empty")
    dataset = with_pose_outside(tmp_path)
    before = files_in(dataset)
    window.choose(dataset)
    window.click("regenerate_annotations")
    assert wait_until(window.outcome, "the job's end")["status"] == "done"
    window.picture("done")

    assert main(["annotate", str(dataset), "--out", str(tmp_path / "typed")]) == 0
    clicked, typed = files_in(tmp_path / "tabletop_regenerated"), files_in(tmp_path / "typed")
    log = f"groundtrace_logs/{SCENE}.json"  # names the driver, which is another in the window's system
    assert (
        json.loads(clicked.pop(log))["runs"][0]["dropped"] == json.loads(typed.pop(log))["runs"][0]["dropped"]
    )
    assert clicked == typed
    assert files_in(dataset) == before
    assert not {"pyrender", "OpenGL"} & set(window.run("imported"))

    window.click("open_result", across=0.4)
    wait_until(lambda: window.run("jobs.contents() is not None"), "the copy's contents")
    window.switch_to("LABEL")
    window.click("inspect")
    window.click("inspect_step")
    assert window.run("window.scene['groundtrace']['image']") == 1
    window.picture("inspect")
    window.click("inspect_close", across=0.82)
    assert window.run("window.scene.name, area.spaces.active.region_3d.view_perspective") == [
        "Scene",
        "PERSP",
    ]


def ended(window, task):
    outcome = wait_until(
        lambda: window.run("jobs.latest and jobs.latest.task") == task and window.outcome(), task
    )
    wait_until(lambda: window.run("not settings.dataset or jobs.contents() is not None"), "the contents")
    return outcome


def measured(window):
    refresh = f"sys.modules['{MODULE}.frontends.blender.inspection.scene_sync']"
    return wait_until(lambda: window.run(f"fit = {refresh}.fit_outcome()\nfit and vars(fit)"), "the fit")


def test_a_scene_is_marked_captured_inspected_corrected_and_restored(window, tmp_path):
    run = tmp_path / "run"
    window.run(f"with bpy.context.temp_override(window=window):\n{STILL_LIFE}")
    window.run(
        """
        scene.render.resolution_x, scene.render.resolution_y = 480, 360
        block.groundtrace.role, zone.groundtrace.role, zone.display_type = "DISTRACTOR", "SPAWN_ZONE", "WIRE"
        space = area.spaces.active.region_3d
        space.view_location, space.view_distance = (0.1, 0.05, 0.1), 1.5
        settings.capture_run, settings.samples = "//run", 16
        scene.camera.data.display_size = 0.15
        bpy.ops.wm.save_as_mainfile(filepath=path)
        """,
        path=tmp_path / "still life.blend",
    )
    for name in ("Ring.001", "Monkey"):
        window.click_on(name)
        window.click("mark", given="'TARGET'")
    window.picture("marked")
    own_view = window.run("space.view_matrix, space.view_perspective, window.scene.name")
    window.click("capture_scene")
    assert window.outcome() is None  # Blender answers while it renders
    outcome = ended(window, "capture")
    assert outcome["status"] == "done", outcome
    window.picture("captured")
    assert not error_codes(run, "--deep")
    before = files_in(run)

    window.switch_to("LABEL")
    window.click("inspect")
    window.run("settings.show_masks = settings.show_boxes = True")
    assert measured(window)["contents"]["0"]["short"].startswith("0.")
    window.click_on("0: Monkey")
    window.type("g", "x", "period", "0", "4", "Return")
    assert measured(window)["contents"]["0"]["is_wrong"]
    window.picture("moved")
    window.click("save_poses", across=0.35)
    assert ended(window, "save_poses")["status"] == "done"
    window.picture("saved")
    was, now = (json.loads(files[f"bop/{SCENE}/scene_gt.json"])["0"][0] for files in (before, files_in(run)))
    assert np.subtract(now["cam_t_m2c"], was["cam_t_m2c"]) == pytest.approx([40, 0, 0], abs=0.001)

    window.click("undo")
    assert ended(window, "undo")["status"] == "done"
    assert files_in(run) == before
    assert not error_codes(run, "--deep")

    window.run("settings.show_masks = settings.show_boxes = False; settings.show_depth = True")
    window.orbit(-110, 10)
    window.picture("depth")
    assert window.run("space.view_perspective") == "PERSP"
    window.click("inspect_close", across=0.82)
    assert window.run("space.view_matrix, space.view_perspective, window.scene.name") == own_view


def import_captures(window, made):
    """Returns the dataset, once its first image is shown."""
    window.switch_to("LABEL")
    paths = {"captures": "captures", "camera": "camera.json", "models": "models"}
    for name, path in paths.items():
        window.run(f"settings.import_{name} = path", path=made.folder / path)
    window.run("settings.camera_poses = path", path=made.folder / "poses.json")
    window.inputs += len(paths) + 2  # a click on each of those fields, and on the last one's heading
    window.picture("import")
    window.click("import_captures")
    assert ended(window, "import_captures")["status"] == "done"
    return made.folder / "captures_bop"


def in_world(window, point_m):
    """A point of the inspected camera's frame, with OpenCV's axes."""
    x, y, z = point_m[:3]
    return window.run(
        "from mathutils import Vector\nwindow.scene.camera.matrix_world @ Vector(p)", p=[x, -y, -z]
    )


def after(window, task, action):
    """Acts, and waits for the job that this starts."""
    window.run("earlier = jobs.latest")
    action()
    wait_until(lambda: window.run("jobs.latest is not earlier"), f"the start of {task}")
    outcome = ended(window, task)
    window.settle()
    return outcome


def add_object(window, made, obj_id):
    window.move_to(500, 500)
    window.press("shift+a")
    window.choose_from_menu(obj_id)
    centre = in_world(window, made.truth(0, obj_id)[:, 3])
    return after(window, "add_object", lambda: window.click_at(centre))


def test_real_captures_are_labelled_in_under_twenty_clicks_and_undone(window, tmp_path):
    made = capture_scene(tmp_path / "scan", ("mug", "rock"))
    dataset = import_captures(window, made)
    imported = files_in(dataset)
    window.run("bpy.ops.wm.save_as_mainfile(filepath=path)", path=made.folder / "labelling.blend")
    window.choose("//captures_bop", mode="")
    for obj_id in (1, 2):
        assert add_object(window, made, obj_id)["status"] == "done"
    window.run("window.view_layer.objects.active.location.x += 0.03")
    assert measured(window)["contents"]["1"]["is_wrong"]
    window.picture("30 mm off")
    assert after(window, "save_poses", lambda: window.click("save_poses", across=0.35))["status"] == "done"
    window.move_to(500, 500)
    window.press("alt+a")  # with nothing selected, all are snapped
    assert after(window, "snap_to_depth", lambda: window.click("snap_to_depth"))["status"] == "done"
    assert after(window, "copy_to_views", lambda: window.click("copy_to_views"))["status"] == "done"
    assert window.inputs < 20
    print(f"{window.inputs} clicks and keys; largest error in mm and deg: {made.errors(dataset).max(axis=0)}")
    measured(window)
    window.picture("labelled")
    assert len(made.errors(dataset)) == 24 and made.errors(dataset).max() < 2
    assert not error_codes(dataset, "--deep")

    window.move_to(500, 500)
    window.type("Right", "Right", "Right")
    assert window.run("window.scene['groundtrace']['image']") == 3
    window.click_on("1: rock")
    measured(window)
    window.picture("another view")
    window.run("settings.show_depth = True")
    window.orbit(-110, 10)
    window.picture("depth")
    assert after(window, "delete_objects", lambda: window.press("x"))["status"] == "done"
    assert len(made.errors(dataset)) == 23
    while window.run("jobs.contents().contents['undoable']"):
        assert after(window, "undo", lambda: window.click("undo"))["status"] == "done"
    assert files_in(dataset) == imported


def test_without_depth_pairs_of_clicks_give_the_pose_and_leaving_offers_to_save(window, tmp_path):
    made = capture_scene(tmp_path / "scan", ("block",), views=2, sensor=None)
    shutil.rmtree(made.folder / "captures" / "depth")
    dataset = import_captures(window, made)
    add_object(window, made, 1)
    window.press("p")
    half_m = made.meshes[1].extents / 2 * (0.8, 0.8, 1)
    for signs in ((1, 1, 1), (-1, 1, 1), (-1, -1, 1), (1, -1, 1)):
        point_m = half_m * signs
        window.click_at(
            window.run("window.scene.objects['0: block'].matrix_world @ Vector(p)", p=list(point_m))
        )
        window.click_at(in_world(window, made.truth(0, 1) @ [*point_m, 1]))
    window.picture("clicks")
    assert after(window, "solve_pnp", lambda: window.press("Return"))["status"] == "done"
    (solved,) = json.loads((dataset / REAL_SCENE / "scene_gt.json").read_text())["0"]
    assert np.less(error(pose_of(solved), made.truth(0, 1)), (15, 3)).all()

    window.type("g", "x", "period", "0", "1", "Return", "Right")
    window.picture("unsaved")
    after(window, "save_poses", lambda: window.press("Return"))
    assert window.run("window.scene['groundtrace']['image']") == 1
    (moved,) = json.loads((dataset / REAL_SCENE / "scene_gt.json").read_text())["0"]
    assert moved["cam_t_m2c"][0] - solved["cam_t_m2c"][0] == pytest.approx(10, abs=0.01)


def test_a_cancelled_capture_leaves_nothing(window, tmp_path):
    window.run(f"with bpy.context.temp_override(window=window):\n{STILL_LIFE}")
    window.run(
        "monkey.groundtrace.role, scene.frame_end, settings.capture_run = 'TARGET', 500, run\n"
        "monkey.keyframe_insert('location')",
        run=tmp_path / "run",
    )
    window.click("capture_scene")
    wait_until(
        lambda: window.outcome() or window.run("jobs.latest and jobs.latest.child.progress[1]"), "a frame"
    )
    workers = window.workers()
    window.press("Escape")
    assert ended(window, "capture")["status"] == "cancelled"
    wait_until(lambda: all(map(has_ended, workers)), "the second Blender to end")
    assert not (tmp_path / "run").exists()
    assert not list((window.folder / "temporary").glob("groundtrace-*"))


def test_a_button_works_again_after_its_job_although_the_pointer_rests_on_it(window, tmp_path):
    window.choose(copy_of("closeup", tmp_path))
    window.point_at("check", across=0.4)
    x, y = window.run("pointer()")
    top = window.run("window.height") - y
    around = (x - 60, top - 5, x + 40, top + 5)
    ready = np.array(window.picture("ready").crop(around)).max()
    window.xdotool("click", 1)
    window.move_to(x + 1, y)  # as a hand does: the grey button becomes the one under the pointer
    ended(window, "check")
    wait_until(lambda: window.run("not window.modal_operators"), "the report in the status bar")
    assert np.array(window.picture("ended").crop(around)).max() >= ready - 30


def test_repair_shows_its_plan_and_a_test_split_its_way_on(window, tmp_path):
    dataset = with_pose_outside(tmp_path)
    (dataset / "train_pbr").rename(dataset / "test")
    window.choose(dataset)
    window.click("repair")
    assert ended(window, "repair")["status"] == "failed"
    window.picture("test split")
    window.click("repair", given="include_test=True")
    wait_until(lambda: (window.outcome() or {}).get("findings"), "the plan")
    window.picture("plan")
    assert not (tmp_path / "tabletop_repaired").exists()
    window.click("repair", given="dry_run=False")
    wait_until(lambda: (window.outcome() or {}).get("output"), "the repair")
    assert not error_codes(tmp_path / "tabletop_repaired")


def test_in_place_asks_first_and_can_be_cancelled_and_undone(window, tmp_path):
    dataset = long_dataset(tmp_path)
    before = files_in(dataset)
    window.choose(dataset)
    window.run("settings.in_place = True")
    window.click("regenerate_annotations")
    window.picture("confirm")
    window.press("Escape")
    assert window.run("jobs.latest is None")

    window.click("regenerate_annotations")
    window.press("Return")
    second_scene = "jobs.latest and jobs.latest.child.progress[1] > 8"
    wait_until(lambda: window.outcome() or window.run(second_scene), "the first scene")
    window.press("Escape")
    assert wait_until(window.outcome, "the job's end")["status"] == "cancelled"
    assert files_in(dataset)[f"{SCENE}/scene_gt.json"] != before[f"{SCENE}/scene_gt.json"]
    wait_until(lambda: window.run("jobs.contents() is not None"), "the dataset's contents")
    window.picture("undoable")
    window.click("undo")
    wait_until(lambda: window.run("jobs.latest.task == 'undo'") and window.outcome(), "the undo")
    assert files_in(dataset) == before


def test_a_finding_leads_to_its_image(window, tmp_path):
    window.choose(with_pose_outside(tmp_path))
    window.click("check", across=0.4)
    assert wait_until(window.outcome, "the check's end")["status"] == "problems"
    window.click("inspect_finding")
    window.picture("finding")
    assert window.run("window.scene['groundtrace']['image']") == 1


@pytest.mark.parametrize("how", ["button", "escape", "disabling"])
def test_a_job_can_be_cancelled(window, tmp_path, how):
    workers = start_long_job(window, tmp_path)
    before = files_in(tmp_path / "tabletop" / SCENE)
    window.picture("running")
    if how == "disabling":
        window.run(f"bpy.ops.preferences.addon_disable(module='{MODULE}')")
        window.move_to(300, 300)  # Blender frees a handler at the next event
        assert window.run("bpy.app.timers.is_registered(jobs._poll), len(window.modal_operators)") == [
            False,
            0,
        ]
    else:
        window.click("cancel") if how == "button" else window.press("Escape")
        assert wait_until(window.outcome, "the job's end")["status"] == "cancelled"
        window.picture("cancelled")
    wait_until(lambda: all(map(has_ended, workers)), "the workers to end")
    assert not (tmp_path / "out").exists()
    assert files_in(tmp_path / "tabletop" / SCENE) == before


def test_a_killed_worker_is_a_message(window, tmp_path):
    workers = start_long_job(window, tmp_path)
    workers[0].kill()
    outcome = wait_until(window.outcome, "the job's end")
    window.picture("killed")
    assert (outcome["status"], outcome["details"][-1]) == ("failed", "The dataset is unchanged.")
    wait_until(lambda: all(map(has_ended, workers)), "the worker's own processes to end")
    assert not (tmp_path / "out").exists()
    assert window.run("bpy.ops.groundtrace.regenerate_annotations.poll()")


def test_the_worker_ends_when_blender_is_killed(window, tmp_path):
    workers = start_long_job(window, tmp_path)
    assert workers
    window.process.kill()
    wait_until(lambda: all(map(has_ended, workers)), "the workers to end")
    assert not (tmp_path / "out").exists()  # so they did not simply finish
    assert not list((window.folder / "temporary").glob("groundtrace-*"))


@pytest.mark.parametrize(("fx", "fy"), [(230, 170), (170, 230)])
def test_models_line_up_with_the_background_on_the_screen(window, tmp_path, fx, fy):
    window.choose(odd_camera(tmp_path, fx, fy), mode="LABEL")
    window.run("settings.opacity = 0.55")
    window.click("inspect")
    left, bottom, right, top = window.run("""
        from bpy_extras.view3d_utils import location_3d_to_region_2d
        scene, space = window.scene, area.spaces.active
        space.overlay.show_cursor = space.show_gizmo = space.overlay.show_text = False
        (model,) = (found for found in scene.objects if found.type == "MESH")
        corners = [scene.camera.matrix_world @ corner for corner in scene.camera.data.view_frame(scene=scene)]
        xs, ys = zip(*(location_3d_to_region_2d(view, space.region_3d, corner) for corner in corners))
        view.x + min(xs), view.y + min(ys), view.x + max(xs), view.y + max(ys)
    """)
    height = window.run("window.height")
    frame = np.s_[int(height - top) + 8 : int(height - bottom) - 8, int(left) + 8 : int(right) - 8]
    window.run("model.hide_viewport = True")
    white = np.array(window.picture("image"), dtype=int)[frame].min(axis=-1) > 127
    window.run("model.hide_viewport = False; scene.camera.data.show_background_images = False")
    colors = np.array(window.picture("model"), dtype=int)[frame]
    green = colors[..., 1] - colors[..., 0] > 12

    screen_px_per_image_px = np.tile([(right - left) / 160, (top - bottom) / 120], 2)
    assert white.sum() > 2000
    assert np.abs((outline(green) - outline(white)) / screen_px_per_image_px).max() < 0.5
