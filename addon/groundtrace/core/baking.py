"""Baking a mesh's materials into what a BOP model can hold: vertex colours, or one texture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .color import to_linear, to_srgb
from .material import Material, Pixels
from .mesh import Mesh
from .poses import Floats

_ATLAS_SIDE_PX = 4096
_ATLAS_MARGIN_PX = 2  # keeps a filtered look-up out of the next cell
_LEAST_UV_RANGE = 1e-30  # stands in for 0, which would be divided by


def baked(mesh: Mesh) -> Mesh:
    """The same surface with its base colour as a BOP model has it: vertex colours, or one texture."""
    if not mesh.materials and mesh.normals is None:
        return mesh
    if not mesh.materials:
        return replace(mesh, normals=None).without_repeats()
    is_textured = any(material.base_color_texture is not None for material in mesh.materials)
    is_painted = mesh.colors is not None and (mesh.colors < 255).any()
    if is_textured and not is_painted:
        return _with_one_texture(mesh).without_repeats()
    return _with_vertex_colors(mesh).without_repeats()


def _uv_of(mesh: Mesh) -> Floats:
    return np.zeros((len(mesh.vertices), 2)) if mesh.uv is None else mesh.uv


def _base_color_at(material: Material, u: Floats, v: Floats) -> Pixels:
    """The sRGB base colour at the nearest texel. `u` and `v` are broadcast."""
    texture = material.base_color_texture
    if texture is None:
        texture = np.full((1, 1, 3), 255, dtype=np.uint8)
    height, width = texture.shape[:2]
    rows = np.floor((1 - v) * height).astype(int) % height
    columns = np.floor(u * width).astype(int) % width
    return _tinted(texture[rows, columns], material.base_color)


def _tinted(pixels: Pixels, linear: Sequence[float]) -> Pixels:
    table = to_srgb(to_linear(np.arange(256) / 255)[:, None] * np.array(linear))
    return np.rint(255 * table).astype(np.uint8)[pixels, np.arange(3)]


def _with_vertex_colors(mesh: Mesh) -> Mesh:
    uv = _uv_of(mesh)
    colors = np.zeros((len(mesh.vertices), 3), dtype=np.uint8)
    for material, faces in mesh.material_groups():
        used = np.unique(mesh.faces[faces])
        colors[used] = _base_color_at(material, *uv[used].T)
    if mesh.colors is not None:
        product = to_linear(colors / 255) * to_linear(mesh.colors / 255)
        colors = np.rint(255 * to_srgb(product)).astype(np.uint8)
    return Mesh(mesh.vertices, mesh.faces, colors)


def _with_one_texture(mesh: Mesh) -> Mesh:
    """Several materials become an atlas, in which each has a cell for the UV range that its faces use."""
    uv = _uv_of(mesh)
    textures = [m.base_color_texture for m in mesh.materials if m.base_color_texture is not None]
    if len(mesh.materials) == 1:
        return Mesh(
            mesh.vertices, mesh.faces, uv=uv, texture=_tinted(textures[0], mesh.materials[0].base_color)
        )
    across = int(np.ceil(np.sqrt(len(mesh.materials))))
    longest_px = max(max(texture.shape[:2]) for texture in textures)
    inner_px = max(1, min(longest_px, _ATLAS_SIDE_PX // across - 2 * _ATLAS_MARGIN_PX))
    cell_px = inner_px + 2 * _ATLAS_MARGIN_PX
    shares = np.clip(
        (np.arange(cell_px) + 0.5 - _ATLAS_MARGIN_PX) / inner_px, 0.5 / inner_px, 1 - 0.5 / inner_px
    )
    atlas = np.zeros((across * cell_px, across * cell_px, 3), dtype=np.uint8)
    atlas_uv = np.zeros_like(uv)
    for number, (material, faces) in enumerate(mesh.material_groups()):
        used = np.unique(mesh.faces[faces])
        low = uv[used].min(axis=0)
        extent = np.maximum(np.ptp(uv[used], axis=0), _LEAST_UV_RANGE)
        u, v = low[:, None] + extent[:, None] * shares
        left, bottom = cell_px * np.array(divmod(number, across))
        atlas[bottom : bottom + cell_px, left : left + cell_px] = _base_color_at(
            material, u[None], v[:, None]
        )
        in_cell_px = _ATLAS_MARGIN_PX + inner_px * (uv[used] - low) / extent
        atlas_uv[used] = (in_cell_px + np.array([left, bottom])) / len(atlas)
    return Mesh(mesh.vertices, mesh.faces, uv=atlas_uv, texture=atlas[::-1].copy())
