"""Where the models say that each pose should appear, from the meshes, from their boxes, or from nothing."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...core.camera import Box, Camera
from ...core.frustum import extent, side_planes, touches
from ...core.mesh import Mesh, outermost_points
from ...core.poses import Bools, Floats, transform
from ...datasets.bop.dataset import SceneSource
from ...datasets.bop.gt_info import edges_of
from ...labelling.options import PROFILES

_SUPPORT_POINTS = 96  # enough to span a mesh's hull to a few percent
_EDGE_SLACK_PX = 2.5  # renderers sample pixels at different places, and boxes are rounded
_OVERSHOOT_SHARE = 0.05  # of its size, by which a label may pass its mesh, which may be a simplified copy
_SUPPORT_ERROR_SHARE = 0.03  # of its size, by which the support points may miss a mesh's box
_LEAST_AREA_SHARE = 0.5  # thin parts fall between pixels, so a label may be this much smaller than its mesh
_THIN_PX = 4  # a sliver narrower than this may cover no pixel's centre
_NEAR_ORIGIN_M = 0.3  # a part of unknown shape whose origin is this near may reach up to the camera
_ORIGIN_MARGIN = 0.15  # of a box's size: an origin may lie on a model's edge, or just beside it
_DOUBTFUL_PX = 2.0  # a box that misses an exact mesh's by more has its masks read


class KnownShape(NamedTuple):
    mesh_m: Mesh
    is_exact: bool
    """False for a bounding box, which only says where the object is not."""


@dataclass(frozen=True, eq=False)
class Projection:
    shape: KnownShape | None
    camera_from_model: Floats
    camera: Camera
    margin_px: int

    def _extent(self, box: Box) -> Floats | None:
        if self.shape is None:
            return None
        return extent(self.shape.mesh_m, self.camera_from_model, self.camera, box.grown(1))

    @cached_property
    def in_image(self) -> Floats | None:
        return self._extent(self.camera.image)

    @cached_property
    def on_canvas(self) -> Floats | None:
        return self._extent(self.camera.canvas)

    @cached_property
    def outside(self) -> bool:
        """Whether the pose is certain to clear the image and its margin."""
        if self.shape is None:
            return False
        near_image = self.camera.image.grown(self.margin_px)
        return not touches(self.shape.mesh_m, self.camera_from_model, self.camera, near_image)

    @cached_property
    def is_tight(self) -> bool:
        """Whether labels should fill the extent."""
        return self.shape is not None and self.shape.is_exact and not self.is_too_near

    @property
    def is_too_near(self) -> bool:
        """Whether BlenderProc's near plane may have cut parts off the pose's labels."""
        if self.shape is None:
            return bool(np.linalg.norm(self.camera_from_model[:3, 3]) <= _NEAR_ORIGIN_M)
        nearest_m = transform(self.camera_from_model, self.shape.mesh_m.corners)[:, 2].min()
        return bool(nearest_m <= PROFILES["blenderproc"].near_m)

    @property
    def origin_in_image(self) -> bool:
        u, v = self.camera.project(self.camera_from_model[:3, 3])
        is_in_front = self.camera_from_model[2, 3] > 0
        return bool(is_in_front and 0 <= u < self.camera.width and 0 <= v < self.camera.height)

    def misfit(self, edges: Floats, expected: Floats | None, *, whole: bool) -> float:
        """How far, in pixels, a label's box is from the expected one; `inf` if it cannot be this pose's.

        A visible part, which is not `whole`, only has to lie inside.
        """
        if self.shape is None:
            return 0.0
        if expected is None:
            return np.inf
        size = expected[2:] - expected[:2]
        inwards = (edges - expected) * (1, 1, -1, -1)
        if -inwards.min() > _EDGE_SLACK_PX + _OVERSHOOT_SHARE * size.max():
            return np.inf
        label_area = np.prod(edges[2:] - edges[:2] + 2 * _EDGE_SLACK_PX)
        if whole and self.is_tight and label_area < _LEAST_AREA_SHARE * size.prod():
            # A part that runs along the image's edge, just outside it, widens the extent and has no pixel.
            inner = self._extent(self.camera.image.grown(-2)) if expected is self.in_image else expected
            if inner is not None and label_area < _LEAST_AREA_SHARE * np.prod(inner[2:] - inner[:2]):
                return np.inf
        return float(np.abs(inwards).mean())

    def row_misfit(self, whole_edges: Floats) -> float:
        """The misfit of a row's `bbox_obj`, which some datasets cut at the image's edge and some do not."""
        uncut = self.misfit(whole_edges, self.on_canvas, whole=True)
        return min(uncut, self.misfit(whole_edges, self.in_image, whole=True))

    @property
    def may_be_empty(self) -> bool:
        """Whether this pose can have a full mask with no pixel."""
        if not self.is_tight or self.in_image is None:
            return True
        return bool((self.in_image[2:] - self.in_image[:2]).min() < _THIN_PX)


@lru_cache(maxsize=512)
def _support_points(mesh: Mesh) -> Floats:
    """(4, P + 8): points that span the mesh's hull to a few percent, and then its box's corners."""
    support = np.resize(outermost_points(mesh.vertices, _SUPPORT_POINTS), (_SUPPORT_POINTS, 3))
    points = np.concatenate([support, mesh.corners])
    return np.vstack([points.T, np.ones(len(points))])


def _homogeneous_pixels(camera: Camera, points: Floats) -> Floats:
    """(N, 3, P) points in the camera's frame to their column and row, each times z, and z."""
    if camera.lens is None:
        return camera.K @ points
    z = points[:, 2:]
    return np.concatenate([camera.project(points.swapaxes(1, 2)).swapaxes(1, 2) * z, z], axis=1)


class Projections:
    """One scene's shapes, with tests that settle most poses of an image at once."""

    def __init__(self, source: SceneSource | None, margin_px: int) -> None:
        self._source = source
        self._margin_px = margin_px
        self._shapes: dict[int, KnownShape | None] = {}

    def shape(self, obj_id: int) -> KnownShape | None:
        if obj_id not in self._shapes:
            source = self._source
            mesh = source.shape_m(obj_id) if source else None
            self._shapes[obj_id] = (
                KnownShape(mesh, obj_id in source.models.files) if source and mesh else None
            )
        return self._shapes[obj_id]

    def of(self, obj_ids: list[int], poses_m: Floats, camera: Camera) -> list[Projection]:
        pairs = zip(obj_ids, poses_m, strict=True)
        return [Projection(self.shape(obj_id), pose, camera, self._margin_px) for obj_id, pose in pairs]

    def screen(
        self, obj_ids: list[int], poses_m: Floats, camera: Camera, boxes: Floats
    ) -> tuple[Bools, Bools]:
        """Which poses are outside, and which (N, 4) label boxes deserve a closer look. A NaN box does not."""
        shapes = [self.shape(obj_id) for obj_id in obj_ids]
        outside = np.zeros(len(shapes), dtype=bool)
        doubtful = np.zeros(len(shapes), dtype=bool)
        known = np.flatnonzero([shape is not None for shape in shapes])
        if not len(known):
            return outside, doubtful
        points = np.array([_support_points(shape.mesh_m) for shape in shapes if shape])
        pixels = _homogeneous_pixels(camera, poses_m[known, :3] @ points)
        # A box that is wholly beyond one side is outside, and one support point within all four is inside.
        beyond = side_planes(camera.image.grown(self._margin_px)) @ pixels < 0
        if camera.lens is None:  # which may bend an edge between two such corners into the image
            outside[known] = beyond[..., _SUPPORT_POINTS:].all(axis=2).any(axis=1)
        unsettled = ~outside[known] & beyond[..., :_SUPPORT_POINTS].any(axis=1).all(axis=1)
        for k in known[unsettled]:
            outside[k] = Projection(shapes[k], poses_m[k], camera, self._margin_px).outside

        with np.errstate(divide="ignore", invalid="ignore"):
            projected = pixels[:, :2, :_SUPPORT_POINTS] / pixels[:, 2:, :_SUPPORT_POINTS]
        expected = np.concatenate([projected.min(axis=2), projected.max(axis=2)], axis=1)
        inwards = (boxes[known] - expected) * (1, 1, -1, -1)
        size = (expected[:, 2:] - expected[:, :2]).max(axis=1)
        is_exact = np.array([shape.is_exact for shape in shapes if shape])
        off_px = np.where(is_exact, np.abs(inwards).max(axis=1), -inwards.min(axis=1))
        is_off = off_px > _EDGE_SLACK_PX + _SUPPORT_ERROR_SHARE * size
        reaches_behind = (pixels[:, 2].min(axis=1) <= 0) & ~np.isnan(boxes[known, 0])
        for k in known[is_off | reaches_behind]:
            projection = Projection(shapes[k], poses_m[k], camera, self._margin_px)
            misfit = projection.row_misfit(boxes[k])
            doubtful[k] = misfit > _DOUBTFUL_PX if projection.is_tight else np.isinf(misfit)
        return outside, doubtful


def boxes_contain(boxes: Floats, origins_px: Floats) -> Bools:
    """Whether each of (..., 4) boxes holds its one of (..., 2) projected origins. A NaN box holds none."""
    margins = _ORIGIN_MARGIN * (boxes[..., 2:] - boxes[..., :2] + 1)
    return ((origins_px >= boxes[..., :2] - margins) & (origins_px <= boxes[..., 2:] + margins)).all(axis=-1)


def mask_misfit(projection: Projection, box: Box, *, whole: bool) -> float:
    if not box.area:
        return 0.0 if projection.may_be_empty or not whole else np.inf
    return projection.misfit(edges_of(box), projection.in_image, whole=whole)
