"""Finding and checking the files that a recipe names: models, scenery, HDRIs, pictures and a hook."""

import ast
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from ...core.errors import GroundtraceWarning, InputError
from ...core.mesh import Mesh
from ...core.messages import flag
from ...core.poses import METRES_PER, Floats, pose, rotation_about
from ...datasets.bop.models import Models
from ...io.files import content_sha256, file_sha256, is_os_metadata, read_text
from ...io.images import PHOTO_SUFFIXES, require_decodable
from ...io.mesh import gltf, model_files, obj
from ...io.mesh.linked_files import as_on_disk
from ...io.mesh.search import ModelFile, SkippedFile, find_model_files, names_apart
from ...models.symmetries import SearchSettings
from .loader import REMEDY
from .schema import AutoSymmetries, Group, Symmetry

HOOK_FUNCTIONS = ("on_scene", "on_view")
_DEFINE_THEM = "Define on_scene(scene, rng), on_view(scene, rng), or both; docs/hooks.md has an example"
_HDRI_MAGIC = (b"#?", b"v/1\x01")
_SKIPPED_SHOWN = 20
_MAX_SYMMETRIES = 720
"""The largest finite group that a recipe can name: 360 turns about an axis, each also flipped."""
_SAME_ROTATION = 1e-4
_MAP_WORDS = {
    "color": r"colou?r|albedo|diff",
    "normal": r"normal|nor_|nrm",
    "roughness": r"rough",
    "other": r"displace|_disp|height|metal(ness|lic)|occlusion|_ao|_arm|opacity|preview|emission",
}


class ModelSource(Struct):
    name: str
    path: str
    sha256: str
    to_metres: tuple[float, float, float]
    """The unit and the recipe's scale, along the file's axes."""
    up: str
    diameter_m: float
    symmetries: dict[str, Any]
    label: str | None = None
    label_id: int | None = None
    obj_id: int | None = None
    shift_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Added to the vertices, once they are in metres, to centre the model."""
    symmetry_search: AutoSymmetries | None = None
    body: str | None = None
    """Which body of the file, if that is split."""
    # The rest follows from the above, and stays out of a run's configuration.
    centre_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Of the bounding box, before the shift."""
    unshifted_symmetries: dict[str, Any] = {}
    found_symmetries: dict[str, Any] = {}
    is_bop: bool = False
    has_color: bool = True
    has_finish: bool = False
    """Whether its file says that it is metal, or maps its roughness."""
    deferred_search: SearchSettings | UnsetType = UNSET
    """If nothing declares its symmetries: how the dump's readers find them."""
    pieces: list[list[tuple[float, float, float]]] = []
    """The corners of each convex piece, in metres, if the model collides as a concave shape."""

    @property
    def model_from_file(self) -> list[float] | UnsetType:
        """If it was centred: the 4x4 matrix, row by row, from its file's numbers to millimetres."""
        if not any(self.shift_m):
            return UNSET
        return pose(1000 * np.diag(self.to_metres), 1000 * np.array(self.shift_m)).round(9).ravel().tolist()


class TextureSet(Struct):
    color: str
    roughness: str | None = None
    normal: str | None = None


class HookFile(Struct, frozen=True):
    path: str
    source: str
    """It travels with the plan, so every Blender runs what was hashed, on whichever machine."""
    sha256: str


def existing(path: str, recipe: Path, key: str) -> Path:
    """The path, in the letter case that it has on disk."""
    found = as_on_disk(Path(path))
    if not found.exists():
        raise InputError(recipe, f"{key}: {path} does not exist", "Paths count from the recipe's folder")
    return found.resolve()


def files_in(folder: Path, suffixes: Collection[str], *, deep: bool = False) -> list[Path]:
    entries = [folder]
    if folder.is_dir():
        entries = sorted(folder.glob("**/*" if deep else "*"))
    return [path for path in entries if path.suffix.lower() in suffixes and not is_os_metadata(path.name)]


def blend_file(name: str, recipe: Path) -> Path:
    path = existing(name, recipe, "environment.blend")
    with path.open("rb") as file:
        start = file.read(7)
    if path.suffix.lower() == ".glb":
        if not start.startswith(b"glTF"):
            raise InputError(path, "it is not a binary glTF file", "Export it again")
    elif not start.startswith((b"BLENDER", b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        raise InputError(path, "it is not a Blender file", "Give a .blend file")
    return path


def hdris_in(folder: str | None, recipe: Path) -> list[Path]:
    if folder is None:
        return []
    found = files_in(existing(folder, recipe, "environment.hdris"), (".hdr", ".exr"), deep=True)
    if not found:
        raise InputError(recipe, f"environment.hdris: {folder} holds no .hdr or .exr file", REMEDY)
    for path in found:
        with path.open("rb") as file:
            start = file.read(4)
        if not start.startswith(_HDRI_MAGIC):
            raise InputError(path, "it is neither a Radiance nor an OpenEXR image", "Replace or remove it")
    return found


def textures_in(folder: str | None, recipe: Path) -> list[TextureSet]:
    """Every colour image, with the roughness and normal maps beside it if it has a folder to itself."""
    if folder is None:
        return []
    by_folder: dict[Path, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in files_in(existing(folder, recipe, "environment.textures"), PHOTO_SUFFIXES, deep=True):
        require_decodable(path)
        by_folder[path.parent][_map_kind(path.stem)].append(str(path))
    sets = []
    for maps in by_folder.values():
        beside = {}
        if len(maps["color"]) == 1:
            # OpenGL's normal maps, which Blender takes, sort after DirectX's.
            beside = {kind: maps[kind][-1] for kind in ("roughness", "normal") if maps[kind]}
        sets += [TextureSet(color, **beside) for color in maps["color"]]
    if not sets:
        raise InputError(recipe, f"environment.textures: {folder} holds no colour image", REMEDY)
    return sets


def backgrounds_in(folder: str | None, recipe: Path) -> list[Path]:
    if folder is None:
        return []
    found = files_in(existing(folder, recipe, "environment.backgrounds"), PHOTO_SUFFIXES, deep=True)
    if not found:
        raise InputError(folder, "it holds no photograph", "Give a folder of JPEG, PNG or HEIC files")
    for path in found:
        require_decodable(path)  # a run that met it later could not be continued without it
    return found


def read_hook(path: Path) -> HookFile:
    """Raises InputError unless the file is Python that defines a hook function, and no misspelt one."""
    source = read_text(path)
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise InputError(path, f"line {error.lineno}: {error.msg}", "Correct the Python") from None
    except ValueError:
        raise InputError(path, "it is not Python source", "Give a .py file") from None
    names = {statement.name for statement in module.body if isinstance(statement, ast.FunctionDef)}
    for name in sorted(names.difference(HOOK_FUNCTIONS)):
        if name.startswith("on_"):
            raise InputError(path, f"`{name}` would never be called", _DEFINE_THEM)
    if names.isdisjoint(HOOK_FUNCTIONS):
        raise InputError(path, "it defines no function that would be called", _DEFINE_THEM)
    return HookFile(str(path.absolute()), source, file_sha256(path))


def _map_kind(stem: str) -> str:
    kinds = (kind for kind, words in _MAP_WORDS.items() if re.search(words, stem, re.IGNORECASE))
    return next(kinds, "color")


def models_of(group: Group, recipe: Path, key: str, blender: Path | None = None) -> Iterator[ModelSource]:
    """Reads each of the group's models once, to refuse a bad one before Blender starts."""
    named = [group.models] if isinstance(group.models, str) else group.models
    if not named:
        raise InputError(recipe, f"{key}.models: the list is empty", REMEDY)
    bop_ids: dict[Path, int] = {}
    bop_folders: dict[Path, Models] = {}
    for name in named:
        for model in _model_files(existing(name, recipe, f"{key}.models"), group.split):
            folder = model.path.parent
            if folder not in bop_folders:
                bop_folders[folder] = Models(folder)
                bop_ids |= {file: obj_id for obj_id, file in bop_folders[folder].files.items()}
            bop_id = bop_ids.get(model.path)
            bop_info = {} if bop_id is None else bop_folders[folder].info.get(bop_id, {})
            mesh = model_files.read_model(model.path, body=model.body, blender=blender)
            source = _source(model, mesh, group, bop_id, bop_info, key)
            is_declared = bool(bop_info) and _declares_symmetries(bop_folders[folder])
            if group.symmetries is None and not is_declared:
                keeps_colors = group.material.colors is None and not group.material.preset
                source.deferred_search = SearchSettings(texture=keeps_colors)
            yield source


def _declares_symmetries(folder: Models) -> bool:
    """If so, a model for which it lists none is taken to have none."""
    keys = ("symmetries_discrete", "symmetries_continuous")
    return any(entry.get(key) for entry in folder.info.values() for key in keys)


def _model_files(path: Path, split: bool = False) -> list[ModelFile]:
    if split:
        paths = [file.path for file in _model_files(path)]
        return [ModelFile(body, file, body) for file in paths for body in model_files.body_names(file)]
    files = [file for _, file in sorted(Models(path).files.items())]
    if files:
        return [ModelFile(file.stem, file) for file in files]
    search = find_model_files(path)
    _warn_of_skipped(path, search.skipped)
    return search.found


def _warn_of_skipped(folder: Path, skipped: list[SkippedFile]) -> None:
    lines = [f"{os.path.relpath(file.path, folder)}: {file.reason}" for file in skipped[:_SKIPPED_SHOWN]]
    if len(skipped) > _SKIPPED_SHOWN:
        lines.append(f"and {len(skipped) - _SKIPPED_SHOWN:,} more, which `groundtrace models` lists")
    if lines:
        warnings.warn("\n  ".join([f"Skipped in {folder}:", *lines]), GroundtraceWarning, stacklevel=2)


def tell_classes_apart(models: list[ModelSource]) -> None:
    """Makes each file a class of its own, among models whose class is named after their file."""
    labels = names_apart([model.name for model in models], [Path(model.path) for model in models])
    owners: dict[int | None, str] = {}
    for model, label in zip(models, labels, strict=True):
        model.label = label
        if owners.setdefault(model.label_id, label) != label:  # two BOP folders both count from 1
            model.label_id = None


def _source(
    model: ModelFile, mesh: Mesh, group: Group, bop_id: int | None, bop_info: dict[str, Any], key: str
) -> ModelSource:
    file = model.path
    units = model_files.unit_of(file, group.units)
    if units is None and bop_id is not None:
        units = "mm"
    if units is None:
        raise InputError(
            file,
            f"its unit is not known (the model is {mesh.diagonal:.4g} units across)",
            f"Set {key}.units in the recipe, or pass "
            + flag("units")
            + f", to one of {', '.join(METRES_PER)}",
        )
    if not mesh.areas.any():
        raise InputError(file, "its faces have no area", "Give a surface mesh")
    to_metres = np.broadcast_to(group.scale, 3) * METRES_PER[units]
    search = group.symmetries if isinstance(group.symmetries, AutoSymmetries) else None
    symmetries = {} if search else bop_info
    if isinstance(group.symmetries, list) and group.symmetries:
        symmetries = _bop_symmetries(group.symmetries)
    own_up = "y" if file.suffix.lower() in gltf.SUFFIXES else "z"
    return ModelSource(
        name=model.name,
        path=str(file),
        body=model.body,
        sha256=content_sha256([file_sha256(path) for path in (file, *_color_files(file))]),
        to_metres=tuple(to_metres.tolist()),
        up=group.up or own_up,
        diameter_m=float(np.linalg.norm(np.ptp(mesh.bounds, axis=0) * to_metres)),
        symmetries=_scaled(symmetries, to_metres * 1000, file),
        label_id=bop_id,
        symmetry_search=search,
        is_bop=bop_id is not None and file.suffix.lower() == ".ply",
        has_color=mesh.has_color,
        has_finish=any(own.metallic or own.roughness_texture is not None for own in mesh.materials),
        centre_m=tuple((mesh.centre * to_metres).tolist()),
    )


def _color_files(file: Path) -> list[Path]:
    """An OBJ's material files and colour textures, which count towards its hash."""
    return obj.linked_files(file)[0] if file.suffix.lower() == ".obj" else []


def _bop_symmetries(symmetries: list[Symmetry]) -> dict[str, Any]:
    """BOP wants every discrete symmetry listed, so the rotations are closed under composition."""
    continuous = []
    generators = []
    for symmetry in symmetries:
        axis = np.array(symmetry.axis) / np.linalg.norm(symmetry.axis)
        if symmetry.order == "continuous":
            continuous.append({"axis": axis.tolist(), "offset": list(symmetry.offset)})
        else:
            rotation = rotation_about(axis, 360 / symmetry.order)
            generators.append(pose(rotation, symmetry.offset - rotation @ symmetry.offset))
    group = [np.eye(4)]
    for element in group:
        for product in (generator @ element for generator in generators):
            distances = np.abs(np.array(group)[:, :3, :3] - product[:3, :3]).max(axis=(1, 2))
            if distances.min() > _SAME_ROTATION:
                group.append(product)
        if len(group) > _MAX_SYMMETRIES:
            raise InputError("symmetries", "these rotations combine into endlessly many", "Check the axes")
    found = {
        "symmetries_continuous": continuous,
        "symmetries_discrete": [m.round(12).ravel().tolist() for m in group[1:]],
    }
    return {key: value for key, value in found.items() if value}


def _scaled(symmetries: dict[str, Any], to_mm: Floats, file: Path) -> dict[str, Any]:
    scaled = {}
    try:
        if continuous := symmetries.get("symmetries_continuous"):
            scaled["symmetries_continuous"] = [
                s | {"offset": (to_mm * s["offset"]).tolist()} for s in continuous
            ]
        if discrete := symmetries.get("symmetries_discrete"):
            matrices = np.array(discrete, dtype=float).reshape(-1, 4, 4)
            matrices[:, :3, 3] *= to_mm
            scaled["symmetries_discrete"] = matrices.reshape(-1, 16).tolist()
    except (KeyError, TypeError, ValueError):
        raise InputError(
            file.with_name("models_info.json"), f"the symmetries of {file.name} are malformed", "Correct them"
        ) from None
    return scaled
