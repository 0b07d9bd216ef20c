"""Every job that changes a dataset in place, on a dataset that gives it something to do."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from groundtrace.core.camera import Camera
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import pose
from groundtrace.datasets.bop.append import AppendSettings, UnsavedDepth, append_frames
from groundtrace.datasets.bop.layout import find_dataset
from groundtrace.datasets.image import Image
from groundtrace.jobs.journal import edit_in_place
from groundtrace.jobs.pool import IN_THIS_PROCESS
from groundtrace.labelling.options import LabelOptions
from groundtrace.tools.edit_poses import PoseEdit, add_model, edit_scene
from groundtrace.tools.options import PoseOptions

from .captures import capture_scene
from .commands import run
from .datasets import HEIGHT, WIDTH, K, at, editing, write_scene
from .depth import edit_poses

TURNED = [[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 1]]


class Job(NamedTuple):
    prepare: Callable
    """Builds the dataset in the folder that it is given."""
    words: list
    """The command line, or `module:function` and its arguments. {} is the dataset."""
    modes: tuple = ("kill",)
    is_undoable: bool = True


def lacking_a_row(root, scenes=1):
    """The first pose is outside and has no row, so both annotate and repair have much to move."""
    for number in range(scenes):
        poses = [at(900, 0, 500), at(0, 0, 500, 2), at(-100, 0, 500)]
        scene = write_scene(root, [poses], f"train_pbr/{number:06d}")
        with editing(scene / "scene_gt_info.json") as info:
            del info["0"][0]
    return root


def transposed(root):
    for number in range(2):
        scene = write_scene(root, [[at(-100, 0, 500, 1, TURNED)]], f"train_pbr/{number:06d}")
        edit_poses(scene, lambda R, t: (R.T, t))


def transposed_without_models(root):
    """Nothing in the images tells whether a scene has been corrected already."""
    transposed(root)
    shutil.rmtree(root / "models")


def one_box(root):
    write_scene(root, [[at(-100, 0, 500)]])


def one_view_placed(root):
    made = capture_scene(root.with_name("captured"), ["mug"], views=2, width=200, sensor=None)
    rough = made.estimates(
        made.folder / "rough.csv", {(0, 1): pose(np.eye(3), (0.003, 0, 0)) @ made.truth(0, 1)}
    )
    run(
        "import",
        *made.arguments,
        "--camera-poses",
        made.folder / "poses.json",
        "--poses",
        rough,
        "--out",
        root,
    )


def replace_an_object(root):
    before, after = (pose(np.eye(3), (x, 0, 0.5)) for x in (-0.1, -0.09))
    (stream,) = find_dataset(Path(root)).streams
    with edit_scene(stream, "save-poses", "one edit", PoseOptions()) as scene:
        if scene:
            scene.apply(0, [PoseEdit(0, 1, before, None), PoseEdit(-1, 2, None, after)])


def add_a_model(root):
    add_model(Path(root), Mesh.box(np.zeros(3), np.full(3, 0.1)), "cube", PoseOptions())


def append_a_frame(root):
    """What write_bop does once Blender has been read."""
    color, depth_m = np.zeros((HEIGHT, WIDTH, 3), dtype=np.uint8), np.ones((HEIGHT, WIDTH))
    frame = Image(
        camera=Camera.from_matrix(K, WIDTH, HEIGHT),
        instances=(),
        unsaved_rgb=color,
        depth=UnsavedDepth(depth_m, 1.0),
    )
    settings = AppendSettings(1000, None, LabelOptions(), "mm", [1])
    with (
        edit_in_place(Path(root), "write_bop", {}, undoable=False) as editor,
        editor.change("frames") as change,
    ):
        append_frames(Path(root), [frame], settings, change, IN_THIS_PROCESS)


TRANSPOSE = ["repair", "{}", "--convention", "transposed", "--in-place"]

IN_PLACE_JOBS = {
    "tools/annotate.py": [Job(lacking_a_row, ["annotate", "{}", "--in-place"], ("kill", "disk-full"))],
    "tools/repair/run.py": [
        Job(lacking_a_row, ["repair", "{}", "--in-place"], ("kill", "interrupt")),
        Job(transposed, TRANSPOSE),
        Job(transposed_without_models, TRANSPOSE),
    ],
    "tools/refine.py": [Job(one_view_placed, ["refine", "{}", "--in-place"])],
    "tools/propagate.py": [Job(one_view_placed, ["propagate", "{}", "--from", "0/0", "--in-place"])],
    "tools/edit_poses.py": [
        Job(one_box, ["support.in_place_jobs:replace_an_object", "{}"]),
        Job(one_box, ["support.in_place_jobs:add_a_model", "{}"]),
    ],
    "frontends/bproc/bop_writer.py": [
        Job(one_box, ["support.in_place_jobs:append_a_frame", "{}"], is_undoable=False)
    ],
}
"""By the module that opens the journal. A test fails for any such module that is not listed."""
