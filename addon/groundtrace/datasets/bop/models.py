"""A dataset's folder of models."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.mesh import Mesh, diameter
from ...core.messages import flag
from ...io.files import list_names, read_json
from ...io.mesh.model_files import SUFFIXES, read_mesh
from .layout import subfolders

INFO_NAME = "models_info.json"
_MODEL_FILE = re.compile(r"obj_(\d+)(\.\w+)", re.IGNORECASE)
_PREFERRED = ("models", "models_cad", "models_reconst")


@dataclass(frozen=True)
class MeshFile:
    """Names a mesh cheaply enough to be sent with every task. Each process reads the file once."""

    path: Path
    metres_per_unit: float

    def load_m(self) -> Mesh:
        status = self.path.stat()
        return _load_m(self, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=256)
def _load_m(file: MeshFile, *_version: int) -> Mesh:
    return read_mesh(file.path).scaled(file.metres_per_unit)


@dataclass(frozen=True)
class Models:
    folder: Path

    @cached_property
    def files(self) -> dict[int, Path]:
        """The mesh files by object id. Where an id has several formats, PLY wins."""
        matches = [match for name in list_names(self.folder) if (match := _MODEL_FILE.fullmatch(name))]
        return {
            int(match[1]): self.folder / match[0]
            for suffix in reversed(SUFFIXES)
            for match in matches
            if match[2].lower() == suffix
        }

    @cached_property
    def info(self) -> dict[int, dict[str, Any]]:
        path = self.folder / INFO_NAME
        content = read_json(path) if path.is_file() else {}
        if not isinstance(content, dict):
            raise InputError(path, "it is not a JSON object keyed by object id", "Restore the file")
        return {int(k): v for k, v in content.items() if k.strip().isdecimal() and isinstance(v, dict)}

    def file(self, obj_id: int) -> Path:
        if obj_id not in self.files:
            cause = f"there is no model for object {obj_id} (obj_{obj_id:06d}.ply)"
            raise InputError(self.folder, cause, "Add it, or name the right folder with " + flag("models"))
        return self.files[obj_id]

    def declared_box(self, obj_id: int) -> Mesh | None:
        """The bounding box that models_info.json gives, in the models' unit."""
        try:
            low = np.array([float(self.info[obj_id][f"min_{axis}"]) for axis in "xyz"])
            size = np.array([float(self.info[obj_id][f"size_{axis}"]) for axis in "xyz"])
        except (KeyError, TypeError, ValueError):
            return None
        return Mesh.box(low, low + size) if np.isfinite([low, size]).all() and size.max() > 0 else None


def find_models(root: Path, chosen: Path | None = None) -> Models:
    """The folder that was chosen, or the dataset's full-resolution set. It may hold no model."""
    if chosen is not None:
        folder = chosen if chosen.is_dir() else root / chosen
        if not folder.is_dir():
            raise InputError(chosen, "there is no such folder", "Give the folder that holds obj_NNNNNN.ply")
        return Models(folder.absolute())

    def rank(models: Models) -> tuple[bool, bool, int]:
        name = models.folder.name.lower()
        preference = _PREFERRED.index(name) if name in _PREFERRED else len(_PREFERRED)
        return not models.files, "eval" in name, preference

    return min(map(Models, model_folders(root)), key=rank, default=Models(root / "models"))


def model_folders(root: Path) -> list[Path]:
    return [folder for folder in subfolders(root) if re.match(r"(object_)?models", folder.name.lower())]


def info_entry(mesh: Mesh) -> dict[str, Any]:
    """A mesh's entry in models_info.json, in the mesh's unit."""
    low, high = mesh.bounds
    entry: dict[str, Any] = {"diameter": diameter(mesh)}
    entry |= {f"min_{axis}": float(value) for axis, value in zip("xyz", low, strict=True)}
    return entry | {f"size_{axis}": float(value) for axis, value in zip("xyz", high - low, strict=True)}
