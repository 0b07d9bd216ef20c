"""A recipe's models, each read once, with all that placing its instances needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull

from ...core.baking import baked
from ...core.color import to_srgb
from ...core.material import UNCOLORED
from ...core.mesh import Mesh
from ...core.poses import Floats
from ...models.stable_poses import StablePoses, flat_bases, stable_poses
from ..recipe.assets import ModelSource
from ..recipe.model_setup import MeshOf
from .raycast import BvhMesh
from .simulation import Hull, convex_hull, hull_of_pieces

SHEET_GAP = 2e-3
"""Of its diagonal: how far a sheet stays above its support, so that a renderer can tell which is on top."""
_COLORS_LOOKED_AT = 4096


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """Its file is read when it is first needed."""

    key: str
    source: ModelSource
    mesh_of: MeshOf

    @cached_property
    def mesh(self) -> Mesh:
        """In metres and in the file's axes."""
        return self.mesh_of(self.source)

    @cached_property
    def shape(self) -> BvhMesh:
        return BvhMesh(self.mesh)

    @cached_property
    def hull(self) -> Hull:
        return convex_hull(self.mesh)

    @cached_property
    def concave_hull(self) -> Hull:
        return hull_of_pieces(self.mesh, self.source.pieces)

    @cached_property
    def stable_poses(self) -> StablePoses:
        return stable_poses(self.shape.outer_points)

    @cached_property
    def flat_bases(self) -> StablePoses:
        return flat_bases(self.mesh, self.stable_poses)

    @cached_property
    def footprint_m2(self) -> float:
        """About the area that it covers, as a mean over its stable poses."""
        stable = self.stable_poses
        hull = ConvexHull(stable.corners, qhull_options="QJ")
        area_vectors = Mesh(stable.corners, hull.simplices).area_vectors
        return float(stable.chances @ np.abs(stable.ups @ area_vectors.T).sum(axis=1) / 2)

    @cached_property
    def is_sheet(self) -> bool:
        """Whether a face that it lies on can be seen from above: it is open, or has next to no thickness."""
        mesh = self.mesh
        if not (mesh.is_closed or mesh.welded().is_closed):
            return True
        mean_thickness = 2 * abs(mesh.volume) / mesh.areas.sum()
        return bool(mean_thickness < SHEET_GAP * mesh.diagonal / 2)

    @cached_property
    def color(self) -> Floats:
        """The median colour, as sRGB from 0 to 1."""
        mesh = baked(self.mesh)
        colors = mesh.colors if mesh.texture is None else mesh.texture.reshape(-1, 3)
        if colors is None:
            return to_srgb(UNCOLORED.base_color)
        return np.median(colors[:: 1 + len(colors) // _COLORS_LOOKED_AT], axis=0) / 255

    @property
    def up(self) -> Floats:
        return np.eye(3)["xyz".index(self.source.up)]
