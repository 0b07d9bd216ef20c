"""What this machine has of all that groundtrace can use."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ...core.camera import Camera
from ...core.errors import GroundtraceError, GroundtraceWarning
from ...core.mesh import Mesh
from ...core.messages import command
from ...io.blender_install import default_location
from ...jobs.child_process import ChildLostError
from ...jobs.pool import open_pool
from ...labelling.options import PROFILES
from ...labelling.rasterizer import PosedMesh, is_software, shared_rasterizer
from ...version import __version__
from ..render.cycles.renderer import CyclesRenderer, CyclesSettings
from ..scene.scene import Look, Material, Scene, SceneObject, View
from . import runtime
from .blender_process import COMPILING_NOTICE, Blender

_OPTIONAL = (
    ("bop_toolkit_lib", "masks in `generate --native`", "Install github.com/thodan/bop_toolkit"),
    ("av", "videos in `export --format tracks`", 'In a clone, run pip install ".[video]"'),
    ("distributed", "--scheduler", 'In a clone, run pip install ".[cluster]"'),
)
_SILENCE_LIMIT_S = 300
_LIBRARIES = (
    "On Debian and Ubuntu: apt-get install libx11-6 libxi6 libxxf86vm1 libxfixes3 libxrender1"
    " libxkbcommon0 libsm6 libgl1"
)
# A right triangle whose legs span 32 pixels. No pixel's centre lies on an edge, and 32 * 33 / 2 lie inside.
_CAMERA = Camera(64, 64, 0, 0, 64, 64)
_TRIANGLE = Mesh(np.array([[7.6, 7.6, 64], [39.6, 7.6, 64], [7.6, 39.6, 64]]) / 64, np.array([[0, 1, 2]]))
_TRIANGLE_PX = 528


@dataclass(frozen=True)
class Part:
    name: str
    state: Literal["ok", "absent", "broken"]
    detail: str
    remedy: str = ""


def examine(blender: Path | None = None) -> Iterator[Part]:
    """Tries each part out. Blender is started as `generate` starts it, and it and OpenGL draw a triangle."""
    python = f"Python {platform.python_version()} ({sys.executable})"
    yield Part("groundtrace", "ok", f"{__version__}, on {python}")
    yield _opengl()
    yield _blender(blender)
    try:
        runtime.require_blenderproc()
    except GroundtraceError as error:
        yield Part(
            "BlenderProc", "absent", "needed for hooks, --native and `blenderproc run` only", error.remedy
        )
    else:
        yield Part("BlenderProc", "ok", importlib.metadata.version("blenderproc"))
        yield _default_blender()
    for module, purpose, remedy in _OPTIONAL:
        if importlib.util.find_spec(module):
            yield Part(module, "ok", f"for {purpose}")
        else:
            yield Part(module, "absent", f"needed for {purpose} only", remedy)


def _opengl() -> Part:
    try:
        with open_pool(1, 1, isolated=True) as pool:  # a broken driver can take its process down
            name, pixels = next(pool.map(_draw, [_TRIANGLE]))
    except GroundtraceError as error:
        return Part("OpenGL", "broken", error.cause, error.remedy)
    if pixels != _TRIANGLE_PX:
        cause = f"{name} drew {pixels} pixels of a triangle that has {_TRIANGLE_PX}"
        return Part("OpenGL", "broken", cause, "Update the driver, or pick another with EGL_DEVICE_ID")
    if is_software(name):
        remedy = "For a GPU, install its EGL driver; EGL_DEVICE_ID picks one"
        return Part("OpenGL", "ok", f"{name}: software", remedy)
    return Part("OpenGL", "ok", f"{name}: GPU")


def _draw(mesh_m: Mesh) -> tuple[str, int]:
    """The renderer's name, and the pixels that it covers."""
    rasterizer = shared_rasterizer()
    patches = rasterizer.draw([PosedMesh(mesh_m, np.eye(4))], _CAMERA, _CAMERA.image, PROFILES["exact"])
    return rasterizer.name, sum(int(np.count_nonzero(patch.inverse_depth)) for patch in patches)


def _blender(named: Path | None) -> Part:
    try:
        folder = runtime.choose_blender(named)
    except GroundtraceError as error:
        return Part("Blender", "broken" if named else "absent", error.cause, error.remedy)
    if folder:
        return _try_out("Blender", folder, f"the installation in {folder}", "Install that Blender again")
    return _try_out("Blender", None, f"the bpy wheel {runtime.require_wheel()}", _LIBRARIES)


def _default_blender() -> Part:
    name = "blenderproc run"
    folder = default_location()
    if runtime.is_runtime(folder):
        remedy = "Run " + command("install-runtime") + " again"
        if not (folder / runtime.SERIES_FOLDER / "datafiles").exists():
            cause = f"uses the bpy wheel, through {folder}, which lacks the data files that many scripts need"
            return Part(name, "absent", cause, remedy)
        return _try_out(name, folder, f"uses the bpy wheel, through {folder}", remedy, with_blenderproc=True)
    if folder.exists() and not (shutil.which("git") or "GIT_PYTHON_REFRESH" in os.environ):
        cause = f"uses the Blender in {folder}, where BlenderProc fails without a git program"
        return Part(name, "absent", cause, "Install git, or set GIT_PYTHON_REFRESH=quiet")
    if folder.exists():
        return Part(name, "ok", f"uses the Blender in {folder}")
    remedy = command("install-runtime") + " makes it use the wheel" if sys.platform == "linux" else ""
    return Part(name, "absent", "would download Blender on first use", remedy)


def _try_out(name: str, folder: Path | None, what: str, remedy: str, with_blenderproc: bool = False) -> Part:
    def tell_of_compiling() -> None:
        warnings.warn(COMPILING_NOTICE, GroundtraceWarning, stacklevel=1)

    blender = Blender(
        folder, _SILENCE_LIMIT_S, with_blenderproc=with_blenderproc, on_compiling=tell_of_compiling
    )
    triangle = SceneObject("triangle", "triangle", _TRIANGLE, np.eye(4), identity=1, role="actor")
    view = View(_CAMERA, np.eye(4), Look((Material(),)))
    try:
        with closing(CyclesRenderer(blender, CyclesSettings())) as renderer:
            device = renderer.start()["device"]
            pixels = np.count_nonzero(renderer.render(Scene(0, (triangle,), (view,)), view).identity)
    except GroundtraceError as error:
        return Part(name, "broken", f"{what}: {error.cause}", error.remedy)
    except ChildLostError as lost:
        return Part(name, "broken", f"{what}: {lost}", remedy)
    if pixels != _TRIANGLE_PX:
        cause = f"{what}: on {device}, Cycles drew {pixels} pixels of a triangle that has {_TRIANGLE_PX}"
        return Part(name, "broken", cause, "Update the graphics driver")
    return Part(name, "ok", f"{what}; Cycles drew a triangle on {device}")
