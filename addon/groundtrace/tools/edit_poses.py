"""Adds, moves and deletes the poses of a BOP scene in memory, and saves them with new labels."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core.errors import InputError
from ..core.mesh import Mesh
from ..core.messages import flag
from ..core.poses import METRES_PER, Floats
from ..datasets.bop.dataset import SceneSource, Source
from ..datasets.bop.edit_history import last_logged
from ..datasets.bop.layout import MaskFolder, Stream, find_dataset
from ..datasets.bop.models import INFO_NAME, info_entry
from ..datasets.bop.scene import Scene, gt_row
from ..datasets.bop.unit_check import require_plausible_units
from ..datasets.bop.writer import ImageEntries, MaskFolders, label_image, write_scene
from ..datasets.image import Image, Instance
from ..datasets.pose_check import depth_map_of
from ..datasets.reader import is_bop_of_run
from ..io.files import json_bytes, read_json
from ..io.mesh.model_files import write_ply
from ..jobs.journal import Change, edit_in_place
from ..jobs.pool import IN_THIS_PROCESS, Pool
from ..jobs.progress import Progress, ProgressCounter, silent
from ..labelling.options import LabelOptions
from ..verification.pose_refinement import DepthView, PoseInView, for_fitting
from .options import PoseOptions

PoseSource = Literal["placed", "refined", "carried", "estimated"]
SOURCE_KEY = "pose_source"
"""In a row of scene_gt.json, the `PoseSource` of a pose that groundtrace has written."""
DELETED = "deleted"
"""The reason under which the scene's log keeps a pose that was deleted."""

_SAME_POSE = 1e-6  # a pose that was read from a dump and the one exported from it differ by rounding alone
_DEPTH_IMAGES_KEPT = 32
_SYMMETRY_STEP_DEG = 10


@dataclass(eq=False)
class PoseEntry:
    """One pose of one image, as it is to be saved."""

    image_id: int
    obj_id: int
    camera_from_model: Floats
    source: str = ""
    stored_index: int | None = None
    """Its place in scene_gt.json. None for a new one."""
    is_changed: bool = True

    def move(self, camera_from_model: Floats, source: PoseSource) -> None:
        self.camera_from_model = camera_from_model
        self.source = source
        self.is_changed = True


@dataclass(frozen=True)
class PoseEdit:
    """What somebody did to one pose. Both poses are `camera_from_model`, in metres."""

    index: int
    """Where it is expected. A run's BOP dataset has left some of the dump's poses out, so it may be lower."""
    obj_id: int
    before: Any
    """As it was read. None for a pose that is added."""
    after: Any
    """None for a pose that is deleted."""


class EditedScene:
    """One sensor's images in one scene, with poses that can be changed. Nothing is written before `stage`."""

    def __init__(self, reader: SceneSource) -> None:
        self.reader = reader
        self.stream = reader.scene.stream
        self.image_ids = list(reader.scene.gt)
        self._entries: dict[int, list[PoseEntry]] = {}
        self._depth_of = lru_cache(_DEPTH_IMAGES_KEPT)(self._read_depth)

    def entries(self, image_id: int) -> list[PoseEntry]:
        """The image's poses. Changing the list, or an entry in it, edits the image."""
        scene = self.reader.scene
        if image_id not in scene.gt:
            raise InputError(self.stream.gt_file, f"it has no image {image_id}", "Check the image's id")
        if image_id not in self._entries:
            poses = scene.poses(image_id)
            poses_m = poses.scaled(METRES_PER[self.reader.pose_unit])
            self._entries[image_id] = [
                PoseEntry(
                    image_id, poses.obj_ids[k], poses_m[k], row.get(SOURCE_KEY, ""), k, is_changed=False
                )
                for k, row in enumerate(scene.gt.rows(image_id))
            ]
        return self._entries[image_id]

    def add(self, image_id: int, obj_id: int, camera_from_model: Floats, source: PoseSource) -> PoseEntry:
        self.entries(image_id).append(PoseEntry(image_id, obj_id, camera_from_model, source))
        return self.entries(image_id)[-1]

    def apply(self, image_id: int, edits: Sequence[PoseEdit]) -> list[PoseEntry]:
        """Returns the entry of each edit. Raises InputError if a pose is no longer as it was read."""
        stored = [edit.before is not None and self._find(image_id, edit) for edit in edits]
        applied = []
        for edit, entry in zip(edits, stored, strict=True):
            if not entry:
                entry = self.add(image_id, edit.obj_id, np.array(edit.after), "placed")
            elif edit.after is None:
                self.entries(image_id).remove(entry)
            elif not np.array_equal(edit.before, edit.after):
                entry.move(np.array(edit.after), "placed")
            applied.append(entry)
        return applied

    def _find(self, image_id: int, edit: PoseEdit) -> PoseEntry:
        matching = [
            entry
            for entry in self.entries(image_id)
            if entry.obj_id == edit.obj_id
            and np.allclose(entry.camera_from_model, edit.before, rtol=_SAME_POSE, atol=_SAME_POSE)
        ]
        if not matching:
            raise InputError(
                self.stream.gt_file,
                f"image {image_id} does not hold the pose that entry {edit.index} had",
                "It was dropped as invisible, or the file has changed since. Discard the move",
            )
        return min(matching, key=lambda entry: entry.stored_index != edit.index)

    def mesh_m(self, obj_id: int) -> Mesh:
        return self.reader.mesh_file(obj_id).load_m()

    def symmetry_transforms(self, obj_id: int) -> Floats:
        """(S, 4, 4): the identity first, and then motions that leave the model looking the same."""
        symmetries = self.reader.described(obj_id).symmetries_m
        angles_deg = range(_SYMMETRY_STEP_DEG, 360, _SYMMETRY_STEP_DEG)
        turns = [np.eye(4), *(axis.turn(angle) for axis in symmetries.continuous for angle in angles_deg)]
        return np.array([flip @ turn for flip in (np.eye(4), *symmetries.discrete) for turn in turns])

    def camera_from_world(self, image_id: int) -> Floats | None:
        return self.reader.scene.camera_from_world(image_id, METRES_PER[self.reader.pose_unit])

    def image(self, image_id: int) -> Image:
        """As it is to be saved, without masks."""
        stored = self.reader.image(image_id, lenient=True)
        return stored.with_instances(
            Instance(
                index=index,
                obj_id=entry.obj_id,
                class_id=entry.obj_id,
                camera_from_model=entry.camera_from_model,
                camera=stored.camera,
                model=self.reader.mesh_file(entry.obj_id),
            )
            for index, entry in enumerate(self.entries(image_id))
        )

    def depth_view(
        self, image_id: int, camera_from_world: Floats, occupants: Sequence[PoseEntry] = ()
    ) -> DepthView | None:
        """The image's depth, with the pixels taken that these entries account for. None without depth."""
        if image_id not in self.reader.scene.depths:
            return None
        view, rendered = self._depth_of(image_id)
        taken = view.taken.copy()
        for entry in occupants:
            key = entry.obj_id, entry.camera_from_model.tobytes()
            if key not in rendered:
                rendered[key] = PoseInView.render(self.mesh_m(entry.obj_id), entry.camera_from_model, view)
            if rendered[key].is_plain:
                taken[rendered[key].surface.here] |= rendered[key].inliers
        return DepthView(view.depth, camera_from_world, taken)

    def _read_depth(self, image_id: int) -> tuple[DepthView, dict[tuple[int, bytes], PoseInView]]:
        """With room for the poses that have been rendered into it."""
        depth = depth_map_of(self.reader.image(image_id, lenient=True))
        assert depth
        return DepthView(for_fitting(depth), np.eye(4), np.zeros(depth.depth_m.shape, dtype=bool)), {}

    @property
    def changed_images(self) -> list[int]:
        return sorted(
            image_id
            for image_id, entries in self._entries.items()
            if any(entry.is_changed for entry in entries) or self._deleted(image_id)
        )

    def _deleted(self, image_id: int) -> list[int]:
        kept = {entry.stored_index for entry in self.entries(image_id)}
        return [index for index in range(len(self.reader.scene.gt.rows(image_id))) if index not in kept]

    @cached_property
    def _labels_whole_scene(self) -> bool:
        """A kind of label that the scene lacks is begun only if no other image would be left without it."""
        others = set(self.image_ids) - set(self.changed_images)
        return not any(self.reader.scene.gt.rows(image_id) for image_id in others)

    @property
    def writes_labels(self) -> bool:
        """Whether `stage` writes masks or info rows, and not the poses alone."""
        scene = self.reader.scene
        has_labels = scene.visible_masks.names or scene.full_masks.names or self.stream.info_file.exists()
        return bool(has_labels or self._labels_whole_scene)

    def stage(
        self,
        change: Change,
        command: str,
        options: PoseOptions,
        pool: Pool = IN_THIS_PROCESS,
        progress: Progress = silent,
    ) -> None:
        """Stages the changed images' poses and labels. The profile is the log's, or else `options`'."""
        scene = self.reader.scene
        image_ids = self.changed_images
        if not image_ids:
            return
        labelling = LabelOptions(
            profile=last_logged(scene.runs, "profile", options.profile),
            delta_mm=last_logged(scene.runs, "delta_mm", options.delta_mm),
            drop="none",
        )
        counter = ProgressCounter(progress, "Labelling", len(image_ids))
        with (
            tempfile.TemporaryDirectory() as full,
            tempfile.TemporaryDirectory() as visible,
            write_scene(scene, change, "edit" if self.stream.coco_file.exists() else "leave") as writer,
        ):
            label = partial(label_image, labelling, MaskFolders(Path(full), Path(visible), scene.mask_names))
            for labels in pool.map(label, map(self.image, image_ids)):
                for entry in self.entries(labels.image_id):
                    writer.declare(entry.obj_id)
                writer.add(self._with_rows(labels))
                self._stage_masks(scene.full_masks, labels.image_id, Path(full), change)
                self._stage_masks(scene.visible_masks, labels.image_id, Path(visible), change)
                counter.step()
        # The profile is no key of the run itself, where it would be taken to describe the whole scene.
        moved = {str(i): {"profile": labelling.profile, "replaced": self._replaced(i)} for i in image_ids}
        writer.log(command, moved=moved, **({"dropped": writer.drops} if writer.drops else {}))

    def _replaced(self, image_id: int) -> list[dict[str, Any]]:
        rows = self.reader.scene.gt.rows(image_id)
        indices = [entry.stored_index for entry in self.entries(image_id) if entry.is_changed]
        return [{"index": index, "entry": rows[index]} for index in indices if index is not None]

    def _with_rows(self, labels: ImageEntries) -> ImageEntries:
        """Adds the poses to an image's new labels. The old rows' own keys are kept."""
        scene = self.reader.scene
        rows = list(scene.gt.rows(labels.image_id))
        old_info = scene.info.rows(labels.image_id) if labels.image_id in scene.info else []
        own_keys = dict(enumerate(old_info)) if len(old_info) == len(rows) else {}
        indices = []
        for entry in self.entries(labels.image_id):
            if (index := entry.stored_index) is None:
                index = len(rows)
                rows.append({})
            if entry.is_changed:
                row = gt_row(entry.obj_id, entry.camera_from_model, 1 / METRES_PER[self.reader.pose_unit])
                rows[index] = rows[index] | row | {SOURCE_KEY: entry.source}
            indices.append(index)
        info_rows: Any = None
        if self.stream.info_file.exists():
            new_info: Any = labels.info_rows
            info_rows = [own_keys.get(index, {}) | row for index, row in zip(indices, new_info, strict=True)]
        deleted = dict.fromkeys(self._deleted(labels.image_id), DELETED)
        return replace(labels, kept=indices, dropped=deleted, pose_rows=rows, info_rows=info_rows)

    def _stage_masks(self, stored: MaskFolder, image_id: int, rendered: Path, change: Change) -> None:
        """Empties the folder `rendered` of this image's masks."""
        count = len(self.entries(image_id))
        names = [self.reader.scene.mask_names.of(image_id, index) for index in range(count)]
        for name in names:
            if stored.names or self._labels_whole_scene:
                change.write(stored.path / name, (rendered / name).read_bytes())
            (rendered / name).unlink()
        for name in set(stored.names.get(image_id, {}).values()) - set(names):
            change.remove(stored.path / name)

    def require_dump_to_agree(self) -> None:
        """A run is read from its dump, whose objects can be given other poses, but not added or deleted."""
        if not is_bop_of_run(self.stream.root):
            return
        for image_id in self.changed_images:
            if self._deleted(image_id) or any(one.stored_index is None for one in self.entries(image_id)):
                cause = "a run holds the objects that were rendered, so none can be added or deleted"
                raise InputError(self.stream.root.parent, cause, "Export it as BOP, and edit that dataset")


def open_scene(stream: Stream, options: PoseOptions) -> EditedScene:
    """Raises InputError if the models, the poses and the depth are not in the units they are read in."""
    reader = Source.of(options, stream.root).for_scene(Scene(stream))
    require_plausible_units(reader)
    return EditedScene(reader)


def require_editable(stream: Stream, options: PoseOptions) -> None:
    if stream.is_protected and not options.include_test:
        remedy = "Use " + flag("include-test") + " to change it anyway"
        raise InputError(stream.folder, "it is in a test split, which is left alone", remedy)


@contextmanager
def edit_scene(
    stream: Stream, command: str, request: Any, options: PoseOptions, progress: Progress = silent
) -> Iterator[EditedScene | None]:
    """Saves what the block does to the scene, in place and as one step of `undo`.

    `request` says as JSON what is to be done. The block gets None if an interrupted job has done that.
    """
    require_editable(stream, options)
    with edit_in_place(stream.root, command, {"stream": stream.label, "request": request}) as editor:
        if editor.has_done(stream.label):
            yield None
            return
        scene = open_scene(stream, options)
        yield scene
        scene.require_dump_to_agree()
        if scene.changed_images:
            with editor.change(stream.label, [stream.gt_file, stream.camera_file]) as change:
                scene.stage(change, command, options, progress=progress)


def add_model(root: Path, mesh_m: Mesh, name: str, options: PoseOptions) -> int:
    """Adds a mesh to a dataset's models, as one step of `undo`, unless it is there. Returns its id."""
    with edit_in_place(root, "add-model", {"name": name}) as editor:
        reader = Source.of(options, root).for_scene(Scene(find_dataset(root).streams[0]))
        models = reader.models
        if not models.folder.is_relative_to(root):
            raise InputError(
                models.folder, "these models lie outside the dataset", "Add the file there yourself"
            )
        last_id = max([*models.files, *models.info], default=0)
        for obj_id in models.files:
            is_namesake = models.info.get(obj_id, {}).get("name") == name
            if is_namesake and reader.mesh_file(obj_id).load_m().same_shape(mesh_m):
                return obj_id
        mesh = mesh_m.scaled(1 / METRES_PER[reader.model_unit])
        info_file = models.folder / INFO_NAME
        info = read_json(info_file) if info_file.exists() else {}
        info[str(last_id + 1)] = info_entry(mesh) | {"name": name}
        with editor.change(name) as change:
            write_ply(change.stage(models.folder / f"obj_{last_id + 1:06d}.ply"), mesh, as_text=True)
            change.write(info_file, json_bytes(info))
    return last_id + 1
