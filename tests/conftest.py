"""Renders that many tests share. Each is made once, whichever process needs it first."""

import importlib.util
import os

import filelock
import pytest

from groundtrace.synth.runs import resume
from support.commands import run

# The tests run side by side, one on each core.
os.environ.setdefault("LP_NUM_THREADS", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_HAS_BLENDERPROC = importlib.util.find_spec("blenderproc") is not None
_FIXTURES_THAT_START_BLENDER = {"tabletop_run", "clip_run", "rig_run", "installed"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _FIXTURES_THAT_START_BLENDER & set(item.fixturenames):
            item.add_marker(pytest.mark.blender)
        if not _HAS_BLENDERPROC and (
            item.get_closest_marker("blenderproc") or item.path.parent.name == "bproc"
        ):
            item.add_marker(pytest.mark.skip("BlenderProc does not run on Blender 5"))
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session", autouse=True)
def random_seed():
    """Runs in this process get the seed 0; a subprocess needs `--seed 0`. Yields the real function."""
    real = resume.random_seed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resume, "random_seed", lambda: 0)
        yield real


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    base = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def folder_made_by(name, make):
        with filelock.FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                make(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return folder_made_by


@pytest.fixture(scope="session")
def tabletop_run(once):
    """Three scenes of two frames, with BlenderProc's own output beside ours. Do not change it."""
    options = ["--scenes", 3, "--frames", 2, "--resolution", "200x150", "--samples", 1]
    options += ["--native"] if _HAS_BLENDERPROC else []
    return once("tabletop", lambda folder: run("generate", "tabletop", "--out", folder, *options))


@pytest.fixture(scope="session")
def clip_run(once):
    """The built-in clip, shorter and with odd sides. Do not change it."""
    options = ["--frames", 12, "--resolution", "161x121", "--samples", 1]
    return once("clip", lambda folder: run("generate", "clip", "--out", folder, *options))


@pytest.fixture(scope="session")
def rig_run(once):
    """Two views through four sensors, three of which have a lens. Do not change it."""
    from support.rigs import RIG, generate  # which imports OpenCV

    return once("rig", lambda folder: generate(folder, {"rig": RIG})) / "run"
