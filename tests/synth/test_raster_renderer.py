"""The raster engine on scenes whose light, depth and labels can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.ndimage import center_of_mass

from groundtrace.core import mesh as meshes
from groundtrace.core.camera import Camera
from groundtrace.core.color import to_linear
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import look_at, pose, transform
from groundtrace.labelling.masks import masks_from_depth
from groundtrace.labelling.options import PROFILES
from groundtrace.labelling.rasterizer import PosedMesh
from groundtrace.synth.render.raster.renderer import RasterRenderer
from groundtrace.synth.scene.scene import (
    BoxProjection,
    Hdri,
    Light,
    Look,
    Material,
    Scene,
    SceneObject,
    Texture,
    View,
    World,
)

CAMERA = Camera.from_fov(50, 129, 97)
FROM_ABOVE = look_at(np.array([0, 0, 2.0]), np.zeros(3))
MATTE = Material(base_color=(0.5, 0.5, 0.5), specular=0, roughness=1)
NIGHT = World(strength=0)
QUADRANTS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (128, 128, 128)]], np.uint8)
QUADRANTS = QUADRANTS.repeat(8, axis=0).repeat(8, axis=1)


@pytest.fixture(scope="module")
def renderer():
    return RasterRenderer()


def square(half_m, **appearance):
    corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], dtype=float)
    return Mesh(half_m * corners, np.array([(0, 1, 2), (0, 2, 3)]), uv=(corners[:, :2] + 1) / 2, **appearance)


def ball(radius_m):
    sphere = trimesh.creation.icosphere(5, radius_m)
    return Mesh(np.array(sphere.vertices), np.array(sphere.faces))


def placed(mesh, position=(0, 0, 0), identity=0, role="actor"):
    placed.count = getattr(placed, "count", 0) + 1
    return SceneObject("", f"mesh {placed.count}", mesh, pose(np.eye(3), position), identity, role)


FLOOR = placed(square(20), role="prop")


def lamp(kind, strength, position, size_m=0.0):
    return Light(kind, strength, (1, 1, 1), position, (0, 0, 0), size_m)


def render(renderer, dressed, lights=(), world=NIGHT, world_from_camera=FROM_ABOVE):
    objects, materials = zip(*dressed, strict=True)
    view = View(CAMERA, world_from_camera, Look(materials, tuple(lights), world))
    return renderer.render(Scene(0, objects, (view,)), view)


def light_at(rendering, point, world_from_camera=FROM_ABOVE):
    u, v = np.rint(CAMERA.project(transform(np.linalg.inv(world_from_camera), np.array(point)))).astype(int)
    return rendering.light[v, u]


@pytest.mark.parametrize(
    ("lights", "world", "white"),
    [
        ([], World(strength=0.7), 0.7),
        ([lamp("sun", 2, (3, 0, 4))], NIGHT, 2 * 0.8 / np.pi),
        ([lamp("point", 90, (0, 0, 3))], NIGHT, 90 / (2 * np.pi * 3) ** 2),
        ([lamp("area", 90, (0, 0, 3), 0.1)], NIGHT, 90 / (np.pi * 3) ** 2),
        ([lamp("sun", 1, (0, 0, 1))] * 5, World(strength=0.2), 5 / np.pi + 0.2),
    ],
)
def test_lamps_and_the_world_have_blenders_units(renderer, lights, world, white):
    rendering = render(renderer, [(FLOOR, MATTE)], lights, world)
    assert light_at(rendering, (0, 0, 0)) == pytest.approx([0.5 * white] * 3, rel=0.03)


def test_depth_and_identity_are_those_of_the_ray_through_each_pixels_centre(renderer):
    world_from_camera = look_at(np.array([0, -2, 0.6]), np.array([0, 0, 0.3]), roll_deg=10)
    centre = np.array([0.2, 0, 0.3])
    dressed = [(FLOOR, MATTE), (placed(ball(0.3), centre, identity=700), MATTE)]
    rendering = render(renderer, dressed, world_from_camera=world_from_camera)

    rays = (
        np.dstack([*CAMERA.rays_over(CAMERA.image), np.ones(CAMERA.image.shape)])
        @ world_from_camera[:3, :3].T
    )
    eye = world_from_camera[:3, 3]
    squares = (rays**2).sum(axis=2)
    along = rays @ (centre - eye) / squares
    miss2 = ((eye + along[..., None] * rays - centre) ** 2).sum(axis=2)
    on_ball = miss2 < 0.29**2
    ball_m = along - np.sqrt(np.abs(0.3**2 - miss2) / squares)
    assert rendering.depth_m[on_ball] == pytest.approx(ball_m[on_ball], abs=5e-4)
    assert np.count_nonzero((rendering.identity == 700) != (miss2 < 0.3**2)) <= 2
    floor_m = -eye[2] / rays[..., 2]
    on_floor = (miss2 > 0.31**2) & (floor_m > 0) & (floor_m < 5)
    assert rendering.depth_m[on_floor] == pytest.approx(floor_m[on_floor], rel=2e-4)
    assert np.isinf(rendering.depth_m[(miss2 > 0.31**2) & (floor_m < 0)]).all()
    assert not rendering.identity[miss2 > 0.31**2].any()


def test_a_shadow_falls_where_the_lamp_is_hidden_and_a_larger_lamp_softens_it(renderer):
    dressed = [(FLOOR, MATTE), (placed(square(0.2), (-0.4, 0, 0.3)), MATTE)]

    def across_the_edge(size_m):
        rendering = render(renderer, dressed, [lamp("sun", 1, (-2, 0, 1), size_m)])
        shade = np.array([light_at(rendering, (0.2, y, 0))[0] for y in np.linspace(0, 0.4, 29)])
        return shade / light_at(rendering, (0.7, 0.5, 0))[0]

    hard = across_the_edge(0.0)
    soft = across_the_edge(0.6)
    assert hard[:12].max() < 0.02
    assert hard[18:].min() > 0.98
    assert soft[0] < 0.05
    assert soft[-1] > 0.95
    assert np.count_nonzero((soft > 0.1) & (soft < 0.9)) >= 3 + np.count_nonzero((hard > 0.1) & (hard < 0.9))


def test_a_dense_mesh_does_not_shadow_itself(renderer):
    rendering = render(renderer, [(placed(ball(0.6), identity=1), MATTE)], [lamp("sun", np.pi, (1, 0, 1))])
    for degrees in range(-20, 60, 7):
        normal = np.array([np.sin(np.radians(degrees)), 0, np.cos(np.radians(degrees))])
        expected = 0.5 * np.cos(np.radians(degrees - 45))
        assert light_at(rendering, 0.6 * normal)[0] == pytest.approx(expected, abs=0.02)


def test_the_floor_is_darker_beside_a_box(renderer):
    box = placed(Mesh.box(np.array([-0.6, -0.5, 0]), np.array([-0.2, 0.5, 0.4])))
    oblique = look_at(np.array([1.3, 0, 1.3]), np.zeros(3))
    rendering = render(renderer, [(FLOOR, MATTE), (box, MATTE)], world=World(), world_from_camera=oblique)
    assert (
        light_at(rendering, (-0.17, 0, 0), oblique)[0] < 0.85 * light_at(rendering, (0.4, 0, 0), oblique)[0]
    )


def test_metal_mirrors_the_floor_and_the_sky_which_turns(renderer):
    radiance = np.zeros((16, 32, 3), np.float32)
    radiance[:, :16, 1] = radiance[:, 16:, 2] = 1  # green towards +y, and blue towards -y
    world_from_camera = look_at(np.array([2, 0, 0.5]), np.array([0, 0, 0.5]))
    red = Material(base_color=(1, 0, 0), specular=0, emission=1)
    mirror = Material(base_color=(1, 1, 1), metallic=1, roughness=0)
    dressed = [(FLOOR, red), (placed(ball(0.4), (0, 0, 0.5)), mirror)]
    for turn_deg, towards_plus_y in ((0, (0, 1, 0)), (180, (0, 0, 1))):
        world = World(hdri=Hdri("halves", radiance), turn_deg=turn_deg)
        rendering = render(renderer, dressed, world=world, world_from_camera=world_from_camera)
        seen = [(0.33, 0.17, 0.65), (0.35, 0, 0.3), (-5, 2.5, 2)]
        expected = np.array([towards_plus_y, (1, 0, 0), towards_plus_y])
        found = np.array([light_at(rendering, point, world_from_camera) for point in seen])
        assert found == pytest.approx(expected, abs=0.15)


def test_roughness_spreads_a_highlight(renderer):
    def profile(roughness):
        metal = Material(base_color=(1, 1, 1), metallic=1, roughness=roughness)
        rendering = render(renderer, [(FLOOR, metal)], [lamp("sun", 1, (0, 0, 1))])
        return light_at(rendering, (0, 0, 0))[0], light_at(rendering, (0.8, 0, 0))[0]

    for roughness in (0.3, 0.6):  # the peak of GGX is 1 / (4 pi alpha^2)
        assert profile(roughness)[0] == pytest.approx(1 / (4 * np.pi * roughness**4), rel=0.05)
    assert profile(0.3)[1] < profile(0.6)[1]


def test_a_glowing_ceiling_lights_the_floor(renderer):
    ceiling = placed(square(200), (0, 0, 3), role="prop")
    rendering = render(renderer, [(FLOOR, MATTE), (ceiling, replace(MATTE, emission=4))])
    assert light_at(rendering, (0, 0, 0)) == pytest.approx([0.5 * 0.5 * 4] * 3, rel=0.05)


CORNERS = [(-0.25, 0.25, 0), (0.25, 0.25, 0), (-0.25, -0.25, 0), (0.25, -0.25, 0)]
COLORS = to_linear(QUADRANTS[::8, ::8].reshape(4, 3) / 255)
GLOWING = Material(emission=1)
BLACK_BUT_GLOWING = meshes.Material(base_color=(0, 0, 0), emission=(3, 3, 3), emission_texture=QUADRANTS)


@pytest.mark.parametrize(
    ("appearance", "material", "expected"),
    [
        ({"texture": QUADRANTS}, GLOWING, COLORS),
        ({"texture": QUADRANTS}, replace(GLOWING, base_color=(0.1, 0.2, 0.3)), [(0.1, 0.2, 0.3)] * 4),
        ({"texture": QUADRANTS}, replace(GLOWING, tint=(0.5,) * 3, lift=(0.1,) * 3), 0.5 * COLORS + 0.1),
        (
            {"texture": QUADRANTS},
            replace(GLOWING, color_error=(1 / 3, 1, 0.5)),
            0.5 * np.roll(COLORS, 1, axis=1),
        ),
        ({"colors": np.full((4, 3), 188, np.uint8)}, GLOWING, np.full((4, 3), 0.503)),
        ({"materials": (BLACK_BUT_GLOWING,)}, Material(), 3 * COLORS),
        (
            {},
            replace(GLOWING, projection=BoxProjection(Texture("quadrants", QUADRANTS), offset=(0.5, 0.5, 0))),
            COLORS[[2, 0, 3, 1]],
        ),
    ],
)
def test_colours_come_from_the_mesh_and_the_material(renderer, appearance, material, expected):
    rendering = render(renderer, [(placed(square(0.5, **appearance)), material)])
    found = np.array([light_at(rendering, corner) for corner in CORNERS])
    assert found == pytest.approx(np.array(expected), abs=0.015)


def test_each_face_has_its_own_material_and_a_normal_map_tilts_it(renderer):
    towards_plus_v = np.full((4, 4, 3), (128, 218, 218), np.uint8)
    flat = meshes.Material(base_color=(1, 0, 0), specular=0)
    tilted = meshes.Material(base_color=(0, 1, 0), specular=0, normal_texture=towards_plus_v)
    mesh = square(0.5, materials=(flat, tilted), face_materials=np.array([0, 1]))
    rendering = render(renderer, [(placed(mesh), Material())], [lamp("sun", np.pi, (0, 1, 1))])
    assert light_at(rendering, CORNERS[3]) == pytest.approx((0.707, 0, 0), abs=0.02)
    assert light_at(rendering, CORNERS[0]) == pytest.approx((0, 1, 0), abs=0.02)


def test_a_view_does_not_depend_on_the_views_before_it(renderer):
    dressed = [(placed(ball(0.3), identity=1), MATTE), (placed(square(0.01), (0.5, 0, 0)), MATTE)]
    lights = [lamp("point", 50, (1, 1, 2), 0.3)]
    first = render(renderer, dressed, lights, World())
    render(renderer, [(FLOOR, MATTE), *dressed], [lamp("sun", 2, (0, 1, 1))] * 2)
    renderer.close()
    again = render(renderer, dressed, lights, World())
    assert np.array_equal(first.light, again.light)
    assert np.array_equal(first.identity, again.identity)


def test_silhouettes_hold_the_hidden_parts_and_equal_the_mask_passes(renderer):
    rng = np.random.default_rng(0)
    mesh = ball(0.15)
    in_a_heap = [placed(mesh, rng.uniform(-0.1, 0.1, 3), identity) for identity in range(1, 11)]
    in_front = placed(ball(0.05), (0, 0, 0.5), 11)
    apart = placed(mesh, (0.6, 0, 0), 12)
    truncated = placed(mesh, (-0.9, 0, 0), 13)
    actors = [in_front, apart, truncated, *in_a_heap]
    rendering = render(renderer, [(actor, MATTE) for actor in actors])

    assert sorted(rendering.silhouettes)[8:] == [12]  # 8 bits for the 11 that overlap, and 13 is truncated
    assert sum(mask.count for mask in rendering.silhouettes.values()) > 2 * np.count_nonzero(
        rendering.identity
    )
    posed = [PosedMesh(actor.mesh, np.linalg.inv(FROM_ABOVE) @ actor.world_from_model) for actor in actors]
    for actor, masks in zip(actors, masks_from_depth(posed, CAMERA, None, PROFILES["exact"], 0), strict=True):
        if found := rendering.silhouettes.get(actor.identity):
            assert found.count > 10
            assert np.array_equal(found.over(CAMERA.image), masks.full.over(CAMERA.image))


def test_supersampling_smooths_edges_and_leaves_the_labels(renderer):
    view = View(CAMERA, FROM_ABOVE, Look((GLOWING,), (), NIGHT))
    scene = Scene(0, (placed(replace(ball(0.4), materials=(meshes.Material(),)), identity=1),), (view,))
    plain = renderer.render(scene, view)
    smooth = renderer.render(scene, view, supersample=True)
    assert np.unique(plain.light.round(2)).tolist() == [0, 1]
    assert np.unique(smooth.light.round(2)).tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert center_of_mass(smooth.light[..., 0]) == pytest.approx((CAMERA.cy, CAMERA.cx), abs=0.02)
    assert np.array_equal(plain.depth_m, smooth.depth_m)
    assert smooth.silhouettes[1].count == np.count_nonzero(plain.identity)
