"""What a dump keeps of a clip's target, so that points can be put on it and followed without Blender."""

import io
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.mesh import Mesh
from ...core.poses import Bools, Floats, Ints

TargetKind = Literal[
    "object_moving",
    "object_static",
    "robot_arm",
    "robot_hand",
    "pedestrian",
    "vehicle",
    "human_body",
    "dynamic_surface",
]
TARGET_KINDS = get_args(TargetKind)


def surface_file(scene: int) -> str:
    return f"clips/{scene:06d}/surface.npz"


def vertices_file(scene: int) -> str:
    """(T, N, 3) float32 in the model's frame. Only a target that deforms has one."""
    return f"clips/{scene:06d}/vertices.npy"


@dataclass(frozen=True)
class TargetSurface:
    vertices: Floats
    """(N, 3) at time 0, in the model's frame."""
    faces: Ints
    face_component: Ints
    face_part: Ints
    component_names: NDArray[np.str_]
    component_mesh_names: NDArray[np.str_]
    component_skinned: Bools
    part_names: NDArray[np.str_]

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def read(cls, root: Path, scene: int) -> "TargetSurface":
        path = root / surface_file(scene)
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return cls(*(arrays[field.name] for field in fields(cls)))
        except (OSError, KeyError, ValueError) as error:
            raise InputError(path, f"it cannot be read ({error})", "Restore the file") from None

    def mesh_at(self, root: Path, scene: int, time: int) -> Mesh:
        """The target's mesh at one time step, in the model's frame."""
        path = root / vertices_file(scene)
        if not path.exists():
            return Mesh(self.vertices, self.faces)
        return Mesh(np.load(path, mmap_mode="r")[time].astype(float), self.faces)
