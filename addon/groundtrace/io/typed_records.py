"""Turning parsed JSON or YAML into typed records, with errors that name the key."""

import difflib
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..core.errors import InputError

T = TypeVar("T")

_PLAIN_WORDS = {
    "`array`": "a list",
    "`object`": "a mapping",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`null`": "nothing",
    "Object missing required field": "missing key",
    "Invalid enum value": "unknown value",
    "Expected": "expected",
}


def convert(content: Any, kind: type[T], path: Path, remedy: str) -> T:
    try:
        return msgspec.convert(content, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `")
        key = location.rpartition("$")[2].strip("`.")
        cause = _reword(problem, kind, key)
        raise InputError(path, f"{key}: {cause}" if key else cause, remedy) from None


def _reword(problem: str, kind: type, key: str) -> str:
    allowed = _choices(msgspec.inspect.type_info(kind), re.findall(r"[a-zA-Z_]\w*", key))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        close = difflib.get_close_matches(unknown[1].lower(), allowed, n=1)
        hint = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(allowed)}"
        return f"unknown key `{unknown[1]}` ({hint})"
    if problem.startswith("Invalid enum value") and allowed:
        problem += f" (choose from {', '.join(allowed)})"
    for term, plain in _PLAIN_WORDS.items():
        problem = problem.replace(term, plain)
    return problem


def _choices(info: msgspec.inspect.Type, keys: list[str]) -> list[str]:
    """The keys, or the literal values, that the schema allows at the end of `keys`."""
    match info:
        case msgspec.inspect.StructType(fields=fields) if keys:
            return [c for field in fields if field.name == keys[0] for c in _choices(field.type, keys[1:])]
        case msgspec.inspect.StructType(fields=fields):
            return [field.name for field in fields]
        case msgspec.inspect.UnionType(types=options):
            return [choice for option in options for choice in _choices(option, keys)]
        case msgspec.inspect.CollectionType(item_type=item):
            return _choices(item, keys)
        case msgspec.inspect.LiteralType(values=values):
            return [str(value) for value in values]
    return []
