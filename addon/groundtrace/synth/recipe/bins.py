"""The props that can be filled: their meshes, and refusing a bin that cannot hold its parts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.mesh import Mesh, has_far_origin, outermost_points
from ...core.poses import METRES_PER, Floats, pose, rotation_about, rotation_between
from ...io.mesh import gltf
from ...io.mesh.model_files import read_mesh, unit_of
from .assets import ModelSource, existing
from .configuration import SpawnGroup
from .loader import REMEDY
from .model_setup import MeshOf
from .schema import Prop, Recipe, SpawnZone

_BIN_WALL_SHARE = 0.02

_OUTLINE_DIRECTIONS = 400
_LITRES_PER_M3 = 1000


def prop_pose(prop: Prop) -> Floats:
    """`world_from_prop`."""
    x, y, z = prop.rotation_deg
    rotation = rotation_about((0, 0, 1), z) @ rotation_about((0, 1, 0), y) @ rotation_about((1, 0, 0), x)
    return pose(rotation, prop.center)


def bin_sides(half: Floats) -> list[Mesh]:
    """A floor and four walls that meet without overlapping."""
    x, y, z = half
    wall = 2 * _BIN_WALL_SHARE * half[:2].min()
    floor = min(wall, z) - z
    spans = [
        ((-x, -y, -z), (x, y, floor)),
        ((-x, -y, floor), (wall - x, y, z)),
        ((x - wall, -y, floor), (x, y, z)),
        ((wall - x, -y, floor), (x - wall, wall - y, z)),
        ((wall - x, y - wall, floor), (x - wall, y, z)),
    ]
    return [Mesh.box(np.array(low), np.array(high)) for low, high in spans]


def joined_boxes(boxes: list[Mesh]) -> Mesh:
    faces = np.concatenate([box.faces + 8 * index for index, box in enumerate(boxes)])
    return Mesh(np.concatenate([box.vertices for box in boxes]), faces)


def read_prop_mesh(prop: Prop) -> Mesh:
    """A `mesh` prop in metres, with z up. A far origin is moved to the middle of its underside."""
    assert prop.model is not None
    path = Path(prop.model)
    mesh = read_mesh(path).welded()
    units = unit_of(path, prop.units)
    if units is None:
        raise InputError(
            path,
            f"its unit is not known (the prop is {mesh.diagonal:.4g} units across)",
            f"Set `units` of the prop `{prop.name}` to one of {', '.join(METRES_PER)}",
        )
    if not mesh.areas.any():
        raise InputError(path, "its faces have no area", "Give a surface mesh")
    up = prop.up or ("y" if path.suffix.lower() in gltf.SUFFIXES else "z")
    mesh = mesh.stretched(rotation_between(np.eye(3)["xyz".index(up)], (0, 0, 1)) * METRES_PER[units])
    if has_far_origin(mesh.bounds):
        return Mesh(mesh.vertices - [*mesh.centre[:2], mesh.bounds[0, 2]], mesh.faces)
    return mesh


def check_bin_names(recipe: Recipe, path: Path) -> None:
    environment = recipe.environment
    props = {prop.name for prop in environment.props}
    for index, zone in enumerate(recipe.spawn_zones):
        key = f"spawn_zones[{index}].inside"
        if zone.inside and zone.inside not in props and not environment.blend:
            raise InputError(path, f"{key}: there is no prop `{zone.inside}`", REMEDY)
        if zone.inside and any(clutter.zone == zone.name for clutter in environment.clutter):
            raise InputError(path, f"{key}: environment.clutter cannot be put into a bin", REMEDY)


def find_prop_files(recipe: Recipe, path: Path) -> list[Path]:
    """The files of the mesh props. Each is read once, to refuse a bad one."""
    files = []
    for index, prop in enumerate(recipe.environment.props):
        if prop.model is not None:
            files.append(existing(prop.model, path, f"environment.props[{index}].model"))
            prop.model = str(files[-1])
            read_prop_mesh(prop)
    return files


def check_bins(
    recipe: Recipe, models: Sequence[ModelSource], groups: Sequence[SpawnGroup], mesh_of: MeshOf, path: Path
) -> None:
    """Refuses what cannot fit however it is poured. Whether the rest fits, only pouring shows."""
    props = {prop.name: prop for prop in recipe.environment.props}
    for index, zone in enumerate(recipe.spawn_zones):
        if zone.inside in props:  # otherwise there is no bin, or it is an object of the .blend file
            poured = [group for group in groups if group.zone.name == zone.name and group.count[1]]
            if fault := _fault(props[zone.inside], zone, models, poured, mesh_of):
                cause, remedy = fault
                raise InputError(path, f"spawn_zones[{index}].inside: `{zone.inside}` {cause}", remedy)


def _fault(
    prop: Prop, zone: SpawnZone, models: Sequence[ModelSource], groups: Sequence[SpawnGroup], mesh_of: MeshOf
) -> tuple[str, str] | None:
    """Why the prop cannot take the groups' parts, and the remedy."""
    from ...models.bin_cavity import (  # loads scipy, which a recipe without a bin does not need
        NO_HOLLOW,
        Cavity,
    )

    if prop.shape not in ("mesh", "bin"):
        return NO_HOLLOW
    bin_mesh = read_prop_mesh(prop) if prop.model else joined_boxes(bin_sides(np.array(prop.size) / 2))
    cavity = Cavity.of(bin_mesh, prop_pose(prop))
    if cavity is None:
        return NO_HOLLOW
    least_volume_m3 = 0.0
    for group in groups:
        volumes_m3 = []
        for model in (models[index] for index in group.models):
            mesh = mesh_of(model).welded()
            if not cavity.takes(outermost_points(mesh.vertices, _OUTLINE_DIRECTIONS)):
                sizes = f"it is {_size(cavity.bounds)} inside, and {model.name} is {_size(mesh.bounds)}"
                return f"is too small: {sizes}", "Check the units of both, or use a larger bin"
            volumes_m3.append(abs(mesh.volume) if mesh.is_closed else 0.0)
        least_volume_m3 += group.count[0] * min(volumes_m3, default=0.0)
    if zone.when_full == "error" and least_volume_m3 > cavity.volume_m3:
        return (
            f"is too small: it holds {cavity.volume_m3 * _LITRES_PER_M3:.3g} litres,"
            f" and the parts are {least_volume_m3 * _LITRES_PER_M3:.3g} litres of solid material",
            "Lower the counts, or use a larger bin",
        )
    return None


def _size(bounds_m: Floats) -> str:
    return " x ".join(f"{1000 * length:.4g}" for length in np.ptp(bounds_m, axis=0)) + " mm"
