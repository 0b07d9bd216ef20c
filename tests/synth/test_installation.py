"""The ways in which people get and start groundtrace."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import groundtrace
from groundtrace.synth.runs.runtime import install_runtime
from support.blender import BLENDERPROC, blenderproc_command
from support.commands import GROUNDTRACE, error_codes, refused, run
from support.datasets import contents
from support.paths import CHECKOUT, DATA

TINY = ["--seed", "0", "--scenes", "1", "--frames", "1", "--resolution", "64x48", "--samples", "1"]
UV, PACKAGES = Path(sys.executable).with_name("uv"), Path(sysconfig.get_path("purelib"))


def call(*command, **settings):
    ran = subprocess.run([str(part) for part in command], capture_output=True, text=True, **settings)
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-2000:]
    return ran.stdout


def link_packages(folder, leave_out):
    """Gives another environment this one's packages, without groundtrace and without a download."""
    for entry in PACKAGES.iterdir():
        if not any(
            word in entry.name.lower() for word in ("groundtrace", "_virtualenv", "__pycache__", *leave_out)
        ):
            (folder / entry.name).symlink_to(entry)


@pytest.mark.skipif(Path("/home_local").exists(), reason="BlenderProc would look there rather than in HOME")
@pytest.mark.blender
@pytest.mark.blenderproc
def test_the_literal_blenderproc_command_works_under_a_new_home(tmp_path):
    home = {"env": os.environ | {"HOME": str(tmp_path)}}
    call(*GROUNDTRACE, "install-runtime", **home)
    assert (
        tmp_path / "blender/blender-4.2.1-linux-x64/blender"
    ).is_file()  # or BlenderProc would try a download
    *_, default = (line for line in call(*GROUNDTRACE, "doctor", **home).splitlines() if "bpy wheel" in line)
    assert default.startswith("ok     blenderproc run") and "Cycles drew a triangle on" in default
    said = call(
        BLENDERPROC,
        "run",
        "bproc_scripts/generate.py",
        "--out",
        tmp_path / "run",
        *TINY,
        cwd=CHECKOUT,
        **home,
    )
    assert "Rendered 1 image" in said and "Fra:" not in said
    assert not error_codes(tmp_path / "run")


@pytest.mark.blender
@pytest.mark.blenderproc
def test_the_runtime_has_what_blenderprocs_examples_need_and_wants_no_git(tmp_path):
    (tmp_path / "toolkit/bop_toolkit_lib").mkdir(parents=True)
    (tmp_path / "toolkit/bop_toolkit_lib/__init__.py").touch()
    (tmp_path / "script.py").write_text(
        "import blenderproc as bproc\nimport bop_toolkit_lib\nbproc.init()\n"
        "bproc.object.create_primitive('CUBE').set_shading_mode('auto')\n"
    )
    command = blenderproc_command(tmp_path / "script.py", tmp_path)
    call(
        *command, env={"PATH": str(tmp_path), "HOME": str(tmp_path), "PYTHONPATH": str(tmp_path / "toolkit")}
    )


@pytest.mark.blenderproc
def test_a_real_blender_is_never_replaced(tmp_path):
    (tmp_path / "blender").write_text("the real one")
    assert "left alone" in refused("install-runtime", "--to", tmp_path)
    assert contents(tmp_path) == {"blender": b"the real one"}
    assert "not a Blender" in refused("generate", "--out", tmp_path / "run", "--blender", tmp_path)


@pytest.mark.blender
@pytest.mark.blenderproc
def test_a_named_blender_that_lacks_groundtrace_runs_it_from_the_checkout(tmp_path):
    blender = install_runtime(tmp_path / "my blender")
    packages = blender / "4.2/python/lib/python3.11/site-packages"
    (packages / "environment.pth").unlink()
    (blender / "groundtrace-runtime.json").unlink()  # so that it is set up as a blender.org build is
    link_packages(packages, ())
    run("generate", "--out", tmp_path / "run", "--blender", blender / "blender", *TINY)
    assert not error_codes(tmp_path / "run")
    run("generate", "tabletop", "--native", "--out", tmp_path / "native", "--blender", blender, *TINY)
    assert (tmp_path / "native/bop_native/train_pbr/000000/scene_gt.json").exists()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("addon", "assets", "bproc_scripts"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All"],
    ):
        call("git", *arguments, cwd=folder)
    return folder


def installed(source, folder, leave_out=()):
    call(UV, "venv", "--python", sys.executable, folder)
    link_packages(next(folder.glob("lib/python3.*/site-packages")), leave_out)
    call(
        UV,
        "pip",
        "install",
        "--python",
        folder / "bin/python",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache",
        source,
    )
    return folder / "bin/groundtrace"


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.blender
def test_installed_outside_the_checkout_it_generates(repository, tmp_path, way):
    if way == "wheel":
        call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=repository)
    command = installed(next(tmp_path.glob("*.whl"), f"git+{repository.as_uri()}"), tmp_path / "env")
    without_git = {"PATH": str(command.parent), "HOME": str(tmp_path)}
    call(command, "generate", *TINY, cwd=tmp_path, env=without_git)
    assert not error_codes(next(tmp_path.glob("runs/general-*")))


def test_all_but_generate_works_without_blender(repository, tmp_path):
    command = installed(repository, tmp_path / "env", leave_out=("bpy", "blenderproc", "distributed"))
    call(command, "export", DATA / "dump_v1", "--format", "bop", "--out", tmp_path / "bop")
    call(command, "report", tmp_path / "bop", "--out", tmp_path / "report.html")
    assert ".[generate]" in call(command, "doctor")
    ran = subprocess.run([command, "generate"], capture_output=True, text=True, cwd=tmp_path)
    assert ran.returncode == 2 and ".[generate]" in ran.stderr


def test_importing_the_package_is_light_and_every_public_name_resolves():
    call(
        sys.executable,
        "-c",
        "import sys, groundtrace; assert not {'bpy', 'blenderproc', 'pyrender', 'numpy'} & {*sys.modules}",
    )
    assert all(getattr(groundtrace, name) for name in set(groundtrace.__all__) - {"write_bop", "write_dump"})
