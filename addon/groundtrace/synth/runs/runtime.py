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
from ...io.blender_install import (
    OLDEST_SERIES,
    blender_folder,
    default_location,
    resources_of,
    series_in,
    series_name,
    series_of,
)
from ...io.files import remove, write_json

SERIES_FOLDER = "4.2"
"""Where BlenderProc looks for the Python of the Blender in its default place, whatever the wheel's series."""
_FIRST_SERIES_WITHOUT_BLENDERPROC = (5, 0)
_MARKER = "groundtrace-runtime.json"
INSTALL_HINT = 'Install the generate extra under Python 3.11 or 3.13 (pip install ".[generate]" in a clone)'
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
    remedy = f"{INSTALL_HINT}, or name a Blender with " + flag("blender")
    try:
        version = importlib.metadata.version("bpy")
    except importlib.metadata.PackageNotFoundError:
        raise SetupError("bpy", "Blender's wheel is not installed", remedy) from None
    if series_in(version) < OLDEST_SERIES:
        raise SetupError("bpy", f"version {version} is too old", remedy)
    return version


def require_host(folder: Path | None, purpose: str) -> None:
    """Refuses `purpose` unless BlenderProc can run in this installation, or on the bpy wheel for None."""
    series = series_of(folder) if folder else series_in(require_wheel())
    if series >= _FIRST_SERIES_WITHOUT_BLENDERPROC:
        raise SetupError(
            purpose,
            f"it needs BlenderProc, which does not run on Blender {series_name(series)}",
            "Name a Blender 4.2 or 4.5 with "
            + flag("blender")
            + ", or install groundtrace under Python 3.11",
        )
    if folder is None and sys.platform != "linux":
        raise SetupError(
            purpose,
            "it needs BlenderProc, which the bpy wheel serves under Linux only",
            "Have `blenderproc quickstart` download a Blender, and name it with " + flag("blender"),
        )
    require_blenderproc()


def choose_blender(named: Path | None, for_blenderproc: bool = False) -> Path | None:
    """The named installation; else None, for the wheel; else the one that BlenderProc has downloaded."""
    if named:
        return blender_folder(named)
    try:
        require_wheel()
        if for_blenderproc:
            require_host(None, "BlenderProc")
    except SetupError:
        if default_location().exists():
            return blender_folder(default_location())
        require_wheel()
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
    (stand_in / series_name(series_of(folder))).mkdir(parents=True)
    (stand_in / "Contents").symlink_to(folder / "Contents")
    return stand_in


def install_runtime(folder: Path) -> Path:
    """Builds the runtime on this Python environment. It replaces an earlier runtime, never a real Blender."""
    require_host(None, "install-runtime")
    version = require_wheel()
    blenderproc = require_blenderproc()
    folder = folder.absolute()
    if is_runtime(folder):
        remove(folder / SERIES_FOLDER)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            folder,
            "something else is installed here, and it is left alone",
            "Use that Blender, or move it away",
        )
    write_json(folder / _MARKER, {"python": sys.executable, "bpy": version})
    _add_python(folder / SERIES_FOLDER / "python")
    # BlenderProc loads the node group behind `set_shading_mode("auto")` from here.
    series = series_name(series_in(version))
    datafiles = importlib.metadata.distribution("bpy").locate_file(f"bpy/{series}/datafiles")
    (folder / SERIES_FOLDER / "datafiles").symlink_to(str(datafiles))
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
    script = f'#!/bin/sh\nexec "${{0%/*}}/{SERIES_FOLDER}/python/bin/python3.11" -P {launcher} "$@"\n'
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
