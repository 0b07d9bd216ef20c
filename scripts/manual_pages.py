"""A MkDocs hook that writes the manual's reference from the code, and adds the README and its neighbours."""

import ast
import inspect
import json
import os
import re
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from io import StringIO
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import griffe
import msgspec
from mkdocs.structure.files import File, Files
from msgspec import inspect as types

import groundtrace
from groundtrace.frontends.cli import COMMANDS, main
from groundtrace.synth.recipe import schema

CHECKOUT = Path(__file__).parents[1]
TOP_LEVEL_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
_TYPE_NAMES = {
    types.BoolType: "true or false",
    types.IntType: "whole number",
    types.FloatType: "number",
    types.StrType: "text",
    types.DictType: "mapping",
    types.AnyType: "list",
}


class OptionDefaults(griffe.Extension):
    """Has mkdocstrings show an option's default, and not the whole call that declares it."""

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if isinstance(attr.value, griffe.ExprCall) and str(attr.value.function) == "option":
            attr.value = attr.value.arguments[0]


def on_files(files: Files, config: Any) -> Files:
    for source, page in TOP_LEVEL_PAGES.items():
        text = (CHECKOUT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        for linked_source, linked_page in TOP_LEVEL_PAGES.items():
            text = text.replace(f"]({linked_source}", f"]({linked_page}")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    writers = {"commands": commands, "recipe keys": recipe_keys, "API": api}
    return re.sub(r"<!-- generated: (.+) -->", lambda match: "\n".join(writers[match[1]]()), markdown)


def commands() -> Iterator[str]:
    for name in COMMANDS:
        with patch.dict(os.environ, COLUMNS="100"), redirect_stdout(StringIO()) as text, suppress(SystemExit):
            main([name, "--help"])
        yield f"## {name}\n\n```text\n{text.getvalue()}```\n"


def api() -> Iterator[str]:
    """Instructions for mkdocstrings, with the functions first."""
    names = set(groundtrace.__all__) - {"__version__"}
    for name in sorted(names, key=lambda name: (name[0].isupper(), name)):
        yield f"::: groundtrace.{name}\n"


def recipe_keys() -> Iterator[str]:
    descriptions = key_descriptions()
    titles = section_titles()
    for section, title in titles.items():
        yield f"## {title}\n\n| Key | Takes | Default | Meaning |\n|---|---|---|---|"
        for key in types.type_info(section).fields:
            takes = " or ".join(dict.fromkeys(_alternatives(key.type, titles)))
            meaning = re.sub(r"\(docs/(\S+?)\)", r"([more](../\1))", descriptions[section, key.name])
            yield f"| `{key.name}` | {takes} | {_default(section, key)} | {meaning} |"
        yield ""


def section_titles() -> dict[type, str]:
    """Each section of a recipe, under the first path of keys that leads to it."""
    titles = {schema.Recipe: "Top level"}

    def visit(kind: types.Type, path: str) -> None:
        if isinstance(kind, types.StructType) and kind.cls not in titles:
            titles[kind.cls] = f"{path} as a mapping" if path in titles.values() else path
            for key in kind.fields:
                visit(key.type, f"{path}.{key.name}")
        elif isinstance(kind, types.ListType):
            visit(kind.item_type, path)
        elif isinstance(kind, types.UnionType):
            for alternative in kind.types:
                visit(alternative, path)

    for key in types.type_info(schema.Recipe).fields:
        visit(key.type, key.name)
    return titles


def key_descriptions() -> dict[tuple[type, str], str]:
    """The string under each key in schema.py, by section and key."""
    descriptions = {}
    for section in section_titles():
        for owner in section.__mro__:
            if not issubclass(owner, schema.Section):
                continue
            (definition,) = ast.parse(inspect.getsource(owner)).body
            for key, text in pairwise(definition.body):
                if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                    descriptions[section, key.target.id] = " ".join(text.value.value.split())
    return descriptions


def _alternatives(kind: types.Type, titles: dict[type, str]) -> list[str]:
    match kind:
        case types.UnionType():
            return [name for alternative in kind.types for name in _alternatives(alternative, titles)]
        case types.NoneType():
            return []
        case types.LiteralType():
            return [f"`{value}`" for value in kind.values]
        case types.StructType():
            anchor = titles[kind.cls].replace(".", "").replace(" ", "-")
            return [f"[keys](#{anchor})"]
        case types.ListType():
            return [f"a list ({' or '.join(_alternatives(kind.item_type, titles))})"]
        case types.VarTupleType():
            return ["range" if kind.max_length == 2 else f"{kind.max_length} numbers"]
        case types.TupleType():
            is_matrix = isinstance(kind.item_types[0], types.TupleType)
            return ["matrix" if is_matrix else f"{len(kind.item_types)} numbers"]
    return [_TYPE_NAMES[type(kind)]]


def _default(section: type, key: types.Field) -> str:
    if key.required:
        return "required"
    if (section, key.name) == (schema.Recipe, "seed"):
        return "random"
    value = key.default_factory() if key.default is msgspec.NODEFAULT else key.default
    is_plain_section = isinstance(value, schema.Section) and key.default_factory is type(value)
    if value in (None, [], {}) or value is schema._NO_SIZE or is_plain_section:
        return ""
    return "`" + json.dumps(msgspec.to_builtins(value)).replace('"', "") + "`"
