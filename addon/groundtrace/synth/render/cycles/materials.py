"""Shader nodes: the models' own look with its random changes, and the surfaces of props."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray

from ....core.color import to_linear
from ....core.mesh import Mesh
from ....io.images import read_rgb
from ...blender.meshes import principled
from ...recipe.assets import TextureSet
from ...recipe.schema import Colors, Material, Surface, bounds
from ...scene.procedural_textures import paint_collage
from ...scene.rng import pick, sample, sample_color
from .hdris import blender_photographs

_SOCKETS = {
    "colors": "Base Color",
    "roughness": "Roughness",
    "metallic": "Metallic",
    "specular": "Specular IOR Level",
    "alpha": "Alpha",
    "transmission": "Transmission Weight",
}
_COLOR_ERRORS = np.array([0.05, 0.5, 2.0])
"""At a `color_error` of 1: turns of hue, the share of saturation, and stops of value."""
_COLLAGE_SHADE_EV = (-1.5, 0.0)  # so that the models are not always darker than what they lie on
_NOISE_NAME, _NOISE_PX = "groundtrace noise", 512
_NATURAL_COLORS: dict[str, Colors] = {
    "plain": [(0.6, 0.6, 0.6)],
    "wood": [(0.72, 0.54, 0.35), (0.55, 0.37, 0.22), (0.8, 0.67, 0.48), (0.42, 0.28, 0.19)],
    "concrete": [(0.62, 0.61, 0.58), (0.47, 0.48, 0.5), (0.7, 0.67, 0.6)],
    "soil": [(0.55, 0.46, 0.34), (0.48, 0.42, 0.33)],
    "tiles": [(0.75, 0.73, 0.68), (0.5, 0.55, 0.58), (0.62, 0.45, 0.36)],
}


def add_node(tree: Any, kind: str, inputs: dict[str, Any] | None = None, **settings: Any) -> Any:
    """Adds a shader node. An input is a value, or another node's output."""
    node = tree.nodes.new(f"ShaderNode{kind}")
    for name, value in settings.items():
        setattr(node, name, value)
    for name, value in (inputs or {}).items():
        connect(tree, value, node.inputs[name])
    return node


def connect(tree: Any, value: Any, socket: Any) -> None:
    if isinstance(value, bpy.types.NodeSocket):
        tree.links.new(value, socket)
    else:
        socket.default_value = value


def shaded(tree: Any, color: Any, shade: Any) -> Any:
    """The product of two colours."""
    operands = {"Fac": 1.0, "Color1": color, "Color2": shade}
    return add_node(tree, "MixRGB", operands, blend_type="MULTIPLY").outputs[0]


def rgba(srgb: Sequence[float]) -> tuple[float, ...]:
    return (*to_linear(srgb).tolist(), 1.0)


def new_material(name: str) -> tuple[Any, Any]:
    material = bpy.data.materials.new(name)
    material.use_nodes = True
    principled(material).distribution = "GGX"  # multiple scattering costs time, and shows on rough metal only
    return material, principled(material)


def plain_material(name: str, mesh: Mesh | None = None) -> Any:
    """Shows a mesh's texture or vertex colours, or else a light grey."""
    material, shader = new_material(name)
    color: Any = rgba((0.7, 0.7, 0.7))
    if mesh is not None and mesh.texture is not None:
        image = _packed_image(name, mesh.texture)
        color = add_node(material.node_tree, "TexImage", image=image).outputs["Color"]
    elif mesh is not None and mesh.colors is not None:
        color = add_node(material.node_tree, "VertexColor", layer_name="Color").outputs["Color"]
    connect(material.node_tree, color, shader.inputs["Base Color"])
    return material


def dress_model(data: Any, varied: Material) -> None:
    """Makes each varied input read a property of the object, so that instances differ yet share a mesh."""
    if not data.materials:
        data.materials.append(None)
    for slot, original in enumerate(data.materials):
        material = data.materials[slot] = (
            original.copy() if principled(original) else plain_material(data.name)
        )
        tree, inputs = material.node_tree, principled(material).inputs
        if data.color_attributes and not principled(original):
            painted = add_node(tree, "VertexColor", layer_name=data.color_attributes[0].name)
            connect(tree, painted.outputs["Color"], inputs["Base Color"])
        for key, socket in _SOCKETS.items():
            if getattr(varied, key) is not None:
                node = add_node(tree, "Attribute", attribute_type="OBJECT", attribute_name=key)
                connect(tree, node.outputs["Color" if key == "colors" else "Fac"], inputs[socket])
        if varied.color_error:
            _vary_color(tree, inputs["Base Color"])


def _vary_color(tree: Any, socket: Any) -> None:
    """Passes what feeds the socket through the object's own change of hue, saturation and value."""
    change = add_node(tree, "Attribute", attribute_type="OBJECT", attribute_name="color_error")
    hue, saturation, value = add_node(tree, "SeparateXYZ", {"Vector": change.outputs["Vector"]}).outputs
    inputs = {"Hue": hue, "Saturation": saturation, "Value": value, "Color": _source_of(socket)}
    connect(tree, add_node(tree, "HueSaturation", inputs).outputs[0], socket)


def _source_of(socket: Any) -> Any:
    return socket.links[0].from_socket if socket.is_linked else socket.default_value


def vary_instance(obj: Any, varied: Material, rng: np.random.Generator) -> None:
    for key in _SOCKETS:
        if (choices := getattr(varied, key)) is not None:
            obj[key] = rgba(sample_color(rng, choices)) if key == "colors" else sample(rng, choices)
    if varied.color_error:
        hue, saturation, value = varied.color_error * rng.uniform(-1, 1, 3) * _COLOR_ERRORS
        obj["color_error"] = [0.5 + hue, 1 + saturation, 2**value]


def surface_material(
    surface: Surface, center: Sequence[float], textures: Sequence[TextureSet], rng: np.random.Generator
) -> tuple[Any, dict[str, Any]]:
    """The material of a prop that stands at `center`, and what was drawn for it."""
    pattern = surface.pattern if isinstance(surface.pattern, str) else pick(rng, surface.pattern)
    material, shader = new_material(pattern)
    tree = material.node_tree
    roughness = shader.inputs["Roughness"].default_value = sample(rng, surface.roughness)
    # A box projection picks its side by the normal in the prop's own axes, so the position must be in those
    # too, or it smears on a turned prop. Tiles are flat, and take the map that runs along each face.
    placement = {
        "Vector": add_node(tree, "TexCoord").outputs["UV" if pattern == "tiles" else "Object"],
        "Location": (rng.uniform(0, 50, 3) + np.array(center) / surface.feature_size_m).tolist(),
        "Scale": [1 / surface.feature_size_m] * 3,
    }
    position = add_node(tree, "Mapping", placement).outputs[0]
    base_color = shader.inputs["Base Color"]
    drawn: dict[str, Any] = {"pattern": pattern}
    if pattern == "textures":
        chosen = pick(rng, textures)
        _apply_texture_set(tree, shader, position, chosen)
        drawn["texture"] = Path(chosen.color).name
    elif pattern == "collage":
        ground = None
        if textures:
            path = Path(pick(rng, textures).color)
            ground = read_rgb(path)
            drawn["texture"] = path.name
        image = image_from(pattern, paint_collage(rng, blender_photographs(), ground))
        collage = add_node(tree, "TexImage", {"Vector": position}, image=image, projection="BOX")
        shade = 2 ** rng.uniform(*_COLLAGE_SHADE_EV)
        connect(tree, shaded(tree, collage.outputs["Color"], (shade, shade, shade, 1.0)), base_color)
        drawn["roughness"] = roughness
    else:
        color = sample_color(rng, surface.colors or _NATURAL_COLORS[pattern])
        connect(tree, _procedural(tree, pattern, position, color), base_color)
        drawn |= {"color": list(color), "roughness": roughness}
    if bounds(surface.emission)[1]:
        drawn["emission"] = shader.inputs["Emission Strength"].default_value = sample(rng, surface.emission)
        connect(tree, _source_of(base_color), shader.inputs["Emission Color"])
    return material, drawn


def _apply_texture_set(tree: Any, shader: Any, position: Any, textures: TextureSet) -> None:
    def projected(path: str, is_color: bool = False) -> Any:
        image = bpy.data.images.load(path, check_existing=True)
        image.colorspace_settings.is_data = not is_color
        return add_node(tree, "TexImage", {"Vector": position}, image=image, projection="BOX").outputs[
            "Color"
        ]

    connect(tree, projected(textures.color, is_color=True), shader.inputs["Base Color"])
    if textures.roughness:
        connect(tree, projected(textures.roughness), shader.inputs["Roughness"])
    if textures.normal:
        normal = add_node(tree, "NormalMap", {"Color": projected(textures.normal)})
        connect(tree, normal.outputs[0], shader.inputs["Normal"])


def _noise_image() -> Any:
    """Noise that tiles. Cycles looks it up much faster than it computes a noise node for each ray."""
    if image := bpy.data.images.get(_NOISE_NAME):
        return image
    cycles = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_NOISE_PX, 1 / _NOISE_PX)] * 2))
    noise = np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(0).normal(size=cycles.shape)) / (cycles + 6) ** 1.3
    ).real
    grey = np.clip(0.5 + (noise - noise.mean()) / (4 * noise.std()), 0, 1)
    image = _packed_image(_NOISE_NAME, np.dstack([np.rint(255 * grey).astype(np.uint8)] * 3), is_data=True)
    image.use_fake_user = True
    return image


def image_from(name: str, rgb: NDArray[np.uint8], *, is_data: bool = False) -> Any:
    """A Blender image of (H, W, 3) values. They live in memory only, which does for one scene."""
    image = bpy.data.images.new(name, rgb.shape[1], rgb.shape[0], is_data=is_data)
    opaque = np.ones((*rgb.shape[:2], 4), dtype=np.float32)
    opaque[..., :3] = rgb[::-1] / np.float32(255)
    image.pixels.foreach_set(opaque.ravel())
    return image


def _packed_image(name: str, rgb: NDArray[np.uint8], *, is_data: bool = False) -> Any:
    image = image_from(name, rgb, is_data=is_data)
    image.pack()
    return image


def _procedural(tree: Any, pattern: str, position: Any, color: Sequence[float]) -> Any:
    hue, saturation, value = colorsys.rgb_to_hsv(*color)

    def shade(brightness: float, hue_shift: float = 0.0) -> tuple[float, ...]:
        return rgba(colorsys.hsv_to_rgb((hue + hue_shift) % 1, saturation, min(1.0, value * brightness)))

    def mottled(scale: tuple[float, float, float], dark: Any, light: Any) -> Any:
        stretched = add_node(tree, "Mapping", {"Vector": position, "Scale": scale}).outputs[0]
        noise = add_node(tree, "TexImage", {"Vector": stretched}, image=_noise_image(), projection="BOX")
        return add_node(
            tree, "MixRGB", {"Fac": noise.outputs["Color"], "Color1": dark, "Color2": light}
        ).outputs[0]

    if pattern == "wood":
        return mottled((0.06, 0.7, 0.7), shade(0.68, -0.01), shade(1.1))
    if pattern == "concrete":
        return mottled((0.25, 0.25, 0.25), shade(0.75), shade(1.12))
    if pattern == "soil":
        return mottled((0.08, 0.08, 0.08), shade(0.55, 0.1), shade(1.12))
    if pattern == "tiles":
        sizes = {"Scale": 1.0, "Brick Width": 1.0, "Row Height": 1.0, "Mortar Size": 0.015}
        colors = {"Color1": shade(0.9), "Color2": shade(1.05), "Mortar": shade(0.5)}
        return add_node(tree, "TexBrick", {"Vector": position, **sizes, **colors}, offset=0).outputs["Color"]
    return shade(1.0)
