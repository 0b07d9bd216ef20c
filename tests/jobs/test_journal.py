"""In-place changes lose nothing, wherever they are stopped."""

import io
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pkgutil import resolve_name

import pytest

import groundtrace
from groundtrace.frontends.cli import COMMANDS, build_parser
from groundtrace.io.files import flush_tree
from groundtrace.jobs.journal import edit_in_place, recover
from support.commands import GROUNDTRACE, error_codes, refused, run
from support.datasets import contents, copy, editing
from support.in_place_jobs import IN_PLACE_JOBS, lacking_a_row
from support.paths import CHECKOUT

STATE = [".groundtrace/"]
LOGS = [*STATE, "groundtrace_logs/"]
JOBS = [job for jobs in IN_PLACE_JOBS.values() for job in jobs]


def stopped_copies(mode, root, folder, *arguments):
    subprocess.run(
        [sys.executable, CHECKOUT / "tests/support/killer.py", mode, root, folder, *arguments],
        check=True,
        capture_output=True,
    )
    copies = sorted(folder.glob("*/dataset"))
    assert len(copies) > 8
    return copies


def test_every_job_that_changes_a_dataset_in_place_is_enrolled():
    package = CHECKOUT / "addon/groundtrace"
    opens_journal = re.compile(rb"(?<!def )\b(edit_in_place|open_editor)\(")
    modules = {path for path in package.rglob("*.py") if opens_journal.search(path.read_bytes())}
    assert modules == {package / name for name in (*IN_PLACE_JOBS, "tools/edit_dataset.py")}
    in_place_commands = {name for name in COMMANDS if "--in-place" in usage_of(name)}
    assert in_place_commands == {job.words[0] for job in JOBS if ":" not in job.words[0]}


def test_staged_files_are_forced_to_disk_before_a_change_is_committed(tmp_path, monkeypatch):
    flushed = []

    def flush(folder):
        flush_tree(folder)
        flushed.append(([path.name for path in folder.iterdir()], list(tmp_path.rglob("planned.json"))))

    monkeypatch.setattr("groundtrace.jobs.journal.flush_tree", flush)
    with edit_in_place(tmp_path, "annotate", {}) as editor, editor.change("scene") as change:
        change.write(tmp_path / "mask.png", b"new")
    assert flushed == [(["mask.png"], [])]


def usage_of(command):
    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit):
        build_parser([command]).parse_args([command, "--help"])
    return printed.getvalue().partition("\n\n")[0]


def run_job(job, root):
    words = [word.replace("{}", str(root)) for word in job.words]
    return resolve_name(words[0])(*words[1:]) if ":" in words[0] else run(*words)


@pytest.mark.parametrize(
    ("job", "mode"),
    [
        pytest.param(job, mode, id=f"{job.words[0].rpartition(':')[2]}-{job.prepare.__name__}-{mode}")
        for job in JOBS
        for mode in job.modes
    ],
)
@pytest.mark.slow
def test_stopped_at_each_write_the_next_command_finishes_or_undoes(tmp_path, job, mode):
    root = tmp_path / "dataset"
    job.prepare(root)
    original, whole = contents(root), copy(root, tmp_path / "whole/dataset")
    run_job(job, whole)
    assert contents(whole, LOGS) != original
    for stopped in stopped_copies(mode, root, tmp_path / "stopped", *job.words):
        if contents(stopped, STATE) not in (original, contents(whole, STATE)):
            assert "interrupted-change" in error_codes(stopped)
        if not job.is_undoable:
            recover(stopped)
            assert contents(stopped, STATE) in (original, contents(whole, STATE))
            continue
        assert set(original.values()) <= set(contents(stopped).values())
        undone = copy(stopped, stopped.with_name("undone"))
        run("undo", undone, status=None)
        assert contents(undone, STATE) == original

        run_job(job, stopped)
        assert contents(stopped, LOGS) == contents(whole, LOGS)
        while run("undo", stopped, status=None).status == 0:
            pass
        assert contents(stopped) == original


def test_an_undo_that_is_killed_is_finished_by_the_next(tmp_path):
    root = lacking_a_row(tmp_path / "data")
    original = contents(root)
    run("annotate", root, "--in-place")
    for stopped in stopped_copies("kill", root, tmp_path / "stopped", "undo", "{}"):
        run("undo", stopped, status=None)
        assert contents(stopped, STATE) == original


@pytest.mark.parametrize("in_place", [True, False])
def test_an_interrupted_job_resumes_and_is_one_step_to_undo(tmp_path, in_place):
    root, out = lacking_a_row(tmp_path / "data", scenes=3), None if in_place else tmp_path / "out"
    original = contents(root)
    run("annotate", root, "--out", tmp_path / "whole")

    def stop_in_the_third_scene(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        groundtrace.annotate(root, out, in_place=in_place, progress=stop_in_the_third_scene)
    assert not (tmp_path / "out").exists()
    assert groundtrace.annotate(root, out, in_place=in_place).images == 1
    assert contents(out or root, STATE) == contents(tmp_path / "whole")
    if in_place:
        groundtrace.undo(root)
    assert contents(root) == original


def test_a_second_writer_is_refused(tmp_path):
    root = lacking_a_row(tmp_path / "data")
    with edit_in_place(root, "annotate", {}):
        second = subprocess.run(
            [*GROUNDTRACE, "repair", root / "train_pbr", "--in-place"], capture_output=True, text=True
        )
    assert second.returncode == 2
    assert "another groundtrace process" in second.stderr


def test_undo_never_discards_later_edits(tmp_path):
    root = lacking_a_row(tmp_path / "data")
    original = contents(root)
    run("annotate", root, "--in-place")
    (root / "train_pbr/000000/mask/000000_000000.png").write_bytes(b"retouched")
    assert "--force" in refused("undo", root)
    run("undo", root, "--force")
    assert contents(root, STATE) == original
    assert b"retouched" in contents(root).values()
    assert "nothing to undo" in refused("undo", root)


def test_a_journal_cannot_reach_outside_its_dataset(tmp_path):
    root = lacking_a_row(tmp_path / "data")
    (tmp_path / "other.txt").write_text("someone else's")
    run("annotate", root, "--in-place")
    with editing(next(root.glob(".groundtrace/undo/*/*/applied.json"))) as plan:
        plan["results"]["../other.txt"] = None
    assert "outside the dataset" in refused("undo", root, "--force")
    assert (tmp_path / "other.txt").exists()
