"""The mask pass against Cycles, BlenderProc, bop_toolkit, a published dataset and a plain ray caster."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from groundtrace.core.camera import Camera
from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import pose
from groundtrace.labelling.culling import RasterMesh
from groundtrace.labelling.masks import masks_from_depth
from groundtrace.labelling.options import PROFILES
from groundtrace.labelling.rasterizer import ATLAS_PX, PosedMesh, shared_rasterizer
from support.commands import run
from support.paths import DATA, LMO
from support.raycast import cast, image, load, mask, posed

SCENE = "train_pbr/000000"


def annotated(name, profile, tmp_path):
    run("annotate", DATA / name, "--out", tmp_path / "out", "--profile", profile, "--drop", "none")
    scene = tmp_path / "out" / SCENE
    return scene, [
        (int(key), index) for key, rows in load(scene / "scene_gt.json").items() for index in range(len(rows))
    ]


@pytest.mark.parametrize("name", ["tabletop", "closeup"])
def test_exact_masks_are_what_cycles_drew(name, tmp_path):
    scene, instances = annotated(name, "exact", tmp_path)
    truths = [image(DATA / name / "rendered_ids" / f"{i:06d}.png") == k + 1 for i, k in instances]
    wrong = sum(
        np.count_nonzero(mask(scene, "mask_visib", *place) != truth)
        for place, truth in zip(instances, truths, strict=True)
    )
    assert wrong <= 0.0003 * sum(map(np.count_nonzero, truths))


@pytest.mark.parametrize(
    ("name", "profile", "peer"),
    [
        ("tabletop", "blenderproc", DATA / "tabletop" / SCENE),
        ("closeup", "blenderproc", DATA / "closeup" / SCENE),
        ("tabletop", "bop_toolkit", DATA / "tabletop_toolkit"),
    ],
)
def test_other_profiles_reproduce_their_peers(name, profile, peer, tmp_path):
    scene, instances = annotated(name, profile, tmp_path)
    for folder in ("mask", "mask_visib"):
        theirs = [mask(peer, folder, *place) for place in instances]
        wrong = sum(
            np.count_nonzero(mask(scene, folder, *place) != m)
            for place, m in zip(instances, theirs, strict=True)
        )
        assert wrong <= 0.0001 * sum(map(np.count_nonzero, theirs))
    ours, theirs = load(scene / "scene_gt_info.json"), load(peer / "scene_gt_info.json")
    for i, k in instances:
        for key, value in theirs[str(i)][k].items():
            assert ours[str(i)][k][key] == pytest.approx(
                value, rel=1e-3, abs=0.002 if key == "visib_fract" else 3
            )


@pytest.mark.skipif(not LMO.is_dir(), reason="GROUNDTRACE_LMO names no copy of LM-O")
def test_the_toolkit_profile_reproduces_published_lmo(tmp_path):
    run("annotate", LMO, "--out", tmp_path / "out", "--profile", "bop_toolkit", "--include-test")
    ours, published = (load(root / "test/000002/scene_gt_info.json")["3"] for root in (tmp_path / "out", LMO))
    for row, expected in zip(ours, published, strict=True):
        assert (row["bbox_obj"], row["bbox_visib"]) == (expected["bbox_obj"], expected["bbox_visib"])
        assert all(
            abs(row[key] - expected[key]) <= 5 for key in ("px_count_all", "px_count_valid", "px_count_visib")
        )


def random_solid(rng):
    solid = [
        trimesh.creation.box((1, 0.6, 0.3)),
        trimesh.creation.annulus(0.2, 0.5, 0.3),
        trimesh.creation.cone(0.4, 1),
    ][rng.integers(3)]
    flaw = rng.integers(4)
    if flaw == 1:
        solid.invert()
    elif flaw == 2:
        solid.update_faces(np.arange(len(solid.faces)) % 5 > 0)
    elif flaw == 3:  # a second shell that is inside out
        solid += trimesh.Trimesh(solid.vertices + 0.7, solid.faces[:, ::-1])
    return solid.apply_scale(rng.uniform(0.3, 1.5))


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.slow
def test_random_scenes_agree_with_a_ray_caster(seed):
    """Random K, sizes and scales, with parts that cross the camera plane and meshes that are flawed."""
    rng, profile = np.random.default_rng(seed), list(PROFILES.values())[seed % 3]
    width, height = (int(side) for side in rng.integers(20, 70, 2))
    camera = Camera(
        *rng.uniform(25, 90, 2),
        *rng.uniform(0.2, 0.8, 2) * (width, height),
        width,
        height,
        rng.choice([0, 3.0]),
    )
    scale = 10 ** rng.uniform(-2.5 if profile.exclusive else -0.5, 2.5)
    solids = [random_solid(rng).apply_scale(scale) for _ in range(5)]
    poses = [
        pose(Rotation.random(random_state=rng).as_matrix(), scale * rng.uniform((-1, -1, -0.2), (1, 1, z)))
        for z in (0.3, 3, 3, 3, 3)
    ]
    canvases = np.array(
        [
            cast(
                posed(s, p[:3, :3], p[:3, 3]),
                camera.K,
                3 * width,
                3 * height,
                profile.offset_px,
                (-width, -height),
                profile.near_m,
            )
            for s, p in zip(solids, poses, strict=True)
        ]
    )
    depths = canvases[:, height:-height, width:-width]
    measured = (np.minimum(depths.min(axis=0), 2 * scale) * (rng.random((height, width)) > 0.1)).astype(
        np.float32
    )
    instances = [
        PosedMesh(Mesh(np.array(s.vertices), np.array(s.faces)), p)
        for s, p in zip(solids, poses, strict=True)
    ]

    lengths = np.linalg.norm(
        np.dstack([*np.meshgrid(range(width), range(height)), np.ones((height, width))])
        @ np.linalg.inv(camera.K).T,
        axis=2,
    )
    for index, found in enumerate(masks_from_depth(instances, camera, measured, profile, 0.05 * scale)):
        full = np.isfinite(depths[index])
        visible = full & (((depths[index] - measured) * lengths <= 0.05 * scale) | (measured == 0))
        visible &= depths.argmin(axis=0) == index if profile.exclusive else True
        slack = 3 + 0.002 * full.sum()
        assert np.count_nonzero(found.full.over(camera.image) != full) <= slack
        assert np.count_nonzero(found.visible.over(camera.image) != visible) <= slack
        assert found.canvas_count == pytest.approx(np.isfinite(canvases[index]).sum(), rel=0.002, abs=3)
        assert found.valid_count == pytest.approx((full & (measured > 0)).sum(), abs=slack)


@pytest.mark.parametrize("seed", range(9))
def test_culling_the_triangles_of_a_dense_mesh_changes_no_pixel(seed, monkeypatch):
    """The mesh is closed, inside out or open, and at the last seeds its vertices lie on pixel centres."""
    rng, profile = np.random.default_rng(seed), list(PROFILES.values())[seed // 3]
    solid = trimesh.creation.torus(0.3, 0.12, major_sections=96, minor_sections=48)
    faces = [solid.faces, solid.faces[:, ::-1], solid.faces[: len(solid.faces) // 2]][seed % 3]
    mesh = Mesh(solid.vertices + rng.normal(0, 0.003, solid.vertices.shape) + 5, np.array(faces))
    rotation = Rotation.random(random_state=rng).as_matrix() * rng.choice([1, -1])
    placed = pose(rotation, rng.uniform((-0.6, -0.4, 1.5), (0.6, 0.4, 3)) - rotation @ [5, 5, 5])
    if seed >= 6:
        mesh, placed = (
            Mesh(np.round(solid.vertices * (200, 200, 0)) / 200, mesh.faces),
            pose(np.eye(3), (0, 0, 1)),
        )
    camera, rasterizer = Camera(50, 50, 30, 20, 64, 48), shared_rasterizer()
    kept, cull = [], RasterMesh.faces_on_pixel_centres
    monkeypatch.setattr(RasterMesh, "faces_on_pixel_centres", lambda *a: kept.append(cull(*a)) or kept[-1])
    images = []
    for is_culled in (True, False):
        monkeypatch.setattr(rasterizer, "_is_software", is_culled)
        (patch,) = rasterizer.draw([PosedMesh(mesh, placed)], camera, camera.canvas, profile)
        images.append(patch.inverse_depth.copy())
    assert images[0].any()
    assert np.array_equal(*images)
    assert len(kept[0]) < 0.6 * len(faces)


@pytest.mark.parametrize("inside_out", [False, True])
def test_a_scan_with_flipped_faces_is_culled_as_closed_and_has_no_holes(inside_out):
    solid = trimesh.creation.icosphere(4, 0.3)
    faces = np.array(solid.faces[:, ::-1] if inside_out else solid.faces)
    scanned = faces.copy()
    scanned[::7] = scanned[::7, ::-1]
    whole, scan = (Mesh(np.array(solid.vertices), one) for one in (faces, scanned))
    assert RasterMesh.of(scan).winding == (-1 if inside_out else 1)
    camera, placed = Camera(300, 300, 80, 80, 160, 160), pose(np.eye(3), (0, 0, 1.3))
    depths = []
    for mesh in (whole, scan):
        (patch,) = shared_rasterizer().draw(
            [PosedMesh(mesh, placed)], camera, camera.image, PROFILES["exact"]
        )
        depths.append(patch.inverse_depth.copy())
    assert depths[0].any()
    np.testing.assert_allclose(*depths, rtol=1e-5)


def test_a_thread_that_ends_leaves_the_other_threads_rasterizers_working():
    box = [PosedMesh(Mesh.box(np.full(3, -0.1), np.full(3, 0.1)), pose(np.eye(3), (0, 0, 1.1)))]

    def pixels():
        return masks_from_depth(box, Camera(50, 50, 15.5, 15.5, 32, 32), None, PROFILES["exact"], 0)[
            0
        ].full.count

    assert pixels() == 100
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(pixels).result() == 100
    gc.collect()
    assert pixels() == 100


def test_a_footprint_wider_than_the_atlas_has_no_seam():
    camera = Camera(1000, 1000, 1200, 20, 2400, 40)
    plate = Mesh.box(np.array([-2.0005, -0.0105, 0]), np.array([2.0005, 0.0105, 1e-6]))
    (found,) = masks_from_depth(
        [PosedMesh(plate, pose(np.eye(3), (0, 0, 1)))], camera, None, PROFILES["exact"], 0
    )
    assert found.canvas_box.shape[1] > ATLAS_PX
    assert (found.canvas_count, found.visible.count) == (4001 * 21, 2400 * 21)
