"""A render of depth and object index alone: one ray through the centre of each pixel."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bpy
import numpy as np

from ...core.poses import Floats
from ...core.render_passes import SCENERY, SKY_FROM_M, RenderPasses
from ..blender.mesh_conversion import Setting
from ..blender.temporary_settings import compositor_links_kept, layer_collections, pictured_layer, pinned
from .depsgraph.materials import Effect, effects_of, without_volumes

if TYPE_CHECKING:  # it needs more than numpy, which is all that a run's Blender may have
    from .depsgraph.frames import CapturedFrame

CUT_OUT_BELOW_ALPHA = 0.002
"""The first surface counts however faint it is, unless it is clearer than an 8-bit texture's faintest."""
_MOST_CUT_OUTS_IN_A_ROW = 256


class PassRenderer:
    """Renders the passes of frames, inside `pass_renderer`."""

    def __init__(self, layer: Any, file: Path, shared: dict[int, tuple[int, ...]]) -> None:
        self._layer = layer
        self._file = file
        self._shared = shared
        self.render_s = 0.0
        """The time inside Blender's render call so far."""

    def render(self, frame: int | None = None) -> RenderPasses:
        """Renders this frame, or else the current one."""
        if frame is not None:
            bpy.context.scene.frame_set(frame)
        return passes_from(self.render_values(), self._shared)

    def render_values(self) -> Floats:
        """(H, W, 4), with Cycles' depth in red and its object index in green."""
        started = time.perf_counter()
        bpy.ops.render.render(write_still=True, layer=self._layer.name)
        self.render_s += time.perf_counter() - started
        return read_pixels(self._file)


def read_pixels(file: Path) -> Floats:
    """(H, W, 4) values of an image that Blender has rendered, as they are stored. The file is removed."""
    image = bpy.data.images.load(str(file))
    try:
        image.colorspace_settings.is_data = True
        width, height = image.size
        values = np.empty((height, width, image.channels), dtype=np.float32)
        image.pixels.foreach_get(values.ravel())
    finally:
        bpy.data.images.remove(image)
    file.unlink()
    return values[::-1]


def passes_from(values: Floats, shared: dict[int, tuple[int, ...]]) -> RenderPasses:
    depth_m = values[..., 0]
    depth_m = np.where((depth_m > 0) & (depth_m < SKY_FROM_M), depth_m, np.float32(np.inf))
    return RenderPasses(depth_m, np.rint(values[..., 1]).astype(np.int32), shared)


def has_gaps_in_passes() -> bool:
    """Whether anything that is loaded can leave a pixel of an ordinary render without depth and index."""
    materials = (*bpy.data.materials, *bpy.data.worlds)
    has_volume = any(Effect.VOLUME in effects_of(material) for material in materials)
    return has_volume or any(obj.is_holdout or obj.type == "VOLUME" for obj in bpy.data.objects)


@contextmanager
def pass_renderer(frames: Sequence["CapturedFrame"] | None = None) -> Iterator[PassRenderer]:
    """Sets the scene up for Cycles to render its surfaces without blur or haze, and restores it afterwards.

    With `frames`, the object index tells their targets apart. Without, objects keep their own index.
    """
    scene = bpy.context.scene
    layer = pictured_layer()
    indices, shared = _pass_indices(frames) if frames else ([], {})
    with ExitStack() as undo:
        undo.callback(scene.frame_set, scene.frame_current, subframe=scene.frame_subframe)
        file = Path(undo.enter_context(tempfile.TemporaryDirectory()), "passes.exr")
        undo.enter_context(compositor_links_kept(scene))
        undo.enter_context(
            pinned([*indices, *_one_sample_settings(scene, layer), *file_settings(scene, file)])
        )
        undo.enter_context(without_volumes())
        undo.enter_context(passes_as_picture(scene, layer))
        yield PassRenderer(layer, file, shared)


def _pass_indices(frames: Sequence["CapturedFrame"]) -> tuple[list[Setting], dict[int, tuple[int, ...]]]:
    """Instances have the index of the object that they copy, so one index may stand for several targets."""
    identities: dict[Any, set[int]] = {obj: set() for obj in bpy.data.objects}
    for frame in frames:
        for obj, found in frame.identities.items():
            identities.setdefault(obj, set()).update(found)
    count = len(frames[0].targets)
    index_of: dict[tuple[int, ...], int] = {}
    settings: list[Setting] = []
    for obj, found in identities.items():
        group = tuple(sorted(found)) or (SCENERY,)
        if len(group) == 1:
            settings.append((obj, "pass_index", group[0]))
        else:
            settings.append((obj, "pass_index", index_of.setdefault(group, count + 1 + len(index_of))))
    return settings, {index: group for group, index in index_of.items()}


def pass_settings(layer: Any) -> list[Setting]:
    """Switches on depth and object index, which Cycles takes at the pixel's centre."""
    return [
        (layer, "use_pass_z", True),
        (layer, "use_pass_object_index", True),
        (layer, "pass_alpha_threshold", CUT_OUT_BELOW_ALPHA),
    ]


def _one_sample_settings(scene: Any, layer: Any) -> list[Setting]:
    settings: list[Setting] = [
        (scene.render, "engine", "CYCLES"),
        (scene.render, "use_motion_blur", False),
        (scene.render, "use_freestyle", False),
        (scene.render, "use_persistent_data", True),
        (scene.cycles, "samples", 1),
        (scene.cycles, "sample_offset", 0),  # only the first sample goes through the pixel's centre
        (scene.cycles, "max_bounces", 0),
        (scene.cycles, "transparent_max_bounces", _MOST_CUT_OUTS_IN_A_ROW),
        (scene.cycles, "use_denoising", False),
        (scene.cycles, "use_layer_samples", "IGNORE"),
        (layer, "use", True),
        (layer, "use_volumes", False),
        *pass_settings(layer),
    ]
    settings += [(camera.dof, "use_dof", False) for camera in bpy.data.cameras]
    # A holdout hides what is behind it, but would leave no depth to show for that.
    settings += [(obj, "is_holdout", False) for obj in scene.objects]
    settings += [(entry, "holdout", False) for entry in layer_collections(layer.layer_collection)]
    return settings


def file_settings(scene: Any, file: Path) -> list[Setting]:
    render = scene.render
    settings: list[Setting] = [
        (render, "filepath", str(file)),
        (render, "use_stamp", False),
        (render, "use_sequencer", False),
        (render, "use_compositing", True),
        (render, "use_crop_to_border", False),
        (render, "compositor_device", "CPU"),  # on a GPU it may work in half precision
    ]
    if bpy.app.version >= (5, 0):
        settings.append((render.image_settings, "media_type", "IMAGE"))
    return [
        *settings,
        (render.image_settings, "file_format", "OPEN_EXR"),
        (render.image_settings, "color_mode", "RGB"),
        (render.image_settings, "color_depth", "32"),
        (render.image_settings, "exr_codec", "NONE"),
        (render.image_settings, "color_management", "FOLLOW_SCENE"),
    ]


@contextmanager
def passes_as_picture(scene: Any, layer: Any) -> Iterator[Any]:
    """Has the compositor put depth into red and the index into green, and write nothing else.

    Yields the node that the render comes from.
    """
    with ExitStack() as undo:
        if bpy.app.version >= (5, 0):
            tree = bpy.data.node_groups.new("groundtrace", "CompositorNodeTree")
            undo.callback(bpy.data.node_groups.remove, tree)
            tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
            undo.enter_context(pinned([(scene, "compositing_node_group", tree)]))
            output_type = "NodeGroupOutput"
        else:
            undo.enter_context(pinned([(scene, "use_nodes", True)]))
            tree = scene.node_tree
            undo.enter_context(pinned((node, "mute", True) for node in tree.nodes))
            undo.callback(setattr, tree.nodes, "active", tree.nodes.active)
            output_type = "CompositorNodeComposite"

        def add(node_type: str) -> Any:
            node = tree.nodes.new(node_type)
            undo.callback(tree.nodes.remove, node)
            return node

        layers = add("CompositorNodeRLayers")
        layers.scene = scene
        layers.layer = layer.name
        both = add("CompositorNodeCombineColor")
        output = add(output_type)
        tree.nodes.active = output
        tree.links.new(layers.outputs["Depth"], both.inputs[0])
        tree.links.new(layers.outputs.get("IndexOB") or layers.outputs["Object Index"], both.inputs[1])
        tree.links.new(both.outputs[0], output.inputs[0])
        yield layers
