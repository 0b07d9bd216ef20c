"""The datasets that the mask benchmarks label. None has masks, gt_info or COCO yet."""

import json
import shutil

import numpy as np
from PIL import Image

from groundtrace import open_dataset
from groundtrace.core.camera import Camera
from groundtrace.core.poses import pose, random_rotation
from groundtrace.datasets.bop.image_files import depth_png
from groundtrace.datasets.bop.models import Models
from groundtrace.datasets.bop.scene import camera_entry, gt_row, root_camera
from groundtrace.io.mesh.model_files import read_mesh
from groundtrace.labelling.options import PROFILES
from groundtrace.labelling.rasterizer import PosedMesh, shared_rasterizer
from groundtrace.sensors.depth_sensor import PRESETS, ExactView, measure_depth
from support.depth import edit_poses
from support.paths import DATA


def repeated(source, root, images):
    """The images of a dataset's first scene, over and over."""
    original, scene = source / "train_pbr" / "000000", root / "train_pbr" / "000000"
    shutil.copytree(source / "models", root / "models", copy_function=shutil.copyfile)
    shutil.copyfile(source / "camera.json", root / "camera.json")
    distinct = len(list((original / "depth").iterdir()))
    for folder in ("rgb", "depth"):
        (scene / folder).mkdir(parents=True)
        files = sorted((original / folder).iterdir())
        for image in range(images):
            shutil.copyfile(files[image % distinct], scene / folder / f"{image:06d}{files[0].suffix}")
    for name in ("scene_gt.json", "scene_camera.json"):
        entries = json.loads((original / name).read_text())
        (scene / name).write_text(
            json.dumps({image: entries[str(image % distinct)] for image in range(images)})
        )
    return root


def tabletop(root, images):
    return repeated(DATA / "tabletop", root, images)


def with_moved_poses(root, most_mm=0.5):
    """Moves every pose by up to `most_mm`, in a random direction."""
    rng = np.random.default_rng(0)

    def moved(R, t):
        direction = rng.normal(size=3)
        return R, t + rng.uniform(0, most_mm) * direction / np.linalg.norm(direction)

    edit_poses(root / "train_pbr" / "000000", moved)
    return root


def with_sensor_depth(root):
    """Replaces the rendered depth by what a RealSense D435 would measure."""
    rng = np.random.default_rng(0)
    for image in open_dataset(root):
        view = ExactView(image.camera, image.depth_m, image.rgb, 0.0)
        measured_m = measure_depth(PRESETS["realsense-d435"], view, rng)
        image.depth.path.write_bytes(depth_png(measured_m, image.depth.scale_mm))
    return root


def crowded_full_hd(models, root, images):
    """1920x1080, with 100 instances of these models scattered in front of a wall."""
    return scattered(models, root, images, Camera.from_fov(60, 1920, 1080), 100, (1.2, 2.0))


def scattered(models, root, images, camera, count, distances_m):
    rng = np.random.default_rng(0)
    meshes = {obj_id: read_mesh(path).scaled(0.001) for obj_id, path in Models(models).files.items()}
    scene, gt = root / "train_pbr" / "000000", {}
    shutil.copytree(models, root / "models", copy_function=shutil.copyfile)
    (root / "camera.json").write_text(json.dumps(root_camera(camera, 0.1)))
    for folder in ("rgb", "depth"):
        (scene / folder).mkdir(parents=True)
    for image in range(images):
        obj_ids = rng.choice(sorted(meshes), count).tolist()
        pixels = rng.uniform(0, (camera.width, camera.height), (count, 2))
        places = camera.rays(pixels) * rng.uniform(*distances_m, (count, 1))
        instances = [
            PosedMesh(meshes[i], pose(random_rotation(rng), t)) for i, t in zip(obj_ids, places, strict=True)
        ]
        inverse_depth = np.full(camera.image.shape, PROFILES["exact"].near_m / 2.3, dtype=np.float32)
        for patch in shared_rasterizer().draw(instances, camera, camera.image, PROFILES["exact"]):
            region = inverse_depth[patch.box.within(camera.image)]
            np.maximum(region, patch.inverse_depth, out=region)
        depth_m = PROFILES["exact"].near_m / inverse_depth
        (scene / "depth" / f"{image:06d}.png").write_bytes(depth_png(depth_m, 0.1))
        Image.fromarray((depth_m * 100).astype(np.uint8)).convert("RGB").save(
            scene / "rgb" / f"{image:06d}.jpg"
        )
        gt[image] = [
            gt_row(i, instance.camera_from_model) for i, instance in zip(obj_ids, instances, strict=True)
        ]
    (scene / "scene_gt.json").write_text(json.dumps(gt))
    (scene / "scene_camera.json").write_text(json.dumps(dict.fromkeys(gt, camera_entry(camera, 0.1, None))))
    return root
