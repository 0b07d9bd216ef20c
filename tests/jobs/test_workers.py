"""How many worker processes a job gets."""

import subprocess
import sys

import pytest

from groundtrace.core.errors import InputError
from groundtrace.datasets.dataset import sampled_image_px
from groundtrace.jobs import pool
from support.commands import refused
from support.model_files import put
from support.paths import DATA

GB = 10**9


@pytest.fixture
def machine(monkeypatch):
    def have(cores, free_bytes):
        monkeypatch.setattr(pool, "core_count", lambda: cores)
        monkeypatch.setattr(pool, "available_bytes", lambda: free_bytes)

    return have


@pytest.mark.parametrize(
    ("asked", "free_bytes", "image_px", "workers"),
    [
        (None, 16 * GB, 640 * 480, 32),
        (None, 16 * GB, 20_000_000, 10),
        (None, 2 * GB, 640 * 480, 7),
        (None, 0, 20_000_000, 1),
        (None, None, 20_000_000, 32),
        (24, 2 * GB, 20_000_000, 24),
    ],
)
def test_the_default_is_a_worker_a_core_as_far_as_memory_allows(
    machine, asked, free_bytes, image_px, workers
):
    machine(32, free_bytes)
    with pool.open_pool(asked, 10_000, image_px=image_px) as opened:
        assert opened.size == workers


@pytest.mark.parametrize("asked", [None, 100])
def test_windows_gets_no_more_workers_than_it_can_wait_for(machine, monkeypatch, asked):
    machine(128, 1000 * GB)
    monkeypatch.setattr(sys, "platform", "win32")
    assert pool.pool_size(asked, 10_000, 0) == 61


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, 64_000 * 1024),
        ("0::/job/step", {"job/memory.max": "9000", "job/memory.stat": "anon 1000\nfile 7000"}, 8000),
        (
            "4:memory:/docker/1",
            {"memory/memory.limit_in_bytes": "500", "memory/memory.stat": "total_rss 20"},
            480,
        ),
    ],
)
def test_a_container_or_a_batch_job_limits_the_memory_at_hand(tmp_path, membership, files, expected):
    put(tmp_path / "proc/meminfo", "MemTotal: 99000 kB\nMemAvailable: 64000 kB\n")
    put(tmp_path / "proc/self/cgroup", membership + "\n")
    for name, content in files.items():
        put(tmp_path / "sys/fs/cgroup" / name, content)
    assert pool.available_bytes(tmp_path) == expected


@pytest.mark.parametrize("command", ["annotate", "check", "export"])
def test_commands_size_their_pool_for_the_datasets_images(tmp_path, monkeypatch, command):
    def stop(workers, tasks, image_px):
        raise InputError("the pool", f"sized for {image_px} pixels", "Stop")

    monkeypatch.setattr(pool, "pool_size", stop)
    out = ["--out", tmp_path / "out"]
    flags = {"annotate": out, "check": ["--deep"], "export": [*out, "--format", "coco"]}
    assert f"sized for {640 * 480} pixels" in refused(command, DATA / "tabletop", *flags[command])


def test_the_size_of_a_datasets_images_is_known_before_it_is_read(tmp_path):
    assert sampled_image_px(DATA / "tabletop") == 640 * 480
    assert sampled_image_px(DATA / "dump_v1") > 0
    assert sampled_image_px(tmp_path) == 0


_ASKS_ITS_WORKERS = """
import sys, threading
from groundtrace.jobs.pool import open_pool

if sys.argv[1] == "threads":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
sys.is_inherited = True
with open_pool(2, 2, may_fork=sys.argv[1] != "not allowed") as pool:
    print(*pool.map(eval, ["hasattr(__import__('sys'), 'is_inherited')"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's threads")
@pytest.mark.parametrize(("case", "forks"), [("alone", True), ("threads", False), ("not allowed", False)])
def test_workers_are_forked_only_if_allowed_and_no_other_thread_runs(case, forks):
    said = subprocess.check_output([sys.executable, "-c", _ASKS_ITS_WORKERS, case], text=True)
    assert said.strip() == str(forks)
