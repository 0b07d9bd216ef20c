"""What a dataset or a run holds, for the panel's list of scenes."""

from collections import Counter as Tally
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.messages import count
from ....datasets.bop.layout import Stream, find_dataset
from ....datasets.bop.scene import Scene
from ....datasets.dump.reader import Dump, find_dump, open_dump
from ....jobs.journal import undoable_command
from ....jobs.progress import Progress
from ..inspection.reader import frames_by_stream
from ..tasks import Outcome


def contents(dataset: str, progress: Progress) -> Outcome:
    path = Path(dataset)
    dump = find_dump(path)
    undoable = None
    with suppress(InputError):  # a run may have no BOP dataset yet
        undoable = undoable_command(find_dataset(path).root)
    streams = () if dump else find_dataset(path).streams
    scenes = _dump_scenes(open_dump(dump)) if dump else [_bop_scene(stream) for stream in streams]
    by_split = Tally(split for split, _ in {(stream.split, stream.folder) for stream in streams})
    images = count(sum(scene["images"] for scene in scenes), "image")
    poses = count(sum(scene["poses"] for scene in scenes), "object" if dump else "pose")
    return Outcome(
        f"{'Run' if dump else 'BOP'}: {images}, {poses}",
        [f"{split}: {count(number, 'scene')}" for split, number in sorted(by_split.items())],
        contents={"scenes": scenes, "is_run": bool(dump), "undoable": undoable},
    )


def _bop_scene(stream: Stream) -> dict[str, Any]:
    scene = Scene(stream)
    try:
        poses = sum(len(scene.gt.rows(image_id)) for image_id in scene.gt)
        return {"name": stream.label, "images": len(scene.gt), "poses": poses, "has_poses": True}
    except InputError:  # Check says why
        return {"name": stream.label, "images": len(scene.images), "poses": 0, "has_poses": False}


def _dump_scenes(dump: Dump) -> list[dict[str, Any]]:
    placed: dict[str, int] = {}
    with suppress(InputError):
        placed = {line.frame: line.accepted for line in dump.index()}
    return [
        {
            "name": label,
            "images": len(frames),
            "poses": sum(placed[name] if name in placed else len(dump.frame(name).actors) for name in frames),
            "has_poses": True,
        }
        for label, frames in frames_by_stream(dump).items()
    ]
