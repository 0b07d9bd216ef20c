"""Changing a dataset in transactions, so that a crash loses nothing and every change can be undone.

.groundtrace/undo/000001/job.json        the command and its options
                            /finished
                            /000000/new/...  what the change brings, until it is moved into place
                                   /old/...  what it replaced
                                   /planned.json, renamed to applied.json, and to undone.json by undo

Originals are only ever renamed. A change without a plan is thrown away, and one with a plan is carried
to its end; each move can be repeated, so recovery may itself be interrupted.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec

from ..core.errors import InputError
from ..core.messages import command, flag
from ..io.files import (
    STATE_FOLDER,
    exclusive,
    flush_tree,
    is_os_metadata,
    list_names,
    read_json,
    remove,
    rename,
    tree_sha256,
    write_json,
)
from ..io.typed_records import convert

FORMAT_VERSION = 1
# A job's folder takes one of these suffixes while it is being undone or deleted.
_UNDOING = ".undoing"
_UNDOING_KEPT = ".undoing-kept"
_TRASH = ".trash"


class Change:
    """The files and folders that one step replaces. All of them take effect, or none."""

    def __init__(self, root: Path, staging: Path) -> None:
        self.root = root
        self._staging = staging
        self.staged: dict[str, None] = {}
        """A set that keeps its order."""
        self.removed: list[str] = []
        self.scenes: list[str] = []
        """What `undo` reports for a step that spans several scenes, in place of the step's name."""

    def stage(self, path: Path) -> Path:
        """Returns where to write the file or folder that is to take the place of `path`."""
        name = self.relative(path)
        if not any(folder.as_posix() in self.staged for folder in Path(name).parents):
            self.staged[name] = None
        staged = self._staging / name
        staged.parent.mkdir(parents=True, exist_ok=True)
        return staged

    def staging_dir(self, folder: Path) -> Path:
        """Where to write files for `folder` before their names are known. `stage_all_in` takes them."""
        staged = self._staging / folder.relative_to(self.root)
        staged.mkdir(parents=True, exist_ok=True)
        return staged

    def stage_all_in(self, folder: Path) -> None:
        """Stages each file of `staging_dir` on its own, so that the folder keeps its other files."""
        for name in list_names(self.staging_dir(folder)):
            self.stage(folder / name)

    def write(self, path: Path, content: bytes) -> None:
        self.stage(path).write_bytes(content)

    def remove(self, path: Path) -> None:
        self.removed.append(self.relative(path))

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def staged_hashes(self) -> dict[str, str | None]:
        """What each path will hold afterwards."""
        hashes: dict[str, str | None] = dict.fromkeys(self.removed)
        return hashes | {name: tree_sha256(self._staging / name) for name in self.staged}

    def input_hashes(self, inputs: Sequence[Path]) -> dict[str, str | None]:
        return {self.relative(path): tree_sha256(path) for path in inputs}


def still_match(root: Path, hashes: dict[str, str | None]) -> bool:
    return all(tree_sha256(root / name) == expected for name, expected in hashes.items())


class Editor(Protocol):
    def change(self, name: str, inputs: Sequence[Path] = ()) -> AbstractContextManager[Change]:
        """Applies the change when the block ends without an error."""

    def has_done(self, name: str) -> bool:
        """Whether an interrupted run of the same job made this change, and its files are unchanged since."""


class _StepPlan(msgspec.Struct):
    name: str
    results: dict[str, str | None]
    """The hash that each path has afterwards; None for one that is removed."""
    existed: list[str]
    new_folders: list[str]
    inputs: dict[str, str | None]
    originals: dict[str, tuple[int, int]] = {}
    """The files and bytes of each path that existed, by which undo sees that it is still whole."""
    scenes: list[str] = []


@dataclass(frozen=True)
class Undone:
    command: str
    changes: list[str]
    kept_in: Path | None = None
    """Where files that had been edited since were put."""


def _jobs_folder(root: Path) -> Path:
    return root / STATE_FOLDER / "undo"


def _numbered(folder: Path) -> list[Path]:
    return [folder / name for name in list_names(folder) if name.isdecimal()]


def _read_job(job: Path) -> dict[str, Any]:
    content = read_json(job / "job.json")
    if not isinstance(content, dict) or content.get("format_version") != FORMAT_VERSION:
        raise InputError(job / "job.json", "a newer groundtrace wrote it", "Upgrade groundtrace")
    return content


def _read_plan(path: Path) -> _StepPlan:
    plan = convert(read_json(path), _StepPlan, path, "Restore the file; the originals are in old/ beside it")
    # A journal can arrive with someone else's dataset, so its paths are not taken on trust.
    root = path.parents[4]
    for name in (*plan.results, *plan.new_folders):
        if ".." in Path(name).parts or not (root / name).parent.resolve().is_relative_to(root.resolve()):
            raise InputError(path, f"it names {name}, which is outside the dataset", f"Delete {path.parent}")
    return plan


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    rename(source, target)


def _discard(folder: Path) -> None:
    remove(rename(folder, folder.with_suffix(_TRASH)))


def _places(root: Path, step: Path, name: str) -> tuple[Path, Path, Path]:
    """Where a changed path is in the dataset, where its original is kept, and where its new content waits."""
    return root / name, step / "old" / name, step / "new" / name


def _apply(root: Path, step: Path) -> None:
    """Moves a planned change into the dataset."""
    plan = _read_plan(step / "planned.json")
    for name, result in plan.results.items():
        live, old, new = _places(root, step, name)
        waiting = os.path.lexists(new)
        if (waiting or result is None) and os.path.lexists(live) and not os.path.lexists(old):
            _move(live, old)
        if waiting:
            _move(new, live)
    rename(step / "planned.json", step / "applied.json")


def _revert(root: Path, job: Path) -> Path | None:
    """Puts a job's originals back. Returns the folder in which the job's own files were kept, if any."""
    for step in reversed(_numbered(job)):
        if not (step / "applied.json").exists():
            continue
        plan = _read_plan(step / "applied.json")
        existed = set(plan.existed)
        for name in plan.results:
            live, old, new = _places(root, step, name)
            if (os.path.lexists(old) or name not in existed) and os.path.lexists(live):
                _move(live, new)
            if os.path.lexists(old):
                _move(old, live)
        for name in sorted(plan.new_folders, reverse=True):
            with suppress(OSError):
                (root / name).rmdir()
        rename(step / "applied.json", step / "undone.json")
    if job.suffix == _UNDOING_KEPT:
        kept = root / STATE_FOLDER / "displaced"
        kept /= f"{len(list_names(kept)):06d}"
        _move(job, kept)
        return kept
    _discard(job)
    return None


def _recover(root: Path) -> Undone | None:
    """Leaves every change whole or absent. Returns the undo that it finished, if one was interrupted."""
    undone = None
    for name in list_names(_jobs_folder(root)):
        job = _jobs_folder(root) / name
        if job.suffix == _TRASH:
            remove(job)
        elif job.suffix in (_UNDOING, _UNDOING_KEPT):
            undone = Undone(_read_job(job)["command"], [], _revert(root, job))
        elif not (job / "finished").exists():
            for step in _numbered(job):
                if (step / "planned.json").exists():
                    _read_job(job)
                    _apply(root, step)
                elif not (step / "applied.json").exists() and not (step / "old").exists():
                    remove(step)
            if not _numbered(job) or not _read_job(job)["undoable"]:
                _discard(job)
    return undone


def is_half_changed(root: Path) -> bool:
    """Whether a change or an undo stopped between two moves. Writes nothing."""
    folder = _jobs_folder(root)
    return any(folder.glob(f"*{_UNDOING}*")) or any(folder.glob("*/*/planned.json"))


def require_whole(root: Path) -> None:
    """Raises InputError if the dataset is half changed, so that nothing reads a mix of old and new files."""
    if is_half_changed(root):
        cause = "an in-place change stopped halfway, and is still pending"
        remedy = (
            "Run that " + command("annotate") + " or " + command("repair") + " again, or " + command("undo")
        )
        raise InputError(root, cause, remedy)


def undoable_command(root: Path) -> str | None:
    jobs = [job for job in _numbered(_jobs_folder(root)) if _numbered(job)]
    return str(_read_job(jobs[-1])["command"]) if jobs else None


@contextmanager
def _locked(root: Path, wait: bool = False) -> Iterator[None]:
    state = root / STATE_FOLDER
    if state.is_symlink():
        raise InputError(state, "it is a link, and nothing is written through links", "Remove the link")
    with exclusive(state / "lock", root, wait=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # a dataset with nothing to undo is left as it was found
                if _jobs_folder(root).exists():
                    _jobs_folder(root).rmdir()
                if not wait and list_names(state) == ["lock"]:  # those who queue for the lock need its file
                    (state / "lock").unlink()
                    state.rmdir()


def recover(root: Path) -> None:
    if is_half_changed(root):
        with _locked(root):
            _recover(root)


class _CheckedChange(Change):
    def relative(self, path: Path) -> str:
        parent = next(folder for folder in path.parents if folder.exists())
        inside = parent.resolve().is_relative_to(self.root.resolve())
        if not inside or parent.stat().st_dev != self.root.stat().st_dev:
            cause = "it is a link that leaves the dataset, or lies on another disk"
            remedy = "Work on a copy with " + flag("out") + ", or give the folder's real path"
            raise InputError(parent, f"{cause}, so it is not changed in place", remedy)
        return super().relative(path)


class InPlace:
    """The `Editor` that changes the dataset itself."""

    def __init__(self, root: Path, job: Path) -> None:
        self._root = root
        self._job = job
        self._earlier = {plan.name: plan for plan in _applied_plans(job)}

    def has_done(self, name: str) -> bool:
        plan = self._earlier.get(name)
        return plan is not None and still_match(self._root, plan.inputs | plan.results)

    @contextmanager
    def change(self, name: str, inputs: Sequence[Path] = ()) -> Iterator[Change]:
        step = self._job / f"{len(_numbered(self._job)):06d}"
        change = _CheckedChange(self._root, step / "new")
        read = change.input_hashes(inputs)
        yield change
        results = change.staged_hashes()
        existed = [name for name in results if os.path.lexists(self._root / name)]
        folders = {parent for name in results for parent in Path(name).parents}
        new_folders = [folder.as_posix() for folder in folders if not (self._root / folder).exists()]
        originals = {name: _extent(self._root / name) for name in existed}
        plan = _StepPlan(name, results, existed, new_folders, read, originals, change.scenes)
        if change.staged:
            flush_tree(step / "new")
        write_json(step / "planned.json", msgspec.to_builtins(plan))
        _apply(self._root, step)


def _extent(path: Path) -> tuple[int, int]:
    """The number of files at or below `path`, and their bytes. A link counts as one file."""
    if path.is_symlink() or not path.is_dir():
        return 1, 0 if path.is_symlink() else path.stat().st_size
    with os.scandir(path) as entries:
        parts = [
            (1, entry.stat().st_size) if entry.is_file(follow_symlinks=False) else _extent(Path(entry))
            for entry in entries
            if not is_os_metadata(entry.name)
        ]
    return sum(files for files, _ in parts), sum(size for _, size in parts)


def _require_originals(job: Path) -> None:
    """Refuses to begin an undo that could not be finished."""
    for step in _numbered(job):
        plan = _read_plan(step / "applied.json")
        for name in plan.existed:
            old = step / "old" / name
            if not os.path.lexists(old) or (name in plan.originals and _extent(old) != plan.originals[name]):
                cause = "this original is missing or no longer whole, so nothing was undone"
                raise InputError(old, cause, f"Restore it; or delete {job}, to keep that change for good")


def _is_same_job(job: Path, description: dict[str, Any], root: Path) -> bool:
    """Whether the stored job is this one, even if the dataset has been moved since."""
    stored = _read_job(job)
    old_root = stored.pop("root", root)
    for name, value in stored["options"].items():
        if isinstance(value, str) and Path(value).is_relative_to(old_root):
            stored["options"][name] = str(root / Path(value).relative_to(old_root))
    return stored == description


def _applied_plans(job: Path) -> list[_StepPlan]:
    return [_read_plan(step / "applied.json") for step in _numbered(job)]


@contextmanager
def edit_in_place(
    root: Path, command: str, options: dict[str, Any], *, undoable: bool = True, wait: bool = False
) -> Iterator[InPlace]:
    """Opens a job, or continues the same one if it was interrupted. Bad input takes the whole job back."""
    description = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "options": options,
        "undoable": undoable,
    }
    with _locked(root, wait):
        _recover(root)
        jobs = _numbered(_jobs_folder(root))
        if jobs and not (jobs[-1] / "finished").exists() and _is_same_job(jobs[-1], description, root):
            job = jobs[-1]
        else:
            last_number = int(jobs[-1].name) if jobs else 0
            job = _jobs_folder(root) / f"{last_number + 1:06d}"
        try:
            if not job.exists():
                write_json(job / "job.json", description | {"root": str(root)})
            yield InPlace(root, job)
            if undoable and _numbered(job):
                (job / "finished").touch()
        except InputError:
            _recover(root)
            if job.exists():
                _revert(root, rename(job, job.with_suffix(_UNDOING)))
            raise
        finally:
            _recover(root)


def undo(root: Path, *, force: bool = False) -> Undone:
    """Takes back the latest job. Files edited since stop it; with `force` they are set aside instead."""
    remedy = "Only changes made with " + flag("in-place") + " can be undone"
    nothing = InputError(root, "there is nothing to undo", remedy)
    if not list_names(_jobs_folder(root)):
        raise nothing
    with _locked(root):
        if finished := _recover(root):
            return finished
        if not (jobs := _numbered(_jobs_folder(root))):
            raise nothing
        command = _read_job(jobs[-1])["command"]
        _require_originals(jobs[-1])
        plans = _applied_plans(jobs[-1])
        results = {name: result for plan in plans for name, result in plan.results.items()}
        edited = next((name for name, result in results.items() if tree_sha256(root / name) != result), None)
        if edited and not force:
            cause = f"it has changed since `{command}` ran, and undo would take that change away"
            remedy = "With " + flag("force") + f", changed files are set aside under {STATE_FOLDER}/displaced"
            raise InputError(root / edited, cause, remedy)
        job = rename(jobs[-1], jobs[-1].with_suffix(_UNDOING_KEPT if edited else _UNDOING))
        changes = [name for plan in plans for name in plan.scenes or [plan.name]]
        return Undone(command, changes, _revert(root, job))
