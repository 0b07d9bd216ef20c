"""RGB-D captures of a still scene with known poses, ray-cast without groundtrace."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from groundtrace.core.camera import Camera
from groundtrace.sensors.depth_sensor import PRESETS, ExactView, measure_depth

from .depth import perturbed
from .paths import CHECKOUT
from .raycast import cast, load

BOARD = ("--board", "9x7", "--square-mm", "50")
SCENE = "test/000000"
_COLORS = np.array([(200, 80, 50), (70, 120, 200), (220, 180, 60), (120, 170, 110), (170, 110, 190)])
_PLACES_M = [(-0.09, 0.03), (0.09, 0.05), (0.0, -0.09), (0.16, -0.1), (-0.17, -0.11)]
_TEXELS_PER_M = 2000


@dataclass
class Captures:
    folder: Path
    meshes: dict
    """In metres, by object id."""
    world_from_model: dict
    world_from_camera: list

    def truth(self, image_id, obj_id):
        return np.linalg.solve(self.world_from_camera[image_id], self.world_from_model[obj_id])

    @property
    def arguments(self):
        """Of `import`, without camera poses."""
        folder = self.folder
        return [folder / "captures", "--camera", folder / "camera.json", "--models", folder / "models"]

    def estimates(self, path, poses):
        """Writes `{(image id, object id): camera_from_model}` as BOP's CSV."""
        lines = ["scene_id,im_id,obj_id,score,R,t,time"]
        for (image_id, obj_id), pose in poses.items():
            R, t = (" ".join(map(str, values)) for values in (pose[:3, :3].ravel(), 1000 * pose[:3, 3]))
            lines.append(f"0,{image_id},{obj_id},0.9,{R},{t},-1")
        path.write_text("\n".join(lines))
        return path

    def errors(self, dataset):
        """(N, 2): the millimetres and degrees between each stored pose and the truth."""
        return np.array(
            [
                error(pose_of(row), self.truth(int(key), row["obj_id"]))
                for key, rows in load(dataset / SCENE / "scene_gt.json").items()
                for row in rows
            ]
        )


def pose_of(row):
    return _pose(np.reshape(row["cam_R_m2c"], (3, 3)), np.divide(row["cam_t_m2c"], 1000))


def error(pose, truth):
    turn = Rotation.from_matrix(pose[:3, :3] @ truth[:3, :3].T)
    return 1000 * np.linalg.norm(pose[:3, 3] - truth[:3, 3]), np.degrees(turn.magnitude())


def _pose(rotation, place):
    return np.vstack([np.column_stack([rotation, place]), [0, 0, 0, 1]])


def _camera_pose(azimuth, elevation, distance_m):
    back = np.array(
        [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    )
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    return _pose(np.column_stack([right, np.cross(-back, right), -back]), back * distance_m + [0, 0, 0.02])


def _table(K, size, world_from_camera):
    """The depth and the grey levels of a table with a ChArUco board of 450 x 350 mm in its middle."""
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_100)
    board = cv2.aruco.CharucoBoard((9, 7), 0.05, 0.0375, markers).generateImage((900, 700))
    texture = np.pad(board // 5 * 4 + 30, 30, constant_values=234)
    centre = (np.array(texture.shape[::-1]) - 1) / 2
    world_from_texel = (
        np.array([[1, 0, -centre[0]], [0, -1, centre[1]], [0, 0, _TEXELS_PER_M]]) / _TEXELS_PER_M
    )
    camera_from_plane = np.linalg.inv(world_from_camera)[:3, [0, 1, 3]]
    finer = np.array([[3, 0, 1], [0, 3, 1], [0, 0, 1]])
    warp = finer @ K @ camera_from_plane @ world_from_texel
    grey = cv2.warpPerspective(texture, warp, (3 * size[0], 3 * size[1]), borderValue=150)
    pixels = np.dstack([*np.meshgrid(*map(np.arange, size)), np.ones(size[::-1])])
    descent = -(pixels @ np.linalg.inv(K).T @ world_from_camera[2, :3])
    return world_from_camera[2, 3] / descent, cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def capture_scene(
    folder,
    names=("mug", "bracket", "rock"),
    views=12,
    width=640,
    sensor="realsense-d435",
    seed=0,
    places_m=_PLACES_M,
    diagonal_m=0.15,
):
    """Writes captures/{rgb,depth}, camera.json, poses.json and a BOP models folder."""
    rng = np.random.default_rng(seed)
    size = width, width * 3 // 4
    K = np.array([[0.95 * width, 0, 0.51 * width], [0, 0.95 * width, 0.37 * width], [0, 0, 1]])
    for name in ("captures/rgb", "captures/depth", "models"):
        (folder / name).mkdir(parents=True)
    made = Captures(folder, {}, {}, [])
    info = {}
    for obj_id, name in enumerate(names, start=1):
        mesh = trimesh.load(CHECKOUT / "assets" / "models" / f"{name}.ply", process=False)
        mesh = trimesh.Trimesh(mesh.vertices - mesh.bounds.mean(axis=0), mesh.faces, process=False)
        mesh = made.meshes[obj_id] = mesh.apply_scale(diagonal_m / mesh.scale)
        turn = Rotation.from_euler("z", rng.uniform(0, 7)).as_matrix()
        made.world_from_model[obj_id] = _pose(turn, [*places_m[obj_id - 1], mesh.extents[2] / 2])
        mesh.copy().apply_scale(1000).export(folder / "models" / f"obj_{obj_id:06d}.ply")
        hull = 1000 * mesh.convex_hull.vertices
        info[obj_id] = {"name": name, "diameter": np.linalg.norm(hull[:, None] - hull, axis=-1).max()}
        for axis, low, extent in zip("xyz", mesh.bounds[0], mesh.extents, strict=True):
            info[obj_id] |= {f"min_{axis}": 1000 * low, f"size_{axis}": 1000 * extent}

    for view in range(views):
        pose = _camera_pose(2 * np.pi * view / views, rng.uniform(0.75, 1.1), rng.uniform(0.55, 0.7))
        made.world_from_camera.append(pose)
        depth_m, grey = _table(K, size, pose)
        rgb = np.dstack([grey] * 3)
        for obj_id, mesh in made.meshes.items():
            own_m = cast(mesh.copy().apply_transform(made.truth(view, obj_id)).triangles, K, *size)
            is_seen = own_m < depth_m
            depth_m = np.minimum(depth_m, own_m)
            down, across = np.gradient(depth_m * K[0, 0] / 0.6)
            shade = 0.55 + 0.45 * np.clip(
                (1 - down + across / 2) / np.sqrt(1 + down**2 + across**2), -0.6, 1.1
            )
            rgb[is_seen] = shade[is_seen, None] * _COLORS[obj_id - 1]
        if sensor:
            exact = ExactView(Camera.from_matrix(K, *size), depth_m, rgb)
            depth_m = measure_depth(PRESETS[sensor], exact, rng)
        Image.fromarray(rgb).save(folder / f"captures/rgb/view_{view:02d}.png", compress_level=1)
        depth = Image.fromarray(np.rint(1000 * depth_m).astype(np.uint16))
        depth.save(folder / f"captures/depth/view_{view:02d}.png", compress_level=1)

    camera = {"fx": K[0, 0], "fy": K[1, 1], "cx": K[0, 2], "cy": K[1, 2], "width": size[0], "height": size[1]}
    poses = {f"view_{view:02d}": pose.tolist() for view, pose in enumerate(made.world_from_camera)}
    for name, content in (("camera", camera), ("poses", poses), ("models/models_info", info)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    return made


def write_guide_files(folder):
    """The files that the guide on labelling a real test set reads."""
    made = capture_scene(folder)
    rng = np.random.default_rng(0)
    rough = {
        (0, obj_id): perturbed(made.truth(0, obj_id), rng, np.radians(10), 0.015) for obj_id in made.meshes
    }
    made.estimates(folder / "rough.csv", rough)
    return made


if __name__ == "__main__":
    write_guide_files(Path(sys.argv[1]))
