"""The `kinect-v1` preset beside a real frame of LM-O, which a Kinect took."""

import numpy as np
from scipy.ndimage import binary_erosion, shift

import groundtrace
from groundtrace.core.point_cloud import points_from_depth
from groundtrace.datasets.image import render_depths
from groundtrace.sensors.depth_sensor import PRESETS, ExactView, measure_depth
from support.paths import LMO

BARE_BOARD = np.s_[365:405, 185:500]
PATCH_PX = 20


def exact_scene(shot):
    """The posed models on the plane of the board that they stand on, and the models' pixels."""
    rays = points_from_depth(np.ones(shot.depth_m.shape), shot.camera, shot.camera.image)
    board_m = shot.depth_m[BARE_BOARD]
    plane = np.linalg.lstsq(rays[BARE_BOARD][board_m > 0], 1 / board_m[board_m > 0], rcond=None)[0]
    depth_m = 1 / (rays @ plane)
    models = np.zeros(depth_m.shape, dtype=bool)
    for box, model_m in render_depths(shot):
        here = box.within(shot.camera.image)
        depth_m[here] = np.fmin(depth_m[here], model_m)
        models[here] |= np.isfinite(model_m)
    return depth_m.astype(np.float32), models


def step_mm(depth_m, distance_m):
    levels = np.unique(depth_m[np.abs(depth_m / distance_m - 1) < 0.03])
    return 1000 * np.diff(levels).mean()


def noise_mm(depth_m):
    """The median, over patches of the bare board, of the deviation from each patch's own plane."""
    grid = np.column_stack([*np.indices((PATCH_PX, PATCH_PX)).reshape(2, -1), np.ones(PATCH_PX**2)])
    windows = np.lib.stride_tricks.sliding_window_view(depth_m[BARE_BOARD], (PATCH_PX, PATCH_PX))
    patches = windows[::PATCH_PX, ::PATCH_PX].reshape(-1, PATCH_PX**2).T
    patches = patches[:, patches.all(axis=0)]
    return 1000 * np.median((patches - grid @ np.linalg.lstsq(grid, patches, rcond=None)[0]).std(axis=0))


def real_depth(work):
    if not LMO.exists():
        print("real_depth needs LM-O; see tests/data/README.md")
        return
    shot = groundtrace.open_dataset(LMO)[0]
    exact_m, models = exact_scene(shot)
    ours_m = measure_depth(
        PRESETS["kinect-v1"], ExactView(shot.camera, exact_m, shot.rgb), np.random.default_rng(0)
    )
    regions = {
        "inside the objects": binary_erosion(models, iterations=2),
        "within 3 px to their left": shift(models, (0, -3), order=0) & ~models,
        "within 3 px to their right": shift(models, (0, 3), order=0) & ~models,
    }
    print(f"The bare board is {np.median(exact_m[BARE_BOARD]):.2f} m away")
    for name, depth_m in (("real", shot.depth_m), ("kinect-v1", ours_m.round(3))):
        print(name)
        for distance_m in (1.0, 1.5):
            print(f"  steps at {distance_m} m: {step_mm(depth_m, distance_m):.1f} mm")
        print(f"  noise on the board: {noise_mm(depth_m):.2f} mm")
        for where, pixels in regions.items():
            print(f"  no measurement {where}: {np.mean(depth_m[pixels] == 0):.1%}")
