"""The errors that reach people as a message rather than a traceback."""

from os import PathLike
from typing import Any

from .messages import phrase_from_json, phrase_to_json

RESTORE_FILE = "Restore it, or download it again"
"""The remedy for a dataset's file that is missing or damaged."""


class GroundtraceError(Exception):
    """A failure that says where it happened, why, and what to do about it.

    It is the base of every error that groundtrace raises on purpose. The three texts are attributes too,
    and may mention options and commands (`core.messages`).

    Args:
        where: The file or the argument at fault.
        cause: What is wrong with it.
        remedy: What to do about it.

    Example:
        >>> try:
        ...     groundtrace.generate("bin")
        ... except groundtrace.GroundtraceError as error:
        ...     print(error.where, error.cause, error.remedy)
    """

    exit_status = 1

    def __init__(self, where: str | PathLike[str], cause: str, remedy: str) -> None:
        self.where = where if isinstance(where, str) else str(where)
        self.cause = cause
        self.remedy = remedy
        # All three go to the base class, so that the error survives pickling between processes.
        super().__init__(self.where, cause, remedy)

    @property
    def message(self) -> str:
        """All three as one text, with their mentions."""
        return self.where + ": " + self.cause + ". " + self.remedy + "."

    def __str__(self) -> str:
        return str(self.message)


class InputError(GroundtraceError):
    """A file or an argument cannot be used. Nothing was changed.

    It has the arguments and attributes of `GroundtraceError`.

    Example:
        >>> try:
        ...     groundtrace.assert_aligned("lm")
        ... except groundtrace.InputError as error:
        ...     print(error.remedy)
    """

    exit_status = 2


class DiskFullError(InputError):
    """What was finished is kept, and the same command continues from there."""


class SetupError(GroundtraceError):
    """Something that the job needs is not installed or does not start."""

    exit_status = 2


class GroundtraceWarning(UserWarning):
    """Something that people should know before a job has ended, such as that the disk will fill up.

    Example:
        >>> warnings.simplefilter("error", groundtrace.GroundtraceWarning)  # stop instead
    """


def error_to_json(error: GroundtraceError) -> list[Any]:
    """What `error_from_json` rebuilds the error from, in another process."""
    return [type(error).__name__, *map(phrase_to_json, error.args)]


def error_from_json(content: list[Any]) -> GroundtraceError:
    kind, *texts = content
    return globals().get(kind, GroundtraceError)(*map(phrase_from_json, texts))
