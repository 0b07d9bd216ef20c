"""Which Blender renders, and the runtime: a folder through which `blenderproc run` uses the bpy wheel."""

import importlib.metadata
import importlib.util
import os
import runpy
import shlex
import site
import sys
from pathlib import Path

from ...core.errors import InputError, SetupError
from ...core.messages import flag
from ...io.blender_install import SERIES, blender_folder, default_location, resources_of
from ...io.files import remove, write_json

_MARKER = "groundtrace-runtime.json"
INSTALL_HINT = 'Install the generate extra under Python 3.11 (pip install ".[generate]" in a clone)'
# BlenderProc asks for these when it reads or writes BOP or URDF, on top of its default packages.
_ASKED_FOR_LATER = ("pyopengl==3.1.0", "bop-toolkit", "urdfpy.git")


def package_folder(name: str) -> Path | None:
    """Where a package is, without importing it."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def require_blenderproc() -> Path:
    if folder := package_folder("blenderproc"):
        return folder
    raise SetupError("blenderproc", "it is not installed", INSTALL_HINT)


def require_wheel() -> str:
    """The bpy wheel's version."""
    elsewhere = f"name a Blender {SERIES} with " + flag("blender")
    if sys.platform != "linux":
        raise SetupError(
            "Blender",
            f"there is none in {default_location()}, and the bpy wheel serves BlenderProc under Linux only",
            "Have `blenderproc quickstart` download one, or " + elsewhere,
        )
    remedy = f"{INSTALL_HINT}, or " + elsewhere
    try:
        version = importlib.metadata.version("bpy")
    except importlib.metadata.PackageNotFoundError:
        raise SetupError("bpy", "Blender's wheel is not installed", remedy) from None
    if not version.startswith(f"{SERIES}."):
        raise SetupError("bpy", f"BlenderProc needs {SERIES}, and this is {version}", remedy)
    return version


def choose_blender(named: Path | None) -> Path | None:
    """The named installation; else None, for the wheel; else the one that BlenderProc has downloaded."""
    if named:
        return blender_folder(named)
    try:
        require_wheel()
    except SetupError:
        if not default_location().exists():
            raise
        return blender_folder(default_location())
    return None


def is_runtime(folder: Path) -> bool:
    return (folder / _MARKER).is_file()


def package_list(folder: Path) -> Path:
    """The file in which BlenderProc lists what it believes to be installed in this Blender."""
    return resources_of(folder) / "custom-python-packages" / "installed_packages_cache_v2.json"


def custom_blender_path(folder: Path, scratch: Path) -> Path:
    """What to give BlenderProc as --custom-blender-path for an installation.

    It wants a folder named for the series directly inside. An .app has none, so it gets a stand-in
    under `scratch`.
    """
    if folder.suffix != ".app":
        return folder
    stand_in = scratch / folder.name
    (stand_in / SERIES).mkdir(parents=True)
    (stand_in / "Contents").symlink_to(folder / "Contents")
    return stand_in


def install_runtime(folder: Path) -> Path:
    """Builds the runtime on this Python environment. It replaces an earlier runtime, never a real Blender."""
    if sys.platform != "linux":
        raise SetupError(
            "install-runtime",
            "the bpy wheel serves BlenderProc under Linux only",
            "Have `blenderproc quickstart` download a Blender",
        )
    version = require_wheel()
    blenderproc = require_blenderproc()
    folder = folder.absolute()
    if is_runtime(folder):
        remove(folder / SERIES)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            folder,
            "something else is installed here, and it is left alone",
            "Use that Blender, or move it away",
        )
    write_json(folder / _MARKER, {"python": sys.executable, "bpy": version})
    _add_python(folder / SERIES / "python")
    # BlenderProc loads the node group behind `set_shading_mode("auto")` from here.
    datafiles = importlib.metadata.distribution("bpy").locate_file(f"bpy/{SERIES}/datafiles")
    (folder / SERIES / "datafiles").symlink_to(str(datafiles))
    _add_executable(folder / "blender")
    _list_packages_as_installed(folder, blenderproc)
    return folder


def _add_python(python: Path) -> None:
    """BlenderProc finds its folders relative to sys.executable, so the runtime has a Python of its own."""
    packages = python / "lib" / "python3.11" / "site-packages"
    packages.mkdir(parents=True)
    (python / "bin").mkdir()
    (python / "bin" / "python3.11").symlink_to(Path(sys.executable).resolve())
    home = Path(sys.base_prefix, "bin")
    (python / "pyvenv.cfg").write_bytes(os.fsencode(f"home = {home}\ninclude-system-site-packages = false\n"))

    sources = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        sources.append(site.getusersitepackages())
    if toolkit := package_folder("bop_toolkit_lib"):  # often a checkout that is only on PYTHONPATH
        sources.append(str(toolkit.parent))
    links = "".join(f"import site; site.addsitedir({source!a})\n" for source in dict.fromkeys(sources))
    (packages / "environment.pth").write_text(links, encoding="ascii")


def _add_executable(path: Path) -> None:
    launcher = shlex.quote(str(Path(__file__).with_name("wheel_launcher.py")))
    script = f'#!/bin/sh\nexec "${{0%/*}}/{SERIES}/python/bin/python3.11" -P {launcher} "$@"\n'
    path.write_bytes(os.fsencode(script))
    path.chmod(0o755)


def _list_packages_as_installed(folder: Path, blenderproc: Path) -> None:
    """BlenderProc pip-installs whatever its list lacks. The environment has it all, so nothing is fetched."""
    defaults = runpy.run_path(str(blenderproc / "python" / "utility" / "DefaultConfig.py"))["DefaultConfig"]
    versions = {}
    for requirement in (*defaults.default_pip_packages, *_ASKED_FOR_LATER):
        name, _, version = requirement.lower().partition("==")
        versions[name] = version
    write_json(package_list(folder), versions)
