"""Shader nodes for a mesh's own material and for what a Scene changes of it.

All that varies is read from properties of the object. So instances differ yet share a mesh, and a new look
compiles no shader.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import bpy

from ....core import material as own
from ...blender.mesh_conversion import principled
from ...scene.scene import NO_COLOR_ERROR, Material, SceneObject

_SOCKETS = {
    "roughness": "Roughness",
    "metallic": "Metallic",
    "specular": "Specular IOR Level",
    "alpha": "Alpha",
    "transmission": "Transmission Weight",
}

ImageOf = Callable[[Any, bool], Any]
"""Blender's image for a Texture or for a mesh's pixels, and whether it holds sRGB colours."""


class ShaderKind(NamedTuple):
    """All of a Material that decides which nodes there are."""

    has_base_color: bool
    texture_keys: tuple[str | None, ...]
    has_color_error: bool
    replaced: tuple[str, ...]
    """Keys of `_SOCKETS`."""
    emits: bool
    is_clutter: bool

    @classmethod
    def of(cls, obj: SceneObject, material: Material) -> "ShaderKind":
        projection = material.projection
        textures = (projection.color, projection.roughness, projection.normal) if projection else ()
        is_clutter = obj.role == "clutter"
        return cls(
            has_base_color=material.base_color is not None,
            texture_keys=tuple(texture.key if texture else None for texture in textures),
            has_color_error=material.color_error != NO_COLOR_ERROR,
            replaced=tuple(name for name in _SOCKETS if getattr(material, name) is not None),
            emits=is_clutter or material.emission > 0,
            is_clutter=is_clutter,
        )


def set_properties(obj: Any, material: Material) -> None:
    """Gives Blender's object the values that its shader reads."""
    values: dict[str, Any] = {name: getattr(material, name) for name in (*_SOCKETS, "base_color", "emission")}
    hue, saturation, value = material.color_error
    values |= {"tint": material.tint, "lift": material.lift, "color_error": (0.5 + hue, saturation, value)}
    if material.projection:
        values |= {"texture_scale": material.projection.scale, "texture_offset": material.projection.offset}
    for name, value in values.items():
        if value is not None:
            obj[name] = [float(part) for part in value] if isinstance(value, tuple) else float(value)
    obj.update_tag(refresh={"OBJECT"})  # or Cycles keeps the last view's properties


def add_node(tree: Any, kind: str, inputs: dict[Any, Any] | None = None, **settings: Any) -> Any:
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
    elif isinstance(value, tuple) and socket.type == "RGBA":
        socket.default_value = (*value, 1.0)
    else:
        socket.default_value = value


def make_shader(
    base: own.Material, has_vertex_colors: bool, material: Material, kind: ShaderKind, image_of: ImageOf
) -> Any:
    """Blender's material for `base` under `material`, and under any other of the same kind."""
    made = bpy.data.materials.new("material")
    made.use_nodes = True
    nodes = _Nodes(made.node_tree, image_of)
    shader = principled(made)
    shader.distribution = "GGX"  # multiple scattering costs time, and shows on rough metal only

    inputs = nodes.own_inputs(base, has_vertex_colors)
    for name in kind.replaced:
        inputs[_SOCKETS[name]] = nodes.attribute(name, "Fac")
    if material.projection:
        inputs |= nodes.projected_inputs(material.projection)
    elif kind.has_base_color:
        inputs["Base Color"] = nodes.attribute("base_color")
    inputs["Base Color"] = nodes.varied(inputs["Base Color"], kind.has_color_error)
    # Nothing is anisotropic, yet Cycles would work out a tangent at every hit.
    inputs["Tangent"] = add_node(made.node_tree, "NewGeometry").outputs["Normal"]
    if kind.emits:
        inputs["Emission Color"] = inputs["Base Color"]
        inputs["Emission Strength"] = nodes.attribute("emission", "Fac")
    for name, value in inputs.items():
        connect(made.node_tree, value, shader.inputs[name])

    if kind.is_clutter:
        made.cycles.emission_sampling = "NONE"  # or each of its triangles would count as a lamp
    if "transmission" in kind.replaced or base.transmission:
        nodes.let_light_through(shader, inputs)
    return made


class _Nodes:
    def __init__(self, tree: Any, image_of: ImageOf) -> None:
        self._tree = tree
        self._image_of = image_of

    def _add(self, kind: str, inputs: dict[Any, Any] | None = None, **settings: Any) -> Any:
        """The new node's first output."""
        return add_node(self._tree, kind, inputs, **settings).outputs[0]

    def attribute(self, name: str, output: str = "Vector") -> Any:
        return add_node(self._tree, "Attribute", attribute_type="OBJECT", attribute_name=name).outputs[output]

    def _times(self, factor: Any, pixels: own.Pixels | None) -> Any:
        """A colour or a number, times the texture that the mesh's UV map gives."""
        if pixels is None:
            return factor
        is_color = pixels.ndim == 3
        texture = self._add("TexImage", image=self._image_of(pixels, is_color))
        return self._add("VectorMath" if is_color else "Math", {0: factor, 1: texture}, operation="MULTIPLY")

    def own_inputs(self, base: own.Material, has_vertex_colors: bool) -> dict[str, Any]:
        color = self._times(tuple(base.base_color), base.base_color_texture)
        if has_vertex_colors:
            painted = self._add("VertexColor", layer_name="Color")
            color = self._add("VectorMath", {0: color, 1: painted}, operation="MULTIPLY")
        inputs = {
            "Base Color": color,
            "Roughness": self._times(base.roughness, base.roughness_texture),
            "Metallic": self._times(base.metallic, base.metallic_texture),
            "Alpha": self._times(base.alpha, base.alpha_texture),
            "Specular IOR Level": base.specular,
            "Transmission Weight": base.transmission,
            "IOR": base.ior,
        }
        if any(base.emission):
            inputs["Emission Color"] = self._times(tuple(base.emission), base.emission_texture)
            inputs["Emission Strength"] = 1.0
        if base.normal_texture is not None:
            texture = self._add("TexImage", image=self._image_of(base.normal_texture, False))
            inputs["Normal"] = self._add("NormalMap", {"Color": texture})
        return inputs

    def projected_inputs(self, projection: Any) -> dict[str, Any]:
        # A box projection picks its side by the normal in the object's own axes, so the position must be in
        # those too, or it smears on a turned object.
        local = add_node(self._tree, "TexCoord").outputs["Object"]
        operands = {0: local, 1: self.attribute("texture_scale"), 2: self.attribute("texture_offset")}
        position = self._add("VectorMath", operands, operation="MULTIPLY_ADD")

        def projected(texture: Any, is_color: bool) -> Any:
            image = self._image_of(texture, is_color)
            return self._add("TexImage", {"Vector": position}, image=image, projection="BOX")

        inputs = {"Base Color": projected(projection.color, True)}
        if projection.roughness:
            inputs["Roughness"] = projected(projection.roughness, False)
        if projection.normal:
            inputs["Normal"] = self._add(
                "NormalMap", {"Color": projected(projection.normal, False)}, uv_map="box"
            )
        return inputs

    def varied(self, color: Any, has_color_error: bool) -> Any:
        if has_color_error:
            hsv = add_node(self._tree, "SeparateXYZ", {"Vector": self.attribute("color_error")}).outputs
            color = self._add(
                "HueSaturation", {"Hue": hsv[0], "Saturation": hsv[1], "Value": hsv[2], "Color": color}
            )
        operands = {0: color, 1: self.attribute("tint"), 2: self.attribute("lift")}
        return self._add("VectorMath", operands, operation="MULTIPLY_ADD")

    def let_light_through(self, shader: Any, inputs: dict[str, Any]) -> None:
        """Cycles finds no path from a lamp through glass, so what is behind it would lie in full shadow."""
        output = shader.outputs[0].links[0].to_socket
        path = add_node(self._tree, "LightPath").outputs
        seeks_light = self._add(
            "Math", {0: path["Is Shadow Ray"], 1: path["Is Diffuse Ray"]}, operation="MAXIMUM"
        )
        share = self._add("Math", {0: seeks_light, 1: inputs["Transmission Weight"]}, operation="MULTIPLY")
        clear = self._add("BsdfTransparent", {"Color": inputs["Base Color"]})
        connect(self._tree, self._add("MixShader", {0: share, 1: shader.outputs[0], 2: clear}), output)
