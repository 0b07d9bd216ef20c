"""The parts of a scene that need no Blender: stable poses, outlines, clutter and collages."""

from typing import get_args

import numpy as np
import pytest
import trimesh
from scipy.optimize import linprog

from groundtrace.core.poses import look_at, pose, random_rotation, rotation_about, rotation_between
from groundtrace.models.stable_poses import common_up, stable_poses
from groundtrace.synth.recipe.schema import ClutterKind
from groundtrace.synth.scene.procedural_clutter import make_clutter_object
from groundtrace.synth.scene.procedural_textures import paint_collage
from groundtrace.synth.scene.scatter import Footprints, outline_of
from support.paths import MODELS


def rng(seed=0):
    return np.random.default_rng(seed)


def test_a_box_rests_on_each_side_as_often_as_its_solid_angle_says():
    stable = stable_poses(trimesh.creation.box((4, 2, 1)).vertices + 100)
    flat = stable.chances[np.abs(stable.ups[:, 2]) > 0.999].sum()
    # A rectangle of a by b, seen from a distance d over its middle, fills this solid angle.
    solid_angle = 4 * np.arcsin(4 * 2 / np.sqrt((4**2 + 1**2) * (2**2 + 1**2)))
    assert flat == pytest.approx(2 * solid_angle / (4 * np.pi), abs=0.02)
    assert np.abs(stable.ups).max(axis=1) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("name", ["mug", "bolt", "bracket", "rock"])
def test_in_a_stable_pose_the_centre_of_mass_lies_over_the_points_that_touch(name):
    hull = trimesh.load(MODELS / f"{name}.ply").convex_hull
    stable = stable_poses(hull.vertices)
    for up in rng().choice(stable.ups, 10, p=stable.chances):
        points = (hull.vertices - hull.center_mass) @ rotation_between(up, (0, 0, 1)).T / hull.scale
        touching = points[points[:, 2] < points[:, 2].min() + 2e-3]
        balance = np.vstack([touching[:, :2].T, np.ones(len(touching))])
        assert linprog(np.zeros(len(touching)), A_eq=balance, b_eq=[0, 0, 1]).success


def test_a_flat_sheet_lies_flat():
    stable = stable_poses(np.array([[0, 0, 0], [1, 0, 0], [1, 2, 0], [0, 2, 0.0]]))
    assert stable.chances[np.abs(stable.ups[:, 2]) > 0.99].sum() > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_up_is_found_from_bodies_at_rest_and_not_from_tumbling_ones(seed):
    chance = rng(seed)
    camera_from_world = np.linalg.inv(look_at(np.array([0.8, 0.2, 0.6]), np.zeros(3), chance.uniform(0, 360)))
    resting = []
    tumbling = []
    for _ in range(6):
        size = chance.uniform(0.04, 0.2, 3)
        stable = stable_poses(trimesh.creation.box(size).vertices)
        standing = rotation_about((0, 0, 1), chance.uniform(0, 360))
        resting.append(
            (stable, camera_from_world @ pose(standing, [*chance.uniform(-0.3, 0.3, 2), size[2] / 2]))
        )
        tumbling.append(
            (stable, camera_from_world @ pose(random_rotation(chance), chance.uniform(-0.3, 0.3, 3)))
        )
    assert common_up(resting) == pytest.approx(camera_from_world[:3, 2], abs=1e-3)
    assert common_up(tumbling) is None


def test_outlines_that_share_a_point_are_in_each_others_way_and_distant_ones_are_not():
    chance = rng()
    for _ in range(100):
        points = chance.normal(size=(6, 3))
        taken = Footprints()
        taken.add("first", outline_of(points))
        touching = np.vstack([points.mean(axis=0), chance.normal(5, 1, (5, 3))])
        assert taken.in_the_way(outline_of(touching), np.zeros((1, 3))) == ["first"]
        assert taken.in_the_way(outline_of(points), np.ptp(points, axis=0) * [(1.01, 0, 0)]) == [None]


def test_clutter_objects_have_the_size_that_was_asked_for_and_never_repeat():
    clutter = [make_clutter_object(rng(seed), 0.005, [np.array([1.0, 0, 0])]) for seed in range(60)]
    assert [item.mesh.diagonal for item in clutter] == pytest.approx([0.005] * 60)
    assert len({item.mesh.vertices.tobytes() for item in clutter}) == 60
    assert len({item.kind for item in clutter}) >= 5
    red = sum(item.mesh.colors[0, 0] > 150 and item.mesh.colors[0, 1:].max() < 30 for item in clutter)
    assert 30 < red < 55  # most have about the model's colour, and not all


@pytest.mark.parametrize("kind", get_args(ClutterKind))
def test_clutter_objects_are_of_the_kinds_that_were_asked_for(kind):
    kinds = {make_clutter_object(rng(seed), 1, [], [kind, "cable"]).kind for seed in range(20)}
    assert kinds == {kind, "cable"}


def test_panels_are_thin_and_printed_and_some_lie_while_others_stand():
    tilts_deg = []
    for seed in range(20):
        panel = make_clutter_object(rng(seed), 1, [], ["panel"])
        normal = np.linalg.svd(panel.mesh.vertices)[2][-1]
        assert panel.printed and np.ptp(panel.mesh.vertices @ normal) < 0.03
        tilts_deg.append(np.degrees(np.arccos(abs(normal[2]))))
    assert min(tilts_deg) < 25 and max(tilts_deg) > 50


def test_collages_have_the_spectrum_of_photographs():
    """In natural images, the amplitude falls about as one over the frequency."""
    grey = np.array([paint_collage(rng(seed))[::2, ::2].mean(axis=2) for seed in range(6)])
    amplitudes = np.abs(np.fft.rfft(grey)).mean(axis=(0, 1))
    cycles = np.arange(4, 128)
    # Along one axis, a spectrum of 1 / f in the plane has a slope of -1/2.
    assert -1.0 < np.polyfit(np.log(cycles), np.log(amplitudes[cycles]), 1)[0] < -0.4
    assert np.array_equal(paint_collage(rng(3)), paint_collage(rng(3)))
