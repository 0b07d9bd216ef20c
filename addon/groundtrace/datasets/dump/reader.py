"""Reading a dump, or a pack: the same files sorted by kind rather than by frame."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.poses import Floats, Ints
from ...io.files import content_sha256, file_sha256, parse_json, read_json, read_text
from ...io.images import read_rgb
from ...io.typed_records import convert
from . import records
from .records import (
    CAPTURE,
    DEPTH,
    FRAME,
    INDEX,
    MANIFEST,
    RGB,
    SEG,
    Capture,
    Frame,
    IndexLine,
    Manifest,
    Model,
)

T = TypeVar("T")

# A pack has each other channel in a folder of the channel's name.
_PACK_STEMS = {RGB: "images/{}", SEG: "segmentation/{}", MANIFEST: "metadata/{}.spawn_manifest"}
_RESTORE = "Restore the file, or run the same `generate` command to render it again"
_CHANGED = "it is missing, or has changed since it was rendered"


def find_dump(path: Path) -> Path | None:
    """The dump's folder, given that folder or the run that holds it."""
    return next((folder.absolute() for folder in (path, path / "dump") if (folder / CAPTURE).is_file()), None)


def open_dump(path: str | os.PathLike[str]) -> "Dump":
    if (root := find_dump(Path(path))) is None:
        raise InputError(path, f"there is no {CAPTURE} here", "Give a run's folder, its dump/, or a pack")
    dump = Dump(root, is_pack=(root / "metadata").is_dir() and not (root / "frames").is_dir())
    _ = dump.capture  # an unknown version is refused at once
    return dump


@lru_cache(maxsize=4)
def _read_capture(path: Path, *_version: int) -> tuple[Capture, bool]:
    """Reads capture.json, and says whether it matches its own hash."""
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != records.FORMAT:
        raise InputError(path, "groundtrace did not write this dump", "Give a dump that it wrote")
    version = content.get("format_version")
    if version not in (records.FORMAT_VERSION, records.RIG_FORMAT_VERSION):
        cause = f"it has format version {version!r}, and this groundtrace reads up to version"
        raise InputError(path, f"{cause} {records.RIG_FORMAT_VERSION}", "Upgrade groundtrace")
    capture = convert(content, Capture, path, "Restore the file")
    return capture, capture.sha256 == records.self_hash(content)


@dataclass(frozen=True)
class Dump:
    root: Path
    is_pack: bool = False
    is_corrected: bool = False
    """Whether its scenes give the poses that were saved since rendering, in place of the rendered ones."""
    read_json: Callable[[Path], Any] = field(default=read_json, compare=False, repr=False)

    @property
    def bop_folder(self) -> Path | None:
        """The BOP dataset of the run that this dump belongs to, if there is one."""
        folder = self.root.parent / "bop"
        return folder if self.root.name == "dump" and folder.is_dir() else None

    def remembering(self) -> "Dump":
        """The same dump, but it keeps the JSON that it has parsed. For the work on one frame."""
        return replace(self, read_json=cache(read_json))

    def __reduce__(self) -> tuple[Any, ...]:
        return Dump, (
            self.root,
            self.is_pack,
            self.is_corrected,
        )  # without the caches, as every task carries one

    def _stored_capture(self) -> tuple[Capture, bool]:
        status = (self.root / CAPTURE).stat()
        return _read_capture(self.root / CAPTURE, status.st_mtime_ns, status.st_size, status.st_ino)

    @property
    def capture(self) -> Capture:
        return self._stored_capture()[0]

    def capture_is_intact(self) -> bool:
        """Whether capture.json, and the configuration in it, match the hashes that it stores."""
        capture, is_sealed = self._stored_capture()
        return is_sealed and content_sha256(capture.config) == capture.config_sha256

    @cached_property
    def models(self) -> dict[str, Model]:
        return {model.file: model for model in self.capture.models}

    def model_of(self, frame: Frame, actor: records.Actor) -> Model:
        if actor.model not in self.models:
            raise InputError(self.frame_file(frame.id), f"{CAPTURE} does not list {actor.model}", _RESTORE)
        return self.models[actor.model]

    def frame_ids(self) -> list[str]:
        folder = self.root / ("metadata" if self.is_pack else "frames")
        pattern = re.compile(r"(plugin_\d+)\.frame\.json" if self.is_pack else r"(plugin_\d+)")
        found = (pattern.fullmatch(entry.name) for entry in folder.glob("plugin_*"))
        return sorted((match[1] for match in found if match), key=frame_number)

    def scenes(self, *, lenient: bool = False) -> dict[int, list[str]]:
        """The ids of the frames on disk, by scene.

        If `lenient`, a frame that is too damaged to name its scene joins that of the frame before it.
        """
        per_scene = self.capture.frames_per_scene
        scenes: dict[int, list[str]] = {}
        scene = 0
        for frame_id in self.frame_ids():
            try:
                scene = frame_number(frame_id) // per_scene if per_scene else self.frame(frame_id).scene
            except InputError:
                if not lenient:
                    raise
            scenes.setdefault(scene, []).append(frame_id)
        return scenes

    def sensor_of(self, frame_id: str) -> str:
        sensors = self.capture.sensors
        return sensors[frame_number(frame_id) % len(sensors)]

    def frame_file(self, frame_id: str) -> Path:
        return self.root / (f"metadata/{frame_id}.{FRAME}" if self.is_pack else f"frames/{frame_id}/{FRAME}")

    def place(self, frame_id: str, channel: str, name: str) -> Path:
        """Where this dump keeps a channel whose file the frame calls `name`."""
        if not self.is_pack:
            return self.root / "frames" / frame_id / name
        stem = _PACK_STEMS.get(channel, channel + "/{}").format(frame_id)
        return self.root / (stem + Path(name).suffix)

    def file(self, frame: Frame, channel: str) -> Path:
        """The file of one of the frame's channels."""
        if channel not in frame.files:
            raise InputError(self.frame_file(frame.id), f"it lists no file for `{channel}`", _RESTORE)
        return self.place(frame.id, channel, frame.files[channel])

    def _record(self, path: Path, kind: type[T], verify: bool) -> T:
        if not verify:  # the slower way below takes a BOM, and names damage
            with suppress(OSError, ValueError, RecursionError):
                return msgspec.json.decode(path.read_bytes(), type=kind)
        content = self.read_json(path)
        record = convert(content, kind, path, _RESTORE)
        if verify and content.get("sha256") != records.self_hash(content):
            raise InputError(path, "it has changed since it was rendered", _RESTORE)
        return record

    def frame(self, frame_id: str, *, verify: bool = False) -> Frame:
        return self._record(self.frame_file(frame_id), Frame, verify)

    def manifest(self, frame: Frame) -> Manifest:
        return self._record(self.file(frame, MANIFEST), Manifest, verify=False)

    def index(self) -> Iterator[IndexLine]:
        path = self.root / INDEX
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            if line.strip():
                try:
                    yield convert(parse_json(line, path), IndexLine, path, _RESTORE)
                except InputError as error:
                    raise InputError(path, f"record {number}: {error.cause}", _RESTORE) from None

    def depth_m(self, frame: Frame) -> Floats:
        """Planar depth, `inf` where nothing was hit."""
        path = self.file(frame, DEPTH)
        try:
            depth = np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(path, f"it cannot be read ({error})", _RESTORE) from None
        self._require_shape(depth.shape, frame, path)
        return depth

    def identity(self, frame: Frame) -> Ints:
        """(H, W): 0 for the background, k + 1 for actor k, and -1 for a colour that no actor has."""
        path = self.file(frame, SEG)
        rgb = read_rgb(path)
        self._require_shape(rgb.shape[:2], frame, path)
        # A colour is looked up once for each run of pixels, and runs are long.
        channels = rgb.ravel()
        changes = np.flatnonzero(channels[3:] != channels[:-3]) // 3 + 1
        starts = np.concatenate([[0], changes[np.diff(changes, prepend=0) > 0]])
        codes = rgb.reshape(-1, 3)[starts] @ np.array([1 << 16, 1 << 8, 1])
        known = {int.from_bytes(actor.color): k + 1 for k, actor in enumerate(frame.actors)}
        known[0] = 0
        present, which = np.unique(codes, return_inverse=True)
        values = np.array([known.get(code, -1) for code in present.tolist()], dtype=np.int32)
        return np.repeat(values[which], np.diff(starts, append=len(channels) // 3)).reshape(rgb.shape[:2])

    @staticmethod
    def _require_shape(shape: tuple[int, ...], frame: Frame, path: Path) -> None:
        if shape != (frame.camera.height, frame.camera.width):
            raise InputError(path, f"its shape {shape} is not that of the frame's camera", _RESTORE)

    def changed_files(self, frame: Frame) -> list[Path]:
        """The frame's files that are absent or differ from what was rendered."""
        hashes = {
            self.file(frame, channel): frame.files_sha256.get(name) for channel, name in frame.files.items()
        }
        return [
            path
            for path, sha256 in hashes.items()
            if not sha256 or stored_hash(path, self.read_json) != sha256
        ]

    def verified_frame(self, frame_id: str) -> Frame:
        """A frame whose files all are as they were rendered. Labels are derived from nothing less."""
        frame = self.frame(frame_id, verify=True)
        if frame.id != frame_id or frame.config_sha256 != self.capture.config_sha256:
            raise InputError(self.frame_file(frame_id), "it belongs to another frame or capture", _RESTORE)
        for path in self.changed_files(frame):
            raise InputError(path, _CHANGED, _RESTORE)
        return frame

    def is_whole(self, frame_id: str) -> bool:
        try:
            frame = self.verified_frame(frame_id)
        except InputError:
            return False
        return not self.changed_shared_files(frame.scene_files_sha256)

    def changed_shared_files(self, hashes: dict[str, str]) -> list[Path]:
        """Of these files, named relative to the dump, those that are absent or lack their hash."""
        return [self.root / name for name in hashes if stored_hash(self.root / name) != hashes[name]]

    def require_intact_capture(self) -> None:
        """Refuses a dump whose capture.json or models have changed."""
        if not self.capture_is_intact():
            raise InputError(self.root / CAPTURE, "it has changed since it was written", "Restore the file")
        for model in self.capture.models:
            for path in self.changed_shared_files(model.files_sha256):
                raise InputError(path, _CHANGED, "Restore the file")

    def frame_hashes(self) -> dict[str, str]:
        """The hash that each frame on disk declares, taken from the index where that has it."""
        try:
            indexed = {line.frame: line.frame_sha256 for line in self.index()}
        except InputError:
            indexed = {}
        return {name: indexed.get(name) or self.frame(name).sha256 for name in self.frame_ids()}

    def sha256(self) -> str:
        """Names the whole dump by its configuration, models and frames, wherever and however it is stored."""
        return content_sha256([self.capture.sha256, list(self.frame_hashes().values())])


def frame_number(frame_id: str) -> int:
    return int(frame_id.rpartition("_")[2])


def stored_hash(path: Path, read_json: Callable[[Path], Any] = read_json) -> str | None:
    """A file's hash as a dump records it: JSON by content, all else by bytes. None if it cannot be read."""
    try:
        return content_sha256(read_json(path)) if path.suffix == ".json" else file_sha256(path)
    except (InputError, OSError):
        return None
