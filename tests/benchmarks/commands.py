"""Every command and API call, on a run of 120 default images and on one ten times as large.

A command is its API call with the program's start-up, which is timed apart and taken off. To time another,
add a row to `ROWS`. These variables are read:

    GROUNDTRACE_RUN, GROUNDTRACE_LARGE_RUN    existing runs; one that is not given is rendered
    GROUNDTRACE_RELEASED                      the last release's program, to compare with on the small run
    GROUNDTRACE_ROWS                          a regular expression that chooses rows by their label
"""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from groundtrace import open_dataset
from support.commands import GROUNDTRACE
from support.raycast import load

from .measuring import measure

_DEFAULT_IMAGES = 120
_IMAGE_FORMATS = ("coco", "yolo", "yolo-seg", "yolo-obb", "yolo-pose")
_OTHER_FORMATS = ("bop", "bop-challenge", "bop-webdataset", "pack")
_READ_ALL = """
for image in groundtrace.open_dataset(sys.argv[1]):
    image.rgb, image.depth_m, [instance.mask_visib for instance in image.instances]
"""


class Row(NamedTuple):
    label: str
    words: str
    """With {run}, {bop}, {models}, {images}, {results} and {out}, which is a path that does not exist yet."""
    against_release: bool = False
    python: str = ""
    """For a call that is no command: the code, which gets `words` as its arguments."""
    before: str = ""
    """A command that is run first, and is not timed."""
    grows: bool = True
    """Whether its time depends on the run's size."""


ROWS = [
    Row("check RUN", "check {run}", against_release=True),
    Row("check RUN --deep", "check {run} --deep", against_release=True),
    Row("report", "report {run} --out {out}.html", against_release=True),
    *(
        Row(f"export {name}", f"export {{run}} --format {name} --out {{out}}", True)
        for name in _IMAGE_FORMATS
    ),
    *(Row(f"export {name}", f"export {{run}} --format {name} --out {{out}}") for name in _OTHER_FORMATS),
    Row("export coco, of BOP", "export {bop} --format coco --out {out}"),
    Row("check BOP", "check {bop}"),
    Row("annotate", "annotate {bop} --out {out}"),
    Row("repair --dry-run", "repair {bop} --dry-run"),
    Row("compare", "compare {bop} {bop}"),
    Row("trace", "trace {run} --image 0/0 --index 0"),
    Row("score", "score {results} {bop}"),
    Row(
        "import", "import {bop}/train_pbr --camera {bop}/camera.json --models {models} --units mm --out {out}"
    ),
    Row("refine", "refine {bop} --out {out}"),
    Row("propagate", "propagate {bop} --from 0/0 --out {out}"),
    Row("undo", "undo {out}", before="annotate {out} --in-place --profile bop_toolkit --trust-poses"),
    Row("open_dataset", "{run}", python="groundtrace.open_dataset(sys.argv[1])[-1]"),
    Row("  and read it all", "{run}", python=_READ_ALL),
    Row("assert_aligned", "{bop}", python="groundtrace.assert_aligned(sys.argv[1])"),
    Row(
        "generate, raster",
        "generate --engine raster --models {models} --images {images} --seed 0 --out {out}",
    ),
    Row("init", "init --models {models} --out {out}.yaml", grows=False),
    Row("preview", "preview --models {models} --seed 0 --out {out}.png", grows=False),
    Row("models", "models {models}", grows=False),
    Row("doctor", "doctor", grows=False),
]


def _small_run(work):
    """The last release renders it if it can, as that must be able to read it."""
    if given := os.environ.get("GROUNDTRACE_RUN"):
        return Path(given)
    released = os.environ.get("GROUNDTRACE_RELEASED")
    lmo = os.environ.get("GROUNDTRACE_LMO")
    flags = ["--scenes", _DEFAULT_IMAGES // 4, "--frames", 4, "--seed", 0]
    flags += ["--models", Path(lmo, "models")] if lmo else []
    measure(
        [*([released] if released else GROUNDTRACE), "generate", "clutter", *flags, "--out", work / "small"]
    )
    return work / "small"


def _large_run(work, small):
    if given := os.environ.get("GROUNDTRACE_LARGE_RUN"):
        return Path(given)
    dataset = open_dataset(small)
    flags = ["--models", small / "bop/models", "--images", 10 * len(dataset), "--seed", 0]
    flags += ["--resolution", "{}x{}".format(*dataset[0].size)]
    measure([*GROUNDTRACE, "generate", "clutter", "--engine", "raster", *flags, "--out", work / "large"])
    return work / "large"


def _fields(run, work):
    """What a row's words may name. The results are the true poses."""
    images = len(open_dataset(run))
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for file in run.glob("bop/train_pbr/*/scene_gt.json"):
        for image_id, rows in load(file).items():
            for row in rows:
                R, t = (" ".join(map(str, row[key])) for key in ("cam_R_m2c", "cam_t_m2c"))
                lines.append(f"{int(file.parent.name)},{image_id},{row['obj_id']},1,{R},{t},1")
    results = work / f"results{images}.csv"
    results.write_text("\n".join(lines) + "\n")
    bop = run / "bop"
    return {"run": run, "bop": bop, "models": bop / "models", "images": images, "results": results}


def _seconds(row, fields, work, program=GROUNDTRACE):
    folder = work / "output"
    folder.mkdir()

    def words(text):
        return [word.format(**fields, out=folder / "out") for word in text.split()]

    if row.before:
        shutil.copytree(fields["bop"], folder / "out")
        measure([*program, *words(row.before)])
    if row.python:
        program = [sys.executable, "-c", f"import sys, groundtrace\n{row.python}"]
    # The last release may raise a false alarm, which takes it no less time.
    statuses = (0,) if row.python or program is GROUNDTRACE else (0, 1)
    seconds = measure([*program, *words(row.words)], statuses=statuses).seconds
    shutil.rmtree(folder)
    return seconds


def _start_up_seconds(row):
    if row.python:
        return measure([sys.executable, "-c", "from groundtrace import open_dataset"]).seconds
    return measure([*GROUNDTRACE, row.words.split()[0], "--help"]).seconds


def commands(work, with_large=True):
    runs = [_small_run(work)]
    if with_large:
        runs.append(_large_run(work, runs[0]))
    sizes = [_fields(run, work) for run in runs]
    released = os.environ.get("GROUNDTRACE_RELEASED")

    print("\nSeconds, without the start-up. The ratio to the release is of whole processes on the small run.")
    titles = ["start-up", *(f"{fields['images']:,} images" for fields in sizes)]
    titles += ["release", "ratio"] if released else []
    print(" " * 24 + "".join(f"{title:>14}" for title in titles))
    for row in ROWS:
        if not re.search(os.environ.get("GROUNDTRACE_ROWS", ""), row.label):
            continue
        start_up = min(_start_up_seconds(row) for _ in range(2))
        whole = [_seconds(row, fields, work) for fields in (sizes if row.grows else sizes[:1])]
        cells = [f"{start_up:.2f}", *(f"{max(seconds - start_up, 0):.2f}" for seconds in whole)]
        if released and row.against_release:
            theirs = _seconds(row, sizes[0], work, [released])
            cells += [f"{theirs:.2f}", f"{theirs / whole[0]:.1f}"]
        print(f"{row.label:24}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def commands_small(work):
    commands(work, with_large=False)
