"""Sends meshes that exist only in memory to the processes that rasterize them."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..core.camera import Camera
from ..core.mesh import Mesh
from ..core.poses import Floats
from ..core.render_passes import RenderPasses
from ..labelling.rasterizer import PosedMesh
from .render_verification import DepthAgreement, PassAgreement, agree_with_depth, agree_with_passes


@dataclass(frozen=True)
class CachedMesh:
    """Names a mesh cheaply enough to be sent with every task. Each process reads a shape once."""

    digest: str
    path: Path = field(compare=False)

    def load_m(self) -> Mesh:
        return _load_m(self)


@lru_cache(maxsize=256)
def _load_m(cached: CachedMesh) -> Mesh:
    with np.load(cached.path) as arrays:
        return Mesh(arrays["vertices"], arrays["faces"])


class MeshCache:
    """Keeps shapes in a folder, which must last until they have been rasterized."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cached: dict[Mesh, CachedMesh] = {}

    def add(self, mesh_m: Mesh) -> CachedMesh:
        if mesh_m not in self._cached:
            digest = hashlib.sha256(mesh_m.vertices.tobytes() + mesh_m.faces.tobytes()).hexdigest()
            path = self._folder / f"{digest}.npz"
            np.savez(path, vertices=mesh_m.vertices, faces=mesh_m.faces)
            self._cached[mesh_m] = CachedMesh(digest, path)
        return self._cached[mesh_m]


@dataclass(frozen=True)
class FrameToRasterize:
    """All that another process needs to rasterize one frame's instances."""

    camera: Camera
    meshes: list[CachedMesh]
    camera_from_model: list[Floats]
    unrendered: frozenset[int]

    def posed_meshes(self) -> list[PosedMesh]:
        pairs = zip(self.meshes, self.camera_from_model, strict=True)
        return [PosedMesh(mesh.load_m(), pose) for mesh, pose in pairs]


def verify_with_depth(task: tuple[FrameToRasterize, Floats]) -> DepthAgreement:
    frame, depth_m = task
    return agree_with_depth(frame.posed_meshes(), frame.camera, depth_m, frame.unrendered)


def verify_with_passes(task: tuple[FrameToRasterize, RenderPasses]) -> PassAgreement:
    frame, passes = task
    return agree_with_passes(frame.posed_meshes(), frame.camera, passes, frame.unrendered)
