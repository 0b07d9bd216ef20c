"""How well each recipe teaches a detector about real photographs, and how fast it renders."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import trimesh
import yaml

from support.commands import GROUNDTRACE
from support.paths import LMO
from support.raycast import load

from .measuring import SCRIPTS, measure
from .photographs import magnified, turned, without_objects

_MODELS = Path(os.environ.get("TRANSFER_MODELS") or LMO / "models")
_PHOTOS = os.environ.get("TRANSFER_PHOTOS")
_BACKGROUNDS = os.environ.get("TRANSFER_BACKGROUNDS")
_DETECTIONS = os.environ.get("TRANSFER_DETECTIONS")
_TORCH_PYTHON = os.environ.get("TORCH_PYTHON", sys.executable)
_IMAGES = int(os.environ.get("TRANSFER_IMAGES") or 1200)
_SEEDS = 2
_FEW_IMAGES = 120


def _can_score():
    if not (_PHOTOS and _MODELS.is_dir()):
        print("  skipped: TRANSFER_MODELS and TRANSFER_PHOTOS must name BOP models and a real scene of them")
        return False
    trial = [_TORCH_PYTHON, "-c", "import torch, safetensors, huggingface_hub"]
    if subprocess.run(trial, capture_output=True).returncode:
        print(
            "  skipped: install the dependency group `transfer`, or set TORCH_PYTHON to a Python that has it"
        )
        return False
    return True


def _generate(run, images, *arguments, engine="raster"):
    """Returns the whole process's seconds."""
    settings = ["--engine", engine, "--images", images, "--seed", 1, "--out", run]
    return measure([*GROUNDTRACE, "generate", *arguments, *settings]).seconds


def _real_scenes(work, images=_IMAGES):
    print(f"\nAP of a detector from {images:,} images, on photographs: as taken, magnified, turned")
    scene = Path(_PHOTOS)
    return [scene, magnified(scene, work / "magnified"), turned(scene, work / "turned")]


def _print_scores(name, run, real_scenes, *arguments, images=_IMAGES, engine="raster"):
    _generate(run, images, *arguments, engine=engine)
    command = [_TORCH_PYTHON, SCRIPTS / "detector.py", run / "bop", *real_scenes]
    command += ["--seeds", str(_SEEDS), "--images", str(images)]
    if _DETECTIONS:
        command += ["--detections", Path(_DETECTIONS, run.name)]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    scores = "".join(f"{np.mean(result['ap']):6.1f}" for result in json.loads(finished.stdout))
    print(f"  {name:<36}{scores}", flush=True)


def transfer(work):
    if _can_score():
        real_scenes = _real_scenes(work)
        for recipe in ("general", "clutter"):
            _print_scores(recipe, work / recipe, real_scenes, recipe, "--models", _MODELS)


def transfer_colourless(work):
    """From the models as STL files, each turned onto another axis."""
    if not _can_score():
        return
    classes = []
    for number, file in enumerate(sorted(_MODELS.glob("obj_*.ply"))):
        mesh = trimesh.load(file, process=False)
        angle = np.pi / 2 if number % 4 < 2 else -np.pi / 2
        mesh.apply_transform(trimesh.transformations.rotation_matrix(angle, np.eye(3)[1 - number % 2]))
        mesh.export(work / f"part{number}.stl")
        classes.append({"models": f"part{number}.stl", "id": int(file.stem[4:]), "units": "mm", "count": 12})
    (work / "stl.yaml").write_text(yaml.safe_dump({"extends": "general", "classes": classes}))
    _print_scores("general, without colours", work / "colourless", _real_scenes(work), work / "stl.yaml")


def transfer_told(work):
    """`general`, told about the magnified photographs, or given the surroundings."""
    if not _can_score():
        return
    real_scenes = _real_scenes(work)
    fx, _, cx, _, fy, cy = next(iter(load(real_scenes[1] / "scene_camera.json").values()))["cam_K"][:6]
    camera = work / "camera.json"
    camera.write_text(json.dumps({"fx": fx, "fy": fy, "cx": cx, "cy": cy, "width": 640, "height": 480}))
    poses = [pose for image in load(real_scenes[1] / "scene_gt.json").values() for pose in image]
    near_m, far_m = np.percentile([np.linalg.norm(pose["cam_t_m2c"]) / 1000 for pose in poses], [5, 95])
    variants = {
        "distance": ["--distance", f"{near_m:.1f}:{far_m:.1f}", "--camera", camera],
        "like": ["--like", real_scenes[1]],
        "backgrounds": ["--backgrounds", _BACKGROUNDS or without_objects(real_scenes[0], work / "empty")],
    }
    for name, flags in variants.items():
        _print_scores(f"general --{name}", work / name, real_scenes, "--models", _MODELS, *flags)


def transfer_engines(work):
    if _can_score():
        real_scenes = _real_scenes(work, _FEW_IMAGES)
        for engine in ("cycles", "raster"):
            arguments = ["--models", _MODELS]
            _print_scores(engine, work / engine, real_scenes, *arguments, images=_FEW_IMAGES, engine=engine)


def transfer_speed(work):
    print(f"\n{_FEW_IMAGES} raster images, whole process", flush=True)
    if not _MODELS.is_dir():
        print("  skipped: neither TRANSFER_MODELS nor GROUNDTRACE_LMO names models")
        return
    general_s, clutter_s = (
        _generate(work / recipe, _FEW_IMAGES, recipe, "--models", _MODELS)
        for recipe in ("general", "clutter")
    )
    rate = 60 * _FEW_IMAGES / general_s
    print(f"  general: {rate:.0f} images a minute, {clutter_s / general_s:.2f} times clutter's")
