"""Opening a BOP dataset to be changed, in place or as a copy, and undoing a change."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.messages import flag
from ..datasets.bop.dataset import with_poses
from ..datasets.bop.layout import BopLayout, Stream, find_dataset
from ..datasets.bop.models import model_folders
from ..datasets.options import Selection
from ..datasets.provenance import RECORD_NAME
from ..io.files import (
    STATE_FOLDER,
    exclusive,
    list_names,
    read_json,
    remove,
    rename,
    require_new_folder,
    write_json,
)
from ..jobs import journal
from ..jobs.journal import Change, Editor, edit_in_place, recover, still_match
from ..jobs.progress import Progress, ProgressCounter
from ..jobs.resumable_output import StagedOutput

_WORK_INSIDE = ".groundtrace.partial"


class CopyEditor:
    """The `Editor` that leaves the original alone."""

    def __init__(self, original: Path, work: Path) -> None:
        self._original = original
        self._output = StagedOutput(work / "dataset", work / "done", work)
        self.replaced: set[str] = set()

    def has_done(self, name: str) -> bool:
        record = self._output.finished(name, "")
        if record is None or not still_match(self._original, record.facts):
            return False
        self.replaced |= record.files.keys()
        return True

    @contextmanager
    def change(self, name: str, inputs: Sequence[Path] = ()) -> Iterator[Change]:
        with self._output.batch(name, "", named_from=self._original) as batch:
            batch.facts = dict(batch.input_hashes(inputs))
            yield batch
        self.replaced.update(batch.staged, batch.removed)


@contextmanager
def edit_copy(
    dataset: BopLayout, out: Path, command: str, options: dict[str, Any], progress: Progress
) -> Iterator[CopyEditor]:
    """Opens a job, or continues the same one if it was interrupted."""
    out = out.resolve()
    scenes = {stream.folder for stream in dataset.streams}
    copied = [dataset.scope, *scenes, *model_folders(dataset.root)]
    if any(out.is_relative_to(folder.resolve()) for folder in copied):
        remedy = "Choose a folder outside it with " + flag("out")
        raise InputError(out, "it lies inside the dataset that would be copied", remedy)
    # A folder that exists may be a mount point, which can neither be replaced nor renamed into.
    work = out / _WORK_INSIDE if out.is_dir() else out.with_name(f".{out.name}.partial")
    require_new_folder(out, ours=[_WORK_INSIDE, *_being_moved(work)])

    description = {"source": str(dataset.scope), "command": command, "options": options}
    with exclusive(work / "lock", out):
        _take_back_moves(work, out)
        if not (work / "job.json").exists() or read_json(work / "job.json") != description:
            remove(work / "done")
            remove(work / "dataset")
            write_json(work / "job.json", description)
        try:
            editor = CopyEditor(dataset.root, work)
            yield editor
            skipped = {*_left_out(dataset), *(dataset.root / name for name in editor.replaced), work, out}
            counter = ProgressCounter(progress, "Copying", len(scenes))
            for folder in _copy_tree(dataset.root, work / "dataset", skipped, ()):
                counter.step(folder in scenes)
            require_new_folder(out, ours=[_WORK_INSIDE])
        except InputError:
            shutil.rmtree(work, ignore_errors=True)
            raise
        _move_into_place(work, out)
    shutil.rmtree(work, ignore_errors=True)


def _move_into_place(work: Path, out: Path) -> None:
    if not out.exists():
        rename(work / "dataset", out)
        return
    names = list_names(work / "dataset")
    write_json(work / "moving.json", names)
    for name in names:
        rename(work / "dataset" / name, out / name)


def _being_moved(work: Path) -> list[str]:
    return read_json(work / "moving.json") if (work / "moving.json").exists() else []


def _take_back_moves(work: Path, out: Path) -> None:
    """Returns a job that stopped while filling an existing folder to the moment before that."""
    for name in set(_being_moved(work)) & set(list_names(out)):
        (work / "dataset").mkdir(exist_ok=True)
        rename(out / name, work / "dataset" / name)
    remove(work / "moving.json")


def _left_out(dataset: BopLayout) -> set[Path]:
    """The undo history and, if a split or a scene was asked for, all that it does not need."""
    root, scope = dataset.root, dataset.scope
    if scope == root:
        return {root / STATE_FOLDER}
    needed = {scope, *model_folders(root), *(stream.log_file for stream in dataset.streams)}
    needed |= {
        path
        for path in root.iterdir()
        if path.suffix.lower() in (".json", ".md") and path.name != RECORD_NAME
    }
    on_the_way = {
        folder
        for path in needed
        for folder in path.parents
        if folder.is_relative_to(root) and folder.is_dir()
    }
    return {entry for folder in on_the_way for entry in folder.iterdir()} - needed - on_the_way


def _copy_tree(source: Path, target: Path, skipped: set[Path], above: tuple[Path, ...]) -> Iterator[Path]:
    """Copies what links point to, never links, so that no edit of the copy reaches the original."""
    real = source.resolve()
    if real in above or real in skipped:  # a link that leads back up, or into the copy
        return
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        if entry in skipped:
            continue
        if entry.is_dir():
            yield from _copy_tree(entry, target / entry.name, skipped, (*above, real))
        elif entry.is_file():
            shutil.copyfile(entry, target / entry.name)
    yield source


def open_for_editing(
    dataset: str | PathLike[str], out: str | PathLike[str] | None, in_place: bool
) -> BopLayout:
    if bool(out) == in_place:
        raise InputError(
            dataset,
            "it is not clear where the result should go",
            "Give either " + flag("out") + " or " + flag("in-place"),
        )
    recover(find_dataset(Path(dataset)).root)
    return find_dataset(Path(dataset))


def open_editor(
    dataset: BopLayout, out: str | PathLike[str] | None, command: str, job: dict[str, Any], progress: Progress
) -> AbstractContextManager[Editor]:
    if out:
        return edit_copy(dataset, Path(out), command, job, progress)
    return edit_in_place(dataset.root, command, job)


def editable_streams(
    dataset: BopLayout, selection: Selection, include_test: bool
) -> tuple[list[Stream], list[str]]:
    """The selected streams that have poses and may be changed, and notes on the test splits that may not."""
    streams = with_poses(dataset, dataset.select(selection))
    # A link such as `val -> test` gives a test scene a second name, under which it must not change either.
    whole = find_dataset(dataset.root) if dataset.scope != dataset.root else dataset
    in_tests = {stream.folder.resolve() for stream in (*whole.streams, *streams) if stream.is_protected}
    spared = {stream for stream in streams if stream.folder.resolve() in in_tests and not include_test}
    notes = [
        f"The test split {split} was left alone; " + flag("include-test") + " changes it too"
        for split in sorted({stream.split for stream in spared})
    ]
    return [stream for stream in streams if stream not in spared], notes


def sensor_disagreement(dataset: BopLayout, drops: dict[Stream, dict[int, list[int]]]) -> list[str]:
    """A note if the sensors of one scene lost different poses, so that their indices no longer agree."""
    first = next(iter(drops))
    sensors = [
        stream for stream in dataset.streams if stream.folder == first.folder and stream.gt_file.exists()
    ]
    images = {image_id for dropped in drops.values() for image_id in dropped}
    differing = [i for i in sorted(images) if len({tuple(drops.get(s, {}).get(i, ())) for s in sensors}) > 1]
    if not differing:
        return []
    return [
        f"{Stream(first.root, first.folder).label}:"
        f" the sensors lost different poses in {len(differing)} images"
        f" (first: {differing[0]}), so their indices no longer agree. The logs map old indices to new; "
        + flag("drop", "none")
        + " keeps them aligned"
    ]


def undo(dataset: str | PathLike[str], *, force: bool = False) -> journal.Undone:
    """Restores the bytes that the latest in-place `annotate` or `repair` replaced.

    Args:
        dataset: The dataset that was changed.
        force: Go on although files were edited since. Those are set aside, not deleted.

    Returns:
        `command` names what was undone, `changes` its scenes, and `kept_in` where edited files were put.

    Raises:
        InputError: There is nothing to undo, an original is missing, or a file was edited since and
            `force` is not set.

    Example:
        >>> groundtrace.undo("lm").command
        'annotate'
    """
    path = Path(dataset).absolute()
    # Between two moves a scene may lack the very files by which a dataset is recognised.
    root = next(filter(journal.is_half_changed, (path, path / "bop", *path.parents[:2])), None)
    return journal.undo(root or find_dataset(path).root, force=force)
