"""Finds scenes and images that are both trained on and held out. They are compared by their content."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import msgspec
import yaml

from ...core.errors import InputError
from ...datasets.bop.dataset import BopDataset, Source
from ...datasets.bop.layout import BopLayout, Stream
from ...datasets.bop.models import find_models
from ...datasets.provenance import RECORD_NAME
from ...datasets.splits import HELD_OUT, ROLES, split_role
from ...datasets.twins import equal_files, leaks
from ...io.files import read_bytes, read_text
from ...io.images import SUFFIXES
from ..findings import Finding, finding

YOLO_ENTRY = "data.yaml"


def split_leaks(dataset: BopLayout, selected: Sequence[Stream]) -> Iterator[Finding]:
    if not any(stream.role in HELD_OUT for stream in dataset.streams):
        return
    selected_names = {stream.scene_name for stream in selected}
    reported = set()
    scenes = BopDataset(dataset, dataset.streams, Source(find_models(dataset.root)), lenient=True).scenes
    for trained, held_out in leaks(scenes):
        if selected_names & {trained.name, held_out.name} and held_out.name not in reported:
            reported.add(held_out.name)
            found = finding("split-leak", held_out.name, f"it shows the same scene as {trained.name}")
            if not (dataset.root / RECORD_NAME).exists():
                found.severity = "warning"  # someone else's dataset may repeat a scene on purpose
            yield found


def export_leaks(root: Path) -> Iterator[Finding]:
    """Compares the splits of an export as a trainer finds them: through data.yaml or COCO's annotations."""
    try:
        if (root / YOLO_ENTRY).is_file():
            entry, images = YOLO_ENTRY, _yolo_images(root)
        elif (root / "annotations").is_dir():
            entry, images = "annotations", coco_images(root)
        else:
            entry, images = ".", _images_by_folder(root)
    except InputError as error:
        yield finding("unreadable-file", _name(Path(error.where), root), error.cause)
        return
    for (one, its_images), (other, their_images) in combinations(images.items(), 2):
        if shared := its_images & their_images:
            yield finding("split-leak", entry, f"{one} and {other} both name {_name(min(shared), root)}")
    split_of = {path: split for split, paths in reversed(images.items()) for path in sorted(paths)}
    for paths in equal_files({path: split in HELD_OUT for path, split in split_of.items()}):
        trained = next(path for path in paths if split_of[path] not in HELD_OUT)
        held_out = next(path for path in paths if split_of[path] in HELD_OUT)
        message = f"it is in {split_of[held_out]}, and is the same image as {_name(trained, root)}"
        yield finding("split-leak", _name(held_out, root), message)


def _name(path: Path, root: Path) -> str:
    root = root.resolve()
    path = path.resolve()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def _images_under(folder: Path) -> set[Path]:
    return {path for path in folder.resolve().rglob("*") if path.suffix.lower() in SUFFIXES}


class _YoloEntry(msgspec.Struct):
    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None


def _yolo_images(root: Path) -> dict[str, set[Path]]:
    """A key names folders, or text files that list images."""
    try:
        entry = msgspec.convert(yaml.safe_load(read_text(root / YOLO_ENTRY)), _YoloEntry)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise InputError(root / YOLO_ENTRY, " ".join(str(error).split()), "Export again") from None
    images: dict[str, set[Path]] = {}
    for role in ROLES:
        named = getattr(entry, role) or []
        images[role] = set()
        for name in [named] if isinstance(named, str) else named:
            place = root / (entry.path or "") / name
            if place.is_file():
                lines = filter(None, read_text(place).splitlines())
                images[role] |= {(place.parent / line).resolve() for line in lines}
            else:
                images[role] |= _images_under(place)
    return images


class _CocoImage(msgspec.Struct):
    file_name: str


class _CocoEntry(msgspec.Struct):
    images: list[_CocoImage]


def coco_images(root: Path) -> dict[str, set[Path]]:
    """The image files that each split's annotations name."""
    images = {}
    folder = (root / "images").resolve()
    for role in ROLES:
        path = root / "annotations" / f"{role}.json"
        if path.is_file():
            try:
                entry = msgspec.json.decode(read_bytes(path).removeprefix(BOM_UTF8), type=_CocoEntry)
            except msgspec.DecodeError as error:
                raise InputError(path, f"it is no COCO file ({error})", "Export again") from None
            images[str(role)] = {folder / image.file_name for image in entry.images}
    return images


def _images_by_folder(root: Path) -> dict[str, set[Path]]:
    """For another package's format, whose entry file is unknown."""
    images: dict[str, set[Path]] = {role: set() for role in ROLES}
    for path in _images_under(root):
        folders = path.relative_to(root.resolve()).parts[:-1]
        if role := next(filter(None, map(split_role, folders[:2])), None):
            images[role].add(path)
    return images
