"""Reads the file that `--hook` names. It is run only inside Blender, by `synth.render.cycles.hooks`."""

import ast
from pathlib import Path

from msgspec import Struct

from ...core.errors import InputError
from ...io.files import file_sha256, read_text

HOOK_FUNCTIONS = ("on_scene", "on_view")
_DEFINE_THEM = "Define on_scene(scene, rng), on_view(scene, rng), or both; docs/hooks.md has an example"


class HookFile(Struct, frozen=True):
    path: str
    source: str
    """It travels with the plan, so every Blender runs what was hashed, on whichever machine."""
    sha256: str


def read_hook(path: Path) -> HookFile:
    """Raises InputError unless the file is Python that defines a hook function, and no misspelt one."""
    source = read_text(path)
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise InputError(path, f"line {error.lineno}: {error.msg}", "Correct the Python") from None
    except ValueError:
        raise InputError(path, "it is not Python source", "Give a .py file") from None
    names = {statement.name for statement in module.body if isinstance(statement, ast.FunctionDef)}
    for name in sorted(names.difference(HOOK_FUNCTIONS)):
        if name.startswith("on_"):
            raise InputError(path, f"`{name}` would never be called", _DEFINE_THEM)
    if names.isdisjoint(HOOK_FUNCTIONS):
        raise InputError(path, "it defines no function that would be called", _DEFINE_THEM)
    return HookFile(str(path.absolute()), source, file_sha256(path))
