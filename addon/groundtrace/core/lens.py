"""OpenCV's lens models. They move points of the plane z = 1, before K turns those into pixels."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .poses import Floats

WIDEST_DEG = 80.0
"""From the axis. Images are rendered by a pinhole first, whose size grows with the tangent of this angle."""

# What ROS, Kalibr and OpenCV call the models. The number of coefficients tells the first two apart.
_POLYNOMIAL_NAMES = ("plumb_bob", "radial_tangential", "radtan", "brown_conrady", "opencv", "pinhole")
_RATIONAL_NAMES = ("rational_polynomial", "rational")
_FISHEYE_NAMES = ("equidistant", "fisheye", "opencv_fisheye", "kannala_brandt", "kannala_brandt4", "kb4")
NAMED_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_COUNTS = (4, 5, 8, 12, 14)
_UNTILTED_COUNT = 12

_TABLE_SIZE = 4096
_MIN_SLOPE = 0.1  # where the image's radius grows more slowly with the angle, it is about to fold back
_CONVERGED = 1e-9  # a millionth of a pixel, at a focal length of 1,000
_MAX_ITERATIONS = 40


@dataclass(frozen=True)
class Lens:
    """A polynomial describes a lens only out to some angle, its `reach`, and then folds back.

    Within the reach this equals OpenCV. Beyond it the image goes on growing as a pinhole's does, so that
    nothing from far outside is ever projected into the image, and every pixel has one ray.
    """

    coefficients: tuple[float, ...]
    """k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, or the first 4, 5 or 8. Of a fisheye, k1 to k4."""
    is_fisheye: bool = False

    @property
    def model(self) -> str:
        """The name that ROS gives it."""
        if self.is_fisheye:
            return _FISHEYE_NAMES[0]
        return _RATIONAL_NAMES[0] if len(self.coefficients) > 5 else _POLYNOMIAL_NAMES[0]

    @property
    def reach(self) -> float:
        """The tangent of the widest angle from the axis that the coefficients describe."""
        return float(_radial_table(self)[0][-1])

    def distort(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The distorted coordinates (xd, yd) of the ray (x, y, 1)."""
        beyond = np.maximum(np.sqrt(x * x + y * y) / self.reach, 1)
        x = x / beyond
        y = y / beyond
        r2 = x * x + y * y
        gain = self._radial_gain(r2)
        if self.is_fisheye:
            return x * gain * beyond, y * gain * beyond
        _, _, p1, p2, _, _, _, _, s1, s2, s3, s4 = self._padded()
        xd = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
        yd = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2)
        return xd * beyond, yd * beyond

    def undistort(self, xd: Floats, yd: Floats) -> tuple[Floats, Floats]:
        """The ray (x, y, 1) with these distorted coordinates.

        A table inverts the radial part. The rest is small, so a fixed-point iteration converges.
        Where it does not, the radial part's answer stands.
        """
        target_x = xd
        target_y = yd
        first = self._radial_inverse(target_x, target_y)
        x, y = first
        for _ in range(_MAX_ITERATIONS):
            projected_x, projected_y = self.distort(x, y)
            has_residual = np.abs(projected_x - xd) + np.abs(projected_y - yd) > _CONVERGED
            if not has_residual.any():
                return x, y
            target_x = target_x + (xd - projected_x)
            target_y = target_y + (yd - projected_y)
            x, y = self._radial_inverse(target_x, target_y)
        return np.where(has_residual, first[0], x), np.where(has_residual, first[1], y)

    def _padded(self) -> tuple[float, ...]:
        return self.coefficients + (0.0,) * (_UNTILTED_COUNT - len(self.coefficients))

    def _radial_gain(self, r2: Floats) -> Floats:
        if self.is_fisheye:
            k1, k2, k3, k4 = self.coefficients
            radius = np.sqrt(np.maximum(r2, 1e-30))
            angle = np.arctan(radius)
            a2 = angle * angle
            return angle / radius * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))))
        k1, k2, _, _, k3, k4, k5, k6, *_ = self._padded()
        return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))

    def _radial_inverse(self, xd: Floats, yd: Floats) -> tuple[Floats, Floats]:
        radii, distorted_radii = _radial_table(self)
        gain = np.interp(np.sqrt(xd * xd + yd * yd), distorted_radii, radii / distorted_radii)
        return xd * gain, yd * gain


@lru_cache(maxsize=64)
def _radial_table(lens: Lens) -> tuple[Floats, Floats]:
    """Undistorted and distorted radii, from the axis out to its reach."""
    angles = np.linspace(1e-9, np.radians(WIDEST_DEG), _TABLE_SIZE)
    radii = np.tan(angles)
    with np.errstate(all="ignore"):
        distorted_radii = radii * lens._radial_gain(radii * radii)
        grows = np.diff(distorted_radii) > _MIN_SLOPE * np.diff(angles)
    count = 1 + int(np.argmin(np.append(grows, False)))
    return radii[:count], distorted_radii[:count]


def lens_keys(lens: Lens | None) -> dict[str, Any]:
    """What a dump and a BOP dataset store beside K."""
    if lens is None:
        return {}
    return {"dist_coeffs": list(lens.coefficients), "dist_model": lens.model}


def _canonical_name(model: object) -> str:
    """`CameraModelType.Kannala-Brandt` is `kannala_brandt`."""
    name = str(model or _POLYNOMIAL_NAMES[0]).rpartition(".")[2]
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def is_fisheye_model(model: object) -> bool:
    return _canonical_name(model) in _FISHEYE_NAMES


def parse_lens(coefficients: Any, model: object = None) -> Lens | None:
    """The lens that a file describes, or None if it has no distortion.

    Raises:
        ValueError: With a cause that can be shown, if this is none of OpenCV's models.
    """
    name = _canonical_name(model)
    try:
        values = tuple(np.array(coefficients, dtype=float).ravel().tolist())
    except (TypeError, ValueError, OverflowError):
        values = (np.nan,)
    if not np.isfinite(values).all():
        raise ValueError("the distortion must be a list of numbers in OpenCV's order: k1, k2, p1, p2, k3")
    if name in _FISHEYE_NAMES:  # which is no pinhole even if all its coefficients are 0
        if len(values) < 4 or any(values[4:]):
            raise ValueError(f"a fisheye has 4 distortion coefficients, and this has {len(values)}")
        return Lens(values[:4], is_fisheye=True)
    if name not in (*_POLYNOMIAL_NAMES, *_RATIONAL_NAMES):
        if name == "none" and not any(values):
            return None
        raise ValueError(f"the lens model {model} is none of plumb_bob, rational_polynomial and equidistant")
    if not any(values):
        return None
    if len(values) not in _COUNTS:
        raise ValueError(f"OpenCV's distortion has 4, 5, 8 or 12 coefficients, and this has {len(values)}")
    if any(values[_UNTILTED_COUNT:]):
        raise ValueError("the last 2 of 14 distortion coefficients tilt the sensor, which is not modelled")
    return Lens(values[:_UNTILTED_COUNT])
