"""Finding the models in a folder, the way that public collections and CAD exports lay them out."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ..files import STATE_FOLDER, is_os_metadata
from . import ply
from .linked_files import readable

PREFERRED_SUFFIXES = (
    *(".glb", ".gltf", ".obj", ".fbx", ".dae", ".ply", ".stl", ".3mf", ".step", ".stp"),
    *(".usdz", ".usdc", ".usda", ".usd", ".blend"),
)
"""All that is read. Of one model's files the earliest is taken: those that keep textures come first."""
_NOT_READ = (
    *(".iges", ".igs", ".sldprt", ".sldasm", ".ipt", ".iam", ".catpart", ".prt", ".x_t"),
    *(".f3d", ".fcstd", ".scad", ".3dm", ".skp", ".dwg", ".amf", ".3ds", ".max", ".ma", ".mb"),
    *(".c4d", ".abc", ".off", ".wrl", ".x3d", ".drc", ".pcd", ".xyz", ".pts", ".las", ".e57"),
)
# Names that say nothing about a model, which is then called after its folder. The better file is earlier.
_GENERIC_STEMS = (
    *("textured", "textured_simple", "textured_mesh", "model", "model_normalized", "normalized_model"),
    *("mesh", "visual", "scene", "object", "scan", "untitled", "raw_model", "nontextured", "merged_cloud"),
)
# Folders that sort one model's files. YCB's scans are in the order of their use.
_GENERIC_FOLDERS = (
    *("google_16k", "google_64k", "google_512k", "poisson", "tsdf", "clouds"),
    *("meshes", "mesh", "models", "model", "visual", "source", "scan", "export", "exports", "collision"),
    *(suffix[1:] for suffix in PREFERRED_SUFFIXES),
    *("step", "gltf-binary", "gltf-embedded", "gltf-draco"),
)
_COLLISION = re.compile(r"(^|[\W_])(collision|vhacd|coacd)($|[\W_\d])", re.IGNORECASE)
_BOP_FOLDERS = ("models", "models_cad", "models_reconst")
_BOP_MODEL = re.compile(r"obj_\d+\.\w+", re.IGNORECASE)
# A folder with one of these in it is our own output, or a Python environment.
_GENERATED_FOLDER_MARKS = (STATE_FOLDER, "pyvenv.cfg")
_MAX_FOLDERS = 200_000
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class ModelFile:
    name: str
    """What a person would call the model. No two in a search have the same."""
    path: Path
    body: str | None = None
    """Which body of an assembly, if it is split."""


@dataclass(frozen=True)
class SkippedFile:
    path: Path
    reason: str


@dataclass(frozen=True)
class ModelSearch:
    found: list[ModelFile]
    skipped: list[SkippedFile]


def find_model_files(path: Path) -> ModelSearch:
    """Finds one file for each model at or below `path`, in the order of their paths.

    `002_can/google_16k/textured.obj` is the model "002_can", and `cad/valve.stl` is "valve". Where a model
    has several files, the best is taken. Collision shapes, point clouds and formats that are not read are
    skipped. Of a BOP dataset, only the folder of full-resolution models is searched.

    Raises:
        InputError: There is no model.
    """
    path = path.resolve()
    if path.is_file():
        return ModelSearch([ModelFile(_folder_and_name(path)[1], path)], [])
    reasons: dict[Path, str] = {}
    files_by_model = defaultdict(list)
    for file in _candidates(_bop_folder(path) or path):
        if reason := _reason_to_skip(file):
            reasons[file] = reason
        else:
            folder, name = _folder_and_name(file)
            files_by_model[folder, name.casefold()].append(file)

    chosen = []
    for files in files_by_model.values():
        best, *others = sorted(files, key=_rank)
        chosen.append(best)
        reasons |= dict.fromkeys(others, f"the same model as {os.path.relpath(best, path)}")
    reasons |= _auxiliary_files(chosen)
    chosen = sorted(set(chosen) - reasons.keys())
    skipped = [SkippedFile(file, reason) for file, reason in sorted(reasons.items())]
    if not chosen:
        raise _nothing_found(path, skipped)
    names = names_apart([_folder_and_name(file)[1] for file in chosen], chosen)
    return ModelSearch(list(map(ModelFile, names, chosen)), skipped)


def names_apart(names: Sequence[str], files: Sequence[Path]) -> list[str]:
    """Lengthens the names that different files share by the folders above them: "left_bracket"."""
    files_by_name = defaultdict(set)
    for name, file in zip(names, files, strict=True):
        files_by_name[name].add(file)
    longer = {}
    for name, same_named in files_by_name.items():
        if len(same_named) == 1:
            continue
        shared = Counter(part for file in same_named for part in set(file.parts))
        for file in same_named:
            distinct_parts = [readable(part) for part in file.parts[:-1] if shared[part] < len(same_named)]
            folders = [folder for folder in distinct_parts if folder != name]
            longer[name, file] = "_".join([*folders, name])
        if len({longer[name, file] for file in same_named}) < len(same_named):  # they differ in no folder
            longer |= {(name, file): f"{name}_{number}" for number, file in enumerate(sorted(same_named), 1)}
    return [longer.get((name, file), name) for name, file in zip(names, files, strict=True)]


def _bop_folder(root: Path) -> Path | None:
    for folder in (root / name for name in _BOP_FOLDERS):
        if folder.is_dir() and any(_BOP_MODEL.fullmatch(entry.name) for entry in folder.iterdir()):
            return folder
    return None


def _candidates(root: Path) -> Iterator[Path]:
    """The files that are models of some kind. Links are followed, and no folder is entered twice."""
    entered: set[str] = set()
    for folder, inner, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        is_foreign = bool(entered) and any(name in _GENERATED_FOLDER_MARKS for name in (*inner, *names))
        if real in entered or is_foreign:
            inner.clear()
            continue
        entered.add(real)
        if len(entered) > _MAX_FOLDERS:
            raise InputError(root, f"it has more than {_MAX_FOLDERS:,} folders", "Give one further down")
        inner[:] = sorted(name for name in inner if not name.startswith(".") and not is_os_metadata(name))
        for name in names:
            if name.lower().endswith(PREFERRED_SUFFIXES + _NOT_READ) and not is_os_metadata(name):
                yield Path(folder, name)


def _reason_to_skip(file: Path) -> str | None:
    kind = file.suffix.lower()
    if kind not in PREFERRED_SUFFIXES:
        return f"{kind} files are not read; export it as STL, OBJ or GLB"
    if kind == ".ply" and ply.declared_faces(file) == 0:
        return "a point cloud, without faces"
    return None


def _folder_and_name(file: Path) -> tuple[Path, str]:
    """The folder that the file's model belongs to, and the model's name."""
    home = next(folder for folder in file.parents if folder.name.lower() not in _GENERIC_FOLDERS)
    if file.stem.lower() in _GENERIC_STEMS and home.name:
        return home, readable(home.name)
    return home, readable(file.stem)


def _is_collision_shape(file: Path) -> bool:
    return bool(_COLLISION.search(file.stem)) or file.parent.name.lower() == "collision"


def _rank(file: Path) -> tuple[bool, int, int, int, Path]:
    def place(name: str, order: Sequence[str]) -> int:
        return order.index(name.lower()) if name.lower() in order else -1

    return (
        _is_collision_shape(file) or file.stem.lower() == "nontextured",
        place(file.suffix, PREFERRED_SUFFIXES),
        place(file.stem, _GENERIC_STEMS),
        place(file.parent.name, _GENERIC_FOLDERS),
        file,
    )


def _auxiliary_files(files: list[Path]) -> dict[Path, str]:
    """The files that serve the models in their own folder, and are not models themselves, with the reason."""
    reasons = {}
    for file in files:
        if _is_collision_shape(file):
            reasons[file] = "a collision shape"
        elif file.suffix.lower() == ".blend":
            reasons[file] = "a .blend beside other models is taken for their source; name it to use it"
    homes = {_folder_and_name(file)[0] for file in files if file not in reasons}
    return {file: reason for file, reason in reasons.items() if _folder_and_name(file)[0] in homes}


def _nothing_found(folder: Path, skipped: list[SkippedFile]) -> InputError:
    cause = "it holds no PLY, OBJ, STL, 3MF, STEP, glTF, FBX, USD, Collada or .blend model"
    for file in skipped[:_REASONS_SHOWN]:
        cause += f"; {file.path.relative_to(folder)}: {file.reason}"
    return InputError(folder, cause, "Give the folder that has the meshes")
