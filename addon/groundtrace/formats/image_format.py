"""The base of formats that give each image its own labels, as COCO and YOLO do."""

import shutil
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..datasets.dataset import Dataset
from ..datasets.image import Image, Instance, with_rendered_masks
from ..io.images import encode_png, is_stored_upright
from ..jobs.journal import Change
from ..jobs.pool import Pool
from .base import Batch, ExportedImage, Exporting, FinishedExport, Format, Summary
from .dump_masks import DumpMasks
from .options import ImageOptions

Files = Mapping[str, bytes | Path]
"""Contents, or files to copy, by their path in the export."""


class ImageFormat(Format):
    """The base class for an export format of your own. Splits, filters, resuming and `trace` come with it.

    Override `encode`, and perhaps `shared_files`. For options of your own, derive a frozen, keyword-only
    dataclass from `ImageFormat.Options` and name it `Options`; each field becomes a flag of `export`.
    Then list the class under the entry point group `groundtrace.formats`.

    Attributes:
        options: An instance of `Options`.
        classes: The name of each exported class, by id.

    Raises:
        InputError: If the options name a class that the dataset lacks.

    Example:
        >>> class Counts(groundtrace.ImageFormat):
        ...     def encode(self, image, split):
        ...         return {f"{split}/{image.name}.txt": b"%d" % len(image.instances)}
    """

    Options = ImageOptions
    takes_bop = True
    takes_several = True
    default_val = 0.2

    def __init__(self, options: Any, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        self.classes = options.kept_classes(dataset.classes)

    @abstractmethod
    def encode(self, image: Image, split: str) -> Files:
        """The files of one image, whose instances are the visible ones that passed the filters.

        A value is a file's content, or the `Path` of a file to copy. Images of one scene may name the same
        file, which then gets their contents in order. Images of different scenes must not.
        """

    def shared_files(self, splits: Sequence[str]) -> Files:
        """The files that belong to no image, given the splits that have a scene."""
        return {}

    def source_sha256(self, batch: Batch) -> str:
        return f"{super().source_sha256(batch)} {list(self.classes)}"

    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        for files, exported in pool.map(partial(self._filter_and_encode, batch.split), batch):
            _stage(files, change)
            yield exported

    def _filter_and_encode(self, split: str, image: Image) -> tuple[Files, ExportedImage]:
        """Takes one image from the source's files to the export's. It may run in a worker."""
        image.require_intact()
        image = self._with_full_masks(image.without_distractors())
        reasons = {instance: self._filter_reason(instance) for instance in image.instances}
        kept = [instance for instance, reason in reasons.items() if reason is None]
        removed = Counter(reason for reason in reasons.values() if reason is not None)
        link = image.provenance | {"number": image.number, "indices": [instance.index for instance in kept]}
        files = self.encode(image.with_instances(kept), split)
        class_ids = {instance.class_id or 0 for instance in kept}
        return files, ExportedImage(image.name, link, Summary(1, len(kept), removed, class_ids=class_ids))

    def _with_full_masks(self, image: Image) -> Image:
        """A dump stores no full masks, whereas a BOP dataset's are taken as they are."""
        if not image.has_identity:
            return image
        if self.options.profile != "exact" or image.is_corrected:
            return with_rendered_masks(image, self.options)
        masks = DumpMasks(image, self.dump_of(image).bop_folder, self._export_id)
        return image.with_instances(replace(instance, masks=masks) for instance in image.instances)

    def _filter_reason(self, instance: Instance) -> str | None:
        pixels = instance.mask_visib.count
        if not pixels:
            return "invisible"
        is_kept_class = instance.class_id in self.classes
        needs_silhouette = is_kept_class and self.options.min_visible_fraction > 0
        visib_fract = instance.visib_fract if needs_silhouette else 1.0
        return self.options.filter_reason(is_kept_class, pixels, visib_fract)

    def finish(self, export: FinishedExport) -> None:
        splits = list(dict.fromkeys(batch.split for batch in export.batches))
        with export.index("data") as change:
            _stage(self.shared_files(splits), change)


def _stage(files: Files, change: Change) -> None:
    for name, content in files.items():
        staged = change.stage(change.root / name)
        if isinstance(content, Path):
            shutil.copyfile(content, staged)
        else:
            with staged.open("ab") as file:
                file.write(content)


def image_file(image: Image) -> tuple[str, bytes | Path]:
    """The name and the content of the image's file. Most loaders ignore EXIF, so its turn is carried out."""
    file = image.require_rgb_file()
    if image.has_identity or is_stored_upright(file):
        return image.name + file.suffix.lower(), file
    return f"{image.name}.png", encode_png(image.rgb)
