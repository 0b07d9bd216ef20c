"""OpenGL's objects as small classes: programs, textures, framebuffers and triangle buffers.

Row 0 of every texture and framebuffer is the image's top row, so nothing is flipped.
"""

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ....core.errors import SetupError
from ....labelling.gl_context import compile_program, new_name
from ....labelling.rasterizer import PROJECTION_GLSL

_SHADERS = Path(__file__).with_name("shaders")


class PixelFormat(NamedTuple):
    """The first three are names of OpenGL's constants."""

    storage: str
    layout: str
    component: str
    dtype: type
    channels: int


RGBA8 = PixelFormat("GL_RGBA8", "GL_RGBA", "GL_UNSIGNED_BYTE", np.uint8, 4)
RGBA32F = PixelFormat("GL_RGBA32F", "GL_RGBA", "GL_FLOAT", np.float32, 4)
RGBA32UI = PixelFormat("GL_RGBA32UI", "GL_RGBA_INTEGER", "GL_UNSIGNED_INT", np.uint32, 4)
RG32UI = PixelFormat("GL_RG32UI", "GL_RG_INTEGER", "GL_UNSIGNED_INT", np.uint32, 2)
R32UI = PixelFormat("GL_R32UI", "GL_RED_INTEGER", "GL_UNSIGNED_INT", np.uint32, 1)
DEPTH32F = PixelFormat("GL_DEPTH_COMPONENT32F", "GL_DEPTH_COMPONENT", "GL_FLOAT", np.float32, 1)
DEPTH32F_STENCIL8 = PixelFormat(
    "GL_DEPTH32F_STENCIL8", "GL_DEPTH_STENCIL", "GL_FLOAT_32_UNSIGNED_INT_24_8_REV", np.float32, 2
)
"""The stencil is the lowest byte of the second channel."""
_DEPTH_ATTACHMENTS = {DEPTH32F: "GL_DEPTH_ATTACHMENT", DEPTH32F_STENCIL8: "GL_DEPTH_STENCIL_ATTACHMENT"}


def _address(values: NDArray[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(values.ctypes.data)


class Texture:
    def __init__(self, GL: Any, pixel_format: PixelFormat) -> None:
        self._gl = GL
        self.format = pixel_format
        self.name = new_name(GL.glGenTextures)
        self.nbytes = 0

    @classmethod
    def of_image(cls, GL: Any, pixels: NDArray[np.uint8], *, mipmaps: bool = True) -> "Texture":
        """An (H, W) or (H, W, 3) image that repeats and is interpolated."""
        texture = cls(GL, RGBA8)
        level = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA if pixels.ndim == 3 else cv2.COLOR_GRAY2RGBA)
        for number in range(max(level.shape[:2]).bit_length() if mipmaps else 1):
            if number:
                halved = (max(level.shape[1] // 2, 1), max(level.shape[0] // 2, 1))
                level = cv2.resize(level, halved, interpolation=cv2.INTER_AREA)
            texture.allocate(level.shape[1], level.shape[0], level, number)
            texture.nbytes += level.nbytes
        texture.set_filters(GL.GL_LINEAR_MIPMAP_NEAREST if mipmaps else GL.GL_LINEAR, GL.GL_LINEAR)
        return texture

    def allocate(self, width: int, height: int, pixels: NDArray[Any] | None = None, level: int = 0) -> None:
        GL = self._gl
        storage, layout, kind = (getattr(GL, name) for name in self.format[:3])
        content = None if pixels is None else _address(pixels)
        GL.glBindTexture(GL.GL_TEXTURE_2D, self.name)
        GL.glTexImage2D(GL.GL_TEXTURE_2D, level, storage, width, height, 0, layout, kind, content)

    def set_filters(self, minifying: int, magnifying: int) -> None:
        GL = self._gl
        GL.glBindTexture(GL.GL_TEXTURE_2D, self.name)
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MIN_FILTER, minifying)
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MAG_FILTER, magnifying)

    def free(self) -> None:
        self._gl.glDeleteTextures(1, np.array([self.name], dtype=np.uint32))


class Framebuffer:
    """Textures of one size to draw into. They are named, so that a later pass can take them as its inputs."""

    def __init__(self, GL: Any, **formats: PixelFormat) -> None:
        self._gl = GL
        self._name = new_name(GL.glGenFramebuffers)
        self._size = (0, 0)
        self._attachments = {}
        self.textures = {name: Texture(GL, pixel_format) for name, pixel_format in formats.items()}
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self._name)
        colors: list[int] = []
        for name, texture in self.textures.items():
            if name == "depth":
                attachment = getattr(GL, _DEPTH_ATTACHMENTS[texture.format])
            else:
                attachment = GL.GL_COLOR_ATTACHMENT0 + len(colors)
                colors.append(attachment)
            texture.set_filters(GL.GL_NEAREST, GL.GL_NEAREST)
            GL.glFramebufferTexture2D(GL.GL_FRAMEBUFFER, attachment, GL.GL_TEXTURE_2D, texture.name, 0)
            self._attachments[name] = attachment
        GL.glDrawBuffers(len(colors), np.array(colors, dtype=np.uint32))
        GL.glReadBuffer(colors[0] if colors else GL.GL_NONE)

    def bind(self, width: int, height: int) -> None:
        """Makes this the target of drawing, at this size. One that has depth is cleared."""
        GL = self._gl
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self._name)
        if self._size != (width, height):
            largest = np.zeros(1, dtype=np.int32)
            GL.glGetIntegerv(GL.GL_MAX_TEXTURE_SIZE, largest)
            if max(width, height) > largest[0]:
                cause = f"this view needs {width}x{height} pixels, and the driver allows {largest[0]} a side"
                raise SetupError("OpenGL", cause, "Lower the resolution")
            for texture in self.textures.values():
                texture.allocate(width, height)
            self._size = (width, height)
        GL.glViewport(0, 0, width, height)
        if "depth" in self.textures:
            GL.glClear(GL.GL_DEPTH_BUFFER_BIT | GL.GL_STENCIL_BUFFER_BIT)
            for index in range(len(self.textures) - 1):
                GL.glClearBufferuiv(GL.GL_COLOR, index, np.zeros(4, dtype=np.uint32))

    def read(self, name: str) -> NDArray[Any]:
        """(H, W, channels) of one of the textures."""
        GL = self._gl
        _, layout, kind, dtype, channels = self.textures[name].format
        width, height = self._size
        pixels: NDArray[Any] = np.empty((height, width, channels), dtype=dtype)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self._name)
        if name != "depth":
            GL.glReadBuffer(self._attachments[name])
        GL.glReadPixels(0, 0, width, height, getattr(GL, layout), getattr(GL, kind), _address(pixels))
        return pixels


class Program:
    """Two files under shaders/, compiled with some macros. Each uniform is a vec4, or an array of them."""

    def __init__(self, GL: Any, vertex: str, fragment: str, macros: Sequence[str] = ()) -> None:
        self._gl = GL
        header = "#version 330 core\n" + "".join(f"#define {macro}\n" for macro in macros)
        common = header.encode() + PROJECTION_GLSL + (_SHADERS / "common.glsl").read_bytes()
        sources = [common + (_SHADERS / name).read_bytes() for name in (vertex, fragment)]
        self._name = compile_program(GL, *sources)
        self._locations: dict[str, int] = {}
        self._units: dict[str, int] = {}

    def use(self, textures: Mapping[str, Texture], **uniforms: ArrayLike) -> None:
        GL = self._gl
        GL.glUseProgram(self._name)
        for name, texture in textures.items():
            if name not in self._units:
                self._units[name] = len(self._units)
                GL.glUniform1i(self._location(name), self._units[name])
            GL.glActiveTexture(GL.GL_TEXTURE0 + self._units[name])
            GL.glBindTexture(GL.GL_TEXTURE_2D, texture.name)
        self.set(**uniforms)

    def set(self, **uniforms: ArrayLike) -> None:
        """Changes uniforms of the program that is in use."""
        for name, value in uniforms.items():
            values = np.ascontiguousarray(value, dtype=np.float32)
            if values.size:
                self._gl.glUniform4fv(self._location(name), values.size // 4, values)

    def _location(self, name: str) -> int:
        if name not in self._locations:
            self._locations[name] = self._gl.glGetUniformLocation(self._name, name.encode())
        return self._locations[name]


class Triangles:
    """A vertex array with its buffers. Attribute k of the vertex shader is the kth (N, size) array."""

    def __init__(self, GL: Any, attributes: Sequence[NDArray[Any] | None], faces: NDArray[Any]) -> None:
        self._gl = GL
        self._array = new_name(GL.glGenVertexArrays)
        self._buffers = [new_name(GL.glGenBuffers) for _ in range(3)]
        self._vertex_buffer, self._face_buffer, self._subset_buffer = self._buffers
        self._index_count = faces.size
        vertices = np.hstack([values for values in attributes if values is not None], dtype=np.float32)
        self.nbytes = vertices.nbytes + 4 * faces.size
        GL.glBindVertexArray(self._array)
        self._fill(GL.GL_ARRAY_BUFFER, self._vertex_buffer, np.ascontiguousarray(vertices))
        self._fill(
            GL.GL_ELEMENT_ARRAY_BUFFER, self._face_buffer, np.ascontiguousarray(faces, dtype=np.uint32)
        )
        offset = 0
        for index, values in enumerate(attributes):
            if values is not None:
                size = values.shape[1]
                start = ctypes.c_void_p(4 * offset)
                GL.glVertexAttribPointer(index, size, GL.GL_FLOAT, False, 4 * vertices.shape[1], start)
                GL.glEnableVertexAttribArray(index)
                offset += size

    def draw(self, subset: NDArray[np.uint32] | None = None) -> None:
        """Draws all faces, or only these (F, 3)."""
        GL = self._gl
        GL.glBindVertexArray(self._array)
        if subset is None:
            GL.glDrawElements(GL.GL_TRIANGLES, self._index_count, GL.GL_UNSIGNED_INT, None)
            return
        self._fill(GL.GL_ELEMENT_ARRAY_BUFFER, self._subset_buffer, subset)
        GL.glDrawElements(GL.GL_TRIANGLES, subset.size, GL.GL_UNSIGNED_INT, None)
        GL.glBindBuffer(GL.GL_ELEMENT_ARRAY_BUFFER, self._face_buffer)

    def _fill(self, kind: int, buffer: int, values: NDArray[Any]) -> None:
        self._gl.glBindBuffer(kind, buffer)
        self._gl.glBufferData(kind, values.nbytes, _address(values), self._gl.GL_STATIC_DRAW)

    def free(self) -> None:
        self._gl.glDeleteVertexArrays(1, np.array([self._array], dtype=np.uint32))
        self._gl.glDeleteBuffers(len(self._buffers), np.array(self._buffers, dtype=np.uint32))
