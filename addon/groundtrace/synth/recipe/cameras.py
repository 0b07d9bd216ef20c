"""Resolves a recipe's `camera` into one camera or a rig. All that is wrong with it is found here."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.camera import Camera, RigSensor
from ...core.errors import InputError
from ...core.lens import Lens, parse_lens
from ...core.lens_remap import label_pinhole, lens_fault
from ...core.poses import METRES_PER, Floats, nearest_rigid
from ...io.calibration import CalibrationFile
from ...io.images import require_supported_size
from .assets import existing
from .loader import REMEDY
from .schema import CameraSection, CameraZone, Optics, SensorSection

_LONGEST_UNNAMED_BASELINE = 1.0  # longer, and T may as well be in centimetres or in squares of the board
_LONGEST_BASELINE_M = 10.0  # longer, and it was surely typed in millimetres
_FARTHEST_CAMERA_M = 100.0  # likewise
_SMALLEST_SIDE_PX = 8
_SIDES = ("left", "right")


def resolve_cameras(
    section: CameraSection, recipe: Path, resolution: tuple[int, int] | None
) -> tuple[Camera, list[RigSensor]]:
    """The camera that the zones place, and the rig, which is empty for a single camera.

    `resolution` resizes that camera, and a rig's other sensors by the same factor.

    Raises:
        InputError: A calibration is wrong, or a lens cannot be inverted.
    """
    for zone in section.zones:
        if zone.world_from_camera:
            fixed_pose(zone, recipe)
    if not section.rig:
        camera = _camera(section, "camera", recipe, None)
        return _renderable(
            camera.resized(*resolution) if resolution else camera, section, "camera", recipe
        ), []
    for key in Optics.__struct_fields__:
        if getattr(section, key) is not None:
            raise InputError(recipe, f"camera.{key}: beside `rig`, it belongs to a sensor", REMEDY)
    names = [sensor.name.lower() for sensor in section.rig]
    rig: list[RigSensor] = []
    scale = 1.0
    for index, sensor in enumerate(section.rig):
        key = f"camera.rig[{index}]"
        if names.index(sensor.name.lower()) < index:
            raise InputError(recipe, f"camera.rig: the name `{sensor.name}` is used twice", REMEDY)
        camera = _camera(sensor, key, recipe, _side(section.rig, index))
        if resolution and index == 0:
            scale = resolution[0] / camera.width
            camera = camera.resized(*resolution)
        elif resolution:
            camera = camera.resized(round(scale * camera.width), round(scale * camera.height))
        first_from_sensor = _first_from_sensor(section.rig, rig, key, recipe)
        rig.append(
            RigSensor(sensor.name, _renderable(camera, sensor, key, recipe), first_from_sensor.tolist())
        )
    return rig[0].camera, rig


def fixed_pose(zone: CameraZone, recipe: Path) -> Floats:
    """The zone's `world_from_camera`, made exactly rigid."""
    key = f"camera.zones: world_from_camera of `{zone.name}`"
    alone = CameraZone(name=zone.name, weight=zone.weight, world_from_camera=zone.world_from_camera)
    for name in zone.__struct_fields__:
        if getattr(zone, name) != getattr(alone, name):
            raise InputError(
                recipe, f"{key} fixes the camera, so it takes no `{name}`", "Give only one of them"
            )
    matrix = _rigid(zone.world_from_camera, key, recipe)
    if (distance_m := np.linalg.norm(matrix[:3, 3])) > _FARTHEST_CAMERA_M:
        cause = f"{key} is {distance_m:.4g} m from the origin, over {_FARTHEST_CAMERA_M:g} m"
        raise InputError(recipe, cause, "Give its shift in metres")
    return matrix


def _rigid(rows: object, key: str, recipe: Path) -> Floats:
    matrix = nearest_rigid(np.array(rows))
    if matrix is None:
        cause = f"{key}: it is not a rotation and a shift, over a last row of 0, 0, 0, 1"
        raise InputError(recipe, cause, "Type it row by row, with four decimals or more")
    return matrix


def _side(rig: list[SensorSection], index: int) -> int:
    """Which of a stereo file's two cameras is meant. Sensors that do not say take the free ones in turn."""
    sensor = rig[index]
    if sensor.side:
        return _SIDES.index(sensor.side)
    sharing = [other for other in rig if _is_same_file(other.file, sensor.file)]
    named = {other.side for other in sharing}
    free = [side for side, name in enumerate(_SIDES) if name not in named]
    turn = sum(not other.side for other in rig[:index] if other in sharing)
    return free[turn] if turn < len(free) else len(_SIDES)


def _is_same_file(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and Path(one).resolve() == Path(other).resolve()


def _calibration(name: str, key: str, recipe: Path) -> CalibrationFile:
    return CalibrationFile.read(existing(name, recipe, key))


def _camera(optics: Optics, key: str, recipe: Path, side: int | None) -> Camera:
    if sum(value is not None for value in (optics.fov_deg, optics.intrinsics, optics.file)) != 1:
        raise InputError(recipe, f"{key}: give exactly one of fov_deg, intrinsics and file", REMEDY)
    if optics.file is not None:
        return _from_file(_calibration(optics.file, f"{key}.file", recipe), optics, key, recipe, side)
    if optics.resolution is None:
        raise InputError(recipe, f"{key}: missing key `resolution`", REMEDY)
    lens = _typed_lens(optics, key, recipe)
    if given := optics.intrinsics:
        return Camera(given.fx, given.fy, given.cx, given.cy, *optics.resolution, lens=lens)
    camera = Camera.from_fov(optics.fov_deg or 0, *optics.resolution)
    if lens is None:
        return camera
    edge, _ = lens.distort(np.array(camera.width / 2 / camera.fx), np.array(0.0))
    focal = float(camera.width / 2 / edge)  # so that it is the lens that has this field of view
    return replace(camera, fx=focal, fy=focal, lens=lens)


def _typed_lens(optics: Optics, key: str, recipe: Path) -> Lens | None:
    coefficients = optics.distortion
    if not isinstance(coefficients, list) and _is_switched_off(coefficients):
        coefficients = []
    try:
        return parse_lens(coefficients, optics.distortion_model)
    except ValueError as error:
        raise InputError(recipe, f"{key}.distortion: {error}", REMEDY) from None


def _is_switched_off(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_switched_off, value.values() if isinstance(value, dict) else value))
    return not value or str(value).lower() in ("none", "no", "off")


def _from_file(file: CalibrationFile, optics: Optics, key: str, recipe: Path, side: int | None) -> Camera:
    if file.is_pair and side not in (0, 1):
        cause = f"{key}.file: {file.path.name} describes two cameras"
        raise InputError(recipe, cause, "List them under camera.rig, each with `side: left` or `side: right`")
    if not file.is_pair and getattr(optics, "side", None):
        raise InputError(recipe, f"{key}.side: {file.path.name} describes only one camera", "Leave it out")
    if file.is_pair and side is not None:
        file = file.side(side)
    size = file.size or optics.resolution
    if size is None:
        cause = f"{key}: {file.path.name} does not say at which resolution it was calibrated"
        raise InputError(
            recipe, cause, "Add that to the file, or give it in a recipe as `resolution` beside `file`"
        )
    has_own_lens = not _is_switched_off(optics.distortion)
    camera = file.camera(size, None if has_own_lens else optics.distortion_model)
    if isinstance(optics.distortion, list) or has_own_lens:  # `distortion: []` takes the file's lens away
        camera = replace(camera, lens=_typed_lens(optics, key, recipe))
    if camera.skew and camera.lens is None:  # Blender has no skew, and the remap of a lens adds it
        camera = replace(camera, lens=Lens((0.0,) * 5))
    return camera.resized(*optics.resolution) if optics.resolution and file.size else camera


def _renderable(camera: Camera, optics: Optics, key: str, recipe: Path) -> Camera:
    where = optics.file or recipe
    if min(camera.width, camera.height) < _SMALLEST_SIDE_PX:
        cause = f"{key}: {camera.width}x{camera.height} is less than {_SMALLEST_SIDE_PX} pixels a side"
        raise InputError(recipe, cause, "Give a higher resolution")
    require_supported_size(camera.width, camera.height, recipe)
    if fault := lens_fault(camera):
        remedy = "Check the coefficients' order and model, crop the image, or calibrate again in its corners"
        raise InputError(where, f"{key}.distortion: {fault}", remedy)
    if camera.lens:
        pinhole = label_pinhole(camera)
        require_supported_size(pinhole.width, pinhole.height, f"{where}: the pinhole that covers the lens")
    return camera


def _first_from_sensor(rig: list[SensorSection], placed: list[RigSensor], key: str, recipe: Path) -> Floats:
    """The pose of the sensor that follows those which are `placed`."""
    index = len(placed)
    sensor = rig[index]
    if sensor.first_from_sensor and sensor.extrinsics:
        raise InputError(recipe, f"{key}: give only one of first_from_sensor and extrinsics", REMEDY)
    matrix: Floats | None
    if sensor.first_from_sensor or index == 0:
        matrix = _rigid(sensor.first_from_sensor or np.eye(4), f"{key}.first_from_sensor", recipe)
        if index == 0 and (sensor.extrinsics or not np.allclose(matrix, np.eye(4))):
            raise InputError(recipe, f"{key}: the zones place the first sensor", "Give the others' poses")
        matrix[:3, 3] *= METRES_PER[sensor.units or "m"]
    else:
        matrix = _from_opencv(rig, placed, key, recipe)
        if matrix is None:
            matrix = _from_ros(rig[0], sensor, key, recipe)
    if (distance_m := np.linalg.norm(matrix[:3, 3])) > _LONGEST_BASELINE_M:
        cause = f"{key}: it is {distance_m:.4g} m from the first sensor, over {_LONGEST_BASELINE_M:g} m"
        raise InputError(recipe, cause, "If that is in millimetres, add `units: mm`")
    return matrix


def _from_opencv(rig: list[SensorSection], placed: list[RigSensor], key: str, recipe: Path) -> Floats | None:
    """The pose in a stereo calibration's R and T.

    They lie between the two sensors that share a pair's file, and otherwise start at the rig's first sensor.
    """
    index = len(placed)
    sensor = rig[index]
    partner = _partner(rig, index, key, recipe)
    name = sensor.extrinsics or (None if partner is None else sensor.file)
    if name is None:
        return None
    second_from_first = _stereo_pose(_calibration(name, f"{key}.extrinsics", recipe), sensor, key, recipe)
    if partner is None:
        return np.linalg.inv(second_from_first)
    is_left = _side(rig, index) == 0
    partner_from_sensor = second_from_first if is_left else np.linalg.inv(second_from_first)
    return np.array(placed[partner].first_from_sensor) @ partner_from_sensor


def _partner(rig: list[SensorSection], index: int, key: str, recipe: Path) -> int | None:
    """The earlier sensor that is the other camera of this one's stereo file."""
    name = rig[index].file
    partner = next((place for place in range(index) if _is_same_file(rig[place].file, name)), None)
    if name is None or partner is None or not _calibration(name, f"{key}.file", recipe).is_pair:
        return None
    if _side(rig, partner) == _side(rig, index):
        raise InputError(recipe, f"{key}.side: `{rig[partner].name}` has that side already", REMEDY)
    return partner


def _stereo_pose(file: CalibrationFile, sensor: SensorSection, key: str, recipe: Path) -> Floats:
    """The file's `second_from_first`, in metres."""
    second_from_first = file.second_from_first()
    if second_from_first is None:
        raise InputError(file.path, "it has no R and T", f"Name the file that has as {key}.extrinsics")
    length = np.linalg.norm(second_from_first[:3, 3])
    if sensor.units is None and length >= _LONGEST_UNNAMED_BASELINE:
        cause = f"{key}: T in {file.path.name} is {length:.4g} long, in the unit of the calibration board"
        raise InputError(recipe, cause, "Name that unit, as in `units: mm`")
    second_from_first[:3, 3] *= METRES_PER[sensor.units or "m"]
    return second_from_first


def _from_ros(first: SensorSection, sensor: SensorSection, key: str, recipe: Path) -> Floats:
    """The pose in the two files of a stereo pair, one of whose projection matrices holds the baseline."""
    if first.file and sensor.file:
        of_first = _calibration(first.file, key, recipe).rectification()
        of_sensor = _calibration(sensor.file, key, recipe).rectification()
        if of_first and of_sensor and np.isclose(of_first.focal_px, of_sensor.focal_px):
            matrix = np.linalg.inv(of_first.rectified_from_sensor) @ of_sensor.rectified_from_sensor
            matrix[:3, 3] *= METRES_PER[sensor.units or "m"]
            if matrix[:3, 3].any():
                return matrix
    cause = f"{key}: nothing says where `{sensor.name}` is"
    raise InputError(recipe, cause, "Add first_from_sensor, or a stereo calibration as `extrinsics`")
