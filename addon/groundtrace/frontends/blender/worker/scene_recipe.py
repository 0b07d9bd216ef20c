"""Writes the marked scene as a recipe: the targets and distractors as models, and the rest as scenery."""

import math
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bpy
import numpy as np
import yaml
from mathutils import Matrix

from ....core.errors import InputError
from ....core.poses import Floats, transform
from ....io.files import write_whole
from ....jobs.progress import Progress, ProgressCounter
from ....synth.blender.mesh_conversion import BlenderBvhMesh, principled, render_time_shape, world_matrix
from ....synth.blender.temporary_settings import layer_collections
from ....synth.capture.depsgraph.frames import CapturedFrame, PosedTarget, read_scene
from ....synth.capture.targets import Target, require_labellable, warn
from ....synth.scene.raycast import RaycastObject, RaycastScene
from ..capture_plan import cameras_of
from ..tasks import MarkedObject
from .marked_scene import MarkedScene, hide_from_render

_SCENES = 10
_FRAMES = 4
_HEADING = "# Saved from Blender. Edit it freely, and run it with `groundtrace generate`.\n"

# How far a sampled camera may stray from the one in the scene.
_DISTANCE_FACTORS = (0.8, 1.25)
_ELEVATION_SPREAD_DEG = 15
_AZIMUTH_SPREAD_DEG = 45
# A lamp this strong for each square metre of its distance about doubles the light of an ordinary scene.
_LAMP_WATTS_AT_1_M = 8.0
_DOWN = np.array([0.0, 0.0, -1.0])


def save_recipe(marked: MarkedScene, scratch: Path, progress: Progress, folder: str) -> str:
    """Returns the recipe's file. It is written last, so a folder that has it is whole."""
    scene = bpy.context.scene
    _require_usable(scene)
    targets = marked.targets({})
    assemblies = [target.assembly for target in targets]
    frames: list[CapturedFrame] = []
    is_seating = any(mark.placement == "seat" for _, mark in marked.zones)
    scene.timeline_markers.clear()  # or they would switch the camera
    # The active camera comes first, and gives the intrinsics.
    for camera in sorted(cameras_of(scene, "ALL"), key=lambda camera: camera != scene.camera):
        scene.camera = camera
        frames += read_scene(assemblies, [scene.frame_current], with_scenery=is_seating and not frames)
    require_labellable(targets, frames)

    _show_as_rendered(scene)
    staging = scratch / "recipe files"
    (staging / "models").mkdir(parents=True)
    zones = spawn_zones(marked.zones, frames[0])
    recipe: dict[str, Any] = {
        "name": Path(folder).name,
        "scenes": _SCENES,
        "frames": _FRAMES,
        **_groups(targets, frames[0].targets, zones, staging, progress),
        "spawn_zones": zones,
        **cameras_and_light(frames, zones),
    }
    for assembly in assemblies:
        for member in assembly.members:
            hide_from_render(member)
    scenery = _save_scenery(staging)
    heading = _HEADING
    if bpy.app.version >= (5, 0):
        series = ".".join(map(str, bpy.app.version[:2]))
        heading += (
            f"# Blender 4.2 cannot read its scenery, so name a Blender {series} or later with --blender.\n"
        )
        warn(f"In a terminal, generate needs --blender with a Blender {series} or later for this recipe.")
    recipe["environment"] = {"blend": scenery.name} | recipe["environment"]
    text = yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None, allow_unicode=True)
    shutil.copytree(staging, folder, dirs_exist_ok=True)
    file = Path(folder, "recipe.yaml")
    write_whole(file, (heading + text).encode())
    return str(file)


def _require_usable(scene: Any) -> None:
    if scene.unit_settings.system != "NONE" and not math.isclose(scene.unit_settings.scale_length, 1):
        remedy = "Scale the scene to metres, and set Unit Scale to 1"
        raise InputError("the scene", "its Unit Scale is not 1, and a recipe's scenery is in metres", remedy)


def _show_as_rendered(scene: Any) -> None:
    """What is exported is what the viewport shows, which may be less or coarser than a render."""
    for layer in layer_collections(bpy.context.view_layer.layer_collection):
        layer.hide_viewport = False
    for collection in bpy.data.collections:
        collection.hide_viewport = False
    for obj in bpy.context.view_layer.objects:
        obj.hide_set(False)
    for setting in render_time_shape(scene.objects):
        setattr(*setting)


def _groups(
    targets: Sequence[Target],
    poses: Sequence[PosedTarget],
    zones: list[dict[str, Any]],
    staging: Path,
    progress: Progress,
) -> dict[str, list[dict[str, Any]]]:
    """An entry for each class and zone. An object goes to the zone that is nearest to it."""
    members = defaultdict(list)
    written: dict[Any, str] = {}
    counter = ProgressCounter(progress, "Writing models", len(targets))
    for target, posed in zip(targets, poses, strict=True):
        mesh = posed.require_mesh_m()
        materials = [slot.name for obj in target.assembly.members for slot in obj.material_slots]
        look = (target.category, mesh.vertices.round(6).tobytes(), mesh.faces.tobytes(), *materials)
        if look not in written:
            stem = re.sub(r"[^\w-]+", "_", target.class_name)[:60]
            file = _export_model(target, posed, staging / "models" / f"{len(written):03d}_{stem}")
            written[look] = f"models/{file.name}"
        place = posed.world_from_model[:3, 3]
        zone = min(zones, key=lambda zone: float(np.linalg.norm(place - zone["center"])))
        members[target.category, target.class_name, zone["name"]].append(written[look])
        counter.step()

    groups: dict[str, list[dict[str, Any]]] = {"classes": [], "distractors": []}
    for (category, name, zone_name), files in members.items():
        entry = {"models": sorted(set(files)), "up": "z", "count": len(files), "zone": zone_name}
        if category is None:
            groups["distractors"].append(entry)
        else:
            groups["classes"].append({"name": name, "id": category, **entry})
    return groups


def _export_model(target: Target, posed: PosedTarget, stem: Path) -> Path:
    """In the model's own axes, with its modifiers, instances and scale applied. Returns the file.

    That is glTF, unless a colour is procedural: then it is a .blend, which the model reader bakes.
    """
    members = target.assembly.members
    graph = bpy.context.evaluated_depsgraph_get()
    model_from_world = np.linalg.inv(posed.world_from_model)
    meshes = []
    for instance in graph.object_instances:
        owner = (instance.parent if instance.is_instance else instance.object).original
        # Curves and text come a second time, as an instance of their mesh.
        if (
            owner in members
            and not owner.hide_render
            and instance.object.type == "MESH"
            and instance.show_self
        ):
            data = bpy.data.meshes.new_from_object(instance.object)
            meshes.append((data, model_from_world @ np.array(instance.matrix_world)))
    if not any(data.polygons for data, _ in meshes):
        cause = "it is left out of renders, so it has no model to save"
        raise InputError(target.name, cause, "Enable it and its collection in renders, or make it scenery")

    if any(_is_procedural(material) for data, _ in meshes for material in data.materials):
        return _write_blend(target.name, meshes, stem.with_suffix(".blend"))

    file = stem.with_suffix(".glb")
    window = bpy.context.window
    own_scene = window.scene
    own_layer = window.view_layer
    window.scene = alone = bpy.data.scenes.new("model")
    for data, model_from_part in meshes:
        data.transform(Matrix(model_from_part.tolist()))
        if np.linalg.det(model_from_part) < 0:
            data.flip_normals()
        alone.collection.objects.link(bpy.data.objects.new(target.name, data))
    bpy.ops.export_scene.gltf(filepath=str(file), use_active_scene=True, export_yup=False)
    window.scene = own_scene
    window.view_layer = own_layer
    bpy.data.scenes.remove(alone)
    return file


def _write_blend(name: str, meshes: Sequence[tuple[Any, Floats]], file: Path) -> Path:
    """Each part keeps its own coordinates, by which its texture is laid out."""
    alone = bpy.data.scenes.new("model")
    for data, model_from_part in meshes:
        part = bpy.data.objects.new(name, data)
        part.parent = frame = bpy.data.objects.new("frame", None)
        part.matrix_parent_inverse = Matrix(model_from_part.tolist())  # the only matrix that may hold shear
        alone.collection.objects.link(frame)
        alone.collection.objects.link(part)
    _pack_files()
    bpy.data.libraries.write(str(file), {alone}, compress=True)
    bpy.data.scenes.remove(alone)
    return file


def _pack_files() -> None:
    try:
        for image in [image for image in bpy.data.images if image.is_dirty]:
            image.pack()  # `pack_all` would take its file, without the new paint
        bpy.ops.file.pack_all()
        bpy.ops.file.pack_libraries()
    except RuntimeError as error:
        warn(f"Some files could not be put into the recipe's .blend files ({str(error).strip()}).")


def _is_procedural(material: Any) -> bool:
    shader = principled(material)
    links = shader.inputs["Base Color"].links if shader else ()
    return any(link.from_node.type not in ("TEX_IMAGE", "VERTEX_COLOR", "ATTRIBUTE") for link in links)


def _save_scenery(folder: Path) -> Path:
    """With its textures and linked files inside, so that it can be copied to another machine."""
    for scene in [scene for scene in bpy.data.scenes if scene != bpy.context.scene]:
        bpy.data.scenes.remove(scene)
    for layer in [layer for layer in bpy.context.scene.view_layers if layer != bpy.context.view_layer]:
        bpy.context.scene.view_layers.remove(layer)
    _pack_files()
    file = folder / "scenery.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(file), copy=True, compress=True, relative_remap=False)
    return file


def spawn_zones(marked: Sequence[tuple[Any, MarkedObject]], frame: CapturedFrame) -> list[dict[str, Any]]:
    """The recipe's `spawn_zones`. To seat objects, `frame` must hold the scenery's meshes."""
    has_ground = any(part.has_faces for part in frame.scenery)
    if not marked:
        return [_zone_around(frame, "physics" if has_ground else "free")]
    zones = []
    for obj, mark in marked:
        corners = _corners(obj)
        placement = mark.placement
        if placement != "free" and not has_ground:
            warn(f"There is no scenery to lie on, so objects float in {obj.name}.")
            placement = "free"
        if placement == "seat":
            corners = np.vstack([corners, _ground_under(corners, frame)])
        zones.append(_zone(obj.name, corners, placement))
    return zones


def _ground_under(corners: Floats, frame: CapturedFrame) -> Floats:
    """A recipe seats objects only on what lies within the zone, and a box placed by eye often hovers."""
    scenery = RaycastScene(
        RaycastObject(part.owner.name, BlenderBvhMesh(part.mesh), part.world_from_part)
        for part in frame.scenery
        if part.mesh
    )
    top = np.array([*corners.mean(axis=0)[:2], corners[:, 2].max()])
    hit = scenery.cast(top, _DOWN)
    return top + _DOWN * (hit.distance if hit else 0)


def _rounded(values: Any) -> list[float]:
    return [round(float(value), 5) + 0.0 for value in values]


def _zone(name: str, points: Floats, placement: str) -> dict[str, Any]:
    low = points.min(axis=0)
    high = points.max(axis=0)
    return {
        "name": name,
        "placement": placement,
        "center": _rounded((low + high) / 2),
        "size": _rounded(high - low),
    }


def _corners(obj: Any) -> Floats:
    corners = np.array(obj.bound_box)
    if obj.type == "EMPTY":
        corners = obj.empty_display_size * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    world_from_box = world_matrix(obj)
    axes = world_from_box[:3, :3]
    if not np.allclose(np.abs(axes).max(axis=0), np.linalg.norm(axes, axis=0), rtol=1e-4):
        warn(f"{obj.name} is turned, and a spawn zone is not, so the zone is the upright box around it.")
    return transform(world_from_box, corners)


def _zone_around(frame: CapturedFrame, placement: str) -> dict[str, Any]:
    """The box around the marked objects, with room for the largest to turn in."""
    meshes = [posed.require_mesh_m() for posed in frame.targets]
    pairs = zip(frame.targets, meshes, strict=True)
    points = np.concatenate([transform(posed.world_from_model, mesh.vertices) for posed, mesh in pairs])
    room_m = max(mesh.diagonal for mesh in meshes)
    warn("No spawn zone is marked, so objects are placed in a box around the marked objects.")
    corners = [points.min(axis=0) - room_m * np.array([0.5, 0.5, 0]), points.max(axis=0) + room_m / 2]
    return _zone("around", np.array(corners), placement)


def cameras_and_light(frames: Sequence[CapturedFrame], zones: list[dict[str, Any]]) -> dict[str, Any]:
    """A zone of viewpoints around each camera, and one lamp that changes the scene's own light."""
    target = np.mean([zone["center"] for zone in zones], axis=0)
    viewpoints = []
    distances_m = []
    for number, frame in enumerate(frames):
        x, y, z = frame.world_from_camera[:3, 3] - target
        distances_m.append(math.hypot(x, y, z))
        elevation_deg = math.degrees(math.atan2(z, math.hypot(x, y)))
        # A camera above the objects stays above them, and so out of the floor.
        lowest_deg = max(elevation_deg - _ELEVATION_SPREAD_DEG, elevation_deg / 2 if z > 0 else -90)
        azimuth_deg = math.degrees(math.atan2(y, x))
        viewpoint = {
            "name": f"camera {number}",
            "target": _rounded(target),
            "distance_m": _rounded(distances_m[-1] * factor for factor in _DISTANCE_FACTORS),
            "elevation_deg": [round(lowest_deg), round(min(elevation_deg + _ELEVATION_SPREAD_DEG, 90))],
            "azimuth_deg": [round(azimuth_deg + sign * _AZIMUTH_SPREAD_DEG) for sign in (-1, 1)],
        }
        viewpoints.append(viewpoint)
    camera = frames[0].camera
    if any(frame.camera != camera for frame in frames):
        warn("A recipe has one lens, so every viewpoint has that of the active camera.")
    intrinsics = {name: round(float(getattr(camera, name)), 3) for name in ("fx", "fy", "cx", "cy")}
    lamp_m = round(distances_m[0], 3)
    lamp = {
        "type": "area",
        "strength": _rounded([0, _LAMP_WATTS_AT_1_M * lamp_m**2]),
        "target": _rounded(target),
        "distance_m": lamp_m,
        "size_m": lamp_m / 2,
    }
    return {
        "environment": {"lights": [lamp]},
        "camera": {
            "resolution": [camera.width, camera.height],
            "intrinsics": intrinsics,
            "zones": viewpoints,
        },
    }
