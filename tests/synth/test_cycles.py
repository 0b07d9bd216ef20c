"""Cycles as a renderer of a Scene: glass, sheets, what it keeps between scenes, and hooks."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import groundtrace
from groundtrace.core.errors import InputError
from groundtrace.core.material import Material as OwnMaterial
from groundtrace.synth.render.cycles import renderer as cycles
from groundtrace.synth.render.cycles.renderer import CyclesRenderer, CyclesSettings, Hook
from groundtrace.synth.runs.blender_process import Blender
from groundtrace.synth.scene.scene import Look, Material
from support.commands import error_codes, run
from support.paths import DATA
from support.scenes import CAN, SHEET, builder_of

pytestmark = pytest.mark.blender

FLOOR = f"""
frames: 1
classes: [{CAN}]
spawn_zones: [{{name: middle, size: [0.35, 0.35, 0.2], placement: scatter}}]
environment:
  props: [{{name: floor, shape: plane, size: [3, 3, 0], surface: {{colors: [[0.1, 0.8, 0.1]]}}}}]
camera:
  resolution: [96, 72]
  fov_deg: 50
  zones: [{{name: above, distance_m: 0.6, elevation_deg: 60}}]
"""


@pytest.fixture(scope="module")
def renderer():
    with closing(CyclesRenderer(Blender(), CyclesSettings(samples=8, use_gpu=False))) as renderer:
        yield renderer


def test_glass_shows_what_is_behind_it_with_as_few_bounces_as_the_fast_quality_has(renderer, tmp_path):
    cups = f"{{models: '{DATA / 'cad/cup.stl'}', units: mm, count: 4, material: {{transmission: 1}}}}"
    scene = builder_of(tmp_path, FLOOR.replace(CAN, cups)).build(0)
    rendering = renderer.render(scene, scene.views[0])
    glass = rendering.light[rendering.identity > 0]
    floor = rendering.light[rendering.identity == 0].mean(axis=0)
    assert len(glass) > 200
    red, green, _ = glass.mean(axis=0)
    assert green > 0.8 * floor[1] and red < 0.4 * green


def test_each_material_of_a_model_shows_on_its_own_faces(renderer, tmp_path):
    scene = builder_of(tmp_path, FLOOR).build(0)
    floor = scene.objects[0]
    colors = (
        OwnMaterial((1, 0, 0), specular=0),
        OwnMaterial((1, 1, 1), specular=0, base_color_texture=np.uint8([[[0, 0, 255]]])),
    )
    mesh = replace(floor.mesh, materials=colors, face_materials=np.arange(2), uv=np.zeros((4, 2)))
    scene = replace(scene, objects=(replace(floor, mesh=mesh, mesh_key="two materials"),))
    light = renderer.render(scene, replace(scene.views[0], look=Look((Material(),)))).light
    for color in ((1, 0, 0), (0, 0, 1)):
        assert np.mean(np.abs(light - color).max(axis=2) < 0.3) > 0.25


def test_a_picture_is_the_same_whatever_blender_has_kept_or_forgotten(renderer, tmp_path, monkeypatch):
    cluttered = """environment:
  redraw: view
  blender_hdris: true
  level_hdris: true
  clutter: [{zone: middle, count: 12, size_m: 0.08}]"""
    builder = builder_of(tmp_path, FLOOR.replace("environment:", cluttered).replace("frames: 1", "frames: 2"))

    def last_picture(number, frames):
        scene = builder.build(number, frames)
        return [renderer.render(scene, view).light for view in scene.views][-1]

    first = last_picture(0, [1])
    assert not np.array_equal(last_picture(1, [0, 1]), first)
    assert np.array_equal(last_picture(0, [0, 1]), first)
    monkeypatch.setattr(cycles, "_MOST_ASSETS_KEPT", 0)
    assert np.array_equal(last_picture(0, [0, 1]), first)


@pytest.mark.parametrize(
    "zone", ["{name: middle, size: [0.3, 0.3, 0.2], placement: scatter}", "{name: middle, inside: tote}"]
)
def test_sheets_get_whole_masks_on_a_floor_and_in_a_bin(tmp_path, zone):
    (tmp_path / "sheet.obj").write_text(SHEET)
    recipe = FLOOR.replace(CAN, "{models: sheet.obj, units: mm, count: 4}").replace(
        "elevation_deg: 60", "elevation_deg: 88"
    )
    recipe = recipe.replace("{name: middle, size: [0.35, 0.35, 0.2], placement: scatter}", zone)
    if "tote" in zone:
        recipe = recipe.replace(
            "props: [", "props: [{name: tote, shape: bin, size: [0.3, 0.25, 0.1], center: [0, 0, 0.06]}, "
        )
    (tmp_path / "recipe.yaml").write_text(recipe + "render: {samples: 1, denoise: false}\n")
    run("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run")
    (image,) = groundtrace.open_dataset(tmp_path / "run")
    covered = np.any([np.asarray(instance.mask) for instance in image.instances], axis=0)
    visible = np.any([np.asarray(instance.mask_visib) for instance in image.instances], axis=0)
    assert covered.sum() > 300 and visible.sum() > 0.99 * covered.sum()
    assert not error_codes(tmp_path / "run", "--deep")


CHANGES = {
    "pass": None,
    "first.duplicate().set_scale([1.01, 1.01, 0.5])": None,
    "add_key(); key = add_key(); key.value = 1\nfor point in key.data: point.co *= 1.1": "`can_00",
    "first.add_modifier('DISPLACE', strength=0.01)": "`can_00",
    "first.blender_obj.delta_location.x = 0.004": "`can_00",
    "first.blender_obj.visible_camera = False": "`can_00",
    "first.blender_obj.pass_index = 0": "`can_00",
    "first.delete()": "`can_00",
    "camera.shift_x += 0.01": "`can_00",
    "camera.sensor_fit = 'VERTICAL'": "`can_00",
    "render.pixel_aspect_x = 1.1": "`can_00",
    "render.resolution_x = 100": "100x72 pixels in place of 96x72",
    "render.use_border = True; render.border_max_x = 0.98": "lacks",
}
HOOK = f"""
def on_view(scene, rng):
    render, camera, first = scene.blender.render, scene.blender.camera.data, scene.instances[0]
    add_key = first.blender_obj.shape_key_add
    render.use_border = False
    exec({list(CHANGES)!r}[scene.number], locals())
"""


@pytest.fixture(scope="module")
def hooked_renderer():
    settings = CyclesSettings(hook=Hook("hook.py", HOOK), use_gpu=False)
    with closing(CyclesRenderer(Blender(with_blenderproc=True), settings)) as renderer:
        yield renderer


@pytest.mark.blenderproc
@pytest.mark.parametrize(("number", "message"), list(enumerate(CHANGES.values())), ids=list(CHANGES))
def test_a_render_is_refused_if_a_hook_has_parted_it_from_its_labels(
    hooked_renderer, tmp_path, number, message
):
    scene = replace(builder_of(tmp_path, FLOOR).build(0), number=number)
    if message is None:
        assert hooked_renderer.render(scene, scene.views[0]).identity.any()
    else:
        with pytest.raises(InputError, match=f"hook.py.*{message}"):
            hooked_renderer.render(scene, scene.views[0])
