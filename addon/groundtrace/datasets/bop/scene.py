"""Reading the poses, cameras and depth of a scene."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...core.camera import Camera
from ...core.errors import InputError
from ...core.lens import Lens, lens_keys
from ...core.lens_remap import lens_fault
from ...core.messages import flag
from ...core.poses import Floats, pose
from ...io.files import read_json
from ...io.images import image_size, read_channel, require_supported_size
from .distortion import lens_entries, read_lens
from .edit_history import read_runs
from .layout import MaskFolder, MaskNames, Stream, numbered_images
from .scene_json import KeyedJson, read_lazily

_LARGEST_POSE_VALUE = 1e12  # beyond any scene in any unit, and small enough that no product overflows
_POSE_NEEDS = "a pose needs a whole obj_id, 9 finite numbers in cam_R_m2c and 3 in cam_t_m2c"
_CAMERA_NEEDS = "cam_K must be [fx, 0, cx, 0, fy, cy, 0, 0, 1] with positive focal lengths"


@dataclass(frozen=True)
class Poses:
    obj_ids: list[int]
    camera_from_model: Floats
    """(N, 4, 4), with the translation in the file's unit."""

    def __len__(self) -> int:
        return len(self.obj_ids)

    def scaled(self, factor: float) -> Floats:
        matrices = self.camera_from_model.copy()
        matrices[:, :3, 3] *= factor
        return matrices


@dataclass(frozen=True)
class DepthFile:
    path: Path
    scale_mm: float

    def read_m(self, camera: Camera) -> Floats:
        """Planar depth, with 0 where there is no measurement."""
        stored = read_channel(self.path)
        if stored.shape != camera.image.shape:
            height, width = stored.shape
            cause = f"it is {width}x{height}, but its image is {camera.width}x{camera.height}"
            remedy = "Register the depth to the image, or give each sensor its own files"
            raise InputError(self.path, cause, remedy)
        if stored.dtype.kind == "f":
            stored = np.nan_to_num(stored, nan=0, posinf=0, neginf=0)
        return np.multiply(stored, np.float32(self.scale_mm / 1000), dtype=np.float32)


class Scene:
    """One stream's files, each read when it is first needed."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    @cached_property
    def gt(self) -> KeyedJson:
        return KeyedJson.read(self.stream.gt_file)

    @cached_property
    def info(self) -> KeyedJson:
        return KeyedJson.read_or_empty(self.stream.info_file)

    @cached_property
    def cameras(self) -> KeyedJson:
        return KeyedJson.read(self.stream.camera_file)

    @cached_property
    def runs(self) -> list[dict[str, Any]]:
        """What groundtrace has done to this scene, oldest first."""
        return read_runs(self.stream)

    @cached_property
    def images(self) -> dict[int, str]:
        return numbered_images(self.stream.image_folder)

    @cached_property
    def depths(self) -> dict[int, str]:
        return numbered_images(self.stream.depth_folder)

    @cached_property
    def full_masks(self) -> MaskFolder:
        return MaskFolder.read(self.stream.mask_folder)

    @cached_property
    def visible_masks(self) -> MaskFolder:
        return MaskFolder.read(self.stream.visible_folder)

    @cached_property
    def mask_names(self) -> MaskNames:
        """The pattern of the masks that are there, or else one that follows the images' names."""
        for folder in (self.visible_masks, self.full_masks):
            if folder.names:  # the lowest numbers have not outgrown their padding
                names = folder.names[min(folder.names)]
                return MaskNames(*map(len, names[min(names)].partition(".")[0].split("_")))
        return MaskNames(min((name.index(".") for name in (self.images or self.depths).values()), default=6))

    @property
    def awaits_labels(self) -> bool:
        """Whether rows or masks are lacking, and would have to be rendered from the poses and the depth."""
        has_labels = self.stream.info_file.exists() and self.full_masks.names and self.visible_masks.names
        return bool(self.depths) and not has_labels

    def poses(self, image_id: int) -> Poses:
        rows = self.gt.rows(image_id)
        try:
            return _parse_poses(rows)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        # Parsing row by row is slower, but finds the place and reads a mix of flat and nested lists.
        single = []
        for index, row in enumerate(rows):
            try:
                single.append(_parse_poses([row]))
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else _POSE_NEEDS
                place = f"image {image_id}, entry {index}"
                raise InputError(self.gt.path, f"{place}: {cause}", "Correct or remove that entry") from None
        return Poses([p.obj_ids[0] for p in single], np.concatenate([p.camera_from_model for p in single]))

    def image_file(self, image_id: int) -> Path | None:
        return self.stream.image_folder / self.images[image_id] if image_id in self.images else None

    def file_name(self, image_id: int) -> str:
        """What COCO calls the image: its file, or else its depth image, relative to the scene."""
        if image_id not in self.images and image_id in self.depths:
            return f"{self.stream.depth_folder.name}/{self.depths[image_id]}"
        return f"{self.stream.image_folder.name}/{self.images.get(image_id, f'{image_id:06d}.png')}"

    def camera_from_world(self, image_id: int, metres_per_unit: float) -> Floats | None:
        """None unless the camera's entry has a whole pose."""
        try:
            entry = self.cameras[image_id]
            return pose(entry["cam_R_w2c"], np.multiply(entry["cam_t_w2c"], metres_per_unit))
        except (KeyError, TypeError, ValueError):
            return None

    def size(self, image_id: int) -> tuple[int, int]:
        """Width and height, from the image if there is one: a camera.json may describe another sensor."""
        if path := self.image_file(image_id):
            return image_size(path)
        if image_id in self.depths:
            return image_size(self.stream.depth_folder / self.depths[image_id])
        return self.usual_size

    @cached_property
    def usual_size(self) -> tuple[int, int]:
        """The size of the scene's first image, or else of its first mask, or else what is declared."""
        if known := self.images or self.depths:
            return self.size(min(known))
        for folder in (self.visible_masks, self.full_masks):
            for names in folder.names.values():
                return image_size(folder.path / next(iter(names.values())))
        entries = [self._camera_entry(image_id) for image_id in list(self.cameras)[:1]]
        for entry in (*entries, *(entry.get("cam_model") for entry in entries), self.root_camera):
            for keys in (("width", "height"), ("image_width", "image_height")):
                if isinstance(entry, dict) and all(isinstance(entry.get(key), int | float) for key in keys):
                    width, height = (int(entry[key]) for key in keys)
                    require_supported_size(width, height, self.stream.folder)
                    return width, height
        remedy = "Add the images, or a camera.json with width and height"
        raise InputError(self.stream.folder, "no file gives the image size", remedy)

    @cached_property
    def root_camera(self) -> dict[str, Any]:
        for name in (f"camera_{self.stream.sensor}.json", "camera.json"):
            if (self.stream.root / name).is_file():
                content = read_json(self.stream.root / name)
                return content if isinstance(content, dict) else {}
        return {}

    def _camera_entry(self, image_id: int) -> dict[str, Any]:
        if image_id not in self.cameras or not isinstance(entry := self.cameras[image_id], dict):
            raise InputError(self.cameras.path, f"image {image_id} has no camera", "Restore that entry")
        return entry

    def camera(self, image_id: int, size: tuple[int, int] | None = None) -> Camera:
        """Whatever projects gets its camera through this, so a lens is either honoured or refused."""
        entry = self._camera_entry(image_id)
        lens = self._lens(image_id)
        K = _camera_matrix(entry)
        if K is None:
            raise InputError(self.cameras.path, f"image {image_id}: {_CAMERA_NEEDS}", "Correct that entry")
        camera = Camera.from_matrix(K, *(size or self.size(image_id)), lens)
        if fault := lens_fault(camera):
            keys = ", ".join(lens_entries(entry) or lens_entries(self.root_camera))
            raise self._refusal(image_id, f"a lens distortion ({keys}), and {fault}")
        return camera

    def lens_error(self, image_id: int) -> "LensError | None":
        """The refusal of an image's lens, if it has one that cannot be rendered."""
        try:
            if self._lens(image_id):
                self.camera(image_id, self.usual_size)
        except InputError as error:
            return error if isinstance(error, LensError) else None
        return None

    def _lens(self, image_id: int) -> Lens | None:
        """That of the image's entry or, if the entry says nothing of one, of the dataset's camera file."""
        entry = self._camera_entry(image_id)
        try:
            return read_lens(entry) if lens_entries(entry) else self._root_lens
        except ValueError as error:
            raise self._refusal(image_id, str(error)) from None

    @cached_property
    def _root_lens(self) -> Lens | None:
        try:
            lens = read_lens(self.root_camera)
        except InputError:  # the scenes' own cameras win over a damaged file
            return None
        except ValueError as error:
            raise ValueError(f"in the dataset's camera file {error}") from None
        sensor = self.stream.sensor
        if lens and sensor and not (self.stream.root / f"camera_{sensor}.json").is_file():
            raise ValueError("a lens distortion in camera.json, which may be another sensor's")
        return lens

    def _refusal(self, image_id: int, lens: str) -> "LensError":
        remedy = "Undistort the images first, or leave this sensor out with " + flag("sensors")
        return LensError(self.cameras.path, f"image {image_id} has {lens}", remedy)

    def depth_file(self, image_id: int) -> DepthFile | None:
        """Finds an image's depth, or None in a scene without any. A single absent file is an error."""
        if not self.depths:
            return None
        if image_id not in self.depths:
            cause = f"image {image_id} has no depth image, although others have"
            raise InputError(self.stream.depth_folder, cause, "Restore it, or download the scene again")
        entry = self._camera_entry(image_id)
        scale = entry["depth_scale"] if "depth_scale" in entry else self.root_camera.get("depth_scale", 1.0)
        try:
            if 0 < float(scale) < np.inf:
                return DepthFile(self.stream.depth_folder / self.depths[image_id], float(scale))
        except (TypeError, ValueError):
            pass
        raise InputError(self.cameras.path, f"image {image_id}: depth_scale is {scale!r}", "Make it positive")


class LazyScene(Scene):
    """For reading a few images of many. Its JSON files cannot be edited."""

    @cached_property
    def gt(self) -> KeyedJson:
        return read_lazily(self.stream.gt_file)

    @cached_property
    def info(self) -> KeyedJson:
        path = self.stream.info_file
        return read_lazily(path) if path.exists() else KeyedJson.read_or_empty(path)

    @cached_property
    def cameras(self) -> KeyedJson:
        return read_lazily(self.stream.camera_file)


def _camera_matrix(entry: dict[str, Any]) -> Floats | None:
    """None unless the entry has a K that can be a camera's."""
    try:
        stated = entry["cam_K"] if "cam_K" in entry else _model_matrix(entry["cam_model"])
        K = np.array(stated, dtype=float).reshape(9)
    except (KeyError, TypeError, ValueError):
        return None
    return K if np.isfinite(K).all() and min(K[0], K[4]) > 0 and not K[[3, 6, 7]].any() else None


def _model_matrix(cam_model: dict[str, Any]) -> Floats:
    fx, fy, cx, cy = (float(value) for value in cam_model["projection_params"][:4])
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


class LensError(InputError):
    """The camera is valid BOP, but its lens cannot be rendered."""


def _parse_poses(rows: list[dict[str, Any]]) -> Poses:
    ids = [float(row["obj_id"]) for row in rows]
    matrices = np.zeros((len(rows), 4, 4))
    matrices[:, :3, :3] = np.array([row["cam_R_m2c"] for row in rows], dtype=float).reshape(len(rows), 3, 3)
    matrices[:, :3, 3] = np.array([row["cam_t_m2c"] for row in rows], dtype=float).reshape(len(rows), 3)
    matrices[:, 3, 3] = 1
    if not (np.abs(matrices) < _LARGEST_POSE_VALUE).all() or not all(value.is_integer() for value in ids):
        raise ValueError
    return Poses([int(value) for value in ids], matrices)


def gt_row(obj_id: int, camera_from_model_m: Floats, units_per_m: float = 1000.0) -> dict[str, Any]:
    return {
        "cam_R_m2c": camera_from_model_m[:3, :3].ravel().tolist(),
        "cam_t_m2c": (camera_from_model_m[:3, 3] * units_per_m).tolist(),
        "obj_id": obj_id,
    }


def camera_entry(
    camera: Camera, depth_scale: float, camera_from_world_m: Floats | None, units_per_m: float = 1000.0
) -> dict[str, Any]:
    entry: dict[str, Any] = {"cam_K": camera.K.ravel().tolist()} | lens_keys(camera.lens)
    if camera_from_world_m is not None:
        entry["cam_R_w2c"] = camera_from_world_m[:3, :3].ravel().tolist()
        entry["cam_t_w2c"] = (camera_from_world_m[:3, 3] * units_per_m).tolist()
    return entry | {"depth_scale": depth_scale}


def root_camera(camera: Camera, depth_scale: float) -> dict[str, Any]:
    fields = {name: getattr(camera, name) for name in ("cx", "cy", "fx", "fy", "height", "width")}
    return fields | lens_keys(camera.lens) | {"depth_scale": depth_scale}
