"""The processes that rasterize masks for a script.

Nothing is rasterized in Blender's own process. BlenderProc's writer forks, and hangs if an OpenGL context is
open then; and when it is done it closes the display that our context would share with its own.
"""

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...core.errors import InputError
from ...jobs.pool import IN_THIS_PROCESS, Pool, open_pool

_kept: dict[int, tuple[Pool, ExitStack]] = {}
"""By the id of the process that started it, since a fork cannot use its parent's."""


@contextmanager
def rasterizing_pool(workers: int | None, frames: int) -> Iterator[Pool]:
    """A pool for these many frames. A lone worker is kept for the next call, as it is slow to start."""
    with open_pool(workers, frames) as pool:
        if pool is not IN_THIS_PROCESS:
            yield pool
            return
    if os.getpid() not in _kept:
        closer = ExitStack()
        _kept[os.getpid()] = closer.enter_context(open_pool(1, 1, isolated=True)), closer
        atexit.register(stop_kept_worker)  # or Python would wait for it for ever
    try:
        yield _kept[os.getpid()][0]
    except InputError:
        raise
    except BaseException:  # the worker may be what failed
        stop_kept_worker()
        raise


def stop_kept_worker() -> None:
    if os.getpid() in _kept:
        _, closer = _kept.pop(os.getpid())
        closer.close()
