"""Adds rendered frames to a BOP dataset, a chunk at a time. A call's frames are added whole or not at all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...core.camera import Camera
from ...core.poses import METRES_PER, Floats, Unit
from ...io.files import list_names
from ...io.images import encode_jpeg, encode_png
from ...jobs.journal import Change
from ...jobs.pool import Pool
from ...labelling.options import LabelOptions
from ..image import Image, RenderedMasks
from .image_files import depth_png
from .layout import Stream, numbered_images
from .scene import DepthFile, Scene, camera_entry, gt_row
from .scene_json import KeyedJson
from .writer import ImageEntries, MaskFolders, label_image, write_labels, write_scene


@dataclass(frozen=True)
class UnsavedDepth:
    depth_m: Floats
    scale_mm: float
    """The `depth_scale` that it is to be stored with."""

    def read_m(self, camera: Camera) -> Floats:
        return self.depth_m


@dataclass(frozen=True)
class AppendSettings:
    frames_per_chunk: int
    jpeg_quality: int | None
    labels: LabelOptions | None
    """None writes no masks, gt_info or COCO."""
    unit: Unit
    categories: list[int]


def append_frames(
    root: Path, frames: Sequence[Image], settings: AppendSettings, change: Change, pool: Pool
) -> None:
    """Each frame has an `UnsavedDepth`, and `RenderedMasks` if its masks are known already.

    The log keeps its `provenance["too_far"]`, the names of objects that were left out.
    """
    for stream, placed in _chunks(root, frames, settings.frames_per_chunk):
        _append_to_chunk(stream, placed, settings, change, pool)


def _chunks(root: Path, frames: Sequence[Image], size: int) -> Iterator[tuple[Stream, list[Image]]]:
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
            yield stream, [replace(image, image_id=number) for number, image in placed]
            frames = frames[size - first :]
        chunk += 1
        first = 0
        stream = Stream(root, split / f"{chunk:06d}")


def _append_to_chunk(
    stream: Stream, frames: list[Image], settings: AppendSettings, change: Change, pool: Pool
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
        "images": [frames[0].image_id, frames[-1].image_id],
        "model_unit": settings.unit,
        "pose_unit": settings.unit,
        "too_far": {
            one.image_id: one.provenance["too_far"] for one in frames if one.provenance.get("too_far")
        },
    }
    if settings.labels:
        facts |= settings.labels.labelling() | {"renderer": renderer, "dropped": writer.drops}
    writer.log("write_bop", **facts)


def _write_frame(settings: AppendSettings, folders: list[Path], image: Image) -> ImageEntries:
    colors, depths, *masks = folders
    assert isinstance(image.depth, UnsavedDepth)
    if settings.jpeg_quality is None:
        color_file = colors / f"{image.image_id:06d}.png"
        color_file.write_bytes(encode_png(image.rgb))
    else:
        color_file = colors / f"{image.image_id:06d}.jpg"
        color_file.write_bytes(encode_jpeg(image.rgb, settings.jpeg_quality))
    depth = DepthFile(depths / f"{image.image_id:06d}.png", image.depth.scale_mm)
    depth.path.write_bytes(depth_png(image.depth.depth_m, depth.scale_mm))

    entries = ImageEntries(image.image_id, image.size)
    if settings.labels and isinstance(image.masks, RenderedMasks):
        known = [image.masks.by_index[instance.index] for instance in image.instances]
        entries = write_labels(image, known, settings.labels, MaskFolders(masks[0], masks[1]))
    elif settings.labels:
        # Visibility is decided on the depth as stored, so `annotate` arrives at the same masks.
        entries = label_image(settings.labels, MaskFolders(masks[0], masks[1]), replace(image, depth=depth))
    file_name = f"{colors.name}/{color_file.name}"
    per_m = 1 / METRES_PER[settings.unit]
    rows = [gt_row(one.obj_id or 0, one.camera_from_model, per_m) for one in image.instances]
    camera = camera_entry(image.camera, depth.scale_mm, image.camera_from_world, per_m)
    return replace(entries, pose_rows=rows, camera=camera, file_name=file_name)
