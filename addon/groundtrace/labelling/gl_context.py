"""The OpenGL layer of the mask pass and the raster engine: an offscreen context, and shader programs."""

import ctypes
import importlib
import importlib.util
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.errors import GroundtraceWarning, SetupError
from .forked_process import claim_driver

_EGL_CUDA_DEVICE_NV = 0x323A
_EGL_EXTENSIONS = 0x3055
# From osmesa.h: a core profile (0x33, 0x34), with a major (0x36) and a minor (0x37) version of 3.
_OSMESA_OPENGL_3_3 = (0x33, 0x34, 0x36, 3, 0x37, 3, 0)
_GL_ZERO_TO_ONE = 0x935F
_GL_UNSIGNED_BYTE = 0x1401
_DRIVERS = {
    "egl": "Install a driver (on Debian and Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri),"
    " and check PYOPENGL_PLATFORM and EGL_DEVICE_ID if you have set them",
    "osmesa": "Install OSMesa (on Debian and Ubuntu: apt-get install libosmesa6), or unset PYOPENGL_PLATFORM",
    "window": "A hidden window needs a desktop session and a graphics driver with OpenGL 3.3."
    " Check PYOPENGL_PLATFORM if you have set it",
}

_preferred_cuda_device = 0
_prefers_software = False


def prefer_cuda_device(number: int) -> None:
    """Makes the contexts that this process opens from now on use the GPU with this CUDA number."""
    global _preferred_cuda_device
    _preferred_cuda_device = number


def prefer_software() -> None:
    """Makes the EGL contexts that this process opens from now on use the CPU, even if there is a GPU."""
    global _prefers_software
    _prefers_software = True


def open_context() -> Any:
    """Returns pyrender's platform object, with its context current on this thread.

    `PYOPENGL_PLATFORM` and `EGL_DEVICE_ID` mean what they mean to pyrender.
    """
    claim_driver()
    if sys.platform == "linux":
        os.environ.setdefault("PYOPENGL_PLATFORM", "egl")
    kind = os.environ.get("PYOPENGL_PLATFORM", "window")
    try:
        if kind == "egl":
            return _open_egl(_platform_module("egl"))
        if kind == "osmesa":
            return _started(_OSMesaPlatform())
        return _started(_platform_module("pyglet_platform").PygletPlatform(1, 1))
    except Exception as error:  # drivers fail with anything from ImportError to AssertionError
        remedy = _DRIVERS.get(kind, _DRIVERS["window"])
        raise SetupError(
            "OpenGL", f"no {kind} context could be opened ({_one_line(error)})", remedy
        ) from None


def gl_functions() -> Any:
    """OpenGL's functions and constants, as in C. They bind to a platform, so open the context first.

    `OpenGL.GL` takes a fifth of a second to import, and its wrappers cost more than most calls do.
    """
    names: dict[str, Any] = {}
    for version in ("1_0", "1_1", "1_2", "1_3", "1_5", "2_0", "3_0"):
        names |= vars(importlib.import_module(f"OpenGL.raw.GL.VERSION.GL_{version}"))
    return SimpleNamespace(**names)


def use_depth_from_zero_to_one(GL: Any) -> bool:
    """Makes clip-space depth run from 0 to 1, if the context can: macOS stops short of OpenGL 4.5."""
    version = np.zeros(2, dtype=np.int32)
    GL.glGetIntegerv(GL.GL_MAJOR_VERSION, version[:1])
    GL.glGetIntegerv(GL.GL_MINOR_VERSION, version[1:])
    if tuple(version) < (4, 5):
        return False
    from OpenGL.platform import PLATFORM  # the PyOpenGL that pyrender pins does not know the function

    address = ctypes.cast(PLATFORM.getExtensionProcedure(b"glClipControl"), ctypes.c_void_p).value
    ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_uint)(address or 0)(GL.GL_LOWER_LEFT, _GL_ZERO_TO_ONE)
    return True


def new_name(generate: Callable[..., object]) -> int:
    """The name of one new object, from a function such as `glGenBuffers`."""
    # With an array to fill, this also works in PyOpenGL 3.1.0 on Python 3.12 and later.
    name = np.zeros(1, dtype=np.uint32)
    generate(1, name)
    return int(name[0])


def compile_program(GL: Any, vertex_source: bytes, fragment_source: bytes) -> int:
    """Compiles and links two shaders.

    Raises:
        SetupError: With the driver's log, if it rejects them.
    """
    program = GL.glCreateProgram()
    log = ctypes.create_string_buffer(2048)
    problems = b""
    for kind, source in ((GL.GL_VERTEX_SHADER, vertex_source), (GL.GL_FRAGMENT_SHADER, fragment_source)):
        shader = GL.glCreateShader(kind)
        text = ctypes.cast(ctypes.create_string_buffer(source), ctypes.POINTER(ctypes.c_char))
        GL.glShaderSource(shader, 1, ctypes.pointer(text), None)
        GL.glCompileShader(shader)
        GL.glGetShaderInfoLog(shader, len(log), None, log)
        problems += log.value
        GL.glAttachShader(program, shader)
    GL.glLinkProgram(program)
    is_linked = np.zeros(1, dtype=np.int32)
    GL.glGetProgramiv(program, GL.GL_LINK_STATUS, is_linked)
    if not is_linked[0]:
        GL.glGetProgramInfoLog(program, len(log), None, log)
        detail = " ".join((problems + log.value).decode(errors="replace").split())
        raise SetupError("OpenGL", f"the driver rejects a shader ({detail})", "Update the graphics driver")
    return program


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or repr(error)


def _started(platform: Any) -> Any:
    platform.init_context()
    platform.make_current()
    return platform


def _open_egl_device(egl: ModuleType, device: Any) -> Any:
    platform = egl.EGLPlatform(1, 1, device=device)
    # When it is collected, as at a thread's end, pyrender's would end the display with all other contexts.
    platform.delete_context = lambda: None
    _started(platform)
    release = weakref.finalize(
        platform, egl.egl.eglDestroyContext, platform._egl_display, platform._egl_context
    )
    release.atexit = False
    return platform


def _open_egl(egl: ModuleType) -> Any:
    if chosen := os.environ.get("EGL_DEVICE_ID"):
        return _open_egl_device(egl, egl.get_device_by_index(int(chosen)))

    def rank(device: Any) -> tuple[bool, bool, bool]:
        number = _cuda_number(egl, device)
        return (
            _is_software(egl, device) != _prefers_software,
            number != _preferred_cuda_device,
            number is None,
        )

    # EGL lists every GPU in an order of its own, whatever CUDA_VISIBLE_DEVICES says, and Mesa adds its
    # software renderer. One that is listed may be closed to this user, or out of memory.
    devices = sorted(egl.query_devices(), key=rank) or [egl.EGLDevice(None)]
    if _prefers_software and not _is_software(egl, devices[0]):
        raise RuntimeError("there is no software renderer")
    failures = []
    for device in devices:
        try:
            platform = _open_egl_device(egl, device)
        except Exception as error:
            failures.append(error)
            continue
        if failures:
            substitute = "the CPU, which is slower" if _is_software(egl, device) else "another GPU"
            warnings.warn(
                f"OpenGL failed on the GPU ({_one_line(failures[0])}), and runs on {substitute}."
                " Check the GPU's driver, its free memory and your access to /dev/dri,"
                " or choose a device with EGL_DEVICE_ID.",
                GroundtraceWarning,
                stacklevel=2,
            )
        return platform
    raise failures[0]


def _is_software(egl: ModuleType, device: Any) -> bool:
    extensions = device._display and egl._eglQueryDeviceStringEXT(device._display, _EGL_EXTENSIONS)
    return b"EGL_MESA_device_software" in (extensions or b"")


def _cuda_number(egl: ModuleType, device: Any) -> int | None:
    """What CUDA calls an EGL device in this process. None if it is hidden from CUDA, or not NVIDIA's."""
    address = egl.egl.eglGetProcAddress(b"eglQueryDeviceAttribEXT")
    if not address:
        return None
    query = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(address)
    number = ctypes.c_ssize_t(-1)
    is_known = query(device._display, _EGL_CUDA_DEVICE_NV, ctypes.byref(number))
    egl.egl.eglGetError()  # clears the error that any other device answers with
    return number.value if is_known and number.value >= 0 else None


class _OSMesaPlatform:
    """pyrender's own asks for a function that PyOpenGL 3.1.0, the version which it pins, does not have."""

    def init_context(self) -> None:
        from OpenGL.platform import PLATFORM

        # That version also keys a dictionary by this pointer, in a type that cannot be hashed.
        PLATFORM.GetCurrentContext.restype = ctypes.c_void_p
        self._library = PLATFORM.OSMesa
        create = self._library["OSMesaCreateContextAttribs"]
        create.restype = ctypes.c_void_p
        attributes = (ctypes.c_int * len(_OSMESA_OPENGL_3_3))(*_OSMESA_OPENGL_3_3)
        self._context = ctypes.c_void_p(create(attributes, None))
        self._one_pixel = ctypes.create_string_buffer(4)

    def make_current(self) -> None:
        if not self._library["OSMesaMakeCurrent"](self._context, self._one_pixel, _GL_UNSIGNED_BYTE, 1, 1):
            raise RuntimeError("this OSMesa has no OpenGL 3.3")


def _platform_module(name: str) -> ModuleType:
    """Imports `pyrender.platforms.<name>` without running `pyrender/__init__.py`.

    That file imports the viewer, fonts and image codecs. They take a second in every worker, and the
    Blender extension would have to bundle them.
    """
    module = f"pyrender.platforms.{name}"
    if "pyrender" in sys.modules:
        return importlib.import_module(module)
    spec = importlib.util.find_spec("pyrender")
    if spec is None:
        raise ModuleNotFoundError("pyrender is not installed")
    sys.modules["pyrender"] = importlib.util.module_from_spec(spec)
    try:
        return importlib.import_module(module)
    finally:  # a later `import pyrender` gets the whole package
        for loaded in [key for key in sys.modules if key.partition(".")[0] == "pyrender"]:
            del sys.modules[loaded]
