"""Declares an option once. The API's check, the command's flag and the panel's field all follow from it.

    @dataclass(frozen=True, kw_only=True)
    class BlurOptions(Options):
        radius_px: int = option(3, "how far a pixel spreads", flag="radius", metavar="PX", at_least=0)
        kernel: Literal["box", "gauss"] = option("box", "the blur's shape")

An option is a bool, int, float, str, path or `Literal`, a collection or tuple of those, and may allow None.
A field that is itself an `Options` lends all its options.
"""

import math
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from numbers import Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

from .errors import InputError


@dataclass(frozen=True)
class Option:
    """One field of an `Options` class. `option` takes the attributes from `help` to `meanings`."""

    name: str
    default: Any
    kind: Any
    """The type of the value, or of each of several: bool, int, float, str, Path or an `Options` class."""
    choices: tuple[Any, ...] = ()
    is_optional: bool = False
    """Whether it may be None."""
    count: int | None = 1
    """How many values it holds. None is any number."""
    help: str = ""
    """A lower-case phrase with no full stop. A default other than None is added to it."""
    flag: str = ""
    """Without dashes. The default is the field's name."""
    metavar: str | None = None
    separator: str = ","
    """The characters that may be typed between its values, as the x in 640x480."""
    label: str = ""
    """In the panel. The default is the flag in title case."""
    at_least: float = -math.inf
    at_most: float = math.inf
    meanings: Mapping[Any, str] = field(default_factory=dict)
    """What each choice does, for the panel's tooltips."""

    def check(self, value: Any, where: str = "") -> None:
        """Raises InputError, about `where` or else the field, for a value past the choices or limits."""
        if value is None and self.is_optional:
            return
        for one in [value] if self.count == 1 else value:
            if self.choices and one not in self.choices:
                choices = ", ".join(map(str, self.choices))
                raise InputError(where or self.name, f"{one!r} is unknown", f"Choose from {choices}")
            if self.kind in (int, float) and not self._is_within_limits(one):
                raise InputError(where or self.name, f"it is {one!r}", f"Give {self._wanted_number()}")

    def parse(self, text: str) -> Any:
        """The value that somebody typed. Raises InputError if the text is not of this option's form."""
        with suppress(ValueError):
            if self.count == 1:
                return self.kind(text)
            pieces = [piece.strip() for piece in re.split(f"[{re.escape(self.separator)}]", text)]
            values = tuple(self.kind(piece) for piece in pieces if piece)
            if self.count in (None, len(values)):
                return values
        form = self._wanted_number() if self.count == 1 else self.metavar or "several values"
        raise InputError(self.label, f"{text!r} cannot be read", f"Give {form}")

    def as_text(self, value: Any) -> str:
        """What `parse` would read as this value. Empty for no value."""
        if value is None or value is MISSING:
            return ""
        values = [value] if self.count == 1 else value
        return self.separator[0].join(str(one).removesuffix(".0") for one in values)

    def _is_within_limits(self, number: Any) -> bool:
        if not isinstance(number, Real) or not abs(cast(float, number)) <= sys.float_info.max:
            return False
        if self.kind is int and not float(number).is_integer():
            return False
        return self.at_least <= float(number) <= self.at_most

    def _wanted_number(self) -> str:
        number = "a whole number" if self.kind is int else "a number"
        if self.at_most < math.inf:
            return f"{number} from {self.at_least:,} to {self.at_most:,}"
        return f"{number} of at least {self.at_least:,}" if self.at_least > -math.inf else number


def option(default: Any, help: str, **details: Any) -> Any:
    """Declares a field of an `Options` class.

    Args:
        default: Its value unless one is given. It must be immutable.
        help: What it does, as `--help` and the panel's tooltip say it.
        details: Any of `flag`, `metavar`, `separator`, `label`, `at_least`, `at_most` and
            `meanings`, which `Option` describes.
    """
    return field(default=default, metadata={"help": help, **details})


@dataclass(frozen=True)
class Options:
    """The base of every class of options. A rule that spans several fields extends `__post_init__`."""

    def __post_init__(self) -> None:
        for declared in options_of(cast(type, type(self))):
            declared.check(getattr(self, declared.name))


@cache
def options_of(options_class: type) -> tuple[Option, ...]:
    """The fields of a dataclass, as options. A field that `option` did not declare has no help."""
    hints = get_type_hints(options_class)
    found = []
    for one in fields(options_class):
        flag = one.metadata.get("flag", one.name.replace("_", "-"))
        names = {"flag": flag, "label": flag.replace("-", " ").title()}
        found.append(
            Option(one.name, one.default, **_read_type(hints[one.name]) | names | dict(one.metadata))
        )
    return tuple(found)


def every_option(options_class: type) -> list[Option]:
    """As `options_of`, with a nested class's options in its place."""
    found = []
    for declared in options_of(options_class):
        found += every_option(declared.kind) if _is_nested(declared) else [declared]
    return found


def build_options(options_class: Any, values: Mapping[str, Any]) -> Any:
    """An instance from values by field name, nested classes' among them. The rest keep their defaults."""
    given = {}
    for declared in options_of(options_class):
        if _is_nested(declared):
            given[declared.name] = build_options(declared.kind, values)
        elif declared.name in values:
            given[declared.name] = values[declared.name]
    return options_class(**given)


def _is_nested(declared: Option) -> bool:
    return isinstance(declared.kind, type) and issubclass(declared.kind, Options)


def _read_type(hint: Any) -> dict[str, Any]:
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin in (Union, UnionType):
        is_path = any(PathLike in (member, get_origin(member)) for member in arguments)
        first = next(member for member in arguments if member is not NoneType)
        return _read_type(Path if is_path else first) | {"is_optional": NoneType in arguments}
    if origin is Literal:
        return {"kind": type(arguments[0]), "choices": arguments}
    if origin is not None and issubclass(origin, Collection):
        is_fixed = origin is tuple and arguments[-1] is not ...
        return _read_type(arguments[0]) | {"count": len(arguments) if is_fixed else None}
    return {"kind": hint}
