"""The marks of the copied scene, joined to its objects."""

from collections.abc import Mapping, Sequence

import bpy

from ....core.errors import InputError
from ....synth.blender.temporary_settings import curves_of
from ....synth.capture.depsgraph.frames import assemblies_of
from ....synth.capture.targets import Target
from ....synth.recipe.schema import MAX_ACTORS
from ..tasks import MarkedObject


class MarkedScene:
    """It takes the spawn zones out of the render."""

    def __init__(self, marks: Sequence[MarkedObject]) -> None:
        objects = {obj.name_full: obj for obj in bpy.context.scene.objects}
        self.zones = [(objects[mark.name], mark) for mark in marks if mark.role == "SPAWN_ZONE"]
        self._actors = {objects[mark.name]: mark for mark in marks if mark.role != "SPAWN_ZONE"}
        if len(self._actors) > MAX_ACTORS:
            cause = f"{len(self._actors):,} targets and distractors are past the limit of {MAX_ACTORS:,}"
            raise InputError("the scene", cause, "Mark fewer")
        for obj, _ in self.zones:
            hide_from_render(obj)

    def targets(self, known_ids: Mapping[str, int]) -> list[Target]:
        """Distractors are among them. A class that is not known gets the next free id, by its name."""
        ids = dict(known_ids)
        names = {mark.class_name for mark in self._actors.values() if mark.role == "TARGET"}
        for name in sorted(names, key=lambda name: (name.casefold(), name)):
            ids.setdefault(name, max(ids.values(), default=0) + 1)
        pairs = zip(assemblies_of(list(self._actors)), self._actors.values(), strict=True)
        return [
            Target(assembly, ids[mark.class_name] if mark.role == "TARGET" else None, mark.class_name)
            for assembly, mark in pairs
        ]


def hide_from_render(obj: bpy.types.Object) -> None:
    for curve in curves_of(obj, "hide_render"):
        curve.mute = True
    obj.hide_render = True
