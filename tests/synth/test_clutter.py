"""The recipes `clutter` and `bop-room`: fitting, scattering, likeness, and labels that stay exact."""

import json
import shutil

import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image

from groundtrace.core.errors import GroundtraceWarning, InputError
from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.runs.resume import recipe_meant
from support.commands import error_codes, refused, run
from support.datasets import contents
from support.paths import MODELS
from support.raycast import image, load, wrong_share_of_visible_masks

SMALL = ["--frames", 2, "--resolution", "128x96"]
# Instances are 15 pixels across here, so that rays which graze an edge weigh far more than in a real image.
FEW_PIXELS = 0.004

pytestmark = pytest.mark.blender


def recipe_file(folder, **keys):
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"extends": "clutter", **keys}))
    return folder / "recipe.yaml"


def boxes(folder, *diagonals_mm):
    folder.mkdir()
    for number, diagonal_mm in enumerate(diagonals_mm):
        trimesh.creation.box(np.array([6, 3, 2]) * diagonal_mm / 7).export(folder / f"box_{number}.ply")
    return folder


def frames_of(folder):
    return [load(path) for path in sorted(folder.glob("dump/frames/*/frame.json"))]


@pytest.fixture(scope="module")
def screw_and_chair(once):
    """A run with no recipe named, on a 5 mm and a 1 m model: a scene for each. Do not change it."""

    def make(folder):
        folder.mkdir()
        models = boxes(folder / "models", 5, 1000)
        run(
            "generate",
            "clutter",
            "--models",
            models,
            "--units",
            "mm",
            "--scenes",
            2,
            *SMALL,
            "--out",
            folder / "run",
        )

    return once("screw_and_chair", make)


@pytest.fixture(scope="module")
def room_run(once):
    """bop-room, with lopsided models that lie on their sides, and a camera with a known range."""

    def make(folder):
        folder.mkdir()
        zone = {
            "name": "z",
            "distance_m": 1.1,
            "elevation_deg": [40, 50],
            "roll_deg": [10, 20],
            "aim_among": 15,
        }
        models = [str(MODELS / f"{name}.ply") for name in ("mug", "can", "gear")]
        classes = [
            {"models": models, "units": "mm", "count": 5, "choose": 2},
            {"models": str(boxes(folder / "models", 150)), "units": "mm", "up": "y", "count": 3},
        ]
        recipe = recipe_file(folder, extends="bop-room", classes=classes, camera={"zones": [zone]})
        run("generate", recipe, "--scenes", 1, *SMALL, "--samples", 1, "--out", folder / "run")

    return once("room", make)


@pytest.mark.parametrize("scene", ["000000", "000001"])
def test_a_screw_and_a_chair_are_both_seen_well_and_labelled_exactly(screw_and_chair, scene):
    folder = screw_and_chair / "run/bop/train_pbr" / scene
    rows = [row for rows in load(folder / "scene_gt_info.json").values() for row in rows]
    assert len(rows) > 20
    assert 0.08 < np.median([max(row["bbox_obj"][2:]) for row in rows]) / 128 < 0.25
    assert {row["obj_id"] for row in load(folder / "scene_gt.json")["0"]} == {int(scene) + 1}
    assert wrong_share_of_visible_masks(folder) < FEW_PIXELS


def test_scattered_instances_touch_the_floor_and_lie_in_many_ways(screw_and_chair):
    assert not error_codes(screw_and_chair / "run", "--deep")
    frame = frames_of(screw_and_chair / "run")[2]
    corners = trimesh.load(screw_and_chair / "models/box_1.ply").vertices / 1000
    poses = np.array([actor["world_from_model"] for actor in frame["actors"]])
    lowest = (corners @ poses[:, 2, :3].T + poses[:, 2, 3]).max(axis=0)  # z points down
    assert lowest == pytest.approx(0, abs=1e-5)
    is_upright = poses[:, 2, 2] < -0.9999
    is_on_a_side = np.abs(poses[:, 2, :3]).max(axis=1) > 0.9999
    assert is_upright.any() and (is_on_a_side & ~is_upright).any() and not is_on_a_side.all()
    assert frame["env"]["clutter"] > 40


def test_each_view_has_its_own_light_and_a_recorded_response(screw_and_chair):
    frames = frames_of(screw_and_chair / "run")
    assert len({frame["env"]["hdri_turn_deg"] for frame in frames}) == 4
    assert len({frame["env"]["response"]["blur_px"] for frame in frames}) == 4
    low, high = make_plan("clutter", Overrides()).recipe.camera.response.brightness
    for path in screw_and_chair.glob("run/dump/frames/*/rgb.png"):
        assert low - 0.03 < np.mean(Image.open(path).convert("L")) / 255 < high + 0.03


def test_a_shard_and_a_resumed_frame_give_the_same_labels_and_pictures(screw_and_chair, tmp_path):
    """The last frame is rendered alone by a new Blender, with none of the frames that came before it."""
    whole = screw_and_chair / "run"
    shutil.copytree(whole, tmp_path / "run")
    shutil.rmtree(tmp_path / "run/dump/frames/plugin_000003")
    shutil.rmtree(tmp_path / "run/bop")
    models = ["--models", screw_and_chair / "models", "--units", "mm"]
    ran = run(
        "generate", "clutter", *models, "--scenes", 2, *SMALL, "--shard", "1/2", "--out", tmp_path / "run"
    )
    assert "Rendered 1 image" in ran.out
    scene = "bop/train_pbr/000001"
    assert contents(tmp_path / "run" / scene) == contents(whole / scene)


def test_a_fitted_file_is_scaled_and_one_that_extends_it_is_not(tmp_path):
    models = Overrides(models=boxes(tmp_path / "models", 20), units="mm")
    written = make_plan("clutter", Overrides(models=boxes(tmp_path / "usual", 200), units="mm")).recipe
    zones = [{"name": "mine", "distance_m": 0.3}]
    recipe = make_plan(recipe_file(tmp_path, camera={"zones": zones}), models).recipe
    assert recipe.camera.zones[0].distance_m == 0.3
    assert recipe.spawn_zones[0].size == pytest.approx(np.divide(written.spawn_zones[0].size, 10))
    assert recipe.bop.depth_scale == 0.01
    sun, lamp = recipe.environment.lights
    assert sun.strength == written.environment.lights[0].strength
    assert lamp.strength == pytest.approx(np.divide(written.environment.lights[1].strength, 100))


def test_size_bands_get_scenes_in_proportion_to_their_models(tmp_path):
    plan = make_plan("clutter", Overrides(models=boxes(tmp_path / "m", 5, 6, 8, 900), units="mm"))
    shown = [plan.for_scene(number).groups[0].models for number in range(8)]
    assert (shown.count([0, 1, 2]), shown.count([3])) == (6, 2)


def test_a_named_quality_replaces_inherited_settings_but_not_those_beside_it(tmp_path):
    recipe = recipe_file(tmp_path, render={"quality": "Fine", "samples": 7})
    render = make_plan(recipe, Overrides()).recipe.render
    assert (render.samples, render.bounces, render.denoiser) == (7, 6, "accurate")
    render = make_plan(recipe, Overrides(quality="fast")).recipe.render
    assert (render.samples, render.denoiser) == (1, "fast")


def test_choices_and_switches_are_read_in_any_letter_case(tmp_path):
    def environment_with(kinds, pattern, colors, switch):
        surface = {"pattern": pattern, "colors": colors}
        environment = {
            "clutter": [{"zone": "near", "count": 1, "size_m": 0.1, "kinds": kinds}],
            "props": [{"name": "floor", "shape": "plane", "size": [6, 6, 0], "surface": surface}],
            "blender_hdris": switch,
            "level_hdris": switch,
        }
        return make_plan(recipe_file(tmp_path, environment=environment), Overrides()).recipe.environment

    typed = environment_with(["Panel", "CABLE "], ["Wood", "Collage"], "Random", "No")
    assert typed == environment_with(["panel", "cable"], ["wood", "collage"], "random", False)


LYING_NUTS = {"models": str(MODELS / "nut.ply"), "units": "mm", "up_directions": {"nut": [[1, 0, 0]]}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"classes": [{"models": str(MODELS / "nut.ply"), "units": "m", "count": 9}]}, "often mixed up"),
        ({"environment": {"clutter": [{"zone": "attic", "count": 1, "size_m": 1}]}}, "clutter[0].zone"),
        ({"spawn_zones": [{"name": "z", "size": [1, 1, 1], "poses": {"upright": 1}}]}, "placement: scatter"),
        ({"camera": {"response": {"jpeg_quality": [90, 70]}}}, "a range is [low, high]"),
        ({"extends": "clip", "environment": {"redraw": "view"}}, "flicker"),
        ({"classes": [LYING_NUTS | {"count": 9, "zone": "near"}]}, "classes[0].up_directions"),
        (
            {"environment": {"clutter": [{"zone": "near", "count": 1, "size_m": 1, "kinds": ["sofa"]}]}},
            "clutter[0].kinds[0]: unknown value 'sofa'",
        ),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused(tmp_path, keys, words):
    recipe = recipe_file(tmp_path, **keys)
    assert words in refused("generate", recipe, "--scenes", 1, *SMALL, "--out", tmp_path / "run")


def test_clutter_in_a_zone_that_holds_no_surface_is_refused(tmp_path):
    recipe = recipe_file(
        tmp_path,
        classes=[{"models": str(MODELS / "nut.ply"), "units": "mm", "count": 3}],
        spawn_zones=[{"name": "air", "center": [0, 0, 0.3], "size": [0.2] * 3, "placement": "free"}],
        environment={"clutter": [{"zone": "air", "count": 5, "size_m": 0.05}]},
        qa={"min_visible_targets": 0},
    )
    message = refused("generate", recipe, "--scenes", 1, *SMALL, "--out", tmp_path / "run")
    assert "environment.clutter[0].zone: `air` holds no surface" in message


def test_the_room_is_closed_in_and_lit_and_shows_the_chosen_models(room_run):
    for frame in frames_of(room_run / "run"):
        assert frame["viewpoint_validation"]["depth_valid_percent"] == 100
        assert 3 <= frame["env"]["surfaces"]["ceiling"]["emission"] <= 6
        assert min(frame["env"]["lights"][0]["color"]) >= 0.735
        assert len({actor["label"] for actor in frame["actors"]} - {"box_0"}) == 2
        seg = image(room_run / "run/dump/frames" / frame["id"] / "seg.png")
        assert seg[46:50, 62:66].any()  # the camera looks at an instance
    assert wrong_share_of_visible_masks(room_run / "run/bop/train_pbr/000000") < FEW_PIXELS


def test_like_recovers_the_camera_and_the_way_up_without_being_told_where_up_is(room_run, tmp_path):
    shutil.copytree(room_run / "run/bop", tmp_path / "real")
    cameras = tmp_path / "real/train_pbr/000000/scene_camera.json"
    cameras.write_text(json.dumps({key: {"cam_K": one["cam_K"]} for key, one in load(cameras).items()}))
    plan = make_plan("clutter", Overrides(models=tmp_path / "real/models", like=tmp_path / "real"))

    frames = frames_of(room_run / "run")
    assert pytest.approx(np.array(frames[0]["camera"]["K"])) == plan.camera.K
    (zone,) = plan.recipe.camera.zones
    elevations_deg = [np.degrees(np.arcsin(frame["camera"]["world_from_camera"][2][2])) for frame in frames]
    assert zone.elevation_deg == pytest.approx(sorted(elevations_deg), abs=1.5)
    assert 9 < zone.roll_deg[0] <= zone.roll_deg[1] < 21
    assert 0.95 < zone.distance_m[0] <= zone.distance_m[1] < 1.25
    greys = [np.mean(Image.open(path).convert("L")) / 255 for path in cameras.parent.glob("rgb/*")]
    assert plan.recipe.camera.response.brightness == pytest.approx(sorted(greys), abs=0.01)
    (group,) = plan.groups
    assert not group.up_directions and not group.zone.poses.tumbled


def test_like_says_what_it_cannot_take_and_refuses_other_models(room_run, tmp_path):
    real = room_run / "run/bop"
    with pytest.warns(GroundtraceWarning, match="placement: scatter"):
        make_plan("tabletop", Overrides(models=real / "models", like=real))
    with pytest.raises(InputError, match="which has that id"):
        make_plan("clutter", Overrides(models=boxes(tmp_path / "m", *[900] * 4), units="mm", like=real))


def test_with_no_recipe_named_a_run_continues_with_its_own(tabletop_run, room_run, tmp_path):
    assert recipe_meant(tmp_path / "new") == "general"
    assert recipe_meant(tabletop_run) == "tabletop"
    assert recipe_meant(room_run / "run") == str(room_run / "recipe.yaml")


def test_a_texture_does_not_smear_on_a_turned_prop_or_a_wall(tmp_path):
    """Each wall faces the camera. A smeared pattern would change along one of the image's axes only."""
    walls = [
        {"shape": "plane", "center": [-0.3, 0, 0], "size": [0.6, 2, 0], "rotation_deg": [90, 0, 0]},
        {"shape": "box", "center": [0.3, 0.1, 0], "size": [0.6, 0.2, 2]},
    ]
    for wall, pattern in zip(walls, ("concrete", "tiles"), strict=True):
        wall |= {"name": pattern, "surface": {"pattern": pattern, "feature_size_m": 0.2, "emission": 1}}
    recipe = recipe_file(
        tmp_path,
        extends="tabletop",
        classes=[{"models": str(MODELS / "nut.ply"), "units": "mm"}],
        distractors=[],
        spawn_zones=[{"name": "seam", "center": [0, -0.1, 0], "size": [0.01] * 3, "placement": "free"}],
        environment={"props": walls, "lights": [], "ambient": 0},
        camera={
            "zones": [{"name": "z", "distance_m": 1, "elevation_deg": 0, "azimuth_deg": 270}],
            "response": {},
        },
        render={"denoise": False, "samples": 1},
        qa={"min_visible_targets": 0},
    )
    # At a lower resolution, the joints between the tiles would fall between the pixels.
    run(
        "generate", recipe, "--scenes", 1, "--frames", 1, "--resolution", "256x192", "--out", tmp_path / "run"
    )
    grey = image(tmp_path / "run/dump/frames/plugin_000000/rgb.png").mean(axis=2)
    for wall in (grey[:, :120], grey[:, 136:]):
        down, across = (np.abs(np.diff(wall, axis=axis)).mean() for axis in (0, 1))
        assert 0.3 < down / across < 3
