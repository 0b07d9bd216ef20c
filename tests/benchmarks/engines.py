"""Both engines beside the last release, as whole processes that write the dump and the BOP dataset.

GROUNDTRACE_MODELS names a folder of BOP models to render, or several, separated as in PATH. Without it, the
bundled models are used. GROUNDTRACE_RELEASED names the last release's program.
"""

import os
import shutil
from pathlib import Path
from statistics import mean

from support.commands import GROUNDTRACE
from support.raycast import load

from .measuring import measure

_VIEWS = 4


def _model_flags():
    folders = filter(None, os.environ.get("GROUNDTRACE_MODELS", "").split(os.pathsep))
    return {folder: ["--models", folder] for folder in folders} or {"the bundled models": []}


def _images_a_minute(work, program, images, *flags):
    shutil.rmtree(work / "run", ignore_errors=True)
    size = ["--scenes", images // _VIEWS, "--frames", _VIEWS]
    seconds = measure(
        [*program, "generate", "clutter", "--seed", 0, "--out", work / "run", *size, *flags]
    ).seconds
    assert len(list(work.glob("run/bop/train_pbr/*/rgb/*"))) == images
    return 60 * images / seconds


def _compare(work, title, flags, images):
    print(f"\n{title}", flush=True)
    released = None
    if program := os.environ.get("GROUNDTRACE_RELEASED"):
        released = _images_a_minute(work, [program], images["released"], *flags)
        print(f"  released {released:6.0f} images a minute, over {images['released']}", flush=True)
    for engine in ("cycles", "raster"):
        if engine in images:
            rate = _images_a_minute(work, GROUNDTRACE, images[engine], *flags, "--engine", engine)
            ratio = f": {rate / released:.1f} times the release's" if released else ""
            print(f"  {engine:<9}{rate:6.0f} images a minute, over {images[engine]}{ratio}", flush=True)
        if engine == "cycles" and engine in images:
            timings = [load(path)["timings"] for path in work.glob("run/dump/frames/*/frame.json")]
            inside_s, outside_s = (mean(timing[key] for timing in timings) for key in ("render_s", "sync_s"))
            print(f"    its Blender: {inside_s:.2f} s an image in the render call, {outside_s:.3f} s outside")


def engines(work):
    """Each is given about the same time, so that starting up weighs equally."""
    name, flags = next(iter(_model_flags().items()))
    _compare(work, f"clutter at 640x480, with {name}", flags, {"released": 32, "cycles": 48, "raster": 400})


def engines_other_inputs(work):
    (first_name, first_flags), *others = _model_flags().items()
    for name, flags in others:
        _compare(work, f"clutter at 640x480, with {name}", flags, {"released": 12, "raster": 120})
    full_hd = [*first_flags, "--resolution", "1920x1080"]
    _compare(work, f"clutter at 1920x1080, with {first_name}", full_hd, {"released": 4, "raster": 40})


def raster_memory(work):
    images = 5000
    print(f"\n{images:,} raster images at 64x48, in one run", flush=True)
    frames = Path(work, "run/dump/frames")
    settings = [
        "--engine",
        "raster",
        "--seed",
        0,
        "--images",
        images,
        "--frames",
        10,
        "--resolution",
        "64x48",
    ]
    measured = measure(
        [*GROUNDTRACE, "generate", "clutter", "--out", work / "run", *settings],
        lambda: len(os.listdir(frames)) if frames.exists() else 0,  # noqa: PTH208
        watch_memory=True,
    )
    tenth = images // 10
    peaks = [
        max(mb for mb, done in measured.samples if start <= done < start + tenth)
        for start in range(0, images, tenth)
    ]
    print("  peak MB of all processes, in each tenth:", *(f"{peak:.0f}" for peak in peaks))
    print(f"  the last is {peaks[-1] / peaks[1]:.3f} times the second")
    print(f"  {len(measured.survivors)} processes left behind, after {measured.seconds:.0f} s")
