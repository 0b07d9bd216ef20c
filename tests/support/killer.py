"""Runs a command repeatedly on fresh copies of a dataset, stopping it at its first write, its second, ...

    killer.py kill|interrupt|disk-full DATASET FOLDER ARGUMENT...

The arguments are those of the command line, or `module:function` and that function's. In them, {} is the
copy. FOLDER/N is what the run that was stopped at write N left behind.
"""

import errno
import itertools
import os
import pkgutil
import shutil
import signal
import sys
from pathlib import Path

import trimesh  # noqa: F401 (imported once here, and not in each child)

from groundtrace.frontends.cli import main

mode, dataset, folder, *arguments = sys.argv[1:]
sys.path[0] = str(Path(__file__).parents[1])
function = pkgutil.resolve_name(arguments[0]) if ":" in arguments[0] else None


def call(*words):
    function(*words)
    return 0


def stop_at(step, copy):
    writes = itertools.count()

    def hook(event, details):
        opens_to_write = (
            event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR) and "/mask" not in str(details[0])
        )
        if (
            (opens_to_write or event == "os.rename")
            and str(details[0]).startswith(str(copy))
            and next(writes) == step
        ):
            (copy.parent / f"{step}.stopped").touch()
            if mode == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise (
                KeyboardInterrupt if mode == "interrupt" else OSError(errno.ENOSPC, "No space left on device")
            )

    sys.addaudithook(hook)


for step in itertools.count():
    copy = shutil.copytree(dataset, Path(folder, str(step), "dataset"))
    if (child := os.fork()) == 0:
        stop_at(step, copy)
        words = [argument.replace("{}", str(copy)) for argument in arguments]
        os._exit(call(*words[1:]) if function else main(words))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not (copy.parent / f"{step}.stopped").exists():
        shutil.rmtree(copy.parent)
        sys.exit(status)
    assert status in (0, {"kill": -signal.SIGKILL, "interrupt": 130, "disk-full": 2}[mode]), status
