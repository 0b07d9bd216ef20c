"""Finding a file by a name that was written on another machine, or before the file was moved."""

import os
import unicodedata
from pathlib import Path, PurePosixPath

from ...core.errors import InputError

# Where exporters and the public collections put textures, counted from the folder of the model.
_TEXTURE_FOLDERS = (
    ".",
    "textures",
    "materials/textures",
    "../textures",
    "../materials/textures",
    "../images",
)


def readable(name: str) -> str:
    """A file's name as text that can be stored. A byte that is not UTF-8 becomes U+FFFD."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def as_on_disk(path: Path) -> Path:
    """An absolute path, with the letter case and the spelling of accents that it has on disk."""
    found = Path(path.anchor)
    for part in path.parts[1:]:
        if not os.path.exists(found / part) and os.path.isdir(found):  # noqa: PTH110, PTH112
            matches = (entry.name for entry in found.iterdir() if _folded(entry.name) == _folded(part))
            part = next(matches, part)
        found /= part
    return found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def find_linked(name: str, folder: Path) -> Path | None:
    """The material file, texture or buffer that a model in `folder` calls `name`, if it is anywhere near."""
    written = PurePosixPath(name.strip('"').replace("\\", "/"))
    for place in (written, *(PurePosixPath(inner, written.name) for inner in _TEXTURE_FOLDERS)):
        path = as_on_disk(folder.absolute() / place)
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            return path
    return None


def require_linked(name: str, model: Path) -> Path:
    """The file that `model` calls `name`. A missing one is an InputError."""
    found = find_linked(name, model.parent)
    if found is None:
        raise InputError(
            model, f"it needs {readable(name)}, which does not exist", "Put that beside this file"
        )
    return found
