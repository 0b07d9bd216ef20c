"""Keeping slow results between runs, in the user's cache folder. It can be deleted at any time."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .files import write_whole


def cached(
    kind: str,
    inputs: Iterable[bytes],
    compute: Callable[[], bytes],
    is_current: Callable[[bytes], bool] = lambda _: True,
) -> bytes:
    """What `compute` returns, or what it returned before for the same kind and inputs.

    `is_current` tests a stored result against the inputs that only `compute` discovers.
    """
    key = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in inputs)).hexdigest()
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "groundtrace", kind, key)
    with suppress(OSError):
        stored = path.read_bytes()
        content = stored[hashlib.sha256().digest_size :]
        if stored == _sealed(content) and is_current(content):
            return content
    content = compute()
    with suppress(OSError):  # without a cache, the next run only takes longer
        write_whole(path, _sealed(content))
    return content


def _sealed(content: bytes) -> bytes:
    return hashlib.sha256(content).digest() + content
