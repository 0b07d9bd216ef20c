"""Renders the copied scene as it stands, and adds it to a run's dump."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import bpy

from ....core.mesh import Mesh
from ....core.poses import Floats
from ....datasets.dump.reader import Dump
from ....io.images import require_supported_size
from ....jobs.pool import open_pool
from ....jobs.progress import Counter, Progress
from ....synth.capture.depsgraph.frames import EvaluatedFrame, image_size, read_scene
from ....synth.capture.dump_scene import add_scene, open_capture
from ....synth.capture.targets import Target, require_labellable, warn
from ....synth.capture.verify import VerifiedFrame, Verifier
from ....verification.mesh_cache import MeshCache
from ....version import __version__
from ..tasks import cameras_of, frames_of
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
    frames = frames_of(scene)
    counter = Counter(progress, "Rendering", len(chosen) * len(frames))
    readings: list[EvaluatedFrame] = []
    is_any_seen = False
    with open_pool(1, 1, isolated=True) as pool:
        shipper = MeshCache(scratch)
        for camera in chosen:
            scene.camera = camera
            of_camera = read_scene([target.assembly for target in targets], frames, with_scenery=True)
            require_labellable(targets, of_camera)
            for start in range(0, len(frames), _FRAMES_AT_ONCE):
                some = of_camera[start : start + _FRAMES_AT_ONCE]
                verified = Verifier(targets, some, shipper, pool).against_own_render()
                for reading, labels in zip(some, verified, strict=True):
                    _render_picture(scene, reading.number, scratch / f"{len(readings)}.png")
                    (scratch / f"{len(readings)}.pickle").write_bytes(pickle.dumps(labels))
                    readings.append(reading)
                    is_any_seen |= _shows_a_target(labels, targets)
                    counter.step()
    if not is_any_seen:
        warn("No target is visible in any of these images.")

    rendered = _rendered(readings, scratch, _metres_per_unit(scene), progress)
    add_scene(dump, targets, rendered, {"groundtrace": __version__, "blender": bpy.app.version_string})
    return len(readings)


def _shows_a_target(labels: VerifiedFrame, targets: Sequence[Target]) -> bool:
    pairs = zip(labels.masks, targets, strict=True)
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
    readings: Sequence[EvaluatedFrame], scratch: Path, metres: float, progress: Progress
) -> Iterator[tuple[EvaluatedFrame, VerifiedFrame, bytes]]:
    """The frames that wait in `scratch`, with the scene's unit of length turned into metres."""

    @cache
    def mesh_m(mesh: Mesh | None) -> Any:
        return mesh and mesh.scaled(metres)

    def pose_m(matrix: Floats) -> Floats:
        scaled = matrix.copy()
        scaled[:3, 3] *= metres
        return scaled

    counter = Counter(progress, "Tracing the ground", len(readings))
    for place, reading in enumerate(readings):
        labels = pickle.loads((scratch / f"{place}.pickle").read_bytes())
        targets = [
            replace(posed, mesh_m=mesh_m(posed.mesh_m), world_from_model=pose_m(posed.world_from_model))
            for posed in reading.targets
        ]
        scenery = [
            replace(part, mesh=mesh_m(part.mesh), world_from_part=pose_m(part.world_from_part))
            for part in reading.scenery
        ]
        camera_m = pose_m(reading.world_from_camera)
        yield (
            replace(reading, targets=targets, scenery=scenery, world_from_camera=camera_m),
            replace(labels, depth_m=labels.depth_m * metres),
            (scratch / f"{place}.png").read_bytes(),
        )
        counter.step()
