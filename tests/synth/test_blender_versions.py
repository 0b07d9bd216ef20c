"""One code path for every Blender. GROUNDTRACE_OTHER_PYTHON names an environment with another one."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import groundtrace
from groundtrace.core.errors import SetupError
from groundtrace.datasets.dump.reader import open_dump
from groundtrace.datasets.dump.writer import write_capture
from groundtrace.synth.render.cycles.renderer import CyclesRenderer, CyclesSettings
from groundtrace.synth.runs import runtime
from groundtrace.synth.runs.blender_process import Blender
from support.commands import error_codes, refused, run
from support.datasets import contents
from support.model_files import put
from support.paths import CHECKOUT
from support.scenes import builder_of

OTHER_PYTHON = os.environ.get("GROUNDTRACE_OTHER_PYTHON")
TINY = ["--seed", "0", "--scenes", "1", "--frames", "2", "--resolution", "160x120", "--samples", "1"]


@pytest.mark.blender
@pytest.mark.skipif(not OTHER_PYTHON, reason="`make test-blender5` sets GROUNDTRACE_OTHER_PYTHON")
def test_another_blender_gives_the_same_poses_and_masks(tmp_path):
    run("generate", "clutter", "--out", tmp_path / "here", *TINY)
    command = [OTHER_PYTHON, "-m", "groundtrace", "generate", "clutter", "--out", tmp_path / "there", *TINY]
    subprocess.run(command, check=True)
    assert not error_codes(tmp_path / "there", "--deep")
    here, there = (groundtrace.open_dataset(tmp_path / name) for name in ("here", "there"))
    versions = [open_dump(tmp_path / name).capture.generator["blender"] for name in ("here", "there")]
    assert versions[0] != versions[1]
    differing = labelled = 0
    for ours, theirs in zip(here, there, strict=True):
        assert abs(ours.rgb.mean() - theirs.rgb.mean()) < 5
        for one, other in zip(ours.instances, theirs.instances, strict=True):
            assert one.camera_from_model == pytest.approx(other.camera_from_model, abs=1e-9)
            differing += np.count_nonzero(np.asarray(one.mask_visib) != np.asarray(other.mask_visib))
            labelled += np.count_nonzero(np.asarray(one.mask_visib))
    print(f"{' and '.join(versions)}: {differing} of {labelled} mask pixels differ")
    assert differing <= 0.0005 * labelled


def test_a_run_is_not_continued_by_another_series(tabletop_run, tmp_path):
    copy = shutil.copytree(tabletop_run, tmp_path / "run")
    capture = open_dump(copy).capture
    capture.generator["blender"] = "4.3.2"
    write_capture(copy / "dump", capture)
    before = contents(copy / "dump/frames")
    options = ["--scenes", 4, "--frames", 2, "--resolution", "200x150", "--samples", 1]
    assert "Blender 4.3 began this run" in refused("generate", "tabletop", "--out", copy, *options)
    assert contents(copy / "dump/frames") == before


def test_what_needs_blenderproc_is_refused_on_blender_5_with_the_way_on(tmp_path):
    blender = put(tmp_path / "five/blender")
    put(tmp_path / "five/5.2/python/bin/python3.13")
    hook = put(tmp_path / "hook.py", b"def on_view(scene, rng): pass")
    for flags in (["--native"], ["--hook", hook]):
        said = refused("generate", "--blender", blender, "--out", tmp_path / "run", *flags)
        assert flags[0] in said and "Blender 5.2" in said and "4.2 or 4.5" in said
    assert not (tmp_path / "run").exists()


def test_the_runtime_is_refused_on_the_wheel_of_blender_5(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "5.2.6")
    with pytest.raises(SetupError, match=r"does not run on Blender 5\.2"):
        runtime.install_runtime(tmp_path / "blender")


@pytest.mark.blender
def test_blender_needs_no_package_but_numpy(tmp_path, monkeypatch):
    """As in a blender.org build."""
    absent = [
        "msgspec",
        "scipy",
        "PIL",
        "cv2",
        "yaml",
        "filelock",
        "trimesh",
        "embreex",
        "blenderproc",
        "rich",
    ]
    script = CHECKOUT / "addon/groundtrace/synth/runs/blender_script.py"
    bare = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent}))\n"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    monkeypatch.setattr(Blender, "_command", lambda *_: [sys.executable, "-c", bare])
    renderer = CyclesRenderer(Blender(), CyclesSettings(use_gpu=False))
    try:
        scene = builder_of(tmp_path, "extends: tabletop\ncamera: {resolution: [32, 24]}", renderer).build(
            0, [0]
        )
        assert renderer.render(scene, scene.views[0]).identity.any()
    finally:
        renderer.close()
