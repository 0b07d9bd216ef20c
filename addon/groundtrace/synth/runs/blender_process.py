"""One Blender, which stays and answers calls, and is given up when it crashes or hangs."""

import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...bundled_files import GENERATE_SCRIPT
from ...io.blender_install import executable_of
from ...jobs.child_process import ChildLostError, ChildProcess
from . import blender_messages, gpus, runtime

COMPILING_LIMIT_S = 2 * 3600
"""How long Cycles may be silent while it compiles for a GPU that Blender has no ready kernels for."""
COMPILING_NOTICE = "Cycles is compiling kernels for this GPU. That happens once, and can take many minutes."
_COMPILING_NOTICED_AFTER_S = 10
_LOADS_KERNELS = re.compile(r"Loading (render|denoising) kernels|Compiling \w+ kernel")
_STATUS_LINE = re.compile(r"Fra: ?\d")
_SCRIPT = Path(__file__).with_name("blender_script.py")


class Blender:
    """Runs the tasks of `inside_blender`. It starts on first use, and again after it has ended while idle.

    Args:
        folder: The installation, or None for the bpy wheel.
        timeout_s: How long it may be silent before it counts as hung.
        gpu: The only GPU that it may use, or None.
        with_blenderproc: Whether `blenderproc run` hosts it.
        on_compiling: Called when the compiling of kernels holds an answer up.
    """

    def __init__(
        self,
        folder: Path | None = None,
        timeout_s: float = 900,
        *,
        gpu: int | None = None,
        with_blenderproc: bool = False,
        on_compiling: Callable[[], None] = lambda: None,
    ) -> None:
        self._folder = folder
        self._timeout_s = timeout_s
        self._gpu = gpu
        self._with_blenderproc = with_blenderproc
        self._on_compiling = on_compiling
        self._child: ChildProcess | None = None
        self._is_closed = False

    @property
    def last_lines(self) -> list[str]:
        return list(self._child.last_lines) if self._child else []

    def start(self) -> bool:
        """Starts it unless it runs. Returns whether it was started."""
        if self._is_closed:
            raise ChildLostError("the run was stopped")
        if self._child and self._child.status is None:
            return False
        if self._child:
            self._child.close()
        child = ChildProcess()
        try:
            child.start(self._command(child.folder), self._environment())
        except BaseException:
            child.close()
            raise
        self._child = child
        return True

    def call(self, task: str, *arguments: object) -> Any:
        """Returns the task's result.

        Raises:
            GroundtraceError: What the task raised.
            ChildLostError: Blender has crashed or hung.
        """
        self.start()
        child = self._child
        assert child
        file = child.folder / blender_messages.FILE
        blender_messages.write(file, arguments)
        try:
            child.ask("call", {"name": task}, watch=_SilenceWatch(self._timeout_s, self._on_compiling))
        except ChildLostError as lost:
            if child.status is not None:
                raise ChildLostError(f"Blender ended unexpectedly ({lost})") from None
            child.close()
            raise
        return blender_messages.read(file)

    def close(self) -> None:
        """Ends it for good. Any thread may call this."""
        self._is_closed = True
        if self._child:
            self._child.close()

    def _command(self, scratch: Path) -> list[str | Path]:
        if self._with_blenderproc:
            folder = self._folder or runtime.install_runtime(scratch / "blender")
            return [
                *(sys.executable, "-P", "-m", "blenderproc", "run", GENERATE_SCRIPT),
                *("--custom-blender-path", runtime.custom_blender_path(folder, scratch)),
                *("--temp-dir", scratch, "--serve"),
            ]
        if self._folder is None:
            return [sys.executable, "-P", _SCRIPT]
        options = "--background", "--factory-startup", "--python-exit-code", "1"
        return [executable_of(self._folder), *options, "--python", _SCRIPT]

    def _environment(self) -> dict[str, str]:
        # Either of these tells BlenderProc that it is inside a Blender already, and it would start none.
        inside = ("INSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT", "USE_EXTERNAL_BPY_MODULE")
        environment = {name: value for name, value in os.environ.items() if name not in inside}
        if self._with_blenderproc:
            environment |= {
                "OUTSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT_BUT_IN_RUN_SCRIPT": "1",  # allows -m
                "PYTHONPATH": str(runtime.require_blenderproc().parent),
                "GIT_PYTHON_REFRESH": "quiet",  # BlenderProc imports GitPython, which looks for a git program
            }
        if self._gpu is not None:
            environment |= gpus.only_gpu(self._gpu, os.environ)
        return environment


class _SilenceWatch:
    """Follows what a Blender prints during one call, and gives it up when it has been silent too long."""

    def __init__(self, timeout_s: float, on_compiling: Callable[[], None]) -> None:
        self._timeout_s = timeout_s
        self._on_compiling: Callable[[], None] | None = on_compiling
        self._heard_at = time.monotonic()
        self._is_compiling = False

    def __call__(self, lines: list[str]) -> None:
        for line in lines:
            self._heard_at = time.monotonic()
            if _LOADS_KERNELS.search(line):
                self._is_compiling = True
            elif _STATUS_LINE.search(line):  # the compiler prints other lines
                self._is_compiling = False
        silence_s = time.monotonic() - self._heard_at
        if not self._is_compiling:
            if silence_s > self._timeout_s:
                raise ChildLostError(f"Blender was silent for {self._timeout_s:g} s (--timeout)")
        elif silence_s > max(self._timeout_s, COMPILING_LIMIT_S):
            raise ChildLostError(f"Cycles had not compiled its kernels after {silence_s:.0f} s")
        elif silence_s > _COMPILING_NOTICED_AFTER_S and self._on_compiling:
            self._on_compiling()
            self._on_compiling = None
