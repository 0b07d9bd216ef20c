"""Samples of 3D point tracks, as `export --format tracks` writes them: visibility rule and reader."""

import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..core.errors import InputError, SetupError
from ..core.poses import Bools, Floats
from ..io.files import read_json
from ..io.typed_records import convert

SKY = 65_535
"""The stored depth of a pixel whose ray meets nothing."""

SCHEMA = "groundtrace/tracks/1"
SAMPLE_FILE = "sample.json"


def project(xyz: Floats, w2c: Floats, K: Floats) -> tuple[Floats, Floats]:
    """(..., N, 3) world points under (..., 4, 4) cameras, as (..., N, 2) pixels and planar depths."""
    in_camera = xyz.astype(np.float64) @ np.swapaxes(w2c[..., :3, :3], -1, -2) + w2c[..., None, :3, 3]
    with np.errstate(divide="ignore", invalid="ignore"):
        return (in_camera @ K[:2].T) / in_camera[..., 2:], in_camera[..., 2]


def nearest_depth_m(pixels: Floats, depth: NDArray[np.uint16], unit_scale: float) -> Floats:
    """The stored depth at each point's nearest pixel, which must be in the image. NaN for the sky."""
    u, v = np.clip(np.rint(pixels), 0, np.array(depth.shape[::-1]) - 1).astype(int).T
    return np.where(depth[v, u] == SKY, np.nan, depth[v, u] * unit_scale)


@dataclass(frozen=True)
class Rule:
    tol_rel: float
    tol_min_m: float
    tol_max_m: float
    near_m: float

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Rule":
        return cls(*(float(settings[name]) for name in ("tol_rel", "tol_min_m", "tol_max_m", "near_m")))

    def apply(
        self, pixels: Floats, z: Floats, depth: NDArray[np.uint16], unit_scale: float
    ) -> tuple[Bools, Bools]:
        """`in_frustum` and `visible` of (N, 2) pixels with (N,) depths, against the depth image as stored."""
        size = np.array(depth.shape[::-1])
        in_frustum = (z > self.near_m) & ((pixels >= -0.5) & (pixels < size - 0.5)).all(axis=1)
        tolerance_m = np.clip(self.tol_rel * z[in_frustum], self.tol_min_m, self.tol_max_m)
        stored_m = nearest_depth_m(pixels[in_frustum], depth, unit_scale)
        visible = in_frustum.copy()
        visible[in_frustum] = np.abs(stored_m - z[in_frustum]) <= tolerance_m
        return in_frustum, visible

    def __str__(self) -> str:
        return (
            "Project xyz with w2c and K to (u, v) and planar depth z."
            f" in_frustum: valid, z > {self.near_m:g} m, -0.5 <= u < W - 0.5 and -0.5 <= v < H - 0.5."
            " visible: in_frustum, and the depth image at (rint(u), rint(v))"
            f" is not {SKY} and, times unit_scale, within clip({self.tol_rel:g} z,"
            f" {self.tol_min_m:g} m, {self.tol_max_m:g} m) of z."
        )


class _SampleView(msgspec.Struct):
    name: str
    source_name: str
    motion_kind_rel_anchor: str
    video: str
    width: int
    height: int


class _SampleTracks(msgspec.Struct):
    n_points: int


class _SampleMeta(msgspec.Struct):
    """The keys of sample.json that the reader and the report rely on."""

    id: str
    caption: str
    fps: float
    n_frames: int
    n_views: int
    views: list[_SampleView]
    tracks: _SampleTracks
    files_sha256: dict[str, str]


def video_library() -> Any:
    try:
        import av
    except ImportError:
        remedy = 'In a clone, run pip install ".[video]"'
        raise SetupError("av", "videos need it, and it is not installed", remedy) from None
    return av


class TrackSample:
    """Reads one clip that was exported in the format `tracks`. Its methods take a view by its index.

    Args:
        path: The clip's folder, which holds sample.json.

    Attributes:
        meta: The content of sample.json.
        cameras: The arrays of cameras.npz, by name.
        tracks: The arrays of tracks3d.npz, by name.

    Raises:
        InputError: sample.json is missing, damaged or of another schema.

    Example:
        >>> sample = groundtrace.TrackSample("tracks/clip_000000")
        >>> pixels, visible = sample.tracks_2d(view=0)
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.root = Path(path)
        file = self.root / SAMPLE_FILE
        self.meta: dict[str, Any] = read_json(file)
        if not isinstance(self.meta, dict) or self.meta.get("schema") != SCHEMA:
            raise InputError(file, f"its schema is not {SCHEMA}", "Upgrade groundtrace, if it wrote this")
        convert(self.meta, _SampleMeta, file, "Restore the file, or export the clip again")

    def _arrays(self, name: str) -> dict[str, NDArray[Any]]:
        with np.load(self.root / name, allow_pickle=False) as arrays:
            return dict(arrays)

    @cached_property
    def cameras(self) -> dict[str, NDArray[Any]]:
        return self._arrays("cameras.npz")

    @cached_property
    def tracks(self) -> dict[str, NDArray[Any]]:
        return self._arrays("tracks3d.npz")

    def frames(self, view: int) -> Iterator[NDArray[np.uint8]]:
        """The video's frames as (H, W, 3) RGB, one at a time."""
        path = self.root / self.meta["views"][view]["video"]
        with path.open("rb") as file, video_library().open(file) as video:
            for frame in video.decode(video=0):
                yield frame.to_ndarray(format="rgb24")

    def stored_depths(self, view: int) -> Iterator[NDArray[np.uint16]]:
        """Depth as it is stored: (H, W) in units of `meta["depth"]["unit_scale"]`, one frame at a time."""
        about = self.meta["depth"]
        with zipfile.ZipFile(self.root / "depth" / "depth.zip") as archive:
            for time in range(self.meta["n_frames"]):
                content = archive.read(f"{about['view_member_names'][view]}/frame_{time:04d}.png")
                yield np.asarray(Image.open(io.BytesIO(content))).astype(np.uint16)

    def depths_m(self, view: int) -> Iterator[Floats]:
        """Planar depth as (H, W), with `inf` for the sky, one frame at a time."""
        for stored in self.stored_depths(view):
            yield np.where(stored == SKY, np.inf, stored * self.meta["depth"]["unit_scale"])

    def tracks_2d(self, view: int) -> tuple[Floats, Bools]:
        """(T, N, 2) pixels in OpenCV's convention, NaN behind the camera, and (T, N) visibility."""
        pixels, z = project(self.tracks["xyz"], self.cameras["w2c"][view], self.cameras["K"][view])
        return np.where(z[..., None] > 0, pixels, np.nan), self.tracks["visible"][..., view]
