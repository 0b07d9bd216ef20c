"""BlenderProc's BOP writer and ours, called in one script."""

import json
from pathlib import Path

import pytest

from support.blender import blenderproc_run
from support.commands import error_codes, run
from support.raycast import load

pytestmark = pytest.mark.blender


@pytest.mark.parametrize("first", ["ours", "native"])
def test_both_writers_work_in_either_order_and_compare_explains_every_difference(tmp_path, first):
    pytest.importorskip("bop_toolkit_lib", reason="BlenderProc's writer needs bop_toolkit_lib on PYTHONPATH")
    blenderproc_run(Path(__file__).with_name("scripts") / "both_writers.py", tmp_path, tmp_path, first)
    for name in ("ours", "native"):
        info = load(tmp_path / name / "train_pbr/000000/scene_gt_info.json")
        assert [[row["px_count_visib"] > 100 for row in rows] for rows in info.values()] == [[True] * 3] * 2

    compared = json.loads(run("compare", tmp_path / "ours", tmp_path / "native", "--json", status=0).out)
    assert "profile" in compared["aspects"]["masks"]["expected"]
    assert not error_codes(tmp_path / "ours", "--deep")
