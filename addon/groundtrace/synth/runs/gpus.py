"""Finding a machine's GPUs, and sharing them out among all the processes of a run."""

import itertools
import os
import platform
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import filelock

from ...io.files import content_sha256
from .render_job import RenderJob

_CUDA = "CUDA_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_NO_DEVICE = "-1"
_MOST_BLENDERS_A_GPU = 3
"""While one uses the GPU, the others bring their scenes up to date or hand their images over."""
_CORES_A_BLENDER = 2
_BYTES_A_BLENDER = 3 * 2**30  # the context, the kernels, and the assets that it keeps
_BYTES_A_PIXEL = 1_000  # the passes, and the denoiser's buffers


def free_memory_of_gpus() -> list[int]:
    """The free bytes of each NVIDIA GPU that this process may see. Empty if that cannot be told."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout
        rows = [line.split(", ") for line in listing.splitlines()]
        free = {(index, uuid): int(mebibytes) * 2**20 for index, uuid, mebibytes in rows}
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    if _CUDA not in os.environ:
        return list(free.values())
    visible = []
    for entry in os.environ[_CUDA].replace(",", " ").split():
        named = [key for key in free if entry == key[0] or (not entry.isdigit() and key[1].startswith(entry))]
        if not named:  # CUDA stops at such an entry too
            break
        visible.append(free[named[0]])
    return visible


def blenders_for(free_bytes: Sequence[int], pixels: int, cores: int) -> int:
    """How many Blenders keep GPUs with this much free memory busy, with as many on each."""
    by_memory = min(free_bytes) // (_BYTES_A_BLENDER + _BYTES_A_PIXEL * pixels)
    by_cores = cores // (_CORES_A_BLENDER * len(free_bytes))
    return len(free_bytes) * max(1, min(_MOST_BLENDERS_A_GPU, by_memory, by_cores))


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
def least_used_gpu(job: RenderJob, purpose: str) -> Iterator[int | None]:
    """Holds a place on the one of the job's GPUs that fewest processes use for `purpose`.

    A place is a file lock in the run, so shards and Dask workers on one machine see each other's, and a
    process that dies gives its place up. Yields None if the job names no GPU.
    """
    if not job.gpus:
        yield None
        return
    locks = job.run.work / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    for turn in itertools.count():
        for gpu in job.gpus:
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
