"""The operators that label the inspected image. Each saves, with any unsaved move, as one undo step."""
# mypy: disable-error-code="misc, valid-type"

from pathlib import Path
from typing import Any

import bpy
from bpy.props import CollectionProperty, FloatVectorProperty, IntProperty
from bpy_extras import view3d_utils
from mathutils import Vector

from ....core.messages import count
from .. import viewport_outlines
from ..job_operators import RunsJob
from ..panel_settings import values_of
from ..properties import FRESH, operator_properties
from . import pose_edits, scene_sync
from .blender_scene import MARK, editable_models, find_scene, foreign_objects, model_names

_FEWEST_PAIRS = 4
_NAVIGATION = ("MIDDLEMOUSE", "WHEEL", "TRACKPAD", "NUMPAD", "NDOF", "MOUSEMOVE", "TIMER")

SHORTCUTS: dict[str, dict[str, Any]] = {
    "snap_to_depth": {"type": "S", "shift": True},
    "copy_to_views": {"type": "C", "shift": True},
    "solve_pnp": {"type": "P"},
    "delete_objects": {"type": "X"},
    "save_poses": {"type": "RET", "shift": True},
}


def selected_models() -> list[Any]:
    scene = find_scene()
    models = editable_models(scene) if scene else []
    return [model for model in models if model.select_get(view_layer=scene.view_layers[0])]


class _EditsPoses(RunsJob, operator_properties("regenerate", "include_test", "profile")):
    @classmethod
    def poll(cls: Any, context: Any) -> bool:
        """Shortcuts keep Blender's own meaning in every other scene."""
        if not find_scene() or (context.area and context.scene != find_scene()):
            cls.poll_message_set("Show an image with Inspect first")
            return False
        return super().poll(context)

    def chosen(self) -> list[Any]:
        """The models that it acts on."""
        return []

    def arguments(self, context: Any) -> dict[str, Any]:
        chosen = self.chosen()
        edits = {"edits": pose_edits.unsaved_edits(chosen), "chosen": len(chosen)}
        return values_of(self.properties) | scene_sync.shown_address() | edits


class SavePosesOperator(_EditsPoses, bpy.types.Operator):
    """Write the poses that you moved into the dataset, with new masks and boxes. Undo takes it back"""

    bl_idname = "groundtrace.save_poses"
    bl_label = "Save Poses"
    task = "save_poses"

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return None if arguments["edits"] else "No pose was moved in Inspect"


class DeleteObjectsOperator(_EditsPoses, bpy.types.Operator):
    """Remove the selected objects from this image's ground truth"""

    bl_idname = "groundtrace.delete_objects"
    bl_label = "Delete"
    task = "delete_objects"

    def chosen(self) -> list[Any]:
        return selected_models()

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Select an object of the image")
        return bool(selected_models()) and super().poll(context)


class SnapToDepthOperator(_EditsPoses, bpy.types.Operator):
    """Fit the selected objects, or else all, to the depth of every view whose camera pose is known"""

    bl_idname = "groundtrace.snap_to_depth"
    bl_label = "Snap to Depth"
    task = "snap_to_depth"

    def chosen(self) -> list[Any]:
        return selected_models() or editable_models(find_scene())

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        if not find_scene()[MARK].get("has_depth"):
            return "This image has no depth. Use Pose from Clicks"
        return None if arguments["chosen"] else "Add an object first"


class CopyToViewsOperator(_EditsPoses, bpy.types.Operator):
    """Carry this image's objects to the scene's other images, and label those"""

    bl_idname = "groundtrace.copy_to_views"
    bl_label = "Copy to All Views"
    task = "copy_to_views"


class _ClicksOnImage(_EditsPoses):
    """Collects clicks in the 3D view, and then runs its job. The view can be zoomed and orbited meanwhile."""

    def begin(self, context: Any) -> set[str]:
        self._area = context.area
        self._area.spaces.active.region_3d.view_perspective = "CAMERA"
        self._camera = scene_sync.read(scene_sync.shown_address()).camera
        context.window.cursor_modal_set("CROSSHAIR")
        context.window_manager.modal_handler_add(self)
        self._area.header_text_set(self.prompt())
        return {"RUNNING_MODAL"}

    def prompt(self) -> str:
        raise NotImplementedError

    def on_key(self, context: Any, event: Any) -> bool:
        """Handles a press of a key or a button. Returns whether the job can start."""
        raise NotImplementedError

    def modal(self, context: Any, event: Any) -> set[str]:
        if not find_scene() or (event.type in ("ESC", "RIGHTMOUSE") and event.value == "PRESS"):
            self.cancel(context)
            return {"CANCELLED"}
        if event.type.startswith(_NAVIGATION) and event.type != "NUMPAD_ENTER":
            return {"PASS_THROUGH"}
        if event.value == "PRESS" and self.on_key(context, event):
            self.cancel(context)
            return self.execute(context)
        self._area.header_text_set(self.prompt())
        self._area.tag_redraw()
        return {"RUNNING_MODAL"}

    def cancel(self, context: Any) -> None:
        viewport_outlines.click_pairs.clear()
        self._area.header_text_set(None)
        self._area.tag_redraw()
        context.window.cursor_modal_restore()

    def ray(self, event: Any) -> tuple[Vector, Vector]:
        """The origin and the direction of the line of sight under the pointer, in the world."""
        region = next(region for region in self._area.regions if region.type == "WINDOW")
        where = (
            region,
            self._area.spaces.active.region_3d,
            (event.mouse_x - region.x, event.mouse_y - region.y),
        )
        return view3d_utils.region_2d_to_origin_3d(*where), view3d_utils.region_2d_to_vector_3d(*where)

    def pixel_under(self, event: Any) -> list[float] | None:
        """In the stored image, lens and all. None beside it, and in another view than the camera's."""
        import numpy as np

        view = self._area.spaces.active.region_3d
        if view.view_perspective != "CAMERA":
            view.view_perspective = "CAMERA"
            return None
        x, y, z = find_scene().camera.matrix_world.to_3x3().transposed() @ self.ray(event)[1]
        u, v = self._camera.project(np.array([x, -y, -z])).tolist()
        return (
            [u, v] if -0.5 < u < self._camera.width - 0.5 and -0.5 < v < self._camera.height - 0.5 else None
        )


class AddObjectOperator(_ClicksOnImage, bpy.types.Operator):
    """Click on the object in the photograph. With depth, its pose is found from that click"""

    bl_idname = "groundtrace.add_object"
    bl_label = "Add Object"
    task = "add_object"

    obj_id: IntProperty(name="Object", description="The model's id", options=FRESH)
    pixel: FloatVectorProperty(
        name="Pixel", description="A column and a row on the object", size=2, options=FRESH
    )

    def arguments(self, context: Any) -> dict[str, Any]:
        return super().arguments(context) | {"pixel": list(self.pixel)}

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return None if self.properties.is_property_set("pixel") else "Give the pixel at which the object is"

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.take_from_panel(context)
        return self.execute(context) if self.properties.is_property_set("pixel") else self.begin(context)

    def prompt(self) -> str:
        return f"Click on the middle of the {model_names().get(self.obj_id)} in the photograph. Esc cancels."

    def on_key(self, context: Any, event: Any) -> bool:
        if event.type == "LEFTMOUSE" and (pixel := self.pixel_under(event)):
            self.pixel = pixel
            return True
        return False


class AddObjectMenu(bpy.types.Menu):
    bl_idname = "GROUNDTRACE_MT_add_object"
    bl_label = "Add Object"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return context.scene == find_scene() and bool(model_names())

    def draw(self, context: Any) -> None:
        self.layout.operator_context = "INVOKE_DEFAULT"
        for obj_id, name in model_names().items():
            self.layout.operator(
                "groundtrace.add_object", text=f"{name} ({obj_id})", translate=False
            ).obj_id = obj_id


class ClickPair(bpy.types.PropertyGroup):
    point: FloatVectorProperty(description="On the model, in its own frame and in metres", size=3)
    pixel: FloatVectorProperty(description="The column and the row at which the photograph shows it", size=2)


class SolvePnpOperator(_ClicksOnImage, bpy.types.Operator):
    """Click a point on the selected model and then in the photograph, four times or more (PnP)"""

    bl_idname = "groundtrace.solve_pnp"
    bl_label = "Pose from Clicks"
    task = "solve_pnp"

    pairs: CollectionProperty(type=ClickPair, options=FRESH)

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Select one object of the image")
        return len(selected_models()) == 1 and super().poll(context)

    def chosen(self) -> list[Any]:
        return selected_models()

    def arguments(self, context: Any) -> dict[str, Any]:
        pairs = [{"point": list(pair.point), "pixel": list(pair.pixel)} for pair in self.pairs]
        return super().arguments(context) | {"pairs": pairs}

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.take_from_panel(context)
        self._point: Vector | None = None
        return self.begin(context)

    def prompt(self) -> str:
        if self._point is not None:
            return "Click the same point in the photograph."
        done = f"{count(len(self.pairs), 'pair')}. Click a point on the model; orbit to see its far side."
        finish = " Enter solves." if len(self.pairs) >= _FEWEST_PAIRS else ""
        return f"{done}{finish} Backspace takes one back, Esc cancels."

    def on_key(self, context: Any, event: Any) -> bool:
        marks = viewport_outlines.click_pairs
        (model,) = selected_models()
        if event.type == "BACK_SPACE" and marks:
            marks.pop()
            if self._point is None:
                self.pairs.remove(len(self.pairs) - 1)
            self._point = None
        elif event.type == "LEFTMOUSE" and self._point is None:
            origin, direction = self.ray(event)
            model_from_world = model.matrix_world.inverted()
            is_hit, point, *_ = model.ray_cast(
                model_from_world @ origin, model_from_world.to_3x3() @ direction
            )
            if is_hit:
                self._point = point
                marks.append([model.matrix_world @ point])
                self._area.spaces.active.region_3d.view_perspective = "CAMERA"
        elif event.type == "LEFTMOUSE" and (pixel := self.pixel_under(event)):
            pair = self.pairs.add()
            pair.point = self._point
            pair.pixel = pixel
            self._point = None
            eye = find_scene().camera.location
            marks[-1].append(eye + self.ray(event)[1] * (marks[-1][0] - eye).length)
        return event.type in ("RET", "NUMPAD_ENTER") and len(self.pairs) >= _FEWEST_PAIRS


class AddModelOperator(_EditsPoses, bpy.types.Operator):
    """Make this mesh, at its present size, one of the dataset's models, which Add Object then offers"""

    bl_idname = "groundtrace.add_model"
    bl_label = "Add to the Dataset's Models"
    task = "add_model"

    def _mesh_object(self) -> Any:
        meshes = [obj for obj in foreign_objects(find_scene()) if obj.type == "MESH"]
        return max(
            meshes, key=lambda obj: obj.select_get(view_layer=find_scene().view_layers[0]), default=None
        )

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        return None if self._mesh_object() else "Import a mesh into the Inspect scene first"

    def prepare(self, context: Any, folder: Path) -> dict[str, Any]:
        import numpy as np

        obj = self._mesh_object()
        layer = find_scene().view_layers[0]
        layer.update()
        data = obj.evaluated_get(layer.depsgraph).data
        vertices = np.array([vertex.co for vertex in data.vertices]).reshape(-1, 3)
        faces = np.array([triangle.vertices for triangle in data.loop_triangles], dtype=int).reshape(-1, 3)
        np.savez(folder / "model.npz", vertices=vertices * obj.matrix_world.to_scale(), faces=faces)
        return {"name": obj.name, "file": str(folder / "model.npz")}
