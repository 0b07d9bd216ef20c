"""TAPVid-3D: a clip's tracks as one .npz for each view, in that view's camera frame."""

import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ..datasets.dump.records import RGB, Frame
from ..datasets.track_sample import project
from ..io.images import encode_jpeg, read_rgb
from ..jobs.journal import Change
from .clip_tracks import ClipFormat, ClipTracks, pixel_corner

_JPEG_QUALITY = 95


class Tapvid3dFormat(ClipFormat):
    @classmethod
    def revision(cls, options: Any) -> int:
        return 2

    def write_clip(self, clip: ClipTracks, name: str, change: Change) -> Iterator[Frame]:
        for view in range(clip.views):
            path = change.stage(change.root / f"{name}_view{view}.npz")
            lengths = []
            with tempfile.TemporaryFile(dir=path.parent) as jpegs:
                for frame, _ in clip.fill_view(view):
                    rgb = read_rgb(clip.dump.file(frame, RGB))
                    lengths.append(jpegs.write(encode_jpeg(rgb, _JPEG_QUALITY)))
                    yield frame
                np.savez_compressed(path, **_arrays(clip, view))
                member = zipfile.ZipInfo("images_jpeg_bytes.npy")
                with (
                    zipfile.ZipFile(path, "a") as archive,
                    archive.open(member, "w", force_zip64=True) as array,
                ):
                    _stream_bytes_array(jpegs, lengths, array)


def _arrays(clip: ClipTracks, view: int) -> dict[str, Any]:
    K = pixel_corner(clip.K[view])
    w2c = clip.w2c[view]
    # The evaluation assumes that a point is visible where it is queried, so one that never is stays out.
    point_ids = np.flatnonzero(clip.visible[..., view].any(axis=0))
    visible = clip.visible[:, point_ids, view]
    xyz = clip.xyz[:, point_ids]
    when = visible.argmax(axis=0)
    pixels, _ = project(xyz, w2c, K)
    in_camera = xyz @ w2c[:, :3, :3].transpose(0, 2, 1) + w2c[:, None, :3, 3]
    return {
        "tracks_XYZ": in_camera.astype(np.float32),
        "visibility": visible,
        "queries_xyt": np.column_stack([pixels[when, np.arange(len(when))], when]).astype(np.float32),
        "query_visible": visible.any(axis=0),
        "point_ids": point_ids,
        "fx_fy_cx_cy": K[[0, 1, 0, 1], [0, 1, 2, 2]],
        "extrinsics_w2c": w2c,
    }


def _stream_bytes_array(source: IO[bytes], lengths: list[int], target: IO[bytes]) -> None:
    """Writes a .npy array of byte strings without holding them all in memory."""
    header = {"descr": f"|S{max(lengths)}", "fortran_order": False, "shape": (len(lengths),)}
    np.lib.format.write_array_header_1_0(target, header)  # type: ignore[no-untyped-call]
    source.seek(0)
    for length in lengths:
        target.write(source.read(length).ljust(max(lengths), b"\0"))
