"""A dump or a pack as a `Dataset`."""

import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.mask import Mask
from ...core.mesh import Mesh
from ...core.messages import command, flag
from ...core.poses import BLENDER_FROM_NED, Floats
from ...io.files import content_sha256
from ...labelling.masks import InstanceMasks, split_identity
from ...labelling.options import MaskOptions
from ...sensors.depth_sensor import DepthSensor, ExactView, measure_depth
from ..bop.dataset import BopDataset
from ..bop.layout import Stream
from ..bop.models import INFO_NAME, MeshFile, Models
from ..dataset import Dataset, DatasetScene, ImageSequence, ImageSummary, pose_fingerprint
from ..image import DatasetModel, Image, Instance, MeshSource, render_masks
from .clip_surface import TargetSurface
from .reader import Dump, frame_number
from .records import CAPTURE, RGB, Actor, Capture, Frame, Model
from .saved_poses import bop_stream, saved_poses


def frame_image(dump: Dump, frame: Frame) -> Image:
    """The frame as it was rendered."""
    return _FramePixels(dump, frame, {}).image()


def _corrections(dump: Dump, frame: Frame) -> dict[int, Floats]:
    return saved_poses(dump, frame) if dump.is_corrected else {}


def _corrected_image(dump: Dump, frame: Frame) -> Image:
    return _FramePixels(dump, frame, _corrections(dump, frame)).image()


def _symmetries_in_run(dump: Dump, obj_id: int) -> dict[str, Any] | None:
    """What the search found for the run's BOP dataset. The Blender extension could not search again."""
    with suppress(InputError, KeyError, OSError):
        if dump.bop_folder:
            file = dump.bop_folder / "models" / INFO_NAME
            entry = _models_info(file, file.stat().st_ctime_ns)[obj_id]
            if "model_from_source" not in entry:  # or it is in another frame
                return {key: value for key, value in entry.items() if key.startswith("symmetries_")}
    return None


@lru_cache(maxsize=8)
def _models_info(file: Path, _version: int) -> dict[int, dict[str, Any]]:
    return Models(file.parent).info


def _described(dump: Dump, model: Model) -> DatasetModel | None:
    """None for a distractor's."""
    if model.obj_id is None or model.label_id is None:
        return None
    name = next(known.name for known in dump.capture.classes if known.id == model.label_id)
    info = model.symmetries | {"name": name, "category_id": model.label_id}
    if model.model_from_file:
        info["model_from_file"] = model.model_from_file
    search = model.symmetry_search or None
    if search and (found := _symmetries_in_run(dump, model.obj_id)) is not None:
        info |= found
        search = None
    return DatasetModel(
        model.obj_id, dump.root / model.file, 1.0, info, dump.root / CAPTURE, symmetry_search=search
    )


@dataclass(frozen=True)
class _DeformedMesh:
    dump: Dump
    scene: int
    time: int

    def load_m(self) -> Mesh:
        return TargetSurface.read(self.dump.root, self.scene).mesh_at(self.dump.root, self.scene, self.time)


@dataclass(frozen=True, eq=False)
class _FramePixels:
    """A frame's depth, and its masks: the visible ones from seg.png, and the full ones rendered anew."""

    dump: Dump
    frame: Frame
    saved_poses: dict[int, Floats]

    def image(self) -> Image:
        frame = self.frame
        camera = frame.camera.intrinsics
        camera_from_world = frame.camera.camera_from_world
        models = {actor.model: self.dump.model_of(frame, actor) for actor in frame.actors}
        described = {file: _described(self.dump, model) for file, model in models.items()}
        sources = {file: MeshFile(self.dump.root / file, 1.0) for file in models}
        world_from_model = np.reshape([actor.world_from_model for actor in frame.actors], (-1, 4, 4))
        poses_m = dict(enumerate(camera_from_world @ world_from_model)) | self.saved_poses
        instances = [
            Instance(
                index=index,
                obj_id=models[actor.model].obj_id,
                class_id=actor.label_id,
                camera_from_model=poses_m[index],
                deforming=actor.deforming,
                camera=camera,
                masks=self,
                model=self._deformed_mesh(actor) or sources[actor.model],
                about_model=described[actor.model],
                provenance={"frame": frame.id, "actor": actor.name},
            )
            for index, actor in enumerate(frame.actors)
        ]
        return Image(
            name=frame.id,
            scene=f"{frame.scene:06d}",
            sensor=frame.rig.sensor if frame.rig else "",
            image_id=frame.image_id,
            number=frame_number(frame.id),
            camera=camera,
            # The world is Blender's, as in BlenderProc's BOP output.
            camera_from_world=camera_from_world @ BLENDER_FROM_NED,
            instances=tuple(instances),
            rgb_file=self.dump.file(frame, RGB),
            depth=self,
            masks=self,
            has_identity=True,
            is_corrected=bool(self.saved_poses),
            provenance={"frame": frame.id, "frame_sha256": frame.sha256, "dump_scene": frame.scene},
        )

    def _deformed_mesh(self, actor: Actor) -> MeshSource | None:
        if actor.deforming and self.frame.clip:
            return _DeformedMesh(self.dump, self.frame.scene, self.frame.clip.time)
        return None

    def read_m(self, camera: Camera) -> Floats:
        depth_m = self.dump.depth_m(self.frame)
        depth_m[~np.isfinite(depth_m)] = 0
        return depth_m

    @cached_property
    def _recorded(self) -> list[Mask]:
        return split_identity(self.dump.identity(self.frame), len(self.frame.actors))

    @cached_property
    def _rendered(self) -> list[InstanceMasks]:
        as_rendered = replace(self, saved_poses={}) if self.saved_poses else self
        masks = render_masks(as_rendered.image(), MaskOptions())
        if self.saved_poses:  # as in the run's BOP dataset, which has no distractors
            image = self.image().without_distractors()
            for instance, corrected in zip(image.instances, render_masks(image, MaskOptions()), strict=True):
                masks[instance.index] = corrected
        return masks

    def visible(self, index: int) -> Mask:
        return self._rendered[index].visible if self.saved_poses else self._recorded[index]

    def full(self, index: int) -> Mask:
        return self._rendered[index].full

    def silhouette_px(self, index: int) -> float:
        return self._rendered[index].canvas_count

    def require_intact(self) -> None:
        self.dump.verified_frame(self.frame.id)


class DumpSequence(ImageSequence):
    def __init__(self, dump: Dump, number: int, sensor: str, frame_ids: list[str]) -> None:
        self.dump = dump
        self.number = number
        self.scene = f"{number:06d}"
        self.sensor = sensor
        self.frame_ids = frame_ids

    @cached_property
    def frame_by_image_id(self) -> dict[int, str]:
        capture = self.dump.capture
        if per_scene := capture.frames_per_scene:
            return {frame_number(name) % per_scene // len(capture.sensors): name for name in self.frame_ids}
        frames: dict[int, str] = {}
        image_id = -1
        for frame_id in self.frame_ids:
            image_id += 1
            with suppress(InputError):  # a damaged frame follows the one before it
                image_id = self.dump.frame(frame_id).image_id
            frames.setdefault(image_id, frame_id)
        return frames

    def image_ids(self) -> list[int]:
        return sorted(self.frame_by_image_id)

    def frame(self, image_id: int) -> Frame:
        if image_id not in self.frame_by_image_id:
            raise InputError(self.dump.root, f"scene {self.label} has no image {image_id}", "Check its id")
        return self.dump.frame(self.frame_by_image_id[image_id])

    def image(self, image_id: int) -> Image:
        frame = self.frame(image_id)
        with suppress(InputError):  # the run's BOP dataset may be damaged
            return _corrected_image(self.dump, frame)
        return frame_image(self.dump, frame)

    def bop_stream(self) -> Stream | None:
        return bop_stream(self.dump, self.number, self.sensor)


class DumpScene(DatasetScene):
    def __init__(self, dump: Dump, number: int, frame_ids: list[str]) -> None:
        self.dump = dump
        self.frame_ids = frame_ids
        self.name = f"{number:06d}"
        self.number = number

    def __len__(self) -> int:
        return len(self.frame_ids)

    def image(self, place: int) -> Image:
        return _corrected_image(self.dump, self.dump.frame(self.frame_ids[place]))

    def summaries(self) -> Iterator[ImageSummary]:
        for frame in map(self.dump.frame, self.frame_ids):
            targets = [actor for actor in frame.actors if actor.label_id is not None]
            class_ids = [actor.label_id or 0 for actor in targets]
            world_from_model = np.reshape([actor.world_from_model for actor in targets], (-1, 4, 4))
            fingerprints: list[Hashable] = [frame.sha256]
            if targets and frame.seed is not None:  # one seed places the same objects for any camera
                arrangement = pose_fingerprint([0] * len(targets), world_from_model)
                fingerprints.append((frame.seed, frame.scene, arrangement))
            poses_m = frame.camera.camera_from_world @ world_from_model
            rgb_file = self.dump.file(frame, RGB)
            yield ImageSummary(frame.image_id, class_ids, poses_m, None, rgb_file, self.number, fingerprints)

    def sha256(self) -> str:
        parts: list[object] = []
        for frame in map(self.dump.frame, self.frame_ids):
            parts.append(frame.sha256)
            parts += [[actor, pose_m.tolist()] for actor, pose_m in _corrections(self.dump, frame).items()]
        return content_sha256(parts)


class DumpDataset(Dataset):
    """`bop` is a run's own BOP dataset. Only the lenient mode opens it, as findings may lie there."""

    dump: Dump

    def __init__(
        self, dump: Dump, frames_by_scene: dict[int, list[str]], bop: BopDataset | None = None
    ) -> None:
        self.root = dump.root
        self.dump = dump
        self.bop = bop
        self._frames_by_scene = frames_by_scene

    @cached_property
    def scenes(self) -> list[DumpScene]:
        return [DumpScene(self.dump, *scene) for scene in self._frames_by_scene.items()]

    @cached_property
    def sequences(self) -> list[DumpSequence]:
        frames: dict[tuple[int, str], list[str]] = {}
        for number, frame_ids in sorted(self._frames_by_scene.items()):
            for frame_id in frame_ids:
                frames.setdefault((number, self.dump.sensor_of(frame_id)), []).append(frame_id)
        return [DumpSequence(self.dump, *key, frame_ids) for key, frame_ids in frames.items()]

    def as_rendered(self) -> "DumpDataset":
        """The same frames without the poses that were saved since."""
        return DumpDataset(replace(self.dump, is_corrected=False), self._frames_by_scene, self.bop)

    def locate(self, file: str) -> tuple[ImageSequence, int | None] | None:
        if self.bop and file.startswith("bop/"):
            return self.bop.locate(file.removeprefix("bop/"))
        frame_id = re.search(r"plugin_\d+", file)
        return self._place_by_frame.get(frame_id[0]) if frame_id else None

    @cached_property
    def _place_by_frame(self) -> dict[str, tuple[DumpSequence, int]]:
        return {
            frame_id: (sequence, image_id)
            for sequence in self.sequences
            for image_id, frame_id in sequence.frame_by_image_id.items()
        }

    @property
    def classes(self) -> dict[int, str]:
        return dict(sorted((known.id, known.name) for known in self.dump.capture.classes))

    @cached_property
    def models(self) -> dict[int, DatasetModel]:
        described = filter(None, (_described(self.dump, model) for model in self.dump.capture.models))
        return {model.obj_id: model for model in sorted(described, key=lambda model: model.obj_id)}

    @property
    def lineage_sha256(self) -> str:
        if self.dump.capture.recipe:
            return self.dump.capture.config_sha256
        # The dumps of people's own scripts all have one configuration, so the first frame tells them apart.
        return self.dump.frame(self.dump.frame_ids()[0]).sha256

    def hashes(self) -> dict[str, str]:
        return {"dump_sha256": self.dump.sha256()}

    def require_intact(self) -> None:
        self.dump.require_intact_capture()
        if not self.scenes:
            raise InputError(self.root, "it has no frames", "Run " + command("generate") + " again")

    def notes(self) -> list[str]:
        capture = self.dump.capture
        missing = capture.scenes * (capture.frames_per_scene or 0) - len(self.dump.frame_ids())
        if missing <= 0:
            return []
        lack = f"The dump lacks {missing} of its frames; "
        return [lack + command("generate") + " finishes it, and the same export then adds them"]


def selectable(dump: Dump) -> list[str]:
    """The fields of a `Selection` that mean something for this dump."""
    return ["scenes", "sensors"] if dump.capture.rig else ["scenes"]


def selected_sensors(
    dump: Dump, scenes: dict[int, list[str]], wanted: Collection[str]
) -> dict[int, list[str]]:
    """Keeps the frames of these sensors. With nothing wanted, all sensors are selected."""
    if not wanted:
        return scenes
    sensors = {sensor.lower(): sensor for sensor in dump.capture.sensors}
    for name in wanted:
        if name.lower() not in sensors:
            raise InputError(
                dump.root, f"it has no sensor {name!r}", f"Choose from {', '.join(sensors.values())}"
            )
    chosen = {sensors[name.lower()] for name in wanted}
    return {
        number: [frame_id for frame_id in frame_ids if dump.sensor_of(frame_id) in chosen]
        for number, frame_ids in scenes.items()
    }


def selected_scenes(dump: Dump, wanted: Collection[str | int], lenient: bool = False) -> dict[int, list[str]]:
    """The ids of the frames on disk, by scene. With nothing wanted, all scenes are selected."""
    scenes = dump.scenes(lenient=lenient)
    for name in wanted:
        if not str(name).isdecimal() or int(name) not in scenes:
            raise InputError(dump.root, f"it has no scene {name}", "Check " + flag("scenes"))
    numbers = {int(name) for name in wanted}
    return {number: frames for number, frames in scenes.items() if number in numbers or not wanted}


def sensed_depth_m(dump: Dump, image: Image, sensor: DepthSensor) -> Floats:
    """The same frame always gets the same noise, in every format and on any number of workers."""
    frame = dump.frame(image.provenance["frame"])
    by_model = _shininess_by_model(dump.capture)
    of_actors = [
        by_model.get((dump.model_of(frame, actor).name, actor.label_id), 0) for actor in frame.actors
    ]
    shininess = np.array([0, *of_actors], dtype=np.float32)[dump.identity(frame)] if any(of_actors) else 0.0
    assert image.depth_m is not None
    rng = np.random.default_rng([frame.seed or 0, frame_number(frame.id)])
    return measure_depth(sensor, ExactView(image.camera, image.depth_m, image.rgb, shininess), rng)


def _shininess_by_model(capture: Capture) -> dict[tuple[str, int | None], float]:
    """By name and class, from the middle of the ranges in the recipe's materials."""
    found = {}
    for group in capture.spawn.get("groups", ()):
        finish = group.get("finish", group["material"])  # the former spells out a preset
        metallic, roughness, transmission = (
            float(np.mean(finish.get(key) or 0)) for key in ("metallic", "roughness", "transmission")
        )
        for model in (capture.spawn["models"][index] for index in group["models"]):
            found[model["name"], model["label_id"]] = max(metallic * (1 - roughness), transmission)
    return found
