"""A Dask cluster, behind the same `Pool` as local processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..core.errors import SetupError
from ..core.messages import flag
from .pool import Pool

_CONNECT_TIMEOUT_S = 15


@contextmanager
def connect(address: str, workers: int | None = None) -> Iterator[Pool]:
    """Joins the Dask scheduler at `address`, and waits for its first worker.

    The workers need groundtrace and the same paths. `workers` says how many to expect, if more will come.
    """
    try:
        from distributed import Client
    except ImportError:
        remedy = 'In a clone, run pip install ".[cluster]"'
        raise SetupError(flag("scheduler"), "Dask is not installed", remedy) from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"no Dask scheduler answers ({error})"
        raise SetupError(address, cause, "Start one, or check the address") from None
    with client:
        client.wait_for_workers(1)
        size = max(sum(client.nthreads().values()), workers or 1)
        yield Pool(client.get_executor(pure=False), size, partial(client.run, on_error="ignore"))
