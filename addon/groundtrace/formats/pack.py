"""A pack: the dump's own files, sorted into one folder for each kind. It opens wherever a dump does."""

import shutil

from ..core import options
from ..datasets.dump.dataset import DumpDataset
from ..datasets.dump.reader import Dump
from ..datasets.dump.records import CAPTURE
from ..datasets.dump.saved_poses import PACK_FILE, saved_poses
from ..datasets.dump.writer import refresh_index
from ..io.files import json_bytes
from ..jobs.journal import Change
from ..jobs.pool import Pool
from .base import Batch, ExportedImage, Exporting, FinishedExport, Format, Summary


class PackFormat(Format):
    Options = options.Options  # none: a pack is the whole dump, unchanged
    has_links = False

    def __init__(self, options: options.Options, dataset: DumpDataset) -> None:
        super().__init__(options, dataset)
        self._dump = dataset.dump
        self.classes = dataset.classes

    def write(self, batch: Batch, change: Change, pool: Pool) -> Exporting:
        pack = Dump(change.root, is_pack=True)
        shared_files: set[str] = set()
        seen: set[int] = set()
        for image in batch:
            frame = self._dump.verified_frame(image.name)
            shutil.copyfile(self._dump.frame_file(frame.id), change.stage(pack.frame_file(frame.id)))
            for channel in frame.files:
                shutil.copyfile(self._dump.file(frame, channel), change.stage(pack.file(frame, channel)))
            shared_files.update(frame.scene_files_sha256)
            for instance in image.without_distractors().instances:
                if instance.class_id not in seen and instance.mask_visib.count:
                    seen.add(instance.class_id or 0)
            yield ExportedImage(image.name, {}, Summary(1, len(image.instances), class_ids=seen))
        self._copy(sorted(shared_files), change)

    def _copy(self, names: list[str], change: Change) -> None:
        for name in names:
            shutil.copyfile(self._dump.root / name, change.stage(change.root / name))

    def finish(self, export: FinishedExport) -> None:
        capture = self._dump.capture
        with export.index("capture", capture.sha256) as change:
            self._copy([CAPTURE, *(name for model in capture.models for name in model.files_sha256)], change)
        self._write_saved_poses(export)
        refresh_index(Dump(export.output.root, is_pack=True), set(self._dump.frame_ids()))

    def _write_saved_poses(self, export: FinishedExport) -> None:
        by_frame = {}
        for frame in map(self._dump.frame, self._dump.frame_ids()):
            if poses_m := saved_poses(self._dump, frame):
                by_frame[frame.id] = {actor: pose_m.tolist() for actor, pose_m in poses_m.items()}
        if by_frame or export.output.record("saved_poses"):
            with export.index("saved_poses") as change:
                change.write(change.root / PACK_FILE, json_bytes(by_frame))
