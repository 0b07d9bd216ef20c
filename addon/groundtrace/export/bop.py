"""The BOP format. Each scene of the dump becomes one scene of `train_pbr`."""

import shutil
from collections import Counter as Tally
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..bop.coco import Coco, write_coco
from ..bop.encoding import depth_png, fitting_depth_scale
from ..bop.keyed_json import entry_text, keyed_bytes
from ..bop.layout import Stream
from ..bop.logs import drop_record, log_bytes, read_runs
from ..bop.models import INFO_NAME, info_entry
from ..bop.scene import camera_entry, gt_row, root_camera
from ..dump.reader import Dump
from ..dump.records import RGB, Frame
from ..files import content_sha256, json_bytes
from ..geometry.mesh_files import read_mesh, write_ply
from ..geometry.poses import BLENDER_FROM_NED
from ..labels.image import ImageLabels, LabelOptions, MaskFolders, write_labels
from ..workers import IN_THIS_PROCESS, Pool
from .frames import rigid_targets, strays_from_pose
from .output import Output
from .summary import Summary

SPLIT = "train_pbr"


@dataclass(frozen=True)
class SceneTask:
    dump: Dump
    scene: int
    frame_ids: list[str]
    output: Output
    options: LabelOptions


@dataclass(frozen=True)
class WrittenFrame:
    labels: ImageLabels
    camera: dict[str, Any]
    gt_rows: list[dict[str, Any]]
    """Dropped poses included."""
    actors: list[int]
    """The index in the frame of each pose that stays."""
    notes: list[str]


def preferred_depth_scale(dump: Dump) -> float:
    return float(dump.capture.bop.get("depth_scale", 0.1))


def write_root(dump: Dump, output: Output) -> None:
    """Writes what the scenes share: the models in millimetres, models_info.json and camera.json."""
    source = content_sha256([model.files_sha256 for model in dump.capture.models])
    if output.finished("models", source) is not None:
        return
    with output.unit("models", source) as unit:
        folder, classes, info = (
            unit.stage(output.root / "models"),
            {c.id: c.name for c in dump.capture.classes},
            {},
        )
        for model in sorted(dump.capture.models, key=lambda model: model.obj_id or 0):
            if model.obj_id is not None and model.label_id is not None:
                mesh_mm = read_mesh(dump.root / model.file, appearance=True).scaled(1000)
                write_ply(folder / f"obj_{model.obj_id:06d}.ply", mesh_mm)
                origin = {"name": classes[model.label_id], "category_id": model.label_id}
                info[str(model.obj_id)] = info_entry(mesh_mm) | model.symmetries | origin
        folder.mkdir(exist_ok=True)
        (folder / INFO_NAME).write_bytes(json_bytes(info))
        camera = dump.frame(dump.frame_ids()[0]).camera.pinhole
        unit.write(output.root / "camera.json", json_bytes(root_camera(camera, preferred_depth_scale(dump))))


def write_scene(task: SceneTask, pool: Pool = IN_THIS_PROCESS) -> Summary:
    dump, output = task.dump, task.output
    stream = Stream(output.root, output.root / SPLIT / f"{task.scene:06d}")
    source = content_sha256([dump.frame(frame_id).sha256 for frame_id in task.frame_ids])
    relabelled = any(run["command"] != "export" for run in read_runs(stream))
    if facts := output.finished(stream.label, source, trust=relabelled):
        return Summary.from_facts(facts)

    with output.unit(stream.label, source) as unit:
        staged = Stream(output.root, unit.stage(stream.folder))
        for folder in (staged.image_folder, staged.depth_folder, staged.mask_folder, staged.visible_folder):
            folder.mkdir(parents=True)
        summary, gt, info, cameras, drops, links = Summary(), {}, {}, {}, {}, {}
        with write_coco(staged.coco_file, Coco(), dump.capture.recipe or "groundtrace") as coco:
            classes = {c.id: c.name for c in dump.capture.classes}
            for model in dump.capture.models:
                if model.obj_id is not None and model.label_id is not None:
                    coco.declare(model.obj_id, classes[model.label_id])
            tasks = [(dump, frame_id, staged, task.options) for frame_id in task.frame_ids]
            for frame_id, written in zip(task.frame_ids, pool.map(_write_frame, tasks), strict=True):
                labels, image_id = written.labels, written.labels.image_id
                gt[image_id] = entry_text([written.gt_rows[index] for index in labels.kept])
                info[image_id], cameras[image_id] = entry_text(labels.info_rows), entry_text(written.camera)
                links[str(image_id)] = {"frame": frame_id, "actors": written.actors}
                if labels.dropped:
                    drops[image_id] = drop_record(written.gt_rows, labels.dropped)
                coco.add_image(image_id, f"rgb/{image_id:06d}.png", labels.size)
                coco.add(image_id, labels.segments)
                summary.add(
                    Summary(
                        1, len(labels.kept), Tally(labels.dropped.values()), labels.renderer, written.notes
                    )
                )
        for path, entries in ((staged.gt_file, gt), (staged.info_file, info), (staged.camera_file, cameras)):
            path.write_bytes(keyed_bytes(entries))
        log = log_bytes([], "export", **asdict(task.options), renderer=summary.renderer, dropped=drops)
        unit.write(stream.log_file, log)
        unit.facts = summary.facts() | {"scene": task.scene, "links": links}
    summary.notes += unit.notes
    return summary


def _write_frame(task: tuple[Dump, str, Stream, LabelOptions]) -> WrittenFrame:
    dump, frame_id, stream, options = task
    frame = dump.verified_frame(frame_id)
    folders = MaskFolders(stream.mask_folder, stream.visible_folder)
    shutil.copyfile(dump.file(frame_id, RGB), stream.image_folder / f"{frame.index:06d}.png")
    written, depth = derive_frame(dump, frame, options, folders)
    (stream.depth_folder / f"{frame.index:06d}.png").write_bytes(depth)
    return written


def derive_frame(
    dump: Dump, frame: Frame, options: LabelOptions, folders: MaskFolders
) -> tuple[WrittenFrame, bytes]:
    """Writes the frame's masks. Returns its rows, and its depth image as a PNG."""
    camera, depth_m, notes = frame.camera.pinhole, dump.depth_m(frame), []
    preferred = preferred_depth_scale(dump)
    depth_scale = fitting_depth_scale(float(depth_m.max(where=np.isfinite(depth_m), initial=0)), preferred)
    if depth_scale != preferred:
        notes.append(
            f"Some images reach beyond {preferred * 65.535:g} m, so their depth_scale in scene_camera.json is coarser"
            f" than camera.json's {preferred:g}"
        )
    notes += [
        f"{a.label} deforms, so it has no BOP pose and is left out"
        for a in frame.actors
        if a.deforming and a.label
    ]

    targets = rigid_targets(dump, frame, depth_m, options.profile, options.delta_mm)
    actors = [frame.actors[index] for index in targets.indices]
    for actor, masks in zip(actors, targets.masks, strict=True):
        if strays_from_pose(masks):
            notes.append(
                f"Some pixels of {actor.label} lie beside its posed mesh; `groundtrace check` on the dump lists them"
            )
    obj_ids = [dump.model_of(frame, actor).obj_id or 0 for actor in actors]
    labels = write_labels(frame.index, camera, obj_ids, targets.instances, targets.masks, options, folders)
    rows = [gt_row(obj_id, i.camera_from_model) for obj_id, i in zip(obj_ids, targets.instances, strict=True)]
    # BOP's world is Blender's, as in BlenderProc's own output.
    entry = camera_entry(camera, depth_scale, frame.camera.camera_from_world @ BLENDER_FROM_NED)
    kept = [targets.indices[index] for index in labels.kept]
    return WrittenFrame(labels, entry, rows, kept, notes), depth_png(depth_m, depth_scale)
