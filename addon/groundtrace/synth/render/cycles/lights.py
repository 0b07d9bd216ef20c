"""Lamps and the world's light, drawn anew for each scene."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ....core.color import blackbody
from ....core.poses import OPENGL_FROM_OPENCV, look_at
from ....datasets.dump.records import point_to_dump
from ...blender.meshes import add_object
from ...recipe.schema import Environment, Light
from ...scene.rng import direction, pick, sample, sample_color
from .hdris import levels
from .materials import add_node, connect, rgba

_LIGHT_MAP_PX = 128
"""Enough for an HDRI without peaks. Cycles' own choice takes as long as a whole fast image."""


def add_lamp(light: Light, rng: np.random.Generator, collection: Any) -> dict[str, Any] | None:
    """Returns what was drawn, or None if the lamp is off this time."""
    if light.chance < 1 and rng.uniform() >= light.chance:
        return None
    strength, temperature_k, size_m = (
        sample(rng, value) for value in (light.strength, light.temperature_k, light.size_m)
    )
    distance_m, target = sample(rng, light.distance_m), np.array(light.target)
    position = target + distance_m * direction(
        sample(rng, light.azimuth_deg), sample(rng, light.elevation_deg)
    )

    lamp = bpy.data.lights.new(light.type, light.type.upper())
    lamp.energy = strength
    drawn = {"type": light.type, "strength": strength, "pos": point_to_dump(position)}
    if light.colors is None:
        drawn["temperature_k"] = temperature_k
        lamp.color = blackbody(temperature_k).tolist()
    else:
        drawn["color"] = list(sample_color(rng, light.colors))
        lamp.color = rgba(drawn["color"])[:3]
    if light.type == "sun":
        lamp.angle = size_m / distance_m
    elif light.type == "area":
        lamp.size = size_m
    else:
        lamp.shadow_soft_size = size_m / 2
    obj = add_object(light.type, lamp, look_at(position, target) @ OPENGL_FROM_OPENCV, collection)
    obj.visible_camera = False
    return drawn


def set_world(environment: Environment, hdris: Sequence[str], rng: np.random.Generator) -> dict[str, Any]:
    """Returns what was drawn."""
    world = bpy.context.scene.world = bpy.data.worlds.new("World")
    world.use_nodes = True
    tree, inputs = world.node_tree, world.node_tree.nodes["Background"].inputs
    strength = inputs["Strength"].default_value = sample(
        rng, 1.0 if environment.ambient is None else environment.ambient
    )
    if not hdris:
        inputs["Color"].default_value = rgba(environment.ambient_color)
        return {"ambient": strength}
    path, turn_deg = pick(rng, hdris), sample(rng, (0, 360))
    outwards = add_node(tree, "TexCoord").outputs["Generated"]
    turned = add_node(tree, "Mapping", {"Vector": outwards, "Rotation": (0, 0, np.radians(turn_deg))})
    image = bpy.data.images.load(path, check_existing=True)
    color = add_node(tree, "TexEnvironment", {"Vector": turned.outputs[0]}, image=image).outputs[0]
    if environment.level_hdris:
        peak, gains = levels(path)
        for operation, values in (("DARKEN", [peak] * 3), ("MULTIPLY", gains.tolist())):
            operands = {"Fac": 1.0, "Color1": color, "Color2": (*values, 1.0)}
            color = add_node(tree, "MixRGB", operands, blend_type=operation).outputs[0]
        world.cycles.sampling_method = "MANUAL"
        world.cycles.sample_map_resolution = _LIGHT_MAP_PX
    connect(tree, color, inputs["Color"])
    return {"ambient": strength, "hdri": Path(path).name, "hdri_turn_deg": turn_deg}
