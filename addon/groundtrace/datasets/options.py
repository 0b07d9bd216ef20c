"""The options for reading a dataset. Blender reads them as it starts, so import little here."""

from collections.abc import Collection
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from ..core.errors import InputError
from ..core.messages import flag
from ..core.options import Options, every_option, option
from ..core.poses import Unit


@dataclass(frozen=True)
class Selection(Options):
    """Limits a job to some splits, scenes or sensors. An empty field limits nothing.

    Args:
        splits: Names of a BOP dataset's splits.
        scenes: Names or numbers of scenes.
        sensors: Names of a BOP dataset's or a rig's sensors.

    Raises:
        InputError: From the job, if the dataset lacks one of them.

    Example:
        >>> selection = groundtrace.Selection(splits=["train_pbr"], scenes=[0, 1])
    """

    splits: Collection[str] = option((), "only these splits", metavar="A,B")
    scenes: Collection[str | int] = option((), "only these scenes", metavar="A,B")
    sensors: Collection[str] = option((), "only these sensors", metavar="A,B")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """Which part of a dataset to read, with which models, and in which units."""

    selection: Selection = field(default_factory=Selection)
    models: str | PathLike[str] | None = option(
        None, "the models' folder (default: the full-resolution set)", metavar="DIR"
    )
    model_unit: Unit | None = option(None, "the models' unit (default: as logged, or else mm)")
    pose_unit: Unit | None = option(None, "the unit of cam_t_m2c (default: as logged, or else mm)")

    def require_unset(self, path: Path, kind: str, but: Collection[str] = ()) -> None:
        """Refuses the options that mean nothing for this kind of input."""
        values = vars(self) | vars(self.selection)
        for declared in every_option(ReadOptions):
            if values[declared.name] and declared.name not in but:
                cause = flag(declared.flag) + f" is for BOP datasets, and this is {kind}"
                raise InputError(path, cause, "Leave it out")
