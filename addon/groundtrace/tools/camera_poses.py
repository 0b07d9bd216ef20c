"""The camera poses of real captures: from a JSON file, from COLMAP, or from a ChArUco board in the images."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.messages import flag
from ..core.poses import Floats, nearest_rigid, pose, rotation_about, transform
from ..io.files import read_json, read_text
from ..verification.pose_estimation import solve_pnp

_DICTIONARIES = ("4x4", "5x5", "6x6", "7x7")
_FEWEST_CORNERS = 8
_OUTLIER_ROUNDS = 2
_OUTLIER_FACTOR = 3  # times the median reprojection error
_LARGEST_ERROR_SHARE = 0.003  # of the image's diagonal, for the corners' reprojection error
_COLMAP_FIELDS = 10


def read_camera_poses(path: Path, colmap_scale: float | None) -> dict[str, Floats]:
    """Each `camera_from_world` in metres, by the name that the file gives its image."""
    if path.is_dir() or path.suffix.lower() in (".txt", ".bin"):
        return _read_colmap(path / "images.txt" if path.is_dir() else path, colmap_scale)
    if colmap_scale is not None:
        raise InputError(flag("colmap-scale"), f"{path.name} is in metres already", "Leave it out")
    content = read_json(path)
    remedy = 'Give {"STEM": 4x4, ...}, each world_from_camera in metres and OpenCV\'s axes'
    if not isinstance(content, dict):
        raise InputError(path, "it is not a JSON object keyed by image", remedy)
    poses = {}
    for name, values in content.items():
        try:
            matrix = np.array(values, dtype=float).reshape(4, 4)
            rigid = nearest_rigid(matrix) if np.isfinite(matrix).all() else None
        except (TypeError, ValueError):
            rigid = None
        if rigid is None:
            raise InputError(path, f"{name} is no 4x4 matrix of a rotation and a translation", remedy)
        poses[name] = np.linalg.inv(rigid)
    return poses


def _read_colmap(path: Path, metres_per_unit: float | None) -> dict[str, Floats]:
    """An image has two lines: `ID QW QX QY QZ TX TY TZ CAMERA NAME`, and its 2D points, which may be none."""
    convert = "Write the model as text with `colmap model_converter --output_type TXT`"
    if path.suffix.lower() == ".bin" or not path.is_file():
        raise InputError(path, "it is no images.txt of COLMAP's", convert)
    if metres_per_unit is None:
        raise InputError(
            path, "COLMAP's lengths have no unit", "Give one's metres with " + flag("colmap-scale")
        )
    poses = {}
    lines = enumerate(read_text(path).splitlines(), start=1)
    for number, line in lines:
        if not line.strip() or line.startswith("#"):
            continue
        words = line.split(maxsplit=_COLMAP_FIELDS - 1)
        try:
            w, x, y, z, *translation = np.asarray_chkfinite(words[1:8], dtype=float)
            name = words[_COLMAP_FIELDS - 1].strip()
        except (ValueError, IndexError):
            raise InputError(path, f"line {number} is not an image's pose", convert) from None
        angle_deg = np.degrees(2 * np.arctan2(np.linalg.norm([x, y, z]), w))
        rotation = rotation_about((x, y, z), angle_deg) if any((x, y, z)) else np.eye(3)
        poses[name] = pose(rotation, np.multiply(translation, metres_per_unit))
        next(lines, None)
    return poses


def match_camera_poses(
    poses: Mapping[str, Floats], photographs: Sequence[Path], path: Path
) -> dict[Path, Floats]:
    """A name is a photograph's stem or file name, after as many of its folders as tell it from the others."""
    by_name: dict[tuple[str, ...], set[Path]] = {}
    for photograph in photographs:
        folders = photograph.parent.parts
        for last in (photograph.stem, photograph.name):
            for above in (folders, folders[:-1]):  # `scene/rgb/0` or `scene/0`
                for depth in range(len(above) + 1):
                    by_name.setdefault((*above[len(above) - depth :], last), set()).add(photograph)
    matched: dict[Path, Floats] = {}
    for name, camera_from_world in poses.items():
        found = by_name.get(PurePosixPath(name.replace("\\", "/")).parts, set())
        if len(found) > 1:
            raise InputError(path, f"{name} is an image of several scenes", "Name it as SCENE/STEM")
        matched |= dict.fromkeys(found, camera_from_world)
    if not matched:
        cause = f"it names none of the photographs, such as {photographs[0].stem}"
        raise InputError(path, cause, "Give the poses of these images")
    return matched


class CharucoBoard:
    """The world's origin is the board's top left corner, and its z axis points into the board."""

    def __init__(
        self, squares: tuple[int, int], square_m: float, marker_m: float, dictionary: str | None
    ) -> None:
        import cv2

        self._cv2: Any = cv2
        aruco = self._cv2.aruco
        parameters = aruco.CharucoParameters()
        parameters.minMarkers = 1  # beside a corner; objects on the board hide many
        self._detectors = []
        # Until version 4.6, OpenCV began a board of an even number of rows with a white square.
        patterns = (False, True) if squares[1] % 2 == 0 else (False,)
        for bits, is_legacy in product([dictionary] if dictionary else _DICTIONARIES, patterns):
            # The smaller dictionaries of one marker size are the first markers of the largest.
            markers = aruco.getPredefinedDictionary(getattr(aruco, f"DICT_{bits.upper()}_1000"))
            board = aruco.CharucoBoard(squares, square_m, marker_m, markers)
            board.setLegacyPattern(is_legacy)
            self._detectors.append(aruco.CharucoDetector(board, parameters))
        self._corners_m = np.array(board.getChessboardCorners(), dtype=float)

    def locate(self, rgb: NDArray[np.uint8], camera: Camera) -> tuple[Floats, Floats] | None:
        """`camera_from_world`, and the corners that were seen, in the camera's frame. None if too few."""
        cv2 = self._cv2
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        for detector in self._detectors:
            pixels, ids, *_ = detector.detectBoard(grey)
            if ids is None or len(ids) < min(_FEWEST_CORNERS, len(self._corners_m)):
                continue
            # Some versions of the detector count from a pixel's corner, and this from its centre.
            gaps_px = np.linalg.norm(pixels.reshape(-1, 1, 2) - pixels.reshape(1, -1, 2), axis=-1)
            reach_px = int(np.clip(gaps_px[gaps_px > 0].min() / 10, 2, 10))
            criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-3)
            pixels = cv2.cornerSubPix(grey, pixels, (reach_px, reach_px), (-1, -1), criteria)
            corners_m = self._corners_m[ids.ravel()]
            rays = camera.rays(pixels.reshape(-1, 2).astype(float))
            solution = solve_pnp(corners_m, rays)
            for _ in range(_OUTLIER_ROUNDS):  # an object's edge beside a corner pulls it away
                if solution and len(rays) > _FEWEST_CORNERS:
                    seen = transform(solution.camera_from_model, corners_m)
                    errors = np.linalg.norm(seen / seen[:, 2:] - rays, axis=1)
                    is_inlier = errors <= _OUTLIER_FACTOR * np.median(errors)
                    corners_m, rays = corners_m[is_inlier], rays[is_inlier]
                    solution = solution if is_inlier.all() else solve_pnp(corners_m, rays)
            limit_px = _LARGEST_ERROR_SHARE * np.hypot(camera.width, camera.height)
            if solution and solution.error * camera.fx <= limit_px:
                return solution.camera_from_model, transform(solution.camera_from_model, corners_m)
        return None
