"""`import`: turns folders of photographs, with or without depth, into a BOP dataset that can be labelled."""

import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.lens_remap import lens_fault
from ..core.messages import count, flag
from ..core.poses import Floats, nearest_rigid, transform
from ..datasets.bop.dataset import Source
from ..datasets.bop.image_files import depth_png, fitting_depth_scale
from ..datasets.bop.layout import Stream, subfolders
from ..datasets.bop.models import INFO_NAME, Models
from ..datasets.bop.results_csv import read_results_csv
from ..datasets.bop.scene import Scene, camera_entry, root_camera
from ..datasets.bop.writer import ImageEntries, write_scene
from ..datasets.splits import mark_as_own
from ..io.calibration import CalibrationFile
from ..io.files import list_names, rename, require_new_folder, write_json
from ..io.images import (
    PHOTO_SUFFIXES,
    encode_png,
    image_size,
    is_deep_grey,
    is_stored_upright,
    read_channel,
    read_rgb,
    require_decodable,
)
from ..jobs.journal import Change
from ..jobs.pool import Pool, Workers, open_pool
from ..jobs.progress import Progress, ProgressCounter, silent
from .camera_poses import CharucoBoard, match_camera_poses, read_camera_poses
from .edit_poses import EditedScene
from .options import ImportOptions, PoseOptions
from .prepare_models import ModelsOptions, survey_models

SPLIT = "test"
NO_SYMMETRIES = f"{INFO_NAME} lists no symmetries, as they were not searched for"
_COLOR_FOLDERS = ("rgb", "color")
_DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
_COPIED_SUFFIXES = {".png": ".png", ".jpg": ".jpg", ".jpeg": ".jpg"}
_FLOAT_STEP_MM = 0.1
_NEAR_PERCENTILE = 10
_PLAUSIBLE_DEPTH_M = (0.03, 30.0)
# How far the near parts of a depth image may lie, in diameters of the largest model.
_FARTHEST_IF_ASSUMED = 40
_FARTHEST_IF_GIVEN = 200
_BOARD_MISMATCH = 0.05  # of the distance, between the board's pose and the depth at its corners
_NAMES_SHOWN = 5


@dataclass
class ImportResult:
    dataset: Path
    scenes: int = 0
    images: int = 0
    depth_images: int = 0
    camera_poses: int = 0
    models: int = 0
    poses: int = 0
    notes: list[str] = field(default_factory=list)


class _Capture(NamedTuple):
    photograph: Path
    depth: Path | None


@dataclass(frozen=True)
class _ImageSettings:
    camera: Camera
    depth_scale_mm: float
    farthest_m: float
    options: ImportOptions
    suffix: str = ".png"


def import_captures(
    folder: str | PathLike[str],
    out: str | PathLike[str],
    *,
    camera: str | PathLike[str],
    models: str | PathLike[str],
    options: ImportOptions = ImportOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> ImportResult:
    """Writes real captures as the split `test` of a new BOP dataset, whole or not at all.

    Args:
        folder: Photographs, or `rgb/` and `depth/` whose files pair up by their stems. A folder of such
            folders gives one scene each. Images are numbered from 0 in the order of their names.
        out: A new folder for the dataset.
        camera: The colour camera's calibration. The depth must be registered to that camera.
        models: Mesh files, or a BOP models folder, whose ids are kept. Every model keeps its origin.
        options: The units, and where camera poses and first guesses of the objects' poses come from.
        workers: The number of processes. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `dataset` is the new root. `scenes`, `images`, `depth_images`, `camera_poses`, `models` and `poses`
        count what it holds, and `notes` says what else to know.

    Raises:
        InputError: A file has no partner or another size than the calibration's, the depth's scale is not
            plausible, or `out` exists.

    Example:
        >>> groundtrace.import_captures("captures", "real", camera="camera.yaml", models="run/bop/models")
    """
    out = Path(out).absolute()
    require_new_folder(out)
    scenes = _find_scenes(Path(folder).absolute(), Path(models).resolve())
    captures = [capture for scene in scenes for capture in scene]
    _refuse_depth_among([capture.photograph for capture in captures])
    calibration = CalibrationFile.read(Path(camera))
    color_camera = _camera_of(calibration, captures)
    camera_poses = {}
    if options.camera_poses:
        path = Path(options.camera_poses)
        named = read_camera_poses(path, options.colmap_scale)
        camera_poses = match_camera_poses(named, [capture.photograph for capture in captures], path)
    result = ImportResult(out, len(scenes), len(captures), sum(one.depth is not None for one in captures))
    if options.depth_scale_mm and not result.depth_images:
        raise InputError(
            flag("depth-scale"), "there is no depth/ folder beside the photographs", "Leave it out"
        )

    # An empty folder may be a mount point, which nothing can be renamed onto or into from outside.
    home = out if out.exists() else out.parent
    home.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".import-", dir=home) as scratch,
        open_pool(workers, len(captures), image_px=color_camera.image.area) as pool,
    ):
        root = Path(scratch, out.name)
        largest_m = _write_models(Path(models), root / "models", options, result, pool, progress)
        settings = _settings(calibration, color_camera, largest_m, options)
        counter = ProgressCounter(progress, "Importing", len(captures))
        streams = [Stream(root, root / SPLIT / f"{number:06d}") for number in range(len(scenes))]
        unposed = []
        for stream, scene in zip(streams, scenes, strict=True):
            unposed += _write_scene(stream, scene, settings, camera_poses, pool, counter)
        result.camera_poses = len(captures) - len(unposed)
        result.notes += _missing_camera_poses(unposed, result, options)
        depth_scale = Scene(streams[0]).cameras[0]["depth_scale"]
        write_json(root / "camera.json", root_camera(color_camera, depth_scale))
        mark_as_own(root, SPLIT)
        if options.poses:
            result.poses = _add_estimates(Path(options.poses), streams, options, pool, progress)
        for source, target in (
            [(one, out / one.name) for one in root.iterdir()] if home == out else [(root, out)]
        ):
            rename(source, target)
    return result


def _files_by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in (folder / name for name in sorted(list_names(folder)) if not name.startswith(".")):
        if path.suffix.lower() in suffixes and files.setdefault(path.stem, path) != path:
            raise InputError(path, f"{files[path.stem].name} has the same stem", "Keep one of the two")
    return files


def _captures_in(folder: Path) -> list[_Capture]:
    below = {path.name.lower(): path for path in subfolders(folder)}
    colors = next((below[name] for name in _COLOR_FOLDERS if name in below), folder)
    photographs = _files_by_stem(colors, PHOTO_SUFFIXES)
    if "depth" not in below:
        if colors != folder and (misnamed := next((name for name in below if "depth" in name), None)):
            raise InputError(below[misnamed], "its depth would not be read", "Name it depth, or move it away")
        return [_Capture(photograph, None) for photograph in photographs.values()]
    depths = _files_by_stem(below["depth"], _DEPTH_SUFFIXES)
    if unpaired := sorted(photographs.keys() ^ depths.keys()):
        lacking = "depth image" if unpaired[0] in photographs else "photograph"
        cause = f"it has no {lacking} of the same stem"
        if len(unpaired) > 1:
            cause += f", and {', '.join(unpaired[1:_NAMES_SHOWN])} have no partner either"
        remedy = "Name each pair alike, or move the odd files away. Depth is read from PNG, TIFF and NPY"
        raise InputError((photographs | depths)[unpaired[0]], cause, remedy)
    return [_Capture(photograph, depths[stem]) for stem, photograph in photographs.items()]


def _find_scenes(folder: Path, models: Path) -> list[list[_Capture]]:
    remedy = "Give a folder of photographs, one with rgb/ and depth/, or a folder of such folders"
    if not folder.is_dir():
        raise InputError(folder, "there is no such folder", remedy)
    own = _captures_in(folder)
    others = [path for path in sorted(subfolders(folder)) if path.resolve() != models]
    if own and own[0].photograph.parent != folder:
        return [own]
    scenes = list(filter(None, (_captures_in(path) for path in others if path.name.lower() != "depth")))
    if own and scenes:
        cause = f"it holds photographs, and so does {scenes[0][0].photograph.parent}"
        raise InputError(folder, cause, "Put each scene's photographs into a folder of their own")
    if not own and not scenes:
        raise InputError(folder, "it holds no photographs", remedy)
    return scenes or [own]


def _refuse_depth_among(photographs: list[Path]) -> None:
    """A monochrome camera's images may have 16 bits too, but then all of them do."""
    deep = list(filter(is_deep_grey, photographs))
    if 0 < len(deep) < len(photographs):
        cause = "it has one channel of 16 bits or more, as depth has and the other photographs have not"
        raise InputError(deep[0], cause, "Put the photographs into rgb/, and the depth into depth/")


def _camera_of(calibration: CalibrationFile, captures: list[_Capture]) -> Camera:
    if calibration.is_pair:
        raise InputError(calibration.path, "it describes two cameras", "Give the colour camera's calibration")
    size = calibration.size or image_size(captures[0].photograph)
    for capture in captures:
        width, height = image_size(capture.photograph)
        if (width, height) != size:
            other = calibration.path if calibration.size else captures[0].photograph
            cause = f"it is {width}x{height}, and {other.name} is for {size[0]}x{size[1]}"
            raise InputError(
                capture.photograph, cause, "Give images as the camera took them, and their calibration"
            )
    camera = calibration.camera(size)
    if fault := lens_fault(camera):
        raise InputError(calibration.path, f"it has a lens distortion, and {fault}", "Calibrate again")
    return camera


def _write_models(
    source: Path, folder: Path, options: ImportOptions, result: ImportResult, pool: Pool, progress: Progress
) -> float:
    """Returns the largest model's diagonal in metres."""
    given = Models(source)
    if given.files and given.files.keys() <= given.info.keys() and options.units in (None, "mm"):
        ignore = shutil.ignore_patterns(".*", "*.pkl")
        shutil.copytree(source, folder, ignore=ignore, copy_function=shutil.copyfile)
    else:
        how = ModelsOptions(units=options.units, out=folder, keep_origin=True, symmetries=options.symmetries)
        result.notes += survey_models(source, options=how, workers=pool, progress=progress).notes
        if not options.symmetries:
            result.notes.append(NO_SYMMETRIES)
    models = Models(folder)
    result.models = len(models.files)
    boxes = filter(None, map(models.declared_box, models.files))
    return max((box.diagonal / 1000 for box in boxes), default=np.inf)


def _settings(
    calibration: CalibrationFile, camera: Camera, largest_m: float, options: ImportOptions
) -> _ImageSettings:
    scale_mm = options.depth_scale_mm or calibration.depth_scale_mm
    diameters = _FARTHEST_IF_GIVEN if options.depth_scale_mm else _FARTHEST_IF_ASSUMED
    return _ImageSettings(camera, scale_mm or 1.0, min(diameters * largest_m, _PLAUSIBLE_DEPTH_M[1]), options)


def _direct(root: Path) -> Change:
    """Writes each file where it belongs, as the whole dataset is staged."""
    return Change(root, staging=root)


def _write_scene(
    stream: Stream,
    captures: list[_Capture],
    settings: _ImageSettings,
    camera_poses: dict[Path, Floats],
    pool: Pool,
    counter: ProgressCounter,
) -> list[Path]:
    """Returns the photographs that have no camera pose."""
    # BOP's loaders expect one format in a scene, and ignore EXIF.
    suffixes = {_COPIED_SUFFIXES.get(capture.photograph.suffix.lower()) for capture in captures}
    if suffixes == {".jpg"} and all(is_stored_upright(capture.photograph) for capture in captures):
        settings = replace(settings, suffix=".jpg")
    stream.image_folder.mkdir(parents=True)
    if captures[0].depth:
        stream.depth_folder.mkdir()
    size = settings.camera.width, settings.camera.height
    unposed = []
    written = pool.map(partial(_write_image, stream, settings), enumerate(captures))
    with write_scene(Scene(stream), _direct(stream.root), "replace") as writer:
        for image_id, (depth_scale, from_board) in enumerate(written):
            photograph = captures[image_id].photograph
            camera_from_world = camera_poses.get(photograph, from_board)
            if camera_from_world is None:
                unposed.append(photograph)
            entry = camera_entry(settings.camera, depth_scale, camera_from_world)
            labels = ImageEntries(image_id, size, pose_rows=[], camera=entry, info_rows=[], annotations=[])
            writer.add(replace(labels, file_name=f"rgb/{image_id:06d}{settings.suffix}"))
            counter.step()
    names = [capture.photograph.name for capture in captures]
    writer.log("import", model_unit="mm", pose_unit="mm", photographs=names)
    return unposed


def _write_image(
    stream: Stream, settings: _ImageSettings, numbered: tuple[int, _Capture]
) -> tuple[float, Floats | None]:
    """Returns the image's `depth_scale`, and its `camera_from_world` if it shows the board."""
    image_id, (photograph, depth_file) = numbered
    target = stream.image_folder / f"{image_id:06d}{settings.suffix}"
    if _COPIED_SUFFIXES.get(photograph.suffix.lower()) == settings.suffix and is_stored_upright(photograph):
        require_decodable(photograph)
        shutil.copyfile(photograph, target)
    else:
        target.write_bytes(encode_png(read_rgb(photograph)))
    depth_m = None
    depth_scale = 1.0
    if depth_file:
        depth_m, depth_scale = _read_depth(depth_file, settings)
        (stream.depth_folder / f"{image_id:06d}.png").write_bytes(depth_png(depth_m, depth_scale))

    options = settings.options
    if not (options.board and options.square_mm):
        return depth_scale, None
    marker_mm = options.marker_mm or 0.75 * options.square_mm
    board = CharucoBoard(options.board, options.square_mm / 1000, marker_mm / 1000, options.dictionary)
    found = board.locate(read_rgb(photograph), settings.camera)
    if found and depth_m is not None:
        _require_same_scale(photograph, found[1], depth_m, settings.camera)
    return depth_scale, found[0] if found else None


def _read_depth(path: Path, settings: _ImageSettings) -> tuple[Floats, float]:
    """The depth in metres, and the `depth_scale` that stores it without loss."""
    stored = _read_array(path) if path.suffix.lower() == ".npy" else read_channel(path)
    camera = settings.camera
    if stored.shape != camera.image.shape:
        cause = (
            f"it is {stored.shape[1]}x{stored.shape[0]}, and its photograph is {camera.width}x{camera.height}"
        )
        raise InputError(path, cause, "Register the depth to the colour camera, as the sensor's SDK can")
    if stored.itemsize == 1:
        raise InputError(
            path, "it has 8 bits, as a picture of depth has", "Save the measurements, in 16 bits"
        )
    depth_m = np.where(np.isfinite(stored) & (stored > 0), stored, 0) * (settings.depth_scale_mm / 1000)
    if not depth_m.any():
        return depth_m, settings.depth_scale_mm
    near_m, median_m = np.percentile(depth_m[depth_m > 0], [_NEAR_PERCENTILE, 50])
    if median_m < _PLAUSIBLE_DEPTH_M[0] or near_m > settings.farthest_m:
        cause = (
            f"at {settings.depth_scale_mm:g} mm a unit, its median depth is {median_m:.3g} m,"
            " which is not plausible for these models"
        )
        remedy = "Give the millimetres in one unit with " + flag("depth-scale") + ": 1000 for metres"
        raise InputError(path, cause, remedy)
    step_mm = _FLOAT_STEP_MM if stored.dtype.kind == "f" else settings.depth_scale_mm
    return depth_m, fitting_depth_scale(min(float(depth_m.max()), 10 * median_m), step_mm)


def _read_array(path: Path) -> Any:
    try:
        values = np.squeeze(np.load(path))
    except (ValueError, EOFError):
        values = np.empty(0)
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise InputError(path, "it is no array of height x width numbers", "Save the depth with numpy.save")
    return values


def _require_same_scale(photograph: Path, corners_m: Floats, depth_m: Floats, camera: Camera) -> None:
    columns, rows = np.rint(camera.project(corners_m)).astype(int).T
    measured_m = depth_m[rows.clip(0, camera.height - 1), columns.clip(0, camera.width - 1)]
    ratios = (measured_m / corners_m[:, 2])[measured_m > 0]
    if len(ratios) > len(corners_m) / 2 and abs(np.median(ratios) - 1) > _BOARD_MISMATCH:
        cause = f"its depth puts the board {np.median(ratios):.3g} times as far away as the board's size does"
        remedy = (
            "Measure the printed squares for " + flag("square-mm") + ", or correct " + flag("depth-scale")
        )
        raise InputError(photograph, cause, remedy)


def _missing_camera_poses(unposed: list[Path], result: ImportResult, options: ImportOptions) -> list[str]:
    if options.board and not result.camera_poses:
        remedy = "Check its squares across and down in " + flag("board")
        raise InputError(unposed[0].parent, "no photograph shows the board", remedy)
    if not unposed or not result.camera_poses:
        return []
    names = ", ".join(path.name for path in unposed[:_NAMES_SHOWN])
    return [f"There is no camera pose for {count(len(unposed), 'image')}, such as {names}"]


def _add_estimates(
    path: Path, streams: list[Stream], options: ImportOptions, pool: Pool, progress: Progress
) -> int:
    """Adds an estimator's poses, with labels, and returns their number."""
    estimates = read_results_csv(path)
    root = streams[0].root
    source = Source.of(PoseOptions(), root)
    by_scene = defaultdict(list)
    for scene_id, *row in zip(*estimates, strict=True):
        if options.min_score is None or row[2] >= options.min_score:
            by_scene[int(scene_id)].append(row)
    if not by_scene:
        raise InputError(
            path, "it holds no pose of a high enough score", "Give the estimates for these images"
        )
    for scene_id, rows in by_scene.items():
        if not 0 <= scene_id < len(streams):
            raise InputError(
                path, f"it names scene {scene_id}", f"Number the scenes from 0 to {len(streams) - 1}"
            )
        scene = EditedScene(source.for_scene(Scene(streams[scene_id])))
        for image_id, obj_id, _, matrix in rows:
            place = f"scene {scene_id}, image {image_id}, object {obj_id}"
            if image_id not in scene.reader.scene.gt:
                remedy = "Number each scene's images from 0, in the order of their names"
                raise InputError(path, f"{place}: there is no such image", remedy)
            if obj_id not in source.models.files:
                known = ", ".join(map(str, sorted(source.models.files)))
                raise InputError(path, f"{place}: there is no such model", f"Use the models' ids: {known}")
            if (camera_from_model := nearest_rigid(matrix)) is None:
                raise InputError(path, f"{place}: R is no rotation", "Write R row by row")
            if np.linalg.norm(matrix[:3, 3]) < scene.mesh_m(obj_id).diagonal / 10:
                raise InputError(
                    path, f"{place}: t puts the camera inside the object", "Write t in millimetres"
                )
            if transform(camera_from_model, scene.mesh_m(obj_id).corners)[:, 2].max() <= 0:
                remedy = "Use OpenCV's axes, in which the camera looks along +z"
                raise InputError(path, f"{place}: the object is behind the camera", remedy)
            scene.add(int(image_id), int(obj_id), camera_from_model, "estimated")
        scene.stage(_direct(root), "import", PoseOptions(), pool, progress)
    return sum(map(len, by_scene.values()))
