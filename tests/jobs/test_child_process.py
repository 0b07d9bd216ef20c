import subprocess
import sys
import time

import psutil
import pytest

from groundtrace.core.errors import InputError
from groundtrace.jobs.child_process import ChildLostError, ChildProcess

CHILD = """
import os, subprocess, sys, time
from pathlib import Path
from groundtrace.core.errors import InputError
from groundtrace.jobs.child_process import send_event, send_progress, serve

def add(a, b):
    print("Fra:1 | a status line of Blender's")
    send_progress("Adding", 1, 2)
    return a + b

def refuse():
    raise InputError("cup.ply", "it is empty", "Export it again")

def crash():
    print("out of memory", end="")
    os._exit(3)

def work(tidied):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    try:
        send_event(pids=[os.getpid(), helper.pid])
        while True:
            time.sleep(0.01)
    finally:
        Path(tidied).touch()

serve({task.__name__: task for task in (add, refuse, crash, work)}, seconds_to_stop=60)
"""

PARENT = """
import sys, time
from groundtrace.jobs.child_process import ChildProcess
child = ChildProcess()
child.start([sys.executable, "-c", sys.argv[1]])
child.send("work", {"tidied": sys.argv[2]})
while not child.values("pids"):
    child.receive()
    time.sleep(0.01)
print(*child.values("pids")[0], child.folder, flush=True)
time.sleep(600)
"""


@pytest.fixture
def child():
    with ChildProcess() as child:
        child.start([sys.executable, "-c", CHILD])
        yield child
    assert not child.folder.exists()


def wait_until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_one_child_answers_with_results_errors_and_its_last_words(child):
    reports = []
    assert child.ask("add", {"a": "ü", "b": "\n"}, lambda *report: reports.append(report)) == "ü\n"
    assert reports == [("Adding", 1, 2)]
    with pytest.raises(InputError, match=r"cup\.ply: it is empty"):
        child.ask("refuse")
    assert child.ask("add", {"a": 1, "b": 2}) == 3
    with pytest.raises(ChildLostError, match="out of memory"):
        child.ask("crash")
    assert (child.status, list(child.last_lines)) == (3, ["out of memory"])


def test_a_cancelled_task_tidies_up_and_its_helpers_end(child, tmp_path):
    child.send("work", {"tidied": str(tmp_path / "tidied")})
    wait_until(lambda: child.receive() is not None and child.values("pids"))
    child.cancel()
    child.wait()
    assert (tmp_path / "tidied").exists()
    wait_until(lambda: all(map(has_ended, child.values("pids")[0])))


def test_nothing_outlives_a_parent_that_is_killed(tmp_path):
    command = [sys.executable, "-c", PARENT, CHILD, tmp_path / "tidied"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        *pids, folder = parent.stdout.readline().strip().split(maxsplit=2)
        parent.kill()
    wait_until(lambda: all(map(has_ended, pids)))
    assert (tmp_path / "tidied").exists() and not (tmp_path / folder).exists()
