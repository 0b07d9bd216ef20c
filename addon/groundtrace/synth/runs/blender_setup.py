"""The first start of a blender.org build under BlenderProc, which then installs its packages.

BlenderProc takes no lock for that, and lists a package as installed even when pip has failed.
"""

import os
from contextlib import closing, suppress
from pathlib import Path

from ...core.errors import SetupError
from ...io.files import exclusive
from ...jobs.child_process import ChildLostError
from ...version import __version__
from . import runtime
from .blender_process import Blender

_SILENCE_LIMIT_S = 3600
"""pip says nothing while it downloads a package, and the largest has 70 MB."""
_TRIES = 2


def _marker(folder: Path) -> Path:
    return runtime.package_list(folder).with_name(f"groundtrace-{__version__}-started")


def is_set_up(folder: Path) -> bool:
    """Whether this Blender is known to start without installing anything."""
    return runtime.is_runtime(folder) or (_marker(folder).exists() and runtime.package_list(folder).exists())


def set_up(folder: Path) -> None:
    """Starts a Blender that has not run groundtrace yet, while all other processes wait.

    Raises:
        SetupError: It does not start, even after its packages were installed anew.
    """
    packages = runtime.package_list(folder).parent
    # Nobody can install into a Blender that is read-only, so there is nothing to take turns at.
    if is_set_up(folder) or not os.access(packages if packages.exists() else packages.parent, os.W_OK):
        return
    with exclusive(packages / "groundtrace.lock", folder, wait=True):
        if not is_set_up(folder):
            _start_once(folder)
            _marker(folder).touch()


def _start_once(folder: Path) -> None:
    for _ in range(_TRIES):
        with closing(Blender(folder, _SILENCE_LIMIT_S, with_blenderproc=True)) as blender:
            try:
                blender.call("versions")
            except ChildLostError as lost:
                cause = str(lost)
            else:
                return
        with suppress(FileNotFoundError):  # without its list, BlenderProc asks pip what is really there
            runtime.package_list(folder).unlink()
    raise SetupError(
        folder,
        f"BlenderProc could not set this Blender up: {cause}",
        "Its first start installs packages with pip, which needs the network."
        " Run the same command where there is one",
    )
