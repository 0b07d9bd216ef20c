"""Putting what a worker has built and rendered into the run's dump, whichever engine it has."""

from ...core.baking import baked
from ...core.errors import SetupError
from ...core.messages import flag
from ...datasets.dump.reader import open_dump
from ...datasets.dump.records import CAPTURE, Capture
from ...datasets.dump.writer import write_capture, write_frame, write_model
from ...io.blender_install import series_in, series_name
from ...io.files import exclusive, write_whole
from ...io.images import encode_png
from ...version import __version__
from ..render.postprocess import FinishedFrame
from ..scene.builder import SceneBuilder
from ..scene.scene import Scene
from .render_job import RenderJob


def declare_models(job: RenderJob, builder: SceneBuilder, generator: dict[str, str]) -> Capture:
    """Writes capture.json and the models, unless another worker has. Returns what the dump holds.

    Args:
        job: The run.
        builder: The worker's own.
        generator: The versions of what makes its scenes, such as `blender`, if one takes part.

    Raises:
        SetupError: Another series of Blender began the run.
    """
    root = job.run.dump.root
    with exclusive(job.run.work / "capture.lock", root, wait=True):
        if not (root / CAPTURE).exists():
            capture, meshes = builder.capture()
            for model in capture.models:
                write_model(root, model, baked(meshes[model.file]))
            capture.generator = {"groundtrace": __version__} | generator
            write_capture(root, capture)
        stored = open_dump(root).capture
    began = series_name(series_in(stored.generator.get("blender", "")))
    continues = series_name(series_in(generator.get("blender", "")))
    if began and continues and began != continues:
        raise SetupError(
            job.run.root,
            f"Blender {began} began this run, and Blender {continues} simulates and shades differently",
            f"Continue it with Blender {began} ("
            + flag("blender")
            + "), or start a new run with "
            + flag("out"),
        )
    return stored


def missing_frames(job: RenderJob, scene: int) -> list[int]:
    """Their indices in the scene."""
    frames = job.run.dump.root / "frames"
    return [index for index, name in enumerate(job.frame_ids(scene)) if not (frames / name).exists()]


def store_scene_files(job: RenderJob, scene: Scene) -> None:
    for name, content in scene.files.items():
        write_whole(job.run.dump.root / name, content)


def store_frame(job: RenderJob, finished: FinishedFrame) -> None:
    write_frame(
        job.run.dump.root,
        job.run.work / "frames",
        finished.frame,
        finished.manifest,
        encode_png(finished.picture),
        finished.identity,
        finished.depth_m,
    )
