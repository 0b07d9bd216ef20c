"""The default recipe assumes nothing, and each thing that the user says narrows it. Nothing is rendered."""

import numpy as np
import pytest
import trimesh
import yaml
from PIL import ExifTags, Image

from groundtrace.core.errors import GroundtraceWarning, InputError
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import transform
from groundtrace.models.stable_poses import flat_bases, stable_poses
from groundtrace.synth.recipe.materials import preset_materials
from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.scene.builder import SceneBuilder, needs_blender
from support.commands import run
from support.paths import DATA

SHAPES_MM = {"pin": (8, 8, 90), "plate": (80, 3, 60), "block": (100, 120, 140)}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cad(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cad")
    for name, extents in SHAPES_MM.items():
        trimesh.creation.box(extents).export(folder / f"{name}.stl")
    return folder


def planned(cad, folder=None, keys=None, **options):
    recipe = "general"
    if keys is not None:
        recipe = folder / "recipe.yaml"
        recipe.write_text(yaml.safe_dump({"extends": "general"} | keys))
    return make_plan(recipe, Overrides(models=cad, units="mm", seed=0, **options))


def scenes_of(plan, count=3):
    builder = SceneBuilder(plan)
    return [builder.build(number) for number in range(count)]


@pytest.fixture(scope="module")
def scenes(cad):
    """The first sixteen, and the first of each layout, with enough views to meet the rare camera zones."""
    plan = planned(cad, frames=20)
    firsts = {}
    for number in range(300):
        (group,) = plan.for_scene(number).groups
        firsts.setdefault((group.count, group.zone.size, group.zone.heaped), number)
    return list(map(SceneBuilder(plan).build, sorted({*range(16), *firsts.values()})))


def actors(scene):
    return [obj for obj in scene.objects if obj.role == "actor"]


def materials(scenes, role="actor"):
    pairs = (pair for one in scenes for pair in zip(one.objects, one.views[0].look.materials, strict=True))
    return [material for obj, material in pairs if obj.role == role]


def color_of(material):
    return np.add(material.tint, material.lift) if material.projection else np.array(material.base_color)


def centres_in_image(scene, view):
    centres = np.array([obj.world_from_model[:3, 3] for obj in actors(scene)]).reshape(-1, 3)
    in_camera = transform(np.linalg.inv(view.world_from_camera), centres)
    pixels = view.camera.project(in_camera)
    return in_camera, (in_camera[:, 2] > 0) & ((pixels > 0) & (pixels < (640, 480))).all(axis=1)


def test_scenes_run_from_empty_to_heaped_and_every_instance_finds_a_place(cad, scenes):
    assert not needs_blender(planned(cad))
    counts = [len(actors(scene)) for scene in scenes]
    assert counts == [scene.requested for scene in scenes]
    assert counts[0] == max(counts) and 0 in counts and any(0 < count < 15 for count in counts)
    grounds = [actor.ground for scene in scenes for actor in scene.views[0].record.actors]
    assert any(ground.surface.startswith(tuple(SHAPES_MM)) for ground in grounds)
    assert {len([obj for obj in scene.objects if obj.role == "prop"]) for scene in scenes} == {1, 2}


def test_heaped_parts_touch_and_do_not_pass_through_each_other(cad, tmp_path):
    (scene,) = scenes_of(
        planned(
            cad, tmp_path, {"layouts": [{"name": "heap", "instances": 0.5, "spread": 0.2, "heaped": 0.5}]}
        ),
        1,
    )
    parts = actors(scene)
    surfaces = [trimesh.Trimesh(obj.mesh.vertices, obj.mesh.faces).subdivide_to_size(0.004) for obj in parts]
    lifted = 0
    for obj, surface in zip(parts, surfaces, strict=True):
        points = transform(obj.world_from_model, surface.vertices)
        # The parts are boxes, so this is how far outside each of the others the nearest point lies.
        gaps_m = [
            (np.abs(transform(np.linalg.inv(other.world_from_model), points)) - other.mesh.bounds[1])
            .max(axis=1)
            .min()
            for other in parts
            if other is not obj
        ]
        assert min(gaps_m) > -0.001
        if points[:, 2].min() > 0.002:
            lifted += 1
            assert min(gaps_m) < 0.004
    assert lifted > 10


def test_views_are_near_and_far_at_any_angle_and_show_the_classes_equally(scenes):
    sizes, elevations, rolls, seen = [], [], [], []
    for scene in (scene for scene in scenes if actors(scene)):
        for view in scene.views:
            in_camera, is_inside = centres_in_image(scene, view)
            sizes += (0.1 * view.camera.fx / in_camera[is_inside, 2] / 640).tolist()
            right, down, forward = view.world_from_camera[2, :3]
            elevations.append(np.degrees(np.arcsin(-forward)))
            rolls.append(np.degrees(np.arctan2(right, -down)))
            seen += [
                obj.name.split("_")[0] for obj, inside in zip(actors(scene), is_inside, strict=True) if inside
            ]
    assert min(sizes) < 0.1 and max(sizes) > 0.9
    assert min(elevations) < 20 and max(elevations) > 80 and max(np.abs(rolls)) > 120
    focal_lengths = [scene.views[0].camera.fx for scene in scenes]
    assert max(focal_lengths) > 2 * min(focal_lengths)
    counts = [seen.count(name) for name in SHAPES_MM]
    assert max(counts) < 1.5 * min(counts)


def upright_share(scenes, name):
    return np.mean(
        [obj.world_from_model[2, 2] > 0.999 for one in scenes for obj in actors(one) if name in obj.name]
    )


def test_a_pin_stands_on_its_end_only_if_its_up_axis_is_known(cad, scenes, tmp_path):
    assert upright_share(scenes, "pin") < 0.03 and upright_share(scenes, "plate") < 0.05
    classes = [{"models": str(cad), "units": "mm", "count": 30, "up_directions": {"pin": [[0, 0, 1]]}}]
    (tmp_path / "r.yaml").write_text(yaml.safe_dump({"extends": "general", "classes": classes}))
    told = scenes_of(make_plan(tmp_path / "r.yaml", Overrides()))
    assert upright_share(told, "pin") > 0.3 and upright_share(told, "plate") < 0.15

    (tmp_path / "bop").mkdir()
    trimesh.creation.box(SHAPES_MM["pin"]).export(tmp_path / "bop/obj_000001.ply")
    assert upright_share(scenes_of(planned(tmp_path / "bop")), "obj") > 0.3


def test_a_part_of_unknown_way_up_mostly_stands_on_its_flat_base_unless_it_would_topple():
    def standing_share(*parts):
        joined = trimesh.util.concatenate(parts)
        mesh = Mesh(joined.vertices, joined.faces)
        bases = flat_bases(mesh, stable_poses(mesh.vertices))
        return bases.chances[bases.ups[:, 2] > 0.99].sum()

    foot = trimesh.creation.cylinder(20, 4)
    assert standing_share(foot, trimesh.creation.icosphere(2, 22).apply_translation((0, 0, 50))) > 0.8
    assert standing_share(foot, trimesh.creation.cylinder(5, 600).apply_translation((0, 0, 300))) < 0.01


def test_colourless_models_and_the_clutter_get_the_same_random_materials(cad, scenes):
    assert "3 of the 3 models have no colour" in planned(cad).notes[0]
    greys = [color_of(material).mean() for material in materials(scenes)]
    assert min(greys) < 0.02 and max(greys) > 0.8
    assert 0.1 < np.mean([material.metallic for material in materials(scenes)]) < 0.5

    brass = planned(cad, material="Brass")
    assert not brass.notes

    def is_brass(material):
        if material.metallic != 1 or material.projection is None:
            return False
        red, green, blue = color_of(material)
        return red > green > 2 * blue

    assert all(map(is_brass, materials(scenes_of(brass))))
    assert np.mean(list(map(is_brass, materials(scenes_of(brass), "clutter")))) > 0.2


def test_a_model_with_colours_keeps_them_unless_a_material_is_named():
    for material, is_kept in ((None, True), ("rubber", False)):
        plan = make_plan("general", Overrides(material=material))
        assert {one.projection is None for one in materials(scenes_of(plan, 1))} == {is_kept}
        assert plan.models[0].deferred_search.texture == is_kept


def test_materials_and_colours_are_named_as_people_name_them(cad, tmp_path):
    assert preset_materials("Aluminum") == preset_materials("aluminium") != []
    assert preset_materials("brushed steel")[0].brushed
    assert preset_materials("glass")[0].transmission == 1
    for material in ("dark-blue plastic", {"colors": "Navy"}, {"preset": "rubber", "colors": ["#0000aa"]}):
        for sampled in materials(scenes_of(planned(cad, tmp_path, {"material": material}), 1)):
            red, green, blue = color_of(sampled)
            assert blue > 4 * max(red, green)


def test_each_material_of_a_list_is_as_likely_as_the_others(cad):
    sampled = materials(scenes_of(planned(cad, material="metal,rubber")))
    assert np.mean([material.metallic for material in sampled]) == pytest.approx(0.5, abs=0.15)


def test_a_distance_is_kept_with_the_users_calibration(cad, tmp_path):
    (tmp_path / "camera.json").write_text(
        '{"fx": 900, "fy": 900, "cx": 320, "cy": 240, "width": 640, "height": 480}'
    )
    plan = planned(cad, distance=(0.9, 1.0), camera=tmp_path / "camera.json")
    keys = {"camera": {"distance_m": [0.9, 1.0], "file": "camera.json"}}
    assert planned(cad, tmp_path, keys).capture().camera == plan.capture().camera
    for scene in (scene for scene in scenes_of(plan) if actors(scene)):
        for view in scene.views:
            in_camera, is_inside = centres_in_image(scene, view)
            distances_m = np.linalg.norm(in_camera[is_inside], axis=1)
            assert view.camera.fx == 900 and ((distances_m > 0.899) & (distances_m < 1.001)).any()


def test_backgrounds_lie_under_the_objects_and_count_towards_the_runs_hash(cad, tmp_path):
    Image.new("RGB", (3000, 2000), (10, 200, 30)).save(tmp_path / "Normal desk.JPG", "JPEG")
    plan = planned(cad, backgrounds=tmp_path)
    for floor in materials(scenes_of(plan), "prop"):
        pixels = floor.projection.color.pixels
        assert max(pixels.shape) == 1024 and pixels[0, 0] == pytest.approx((10, 200, 30), abs=3)
    Image.new("RGB", (30, 20)).save(tmp_path / "Normal desk.JPG", "JPEG")
    assert planned(cad, backgrounds=tmp_path).capture().config_sha256 != plan.capture().config_sha256


@pytest.mark.parametrize("key", ["backgrounds", "textures"])
def test_a_photograph_that_is_cut_short_is_refused_before_it_can_strand_a_run(cad, tmp_path, key):
    file = tmp_path / "desk.jpg"
    Image.effect_noise((400, 300), 50).save(file)
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"desk\.jpg.*cut short"):
        planned(cad, tmp_path, {"environment": {key: "."}})


def test_like_takes_the_size_the_lens_and_the_brightness_of_bare_photographs(cad, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 36}
    Image.new("RGB", (2400, 1600), (51, 51, 51)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.warns(GroundtraceWarning, match="neither poses nor boxes"):
        plan = planned(cad, like=tmp_path)
    camera = plan.for_scene(5).camera
    assert (camera.width, camera.height, round(camera.fx)) == (853, 1280, 1280)
    assert plan.recipe.camera.response.brightness == (0.2, 0.2)


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        (None, {"material": "alluminium"}, "is `aluminium` meant"),
        ({"material": {"colors": ["sparkly"]}}, {}, "`sparkly` is no colour"),
        ({"material": {"wear": 0.5}}, {}, "go with `colors` or `preset`"),
        (None, {"distance": (2, 1)}, "2:1 is no range"),
        (None, {"distance": (400, 900)}, "a speck.*distances are in metres"),
        (None, {"backgrounds": DATA / "tabletop/models"}, "no photograph"),
        (None, {"like": "nowhere"}, "no such file"),
        ({"camera": {"zones": [{"name": "z"}]}}, {}, "one of `distance_m`, `object_size`"),
        ({"camera": {"zoom": 2, "file": "camera.json"}}, {}, "goes with `fov_deg`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(cad, tmp_path, keys, options, words):
    with pytest.raises(InputError, match=words):
        planned(cad, tmp_path, keys, **options)


@pytest.mark.parametrize("built_in", ["general", "clutter"])
def test_a_distance_typed_into_a_starter_recipe_stays_when_a_part_is_added(built_in, tmp_path):
    (tmp_path / "cad").mkdir()
    trimesh.creation.box((40, 50, 60)).export(tmp_path / "cad/small.stl")
    recipe = tmp_path / "recipe.yaml"
    run("init", built_in, "--models", tmp_path / "cad", "--units", "mm", "--out", recipe)
    keys = yaml.safe_load(recipe.read_text())
    keys["camera"]["zones"] = [{"name": "mine", "distance_m": [0.2, 1.5]}]
    recipe.write_text(yaml.safe_dump(keys))
    trimesh.creation.box((100, 120, 140)).export(tmp_path / "cad/large.stl")
    assert make_plan(recipe, Overrides()).for_scene(0).recipe.camera.zones[0].distance_m == (0.2, 1.5)


def test_a_size_band_that_would_be_specks_at_the_given_distance_is_refused(tmp_path):
    trimesh.creation.box((1, 1.5, 2.5)).export(tmp_path / "pin.stl")
    trimesh.creation.box((100, 120, 130)).export(tmp_path / "block.stl")
    assert len(planned(tmp_path).bands) == 2
    with pytest.raises(InputError, match=r"pin\.stl.*a speck"):
        planned(tmp_path, distance=(0.8, 1.2))
