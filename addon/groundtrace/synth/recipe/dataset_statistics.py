"""`--like`: measuring how real images were photographed, and making a recipe do the same.

Only ranges and shares are taken. No pixel and no single pose of the real images reaches the run.
"""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import PIL.Image
from msgspec import structs
from PIL import ExifTags

from ...core.camera import Camera
from ...core.errors import GroundtraceWarning, InputError
from ...core.mesh import FAR_ORIGIN
from ...core.messages import command, flag
from ...core.poses import Floats, transform
from ...datasets.bop.dataset import BopDataset
from ...datasets.bop.layout import find_dataset
from ...datasets.bop.scene import Scene
from ...datasets.bop.unit_check import UnitError
from ...datasets.image import Image, Instance
from ...datasets.reader import open_all_splits
from ...io.images import PHOTO_SUFFIXES, image_size, read_rgb
from ...io.mesh.model_files import read_model
from ...models.stable_poses import StablePoses, common_up, stable_poses
from ...sensors.camera_response import mean_brightness
from ...tools.camera_angles import camera_angles_deg, recipe_range
from ...tools.diagnose.image_size import resize_evidence
from ...tools.diagnose.scene_causes import cause_behind_units, find_cause
from ...tools.score.coco_yolo_folders import labelled_splits
from ...tools.score.ground_truth import Wanted
from .assets import ModelSource, files_in
from .box_sizes import measure_view_width_m
from .model_setup import mesh_reader
from .scene_variation import set_distances
from .schema import CameraSection, Intrinsics, PoseWeights, Recipe, ResponseRanges

T = TypeVar("T")

_MOST_IMAGES = 200
_SCENES_VERIFIED = 5
_SAME_SIZE = 0.1  # the share by which two exports of one model may differ
_SAME_UP = math.cos(math.radians(15))
_CROPPED_SPREAD = 0.02  # of the width: principal points that vary more come from crops of larger images
_LONGEST_SIDE_PX = 1280  # of what is rendered for photographs, whose full size no detector takes
_FILM_DIAGONAL_MM = math.hypot(36, 24)
_ASK_CHECK = "Run `groundtrace check` on the dataset, which says how to repair that"


@dataclass(frozen=True)
class OrientationStatistics:
    """What depends on knowing which way is up."""

    elevation_deg: tuple[float, float]
    roll_deg: tuple[float, float]
    poses: PoseWeights


@dataclass(frozen=True)
class DatasetStatistics:
    """What the images do not tell is None."""

    resolution: tuple[int, int]
    brightness: tuple[float, float]
    camera: Camera | None = None
    is_calibrated: bool = False
    """Whether `camera` is a dataset's calibration, and not worked out from EXIF's rough focal length."""
    distance_m: tuple[float, float] | None = None
    orientation: OrientationStatistics | None = None
    view_width_m: tuple[float, float] | None = None
    """From boxes, which give no distance: how many metres the image's width spans at the objects."""


@dataclass(frozen=True)
class _MatchedModel:
    """A model of the recipe, in the frame that the dataset's poses refer to."""

    up: Floats
    centre_m: Floats
    stable: StablePoses


def measure_dataset(
    real: Path, bands: Sequence[Sequence[ModelSource]], blender: Path | None, *, knows_distance: bool
) -> list[DatasetStatistics]:
    """Measures a dataset, whose objects are matched with the models by their BOP ids, or photographs.

    Each size band gets statistics of its own, as a screw is photographed from nearer than a chair.
    """
    if _holds(real, "scene_gt*.json") or _holds(real, "capture.json"):
        measured = _measure_poses(real, bands, blender)
    elif _holds(real, "scene_camera*.json"):
        measured = [_measure_without_poses(real)] * len(bands)
    else:
        measured = _measure_photographs(real, bands, blender)
    if not (knows_distance or measured[0].distance_m or measured[0].view_width_m):
        _warn(
            real,
            "its images have neither poses nor boxes, so how large the objects appear is not taken."
            f" Say how far away they are with {flag('distance')}",
        )
    return measured


def _holds(folder: Path, pattern: str) -> bool:
    return any(any(folder.glob("*/" * depth + pattern)) for depth in range(4))


def _measure_without_poses(real: Path) -> DatasetStatistics:
    """A BOP split whose ground truth is withheld, or not made yet: its scene with the most images."""
    scene = max(map(Scene, find_dataset(real).streams), key=lambda scene: len(scene.images))
    image_ids = _spread(sorted(scene.images))
    if not image_ids:
        raise InputError(real, "it has no image", "Give " + flag("like") + " photographs, or a BOP scene")
    _require_not_resized(scene, image_ids[0])
    camera = scene.camera(image_ids[0])
    brightness = _brightness([scene.stream.image_folder / scene.images[one] for one in image_ids])
    return DatasetStatistics((camera.width, camera.height), brightness, camera, is_calibrated=True)


def _measure_poses(
    real: Path, bands: Sequence[Sequence[ModelSource]], blender: Path | None
) -> list[DatasetStatistics]:
    dataset = open_all_splits(real)
    images = [dataset[index].without_distractors() for index in _spread(range(len(dataset)))]
    if not images:
        raise InputError(real, "it has no image", "Give " + flag("like") + " photographs, or a BOP scene")
    # Of several sensors, the one with most images. Its intrinsics may differ from image to image.
    ((sensor, _),) = Counter((image.sensor, image.size) for image in images).most_common(1)
    images = [image for image in images if (image.sensor, image.size) == sensor]
    camera = _camera(images, dataset if isinstance(dataset, BopDataset) else None)
    brightness = _brightness([image.require_rgb_file() for image in images])
    images = [image for image in images if image.instances]
    if not images:
        return [DatasetStatistics(sensor[1], brightness, camera, is_calibrated=True)] * len(bands)

    matched = _matched_models(images, [model for band in bands for model in band], real, blender)
    if isinstance(dataset, BopDataset):
        _require_right_poses(dataset, images)
    centres_m = [np.array([_centre_m(one, matched) for one in image.instances]) for image in images]
    if np.median(np.concatenate(centres_m)[:, 2]) <= 0:
        remedy = "If they are in OpenGL's axes, run " + command("repair", convention="opengl")
        raise InputError(real, "most of its poses lie behind the camera", remedy)
    distances_m = np.array([np.linalg.norm(in_image, axis=1).mean() for in_image in centres_m])
    orientation = _orientation(images, matched)
    if orientation is None:
        _warn(
            real,
            "most of its images do not show two or more of the models at rest on one surface, so the"
            " elevation, the roll and which way up the objects lie stay as the recipe has them",
        )
    return [
        DatasetStatistics(
            sensor[1],
            brightness,
            camera,
            is_calibrated=True,
            distance_m=recipe_range(distances_m[_showing(images, band)]),
            orientation=orientation,
        )
        for band in bands
    ]


def _showing(images: Sequence[Image], models: Sequence[ModelSource]) -> list[int]:
    """The indices of the images that show one of these models, or of all if none does."""
    obj_ids = {model.obj_id for model in models}
    shown = [{one.obj_id for one in image.instances} for image in images]
    return [index for index, own in enumerate(shown) if own & obj_ids] or list(range(len(images)))


def _require_right_poses(dataset: BopDataset, images: Sequence[Image]) -> None:
    """Poses in another unit or convention would give distances and angles that no camera had."""
    measured = {(image.scene, image.sensor) for image in images}
    sequences = [one for one in dataset.sequences if (one.scene, one.sensor) in measured]
    for sequence in _spread(sequences, _SCENES_VERIFIED):
        source = sequence.reader()
        try:
            cause = cause_behind_units(source) or find_cause(source)
        except UnitError as error:
            raise InputError(error.where, error.cause, _ASK_CHECK) from None
        if cause and cause.code == "pose-convention" and cause.correction.convention:
            raise InputError(cause.path, cause.message, cause.remedy)


def _spread(items: Sequence[T], most: int = _MOST_IMAGES) -> list[T]:
    """As many as are measured, from all over."""
    places = np.linspace(0, len(items) - 1, min(len(items), most)).astype(int)
    return [items[place] for place in places.tolist()]


def _brightness(files: Sequence[Path]) -> tuple[float, float]:
    return recipe_range([mean_brightness(read_rgb(file)) for file in files])


def _measure_photographs(
    real: Path, bands: Sequence[Sequence[ModelSource]], blender: Path | None
) -> list[DatasetStatistics]:
    """With the boxes of a COCO or YOLO folder, or without any labels."""
    labelled = [(image, split.classes) for split in labelled_splits(real) for image in split.images]
    boxes = [(image.labels(Wanted("visible")), classes) for image, classes in _spread(labelled)]
    files = [labels.rgb_file for labels, _ in boxes if labels.rgb_file]
    if not files and real.exists():
        files = files_in(real, PHOTO_SUFFIXES, deep=True)
    files = _spread([file for file in files if file.parent.name == "rgb"] or files)  # without depth and masks
    if not files:
        raise InputError(
            real, "it holds no photograph", "Give " + flag("like") + " photographs, or a BOP scene"
        )
    sizes = [image_size(file) for file in files]
    ((size, _),) = Counter(sizes).most_common(1)
    shrink = min(1.0, _LONGEST_SIDE_PX / max(size))
    width, height = round(size[0] * shrink), round(size[1] * shrink)
    lengths_mm = [_focal_length_35mm(file) for file, own in zip(files, sizes, strict=True) if own == size]
    camera = None
    known_mm = [length_mm for length_mm in lengths_mm if length_mm]
    if len(known_mm) > len(lengths_mm) / 2:
        focal_px = round(float(np.median(known_mm)) * math.hypot(width, height) / _FILM_DIAGONAL_MM, 1)
        camera = Camera(focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, width, height)
    brightness = _brightness(files)
    view_widths_m = [measure_view_width_m(boxes, size, band, mesh_reader(blender), real) for band in bands]
    return [DatasetStatistics((width, height), brightness, camera, view_width_m=one) for one in view_widths_m]


def _focal_length_35mm(file: Path) -> float:
    """0 if the photograph's EXIF data has none."""
    with PIL.Image.open(file) as photograph:
        length_mm = photograph.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    return length_mm if isinstance(length_mm, int) else 0


def _camera(images: Sequence[Image], bop: BopDataset | None) -> Camera:
    first = images[0]
    matrices = np.array([image.camera.K for image in images])
    K = np.median(matrices, axis=0)
    if np.ptp(matrices[:, :2, 2], axis=0).max() > _CROPPED_SPREAD * first.camera.width:
        K[:2, 2] = (np.array(first.size) - 1) / 2
    elif bop:
        sequence = next(
            one for one in bop.sequences if (one.scene, one.sensor) == (first.scene, first.sensor)
        )
        _require_not_resized(sequence.reader().scene, first.image_id)
    return Camera.from_matrix(K, *first.size, first.camera.lens)


def _require_not_resized(scene: Scene, image_id: int) -> None:
    if resized := resize_evidence(scene, image_id):
        cause = f"it seems resized by {resized.scale[0]:.3g} without its cam_K: {resized.evidence}"
        raise InputError(scene.stream.image_folder / scene.images[image_id], cause, _ASK_CHECK)


def _matched_models(
    images: Sequence[Image], models: Sequence[ModelSource], real: Path, blender: Path | None
) -> dict[int | None, _MatchedModel]:
    """By BOP id, after checking that the dataset means the same model by it."""
    shown = {one.obj_id: one for image in images for one in image.instances}
    matched: dict[int | None, _MatchedModel] = {}
    for model in models:
        if model.obj_id is None or model.obj_id not in shown:
            continue
        box = shown[model.obj_id].model_box_m
        if box is not None and abs(box.diagonal / model.diameter_m - 1) > _SAME_SIZE:
            raise InputError(
                real,
                f"its object {model.obj_id} is {box.diagonal:.3g} m across, and `{model.name}`, which has"
                f" that id in the recipe, is {model.diameter_m:.3g} m",
                "Give " + flag("models") + " this dataset's models, or give the recipe's classes its ids",
            )
        if box is None and np.linalg.norm(model.centre_m) > FAR_ORIGIN * model.diameter_m:
            raise InputError(
                real,
                f"`{model.name}` lies far from its origin, and the dataset has no model that shows whether"
                " its poses refer to that origin or to the centre",
                "Put its `models` folder beside its splits",
            )
        centre_m = np.array(model.centre_m) if box is None else box.centre
        vertices_m = read_model(Path(model.path), body=model.body, blender=blender).vertices * model.to_metres
        stable = stable_poses(vertices_m + centre_m - model.centre_m)
        matched[model.obj_id] = _MatchedModel(np.eye(3)["xyz".index(model.up)], centre_m, stable)
    return matched


def _centre_m(instance: Instance, matched: dict[int | None, _MatchedModel]) -> Floats:
    """The model's centre in the camera's frame, wherever it has its origin."""
    centre_m = np.zeros(3)
    if instance.obj_id in matched:
        centre_m = matched[instance.obj_id].centre_m
    elif instance.model_box_m is not None:
        centre_m = instance.model_box_m.centre
    return transform(instance.camera_from_model, centre_m)


def _orientation(
    images: Sequence[Image], matched: dict[int | None, _MatchedModel]
) -> OrientationStatistics | None:
    camera_ups = []
    kinds: Counter[str] = Counter()
    for image in images:
        posed = [
            (matched[one.obj_id], one.camera_from_model) for one in image.instances if one.obj_id in matched
        ]
        up = common_up([(model.stable, camera_from_model) for model, camera_from_model in posed])
        if up is not None:
            camera_ups.append(up)
            kinds.update(
                _pose_kind(model, up @ camera_from_model[:3, :3]) for model, camera_from_model in posed
            )
    if len(camera_ups) < len(images) / 2:
        return None
    shares = {kind: round(number / kinds.total(), 1) for kind, number in kinds.items()}
    elevations_deg, rolls_deg = camera_angles_deg(camera_ups)
    return OrientationStatistics(recipe_range(elevations_deg), recipe_range(rolls_deg), PoseWeights(**shares))


def _pose_kind(model: _MatchedModel, up_in_model: Floats) -> str:
    if up_in_model @ model.up > _SAME_UP:
        return "upright"
    return "stable" if (model.stable.ups @ up_in_model).max() > _SAME_UP else "tumbled"


def match_dataset(
    recipe: Recipe, statistics: DatasetStatistics, model_size_m: float, *, keeps_optics: bool
) -> None:
    """Changes the recipe's camera, its response, its camera zones and the poses of its classes.

    `model_size_m` is the median diagonal of the models that this recipe shows.
    """
    if not keeps_optics:
        recipe.camera = _with_optics(recipe.camera, statistics)
    section = recipe.camera
    section.response = structs.replace(
        section.response or ResponseRanges(), brightness=statistics.brightness, exposure_ev=0.0
    )
    section.distance_m = section.distance_m or statistics.distance_m
    if statistics.view_width_m and not section.distance_m:
        sizes = [float(f"{model_size_m / width_m:.3g}") for width_m in statistics.view_width_m]
        set_distances(section, object_size=(min(sizes), max(sizes)))
    orientation = statistics.orientation
    if orientation is None:
        return
    for camera_zone in section.zones:
        camera_zone.elevation_deg = orientation.elevation_deg
        camera_zone.roll_deg = orientation.roll_deg
    used = {group.zone or recipe.spawn_zones[0].name for group in recipe.classes}
    for zone in (zone for zone in recipe.spawn_zones if zone.name in used):
        if zone.placement == "scatter":
            zone.poses = orientation.poses
            zone.assume_up = True
        else:
            _warn(
                flag("like"),
                f"which way up the objects lie is not taken for the spawn zone `{zone.name}`,"
                " as that needs `placement: scatter`",
            )


def _with_optics(section: CameraSection, statistics: DatasetStatistics) -> CameraSection:
    if section.fov_deg is None and not statistics.is_calibrated:  # the recipe's calibration knows better
        return section
    camera = statistics.camera
    if camera is None:
        return structs.replace(section, resolution=statistics.resolution)
    return structs.replace(
        section,
        resolution=statistics.resolution,
        intrinsics=Intrinsics(fx=camera.fx, fy=camera.fy, cx=camera.cx, cy=camera.cy),
        fov_deg=None,
        file=None,
        zoom=1.0,
        distortion=camera.lens and list(camera.lens.coefficients),
        distortion_model=camera.lens and camera.lens.model,
        rig=[],
    )


def _warn(where: object, text: str) -> None:
    warnings.warn(f"{where}: {text}.", GroundtraceWarning, stacklevel=3)
