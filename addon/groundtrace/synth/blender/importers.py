"""Blender's own importers, which keep materials and textures."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ...core.errors import InputError
from ...core.mesh import Mesh
from ...core.poses import Floats, pose, transform
from ...io.mesh.linked_files import find_linked
from .meshes import GEOMETRY_TYPES, add_object, from_blender, render_time_shape, world_matrix

# Blender's importer turns glTF's y-up into z-up. Poses refer to the file's own axes, so that is undone.
GLTF_FROM_BLENDER = pose([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
_GLTF = (".glb", ".gltf")


_EXTENSION = "KHR_draco_mesh_compression"


def model_from_blender(path: Path) -> Floats:
    """(4, 4) from the world that `import_objects` imports into, to the frame that poses refer to."""
    return GLTF_FROM_BLENDER if path.suffix.lower() in _GLTF else np.eye(4)


def import_objects(path: Path) -> list[Any]:
    """Imports a model, and returns the new objects by name. Only glTF keeps its bones and animation."""
    objects_before = set(bpy.context.scene.objects)
    images_before = set(bpy.data.images)
    try:
        _run_importer(path)
    except RuntimeError as error:
        last_words = str(error).strip().partition("\nLocation:")[0].strip().rpartition("\n")[2]
        raise InputError(path, f"Blender cannot import it ({last_words})", "Export it again") from None
    objects = sorted(set(bpy.context.scene.objects) - objects_before, key=lambda obj: obj.name)
    if path.suffix.lower() not in (".obj", *_GLTF):
        objects = _as_plain_meshes(objects)
    _find_textures(set(bpy.data.images) - images_before, objects, path)
    return objects


def _run_importer(path: Path) -> None:
    kind = path.suffix.lower()
    if kind == ".obj":
        from ...io.mesh.obj import write_clean_copy  # needs more than numpy; no bare Blender is given OBJ

        with tempfile.TemporaryDirectory(prefix="groundtrace-") as folder:
            copy = write_clean_copy(path, Path(folder))
            bpy.ops.wm.obj_import(filepath=str(copy), forward_axis="Y", up_axis="Z", validate_meshes=True)
    elif kind in _GLTF:
        supply_decoder()
        bpy.ops.import_scene.gltf(filepath=str(path), bone_heuristic="TEMPERANCE")
    elif kind == ".fbx":
        bpy.ops.import_scene.fbx(filepath=str(path), use_anim=False)
    elif kind == ".dae":
        bpy.ops.wm.collada_import(filepath=str(path))
    elif kind == ".blend":
        bpy.data.scenes.remove(append_active_scene(path))
    else:
        bpy.ops.wm.usd_import(
            filepath=str(path), set_frame_range=False, import_proxy=False, create_world_material=False
        )


def _as_plain_meshes(objects: list[Any]) -> list[Any]:
    """Replaces the objects by one mesh object for each surface that they render, instances included."""
    graph = bpy.context.evaluated_depsgraph_get()
    owners = set(objects)
    parts = []
    for instance in graph.object_instances:
        owner = (instance.parent or instance.object).original
        # Blender lists a curve twice: as itself, and as an instance of the mesh that it evaluates to.
        is_surface = instance.object.type == "MESH" and owner.type in (*GEOMETRY_TYPES, "EMPTY")
        if is_surface and owner in owners and not owner.hide_render and instance.show_self:
            data = bpy.data.meshes.new_from_object(instance.object)
            parts.append((owner.name, data, np.array(instance.matrix_world)))
    bpy.data.batch_remove(objects)
    for _, data, world_from_part in parts:
        # Into the mesh, since an object cannot hold the shear that a scaled parent gives it.
        data.transform(world_from_part.T.tolist())
        if np.linalg.det(world_from_part) < 0:
            data.flip_normals()
    return [add_object(name, data, np.eye(4)) for name, data, _ in parts]


def _find_textures(images: Iterable[Any], objects: list[Any], path: Path) -> None:
    """Points each image that the objects use at its file. Blender renders a missing one in magenta."""
    materials = {slot.material for obj in objects for slot in obj.material_slots if slot.material}
    nodes = [node for material in materials if material.node_tree for node in material.node_tree.nodes]
    used = {node.image for node in nodes if node.type == "TEX_IMAGE" and node.outputs["Color"].is_linked}
    for image in used.intersection(images):
        if image.source != "FILE" or image.packed_file:
            continue
        named = bpy.path.abspath(image.filepath, library=image.library)
        found = find_linked(named, path.parent)
        if found is None:
            raise InputError(path, f"the texture {named} does not exist", "Put it beside this file")
        if found != Path(named):
            image.filepath = str(found)


def imported_surface(path: Path) -> Mesh:
    """Imports a model, and returns all its triangles in the frame that poses refer to."""
    objects = [obj for obj in import_objects(path) if obj.type == "MESH"]
    graph = bpy.context.evaluated_depsgraph_get()
    vertices = []
    faces = []
    vertex_count = 0
    for evaluated in (obj.evaluated_get(graph) for obj in objects):
        if mesh := from_blender(evaluated):
            model_from_part = model_from_blender(path) @ world_matrix(evaluated)
            is_mirrored = np.linalg.det(model_from_part) < 0
            vertices.append(transform(model_from_part, mesh.vertices))
            faces.append(vertex_count + (mesh.faces[:, ::-1] if is_mirrored else mesh.faces))
            vertex_count += len(mesh.vertices)
    if not faces:
        raise InputError(path, "Blender finds no surface in it", "Check that it opens, and export it again")
    return Mesh(np.concatenate(vertices), np.concatenate(faces))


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
        raise InputError(path, cause, "Save it with Blender 4.2") from None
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


def supply_decoder() -> None:
    """Has Blender's glTF importer use DracoPy, unless it has its own library."""
    from io_scene_gltf2.blender.imp import gltf2_blender_mesh
    from io_scene_gltf2.io.com.gltf2_io_draco_compression_extension import dll_exists

    if not dll_exists(quiet=True):
        gltf2_blender_mesh.decode_primitive = _decode_primitive


def _decode_primitive(gltf: Any, primitive: Any) -> None:
    """Gives each of the primitive's accessors a buffer of its own, which holds the decoded values."""
    import DracoPy
    from io_scene_gltf2.io.com.gltf2_io import BufferView
    from io_scene_gltf2.io.com.gltf2_io_constants import ComponentType
    from io_scene_gltf2.io.imp.gltf2_io_binary import BinaryData

    compressed = primitive.extensions[_EXTENSION]
    decoded = DracoPy.decode(bytes(BinaryData.get_buffer_view(gltf, compressed["bufferView"])))
    values_by_accessor = {primitive.indices: decoded.faces.ravel()}
    for name, unique_id in compressed["attributes"].items():
        values_by_accessor[primitive.attributes[name]] = decoded.get_attribute_by_unique_id(unique_id)["data"]

    for index, values in values_by_accessor.items():
        accessor = gltf.data.accessors[index]
        content = values.astype(ComponentType.to_numpy_dtype(accessor.component_type)).tobytes()
        buffer = max([len(gltf.data.buffers), *gltf.buffers]) + 1
        gltf.buffers[buffer] = content
        accessor.count = len(values)
        accessor.buffer_view = len(gltf.data.buffer_views)
        gltf.data.buffer_views.append(BufferView.from_dict({"buffer": buffer, "byteLength": len(content)}))
