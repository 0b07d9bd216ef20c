import io

import numpy as np
import pytest
import trimesh
from PIL import Image
from pycocotools import mask as coco_mask
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import groundtrace
from groundtrace.core.camera import Camera
from groundtrace.core.errors import InputError
from groundtrace.core.frustum import extent, touches
from groundtrace.core.mask import Mask
from groundtrace.core.mesh import Mesh, diameter
from groundtrace.core.poses import pose, split_stretch
from groundtrace.datasets.bop.image_files import mask_png
from groundtrace.io.mesh.model_files import read_mesh
from groundtrace.labelling.rasterizer import PosedMesh
from groundtrace.verification.outline_check import most_uncovered_px
from groundtrace.verification.raycast_depth_check import explains_depth
from support.raycast import cast, posed


@pytest.mark.parametrize("seed", range(30))
def test_masks_encode_as_pillow_and_pycocotools_read_them(seed):
    rng = np.random.default_rng(seed)
    height, width = (int(side) for side in rng.integers(1, 300, 2))
    pixels = rng.random((height, width)) < rng.choice([0, 0.001, 0.5, 1])
    pixels[: rng.integers(height) * (seed % 2)] = False
    mask = Mask.of(pixels)
    decoded = Image.open(io.BytesIO(mask_png(mask, width, height)))
    assert decoded.mode == "L"
    assert np.array_equal(decoded, pixels * 255)
    ours = coco_mask.frPyObjects(
        {"counts": mask.run_lengths(width, height), "size": [height, width]}, height, width
    )
    assert ours["counts"] == coco_mask.encode(np.asfortranarray(pixels, np.uint8))["counts"]


@pytest.mark.parametrize("seed", range(40))
def test_extent_agrees_with_a_ray_cast(seed):
    rng, camera = np.random.default_rng(seed), Camera(60, 55, 33, 20, 64, 48)
    solid = trimesh.creation.box(rng.uniform(0.2, 3, 3))
    placed = pose(Rotation.random(random_state=rng).as_matrix(), rng.uniform((-2, -2, -1), (2, 2, 3)))
    ys, xs = np.nonzero(np.isfinite(cast(posed(solid, placed[:3, :3], placed[:3, 3]), camera.K, 64, 48)))
    found = extent(Mesh(solid.vertices, solid.faces), placed, camera, camera.image)
    if len(xs):
        inwards = ([xs.min(), ys.min(), xs.max(), ys.max()] - found) * (1, 1, -1, -1)
        assert inwards.min() >= 0
        assert np.median(inwards) < 2
    else:
        assert found is None or (found[2:] - found[:2]).min() < 2


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_a_mesh_explains_its_own_depth_at_every_edge_and_no_other_depth(seed):
    """A tube has long thin triangles, faces seen edge-on, and edges that hide other parts of it."""
    rng, camera = np.random.default_rng(seed), Camera(300, 290, 83, 58, 160, 120)
    tube = trimesh.creation.annulus(0.03, 0.04, 0.12, sections=48)
    placed = pose(Rotation.random(random_state=rng).as_matrix(), (0, 0, 0.4))
    triangles = posed(tube, placed[:3, :3], placed[:3, 3])
    first = cast(triangles, camera.K, 160, 120, offset=rng.uniform(-0.01, 0.01, 2))
    pixels, depths = np.argwhere(np.isfinite(first))[:, ::-1].astype(float), first[np.isfinite(first)]
    backs = triangles[np.linalg.det(triangles) > 0]
    second = cast(backs, camera.K, 160, 120)[np.isfinite(first)]

    def explained(depths):
        instance = PosedMesh(Mesh(tube.vertices, tube.faces), placed)
        return explains_depth([instance], camera, pixels, depths, np.zeros(len(pixels), dtype=int)).mean()

    assert explained(depths) == 1
    assert explained(depths - 0.002) < 0.02
    assert explained(second) < 0.2


@pytest.mark.parametrize("seed", range(12))
def test_the_contour_finds_the_pixels_beside_a_mesh_as_a_ray_caster_does(seed):
    """Of an open mesh it may find more, and never fewer."""
    rng, camera = np.random.default_rng(seed), Camera(150, 140, 43, 28, 80, 60)
    ring = trimesh.creation.annulus(0.03, 0.06, 0.05, sections=12)
    if is_open := seed % 3 == 0:
        ring.update_faces(rng.random(len(ring.faces)) > 0.3)
    placed = pose(Rotation.random(random_state=rng).as_matrix(), (*rng.uniform(-0.08, 0.08, 2), 0.4))
    covered = np.isfinite(cast(posed(ring, placed[:3, :3], placed[:3, 3]), camera.K, 80, 60))
    pixels = np.roll(covered, rng.integers(-3, 4, 2), axis=(0, 1))
    found = most_uncovered_px(PosedMesh(Mesh(ring.vertices, ring.faces), placed), camera, Mask.of(pixels))
    beside = np.count_nonzero(pixels & ~covered)
    assert found >= beside if is_open else found == beside


def test_a_hole_around_the_whole_view_does_not_touch_it():
    ring, camera = trimesh.creation.annulus(2, 3, 0.1), Camera.from_fov(60, 64, 48)
    mesh = Mesh(ring.vertices, ring.faces)
    assert not touches(mesh, pose(np.eye(3), (0, 0, 1)), camera, camera.image)
    assert touches(mesh, pose(np.eye(3), (2.5, 0, 0.2)), camera, camera.image)


@pytest.mark.parametrize("seed", range(5))
def test_a_mesh_knows_its_diameter_and_a_pose_its_stretch(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(3000, 3)) * rng.uniform(0.1, 3, 3)
    assert diameter(Mesh(points, np.array([[0, 1, 2]]))) == pytest.approx(pdist(points).max())
    matrix = pose(rng.normal(size=(3, 3)), (1, 2, 3))
    rigid, stretch = split_stretch(matrix)
    assert np.allclose(rigid[:3, :3] @ stretch, matrix[:3, :3])
    assert np.linalg.det(rigid) == pytest.approx(1)


def test_resizing_keeps_the_field_of_view():
    camera = Camera(572.4, 573.6, 325.3, 242.0, 640, 480)
    assert camera.resized(160, 120).fov_deg == pytest.approx(camera.fov_deg)
    assert camera.resized(320, 240).project(np.array([0.1, 0.2, 1])) == pytest.approx(
        (camera.project(np.array([0.1, 0.2, 1])) + 0.5) / 2 - 0.5
    )


def test_a_bop_pose_lands_on_the_same_pixel_under_pyrender():
    pyrender = pytest.importorskip("pyrender")
    placed = groundtrace.bop_pose_to_pyrender_coordinate_system(np.eye(3), [0.1, 0.05, 1.0])
    clip = pyrender.IntrinsicsCamera(500, 500, 320, 240).get_projection_matrix(640, 480) @ placed[:, 3]
    assert (clip[:2] / clip[3] * (320, -240) + (320, 240)) == pytest.approx((370, 265))


@pytest.mark.parametrize("kind", ["ply", "obj", "stl", "glb"])
def test_meshes_read_alike_however_they_were_saved(tmp_path, kind):
    solid = trimesh.creation.cone(3, 7)
    content = solid.export(file_type=kind, **({"encoding": "ascii"} if kind == "ply" else {}))
    if kind in ("ply", "obj"):
        content = b"\xef\xbb\xbf" + (content.encode() if kind == "obj" else content).replace(b"\n", b"\r\n")
    path = tmp_path / f"Pièce 1.{kind.upper()}"
    path.write_bytes(content)
    assert read_mesh(path).same_shape(Mesh(solid.vertices, solid.faces))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[: len(text) - 40], "cut short"),
        (lambda text: text.replace(b"-0.50000000", b"nan", 1), "finite"),
        (lambda text: text.replace(b"element face 12", b"element face 99000000"), "limit"),
        (lambda text: b"", "damaged"),
    ],
)
def test_bad_meshes_are_refused(tmp_path, spoil, cause):
    (tmp_path / "part.ply").write_bytes(
        spoil(trimesh.creation.box().export(file_type="ply", encoding="ascii"))
    )
    with pytest.raises(InputError, match=rf"part\.ply.*{cause}"):
        read_mesh(tmp_path / "part.ply")
