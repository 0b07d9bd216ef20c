"""Changing someone's scene for a moment, and leaving it as it was."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import bpy

from .mesh_conversion import Setting, temporarily


@contextmanager
def pinned(settings: Iterable[Setting]) -> Iterator[None]:
    """Holds these settings in every frame, whatever keyframes and drivers say, and then restores them."""
    settings = list(settings)
    silenced = [(curve, "mute", True) for owner, name, _ in settings for curve in curves_of(owner, name)]
    with temporarily([*silenced, *settings]):
        yield


def curves_of(owner: Any, name: str) -> list[Any]:
    """The keyframe curves and drivers that animate one property."""
    animation = getattr(owner.id_data, "animation_data", None)
    if animation is None:
        return []
    try:
        path = owner.path_from_id(name)
    except ValueError:  # what has no path cannot be animated
        return []
    actions = [animation.action, *(strip.action for track in animation.nla_tracks for strip in track.strips)]
    curves = [curve for action in actions if action for curve in _curves_in(action)]
    return [curve for curve in (*curves, *animation.drivers) if curve.data_path == path]


def _curves_in(action: Any) -> list[Any]:
    if bpy.app.version < (4, 4):
        return list(action.fcurves)
    strips = [strip for layer in action.layers for strip in layer.strips]
    return [curve for strip in strips for bag in strip.channelbags for curve in bag.fcurves]


@contextmanager
def revealed(objects: Iterable[Any]) -> Iterator[None]:
    """Has a render evaluate these objects, however they are hidden."""
    objects = list(objects)
    children = bpy.context.scene.collection.children
    collection = bpy.data.collections.new("groundtrace")
    try:
        children.link(collection)
        for obj in objects:
            collection.objects.link(obj)
        with pinned((obj, "hide_render", False) for obj in objects):
            yield
    finally:
        bpy.data.collections.remove(collection)


@contextmanager
def compositor_links_kept(scene: Any) -> Iterator[None]:
    """Links the render's passes to the compositor again afterwards.

    Another render engine offers other passes, and Blender leaves the links of those that went away invalid.
    """
    tree = _compositor_of(scene)
    links = [
        (link.from_node, link.from_socket.name, link.to_socket, link.is_muted)
        for link in (tree.links if tree else ())
        if link.from_node.type == "R_LAYERS" and link.from_socket.enabled
    ]
    try:
        yield
    finally:
        for node, name, to_socket, is_muted in links:
            link = tree.links.new(node.outputs[name], to_socket)
            link.is_muted = is_muted


def _compositor_of(scene: Any) -> Any:
    return scene.compositing_node_group if bpy.app.version >= (5, 0) else scene.node_tree


def pictured_layer() -> Any:
    """The view layer that the picture shows: the compositor's, if it takes just one, or else the active."""
    scene = bpy.context.scene
    tree = _compositor_of(scene) if scene.render.use_compositing else None
    sources = [link.from_node for link in tree.links] if tree else []
    names = {node.layer for node in sources if node.type == "R_LAYERS" and node.scene == scene}
    return scene.view_layers[names.pop()] if len(names) == 1 else bpy.context.view_layer


def layer_collections(layer: Any) -> Iterator[Any]:
    """A view layer's entry for a collection, and those of all collections inside it."""
    yield layer
    for child in layer.children:
        yield from layer_collections(child)
