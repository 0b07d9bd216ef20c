"""Mesh props, pouring, concave collision and recentring, with real Blender."""

import json

import numpy as np
import pytest
import trimesh
import yaml

from groundtrace.core.poses import pose, rotation_about, transform
from groundtrace.models.bin_cavity import Cavity
from support.commands import findings, refused, run
from support.raycast import load
from support.shapes import CAD, as_mesh, box, part, step_cylinder

TINY = ["--scenes", 1, "--frames", 1, "--samples", 1, "--resolution", "96x72"]
TOTE = {"name": "tote", "shape": "mesh", "model": str(CAD / "tote.stl"), "units": "mm"}

pytestmark = pytest.mark.blender


@pytest.fixture(autouse=True)
def shared_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def parts(name, count, **keys):
    return {"models": str(CAD / f"{name}.stl"), "units": "mm", "count": count, **keys}


def generate(folder, classes, prop=TOTE, zone=(), command=run, **keys):
    recipe = {
        "classes": classes,
        "environment": {"props": [prop], "ambient": 1},
        "spawn_zones": [{"name": "bin", "inside": prop["name"], **dict(zone)}],
        "camera": {
            "resolution": [96, 72],
            "fov_deg": 45,
            "zones": [{"name": "above", "distance_m": 0.6, "elevation_deg": 89}],
        },
        "render": {"denoise": False},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | keys))
    return command("generate", folder / "recipe.yaml", "--out", folder / "run", *TINY)


def vertices_in_world(folder):
    """Of each actor, in millimetres with z up."""
    dump = folder / "run/dump"
    world_from_dump = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
    return [
        1000
        * transform(world_from_dump @ actor["world_from_model"], trimesh.load(dump / actor["model"]).vertices)
        for actor in load(dump / "frames/plugin_000000/frame.json")["actors"]
    ]


def test_a_totes_hollow_is_found_however_it_is_turned_and_a_block_has_none():
    turned = pose(rotation_about((0, 0, 1), 30), (1, 2, 0.5))
    cavity = Cavity.of(part("tote").scaled(0.001), turned)
    assert np.ptp(cavity.bounds, axis=0) == pytest.approx([0.378, 0.278, 0.147], abs=0.006)
    for point_mm, is_inside in [((170, 120, 20), True), ((0, 0, 150), False), ((0, 146, 60), False)]:
        assert cavity.holds(transform(turned, np.array(point_mm) / 1000)) == is_inside
    assert Cavity.of(as_mesh(box((1, 1, 1))), np.eye(4)) is None
    assert Cavity.of(part("cup"), pose(rotation_about((1, 0, 0), 90))) is None


def test_a_long_bar_fits_across_a_bins_diagonal_but_no_further():
    cavity = Cavity.of(part("tote"), np.eye(4))
    assert cavity.takes(as_mesh(box((420, 8, 8))).vertices)
    assert not cavity.takes(as_mesh(box((520, 8, 8))).vertices)


def test_sheet_metal_and_a_far_step_part_all_come_to_rest_in_a_turned_tote(tmp_path):
    (tmp_path / "pin.step").write_text(step_cylinder(10, 50, (2400, -800, 600)))
    flip = {"axis": [0, 0, 1], "order": 2}  # through the file's origin, so it is false
    classes = [
        parts("bracket", 8, symmetries=[flip]),
        {"models": "pin.step", "count": 3, "symmetries": "auto"},
    ]
    ran = generate(tmp_path, classes, TOTE | {"rotation_deg": [0, 0, 90]}, recentre="far")
    assert "bracket.stl lacks 1 of the symmetries" in ran.err
    actors = vertices_in_world(tmp_path)
    assert len(actors) == 11
    points = np.concatenate(actors)
    assert (np.abs(points[:, :2]).max(axis=0) < [140, 190]).all()
    assert 2.8 < points[:, 2].min() < 3.5  # the floor is 3 mm thick
    codes = {one["code"] for one in findings(tmp_path / "run") if one["severity"] != "info"}
    assert codes - {"empty-box", "outside-frustum"} == {"false-symmetry"}

    info = load(tmp_path / "run/bop/models/models_info.json")
    assert "model_from_file" not in info["1"] and info["1"]["min_x"] == 0
    assert np.reshape(info["2"]["model_from_file"], (4, 4))[:3, 3] == pytest.approx(
        [-2400, 800, -625], abs=0.02
    )
    assert info["2"]["min_z"] == pytest.approx(-25, abs=0.01)
    assert info["2"]["symmetries_continuous"][0]["offset"][:2] == pytest.approx([0, 0], abs=0.02)


def test_dishes_that_are_poured_into_a_tube_nest(tmp_path):
    dish = trimesh.creation.revolve(
        [[0, 0], [18, 0], [40, 20], [38.8, 20], [17.7, 0.8], [0, 0.8]], sections=32
    )
    dish.export(tmp_path / "dish.stl")
    tube = trimesh.creation.revolve([[0, 0], [46, 0], [46, 200], [43, 200], [43, 3], [0, 3]], sections=32)
    tube.export(tmp_path / "tube.stl")
    generate(tmp_path, [{"models": "dish.stl", "units": "mm", "count": 6}], TOTE | {"model": "tube.stl"})
    heights = sorted(vertices[:, 2].min() for vertices in vertices_in_world(tmp_path))
    assert len(heights) == 6
    assert np.diff(heights).min() < 4


def small_bin(*size):
    return {"name": "box", "shape": "bin", "size": list(size)}


@pytest.mark.parametrize(
    ("classes", "prop", "zone", "message"),
    [
        ([parts("cup", 1)], small_bin(0.04, 0.04, 0.1), {}, "`box` is too small: it is 3"),
        ([parts("cup", 300)], small_bin(0.1, 0.1, 0.1), {}, "1.56 litres of solid material"),
        (
            [parts("cup", 1)],
            small_bin(1, 1, 1) | {"rotation_deg": [180, 0, 0]},
            {},
            "no hollow",
        ),
        ([parts("cup", 1)], TOTE | {"units": None}, {}, "its unit is not known"),
        ([parts("cup", 1)], TOTE, {"inside": "crate"}, "there is no prop `crate`"),
        ([parts("cup", 1)], TOTE, {"size": [1, 1, 1]}, "takes no `size`"),
        ([parts("cup", 1)], TOTE | {"size": [1, 1, 1]}, {}, "takes no `size`"),
    ],
)
def test_a_bin_that_cannot_work_is_refused_before_anything_is_written(tmp_path, classes, prop, zone, message):
    assert message in generate(tmp_path, classes, prop, zone, command=refused)
    assert not (tmp_path / "run").exists()


def test_a_bin_that_fills_up_is_an_error_or_on_request_a_warning(tmp_path):
    prop = small_bin(0.08, 0.08, 0.04)
    error = generate(tmp_path, [parts("cup", 8)], prop, {"collision": "hull"}, command=refused)
    assert "`box` is too small" in error and "of 8" in error
    assert not list(tmp_path.glob("run/dump/frames/*"))

    zone = {"collision": "hull", "when_full": "warn"}
    ran = generate(tmp_path, [parts("cup", 8)], prop, zone, qa={"min_placed_fraction": 0})
    manifest = json.loads((tmp_path / "run/dump/frames/plugin_000000/spawn_manifest.json").read_text())
    assert f"warning: Only {manifest['accepted']} of the 8" in ran.err
    assert 1 <= len(vertices_in_world(tmp_path)) == manifest["accepted"] < 8
