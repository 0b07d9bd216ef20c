"""The masks of a dump's image, with no more rendering than an export needs.

The visible masks are in the dump. A whole silhouette takes a rendering of its mesh, which is most of the
cost of an export. So that waits until it is asked for, skips the instances that are not seen, and is left
out where the run's own BOP dataset holds the result.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..core.camera import NOWHERE, Box
from ..core.errors import InputError
from ..core.mask import EMPTY, Mask
from ..datasets.bop.image_files import read_mask
from ..datasets.bop.layout import MaskNames, Stream
from ..datasets.bop.scene import Scene
from ..datasets.image import Image, render_masks
from ..datasets.provenance import BATCH_RECORDS, ExportFacts, read_record
from ..datasets.splits import RENDERED_SPLIT
from ..io.typed_records import convert
from ..jobs.journal import still_match
from ..jobs.resumable_output import RESTORE_RECORD, BatchRecord
from ..labelling.masks import InstanceMasks
from ..labelling.options import MaskOptions
from .registry import ExportSettings

_UNSEEN = InstanceMasks(EMPTY, EMPTY, NOWHERE, canvas_count=0, valid_count=0)


class _StoredInstance(NamedTuple):
    full_mask_file: str
    info_row: dict[str, Any]


class _StoredImage(NamedTuple):
    instances: dict[int, _StoredInstance]
    """By the actor's index."""
    notes: list[str]


@dataclass(frozen=True, eq=False)
class DumpMasks:
    """A `MaskSource` for the poses as they were rendered. An instance that is not seen has no silhouette."""

    image: Image
    run_labels: Path | None
    """The BOP dataset of the image's run, if that is to be used."""
    export_id: str
    """Tells one export from the next, so that each verifies `run_labels` anew."""

    def visible(self, index: int) -> Mask:
        return self._visible[index]

    def full(self, index: int) -> Mask:
        return self.of(index).full

    def silhouette_px(self, index: int) -> float:
        if self._stored and index in self._stored.instances:
            return self._stored.instances[index].info_row["px_count_all"]
        return self.of(index).canvas_count

    def require_intact(self) -> None:
        self.image.require_intact()

    def of(self, index: int) -> InstanceMasks:
        if not self.visible(index).count:
            return _UNSEEN
        if not (self._stored and index in self._stored.instances):
            return self._rendered[index]
        file, row = self._stored.instances[index]
        x, y, width, height = row["bbox_obj"]
        canvas_box = Box(x, y, x + width + 1, y + height + 1)
        full = read_mask(Path(file), self.image.camera)
        return InstanceMasks(
            full, self.visible(index), canvas_box, row["px_count_all"], row["px_count_valid"]
        )

    @property
    def notes(self) -> list[str]:
        """What was noted when the stored silhouettes were rendered."""
        return self._stored.notes if self._stored else []

    @cached_property
    def _visible(self) -> dict[int, Mask]:
        return {instance.index: instance.mask_visib for instance in self.image.instances}

    @cached_property
    def _rendered(self) -> dict[int, InstanceMasks]:
        seen = [instance for instance in self.image.instances if instance.mask_visib.count]
        rendered = render_masks(self.image.with_instances(seen), MaskOptions())
        return {instance.index: masks for instance, masks in zip(seen, rendered, strict=True)}

    @cached_property
    def _stored(self) -> _StoredImage | None:
        if self.run_labels is None:
            return None
        provenance = self.image.provenance
        images = _stored_scene(self.run_labels, provenance["dump_scene"], self.export_id)
        return images.get(provenance["frame_sha256"])


@lru_cache(maxsize=2)
def _stored_scene(bop: Path, scene: int, _export_id: str) -> dict[str | None, _StoredImage]:
    """By the hash of the frame. Empty unless every file of the scene is as `generate` wrote it."""
    name = f"{RENDERED_SPLIT}/{scene:06d}"
    try:
        export = read_record(bop)
        batch = BatchRecord.read(bop / BATCH_RECORDS / f"{name}.json")
        facts = convert(batch.facts, ExportFacts, bop, RESTORE_RECORD)
    except InputError:
        return {}
    has_default_options = export.format == "bop" and ExportSettings.of("bop", {}).matches(export.options)
    if not (has_default_options and name in batch.files and still_match(bop, batch.files)):
        return {}

    sensors: dict[str, Scene] = {}
    images = {}
    for link in facts.links.values():
        if link.label is None or link.im_id is None or link.indices is None:
            continue
        sensor = link.label.partition(":")[2]
        files = sensors.setdefault(sensor, Scene(Stream(bop, bop / name, sensor)))
        rows = files.info.rows(link.im_id)
        if len(rows) != len(link.indices):
            continue
        folder = files.stream.mask_folder
        instances = {
            actor: _StoredInstance(f"{folder}/{MaskNames().of(link.im_id, index)}", rows[index])
            for index, actor in enumerate(link.indices)
        }
        images[link.frame_sha256] = _StoredImage(instances, facts.notes)
    return images
