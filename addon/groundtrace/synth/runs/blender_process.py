"""One `blenderproc run`, which stays and answers requests, and is given up when it crashes or hangs."""

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...bundled_files import GENERATE_SCRIPT
from ...core.errors import error_from_json
from . import gpus, runtime
from .render_job import MESSAGE_MARK

SERVE_FLAG = "--serve"
COMPILING_LIMIT_S = 2 * 3600
"""How long Cycles may be silent while it compiles for a GPU that Blender has no ready kernels for."""
COMPILING_NOTICE = "Cycles is compiling kernels for this GPU. That happens once, and can take many minutes."
_COMPILING_NOTICED_AFTER_S = 10
_LOADS_KERNELS = re.compile(rb"Loading (render|denoising) kernels|Compiling \w+ kernel")
_STATUS_LINE = b"Fra:"
_LINES_KEPT = 200


class BlenderLostError(Exception):
    """The Blender crashed or hung."""


class BlenderProcess:
    """Starts a Blender in which `inside_blender.serve` waits for requests.

    Args:
        folder: The installation, or None for the bpy wheel.
        timeout_s: How long it may be silent before it counts as hung.
        gpu: The only GPU that it may use, or None.
    """

    def __init__(self, folder: Path | None, timeout_s: float, gpu: int | None = None) -> None:
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._timeout_s = timeout_s
        self._answers: queue.Queue[bytes | None] = queue.Queue()
        self._heard_at = time.monotonic()
        self._compiling = False
        self._scratch = Path(tempfile.mkdtemp(prefix="groundtrace-"))
        try:
            self._process = subprocess.Popen(
                _command(folder, self._scratch),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=_environment(self._scratch, gpu),
                bufsize=0,
                # A group of its own keeps Ctrl-C from it, and lets us end all of it.
                process_group=0,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except BaseException:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def enclose(self, name: str, content: bytes) -> None:
        """Leaves a file in the Blender's scratch folder, for a request to refer to."""
        (self._scratch / name).write_bytes(content)

    def ask(self, request: dict[str, Any], on_compiling: Callable[[], None] = lambda: None) -> Any:
        """Sends a request and returns its result. Calls `on_compiling` once if kernels hold the answer up.

        Raises:
            GroundtraceError: What the request raised inside Blender.
            BlenderLostError: No answer will come.
        """
        assert self._process.stdin
        self._heard_at = time.monotonic()
        with suppress(OSError, ValueError):  # a Blender that has gone answers with the end of its output
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        line = self._next_answer(on_compiling)
        if line is None:
            raise BlenderLostError(f"Blender ended unexpectedly ({self._last_words()})")
        answer = json.loads(line)
        if "error" in answer:
            raise error_from_json(answer["error"])
        return answer["result"]

    def _next_answer(self, on_compiling: Callable[[], None]) -> bytes | None:
        has_told = False
        while True:
            was_alive = self.alive
            with suppress(queue.Empty):
                return self._answers.get(timeout=min(1.0, self._timeout_s))
            if not was_alive:
                return None
            silence_s = time.monotonic() - self._heard_at
            if not self._compiling:
                if silence_s > self._timeout_s:
                    raise BlenderLostError(f"Blender was silent for {self._timeout_s:g} s (--timeout)")
            elif silence_s > max(self._timeout_s, COMPILING_LIMIT_S):
                raise BlenderLostError(f"Cycles had not compiled its kernels after {silence_s:.0f} s")
            elif silence_s > _COMPILING_NOTICED_AFTER_S and not has_told:
                has_told = True
                on_compiling()

    def _last_words(self) -> str:
        said = [line for line in self.last_lines if not line.startswith(("Cleaning temp", "Blender quit"))]
        return said[-1].strip() if said else "without a word"

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout, open(self._process.stdout.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                self._heard_at = time.monotonic()
                if _LOADS_KERNELS.search(line):
                    self._compiling = True
                elif line.startswith((_STATUS_LINE, MESSAGE_MARK)):  # the compiler prints other lines
                    self._compiling = False
                if line.startswith(MESSAGE_MARK):
                    self._answers.put(line.removeprefix(MESSAGE_MARK))
                elif line.strip() and not line.startswith((_STATUS_LINE, b"Saved:", b"Time:")):
                    self.last_lines.append(line.decode(errors="replace").rstrip())
        self._answers.put(None)

    def close(self) -> None:
        assert self._process.stdin
        if self._process.returncode is None:
            _end_family(self._process.pid)
        self._process.stdin.close()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _end_family(pid: int) -> None:
    """Ends BlenderProc and the Blender beneath it."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
        return
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group that has ended
        os.killpg(pid, signal.SIGKILL)


def _command(folder: Path | None, scratch: Path) -> list[str]:
    blender = runtime.custom_blender_path(folder or runtime.install_runtime(scratch / "blender"), scratch)
    return [
        *(sys.executable, "-P", "-m", "blenderproc", "run", str(GENERATE_SCRIPT)),
        *("--custom-blender-path", str(blender), "--temp-dir", str(scratch), SERVE_FLAG, str(scratch)),
    ]


def _environment(scratch: Path, gpu: int | None) -> dict[str, str]:
    # Either of these tells BlenderProc that it is inside a Blender already, and it would start none.
    inside = ("INSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT", "USE_EXTERNAL_BPY_MODULE")
    environment = {name: value for name, value in os.environ.items() if name not in inside}
    environment |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch))
    environment |= {
        "OUTSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT_BUT_IN_RUN_SCRIPT": "1",  # allows -m
        "PYTHONPATH": str(runtime.require_blenderproc().parent),
        "PYTHONIOENCODING": "utf-8:backslashreplace",  # BlenderProc prints paths
        "PYTHONUNBUFFERED": "1",
        "GIT_PYTHON_REFRESH": "quiet",  # BlenderProc imports GitPython, which looks for a git program
    }
    if gpu is not None:
        environment |= gpus.only_gpu(gpu, os.environ)
    return environment
