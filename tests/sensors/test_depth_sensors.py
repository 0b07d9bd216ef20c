"""Depth sensors, held against answers that follow from their geometry."""

import numpy as np
import pytest
from msgspec.structs import replace

from groundtrace import InputError
from groundtrace.core.camera import Camera
from groundtrace.sensors.depth_sensor import PRESETS, ExactView, find_depth_sensor, measure_depth

CAMERA = Camera(580, 580, 159.5, 119.5, 320, 240)
KINECT = PRESETS["kinect-v1"]
GREY = np.full((240, 320, 3), 128, dtype=np.uint8)


def measured(sensor, depth_m, rgb=GREY, shininess=0.0, camera=CAMERA):
    depth_m = np.broadcast_to(depth_m, (240, 320)).astype(np.float32)
    return measure_depth(sensor, ExactView(camera, depth_m, rgb, shininess), np.random.default_rng(0))


def slope(angle_deg):
    """A plane through (0, 0, 1) whose normal is turned up by this angle."""
    _, y = CAMERA.rays_over(CAMERA.image)
    return np.maximum(1 / (1 + np.tan(np.radians(angle_deg)) * y), 0)


def post(near_m, far_m):
    return np.where((np.arange(320) >= 150) & (np.arange(320) < 220), near_m, far_m)


@pytest.mark.parametrize(("baseline_m", "focal_px"), [(0.075, 580), (-0.075, 580), (0.05, 880)])
def test_a_steps_shadow_is_as_wide_as_its_jump_in_disparity_on_the_side_away_from_the_projector(
    baseline_m, focal_px
):
    camera = Camera(focal_px, focal_px, 159.5, 119.5, 320, 240)
    lost = measured(replace(KINECT, baseline_m=baseline_m), post(0.9, 1.5), camera=camera) == 0
    columns = np.flatnonzero(lost.all(axis=0))
    assert len(columns) == pytest.approx(focal_px * abs(baseline_m) * (1 / 0.9 - 1 / 1.5), abs=1)
    assert columns[-1] == 149 if baseline_m > 0 else columns[0] == 220
    assert lost.sum() == 240 * len(columns)


@pytest.mark.parametrize("distance_m", [1.0, 3.0])
def test_depth_comes_in_steps_of_an_eighth_of_a_pixel_of_disparity(distance_m):
    levels = np.unique(measured(KINECT, distance_m * slope(10)))
    step_m = np.diff(levels)[np.searchsorted(levels, distance_m) - 1]
    assert step_m == pytest.approx(distance_m**2 / (580 * 0.075) / 8, rel=0.02)


@pytest.mark.parametrize("distance_m", [1.0, 2.0])
@pytest.mark.parametrize(
    ("name", "noise_at_1_m"),
    [
        ("realsense-d435", 0.08 / (424 * 0.05)),
        ("realsense-d415", 0.08 / (1005 * 0.055)),
        ("kinect-v1", np.hypot(0.062, 1 / 8 / np.sqrt(12)) / (580 * 0.075)),
        ("azure-kinect", 0.017 / 3.86**2),
    ],
)
def test_noise_on_a_plane_grows_with_the_square_of_distance(name, noise_at_1_m, distance_m):
    error_m = measured(PRESETS[name], distance_m) - distance_m
    assert error_m.std() == pytest.approx(noise_at_1_m * distance_m**2, rel=0.06)
    assert abs(error_m.mean()) < 0.1 * error_m.std()


@pytest.mark.parametrize("sensor", PRESETS.values(), ids=PRESETS)
def test_nothing_is_measured_out_of_range_at_a_grazing_angle_or_on_black(sensor):
    assert not measured(sensor, 0.9 * sensor.near_m).any()
    assert not measured(sensor, 2 * sensor.far_m).any()
    assert not measured(sensor, 0.0).any()
    assert measured(sensor, slope(60))[118:122].all()
    assert not measured(sensor, slope(86))[118:122].any()
    assert not measured(sensor, 1.0, np.zeros_like(GREY)).any()


def test_a_shiny_surface_is_lost_as_it_turns_away_and_a_highlight_but_not_a_white_wall():
    assert (measured(KINECT, slope(60), shininess=1.0)[100:140] == 0).mean() == pytest.approx(0.69, abs=0.06)
    assert measured(KINECT, 1.0, shininess=1.0)[110:130, 150:170].mean() > 0.9
    spots = GREY.copy()
    spots[:, 100:110] = 255
    assert (measured(KINECT, 1.0, spots)[:, 100:110] == 0).mean() == pytest.approx(0.8, abs=0.1)
    assert measured(KINECT, 1.0, np.full_like(GREY, 255)).all()


def test_time_of_flight_has_flying_pixels_at_edges_and_nowhere_else_and_no_shadow():
    depth_m = measured(PRESETS["azure-kinect"], post(0.8, 1.5))
    rows, columns = np.nonzero((depth_m > 0.85) & (depth_m < 1.45))
    assert set(columns) == {149, 150, 219, 220} and len(rows) > 240
    assert depth_m.all()


def test_a_file_changes_a_preset_or_describes_a_sensor_of_its_own(tmp_path):
    path = tmp_path / "sensor.yaml"
    path.write_text("\ufeffextends: Kinect-V1\r\ndisparity_noise_px: 1e-1\r\n", encoding="utf-8")
    assert find_depth_sensor(str(path)) == replace(KINECT, disparity_noise_px=0.1)
    path.write_text("{kind: time_of_flight, focal_px: 417, noise_at_far_m: 0.017, near_m: 0.5, far_m: 3.86}")
    assert find_depth_sensor(str(path)) == PRESETS["azure-kinect"]
    for text, words in {
        "extends: kinect-v1\nbaseline: 1": "did you mean `baseline_m`",
        "extends: kinect-v1\nnear_m: 9": "must be below",
        "extends: kinect-v1\nbaseline_m: 75": "baseline_m",
        "extends: kinect-v1\nnear_m: nan": "near_m",
        "near_m: 1": "needs `extends`",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=words):
            find_depth_sensor(str(path))
    with pytest.raises(InputError, match="realsense-d435"):
        find_depth_sensor("d436")
