"""Makes the demo models: `python assets/make_models.py`. Bench parts are in mm, yard objects in m."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from groundtrace.io.mesh_files import write_ply

from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import Floats, rotation_about

Color = tuple[int, int, int]
Outline = Callable[[Floats], Floats]


def lathe(profile: Sequence[tuple[float, float] | tuple[float, float, Outline]], steps: int = 48) -> Mesh:
    """Turns a closed (radius, z) profile about z. A point's third item scales its radius by the angle."""
    angles = np.linspace(0, 2 * np.pi, steps, endpoint=False)
    rings = []
    for radius, z, *outline in profile:
        radii = radius * (outline[0](angles) if outline else np.ones(steps))
        rings.append(np.column_stack([radii * np.cos(angles), radii * np.sin(angles), np.full(steps, z)]))
    a = np.arange(len(profile) * steps).reshape(-1, steps)
    b, d = np.roll(a, -1, axis=1), np.roll(a, -1, axis=0)
    quads = np.stack([a, b, np.roll(d, -1, axis=1), d], axis=-1).reshape(-1, 4)
    solid = trimesh.Trimesh(np.concatenate(rings), np.concatenate([quads[:, :3], quads[:, [0, 2, 3]]]))
    solid.update_faces(solid.nondegenerate_faces())
    return Mesh(np.array(solid.vertices), np.array(solid.faces))


def ring(radius: float, thickness: float, steps: int = 40) -> Mesh:
    around = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    return lathe([(radius + thickness * np.cos(a), thickness * np.sin(a)) for a in around], steps)


def box(low: Sequence[float], high: Sequence[float]) -> Mesh:
    return Mesh.box(np.array(low), np.array(high))


def placed(mesh: Mesh, axis: Sequence[float], angle_deg: float, shift: Sequence[float]) -> Mesh:
    return replace(mesh, vertices=mesh.vertices @ rotation_about(axis, angle_deg).T + shift)


def joined(*parts: tuple[Mesh, Color]) -> Mesh:
    """One mesh, centred on its bounding box as BOP's models are."""
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh, _ in parts)])
    whole = Mesh(
        np.concatenate([mesh.vertices for mesh, _ in parts]),
        np.concatenate([mesh.faces + start for (mesh, _), start in zip(parts, starts, strict=False)]),
        np.concatenate(
            [np.tile(np.array(color, np.uint8), (len(mesh.vertices), 1)) for mesh, color in parts]
        ),
    )
    return replace(whole, vertices=whole.vertices - whole.centre)


def hexagon(angles: Floats) -> Floats:
    return np.cos(np.pi / 6) / np.cos(angles % (np.pi / 3) - np.pi / 6)


def teeth(angles: Floats) -> Floats:
    return 1 + 0.08 * np.clip(2 * np.cos(16 * angles), -1, 1)


STEEL, BRASS, DARK = (178, 182, 188), (214, 172, 84), (38, 38, 42)


def gear() -> Mesh:
    profile = [(9, -5), (38, -5, teeth), (38, 5, teeth), (29, 5), (28, 1), (17, 1), (16, 13), (9, 13)]
    return joined((lathe(profile, 128), BRASS))


def bolt() -> Mesh:
    head = [(0, 0), (17, 0), (20, 2, hexagon), (20, 14, hexagon), (10, 14), (10, 34)]
    thread = [(10 - 1.4 * (turn % 2), 36 + 1.6 * turn) for turn in range(28)]
    return joined((lathe([*head, *thread, (0, 79.2)], 24), STEEL))


def nut() -> Mesh:
    profile = [(15, 0), (22, 0), (27, 3, hexagon), (27, 19, hexagon), (22, 22), (15, 22), (13, 20), (13, 2)]
    return joined((lathe(profile, 36), STEEL))


def bracket() -> Mesh:
    blue = (52, 96, 168)
    boss = lathe([(5, 0), (11, 0), (11, 9), (5, 9)], 24)
    return joined(
        (box((0, -26, 0), (84, 26, 6)), blue),
        (box((0, -26, 6), (6, 26, 58)), blue),
        (placed(box((-4, -2.5, -27), (4, 2.5, 27)), (0, 1, 0), -45, (23, -14, 23)), blue),
        (placed(boss, (0, 0, 1), 0, (64, 8, 6)), STEEL),
        (placed(boss, (0, 1, 0), 90, (6, 8, 42)), STEEL),
    )


def mug() -> Mesh:
    red = (196, 58, 48)
    outside = [(0, 0), (30, 0), (36, 5), (38, 84), (37, 86), (34.5, 86), (33.5, 84), (32, 9), (0, 7)]
    handle = placed(ring(20, 4.5, 28), (1, 0, 0), 90, (48, 0, 46))
    handle.vertices[:, 0] = np.maximum(handle.vertices[:, 0], 35)
    return joined((lathe(outside), red), (handle, red))


def can() -> Mesh:
    """The one textured model: a label around the side, and bare metal at both ends."""
    profile = [(0, 2), (26, 2), (28, 0), (31, 3), (31, 97), (28, 100), (26, 98), (0, 98)]
    solid = joined((lathe(profile), STEEL))
    corners = solid.vertices[solid.faces]
    u = np.arctan2(corners[..., 1], corners[..., 0]) / (2 * np.pi) % 1
    u += u < u.max(axis=1, keepdims=True) - 0.5
    unique, faces = np.unique(
        np.column_stack([corners.reshape(-1, 3), u.ravel()]), axis=0, return_inverse=True
    )
    y, x = np.mgrid[0:1:256j, 0:1:512j]
    label = np.full((*x.shape, 3), (32, 130, 84), dtype=np.uint8)
    label[np.abs(y - 0.68 - 0.06 * np.sin(4 * np.pi * x)) < 0.07] = (244, 240, 224)
    label[np.hypot(2 * (x - 0.25), y - 0.35) < 0.17] = (250, 190, 40)
    label[(np.abs(x - 0.75) < 0.09) & (np.abs(y - 0.35) < 0.1) & (np.sin(x * x * 400) > 0)] = (244, 240, 224)
    label[np.abs(y - 0.5) > 0.45] = STEEL
    uv = np.column_stack([unique[:, 3], unique[:, 2] / 100 + 0.5])
    return Mesh(unique[:, :3], faces.reshape(-1, 3), uv=uv, texture=label)


def block() -> Mesh:
    return joined((box((0, 0, 0), (70, 34, 22)), (200, 180, 140)))


def tote() -> Mesh:
    """A tapered box of 300 x 225 x 120 mm with a rim, whose origin is the middle of its underside."""

    def rounded(angles: Floats) -> Floats:
        return (np.abs(np.cos(angles)) ** 12 + np.abs(np.sin(angles) / 0.75) ** 12) ** (-1 / 12)

    profile = [(0, 0), (128, 0), (141, 110), (150, 110), (150, 120), (138, 120), (124, 4), (0, 4)]
    return lathe([(radius, z, rounded) for radius, z in profile], 64)


def cone() -> Mesh:
    def band(low: float, high: float) -> Mesh:
        return lathe([(0, low), (0.15 - 0.17 * low, low), (0.15 - 0.17 * high, high), (0, high)], 20)

    orange = (240, 88, 20)
    return joined(
        (box((-0.2, -0.2, 0), (0.2, 0.2, 0.04)), DARK),
        (band(0.04, 0.32), orange),
        (band(0.32, 0.48), (240, 240, 235)),
        (band(0.48, 0.72), orange),
    )


def barrel() -> Mesh:
    ribs = [point for z in (0.28, 0.6) for point in ((0.28, z - 0.03), (0.3, z), (0.28, z + 0.03))]
    profile = [
        (0, 0),
        (0.29, 0),
        (0.28, 0.03),
        *ribs,
        (0.28, 0.85),
        (0.29, 0.88),
        (0.27, 0.88),
        (0.27, 0.86),
        (0, 0.86),
    ]
    bung = placed(lathe([(0, 0), (0.04, 0), (0.04, 0.02), (0, 0.02)], 10), (0, 0, 1), 0, (0.17, 0, 0.86))
    return joined((lathe(profile, 24), (40, 84, 160)), (bung, STEEL))


def crate() -> Mesh:
    slats = [(box((-0.44, -0.34, z), (0.44, 0.34, z + 0.14)), (190, 150, 98)) for z in (0.03, 0.2, 0.37)]
    corners = [(x, y) for x in (-0.42, 0.42) for y in (-0.32, 0.32)]
    posts = [(box((x - 0.04, y - 0.04, 0), (x + 0.04, y + 0.04, 0.55)), (150, 112, 68)) for x, y in corners]
    return joined(*slats, *posts, (box((-0.41, -0.31, 0.05), (0.41, 0.31, 0.5)), (60, 44, 28)))


def tyre() -> Mesh:
    profile = [
        (0.2, 0.03),
        (0.27, 0),
        (0.35, 0.02),
        (0.38, 0.06),
        (0.38, 0.18),
        (0.35, 0.22),
        (0.27, 0.24),
        (0.2, 0.21),
    ]
    return joined((lathe(profile, 28), DARK))


def rock() -> Mesh:
    ball, rng = trimesh.creation.icosphere(2), np.random.default_rng(4)
    points = np.array(ball.vertices)
    for normal in rng.normal(size=(14, 3)):  # chips flat faces off a ball
        normal /= np.linalg.norm(normal)
        points -= np.maximum(points @ normal - rng.uniform(0.55, 0.85), 0)[:, None] * normal
    return joined((Mesh(points * (0.55, 0.42, 0.3), np.array(ball.faces)), (128, 124, 116)))


if __name__ == "__main__":
    for make in (gear, bolt, nut, bracket, mug, can, block, tote, cone, barrel, crate, tyre, rock):
        write_ply(Path(__file__).parent / "models" / f"{make.__name__}.ply", make())
