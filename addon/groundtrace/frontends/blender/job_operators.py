"""How an operator runs a job. A click leaves the job running, and a call from a script waits for it."""
# mypy: disable-error-code="misc, valid-type"
# ruff: noqa: RUF012

from functools import partial
from pathlib import Path
from typing import Any

import bpy

from ...core.errors import GroundtraceError
from ...core.options import every_option
from . import jobs
from .messages import refusal
from .panel_settings import values_of
from .properties import setting_name
from .tasks import TASK_OPTIONS, property_name

_REPORTED_AS = {"done": "INFO", "problems": "WARNING", "cancelled": "WARNING", "failed": "ERROR"}


class RunsJob:
    """The base of an operator that starts a worker."""

    task: str
    """The worker's function. It is called with the operator's properties."""
    panel_names: dict[str, str] = {}
    """The panel's setting for a property, where that has another name."""

    options: Any
    properties: Any
    report: Any

    @classmethod
    def poll(cls: Any, context: Any) -> bool:
        if jobs.running():
            cls.poll_message_set("Another groundtrace job is running")
        return not jobs.running()

    def arguments(self, context: Any) -> dict[str, Any]:
        return values_of(self.properties)

    def prepare(self, context: Any, folder: Path) -> dict[str, Any]:
        """See `worker_process.Preparation`."""
        return {}

    def why_not(self, context: Any, arguments: dict[str, Any]) -> str | None:
        needed = {"dataset": "Choose a dataset first", "other": "Choose the dataset to compare with"}
        return next((message for name, message in needed.items() if arguments.get(name) == ""), None)

    def take_from_panel(self, context: Any) -> None:
        """Gives each property that the button did not set the panel's value."""
        declared = every_option(TASK_OPTIONS[self.task]) if self.task in TASK_OPTIONS else []
        setting_of = {property_name(one): setting_name(self.task, one) for one in declared} | self.panel_names
        settings = context.window_manager.groundtrace
        for name in values_of(self.properties):
            setting = setting_of.get(name, name)
            if not self.properties.is_property_set(name) and hasattr(settings, setting):
                setattr(self, name, getattr(settings, setting))

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.take_from_panel(context)
        return self.execute(context)

    def execute(self, context: Any) -> set[str]:
        try:
            arguments = self.arguments(context)
            reason = self.why_not(context, arguments)
        except GroundtraceError as error:
            reason = "\n".join(refusal(error))
        if reason:
            self.report({"ERROR"}, reason)
            return {"CANCELLED"}
        blocking = bpy.app.background or not self.options.is_invoke
        job = jobs.run(self.task, arguments, blocking=blocking, prepare=partial(self.prepare, context))
        if job.outcome is None:
            bpy.ops.groundtrace.watch("INVOKE_DEFAULT")
            jobs.redraw_views("UI")
            return {"FINISHED"}
        level = _REPORTED_AS[job.outcome.status]
        # An error gets a pop-up. The rest goes to the status bar, which has one line.
        self.report({level}, job.outcome.text if level == "ERROR" else job.outcome.text.replace("\n", " "))
        return {"CANCELLED" if job.outcome.status in ("cancelled", "failed") else "FINISHED"}


class UnavailableOperator(bpy.types.Operator):
    """Stands in for a button that cannot be used now.

    Blender keeps the button under the pointer grey for as long as it is the same button.
    """

    bl_idname = "groundtrace.unavailable"
    bl_label = ""
    bl_description = "Not now"
    bl_options = {"INTERNAL"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set(
            "Another groundtrace job is running" if jobs.running() else "It has nothing to work on"
        )
        return False

    def execute(self, context: Any) -> set[str]:
        return {"CANCELLED"}


class CancelOperator(bpy.types.Operator):
    """Stop the running job (Esc)"""

    bl_idname = "groundtrace.cancel"
    bl_label = "Cancel"
    bl_options = {"INTERNAL"}

    def execute(self, context: Any) -> set[str]:
        if job := jobs.running():
            job.child.cancel()
            jobs.redraw_views("UI")
        return {"FINISHED"}


class WatchOperator(bpy.types.Operator):
    """Listen for Esc while a job runs, and report its end in the status bar"""

    bl_idname = "groundtrace.watch"
    bl_label = "groundtrace"
    bl_options = {"INTERNAL"}

    def invoke(self, context: Any, event: Any) -> set[str]:
        self._job = jobs.latest
        # Without events of its own it would learn of the job's end only when the pointer moves.
        self._timer = context.window_manager.event_timer_add(
            jobs.SECONDS_BETWEEN_POLLS, window=context.window
        )
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Any, event: Any) -> set[str]:
        assert self._job
        if outcome := self._job.outcome:
            # An error would open a pop-up, over whatever the user has turned to since.
            self.report({"INFO" if outcome.status == "done" else "WARNING"}, outcome.headline)
            self.cancel(context)
            return {"FINISHED", "PASS_THROUGH"}
        if event.type == "ESC" and event.value == "PRESS":
            bpy.ops.groundtrace.cancel()
            return {"RUNNING_MODAL"}
        return {"PASS_THROUGH"}

    def cancel(self, context: Any) -> None:
        context.window_manager.event_timer_remove(self._timer)
