"""The JSON files of a scene that hold one entry per image id.

Each entry is parsed once, and its place in the text is kept. So an edit leaves the bytes of every other
entry and row as they were. The parser is Python's own, as it reads the NaN that Python writes.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import InputError
from ...io.files import damaged_json, read_bytes, read_text

_DECODER = json.JSONDecoder()
_OPENING = re.compile(r"\s*\{\s*")
_KEY = re.compile(r'"([^"\\]*)"\s*:\s*')
_AFTER_VALUE = re.compile(r"\s*(?:,\s*(?!\s|[}\]])|(?=[}\]]))")
_CLOSING = re.compile(r"\}\s*\Z")


class KeyedJson:
    """Maps image ids to their entries. Callers share those, and must copy one to change it."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._text = text
        self._entries: dict[int, Any] = {}
        self._spans: dict[int, tuple[int, int]] = {}
        if not text.lstrip().startswith("{") and text.strip():
            raise InputError(path, "it is not a JSON object keyed by image id", "Restore the file")
        try:
            self._parse()
        except (json.JSONDecodeError, RecursionError) as error:
            raise damaged_json(path, error) from None
        except ValueError:  # Python refuses a number of thousands of digits
            raise InputError(path, "it holds a number that is too long", "Restore the file") from None

    @classmethod
    def read(cls, path: Path) -> "KeyedJson":
        return cls(path, read_text(path))

    @classmethod
    def read_or_empty(cls, path: Path) -> "KeyedJson":
        return cls.read(path) if path.exists() else cls(path, "{\n}\n")

    def _parse(self) -> None:
        at = self._expect(_OPENING, 0, "an object").end()
        self._end = self._text.index("{") + 1  # of the last entry, where new ones go
        while not self._text.startswith("}", at):
            key = self._expect(_KEY, at, "an image id in double quotes")
            entry, self._end = _DECODER.raw_decode(self._text, key.end())
            if key[1].strip().isdecimal():  # any other key is someone's own, and stays where it is
                image_id = int(key[1])
                if image_id in self._spans:
                    raise InputError(self.path, f"image {key[1]} is listed twice", "Remove one of the two")
                self._entries[image_id] = entry
                self._spans[image_id] = key.end(), self._end
            at = self._expect(_AFTER_VALUE, self._end, "another entry or a closing brace").end()
        self._expect(_CLOSING, at, "the end of the file")

    def _expect(self, pattern: re.Pattern[str], at: int, what: str) -> re.Match[str]:
        if not (match := pattern.match(self._text, at)):
            raise json.JSONDecodeError(f"Expecting {what}", self._text, at)
        return match

    def __contains__(self, image_id: int) -> bool:
        return image_id in self._spans

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._spans))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, image_id: int) -> Any:
        return self._entries[image_id]

    def rows(self, image_id: int) -> list[dict[str, Any]]:
        rows = self[image_id]
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError(self.path, f"image {image_id} is not a list of objects", "Restore the file")
        return rows

    def row_texts(self, image_id: int) -> list[str]:
        """The rows of an entry, exactly as the file spells them."""
        texts = []
        at = self._text.find("{", *self._spans[image_id])
        for _ in self.rows(image_id):
            end = _DECODER.raw_decode(self._text, at)[1]
            texts.append(self._text[at:end])
            at = self._expect(_AFTER_VALUE, end, "another row").end()
        return texts

    def edited(self, entries: Mapping[int, str]) -> bytes:
        """The file with these entries' text replaced, or added at the end."""
        replaced = sorted((self._spans[key], text) for key, text in entries.items() if key in self)
        parts = []
        at = 0
        for (start, end), text in replaced:
            parts += [self._text[at:start], text]
            at = end
        parts.append(self._text[at : self._end])
        separator = "\n" if self._text[: self._end].strip() == "{" else ",\n"
        for key in sorted(entries.keys() - self._spans.keys()):
            parts.append(f'{separator}  "{key}": {entries[key]}')
            separator = ",\n"
        return "".join([*parts, self._text[self._end :]]).encode()


class _LazyJson(KeyedJson):
    """For reading only. It opens ten times as fast as its base, and takes a fifth of the memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = msgspec.json.decode(read_bytes(path), type=dict[str, msgspec.Raw])
        self._entries = {int(key): text for key, text in entries.items() if key.strip().isdecimal()}
        self._spans = dict.fromkeys(self._entries, (0, 0))

    def __getitem__(self, image_id: int) -> Any:
        return msgspec.json.decode(self._entries[image_id])


def read_lazily(path: Path) -> KeyedJson:
    """Each entry is parsed when it is asked for."""
    try:
        return _LazyJson(path)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return KeyedJson.read(path)  # it takes a BOM and NaN, and names the place of real damage


def entry_text(content: Any) -> str:
    return json.dumps(content, ensure_ascii=False)


def list_text(row_texts: list[str]) -> str:
    return f"[{', '.join(row_texts)}]"


def keyed_bytes(entries: Mapping[int, str]) -> bytes:
    """A new file, with one line per image, as BOP's tools write them."""
    return KeyedJson(Path(), "{\n}\n").edited(entries)
