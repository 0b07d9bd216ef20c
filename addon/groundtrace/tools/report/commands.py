"""Completes the commands that findings name, so that each runs on the reported dataset as it is printed."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from ...core.options import every_option
from ..findings import KINDS, Finding
from ..options import CheckOptions
from .dataset import ReportedDataset

_COMMAND = re.compile(r"`groundtrace ([\w-]+) ?([^`]*)`")
_MENDING_ORDER = ("annotate", "repair")
_READ_FLAGS = ("splits", "scenes", "sensors", "models", "model-unit", "pose-unit")


def shell_path(path: Path) -> str:
    """A path as one word of a command, which no program takes for a flag."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


class Commands:
    def __init__(self, path: Path, options: CheckOptions, dataset: ReportedDataset | None) -> None:
        self._path = path
        self._bop = dataset.bop if dataset else None
        self._bop_path = path / "bop" if dataset and dataset.source is not self._bop else path
        values = vars(options) | vars(options.selection)
        self._flags: dict[str, str] = {}
        for declared in every_option(CheckOptions):
            if value := values[declared.name]:
                words = [] if declared.kind is bool else [declared.as_text(value)]
                self._flags[declared.flag] = shlex.join([f"--{declared.flag}", *words])

    @property
    def flags(self) -> str:
        """Those with which `check` finds the same."""
        return " ".join(self._flags.values())

    def completed(self, code: str) -> str:
        """A piece of code from a message. A command that needs more than is known here is cut to its name."""
        match = _COMMAND.fullmatch(f"`{code}`")
        return (self.command(match[1], match[2]) or match[1]) if match else code

    def command(self, name: str, flags: str = "") -> str | None:
        read_flags = [self._flags[flag] for flag in _READ_FLAGS if flag in self._flags]
        beside = self._path.resolve().name
        if name == "check":
            words = [shell_path(self._path), *dict.fromkeys([*flags.split(), *self._flags.values()])]
        elif name == "export" and "--format" in flags:
            words = [
                shell_path(self._path),
                flags,
                *read_flags,
                "--out",
                shell_path(Path(f"{beside}_export")),
            ]
        elif self._bop is None:
            return None
        elif name in ("annotate", "repair", "refine"):
            words = [shell_path(self._bop_path), flags, *read_flags, "--in-place"]
            if any(stream.is_protected for stream in self._bop.streams):
                words.append("--include-test")
        elif name == "undo":
            words = [shell_path(self._bop_path)]
        elif name == "models":
            flags = flags.replace("DIR", shell_path(Path(f"{beside}_models")))
            words = [shell_path(self._bop.source.models.folder), flags]
        else:
            return None
        return " ".join(["groundtrace", name, *filter(None, words)])

    def in_order(self, errors: Iterable[Finding]) -> list[str]:
        """The commands that mend these errors. Poses come before the labels that are derived from them."""
        named = set()
        for found in errors:
            named.update(_COMMAND.findall(found.message) or _COMMAND.findall(KINDS[found.code].remedy))
        mending = sorted((one for one in named if one[0] in _MENDING_ORDER), key=_rank)
        commands = [command for name, flags in mending if (command := self.command(name, flags))]
        return [*commands, self.command("check") or ""] if commands else []


def _rank(command: tuple[str, str]) -> tuple[int, str]:
    name, flags = command
    # `repair` refuses masks that are beside their poses, so it follows `annotate`, unless it mends the poses.
    return -1 if "--convention" in flags else _MENDING_ORDER.index(name), flags
