"""Which device OpenGL runs on, with a mock of EGL, and what a failure says."""

import gc
import warnings
from types import SimpleNamespace

import pytest

from groundtrace.core.errors import GroundtraceWarning, SetupError
from groundtrace.labelling import gl_context


@pytest.fixture
def opened(monkeypatch):
    """Opens a context on a machine with these EGL devices, and returns the one that it got."""

    def platform(egl, device):
        if device == "closed":
            raise RuntimeError("permission denied")
        return SimpleNamespace(device=device)

    def open_on(devices, cuda_numbers=()):
        monkeypatch.setattr(gl_context, "_cuda_number", lambda _, device: dict(cuda_numbers).get(device))
        monkeypatch.setattr(gl_context, "_open_egl_device", platform)
        return gl_context._open_egl(SimpleNamespace(query_devices=lambda: devices)).device

    monkeypatch.delenv("EGL_DEVICE_ID", raising=False)
    monkeypatch.setattr(gl_context, "_is_software", lambda _, device: device == "software")
    monkeypatch.setattr(gl_context, "_preferred_cuda_device", 0)
    monkeypatch.setattr(gl_context, "_prefers_software", False)
    return open_on


@pytest.mark.parametrize(
    ("cuda_numbers", "preferred", "expected"),
    [({"a": 1, "b": 0}, 0, "b"), ({"a": 1, "b": 0}, 1, "a"), ({"b": 0}, 0, "b"), ({}, 0, "a")],
)
def test_the_egl_device_with_the_cuda_number_is_used(opened, cuda_numbers, preferred, expected):
    gl_context.prefer_cuda_device(preferred)
    with warnings.catch_warnings(action="error"):
        assert opened(["software", "a", "b", "closed"], cuda_numbers) == expected


@pytest.mark.parametrize(("other", "named"), [("software", "the CPU"), ("b", "another GPU")])
def test_a_gpu_that_fails_is_reported_with_what_runs_in_its_place(opened, other, named):
    with pytest.warns(GroundtraceWarning, match=f"permission denied.*{named}"):
        assert opened(["closed", other], {"closed": 0}) == other


def test_the_cpu_can_be_asked_for(opened):
    gl_context.prefer_software()
    assert opened(["a", "software"], {"a": 0}) == "software"
    with pytest.raises(RuntimeError, match="no software renderer"):
        opened(["a"])


def test_a_rejected_shader_is_an_error_with_the_drivers_log():
    gl_context.open_context()
    shader = b"#version 330 core\nvoid main() { undeclared = 1.0; }"
    with pytest.raises(SetupError, match="undeclared"):
        gl_context.compile_program(gl_context.gl_functions(), shader, shader)


def test_a_context_outlives_another_that_is_collected():
    kept = gl_context.open_context()
    gl_context.open_context()
    gc.collect()
    kept.make_current()
    GL = gl_context.gl_functions()
    assert GL.glGetString(GL.GL_RENDERER)
