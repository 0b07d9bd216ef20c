"""Which GPU each process gets. There is none to test on, so Cycles' and EGL's lists are made up."""

import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from groundtrace.core.errors import SetupError
from groundtrace.synth.render.cycles.devices import find_devices, use_devices
from groundtrace.synth.runs.gpus import blenders_for, free_memory_of_gpus, least_used_gpu, only_gpu
from groundtrace.synth.runs.render_job import RunFolder
from support.commands import refused, run
from support.datasets import contents


def blender_with(*kinds):
    """Blender's context after `bproc.init()`, which enables every device. Cycles lists the CPU with GPUs."""
    devices = [
        SimpleNamespace(id=f"{kind}_{index}", name=f"card {index}", type=kind, use=True)
        for index, kind in enumerate([*kinds, "CPU"])
    ]

    def get_devices_for_type(kind):
        return [device for device in devices if kind in kinds and device.type in (kind, "CPU")]

    preferences = SimpleNamespace(
        devices=devices,
        get_devices_for_type=get_devices_for_type,
        get_device_types=lambda _: [(kind,) for kind in ("NONE", "CUDA", "OPTIX", "HIP", "ONEAPI", "METAL")],
    )
    addons = {"cycles": SimpleNamespace(preferences=preferences)}
    scene = SimpleNamespace(cycles=SimpleNamespace())
    return SimpleNamespace(preferences=SimpleNamespace(addons=addons), scene=scene), devices


@pytest.mark.parametrize(
    ("kinds", "gpu", "used", "name"),
    [
        (["CUDA", "OPTIX", "ONEAPI"], None, ["OPTIX_1"], "card 1 (OptiX)"),
        (["CUDA", "CUDA"], None, ["CUDA_0", "CUDA_1"], "card 0, card 1 (CUDA)"),
        (["HIP"], 3, ["HIP_0"], "card 0 (HIP)"),
        (["ONEAPI", "ONEAPI"], 1, ["ONEAPI_1"], "card 1 (oneAPI)"),
        (["METAL"], 0, ["METAL_0"], "card 0 (Metal)"),
        ([], None, [], "the CPU"),
    ],
)
def test_cycles_gets_the_gpus_of_one_backend_and_never_the_cpu_beside_them(kinds, gpu, used, name):
    blender, devices = blender_with(*kinds)
    found = find_devices(blender, gpu)
    use_devices(blender, found)
    assert [device.id for device in devices if device.use] == used
    assert blender.scene.cycles.device == ("GPU" if used else "CPU")
    assert str(found) == name


def test_a_number_past_the_last_gpu_is_refused():
    with pytest.raises(SetupError, match="--gpus 1: Cycles finds no usable GPU"):
        find_devices(blender_with("ONEAPI")[0], 1)


@pytest.mark.blender
def test_a_gpu_that_is_not_there_stops_the_run_and_leaves_its_folder_free(tmp_path):
    assert "--gpus 63: Cycles finds no usable GPU" in refused("generate", "--gpus", 63, "--out", tmp_path)
    assert not contents(tmp_path, skip=[".groundtrace/"])


@pytest.mark.parametrize(
    ("inherited", "cuda", "hip"),
    [
        ({}, "1", "1"),
        ({"CUDA_VISIBLE_DEVICES": "4,6"}, "6", "6"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-aa, MIG-bb"}, "MIG-bb", "MIG-bb"),
        ({"HIP_VISIBLE_DEVICES": "2,3"}, "1", "3"),
        ({"CUDA_VISIBLE_DEVICES": "5"}, "-1", "-1"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "-1", "-1"),
    ],
)
def test_a_number_counts_within_the_gpus_that_the_process_was_given(inherited, cuda, hip):
    variables = only_gpu(1, inherited)
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["HIP_VISIBLE_DEVICES"]) == (cuda, hip)
    assert ("CUDA_DEVICE_ORDER" in variables) == ("CUDA_VISIBLE_DEVICES" not in inherited)


def test_shards_of_one_machine_spread_over_its_gpus_and_take_a_place_that_was_given_up(tmp_path, monkeypatch):
    monkeypatch.delitem(os.environ, "CUDA_VISIBLE_DEVICES", raising=False)
    places = [ExitStack() for _ in range(6)]

    def new_shard(place):
        job = SimpleNamespace(gpus=[2, 5], run=RunFolder(str(tmp_path)))
        return place.enter_context(least_used_gpu(job, "cycles"))

    assert [new_shard(place) for place in places[:4]] == [2, 5, 2, 5]
    places[1].close()
    assert new_shard(places[4]) == 5
    monkeypatch.setattr("platform.node", lambda: "another machine")
    assert new_shard(places[5]) == 2


@pytest.mark.parametrize(
    ("visible", "free_gib"), [(None, [80, 4]), ("1", [4]), ("GPU-bb,0", [4, 80]), ("", []), ("MIG-cc", [])]
)
def test_the_gpus_are_those_that_the_process_may_see(tmp_path, monkeypatch, visible, free_gib):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-aa11, 81920'\necho '1, GPU-bb22, 4096'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert free_memory_of_gpus() == [gib * 2**30 for gib in free_gib]


@pytest.mark.parametrize(
    ("free_gib", "pixels", "cores", "blenders"),
    [
        ([80, 80], 640 * 480, 32, 6),
        ([80, 80], 640 * 480, 4, 2),
        ([8], 640 * 480, 16, 2),
        ([8], 3840 * 2160, 16, 1),
    ],
)
def test_each_gpu_gets_the_blenders_that_its_memory_and_the_cores_allow(free_gib, pixels, cores, blenders):
    assert blenders_for([gib * 2**30 for gib in free_gib], pixels, cores) == blenders


@pytest.mark.blender
def test_device_cpu_leaves_the_gpus_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("groundtrace.synth.runs.gpus.free_memory_of_gpus", lambda: [2**35] * 64)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    command = ["generate", "tabletop", "--scenes", 1, "--frames", 1, "--resolution", "32x24", "--samples", 1]
    assert "--device cpu" in refused(*command, "--out", tmp_path / "unusable")
    assert "contradicts" in refused(*command, "--out", tmp_path / "both", "--device", "cpu", "--gpus", 0)
    assert "Cycles renders on the CPU" in run(*command, "--out", tmp_path / "run", "--device", "cpu").err
