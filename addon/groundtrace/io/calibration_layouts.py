"""The layouts in which cameras' makers and calibration tools write their files.

Each is turned into one flat mapping for each camera, whose keys are in lower case and without underscores.
Its `depthscale` is in millimetres, as BOP's is.
"""

import io
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml

from ..core.errors import InputError
from ..core.poses import Floats
from .files import parse_json, read_bytes, read_text

Keys = dict[str, Any]

MATRIX_KEYS = ("cameramatrix", "k", "m", "camk", "mtx", "intrinsicmatrix", "intrinsics", "intrinsic")
DISTORTION_KEYS = (
    *("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distcoefs"),
    *("d", "dist", "distortion", "camdistcoeffs"),
)
GIVE = "Give a calibration of ROS, OpenCV, Kalibr, Open3D, RealSense, Azure Kinect, Zivid or BOP"

_MAX_BYTES = 5_000_000  # OpenCV's sample also stores every corner that it found
_JSON_TEXT_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//.*')
_ONLY_NUMBERS = re.compile(r"[-+.,\deE\s\[\]]+")
_SIDES = (("1", "left", "l"), ("2", "right", "r"))
# Sections whose keys describe the one camera. Of an RGB-D camera's streams, that is the colour.
_SECTIONS = (
    *("cameraintrinsics", "cameramatrix", "distortion", "distortioncoefficients", "intrinsics", "intrinsic"),
    *("camera", "color", "rgb", "colorintrinsics", "resolution", "imagesize"),
)
# librealsense's rs2_distortion, in the order of its numbers.
_REALSENSE_MODELS = (
    "none",
    "modified_brown_conrady",
    "inverse_brown_conrady",
    "ftheta",
    "brown_conrady",
    "kb4",
)
_REALSENSE_SLACK_PX = 0.25
# The Azure Kinect's modes by their images' size: the camera, its whole sensor when binned, and the crop.
_KINECT_MODES = {
    (320, 288): ("Depth", (512, 512), (96, 90)),
    (640, 576): ("Depth", (1024, 1024), (192, 180)),
    (512, 512): ("Depth", (512, 512), (0, 0)),
    (1024, 1024): ("Depth", (1024, 1024), (0, 0)),
    **{(w, w * 9 // 16): ("PhotoVideo", (w, w * 3 / 4), (0, w * 3 / 32)) for w in (1280, 1920, 2560, 3840)},
    **{(w, w * 3 // 4): ("PhotoVideo", (w, w * 3 / 4), (0, 0)) for w in (2048, 4096)},
}
_KINECT_PARAMETERS = ("cx", "cy", "fx", "fy", "k1", "k2", "k3", "k4", "k5", "k6", "codx", "cody", "p2", "p1")


def read_keys(path: Path, remedy: str) -> Keys:
    """The mapping in a small YAML, XML, JSON or .npz file. A bare matrix is given the key `K`.

    The values of YAML and XML are text.
    """
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise InputError(path, f"it is past the limit of {_MAX_BYTES // 10**6} MB", remedy)
    if path.suffix.lower() in (".npz", ".npy"):
        return _from_numpy(path, remedy)
    text = read_text(path).strip().rstrip("\0")
    try:
        if text.startswith("<"):
            content = _from_xml(ElementTree.fromstring(text))
        elif _ONLY_NUMBERS.fullmatch(numbers := re.sub("#.*", "", text)):
            content = {"K": re.sub(r"[,\[\]]", " ", numbers)}
        elif path.suffix.lower() == ".json":
            content = parse_json(_JSON_TEXT_OR_COMMENT.sub(r"\1", text), path)  # OpenCV writes comments
        else:
            # OpenCV's first line, `%YAML:1.0`, is not YAML. A message that ROS printed ends with `---`.
            content = next(yaml.load_all(re.sub(r"\A%YAML.*", "", text), _TextLoader), None)
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(path, f"{place}{error.problem}", remedy) from None
    except (yaml.YAMLError, ElementTree.ParseError, RecursionError) as error:
        raise InputError(path, f"it is neither YAML nor XML ({error})", remedy) from None
    if not isinstance(content, dict):
        raise InputError(path, "it holds no keys", remedy)
    return content


class _TextLoader(yaml.BaseLoader):
    """Ignores tags such as `!!opencv-matrix`. It refuses aliases, which can expand without bounds."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not read in this file")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if mapping[key.value] != self.construct_object(value, deep):
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` appears twice", problem_mark=key.start_mark
                )
        return mapping


def _from_xml(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _from_xml(child) for child in element}
    return (element.text or "").strip().strip('"')


def _from_numpy(path: Path, remedy: str) -> Keys:
    try:
        stored = np.load(io.BytesIO(read_bytes(path)))
        if isinstance(stored, np.ndarray):
            return {"K": stored.tolist()}
        if sum(entry.file_size for entry in stored.zip.infolist()) > _MAX_BYTES:
            raise ValueError(f"they are past the limit of {_MAX_BYTES // 10**6} MB")
        return {key: stored[key].tolist() for key in stored}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(path, f"its arrays cannot be read ({error})", remedy) from None


def plain_key(key: str) -> str:
    return re.sub(r"[_\s]", "", key.lower())


def numbers_of(values: Keys, key: str, count: int | None = None) -> Floats:
    """A number, a list, a list of rows, or a matrix with `data`, as a flat array. Raises ValueError."""
    if key not in values:
        raise ValueError(f"missing key `{key}`")
    value = values[key]
    if isinstance(value, dict):
        value = value.get("data")
    try:
        numbers = np.array(value.split() if isinstance(value, str) else value, dtype=float).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise ValueError(f"`{key}` holds something that is not a number")
    if count not in (None, len(numbers)):
        raise ValueError(f"`{key}` has {len(numbers)} numbers, and needs {count}")
    return numbers


def flattened(content: Keys) -> Keys:
    """Plain keys, with those of the camera's sections moved to the top. Raises ValueError."""
    values: Keys = {}
    for written, value in content.items():
        key = plain_key(written)
        is_section = key in _SECTIONS and isinstance(value, dict) and "data" not in value
        for name, item in (flattened(value) if is_section else {key: value}).items():
            if name in values and values[name] != item:
                raise ValueError(f"`{name}` appears twice")
            values[name] = item
    return values


def _kalibr(values: Keys) -> list[Keys]:
    """A camchain. Its second camera brings R and T."""
    if "cam2" in values:
        raise ValueError("it has more than two cameras; copy each into a file of its own, as cam0")
    cameras = []
    for name in sorted(values.keys() & {"cam0", "cam1"}):
        camera = flattened(values[name])
        if (model := camera.get("cameramodel", "pinhole")).lower() != "pinhole":
            raise ValueError(f"the camera_model {model} of {name} is not modelled; only pinhole is")
        camera |= zip(("fx", "fy", "cx", "cy"), numbers_of(camera, "intrinsics", 4), strict=True)
        del camera["intrinsics"]
        if "tcncnm1" in camera:
            second_from_first = numbers_of(camera, "tcncnm1", 16).reshape(4, 4)
            camera |= {"r": second_from_first[:3, :3].tolist(), "t": second_from_first[:3, 3].tolist()}
        cameras.append(camera)
    return cameras


def _realsense(values: Keys) -> list[Keys]:
    """The fields of rs2_intrinsics."""
    renamed = {"ppx": "cx", "ppy": "cy", "coeffs": "d", "model": "distortionmodel"}
    camera = {renamed.get(key, key): value for key, value in values.items()}
    model = re.sub(r"^.*distortion[._]", "", str(camera.get("distortionmodel", "brown_conrady")).lower())
    model = dict(enumerate(_REALSENSE_MODELS)).get(int(model), model) if model.isdigit() else model
    if plain_key(model) in map(plain_key, _REALSENSE_MODELS[1:3]):
        # librealsense projects with both as OpenCV does, but adds the tangential part after the radial.
        k1, k2, p1, p2, k3 = numbers_of(camera, "d", 5)
        fx, fy, cx, cy = (numbers_of(camera, key, 1)[0] for key in ("fx", "fy", "cx", "cy"))
        r2 = np.linspace(0, (cx * cx + cy * cy) / max(fx * fy, 1))
        gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        difference_px = 3 * fx * np.hypot(p1, p2) * np.abs(r2 * (gain**2 - 1)).max()
        if difference_px > _REALSENSE_SLACK_PX:
            raise ValueError(f"its lens model {model} is up to {difference_px:.1f} pixels from OpenCV's")
        model = "brown_conrady"
    if "depthscale" in camera:  # in metres, and widened from a float32
        camera["depthscale"] = float(f"{1000 * numbers_of(camera, 'depthscale', 1)[0]:.6g}")
    return [camera | {"distortionmodel": model}]


def _realsense_table(_: Keys) -> list[Keys]:
    raise ValueError("it is the depth module's table from RealSense Viewer; save the stream's intrinsics")


def _open3d(values: Keys) -> list[Keys]:
    """It lists the matrix column by column. Other programs list the same key row by row."""
    matrix = numbers_of(values, "intrinsicmatrix", 9).reshape(3, 3)
    camera = values | {"intrinsicmatrix": (matrix.T if matrix[2, 0] else matrix).tolist()}
    if "depthscale" in values and (units_per_metre := numbers_of(values, "depthscale", 1)[0]):
        camera["depthscale"] = float(f"{1000 / units_per_metre:.6g}")  # its recorder writes 999.99994
    return [camera]


def _opencv_pair(values: Keys) -> list[Keys]:
    """Each camera's keys begin or end with its side."""
    names = (*MATRIX_KEYS, *DISTORTION_KEYS)
    sides = [
        {key: name for name in names for end in ends for key in (name + end, end + name)} for ends in _SIDES
    ]
    shared = {key: value for key, value in values.items() if not any(key in side for side in sides)}
    return [shared | {side[key]: values[key] for key in side if key in values} for side in sides]


def _is_opencv_pair(values: Keys) -> bool:
    """`K1` is a matrix there, and a coefficient in a file that has `fx` or `K`."""
    has_own_camera = not values.keys().isdisjoint((*MATRIX_KEYS, "fx"))
    return not has_own_camera and all(side.keys() & MATRIX_KEYS for side in _opencv_pair(values))


class _Layout(NamedTuple):
    matches: Callable[[Keys], bool]
    cameras: Callable[[Keys], list[Keys]]


_LAYOUTS = (
    _Layout(lambda values: "cam0" in values, _kalibr),
    _Layout(lambda values: "ppx" in values, _realsense),
    _Layout(lambda values: "rectified.0.fx" in values, _realsense_table),
    _Layout(lambda values: {"intrinsicmatrix", "width", "height"} <= values.keys(), _open3d),
    _Layout(_is_opencv_pair, _opencv_pair),
)
"""ROS, OpenCV, BOP and Zivid need no row. The Azure Kinect's needs the images' size: see `at_size`."""


def cameras_in(content: Keys) -> list[Keys]:
    """The keys of the file's one camera, or of the two of a pair. Raises ValueError."""
    values = flattened(content)
    for layout in _LAYOUTS:
        if layout.matches(values):
            return layout.cameras(values)
    return [values]


def at_size(values: Keys, size: tuple[int, int]) -> Keys:
    """Converts an Azure Kinect's factory calibration to the mode of that size, as its SDK does.

    The file's lengths are shares of the whole sensor, counted from its corner. Other files stay as they are.
    """
    if "calibrationinformation" not in values:
        return values
    if size not in _KINECT_MODES:
        modes = ", ".join(f"{width}x{height}" for width, height in _KINECT_MODES)
        raise ValueError(f"{size[0]}x{size[1]} is none of the Azure Kinect's modes: {modes}")
    purpose, whole_px, crop_px = _KINECT_MODES[size]
    cameras = map(flattened, flattened(values["calibrationinformation"])["cameras"])
    sensor = {camera["purpose"]: camera for camera in cameras}[f"CALIBRATION_CameraPurpose{purpose}"]
    if not sensor["modeltype"].endswith("BrownConrady"):
        raise ValueError(f"its lens model {sensor['modeltype']} is not OpenCV's")
    camera = dict(zip(_KINECT_PARAMETERS, numbers_of(sensor, "modelparameters", 14), strict=True))
    if sensor["sensorwidth"] * 9 == sensor["sensorheight"] * 16:  # early devices calibrated a 16:9 crop
        camera["cy"] = camera["cy"] * 3 / 4 + 1 / 8
        camera["fy"] *= 3 / 4
    for axis, whole, crop in zip("xy", whole_px, crop_px, strict=True):
        camera[f"c{axis}"] = camera[f"c{axis}"] * whole - crop - 0.5
        camera[f"f{axis}"] *= whole
    return camera
