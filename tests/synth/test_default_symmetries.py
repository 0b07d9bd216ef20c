"""A run's models have their symmetries without being asked."""

import json

import numpy as np
import pytest
import trimesh

from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.commands import run
from support.raycast import load


def can(printed):
    mesh = trimesh.creation.cylinder(30, 80, sections=48).subdivide_to_size(12)
    is_red = (mesh.vertices[:, 0] > 5) & (mesh.vertices[:, 2] > 0) & printed
    mesh.visual.vertex_colors = np.where(is_red[:, None], [200, 30, 30, 255], [240, 240, 240, 255])
    return mesh


@pytest.mark.blender
def test_a_plain_can_is_round_and_a_printed_one_is_not(tmp_path):
    (tmp_path / "cad").mkdir()
    can(False).export(tmp_path / "cad/plain.ply")
    can(True).export(tmp_path / "cad/printed.ply")
    tiny = ["--scenes", 1, "--frames", 1, "--resolution", "64x48", "--samples", 1]
    run(
        "generate",
        "tabletop",
        "--models",
        tmp_path / "cad",
        "--units",
        "mm",
        *tiny,
        "--out",
        tmp_path / "run",
    )
    plain, printed = load(tmp_path / "run/bop/models/models_info.json").values()
    assert plain["symmetries_continuous"] == [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]
    assert len(plain["symmetries_discrete"]) == 1
    assert not any(key.startswith("symmetries") for key in printed)


@pytest.mark.parametrize(
    "declared", [{}, {"symmetries_continuous": [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]}]
)
def test_a_bop_folder_that_declares_any_symmetry_is_taken_at_its_word(tmp_path, declared):
    for obj_id in (1, 2):
        can(False).export(tmp_path / f"obj_{obj_id:06d}.ply")
    info = {"1": {"diameter": 100} | declared, "2": {"diameter": 100}}
    (tmp_path / "models_info.json").write_text(json.dumps(info))
    models = make_plan("tabletop", Overrides(models=tmp_path)).models[:2]
    assert [bool(model.deferred_search) for model in models] == [not declared] * 2
