"""A sheet of a dataset's images with their labels drawn on, read back from the written files."""

import colorsys
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

from ..datasets.bop.models import find_models
from ..datasets.dataset import spread
from ..datasets.image import Image
from ..datasets.reader import open_dataset
from ..io.files import write_whole
from ..io.images import encode_jpeg, read_rgb

_MOST_IMAGES = 12
TILE_WIDTH_PX = 480
_GAP_PX = 4
_JPEG_QUALITY = 88
_TINT = 0.25


def class_color(class_id: int) -> tuple[int, int, int]:
    """Steps of the golden angle keep neighbouring ids far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(class_id * 0.618034 % 1, 0.75, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def write_contact_sheet(folder: Path, path: Path) -> None:
    """Writes a JPEG of a few images from all over a BOP dataset."""
    dataset = open_dataset(folder)
    names = {i: str(entry.get("name", i)) for i, entry in find_models(dataset.root).info.items()}
    sheet = contact_sheet(spread(dataset, _MOST_IMAGES), names)
    write_whole(path, encode_jpeg(np.asarray(sheet), _JPEG_QUALITY))


def contact_sheet(images: Iterable[Image], names: dict[int, str], tint: float = _TINT) -> PIL.Image.Image:
    """`tint` is the share of its class's colour that a visible mask gets."""
    tiles = [_tile(image, names, tint) for image in images]
    columns = min(4, len(tiles))
    if len(tiles) in (5, 6, 9):  # these fill rows of three better
        columns = 3
    rows = math.ceil(len(tiles) / columns)
    step_x = TILE_WIDTH_PX + _GAP_PX
    step_y = max(tile.height for tile in tiles) + _GAP_PX
    sheet = PIL.Image.new("RGB", (columns * step_x - _GAP_PX, rows * step_y - _GAP_PX), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * step_x, index // columns * step_y))
    return sheet


def _tile(image: Image, names: dict[int, str], tint: float) -> PIL.Image.Image:
    rgb = np.array(read_rgb(image.require_rgb_file()))  # `image.rgb` would keep every tile's full picture
    boxes = []
    for instance in image.instances:
        mask = instance.mask_visib
        if mask.count and instance.class_id is not None:
            region = rgb[mask.box.within(image.camera.image)]
            color = np.array(class_color(instance.class_id))
            region[mask.pixels] = (1 - tint) * region[mask.pixels] + tint * color
            boxes.append((instance.class_id, mask.box))
    scale = TILE_WIDTH_PX / rgb.shape[1]
    tile = PIL.Image.fromarray(rgb).resize(
        (TILE_WIDTH_PX, max(1, round(rgb.shape[0] * scale))), PIL.Image.Resampling.LANCZOS
    )
    pen = PIL.ImageDraw.Draw(tile)
    for obj_id, box in boxes:
        pen.rectangle([value * scale for value in box], outline=class_color(obj_id))
    # A name on every box would hide a crowded picture, so each class is named once, at its largest.
    for obj_id, box in dict(sorted(boxes, key=lambda one: one[1].area)).items():
        text = names.get(obj_id, str(obj_id)).partition("\n")[0]
        corner = (box.x0 * scale + 1, max(box.y0 * scale - 12, 0))
        pen.rectangle(pen.textbbox(corner, text), fill=class_color(obj_id))
        pen.text(corner, text, fill="black")
    return tile
