"""Adding the extension's classes to Blender, and taking all of them away again."""

from typing import Any

import bpy

from . import (
    job_operators,
    jobs,
    object_roles,
    operators,
    panel_settings,
    panels,
    render_operators,
    saved_settings,
    viewport_outlines,
    widgets,
)
from .inspection import label_operators, operators as inspecting, scene_sync

# In each module, a class comes after those that it refers to, and panels are in the order shown.
_MODULES = (
    panel_settings,
    object_roles,
    job_operators,
    operators,
    render_operators,
    inspecting,
    label_operators,
    widgets,
    panels,
)
_CLASSES = [
    value
    for module in _MODULES
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, bpy.types.bpy_struct)
    if value.__module__ == module.__name__ and value is not widgets.SidebarPanel
]
_shortcuts: list[tuple[Any, Any]] = []


def _add_shortcuts() -> None:
    """They act in the Inspect scene alone, and elsewhere leave the key to Blender."""
    configuration = bpy.context.window_manager.keyconfigs.addon
    if configuration is None:  # without a window
        return
    keymap = configuration.keymaps.new(name="Object Mode")

    def add(operator: str, **key: Any) -> Any:
        _shortcuts.append((keymap, keymap.keymap_items.new(operator, value="PRESS", **key)))
        return _shortcuts[-1][1].properties

    for operator, key in label_operators.SHORTCUTS.items():
        add(f"groundtrace.{operator}", **key)
    add("wm.call_menu", type="A", shift=True).name = label_operators.AddObjectMenu.bl_idname
    for arrow, step in (("LEFT_ARROW", -1), ("RIGHT_ARROW", 1)):
        properties = add("groundtrace.inspect_step", type=arrow)
        properties.step = step
        properties.is_shortcut = True


def register() -> None:
    for cls in _CLASSES:
        bpy.utils.register_class(cls)
    bpy.types.WindowManager.groundtrace = bpy.props.PointerProperty(type=panel_settings.PanelSettings)
    bpy.types.WindowManager.groundtrace_model = bpy.props.PointerProperty(type=inspecting.ModelChoice)
    bpy.types.Object.groundtrace = bpy.props.PointerProperty(type=object_roles.ObjectMark)
    for event, handler in saved_settings.HANDLERS.items():
        getattr(bpy.app.handlers, event).append(handler)
    jobs.listeners[:] = [scene_sync.job_ended, operators.job_ended, render_operators.job_ended]
    bpy.app.timers.register(scene_sync.keep_current, persistent=True)
    viewport_outlines.register()
    _add_shortcuts()


def unregister() -> None:
    jobs.stop_all()
    viewport_outlines.unregister()
    while _shortcuts:
        keymap, item = _shortcuts.pop()
        keymap.keymap_items.remove(item)
    widgets.forget_thumbnails()
    if bpy.app.timers.is_registered(scene_sync.keep_current):
        bpy.app.timers.unregister(scene_sync.keep_current)
    for event, handler in saved_settings.HANDLERS.items():
        getattr(bpy.app.handlers, event).remove(handler)
    for window_manager in bpy.data.window_managers:  # its values would outlive the property
        window_manager.property_unset("groundtrace")
    del bpy.types.Object.groundtrace
    del bpy.types.WindowManager.groundtrace
    del bpy.types.WindowManager.groundtrace_model
    for cls in reversed(_CLASSES):
        bpy.utils.unregister_class(cls)
