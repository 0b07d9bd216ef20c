"""Runs of the raster engine, `synthesize`, and how both agree with Cycles."""

import multiprocessing
import os
import pickle
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest
import trimesh
import yaml

import groundtrace
from groundtrace.labelling.rasterizer import is_software, renderer_name
from support import rigs
from support.blender import blenderproc_run
from support.commands import GROUNDTRACE, error_codes, refused, run
from support.datasets import contents, copy
from support.paths import CHECKOUT, MODELS
from support.raycast import load

OPTIONS = {"seed": 3, "frames": 2, "resolution": (200, 150)}
FLAGS = ["--seed", 3, "--frames", 2, "--resolution", "200x150"]
RASTER = ["clutter", *FLAGS, "--engine", "raster", "--images", 5]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def raster_run(once):
    """Three scenes of two frames, made where neither bpy nor BlenderProc can be imported."""

    def generate(folder):
        poisoned = folder.with_name("poisoned")
        poisoned.mkdir()
        for name in ("bpy", "blenderproc"):
            (poisoned / f"{name}.py").write_text(
                f"open({str(folder.with_name('imported'))!r}, 'w'); raise ImportError"
            )
        path = os.pathsep.join(filter(None, [str(poisoned), os.environ.get("PYTHONPATH")]))
        command = [*GROUNDTRACE, "generate", *map(str, RASTER), "--out", folder]
        said = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        assert said.returncode == 0, said.stderr
        folder.with_name("said.txt").write_text(said.stdout + said.stderr)

    return once("raster", generate)


def results_of(folder):
    return contents(folder, skip=[".groundtrace/", "groundtrace_logs/", "groundtrace_export"])


def test_a_run_needs_no_blender_and_passes_the_deep_check(raster_run):
    assert not raster_run.with_name("imported").exists()
    assert len(groundtrace.open_dataset(raster_run)) == len(groundtrace.open_dataset(raster_run / "bop")) == 6
    assert not error_codes(raster_run, "--deep")
    assert "6 images to render, for about" in raster_run.with_name("said.txt").read_text()


def test_the_runs_bop_dataset_is_the_one_that_an_export_derives_from_its_dump(raster_run, tmp_path):
    run("export", raster_run, "--format", "bop", "--out", tmp_path / "bop")
    assert results_of(tmp_path / "bop") == results_of(raster_run / "bop")


@pytest.mark.blender
def test_both_engines_give_the_same_poses_manifests_and_visible_masks(raster_run, tmp_path):
    run("generate", "clutter", *FLAGS, "--engine", "cycles", "--scenes", 2, "--out", tmp_path / "run")
    differing = covered = 0
    for traced, drawn in zip(
        groundtrace.open_dataset(tmp_path / "run"), groundtrace.open_dataset(raster_run), strict=False
    ):
        folders = [image.rgb_file.parent for image in (traced, drawn)]
        assert len({(folder / "spawn_manifest.json").read_bytes() for folder in folders}) == 1
        for key in ("camera", "actors", "viewpoint_validation"):
            assert load(folders[0] / "frame.json")[key] == load(folders[1] / "frame.json")[key]
        for one, other in zip(traced.instances, drawn.instances, strict=True):
            differing += np.count_nonzero(np.asarray(one.mask_visib) & ~np.asarray(other.mask_visib))
            differing += np.count_nonzero(np.asarray(other.mask_visib) & ~np.asarray(one.mask_visib))
            covered += one.mask_visib.count
        assert np.mean(np.isclose(traced.depth_m, drawn.depth_m, rtol=1e-3)) > 0.998
        assert np.corrcoef(traced.rgb.ravel(), drawn.rgb.ravel())[0, 1] > 0.85
    assert covered > 5000
    assert differing <= 0.0005 * covered


def test_a_run_that_is_killed_resumes_to_the_same_files(raster_run, tmp_path):
    out = tmp_path / "run"
    for point in ("dump/frames/plugin_000000", "dump/frames/plugin_000003"):
        process = psutil.Popen(
            [*GROUNDTRACE, "generate", *map(str, RASTER), "--out", out], stderr=subprocess.DEVNULL
        )
        while not (out / point).exists():
            assert process.poll() is None
            time.sleep(0.002)
        for member in (process, *process.children(recursive=True)):
            member.kill()
        process.wait()
        assert not (out / "bop/train_pbr/000002").exists()
    run("generate", *RASTER, "--out", out)
    assert results_of(out) == results_of(raster_run)


def test_shards_make_the_same_files_and_another_engine_is_refused(raster_run, tmp_path):
    out = copy(raster_run, tmp_path / "run")
    (out / "dump/frames/plugin_000003/rgb.png").write_bytes(b"bit rot")
    assert "Rendered 0 images" in run("generate", *RASTER, "--out", out, "--shard", "0/2").out
    assert "Rendered 1 image" in run("generate", *RASTER, "--out", out, "--shard", "1/2").out
    assert results_of(out) == results_of(raster_run)
    assert "render.engine was 'raster'" in refused("generate", *RASTER, "--out", out, "--engine", "cycles")


def test_a_rig_with_lenses_gets_labels_that_match_its_pictures(tmp_path):
    rigs.generate(tmp_path, {"rig": rigs.RIG}, "--engine", "raster", "--frames", 1)
    assert not error_codes(tmp_path / "run", "--deep")
    dataset = groundtrace.open_dataset(tmp_path / "run")
    assert [image.sensor for image in dataset] == rigs.SENSORS
    for image in dataset:
        labelled = np.any([np.asarray(instance.mask_visib) for instance in image.instances], axis=0)
        is_green = image.rgb[..., 1] > image.rgb[..., 0]
        assert np.count_nonzero(labelled & is_green) > 0.9 * np.count_nonzero(labelled | is_green)
        assert np.argwhere(labelled).mean(axis=0) == pytest.approx(
            np.argwhere(is_green).mean(axis=0), abs=0.5
        )


@pytest.mark.blender
def test_physics_comes_from_blender(tabletop_run, tmp_path):
    flags = ["--scenes", 1, "--frames", 2, "--resolution", "200x150", "--samples", 1, "--engine", "raster"]
    run("generate", "tabletop", *flags, "--out", tmp_path / "run")
    ours, traced = (
        load(root / "dump/frames/plugin_000001/frame.json") for root in (tmp_path / "run", tabletop_run)
    )
    assert ours["actors"] == traced["actors"]


def test_what_only_cycles_can_draw_is_refused_by_its_key_before_any_work(tmp_path):
    def refusal(recipe, *flags):
        (tmp_path / "recipe.yaml").write_text(
            yaml.safe_dump({"extends": "clutter", "render": {"engine": "Raster"}} | recipe)
        )
        message = refused("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run", *flags)
        assert not (tmp_path / "run").exists()
        return message

    def mugs(**keys):
        return {"classes": [{"models": str(MODELS / "mug.ply"), "units": "mm", "count": 4} | keys]}

    (tmp_path / "scenery.blend").write_bytes(b"BLENDER")
    (tmp_path / "hook.py").write_text("def on_scene(scene): pass\n")
    pane = trimesh.creation.box((0.1, 0.1, 0.1))
    tinted = trimesh.visual.material.PBRMaterial(baseColorFactor=(200, 0, 0, 100), alphaMode="BLEND")
    pane.visual = trimesh.visual.TextureVisuals(material=tinted)
    pane.export(tmp_path / "pane.glb")

    assert "classes[0].material.transmission" in refusal(mugs(material={"transmission": [0, 0.5]}))
    assert "classes[0].material.alpha" in refusal(mugs(material={"alpha": 0.5}))
    assert "classes[0].material" in refusal({}, "--material", "glass")
    assert "pane.glb" in refusal(mugs(models="pane.glb", units="m"))
    assert "environment.blend" in refusal({"environment": {"blend": "scenery.blend"}})
    assert "clip:" in refusal({"extends": "clip"})
    assert "--hook" in refusal({}, "--hook", tmp_path / "hook.py")
    assert "--native" in refusal({}, "--native")
    assert "--samples" in refusal({}, "--samples", 64)
    assert "--images" in refusal({}, "--images", 8, "--scenes", 2, "--frames", 4)
    for name, value in (
        ("engine", "cycles"),
        ("native", True),
        ("gpus", (0,)),
        ("hook", tmp_path / "hook.py"),
    ):
        with pytest.raises(groundtrace.InputError, match=name):
            groundtrace.synthesize("clutter", options=groundtrace.GenerateOptions(**{name: value}))


def test_software_never_takes_a_gpus_place_in_silence(tmp_path, monkeypatch):
    """As in a container that was given the GPU for computing alone."""
    if not is_software(renderer_name()):
        pytest.skip("OpenGL has a GPU here")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-aa11, 81920'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tiny = [
        "generate",
        "clutter",
        "--engine",
        "raster",
        "--scenes",
        1,
        "--frames",
        1,
        "--resolution",
        "32x24",
    ]
    tiny += ["--out", tmp_path / "run"]
    assert "has only 1" in refused(*tiny, "--gpus", 1)
    assert "OpenGL finds no GPU" in refused(*tiny, "--gpus", 0)
    assert not (tmp_path / "run/dump").exists()
    ran = run(*tiny)
    assert "OpenGL finds no GPU" in ran.out + ran.err


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({"images": 10, "frames": 4}, 12),
        ({"images": 10, "scenes": 5}, 10),
        ({"images": 4_000_000, "frames": 4}, 4_000_000),
    ],
)
def test_images_are_rounded_up_to_whole_scenes(options, length):
    assert len(groundtrace.synthesize("clutter", options=groundtrace.GenerateOptions(**options))) == length


def everything_of(image):
    instances = [
        (one.obj_id, one.class_id, one.visib_fract, one.camera_from_model.tobytes())
        for one in image.instances
    ]
    masks = np.array([(np.asarray(one.mask), np.asarray(one.mask_visib)) for one in image.instances])
    return image.name, image.camera, instances, masks.tobytes(), image.rgb.tobytes(), image.depth_m.tobytes()


def test_synthesize_gives_the_stored_runs_images_in_any_order_and_process(raster_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = groundtrace.open_dataset(raster_run)
    dataset = groundtrace.synthesize("clutter", options=groundtrace.GenerateOptions(images=5, **OPTIONS))
    assert (len(dataset), dataset.classes) == (len(stored), stored.classes)
    assert stored[0].rgb.flags.writeable  # or `torch.from_numpy` warns
    assert np.array_equal(dataset.models[1].farthest_points_m(4), stored.models[1].farthest_points_m(4))
    for index in (5, 0, 1, 4):
        image = pickle.loads(pickle.dumps(dataset[index]))
        assert everything_of(image) == everything_of(stored[index])
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            assert everything_of(pool.submit(dataset.__getitem__, 3).result(60)) == everything_of(stored[3])
    assert not list(tmp_path.iterdir())


def test_the_threads_of_a_dask_worker_make_the_same_files(raster_run, tmp_path):
    from distributed import LocalCluster

    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=2, **settings) as cluster:
        run("generate", *RASTER, "--out", tmp_path / "run", "--scheduler", cluster.scheduler_address)
    assert results_of(tmp_path / "run") == results_of(raster_run)


@pytest.mark.blender
def test_blenderproc_run_takes_the_engine(raster_run, tmp_path):
    flags = [*FLAGS, "--engine", "raster", "--scenes", 1, "--out", tmp_path / "run"]
    blenderproc_run(CHECKOUT / "bproc_scripts/generate.py", tmp_path, "clutter", *flags)
    frame = "dump/frames/plugin_000001"
    assert contents(tmp_path / "run" / frame) == contents(raster_run / frame)
