"""The poses that the user has moved, copied or deleted in Inspect, and that are not saved yet."""

import json
from collections.abc import Collection
from typing import Any

from ....core.errors import InputError
from .blender_scene import MARK, editable_models, find_scene

# Blender keeps an object's place in single precision.
_ROUNDING = 1e-6
_STRETCH_THAT_IS_ROUNDING = 1e-4


def unsaved_count() -> int:
    scene = find_scene()
    if not scene:
        return 0
    copies = _copies(scene)
    return len(_deleted(scene)) + sum(model in copies or is_moved(model) for model in editable_models(scene))


def is_moved(model: Any) -> bool:
    home = model[MARK].get("home")
    if home is None:  # it has no pose in the dataset
        return False
    now = (value for row in _place(model) for value in row)
    return any(abs(value - was) > _ROUNDING for value, was in zip(now, home, strict=True))


def _place(model: Any) -> Any:
    """`matrix_world` lags behind a script that has just set the location."""
    return model.matrix_world if model.parent else model.matrix_basis


def _copies(scene: Any) -> list[Any]:
    """The models that Blender's Duplicate has made. A copy's name is the original's with a suffix."""
    originals: dict[int, Any] = {}
    models = sorted(editable_models(scene), key=lambda model: model.name)
    return [model for model in models if originals.setdefault(model[MARK]["index"], model) != model]


def _deleted(scene: Any) -> list[dict[str, Any]]:
    present = {model[MARK]["index"] for model in editable_models(scene)}
    return [pose for pose in json.loads(scene[MARK].get("poses", "[]")) if pose["index"] not in present]


def unsaved_edits(chosen: Collection[Any] = ()) -> list[dict[str, Any]]:
    """Each as the fields of a `tools.edit_poses.PoseEdit`. `chosen` models come first, even if unchanged.

    Raises:
        InputError: A model was scaled, which no pose can describe.
    """
    scene = find_scene()
    copies = _copies(scene)
    others = [model for model in editable_models(scene) if model not in chosen]
    changed = [model for model in others if model in copies or is_moved(model)]
    edits = [_edit_of(model, model in copies) for model in (*chosen, *changed)]
    return edits + [pose | {"after": None} for pose in _deleted(scene)]


def _edit_of(model: Any, is_copy: bool) -> dict[str, Any]:
    import numpy as np

    from ....core.poses import split_stretch

    facts = model[MARK]
    before = after = np.reshape(facts["stored"], (4, 4))
    if is_moved(model):
        # Only the move is taken from Blender. The stored pose keeps its digits, and its own oddities.
        model_from_moved = np.linalg.inv(np.reshape(facts["home"], (4, 4))) @ np.array(_place(model))
        rigid, stretch = split_stretch(model_from_moved)
        if not np.allclose(stretch, np.eye(3), atol=_STRETCH_THAT_IS_ROUNDING):
            raise InputError(
                facts["name"], "it was scaled, and a pose has no scale", "Clear its scale (Alt S)"
            )
        after = before @ rigid
    poses = {"before": None if is_copy else before.tolist(), "after": after.tolist()}
    return {"index": facts["index"], "obj_id": facts["obj_id"], **poses}
