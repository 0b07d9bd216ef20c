"""Reading and encoding image files."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..core.errors import RESTORE_FILE, InputError, SetupError

MAX_SIDE_PX = 16_384
MAX_PIXELS = 80_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
"""Of a dataset's images."""
_HEIF_SUFFIXES = (".heic", ".heif")
PHOTO_SUFFIXES = (*SUFFIXES, *_HEIF_SUFFIXES, ".webp", ".bmp")
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_PNG_FILTER_UP = 2
_PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_SHRINK = "Use smaller images"


def require_supported_size(width: int, height: int, where: Path | str) -> None:
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXELS:
        cause = f"{width}x{height} is past the limit of {MAX_SIDE_PX} pixels a side and {MAX_PIXELS:,} in all"
        raise InputError(where, cause, _SHRINK)


@contextmanager
def _opened(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Opens the file, or the `content` that is embedded in it."""
    if path.suffix.lower() in _HEIF_SUFFIXES:
        _register_heif(path)
    try:
        with Image.open(path if content is None else io.BytesIO(content)) as image:
            require_supported_size(image.width, image.height, path)
            yield image
    except FileNotFoundError:
        raise InputError(path, "the image does not exist", RESTORE_FILE) from None
    except Image.DecompressionBombError:
        raise InputError(path, f"the image has more than {MAX_PIXELS:,} pixels", _SHRINK) from None
    except (OSError, SyntaxError, ValueError) as error:
        detail = "no known image format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(path, f"the image is damaged or cut short ({detail})", RESTORE_FILE) from None


def _register_heif(path: Path) -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise SetupError(path, "reading HEIC needs pillow-heif", "Convert the image to JPEG") from None
    register_heif_opener()


def _orientation(image: Image.Image) -> int:
    """1 is upright. The first test keeps Pillow from decoding a whole PNG in search of the tag."""
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def image_size(path: Path) -> tuple[int, int]:
    """Width and height of what `read_rgb` returns, from the header alone."""
    with _opened(path) as image:
        if image.format == "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            image.load()  # Pillow turns a TIFF itself, as it decodes it
        if _orientation(image) in _SIDEWAYS:
            return image.height, image.width
        return image.size


def is_stored_upright(path: Path) -> bool:
    """Whether a program that ignores EXIF sees the same image as `read_rgb`."""
    with _opened(path) as image:
        return _orientation(image) == 1


def is_deep_grey(path: Path) -> bool:
    """Whether it has one channel of 16 bits or more, as a depth image has."""
    with _opened(path) as image:
        return image.mode.startswith(("I", "F"))


def require_decodable(path: Path) -> None:
    """Raises InputError if the pixels cannot be read, without making an array of them."""
    with _opened(path) as image:
        image.draft(None, (1, 1))  # all of a JPEG is still read, but decoded at an eighth of its size
        image.load()


def read_channel(path: Path) -> NDArray[Any]:
    """A depth image or a mask as (H, W), also when it was saved with several equal channels."""
    with _opened(path) as image:
        if len(image.getbands()) == 1:
            return np.asarray(image)
        if any(";16" in str(tile[-1]) for tile in getattr(image, "tile", ())):
            values = _read_16_bit_channels(path)
        else:
            values = np.asarray(image)
    if values.shape[2] >= 3 and (values[..., 1:3] != values[..., :1]).any():
        cause = "its colour channels differ, so it is neither a depth image nor a mask"
        raise InputError(path, cause, "Save the values themselves, in one channel")
    return values[..., 0]


def _read_16_bit_channels(path: Path) -> NDArray[Any]:
    """Pillow would keep only the high byte of each."""
    try:
        import cv2
    except ImportError:
        cause = "reading 16 bits in several channels needs OpenCV"
        raise SetupError(path, cause, "Use the command line, or save it with one channel") from None
    values = cv2.imdecode(np.fromfile(path, dtype=np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("OpenCV cannot decode it")
    return np.atleast_3d(values)


def read_rgb(path: Path) -> NDArray[np.uint8]:
    """Any colour or grey image as (H, W, 3), turned upright as its EXIF orientation says."""
    with _opened(path) as image:
        if _orientation(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "RGB":  # `convert` would copy it
            return np.asarray(image)
        if not image.mode.startswith(("I", "F")):
            return np.asarray(image.convert("RGB"))
        deep = np.asarray(image, dtype=np.float32)
    grey = (deep * (255 / max(float(deep.max()), 1.0))).astype(np.uint8)
    return np.dstack([grey] * 3)


def read_texture(path: Path, content: bytes | None = None) -> NDArray[np.uint8]:
    """A model's texture as (H, W, 4), from the file or from the `content` that is embedded in it.

    UV coordinates refer to the stored pixels, so EXIF is ignored.
    """
    with _opened(path, content) as image:
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image.convert("RGBA"))


def encode_png(values: NDArray[Any]) -> bytes:
    """Encodes (H, W) or (H, W, channels) values of type uint8 or uint16.

    Every row is stored as its difference from the row above. That is three times as fast as Pillow's search
    for the best filter, for a tenth more bytes.
    """
    height, width, channels = np.atleast_3d(values).shape
    stored = values.astype(f">u{values.itemsize}", order="C", casting="equiv", copy=False)
    rows = stored.reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), dtype=np.uint8)
    filtered[:, 0] = _PNG_FILTER_UP
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    stream = isal_zlib.compress(filtered.data, 1)  # as small as zlib's level 1, in a fifth of the time
    opening = png_opening(width, height, channels, bits=8 * values.itemsize)
    return opening + png_chunk(b"IDAT", stream) + png_chunk(b"IEND", b"")


def png_opening(width: int, height: int, channels: int = 1, bits: int = 8) -> bytes:
    """A PNG file's signature and header."""
    header = struct.pack(">IIBBBBB", width, height, bits, _PNG_COLOR_TYPES[channels], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", header)


def png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))


def encode_jpeg(values: NDArray[np.uint8], quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(values).convert("RGB").save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
