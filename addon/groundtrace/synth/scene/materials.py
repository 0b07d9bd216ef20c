"""Sampling the materials of instances, clutter and props (domain randomization)."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.mesh import Mesh
from ...core.poses import Floats
from ..recipe import schema
from ..recipe.assets import TextureSet
from .asset_pools import AssetPools
from .lighting import Record
from .procedural_textures import TILES_A_SIDE, noise_texture, tiles_texture, wear_texture
from .rng import linear_color, log_uniform, pick, sample, sample_color
from .scatter import PlacedClutter
from .scene import NO_COLOR_ERROR, WHITE, BoxProjection, Color, Material, Texture, Vector

_COLOR_ERRORS = np.array([0.05, 0.5, 2.0])
"""At a `color_error` of 1: turns of hue, the share of saturation, and stops of value."""
_WORN_WIDTH = (0.5, 1.5)  # how much of the wear texture's width is wrapped over one instance
_PHOTOGRAPH_WIDTH = (1.0, 4.0)  # in a surface's `feature_size_m`

_METAL_SHARE = 0.08
_GLOW = (0.5, 1.5)  # about as bright as a screen in a lit room
_SHADE_EV = (-1.4, 0.1)
_TINT_EV = 0.4
_PRINTED_WIDTH = (0.1, 0.6)  # how much of the collage's width is wrapped over one clutter object

_COLLAGE_SHADE_EV = (-1.5, 0.0)  # so that the models are not always darker than what they lie on
_NATURAL_COLORS: dict[str, schema.Colors] = {
    "plain": [(0.6, 0.6, 0.6)],
    "wood": [(0.72, 0.54, 0.35), (0.55, 0.37, 0.22), (0.8, 0.67, 0.48), (0.42, 0.28, 0.19)],
    "concrete": [(0.62, 0.61, 0.58), (0.47, 0.48, 0.5), (0.7, 0.67, 0.6)],
    "soil": [(0.55, 0.46, 0.34), (0.48, 0.42, 0.33)],
    "tiles": [(0.75, 0.73, 0.68), (0.5, 0.55, 0.58), (0.62, 0.45, 0.36)],
}
# How the noise is stretched, the brightness and hue shift of its dark end, and the brightness of its light.
_MOTTLED = {
    "wood": ((0.06, 0.7, 0.7), 0.68, -0.01, 1.1),
    "concrete": ((0.25, 0.25, 0.25), 0.75, 0.0, 1.12),
    "soil": ((0.08, 0.08, 0.08), 0.55, 0.1, 1.12),
}


def sample_instance_material(
    choices: Sequence[schema.Material], mesh: Mesh, rng: np.random.Generator
) -> Material:
    ranges = pick(rng, choices)

    def sampled(value: float | tuple[float, ...] | None) -> float | None:
        return None if value is None else sample(rng, value)

    base_color = None if ranges.colors is None else linear_color(sample_color(rng, ranges.colors))
    roughness = sampled(ranges.roughness)
    metallic = sampled(ranges.metallic)
    specular = sampled(ranges.specular)
    alpha = sampled(ranges.alpha)
    transmission = sampled(ranges.transmission)
    color_error = NO_COLOR_ERROR
    if ranges.color_error:
        hue, saturation, value = (ranges.color_error * rng.uniform(-1, 1, 3) * _COLOR_ERRORS).tolist()
        color_error = hue, 1 + saturation, 2**value
    if transmission:  # glass is clear, unless the recipe or the model says otherwise
        if roughness is None and not mesh.materials:
            roughness = 0.0
        if base_color is None and not mesh.has_color:
            base_color = WHITE
            color_error = NO_COLOR_ERROR
    material = Material(
        base_color=base_color,
        color_error=color_error,
        roughness=roughness,
        metallic=metallic,
        specular=specular,
        alpha=alpha,
        transmission=transmission,
    )
    if base_color is None or (ranges.wear is None and not ranges.brushed):
        return material
    wear = sample(rng, 1.0 if ranges.wear is None else ranges.wear)
    scale = np.full(3, log_uniform(rng, *_WORN_WIDTH) / mesh.diagonal)
    return replace(
        material,
        base_color=None,
        projection=_projected(wear_texture(ranges.brushed), scale, rng.uniform(0, 1, 3)),
        tint=_vector(np.multiply(base_color, wear)),
        lift=_vector(np.multiply(base_color, 1 - wear)),
    )


def sample_clutter_materials(
    clutter: Sequence[PlacedClutter],
    prints: Texture,
    class_choices: Sequence[Sequence[schema.Material]],
    rng: np.random.Generator,
) -> list[Material]:
    """Those that are printed each show another part of `prints`. Some take one of the classes' materials."""
    count = len(clutter)
    scales = log_uniform(rng, *_PRINTED_WIDTH, count).tolist()
    offsets = rng.uniform(0, 1, (count, 3)).tolist()
    shades_ev = rng.uniform(*_SHADE_EV, (count, 1)) + rng.uniform(-_TINT_EV, _TINT_EV, (count, 3))
    tints = np.minimum(2**shades_ev, 1).tolist()
    roughnesses = log_uniform(rng, 0.12, 0.8, count).tolist()
    is_metal = (rng.uniform(size=count) < _METAL_SHARE).tolist()
    is_glowing = rng.uniform(size=count) < [placed.entry.glowing for placed in clutter]
    glows = (rng.uniform(*_GLOW, count) * is_glowing).tolist()

    materials = []
    for index, placed in enumerate(clutter):
        if class_choices and placed.entry.alike and rng.uniform() < placed.entry.alike:
            choices = pick(rng, class_choices)
            if choices[0].colors is not None:
                materials.append(sample_instance_material(choices, placed.pooled.shape.mesh, rng))
                continue
        projection = None
        if placed.pooled.printed:
            projection = BoxProjection(prints, (scales[index],) * 3, tuple(offsets[index]))
        materials.append(
            Material(
                projection=projection,
                tint=tuple(tints[index]),
                roughness=roughnesses[index],
                metallic=float(is_metal[index]),
                emission=glows[index],
            )
        )
    return materials


def sample_surface(
    prop: schema.Prop, textures: Sequence[TextureSet], pools: AssetPools, scene: int, rng: np.random.Generator
) -> tuple[Material, Record]:
    surface = prop.surface
    pattern = surface.pattern if isinstance(surface.pattern, str) else pick(rng, surface.pattern)
    roughness = sample(rng, surface.roughness)
    scale = np.full(3, 1 / surface.feature_size_m)
    offset = rng.uniform(0, 50, 3) + prop.center * scale
    record: Record = {"pattern": pattern}
    if pattern == "textures":
        chosen = pick(rng, textures)
        projection = replace(
            _projected(pools.texture(chosen.color), scale, offset),
            roughness=pools.texture(chosen.roughness) if chosen.roughness else None,
            normal=pools.texture(chosen.normal) if chosen.normal else None,
        )
        material = Material(projection=projection)
        record["texture"] = Path(chosen.color).name
    elif pattern == "collage":
        collage, ground = pools.sample_collage(scene, rng, [texture.color for texture in textures])
        shade = 2 ** rng.uniform(*_COLLAGE_SHADE_EV)
        material = Material(projection=_projected(collage, scale, offset), tint=(shade, shade, shade))
        if ground:
            record["texture"] = Path(ground).name
        record["roughness"] = roughness
    else:
        color = sample_color(rng, surface.colors or _NATURAL_COLORS[pattern])
        material = _patterned(pattern, color, scale, offset)
        record |= {"color": list(color), "roughness": roughness}
    emission = 0.0
    if schema.bounds(surface.emission)[1]:
        emission = record["emission"] = sample(rng, surface.emission)
    return replace(material, roughness=roughness, emission=emission), record


def sample_background(
    prop: schema.Prop, photographs: Sequence[str], pools: AssetPools, rng: np.random.Generator
) -> tuple[Material, Record]:
    """One of the user's photographs, in place of the prop's pattern."""
    path = pick(rng, photographs)
    texture = pools.photograph(path)
    height, width = texture.pixels.shape[:2]
    width_m = prop.surface.feature_size_m * log_uniform(rng, *_PHOTOGRAPH_WIDTH)
    scale = np.array([width / height, 1, width / height]) / width_m
    roughness = sample(rng, prop.surface.roughness)
    material = Material(
        projection=_projected(texture, scale, rng.uniform(0, 1, 3)),
        roughness=roughness,
        emission=sample(rng, prop.surface.emission),
    )
    return material, {"pattern": "background", "texture": Path(path).name, "roughness": roughness}


def _projected(texture: Texture, scale: Floats, offset: Floats) -> BoxProjection:
    return BoxProjection(texture, _vector(scale), _vector(offset % 1))


def _vector(values: Floats) -> Vector:
    x, y, z = values.tolist()
    return x, y, z


def _patterned(pattern: str, srgb: Color, scale: Floats, offset: Floats) -> Material:
    hue, saturation, value = colorsys.rgb_to_hsv(*srgb)

    def shade(brightness: float, hue_shift: float = 0.0) -> Color:
        return linear_color(
            colorsys.hsv_to_rgb((hue + hue_shift) % 1, saturation, min(1, value * brightness))
        )

    if pattern == "plain":
        return Material(base_color=shade(1))
    if pattern == "tiles":
        projection = _projected(tiles_texture(), scale / TILES_A_SIDE, offset / TILES_A_SIDE)
        return Material(projection=projection, tint=shade(1.05))
    stretch, darkest, hue_shift, lightest = _MOTTLED[pattern]
    dark = shade(darkest, hue_shift)
    projection = _projected(noise_texture(), scale * stretch, offset * stretch)
    return Material(projection=projection, tint=_vector(np.subtract(shade(lightest), dark)), lift=dark)
