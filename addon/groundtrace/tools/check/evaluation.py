"""Checks what BOP's evaluation and trainers read: target lists, `models_eval`, modal boxes and crops."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.mesh import Mesh, diameter
from ...core.poses import Floats, transform
from ...datasets.bop import test_targets
from ...datasets.bop.coco import Coco, modal_file, visible_box
from ...datasets.bop.layout import BopLayout, Stream
from ...datasets.bop.models import INFO_NAME, Models
from ...datasets.bop.scene import LazyScene
from ...io.files import list_names
from ...io.mesh.model_files import read_mesh
from ...models.symmetries import Symmetries
from ..findings import Finding, finding
from .bop import relative

_SHAPE_TOLERANCE = 0.05
"""Of the model's diagonal. Resampling moves a surface far less, and another unit or origin far more."""
_CROP_FILE = re.compile(r"(\d+)_(\d+)-\w+\.pkl")


def target_findings(dataset: BopLayout, selected: Sequence[Stream]) -> Iterator[Finding]:
    """A target is compared with the test scenes of its number. One sensor or split must confirm it."""
    by_number: dict[int, list[Stream]] = {}
    for stream in dataset.streams:
        if stream.is_test and stream.folder.name.isdecimal():
            by_number.setdefault(int(stream.folder.name), []).append(stream)
    wanted = {int(s.folder.name) for s in selected if s.is_test and s.folder.name.isdecimal()}
    is_whole = dataset.scope == dataset.root and len(selected) == len(dataset.streams)
    open_scene = lru_cache(maxsize=16)(LazyScene)
    for name in (test_targets.LOCALIZATION, test_targets.DETECTION, test_targets.MULTIVIEW):
        if not wanted or not (dataset.root / name).exists():
            continue
        try:
            listed = test_targets.read_targets(dataset.root / name)
        except InputError as error:
            yield finding("unreadable-file", name, error.cause)
            continue
        for number in sorted({target.scene_id for target in listed} - by_number.keys()) if is_whole else ():
            yield finding("target-scene-absent", name, f"it lists scene {number}, which no test split has")
        for target in (target for target in listed if target.scene_id in wanted):
            scenes = [open_scene(stream) for stream in by_number[target.scene_id]]
            with suppress(InputError):  # the scene's own check names it
                if problem := _target_problem(target, scenes):
                    image_id = target.im_id if isinstance(target.im_id, int) else None
                    yield finding("target-mismatch", name, f"scene {target.scene_id}: {problem}", image_id)


def _target_problem(target: test_targets.Target, scenes: Sequence[LazyScene]) -> str | None:
    views = [("", target.im_id)] if isinstance(target.im_id, int) else target.im_id
    for sensor, image_id in views:
        named = [scene for scene in scenes if not sensor or scene.stream.sensor in ("", sensor)]
        if not any(image_id in scene.cameras for scene in named):
            return f"there is no image {image_id}" + (f" of the sensor {sensor}" if sensor else "")
    if target.obj_id is None or not isinstance(target.im_id, int):
        return None
    posed = [scene for scene in scenes if scene.stream.gt_file.exists() and target.im_id in scene.gt]
    found = [scene.poses(target.im_id).obj_ids.count(target.obj_id) for scene in posed]
    # Published lists also ask for instances that are less visible than BOP's rule demands.
    if found and not 0 <= (target.inst_count or 0) <= max(found):
        return f"it asks for {target.inst_count} of object {target.obj_id}, and the image has {max(found)}"
    return None


def eval_model_findings(root: Path, models: Models) -> Iterator[Finding]:
    folder = next(
        (path for path in (Path(f"{models.folder}_eval"), root / "models_eval") if path.is_dir()), None
    )
    if folder is None or folder == models.folder or not folder.is_relative_to(root):
        return
    resampled = Models(folder)
    if not (folder / INFO_NAME).exists():
        yield finding("missing-file", f"{folder.name}/{INFO_NAME}", "the evaluation needs it")
    for obj_id, path in models.files.items():
        name = f"{folder.name}/{path.name}"
        if obj_id not in resampled.files:
            yield finding("missing-model", name, f"object {obj_id} has no model for the evaluation")
            continue
        try:
            for problem in _differences(obj_id, models, resampled):
                yield finding("eval-model-mismatch", name, problem)
        except InputError as error:
            if Path(error.where).is_relative_to(folder):
                yield finding("unreadable-file", Path(error.where).relative_to(root).as_posix(), error.cause)


def _differences(obj_id: int, models: Models, resampled: Models) -> Iterator[str]:
    original = read_mesh(models.files[obj_id])
    mesh = read_mesh(resampled.files[obj_id])
    tolerance = _SHAPE_TOLERANCE * original.diagonal
    if np.abs(mesh.bounds - original.bounds).max() > tolerance:
        yield f"it has another size or origin than {models.folder.name}/{models.files[obj_id].name}"
    if not (resampled.folder / INFO_NAME).exists():
        return
    entry = resampled.info.get(obj_id, {})
    declared = entry.get("diameter")
    if not isinstance(declared, int | float) or abs(declared - diameter(mesh)) > tolerance:
        yield f"its diameter is {diameter(mesh):.4g}, and {INFO_NAME} beside it says {declared}"
    if obj_id in models.info:
        wanted = _corners_under_symmetries(original, models, obj_id)
        listed = _corners_under_symmetries(original, resampled, obj_id)
        if not (_are_among(wanted, listed, tolerance) and _are_among(listed, wanted, tolerance)):
            yield f"its {INFO_NAME} lists other symmetries than that of {models.folder.name}"


def _corners_under_symmetries(mesh: Mesh, models: Models, obj_id: int) -> Floats:
    """(N, 8, 3): the corners of the mesh's box as they are, and as each declared symmetry moves them."""
    entry = models.info.get(obj_id, {})
    symmetries = Symmetries.from_bop(entry, models.folder / INFO_NAME, f"object {obj_id}")
    # Turning both ways makes an axis the same as its reverse.
    turns = [axis.turn(angle_deg) for axis in symmetries.continuous for angle_deg in (-100, 100)]
    corners = Mesh.box(*mesh.bounds).corners
    return np.array([transform(motion, corners) for motion in (np.eye(4), *symmetries.discrete, *turns)])


def _are_among(boxes: Floats, others: Floats, tolerance: float) -> bool:
    return all(np.abs(others - box).max(axis=(1, 2)).min() <= tolerance for box in boxes)


def crop_findings(streams: Sequence[Stream]) -> Iterator[Finding]:
    """A crop is named by its pose's index, so after a drop the later ones describe other objects."""
    for stream in streams:
        scene = LazyScene(stream)
        for folder in filter(Path.is_dir, map(stream.crop_folder, ("xyz", "normals"))):
            matches = filter(None, map(_CROP_FILE.fullmatch, list_names(folder)))
            last_index = dict(sorted((int(match[1]), int(match[2])) for match in matches))
            with suppress(InputError):  # the scene's own check names it
                for image_id, index in last_index.items():
                    if image_id in scene.gt and index >= len(scene.poses(image_id).obj_ids):
                        message = f"there is a file for pose {index}, which the image does not have"
                        yield finding("stale-crop", relative(folder, stream.root), message, image_id)


def modal_findings(stream: Stream) -> list[Finding]:
    """The modal file must hold the COCO file's annotations, each with the box of its own mask."""
    path = modal_file(stream.coco_file)
    name = path.relative_to(stream.root).as_posix()
    try:
        modal = Coco.read_or_empty(path)
        amodal = Coco.read_or_empty(stream.coco_file)
    except InputError as error:
        return [finding("unreadable-file", name, error.cause)] if error.where == str(path) else []
    found = []
    for image_id, image in amodal.images.items():
        ours = modal.annotations.get(image_id, [])
        theirs = amodal.annotations.get(image_id, [])
        if [(one.category_id, one.area) for one in ours] != [(one.category_id, one.area) for one in theirs]:
            message = f"its annotations are not those of {stream.coco_file.name}"
            found.append(finding("modal-mismatch", name, message, image_id))
            continue
        for annotation in ours:
            box = visible_box(annotation, image.get("height"))
            if box and np.abs(np.subtract(box, annotation.bbox)).max() > 1:
                message = "a box is not that of its visible mask"
                found.append(finding("modal-mismatch", name, message, image_id, annotation.gt_id))
    return found
