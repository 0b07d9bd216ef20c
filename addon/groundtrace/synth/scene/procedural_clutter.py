"""Procedural clutter to stand around the models: cartons, vessels, gadgets, lumps, cables, frames and panels.

They are what a detector must learn to pass over, so they are as varied as the contents of a room, and most
have the models' own colours. Each is a mesh with vertex colours, and z points up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator

from ...core.mesh import Mesh
from ...core.poses import Floats, random_rotation, rotation_about
from .procedural_textures import everyday_color
from .rng import log_uniform, pick

_AROUND = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_ALONG = np.linspace(0, 1, 10)
_MODEL_COLOR_SHARE = 0.8
_MAIN_COLOR_SHARE = 0.6  # of an object's parts


@dataclass(frozen=True)
class ClutterObject:
    kind: str
    mesh: Mesh
    """Its box is centred on the origin."""
    printed: bool
    """Whether it shows a collage in place of its vertex colours."""


def make_clutter_object(
    rng: np.random.Generator,
    size_m: float,
    model_colors: Sequence[Floats],
    kinds: Sequence[str] | None = None,
) -> ClutterObject:
    """An object of one of `kinds`, or of any, whose box has a diagonal of `size_m`.

    `model_colors` are sRGB, from 0 to 1.
    """
    kinds = kinds or list(KIND_SHARES)
    shares = np.array([KIND_SHARES[kind] for kind in kinds])
    kind = str(rng.choice(kinds, p=shares / shares.sum()))
    make_parts, _, printed_share = _KINDS[kind]
    main_color = everyday_color(rng)
    if model_colors and rng.uniform() < _MODEL_COLOR_SHARE:
        main_color = _color_near(pick(rng, model_colors), rng)

    vertices: list[Floats] = []
    faces = []
    colors = []
    for part in make_parts(rng):
        color = main_color
        if vertices and rng.uniform() > _MAIN_COLOR_SHARE:
            color = everyday_color(rng)
        faces.append(part.faces + sum(map(len, vertices)))
        vertices.append(part.vertices)
        colors.append(color * (1 + rng.uniform(0, 0.15) * _waves(part.vertices, 6, rng)[:, None]))
    painted = np.rint(255 * np.concatenate(colors).clip(0, 1)).astype(np.uint8)
    mesh = Mesh(np.concatenate(vertices), np.concatenate(faces), painted)
    mesh = replace(mesh, vertices=(mesh.vertices - mesh.centre) * size_m / mesh.diagonal)
    return ClutterObject(kind, mesh, printed=rng.uniform() < printed_share)


def _color_near(color: Floats, rng: np.random.Generator) -> Floats:
    """Often more vivid, since scanning dulls a model's colours."""
    vivid = np.clip(color.mean() + rng.uniform(0.8, 1.8) * (color - color.mean()), 0, 1)
    return vivid * rng.uniform(0.8, 1.3) + rng.normal(0, 0.03, 3)


def _waves(points: Floats, frequency: float, rng: np.random.Generator) -> Floats:
    """A smooth random value for each point, of about unit spread."""
    return np.sin(points @ rng.normal(0, frequency, (3, 6)) + rng.uniform(0, 2 * np.pi, 6)).sum(axis=1) / 1.7


def _skin(rings: Floats) -> Mesh:
    """The surface over (rings, points, 3) closed rings."""
    index = np.arange(rings[..., 0].size).reshape(rings.shape[:2])
    beside = np.roll(index, -1, axis=1)
    corners = [index[:-1], beside[:-1], beside[1:], index[:-1], beside[1:], index[1:]]
    return Mesh(rings.reshape(-1, 3), np.stack(corners, axis=-1).reshape(-1, 3))


def _lathed(radii: Floats, heights: Floats, squareness: float = 0.0) -> Mesh:
    """A profile turned about z. With a `squareness` near 1, its cross-section is nearly a square."""
    circle = np.column_stack([np.cos(_AROUND), np.sin(_AROUND)])
    section = np.sign(circle) * np.abs(circle.round(9)) ** (1 - squareness)
    levels = np.broadcast_to(heights[:, None], (len(heights), len(_AROUND)))
    return _skin(np.dstack([radii[:, None, None] * section, levels]))


@cache
def _superellipsoid(roundness: float, squareness: float) -> Mesh:
    latitudes = np.pi * (_ALONG - 0.5)
    radii = np.cos(latitudes).round(9) ** roundness
    heights = np.sign(latitudes) * np.abs(np.sin(latitudes)) ** roundness
    return _lathed(radii, heights, squareness)


def _rounded(rng: np.random.Generator) -> Mesh:
    """Anything between a ball, a can and a box."""
    form = _superellipsoid(pick(rng, [0.15, 0.4, 1.0]), pick(rng, [0.0, 0.5, 0.85]))
    return Mesh(form.vertices * rng.uniform(0.3, 1, 3), form.faces)


@cache
def _spline_weights(count: int) -> tuple[Floats, Floats]:
    """What turns so many points into samples of a smooth curve through them, and into its directions."""
    curve = CubicSpline(np.linspace(0, 1, count), np.eye(count))
    along = np.linspace(0, 1, 5 * count)
    return curve(along), curve(along, 1)


def _tube(through: Floats, radius: float) -> Mesh:
    """A closed tube along a smooth curve through (N, 3) points."""
    to_samples, to_directions = _spline_weights(len(through))
    ahead = to_directions @ through
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True)
    sideways = np.cross(ahead, np.eye(3)[np.abs(ahead).max(axis=0).argmin()])
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    turns = np.linspace(0, 2 * np.pi, 8, endpoint=False)[:, None]
    offsets = sideways[:, None] * np.cos(turns) + np.cross(ahead, sideways)[:, None] * np.sin(turns)
    offsets[[0, -1]] = 0
    return _skin((to_samples @ through)[:, None] + radius * offsets)


def _moved(part: Mesh, offset: Floats) -> Mesh:
    return replace(part, vertices=part.vertices + offset)


def _carton(rng: np.random.Generator) -> list[Mesh]:
    half = log_uniform(rng, 0.12, 1, 3)
    return [Mesh.box(-half, half)]


def _vessel(rng: np.random.Generator) -> list[Mesh]:
    """A bottle, can, cup or bowl, which may have a handle."""
    knots = rng.uniform(0.3, 1, rng.integers(2, 6))
    radii = PchipInterpolator(np.linspace(0, 1, len(knots)), knots)(_ALONG)
    heights = _ALONG * log_uniform(rng, 0.6, 5)
    if rng.uniform() < 0.5:  # hollow
        top_radii = 0.92 * radii[:0:-1]
        top_heights = heights[:0:-1]
    else:
        top_radii = radii[-1:]
        top_heights = heights[-1:]
    parts = [_lathed(np.r_[0, radii, top_radii, 0], np.r_[0, heights, top_heights, top_heights[-1]])]
    if rng.uniform() < 0.35:
        reach = np.array([radii[2], radii.max() + 0.4, radii.max() + 0.4, radii[8]])
        parts.append(_tube(np.column_stack([reach, np.zeros(4), heights[[2, 3, 7, 8]]]), 0.1))
    return parts


def _gadget(rng: np.random.Generator) -> list[Mesh]:
    """A body with parts growing from it, as tools, toys and appliances have."""
    parts = [_rounded(rng)]
    for _ in range(rng.integers(2, 8)):
        host = pick(rng, parts).vertices
        joint = host[rng.integers(len(host))]
        if rng.uniform() < 0.25:
            path = np.cumsum(np.vstack([joint, rng.normal(0, 0.35, (3, 3))]), axis=0)
            parts.append(_tube(path, log_uniform(rng, 0.04, 0.2)))
            continue
        part = _rounded(rng).scaled(rng.uniform(0.25, 0.9))
        if rng.uniform() < 0.5:
            part = part.stretched(random_rotation(rng))
        parts.append(_moved(part, joint))
    return parts


def _detailed_gadget(rng: np.random.Generator) -> list[Mesh]:
    """With rows of buttons, ribs or vents."""
    parts = _gadget(rng)
    for host in [pick(rng, parts) for _ in range(rng.integers(1, 5))]:
        half = log_uniform(rng, 0.04, 0.35, 3)
        fitting = Mesh.box(-half, half)
        first = rng.integers(len(host.vertices))
        places = host.vertices[first :: pick(rng, [1, 2, len(_AROUND)])][: rng.integers(1, 7)]
        faces = fitting.faces + len(fitting.vertices) * np.arange(len(places))[:, None, None]
        parts.append(Mesh((fitting.vertices + places[:, None]).reshape(-1, 3), faces.reshape(-1, 3)))
    return parts


def _lump(rng: np.random.Generator) -> list[Mesh]:
    """Something soft or grown: a bag, a fruit, a figurine."""
    roughness = log_uniform(rng, 0.03, 0.14)
    parts = []
    for part in _gadget(rng)[: rng.integers(1, 5)]:
        dents = np.column_stack([_waves(part.vertices, 2.5, rng) for _ in range(3)])
        parts.append(_moved(part, roughness * dents))
    return parts


def _cable(rng: np.random.Generator) -> list[Mesh]:
    path = np.cumsum(rng.normal(0, 1, (rng.integers(3, 8), 3)) * (1, 1, 0.15), axis=0)
    return [_tube(path, log_uniform(rng, 0.03, 0.12))]


def _frame(rng: np.random.Generator) -> list[Mesh]:
    """Thin legs under a top, as stands, stools and racks have."""
    half = rng.uniform(0.25, 1, 3)
    thickness = log_uniform(rng, 0.015, 0.06)
    leg = Mesh.box(np.array([-thickness, -thickness, -half[2]]), np.array([thickness, thickness, half[2]]))
    feet = rng.permutation(np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]]))[: rng.integers(1, 5)]
    parts = [_moved(leg, foot * half * (len(feet) > 1)) for foot in feet]
    top = _rounded(rng).stretched(np.diag([1.4 * half[0], 1.4 * half[1], rng.uniform(0.05, 0.3)]))
    return [*parts, _moved(top, half * (0, 0, 1))]


def _panel(rng: np.random.Generator) -> list[Mesh]:
    """A magazine that lies nearly flat, or a picture or screen that stands."""
    half = np.array([*rng.uniform(0.3, 1, 2), 0.01])
    tilt_deg = rng.uniform(*pick(rng, [(0, 25), (50, 90)]))
    return [Mesh.box(-half, half).stretched(rotation_about((1, 0, 0), tilt_deg))]


# For each kind: how it is made, its share of all clutter, and the share of them that is printed.
_KINDS = {
    "carton": (_carton, 0.12, 0.9),
    "vessel": (_vessel, 0.18, 0.6),
    "gadget": (_detailed_gadget, 0.40, 0.45),
    "lump": (_lump, 0.14, 0.5),
    "cable": (_cable, 0.08, 0.3),
    "frame": (_frame, 0.06, 0.4),
    "panel": (_panel, 0.02, 1.0),
}
KIND_SHARES = {kind: share for kind, (_, share, _) in _KINDS.items()}
