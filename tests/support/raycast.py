"""A plain ray caster and BOP reader that share no code with groundtrace."""

import json

import numpy as np
import trimesh
from PIL import Image


def cast(triangles, K, width, height, offset=(0.0, 0.0), origin=(0, 0), near=0.0):
    """Planar depth of (F, 3, 3) camera-frame triangles at each pixel, `inf` for a miss. Moller-Trumbore."""
    shift = np.add(origin, offset)
    with np.errstate(divide="ignore", invalid="ignore"):
        corners = (triangles @ K.T)[..., :2] / triangles[..., 2:] - shift
    low, high = np.ceil(corners.min(axis=1) - 1e-3), np.floor(corners.max(axis=1) + 1e-3)
    crossing = (triangles[..., 2] <= 0).any(axis=1)
    low[crossing], high[crossing] = 0, np.inf
    low, high = np.clip(low, 0, (width, height)), np.clip(high, -1, (width - 1, height - 1))
    size = np.maximum(high - low + 1, 0).astype(int) * (triangles[..., 2] > 0).any(axis=1)[:, None]
    counts = size.prod(axis=1)
    face = np.repeat(np.arange(len(counts)), counts)
    row, column = np.divmod(
        np.arange(len(face)) - np.repeat(np.cumsum(counts) - counts, counts), size[face, 0]
    )
    x, y = low[face, 0].astype(int) + column, low[face, 1].astype(int) + row

    rays = np.column_stack([x + shift[0], y + shift[1], np.ones(len(x))]) @ np.linalg.inv(K).T
    a, b, c = triangles[face].transpose(1, 0, 2)
    p, q = np.cross(rays, c - a), np.cross(-a, b - a)
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v, z = (
            (m * n).sum(axis=1) / ((b - a) * p).sum(axis=1) for m, n in ((-a, p), (rays, q), (c - a, q))
        )
        hit = (u >= -1e-9) & (v >= -1e-9) & (u + v <= 1 + 1e-9) & (z > near)
    depth = np.full((height, width), np.inf)
    np.minimum.at(depth, (y[hit], x[hit]), z[hit])
    return depth


def posed(mesh, R, t):
    return np.asarray(mesh.triangles) @ np.reshape(R, (3, 3)).T + np.ravel(t)


def load(path):
    return json.loads(path.read_text(encoding="utf-8-sig"))


def image(path):
    with Image.open(path) as opened:
        return np.array(opened)


def mask(scene, folder, image_id, index):
    return image(scene / folder / f"{image_id:06d}_{index:06d}.png") == 255


def cast_bop_image(scene, image_id):
    """(N, H, W): the depth of each pose's exported model, alone, in the dataset's unit."""
    K = np.reshape(load(scene / "scene_camera.json")[str(image_id)]["cam_K"], (3, 3))
    height, width = image(scene / "depth" / f"{image_id:06d}.png").shape
    rows = load(scene / "scene_gt.json")[str(image_id)]
    models = {
        obj_id: trimesh.load(scene.parents[1] / "models" / f"obj_{obj_id:06d}.ply", process=False)
        for obj_id in {row["obj_id"] for row in rows}
    }
    depths = [
        cast(posed(models[r["obj_id"]], r["cam_R_m2c"], r["cam_t_m2c"]), K, width, height) for r in rows
    ]
    return np.array(depths).reshape(len(rows), height, width)


def wrong_share_of_visible_masks(scene):
    """Casts the exported models under the exported poses, behind whatever else the depth image shows."""
    wrong = total = 0
    for key, camera in load(scene / "scene_camera.json").items():
        depths = cast_bop_image(scene, int(key))
        seen = image(scene / "depth" / f"{int(key):06d}.png") * camera["depth_scale"]
        for index, depth in enumerate(depths):
            in_front = (depth < seen + camera["depth_scale"]) | (seen == 0)
            expected = np.isfinite(depth) & (depths.argmin(axis=0) == index) & in_front
            wrong += np.count_nonzero(expected != mask(scene, "mask_visib", int(key), index))
            total += np.count_nonzero(expected)
    assert total > 100
    return wrong / total
