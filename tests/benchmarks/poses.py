"""The smallest errors of a pose that the depth reveals, and what the test adds to `check --deep`."""

import shutil
import time
from unittest import mock

import numpy as np

import groundtrace
from groundtrace.core.camera import Box, Camera
from groundtrace.core.poses import transform
from groundtrace.datasets.pose_check import fit_to_depth
from groundtrace.tools.check import bop, deep
from groundtrace.verification.pose_check import DepthFit
from support.commands import GROUNDTRACE
from support.depth import add_errors_mm, disturb_poses, fit_with_pose, perturbed
from support.paths import DATA, LMO

from .measuring import measure
from .workloads import scattered, tabletop


def caught(root, errors, tries):
    """Makes one pose wrong at a time, in a random direction, and prints how often the depth shows it."""
    rng = np.random.default_rng(0)
    images = []
    for image in groundtrace.open_dataset(root):
        fits = fit_to_depth(image)
        assert all(fit.verdict != "wrong" for fit in fits)
        images.append(
            image.with_instances(one for one in image.instances if fits[one.index].verdict == "fits")
        )
    for turn_rad, move_mm in errors:
        results = []
        for image in images:
            for place, instance in list(enumerate(image.instances)) * tries:
                pose = perturbed(instance.camera_from_model, rng, turn_rad, move_mm / 1000)
                is_caught = fit_with_pose(image, place, pose).verdict == "wrong"
                is_whole = image.camera.image.holds_clear(silhouette_box(instance))
                results.append((is_caught, is_whole))
        is_caught, is_whole = np.array(results).T
        print(
            f"  {turn_rad:g} rad, {move_mm:g} mm: {is_caught.sum()} of {len(results)};"
            f" of those wholly inside the image, {is_caught[is_whole].sum()} of {is_whole.sum()}"
        )


def silhouette_box(instance):
    corners = instance.camera.project(transform(instance.camera_from_model, instance.mesh_m.vertices))
    return Box(*np.floor(corners.min(axis=0)).astype(int), *np.ceil(corners.max(axis=0)).astype(int))


def pose_errors(work):
    print("\nwrong poses that are caught in exact depth (tabletop)")
    caught(DATA / "tabletop", [(0.2, 0), (0.1, 0), (0.05, 0), (0, 25), (0, 10), (0, 5), (0, 3)], tries=1)
    if LMO.is_dir():
        print("in a Kinect's depth (LM-O)")
        caught(LMO, [(1, 0), (0.5, 0), (0, 75), (0, 50), (0, 25)], tries=4)


def deep_check(work):
    print("\ncheck --deep on 64 images of 20 poses, in one process")
    root = tabletop(work / "data", 64)
    groundtrace.annotate(root, in_place=True, options=groundtrace.AnnotateOptions(drop="none"), workers=1)
    options = groundtrace.CheckOptions(deep=True)

    def seconds():
        started = time.process_time()
        assert groundtrace.check(root, options=options, workers=1).ok
        return time.process_time() - started

    with_test = seconds()
    with (
        mock.patch.object(deep, "fit_instances", lambda image, _: [DepthFit()] * len(image.instances)),
        mock.patch.object(bop._SceneCheck, "cause", lambda _: None),
    ):
        without = seconds()
    print(f"  {with_test:.1f} CPU s, which is {with_test / without:.2f} times that without the poses' test")


def deep_memory(work):
    print("\ncheck --deep on images of 20 megapixels with 20 poses each, in one process")
    camera = Camera.from_fov(60, 5472, 3648)
    root = scattered(DATA / "tabletop" / "models", work / "data", 2, camera, 20, (0.5, 1.0))
    groundtrace.annotate(root, in_place=True, workers=1)
    measured = measure([*GROUNDTRACE, "check", root, "--deep", "--workers", 1], watch_memory=True)
    print(f"  {measured.largest_process_mb:.0f} MB")


def refine(work):
    """LM-O's real frame, from starts that are all 15 mm and 10 degrees off."""
    if not LMO.is_dir():
        print("Refinement: skipped, as GROUNDTRACE_LMO names no folder.")
        return
    options = groundtrace.PoseOptions(include_test=True, models=LMO / "models")  # read once, as in a long run
    (published,) = groundtrace.open_dataset(LMO)
    rng = np.random.default_rng(0)
    errors_mm, seconds = [], []
    for start in range(20):
        rough = shutil.copytree(LMO, work / str(start))
        disturb_poses(rough / "test" / "000002", rng, np.radians(10), 0.015)
        (before,) = groundtrace.open_dataset(rough, models=LMO / "models")
        before_mm = add_errors_mm(before, published)
        started = time.perf_counter()
        groundtrace.refine(rough, in_place=True, options=options, workers=1)
        seconds.append((time.perf_counter() - started) / len(published.instances))
        errors_mm.append(
            [before_mm, add_errors_mm(groundtrace.open_dataset(rough, models=LMO / "models")[0], published)]
        )
    before_mm, after_mm = np.swapaxes(errors_mm, 0, 1)
    print(f"Refinement on LM-O: {np.median(seconds):.2f} s an object, with labelling")
    for instance, began, ended in zip(published.instances, before_mm.T, after_mm.T, strict=True):
        print(
            f"  object {instance.obj_id}: ADD {began.mean():.1f} mm at first, at most {ended.max():.1f} mm"
            f" afterwards; further off in {np.count_nonzero(ended > began)} of {len(began)} starts"
        )
