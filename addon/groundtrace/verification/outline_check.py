"""Whether a posed mesh covers the pixels at which a render shows its instance.

Its contour edges alone can show that, far more cheaply than rasterizing it. The contour of the triangles that
face the camera winds around a pixel once for each of them that covers it.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..core.camera import Box, Camera
from ..core.frustum import NEAR_M
from ..core.mask import Mask
from ..core.mesh import Mesh
from ..core.poses import Floats, Ints, transform
from ..labelling.masks import InstanceMasks
from ..labelling.rasterizer import PosedMesh
from . import tolerances as tol


def strays_from_pose(masks: InstanceMasks) -> bool:
    """Whether more of an instance's recorded pixels lie beside its posed mesh than edge effects explain."""
    return masks.unexplained_count > tol.STRAY_PX + tol.STRAY_SHARE * masks.visible.count


class _Edges(NamedTuple):
    ends: Ints
    """(E, 2) vertices, the lower index first."""
    of_faces: Ints
    """(F, 3): each side's edge times 2, plus 1 if the face walks it backwards."""
    plane_offsets: Floats
    """(F,): the product of a face's area vector with any point on it."""


_edges_by_mesh: WeakKeyDictionary[Mesh, _Edges] = WeakKeyDictionary()


def _edges(mesh: Mesh) -> _Edges:
    if mesh not in _edges_by_mesh:
        start = mesh.faces.astype(np.int64)
        end = np.roll(start, -1, axis=1)
        keys, edge = np.unique(np.minimum(start, end) << 32 | np.maximum(start, end), return_inverse=True)
        ends = np.column_stack([keys >> 32, keys & 0xFFFF_FFFF])
        offsets = np.einsum("ij,ij->i", mesh.area_vectors, mesh.vertices[start[:, 0]])
        _edges_by_mesh[mesh] = _Edges(ends, 2 * edge.reshape(-1, 3) + (start > end), offsets)
    return _edges_by_mesh[mesh]


def most_uncovered_px(posed: PosedMesh, camera: Camera, mask: Mask) -> int:
    """At most so many of the mask's pixels lie beside the posed mesh.

    It is exact for a closed mesh before a pinhole camera, and may be far too many for any other.
    """
    mesh = posed.mesh_m
    pose = posed.camera_from_model
    is_in_front = transform(pose, mesh.corners)[:, 2].min() > NEAR_M
    if camera.lens or not mask.count or not is_in_front or not abs(np.linalg.det(pose)) > 0:
        return mask.count
    edges = _edges(mesh)
    viewpoint = np.linalg.inv(pose)[:3, 3]
    facing = np.flatnonzero(mesh.area_vectors @ viewpoint > edges.plane_offsets)
    walks = np.bincount(edges.of_faces.take(facing, axis=0).ravel(), minlength=2 * len(edges.ends))
    contour = np.flatnonzero(walks[::2] != walks[1::2])
    ends_px = camera.project(transform(pose, mesh.vertices[edges.ends[contour].ravel()])).reshape(-1, 2, 2)
    windings = _winding_numbers(ends_px, walks[2 * contour] - walks[2 * contour + 1], mask.box)
    return int(np.count_nonzero(mask.pixels & (windings == 0)))


def _winding_numbers(ends_px: Floats, multiples: Ints, box: Box) -> Floats:
    """How often (E, 2, 2) edges, each walked so many times, wind around each pixel of the box."""
    height, width = box.shape
    (x0, y0), (x1, y1) = (ends_px - box[:2]).transpose(1, 2, 0)
    first_rows = np.ceil(np.minimum(y0, y1)).clip(0, height).astype(int)
    counts = np.ceil(np.maximum(y0, y1)).clip(0, height).astype(int) - first_rows
    edge = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(len(edge)) - (np.cumsum(counts) - counts - first_rows)[edge]
    rise = (y1 - y0)[edge]
    columns = np.ceil(x0[edge] + (rows - y0[edge]) * (x1 - x0)[edge] / rise).clip(0, width).astype(int)
    steps = np.bincount(rows * (width + 1) + columns, np.sign(rise) * multiples[edge], height * (width + 1))
    return steps.reshape(height, width + 1)[:, :-1].cumsum(axis=1)
