"""Sharing out a machine's GPUs among all the processes of a run."""

import itertools
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import filelock

from ...io.files import content_sha256
from .render_job import RenderJob

_CUDA = "CUDA_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_NO_DEVICE = "-1"


def numbering(inherited: Mapping[str, str]) -> dict[str, str]:
    """The variable that has CUDA number GPUs as nvidia-smi does, unless they are numbered already."""
    if _CUDA in inherited or "CUDA_DEVICE_ORDER" in inherited:
        return {}
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def only_gpu(gpu: int, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that leave a child process one GPU: number `gpu` of those that `inherited` allows."""

    def entry(allowed: str | None) -> str:
        if allowed is None:
            return str(gpu)
        entries = allowed.replace(",", " ").split()
        return entries[gpu] if gpu < len(entries) else _NO_DEVICE

    cuda_list = inherited.get(_CUDA)
    hip_list = inherited.get(_HIP, cuda_list)  # HIP reads CUDA's variable when its own is not set
    return {_CUDA: entry(cuda_list), _HIP: entry(hip_list)} | numbering(inherited)


@contextmanager
def least_used_gpu(order: RenderJob, purpose: str) -> Iterator[int | None]:
    """Holds a place on the one of the order's GPUs that fewest processes use for `purpose`.

    A place is a file lock in the run, so shards and Dask workers on one machine see each other's, and a
    process that dies gives its place up. Yields None if the order names no GPU.
    """
    if not order.gpus:
        yield None
        return
    locks = order.run.work / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    for turn in itertools.count():
        for gpu in order.gpus:
            visible = only_gpu(gpu, os.environ)
            device = content_sha256([platform.node(), visible[_CUDA], visible[_HIP]])[:16]
            place = filelock.FileLock(locks / f"{purpose}-{device}-{turn}", thread_local=False)
            try:
                place.acquire(timeout=0)
            except filelock.Timeout:
                continue
            try:
                yield gpu
            finally:
                place.release()
            return
