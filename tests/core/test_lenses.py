"""Lenses, compared with OpenCV."""

import numpy as np
import pytest
import trimesh
from scipy.ndimage import binary_dilation, binary_erosion
from scipy.spatial.transform import Rotation

from groundtrace.core.camera import Camera
from groundtrace.core.frustum import extent, touches
from groundtrace.core.lens import parse_lens
from groundtrace.core.lens_remap import (
    label_pinhole,
    lens_fault,
    picture_pinhole,
)
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import pose, transform
from groundtrace.labelling.masks import masks_from_depth
from groundtrace.labelling.options import PROFILES
from groundtrace.labelling.rasterizer import PosedMesh
from groundtrace.synth.render.postprocess import _passes_through_lens, _picture_through_lens
from support.lenses import LENSES, cast_rays, opencv_project, opencv_rays, pixel_grid

K = np.array([[170.0, 0, 101.3], [0, 168.0, 72.6], [0, 0, 1]])
SIZE = (200, 150)
BOX = trimesh.creation.box((0.3, 0.2, 0.1))
MESH = Mesh(np.array(BOX.vertices), np.array(BOX.faces))
WITH_PRISM = {"rational": [*LENSES["rational_polynomial"], 0.003, -0.001, 0.002, 0.001]}


def camera_of(model, coefficients=None):
    return Camera.from_matrix(K, *SIZE, parse_lens(coefficients or LENSES[model], model))


@pytest.mark.parametrize(("model", "coefficients"), (LENSES | WITH_PRISM).items())
def test_every_pixel_has_the_ray_that_opencv_projects_onto_it(model, coefficients):
    camera = camera_of(model, coefficients)
    pixels = pixel_grid(*SIZE)
    rays = camera.rays(pixels)
    assert lens_fault(camera) is None
    assert np.abs(opencv_project(rays, K, coefficients, model) - pixels).max() < 1e-5
    assert np.abs(camera.project(2.5 * rays) - pixels).max() < 1e-5
    assert np.allclose(camera.rays_over(camera.image).reshape(2, -1).T, rays[:, :2], atol=1e-6)


def test_a_point_far_outside_never_folds_back_into_the_image():
    points = np.column_stack([np.linspace(1, 30, 3000), np.zeros(3000), np.ones(3000)])
    assert (np.abs(opencv_project(points, K, LENSES["plumb_bob"], "plumb_bob")[:, 0] - 100) < 100).any()
    assert (camera_of("plumb_bob").project(points)[:, 0] > SIZE[0]).all()


@pytest.mark.parametrize(
    ("model", "coefficients", "words"),
    [
        ("plumb_bob", [-0.6, 0, 0, 0, 0], "folds back"),
        ("plumb_bob", [0, 0, 0.3, 0, 0], "cannot be inverted"),
        ("rational", [0, 0, 0, 0, 0, 3, 0, 0], "folds back"),
        ("fisheye", [-0.245, 0.04, 0, 0], "folds back|more than 80 degrees"),
    ],
)
def test_a_lens_that_gives_some_pixel_no_ray_is_named(model, coefficients, words):
    camera = Camera.from_matrix(K * [[0.8], [0.8], [1]], *SIZE, parse_lens(coefficients, model))
    assert any(word in lens_fault(camera) for word in words.split("|"))


@pytest.mark.parametrize("model", LENSES)
def test_masks_boxes_and_counts_are_those_of_opencvs_rays(model):
    camera = camera_of(model)
    rng = np.random.default_rng(3)
    rays = opencv_rays(pixel_grid(*SIZE), K, LENSES[model], model)
    places = camera.rays(np.array([[30.0, 25], [100, 75], [198, 60], [170, 140]])) * 1.2
    poses = [pose(Rotation.random(random_state=rng).as_matrix(), place) for place in places]
    drawn = masks_from_depth([PosedMesh(MESH, one) for one in poses], camera, None, PROFILES["exact"], 0)
    for camera_from_model, masks in zip(poses, drawn, strict=True):
        triangles = transform(camera_from_model, BOX.triangles)
        truth = np.isfinite(cast_rays(triangles, rays)).reshape(SIZE[::-1])
        mask = masks.full.over(camera.image)
        assert (mask & truth).sum() / (mask | truth).sum() > 0.97
        assert (binary_erosion(truth) <= mask).all() and (
            mask <= binary_dilation(truth, np.ones((3, 3)))
        ).all()
        assert np.abs(np.argwhere(mask).mean(axis=0) - np.argwhere(truth).mean(axis=0)).max() < 0.25

        corners = opencv_project(triangles, K, LENSES[model], model)
        whole = np.concatenate([corners.min(axis=0), corners.max(axis=0)])
        assert np.abs(extent(MESH, camera_from_model, camera, camera.canvas) - whole).max() < 1
        assert np.abs(np.subtract(masks.canvas_box, (0, 0, 1, 1)) - whole).max() < 2.5
    assert drawn[2].canvas_count > 1.4 * drawn[2].full.count


def test_what_only_the_lens_sees_is_not_outside():
    camera = camera_of("plumb_bob")
    speck = pose(np.eye(3), 60 * camera.rays(np.array([2.0, 2.0])))
    assert touches(MESH, speck, camera, camera.image)
    assert not touches(MESH, speck, Camera.from_matrix(K, *SIZE), camera.image)
    assert touches(MESH, pose(np.eye(3), (0, 0, 0.06)), camera, camera.image)  # it overfills the view
    assert not touches(MESH, pose(np.eye(3), (3, 0, 1)), camera, camera.image)


@pytest.mark.parametrize("model", LENSES)
def test_the_remap_leaves_no_black_corner_and_blends_no_depths(model):
    def two_planes(x, y):
        return np.array([1 / (1 + 0.4 * x - 0.2 * y), 3 / (1 - 0.3 * x)], dtype=np.float32)

    camera = camera_of(model)
    white = np.ones((*picture_pinhole(camera).image.shape, 3))
    assert _picture_through_lens(white, camera).min() > 0.999

    pinhole = label_pinhole(camera)
    identity = np.random.default_rng(0).integers(2, size=(200, 200)).repeat(7, 0).repeat(7, 1)
    identity = identity[: pinhole.height, : pinhole.width]
    identity, depth_m = _passes_through_lens(
        identity, np.choose(identity, two_planes(*pinhole.rays_over(pinhole.image))), camera
    )
    x, y, _ = opencv_rays(pixel_grid(*SIZE), K, LENSES[model], model).T.reshape(3, *SIZE[::-1])
    error = np.abs(depth_m / np.choose(identity, two_planes(x, y)) - 1)
    assert error.max() < 1e-3 and np.quantile(error, 0.9) < 1e-5
