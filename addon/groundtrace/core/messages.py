"""Messages that mention an option or a command, so that each front end can call it by its own name.

    remedy = "Work on a copy with " + flag("out")
    remedy == "Work on a copy with --out"    # a `str` that reads as in a terminal
    reword(remedy, name_in_the_panel)        # "Work on a copy with Output"

`+` keeps the mentions. An f-string or `join` gives plain text, in the terminal's words.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Mention:
    """A command, an option, or a command with options. Options go by their flag, without the dashes."""

    command: str = ""
    flags: dict[str, str] = field(default_factory=dict)
    """Each flag's value, which is empty if the message names none."""

    def __str__(self) -> str:
        flags = [f"--{name} {value}".strip() for name, value in self.flags.items()]
        if self.command:
            return f"`{' '.join(['groundtrace', self.command, *flags])}`"
        return " ".join(flags)


class Phrase(str):
    """Text that remembers which of its parts are mentions."""

    parts: tuple[str | Mention, ...]

    def __new__(cls, *parts: str | Mention) -> "Phrase":
        phrase = super().__new__(cls, "".join(map(str, parts)))
        phrase.parts = parts
        return phrase

    def __add__(self, other: str) -> "Phrase":
        return Phrase(*self.parts, *_parts_of(other))

    def __radd__(self, other: str) -> "Phrase":
        return Phrase(other, *self.parts)


def flag(name: str, value: object = "") -> str:
    """Mentions an option: `flag("drop", "none")` reads "--drop none"."""
    return Phrase(Mention(flags={name: str(value)}))


def flags(**values: object) -> str:
    """Mentions several options with their values: "--model-unit m --pose-unit m"."""
    return command("", **values)


def command(name: str, **flags: object) -> str:
    """Mentions a command: `command("repair", drop="outside")` reads "`groundtrace repair --drop outside`"."""
    return Phrase(Mention(name, {key.replace("_", "-"): str(value) for key, value in flags.items()}))


def count(number: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def reword(text: str, name_of: Callable[[Mention], str]) -> str:
    """The text with each mention as `name_of` words it. Plain text comes back as it is."""
    return "".join(name_of(part) if isinstance(part, Mention) else part for part in _parts_of(text))


def mentions_in(text: str) -> list[Mention]:
    return [part for part in _parts_of(text) if isinstance(part, Mention)]


def phrase_to_json(text: str) -> list[Any]:
    """What `phrase_from_json` rebuilds the text from, in another process."""
    return [asdict(part) if isinstance(part, Mention) else part for part in _parts_of(text)]


def phrase_from_json(parts: list[Any]) -> Phrase:
    return Phrase(*(Mention(**part) if isinstance(part, dict) else part for part in parts))


def _parts_of(text: str) -> tuple[str | Mention, ...]:
    return text.parts if isinstance(text, Phrase) else (text,)
