"""Finding symmetries, and filling a tote."""

import json
import os
import time

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from groundtrace.core.mesh import Mesh
from groundtrace.core.poses import angle_between_deg, pose, transform
from groundtrace.io.mesh.model_files import read_mesh
from groundtrace.models.symmetries import DEFAULT_TOLERANCE, Symmetries
from groundtrace.models.symmetry_search import find_symmetries
from support.commands import GROUNDTRACE
from support.shapes import CAD, TLESS, worst_deviation

from .measuring import measure

_SAME_DEG = 1


def symmetries(work):
    print("\nSymmetries of T-LESS's models, turned and moved at random. Deviations are in % of the diameter")
    if not TLESS.is_dir():
        print("  skipped: GROUNDTRACE_TLESS is not set")
        return
    rng = np.random.default_rng(0)
    for obj_id, entry in json.loads((TLESS / "models_info.json").read_text()).items():
        mesh = read_mesh(TLESS / f"obj_{int(obj_id):06d}.ply")
        moved_from_model = pose(Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3) * 1000)
        started = time.perf_counter()
        found = find_symmetries(Mesh(transform(moved_from_model, mesh.vertices), mesh.faces))
        seconds = time.perf_counter() - started
        found = found.in_frame(np.linalg.inv(moved_from_model))
        counts = f"{len(found.continuous)} continuous, {len(found.discrete)} discrete"
        line = f"  {obj_id:>2}: {seconds:.1f} s, {counts}"
        if found:
            line += f", {100 * worst_deviation(mesh, found):.2f} off"
        if published := Symmetries.from_bop(entry, TLESS, obj_id):
            deviation = worst_deviation(mesh, published)
            verdict = "found" if _includes(found, published) else "not found"
            if verdict == "not found" and deviation <= DEFAULT_TOLERANCE:
                verdict = "MISSED"
            line += f"; published {100 * deviation:.2f} off, {verdict}"
        print(line)


def _includes(found, published):
    alike = np.cos(np.radians(_SAME_DEG))
    return all(
        any(abs(axis.direction @ ours.direction) > alike for ours in found.continuous)
        for axis in published.continuous
    ) and all(
        any(angle_between_deg(motion, ours) < _SAME_DEG for ours in found.discrete)
        for motion in published.discrete
    )


def tote(work):
    print("\n30 cups and 110 brackets in a tote, with nothing cached")
    os.environ["XDG_CACHE_HOME"] = str(work / "cache")
    recipe = {
        "classes": [
            {"models": str(CAD / "cup.stl"), "units": "mm", "count": 30},
            {"models": str(CAD / "bracket.stl"), "units": "mm", "count": 110},
        ],
        "environment": {
            "props": [{"name": "tote", "shape": "mesh", "model": str(CAD / "tote.stl"), "units": "mm"}],
            "ambient": 1,
        },
        "spawn_zones": [{"name": "bin", "inside": "tote"}],
        "camera": {
            "resolution": [640, 480],
            "fov_deg": 45,
            "zones": [{"name": "above", "distance_m": 0.7, "elevation_deg": 70}],
        },
    }
    (work / "tote.yaml").write_text(yaml.safe_dump(recipe))
    flags = ["--out", work / "run", "--scenes", 1, "--frames", 1, "--samples", 1]
    seconds = measure([*GROUNDTRACE, "generate", work / "tote.yaml", *flags]).seconds
    frame = json.loads((work / "run/dump/frames/plugin_000000/frame.json").read_text())
    gaps_mm = [1000 * actor["ground"]["clearance_m"] for actor in frame["actors"]]
    print(f"  {frame['timings']['scene_s']:.0f} s to pour, and {seconds:.0f} s for the whole command")
    print(f"  {len(gaps_mm)} placed, with gaps from {min(gaps_mm):.2f} to {max(gaps_mm):.2f} mm beneath them")
    print(
        f"  {sum(_is_outside(work / 'run/dump', actor) for actor in frame['actors'])} reach outside the tote"
    )


def _is_outside(dump, actor):
    """Whether any vertex is beyond the tote's outer box. A dump's axes are north, east and down."""
    north, east, down = transform(
        np.array(actor["world_from_model"]), read_mesh(dump / actor["model"]).vertices
    ).T
    return np.abs(east).max() > 0.2 or np.abs(north).max() > 0.15 or down.max() > 0 or down.min() < -0.147
