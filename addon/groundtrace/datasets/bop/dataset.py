"""A BOP dataset as a `Dataset`: the images of its scenes with their models, in the right units."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.mesh import Mesh
from ...core.poses import METRES_PER, Unit
from ...io.files import content_sha256, file_sha256, tree_sha256
from ...io.mesh.linked_files import readable
from ...labelling.masks import MAX_INSTANCES
from ..dataset import Dataset, DatasetScene, ImageSequence, ImageSummary, group_places
from ..image import AbsentMesh, DatasetModel, Image, Instance, MeshSource
from ..options import ReadOptions
from ..provenance import source_scenes
from .edit_history import last_logged
from .image_files import MaskFiles
from .layout import BopLayout, Stream
from .models import INFO_NAME, MeshFile, Models, find_models
from .scene import DepthFile, LazyScene, Scene


@dataclass(frozen=True)
class Source:
    """A dataset's models, and the units that were named for them and for the poses."""

    models: Models
    model_unit: Unit | None = None
    pose_unit: Unit | None = None

    @classmethod
    def of(cls, options: ReadOptions, root: Path) -> "Source":
        models = find_models(root, Path(options.models) if options.models else None)
        return cls(models, options.model_unit, options.pose_unit)

    def for_scene(self, scene: Scene) -> "SceneSource":
        """A unit that was not named is the one in the scene's log, or else BOP's millimetre."""
        model_unit = self.model_unit or last_logged(scene.runs, "model_unit", "mm")
        pose_unit = self.pose_unit or last_logged(scene.runs, "pose_unit", "mm")
        return SceneSource(
            scene, self.models, model_unit, pose_unit, bool(self.model_unit and self.pose_unit)
        )


@dataclass(frozen=True)
class SceneSource:
    scene: Scene
    models: Models
    model_unit: Unit
    pose_unit: Unit
    units_are_named: bool
    """Whoever names both has the last word, however odd the result looks."""

    def shape_m(self, obj_id: int) -> Mesh | None:
        """The object's mesh, or else the box that models_info.json declares for it."""
        if obj_id in self.models.files:
            return self.mesh_file(obj_id).load_m()
        box = self.models.declared_box(obj_id)
        return box.scaled(METRES_PER[self.model_unit]) if box else None

    def mesh_file(self, obj_id: int) -> MeshFile:
        return MeshFile(self.models.file(obj_id), METRES_PER[self.model_unit])

    def _model(self, obj_id: int) -> tuple[MeshSource, Mesh | None]:
        """The object's mesh, and the box that models_info.json declares for it."""
        if obj_id not in self._known_models:
            box = self.models.declared_box(obj_id)
            box_m = box.scaled(METRES_PER[self.model_unit]) if box else None
            try:
                self._known_models[obj_id] = self.mesh_file(obj_id), box_m
            except InputError as error:
                self._known_models[obj_id] = AbsentMesh(error.with_traceback(None)), box_m
        return self._known_models[obj_id]

    @cached_property
    def _known_models(self) -> dict[int, tuple[MeshSource, Mesh | None]]:
        return {}

    def described(self, obj_id: int) -> DatasetModel:
        if obj_id not in self._described:
            models = self.models
            metres = METRES_PER[self.model_unit]
            info = models.info.get(obj_id, {})
            self._described[obj_id] = DatasetModel(
                obj_id, models.files.get(obj_id), metres, info, models.folder / INFO_NAME, metres
            )
        return self._described[obj_id]

    @cached_property
    def _described(self) -> dict[int, DatasetModel]:
        return {}

    def has_meshes(self, obj_ids: Collection[int]) -> bool:
        return all(obj_id in self.models.files for obj_id in obj_ids)

    def image(
        self,
        image_id: int,
        *,
        number: int = 0,
        camera: Camera | None = None,
        depth: DepthFile | None = None,
        lenient: bool = False,
    ) -> Image:
        """Reads one image's JSON.

        Args:
            image_id: Its key in scene_gt.json.
            number: Its number in the whole dataset.
            camera: Replaces its own, which may be lost.
            depth: Likewise, as that needs the camera's `depth_scale`.
            lenient: Whether to give its masks even if they do not line up with its poses.
        """
        scene = self.scene
        stream = scene.stream
        poses = scene.poses(image_id)
        if len(poses) > MAX_INSTANCES:
            cause = f"image {image_id} has {len(poses):,} poses, past the limit of {MAX_INSTANCES:,}"
            raise InputError(scene.gt.path, cause, "Split the scene")
        camera = camera or scene.camera(image_id)
        if depth is None and image_id in scene.depths:
            depth = scene.depth_file(image_id)
        masks = MaskFiles(scene, image_id, camera, len(poses), lenient)
        label = readable(stream.label)
        provenance = {"scene": label, "im_id": image_id}
        metres = METRES_PER[self.pose_unit]

        instances = []
        for index, (obj_id, pose_m) in enumerate(zip(poses.obj_ids, poses.scaled(metres), strict=True)):
            model, box_m = self._model(obj_id)
            instance = Instance(
                index=index,
                obj_id=obj_id,
                class_id=obj_id,
                camera_from_model=pose_m,
                camera=camera,
                masks=masks,
                model=model,
                about_model=self.described(obj_id),
                declared_box_m=box_m,
                provenance=provenance | {"gt_id": index},
            )
            instances.append(instance)
        return Image(
            name=f"{label.replace('/', '_').replace(':', '_')}_{image_id:06d}",
            split=stream.split,
            scene=stream.scene_name,
            sensor=stream.sensor,
            image_id=image_id,
            number=number,
            camera=camera,
            camera_from_world=scene.camera_from_world(image_id, metres),
            instances=tuple(instances),
            rgb_file=scene.image_file(image_id),
            depth=depth,
            masks=masks,
            provenance=provenance,
        )


class BopSequence(ImageSequence):
    def __init__(self, source: Source, stream: Stream) -> None:
        self.source = source
        self.stream = stream
        self.scene = stream.scene_name
        self.sensor = stream.sensor

    def files(self) -> list[Path]:
        """The JSON files and the folders that it is read from."""
        stream = self.stream
        records = [stream.gt_file, stream.info_file, stream.camera_file, stream.coco_file, stream.log_file]
        return [*records, stream.image_folder, stream.depth_folder, stream.mask_folder, stream.visible_folder]

    def reader(self) -> SceneSource:
        """The scene as it is on disk now. The last two scenes stay parsed until their files change."""
        statuses = [file.stat() for file in self.files() if file.exists()]
        version = [(status.st_ino, status.st_ctime_ns, status.st_size) for status in statuses]
        return self.source.for_scene(_parsed_scene(self.stream, *version))

    def image_ids(self) -> list[int]:
        return list(self.reader().scene.gt)

    def image(self, image_id: int) -> Image:
        reader = self.reader()
        if image_id not in reader.scene.gt:
            raise InputError(self.stream.gt_file, f"image {image_id} has no entry", "Restore that entry")
        return reader.image(image_id, lenient=True)

    def bop_stream(self) -> Stream:
        return self.stream


@lru_cache(maxsize=2)
def _parsed_scene(stream: Stream, *_version: object) -> Scene:
    return Scene(stream)


class BopScene(DatasetScene):
    """The sensors of one scene's folder, one after the other."""

    def __init__(
        self, source: Source, streams: list[Stream], place: int, first_image_number: int, lenient: bool
    ) -> None:
        """`place` counts the scenes before this one, and numbers a scene whose name is no number."""
        self._source = source
        self._streams = streams
        self._lenient = lenient
        self._first_image_number = first_image_number
        self._image_ids = [list(LazyScene(stream).gt) for stream in streams]
        first = streams[0]
        self.name = first.scene_name
        self.number = int(first.folder.name) if first.folder.name.isdecimal() else place
        self.split = first.split

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_open_places"}

    def __len__(self) -> int:
        return sum(map(len, self._image_ids))

    def views(self) -> list[list[int]]:
        return group_places(image_id for image_ids in self._image_ids for image_id in image_ids)

    def _places(self) -> Iterator[tuple[SceneSource, int]]:
        for stream, image_ids in zip(self._streams, self._image_ids, strict=True):
            reader = self._source.for_scene(LazyScene(stream))
            yield from ((reader, image_id) for image_id in image_ids)

    @cached_property
    def _open_places(self) -> list[tuple[SceneSource, int]]:
        return list(self._places())

    def image(self, place: int) -> Image:
        """Keeps the scene's JSON in memory for the next image, which iterating does not."""
        reader, image_id = self._open_places[place]
        return reader.image(image_id, number=self._first_image_number + place, lenient=self._lenient)

    def __iter__(self) -> Iterator[Image]:
        for number, (reader, image_id) in enumerate(self._places(), start=self._first_image_number):
            yield reader.image(image_id, number=number, lenient=self._lenient)

    def summaries(self) -> Iterator[ImageSummary]:
        sources = source_scenes(self._streams[0].root, self.name)
        with suppress(InputError) if self._lenient else nullcontext():
            for reader, image_id in self._places():
                scene = reader.scene
                metres = METRES_PER[reader.pose_unit]
                poses = scene.poses(image_id)
                origin, frame_sha256 = sources.get(image_id, (None, None))
                yield ImageSummary(
                    image_id,
                    poses.obj_ids,
                    poses.scaled(metres),
                    scene.camera_from_world(image_id, metres),
                    scene.image_file(image_id),
                    origin,
                    [key for key in (origin, frame_sha256) if key],
                )

    def sha256(self) -> str:
        """The poses are left out, as `BopDataset.lineage_sha256` covers them."""
        paths = []
        for stream in self._streams:
            paths += [stream.info_file, stream.camera_file, stream.visible_folder, stream.mask_folder]
            paths += [stream.image_folder, stream.depth_folder]
        return content_sha256([tree_sha256(path) for path in paths])


class BopDataset(Dataset):
    """`streams` are the selected ones that have poses. If `lenient`, damaged scenes are skipped."""

    def __init__(
        self, layout: BopLayout, streams: Sequence[Stream], source: Source, lenient: bool = False
    ) -> None:
        self.root = layout.root
        self.layout = layout
        self.source = source
        self.streams = [stream for stream in streams if stream.gt_file.exists()]
        self._tolerated = (InputError,) if lenient else ()
        if not lenient:
            with_poses(layout, streams)

    @cached_property
    def scenes(self) -> list[BopScene]:
        scenes: list[BopScene] = []
        images = 0
        for _, sensors in groupby(self.streams, key=lambda stream: stream.folder):
            with suppress(*self._tolerated):
                scenes.append(
                    BopScene(self.source, list(sensors), len(scenes), images, bool(self._tolerated))
                )
                images += len(scenes[-1])
        return scenes

    @cached_property
    def sequences(self) -> list[BopSequence]:
        return [BopSequence(self.source, stream) for stream in self.streams]

    def locate(self, file: str) -> tuple[BopSequence, None] | None:
        path = self.root / file
        for place in (path, *path.parents):
            if place in self._sequence_by_path:
                return self._sequence_by_path[place], None
        return None

    @cached_property
    def _sequence_by_path(self) -> dict[Path, BopSequence]:
        """A scene's folder leads to its first sensor."""
        return {path: one for one in reversed(self.sequences) for path in (one.stream.folder, *one.files())}

    @cached_property
    def declared_classes(self) -> dict[int, str]:
        models = self.source.models
        obj_ids = sorted({*models.files, *models.info})
        return {i: str(models.info.get(i, {}).get("name", f"obj_{i:06d}")) for i in obj_ids}

    @cached_property
    def classes(self) -> dict[int, str]:
        obj_ids = set(self.declared_classes)
        for scene in map(LazyScene, self.streams):
            with suppress(*self._tolerated):
                obj_ids.update(obj_id for image_id in scene.gt for obj_id in scene.poses(image_id).obj_ids)
        return {i: self.declared_classes.get(i, f"obj_{i:06d}") for i in sorted(obj_ids)}

    @cached_property
    def models(self) -> dict[int, DatasetModel]:
        reader = self.source.for_scene(Scene(self.streams[0]))
        return {obj_id: reader.described(obj_id) for obj_id in self.classes}

    @cached_property
    def lineage_sha256(self) -> str:
        return content_sha256([[stream.label, file_sha256(stream.gt_file)] for stream in self.streams])

    def models_stamp(self) -> str:
        models = self.source.models
        paths = [*models.files.values(), models.folder / INFO_NAME]
        return content_sha256([tree_sha256(path) for path in paths])

    def hashes(self) -> dict[str, str]:
        return {"poses_sha256": self.lineage_sha256}


def with_poses(layout: BopLayout, streams: Sequence[Stream]) -> list[Stream]:
    """Those of the streams that have a scene_gt.json. Having none is refused."""
    found = [stream for stream in streams if stream.gt_file.exists()]
    if not found:
        raise InputError(layout.scope, "no scene here has a scene_gt.json", "Give a split that has poses")
    return found
