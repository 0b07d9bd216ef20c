"""The first image of a model of a million triangles, with an empty cache."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import trimesh

from support.commands import GROUNDTRACE

_GRID = 708


def _write_ring(path):
    """A dented ring without symmetries, 130 mm across."""
    u, v = np.meshgrid(*[np.linspace(0, 2 * np.pi, _GRID, endpoint=False)] * 2, indexing="ij")
    radius = 18 + 2 * np.sin(5 * u) * np.cos(7 * v) + 3 * np.sin(u + 1)
    outwards = radius * np.cos(v)
    vertices = np.stack([(45 + outwards) * np.cos(u), (35 + outwards) * np.sin(u), radius * np.sin(v)], -1)
    a = np.arange(_GRID**2).reshape(_GRID, _GRID)
    b = np.roll(a, -1, 0)
    faces = np.stack([a, b, np.roll(b, -1, 1), a, np.roll(b, -1, 1), np.roll(a, -1, 1)], -1)
    trimesh.Trimesh(vertices.reshape(-1, 3), faces.reshape(-1, 3), process=False).export(path)


def _cpu_seconds(command, cache):
    """Of all its processes. They are watched, since the system does not count those that nobody waits for."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    process = psutil.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
    seconds = {}
    while process.poll() is None:
        with suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                seconds[member.pid] = sum(member.cpu_times()[:2])
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{command} ended with status {process.returncode}")
    return sum(seconds.values())


def large_model(work):
    print("\nThe first image of `clutter`, with its BOP dataset, from an STL file of a million triangles")
    _write_ring(work / "ring.stl")
    words = ["generate", "clutter", "--models", work / "ring.stl", "--units", "mm"]
    words += ["--scenes", 1, "--frames", 1, "--seed", 0]
    ours = _cpu_seconds([*GROUNDTRACE, *words, "--out", work / "ours"], work / "our cache")
    print(f"  {ours:.1f} CPU-seconds")
    if released := os.environ.get("GROUNDTRACE_RELEASED"):
        theirs = _cpu_seconds([released, *words, "--out", work / "released"], work / "its cache")
        print(f"  the last release: {theirs:.1f} CPU-seconds, {theirs / ours:.1f} times as many")
