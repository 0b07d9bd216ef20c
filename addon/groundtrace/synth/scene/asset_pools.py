"""Collages, clutter meshes, textures and HDRIs: each is made when a scene first needs it, and then reused.

Scenes vary them by scale, offset and tint. Each follows from the run's seed and its place in the pool alone,
so every process arrives at the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from ...io.images import read_rgb
from .lighting import bundled_photographs, load_hdri
from .models import LoadedModel
from .procedural_clutter import KIND_SHARES, make_clutter_object
from .procedural_textures import SIDE_PX, paint_collage
from .raycast import BvhMesh
from .rng import pick, stream
from .scene import Texture

_COLLAGES = 48
_FIRST_COLLAGES = 8
"""Scene n has n more to choose from, so that a short run paints few."""
_CLUTTER_MESHES = 512
_LEAST_OF_A_KIND = 32
_TEXTURES_KEPT = 48
_HDRIS_KEPT = 8


@dataclass(frozen=True, eq=False)
class PooledClutter:
    key: str
    kind: str
    shape: BvhMesh
    """Its box is centred on the origin, and has a diagonal of 1."""
    printed: bool
    """Whether it shows a collage in place of its vertex colours."""


class AssetPools:
    """`texture(path)`, `photograph(path)` and `hdri(path, level)` read a file, or give one read lately."""

    def __init__(self, seed: int, models: Sequence[LoadedModel]) -> None:
        self._seed = seed
        self._models = models
        self._collage = lru_cache(2 * _COLLAGES)(self._paint_collage)
        self._clutter = cache(self._make_clutter)
        self.texture = lru_cache(_TEXTURES_KEPT)(_read_texture)
        self.photograph = lru_cache(_TEXTURES_KEPT)(_read_photograph)
        self.hdri = lru_cache(_HDRIS_KEPT)(load_hdri)

    def sample_collage(
        self, scene: int, rng: np.random.Generator, grounds: Sequence[str] = ()
    ) -> tuple[Texture, str | None]:
        """A collage, and the one of the image files `grounds` that it is painted on, if there are any."""
        count = min(_COLLAGES, _FIRST_COLLAGES + scene)
        if not grounds:
            return self._collage(int(rng.integers(count)), None), None
        ground = int(rng.integers(len(grounds)))
        variant = int(rng.integers(max(1, count // len(grounds))))
        return self._collage(variant * len(grounds) + ground, grounds[ground]), grounds[ground]

    def _paint_collage(self, index: int, ground: str | None) -> Texture:
        rng = stream(self._seed, index, "pooled collage")
        pixels = paint_collage(rng, bundled_photographs(), read_rgb(Path(ground)) if ground else None)
        return Texture(f"collage/{self._seed}/{index}/{ground or ''}", pixels)

    def sample_clutter(
        self, kinds: Sequence[str] | None, count: int, rng: np.random.Generator
    ) -> list[PooledClutter]:
        """Objects of these kinds, or of any."""
        kinds = kinds or list(KIND_SHARES)
        shares = np.array([KIND_SHARES[kind] for kind in kinds])
        chosen = rng.choice(len(kinds), count, p=shares / shares.sum())
        pool_sizes = np.maximum(_LEAST_OF_A_KIND, (_CLUTTER_MESHES * shares).astype(int))
        indices = rng.integers(pool_sizes[chosen])
        return [self._clutter(kinds[kind], int(index)) for kind, index in zip(chosen, indices, strict=True)]

    def _make_clutter(self, kind: str, index: int) -> PooledClutter:
        rng = stream(self._seed, index, f"pooled {kind}")
        colors = [pick(rng, self._models).color] if self._models else []
        made = make_clutter_object(rng, 1.0, colors, [kind])
        return PooledClutter(f"{kind}/{self._seed}/{index}", kind, BvhMesh(made.mesh), made.printed)


def _read_texture(path: str) -> Texture:
    return Texture(f"texture/{path}", read_rgb(Path(path)))


def _read_photograph(path: str) -> Texture:
    photograph = Image.fromarray(read_rgb(Path(path)))
    photograph.thumbnail((SIDE_PX, SIDE_PX))
    return Texture(f"photograph/{path}", np.asarray(photograph))
