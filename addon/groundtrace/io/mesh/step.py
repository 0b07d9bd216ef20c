"""Turning a STEP file's exact surfaces into triangles, with OpenCASCADE."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ...core.errors import InputError, SetupError
from ...core.mesh import Mesh
from ..cache import cached
from ..files import read_bytes

SUFFIXES = (".step", ".stp")
# No triangle strays further from the true surface than this share of the part's size: 0.02 mm in 100 mm.
_CHORD_SHARE = 2e-4
_CHORD_ANGLE_RAD = 0.35


def decode_step(path: Path) -> Mesh:
    """All the bodies of a part or an assembly as one mesh, in millimetres whatever unit the file names.

    The triangles are cached, which is also how a Blender that lacks the library gets them.
    """
    content = read_bytes(path)
    if b"END-ISO-10303-21" not in content:
        raise InputError(path, "it is not a STEP file, or it is cut short", "Export it again")
    settings = repr((_CHORD_SHARE, _CHORD_ANGLE_RAD)).encode()
    return _mesh_mm(cached("step", [settings, content], lambda: _to_glb(content, path)), path)


def _to_glb(content: bytes, path: Path) -> bytes:
    try:
        import cascadio
    except ImportError:
        raise SetupError(
            path, "reading STEP needs cascadio", "Run `pip install 'groundtrace[step]'`"
        ) from None
    with _without_standard_output():
        coarse = cascadio.load(content, tol_linear=0.1, tol_relative=True)
        size_mm = _mesh_mm(coarse, path).diagonal
        return bytes(cascadio.load(content, tol_linear=_CHORD_SHARE * size_mm, tol_angular=_CHORD_ANGLE_RAD))


def _mesh_mm(glb: bytes, path: Path) -> Mesh:
    import trimesh  # half a second, which commands that read no mesh do not pay

    loaded = trimesh.Trimesh()
    if glb:
        loaded = trimesh.load(io.BytesIO(glb), "glb", force="mesh", process=False, skip_materials=True)
    if loaded.is_empty:
        raise InputError(path, "no surface can be read from it", "Export it again, with its solids")
    return Mesh(np.array(loaded.vertices) * 1000, np.array(loaded.faces)).welded()


@contextmanager
def _without_standard_output() -> Iterator[None]:
    """OpenCASCADE prints its remarks there, where they would spoil a command's JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)
