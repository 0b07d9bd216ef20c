"""Scenery from a .blend or .glb file. It stays in Blender, and only its geometry goes out for placement."""

from pathlib import Path
from typing import Any

import bpy

from ...blender.importers import append_active_scene, import_objects
from ...blender.temporary_settings import curves_of
from ...capture.depsgraph.objects import ObjectReader, read_each_frame
from ...scene.simulation import SceneryFile


def load_scenery(path: str) -> tuple[SceneryFile, Any]:
    """Brings in all that the file's active scene renders. Returns its geometry, and its world if any."""
    world = None
    if path.lower().endswith(".glb"):
        import_objects(Path(path))
    else:
        world = _append_scenery(path)
    frame = bpy.context.scene.frame_current
    reader = ObjectReader(is_wanted=lambda _: True, is_painted=lambda _: False)
    (parts,) = read_each_frame([frame], lambda _, graph: reader.read(graph))
    surfaces = [(part.owner.name, part.mesh, part.world_from_part) for part in parts if part.mesh]
    return SceneryFile(surfaces, world is not None), world


def _append_scenery(path: str) -> Any:
    """Goes to the frame that the .blend file shows. Returns its world, if it has one."""
    source = append_active_scene(path)
    for obj in bpy.data.objects:
        obj.pass_index = 0  # any other would be taken for an actor's
        for curve in curves_of(obj, "pass_index"):
            curve.mute = True
    world = source.world
    if world is not None:
        world.use_fake_user = True
    bpy.context.scene.frame_set(source.frame_current)
    bpy.data.scenes.remove(source)
    return world
