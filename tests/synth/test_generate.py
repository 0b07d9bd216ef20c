"""`generate`, with real BlenderProc and Cycles."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image

from support.commands import error_codes, refused, run
from support.datasets import contents
from support.paths import LMO, MODELS
from support.raycast import cast_bop_image, image, load, mask, wrong_share_of_visible_masks

pytestmark = pytest.mark.blender

SMALL = ["--scenes", 1, "--samples", 1]


def frames_of(folder):
    return [load(path) for path in sorted(folder.glob("dump/frames/*/frame.json"))]


def manifest_of(folder):
    return load(folder / "dump/frames/plugin_000000/spawn_manifest.json")


def generate(tmp_path, recipe, *flags, command=run):
    (tmp_path / "recipe.yaml").write_text(
        yaml.safe_dump({"extends": "tabletop", "distractors": [], **recipe})
    )
    return command("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run", *SMALL, *flags)


def test_the_dump_reads_with_plain_libraries_and_its_books_add_up(tabletop_run):
    capture, lines = (
        load(tabletop_run / "dump/capture.json"),
        (tabletop_run / "dump/spawn_manifests.jsonl").read_text().splitlines(),
    )
    assert (capture["coordinate_frame"], capture["seed"], len(lines)) == ("ned-z-down", 0, 6)
    for frame, line in zip(frames_of(tabletop_run), map(json.loads, lines), strict=True):
        folder = tabletop_run / "dump/frames" / frame["id"]
        assert sorted(path.name for path in folder.iterdir()) == [
            "depth.npy",
            "frame.json",
            "rgb.png",
            "seg.png",
            "spawn_manifest.json",
        ]
        assert np.load(folder / "depth.npy").dtype == np.float32
        assert frame["camera"]["pos"][2] < 0  # above the table, where z points down
        colours = {tuple(colour) for colour in image(folder / "seg.png").reshape(-1, 3).tolist()}
        assert colours - {(0, 0, 0)} <= {tuple(actor["color"]) for actor in frame["actors"]}
        assert line["planned"] == line["accepted"] + line["refused"] and line["accepted"] == len(
            frame["actors"]
        )
        assert frame["viewpoint_validation"]["attempts"] == 1 + sum(
            frame["viewpoint_validation"]["rejections"].values()
        )
        assert any(actor["label"] is None for actor in frame["actors"])
    assert not error_codes(tabletop_run, "--deep")
    assert image(tabletop_run / "contact_sheet.jpg").shape[1] > 1000


def test_the_bop_dataset_is_complete_and_pixel_exact(tabletop_run):
    assert wrong_share_of_visible_masks(tabletop_run / "bop/train_pbr/000001") < 0.001
    info = load(tabletop_run / "bop/models/models_info.json")
    assert [len(entry.get("symmetries_discrete", ())) for entry in info.values()] == [0, 0, 0, 15, 5, 11]
    assert (info["2"]["name"], info["2"]["size_z"]) == ("can", pytest.approx(100))
    assert trimesh.load(tabletop_run / "bop/models/obj_000002.ply").visual.kind == "texture"
    assert trimesh.load(tabletop_run / "bop/models/obj_000001.ply").visual.main_color[:3] == pytest.approx(
        (196, 58, 48), abs=1
    )


@pytest.mark.blenderproc
def test_the_native_writer_differs_only_as_expected(tabletop_run):
    aspects = json.loads(run("compare", tabletop_run / "bop", tabletop_run / "bop_native", "--json").out)[
        "aspects"
    ]
    assert aspects["poses"]["compared"] > 60 and aspects["depth"]["compared"] == 6


@pytest.mark.blenderproc
def test_bop_toolkit_reads_our_output(tabletop_run):
    inout = pytest.importorskip("bop_toolkit_lib.inout", reason="bop_toolkit_lib is not installed")
    scene = tabletop_run / "bop/train_pbr/000000"
    gt, info, cameras = (
        inout.load_scene_gt(scene / "scene_gt.json"),
        inout.load_json(scene / "scene_gt_info.json"),
        inout.load_scene_camera(scene / "scene_camera.json"),
    )
    assert (
        inout.load_cam_params(tabletop_run / "bop/camera.json")["im_size"]
        == inout.load_depth(scene / "depth/000000.png").shape[::-1]
    )
    for pose, row in zip(gt[0], info["0"], strict=True):
        model = inout.load_ply(tabletop_run / f"bop/models/obj_{pose['obj_id']:06d}.ply")
        pixels = cameras[0]["cam_K"] @ (pose["cam_R_m2c"] @ model["pts"].T + pose["cam_t_m2c"])
        assert (pixels[:2] / pixels[2]).min(axis=1) == pytest.approx(row["bbox_obj"][:2], abs=2.5)
    assert json.loads(run("compare", tabletop_run, tabletop_run / "bop_native", "--json").out)["masks"][
        "profiles"
    ] == ["exact", "blenderproc"]


@pytest.mark.skipif(not LMO.is_dir(), reason="GROUNDTRACE_LMO names no copy of LM-O")
def test_scanned_models_agree_with_an_independent_ray_cast(tmp_path):
    generate(tmp_path, {}, "--models", LMO / "models", "--frames", 2, "--resolution", "320x240")
    scene, wrong, total = tmp_path / "run/bop/train_pbr/000000", 0, 0
    for frame in frames_of(tmp_path / "run"):
        seg, depths = (
            image(tmp_path / f"run/dump/frames/{frame['id']}/seg.png"),
            cast_bop_image(scene, frame["index"]),
        )
        # The table is the plane z = 0, and hides what has sunk into it.
        camera = load(scene / "scene_camera.json")[str(frame["index"])]
        up, K = np.reshape(camera["cam_R_w2c"], (3, 3))[:, 2], np.reshape(camera["cam_K"], (3, 3))
        table = (up @ camera["cam_t_w2c"]) / (
            np.dstack([*np.meshgrid(range(320), range(240)), np.ones((240, 320))]) @ np.linalg.inv(K).T @ up
        )
        links = load(tmp_path / "run/bop/groundtrace_logs/export/train_pbr/000000.json")["facts"]["links"]
        colours = np.array(
            [frame["actors"][k]["color"] for k in links[f"000000_{frame['index']:06d}"]["indices"]]
        )
        expected = (
            colours[depths.argmin(axis=0)]
            * (depths.min(axis=0) < np.where(table > 0, table, np.inf))[..., None]
        )
        wrong, total = wrong + (expected != seg).any(axis=2).sum(), total + seg.any(axis=2).sum()
    assert total > 20_000 and wrong <= 0.0005 * total
    assert list(load(tmp_path / "run/bop/models/models_info.json")) == [
        "1",
        "5",
        "6",
        "8",
        "9",
        "10",
        "11",
        "12",
    ]


def test_labels_hold_for_any_mesh_format_unit_and_origin_in_a_blend_environment(tmp_path):
    """One lopsided shape, far from its origin, in four formats and two units; the OBJ has textured quads."""
    shape = (
        trimesh.creation.box((90, 30, 20)) + trimesh.creation.box((20, 30, 40)).apply_translation((35, 0, 30))
    ).apply_translation((300, -150, 80))
    shape.export(tmp_path / "part.ply")
    shape.copy().apply_scale(0.001).export(tmp_path / "part.STL", "stl")
    scene = trimesh.Scene()
    for half in shape.copy().apply_scale(0.001).split():
        half.visual = trimesh.visual.TextureVisuals(
            material=trimesh.visual.material.PBRMaterial(baseColorFactor=(0, 0, 255), metallicFactor=0)
        )
        scene.add_geometry(
            half.copy().apply_translation((0, -1, 0)),
            transform=trimesh.transformations.translation_matrix((0, 1, 0)),
        )
    scene.export(tmp_path / "part.glb")
    sides = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    lines = [
        "mtllib paint.mtl",
        "usemtl red",
        "vt 0.5 0.5",
        *("v {} {} {}".format(*v) for v in shape.vertices),
    ]
    (tmp_path / "pièce.obj").write_text(
        "\n".join(
            lines + ["f " + " ".join(f"{k + start}/1" for k in side) for start in (1, 9) for side in sides]
        )
    )
    (tmp_path / "paint.mtl").write_text("newmtl red\nmap_Kd red.png\n")
    Image.new("RGB", (4, 4), (255, 0, 0)).save(tmp_path / "red.png")
    subprocess.run(
        [
            sys.executable,
            Path(__file__).with_name("scripts") / "make_environment.py",
            tmp_path / "deck.blend",
        ],
        check=True,
        capture_output=True,
    )
    (tmp_path / "camera.json").write_text(
        '{"fx": 200, "fy": 190, "cx": 105.5, "cy": 70.2, "width": 200, "height": 150}'
    )

    parts = [("part.ply", "mm", 0), ("part.STL", "m", 8), ("pièce.obj", "mm", 18), ("part.glb", "m", 19)]
    recipe = {
        "classes": [
            {"name": name, "models": name, "units": units, "id": obj_id} for name, units, obj_id in parts
        ],
        "spawn_zones": [{"name": "deck", "center": [0, 0, 0.15], "size": [0.4, 0.4, 0.2]}],
        "environment": {"blend": "deck.blend", "props": [], "lights": []},
        "camera": {
            "file": "camera.json",
            "zones": [{"name": "above", "distance_m": 0.8, "elevation_deg": 70}],
        },
        "qa": {"min_visible_targets": 4},
    }
    generate(tmp_path, recipe, "--frames", 1)
    scene = tmp_path / "run/bop/train_pbr/000000"
    assert wrong_share_of_visible_masks(scene) < 0.002
    assert not error_codes(tmp_path / "run", "--deep")
    for obj_id in (0, 8, 18, 19):
        assert trimesh.load(tmp_path / f"run/bop/models/obj_{obj_id:06d}.ply").bounds == pytest.approx(
            shape.bounds, abs=1e-3
        )
    assert load(scene / "scene_camera.json")["0"]["cam_K"] == [200, 0, 105.5, 0, 190, 70.2, 0, 0, 1]
    grounds = [actor["ground"] for actor in frames_of(tmp_path / "run")[0]["actors"]]
    assert all(abs(ground["clearance_m"]) < 0.001 for ground in grounds if ground["surface"] == "deck")
    assert sum(ground["surface"] == "deck" for ground in grounds) >= 3
    rgb = image(scene / "rgb/000000.png")
    brightest = {
        row["obj_id"]: rgb[mask(scene, "mask_visib", 0, k)].mean(axis=0).argmax()
        for k, row in enumerate(load(scene / "scene_gt.json")["0"])
    }
    assert (brightest[18], brightest[19]) == (0, 2)


def test_small_parts_rest_in_a_bin_and_on_a_plane_and_the_fallen_are_refused(tmp_path):
    """With HDRI and texture folders, and a zone in mid-air."""
    (tmp_path / "hdri").mkdir()
    cv2.imwrite(str(tmp_path / "hdri/sky.hdr"), np.full((8, 16, 3), 1.0, np.float32))
    (tmp_path / "textures/Moss").mkdir(parents=True)
    for name, colour in (
        ("Color", (0, 200, 0)),
        ("Roughness", (200, 200, 200)),
        ("NormalGL", (128, 128, 255)),
    ):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"textures/Moss/Moss_{name}.jpg")
    zones = {"bin": (0, 0, 0.08), "plane": (0.15, 0, 0.08), "void": (5, 0, 0.08), "air": (0, 0.1, 0.1)}
    recipe = {
        "classes": [
            {
                "name": zone,
                "models": str(MODELS / "nut.ply"),
                "units": "mm",
                "scale": 0.15,
                "count": count,
                "zone": zone,
            }
            for zone, count in zip(zones, (12, 6, 1, 1), strict=True)
        ],
        "spawn_zones": [
            {
                "name": n,
                "center": list(c),
                "size": [0.04, 0.04, 0.05],
                "placement": "free" if n == "air" else "physics",
            }
            for n, c in zones.items()
        ],
        "environment": {
            "hdris": "hdri",
            "textures": "textures",
            "lights": [],
            "props": [
                {"name": "bin", "shape": "bin", "center": [0, 0, 0.02], "size": [0.06, 0.06, 0.04]},
                {"name": "sheet", "shape": "plane", "size": [3, 3, 0], "surface": {"pattern": "textures"}},
            ],
        },
        "qa": {"min_depth_valid_percent": 0, "min_visible_targets": 1},
    }
    generate(tmp_path, recipe, "--frames", 1, "--resolution", "96x72")
    (frame,) = frames_of(tmp_path / "run")
    for actor in frame["actors"]:
        assert (abs(actor["ground"]["clearance_m"]) < 0.001) == (actor["label"] != "air")
        assert (np.abs(actor["pos"][:2]).max() < 0.03) == (actor["label"] == "bin")
    assert len(frame["actors"]) == 19
    assert [
        (c["label"], c["ground"]["hit"])
        for c in manifest_of(tmp_path / "run")["candidates"]
        if c["reason"] == "fell"
    ] == [("void", False)]
    assert (frame["env"]["hdri"], frame["env"]["surfaces"]["sheet"]["texture"]) == (
        "sky.hdr",
        "Moss_Color.jpg",
    )
    assert image(tmp_path / "run/dump/frames/plugin_000000/rgb.png").mean(axis=(0, 1)).argmax() == 1


def test_the_yard_keeps_its_limits_on_slope_spacing_and_surfaces(tmp_path):
    run("generate", "yard", "--out", tmp_path / "run", *SMALL, "--frames", 4, "--resolution", "128x96")
    actors, manifest = frames_of(tmp_path / "run")[0]["actors"], manifest_of(tmp_path / "run")
    assert len(actors) > 90 and {"slope", "spacing"} <= manifest["refusals"].keys()
    assert all(
        a["ground"]["surface"] == "ground"
        and abs(a["ground"]["clearance_m"]) < 1e-3
        and a["ground"]["slope_deg"] < 12.1
        for a in actors
    )
    places = np.array([actor["pos"][:2] for actor in actors])
    assert np.sort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)[:, 1].min() > 0.99
    assert not error_codes(tmp_path / "run")


def test_the_bin_holds_a_pile(tmp_path):
    run("generate", "bin", "--out", tmp_path / "run", *SMALL, "--frames", 1, "--resolution", "96x72")
    surfaces = [actor["ground"]["surface"] for actor in frames_of(tmp_path / "run")[0]["actors"]]
    assert "bench" not in surfaces and 3 < surfaces.count("bin") < len(surfaces) - 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {
                "camera": {
                    "zones": [{"name": "away", "target": [0, 0, 9], "distance_m": 1, "elevation_deg": -80}]
                }
            },
            "100 attempts (too_few_targets 100)",
        ),
        (
            {"spawn_zones": [{"name": "off", "center": [50, 0, 0], "size": [1, 1, 1], "placement": "seat"}]},
            "refused: no_surface",
        ),
    ],
)
def test_bounded_retries_end_in_a_clear_error_and_free_the_folder(tmp_path, change, words):
    assert words in generate(tmp_path, change, command=refused)
    assert not contents(tmp_path / "run", skip=["lock"])


def test_a_run_of_negatives_is_valid_and_names_the_class_that_it_lacks(tmp_path):
    gear = {"name": "gear", "models": str(MODELS / "gear.ply"), "units": "mm", "count": 0}
    ran = generate(tmp_path, {"classes": [gear]}, "--frames", 1, "--resolution", "32x24")
    assert "1 image, 0 instances" in ran.out and "The run's seed is 0." in ran.out + ran.err
    assert "No image shows `gear`." in ran.err
