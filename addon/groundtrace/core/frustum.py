"""Where a posed mesh falls in the image, worked out without drawing it."""

import numpy as np

from .camera import NOWHERE, Box, Camera
from .lens_remap import pinhole_over
from .mesh import Mesh
from .poses import Bools, Floats, Ints, transform

NEAR_M = 1e-5
"""A near plane that cuts no real geometry."""
_MOST_POINTS_AN_EDGE = 4096


def _to_pixels(camera: Camera, camera_from_model: Floats, points: Floats) -> Floats:
    """(N, 3) points to (3, N) homogeneous pixels (u z, v z, z)."""
    projection = camera.K @ camera_from_model[:3]
    return projection[:, :3] @ points.T + projection[:, 3:]


def side_planes(box: Box) -> Floats:
    """(4, 3): a homogeneous pixel lies over `box` when its product with every row is at least 0."""
    return np.array(
        [[1, 0, 0.5 - box.x0], [-1, 0, box.x1 - 0.5], [0, 1, 0.5 - box.y0], [0, -1, box.y1 - 0.5]]
    )


def _edges_inside(distances: Floats, faces: Ints) -> tuple[Ints, Ints, Floats, Floats]:
    """Cuts each edge to the planes whose (P, N) distances are given.

    Returns the two vertices of the edges that survive, and where along them they enter and leave.
    """
    start = faces.ravel()
    end = np.roll(faces, -1, axis=1).ravel()
    at_start = distances[:, start]
    at_end = distances[:, end]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = at_start / (at_start - at_end)
    enter = np.where(at_start < 0, crossing, 0).max(axis=0)
    leave = np.where(at_end < 0, crossing, 1).min(axis=0)
    inside = ~((at_start < 0) & (at_end < 0)).any(axis=0) & (enter <= leave)
    return start[inside], end[inside], enter[inside], leave[inside]


def _covered(pixels: Floats, faces: Ints, samples: Floats) -> Bools:
    """For each of (3, P) homogeneous pixels, whether its ray meets a triangle in front of the camera."""
    corners = pixels.T[faces.T]
    normals = np.cross(corners[[1, 2, 0]], corners[[2, 0, 1]])  # of the planes through camera and edge
    volume = np.einsum("ij,ij->i", corners[0], normals[0])[:, None]
    return ((normals @ samples * volume >= 0).all(axis=0) & (volume != 0)).any(axis=0)


def extent(mesh: Mesh, camera_from_model: Floats, camera: Camera, box: Box) -> Floats | None:
    """The lowest u and v and the highest u and v of the part of the mesh that lies over `box`.

    Exact, also for a mesh that overfills the box or crosses the camera plane. None if no part does.
    Behind a lens, it is right to a pixel.
    """
    if camera.lens:
        return _extent_behind_lens(mesh, camera_from_model, camera, box)
    planes = side_planes(box)
    box_corners = _to_pixels(camera, camera_from_model, mesh.corners)
    beyond = planes @ box_corners < 0
    if beyond.all(axis=1).any():
        return None
    pixels = _to_pixels(camera, camera_from_model, mesh.vertices)
    if not beyond.any() and box_corners[2].min() > NEAR_M:  # nothing is cut off
        return _bounds_px(pixels)
    distances = np.vstack([planes @ pixels, pixels[2] - NEAR_M])
    outside = distances < 0
    if outside.all(axis=1).any():
        return None
    points = [pixels.compress(~outside.any(axis=0), axis=1)]
    if outside.any():
        # One bit for each plane: a triangle is cut when some corner, but not every corner, is beyond one.
        a, b, c = np.packbits(outside, axis=0)[0][mesh.faces.T]
        cut = mesh.faces[(a | b | c != 0) & (a & b & c == 0)]
        start, end, enter, leave = _edges_inside(distances, cut)
        points += [pixels[:, start] + along * (pixels[:, end] - pixels[:, start]) for along in (enter, leave)]
        corners = np.array([(x - 0.5, y - 0.5, 1.0) for x in (box.x0, box.x1) for y in (box.y0, box.y1)]).T
        points.append(corners[:, _covered(pixels, cut, corners)])
    found = np.hstack(points)
    return _bounds_px(found) if found.size else None


def _bounds_px(pixels: Floats) -> Floats:
    """The lowest u and v and the highest u and v of (3, N) homogeneous pixels."""
    projected = pixels[:2] / pixels[2]
    return np.concatenate([projected.min(axis=1), projected.max(axis=1)])


def _extent_behind_lens(mesh: Mesh, camera_from_model: Floats, camera: Camera, box: Box) -> Floats | None:
    """A lens bends the mesh's edges, so each is cut to the view and then followed a pixel at a time."""
    pinhole = pinhole_over(camera, box)
    pixels = _to_pixels(pinhole, camera_from_model, mesh.vertices)
    distances = np.vstack([side_planes(pinhole.image) @ pixels, pixels[2] - NEAR_M])
    start, end, enter, leave = _edges_inside(distances, mesh.faces)

    def rays_at(along: Floats) -> Floats:
        points = pixels[:, start] + along * (pixels[:, end] - pixels[:, start])
        return pinhole.rays((points[:2] / points[2]).T)

    first = rays_at(enter)
    last = rays_at(leave)
    length_px = np.linalg.norm(camera.project(last) - camera.project(first), axis=1)
    counts = np.minimum(length_px, _MOST_POINTS_AN_EDGE).astype(int) + 2
    edge = np.repeat(np.arange(len(counts)), counts)
    step = np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts)
    share = (step / (counts[edge] - 1))[:, None]
    on_edges = camera.project(first[edge] + share * (last[edge] - first[edge]))

    corners = np.array([(x - 0.5, y - 0.5) for x in (box.x0, box.x1) for y in (box.y0, box.y1)])
    is_covered = _covered(pixels, mesh.faces, pinhole.K @ camera.rays(corners).T)
    found = np.vstack([on_edges[_lie_over(on_edges, box)], corners[is_covered]])
    if not found.size:
        return None
    return np.concatenate([found.min(axis=0), found.max(axis=0)])


def _lie_over(pixels: Floats, box: Box) -> Bools:
    return ((pixels + 0.5 >= (box.x0, box.y0)) & (pixels + 0.5 <= (box.x1, box.y1))).all(axis=1)


def touches(mesh: Mesh, camera_from_model: Floats, camera: Camera, box: Box) -> bool:
    """Whether any part of the mesh, however thin, lies over `box`."""
    if camera.lens:
        points = transform(camera_from_model, mesh.vertices)
        if _lie_over(camera.project(points[points[:, 2] > NEAR_M]), box).any():
            return True
    elif (side_planes(box) @ _to_pixels(camera, camera_from_model, mesh.corners) > 0).all():
        return True
    return extent(mesh, camera_from_model, camera, box) is not None


def footprint(mesh: Mesh, camera_from_model: Floats, camera: Camera, box: Box) -> tuple[Box, float]:
    """A snug box around the pixels of `box` that the mesh can cover, and its nearest planar depth.

    Wherever in a pixel it is sampled, nothing of the mesh lies outside that box. The camera has no lens.
    """
    pixels = _to_pixels(camera, camera_from_model, mesh.vertices)
    nearest = float(pixels[2].min())
    if nearest > NEAR_M:
        found: Floats | None = _bounds_px(pixels)
    else:
        found = extent(mesh, camera_from_model, camera, box.grown(1))
    if found is None:
        return NOWHERE, nearest
    x0, y0, x1, y1 = (int(value) for value in np.floor(found))
    return Box(x0 - 1, y0 - 1, x1 + 2, y1 + 2) & box, nearest
