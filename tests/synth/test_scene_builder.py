"""Scenes as plain data: ray casting, placement and what they depend on. No Blender is started."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import trimesh

from groundtrace.core.errors import InputError
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import pose, random_rotation, transform
from groundtrace.synth.recipe.materials import material_choices
from groundtrace.synth.scene.lighting import load_hdri
from groundtrace.synth.scene.raycast import BvhMesh, RaycastObject, RaycastScene
from support.paths import DATA
from support.scenes import CAN, SHEET, builder_of

TABLE = f"""
frames: 3
classes: [{CAN}]
spawn_zones:
  - {{name: top, size: [0.9, 0.9, 0.4], placement: scatter, poses: {{tumbled: 1}}, surfaces: [table]}}
environment:
  redraw: view
  props:
    - {{name: table, shape: box, size: [0.8, 0.8, 0.1], center: [0, 0, -0.05], surface: {{pattern: collage}}}}
    - {{name: post, shape: box, size: [0.1, 0.3, 0.1], center: [0.2, 0, 0.05], surface: {{pattern: wood}}}}
  clutter: [{{zone: top, count: 25, size_m: [0.04, 0.15]}}]
  lights: [{{type: sun, strength: [1, 3]}}]
camera: {{resolution: [64, 48], fov_deg: 60, zones: [{{name: above, distance_m: 1}}]}}
"""


def random_solids(rng, count):
    ball = trimesh.creation.icosphere(1)
    shape = BvhMesh(Mesh(np.array(ball.vertices) + 3, np.array(ball.faces)))
    matrices = [random_rotation(rng) * rng.uniform(0.1, 0.6, 3) for _ in range(count)]
    return [RaycastObject("ball", shape, pose(m, rng.uniform(-1, 1, 3) - m @ [3, 3, 3])) for m in matrices]


def distances_along(eye, direction, triangles):
    """Solves eye + t direction = a + u (b - a) + v (c - a) for every triangle."""
    a, b, c = triangles.swapaxes(0, 1)
    system = np.stack([np.broadcast_to(-direction, a.shape), b - a, c - a], axis=-1)
    t, u, v = np.linalg.solve(system, (eye - a)[..., None])[..., 0].T
    return np.where((t > 0) & (u >= 0) & (v >= 0) & (u + v <= 1), t, np.inf)


@pytest.mark.parametrize("seed", range(3))
def test_rays_from_one_eye_hit_what_a_search_of_all_triangles_hits(seed):
    rng = np.random.default_rng(seed)
    solids = random_solids(rng, 8)
    triangles = np.concatenate([solid.vertices[solid.shape.mesh.faces] for solid in solids])
    eye = rng.uniform(-1, 1, 3)
    directions = rng.normal(size=(300, 3))
    expected = np.array([distances_along(eye, direction, triangles) for direction in directions])
    distances, owners = RaycastScene(solids).cast_from(eye, directions)
    assert distances == pytest.approx(expected.min(axis=1), rel=1e-4)
    is_hit = np.isfinite(distances)
    assert is_hit.sum() > 10 and (owners[~is_hit] == -1).all()
    assert np.array_equal(owners[is_hit], expected.argmin(axis=1)[is_hit] // (len(triangles) // 8))


def test_nearness_agrees_with_trimesh():
    rng = np.random.default_rng(0)
    for solid in random_solids(rng, 40):
        point = rng.uniform(-1, 1, 3)
        triangles = solid.vertices[solid.shape.mesh.faces]
        nearest = trimesh.triangles.closest_point(triangles, np.tile(point, (len(triangles), 1)))
        distance = np.linalg.norm(nearest - point, axis=1).min()
        assert solid.comes_within(point, 1.001 * distance) and not solid.comes_within(point, 0.999 * distance)


def test_surfaces_cross_whichever_has_the_edge_and_not_when_one_lies_inside_the_other():
    def box(half):
        return RaycastObject("box", BvhMesh(Mesh.box(-np.array(half), np.array(half))), np.eye(4))

    plate = box([1, 1, 0.1]).moved(np.array([0.5, -0.2, 0]))
    assert plate.intersects(box([0.01, 0.01, 1])) and box([0.01, 0.01, 1]).intersects(plate)
    assert not plate.intersects(box([0.05, 0.05, 0.05]))


def test_scattered_objects_touch_the_table_and_keep_out_of_the_post(tmp_path):
    builder = builder_of(tmp_path, TABLE)
    for number in range(3):
        placed = [obj for obj in builder.build(number).objects if obj.role != "prop"]
        assert len(placed) > 20
        for obj in placed:
            points = transform(obj.world_from_model, obj.mesh.vertices)
            over_table = points[(np.abs(points[:, :2]) < 0.4).all(axis=1)]
            if len(over_table) == len(points):
                assert points[:, 2].min() == pytest.approx(0, abs=1e-6)
            assert len(over_table) and over_table[:, 2].min() > -1e-4
            assert not (np.abs(points - (0.2, 0, 0.05)) < (0.049, 0.149, 0.049)).all(axis=1).any()


def test_a_view_depends_on_neither_earlier_scenes_nor_the_other_views(tmp_path):
    def content(scene, view):
        poses = [
            (obj.mesh_key, obj.mesh.vertices.tobytes(), obj.world_from_model.tobytes())
            for obj in scene.objects
        ]
        pictures = [
            m.projection.color.pixels[::16, ::16].tobytes() for m in view.look.materials if m.projection
        ]
        return (
            poses,
            pictures,
            [m.tint for m in view.look.materials],
            view.look.lights,
            view.seed,
            view.record,
        )

    used = builder_of(tmp_path, TABLE)
    first = used.build(0)
    whole = used.build(1)
    alone = builder_of(tmp_path, TABLE).build(1, [2])
    assert content(whole, whole.views[2]) == content(alone, alone.views[0])
    assert all(
        a != b for a, b in zip(content(first, first.views[2]), content(whole, whole.views[2]), strict=True)
    )


def test_building_a_scene_imports_nothing_of_blender(tmp_path):
    (tmp_path / "plan").write_bytes(pickle.dumps(builder_of(tmp_path, TABLE).plan))
    script = (
        "import pickle, sys; sys.modules.update(bpy=None, mathutils=None, blenderproc=None)\n"
        "from groundtrace.synth.scene.builder import SceneBuilder\n"
        "print(len(SceneBuilder(pickle.load(open('plan', 'rb'))).build(0).views))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"3"


@pytest.mark.parametrize("placement", ["scatter, poses: {upright: 1}", "seat"])
def test_a_sheet_rests_just_above_its_support(tmp_path, placement):
    (tmp_path / "sheet.obj").write_text(SHEET)
    recipe = TABLE.replace(CAN, "{models: sheet.obj, units: mm, count: 4}")
    scene = builder_of(tmp_path, recipe.replace("scatter, poses: {tumbled: 1}", placement)).build(0)
    sheets = [obj for obj in scene.objects if obj.identity]
    assert len(sheets) == 4
    for obj, actor in zip(sheets, scene.views[0].record.actors, strict=True):
        height_m = transform(obj.world_from_model, obj.mesh.vertices)[:, 2].min()
        assert 1e-4 < height_m < 5e-4
        assert actor.ground.clearance_m == pytest.approx(height_m, abs=1e-6)


def test_an_hdri_is_read_upright_from_either_format_and_a_damaged_one_is_named(tmp_path):
    import cv2
    import OpenEXR

    radiance = np.zeros((8, 16, 3), dtype=np.float32)
    radiance[:4] = (4, 2, 1)
    OpenEXR.File({}, {"RGB": radiance}).write(str(tmp_path / "himmel ü.exr"))
    (tmp_path / "himmel ü.hdr").write_bytes(cv2.imencode(".hdr", radiance[..., ::-1])[1].tobytes())
    for path in sorted(tmp_path.iterdir()):
        assert load_hdri(str(path), level=False).radiance == pytest.approx(radiance, abs=0.02)
        assert load_hdri(str(path), level=True).radiance[:4] == pytest.approx(1, abs=0.02)
        path.write_bytes(path.read_bytes()[:60])
        with pytest.raises(InputError, match=r"himmel ü.*cannot be read"):
            load_hdri(str(path), level=False)


def test_transmission_makes_a_colourless_part_clear_glass_under_the_default_recipe(tmp_path):
    cups = f"{{models: '{DATA / 'cad/cup.stl'}', units: mm, count: 6, material: {{transmission: 1}}}}"
    plan = builder_of(tmp_path, f"extends: general\nclasses: [{cups}]").plan
    choices = material_choices(plan.groups[0].material, plan.models[0], randomize=True)
    assert all(choice.colors == [(1, 1, 1)] and not choice.metallic and not choice.wear for choice in choices)
