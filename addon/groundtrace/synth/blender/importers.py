"""Blender's own importers: for scenery, for clips, and for the models that only Blender can read."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import bpy

from ...core.errors import InputError
from ...core.poses import pose
from ...io.mesh.linked_files import find_linked, require_linked
from .mesh_conversion import render_time_shape

# Blender's importer turns glTF's y-up into z-up. Poses refer to the file's own axes, so that is undone.
GLTF_FROM_BLENDER = pose([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


def import_objects(path: Path) -> list[Any]:
    """Imports a model, and returns the new objects by name. Only glTF keeps its animation."""
    objects_before = set(bpy.context.scene.objects)
    images_before = set(bpy.data.images)
    try:
        _run_importer(path)
    except RuntimeError as error:
        last_words = str(error).strip().partition("\nLocation:")[0].strip().rpartition("\n")[2]
        raise InputError(path, f"Blender cannot import it ({last_words})", "Export it again") from None
    # A glTF file's other scenes arrive in collections that are excluded from the view layer.
    bpy.context.view_layer.update()
    objects = sorted(set(bpy.context.view_layer.objects) - objects_before, key=lambda obj: obj.name)
    _find_textures(set(bpy.data.images) - images_before, path)
    return objects


def _run_importer(path: Path) -> None:
    kind = path.suffix.lower()
    if kind in (".glb", ".gltf"):
        if bpy.app.version < (4, 3):  # the wheels of 4.5 and 5.2 have the library
            _supply_draco_decoder(path)
        bpy.ops.import_scene.gltf(filepath=str(path), bone_heuristic="TEMPERANCE")
    elif kind == ".fbx":
        bpy.ops.import_scene.fbx(filepath=str(path), use_anim=False)
    elif kind == ".dae":
        if "FINISHED" not in bpy.ops.wm.collada_import(filepath=str(path)):
            raise RuntimeError("its Collada parser finds errors")
    elif kind == ".blend":
        bpy.data.scenes.remove(append_active_scene(path))
    else:
        bpy.ops.wm.usd_import(
            filepath=str(path), set_frame_range=False, import_proxy=False, create_world_material=False
        )


def _find_textures(images: Iterable[Any], path: Path) -> None:
    """Points each image that a material uses at its file. Blender renders a missing one in magenta."""
    trees = [material.node_tree for material in bpy.data.materials if material.users and material.node_tree]
    trees += [group for group in bpy.data.node_groups if group.users]
    nodes = [node for tree in trees for node in tree.nodes if node.type == "TEX_IMAGE"]
    used = {node.image for node in nodes if any(output.is_linked for output in node.outputs)}
    for image in used.intersection(images):
        if image.source != "FILE" or image.packed_file:
            continue
        named = bpy.path.abspath(image.filepath, library=image.library)
        found = find_linked(named, path.parent) or require_linked(PureWindowsPath(named).name, path)
        if found != Path(named):
            image.filepath = str(found)


def append_active_scene(path: str | Path) -> Any:
    """Links all that the file's active scene renders into the open scene, in its rendered shape.

    Returns the file's scene, which the caller removes.
    """
    import blend_render_info  # Blender's own; it is on the path once bpy has been imported

    try:
        # The file's header names the scene that was showing when it was saved.
        showing = [name for _, _, name in blend_render_info.read_blend_rend_chunk(str(path))]
        with bpy.data.libraries.load(str(path)) as (stored, loaded):
            names = list(stored.scenes)
            candidates = [name for name in names if name in showing] or names
            loaded.scenes = candidates[:1]
        (source,) = loaded.scenes
    except (OSError, ValueError) as error:
        cause = f"Blender cannot read a scene from it ({error})"
        raise InputError(path, cause, "Render with the Blender that saved it, or a later one") from None
    if not showing and len(names) > 1:
        cause = f"it has the scenes {', '.join(names)}, and does not say which is active"
        raise InputError(path, cause, "Open it, switch to the one that you mean, and save it")
    layer = source.view_layers[0]
    for obj in dict.fromkeys(_rendered_objects(layer.layer_collection)):
        # The view layer stays behind, so what it says of the object is put on the object.
        if obj.holdout_get(view_layer=layer):
            obj.is_holdout = True
        elif obj.indirect_only_get(view_layer=layer):
            obj.visible_camera = False
        bpy.context.scene.collection.objects.link(obj)
        for setting in render_time_shape([obj]):
            setattr(*setting)
    return source


def _rendered_objects(layer: Any) -> Iterator[Any]:
    if not layer.exclude and not layer.collection.hide_render:
        yield from (obj for obj in layer.collection.objects if not obj.hide_render and obj.type != "CAMERA")
        for child in layer.children:
            yield from _rendered_objects(child)


def _supply_draco_decoder(path: Path) -> None:
    """Has Blender's glTF importer use DracoPy, unless it has its own library."""
    from io_scene_gltf2.blender.imp import gltf2_blender_mesh
    from io_scene_gltf2.io.com.gltf2_io_draco_compression_extension import dll_exists

    if not dll_exists(quiet=True):
        gltf2_blender_mesh.decode_primitive = partial(_decode_primitive, path)


def _decode_primitive(path: Path, gltf: Any, primitive: Any) -> None:
    """Gives each of the primitive's accessors a buffer of its own, which holds the decoded values."""
    from io_scene_gltf2.io.com.gltf2_io import BufferView
    from io_scene_gltf2.io.com.gltf2_io_constants import ComponentType
    from io_scene_gltf2.io.imp.gltf2_io_binary import BinaryData

    from ...io.mesh.gltf import DRACO, decode_draco  # needs Pillow, which a bare Blender lacks

    compressed = primitive.extensions[DRACO]
    content = bytes(BinaryData.get_buffer_view(gltf, compressed["bufferView"]))
    accessors = primitive.attributes | {"indices": primitive.indices}
    for name, values in decode_draco(content, compressed["attributes"], path).items():
        accessor = gltf.data.accessors[accessors[name]]
        content = values.astype(ComponentType.to_numpy_dtype(accessor.component_type)).tobytes()
        buffer = max([len(gltf.data.buffers), *gltf.buffers]) + 1
        gltf.buffers[buffer] = content
        accessor.count = len(values)
        accessor.buffer_view = len(gltf.data.buffer_views)
        gltf.data.buffer_views.append(BufferView.from_dict({"buffer": buffer, "byteLength": len(content)}))
