"""Reading text as people save it, writing files whole, and hashing both."""

import ctypes
import errno
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core.errors import DiskFullError, InputError
from ..core.messages import flag

STATE_FOLDER = ".groundtrace"
"""Inside a dataset or a run: locks, the undo journal, and files that are not whole yet."""
LOG_FOLDER = "groundtrace_logs"
"""Inside a dataset: what was done to each scene, and where each label came from."""

_RENAME_PAUSES_S = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)
_OS_METADATA = {".ds_store", "thumbs.db", "desktop.ini", "__macosx"}


def is_os_metadata(name: str) -> bool:
    """Whether a file manager, rather than a person or a program, left this file."""
    return name.lower() in _OS_METADATA or name.startswith("._")


def list_names(folder: Path) -> list[str]:
    """The names in a folder, without a file manager's own files. Empty if there is no such folder."""
    try:
        return sorted(name for name in os.listdir(folder) if not is_os_metadata(name))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(path, "the file does not exist", "Check the path, or restore the file") from None
    except OSError as error:
        raise InputError(path, f"the file cannot be read ({error.strerror})", "Check the path") from None


def read_text(path: Path) -> str:
    """Reads a UTF-8 file, with or without a BOM."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(path, f"line {line} is not UTF-8 text", "Save the file as UTF-8") from None


def expand_home(path: str | Path) -> Path:
    """Expands `~` as a shell does: where no such user exists, it is part of the name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises there)


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def damaged_json(path: Path, error: json.JSONDecodeError | RecursionError) -> InputError:
    """Words a failure of the JSON parser as a refusal."""
    if isinstance(error, RecursionError):
        return InputError(path, "the JSON is nested too deeply", "Restore the file")
    cause = f"the JSON is damaged or cut short at line {error.lineno}, column {error.colno} ({error.msg})"
    return InputError(path, cause, "Restore the file, or download it again")


def parse_json(text: str, path: Path) -> Any:
    """Parses the text of `path`. A key that appears twice is refused, as a hash would cover only one."""

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        if len(content) < len(pairs):
            keys = [key for key, _ in pairs]
            twice = next(key for key in keys if keys.count(key) > 1)
            raise InputError(path, f"the key {twice!r} appears twice in one object", "Remove one of the two")
        return content

    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except (json.JSONDecodeError, RecursionError) as error:
        raise damaged_json(path, error) from None


def rename(source: Path, target: Path, *, overwrite: bool = False) -> Path:
    """Renames a file or a folder, and returns `target`.

    On Windows a virus scanner or an indexer opens what was just written, and a rename fails until it lets go.
    """
    move = source.replace if overwrite else source.rename
    if sys.platform == "win32":
        for pause_s in _RENAME_PAUSES_S:
            with suppress(PermissionError):
                return move(target)
            time.sleep(pause_s)
    return move(target)


def write_whole(path: Path, content: bytes) -> None:
    """Writes `path` so that a reader, or a crash, finds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path, overwrite=True)
    finally:
        partial.unlink(missing_ok=True)


def flush_tree(folder: Path) -> None:
    """Forces every file below a folder to disk. Linux does that in one call, however many masks there are."""
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
        finally:
            os.close(descriptor)
    else:
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def json_bytes(content: Any, *, allow_nan: bool = False) -> bytes:
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=allow_nan) + "\n"
    return text.encode(errors="backslashreplace")  # JSON's own escape, for a path that is not UTF-8


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json_bytes(content))


def content_sha256(content: Any) -> str:
    """Hashes JSON by content: key order, spacing, a BOM, line ends and `1.0` for `1` change nothing."""

    def canonical(values: Iterable[Any]) -> list[Any]:
        result = list(values)
        for index, value in enumerate(result):
            if isinstance(value, float):
                if value.is_integer():
                    result[index] = int(value)
            elif isinstance(value, dict):
                result[index] = dict(zip(value, canonical(value.values()), strict=True))
            elif isinstance(value, (list, tuple)):
                result[index] = canonical(value)
        return result

    text = json.dumps(canonical([content])[0], sort_keys=True, separators=(",", ":"), check_circular=False)
    return hashlib.sha256(text.encode()).hexdigest()


def file_sha256(path: Path | os.DirEntry[str]) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(1 << 16):
            digest.update(block)
    return digest.hexdigest()


def tree_sha256(path: Path) -> str | None:
    """Hashes a file, or the names and contents of all that a folder holds. None if nothing is there."""
    if not path.is_dir():
        return file_sha256(path) if path.exists() else None
    digest = hashlib.sha256()
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):  # a Path for each mask is slow
        if not is_os_metadata(entry.name):
            inner = file_sha256(entry) if entry.is_file() else tree_sha256(Path(entry))
            digest.update(os.fsencode(f"{entry.name}\0{inner}\0"))
    return digest.hexdigest()


def remove(path: Path) -> None:
    """Removes a file, a link or a whole folder, if it is there. A link's target is left alone."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def set_aside(path: Path, backup_dir: Path) -> Path:
    """Moves something that is in the way to a new place under `backup_dir`, rather than deleting it."""
    backup_dir.mkdir(parents=True, exist_ok=True)
    place = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=backup_dir)
    return rename(path, Path(place, path.name))


def require_new_folder(path: Path, ours: Collection[str] = ()) -> None:
    """Refuses a path that exists, unless it is a folder that holds no more than the names in `ours`."""
    is_free = not path.exists() or (path.is_dir() and set(list_names(path)) <= set(ours))
    if not is_free:
        remedy = "Choose a new folder with " + flag("out")
        raise InputError(path, "it exists already, and is never overwritten", remedy)


@contextmanager
def exclusive(lock_file: Path, guarded: Path, *, wait: bool = False) -> Iterator[None]:
    """Holds a lock that the system releases when the process dies, however it dies."""
    import filelock  # a Blender without our packages imports this module too

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except filelock.Timeout:
        cause = "another groundtrace process is writing here"
        raise InputError(guarded, cause, "Wait until it has finished") from None
    try:
        yield
    finally:
        lock.release()


def explain(error: OSError) -> InputError:
    """Words a failure of the file system as a refusal."""
    where = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes | Path) else "the output"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFullError(where, "the disk is full", "Free some space and run the same command again")
    return InputError(where, error.strerror or str(error), "Check the path and its permissions")
