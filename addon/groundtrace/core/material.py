"""The material of a model's surface, as its file gives it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .color import to_linear

Pixels = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Material:
    """A metallic-roughness material. The defaults are those of Blender's Principled BSDF, but in white.

    A texture multiplies the value of the same name. All repeat, follow `Mesh.uv`, and have their top row
    first.
    """

    base_color: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Linear RGB. `Mesh.colors` multiplies it too."""
    metallic: float = 0.0
    roughness: float = 0.5
    specular: float = 0.5
    """Blender's Specular IOR Level."""
    emission: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Linear RGB, times its strength."""
    alpha: float = 1.0
    transmission: float = 0.0
    ior: float = 1.5
    base_color_texture: Pixels | None = None
    """(H, W, 3) sRGB"""
    emission_texture: Pixels | None = None
    """(H, W, 3) sRGB"""
    metallic_texture: Pixels | None = None
    """(H, W) linear"""
    roughness_texture: Pixels | None = None
    """(H, W) linear"""
    alpha_texture: Pixels | None = None
    """(H, W) linear"""
    normal_texture: Pixels | None = None
    """(H, W, 3) in tangent space, with green along +v."""

    @property
    def is_opaque(self) -> bool:
        return self.alpha == 1 and self.transmission == 0 and self.alpha_texture is None


UNCOLORED = Material(base_color=(float(to_linear(0.7)),) * 3)
"""The light grey of a model that has no material."""


def scaled_normal_map(pixels: Pixels, strength: float) -> Pixels:
    """A normal map whose slopes are `strength` times as steep."""
    if strength == 1:
        return pixels
    normals = np.asarray(pixels / 127.5 - 1, dtype=np.float32) * (strength, strength, 1)
    normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), np.finfo(np.float32).tiny)
    return np.rint(127.5 * (normals + 1)).astype(np.uint8)
