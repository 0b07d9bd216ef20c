"""Painting masks and boxes over images, for contact sheets, reports and the Blender panel."""

import colorsys
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.typing import NDArray

from ..core.camera import Box
from ..core.mask import Mask
from ..core.poses import Bools
from ..datasets.bop.models import find_models
from ..datasets.dataset import spread
from ..datasets.image import Image
from ..datasets.reader import open_dataset
from ..io.files import write_whole
from ..io.images import encode_jpeg, read_rgb

Color = tuple[int, int, int]

TILE_WIDTH_PX = 480
_GAP_PX = 4
_SHEET_OPACITY = 0.25
_SHEET_IMAGES = 12
_SHEET_QUALITY = 88
_GOLDEN_RATIO = 0.618034


class Layer(NamedTuple):
    """A mask with an opaque outline. With an `opacity` of 0, only the outline is painted."""

    mask: Mask
    color: Color
    opacity: float = 0.0

    @classmethod
    def of_box(cls, box: Box, color: Color) -> "Layer":
        return cls(Mask(box, np.ones(box.shape, dtype=bool)), color)


def class_color(class_id: int) -> Color:
    """Steps of the golden angle keep neighbouring ids far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.75, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def paint(layers: Iterable[Layer], region: Box, *, line_px: int = 1, step: int = 1) -> NDArray[np.uint8]:
    """Paints layers, the last on top, into a transparent RGBA picture of `region`.

    Args:
        layers: In the image's pixels. What lies outside `region` is left out.
        region: The part of the image that the picture covers.
        line_px: The width of outlines, in the picture's pixels.
        step: Shrinks the picture. A block of this many pixels a side is painted if any of them is.
    """
    height, width = (math.ceil(side / step) for side in region.shape)
    picture = np.zeros((height, width, 4), dtype=np.uint8)
    for mask, color, opacity in layers:
        box = mask.box & region
        if not box.area:
            continue
        left, overhang_x = divmod(box.x0 - region.x0, step)
        top, overhang_y = divmod(box.y0 - region.y0, step)
        whole_blocks = box._replace(x0=box.x0 - overhang_x, y0=box.y0 - overhang_y)
        pixels = _any_in_blocks(mask.over(whole_blocks), step)
        patch = picture[top : top + pixels.shape[0], left : left + pixels.shape[1]]
        if opacity:
            patch[pixels] = (*color, round(255 * opacity))
        patch[_outline(pixels, line_px)] = (*color, 255)
    return picture


def _any_in_blocks(pixels: Bools, step: int) -> Bools:
    if step == 1:
        return pixels
    for axis in (0, 1):
        pixels = np.logical_or.reduceat(pixels, np.arange(0, pixels.shape[axis], step), axis=axis)
    return pixels


def _outline(pixels: Bools, width_px: int) -> Bools:
    inner = pixels
    for _ in range(width_px):
        eroded = np.zeros_like(inner)
        vertical = inner[:-2, 1:-1] & inner[2:, 1:-1]
        horizontal = inner[1:-1, :-2] & inner[1:-1, 2:]
        eroded[1:-1, 1:-1] = inner[1:-1, 1:-1] & vertical & horizontal
        inner = eroded
    return pixels & ~inner


def write_contact_sheet(folder: Path, path: Path) -> None:
    """Writes a JPEG of a few images from all over a BOP dataset."""
    dataset = open_dataset(folder)
    names = {i: str(entry.get("name", i)) for i, entry in find_models(dataset.root).info.items()}
    sheet = contact_sheet(spread(dataset, _SHEET_IMAGES), names)
    write_whole(path, encode_jpeg(np.asarray(sheet), _SHEET_QUALITY))


def contact_sheet(
    images: Iterable[Image], names: dict[int, str], opacity: float = _SHEET_OPACITY
) -> PIL.Image.Image:
    """A grid of images with their boxes and class names, and with their visible masks at this opacity."""
    tiles = [_tile(image, names, opacity) for image in images]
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


def _tile(image: Image, names: dict[int, str], opacity: float) -> PIL.Image.Image:
    photo = PIL.Image.fromarray(read_rgb(image.require_rgb_file()))  # `image.rgb` would stay in memory
    masks = []
    for instance in image.instances:
        if instance.class_id is not None and instance.mask_visib.count:
            masks.append((instance.class_id, instance.mask_visib))
    if opacity:
        layers = [Layer(mask, class_color(class_id), opacity) for class_id, mask in masks]
        overlay = PIL.Image.fromarray(paint(layers, image.camera.image))
        photo.paste(overlay, mask=overlay)

    scale = TILE_WIDTH_PX / photo.width
    tile = photo.resize((TILE_WIDTH_PX, max(1, round(photo.height * scale))), PIL.Image.Resampling.LANCZOS)
    pen = PIL.ImageDraw.Draw(tile)
    largest_boxes = {}
    for class_id, mask in sorted(masks, key=lambda one: one[1].box.area):
        pen.rectangle([edge * scale for edge in mask.box], outline=class_color(class_id))
        largest_boxes[class_id] = mask.box
    # A name on every box would hide a crowded picture, so each class is named once.
    for class_id, box in largest_boxes.items():
        text = names.get(class_id, str(class_id)).partition("\n")[0]
        corner = (box.x0 * scale + 1, max(box.y0 * scale - 12, 0))
        pen.rectangle(pen.textbbox(corner, text), fill=class_color(class_id))
        pen.text(corner, text, fill="black")
    return tile
