"""Turns an image of a lenient dataset into what Inspect shows, also one whose poses and labels disagree."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....core.camera import Box
from ....core.errors import InputError
from ....core.frustum import touches
from ....core.messages import count
from ....core.poses import BLENDER_FROM_NED, METRES_PER, Floats, look_at, pose
from ....datasets.bop.dataset import BopSequence, SceneSource, Source
from ....datasets.bop.layout import Stream
from ....datasets.bop.models import MeshFile
from ....datasets.bop.scene import DepthFile
from ....datasets.dataset import ImageSequence
from ....datasets.dump.dataset import DumpSequence
from ....datasets.image import Image, Instance
from ....datasets.reader import open_all_splits
from ....labelling.options import LabelOptions
from ....tools.edit_poses import DELETED, SOURCE_KEY
from .image import Address, InspectedImage, PosedModel, State

# A BOP scene need not say where its camera stood. Level with Blender's grid, it sees no grid lines.
_WORLD_FROM_BOP_CAMERA = look_at(np.zeros(3), np.array([0.0, 1.0, 0.0]))


def read_inspected(address: Address, *, step: int = 0, or_next: bool = False) -> InspectedImage:
    """Reads the image `step` places on, going from the end of one scene into the next, and round."""
    sequences, number = _find_sequence(address)
    label = sequences[number].label
    ids = sequences[number].image_ids()
    if not ids:
        raise InputError(address.dataset, f"scene {label} has no images with poses", "Choose another scene")
    if address.image >= 0 and address.image not in ids and not or_next:
        raise InputError(
            address.dataset,
            f"scene {label} has no poses for image {address.image}",
            f"Choose one of its {count(len(ids), 'image')}, from {ids[0]} to {ids[-1]}",
        )
    place = min(bisect_left(ids, address.image), len(ids) - 1) + step
    while not 0 <= place < len(ids):
        number = (number + (1 if step > 0 else -1)) % len(sequences)
        left = len(ids)
        ids = sequences[number].image_ids()
        place += -left if step > 0 else len(ids)
    sequence = sequences[number]
    if isinstance(sequence, DumpSequence):
        return _dump_image(sequence, ids[place], address)
    assert isinstance(sequence, BopSequence)
    return _bop_image(sequence, ids[place], _WORLD_FROM_BOP_CAMERA)


def editable_stream(address: Address) -> Stream:
    """Where a changed pose is saved. A dump is never changed, so for a run that is its BOP dataset."""
    sequences, number = _find_sequence(address)
    if stream := sequences[number].bop_stream():
        return stream
    remedy = "Choose a BOP dataset that was derived from it, and move the pose there"
    raise InputError(address.dataset, "a dump is what was rendered, and is never changed", remedy)


def _find_sequence(address: Address) -> tuple[Sequence[ImageSequence], int]:
    """The dataset's sequences, and which of them the address names."""
    dataset = open_all_splits(address.dataset, address.reading, lenient=True)
    sequences = dataset.sequences
    if not sequences:
        remedy = "Choose a split that has poses, or import its photographs with Import Captures"
        raise InputError(address.dataset, "no scene here has poses", remedy)
    labels = [sequence.label for sequence in sequences]
    return sequences, labels.index(dataset.find_sequence(address.scene).label) if address.scene else 0


def _bop_image(sequence: BopSequence, image_id: int, world_from_camera: Floats) -> InspectedImage:
    source = sequence.reader()
    scene = source.scene
    stored = sequence.image(image_id)
    files = [*sequence.files(), source.models.folder, *_own_files(source, stored)]
    shown = InspectedImage(sequence.label, image_id, stored, world_from_camera, files)
    shown.model_names.update({obj_id: _name_of(source, obj_id) for obj_id in sorted(source.models.files)})
    instances = stored.instances
    rows = scene.info.rows(image_id) if image_id in scene.info else []
    if len(rows) != len(instances):
        counts = f"{count(len(instances), 'pose')} and {count(len(rows), 'info row')}"
        shown.notes.append(f"{counts}, so what is visible is unknown.")
        rows = [{} for _ in instances]
    for instance, row, pose_row in zip(instances, rows, scene.gt.rows(image_id), strict=True):
        state, detail = _visibility(row)
        if SOURCE_KEY in pose_row:
            detail += f"; {pose_row[SOURCE_KEY]}"
        _add_pose(shown, source, instance.obj_id or 0, instance.camera_from_model, state, detail, instance)
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            x, y, width, height = map(int, row["bbox_visib"])
            shown.boxes[instance.index] = Box(x, y, x + width + 1, y + height + 1)  # BOP's sizes are 1 short
    for run in scene.runs:
        for removed in run.get("dropped", {}).get(str(image_id), {}).get("removed", ()):
            if removed["reason"] == DELETED:
                continue
            entry = removed["entry"]
            pose_m = pose(entry["cam_R_m2c"], entry["cam_t_m2c"])
            pose_m[:3, 3] *= METRES_PER[source.pose_unit]
            _add_pose(shown, source, int(float(entry["obj_id"])), pose_m, "dropped", removed["reason"], None)
    return replace(shown, has_masks=bool(scene.visible_masks.names.get(image_id)))


def _name_of(source: SceneSource, obj_id: int) -> str:
    return str(source.models.info.get(obj_id, {}).get("name", f"obj {obj_id}"))


def _own_files(source: SceneSource, image: Image) -> list[Path]:
    """A file that is overwritten where it lies leaves no trace on its folder."""
    masks = source.scene.visible_masks
    files = [masks.path / name for name in masks.names.get(image.image_id, {}).values()]
    files += [one.model.path for one in image.instances if isinstance(one.model, MeshFile)]
    if isinstance(image.depth, DepthFile):
        files.append(image.depth.path)
    if image.rgb_file:
        files.append(image.rgb_file)
    return files


def _visibility(info_row: dict[str, Any]) -> tuple[State, str]:
    share = info_row.get("visib_fract")
    if not isinstance(share, int | float):
        return "unlabelled", "no info row"
    if info_row.get("px_count_visib", share):
        return "visible", f"{share:.0%} visible"
    return "hidden", "hidden"


def _add_pose(
    shown: InspectedImage,
    source: SceneSource,
    obj_id: int,
    camera_from_model: Floats,
    state: State,
    detail: str,
    stored: Instance | None,
) -> None:
    mesh = source.shape_m(obj_id)
    if obj_id not in source.models.files:
        note = f"Object {obj_id} has no model, so {'its box is' if mesh else 'it is not'} shown."
        shown.notes.extend({note} - set(shown.notes))
    if mesh:
        name = _name_of(source, obj_id)
        if stored:
            name = f"{stored.index}: {name}"
        world_from_model = shown.world_from_camera @ camera_from_model
        index = stored.index if stored else -1
        shown.models.append(PosedModel(name, index, mesh, world_from_model, state, detail, stored))


def _dump_image(sequence: DumpSequence, image_id: int, address: Address) -> InspectedImage:
    frame = sequence.frame(image_id)
    stored = sequence.image(image_id)
    world_from_camera = BLENDER_FROM_NED @ np.array(frame.camera.world_from_camera)
    derived = sequence.bop_stream()
    if (
        derived and stored.is_corrected
    ):  # its masks would have to be rasterized, which Blender's process cannot
        shown = _bop_image(
            BopSequence(Source.of(address.reading, derived.root), derived), image_id, world_from_camera
        )
        shown.notes.append("Poses were moved here, so this is the run's BOP dataset rather than its dump.")
        return replace(shown, scene=sequence.label, model_names={})
    files = [stored.require_rgb_file(), *([derived.log_file] if derived else [])]
    shown = InspectedImage(sequence.label, image_id, stored, world_from_camera, files)
    for instance, actor in zip(stored.instances, frame.actors, strict=True):
        state = _state_in_dump(instance)
        detail = actor.ground.state(sequence.dump.capture.resting_clearance_m)
        clearance_m = actor.ground.clearance_m
        model = PosedModel(
            name=f"{instance.index}: {actor.label or 'distractor'}",
            index=instance.index,
            mesh_m=instance.mesh_m,
            world_from_model=world_from_camera @ instance.camera_from_model,
            state=state,
            detail=detail if clearance_m is None else f"{detail}, {clearance_m * 1000:z.1f} mm",
            stored=instance if state == "visible" and not instance.deforming else None,
        )
        shown.models.append(model)
    return shown


def _state_in_dump(instance: Instance) -> State:
    if instance.class_id is None:
        return "unlabelled"
    if instance.mask_visib.count:
        return "visible"
    near_image = instance.camera.image.grown(LabelOptions().margin_px)
    is_near = touches(instance.mesh_m, instance.camera_from_model, instance.camera, near_image)
    return "hidden" if is_near else "dropped"
