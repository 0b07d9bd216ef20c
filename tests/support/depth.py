"""Wrong poses, a simulated sensor and mistakes of convention, for the tests of poses against depth."""

from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from groundtrace.datasets.pose_check import fit_to_depth

from .datasets import editing
from .raycast import image


def perturbed(pose, rng, turn_rad=0.0, move_m=0.0):
    """The pose turned about a random axis through its origin, and moved in a random direction."""
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    pose = pose.copy()
    pose[:3, :3] = Rotation.from_rotvec(turn_rad * axis).as_matrix() @ pose[:3, :3]
    pose[:3, 3] += move_m * direction
    return pose


def fit_with_pose(view, index, pose):
    """What the depth says of one instance at another pose, while the others stay."""
    instances = list(view.instances)
    instances[index] = replace(instances[index], camera_from_model=pose)
    return fit_to_depth(view.with_instances(instances))[index]


def edit_depth(scene, change):
    """`change` takes and returns the stored values, as floats."""
    for path in sorted((scene / "depth").iterdir()):
        values = change(image(path).astype(float))
        Image.fromarray(np.rint(values).clip(0, 65535).astype(np.uint16)).save(path, compress_level=1)


def edit_poses(scene, change):
    """`change` takes and returns R and t."""
    with editing(scene / "scene_gt.json") as gt:
        for row in (row for rows in gt.values() for row in rows):
            R, t = change(np.reshape(row["cam_R_m2c"], (3, 3)), np.array(row["cam_t_m2c"], dtype=float))
            row["cam_R_m2c"] = R.ravel().tolist()
            row["cam_t_m2c"] = t.tolist()


def edit_cameras(scene, **values):
    with editing(scene / "scene_camera.json") as cameras:
        for camera in cameras.values():
            camera.update(values)


def disturb_poses(scene, rng, turn_rad, move_m):
    def change(R, t):
        pose = perturbed(np.column_stack([R, t]), rng, turn_rad, 1000 * move_m)
        return pose[:, :3], pose[:, 3]

    edit_poses(scene, change)


def add_errors_mm(image, truth):
    """For each instance, the mean distance between its vertices in the two images."""
    errors_mm = []
    for one, other in zip(image.instances, truth.instances, strict=True):
        difference = (one.camera_from_model - other.camera_from_model)[:3]
        errors_mm.append(
            1000
            * np.linalg.norm(other.mesh_m.vertices @ difference[:, :3].T + difference[:, 3], axis=1).mean()
        )
    return np.array(errors_mm)
