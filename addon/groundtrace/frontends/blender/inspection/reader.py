"""Reads the image that Inspect shows, also one whose poses, rows and masks disagree."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ....core.camera import Box
from ....core.errors import InputError
from ....core.frustum import touches
from ....core.poses import BLENDER_FROM_NED, METRES_PER, Floats, look_at, pose
from ....datasets.bop.dataset import SceneSource, Source
from ....datasets.bop.layout import Stream, find_dataset
from ....datasets.bop.models import MeshFile
from ....datasets.bop.scene import DepthFile, Scene
from ....datasets.bop.scene_log import moved_images
from ....datasets.dump.dataset import frame_image
from ....datasets.dump.reader import Dump, find_dump, frame_number, open_dump
from ....datasets.dump.records import Actor, Frame
from ....datasets.image import Image, Instance
from ....labelling.options import LabelOptions
from .image import Address, InspectedImage, PosedModel, State

# A BOP scene need not say where its camera stood. Level with Blender's grid, it sees no grid lines.
_WORLD_FROM_BOP_CAMERA = look_at(np.zeros(3), np.array([0.0, 1.0, 0.0]))


@lru_cache(maxsize=2)
def _opened(stream: Stream, *_version: object) -> Scene:
    return Scene(stream)


def _files_of(stream: Stream) -> list[Path]:
    records = [stream.gt_file, stream.info_file, stream.camera_file, stream.log_file]
    return [*records, stream.image_folder, stream.depth_folder, stream.mask_folder, stream.visible_folder]


def _open(stream: Stream) -> Scene:
    """Stepping does not parse a scene's files again, unless they have changed."""
    statuses = [file.stat() for file in _files_of(stream) if file.exists()]
    return _opened(stream, *((one.st_ino, one.st_ctime_ns, one.st_mtime_ns) for one in statuses))


class BopImages:
    def __init__(self, path: Path) -> None:
        self._streams = {s.label: s for s in find_dataset(path).streams if s.gt_file.exists()}
        self.scenes = list(self._streams)

    def stream(self, scene: str) -> Stream:
        return self._streams[scene]

    def ids(self, scene: str) -> list[int]:
        return list(_open(self._streams[scene]).gt)

    def read(self, scene: str, image: int, address: Address) -> InspectedImage:
        return bop_image(self._streams[scene], image, address, _WORLD_FROM_BOP_CAMERA)


def bop_image(stream: Stream, image: int, address: Address, world_from_camera: Floats) -> InspectedImage:
    scene = _open(stream)
    source = Source.of(address.reading, stream.root).for_scene(scene)
    stored = source.image(image, lenient=True)
    files = [*_files_of(stream), *_own_files(source, stored)]
    shot = InspectedImage(stream.label, image, stored, world_from_camera, files)
    instances = stored.instances
    rows = scene.info.rows(image) if image in scene.info else []
    if len(rows) != len(instances):
        shot.notes.append(f"{len(instances)} poses and {len(rows)} info rows, so what is visible is unknown.")
        rows = [{} for _ in instances]
    for instance, row in zip(instances, rows, strict=True):
        _add_pose(shot, source, instance.obj_id or 0, instance.camera_from_model, *_seen(row), instance)
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            x, y, width, height = map(int, row["bbox_visib"])
            shot.boxes[instance.index] = Box(x, y, x + width + 1, y + height + 1)  # BOP's sizes are 1 short
    for run in scene.runs:
        for removed in run.get("dropped", {}).get(str(image), {}).get("removed", ()):
            entry = removed["entry"]
            pose_m = pose(entry["cam_R_m2c"], entry["cam_t_m2c"])
            pose_m[:3, 3] *= METRES_PER[source.pose_unit]
            _add_pose(shot, source, int(float(entry["obj_id"])), pose_m, "dropped", removed["reason"], None)
    return shot


def _own_files(source: SceneSource, image: Image) -> list[Path]:
    """A file that is overwritten where it lies leaves no trace on its folder."""
    masks = source.scene.visible_masks
    files = [masks.path / name for name in masks.names.get(image.image_id, {}).values()]
    files += [one.model.path for one in image.instances if isinstance(one.model, MeshFile)]
    if isinstance(image.depth, DepthFile):
        files.append(image.depth.path)
    if image.rgb_file:
        files.append(image.rgb_file)
    return files


def _seen(info_row: dict[str, Any]) -> tuple[State, str]:
    share = info_row.get("visib_fract")
    if not isinstance(share, int | float):
        return "unlabelled", "no info row"
    if info_row.get("px_count_visib", share):
        return "visible", f"{share:.0%} visible"
    return "hidden", "hidden"


def _add_pose(
    shot: InspectedImage,
    source: SceneSource,
    obj_id: int,
    camera_from_model: Floats,
    state: State,
    detail: str,
    stored: Instance | None,
) -> None:
    mesh = source.shape_m(obj_id)
    if obj_id not in source.models.files:
        note = f"Object {obj_id} has no model, so {'its box is' if mesh else 'it is not'} shown."
        shot.notes.extend({note} - set(shot.notes))
    if mesh:
        name = str(source.models.info.get(obj_id, {}).get("name", f"obj {obj_id}"))
        if stored:
            name = f"{stored.index}: {name}"
        world_from_model = shot.world_from_camera @ camera_from_model
        index = stored.index if stored else -1
        shot.models.append(PosedModel(name, index, mesh, world_from_model, state, detail, stored))


def frames_by_stream(dump: Dump) -> dict[str, list[str]]:
    """The ids of each scene's frames. A rig's scene is listed once for each sensor, as in BOP."""
    streams: dict[str, list[str]] = {}
    for scene, frame_ids in sorted(dump.scenes().items()):
        for frame_id in frame_ids:
            streams.setdefault(_label(scene, dump.sensor_of(frame_id)), []).append(frame_id)
    return streams


def place_of(frame: Frame) -> dict[str, Any]:
    """The `scene` and the `image` of the frame's `Address`."""
    if frame.rig:
        return {"scene": _label(frame.scene, frame.rig.sensor), "image": frame.rig.view}
    return {"scene": _label(frame.scene, ""), "image": frame.index}


def _label(scene: int, sensor: str) -> str:
    return f"{scene:06d}:{sensor}" if sensor else f"{scene:06d}"


class DumpImages:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._frames = frames_by_stream(dump)
        self.scenes = list(self._frames)

    def _derived(self, scene: str) -> Stream | None:
        """The scene in the BOP dataset of the dump's run."""
        if self._dump.root.name != "dump":
            return None
        bop = self._dump.root.with_name("bop")
        number, _, sensor = scene.partition(":")
        streams = (Stream(bop, folder, sensor) for folder in bop.glob(f"*/{number}"))
        return next((stream for stream in streams if stream.gt_file.exists()), None)

    def stream(self, scene: str) -> Stream:
        if stream := self._derived(scene):
            return stream
        remedy = "Choose a BOP dataset that was derived from it, and move the pose there"
        raise InputError(self._dump.root, "a dump is what was rendered, and is never changed", remedy)

    def _by_index(self, scene: str) -> dict[int, str]:
        capture = self._dump.capture
        if per_scene := capture.frames_per_scene:
            sensors = len(capture.sensors)
            return {frame_number(name) % per_scene // sensors: name for name in self._frames[scene]}
        return {self._dump.frame(name).index: name for name in self._frames[scene]}

    def ids(self, scene: str) -> list[int]:
        return sorted(self._by_index(scene))

    def read(self, scene: str, image: int, address: Address) -> InspectedImage:
        frame = self._dump.frame(self._by_index(scene)[image])
        world_from_camera = BLENDER_FROM_NED @ np.array(frame.camera.world_from_camera)
        derived = self._derived(scene)
        if derived and image in moved_images(derived):
            shot = bop_image(derived, image, address, world_from_camera)
            shot.notes.append("Poses were moved here, so this is the run's BOP dataset rather than its dump.")
            return replace(shot, scene=scene)
        stored = frame_image(self._dump, frame)
        files = [stored.require_rgb_file(), *([derived.log_file] if derived else [])]
        shot = InspectedImage(scene, image, stored, world_from_camera, files)
        for instance, actor in zip(stored.instances, frame.actors, strict=True):
            state = _state_in_dump(instance)
            model = PosedModel(
                name=f"{instance.index}: {actor.label or 'distractor'}",
                index=instance.index,
                mesh_m=instance.mesh_m,
                world_from_model=world_from_camera @ instance.camera_from_model,
                state=state,
                detail=_clearance(actor, self._dump),
                stored=instance if state == "visible" and not instance.deforming else None,
            )
            shot.models.append(model)
        return shot


def _state_in_dump(instance: Instance) -> State:
    if instance.class_id is None:
        return "unlabelled"
    if instance.mask_visib.count:
        return "visible"
    near_image = instance.camera.image.grown(LabelOptions().margin_px)
    is_near = touches(instance.mesh_m, instance.camera_from_model, instance.camera, near_image)
    return "hidden" if is_near else "dropped"


def _clearance(actor: Actor, dump: Dump) -> str:
    ground = actor.ground
    state = ground.state(dump.capture.resting_clearance_m)
    return state if ground.clearance_m is None else f"{state}, {ground.clearance_m * 1000:z.1f} mm"


def _images_by_scene(dataset: str) -> BopImages | DumpImages:
    dump = find_dump(Path(dataset))
    return DumpImages(open_dump(dump)) if dump else BopImages(Path(dataset))


def read_inspected(address: Address, *, step: int = 0, or_next: bool = False) -> InspectedImage:
    """Reads the image `step` places on, going from the end of one scene into the next, and round."""
    images = _images_by_scene(address.dataset)
    scene = _named(images.scenes, address)
    ids = images.ids(scene)
    if not ids:
        raise InputError(address.dataset, f"scene {scene} has no images with poses", "Choose another scene")
    if address.image >= 0 and address.image not in ids and not or_next:
        raise InputError(
            address.dataset,
            f"scene {scene} has no poses for image {address.image}",
            f"Choose one of its {len(ids)} images, from {ids[0]} to {ids[-1]}",
        )
    place = min(bisect_left(ids, address.image), len(ids) - 1) + step
    while not 0 <= place < len(ids):
        scene = images.scenes[(images.scenes.index(scene) + (1 if step > 0 else -1)) % len(images.scenes)]
        left = len(ids)
        ids = images.ids(scene)
        place += -left if step > 0 else len(ids)
    return images.read(scene, ids[place], address)


def _named(scenes: Sequence[str], address: Address) -> str:
    def number(name: str) -> int | None:
        digits = name.rpartition("/")[2].partition(":")[0]
        return int(digits) if digits.isdecimal() else None

    wanted = address.scene
    for name in scenes:
        if wanted in ("", name) or (wanted.isdecimal() and int(wanted) == number(name)):
            return name
    if not scenes:
        raise InputError(address.dataset, "no scene here has poses", "Choose a split that has poses")
    raise InputError(
        address.dataset, f"it has no scene {wanted!r} with poses", f"Choose from {', '.join(scenes[:6])}"
    )


def editable_stream(address: Address) -> Stream:
    """Where a moved pose is saved. A dump is never changed, so for a run that is its BOP dataset."""
    images = _images_by_scene(address.dataset)
    return images.stream(_named(images.scenes, address))
