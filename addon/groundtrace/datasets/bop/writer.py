"""The one writer of a BOP scene: masks, gt_info, COCO and log. Export, annotate and repair all use it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...io.mesh.linked_files import readable
from ...jobs.journal import Change
from ...labelling.masks import InstanceMasks
from ...labelling.options import LabelOptions
from ...labelling.rasterizer import shared_rasterizer
from ..image import Image, posed_meshes, render_masks
from .coco import Coco, CocoWriter, Segment, modal_file, write_coco, write_modal
from .edit_history import drop_record, log_bytes
from .gt_info import EMPTY_BOX, bop_box
from .image_files import mask_png
from .layout import MaskNames, Stream
from .scene import Scene
from .scene_json import entry_text, keyed_bytes, list_text

CocoUpdate = Literal["replace", "edit", "leave"]
"""`replace` numbers the annotations anew and lists only the images that are added. `edit` keeps the rest."""


class KeptAnnotation(NamedTuple):
    place: int
    """Among the annotations that the image had."""
    gt_id: int


@dataclass
class ImageEntries:
    """What a scene's files are to say of one image. Whatever is None stays as it is."""

    image_id: int
    size: tuple[int, int]
    kept: list[int] = field(default_factory=list)
    """The old index of each pose that stays."""
    dropped: dict[int, str] = field(default_factory=dict)
    """Why a pose goes, by its old index."""
    pose_rows: list[dict[str, Any]] | None = None
    """Dropped poses included."""
    camera: dict[str, Any] | None = None
    info_rows: list[dict[str, Any] | int] | None = None
    """A number is the index of an old row, which is carried over byte for byte."""
    annotations: list[Segment | KeptAnnotation] | None = None
    file_name: str | None = None
    """Of a new image, relative to the scene."""
    renderer: str = ""


class SceneWriter:
    """Stages one sensor's files in a `Change`. Images are added in the order of their ids."""

    def __init__(self, stream: Stream, before: Scene, change: Change) -> None:
        self._stream = stream
        self._before = before
        self._change = change
        self._gt: dict[int, str] = {}
        self._info: dict[int, str] = {}
        self._cameras: dict[int, str] = {}
        self._coco: CocoWriter | None = None
        self._previous_coco = Coco()
        self._to_carry_over: list[int] = []
        self.drops: dict[int, dict[str, Any]] = {}
        """The log's record of the dropped poses, by image id."""

    def declare(self, obj_id: int, name: str | None = None) -> None:
        """Lists a COCO category, even if no image shows it."""
        if self._coco:
            self._coco.declare(obj_id, name)

    def set_camera(self, image_id: int, entry: dict[str, Any]) -> None:
        self._cameras[image_id] = entry_text(entry)

    def forget_annotations(self, image_id: int) -> None:
        """Takes an image out of the COCO file. It must be called before any image is added."""
        self._to_carry_over.remove(image_id)

    def add(self, entries: ImageEntries) -> None:
        self._add_poses(entries)
        if entries.camera is not None:
            self.set_camera(entries.image_id, entries.camera)
        if entries.info_rows is not None:
            self._add_info(entries.image_id, entries.info_rows)
        if self._coco and entries.annotations is not None:
            self._add_annotations(self._coco, entries, entries.annotations)

    def _add_poses(self, entries: ImageEntries) -> None:
        if entries.pose_rows is not None:
            rows = entries.pose_rows
            texts = [entry_text(row) for row in rows]
        elif entries.dropped:
            rows = self._before.gt.rows(entries.image_id)
            texts = self._before.gt.row_texts(entries.image_id)
        else:
            return
        self._gt[entries.image_id] = list_text([t for i, t in enumerate(texts) if i not in entries.dropped])
        if entries.dropped:
            self.drops[entries.image_id] = drop_record(rows, entries.dropped)

    def _add_info(self, image_id: int, rows: list[dict[str, Any] | int]) -> None:
        if not any(isinstance(row, int) for row in rows):
            self._info[image_id] = entry_text(rows)
            return
        old_texts = self._before.info.row_texts(image_id)
        if rows != list(range(len(old_texts))):
            texts = [old_texts[row] if isinstance(row, int) else entry_text(row) for row in rows]
            self._info[image_id] = list_text(texts)

    def _add_annotations(
        self, coco: CocoWriter, entries: ImageEntries, annotations: list[Segment | KeptAnnotation]
    ) -> None:
        image_id = entries.image_id
        self._carry_over(coco, below=image_id)
        if self._to_carry_over[-1:] == [image_id] and image_id in self._previous_coco.images:
            coco.keep_image(image_id)
        else:
            coco.add_image(image_id, entries.file_name or self._before.file_name(image_id), entries.size)
        if self._to_carry_over[-1:] == [image_id]:
            self._to_carry_over.pop()
        for _, group in groupby(annotations, key=type):
            alike = list(group)
            coco.add(
                image_id, [one for one in alike if isinstance(one, Segment)], dict(enumerate(entries.kept))
            )
            for kept in (one for one in alike if isinstance(one, KeptAnnotation)):
                coco.keep(self._previous_coco.annotations[image_id][kept.place], kept.gt_id)

    def _carry_over(self, coco: CocoWriter, below: float) -> None:
        while self._to_carry_over and self._to_carry_over[-1] < below:
            image_id = self._to_carry_over.pop()
            coco.keep_image(image_id)
            for annotation in self._previous_coco.annotations.get(image_id, ()):
                coco.keep(annotation)

    @contextmanager
    def _open_coco(self, update: CocoUpdate, dataset_name: str) -> Iterator[None]:
        previous = self._previous_coco = Coco.read_or_empty(self._before.stream.coco_file)
        if update == "edit":
            self._to_carry_over = sorted({*previous.images, *previous.annotations}, reverse=True)
        path = self._change.stage(self._stream.coco_file)
        with write_coco(path, previous, dataset_name, keeps_ids=update == "edit") as self._coco:
            yield
            self._carry_over(self._coco, below=float("inf"))

    def _stage_entries(self) -> None:
        stream = self._stream
        for name, path, entries in (
            ("gt", stream.gt_file, self._gt),
            ("info", stream.info_file, self._info),
            ("cameras", stream.camera_file, self._cameras),
        ):
            if entries and (self._before.stream.folder / path.name).exists():
                self._change.write(path, getattr(self._before, name).edited(entries))
            elif entries:
                self._change.write(path, keyed_bytes(entries))

    def log(self, command: str, **facts: Any) -> None:
        """Adds this run to the scene's log."""
        self._change.write(self._stream.log_file, log_bytes(self._before.runs, command, **facts))


@contextmanager
def write_scene(
    scene: Scene,
    change: Change,
    coco: CocoUpdate,
    *,
    anew: bool = False,
    with_modal: bool = False,
    dataset_name: str | None = None,
) -> Iterator[SceneWriter]:
    """Opens a writer, whose files are staged when the block ends.

    With `anew`, nothing is taken over from what is stored now, and the scene's whole folder is replaced.
    The COCO file with modal boxes is kept in step where there is one, and `with_modal` adds one.
    """
    stream = scene.stream
    before = scene
    if anew:
        folder = change.stage(stream.folder)
        folder.mkdir(exist_ok=True)
        before = Scene(Stream(folder, folder, stream.sensor))
    writer = SceneWriter(stream, before, change)
    with ExitStack() as files:
        if coco != "leave":
            files.enter_context(writer._open_coco(coco, readable(dataset_name or stream.root.name)))
        yield writer
    writer._stage_entries()
    modal = modal_file(stream.coco_file)
    if coco != "leave" and (with_modal or modal_file(before.stream.coco_file).exists()):
        write_modal(Coco.read_or_empty(change.stage(stream.coco_file)), change.stage(modal))


@dataclass(frozen=True)
class MaskFolders:
    """Where a worker writes masks."""

    full: Path
    visible: Path
    names: MaskNames = MaskNames()  # noqa: RUF009

    def write(self, image: Image, index: int, masks: InstanceMasks) -> None:
        name = self.names.of(image.image_id, index)
        encoded = mask_png(masks.full, *image.size)
        _write(self.full, name, encoded)
        if masks.visible is not masks.full:
            encoded = mask_png(masks.visible, *image.size)
        _write(self.visible, name, encoded)


def _write(folder: Path, name: str, content: bytes) -> None:
    # A Path and a buffered file for each mask cost as much as encoding it.
    with open(f"{folder}/{name}", "wb", buffering=0) as file:  # noqa: PTH123
        while content:
            content = content[file.write(content) :]


def label_image(options: LabelOptions, folders: MaskFolders, image: Image) -> ImageEntries:
    """Renders the image's instances, and writes the masks of those that stay."""
    return write_labels(image, render_masks(image, options), options, folders)


def write_labels(
    image: Image,
    rendered: Sequence[InstanceMasks],
    options: LabelOptions,
    folders: MaskFolders | None,
    filtered: Mapping[int, str] | None = None,
) -> ImageEntries:
    """Applies the drop rule, and writes both masks of each instance that stays, under its new index.

    `filtered` gives a reason for each further instance that is to go, by its place in the image.
    """
    entries = ImageEntries(image.image_id, image.size, renderer=shared_rasterizer().name)
    entries.info_rows = []
    entries.annotations = []
    for place, (posed, masks) in enumerate(zip(posed_meshes(image), rendered, strict=True)):
        if reason := options.drop_reason(posed, masks, image.camera) or (filtered or {}).get(place):
            entries.dropped[place] = reason
            continue
        index = len(entries.kept)
        row = info_row(masks)
        entries.kept.append(place)
        entries.info_rows.append(row)
        if folders:
            folders.write(image, index, masks)
        if masks.visible.count:
            obj_id = image.instances[place].obj_id or 0
            segment = Segment.of(index, obj_id, masks.full, masks.visible, row["visib_fract"], image.size)
            entries.annotations.append(segment)
    return entries


def info_row(masks: InstanceMasks) -> dict[str, Any]:
    seen = masks.visible.count
    return {
        "bbox_obj": bop_box(masks.canvas_box) if seen else EMPTY_BOX,
        "bbox_visib": bop_box(masks.visible.box) if seen else EMPTY_BOX,
        "px_count_all": masks.canvas_count,
        "px_count_valid": masks.valid_count,
        "px_count_visib": seen,
        "visib_fract": seen / masks.canvas_count if seen else 0.0,
    }
