"""blender.org's builds, Windows and macOS: their folders are built here, and the platform is faked."""

import itertools
import os
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from ctypes.util import find_library
from pathlib import Path
from types import SimpleNamespace

import pytest

from groundtrace.core.errors import SetupError
from groundtrace.io import files
from groundtrace.io.blender_install import blender_folder, default_location, executable_of
from groundtrace.jobs.child_process import ChildLostError
from groundtrace.synth.runs import blender_process, blender_setup, doctor, runtime
from groundtrace.synth.runs.blender_process import Blender
from support.commands import GROUNDTRACE, error_codes, run
from support.datasets import contents
from support.model_files import put
from support.paths import DATA

STAND_IN = Path(__file__).parent / "scripts/stand_in_blender.py"
LINUX = ("blender", "4.2/python/bin/python3.11")
WINDOWS = ("blender.exe", "4.2/python/bin/python.exe")
MAC = ("Contents/MacOS/Blender", "Contents/Resources/4.2/python/bin/python3.11")


def build(folder, layout):
    for name in layout:
        put(folder / name)
    return folder


def blenderprocs_installer(monkeypatch):
    """BlenderProc's own search for a Blender, as it behaves on the faked platform. It cannot download."""
    monkeypatch.setitem(
        sys.modules, "blenderproc.python.utility.SetupUtility", SimpleNamespace(SetupUtility=None)
    )
    monkeypatch.setattr("urllib.request.build_opener", lambda: pytest.fail("BlenderProc looks elsewhere"))
    monkeypatch.setitem(sys.modules, "ssl", SimpleNamespace())
    source = runtime.require_blenderproc() / "python/utility/InstallUtility.py"
    return runpy.run_path(str(source))["InstallUtility"].make_sure_blender_is_installed


@pytest.mark.skipif(Path("/home_local").exists(), reason="BlenderProc would look there rather than in HOME")
@pytest.mark.parametrize(
    ("system", "processor", "layout"),
    [("win32", "AMD64", WINDOWS), ("darwin", "arm64", MAC), ("darwin", "x86_64", MAC)],
)
@pytest.mark.blenderproc
def test_the_blender_that_blenderproc_downloads_is_found_and_started(
    tmp_path, monkeypatch, system, processor, layout
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("platform.machine", lambda: processor)
    monkeypatch.setattr(sys, "platform", system)
    assert runtime.choose_blender(None) is None  # the wheel renders on any system, but hosts no hook there
    with pytest.raises(SetupError, match="blenderproc quickstart"):
        runtime.require_host(None, "--hook")

    folder = build(default_location(), layout)
    find = blenderprocs_installer(monkeypatch)
    executable = executable_of(folder).with_suffix("")
    assert find(None, str(tmp_path / "blender")) == (str(executable), "4.2")
    assert runtime.choose_blender(None, True) == blender_folder(executable_of(folder)) == folder
    started, series = find(str(runtime.custom_blender_path(folder, tmp_path / "scratch")), "")
    assert (Path(started).resolve(), series) == (executable, "4.2")


def test_an_old_blender_is_refused_by_its_version(tmp_path):
    with pytest.raises(SetupError, match=r"this is Blender 3\.6, which is too old"):
        blender_folder(build(tmp_path, ("blender", "3.6/python/bin/python3.10")))


def stand_in(monkeypatch, silence_s, line):
    command = [sys.executable, STAND_IN, str(silence_s), line]
    monkeypatch.setattr(Blender, "_command", lambda *_: command)


def test_compiling_kernels_is_not_a_hang_and_other_silence_is(monkeypatch):
    monkeypatch.setattr(blender_process, "_COMPILING_NOTICED_AFTER_S", 0.1)
    told = []
    stand_in(monkeypatch, 3, "Fra:0 | Loading render kernels (may take a few minutes the first time)")
    with closing(Blender(timeout_s=2, on_compiling=lambda: told.append("compiling"))) as blender:
        blender.call("render")
    assert told == ["compiling"]
    stand_in(monkeypatch, 60, "Loading render kernels\nFra:0 | Sample 0/1")
    with (
        closing(Blender(timeout_s=2)) as blender,
        pytest.raises(ChildLostError, match="silent"),
    ):
        blender.call("render")


@pytest.mark.blenderproc
def test_a_blender_gets_its_gpu_and_nothing_that_would_stop_blenderproc(monkeypatch):
    monkeypatch.setenv("USE_EXTERNAL_BPY_MODULE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    stand_in(monkeypatch, 0, "")
    with closing(Blender(gpu=1, with_blenderproc=True)) as blender:
        environment = blender.call("render")
    assert "USE_EXTERNAL_BPY_MODULE" not in environment
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["GIT_PYTHON_REFRESH"]) == ("6", "quiet")


def test_closing_survives_the_error_of_macos_for_a_group_that_has_ended(monkeypatch):
    def refuse(group, signal):
        raise PermissionError

    stand_in(monkeypatch, 0, "")
    monkeypatch.setattr(os, "killpg", refuse)
    blender = Blender()
    blender.start()
    blender.close()
    with pytest.raises(ChildLostError, match="stopped"):
        blender.call("render")


def blender_whose_pip_fails(monkeypatch, folder, failures):
    """Like BlenderProc, it installs only where it has no list, and lists packages that pip failed on."""
    package_list = runtime.package_list(folder)
    script = f"""
import pathlib, runpy, sys
package_list, log = pathlib.Path({str(package_list)!r}), pathlib.Path({str(folder / "pip.log")!r})
if not package_list.exists():
    with log.open("a") as file:
        file.write("x")
    package_list.write_text("{{}}")
if len(log.read_text()) <= {failures}:
    sys.exit("ModuleNotFoundError: No module named 'cv2'")
runpy.run_path({str(STAND_IN)!r})
"""
    monkeypatch.setattr(Blender, "_command", lambda *_: [sys.executable, "-c", script, "0", ""])


@pytest.mark.parametrize(("name", "layout"), [("blender", LINUX), ("Blender.app", MAC)])
@pytest.mark.blenderproc
def test_the_first_start_is_made_by_one_process_and_a_failed_install_is_repeated(
    tmp_path, monkeypatch, name, layout
):
    folder = build(tmp_path / name, layout)
    blender_whose_pip_fails(monkeypatch, folder, failures=1)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(blender_setup.set_up, [folder] * 4))
    assert (folder / "pip.log").read_text() == "xx"
    assert blender_setup.is_set_up(folder)


@pytest.mark.blenderproc
def test_a_blender_that_blenderproc_cannot_set_up_is_reported_and_left_to_try_again(tmp_path, monkeypatch):
    blender_whose_pip_fails(monkeypatch, build(tmp_path, LINUX), failures=9)
    with pytest.raises(SetupError, match="No module named 'cv2'"):
        blender_setup.set_up(tmp_path)
    assert not runtime.package_list(tmp_path).exists()
    part = doctor._blender(tmp_path)
    assert part.state == "broken" and "No module named 'cv2'" in part.detail


def test_a_virus_scanner_that_holds_each_file_for_a_moment_fails_no_job(tmp_path, monkeypatch):
    dataset = tmp_path / "bop"
    attempts = itertools.count()

    def failing_every_other_time(move):
        def held(source, target):
            if next(attempts) % 2 == 0:
                raise PermissionError(13, "The file is being used by another process")
            return move(source, target)

        return held

    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files, "_RENAME_PAUSES_S", (0,))
    monkeypatch.setattr(Path, "rename", failing_every_other_time(Path.rename))
    monkeypatch.setattr(Path, "replace", failing_every_other_time(Path.replace))
    run("export", DATA / "dump_v1", "--format", "bop", "--out", dataset, "--workers", 1)
    run("annotate", dataset, "--in-place", "--profile", "blenderproc", "--workers", 1)
    run("undo", dataset)
    run("annotate", dataset, "--out", tmp_path / "copy", "--workers", 1)
    assert not error_codes(tmp_path / "copy")


@pytest.mark.parametrize("way", ["hidden window", "osmesa"])
def test_without_egl_the_masks_are_the_same(tmp_path, way):
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    if way == "osmesa":
        if not find_library("OSMesa"):
            pytest.skip("libOSMesa is not installed")
        command = GROUNDTRACE
        environment["PYOPENGL_PLATFORM"] = "osmesa"
    else:
        if not shutil.which("xvfb-run"):
            pytest.skip("Xvfb is not installed")
        command = ["xvfb-run", "--auto-servernum", *GROUNDTRACE]
        environment["PYOPENGL_PLATFORM"] = "glx"
    arguments = ["annotate", DATA / "closeup", "--workers", "1", "--out"]
    subprocess.run([*command, *arguments, tmp_path / "other"], env=environment, check=True)
    run(*arguments, tmp_path / "egl")
    other, egl = (contents(tmp_path / name, skip=["groundtrace"]) for name in ("other", "egl"))
    assert any("mask_visib" in name for name in egl)
    assert other == egl
