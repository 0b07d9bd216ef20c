"""Procedural things as Blender objects. They share one material, which reads each object's properties."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...blender.meshes import add_object, to_blender
from ...scene.procedural_textures import paint_collage
from ...scene.rng import log_uniform
from ...scene.scatter import PlacedClutter
from .hdris import blender_photographs
from .materials import add_node, connect, image_from, new_material, shaded

_METAL_SHARE = 0.08
_GLOW = (0.5, 1.5)  # about as bright as a screen in a lit room
_SHADE_EV = (-1.4, 0.1)
_TINT_EV = 0.4
_COLLAGES_PER_THING = (0.1, 0.6)  # how much of the collage's width is wrapped over one thing


@dataclass(frozen=True)
class BlenderClutter:
    obj: Any
    placed: PlacedClutter


def add_clutter(
    placed: Sequence[PlacedClutter], rng: np.random.Generator, collection: Any
) -> list[BlenderClutter]:
    """They have no look until `vary_clutter` draws one."""
    if not placed:
        return []
    material = _shared_material(rng)
    shown = []
    for item in placed:
        data = to_blender(item.solid.name, item.thing.mesh)
        data.materials.append(material)
        obj = add_object(item.solid.name, data, item.solid.world_from_local, collection)
        shown.append(BlenderClutter(obj, item))
    return shown


def vary_clutter(shown: BlenderClutter, rng: np.random.Generator) -> None:
    obj = shown.obj
    thing = shown.placed.thing
    obj["printed"] = float(thing.printed)
    obj["print_scale"] = float(log_uniform(rng, *_COLLAGES_PER_THING) / thing.mesh.diagonal)
    obj["print_offset"] = rng.uniform(0, 1, 3).tolist()
    shade_ev = rng.uniform(*_SHADE_EV) + rng.uniform(-_TINT_EV, _TINT_EV, 3)
    obj["shade"] = np.minimum(2**shade_ev, 1).tolist()
    obj["roughness"] = log_uniform(rng, 0.12, 0.8)
    obj["metallic"] = float(rng.uniform() < _METAL_SHARE)
    obj["glow"] = rng.uniform(*_GLOW) * (rng.uniform() < shown.placed.entry.glowing)


def _shared_material(rng: np.random.Generator) -> Any:
    material, shader = new_material("clutter")
    material.cycles.emission_sampling = "NONE"  # or every triangle of every thing would count as a lamp
    tree = material.node_tree

    def own(name: str, output: str = "Fac") -> Any:
        return add_node(tree, "Attribute", attribute_type="OBJECT", attribute_name=name).outputs[output]

    placement = {
        "Vector": add_node(tree, "TexCoord").outputs["Object"],
        "Location": own("print_offset", "Vector"),
        "Scale": own("print_scale"),
    }
    position = add_node(tree, "Mapping", placement).outputs[0]
    image = image_from("prints", paint_collage(rng, blender_photographs()))
    sources = {
        "Fac": own("printed"),
        "Color1": add_node(tree, "VertexColor", layer_name="Color").outputs["Color"],
        "Color2": add_node(tree, "TexImage", {"Vector": position}, image=image, projection="BOX").outputs[0],
    }
    color = shaded(tree, add_node(tree, "MixRGB", sources).outputs[0], own("shade", "Color"))
    connect(tree, color, shader.inputs["Base Color"])
    connect(tree, color, shader.inputs["Emission Color"])
    connect(tree, own("glow"), shader.inputs["Emission Strength"])
    connect(tree, own("roughness"), shader.inputs["Roughness"])
    connect(tree, own("metallic"), shader.inputs["Metallic"])
    return material
