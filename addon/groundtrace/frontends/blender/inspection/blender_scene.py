"""The scene that Inspect builds. All that it makes carries a mark, and it changes nothing that has none."""

import json
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import bpy
from mathutils import Matrix

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ....core.camera import Camera
    from ....core.mesh import Mesh
    from .image import InspectedImage, PosedModel
    from .overlays import PointCloud

MARK = "groundtrace"
"""The custom property that says what a data-block shows. On the user's own objects it holds their role."""
# Linear RGB, told apart by colour-blind eyes too.
COLORS = {
    "visible": (0.0, 0.75, 0.35),
    "wrong": (1.0, 0.03, 0.6),
    "hidden": (1.0, 0.6, 0.0),
    "dropped": (0.9, 0.02, 0.05),
    "unlabelled": (0.5, 0.5, 0.5),
}
# From the farthest points to the nearest: dark blue to white, which no model has.
_DEPTH_COLORS = [(0.02, 0.03, 0.3), (0.06, 0.15, 0.9), (0.35, 0.5, 1.0), (1.0, 1.0, 1.0)]
_DEPTH_BANDS = 24
_SENSOR_MM = 36.0
_COMPUTED = "computed"
"""The mark of a picture that comes from no file."""

# Stepping keeps the meshes that it has built. Each is known by a key, as Undo invalidates references.
_mesh_keys: "WeakKeyDictionary[Mesh, str]" = WeakKeyDictionary()


def find_scene() -> Any:
    return next((scene for scene in bpy.data.scenes if MARK in scene and not scene.library), None)


def show(shown: "InspectedImage", facts: dict[str, Any]) -> Any:
    """Fills the inspection scene, and makes it if there is none. `facts` are kept in it for stepping."""
    if (scene := find_scene()) is None:
        scene = bpy.data.scenes.new("groundtrace Inspect")
        with suppress(TypeError):  # a colour configuration of the user's own may lack it
            scene.view_settings.view_transform = "Standard"
    notes = shown.notes + (["There is no image file."] if shown.picture is None else [])
    if shown.camera.lens:
        notes.append("The lens's distortion is taken out, so that the models line up.")
    if shown.pinhole.skew:
        notes.append("K has skew, which Blender's camera cannot show.")
    scene[MARK] = facts | {"scene": shown.scene, "image": shown.image, "notes": "\n".join(notes)}
    poses = [
        {"index": model.index, "obj_id": stored.obj_id, "before": stored.camera_from_model.tolist()}
        for model in shown.models
        if (stored := model.stored) and stored.obj_id is not None
    ]
    scene[MARK].update({"poses": json.dumps(poses), "model_names": json.dumps(shown.model_names)})
    has_boxes = shown.has_masks or bool(shown.boxes)
    scene[MARK].update(
        {"has_masks": shown.has_masks, "has_boxes": has_boxes, "has_depth": shown.stored.depth is not None}
    )
    _empty(scene)
    _add_camera(scene, shown)
    for model in shown.models:
        scene.collection.objects.link(_new_model(model))
    _remove_unused()
    return scene


def _new_model(model: "PosedModel") -> Any:
    instance = bpy.data.objects.new(model.name, _mesh(model.mesh_m))
    instance[MARK] = {"name": model.name, "index": model.index, "state": model.state, "detail": model.detail}
    instance.matrix_world = Matrix(model.world_from_model.tolist())
    instance.lock_scale = [True] * 3
    if model.stored and model.stored.obj_id is not None:
        instance[MARK]["obj_id"] = model.stored.obj_id
        instance[MARK]["stored"] = model.stored.camera_from_model.ravel().tolist()
        instance[MARK]["home"] = [value for row in instance.matrix_basis for value in row]
    else:  # the dataset has no pose that a move could be saved in
        instance.lock_location = instance.lock_rotation = [True] * 3
    instance.show_in_front = model.state == "hidden"
    instance.material_slots[0].link = "OBJECT"
    paint(instance, model.state)
    return instance


def paint(model: Any, state: str) -> None:
    """Gives a model the colour of one of `COLORS`, at the panel's opacity."""
    model.color = color = (*COLORS[state], bpy.context.window_manager.groundtrace.opacity)
    model.material_slots[0].material = material = _material(state, color)
    material.diffuse_color = color


def show_nothing(scene: Any, notes: list[str]) -> None:
    scene[MARK].update({"notes": "\n".join(notes), "overlay_notes": "", "poses": "[]", "has_depth": False})
    _empty(scene)
    _remove_unused()


def show_pictures(scene: Any, behind: "NDArray[Any] | None", in_front: "NDArray[Any] | None") -> None:
    """Replaces the (H, W, 4) pictures that lie behind the models and in front of them. A file's stays."""
    data = scene.camera.data
    for layer in reversed(list(data.background_images)):
        if layer.image and layer.image.get(MARK) == _COMPUTED:
            layer.image = None
            data.background_images.remove(layer)
    _remove_unused()
    for name, picture, depth in (("Image", behind, "BACK"), ("Labels", in_front, "FRONT")):
        if picture is not None:
            height, width = picture.shape[:2]
            image = bpy.data.images.new(f"groundtrace {name}", width, height, alpha=True)
            image.pixels.foreach_set(picture[::-1].ravel())
            image.pack()  # or Blender would ask whether to save it
            _add_picture(data, image, _COMPUTED).display_depth = depth


def show_cloud(scene: Any, shown: "InspectedImage", cloud: "PointCloud | None") -> None:
    for instance in [instance for instance in scene.collection.objects if "points" in instance.get(MARK, ())]:
        bpy.data.objects.remove(instance)
    _remove_unused()
    if cloud:
        scene.collection.objects.link(_new_cloud(cloud, shown))


def _new_cloud(cloud: "PointCloud", shown: "InspectedImage") -> Any:
    import numpy as np

    data = _mesh(cloud.mesh_m)
    data.materials.clear()
    stops = np.linspace(0, 1, len(_DEPTH_COLORS))
    for band, share in enumerate(np.linspace(0, 1, _DEPTH_BANDS)):
        color = [float(np.interp(share, stops, channel)) for channel in np.transpose(_DEPTH_COLORS)]
        data.materials.append(_material(f"depth {band}", (*color, 1.0)))
    data.polygons.foreach_set("material_index", np.rint(cloud.nearness * (_DEPTH_BANDS - 1)).astype("int32"))
    instance = bpy.data.objects.new("groundtrace Depth", data)
    instance[MARK] = {"points": len(cloud.nearness) // 2}
    instance.matrix_world = Matrix(shown.world_from_camera.tolist())
    instance.hide_select = True
    return instance


def models_in(scene: Any) -> list[Any]:
    return [instance for instance in scene.collection.objects if "state" in instance.get(MARK, ())]


def editable_models(scene: Any) -> list[Any]:
    """Those whose pose a dataset holds."""
    return [model for model in models_in(scene) if "home" in model[MARK]]


def model_names() -> dict[int, str]:
    """By id, the models that can be added to the image."""
    scene = find_scene()
    names = json.loads(scene[MARK].get("model_names", "{}")) if scene else {}
    return {int(obj_id): name for obj_id, name in names.items()}


def foreign_objects(scene: Any) -> list[Any]:
    """What the user has imported or added here, and has in no other scene."""
    return [obj for obj in scene.objects if not _is_ours(obj) and len(obj.users_scene) == 1]


def hand_back(scene: Any, objects: list[Any]) -> None:
    """Moves objects to the scene that Inspect was opened from."""
    others = [other for other in bpy.data.scenes if other != scene and not other.library]
    home = max(others, key=lambda other: other.name == scene[MARK]["way_back"]["scene"], default=None)
    for obj in objects if home else ():
        for collection in obj.users_collection:
            collection.objects.unlink(obj)
        home.collection.objects.link(obj)  # type: ignore[union-attr]


def select(scene: Any, chosen: Any) -> None:
    layer = scene.view_layers[0]
    layer.update()
    for instance in scene.collection.objects:
        instance.select_set(instance == chosen, view_layer=layer)
    layer.objects.active = chosen


def select_index(scene: Any, index: int) -> None:
    select(scene, next((model for model in models_in(scene) if 0 <= index == model[MARK]["index"]), None))


def close() -> None:
    if scene := find_scene():
        hand_back(scene, foreign_objects(scene))
        _empty(scene)
        if len(bpy.data.scenes) > 1:
            bpy.data.scenes.remove(scene)
        else:
            del scene[MARK]
    _remove_unused()


def _add_camera(scene: Any, shown: "InspectedImage") -> None:
    from ....core.poses import OPENGL_FROM_OPENCV

    data = bpy.data.cameras.new("groundtrace Camera")
    _set_intrinsics(data, scene.render, shown.pinhole)
    places_m = [model.world_from_model[:3, 3] - shown.world_from_camera[:3, 3] for model in shown.models]
    reach_m = max((abs(place_m).max() for place_m in places_m), default=1)
    data.clip_start = reach_m / 1000
    data.clip_end = reach_m * 100
    data.display_size = reach_m / 10
    data.passepartout_alpha = 0.3  # dropped poses lie beyond the frame
    data[MARK] = True
    if shown.picture and shown.picture.is_file() and not shown.camera.lens:
        _add_picture(data, bpy.data.images.load(str(shown.picture)), "file")
    scene.camera = camera = bpy.data.objects.new(data.name, data)
    camera.hide_select = True
    camera[MARK] = {}
    camera.matrix_world = Matrix((shown.world_from_camera @ OPENGL_FROM_OPENCV).tolist())
    scene.collection.objects.link(camera)


def _add_picture(data: Any, image: Any, origin: str) -> Any:
    image[MARK] = origin
    data.show_background_images = True
    layer = data.background_images.new()
    layer.image = image
    layer.alpha = 1.0
    layer.frame_method = "STRETCH"
    return layer


def _set_intrinsics(data: Any, render: Any, camera: "Camera") -> None:
    """Blender has one focal length, so unequal ones become pixels that are not square."""
    pixel_height = camera.fx / camera.fy
    render.resolution_x = camera.width
    render.resolution_y = camera.height
    render.resolution_percentage = 100
    render.pixel_aspect_x = max(1, 1 / pixel_height)
    render.pixel_aspect_y = max(1, pixel_height)
    data.sensor_fit = "HORIZONTAL"
    data.sensor_width = _SENSOR_MM
    data.lens = camera.fx * _SENSOR_MM / camera.width
    # Shifts count in image widths, y up. The image's centre is at (size - 1) / 2 in OpenCV's pixels.
    data.shift_x = ((camera.width - 1) / 2 - camera.cx) / camera.width
    data.shift_y = (camera.cy - (camera.height - 1) / 2) * pixel_height / camera.width


def _mesh(mesh: "Mesh") -> Any:
    key = _mesh_keys.setdefault(mesh, uuid.uuid4().hex)
    if built := next((data for data in bpy.data.meshes if data.get(MARK) == key), None):
        return built
    data = bpy.data.meshes.new("groundtrace Model")
    data.vertices.add(len(mesh.vertices))
    data.vertices.foreach_set("co", mesh.vertices.astype("float32").ravel())
    data.loops.add(mesh.faces.size)
    data.loops.foreach_set("vertex_index", mesh.faces.astype("int32").ravel())
    data.polygons.add(len(mesh.faces))
    data.polygons.foreach_set("loop_start", range(0, mesh.faces.size, 3))
    data.update(calc_edges=True)
    data.validate()  # scans hold faces that repeat a vertex, on which Blender can crash
    data.shade_flat()
    data.materials.append(None)
    data[MARK] = key
    return data


def _material(name: str, color: tuple[float, ...]) -> Any:
    material = next((found for found in bpy.data.materials if found.get(MARK) == name), None)
    if material is None:
        material = bpy.data.materials.new(f"groundtrace {name.title()}")
        material.diffuse_color = color
        material.roughness = 1.0
        material[MARK] = name
    return material


def _is_ours(instance: Any) -> bool:
    if instance.type == "CAMERA":
        return MARK in instance.data
    return any(key in instance.get(MARK, ()) for key in ("state", "points"))


def _empty(scene: Any) -> None:
    """An object that the user has linked into a scene of their own stays there."""
    scene.camera = None
    for instance in list(filter(_is_ours, scene.collection.objects)):
        if len(instance.users_collection) > 1:
            scene.collection.objects.unlink(instance)
        else:
            bpy.data.objects.remove(instance)
    for data in [data for data in bpy.data.cameras if MARK in data and not data.users]:
        for background in data.background_images:
            background.image = None
        bpy.data.cameras.remove(data)


def _remove_unused() -> None:
    for blocks in (bpy.data.meshes, bpy.data.materials, bpy.data.images):
        for block in [block for block in blocks if MARK in block and not block.users]:
            blocks.remove(block)
