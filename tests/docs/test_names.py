"""What a newcomer relies on: public names explain themselves."""

import ast
import doctest
import inspect
import re
from collections import defaultdict
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

import groundtrace
from groundtrace.core.options import Options

PACKAGE = Path(groundtrace.__file__).parent
PUBLIC = sorted(set(groundtrace.__all__) - {"__version__"})
# These import only inside BlenderProc, so every definition is read from its source.
INSIDE_BLENDERPROC = {"write_bop", "write_dump"}


@pytest.fixture(scope="module")
def definitions():
    """Every top-level class and function, by name, with its file."""
    found = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                found[node.name].append((path, node))
    return found


def section(docstring, title):
    match = re.search(rf"(?ms)^{title}:\n(.*?)(?:^\S|\Z)", docstring)
    return match[1] if match else ""


def test_dir_lists_the_public_names_and_no_others():
    assert {name for name in dir(groundtrace) if not name.startswith("_")} == set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_arguments_result_and_errors_with_an_example(definitions, name):
    value = None if name in INSIDE_BLENDERPROC else getattr(groundtrace, name)
    (node,) = (node for path, node in definitions[name] if not value or str(path) == inspect.getfile(value))
    docstring = ast.get_docstring(node)

    arguments = []
    if isinstance(node, ast.FunctionDef):
        arguments = [argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)]
        assert section(docstring, "Returns") or ast.unparse(node.returns) == "None"
    elif is_dataclass(value) and issubclass(value, Options):
        arguments = [field.name for field in fields(value)]
    entries = re.findall(r"(?m)^    (\w[\w, ]*):", section(docstring, "Args"))
    assert set(arguments) <= set(", ".join(entries).split(", "))

    is_exception = inspect.isclass(value) and issubclass(value, BaseException)
    assert is_exception or section(docstring, "Raises")
    example = section(docstring, "Example")
    assert example
    for step in doctest.DocTestParser().get_examples(example):
        compile(step.source, name, "exec")
    assert set(re.findall(r"\bgroundtrace\.(\w+)\(", example)) <= set(PUBLIC)
