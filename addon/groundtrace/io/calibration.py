"""A camera from its calibration file. A number that could change the projection is used, or refused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.lens import NAMED_COEFFICIENTS, Lens, is_fisheye_model, parse_lens
from ..core.poses import Floats, nearest_rigid, pose, rotation_about
from .calibration_layouts import (
    DISTORTION_KEYS,
    GIVE,
    MATRIX_KEYS,
    Keys,
    at_size,
    cameras_in,
    numbers_of,
    read_keys as read_keys,
)

_SIZE_KEYS = (
    *(("imagewidth", "imageheight"), ("width", "height"), ("imwidth", "imheight"), ("w", "h")),
    *(("imagesize",), ("cameraresolution",), ("resolution",)),
)
_MODEL_KEYS = ("distortionmodel", "distmodel")
_FISHEYE_FLAGS = ("fisheyemodel", "fisheye", "isfisheye")
_SWITCHED_OFF = ("none", "null", "no", "off", "false", "0", "0.", "0.0")
_OTHER_PROJECTION = re.compile(
    r"equirect\w*|spherical|omni\w*|mei|scaramuzza|e?ucm|ds|double.?sphere|division|fov|f.?theta|\w*fisheye\w*",
    re.I,
)
_PLACE_IN_MATRIX = {"fx": 0, "skew": 1, "cx": 2, "fy": 4, "cy": 5}
_FISHEYE_COEFFICIENTS = ("k1", "k2", "k3", "k4")
_SAME_NUMBER = 1e-3  # where a file gives a number twice, one may be rounded
_NORMALISED_FOCAL = 10
# Keys that cannot change where a point lands in a raw image.
_HARMLESS = re.compile(
    r"err|rms|^ret(val)?$|deviation|time|date|stamp|serial|version|name|^(cam|camera|device|sensor)?id$|header"
    r"|board|square|marker|pattern|grid|points|corners|frame|views|count|^n(r|um)|flags|^fix|aspectratio"
    r"|^depth|fps|exposure|gain$|temperature|format|stream|firmware|baseline|fov|metricradius|^(binning.|roi)$"
    r"|extrinsic|rotation|translation|pose|[rt]vecs?$|^t(cam|cn)|^cam[rt]|w2c|overlaps|essential|fundamental"
    r"|^rectif|^projection(?!param)|^new|optimal|mm$|pixelsize|sensor(size|width|height)|^(device)?model$"
)
_STEREO_MATRIX = re.compile(r"[rtpefq]|[rp](1|2|l|r|left|right)")


class Rectification(NamedTuple):
    focal_px: float
    """Of the rectified images. The two cameras of a pair share it."""
    rectified_from_sensor: Floats
    """Leads to the left camera's rectified frame, in metres."""


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(path, str(error), "Correct the file") from None
    except KeyError as error:
        raise InputError(path, f"missing key `{error.args[0]}`", GIVE) from None
    except (TypeError, AttributeError):
        raise InputError(path, "its sections are not nested as its maker writes them", GIVE) from None


@dataclass(frozen=True)
class CalibrationFile:
    """One camera, a stereo pair, or only what lies between a pair. Every method raises InputError."""

    path: Path
    cameras: list[Keys]

    @classmethod
    def read(cls, path: Path) -> "CalibrationFile":
        with _refusing(path):
            return cls(path, cameras_in(read_keys(path, GIVE)))

    @property
    def is_pair(self) -> bool:
        return len(self.cameras) == 2

    def side(self, index: int) -> "CalibrationFile":
        """Only camera 0 or 1 of a pair."""
        return CalibrationFile(self.path, [self.cameras[index]])

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height. Many files do not store them."""
        values = self.cameras[0]
        with _refusing(self.path):
            sizes = set()
            for keys in _SIZE_KEYS:
                if not values.keys() >= set(keys):
                    continue
                sides = np.concatenate([numbers_of(values, key) for key in keys])
                if len(sides) != 2 or (sides < 1).any() or (sides % 1).any():
                    raise ValueError("the image's width and height must be whole numbers above 0")
                sizes.add((int(sides[0]), int(sides[1])))
            if len(sizes) > 1:
                raise ValueError("it gives two different image sizes")
        return next(iter(sizes), None)

    @property
    def depth_scale_mm(self) -> float | None:
        """The millimetres in one unit of the depth images, if the file says."""
        if "depthscale" not in self.cameras[0]:
            return None
        with _refusing(self.path):
            return float(numbers_of(self.cameras[0], "depthscale", 1)[0])

    def camera(self, size: tuple[int, int], model: str | None = None) -> Camera:
        """The camera, for images of the size that it was calibrated at.

        `model` is the lens's, if the file names none.
        """
        with _refusing(self.path):
            unused = dict(at_size(self.cameras[0], size))
            # BOP's camera.json may describe a crop, whose centre can lie anywhere.
            is_bop = {"fx", "width"} <= unused.keys()
            if unused.keys().isdisjoint((*MATRIX_KEYS, "fx")):
                raise InputError(self.path, "it has no camera_matrix, K or fx", GIVE)
            self._require_whole_image(size)
            camera = Camera.from_matrix(_take_matrix(unused), *size, self._take_lens(unused, model))
            if not is_bop and not (0 < camera.cx < camera.width and 0 < camera.cy < camera.height):
                centre = f"its centre ({camera.cx:g}, {camera.cy:g}) lies outside {size[0]}x{size[1]} pixels"
                raise ValueError(f"{centre}, so it was calibrated at another resolution")
        for key, value in unused.items():
            if _could_change_projection(key, value):
                cause = (
                    f"`{key}` may be a distortion or another part of the projection, and is not understood"
                )
                raise InputError(self.path, cause, "Name it as OpenCV does, or delete it if it is neither")
        return camera

    def _take_lens(self, values: Keys, given_model: str | None) -> Lens | None:
        model = _lens_model(values)
        coefficients = _take_coefficients(values, is_fisheye_model(model or given_model))
        if len(coefficients) == 4 and any(coefficients) and not (model or given_model):
            cause = "it has 4 distortion coefficients, which may be a fisheye's or k1, k2, p1, p2"
            raise InputError(self.path, cause, "Set distortion_model to fisheye or plumb_bob")
        lens = parse_lens(coefficients, model or given_model)
        if given_model and lens != parse_lens(lens.coefficients if lens else coefficients, given_model):
            raise ValueError(f"its lens model is {model}, and the recipe says {given_model}")
        return lens

    def _require_whole_image(self, size: tuple[int, int]) -> None:
        """A ROS message's K describes the full sensor, also where its images are binned or cropped."""
        values = self.cameras[0]
        is_binned = any(numbers_of(values, key, 1)[0] > 1 for key in values.keys() & {"binningx", "binningy"})
        is_cropped = False
        if isinstance(roi := values.get("roi"), dict):
            region = [str(roi.get(key, 0)) for key in ("x_offset", "y_offset", "width", "height")]
            is_cropped = any(_numbers_in(region)) and region != ["0", "0", *map(str, size)]
        if is_binned or is_cropped:
            cause = "it has a binning or a region of interest, so K is not that of its images"
            raise InputError(self.path, cause, "Give the images' own intrinsics and distortion in the recipe")

    def second_from_first(self) -> Floats | None:
        """R and T of a stereo calibration, in the unit that the board was measured in."""
        values = self.cameras[-1]
        if not {"r", "t"} <= values.keys():
            return None
        with _refusing(self.path):
            rotation = numbers_of(values, "r")
            if len(rotation) == 3:  # a Rodrigues vector
                angle_deg = float(np.degrees(np.linalg.norm(rotation)))
                rotation = rotation_about(rotation, angle_deg) if angle_deg else np.eye(3)
            return _rigid("R", rotation, numbers_of(values, "t", 3))

    def rectification(self) -> Rectification | None:
        """Where ROS puts this camera of a stereo pair."""
        values = self.cameras[0]
        for rotation_key, projection_key in (("rectificationmatrix", "projectionmatrix"), ("r", "p")):
            if rotation_key in values and projection_key in values:
                with _refusing(self.path):
                    projection = numbers_of(values, projection_key, 12).reshape(3, 4)
                    if not np.linalg.det(projection[:, :3]):
                        return None
                    place = -np.linalg.solve(projection[:, :3], projection[:, 3])
                    rigid = _rigid("the rectification matrix", numbers_of(values, rotation_key, 9), place)
                return Rectification(projection[0, 0], rigid)
        return None


def _rigid(name: str, rotation: Floats, translation: Floats) -> Floats:
    rigid = nearest_rigid(pose(rotation, translation)) if rotation.size == 9 else None
    if rigid is None:
        raise ValueError(f"{name} is not a rotation")
    return rigid


def _take(values: Keys, key: str, count: int | None = None) -> Floats:
    numbers = numbers_of(values, key, count)
    del values[key]
    return numbers


def _take_repeats(values: Keys, known: dict[str, float]) -> None:
    """Removes the keys that say again what is known."""
    for key in known.keys() & values.keys():
        if not np.isclose(_take(values, key, 1)[0], known[key], rtol=_SAME_NUMBER, atol=_SAME_NUMBER):
            raise ValueError(f"`{key}` differs from the {known[key]:g} that the file also gives")


def _take_matrix(values: Keys) -> Floats:
    if key := next((key for key in MATRIX_KEYS if key in values), None):
        K = _take(values, key, 9)
        _take_repeats(values, {name: K[place] for name, place in _PLACE_IN_MATRIX.items()})
    else:
        values.setdefault("skew", 0)
        K = np.eye(3).ravel()
        for name, place in _PLACE_IN_MATRIX.items():
            K[place] = _take(values, name, 1)[0]
    if not K.any():
        raise ValueError("the camera matrix is all 0, as that of a camera which was never calibrated")
    if K[[3, 6, 7]].any() or K[8] != 1 or min(K[0], K[4]) <= 0:
        fault = "it is transposed" if K[6] and not K[2] else "fx and fy must be above 0"
        raise ValueError(f"the camera matrix is not [fx, 0, cx, 0, fy, cy, 0, 0, 1]: {fault}")
    if max(K[0], K[4]) < _NORMALISED_FOCAL and max(K[2], K[5]) <= 1:
        raise ValueError("its intrinsics are normalised, and must be in pixels")
    return K


def _lens_model(values: Keys) -> Any:
    for key in _FISHEYE_FLAGS:
        if key in values and not isinstance(values[key], dict):
            return "plumb_bob" if str(values.pop(key)).lower() in _SWITCHED_OFF else "fisheye"
    for key in _MODEL_KEYS:
        if key in values:
            return values[key]
    # A key such as `camera_model` may also name a product, so only a known projection's name counts there.
    names = (str(values[key]) for key in values if key.endswith(("model", "type", "lens", "projection")))
    return next((name for name in names if is_fisheye_model(name) or _OTHER_PROJECTION.fullmatch(name)), None)


def _take_coefficients(values: Keys, is_fisheye: bool) -> list[float]:
    names = _FISHEYE_COEFFICIENTS if is_fisheye else NAMED_COEFFICIENTS
    named = [name for name in names if len(_numbers_in(values.get(name))) < 9 and name in values]
    for key in DISTORTION_KEYS:
        if key in values:
            is_off = str(values[key]).lower() in _SWITCHED_OFF
            coefficients = [] if is_off else _take(values, key).tolist()
            listed = dict(zip(names, coefficients, strict=False))
            _take_repeats(values, {name: listed.get(name, 0.0) for name in named})
            return coefficients
    if not is_fisheye and any(_numbers_in(values.get("k4"))) and not {"k5", "k6"} <= set(named):
        raise ValueError(
            "`k4` without k5 and k6 is not OpenCV's; for a fisheye, add `distortion_model: fisheye`"
        )
    return [_take(values, name, 1)[0] if name in named else 0.0 for name in names]


def _numbers_in(value: Any) -> list[float]:
    """All the numbers at any depth. Text counts only if it is nothing but numbers."""
    if isinstance(value, dict):
        return _numbers_in(value.get("data", list(value.values())))
    if isinstance(value, list):
        return [number for item in value for number in _numbers_in(item)]
    try:
        return [float(word) for word in re.findall(r"[^\s,;\[\]()]+", str(value))]
    except ValueError:
        return []


def _could_change_projection(key: str, value: Any) -> bool:
    numbers = _numbers_in(value)
    is_size = any(key in keys for keys in _SIZE_KEYS)
    is_stereo = len(numbers) >= 3 and _STEREO_MATRIX.fullmatch(key)
    return any(numbers) and not (is_size or is_stereo or _HARMLESS.search(key))
