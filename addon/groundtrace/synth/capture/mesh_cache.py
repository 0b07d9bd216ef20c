"""Sends meshes that exist only in memory to the processes that rasterize them, which have no bpy."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...core.mesh import Mesh
from ...core.poses import Floats
from ...core.render_passes import RenderPasses
from ...datasets.image import Image, posed_meshes
from ...verification.render_verification import (
    DepthAgreement,
    PassAgreement,
    agree_with_depth,
    agree_with_passes,
)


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


def compare_with_depth(task: tuple[Image, Floats]) -> DepthAgreement:
    image, depth_m = task
    return agree_with_depth(posed_meshes(image), image.camera, depth_m, _unrendered(image))


def compare_with_passes(task: tuple[Image, RenderPasses]) -> PassAgreement:
    image, passes = task
    return agree_with_passes(posed_meshes(image), image.camera, passes, _unrendered(image))


def _unrendered(image: Image) -> frozenset[int]:
    return frozenset(instance.index for instance in image.instances if not instance.is_rendered)
