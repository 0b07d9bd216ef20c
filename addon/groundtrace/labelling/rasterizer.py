"""Rasterizes the depth of many instances, each alone and cropped, with one read-back for all of them."""

import ctypes
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.camera import NOWHERE, Box, Camera
from ..core.frustum import footprint
from ..core.lens_remap import (
    border_of,
    box_around,
    label_pinhole,
    pinhole_over,
    pinhole_places,
    sample_inverse_depth,
    shifted,
)
from ..core.mesh import Mesh
from ..core.poses import Floats
from .culling import RasterMesh
from .forked_process import claim_driver
from .gl_context import compile_program, gl_functions, new_name, open_context
from .options import Profile

ATLAS_PX = 2048
_MOST_SPARE_ROWS = 512
# With a software renderer, culling in numpy pays from so many triangles, in all and for each pixel.
_FEWEST_CULLED_FACES = 2000
_FEWEST_CULLED_FACES_PER_PX = 1.5

PROJECTION_GLSL = b"""
// `u`, `v` and `z` are the rows that give homogeneous pixels. `viewport` scales and shifts pixels to -1..1.
vec4 clip_position(vec3 position, vec4 u, vec4 v, vec4 z, vec4 viewport, float near) {
    vec4 point = vec4(position, 1.0);
    vec3 projected = vec3(dot(u, point), dot(v, point), dot(z, point));
    // Snapped here as the rasterizer would, a mesh covers the same pixels whatever the viewport is.
    vec2 pixel = round(projected.xy / projected.z * 256.0) / 256.0;
    bool can_snap = projected.z > near && max(abs(pixel.x), abs(pixel.y)) < 16384.0;
    vec2 xy = can_snap ? (pixel * viewport.xy + viewport.zw) * projected.z
        : projected.xy * viewport.xy + viewport.zw * projected.z;
    return vec4(xy, -near, projected.z);  // this z clips at the near plane and nowhere else
}
"""
"""The raster engine projects with it too, so that its silhouettes are those of the mask pass."""

_VERTEX_SHADER = (
    b"#version 330 core"
    + PROJECTION_GLSL
    + b"""
layout(location = 0) in vec3 position;
uniform vec4 rows[4];
uniform float near;
void main() { gl_Position = clip_position(position, rows[0], rows[1], rows[2], rows[3], near); }
"""
)
# Storing near / z in a float buffer keeps the same relative precision at every distance.
_FRAGMENT_SHADER = b"""#version 330 core
uniform float near;
void main() { gl_FragDepth = near * gl_FragCoord.w; }
"""


# Beyond the image, pixels are only counted. A wide lens would need a vast pinhole for them.
_MOST_OUTER_PX_PER_PIXEL = 4


@dataclass(frozen=True, eq=False)
class PosedMesh:
    mesh_m: Mesh
    camera_from_model: Floats


class Patch(NamedTuple):
    """A part of one instance's footprint. Most instances have one patch; huge ones have several."""

    instance: int
    box: Box
    inverse_depth: Floats
    """The near plane's depth over the surface's: 0 where there is none. Valid until the next patch."""


class _Slot(NamedTuple):
    instance: int
    box: Box
    place: Box


class _Uploaded(NamedTuple):
    mesh: RasterMesh
    vertex_array: int
    face_buffer: int


class Rasterizer:
    """Owns a GL context and a single-sample depth atlas. Get one with `shared_rasterizer`."""

    def __init__(self) -> None:
        self._platform = open_context()
        GL = self._gl = gl_functions()
        self.name = ctypes.string_at(GL.glGetString(GL.GL_RENDERER)).decode()
        self._is_software = is_software(self.name)
        self._culled_face_buffer = new_name(GL.glGenBuffers)
        self._buffers: weakref.WeakKeyDictionary[Mesh, _Uploaded] = weakref.WeakKeyDictionary()
        self._orphans: list[tuple[int, list[int]]] = []
        self._pixels = np.empty(ATLAS_PX * ATLAS_PX, dtype=np.float32)

        program = compile_program(GL, _VERTEX_SHADER, _FRAGMENT_SHADER)
        GL.glUseProgram(program)
        self._rows_uniform = GL.glGetUniformLocation(program, b"rows")
        self._near_uniform = GL.glGetUniformLocation(program, b"near")

        target = new_name(GL.glGenRenderbuffers)
        GL.glBindRenderbuffer(GL.GL_RENDERBUFFER, target)
        self._atlas_rows = 0
        self._fit_atlas(1)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, new_name(GL.glGenFramebuffers))
        GL.glFramebufferRenderbuffer(GL.GL_FRAMEBUFFER, GL.GL_DEPTH_ATTACHMENT, GL.GL_RENDERBUFFER, target)
        GL.glDrawBuffer(GL.GL_NONE)
        GL.glReadBuffer(GL.GL_NONE)
        GL.glEnable(GL.GL_DEPTH_TEST)
        GL.glDepthFunc(GL.GL_GREATER)
        GL.glClearDepth(0.0)

    def draw(
        self, instances: Sequence[PosedMesh], camera: Camera, window: Box, profile: Profile
    ) -> Iterator[Patch]:
        """Yields what each instance covers of `window`, which may reach beyond the image."""
        if camera.lens:
            yield from map(Patch._make, draw_through_lens(self, instances, camera, window, profile))
            return
        self._platform.make_current()
        self._free_orphans()
        self._gl.glUniform1f(self._near_uniform, profile.near_m)
        footprints = [footprint(i.mesh_m, i.camera_from_model, camera, window) for i in instances]
        for page in _pack([box for box, _ in footprints]):
            width = max(slot.place.x1 for slot in page)
            height = max(slot.place.y1 for slot in page)
            self._fit_atlas(height)
            # Mesa fills memory to clear a whole buffer, but draws a rectangle to clear a part of one.
            self._gl.glDisable(self._gl.GL_SCISSOR_TEST)
            self._gl.glClear(self._gl.GL_DEPTH_BUFFER_BIT)
            self._gl.glEnable(self._gl.GL_SCISSOR_TEST)
            for slot in page:
                _, nearest_m = footprints[slot.instance]
                is_cut = nearest_m <= profile.near_m
                self._draw_one(instances[slot.instance], slot, camera, profile, is_cut)
            pixels = self._pixels[: width * height].reshape(height, width)
            address = pixels.ctypes.data_as(ctypes.c_void_p)
            self._gl.glReadPixels(
                0, 0, width, height, self._gl.GL_DEPTH_COMPONENT, self._gl.GL_FLOAT, address
            )
            for slot in page:
                yield Patch(slot.instance, slot.box, pixels[slot.place.within(Box(0, 0, width, height))])

    def _fit_atlas(self, rows: int) -> None:
        """Keeps the atlas tall enough, but not so tall that clearing it costs much."""
        if not rows <= self._atlas_rows <= rows + _MOST_SPARE_ROWS:
            GL = self._gl
            self._atlas_rows = min(ATLAS_PX, rows + _MOST_SPARE_ROWS // 4)
            GL.glRenderbufferStorage(GL.GL_RENDERBUFFER, GL.GL_DEPTH_COMPONENT32F, ATLAS_PX, self._atlas_rows)

    def _draw_one(
        self, instance: PosedMesh, slot: _Slot, camera: Camera, profile: Profile, is_cut: bool
    ) -> None:
        height, width = slot.box.shape
        camera_from_vertex = instance.camera_from_model[:3].copy()
        camera_from_vertex[:, 3] += camera_from_vertex[:, :3] @ instance.mesh_m.centre
        pixel_from_vertex = camera.K @ camera_from_vertex
        pixel_from_vertex[:2] -= np.outer(profile.offset_px, pixel_from_vertex[2])
        rows = np.vstack([pixel_from_vertex, viewport_row(slot.box)], dtype=np.float32)

        GL = self._gl
        GL.glViewport(slot.place.x0, slot.place.y0, width, height)
        GL.glScissor(slot.place.x0, slot.place.y0, width, height)
        GL.glUniform4fv(self._rows_uniform, 4, rows)
        uploaded = self._upload(instance.mesh_m)
        mesh = uploaded.mesh
        determinant = np.linalg.det(camera_from_vertex[:, :3])
        if mesh.winding and not is_cut:  # the near plane would open a closed mesh
            GL.glEnable(GL.GL_CULL_FACE)
            GL.glFrontFace(GL.GL_CW if (mesh.winding > 0) != (determinant < 0) else GL.GL_CCW)
        else:
            GL.glDisable(GL.GL_CULL_FACE)
        GL.glBindVertexArray(uploaded.vertex_array)

        faces = mesh.faces
        if self._is_software and len(faces) >= _FEWEST_CULLED_FACES and determinant and not is_cut:
            viewpoint = np.linalg.solve(camera_from_vertex[:, :3], -camera_from_vertex[:, 3])
            if len(faces) >= _FEWEST_CULLED_FACES_PER_PX * slot.box.area:
                pixel_from_vertex[:2] -= np.outer([slot.box.x0, slot.box.y0], pixel_from_vertex[2])
                faces = mesh.faces_on_pixel_centres(pixel_from_vertex, viewpoint)
            elif mesh.winding:
                faces = mesh.front_faces(viewpoint)
        if faces is mesh.faces:
            GL.glBindBuffer(GL.GL_ELEMENT_ARRAY_BUFFER, uploaded.face_buffer)
        else:
            self._fill(GL.GL_ELEMENT_ARRAY_BUFFER, self._culled_face_buffer, faces)
        GL.glDrawElements(GL.GL_TRIANGLES, faces.size, GL.GL_UNSIGNED_INT, None)

    def _upload(self, mesh: Mesh) -> _Uploaded:
        if mesh not in self._buffers:
            GL = self._gl
            prepared = RasterMesh.of(mesh)
            array = new_name(GL.glGenVertexArrays)
            vertex_buffer = new_name(GL.glGenBuffers)
            face_buffer = new_name(GL.glGenBuffers)
            GL.glBindVertexArray(array)
            self._fill(GL.GL_ARRAY_BUFFER, vertex_buffer, prepared.vertices)
            self._fill(GL.GL_ELEMENT_ARRAY_BUFFER, face_buffer, prepared.faces)
            GL.glVertexAttribPointer(0, 3, GL.GL_FLOAT, False, 0, ctypes.c_void_p(0))
            GL.glEnableVertexAttribArray(0)
            self._buffers[mesh] = _Uploaded(prepared, array, face_buffer)
            # The context may not be current when the mesh is collected, so the next draw does the freeing.
            weakref.finalize(mesh, self._orphans.append, (array, [vertex_buffer, face_buffer]))
        return self._buffers[mesh]

    def _fill(self, kind: int, buffer: int, values: NDArray[Any]) -> None:
        GL = self._gl
        GL.glBindBuffer(kind, buffer)
        GL.glBufferData(kind, values.nbytes, values.ctypes.data_as(ctypes.c_void_p), GL.GL_STATIC_DRAW)

    def _free_orphans(self) -> None:
        while self._orphans:
            array, buffers = self._orphans.pop()
            self._gl.glDeleteVertexArrays(1, np.array([array], dtype=np.uint32))
            self._gl.glDeleteBuffers(len(buffers), np.array(buffers, dtype=np.uint32))


def viewport_row(box: Box) -> list[float]:
    """`viewport` of `PROJECTION_GLSL`. Rows count upwards in GL and in the read-back, so none is flipped."""
    height, width = box.shape
    return [2 / width, 2 / height, (1 - 2 * box.x0) / width - 1, (1 - 2 * box.y0) / height - 1]


def _pack(footprints: Sequence[Box]) -> Iterator[list[_Slot]]:
    """Lays the footprints out on shelves, tallest first, and yields one atlas page at a time."""
    tiles = [
        (index, Box(x, y, x + ATLAS_PX, y + ATLAS_PX) & box)
        for index, box in enumerate(footprints)
        for y in range(box.y0, box.y1, ATLAS_PX)
        for x in range(box.x0, box.x1, ATLAS_PX)
    ]
    page: list[_Slot] = []
    x = y = row_top = 0
    for index, box in sorted(tiles, key=lambda tile: -tile[1].shape[0]):
        height, width = box.shape
        if x + width > ATLAS_PX:
            x = 0
            y = row_top
        if y + height > ATLAS_PX:
            yield page
            page = []
            x = y = row_top = 0
        page.append(_Slot(index, box, Box(x, y, x + width, y + height)))
        x += width
        row_top = max(row_top, y + height)
    if page:
        yield page


_per_thread = threading.local()


def shared_rasterizer() -> Rasterizer:
    """This thread's rasterizer. A context is slow to open and belongs to the thread that opened it."""
    claim_driver()
    if not hasattr(_per_thread, "rasterizer"):
        _per_thread.rasterizer = Rasterizer()
    return _per_thread.rasterizer


def renderer_name() -> str:
    return shared_rasterizer().name


def is_software(renderer: str) -> bool:
    return any(word in renderer.lower() for word in ("llvmpipe", "softpipe", "swiftshader", "software"))


def draw_through_lens(
    rasterizer: "Rasterizer", instances: Sequence["PosedMesh"], camera: Camera, window: Box, profile: Profile
) -> Iterator[tuple[int, Box, Floats]]:
    """Yields the fields of one `Patch` for each instance that may cover some of `window`."""
    camera = shifted(camera, profile.offset_px)
    profile = replace(profile, offset_px=(0.0, 0.0))
    area_px = pinhole_over(camera, window).image.area
    outer = pinhole_over(camera, window, min(1.0, (_MOST_OUTER_PX_PER_PIXEL * window.area / area_px) ** 0.5))
    boxes = []
    for instance in instances:
        covered, _ = footprint(instance.mesh_m, instance.camera_from_model, outer, outer.image)
        boxes.append(_behind_lens(covered, outer, camera) & window)
    rasterized = [np.zeros(box.shape, dtype=np.float32) for box in boxes]

    cut_off = [k for k, box in enumerate(boxes) if box.area > (box & camera.image).area]
    in_image = [k for k, box in enumerate(boxes) if (box & camera.image).area]
    for pinhole, area, chosen in ((outer, window, cut_off), (label_pinhole(camera), camera.image, in_image)):
        for k in chosen:
            if (part := boxes[k] & area).area:
                rasterized[k][part.within(boxes[k])] = 0  # inside the image, the finer pass decides
        for patch in rasterizer.draw([instances[k] for k in chosen], pinhole, pinhole.image, profile):
            k = chosen[patch.instance]
            part = _behind_lens(patch.box, pinhole, camera) & boxes[k] & area
            if not part.area:
                continue
            columns, rows = pinhole_places(camera, pinhole, part)
            # Whole numbers come off exactly, so this finds the pixel that the renderer's remap finds.
            sampled = sample_inverse_depth(patch.inverse_depth, columns - patch.box.x0, rows - patch.box.y0)
            region = rasterized[k][part.within(boxes[k])]
            np.maximum(region, sampled, out=region)
    return ((k, box, rasterized[k]) for k, box in enumerate(boxes) if box.area)


def _behind_lens(box: Box, pinhole: Camera, camera: Camera) -> Box:
    """A box around the camera's pixels that see the pinhole's `box`."""
    if not box.area:
        return NOWHERE
    return box_around(camera.project(pinhole.rays(border_of(box))), margin_px=2)
