"""The poses that somebody corrected in a run. A dump never changes, so they are in the run's `bop` folder."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.messages import command
from ...core.poses import METRES_PER, Floats, pose
from ...io.files import read_json
from ...io.typed_records import convert
from ..bop.edit_history import last_logged
from ..bop.layout import Stream
from ..bop.scene import LazyScene
from .reader import Dump
from .records import Frame, Matrix

PACK_FILE = "saved_poses.json"
"""Where a pack has them, as `camera_from_model` in metres, by frame and actor."""


def bop_stream(dump: Dump, scene: int, sensor: str) -> Stream | None:
    """A scene's files in the BOP dataset of the dump's run."""
    if bop := dump.bop_folder:
        streams = (Stream(bop, folder, sensor) for folder in bop.glob(f"*/{scene:06d}"))
        return next((stream for stream in streams if stream.gt_file.exists()), None)
    return None


def saved_poses(dump: Dump, frame: Frame) -> dict[int, Floats]:
    """`camera_from_model` in metres, for each of the frame's actors whose pose was corrected."""
    if dump.is_pack:
        path = dump.root / PACK_FILE
        poses = _poses_of_pack(path, path.stat().st_ctime_ns).get(frame.id, {}) if path.exists() else {}
        return {actor: np.array(matrix) for actor, matrix in poses.items()}
    stream = bop_stream(dump, frame.scene, frame.rig.sensor if frame.rig else "")
    if stream is None or not stream.log_file.exists():
        return {}
    statuses = [path.stat() for path in (stream.log_file, stream.gt_file)]
    scene = _opened(stream, *((status.st_ino, status.st_ctime_ns, status.st_size) for status in statuses))
    if not any(str(frame.image_id) in run.get("moved", ()) for run in scene.runs):
        return {}
    try:
        rows = _corrected_rows(dump, frame, scene)
        metres = METRES_PER[last_logged(scene.runs, "pose_unit", "mm")]
        return {actor: pose(row["cam_R_m2c"], np.multiply(row["cam_t_m2c"], metres)) for actor, row in rows}
    except (LookupError, TypeError, ValueError):
        cause = f"image {frame.image_id} has corrected poses, but no longer lists the objects of {frame.id}"
        remedy = "Restore it with " + command("undo") + ", or use the run's bop folder instead of the run"
        raise InputError(stream.gt_file, cause, remedy) from None


def _corrected_rows(dump: Dump, frame: Frame, scene: LazyScene) -> list[tuple[int, dict[str, Any]]]:
    """Follows each actor through the log, as every dropped pose renumbers those after it."""
    image = str(frame.image_id)
    actors = [k for k, actor in enumerate(frame.actors) if actor.label_id is not None and not actor.deforming]
    corrected: set[int] = set()
    rows: dict[int, dict[str, Any]] = {}
    for run in scene.runs:
        replaced = run.get("moved", {}).get(image, {}).get("replaced", ())
        corrected.update(actors[entry["index"]] for entry in replaced)
        removed = run.get("dropped", {}).get(image, {}).get("removed", ())
        rows |= {actors[entry["index"]]: entry["entry"] for entry in removed}
        actors = [actor for actor in actors if actor not in rows]
    rows |= zip(actors, scene.gt.rows(frame.image_id), strict=True)
    if any(rows[k]["obj_id"] != dump.model_of(frame, frame.actors[k]).obj_id for k in corrected):
        raise ValueError
    return [(actor, rows[actor]) for actor in sorted(corrected)]


@lru_cache(maxsize=8)
def _opened(stream: Stream, *_version: object) -> LazyScene:
    return LazyScene(stream)


@lru_cache(maxsize=2)
def _poses_of_pack(path: Path, _version: int) -> dict[str, dict[int, Matrix]]:
    return convert(read_json(path), dict[str, dict[int, Matrix]], path, "Restore the file")
