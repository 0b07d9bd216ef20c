"""The line between training and held-out data: what a split's name says, and whose split it is.

`open_dataset`, every export and `check` ask here. `twins.py` finds the scenes that must stay together.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from ..core.errors import InputError
from ..core.messages import flag
from ..io.files import LOG_FOLDER, read_json, write_json
from ..io.typed_records import convert

Role = Literal["train", "val", "test"]
ROLES: tuple[Role, ...] = ("train", "val", "test")
HELD_OUT = ("val", "test")
RENDERED_SPLIT = "train_pbr"
"""The split of a run's images."""

OWN_SPLITS_FILE = Path(LOG_FOLDER, "own_splits.json")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORDS_OF_ROLE: dict[Role, str] = {
    "train": r"train.*|onboarding",
    "val": r"val|valset|valid.*|dev",
    "test": r"test.*|eval.*|holdout|held|heldout",
}


def split_role(name: str) -> Role | None:
    """What a split is for, by the words of its name. None if they do not say, or if they disagree."""
    words = [word.lower() for word in _WORD.findall(name)]
    roles = [role for role in ROLES if any(re.fullmatch(_WORDS_OF_ROLE[role], word) for word in words)]
    if roles and "train" not in roles:
        return roles[-1]
    return "train" if roles == ["train"] else None


def unknown_split_error(root: Path, names: Collection[str]) -> InputError:
    cause = f"the name of its split {min(names)} does not say whether it is for training or held out"
    rename = "Put one of train, val and test into the folder's name"
    return InputError(root, cause, f"{rename}, or list the splits to train on with " + flag("splits"))


def own_splits(root: Path) -> list[str]:
    """The test splits that are the user's own, and no benchmark's. They are edited like any other split."""
    path = root / OWN_SPLITS_FILE
    return convert(read_json(path), list[str], path, "Restore it, or delete it") if path.is_file() else []


def mark_as_own(root: Path, split: str) -> None:
    write_json(root / OWN_SPLITS_FILE, sorted({*own_splits(root), split}))
