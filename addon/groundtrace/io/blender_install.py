"""Where a blender.org build keeps its parts, on Linux, macOS and Windows."""

import getpass
import platform
import re
import sys
from pathlib import Path

from ..core.errors import SetupError
from .files import expand_home

OLDEST_SERIES = (4, 2)
_BLENDERPROC_DOWNLOADS = "blender-4.2.1"
_REMEDY = "Give the folder of a blender.org build of 4.2 or later"


def default_location() -> Path:
    """Where BlenderProc 2.8 looks for its Blender, and would download one to."""
    home = Path.home()
    if Path("/home_local").exists():
        home = Path("/home_local", getpass.getuser())
    if sys.platform == "win32":
        name = f"{_BLENDERPROC_DOWNLOADS}-windows-x64"
        return home / "blender" / name / name
    if sys.platform == "darwin":
        processor = "x64" if "x86" in platform.machine() else "arm64"
        return home / "blender" / f"{_BLENDERPROC_DOWNLOADS}-macos-{processor}" / "Blender.app"
    return home / "blender" / f"{_BLENDERPROC_DOWNLOADS}-linux-x64"


def blender_folder(path: Path) -> Path:
    """The folder of an installation, which on macOS is its .app, given that folder or its executable.

    Raises:
        SetupError: There is no Blender with a Python of its own, or it is too old.
    """
    folder = expand_home(path).resolve()
    if folder.is_file():
        folder = folder.parent
    folder = next((above for above in folder.parents if above.suffix == ".app"), folder)
    series = series_of(folder)
    if not series or not executable_of(folder).is_file():
        raise SetupError(path, "it is not a Blender with a Python of its own", _REMEDY)
    if series < OLDEST_SERIES:
        raise SetupError(path, f"this is Blender {series_name(series)}, which is too old", _REMEDY)
    return folder


def series_of(folder: Path) -> tuple[int, ...]:
    """Such as (4, 2). It is empty if the folder holds no Blender."""
    names = [python.parent.name for python in resources_of(folder).glob("[0-9].[0-9]*/python")]
    return max(map(series_in, names), default=())


def series_in(version: str) -> tuple[int, ...]:
    """(4, 2) for `4.2.23 LTS`."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def series_name(series: tuple[int, ...]) -> str:
    return ".".join(map(str, series))


def resources_of(folder: Path) -> Path:
    """The folder that holds `4.2/`, beside which BlenderProc keeps the packages that it installs."""
    if folder.suffix == ".app":
        return folder / "Contents" / "Resources"
    return folder


def executable_of(folder: Path) -> Path:
    if folder.suffix == ".app":
        return folder / "Contents" / "MacOS" / "Blender"
    if sys.platform == "win32":
        return folder / "blender.exe"
    return folder / "blender"
