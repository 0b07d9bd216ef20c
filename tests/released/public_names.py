"""Describes what the installed groundtrace offers to programs. Run as a script, it prints that as JSON.

tests/data/version_2/documented.json is what it printed for 0.1.0, cut down to the names in that manual.
"""

import dataclasses
import inspect
import json
import re
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO

import msgspec.inspect

import groundtrace
from groundtrace.cli import main
from groundtrace.synth.recipe.schema import Recipe

NEED_BLENDERPROC = ("write_bop", "write_dump")


def parameters(function):
    """Each parameter's name, kind, and default if that is a plain value."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is parameter.empty:
            default = "(required)"
        elif not isinstance(default, str | int | float | tuple | None):
            default = "(optional)"
        described.append([parameter.name, parameter.kind.name, default])
    return described


def members(kind):
    names = {name for name in dir(kind) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(names)


def python_names():
    described = {}
    for name in sorted(set(groundtrace.__all__) - {"__version__", *NEED_BLENDERPROC}):
        value = getattr(groundtrace, name)
        if name == "GroundtraceWarning":
            described[name] = {"parameters": []}
        elif inspect.isfunction(value):
            result = inspect.signature(value).return_annotation
            is_ours = getattr(result, "__module__", "").startswith("groundtrace")
            described[name] = {"parameters": parameters(value), "result": members(result) if is_ours else []}
        else:
            described[name] = {"parameters": parameters(value), "result": members(value)}
    return described


def help_text(*command):
    printed = StringIO()
    with redirect_stdout(printed), suppress(SystemExit):
        main([*command, "--help"])
    return printed.getvalue()


def flags(command):
    """Each flag that `--help` lists, with its choices."""
    found = {}
    for line in re.findall(r"^  (-.*?)(?:  |$)", help_text(command), re.MULTILINE):
        choices = re.search(r"\{(.*?)\}", line)
        for flag in re.findall(r"--[\w-]+", line):
            found[flag] = choices[1].split(",") if choices else []
    return found


def operators():
    """Each operator's properties, with their type and their choices."""
    import bpy

    groundtrace.register()
    described = {}
    for name in dir(bpy.ops.groundtrace):
        properties = getattr(bpy.ops.groundtrace, name).get_rna_type().properties
        described[name] = {
            one.identifier: [one.type, *(item.identifier for item in getattr(one, "enum_items", ()))]
            for one in properties
        }
    groundtrace.unregister()
    return described


def recipe_keys(kind, prefix=""):
    """The dotted path of every key."""
    for alternative in getattr(kind, "types", ()):
        yield from recipe_keys(alternative, prefix)
    for wrapped in ("type", "item_type"):
        if hasattr(kind, wrapped):
            yield from recipe_keys(getattr(kind, wrapped), prefix)
    for field in getattr(kind, "fields", ()):
        yield prefix + field.encode_name
        yield from recipe_keys(field.type, f"{prefix}{field.encode_name}.")


def describe():
    commands = re.findall(r"^    ([a-z-]+)", help_text(), re.MULTILINE)
    return {
        "python": python_names(),
        "commands": {command: flags(command) for command in commands},
        "recipe_keys": sorted(set(recipe_keys(msgspec.inspect.type_info(Recipe)))),
    }


if __name__ == "__main__":
    import os

    print(json.dumps(operators() if sys.argv[1:] == ["operators"] else describe()), flush=True)
    os._exit(0)  # the bpy wheel can crash while the interpreter is torn down
