"""The camera response, against answers worked out by hand or by scipy."""

import numpy as np
import pytest
from scipy.ndimage import center_of_mass, gaussian_filter

from groundtrace.core.color import to_linear
from groundtrace.sensors.camera_response import Response, apply_response, mean_brightness, metered_exposure_ev

EVERYTHING = Response(
    exposure_ev=0.5,
    warmth_ev=0.3,
    tint_ev=-0.1,
    contrast=1.4,
    saturation=1.2,
    blur_px=1.1,
    shot_noise=0.01,
    read_noise=0.0002,
    sharpen=0.8,
    jpeg_quality=80,
)


def rng(seed=0):
    return np.random.default_rng(seed)


def test_the_plain_response_is_srgb():
    light = np.array([[[0, 0.0031308, 0.18], [0.5, 1, 7]]], np.float32)
    assert apply_response(light, Response(), rng()).tolist() == [[[0, 10, 118], [188, 255, 255]]]


@pytest.mark.parametrize("corner", [(20, 30), (33, 17), (26, 41)])
def test_the_response_moves_no_pixel(corner):
    light = np.zeros((64, 72, 3), np.float32)
    light[corner[0] : corner[0] + 11, corner[1] : corner[1] + 14] = 0.3
    picture = apply_response(light, EVERYTHING, rng()).mean(axis=2)
    assert center_of_mass(np.clip(picture - 20, 0, None)) == pytest.approx(np.add(corner, (5, 6.5)), abs=0.05)


@pytest.mark.parametrize(
    ("light", "response", "expected"),
    [
        ((0.09, 0.25, 0.6), Response(exposure_ev=1), (118, 188, 255)),
        ((0.25, 0.25, 0.25), Response(warmth_ev=2), (188, 137, 99)),
        ((0.25, 0.25, 0.25), Response(tint_ev=-1), (137, 99, 137)),
        # sRGB 0.25, 0.6 and 0.8 become x^2 / (x^2 + (1 - x)^2): 0.1, 0.692 and 0.941.
        (to_linear((0.2502, 0.6, 0.8)), Response(contrast=2), (26, 177, 240)),
        ((1, 0, 0), Response(saturation=0), (76, 76, 76)),
        ((1, 0, 0), Response(saturation=0.5), (166, 38, 38)),
        ((1, 0, 0), Response(saturation=2), (255, 0, 0)),
        ((np.nan, np.inf, -1), Response(), (0, 255, 0)),
    ],
)
def test_a_colour_comes_out_as_worked_out_by_hand(light, response, expected):
    assert apply_response(np.full((4, 4, 3), light), response, rng())[2, 2].tolist() == list(expected)


def test_blur_is_gaussian_in_linear_light_and_sharpening_in_stored_values():
    light = rng().uniform(0.2, 0.5, (30, 40, 1)).repeat(3, axis=2)
    blurred = to_linear(apply_response(light, Response(blur_px=0.9), rng()) / 255)
    assert blurred == pytest.approx(gaussian_filter(light, (0.9, 0.9, 0), mode="nearest"), abs=0.004)
    plain = apply_response(light, Response(), rng()).astype(float)
    sharpened = plain + 0.7 * (plain - gaussian_filter(plain, (1.2, 1.2, 0), mode="nearest"))
    assert apply_response(light, Response(sharpen=0.7), rng()) == pytest.approx(sharpened, abs=1.5)


def test_a_lower_jpeg_quality_loses_more():
    light = rng().uniform(0.2, 0.5, (32, 32, 1)).repeat(3, axis=2)
    plain = apply_response(light, Response(), rng()).astype(float)
    high, low = (apply_response(light, Response(jpeg_quality=quality), rng()) for quality in (98, 30))
    assert 0 < np.std(high - plain) < 1.5 < 5 < np.std(low - plain)


def test_read_noise_is_white_and_new_in_each_picture():
    light = np.full((120, 160, 3), 0.3)
    first, second = (
        to_linear(apply_response(light, Response(read_noise=0.03), rng(seed)) / 255) - 0.3 for seed in (1, 2)
    )
    assert first.std() == pytest.approx(0.03, rel=0.03)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("scale", [1e-4, 1, 3000])
def test_metering_reaches_the_brightness_in_any_light(scale):
    light = scale * rng().lognormal(size=(60, 80, 3)).astype(np.float32)
    exposure_ev = metered_exposure_ev(light, Response(contrast=1.3), 0.4)
    picture = apply_response(light, Response(contrast=1.3, exposure_ev=exposure_ev), rng())
    assert mean_brightness(picture) == pytest.approx(0.4, abs=0.005)


def test_shot_noise_grows_with_the_root_of_the_light():
    def deviation(level):
        picture = (
            apply_response(np.full((100, 100, 3), level, np.float32), Response(shot_noise=0.05), rng()) / 255
        )
        return (((picture + 0.055) / 1.055) ** 2.4).std()

    assert (deviation(0.16), deviation(0.64)) == pytest.approx((0.02, 0.04), rel=0.05)
