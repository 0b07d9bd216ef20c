"""Scores one image's poses under any `Correction`, against its depth or else its boxes, without OpenGL."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.mesh import Mesh
from ...core.poses import Floats
from ...datasets.bop.dataset import SceneSource
from ...datasets.bop.gt_info import Rows
from ...datasets.pose_check import depth_map_of
from ...verification.depth_residuals import DepthMap, SurfaceSamples, surface_samples
from ...verification.sampled_pose_check import SAMPLES, PoseScores, score_samples
from .corrections import Correction
from .projections import Projections, boxes_contain


@dataclass(frozen=True)
class DepthScorer:
    camera: Camera
    obj_ids: list[int]
    poses_m: Floats
    depth: DepthMap
    mesh_of: Callable[[int], Mesh | None]

    def surface_samples(self, correction: Correction) -> SurfaceSamples:
        """(N, P, 3), in the camera's frame. Those of an object without a mesh lie in the camera itself."""
        meshes = {obj_id: self.mesh_of(obj_id) for obj_id in set(correction.ids(self.obj_ids))}
        in_model = np.zeros((2, len(self.obj_ids), SAMPLES, 3))
        poses_m = correction.poses(self.poses_m)
        for index, obj_id in enumerate(correction.ids(self.obj_ids)):
            if mesh := meshes[obj_id]:
                in_model[0, index], in_model[1, index] = surface_samples(mesh, SAMPLES)
            else:
                poses_m[index] = np.eye(4)
        return SurfaceSamples(*in_model).moved(poses_m)

    def score(self, correction: Correction) -> PoseScores:
        depth = self.depth.read_with(correction.camera(self.camera), correction.depth_factor)
        if correction.depth_bias_m:
            unbiased_m = np.where(depth.depth_m > 0, depth.depth_m - correction.depth_bias_m, 0)
            depth = replace(depth, depth_m=unbiased_m)
        if correction.depth_is_distance:
            depth = replace(depth, depth_m=depth.depth_m / depth.camera.ray_lengths(depth.camera.image))
        return score_samples(depth, self.surface_samples(correction))


@dataclass(frozen=True)
class BoxScorer:
    camera: Camera
    obj_ids: list[int]
    poses_m: Floats
    boxes: Floats
    """(N, 4): each row's `bbox_obj` as edges, or NaN."""
    projections: Projections
    has_models: bool
    """Without meshes or their declared boxes, all that can be tested is each origin."""

    def score(self, correction: Correction) -> PoseScores:
        obj_ids = correction.ids(self.obj_ids)
        camera = correction.camera(self.camera)
        poses_m = correction.poses(self.poses_m)
        if self.has_models:
            _, doubtful = self.projections.screen(obj_ids, poses_m, camera, self.boxes)
            has_shape = np.array([self.projections.shape(obj_id) is not None for obj_id in obj_ids])
            is_tested = ~np.isnan(self.boxes[:, 0]) & has_shape
        else:
            doubtful = ~boxes_contain(self.boxes, camera.project(poses_m[:, :3, 3])) | (poses_m[:, 2, 3] <= 0)
            last_px = camera.width - 1, camera.height - 1  # a box that is cut there may leave its origin out
            is_tested = (self.boxes[:, :2] > 0).all(axis=1) & (self.boxes[:, 2:] < last_px).all(axis=1)
        fits = is_tested & ~doubtful
        is_refuted = is_tested & doubtful
        return PoseScores(fits.astype(float) - is_refuted, is_tested, fits, is_refuted)


PoseScorer = DepthScorer | BoxScorer


class PoseScorers:
    """Makes the scorers of one scene's images."""

    def __init__(self, source: SceneSource) -> None:
        self._source = source
        self._projections = Projections(source, 0)

    def by_depth(self, image_id: int) -> DepthScorer | None:
        """None without depth or meshes. Damaged files are left for the caller's own reading to name."""
        if image_id not in self._source.scene.depths or not self._source.models.files:
            return None
        with suppress(InputError):
            image = self._source.image(image_id)
            obj_ids = [instance.obj_id or 0 for instance in image.instances]
            if any(map(self._mesh, set(obj_ids))) and (depth := depth_map_of(image)):
                poses_m = np.array([instance.camera_from_model for instance in image.instances])
                return DepthScorer(image.camera, obj_ids, poses_m, depth, self._mesh)
        return None

    def by_boxes(self, image_id: int) -> BoxScorer | None:
        """None unless the image has one row for each pose."""
        scene = self._source.scene
        with suppress(InputError):
            image = self._source.image(image_id)
            rows = Rows.of(scene.info.rows(image_id) if image_id in scene.info else [])
            if len(rows) == len(image.instances) > 0:
                obj_ids = [instance.obj_id or 0 for instance in image.instances]
                poses_m = np.array([instance.camera_from_model for instance in image.instances])
                has_models = bool(self._source.models.files) or any(map(self._projections.shape, obj_ids))
                return BoxScorer(image.camera, obj_ids, poses_m, rows.whole, self._projections, has_models)
        return None

    def _mesh(self, obj_id: int) -> Mesh | None:
        shape = self._projections.shape(obj_id)
        return shape.mesh_m if shape and shape.is_exact else None


def scores_of(scorers: Sequence[PoseScorer], correction: Correction) -> PoseScores:
    return PoseScores.joined([scorer.score(correction) for scorer in scorers])
