"""Finds a mistake that only some of a scene's images have, which a sample of the scene would miss."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ...core.errors import InputError
from ...core.poses import METRES_PER
from ...datasets.bop.dataset import SceneSource
from ...datasets.bop.gt_info import Rows
from ...verification import tolerances as tol
from .corrections import POSE_CONVENTIONS
from .projections import Projections
from .scene_causes import Cause, find_cause


@dataclass
class FlaggedImages:
    """The images of one scene whose JSON raises a doubt about their poses."""

    misplaced: list[int] = field(default_factory=list)
    """A stored box is not where its pose puts the model."""
    out_of_view: list[int] = field(default_factory=list)
    """There are poses, and none is in view."""
    depth_scales: dict[int, float] = field(default_factory=dict)
    """Of every image, by its id."""

    @classmethod
    def of(cls, source: SceneSource) -> Self:
        flagged = cls()
        projections = Projections(source, 0)
        for image_id in source.scene.gt:
            try:
                flagged._look_at(source, projections, image_id)
            except InputError:  # whoever reads the image names what is damaged
                continue
        return flagged

    def _look_at(self, source: SceneSource, projections: Projections, image_id: int) -> None:
        scene = source.scene
        poses = scene.poses(image_id)
        poses_m = poses.scaled(METRES_PER[source.pose_unit])
        rows = Rows.of(scene.info.rows(image_id) if image_id in scene.info else [])
        boxes = rows.whole if len(rows) == len(poses) else np.full((len(poses), 4), np.nan)
        outside, doubtful = projections.screen(poses.obj_ids, poses_m, scene.camera(image_id), boxes)
        if doubtful.any():
            self.misplaced.append(image_id)
        if len(poses) and outside.all():
            self.out_of_view.append(image_id)
        if depth := scene.depth_file(image_id):
            self.depth_scales[image_id] = depth.scale_mm

    def cause(self, source: SceneSource) -> Cause | None:
        if self.misplaced and (cause := find_cause(source, self.misplaced)):
            return cause
        return self.cause_without_labels(source)

    def cause_without_labels(self, source: SceneSource) -> Cause | None:
        """Such images may well be right, so only a mistake that explains their very oddity counts."""
        oddities = [(self.out_of_view, set(POSE_CONVENTIONS))]
        oddities += [(image_ids, {"depth-scale"}) for image_ids in self._by_depth_scale()]
        for image_ids, conventions in oddities:
            cause = find_cause(source, image_ids) if image_ids else None
            if (
                cause
                and cause.correction.convention in conventions
                and cause.fitting >= tol.FEWEST_BEYOND_CHANCE
            ):
                return cause
        return None

    def _by_depth_scale(self) -> list[list[int]]:
        """If the scene has several values of depth_scale, the images of each of the two commonest."""
        commonest = Counter(self.depth_scales.values()).most_common(2)
        if len(commonest) < 2:
            return []
        return [[i for i, own in self.depth_scales.items() if own == scale] for scale, _ in commonest]
