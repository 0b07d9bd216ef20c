"""Adds rendered frames to a BOP dataset, a chunk at a time. A call's frames are added whole or not at all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.poses import Floats
from ...io.files import list_names
from ...io.images import encode_jpeg, encode_png
from ...jobs.journal import Change
from ...jobs.pool import Pool
from ...labelling.masks import InstanceMasks
from ...labelling.options import LabelOptions
from ..image import Image
from .image_files import depth_png
from .layout import Stream, numbered_images
from .scene import DepthFile, Scene
from .scene_json import KeyedJson
from .writer import ImageEntries, MaskFolders, label_image, write_labels, write_scene


@dataclass(frozen=True)
class NewFrame:
    image: Image
    """Its image id and depth file are filled in when it is placed."""
    color: NDArray[np.uint8]
    depth_m: Floats
    camera_entry: dict[str, Any]
    gt_rows: list[dict[str, Any]]
    ignored: list[str]
    """The names of objects that were left out for being too far away."""
    masks: list[InstanceMasks] | None = None
    """One for each instance, where they are known already."""


@dataclass(frozen=True)
class AppendSettings:
    frames_per_chunk: int
    jpeg_quality: int | None
    labels: LabelOptions | None
    """None writes no masks, gt_info or COCO."""
    unit: str
    categories: list[int]


def append_frames(
    root: Path, frames: Sequence[NewFrame], settings: AppendSettings, change: Change, pool: Pool
) -> None:
    for stream, placed in _chunks(root, frames, settings.frames_per_chunk):
        _append_to_chunk(stream, placed, settings, change, pool)


def _chunks(root: Path, frames: Sequence[NewFrame], size: int) -> Iterator[tuple[Stream, list[NewFrame]]]:
    split = root / "train_pbr"
    names = {int(name): name for name in list_names(split) if name.isdecimal()}
    chunk = max(names, default=0)
    stream = Stream(root, split / names.get(chunk, "000000"))
    # Images that another writer's crash left without poses keep their numbers and their files.
    taken = [
        *KeyedJson.read_or_empty(stream.gt_file),
        *numbered_images(stream.image_folder),
        *numbered_images(stream.depth_folder),
    ]
    first = max(taken, default=-1) + 1
    while frames:
        if first < size:
            placed = zip(range(first, size), frames, strict=False)
            yield stream, [replace(new, image=replace(new.image, image_id=number)) for number, new in placed]
            frames = frames[size - first :]
        chunk += 1
        first = 0
        stream = Stream(root, split / f"{chunk:06d}")


def _append_to_chunk(
    stream: Stream, frames: list[NewFrame], settings: AppendSettings, change: Change, pool: Pool
) -> None:
    folders = [stream.image_folder, stream.depth_folder]
    if settings.labels:
        folders += [stream.mask_folder, stream.visible_folder]
    staging_dirs = [change.staging_dir(folder) for folder in folders]
    renderer = ""
    with write_scene(Scene(stream), change, "edit" if settings.labels else "leave") as writer:
        for obj_id in settings.categories:
            writer.declare(obj_id)
        for entries in pool.map(partial(_write_frame, settings, staging_dirs), frames):
            writer.add(entries)
            renderer = entries.renderer
    for folder in folders:
        change.stage_all_in(folder)

    facts: dict[str, Any] = {
        "images": [frames[0].image.image_id, frames[-1].image.image_id],
        "model_unit": settings.unit,
        "pose_unit": settings.unit,
        "too_far": {frame.image.image_id: frame.ignored for frame in frames if frame.ignored},
    }
    if settings.labels:
        facts |= settings.labels.labelling() | {"renderer": renderer, "dropped": writer.drops}
    writer.log("write_bop", **facts)


def _write_frame(settings: AppendSettings, folders: list[Path], frame: NewFrame) -> ImageEntries:
    colors, depths, *masks = folders
    image = frame.image
    if settings.jpeg_quality is None:
        color_file = colors / f"{image.image_id:06d}.png"
        color_file.write_bytes(encode_png(frame.color))
    else:
        color_file = colors / f"{image.image_id:06d}.jpg"
        color_file.write_bytes(encode_jpeg(frame.color, settings.jpeg_quality))
    depth = DepthFile(depths / f"{image.image_id:06d}.png", frame.camera_entry["depth_scale"])
    depth.path.write_bytes(depth_png(frame.depth_m, depth.scale_mm))

    entries = ImageEntries(image.image_id, image.size)
    if settings.labels and frame.masks is not None:
        entries = write_labels(image, frame.masks, settings.labels, MaskFolders(masks[0], masks[1]))
    elif settings.labels:
        # Visibility is decided on the depth as stored, so `annotate` arrives at the same masks.
        entries = label_image(settings.labels, MaskFolders(masks[0], masks[1]), replace(image, depth=depth))
    file_name = f"{colors.name}/{color_file.name}"
    return replace(entries, pose_rows=frame.gt_rows, camera=frame.camera_entry, file_name=file_name)
