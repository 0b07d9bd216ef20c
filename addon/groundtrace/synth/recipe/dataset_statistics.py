"""`--like`: measuring how a real dataset was photographed, and making a recipe do the same.

Only ranges and directions are taken. No pixel and no pose of the real images reaches the run.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...core.camera import Camera
from ...core.errors import GroundtraceWarning, InputError
from ...core.messages import flag
from ...core.poses import Floats, transform
from ...datasets.image import Image, Instance
from ...datasets.reader import open_dataset
from ...io.images import read_rgb
from ...io.mesh.model_files import read_model
from ...models.stable_poses import StablePoses, common_up, stable_poses
from ...sensors.camera_response import mean_brightness
from ...tools.camera_angles import camera_angles_deg, recipe_range
from .assets import ModelSource
from .schema import CameraZone, Intrinsics, PoseWeights, Recipe, ResponseRanges, Vector

_MOST_IMAGES = 200
_UPS_PER_MODEL = 16
_SAME_SIZE = 0.1  # the share by which two exports of one model may differ


@dataclass(frozen=True)
class OrientationStatistics:
    """What depends on knowing which way is up."""

    elevation_deg: tuple[float, float]
    roll_deg: tuple[float, float]
    up_directions: dict[str, list[Vector]]
    """By a model's name."""


@dataclass(frozen=True)
class DatasetStatistics:
    camera: Camera
    distance_m: tuple[float, float]
    brightness: tuple[float, float]
    lying: OrientationStatistics | None


def measure_dataset(real: Path, models: Sequence[ModelSource], blender: Path | None) -> DatasetStatistics:
    """Measures images from all over the dataset. Its objects are matched with `models` by their BOP ids."""
    dataset = open_dataset(real)
    places = np.unique(np.linspace(0, len(dataset) - 1, min(len(dataset), _MOST_IMAGES)).astype(int))
    images = [dataset[int(place)].without_distractors() for place in places]
    images = [image for image in images if image.instances]
    if not images:
        raise InputError(real, "it has no image with a posed object", "Give " + flag("like") + " a BOP scene")
    # Of several sensors, the one with most images. Its intrinsics may differ from image to image.
    ((sensor, _),) = Counter((image.sensor, image.size) for image in images).most_common(1)
    images = [image for image in images if (image.sensor, image.size) == sensor]
    K = np.median([image.camera.K for image in images], axis=0)

    by_id = {model.obj_id: model for model in models if model.obj_id is not None}
    known = _known_bodies(images, by_id, real, blender)
    distances_m = [np.mean([_distance_m(one, known) for one in image.instances]) for image in images]
    lying = _lying(images, known, by_id)
    if lying is None:
        _warn(
            real,
            "most of its images do not show two or more of the models at rest on one surface, so the"
            " elevation, the roll and which way up the objects lie stay as the recipe has them",
        )
    # Each image is read by itself: one that kept its pixels would hold them until the end.
    brightness = [mean_brightness(read_rgb(image.require_rgb_file())) for image in images]
    camera = Camera.from_matrix(K, *images[0].size, images[0].camera.lens)
    return DatasetStatistics(camera, recipe_range(distances_m), recipe_range(brightness), lying)


def match_dataset(recipe: Recipe, statistics: DatasetStatistics) -> None:
    """Changes the recipe's camera, its response, its camera zones and the poses of its classes."""
    camera = statistics.camera
    zones = [_zone_alike(zone, statistics) for zone in recipe.camera.zones]
    response = replace(
        recipe.camera.response or ResponseRanges(), brightness=statistics.brightness, exposure_ev=0.0
    )
    recipe.camera = replace(
        recipe.camera,
        resolution=(camera.width, camera.height),
        intrinsics=Intrinsics(fx=camera.fx, fy=camera.fy, cx=camera.cx, cy=camera.cy),
        fov_deg=None,
        file=None,
        distortion=camera.lens and list(camera.lens.coefficients),
        distortion_model=camera.lens and camera.lens.model,
        rig=[],
        zones=zones,
        response=response,
    )
    if statistics.lying is None:
        return
    used = {group.zone or recipe.spawn_zones[0].name for group in recipe.classes}
    for zone in (zone for zone in recipe.spawn_zones if zone.name in used):
        if zone.placement == "scatter":
            zone.poses = PoseWeights(upright=1.0)
        else:
            _warn(
                flag("like"),
                f"which way up the objects lie is not taken for the spawn zone `{zone.name}`,"
                " as that needs `placement: scatter`",
            )
    for group in recipe.classes:
        group.up_directions = statistics.lying.up_directions


def _zone_alike(zone: CameraZone, statistics: DatasetStatistics) -> CameraZone:
    zone = replace(zone, distance_m=statistics.distance_m)
    if statistics.lying is None:
        return zone
    return replace(zone, elevation_deg=statistics.lying.elevation_deg, roll_deg=statistics.lying.roll_deg)


def _known_bodies(
    images: Sequence[Image], by_id: dict[int, ModelSource], real: Path, blender: Path | None
) -> dict[int | None, StablePoses]:
    """The stable poses of every model, after checking that the dataset means the same model by each id."""
    shown = {one.obj_id: one for image in images for one in image.instances}
    known: dict[int | None, StablePoses] = {}
    for obj_id, model in by_id.items():
        box = shown[obj_id].model_box_m if obj_id in shown else None
        if box is not None and abs(box.diagonal / model.diameter_m - 1) > _SAME_SIZE:
            raise InputError(
                real,
                f"its object {obj_id} is {box.diagonal:.3g} m across, and `{model.name}`, which has that id"
                f" in the recipe, is {model.diameter_m:.3g} m",
                "Give " + flag("models") + " this dataset's models, or give the recipe's classes its ids",
            )
        known[obj_id] = stable_poses(
            read_model(Path(model.path), body=model.body, blender=blender).vertices * model.to_metres
        )
    return known


def _distance_m(instance: Instance, known: dict[int | None, StablePoses]) -> float:
    """To the middle of the model, wherever it has its origin."""
    middle = np.zeros(3)
    if instance.obj_id in known:
        middle = known[instance.obj_id].corners.mean(axis=0)
    return float(np.linalg.norm(transform(instance.camera_from_model, middle)))


def _lying(
    images: Sequence[Image], known: dict[int | None, StablePoses], by_id: dict[int, ModelSource]
) -> OrientationStatistics | None:
    camera_ups = []
    model_ups: dict[int | None, list[Floats]] = defaultdict(list)
    for image in images:
        instances = [one for one in image.instances if one.obj_id in known]
        up = common_up([(known[one.obj_id], one.camera_from_model) for one in instances])
        if up is None:
            continue
        camera_ups.append(up)
        for one in instances:
            model_ups[one.obj_id].append(one.camera_from_model[:3, :3].T @ up)
    if len(camera_ups) < len(images) / 2:
        return None

    up_directions = {}
    rng = np.random.default_rng(0)
    for obj_id, model in by_id.items():
        if obj_id in model_ups:
            ups = rng.permutation(np.array(model_ups[obj_id]))[:_UPS_PER_MODEL]
        else:  # the dataset does not show it
            ups = rng.choice(known[obj_id].ups, _UPS_PER_MODEL, p=known[obj_id].chances)
        up_directions[model.name] = [(x, y, z) for x, y, z in (ups.round(2) + 0.0).tolist()]
    elevations_deg, rolls_deg = camera_angles_deg(camera_ups)
    return OrientationStatistics(recipe_range(elevations_deg), recipe_range(rolls_deg), up_directions)


def _warn(where: object, text: str) -> None:
    warnings.warn(f"{where}: {text}.", GroundtraceWarning, stacklevel=3)
