"""Blender's render settings and camera, and the files that one render writes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ....core.camera import Camera
from ....core.errors import GroundtraceError
from ....core.poses import OPENGL_FROM_OPENCV, Floats
from ....core.render_passes import RenderPasses
from ...blender.mesh_conversion import add_object, set_pose, temporarily
from ...capture.render_passes import (
    PassRenderer,
    file_settings,
    pass_renderer,
    pass_settings,
    passes_as_picture,
    passes_from,
    read_pixels,
)
from .renderer import CyclesSettings

_CLIP_M = (1e-5, 1e6)
_CENTRE_ONLY_PX = 0.01
_ADAPTIVE_FROM_SAMPLES = 16  # with fewer no pixel stops early, and looking for one still costs time
_GLASS_BOUNCES = 16  # a ray through a hollow part crosses four surfaces, and is often reflected inside
# The prefilter and the quality. On shiny metal the guiding albedo and normals are noisy, and the prefilter
# NONE copies that noise into the picture. FAST allows for it; ACCURATE removes it, in two more passes.
_DENOISERS = {"fast": ("FAST", "FAST"), "high": ("FAST", "HIGH"), "accurate": ("ACCURATE", "HIGH")}


def configure(settings: CyclesSettings) -> None:
    """Sets an empty scene up. What a recipe does not decide is as BlenderProc has it."""
    scene = bpy.context.scene
    scene.camera = scene.camera or add_object("Camera", bpy.data.cameras.new("Camera"), np.eye(4))
    scene.view_settings.view_transform = "Filmic"
    render = scene.render
    render.engine = "CYCLES"
    render.use_persistent_data = True
    render.resolution_percentage = 100
    render.threads_mode = "FIXED" if settings.threads else "AUTO"
    render.threads = settings.threads or 1
    render.use_simplify = True
    render.simplify_subdivision_render = 3

    cycles = scene.cycles
    cycles.samples = settings.samples
    cycles.use_adaptive_sampling = settings.samples >= _ADAPTIVE_FROM_SAMPLES
    cycles.use_light_tree = False
    cycles.debug_use_spatial_splits = False
    cycles.transparent_max_bounces = 16
    cycles.volume_bounces = 0
    cycles.sampling_pattern = "TABULATED_SOBOL"  # a table, where the default computes each number
    if settings.samples == 1:  # one ray at a random place would only fray the edges
        cycles.filter_width = _CENTRE_ONLY_PX
    cycles.use_denoising = bpy.context.view_layer.cycles.use_denoising = settings.denoise
    cycles.denoiser = "OPENIMAGEDENOISE"
    cycles.denoising_prefilter, cycles.denoising_quality = _DENOISERS[settings.denoiser]
    bpy.context.view_layer.use_pass_normal = bpy.context.view_layer.use_pass_diffuse_color = False


def set_bounces(bounces: int, has_glass: bool) -> None:
    """A path that runs out of bounces inside glass is black, so glass gets more of its own."""
    for_glass = _GLASS_BOUNCES if has_glass else 0
    cycles = bpy.context.scene.cycles
    cycles.diffuse_bounces = bounces
    cycles.glossy_bounces = max(bounces, for_glass // 2)
    cycles.transmission_bounces = cycles.max_bounces = bounces + for_glass


def aim(camera: Camera, world_from_camera: Floats) -> None:
    """Gives Blender's camera this pinhole's intrinsics, and this pose."""
    scene = bpy.context.scene
    scene.render.resolution_x = camera.width
    scene.render.resolution_y = camera.height
    scene.render.pixel_aspect_x = max(1, camera.fy / camera.fx)
    scene.render.pixel_aspect_y = max(1, camera.fx / camera.fy)
    data = scene.camera.data
    data.sensor_fit = "HORIZONTAL"  # so the focal length and both shifts count in widths of the image
    data.lens = data.sensor_width * camera.fx / camera.width
    data.shift_x = ((camera.width - 1) / 2 - camera.cx) / camera.width
    data.shift_y = (camera.cy - (camera.height - 1) / 2) / camera.width * camera.fx / camera.fy
    data.clip_start, data.clip_end = _CLIP_M
    set_pose(scene.camera, world_from_camera @ OPENGL_FROM_OPENCV)


def forget_scene() -> None:
    """Drops what Cycles keeps between frames."""
    bpy.context.scene.render.use_persistent_data = False
    bpy.context.scene.render.use_persistent_data = True


class RenderOutput:
    """One render gives the picture, and the depth and object index, which are read as a capture's are.

    Attributes:
        compositor: The node tree that writes them.
    """

    def __init__(self, folder: Path, tone_map: bool) -> None:
        scene = bpy.context.scene
        layer = bpy.context.view_layer
        self._tone_map = tone_map
        self._pictures = folder / "pictures"
        self._file = folder / "passes.exr"
        self._passes = PassRenderer(layer, self._file, {})
        for setting in (*pass_settings(layer), *file_settings(scene, self._file)):
            setattr(*setting)
        self._kept_open = ExitStack()
        layers = self._kept_open.enter_context(passes_as_picture(scene, layer))
        self.compositor = layers.id_data
        self.compositor.links.new(layers.outputs["Image"], self._add_picture_file().inputs[0])

    @property
    def render_s(self) -> float:
        return self._passes.render_s

    def _add_picture_file(self) -> Any:
        node = self.compositor.nodes.new("CompositorNodeOutputFile")
        if bpy.app.version >= (5, 0):
            node.directory = str(self._pictures)
            node.format.media_type = "IMAGE"
            node.file_output_items.new("RGBA", "picture")
        else:
            node.base_path = str(self._pictures)
        node.format.file_format = "PNG" if self._tone_map else "OPEN_EXR"
        node.format.color_mode = "RGB"
        if self._tone_map:
            node.format.color_depth = "8"
            node.format.compression = 0
        else:
            node.format.color_depth = "32"
            node.format.exr_codec = "NONE"
        return node

    def render(self, has_gaps: bool) -> tuple[Floats, RenderPasses]:
        """The picture, as `Rendering.light` has it, and the passes, with NaN where nothing was rendered.

        Args:
            has_gaps: Whether fog or a holdout would leave gaps in the passes. They then get their own render.
        """
        scene = bpy.context.scene
        try:
            with temporarily(file_settings(scene, self._file)):  # a hook may have changed them
                values = self._passes.render_values()
            (picture_file,) = self._pictures.iterdir()
            light = read_pixels(picture_file)[..., :3]
        except (RuntimeError, ValueError, OSError) as error:
            cause = f"Blender wrote no image ({str(error).strip()})"
            raise GroundtraceError(self._file.parent, cause, "Check that this disk is not full") from None
        if has_gaps:
            with pass_renderer() as renderer:
                values = renderer.render_values()
            for unwanted in self._pictures.iterdir():
                unwanted.unlink()
        passes = passes_from(values, {})
        passes.depth_m[values[..., 0] <= 0] = np.nan
        return (255 * light if self._tone_map else light), passes
