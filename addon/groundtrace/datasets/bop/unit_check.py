"""Noticing that models, poses and depth are not in the units they are read in."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.mesh import Mesh
from ...core.messages import flags
from ...core.poses import METRES_PER, Floats, Unit, transform
from .dataset import SceneSource
from .gt_info import Rows

_IMAGES_LOOKED_AT = 3
# The nearest two units, the inch and the centimetre, differ by 2.54, and a bounding box can look
# up to about twice as large as its mesh. So a factor of 5 is no accident of shape.
_SURELY_OFF = 5.0
_OUTLIER_SHARE = 0.2  # of the ratios may be plausible by chance although a unit is wrong
_DEPTH_SURELY_OFF = 9.0  # an occluder may be several times nearer than a pose, but not a whole unit's factor
# Without labels, models are in the wrong unit if they are mostly specks, or dwarf their distance.
_SPECK_PX = 1.5
_DWARFS_DISTANCE = 20


def require_plausible_units(source: SceneSource) -> None:
    """Raises `UnitError` if a few of the scene's images speak against the units that it is read in."""
    if source.units_are_named:
        return
    scene = source.scene
    evidence = _UnitEvidence()
    image_ids = [image_id for image_id in scene.gt if image_id in scene.cameras]
    image_ids = image_ids[:: max(1, len(image_ids) // _IMAGES_LOOKED_AT)][:_IMAGES_LOOKED_AT]
    pose_count = sum(len(scene.gt.rows(image_id)) for image_id in image_ids)
    for image_id in image_ids:
        camera = scene.camera(image_id)
        poses = scene.poses(image_id)
        shapes = [shape for obj_id in poses.obj_ids if (shape := source.shape_m(obj_id))]
        needs_depth = image_id in scene.depths and not evidence.depth_is_settled(pose_count)
        depth = scene.depth_file(image_id) if needs_depth else None
        if len(shapes) == len(poses):
            rows = Rows.of(scene.info.rows(image_id) if image_id in scene.info else [])
            poses_m = poses.scaled(METRES_PER[source.pose_unit])
            evidence.add(camera, shapes, poses_m, rows, depth.read_m(camera) if depth else None)
    if suspicion := evidence.suspicion(source.model_unit, source.pose_unit):
        raise UnitError(scene.gt.path, *suspicion)


class UnitError(InputError):
    """Models, poses and depth are not in the units that they are read in."""


@dataclass
class _UnitEvidence:
    """Ratios that are near 1 when the units are right, gathered from a few images."""

    size_to_label: list[float] = field(default_factory=list)
    depth_to_pose: list[float] = field(default_factory=list)
    size_px: list[float] = field(default_factory=list)
    size_to_distance: list[float] = field(default_factory=list)

    def add(
        self,
        camera: Camera,
        meshes_m: Sequence[Mesh],
        camera_from_model_m: Floats,
        rows: Rows,
        depth_m: Floats | None = None,
    ) -> None:
        aligned = len(rows) == len(meshes_m)
        label_px = np.linalg.norm(rows.whole[:, 2:] - rows.whole[:, :2] + 1, axis=1)
        for index, (mesh, pose) in enumerate(zip(meshes_m, camera_from_model_m, strict=True)):
            # A wrong unit scales the mesh about its origin, so only the origin's place can be trusted.
            self.size_to_distance.append(mesh.diagonal / max(float(np.linalg.norm(pose[:3, 3])), 1e-12))
            z = pose[2, 3]
            if self.size_to_distance[-1] < 1:
                z = max(z, transform(pose, mesh.centre)[2])
            if z <= 0:
                continue
            self.size_px.append(mesh.diagonal * camera.fx / z)
            if aligned and label_px[index] > 0:
                self.size_to_label.append(self.size_px[-1] / label_px[index])
            u, v = np.rint(camera.project(pose[:3, 3]))
            is_in_image = 0 <= u < camera.width and 0 <= v < camera.height
            if depth_m is not None and is_in_image and (measured_m := depth_m[int(v), int(u)]) > 0:
                self.depth_to_pose.append(float(measured_m / z))

    def depth_is_settled(self, pose_count: int) -> bool:
        """Whether so many ratios are plausible that the rest of these poses cannot raise a suspicion."""
        plausible = sum(1 / _DEPTH_SURELY_OFF <= ratio <= _DEPTH_SURELY_OFF for ratio in self.depth_to_pose)
        return plausible > _OUTLIER_SHARE * pose_count + 1

    def suspicion(self, model_unit: Unit, pose_unit: Unit) -> tuple[str, str] | None:
        """The likely cause and its remedy, if the evidence speaks against the units."""
        poses_off = _off(self.depth_to_pose, _DEPTH_SURELY_OFF)
        size_off = _off(self.size_to_label, _SURELY_OFF)
        if not self.size_to_label:  # all that is left to suspect is metres for millimetres, or the reverse
            if self.size_px and np.median(self.size_px) < _SPECK_PX:
                size_off = 1e-3
            if self.size_to_distance and np.median(self.size_to_distance) > _DWARFS_DISTANCE:
                size_off = 1e3
        if poses_off == size_off == 1:
            return None

        likely_poses = _nearest_unit(METRES_PER[pose_unit] * poses_off)
        likely_models = _nearest_unit(METRES_PER[model_unit] * poses_off / size_off)
        if size_off == 1:
            cause = f"the depth images lie about {poses_off:.3g} times as far away as the poses"
        else:
            cause = f"the models come out far too {'large' if size_off > 1 else 'small'} for their poses"
        if size_off > 1 and not self.depth_to_pose and likely_models == model_unit:
            likely_poses = _nearest_unit(METRES_PER[pose_unit] * size_off)
        cause += (
            f". The likely cause is the unit: models in {_NAMES[likely_models]} with poses in"
            f" {_NAMES[likely_poses]}, read as {model_unit} and {pose_unit}"
        )
        units = flags(model_unit=likely_models, pose_unit=likely_poses)
        remedy = "Pass " + units + ", or convert the files"
        return cause, remedy + (", or correct depth_scale" if size_off == 1 else "")


_NAMES = {"m": "metres", "dm": "decimetres", "cm": "centimetres", "mm": "millimetres", "in": "inches"}


def _off(ratios: list[float], limit: float) -> float:
    """The median ratio, if most ratios lie beyond the limit on the same side, or else 1."""
    if not ratios:
        return 1.0
    low, median, high = np.quantile(ratios, [_OUTLIER_SHARE, 0.5, 1 - _OUTLIER_SHARE])
    return float(median) if low > limit or high < 1 / limit else 1.0


def _nearest_unit(metres: float) -> Unit:
    metric: list[Unit] = ["m", "dm", "cm", "mm"]
    return min(metric, key=lambda unit: abs(np.log(METRES_PER[unit] / metres)))
