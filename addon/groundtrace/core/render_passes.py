"""What a ray tracer saw through the centre of each pixel."""

from dataclasses import dataclass

from .poses import Floats, Ints

SCENERY = 0
"""The identity of whatever is no target. Target k has the identity k + 1."""
SKY_FROM_M = 1e9
"""Cycles writes 1e10 where a ray hits nothing."""


@dataclass(frozen=True)
class RenderPasses:
    """The first surface at each pixel, without blur or haze."""

    depth_m: Floats
    """(H, W), with `inf` where there is none."""
    index: Ints
    """(H, W): k + 1 for target k, 0 for scenery, or a key of `shared`."""
    shared: dict[int, tuple[int, ...]]
    """The values that a pixel may stand for, where its surface is instanced by several owners."""
