"""`write_dump`: gives people's own BlenderProc scripts a dump."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import blenderproc as bproc
import bpy

from ...core.errors import InputError
from ...datasets.dump.reader import Dump
from ...io.images import encode_png
from ...synth.capture.dump_scene import add_scene, open_capture
from ...synth.capture.mesh_cache import MeshCache
from ...synth.capture.verify import Verifier, warn_if_nothing_is_seen
from ...synth.recipe.schema import MAX_ACTORS
from ...version import __version__
from .script_scene import color_for, read_script_scene, require_targets
from .worker_pool import rasterizing_pool


def write_dump(
    output_dir: str | os.PathLike[str],
    target_objects: Sequence[Any] | None = None,
    colors: Sequence[Any] | None = None,
    *,
    seed: int | None = None,
) -> Path:
    """Adds the scene's frames to a dump, as one scene.

    Depth and identity come from a one-sample render of their own, against which each model is verified.

    Args:
        output_dir: The dump is its folder `dump`.
        target_objects: What gets labels. By default, each rendered object that has a `category_id`.
        colors: One image for each camera pose. Without them, it renders.
        seed: Recorded with the frames.

    Returns:
        The dump's folder.

    Raises:
        InputError: There is no target, a target's model does not fit the render, the camera is no pinhole,
            or the folder holds something else. Nothing was written.

    Example:
        >>> groundtrace.write_dump("run", [mug, drill], bproc.renderer.render()["colors"])
    """
    dump = Dump(Path(output_dir, "dump").absolute())
    is_new = open_capture(dump) is None  # a refusal comes before the rendering
    targets, frames = read_script_scene(target_objects, lambda obj: "category_id" in obj, with_scenery=True)
    require_targets(targets, target_objects, "no rendered object has a category_id", is_new)
    if len(targets) > MAX_ACTORS:
        cause = f"{len(targets)} are past the limit of {MAX_ACTORS}"
        raise InputError("target_objects", cause, "Split the scene")

    with tempfile.TemporaryDirectory() as scratch, rasterizing_pool(None, len(frames)) as pool:
        verifier = Verifier(targets, frames, MeshCache(Path(scratch)), pool)
        verified = verifier.against_own_render()
    warn_if_nothing_is_seen(verified)
    if colors is None:
        colors = bproc.renderer.render()["colors"]
    rgb_pngs = [encode_png(color_for(colors, frame)) for frame in frames]
    generator = {
        "groundtrace": __version__,
        "blender": bpy.app.version_string,
        "blenderproc": bproc.__version__,
    }
    add_scene(dump, targets, zip(verified, rgb_pngs, strict=True), generator, seed)
    return dump.root
