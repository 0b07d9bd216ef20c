"""Choosing the devices that Cycles renders on.

The CPU never renders beside a GPU: it would hold the GPU up, and the depth would come from two ray tracers.
"""

import os
from dataclasses import dataclass
from typing import Any

from ....core.errors import SetupError
from ....core.messages import command, flag

_BACKENDS = {"OPTIX": "OptiX", "CUDA": "CUDA", "HIP": "HIP", "ONEAPI": "oneAPI", "METAL": "Metal"}
"""Cycles' name for each, and its maker's. The first that has a device is used."""
_NARROWED_BY_ENVIRONMENT = ("OPTIX", "CUDA", "HIP")
"""A Blender that is started for one GPU sees no other through these."""


@dataclass(frozen=True)
class CyclesDevices:
    """The GPUs of one backend. Without any, Cycles renders on the CPU."""

    backend: str = "NONE"
    names_by_id: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        if not self.names_by_id:
            return "the CPU"
        names = ", ".join(name for _, name in self.names_by_id)
        return f"{names} ({_BACKENDS[self.backend]})"


def find_devices(context: Any, gpu: int | None) -> CyclesDevices:
    """All GPUs of the best backend, or the CPU if there is none; or only the GPU with the number `gpu`.

    Raises:
        SetupError: Cycles cannot use that GPU.
    """
    preferences = _preferences(context)
    built_in = [entry[0] for entry in preferences.get_device_types(context)]
    for backend in (backend for backend in _BACKENDS if backend in built_in):
        listed = preferences.get_devices_for_type(backend)
        gpus = [(device.id, device.name) for device in listed if device.type == backend]
        if gpu is not None and backend not in _NARROWED_BY_ENVIRONMENT:
            gpus = gpus[gpu : gpu + 1]
        if gpus:
            return CyclesDevices(backend, tuple(gpus))
    if gpu is None:
        return CyclesDevices()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    raise SetupError(
        flag("gpus", gpu),
        f"Cycles finds no usable GPU with that number (it was given CUDA_VISIBLE_DEVICES={visible})",
        "Numbers count from 0 among the GPUs that this process may see, and "
        + command("doctor")
        + " lists them. "
        + flag("device", "cpu")
        + " renders without one",
    )


def use_devices(context: Any, devices: CyclesDevices) -> None:
    """Has Cycles render and denoise on these devices, and on no other."""
    preferences = _preferences(context)
    preferences.compute_device_type = devices.backend
    chosen = dict(devices.names_by_id)
    for device in preferences.devices:
        device.use = device.id in chosen and device.type == devices.backend
    context.scene.cycles.device = "GPU" if chosen else "CPU"
    context.scene.cycles.denoising_use_gpu = bool(chosen)


def _preferences(context: Any) -> Any:
    return context.preferences.addons["cycles"].preferences
