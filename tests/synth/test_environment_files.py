"""`generate` in scenery from a file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
import yaml

from support.commands import refused, run
from support.raycast import cast_bop_image, image, load

pytestmark = pytest.mark.blender


def test_fog_and_unseen_scenery_put_no_holes_in_labels_and_carry_nothing(tmp_path):
    script = Path(__file__).with_name("scripts") / "make_awkward_environment.py"
    subprocess.run([sys.executable, script, tmp_path / "deck.blend"], check=True, capture_output=True)
    recipe = {
        "extends": "tabletop",
        "distractors": [],
        "spawn_zones": [{"name": "deck", "center": [0, 0, 0.15], "size": [0.3, 0.3, 0.2]}],
        "environment": {"blend": "deck.blend", "props": [], "lights": []},
        "camera": {"zones": [{"name": "above", "distance_m": 0.9, "elevation_deg": 85}]},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    small = ["--scenes", 1, "--frames", 1, "--samples", 1, "--resolution", "120x90"]
    run("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run", *small)

    frame = tmp_path / "run/dump/frames/plugin_000000"
    shown = image(frame / "seg.png").any(axis=2)
    covered = np.isfinite(cast_bop_image(tmp_path / "run/bop/train_pbr/000000", 0)).any(axis=0)
    assert covered.sum() > 500
    assert np.count_nonzero(shown != covered) <= 3
    assert np.load(frame / "depth.npy").min() > 0.6
    assert "fog" not in {actor["ground"]["surface"] for actor in load(frame / "frame.json")["actors"]}


def test_scenery_from_a_gltf_file_stands_upright_and_carries_things(tmp_path):
    recipe = {
        "extends": "tabletop",
        "distractors": [],
        "spawn_zones": [{"name": "deck", "placement": "seat", "center": [0, 0, 0.3], "size": [1, 1, 0.4]}],
        "environment": {"blend": "deck.GLB", "props": []},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    command = ["generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run", "--scenes", 1, "--frames", 1]
    (tmp_path / "deck.GLB").write_text("a page that says that the download failed")
    assert "not a binary glTF file" in refused(*command)

    deck = trimesh.Scene({"deck": trimesh.creation.box([2, 0.4, 2])})  # glTF's y is up
    (tmp_path / "deck.GLB").write_bytes(deck.export(file_type="glb"))
    run(*command, "--samples", 1, "--resolution", "64x48")
    actors = load(tmp_path / "run/dump/frames/plugin_000000/frame.json")["actors"]
    assert "deck" in {actor["ground"]["surface"] for actor in actors}
