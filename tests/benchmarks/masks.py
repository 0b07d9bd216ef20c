"""The mask pass against BlenderProc's and bop_toolkit's, and its memory."""

import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from groundtrace.jobs.pool import core_count
from groundtrace.synth.runs.runtime import package_folder
from support.blender import blenderproc_command
from support.commands import GROUNDTRACE
from support.paths import LMO

from . import workloads
from .measuring import SCRIPTS, measure


def _annotate(dataset, work, **watching):
    """Every pose is kept, so that as many files are written as the peers write."""
    command = [
        *GROUNDTRACE,
        "annotate",
        dataset,
        "--out",
        work / "ours",
        "--drop",
        "none",
        "--workers",
        core_count(),
    ]
    measured = measure(command, **watching)
    shutil.rmtree(work / "ours")
    return measured


def _native(dataset, work, toolkit):
    copy = shutil.copytree(dataset, work / "native")
    measure(blenderproc_command(SCRIPTS / "native_masks.py", work, copy, toolkit))
    seconds = float((copy / "seconds").read_text())
    shutil.rmtree(copy)
    return seconds


def _toolkit(dataset, work, toolkit):
    """Each of its two scripts uses one process, so they run side by side. It writes no COCO file."""
    copy, started = shutil.copytree(dataset, work / "toolkit"), time.perf_counter()
    scripts = [toolkit / "scripts" / name for name in ("calc_gt_masks.py", "calc_gt_info.py")]
    with ThreadPoolExecutor() as threads:
        list(
            threads.map(measure, [[sys.executable, SCRIPTS / "toolkit_script.py", s, copy] for s in scripts])
        )
    seconds = time.perf_counter() - started
    shutil.rmtree(copy)
    return seconds


def _race(title, dataset, images, work, peers_dataset, peers_images):
    print(f"\n{title}", flush=True)
    library, peers, ours = package_folder("bop_toolkit_lib"), {}, [_annotate(dataset, work).seconds]
    for name, run in (("BlenderProc", _native), ("bop_toolkit", _toolkit)):
        if library is None or (run is _toolkit and not (library.parent / "scripts").is_dir()):
            print(f"  {name}: skipped, as it needs a checkout of bop_toolkit on PYTHONPATH")
        else:
            peers[name] = run(peers_dataset, work, library.parent) / peers_images
        ours.append(
            _annotate(dataset, work).seconds
        )  # before, between and after, as a machine's speed drifts
    _print_times(ours, images, peers)
    return peers


def _print_times(ours, images, peers):
    each = statistics.median(ours) / images
    print(f"  groundtrace  {1000 * each:9.1f} ms an image (runs of {', '.join(f'{s:.1f}' for s in ours)} s)")
    for name, seconds in peers.items():
        print(
            f"  {name}  {1000 * seconds:9.1f} ms an image: groundtrace is {seconds / each:.0f} times as fast",
            flush=True,
        )


def masks(work):
    title = "640x480, 20 instances: 24 images for the peers, 10 times over for us"
    ours = workloads.tabletop(work / "many", 240)
    peers = _race(title, ours, 240, work, workloads.tabletop(work / "few", 24), 24)

    # The peers do the same work whatever the poses and the depth are, so their times stand.
    moved = workloads.with_moved_poses(workloads.tabletop(work / "moved", 240))
    sensed = workloads.with_sensor_depth(workloads.tabletop(work / "sensed", 8))
    for title, dataset in (
        ("The same, with every pose moved by up to 0.5 mm", moved),
        ("The same, with a RealSense D435's depth", workloads.repeated(sensed, work / "sensor", 240)),
    ):
        print(f"\n{title}", flush=True)
        _print_times([_annotate(dataset, work).seconds for _ in range(2)], 240, peers)


def masks_hd(work):
    if not LMO.is_dir():
        return print("\n1920x1080: skipped, as GROUNDTRACE_LMO names no copy of LM-O")
    distinct = workloads.crowded_full_hd(LMO / "models", work / "distinct", 2)
    dataset = workloads.repeated(distinct, work / "large", 48)
    _race(
        "1920x1080, 100 LM-O instances: 2 images for the peers, 24 times over for us",
        dataset,
        48,
        work,
        distinct,
        2,
    )
    return print(
        f"  largest process: {_annotate(dataset, work, watch_memory=True).largest_process_mb:.0f} MB"
    )


def masks_memory(work):
    print("\nThe largest process of annotate, 640x480")
    for images in (240, 2400):
        measured = _annotate(workloads.tabletop(work / str(images), images), work, watch_memory=True)
        print(
            f"  {images:5} images: {measured.largest_process_mb:.0f} MB,"
            f" {1000 * measured.seconds / images:.1f} ms an image"
        )
