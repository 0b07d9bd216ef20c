"""What each object of the user's own scene is to a dataset. The marks are saved with the objects."""
# mypy: disable-error-code="misc, valid-type"
# ruff: noqa: RUF012

import re
from collections import Counter
from typing import Any

import bpy
from bpy.props import EnumProperty, StringProperty

from .inspection import blender_scene
from .properties import FRESH
from .tasks import LARGEST_OBJECT_M

ROLES = [
    ("SCENERY", "Scenery", "It is rendered, hides what is behind it, and gets no label", 0),
    ("TARGET", "Target", "It gets a pose, masks and a class. An empty stands for its children", 1),
    ("DISTRACTOR", "Distractor", "It is placed like a target, and gets no label", 2),
    ("SPAWN_ZONE", "Spawn Zone", "A box in which a recipe places objects. It is never rendered", 3),
]
_PLACEMENTS = [
    ("physics", "Dropped", "Released in the box, and left to settle"),
    ("seat", "Seated", "Set upright on the surface under a random point of the box"),
    ("free", "Floating", "Left in mid-air, turned at random"),
]
_NEVER_RENDERED = ("CAMERA", "LIGHT", "LIGHT_PROBE", "SPEAKER")


def _classes_in_use(_mark: Any, context: Any, _typed: str) -> list[str]:
    return list(class_counts(context.scene))


class ObjectMark(bpy.types.PropertyGroup):
    role: EnumProperty(name="Role", description="What the object is to a dataset", items=ROLES, options=set())
    class_name: StringProperty(
        name="Class",
        description="A target's class. Empty means the object's name, without Blender's .001",
        search=_classes_in_use,
    )
    placement: EnumProperty(
        name="Placement", description="How a spawn zone places objects", items=_PLACEMENTS, options=set()
    )


def role_of(obj: Any) -> str:
    """Asking an object that has no mark for its role would give it an empty one."""
    return obj.groundtrace.role if obj.is_property_set("groundtrace") else "SCENERY"


def marked(scene: Any, role: str) -> list[Any]:
    return sorted((obj for obj in scene.objects if role_of(obj) == role), key=lambda obj: obj.name)


def class_of(obj: Any) -> str:
    return obj.groundtrace.class_name.strip() or re.sub(r"(?<=.)\.\d{3,}$", "", obj.name)


def class_counts(scene: Any) -> dict[str, int]:
    """The number of targets of each class, in the order of the ids that a new run gives them."""
    counts = Counter(map(class_of, marked(scene, "TARGET")))
    return {name: counts[name] for name in sorted(counts, key=lambda name: (name.casefold(), name))}


def size_warning(scene: Any) -> str:
    """Names a target that seems to have been imported in millimetres. Empty if there is none."""
    metres = 1.0 if scene.unit_settings.system == "NONE" else scene.unit_settings.scale_length
    for target in marked(scene, "TARGET"):
        parts = target.children_recursive if target.type == "EMPTY" else [target]
        size_m = max((max(part.dimensions) * metres for part in parts), default=0)
        if size_m > LARGEST_OBJECT_M:
            remedy = "If it is in millimetres, set the scene's Unit Scale to 0.001."
            return f"{target.name} is {size_m:.3g} m long. {remedy}"
    return ""


def marks_in(scene: Any) -> list[dict[str, Any]]:
    """All but the scenery, each as the fields of a `tasks.MarkedObject`."""
    return [
        {
            "name": obj.name_full,
            "role": role,
            "class_name": class_of(obj),
            "placement": obj.groundtrace.placement,
        }
        for role in ("TARGET", "DISTRACTOR", "SPAWN_ZONE")
        for obj in marked(scene, role)
    ]


def can_be_marked(obj: Any) -> bool:
    return bool(obj) and obj.type not in _NEVER_RENDERED and not obj.library


class MarkOperator(bpy.types.Operator):
    bl_idname = "groundtrace.mark"
    bl_label = "Mark Selected Objects"
    bl_options = {"UNDO"}

    role: EnumProperty(name="Role", items=ROLES, options=FRESH)

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        meaning = next(meaning for role, _, meaning, *_ in ROLES if role == properties.role)
        return f"Mark each selected object. {meaning}"

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Select objects in a scene of your own")
        return context.scene != blender_scene.find_scene() and any(
            map(can_be_marked, context.selected_objects)
        )

    def execute(self, context: Any) -> set[str]:
        for obj in filter(can_be_marked, context.selected_objects):
            if "SPAWN_ZONE" in (self.role, obj.groundtrace.role):  # what lies in a zone must be seen
                obj.display_type = "WIRE" if self.role == "SPAWN_ZONE" else "TEXTURED"
            obj.groundtrace.role = self.role
        return {"FINISHED"}
