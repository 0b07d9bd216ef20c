"""Changed copies of a real BOP scene: magnified, turned about the camera's axis, or without its objects."""

import json
import shutil

import numpy as np
from PIL import Image, ImageStat

_QUARTER_TURN = np.array([[0.0, 1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])


def magnified(scene, root):
    """The middle of each photograph, twice as large."""
    return _transformed(scene, root, 2.0, np.eye(3))


def turned(scene, root):
    """Each photograph turned by 90 degrees within its frame, which leaves two black bars."""
    return _transformed(scene, root, 1.0, _QUARTER_TURN)


def without_objects(scene, folder):
    """Stands in for photographs of the empty scene: each labelled box is painted over in the mean colour."""
    folder.mkdir()
    rows = json.loads((scene / "scene_gt_info.json").read_text())
    for file in sorted((scene / "rgb").iterdir()):
        photograph = Image.open(file).convert("RGB")
        color = tuple(map(round, ImageStat.Stat(photograph).mean))
        for row in rows[str(int(file.stem))]:
            left, top, width, height = row["bbox_obj"]
            photograph.paste(color, (left, top, left + width + 1, top + height + 1))
        photograph.save(folder / f"{file.stem}.png", compress_level=1)
    return folder


def _transformed(scene, root, scale, new_from_old):
    """Writes a dataset into `root`, and returns its scene. An instance is kept if its centre is in view."""
    out = root / "test" / scene.name
    (out / "rgb").mkdir(parents=True)
    if (models := scene.parents[1] / "models").is_dir():
        shutil.copytree(models, root / "models")
    names = ("scene_camera.json", "scene_gt.json", "scene_gt_info.json")
    cameras, poses, rows = (json.loads((scene / name).read_text()) for name in names)
    linear = scale * new_from_old[:2, :2]
    written = {}, {}, {}
    for file in sorted((scene / "rgb").iterdir()):
        key = str(int(file.stem))
        photograph = Image.open(file).convert("RGB")
        size = np.array(photograph.size)
        shift = size / 2 - linear @ size / 2
        old_from_new = np.linalg.inv(np.vstack([np.column_stack([linear, shift]), [0, 0, 1]]))
        photograph = photograph.transform(
            photograph.size, Image.AFFINE, old_from_new[:2].ravel(), Image.BICUBIC
        )
        photograph.save(out / "rgb" / f"{file.stem}.png", compress_level=1)

        K = np.reshape(cameras[key]["cam_K"], (3, 3))
        fx, fy = np.abs(linear) @ np.diag(K)[:2]
        cx, cy = linear @ (K[:2, 2] + 0.5) + shift - 0.5
        written[0][key] = {"cam_K": [fx, 0, cx, 0, fy, cy, 0, 0, 1]}
        written[1][key], written[2][key] = [], []
        for pose, row in zip(poses[key], rows[key], strict=True):
            left, top, width, height = row["bbox_obj"]
            corners = np.array([[left, top], [left + width, top + height]]) @ linear.T + shift
            if not (np.abs(corners.mean(axis=0) - size / 2) < size / 2).all():
                continue
            rotation = new_from_old @ np.reshape(pose["cam_R_m2c"], (3, 3))
            translation = new_from_old @ pose["cam_t_m2c"]
            written[1][key].append(
                pose | {"cam_R_m2c": rotation.ravel().tolist(), "cam_t_m2c": translation.tolist()}
            )
            box = np.rint([*corners.min(axis=0), *np.ptp(corners, axis=0)]).astype(int).tolist()
            written[2][key].append({"bbox_obj": box, "visib_fract": row["visib_fract"]})
    for name, content in zip(names, written, strict=True):
        (out / name).write_text(json.dumps(content))
    return out
