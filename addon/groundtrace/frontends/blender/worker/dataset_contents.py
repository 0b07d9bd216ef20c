"""What a dataset or a run holds, for the panel's list of scenes."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.messages import count
from ....datasets.bop.dataset import BopDataset
from ....datasets.bop.layout import Stream
from ....datasets.bop.scene import Scene
from ....datasets.dump.dataset import DumpDataset
from ....datasets.reader import open_all_splits
from ....jobs.journal import undoable_command
from ....jobs.progress import Progress
from ..tasks import Outcome


def contents(dataset: str, progress: Progress) -> Outcome:
    opened = open_all_splits(Path(dataset), lenient=True)
    bop = opened if isinstance(opened, BopDataset) else opened.bop
    splits = Counter[str]()
    if isinstance(opened, DumpDataset):
        scenes = _dump_scenes(opened)
    else:
        scenes = [_bop_scene(stream) for stream in opened.layout.streams]
        splits.update({stream.folder: stream.split for stream in opened.layout.streams}.values())
    images = count(sum(scene["images"] for scene in scenes), "image")
    poses = count(sum(scene["poses"] for scene in scenes), "object" if opened.dump else "pose")
    return Outcome(
        f"{'Run' if opened.dump else 'BOP'}: {images}, {poses}",
        [", ".join(f"{split}: {count(number, 'scene')}" for split, number in sorted(splits.items()))]
        * bool(splits),
        contents={
            "scenes": scenes,
            "is_run": bool(opened.dump),
            "undoable": undoable_command(bop.root) if bop else None,
        },
    )


def _bop_scene(stream: Stream) -> dict[str, Any]:
    scene = Scene(stream)
    try:
        poses = sum(len(scene.gt.rows(image_id)) for image_id in scene.gt)
        return {"name": stream.label, "images": len(scene.gt), "poses": poses}
    except InputError:  # Check says why
        return {"name": stream.label, "images": len(scene.images), "poses": 0}


def _dump_scenes(dataset: DumpDataset) -> list[dict[str, Any]]:
    dump = dataset.dump
    placed: dict[str, int] = {}
    with suppress(InputError):
        placed = {line.frame: line.accepted for line in dump.index()}
    scenes = []
    for sequence in dataset.sequences:
        poses = sum(
            placed[name] if name in placed else len(dump.frame(name).actors) for name in sequence.frame_ids
        )
        scenes.append({"name": sequence.label, "images": len(sequence.frame_ids), "poses": poses})
    return scenes
