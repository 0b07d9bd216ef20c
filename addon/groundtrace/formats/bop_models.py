"""The model folders of a BOP export, in millimetres."""

import io
import pickle
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.mesh import Mesh
from ..core.poses import Floats, pose
from ..datasets.bop.models import INFO_NAME, info_entry
from ..datasets.image import DatasetModel
from ..io.files import json_bytes
from ..io.mesh.model_files import write_ply
from ..models.keypoints import farthest_points
from ..models.remesh import resampled

_MM_PER_M = 1000
_GDRNPP_POINT_COUNTS = (4, 8, 12, 16, 20, 32, 64, 128, 256)


def write_models(
    models: Iterable[DatasetModel], shifts_m: dict[int, Floats], folder: Path, eval_folder: Path | None = None
) -> None:
    """Writes each mesh and models_info.json. With `eval_folder`, also what trainers and the evaluation need.

    `shifts_m` moves some of the models, by `obj_id`.
    """
    info = {}
    eval_info = {}
    keypoints = {}
    for model in models:
        key = str(model.obj_id)
        name = f"obj_{model.obj_id:06d}.ply"
        mesh_mm, about = _in_millimetres(model, shifts_m.get(model.obj_id))
        write_ply(folder / name, mesh_mm, as_text=True)
        info[key] = info_entry(mesh_mm) | about
        if eval_folder:
            even_mm = resampled(mesh_mm)
            write_ply(eval_folder / name, even_mm, as_text=True)
            eval_info[key] = info_entry(even_mm) | about
            keypoints[key] = _gdrnpp_keypoints(mesh_mm, even_mm)
    folder.mkdir(exist_ok=True)
    (folder / INFO_NAME).write_bytes(json_bytes(info))
    if eval_folder:
        eval_folder.mkdir(exist_ok=True)
        (eval_folder / INFO_NAME).write_bytes(json_bytes(eval_info))
        (folder / "fps_points.pkl").write_bytes(portable_pickle(keypoints))


def _in_millimetres(model: DatasetModel, shift_m: Floats | None) -> tuple[Mesh, dict[str, Any]]:
    """The mesh, and those keys of its entry that cannot be measured on it."""
    mesh_mm = model.read_m(appearance=True).scaled(_MM_PER_M)
    about = {
        key: value for key, value in model.info.items() if not key.startswith(("diameter", "min_", "size_"))
    }
    if shift_m is None and model.info_metres_per_unit == 1 / _MM_PER_M and not model.symmetry_search:
        return mesh_mm, about
    shift_mm = np.zeros(3) if shift_m is None else shift_m * _MM_PER_M
    about |= model.symmetries_m.in_frame(pose(np.eye(3) * _MM_PER_M, shift_mm)).to_bop()
    if shift_m is not None:
        about["model_from_source"] = pose(np.eye(3), shift_mm).ravel().tolist()
        if "model_from_file" in about:
            model_from_file = pose(np.eye(3), shift_mm) @ np.reshape(about["model_from_file"], (4, 4))
            about["model_from_file"] = model_from_file.ravel().tolist()
    return replace(mesh_mm, vertices=mesh_mm.vertices + shift_mm), about


def _gdrnpp_keypoints(mesh_mm: Mesh, even_mm: Mesh) -> dict[str, Floats]:
    points_mm = farthest_points(even_mm.vertices, max(_GDRNPP_POINT_COUNTS))
    centre_mm = mesh_mm.vertices.mean(axis=0)
    return {
        f"fps{count}_and_center": np.vstack([points_mm[:count], centre_mm]) / _MM_PER_M
        for count in _GDRNPP_POINT_COUNTS
    }


class _PortablePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def portable_pickle(content: Any) -> bytes:
    """Its arrays load in any numpy. Those that numpy 2 pickles fail in the old one that trainers pin."""
    buffer = io.BytesIO()
    _PortablePickler(buffer, protocol=4).dump(content)
    return buffer.getvalue()
