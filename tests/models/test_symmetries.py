"""Finding symmetries, and testing declared ones."""

import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from groundtrace import InputError
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import angle_between_deg, pose, transform
from groundtrace.io.mesh.model_files import read_mesh
from groundtrace.models.symmetries import Axis, Symmetries, false_symmetries
from groundtrace.models.symmetry_search import find_symmetries
from support.paths import LMO
from support.shapes import TLESS, as_mesh, box, part, toothed, worst_deviation

Z = Axis(np.array([0.0, 0.0, 1.0]), np.zeros(3))


def found_after_moving(mesh, seed=0, **options):
    """Searches a copy that is turned and moved far away, and brings the result back."""
    rng = np.random.default_rng(seed)
    moved_from_model = pose(Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3) * 2000)
    moved = replace(mesh, vertices=transform(moved_from_model, mesh.vertices))
    return find_symmetries(moved, **options).in_frame(np.linalg.inv(moved_from_model))


@pytest.mark.parametrize(
    ("mesh", "rotations"),
    [
        pytest.param(as_mesh(box((30, 50, 80))), 4, id="brick"),
        pytest.param(as_mesh(box((50, 50, 50))), 24, id="cube"),
        pytest.param(as_mesh(trimesh.creation.icosahedron()), 60, id="icosahedron"),
        pytest.param(toothed(7, hub=True), 7, id="seven teeth and a hub"),
        pytest.param(toothed(19), 38, id="nineteen teeth"),
        pytest.param(part("bracket"), 1, id="bracket"),
    ],
)
def test_a_shapes_whole_group_is_found_exactly_wherever_it_lies(mesh, rotations):
    found = found_after_moving(mesh)
    assert not found.continuous
    assert len(found.discrete) == rotations - 1
    corners = KDTree(mesh.vertices[np.abs(mesh.vertices[:, 2]) <= 12] if rotations == 7 else mesh.vertices)
    for motion in found.discrete:
        tips = corners.data[np.linalg.norm(corners.data[:, :2], axis=1) > 0.6 * mesh.bounds[1, 0]]
        assert corners.query(transform(motion, tips))[0].max() < 1e-3 * mesh.diagonal


@pytest.mark.parametrize(("name", "flips"), [("cup", 0), ("washer", 1)])
def test_a_round_part_has_its_axis_and_a_flip_only_if_its_ends_are_alike(name, flips):
    found = found_after_moving(part(name))
    (axis,) = found.continuous
    assert abs(axis.direction[2]) > 1 - 1e-6
    assert np.abs(axis.point[:2]).max() < 0.05
    assert [round(flip[2, 2], 4) for flip in found.discrete] == [-1] * flips


@pytest.mark.parametrize(
    ("mesh", "rotations"),
    [
        pytest.param(as_mesh(box((10, 10, 900))), 8, id="square bar"),
        pytest.param(as_mesh(box((10, 14, 900))), 4, id="flat bar"),
        pytest.param(as_mesh(trimesh.creation.cylinder(5, 600, sections=6)), 12, id="hexagonal bar"),
        pytest.param(as_mesh(box((30, 3, 900), (15, 0, 0)), box((3, 18, 900), (0, 9, 0))), 1, id="angle"),
    ],
)
def test_a_long_profile_has_the_symmetries_of_its_cross_section(mesh, rotations):
    found = found_after_moving(mesh)
    assert not found.continuous and len(found.discrete) == rotations - 1
    for motion in found.discrete:
        assert np.allclose(motion[:3, :3] @ motion[:3, :3].T, np.eye(3))
        assert KDTree(mesh.vertices).query(transform(motion, mesh.vertices))[0].max() < 0.2


def test_a_long_rod_is_round():
    found = found_after_moving(as_mesh(trimesh.creation.cylinder(3, 600, sections=32)))
    (axis,), (flip,) = found.continuous, found.discrete
    assert abs(axis.direction[2]) > 1 - 1e-8 and flip[2, 2] < -1 + 1e-8


def test_a_ball_is_round_about_three_axes():
    assert len(find_symmetries(as_mesh(trimesh.creation.icosphere(3))).continuous) == 3


def test_a_small_lug_is_overlooked_and_does_not_pull_the_axis_aside():
    body = [box((100, 60, 20)), box((40, 20, 30), (0, 0, 25))]
    (half_turn,) = found_after_moving(as_mesh(*body, box((14, 8, 8), (57, 20, 0)))).discrete
    assert np.allclose(half_turn, Z.turn(180), atol=0.02)


def test_the_tolerance_decides_whether_a_nearly_square_plate_is_square():
    plate = as_mesh(box((100, 97, 30)))
    assert len(find_symmetries(plate).discrete) == 7
    assert len(find_symmetries(plate, 0.005).discrete) == 3
    with pytest.raises(InputError, match="between"):
        find_symmetries(plate, float("nan"))


def test_a_print_takes_away_the_symmetries_that_move_it_when_texture_counts():
    can = trimesh.creation.cylinder(30, 100, sections=96)
    corners = np.array(can.triangles).reshape(-1, 3)
    striped = np.repeat(np.abs(can.triangles_center[:, 1]) < 0.5 * np.abs(can.triangles_center[:, 0]), 3)
    colors = np.where(striped[:, None], [200, 30, 30], [240, 240, 240]).astype(np.uint8)
    mesh = Mesh(corners, np.arange(len(corners)).reshape(-1, 3), colors)
    assert find_symmetries(mesh).continuous
    found = found_after_moving(mesh, texture=True)
    assert not found.continuous
    assert sorted(np.round(np.diag(motion)[:3], 1).tolist() for motion in found.discrete) == [
        [-1, -1, 1],
        [-1, 1, -1],
        [1, -1, -1],
    ]


# The published symmetries of these hold within the tolerance. Those of 9, 11, 13, 15, 17 and 25 do not.
@pytest.mark.skipif(not TLESS.is_dir(), reason="T-LESS's models are not at GROUNDTRACE_TLESS")
@pytest.mark.parametrize("obj_id", [3, 5, 23])
def test_published_symmetries_that_hold_are_found_and_no_false_one(obj_id):
    mesh = read_mesh(TLESS / f"obj_{obj_id:06d}.ply")
    entry = json.loads((TLESS / "models_info.json").read_text())[str(obj_id)]
    published = Symmetries.from_bop(entry, TLESS, "it")
    found = found_after_moving(mesh, obj_id)
    assert len(found.continuous) == len(published.continuous)
    for motion in published.discrete:
        assert min(angle_between_deg(motion, ours) for ours in found.discrete) < 0.5
    assert worst_deviation(mesh, found) < 0.016


@pytest.mark.skipif(not TLESS.is_dir(), reason="T-LESS's models are not at GROUNDTRACE_TLESS")
@pytest.mark.parametrize("obj_id", [11, 15])
def test_the_loosest_published_symmetries_are_not_called_false(obj_id):
    entry = json.loads((TLESS / "models_info.json").read_text())[str(obj_id)]
    mesh = read_mesh(TLESS / f"obj_{obj_id:06d}.ply")
    assert not list(false_symmetries(mesh, Symmetries.from_bop(entry, TLESS, "it")))


@pytest.mark.skipif(not LMO.is_dir(), reason="LM-O is not at GROUNDTRACE_LMO")
@pytest.mark.parametrize("obj_id", [1, 6, 8], ids=["ape", "cat", "driller"])
def test_a_scanned_figure_has_no_symmetry(obj_id):
    assert not found_after_moving(read_mesh(LMO / "models" / f"obj_{obj_id:06d}.ply"))


def test_only_the_false_among_declared_symmetries_are_named():
    beside = Axis(Z.direction, np.array([10.0, 0, 0]))
    declared = Symmetries((Z.turn(180), Z.turn(90), np.diag([-1.0, 1, 1, 1]), beside.turn(180)), (Z,))
    faults = list(false_symmetries(as_mesh(box((30, 60, 80))), declared))
    assert [fault.split()[0] for fault in faults] == [
        "symmetries_continuous[0]",
        "symmetries_discrete[1]",
        "symmetries_discrete[2]",
        "symmetries_discrete[3]",
    ]
    assert "mirrors" in faults[2]
