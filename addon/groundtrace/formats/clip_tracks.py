"""Points on a clip's target, followed through time and tested against each view's depth."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.frustum import touches
from ..core.mesh import Mesh
from ..core.messages import command
from ..core.poses import BLENDER_FROM_NED, Floats, pose, transform
from ..datasets.bop.image_files import fitting_depth_scale
from ..datasets.dump.clip_surface import TargetSurface
from ..datasets.dump.dataset import DumpDataset, DumpScene
from ..datasets.dump.reader import Dump, frame_number
from ..datasets.dump.records import Frame
from ..datasets.track_sample import SKY, Rule, nearest_depth_m, project
from ..jobs.journal import Change
from ..jobs.pool import Pool
from .base import Batch, ExportedImage, Exporting, Format, PlacedScene, Summary
from .options import TrackOptions

_FINEST_DEPTH_MM = 0.1


def pixel_corner(K: Floats) -> Floats:
    """The same intrinsics for those who count pixels from the image's corner."""
    return K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])


@dataclass
class _Residuals:
    visible_m: list[Floats] = field(default_factory=list)
    sky_hits: int = 0
    visible_with_corner_K: int = 0


class ClipTracks:
    """The world is Blender's, moved so that the points' centre starts over the origin."""

    def __init__(self, dump: Dump, scene: int, frame_ids: list[str], options: TrackOptions) -> None:
        self.dump = dump
        self.scene = scene
        self.settings = dump.capture.clip or {}
        self.views = len(self.settings["views"])
        self.times = len(frame_ids) // self.views
        if len(frame_ids) != dump.capture.frames_per_scene:
            raise InputError(dump.root, f"clip {scene} lacks frames", "Run the same `generate` command again")
        self._frame_ids = frame_ids
        self.rule = Rule.of(self.settings["depth_test"])
        self.first = dump.verified_frame(frame_ids[0])
        for path in dump.changed_shared_files(self.first.scene_files_sha256):
            raise InputError(
                path, "it is missing, or has changed since it was rendered", "Run `generate` again"
            )
        self.target = len(self.first.actors) - 1
        self.surface = TargetSurface.read(dump.root, scene)
        self._follow_points(options)

        shape = self.times, options.points, self.views
        self.in_frustum = np.zeros(shape, dtype=bool)
        self.visible = np.zeros(shape, dtype=bool)
        self.mask_px = np.zeros((self.times, self.views), dtype=np.int32)
        self.state = np.full((self.times, self.views), "absent", dtype="U14")
        self.K = np.zeros((self.views, 3, 3))
        self.w2c = np.zeros((self.views, self.times, 4, 4))
        self.residuals = _Residuals()

        depths = (dump.depth_m(dump.frame(frame_id)) for frame_id in frame_ids)
        farthest_m = max(float(depth.max(where=np.isfinite(depth), initial=0)) for depth in depths)
        # The highest value means sky, so the scale leaves a little room.
        self.unit_scale = float(f"{fitting_depth_scale(1.001 * farthest_m, _FINEST_DEPTH_MM) / 1000:g}")

    def frame_id(self, view: int, time: int) -> str:
        return self._frame_ids[time * self.views + view]

    def _mesh(self, time: int) -> Mesh:
        return self.surface.mesh_at(self.dump.root, self.scene, time)

    def _follow_points(self, options: TrackOptions) -> None:
        rng = np.random.default_rng([options.seed, self.scene])
        self.faces, self.weights = self._mesh(0).sample(options.points, rng)
        xyz = np.empty((self.times, options.points, 3))
        self.boxes = np.empty((self.times, 2, 3))
        for time in range(self.times):
            actor = self.dump.frame(self.frame_id(0, time)).actors[self.target]
            mesh = self._mesh(time)
            posed = Mesh(transform(BLENDER_FROM_NED @ actor.world_from_model, mesh.vertices), mesh.faces)
            xyz[time] = posed.points_at(self.faces, self.weights)
            self.boxes[time] = posed.bounds
        self.origin = xyz[0].mean(axis=0) * (1, 1, 0)
        self.source_from_world = BLENDER_FROM_NED @ pose(np.eye(3), self.origin)
        self.xyz = (xyz - self.origin).astype(np.float32)
        self.boxes -= self.origin

    def fill_view(self, view: int) -> Iterator[tuple[Frame, NDArray[np.uint16]]]:
        """Fills in one view, and yields each of its frames with the depth as it is to be stored."""
        for time in range(self.times):
            frame = self.dump.verified_frame(self.frame_id(view, time))
            camera = frame.camera.intrinsics
            depth_m = self.dump.depth_m(frame)
            steps = np.rint(depth_m.astype(float) / self.unit_scale)
            depth = np.where(np.isfinite(depth_m), steps, SKY).astype(np.uint16)
            self.K[view] = camera.K
            self.w2c[view, time] = frame.camera.camera_from_world @ self.source_from_world

            pixels, z = project(self.xyz[time], self.w2c[view, time], camera.K)
            in_frustum, visible = self.rule.apply(pixels, z, depth, self.unit_scale)
            self.in_frustum[time, :, view] = in_frustum
            self.visible[time, :, view] = visible
            error_m = np.abs(nearest_depth_m(pixels[in_frustum], depth, self.unit_scale) - z[in_frustum])
            self.residuals.visible_m.append(error_m[visible[in_frustum]].astype(np.float32))
            self.residuals.sky_hits += int(np.isnan(error_m).sum())
            _, visible_if_shifted = self.rule.apply(pixels + 0.5, z, depth, self.unit_scale)
            self.residuals.visible_with_corner_K += int(visible_if_shifted.sum())

            seen = self.mask_px[time, view] = np.count_nonzero(self.dump.identity(frame) == self.target + 1)
            camera_from_model = frame.camera_from_model(frame.actors[self.target])
            if seen >= self.settings["min_visible_px"]:
                self.state[time, view] = "visible"
            elif touches(self._mesh(time), camera_from_model, camera, camera.image):
                self.state[time, view] = "occluded"
            else:
                self.state[time, view] = "out_of_frustum"
            yield frame, depth


class ClipFormat(Format):
    """The base of the formats that hold a clip's point tracks."""

    Options = TrackOptions

    def __init__(self, options: TrackOptions, dataset: DumpDataset) -> None:
        super().__init__(options, dataset)
        if dataset.dump.capture.clip is None:
            remedy = "Render one, as " + command("generate") + " does with the recipe `clip`"
            raise InputError(dataset.root, "it holds still scenes, and tracks need a clip", remedy)

    def batches(self, scenes: Sequence[PlacedScene]) -> list[Batch]:
        return [Batch(f"clip_{scene.number:05d}", scene) for scene, _ in scenes]

    @abstractmethod
    def write_clip(self, clip: ClipTracks, name: str, change: Change) -> Iterator[Frame]:
        """Stages one clip's files, and yields each frame when it is done."""

    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        assert isinstance(batch.scene, DumpScene)
        clip = ClipTracks(batch.scene.dump, batch.scene.number, batch.scene.frame_ids, self.options)
        points = self.options.points
        for frame in self.write_clip(clip, batch.name, change):
            link = {"frame": frame.id, "number": frame_number(frame.id), "actor": clip.target}
            yield ExportedImage(frame.id, link, Summary(1, points))
            points = 0  # they are counted once for the whole clip
