"""What a recipe asks of its models before Blender starts: centring, symmetries and collision pieces."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import GroundtraceWarning
from ...core.mesh import FAR_ORIGIN, Mesh
from ...core.poses import Floats, pose
from ...io.mesh.model_files import read_model
from ...models.symmetries import SearchSettings, Symmetries, false_symmetries
from .assets import ModelSource
from .configuration import SpawnGroup
from .schema import AutoSymmetries, Recentre

MeshOf = Callable[[ModelSource], Mesh]
"""Gives a model's mesh in metres, in the frame that its poses refer to."""

_MM_PER_M = 1000


def mesh_reader(blender: Path | None) -> MeshOf:
    """Reads each file once, for as long as the result is kept."""
    read = cache(lambda path, body: read_model(Path(path), body=body, blender=blender))
    return lambda model: _in_model_frame(read(model.path, model.body), model)


def _in_model_frame(mesh: Mesh, model: ModelSource) -> Mesh:
    return mesh.transformed(pose(np.diag(model.to_metres), model.shift_m))


def prepare_models(
    models: Sequence[ModelSource], groups: Sequence[SpawnGroup], recentre: Recentre, mesh_of: MeshOf
) -> None:
    """Fills in the models of these groups, and warns of what would spoil their labels."""
    concave = {index for group in groups if group.zone.is_concave for index in group.models}
    for index in sorted({index for group in groups for index in group.models}):
        model = models[index]
        _recentre(model, recentre)
        if model.symmetry_search:
            model.found_symmetries = _found_symmetries(model, model.symmetry_search, mesh_of(model))
        elif model.symmetries:
            _warn_of_false_symmetries(model, mesh_of(model))
        if index in concave:
            from ...models.convex_decomposition import (
                convex_pieces,  # loads scipy, which most recipes do not need here
            )

            model.pieces = convex_pieces(mesh_of(model))


def _recentre(model: ModelSource, recentre: Recentre) -> None:
    centre_m = np.array(model.centre_m)
    distance_m = np.linalg.norm(centre_m)
    is_far = distance_m > FAR_ORIGIN * model.diameter_m
    if recentre is True or (recentre == "far" and is_far):
        model.unshifted_symmetries = model.symmetries
        set_shift(model, (-centre_m).round(9) + 0.0)
    elif is_far and model.label is not None:
        warnings.warn(
            f"{model.path} lies {distance_m:.3g} m from its origin, which breaks BOP's metrics."
            " In a new run, set `recentre: far` in the recipe.",
            GroundtraceWarning,
            stacklevel=2,
        )


def set_shift(model: ModelSource, shift_m: Floats) -> None:
    """Moves a model that is centred, with its symmetries and its convex pieces."""

    def moved(entry: dict[str, Any], by_m: Floats) -> dict[str, Any]:
        symmetries = Symmetries.from_bop(entry, model.path, model.name)
        return symmetries.in_frame(pose(np.eye(3), by_m * _MM_PER_M)).to_bop()

    change_m = shift_m - model.shift_m
    model.shift_m = tuple(shift_m.tolist())
    model.symmetries = moved(model.unshifted_symmetries, shift_m)
    model.found_symmetries = moved(model.found_symmetries, change_m)
    model.pieces = [list(map(tuple, (piece + change_m).tolist())) for piece in model.pieces]


def _found_symmetries(model: ModelSource, search: AutoSymmetries, mesh_m: Mesh) -> dict[str, Any]:
    from ...models.symmetry_search import cached_symmetries  # loads scipy

    if search.texture and not mesh_m.has_color:
        message = f"No colours were read from {model.path}, so its symmetries are those of its shape."
        warnings.warn(message, GroundtraceWarning, stacklevel=2)
    settings = SearchSettings(search.tolerance, search.texture)
    return cached_symmetries(mesh_m.scaled(_MM_PER_M), settings).to_bop()


def _warn_of_false_symmetries(model: ModelSource, mesh_m: Mesh) -> None:
    declared = Symmetries.from_bop(model.symmetries, model.path, model.name)
    if faults := list(false_symmetries(mesh_m.scaled(_MM_PER_M), declared)):
        warnings.warn(
            f"{model.path} lacks {len(faults)} of the symmetries declared for it: {faults[0]}."
            " Correct them, or set `symmetries: auto`.",
            GroundtraceWarning,
            stacklevel=2,
        )
