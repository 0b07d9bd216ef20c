"""Turning a dataset's scenes into views that can be drawn."""

from dataclasses import dataclass

from ..bop.logs import read_runs
from ..bop.models import MeshFile, Models
from ..bop.scene import Scene
from ..errors import InputError
from ..geometry.poses import METRES_PER, Unit
from ..visibility.masks import MAX_INSTANCES
from .image import View


@dataclass(frozen=True)
class Source:
    """A dataset's models, and the units that were named for them and for the poses."""

    models: Models
    model_unit: Unit | None = None
    pose_unit: Unit | None = None

    def for_scene(self, scene: Scene) -> "SceneSource":
        """A unit that was not named is the one in the scene's log, or else BOP's millimetre."""
        logged = {
            key: run[key]
            for run in read_runs(scene.stream)
            for key in ("model_unit", "pose_unit")
            if key in run
        }
        units = (
            self.model_unit or logged.get("model_unit", "mm"),
            self.pose_unit or logged.get("pose_unit", "mm"),
        )
        for unit in units:
            if unit not in METRES_PER:
                raise InputError("unit", f"{unit!r} is unknown", f"Choose from {', '.join(METRES_PER)}")
        return SceneSource(scene, self.models, *units)


@dataclass(frozen=True)
class SceneSource:
    scene: Scene
    models: Models
    model_unit: Unit
    pose_unit: Unit

    def mesh_file(self, obj_id: int) -> MeshFile:
        return MeshFile(self.models.file(obj_id), METRES_PER[self.model_unit])

    def view(self, image_id: int) -> View:
        poses = self.scene.poses(image_id)
        if len(poses) > MAX_INSTANCES:
            raise InputError(
                self.scene.gt.path,
                f"image {image_id} has {len(poses):,} poses, past the limit of {MAX_INSTANCES:,}",
                "Split the scene",
            )
        files = {obj_id: self.mesh_file(obj_id) for obj_id in set(poses.obj_ids)}
        return View(
            image_id,
            self.scene.camera(image_id),
            poses.obj_ids,
            [files[obj_id] for obj_id in poses.obj_ids],
            poses.scaled(METRES_PER[self.pose_unit]),
            self.scene.depth_file(image_id),
        )
