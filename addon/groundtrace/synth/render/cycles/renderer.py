"""One Cycles render gives a frame's colours, its depth and its identity buffer, also behind a lens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import blenderproc as bproc
import bpy
import numpy as np

from ....core.camera import Camera
from ....core.errors import GroundtraceError
from ....core.lens_remap import label_pinhole
from ....core.poses import OPENGL_FROM_OPENCV, Floats, Ints
from ....core.render_passes import SKY_FROM_M
from ....io.images import encode_png, read_rgb
from ....sensors.camera_response import Response
from ....sensors.lens import passes_through_lens, picture_through_lens
from ...blender.meshes import Setting, set_pose
from ...blender.overrides import pinned
from ...capture.render_passes import CUT_OUT_BELOW_ALPHA, has_gaps_in_passes, pass_renderer
from ...recipe.schema import Render, ResponseRanges
from ..camera_response import sample_response
from .exr import read_bgr

_CLIP_M = (1e-5, 1e6)
_CENTRE_ONLY_PX = 0.01
_ADAPTIVE_FROM_SAMPLES = 16  # with fewer no pixel stops early, and looking for one still costs time
# The prefilter and the quality. On shiny metal the guiding albedo and normals are noisy, and the prefilter
# NONE copies that noise into the picture. FAST allows for it; ACCURATE removes it, in two more passes.
_DENOISERS = {"fast": ("FAST", "FAST"), "high": ("FAST", "HIGH"), "accurate": ("ACCURATE", "HIGH")}


@dataclass(frozen=True)
class Buffers:
    rgb_png: bytes
    response: Response | None
    """What was drawn for the picture, if the recipe has a camera response."""
    identity: Ints
    """Each object's pass index."""
    depth_m: Floats


def configure(settings: Render, threads: int, folder: Path) -> None:
    bproc.renderer.set_max_amount_of_samples(settings.samples)
    bproc.renderer.set_cpu_threads(threads)
    bounces = settings.bounces
    bproc.renderer.set_light_bounces(
        diffuse_bounces=bounces,
        glossy_bounces=bounces,
        transmission_bounces=2 * bounces,
        max_bounces=bounces,
        transparent_max_bounces=16,
    )
    bproc.renderer.set_denoiser(None)  # BlenderProc's runs in the compositor, and has no cheaper settings
    scene = bpy.context.scene
    scene.cycles.use_denoising = bpy.context.view_layer.cycles.use_denoising = settings.denoise
    scene.cycles.denoiser, scene.cycles.denoising_use_gpu = "OPENIMAGEDENOISE", scene.cycles.device == "GPU"
    scene.cycles.denoising_prefilter, scene.cycles.denoising_quality = _DENOISERS[settings.denoiser]
    bpy.context.view_layer.use_pass_normal = bpy.context.view_layer.use_pass_diffuse_color = False
    scene.cycles.use_adaptive_sampling = settings.samples >= _ADAPTIVE_FROM_SAMPLES
    scene.cycles.debug_use_spatial_splits = False
    if settings.samples == 1:  # one ray at a random place would only fray the edges
        scene.cycles.filter_width = _CENTRE_ONLY_PX
    scene.cycles.sampling_pattern = "TABULATED_SOBOL"  # a table, where the default computes each number
    for name in dir(scene.render):  # a PNG would carry the date, the host's name and the path
        if name.startswith("use_stamp"):
            setattr(scene.render, name, False)
    for setting in pass_settings(scene, bpy.context.view_layer):
        setattr(*setting)
    add_pass_output(scene, folder)


def pass_settings(scene: Any, view_layer: Any) -> list[Setting]:
    """Switches on depth and object index, which Cycles takes at the pixel's centre."""
    return [
        (view_layer, "use_pass_z", True),
        (view_layer, "use_pass_object_index", True),
        (view_layer, "pass_alpha_threshold", CUT_OUT_BELOW_ALPHA),
        (scene, "use_nodes", True),
        (scene.render, "use_compositing", True),
    ]


def add_pass_output(scene: Any, folder: Path) -> list[Any]:
    """Makes each render write those two passes into `folder`. Returns the new compositor nodes."""
    nodes, links = scene.node_tree.nodes, scene.node_tree.links
    layers = next(node for node in nodes if node.type == "R_LAYERS")
    both, output = nodes.new("CompositorNodeCombineColor"), nodes.new("CompositorNodeOutputFile")
    links.new(layers.outputs["Depth"], both.inputs[0])
    links.new(layers.outputs["IndexOB"], both.inputs[1])
    links.new(both.outputs[0], output.inputs[0])
    output.base_path, output.file_slots[0].path = str(folder), "passes_"
    output.format.file_format, output.format.color_mode = "OPEN_EXR", "RGB"
    output.format.color_depth, output.format.exr_codec = "32", "NONE"
    return [both, output]


def take_passes(folder: Path) -> tuple[Ints, Floats]:
    """Reads and removes what `add_pass_output` wrote: object indices, and depth with `inf` for the sky.

    Where fog or a holdout would have left gaps in them, they are rendered again without it.
    """
    path = next(folder.glob("passes_*.exr"), None)
    passes = read_bgr(path) if path else None
    if path is None or passes is None:
        raise GroundtraceError(
            folder, "Blender wrote no depth pass", "Check that this folder's disk is not full"
        )
    path.unlink()
    if has_gaps_in_passes():
        with pass_renderer() as renderer:
            sharp = renderer.render()
        return sharp.index, sharp.depth_m
    _, index, depth_m = np.moveaxis(passes, -1, 0)[:3]
    return np.rint(index).astype(np.int32), np.where(depth_m < SKY_FROM_M, depth_m, np.float32(np.inf))


def aim(camera: Camera, world_from_camera: Floats) -> None:
    bproc.camera.set_intrinsics_from_K_matrix(camera.K, camera.width, camera.height, *_CLIP_M)
    set_pose(bpy.context.scene.camera, world_from_camera @ OPENGL_FROM_OPENCV)


def render(folder: Path, seed: int, ranges: ResponseRanges | None = None) -> Buffers:
    """Renders the scene. With `ranges` a drawn camera response makes the picture, and else Blender does."""
    scene = bpy.context.scene
    scene.cycles.seed = seed
    if ranges is None:
        scene.render.filepath = str(folder / "rgb.png")
        bpy.ops.render.render(write_still=True)
        return Buffers((folder / "rgb.png").read_bytes(), None, *take_passes(folder))
    picture, response = sample_response(render_light(folder), ranges, np.random.default_rng(seed))
    return Buffers(encode_png(picture), response, *take_passes(folder))


def render_light(folder: Path) -> Floats:
    """Renders the scene, and returns its (H, W, 3) linear light."""
    path = folder / "light.exr"
    path.unlink(missing_ok=True)
    settings = bpy.context.scene.render
    settings.filepath = str(path)
    settings.image_settings.file_format = "OPEN_EXR"
    settings.image_settings.color_depth = "32"
    settings.image_settings.exr_codec = "NONE"
    try:
        bpy.ops.render.render(write_still=True)
    finally:
        settings.image_settings.file_format = "PNG"
        settings.image_settings.color_depth = "8"
    light = read_bgr(path)
    if light is None:
        raise GroundtraceError(folder, "Blender wrote no image", "Check that this folder's disk is not full")
    return light[..., 2::-1]


def forget_scene() -> None:
    """Drops what Cycles keeps between frames, so that a scene renders the same whichever came before it."""
    bpy.context.scene.render.use_persistent_data = False
    bpy.context.scene.render.use_persistent_data = True


def render_through_lens(
    camera: Camera, world_from_camera: Floats, folder: Path, seed: int, ranges: ResponseRanges | None
) -> Buffers:
    """As `renderer.render`, once Blender's camera is the `picture_pinhole`.

    The camera's response comes after the lens, so its noise is not resampled.
    """
    if ranges is None:
        render(folder, seed)
        colors = picture_through_lens(read_rgb(folder / "rgb.png").astype(np.float32), camera)
        picture = np.rint(colors).astype(np.uint8)
        response = None
    else:
        bpy.context.scene.cycles.seed = seed
        light = picture_through_lens(render_light(folder), camera)
        picture, response = sample_response(light, ranges, np.random.default_rng(seed))
    aim(label_pinhole(camera), world_from_camera)
    identity, depth_m = passes_through_lens(*_render_passes(folder), camera)
    return Buffers(encode_png(picture), response, identity, depth_m)


def _render_passes(folder: Path) -> tuple[Ints, Floats]:
    """Depth and identity need one ray a pixel, so a finer image of them costs little."""
    cycles = bpy.context.scene.cycles
    with pinned([(cycles, "samples", 1), (cycles, "max_bounces", 0), (cycles, "use_denoising", False)]):
        bpy.ops.render.render()
    return take_passes(folder)
