"""`environment.redraw`: which pictures of a scene share their materials, as Cycles renders them."""

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from support.commands import run
from support.paths import MODELS
from support.raycast import image

pytestmark = pytest.mark.blender

# The camera, the light and the floor are fixed, and both sensors stand in one place. So only the materials of
# the instances and of the things can make one picture differ from another.
RECIPE = f"""
frames: 2
classes: [{{models: {MODELS / "can.ply"}, units: mm, count: 2, material: {{colors: random}}}}]
spawn_zones: [{{name: middle, size: [0.5, 0.5, 0.2], placement: scatter}}]
environment:
  redraw: REDRAW
  props: [{{name: floor, shape: plane, size: [3, 3, 0], surface: {{colors: [[0, 0, 0]], roughness: 1}}}}]
  clutter: [{{zone: middle, kinds: [panel], count: 6, size_m: 0.2}}]
camera:
  rig:
    - {{name: one, resolution: [64, 64], fov_deg: 50}}
    - name: two
      resolution: [64, 64]
      fov_deg: 50
      first_from_sensor: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
      units: m
  zones: [{{name: above, distance_m: 0.7, elevation_deg: 80, azimuth_deg: 0}}]
render: {{samples: 64, denoise: false}}
"""
NOISE = 5
"""Grey levels by which the mean colour of an instance or a tile may differ between equal pictures."""


def colors_in(frame):
    """The mean colour of each instance, and of the scenery in each tile of 8 by 8 pixels."""
    rgb = image(frame / "rgb.png")[..., :3].astype(float)
    identity = image(frame / "seg.png")[..., :3]
    is_instance = identity.any(axis=2)
    instances = [
        rgb[(identity == color).all(axis=2)].mean(axis=0)
        for color in np.unique(identity[is_instance], axis=0)
    ]
    rgb[binary_dilation(is_instance, iterations=2)] = 0
    return np.array(instances), rgb.reshape(8, 8, 8, 8, 3).mean(axis=(1, 3))


def changes(first, second):
    """How far each instance's colour has changed, and how far the scenery's has at most."""
    instances, tiles = (np.abs(one - other) for one, other in zip(first, second, strict=True))
    assert len(instances) == 2
    return instances.max(axis=1), tiles.max()


@pytest.mark.parametrize("redraw", ["view", "scene"])
def test_materials_change_between_views_only_if_asked_and_never_between_sensors(redraw, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace("REDRAW", redraw))
    run("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run")
    pictures = [colors_in(frame) for frame in sorted(tmp_path.glob("run/dump/frames/*"))]
    first_view, second_view = pictures[:2], pictures[2:]

    for view in (first_view, second_view):
        instances, things = changes(*view)
        assert instances.max() < NOISE and things < NOISE

    instances, things = changes(first_view[0], second_view[0])
    if redraw == "view":
        assert instances.min() > 3 * NOISE and things > 3 * NOISE
    else:
        assert instances.max() < NOISE and things < NOISE
