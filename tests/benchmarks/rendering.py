"""Whole runs: against a plain BlenderProc script, and over many scenes."""

import os
import shutil

import numpy as np
from PIL import Image

from groundtrace.synth.runs.runtime import package_folder
from support.blender import blenderproc_command
from support.commands import GROUNDTRACE
from support.paths import MODELS
from support.raycast import load

from .measuring import SCRIPTS, measure

_SCENES, _FRAMES, _REFERENCE_SAMPLES = 2, 8, 256


def _recipe(work, parts, count, extra=""):
    classes = ", ".join(f"{{models: '{MODELS / name}.ply', units: mm, count: {count}}}" for name in parts)
    (work / "recipe.yaml").write_text(f"extends: tabletop\nclasses: [{classes}]\ndistractors: []\n{extra}")
    return work / "recipe.yaml"


def _psnr_db(path, reference):
    error = np.asarray(Image.open(path).convert("RGB"), dtype=float) - np.asarray(
        Image.open(reference).convert("RGB")
    )
    return 10 * np.log10(255**2 / np.mean(error**2))


def frames(work):
    print(
        f"\n{_SCENES} scenes of {_FRAMES} images, 640x480, 20 instances, 16 samples, whole process",
        flush=True,
    )
    if not (library := package_folder("bop_toolkit_lib")):
        print("  skipped, as BlenderProc's writer needs bop_toolkit_lib")
        return
    recipe = _recipe(
        work, ("mug", "can", "gear", "bolt", "bracket"), 4, f"seed: 0\nscenes: {_SCENES}\nframes: {_FRAMES}\n"
    )
    plain = blenderproc_command(SCRIPTS / "plain_script.py", work, work, library.parent, recipe)
    commands = {"ours/bop": [*GROUNDTRACE, "generate", recipe, "--out", work / "ours"], "plain": plain}
    runs = {folder: [] for folder in commands}
    for folder in ("ours/bop", "plain", "plain", "ours/bop"):  # this order cancels a drift in speed
        shutil.rmtree(work / folder.removesuffix("/bop"), ignore_errors=True)
        runs[folder].append(measure(commands[folder]).seconds)
    seconds = {folder: np.mean(times) for folder, times in runs.items()}
    (work / "noisy.yaml").write_text(f"extends: {recipe.name}\nrender: {{denoise: false}}\n")
    measure([*GROUNDTRACE, "generate", work / "noisy.yaml", "--out", work / "noisy"])
    tracing_s = sum(load(file)["timings"]["render_s"] for file in work.glob("noisy/dump/frames/*/frame.json"))
    measure([*plain, _REFERENCE_SAMPLES])
    for name, folder in (("groundtrace", "ours/bop"), ("plain script", "plain")):
        firsts = [
            (work / folder / f"train_pbr/{k:06d}/rgb/000000.png", work / f"reference_{k}.png")
            for k in range(_SCENES)
        ]
        rate, psnr_db = (
            60 * _SCENES * _FRAMES / seconds[folder],
            np.mean([_psnr_db(*pair) for pair in firsts]),
        )
        times = " and ".join(f"{time:.0f}" for time in runs[folder])
        print(f"  {name:<13}{rate:5.2f} labelled images a minute ({times} s), PSNR {psnr_db:.2f} dB")
    megabytes = {
        part: sum(f.stat().st_size for f in (work / "ours" / part).rglob("*.*")) / 1e6 / (_SCENES * _FRAMES)
        for part in ("dump", "bop")
    }
    print(f"  groundtrace is {seconds['plain'] / seconds['ours/bop']:.2f} times as fast")
    print(
        f"  path tracing alone takes {tracing_s:.0f} s,"
        f" and so allows {seconds['plain'] / tracing_s:.2f} times"
    )
    print("  an image takes {dump:.2f} MB in the dump and {bop:.2f} MB in BOP".format(**megabytes))


def soak(work):
    print("\n200 small scenes in one run", flush=True)
    recipe, folder = (
        _recipe(work, ("can", "gear", "bracket"), 2, "render: {samples: 1}\n"),
        work / "run/dump/frames",
    )
    command = [
        *GROUNDTRACE,
        "generate",
        recipe,
        "--out",
        work / "run",
        "--scenes",
        200,
        "--frames",
        1,
        "--resolution",
        "96x72",
    ]
    measured = measure(command, lambda: len(os.listdir(folder)) if folder.exists() else 0, watch_memory=True)  # noqa: PTH208
    second, last = (
        max(mb for mb, done in measured.samples if start <= done < start + 20) for start in (20, 180)
    )
    print(
        f"  peak memory of all processes: {second:.0f} MB in the second tenth,"
        f" {last:.0f} MB in the last ({last / second - 1:+.1%})"
    )
    print(f"  {len(measured.survivors)} processes left behind, after {measured.seconds:.0f} s")
    measure([*GROUNDTRACE, "check", work / "run", "--deep"])
    print("  the run passes check --deep")
