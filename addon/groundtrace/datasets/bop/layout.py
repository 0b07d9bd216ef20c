"""Discovers a dataset's splits, scenes and sensors from the disk."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from ...core.errors import InputError
from ...core.messages import flag
from ...io.files import LOG_FOLDER, STATE_FOLDER, list_names
from ...io.images import SUFFIXES
from ..options import Selection
from ..splits import Role, own_splits, split_role

_SCENE_FILE = re.compile(r"scene_(gt_info|gt_coco|gt|camera)(?:_(.+))?\.json", re.IGNORECASE)
_MASK_FILE = re.compile(r"(\d+)_(\d+)\.png", re.IGNORECASE)
_GIVE_A_DATASET = "Give a BOP dataset's root, a split or one scene"


def numbered_images(folder: Path) -> dict[int, str]:
    """File names by image id. Where an id has several formats, the first of `SUFFIXES` wins."""
    found = [(*name.rpartition(".")[::2], name) for name in list_names(folder)]
    return {
        int(stem): name
        for suffix in reversed(SUFFIXES)
        for stem, extension, name in found
        if extension.lower() == suffix[1:] and stem.isdecimal()
    }


@dataclass(frozen=True)
class MaskFolder:
    path: Path
    names: dict[int, dict[int, str]]
    """File names by image id and instance index."""
    others: list[str]

    @classmethod
    def read(cls, path: Path) -> "MaskFolder":
        folder = cls(path, {}, [])
        for name in list_names(path):
            match = _MASK_FILE.fullmatch(name)
            if match and int(match[2]) not in folder.names.setdefault(int(match[1]), {}):
                folder.names[int(match[1])][int(match[2])] = name
            else:  # no mask, or a second spelling of one
                folder.others.append(name)
        return folder


@dataclass(frozen=True)
class MaskNames:
    """How many digits a scene gives the two numbers in a mask's file name."""

    image_digits: int = 6
    index_digits: int = 6

    def of(self, image_id: int, index: int) -> str:
        return f"{image_id:0{self.image_digits}d}_{index:0{self.index_digits}d}.png"


@dataclass(frozen=True)
class Stream:
    """The files that one sensor has in one scene. A scene with a single sensor has one, named ""."""

    root: Path
    folder: Path
    sensor: str = ""

    @property
    def split(self) -> str:
        return self.folder.parent.name

    @cached_property
    def role(self) -> Role | None:
        return split_role(self.split)

    @property
    def is_test(self) -> bool:
        return self.role == "test"

    @property
    def is_protected(self) -> bool:
        """Whether editing it takes `--include-test`, as published results may rest on its labels."""
        return self.is_test and self.split not in own_splits(self.folder.parent.parent)

    @cached_property
    def scene_name(self) -> str:
        """The scene's folder, relative to the dataset's root."""
        if self.folder == self.root:
            return self.folder.name
        return self.folder.relative_to(self.root).as_posix()

    @property
    def label(self) -> str:
        return f"{self.scene_name}:{self.sensor}" if self.sensor else self.scene_name

    @cached_property
    def _spelling(self) -> dict[str, str]:
        return {name.lower(): name for name in list_names(self.folder)}

    def _path(self, stem: str, suffix: str = "") -> Path:
        name = f"{stem}_{self.sensor}{suffix}" if self.sensor else stem + suffix
        return self.folder / self._spelling.get(name.lower(), name)

    @property
    def gt_file(self) -> Path:
        return self._path("scene_gt", ".json")

    @property
    def info_file(self) -> Path:
        return self._path("scene_gt_info", ".json")

    @property
    def camera_file(self) -> Path:
        return self._path("scene_camera", ".json")

    @property
    def coco_file(self) -> Path:
        return self._path("scene_gt_coco", ".json")

    @property
    def mask_folder(self) -> Path:
        return self._path("mask")

    @property
    def visible_folder(self) -> Path:
        return self._path("mask_visib")

    @property
    def depth_folder(self) -> Path:
        return self._path("depth")

    def crop_folder(self, channel: str) -> Path:
        """Where GDRNPP looks for each instance's `xyz`, and we put its `normals` too: beside the scenes."""
        name = f"{channel}_crop_{self.sensor}" if self.sensor else f"{channel}_crop"
        return self.folder.parent / name / self.folder.name

    @cached_property
    def image_folder(self) -> Path:
        choices = [self._path("rgb"), self._path("gray")]
        if self.sensor:  # some datasets name the folder after the sensor alone, as in `gray1/`
            choices.append(self.folder / self.sensor)
        return next((path for path in choices if path.is_dir()), choices[0])

    @property
    def log_file(self) -> Path:
        """The scene's log. It is outside the split's folder, where loaders take every entry for a scene."""
        return self.root / LOG_FOLDER / f"{self.label.replace(':', '_')}.json"


@dataclass(frozen=True)
class BopLayout:
    root: Path
    scope: Path
    """What was asked for: the root, a split or one scene."""
    streams: tuple[Stream, ...]

    def select(self, selection: Selection) -> list[Stream]:
        def key(name: str | int) -> str:
            return str(int(name)) if str(name).isdecimal() else str(name).lower()

        streams = list(self.streams)
        for kind, wanted, name_of in (
            ("split", selection.splits, attrgetter("split")),
            ("scene", selection.scenes, attrgetter("folder.name")),
            ("sensor", selection.sensors, attrgetter("sensor")),
        ):
            present = sorted({name_of(stream) for stream in streams} - {""})
            for name in wanted:
                if key(name) not in map(key, present):
                    choices = "Leave out " + flag(f"{kind}s")
                    if present:
                        choices = f"Choose from {', '.join(present[:12])}"
                    raise InputError(self.scope, f"it has no {kind} {name!r}", choices)
            if wanted:
                streams = [stream for stream in streams if key(name_of(stream)) in map(key, wanted)]
        return streams


def _sensors(folder: Path) -> list[str]:
    """Lists a scene's sensors. A suffix without images, as in `scene_gt_backup.json`, may be none."""
    names = list_names(folder)
    found = [(match[1].lower(), match[2] or "") for name in names if (match := _SCENE_FILE.fullmatch(name))]
    suffixes = {suffix for _, suffix in found}
    has_only_poses = all(kind == "gt" for kind, _ in found)

    def is_sensor(suffix: str) -> bool:
        has_masks = any(f"{kind}_{suffix}" in names for kind in ("mask", "mask_visib"))
        has_images = any(f"{kind}_{suffix}" in names for kind in ("rgb", "gray", "depth"))
        has_cameras = ("camera", suffix) in found
        has_poses = ("gt", suffix) in found
        if not suffix or has_masks or (has_images and (has_cameras or has_poses)):
            return True
        # A partial download may have a sensor's JSON alone. A spare copy of one file is no sensor.
        is_described = has_cameras or (has_poses and (("gt_info", suffix) in found or has_only_poses))
        return is_described and "" not in suffixes

    return sorted(filter(is_sensor, suffixes))


def subfolders(folder: Path) -> list[Path]:
    names = (name for name in list_names(folder) if not name.startswith(".") and name != LOG_FOLDER)
    return [folder / name for name in names if (folder / name).is_dir()]


def _streams_in(split: Path, root: Path) -> Iterator[Stream]:
    for scene in subfolders(split):
        yield from (Stream(root, scene, sensor) for sensor in _sensors(scene))


def _is_root(folder: Path) -> bool:
    marks = re.compile(rf"(object_)?models(_.*)?|camera(_.*)?\.json|{LOG_FOLDER}", re.IGNORECASE)
    return any(marks.fullmatch(name) for name in list_names(folder)) or (folder / STATE_FOLDER).is_dir()


def find_dataset(path: Path) -> BopLayout:
    """Opens a dataset's root, one split or one scene, or the dataset of a run."""
    scope = Path(os.path.abspath(path))  # noqa: PTH100, as links in the path must stay as they are
    if not scope.is_dir():
        raise InputError(path, "there is no such folder", _GIVE_A_DATASET)
    if (scope / "dump" / "capture.json").is_file() and (scope / "bop").is_dir():
        scope /= "bop"
    if sensors := _sensors(scope):
        root = scope.parent.parent if _is_root(scope.parent.parent) else scope
        return BopLayout(root, scope, tuple(Stream(root, scope, sensor) for sensor in sensors))
    streams = tuple(stream for split in subfolders(scope) for stream in _streams_in(split, scope))
    if streams:
        return BopLayout(scope, scope, streams)
    if streams := tuple(_streams_in(scope, scope.parent)):
        return BopLayout(scope.parent, scope, streams)
    below = next((folder for folder in subfolders(scope) if _is_root(folder)), None)
    cause = "no BOP scene was found here (a folder with scene_gt.json or scene_camera.json)"
    raise InputError(path, cause, f"Did you mean {below}" if below else _GIVE_A_DATASET)
