"""Spreading work over processes, as far as cores and memory allow."""

import ctypes
import multiprocessing
import os
import re
import signal
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from typing import Any, TypeVar

from ..core.errors import GroundtraceError
from ..core.messages import flag

_CONTROL_GROUP_FILES = (
    ("sys/fs/cgroup", "memory.max", "anon"),
    ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)
"""For versions 2 and 1: where groups are, the file of a group's limit, and its use in `memory.stat`."""

T = TypeVar("T")
R = TypeVar("R")

# Starting a worker costs about as much as labelling this many images.
_TASKS_WORTH_A_PROCESS = 24
# This many tasks wait for each worker: enough that one slow task does not leave the others idle.
_TASKS_IN_FLIGHT = 4
# What a worker takes: with its libraries and OpenGL loaded, and then for an image under a deep check.
_WORKER_BYTES = 250_000_000
_BYTES_PER_PIXEL = 64
# Windows waits on 63 handles at most, and the executor has two of its own.
_MOST_ON_WINDOWS = 61
# One worker runs on each core, so libraries inside a worker have no use for threads of their own.
_SINGLE_THREADED = {
    "LP_NUM_THREADS": "0",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
}


class _WindowsMemoryStatus(ctypes.Structure):
    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("total_physical", ctypes.c_uint64),
        ("available_physical", ctypes.c_uint64),
        ("others", ctypes.c_uint64 * 5),
    )


def available_bytes(root: Path = Path("/")) -> int | None:
    """What is free or can be freed, within the limit of a container or a batch job. None if unknown."""
    if sys.platform == "win32":
        status = _WindowsMemoryStatus(length=ctypes.sizeof(_WindowsMemoryStatus))
        ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status))
        return status.available_physical or None
    if sys.platform == "darwin":  # it keeps nothing free, and gives up about half when asked
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    amounts = []
    with suppress(OSError, ValueError):
        amounts.append(1024 * _number_after("MemAvailable:", root / "proc/meminfo"))
        amounts += _left_in_control_groups(root)
    return min(amounts, default=None)


def _left_in_control_groups(root: Path) -> list[int]:
    """For each group around this process that has a limit, the part of it that no process holds."""
    memberships = (root / "proc/self/cgroup").read_text(encoding="utf-8")
    amounts = []
    for name in re.findall(r"^\d+:(?:memory)?:/(.*)$", memberships, re.MULTILINE):
        for group in (Path(name), *Path(name).parents):
            for mount, limit_file, use_key in _CONTROL_GROUP_FILES:
                folder = root / mount / group
                with suppress(OSError, ValueError):  # the other version, or a limit of "max"
                    limit = int((folder / limit_file).read_bytes())
                    amounts.append(max(0, limit - _number_after(use_key, folder / "memory.stat")))
    return amounts


def _number_after(key: str, path: Path) -> int:
    words = path.read_text(encoding="ascii").split()
    return int(words[words.index(key) + 1])


@contextmanager
def lost_workers_explained() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        remedy = "If memory ran out, close other programs or use fewer " + flag("workers")
        raise GroundtraceError("a worker process", "it was killed, or it crashed", remedy) from None


@dataclass(frozen=True)
class Pool:
    executor: Executor
    size: int
    on_every_worker: Callable[..., object] | None = None
    """For a cluster: runs a function once in each of its processes."""

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        """Yields results in order, with few tasks in flight, so that memory does not grow with the job."""
        pending: deque[Future[R]] = deque()
        try:
            with lost_workers_explained():
                for task in tasks:
                    pending.append(self.executor.submit(function, task))
                    if len(pending) >= _TASKS_IN_FLIGHT * self.size or pending[0].done():
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
        finally:
            # No task may still be writing when the caller cleans up.
            wait([future for future in pending if not future.cancel()])


Workers = int | Pool | None
"""A number of local processes, a pool that is open already, or None for what the machine can take."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pool_size(workers: int | None, tasks: int, image_px: int) -> int:
    """The processes asked for; or one a core, as far as the tasks are worth it and memory allows."""
    if not workers:
        workers = min(core_count(), tasks // _TASKS_WORTH_A_PROCESS)
        if (free_bytes := available_bytes()) is not None:
            workers = min(workers, free_bytes // (_WORKER_BYTES + _BYTES_PER_PIXEL * image_px))
    if sys.platform == "win32":
        workers = min(workers, _MOST_ON_WINDOWS)
    return max(1, min(workers, tasks))


@contextmanager
def open_pool(
    workers: Workers, tasks: int, *, image_px: int = 0, isolated: bool = False, may_fork: bool = False
) -> Iterator[Pool]:
    """Opens a pool for `tasks`, each of which holds an image of `image_px` pixels.

    A small job runs in this process, unless it must be `isolated`. A job that needs no OpenGL and holds no
    lock `may_fork`, which spares each worker its imports.
    """
    if isinstance(workers, Pool):
        yield workers
        return
    size = pool_size(workers, tasks, image_px)
    if size == 1 and not isolated:
        yield IN_THIS_PROCESS
        return
    context = multiprocessing.get_context("fork") if may_fork and _is_safe_to_fork() else _Context()
    executor = ProcessPoolExecutor(size, mp_context=context, initializer=_serve_parent)
    try:
        yield Pool(executor, size)
    finally:
        executor.shutdown(cancel_futures=True)


def _is_safe_to_fork() -> bool:
    """A fork would wait for ever on any lock that another thread held. Only Linux lists native threads."""
    threads = Path("/proc/self/task")
    return threads.is_dir() and len(list(threads.iterdir())) == 1


class _InThisProcess(Executor):
    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        future: Future[R] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


IN_THIS_PROCESS = Pool(_InThisProcess(), 1)


class FreshProcess(SpawnProcess):
    """A fresh interpreter, as a GL context does not survive a fork, that leaves the main script alone.

    Python would run that script again in each worker, and BlenderProc scripts have no main guard.
    """

    def start(self) -> None:
        added = _SINGLE_THREADED.keys() - os.environ.keys()
        os.environ.update({name: _SINGLE_THREADED[name] for name in added})
        main = sys.modules["__main__"]
        sys.modules["__main__"] = types.ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = main
            for name in added:
                del os.environ[name]


class _Context(SpawnContext):
    Process = FreshProcess


def _serve_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this worker when the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
