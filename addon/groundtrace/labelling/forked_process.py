"""Rendering from a forked process, such as a worker of PyTorch's DataLoader.

Once a process has opened an OpenGL context, its forks cannot use the driver: they have its locks, but not
its threads. So each such fork has its rendering done by a fresh interpreter of its own.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from multiprocessing.connection import Connection
from typing import ParamSpec, TypeVar

from ..core.errors import GroundtraceError, SetupError
from ..jobs.pool import FreshProcess

P = ParamSpec("P")
R = TypeVar("R")

_driver_pid: int | None = None


def claim_driver() -> None:
    """Call before using OpenGL. It raises where the driver would hang."""
    global _driver_pid
    if _has_inherited_driver():
        cause = "this process was forked from one that had used it"
        raise SetupError("OpenGL", cause, "Start the process with multiprocessing's spawn method")
    _driver_pid = os.getpid()


def _has_inherited_driver() -> bool:
    return _driver_pid not in (None, os.getpid())


def fork_safe(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a module's function that uses OpenGL, and whose arguments and result can be pickled."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not _has_inherited_driver():
            return function(*args, **kwargs)
        connection = _renderer_of(os.getpid(), threading.get_ident())
        try:
            connection.send((call, args, kwargs))
            result = connection.recv()
        except (EOFError, OSError):
            remedy = "If memory ran out, use fewer loader workers"
            raise GroundtraceError("the rendering process", "it was killed, or it crashed", remedy) from None
        if isinstance(result, Exception):
            raise result
        return result

    return call


@cache
def _renderer_of(_pid: int, _thread: int) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    # A loader's workers are daemons, which may start no process lest it be orphaned. This one is not.
    caller = multiprocessing.current_process()
    was_daemon = caller.daemon
    caller.daemon = False
    try:
        FreshProcess(target=_serve, args=(theirs,), daemon=True).start()
    finally:
        caller.daemon = was_daemon
        theirs.close()
    return ours


def _serve(connection: Connection) -> None:
    """Runs calls until the other end closes, as it does when its process ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        while True:
            function, args, kwargs = connection.recv()
            try:
                result = function(*args, **kwargs)
            except Exception as error:  # it is raised in the caller
                result = error
            connection.send(result)
