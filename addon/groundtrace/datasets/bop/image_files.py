"""BOP's mask and depth images: encoding them, and reading those of one image."""

import struct
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from ...core.camera import Box, Camera
from ...core.errors import InputError
from ...core.mask import EMPTY, Mask
from ...core.messages import command
from ...core.poses import Floats
from ...io.images import encode_png, png_chunk, png_opening, read_channel
from ...labelling.masks import InstanceMasks
from .gt_info import Rows
from .layout import MaskFolder
from .scene import Scene

_ADLER_MODULUS = 65_521
_ZLIB_HEADER = b"\x78\x01"
_EMPTY_FINAL_BLOCK = b"\x03\x00"
_DEPTH_STEPS = 65_535

# Published rows and masks come from separate renders, so only what no renderer explains is a contradiction.
_FEW_PIXELS = 25
_COUNT_FACTOR = 2
_BOX_PX = 5


def read_mask(path: Path, camera: Camera | None = None) -> Mask:
    """Reads a mask's file. With `camera`, a mask of another size than its image is refused."""
    values, box = read_mask_values(path, camera)
    if camera and box is None and values.shape != camera.image.shape:
        sizes = f"it is {values.shape[1]}x{values.shape[0]}, but its image is {camera.width}x{camera.height}"
        raise InputError(path, sizes, "Regenerate the masks with " + command("annotate"))
    return Mask.of(values > 0, box)


def read_mask_values(path: Path, camera: Camera | None) -> tuple[NDArray[Any], Box | None]:
    """The values as stored, and the part of the image that they cover if all beyond it is 0."""
    return (camera and _read_own_mask(path, camera.width, camera.height)) or (read_channel(path), None)


def _read_own_mask(path: Path, width: int, height: int) -> tuple[NDArray[Any], Box] | None:
    """Undoes `mask_png` without inflating its blank rows. None for any file that it did not write."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    opening = png_opening(width, height)
    closing = png_chunk(b"IEND", b"")
    stream = content[len(opening) + 8 : -len(closing) - 4]  # a chunk has 8 bytes before its data, 4 after
    if not stream.startswith(_ZLIB_HEADER) or content != opening + png_chunk(b"IDAT", stream) + closing:
        return None
    blocks = stream[len(_ZLIB_HEADER) : -4].removesuffix(_EMPTY_FINAL_BLOCK)
    stride = width + 1
    top = 0
    bottom = height
    for bit in range(height.bit_length()):
        if blocks.startswith(blank := _zeros(stride << bit)):
            blocks = blocks[len(blank) :]
            top += 1 << bit
    for bit in reversed(range(height.bit_length())):
        if blocks.endswith(blank := _zeros(stride << bit)):
            blocks = blocks[: -len(blank)]
            bottom -= 1 << bit
    try:
        band = np.frombuffer(zlib.decompressobj(-15).decompress(blocks, stride * height + 1), dtype=np.uint8)
    except zlib.error:
        return None
    if len(band) != (bottom - top) * stride or band[::stride].any():
        return None
    return band.reshape(-1, stride)[:, 1:], Box(0, top, width, bottom)


def mask_png(mask: Mask, width: int, height: int) -> bytes:
    """An 8-bit PNG of 0 and 255, at a cost that follows the mask's rows and not the image's.

    Deflate blocks that end on a byte can be joined. The blank rows above and below the mask are
    compressed once, and their share of the checksum has a closed form.
    """
    stride = width + 1  # each row starts with its filter type, 0
    _, top, _, bottom = mask.box
    band = np.zeros((bottom - top, stride), dtype=np.uint8)
    np.multiply(mask.pixels, np.uint8(255), out=band[:, 1 + mask.box.x0 : 1 + mask.box.x1])

    # Adler-32 is two sums. Zeros leave the low one alone, and each adds the low one to the high one.
    after_top = (top * stride % _ADLER_MODULUS) << 16 | 1
    checksum = zlib.adler32(band.data, after_top) if mask.count else 1
    high, low = divmod(checksum, 1 << 16)
    high = (high + low * (height - bottom) * stride) % _ADLER_MODULUS
    middle = _deflate(band.data) if mask.count else b""
    blocks = _blank_rows(top, stride) + middle + _blank_rows(height - bottom, stride)
    stream = _ZLIB_HEADER + blocks + _EMPTY_FINAL_BLOCK + struct.pack(">HH", high, low)
    return png_opening(width, height) + png_chunk(b"IDAT", stream) + png_chunk(b"IEND", b"")


def _deflate(data: bytes | memoryview) -> bytes:
    compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, -10, 1)
    return compressor.compress(data) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)


@lru_cache(maxsize=1024)
def _blank_rows(count: int, stride: int) -> bytes:
    return b"".join(_zeros(stride << bit) for bit in range(count.bit_length()) if count >> bit & 1)


@lru_cache(maxsize=64)
def _zeros(count: int) -> bytes:
    """By zlib, whose bytes do not depend on the processor: `_read_own_mask` looks for them."""
    compressor = zlib.compressobj(1, zlib.DEFLATED, -10, 4, zlib.Z_RLE)
    return compressor.compress(bytes(count)) + compressor.flush(zlib.Z_SYNC_FLUSH)


def fitting_depth_scale(farthest_m: float, preferred: float) -> float:
    """`preferred` if 16 bits of that many mm reach far enough, or the next round scale that does."""
    needed = farthest_m * 1000 / _DEPTH_STEPS
    if needed <= preferred:
        return preferred
    power = int(np.floor(np.log10(needed)))
    return next(scale for step in (1, 2, 5, 10) if (scale := float(f"{step}e{power}")) >= needed)


def depth_png(depth_m: Floats, depth_scale: float) -> bytes:
    """Encodes depth in 16 bits. Sky, and whatever is too far for the scale, is 0: no measurement."""
    steps = np.rint(depth_m.astype(np.float64) * (1000 / depth_scale))
    return encode_png(np.where((steps > 0) & (steps <= _DEPTH_STEPS), steps, 0).astype(np.uint16))


@dataclass(frozen=True)
class _FilesOfKind:
    folder: Path
    names: dict[int, str] | None
    """By index. None if the scene has no such masks at all."""

    @classmethod
    def of(cls, folder: MaskFolder, image_id: int) -> "_FilesOfKind":
        return cls(folder.path, folder.names.get(image_id, {}) if folder.names else None)


class MaskFiles:
    """Labels that do not line up with the poses are refused, or if `lenient` taken by index as they are."""

    def __init__(self, scene: Scene, image_id: int, camera: Camera, poses: int, lenient: bool) -> None:
        self._image_id = image_id
        self._camera = camera
        self._lenient = lenient
        self._full = _FilesOfKind.of(scene.full_masks, image_id)
        self._visible = _FilesOfKind.of(scene.visible_masks, image_id)
        self._read_so_far: dict[tuple[Path, int], Mask] = {}

        rows = scene.info.rows(image_id) if image_id in scene.info else []
        self._rows = rows if len(rows) == poses else None
        indices = set(range(poses))
        self._line_up = self._rows is not None or not scene.stream.info_file.exists()
        for files in (self._full, self._visible):
            self._line_up &= files.names is None or files.names.keys() == indices
        self._has_poses = poses > 0

    def require_intact(self) -> None:
        """Opens the visible masks, which the quick check does not, and compares each with its row."""
        if not self._has_poses:
            return
        self._require(self._visible)
        rows = Rows.of(self._rows or [])
        for index in range(len(rows)):
            if _contradicts(self.visible(index), rows, index):
                path = self._visible.folder / (self._visible.names or {})[index]
                cause = "it is not the mask that its row in scene_gt_info.json describes"
                raise InputError(path, cause, command("check", deep="") + " says why")

    def _require(self, files: _FilesOfKind) -> None:
        if files.names is None:
            raise InputError(files.folder, "the scene has no such masks", command("annotate") + " makes them")
        if not self._line_up:
            cause = f"image {self._image_id}: its masks and rows do not match its poses"
            raise InputError(files.folder.parent, cause, command("check") + " says why")

    def _read(self, files: _FilesOfKind, index: int) -> Mask:
        if not self._lenient:
            self._require(files)
        if files.names is None or index not in files.names:
            return EMPTY
        key = (files.folder, index)
        if key not in self._read_so_far:
            self._read_so_far[key] = read_mask(files.folder / files.names[index], self._camera)
        return self._read_so_far[key]

    def full(self, index: int) -> Mask:
        return self._read(self._full, index)

    def visible(self, index: int) -> Mask:
        return self._read(self._visible, index)

    def stored_masks(self, index: int, depth_m: Floats | None) -> InstanceMasks | None:
        """What the mask pass gave whoever made these labels. None if the scene lacks some of them."""
        if self._full.names is None or self._visible.names is None or not self._rows:
            return None
        full = self.full(index)
        edges = Rows.of([self._rows[index]]).whole[0]
        canvas_box = full.box
        if np.isfinite(edges).all():
            x0, y0, x1, y1 = map(int, edges)
            canvas_box = Box(x0, y0, x1 + 1, y1 + 1)
        measured = full.pixels
        if depth_m is not None:
            measured = measured & (depth_m[full.box.within(self._camera.image)] > 0)
        visible = self.visible(index)
        canvas_count = max(int(self.silhouette_px(index)), visible.count)
        return InstanceMasks(full, visible, canvas_box, canvas_count, int(measured.sum()))

    def silhouette_px(self, index: int) -> float:
        """As the row says. Without one, the part inside the image is taken for the whole."""
        if self._rows and (declared := Rows.of([self._rows[index]]).count_all[0]) > 0:
            return float(declared)
        return self._read(self._visible if self._full.names is None else self._full, index).count


def _contradicts(visible: Mask, rows: Rows, index: int) -> bool:
    """Whether the row gives another size or place. What it leaves out is NaN, and contradicts nothing."""
    smaller, larger = np.sort([visible.count, rows.count_visible[index]])
    if larger > _COUNT_FACTOR * smaller + _FEW_PIXELS:
        return True
    if visible.count <= _FEW_PIXELS:
        return False
    # A few stray pixels move a box's edge anywhere, but not the centroid.
    centroid = np.array(visible.centroid())
    first, last = rows.visible[index].reshape(2, 2)
    return bool((centroid < first - _BOX_PX).any() or (centroid > last + _BOX_PX).any())
