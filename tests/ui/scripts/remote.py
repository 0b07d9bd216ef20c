"""Runs inside Blender, and executes the Python that a test leaves in a folder."""

import ast
import json
import os
import sys
import time
import traceback
from pathlib import Path

import bpy

folder, parent = Path(sys.argv[-1]), os.getppid()
imported = set()
# sys.modules would not do: the mask pass takes pyrender out of it again.
sys.addaudithook(lambda event, details: event == "import" and imported.add(details[0].partition(".")[0]))
names = {"bpy": bpy, "sys": sys, "imported": imported}


def answer():
    if os.getppid() != parent:
        os._exit(1)
    if (folder / "request.json").exists():
        code, values = json.loads((folder / "request.json").read_text())
        (folder / "request.json").unlink()
        names.update(values)
        try:
            statements = ast.parse(code).body
            last = statements.pop().value if isinstance(statements[-1], ast.Expr) else None
            exec(compile(ast.Module(statements, []), "<test>", "exec"), names)
            value = eval(compile(ast.Expression(last), "<test>", "eval"), names) if last else None
            reply = json.dumps({"value": value}, default=list)
        except Exception:
            reply = json.dumps({"error": traceback.format_exc()})
        sys.stdout.flush()
        (folder / "answer.partial").write_text(reply)
        (folder / "answer.partial").rename(folder / "answer.json")
    return 0.02


if bpy.app.background:
    while True:
        time.sleep(answer())
bpy.app.timers.register(answer, persistent=True)
