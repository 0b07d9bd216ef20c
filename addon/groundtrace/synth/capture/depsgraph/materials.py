"""What materials do to the surface that a camera ray meets."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Flag, auto
from typing import Any

import bpy


class Effect(Flag):
    """A reason why a render's depth may not be that of the meshes."""

    NONE = 0
    BLUR = auto()
    """Depth of field or motion blur: each pixel's depth is that of one random ray."""
    VOLUME = auto()
    """A ray that scatters leaves its pixel without depth."""
    SEE_THROUGH = auto()
    """Transparency: rays pass some of the surface."""
    HOLDOUT = auto()
    """It hides what lies behind it, and has no depth itself."""
    DISPLACEMENT = auto()
    """Cycles moves the surface, after the dependency graph is done with it."""
    STRANDS = auto()
    """Hair or points, which are rendered without triangles."""
    RESCATTERED = auto()
    """Particles on faces or in a volume, which Blender may place anew in each render."""


def effects_of(material: Any) -> Effect:
    """What a material, or a world, may do. It errs on the side of suspicion."""
    output = _output_of(material)
    if output is None:
        return Effect.NONE
    effects = Effect.NONE
    if _is_fed(output, "Volume"):
        effects |= Effect.VOLUME
    if _is_fed(output, "Displacement") and material.displacement_method != "BUMP":
        effects |= Effect.DISPLACEMENT
    for node in _nodes_in(material.node_tree):
        if node.type == "HOLDOUT":
            effects |= Effect.HOLDOUT
        elif node.type in ("BSDF_TRANSPARENT", "BSDF_RAY_PORTAL"):
            effects |= Effect.SEE_THROUGH
        elif node.type == "BSDF_PRINCIPLED":
            alpha = node.inputs["Alpha"]
            if alpha.is_linked or alpha.default_value < 1:
                effects |= Effect.SEE_THROUGH
    return effects


def is_only_volume(material: Any) -> bool:
    """Whether faces with this material merely bound a volume, as those of a box of fog do."""
    output = _output_of(material)
    return output is not None and _is_fed(output, "Volume") and not _is_fed(output, "Surface")


@contextmanager
def without_volumes() -> Iterator[None]:
    """Takes the volume out of every material and of the world, and then puts it back."""
    with ExitStack() as undo:
        for material in (*bpy.data.materials, bpy.context.scene.world):
            output = _output_of(material)
            if output is None or not _is_fed(output, "Volume"):
                continue
            tree = material.node_tree
            if is_only_volume(material) and isinstance(material, bpy.types.Material):
                # A material that is left with no shader at all would be opaque.
                clear = tree.nodes.new("ShaderNodeBsdfTransparent")
                undo.callback(tree.nodes.remove, clear)
                tree.links.new(clear.outputs[0], output.inputs["Surface"])
            link = output.inputs["Volume"].links[0]
            undo.callback(tree.links.new, link.from_socket, link.to_socket)
            tree.links.remove(link)
        yield


def _output_of(material: Any) -> Any:
    if material is None or material.node_tree is None:
        return None
    if bpy.app.version < (5, 0) and not material.use_nodes:
        return None
    return material.node_tree.get_output_node("CYCLES")


def _is_fed(output: Any, name: str) -> bool:
    socket = output.inputs.get(name)
    return socket is not None and socket.is_linked and not socket.links[0].is_muted


def _nodes_in(tree: Any) -> Iterator[Any]:
    for node in tree.nodes:
        yield node
        if node.type == "GROUP" and node.node_tree:
            yield from _nodes_in(node.node_tree)
