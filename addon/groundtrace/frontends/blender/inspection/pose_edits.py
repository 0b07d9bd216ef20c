"""The poses that the user has moved in Inspect, and that are not saved yet."""

from typing import Any

from ....core.errors import InputError
from . import blender_scene

# Blender keeps an object's place in single precision.
_ROUNDING = 1e-6
_STRETCH_THAT_IS_ROUNDING = 1e-4


def moved_models() -> list[Any]:
    scene = blender_scene.find_scene()
    return [model for model in blender_scene.models_in(scene) if is_moved(model)] if scene else []


def is_moved(model: Any) -> bool:
    home = model[blender_scene.MARK].get("home")
    if home is None:  # it has no pose in the dataset
        return False
    now = (value for row in _place(model) for value in row)
    return any(abs(value - was) > _ROUNDING for value, was in zip(now, home, strict=True))


def _place(model: Any) -> Any:
    """`matrix_world` lags behind a script that has just set the location."""
    return model.matrix_world if model.parent else model.matrix_basis


def unsaved_moves() -> list[dict[str, Any]]:
    """Each as the fields of a `tools.moving.PoseMove`.

    Raises:
        InputError: A model was scaled or copied, which no pose can describe.
    """
    import numpy as np

    from ....core.poses import split_stretch

    scene = blender_scene.find_scene()
    indices = [model[blender_scene.MARK]["index"] for model in blender_scene.models_in(scene)]
    found = []
    for model in moved_models():
        facts = model[blender_scene.MARK]
        if indices.count(facts["index"]) > 1:
            raise InputError(facts["name"], "it was copied, and no pose can be added here", "Delete the copy")
        # Only the move is taken from Blender. The stored pose keeps its digits, and its own oddities.
        model_from_moved = np.linalg.inv(np.reshape(facts["home"], (4, 4))) @ np.array(_place(model))
        rigid, stretch = split_stretch(model_from_moved)
        if not np.allclose(stretch, np.eye(3), atol=_STRETCH_THAT_IS_ROUNDING):
            raise InputError(
                facts["name"], "it was scaled, and a pose has no scale", "Clear its scale (Alt S)"
            )
        before = np.reshape(facts["stored"], (4, 4))
        poses = {"before": before.tolist(), "after": (before @ rigid).tolist()}
        found.append({"index": facts["index"], "obj_id": facts["obj_id"], **poses})
    return found
