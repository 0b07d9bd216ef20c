"""Renders the copied scene as it stands, and adds it to a run's dump."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ....core.mesh import Mesh
from ....core.messages import count
from ....core.poses import Floats
from ....datasets.dump.reader import Dump
from ....io.images import read_rgb, require_supported_size
from ....jobs.pool import open_pool
from ....jobs.progress import Progress, ProgressCounter
from ....synth.capture.depsgraph.frames import CapturedFrame, image_size, read_scene
from ....synth.capture.dump_scene import add_scene, open_capture
from ....synth.capture.mesh_cache import MeshCache
from ....synth.capture.targets import Target, require_labellable, warn
from ....synth.capture.verify import Verifier
from ....version import __version__
from ..capture_plan import cameras_of, frames_of
from .marked_scene import MarkedScene

# Depth and identity are rendered for this many frames in a row, which are held in memory.
_FRAMES_AT_ONCE = 8


def capture(
    marked: MarkedScene, scratch: Path, progress: Progress, run: str, cameras: str, samples: int
) -> int:
    """Returns the number of images. All are rendered before the run is touched, so Cancel leaves nothing."""
    scene = bpy.context.scene
    dump = Dump(Path(run, "dump"))
    earlier = open_capture(dump)
    targets = marked.targets({known.name: known.id for known in earlier.classes} if earlier else {})
    require_supported_size(*image_size(scene.render), "the camera")
    _set_up_picture(scene, samples)
    _run_simulation(scene)
    if cameras == "ALL":
        scene.timeline_markers.clear()  # or they would switch the camera

    chosen = cameras_of(scene, cameras)
    numbers = frames_of(scene, cameras)
    counter = ProgressCounter(progress, "Rendering", len(chosen) * len(numbers))
    frames: list[CapturedFrame] = []
    digests: set[bytes] = set()
    is_any_seen = False
    with open_pool(1, 1, isolated=True) as pool:
        meshes = MeshCache(scratch)
        for camera in chosen:
            scene.camera = camera
            of_camera = read_scene([target.assembly for target in targets], numbers, with_scenery=True)
            require_labellable(targets, of_camera)
            for start in range(0, len(numbers), _FRAMES_AT_ONCE):
                some = of_camera[start : start + _FRAMES_AT_ONCE]
                for frame in Verifier(targets, some, meshes, pool).against_own_render():
                    picture = scratch / f"{len(frames)}.png"
                    _render_picture(scene, frame.number, picture)
                    counter.step()
                    digest = hashlib.sha256(read_rgb(picture).tobytes() + frame.depth_m.tobytes()).digest()
                    if digest in digests:  # as in the frames after an animation's last key
                        continue
                    digests.add(digest)
                    picture.with_suffix(".pickle").write_bytes(pickle.dumps((frame.masks, frame.depth_m)))
                    frames.append(replace(frame, masks=(), depth_m=np.empty((0, 0))))
                    is_any_seen |= _shows_a_target(frame, targets)
    if repeated := counter.done - len(frames):
        warn(f"Left out {count(repeated, 'image')} in which nothing had changed.")
    if not is_any_seen:
        warn("No target is visible in any of these images.")

    rendered = _rendered(frames, scratch, _metres_per_unit(scene), progress)
    add_scene(dump, targets, rendered, {"groundtrace": __version__, "blender": bpy.app.version_string})
    return len(frames)


def _shows_a_target(frame: CapturedFrame, targets: Sequence[Target]) -> bool:
    pairs = zip(frame.masks, targets, strict=True)
    return any(masks.visible.count and target.category is not None for masks, target in pairs)


def _set_up_picture(scene: Any, samples: int) -> None:
    """The labels are Cycles' own, so the picture is too, with nothing after it that could move a pixel."""
    import _cycles  # type: ignore[import-not-found, unused-ignore]

    render = scene.render
    if render.engine != "CYCLES":
        warn("It was rendered with Cycles, which the labels come from.")
    tree = scene.compositing_node_group if bpy.app.version >= (5, 0) else scene.use_nodes and scene.node_tree
    if render.use_compositing and tree:
        warn("The compositor was left out, as it could move pixels away from their labels.")
    render.engine = "CYCLES"
    render.use_persistent_data = True
    for name in ("use_compositing", "use_sequencer", "use_stamp", "use_border", "film_transparent"):
        setattr(render, name, False)
    for layer in scene.view_layers:
        layer.use = layer == bpy.context.view_layer
    if samples:
        scene.cycles.samples = samples
        scene.cycles.use_layer_samples = "IGNORE"
    if not _cycles.with_openimagedenoise:  # as in Debian's build, where asking for it fails the render
        scene.cycles.use_denoising = False
    if bpy.app.version >= (5, 0):
        render.image_settings.media_type = "IMAGE"
    render.image_settings.file_format = "PNG"
    render.image_settings.color_mode = "RGB"
    render.image_settings.color_depth = "8"


def _run_simulation(scene: Any) -> None:
    """A render only reads the rigid bodies' cache, and a saved file has lost one that was not baked."""
    if scene.rigidbody_world and not scene.rigidbody_world.point_cache.is_baked:
        for frame in range(scene.rigidbody_world.point_cache.frame_start, scene.frame_end + 1):
            scene.frame_set(frame)


def _render_picture(scene: Any, frame: int, file: Path) -> None:
    scene.frame_set(frame)
    bpy.ops.render.render(layer=bpy.context.view_layer.name)
    bpy.data.images["Render Result"].save_render(str(file), scene=scene)


def _metres_per_unit(scene: Any) -> float:
    # Blender holds it in single precision.
    return 1.0 if scene.unit_settings.system == "NONE" else float(f"{scene.unit_settings.scale_length:.6g}")


def _rendered(
    frames: Sequence[CapturedFrame], scratch: Path, metres: float, progress: Progress
) -> Iterator[tuple[CapturedFrame, bytes]]:
    """The frames that wait in `scratch`, with the scene's unit of length turned into metres."""

    @cache
    def mesh_m(mesh: Mesh | None) -> Any:
        return mesh and mesh.scaled(metres)

    def pose_m(matrix: Floats) -> Floats:
        scaled = matrix.copy()
        scaled[:3, 3] *= metres
        return scaled

    counter = ProgressCounter(progress, "Tracing the ground", len(frames))
    for place, frame in enumerate(frames):
        masks, depth_m = pickle.loads((scratch / f"{place}.pickle").read_bytes())
        targets = [
            replace(posed, mesh_m=mesh_m(posed.mesh_m), world_from_model=pose_m(posed.world_from_model))
            for posed in frame.targets
        ]
        scenery = [
            replace(part, mesh=mesh_m(part.mesh), world_from_part=pose_m(part.world_from_part))
            for part in frame.scenery
        ]
        camera_m = pose_m(frame.world_from_camera)
        yield (
            replace(
                frame,
                targets=targets,
                scenery=scenery,
                world_from_camera=camera_m,
                masks=masks,
                depth_m=depth_m * metres,
            ),
            (scratch / f"{place}.png").read_bytes(),
        )
        counter.step()
