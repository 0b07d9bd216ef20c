"""Clips and their 3D point tracks, read back without groundtrace's code unless its reader is under test."""

import io
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image

import groundtrace
from groundtrace.core.mesh import Mesh
from groundtrace.datasets.track_sample import Rule
from groundtrace.synth.scene.views import ClipTarget
from support.commands import error_codes, refused, run
from support.datasets import copy, editing
from support.paths import DATA, MODELS
from support.raycast import image, load


def sample_of(run_folder, out, *flags):
    run("export", run_folder, "--format", "tracks", "--out", out, *flags)
    return out / "clip_00000"


@pytest.fixture(scope="module")
def sample(clip_run, tmp_path_factory):
    return sample_of(clip_run, tmp_path_factory.mktemp("tracks") / "out")


def render_clip(folder, clip, props, frames, resolution="120x90"):
    recipe = {
        "frames": frames,
        "clip": clip,
        "environment": {"props": props},
        "camera": {"resolution": [120, 90], "fov_deg": 60},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"render": {"samples": 1, "denoise": False}}))
    run("generate", folder / "recipe.yaml", "--out", folder / "run", "--resolution", resolution)
    return folder / "run"


def project(sample, view, K_key="K"):
    cameras, xyz = np.load(sample / "cameras.npz"), np.load(sample / "tracks3d.npz")["xyz"].astype(float)
    in_camera = np.einsum(
        "tij,tnj->tni", cameras["w2c"][view, :, :3], np.dstack([xyz, np.ones(xyz.shape[:2])])
    )
    pixels = in_camera @ cameras[K_key][view].T
    return pixels[..., 0] / pixels[..., 2], pixels[..., 1] / pixels[..., 2], in_camera[..., 2]


def depths(sample, view):
    meta = load(sample / "sample.json")
    with zipfile.ZipFile(sample / meta["depth"]["file"]) as archive:
        names = [
            meta["depth"]["member"].format(source_view=meta["depth"]["view_member_names"][view], t=t)
            for t in range(meta["n_frames"])
        ]
        return np.array([Image.open(io.BytesIO(archive.read(name))) for name in names])


def test_skinned_points_stay_on_blenders_own_mesh(clip_run, sample, tmp_path):
    meta, tracks = load(sample / "sample.json"), np.load(sample / "tracks3d.npz")
    script, seconds = (
        Path(__file__).with_name("scripts") / "skinned_truth.py",
        [str(t / meta["fps"]) for t in range(12)],
    )
    subprocess.run(
        [sys.executable, script, MODELS / "rover.glb", tmp_path / "arm.npy", *seconds],
        check=True,
        capture_output=True,
    )
    skinned, arm = tracks["point_skinned"], np.load(tmp_path / "arm.npy")
    assert 10 < skinned.sum() < 200 and set(tracks["component_names"][tracks["component"][skinned]]) == {
        "arm"
    }
    assert np.abs(arm[6] - arm[0]).max() > 0.1
    for time in range(12):
        world_from_model = np.array(
            load(clip_run / f"dump/frames/plugin_{4 * time:06d}/frame.json")["actors"][-1]["world_from_model"]
        )
        # The arm is the first component, so its faces come first.
        on_arm = np.einsum("nk,nki->ni", tracks["barycentric"][skinned], arm[time][tracks["face"][skinned]])
        in_dump = (
            tracks["xyz"][time, skinned] @ np.array(meta["world"]["to_source"]["A"]).T
            + meta["world"]["to_source"]["b"]
        )
        assert np.abs(trimesh.transform_points(on_arm, world_from_model) - in_dump).max() < 1e-4


def test_visibility_recomputed_from_the_files_agrees_exactly(sample):
    meta, tracks = load(sample / "sample.json"), np.load(sample / "tracks3d.npz")
    rule = meta["tracks"]["depth_test"]
    for view in range(4):
        (u, v, z), stored = project(sample, view), depths(sample, view)
        inside = (z > rule["near_m"]) & (u >= -0.5) & (u < 160.5) & (v >= -0.5) & (v < 120.5)
        found = stored[
            np.arange(12)[:, None], np.rint(v * inside).astype(int), np.rint(u * inside).astype(int)
        ]
        close = np.abs(found * meta["depth"]["unit_scale"] - z) <= np.clip(
            rule["tol_rel"] * z, rule["tol_min_m"], rule["tol_max_m"]
        )
        assert np.array_equal(inside, tracks["in_frustum"][..., view])
        assert np.array_equal(inside & close & (found != 65535), tracks["visible"][..., view])
    assert 0.15 < meta["tracks"]["stats"]["visible_frac_of_in_frustum"] < 0.5
    assert not error_codes(sample)


def test_the_built_in_clip_is_occluded_leaves_a_view_and_describes_itself(sample):
    meta, states = load(sample / "sample.json"), np.load(sample / "labels/target.npz")["state_strict"]
    assert set(states[:, 0]) == {"visible", "occluded", "out_of_frustum"}
    segments = load(sample / "labels/oos_segments.json")["view0"]
    assert [t for s in segments for t in range(s["start"], s["end"] + 1)] == np.flatnonzero(
        states[:, 0] != "visible"
    ).tolist()
    views = [(v["motion_kind_rel_anchor"], v["hfov_deg"], v["max_rotation_deg"]) for v in meta["views"]]
    assert views == [("static", 48, 0), ("translation", 45, 0), ("arc", 58, 100), ("follow", 50, 0)]
    assert meta["views"][1]["max_travel_m"] == 3
    assert np.load(sample / "tracks3d.npz")["xyz"][0].mean(axis=0)[:2] == pytest.approx(0, abs=1e-6)
    assert load(sample / "captions.json")["generated"] and "rover" in meta["caption"]


def test_videos_have_their_size_rate_and_frames(clip_run, sample):
    for view in (1, 2):
        with av.open(str(sample / f"videos/view{view}.mp4")) as video:
            assert (video.streams.video[0].average_rate, video.streams.video[0].codec.name) == (8, "h264")
            frames = np.array(
                [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], dtype=float
            )
        rendered = np.array(
            [image(clip_run / f"dump/frames/plugin_{4 * t + view:06d}/rgb.png") for t in range(12)]
        )
        assert frames.shape == (12, 121, 161, 3)
        errors = np.abs(frames[:, None] - rendered).mean(axis=(2, 3, 4))
        assert errors.argmin(axis=1).tolist() == list(range(12)) and errors.diagonal().max() < 4


def test_the_reader_and_tapvid3d_give_the_same_tracks(clip_run, sample, tmp_path):
    reader, (u, v, z) = groundtrace.TrackSample(sample), project(sample, 3)
    pixels, visible = reader.tracks_2d(3)
    assert pixels == pytest.approx(np.dstack([u, v]))
    assert len(list(reader.frames(3))) == 12
    assert next(reader.depths_m(3)) == pytest.approx(
        np.load(clip_run / "dump/frames/plugin_000003/depth.npy"), abs=reader.meta["depth"]["unit_scale"]
    )

    run("export", clip_run, "--format", "tapvid3d", "--out", tmp_path / "out")
    view = np.load(tmp_path / "out/clip_00000_view3.npz", allow_pickle=False)
    ids = view["point_ids"]
    assert np.array_equal(ids, np.flatnonzero(visible.any(axis=0))) and 0 < len(ids) < 256
    assert view["tracks_XYZ"][..., 2] == pytest.approx(z[:, ids], abs=1e-5)
    assert np.array_equal(view["visibility"], visible[:, ids])
    assert Image.open(io.BytesIO(view["images_jpeg_bytes"][11])).size == (161, 121)
    fx, _, cx, _ = view["fx_fy_cx_cy"]
    when = view["queries_xyt"][:, 2].astype(int)
    x, _, depth = view["tracks_XYZ"][when, np.arange(len(ids))].T
    assert view["queries_xyt"][:, 0] == pytest.approx(fx * x / depth + cx, abs=1e-2)
    assert view["queries_xyt"][:, 0] == pytest.approx(u[when, ids] + 0.5, abs=1e-2)
    assert visible[when, ids].all()


def test_a_clip_exports_as_stills_and_its_deforming_target_has_no_bop_pose(clip_run, tmp_path):
    assert "rover deforms" in run("export", clip_run, "--format", "bop", "--out", tmp_path / "bop").out
    run("export", clip_run, "--format", "coco", "--out", tmp_path / "coco")
    rovers = [
        a
        for a in load(tmp_path / "coco/annotations/train.json")["annotations"]
        if a["actor"].startswith("rover")
    ]
    # Nothing hides it from the camera that follows it, but a few of its pixels pass the image's lower edge.
    assert [a["visib_fract"] for a in rovers if a["image_id"] % 4 == 3] == pytest.approx([1] * 12, abs=0.005)
    assert not error_codes(clip_run)
    assert "need a clip" in refused(
        "export", DATA / "dump_v1", "--format", "tracks", "--out", tmp_path / "none"
    )


def test_check_catches_a_changed_sample(sample, tmp_path):
    changed = copy(sample, tmp_path / "clip")
    with editing(changed / "sample.json") as meta:
        meta["tracks"]["depth_test"]["tol_min_m"] = meta["tracks"]["depth_test"]["tol_max_m"] = 0.2
    assert error_codes(changed) == {"track-mismatch"}
    (changed / "videos/view1.mp4").write_bytes(b"")
    (changed / "cameras.npz").unlink()
    assert error_codes(changed) == {"changed-file", "missing-file"}


def sliding_sheet(folder, frames, other_views=()):
    """A flat sheet slides along x from -1, by a metre a frame. From above, a pillar hides it at 0."""
    corners = [[-0.2, -0.2, 0], [0.2, -0.2, 0], [0.2, 0.2, 0], [-0.2, 0.2, 0]]
    trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]]).export(folder / "sheet.ply")
    clip = {
        "target": {"model": "sheet.ply", "units": "m"},
        "path": [[-1, 0, 0], [frames - 2, 0, 0]],
        "views": [{"name": "above", "position": [0, -0.001, 3]}, *other_views],
        "depth_test": {"tol_min_m": 0.03},
    }
    pillar = {"name": "pillar", "shape": "box", "center": [0, 0, 1.5], "size": [0.3, 2, 0.1]}
    return render_clip(folder, clip, [pillar], frames)


def test_points_are_flagged_by_the_image_edge_the_near_plane_the_sky_and_the_tolerance():
    depth_cm = np.array([[100, 500, 2000], [65535, 100, 100]], dtype=np.uint16)
    cases = [  # u, v, z in metres, in_frustum, visible
        (-0.5, -0.5, 1, True, True),
        (-0.51, 0, 1, False, False),
        (2.49, 1.49, 1, True, True),
        (2.5, 1, 1, False, False),
        (1, 1.5, 1, False, False),
        (0, 0, 0.1, False, False),
        (0, 1, 655.35, True, False),
        (0.49, 0, 1.019, True, True),
        (0.51, 0, 1, True, False),
        (0, 0, 0.979, True, False),
        (1, 0, 5.04, True, True),
        (1, 0, 5.06, True, False),
        (2, 0, 20.09, True, True),
        (2, 0, 20.11, True, False),
    ]
    u, v, z, *expected = np.array(cases).T
    rule = Rule(tol_rel=0.01, tol_min_m=0.02, tol_max_m=0.1, near_m=0.1)
    assert np.array_equal(rule.apply(np.column_stack([u, v]), z, depth_cm, 0.01), expected)


@pytest.mark.blender
def test_a_target_that_its_only_camera_loses_for_a_frame_is_flagged_and_so_are_few_points(tmp_path):
    rendered = sliding_sheet(tmp_path, 3)
    hidden = "target_invisible_all_views_some_frames"
    for points, flags in ((19, [hidden, "few_default_queries_at_ref_frame"]), (40, [hidden])):
        meta = load(sample_of(rendered, tmp_path / str(points), "--points", points) / "sample.json")
        assert meta["flags"] == flags
        assert set(flags) < meta["attributes"]["flag_rules"].keys()


@pytest.mark.blender
def test_visibility_is_right_at_a_pillar_the_image_edge_the_camera_plane_and_a_pixel_centre(tmp_path):
    views = [
        {"name": "along", "position": [1.5, 0, 0.3], "look_at": [-1, 0, 0]},
        {"name": "slant", "motion": "follow", "position": [0.3, -0.6, 0.5]},
    ]
    sample = sample_of(sliding_sheet(tmp_path, 6, views), tmp_path / "out", "--points", 2000)
    # The last frame is the reference. The sheet has left two views by then, and the third never loses it.
    flags = load(sample / "sample.json")["flags"]
    assert flags == ["target_not_visible_in_view_at_ref_frame", "caption_mentions_leaving_view"]
    tracks, states = np.load(sample / "tracks3d.npz"), np.load(sample / "labels/target.npz")["state_strict"]
    assert states[:, 0].tolist() == ["visible", "occluded", "visible"] + ["out_of_frustum"] * 3
    assert tracks["in_frustum"][..., 0].mean(axis=1).tolist() == [1, 1, 1, 0, 0, 0]
    assert (
        tracks["visible"][..., 0].mean(axis=1) == pytest.approx([1, 0, 1, 0, 0, 0], abs=0.1)
        and not tracks["visible"][1, :, 0].any()
    )
    assert (
        (project(sample, 1)[2][3:] < 0).all()
        and not tracks["in_frustum"][3:, :, 1].any()
        and tracks["in_frustum"][0, :, 1].all()
    )

    # 1 / depth is linear over a plane's image, so a fit to the depth image gives it between the pixels too.
    inverse = 1 / (depths(sample, 2)[0] * load(sample / "sample.json")["depth"]["unit_scale"])
    ys, xs = np.nonzero(depths(sample, 2)[0] != 65535)
    plane = np.linalg.lstsq(np.column_stack([xs, ys, np.ones(len(xs))]), inverse[ys, xs], rcond=None)[0]

    def residual_m(K_key, shift=0.0):
        u, v, z = (values[0] for values in project(sample, 2, K_key))
        return np.abs(1 / (plane @ [u + shift, v + shift, np.ones(len(u))]) - z).mean()

    assert residual_m("K") < 1e-4 < 1e-3 < min(residual_m("K_delivered"), residual_m("K", -0.5))


def test_a_rigid_target_falls_as_gravity_says_and_export_memory_stays_flat(tmp_path):
    clip = {
        "fps": 20,
        "motion": "fall",
        "target": {"model": str(MODELS / "nut.ply"), "units": "mm"},
        "path": [[0, 0, 0.5]],
        "views": [{"name": "side", "position": [0, -1, 0.3], "look_at": [0, 0, 0.25]}],
    }
    peaks = []
    for frames in (8, 32):
        (folder := tmp_path / str(frames)).mkdir()
        rendered = render_clip(
            folder, clip, [{"name": "floor", "shape": "plane", "size": [3, 3, 0]}], frames, "240x180"
        )
        tracemalloc.start()
        for name in ("tracks", "tapvid3d"):
            groundtrace.export_dataset(
                rendered, name, folder / name, options=groundtrace.ExportOptions(points=16), workers=1
            )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 240 * 180 * 4  # less than one more depth image
    boxes = np.load(folder / "tracks/clip_00000/labels/target.npz")["bbox_world"]
    assert boxes[:6, :, 2].mean(axis=1) == pytest.approx(0.5 - 9.81 / 2 * (np.arange(6) / 20) ** 2, abs=0.004)
    assert boxes[-1, 0, 2] == pytest.approx(0, abs=0.002)
    assert len(load(rendered / "bop/train_pbr/000000/scene_gt.json")["31"]) == 1


@pytest.mark.parametrize("lift_m", [0, 0.02])
def test_a_clip_target_that_its_animation_holds_in_another_pose_is_not_labelled_as_rigid(lift_m):
    mesh = Mesh.box(np.zeros(3), np.ones(3))
    surface = SimpleNamespace(vertices=mesh.vertices + np.array([0, 0, lift_m]), faces=mesh.faces)
    blender = SimpleNamespace(call=lambda task: (surface, False))
    assert ClipTarget.load(SimpleNamespace(mesh=mesh), "an animated file", blender).deforms == bool(lift_m)
