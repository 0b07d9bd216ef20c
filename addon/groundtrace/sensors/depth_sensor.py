"""Depth sensors: their presets, and what each would measure of exact depth. See docs/depth-sensors.md."""

from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.messages import flag
from ..core.poses import Bools, Floats
from ..io.calibration import read_keys
from ..io.files import expand_home
from ..io.typed_records import convert

_Size = Annotated[float, Meta(gt=0, le=1e6)]
_Spread = Annotated[float, Meta(ge=0, le=100)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_REMEDY = "Correct the file; docs/depth-sensors.md lists every key"

_FADE_DEG = 10.0  # the loss at grazing angles goes from none to all over this many degrees
_CLIPPED = 250  # of 255, in all three channels
_HIGHLIGHT_SHARE = 1 / 16  # of the image's width. A clipped patch that is wider is a white surface.
_EDGE_SHARE = 0.02  # of the depth. A smaller step between neighbours is no edge.
_SAME_PLACE = 1e-6  # on the plane z = 1, for float32's rounding


class _Ranging(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    focal_px: Annotated[float, Meta(ge=10, le=1e6)]
    """Of the sensor's own imager. Its other lengths in pixels are in that imager's, too."""
    near_m: _Size
    far_m: _Size
    # No data sheet gives these four. They are the model's own, and the same for every preset.
    patch_px: _Spread = 3.0
    grazing_deg: Annotated[float, Meta(gt=0, le=90)] = 78.0
    dark_level: _Share = 0.04
    shiny_loss: _Share = 0.8

    def __post_init__(self) -> None:
        if self.near_m >= self.far_m:
            raise ValueError("`near_m` must be below `far_m`")


class Triangulation(_Ranging, frozen=True, kw_only=True, tag="triangulation"):
    """Structured light or active stereo."""

    baseline_m: Annotated[float, Meta(ge=-10, le=10)]
    """How far to the right the projector, or the second imager, is."""
    disparity_step_px: _Spread
    disparity_noise_px: _Spread

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.baseline_m:
            raise ValueError("`baseline_m` cannot be 0")


class TimeOfFlight(_Ranging, frozen=True, kw_only=True, tag="time_of_flight"):
    noise_at_far_m: _Spread
    flying_share: _Share = 0.5
    """Of the pixels on an edge."""


DepthSensor = Triangulation | TimeOfFlight

PRESETS: dict[str, DepthSensor] = {
    "kinect-v1": Triangulation(
        focal_px=580,
        baseline_m=0.075,
        disparity_step_px=1 / 8,
        disparity_noise_px=0.062,
        near_m=0.8,
        far_m=4.0,
    ),
    "realsense-d415": Triangulation(
        focal_px=1005,
        baseline_m=0.055,
        disparity_step_px=1 / 32,
        disparity_noise_px=0.08,
        near_m=0.438,
        far_m=10.0,
    ),
    "realsense-d435": Triangulation(
        focal_px=424,
        baseline_m=0.05,
        disparity_step_px=1 / 32,
        disparity_noise_px=0.08,
        near_m=0.168,
        far_m=10.0,
    ),
    "azure-kinect": TimeOfFlight(focal_px=417, noise_at_far_m=0.017, near_m=0.5, far_m=3.86),
}


def find_depth_sensor(name: str) -> DepthSensor:
    """A preset, or else the sensor in a YAML or JSON file, which may change a preset with `extends`.

    Raises:
        InputError: It is neither, or the file is wrong.
    """
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    path = expand_home(name)
    presets = ", ".join(PRESETS)
    if not path.is_file():
        cause = f"{name!r} is neither a preset nor a file"
        raise InputError(flag("depth-sensor"), cause, f"Give one of {presets}, or a YAML file")
    keys = read_keys(path, _REMEDY)
    if base := str(keys.pop("extends", "")):
        if base.lower() not in PRESETS:
            raise InputError(path, f"extends: there is no preset {base!r}", f"Choose from {presets}")
        keys = msgspec.to_builtins(PRESETS[base.lower()]) | keys
    kinds: dict[str, type[DepthSensor]] = {"triangulation": Triangulation, "time_of_flight": TimeOfFlight}
    if str(keys.get("kind")) not in kinds:
        raise InputError(path, f"it needs `extends`, or a `kind` of {' or '.join(kinds)}", _REMEDY)
    return convert(keys, kinds[keys["kind"]], path, _REMEDY)


@dataclass(frozen=True, eq=False)
class ExactView:
    """All that is known of what the sensor looks at."""

    camera: Camera
    depth_m: Floats
    """With 0 for the sky."""
    rgb: NDArray[np.uint8]
    shininess: Floats | float = 0.0
    """For each pixel, from 0 for a matt surface to 1 for a mirror or glass."""


def measure_depth(sensor: DepthSensor, view: ExactView, rng: np.random.Generator) -> Floats:
    """The sensor's (H, W) planar depth in the camera's own pixels, with 0 where it measures nothing."""
    # Noise and loss come in patches of the sensor's own size, whatever the image's resolution.
    patch_px = sensor.patch_px * view.camera.fx / sensor.focal_px
    noise = _smooth_noise(view.depth_m.shape, patch_px, rng)
    is_lost = _as_uniform(_smooth_noise(view.depth_m.shape, patch_px, rng)) < _chance_of_loss(sensor, view)
    is_lost |= view.depth_m <= 0
    if isinstance(sensor, Triangulation):
        is_lost |= _shadowed(view, sensor.baseline_m)
        measured_m = _triangulated_m(sensor, view.depth_m, noise)
    else:
        measured_m = _timed_m(sensor, view.depth_m, noise, rng)
    is_lost |= ~((measured_m >= sensor.near_m) & (measured_m <= sensor.far_m))
    return np.where(is_lost, 0, measured_m).astype(np.float32)


def _smooth_noise(shape: tuple[int, ...], patch_px: float, rng: np.random.Generator) -> Floats:
    """Standard normal at each pixel, and alike within a patch."""
    frequencies = np.fft.fftfreq(shape[0])[:, None] ** 2 + np.fft.rfftfreq(shape[1]) ** 2
    gaussian = np.exp(-((np.pi * patch_px) ** 2) * frequencies / 2)
    gaussian /= np.linalg.norm(np.fft.irfft2(gaussian, shape))
    return np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) * gaussian, shape)


def _as_uniform(normal: Floats) -> Floats:
    """The normal distribution's cumulative function, to 0.0002."""
    return (1 + np.tanh(np.sqrt(2 / np.pi) * (normal + 0.044715 * normal**3))) / 2


def _over_squares(combine: np.ufunc, values: NDArray[Any], side_px: int = 3) -> NDArray[Any]:
    """Combines the values in a square around each pixel. The Blender extension has no scipy for this."""
    for _ in ("down", "across"):
        padded = np.pad(values, ((side_px // 2,) * 2, (0, 0)), mode="edge")
        values = reduce(combine, (padded[k : k + len(values)] for k in range(side_px))).T
    return values


def _inverse(depth_m: Floats) -> Floats:
    return np.divide(1, depth_m, out=np.zeros(depth_m.shape), where=depth_m > 0)


def _shadowed(view: ExactView, baseline_m: float) -> Bools:
    """The pixels that something nearer hides from the projector, which is `baseline_m` to the right."""
    x, _ = view.camera.rays_over(view.camera.image)
    from_projector = x - baseline_m * _inverse(view.depth_m)
    if baseline_m < 0:
        return _passed(-from_projector[:, ::-1])[:, ::-1]
    return _passed(from_projector)


def _passed(places: Floats) -> Bools:
    """Whether some pixel further right in the row lies further left."""
    return np.minimum.accumulate(places[:, ::-1], axis=1)[:, ::-1] < places - _SAME_PLACE


def _triangulated_m(sensor: Triangulation, depth_m: Floats, noise: Floats) -> Floats:
    """The error is one of disparity, which is why that of the depth grows with the square of distance."""
    disparity_at_1_m = sensor.focal_px * abs(sensor.baseline_m)
    disparity_px = disparity_at_1_m * _inverse(depth_m) + sensor.disparity_noise_px * noise
    if sensor.disparity_step_px:
        disparity_px = np.rint(disparity_px / sensor.disparity_step_px) * sensor.disparity_step_px
    return disparity_at_1_m * _inverse(disparity_px)


def _timed_m(sensor: TimeOfFlight, depth_m: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
    """A pixel on an edge gets light from both sides, and may then fly anywhere between them."""
    nearest_m = _over_squares(np.minimum, np.where(depth_m > 0, depth_m, np.inf))
    farthest_m = _over_squares(np.maximum, depth_m)
    inverse = _inverse(depth_m)
    # Inverse depth is linear across a plane, so a slope alone is no edge.
    is_edge = np.abs(_over_squares(np.add, inverse) / 9 - inverse) > _EDGE_SHARE / 3 * inverse
    flies = is_edge & (depth_m > 0) & (rng.random(depth_m.shape) < sensor.flying_share)
    mixed_m = depth_m.copy()
    mixed_m[flies] = rng.uniform(nearest_m[flies], farthest_m[flies])
    return mixed_m + sensor.noise_at_far_m * np.square(depth_m / sensor.far_m) * noise


def _chance_of_loss(sensor: DepthSensor, view: ExactView) -> Floats:
    """The likeliest of four causes: a grazing angle, a dark surface, a shiny one and a highlight."""
    incidence = np.arccos(_facing(view))
    chance = np.clip(0.5 + (np.degrees(incidence) - sensor.grazing_deg) / _FADE_DEG, 0, 1)
    if sensor.grazing_deg >= 90:
        chance[:] = 0
    if sensor.dark_level:
        brightness = _over_squares(np.add, view.rgb.max(axis=2) / np.float32(255)) / 9
        chance = np.maximum(chance, 1 - brightness / sensor.dark_level)
    # A shiny surface sends the light elsewhere unless it faces the sensor, and then it blinds the sensor.
    is_clipped = view.rgb.min(axis=2) >= _CLIPPED
    width_px = 2 * round(_HIGHLIGHT_SHARE * view.camera.width / 2) + 1
    is_white = _over_squares(np.logical_or, _over_squares(np.logical_and, is_clipped, width_px), width_px)
    is_highlight = is_clipped & ~is_white
    return np.maximum(
        chance, sensor.shiny_loss * np.maximum(view.shininess * np.sin(incidence), is_highlight)
    )


def _facing(view: ExactView) -> Floats:
    """The cosine between each pixel's ray and its surface's normal."""
    x, y = view.camera.rays_over(view.camera.image)
    inverse = _inverse(view.depth_m)
    # On the plane n . p = 1, inverse depth is n . (x, y, 1).
    normal_x = _gentler_step(inverse) / np.gradient(x, axis=1)
    normal_y = _gentler_step(inverse.T).T / np.gradient(y, axis=0)
    normal_z = inverse - normal_x * x - normal_y * y
    lengths = np.sqrt((normal_x**2 + normal_y**2 + normal_z**2) * (x * x + y * y + 1))
    return np.minimum(inverse * _inverse(lengths), 1)


def _gentler_step(values: Floats) -> Floats:
    """Of the steps to the left and the right neighbour, the smaller: at an edge, the one on the surface."""
    steps = np.pad(np.diff(values, axis=1), ((0, 0), (1, 1)), mode="edge")
    left = steps[:, :-1]
    right = steps[:, 1:]
    return np.where(np.abs(left) < np.abs(right), left, right)
