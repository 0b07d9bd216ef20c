"""However a run is cut up, killed or spread out, it gives the same data as one uninterrupted run."""

import json
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import groundtrace
from groundtrace.synth.render.cycles.renderer import CyclesRenderer
from support.commands import GROUNDTRACE, error_codes, refused, run
from support.datasets import contents, copy
from support.paths import DATA
from support.raycast import load

pytestmark = pytest.mark.blender

# The same as the shared tabletop run.
SETTINGS = ["tabletop", "--seed", "0", "--frames", "2", "--resolution", "200x150", "--samples", "1"]
WHOLE = [*SETTINGS, "--scenes", "3"]


def essence(folder):
    """All but the timings, the logs and the colours' noise."""
    files = contents(folder / "dump/frames", skip=["rgb.png", "frame.json"]) | contents(
        folder / "bop", skip=["rgb/", "groundtrace"]
    )
    frames = [load(path) for path in sorted(folder.glob("dump/frames/*/frame.json"))]
    return files, [
        {key: frame[key] for key in ("id", "camera", "actors", "env", "viewpoint_validation")}
        for frame in frames
    ]


def assert_same(folder, reference):
    assert essence(folder) == essence(reference)
    assert not error_codes(folder)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def frames_in(folder):
    return len(list(folder.glob("dump/frames/*")))


def start(*arguments, **settings):
    return psutil.Popen(
        [*GROUNDTRACE, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **settings,
    )


def blenders_of(process):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if any("blender_script" in word for word in child.cmdline()) else []
    return found


def assert_all_end(processes):
    def is_over(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(is_over, processes)), 60)


def test_a_run_that_is_killed_at_several_points_resumes_to_the_same_result(tabletop_run, tmp_path):
    out = tmp_path / "run"
    for point in (
        "dump/capture.json",
        "dump/frames/plugin_000000",
        "bop/train_pbr/000000",
        "dump/frames/plugin_000004",
    ):
        process = start("generate", "--out", out, *WHOLE)
        wait_for((out / point).exists)
        family = process.children(recursive=True)
        process.kill()
        process.communicate()
        assert_all_end(family)
        assert all(len(list(frame.iterdir())) == 5 for frame in out.glob("dump/frames/*"))
    run("generate", "--out", out, *WHOLE)
    assert_same(out, tabletop_run)


def test_two_shards_at_once_make_one_whole_run(tabletop_run, tmp_path):
    shards = [start("generate", "--out", tmp_path / "run", *WHOLE, "--shard", f"{k}/2") for k in range(2)]
    said = [shard.communicate()[0] for shard in shards]
    assert "Rendered 4 images" in said[0] and "Rendered 2 images" in said[1], said
    assert_same(tmp_path / "run", tabletop_run)


def test_resuming_trusts_hashes_extends_and_refuses_another_run(tabletop_run, tmp_path):
    out = tmp_path / "run"
    run("generate", "--out", out, *SETTINGS, "--scenes", 1)
    before = contents(out, skip=[".groundtrace/"])
    assert "Rendered 0 images" in run("generate", "--out", out, *SETTINGS, "--scenes", 1).out
    assert "seed was 0, now 1" in refused("generate", "--out", out, *WHOLE, "--seed", 1)
    assert "render.samples was 1, now 2" in refused("generate", "--out", out, *WHOLE, "--samples", 2)
    assert contents(out, skip=[".groundtrace/"]) == before

    (out / "dump/frames/plugin_000001/depth.npy").write_bytes(b"bit rot")
    assert "Rendered 5 images" in run("generate", "--out", out, *WHOLE, "--workers", 2).out
    assert_same(out, tabletop_run)
    assert b"bit rot" in contents(out / ".groundtrace").values()


def test_a_blender_that_crashes_or_hangs_is_replaced(tabletop_run, tmp_path):
    out = tmp_path / "run"
    process, victims = start("generate", "--out", out, *WHOLE, "--timeout", 25), []
    for frames, harm in ((1, signal.SIGKILL), (3, signal.SIGSTOP)):
        wait_for(lambda frames=frames: frames_in(out) >= frames)
        victims += blenders_of(process)
        victims[-1].send_signal(harm)
    said = process.communicate()[0]
    assert process.returncode == 0, said
    assert_all_end(victims)
    assert_same(out, tabletop_run)
    assert any("silent for 25 s" in log.read_text() for log in out.glob(".groundtrace/logs/scene-*.log"))


def test_a_scene_that_keeps_failing_is_reported_and_the_rest_go_on(tmp_path, monkeypatch):
    render = CyclesRenderer.render

    def crashing_in_the_first_scene(renderer, scene, view):
        if scene.number == 0:
            renderer.call("no such task")
        return render(renderer, scene, view)

    monkeypatch.setattr(CyclesRenderer, "render", crashing_in_the_first_scene)
    out = tmp_path / "run"
    said = run("generate", "--out", out, *SETTINGS, "--scenes", 2, status=1).err
    assert "scene 0 is missing" in said and "3 tries" in said
    assert "no such task" in (out / ".groundtrace/logs/scene-000000.log").read_text()
    assert [path.name for path in out.glob("bop/train_pbr/*")] == ["000001"]


def test_a_write_that_fails_leaves_whole_frames_and_a_clear_error(tmp_path):
    """A limit on file size stands in for a full disk: the models fit, and a frame's depth does not."""
    out = tmp_path / "run"

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    process = start(
        "generate",
        "--out",
        out,
        "--scenes",
        1,
        "--frames",
        1,
        "--resolution",
        "400x300",
        "--samples",
        1,
        preexec_fn=limit,
    )
    said = process.communicate()[0]
    assert process.returncode and "Traceback" not in said and "full" in said, said
    assert frames_in(out) == 0


def test_a_run_that_will_not_fit_warns_at_the_start(tmp_path):
    def stop(stage, done, total):
        raise KeyboardInterrupt

    options = groundtrace.GenerateOptions(scenes=100_000, frames=25, resolution=(8000, 6000))
    with (
        pytest.warns(groundtrace.GroundtraceWarning, match="2,500,000 more images need"),
        pytest.raises(KeyboardInterrupt),
    ):
        groundtrace.generate(out=tmp_path / "run", options=options, progress=stop)


def test_a_run_on_dask_survives_a_worker_that_is_killed_midway(tabletop_run, tmp_path):
    dask, address_file = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def serve(*arguments):
            process = psutil.Popen(
                [dask, *map(str, arguments), *local], stderr=subprocess.DEVNULL, cwd=tmp_path
            )
            stack.callback(lambda: (process.poll() is None and process.kill(), process.wait()))
            return process

        serve("scheduler", "--port", 0, "--scheduler-file", address_file)
        address = json.loads(
            wait_for(
                lambda: (
                    address_file.exists()
                    and address_file.read_text().rstrip().endswith("}")
                    and address_file.read_text()
                )
            )
        )["address"]
        workers = [
            serve("worker", address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0) for _ in range(2)
        ]
        process = start("generate", "--out", tmp_path / "run", *WHOLE, "--scheduler", address, "--workers", 2)
        wait_for(lambda: frames_in(tmp_path / "run"))
        victim = next(worker for worker in workers if blenders_of(worker))
        family = [child for worker in workers for child in worker.children(recursive=True)]
        victim.kill()
        said = process.communicate()[0]
        assert process.returncode == 0, said
        assert_same(tmp_path / "run", tabletop_run)
        assert_all_end(family)

        source = copy(DATA / "closeup", tmp_path / "closeup")
        for command in (["annotate", source], ["export", tmp_path / "run", "--format", "coco"]):
            run(*command, "--out", tmp_path / f"{command[0]} there", "--scheduler", address)
            run(*command, "--out", tmp_path / f"{command[0]} here")
            assert contents(tmp_path / f"{command[0]} there") == contents(tmp_path / f"{command[0]} here")
