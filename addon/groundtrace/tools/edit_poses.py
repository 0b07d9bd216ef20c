"""Writes corrected poses into one image of a BOP dataset, and labels that image anew."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.messages import flag
from ..core.poses import METRES_PER, Floats
from ..datasets.bop.dataset import SceneSource, Source
from ..datasets.bop.layout import MaskFolder, Stream
from ..datasets.bop.scene import Scene, gt_row
from ..datasets.bop.scene_log import last_logged
from ..datasets.bop.unit_check import require_plausible_units
from ..datasets.bop.writer import MaskFolders, label_image, write_scene
from ..datasets.image import Image
from ..jobs.journal import Change, edit_in_place
from ..labelling.options import LabelOptions
from .annotate import carry_over_own_keys
from .options import AnnotateOptions

COMMAND = "save-poses"
"""What the undo journal and the scene's log call it."""
# A pose that was read from a dump and the one exported from it differ by rounding alone.
_SAME_POSE = 1e-6


@dataclass(frozen=True)
class PoseMove:
    """A pose as it was read, and what it is to be. Both are `camera_from_model`, in metres."""

    index: int
    """Where it is expected. A run's BOP dataset has left some of the dump's poses out, so it may be lower."""
    obj_id: int
    before: Floats
    after: Floats


def move_poses(stream: Stream, image_id: int, moves: Sequence[PoseMove], options: AnnotateOptions) -> None:
    """Changes the dataset in place, so that `undo` takes it back. No pose is dropped.

    The masks follow the profile in the scene's log, and that of `options` only if none is logged.

    Raises:
        InputError: A pose is no longer as it was read, or the split is a test split that may not be changed.
    """
    if stream.is_protected and not options.include_test:
        remedy = "Use " + flag("include-test") + " to change it all the same"
        raise InputError(stream.folder, "it is in a test split, which is left alone", remedy)
    job = {"stream": stream.label, "image": image_id, "to": [move.after.tolist() for move in moves]}
    with edit_in_place(stream.root, COMMAND, job) as editor:
        if editor.has_done(stream.label):
            return
        scene = Scene(stream)
        reader = Source.of(options, stream.root).for_scene(scene)
        require_plausible_units(reader)
        with editor.change(stream.label, [stream.gt_file, stream.camera_file]) as change:
            _stage_image(reader, image_id, moves, options, change)


def _stage_image(
    reader: SceneSource, image_id: int, moves: Sequence[PoseMove], options: AnnotateOptions, change: Change
) -> None:
    scene = reader.scene
    stream = scene.stream
    if image_id not in scene.gt:
        raise InputError(stream.gt_file, f"it has no image {image_id}", "Open the image again")
    image = reader.image(image_id)
    after = {_index_of(move, image, stream): move.after for move in moves}
    image = image.with_instances(
        replace(one, camera_from_model=after.get(one.index, one.camera_from_model)) for one in image.instances
    )
    labelling = LabelOptions(
        profile=last_logged(scene.runs, "profile", options.profile),
        delta_mm=last_logged(scene.runs, "delta_mm", options.delta_mm),
        drop="none",
    )
    with tempfile.TemporaryDirectory() as full, tempfile.TemporaryDirectory() as visible:
        entries = label_image(labelling, MaskFolders(Path(full), Path(visible), scene.mask_names), image)
        _stage_masks(scene.full_masks, image_id, Path(full), change)
        _stage_masks(scene.visible_masks, image_id, Path(visible), change)

    old_rows = scene.gt.rows(image_id)
    entries.pose_rows = list(old_rows)
    for index, pose_m in after.items():
        moved_row = gt_row(old_rows[index]["obj_id"], pose_m, 1 / METRES_PER[reader.pose_unit])
        entries.pose_rows[index] = old_rows[index] | moved_row
    carry_over_own_keys(scene, entries)
    # A kind of label that the scene lacks is not begun for one image.
    if not stream.info_file.exists():
        entries.info_rows = None
    with write_scene(scene, change, "edit" if stream.coco_file.exists() else "leave") as writer:
        writer.add(entries)
    # The profile is no key of the run itself, where it would be taken to describe the whole scene.
    replaced = [{"index": index, "entry": old_rows[index]} for index in sorted(after)]
    writer.log(COMMAND, moved={str(image_id): {"profile": labelling.profile, "replaced": replaced}})


def _index_of(move: PoseMove, image: Image, stream: Stream) -> int:
    matching = [
        instance.index
        for instance in image.instances
        if instance.obj_id == move.obj_id
        and np.allclose(instance.camera_from_model, move.before, rtol=_SAME_POSE, atol=_SAME_POSE)
    ]
    if not matching:
        raise InputError(
            stream.gt_file,
            f"image {image.image_id} does not hold the pose of model {move.index} that was moved",
            "It was dropped as invisible, or the file has changed since. Discard the move",
        )
    return move.index if move.index in matching else matching[0]


def _stage_masks(stored: MaskFolder, image_id: int, drawn: Path, change: Change) -> None:
    if not stored.names:
        return
    new_names = sorted(path.name for path in drawn.iterdir())
    for name in new_names:
        change.write(stored.path / name, (drawn / name).read_bytes())
    for name in set(stored.names.get(image_id, {}).values()) - set(new_names):
        change.remove(stored.path / name)
