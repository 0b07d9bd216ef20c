"""Small BOP datasets whose labels come from the plain ray caster, and ways to edit and compare folders."""

import itertools
import json
import shutil
import tarfile
from contextlib import contextmanager

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from .paths import DATA
from .raycast import cast, load, posed

WIDTH, HEIGHT = 128, 96
K = np.array([[150.0, 0, 66.2], [0, 147.0, 45.7], [0, 0, 1]])
WALL_MM = 900.0
SHAPES = {
    1: trimesh.creation.box((70, 50, 30)),
    2: trimesh.creation.cone(35, 80, sections=7).apply_translation((0, 0, -40)),
    5: trimesh.creation.annulus(18, 38, 20, sections=9),
}


def at(x, y, z, obj_id=1, R=None):
    return {
        "cam_R_m2c": np.ravel(np.eye(3) if R is None else R).tolist(),
        "cam_t_m2c": [x, y, z],
        "obj_id": obj_id,
    }


def random_poses(rng, count=7):
    """Most are in view. One is behind the wall, and two are well outside, anywhere in the list."""
    places = [[*rng.uniform(-1, 1, 2) * (210, 150), rng.uniform(450, 650)] for _ in range(count - 3)]
    places += [
        [*rng.uniform(-100, 100, 2), 1100],
        [rng.uniform(420, 600), 0, 550],
        [0, -rng.uniform(380, 2000), 550],
    ]
    rotations = Rotation.random(count, random_state=rng).as_matrix()
    return [at(*places[k], int(rng.choice(list(SHAPES))), rotations[k]) for k in rng.permutation(count)]


def box_of(pixels, origin=(0, 0), extra=0):
    ys, xs = np.nonzero(pixels)
    return [
        int(v) for v in (xs.min() + origin[0], ys.min() + origin[1], np.ptp(xs) + extra, np.ptp(ys) + extra)
    ]


def runs_of(pixels):
    runs = [len(list(group)) for _, group in itertools.groupby(pixels.ravel(order="F").tolist())]
    return [0, *runs] if pixels[0, 0] else runs


def write_models(root, shapes=SHAPES):
    (root / "models").mkdir(parents=True, exist_ok=True)
    info = {}
    for obj_id, mesh in shapes.items():
        mesh.export(root / "models" / f"obj_{obj_id:06d}.ply")
        info[obj_id] = {f"min_{a}": v for a, v in zip("xyz", mesh.bounds[0], strict=True)}
        info[obj_id] |= {f"size_{a}": v for a, v in zip("xyz", mesh.extents, strict=True)}
    save(root / "models" / "models_info.json", info)


def write_scene(root, images, name="train_pbr/000000", shapes=SHAPES):
    """`images` is a list of pose lists. Returns the scene's folder."""
    write_models(root, shapes)
    scene, info, coco = (
        root / name,
        {},
        {"images": [], "annotations": [], "categories": [{"id": i, "name": str(i)} for i in shapes]},
    )
    for folder in ("rgb", "depth", "mask", "mask_visib"):
        (scene / folder).mkdir(parents=True)
    for image_id, rows in enumerate(images):
        triangles = [posed(shapes[r["obj_id"]], r["cam_R_m2c"], r["cam_t_m2c"]) for r in rows]
        canvases = np.array([cast(t, K, 3 * WIDTH, 3 * HEIGHT, origin=(-WIDTH, -HEIGHT)) for t in triangles])
        depths = canvases[:, HEIGHT:-HEIGHT, WIDTH:-WIDTH]
        nearest = np.minimum(depths.min(axis=0), WALL_MM)
        Image.fromarray(np.rint(nearest * 10).astype(np.uint16)).save(scene / "depth" / f"{image_id:06d}.png")
        Image.fromarray((nearest / 4).astype(np.uint8)).convert("RGB").save(
            scene / "rgb" / f"{image_id:06d}.png"
        )
        coco["images"].append(
            {"id": image_id, "file_name": f"rgb/{image_id:06d}.png", "width": WIDTH, "height": HEIGHT}
        )
        info[image_id] = []
        for index, (canvas, depth) in enumerate(zip(np.isfinite(canvases), depths, strict=True)):
            full, visible = np.isfinite(depth), (depth == nearest) & (depths.argmin(axis=0) == index)
            for folder, pixels in (("mask", full), ("mask_visib", visible)):
                Image.fromarray(pixels.astype(np.uint8) * 255).save(
                    scene / folder / f"{image_id:06d}_{index:06d}.png"
                )
            info[image_id].append(
                {
                    "bbox_obj": box_of(canvas, (-WIDTH, -HEIGHT)) if visible.any() else [-1] * 4,
                    "bbox_visib": box_of(visible) if visible.any() else [-1] * 4,
                    "px_count_all": int(canvas.sum()),
                    "px_count_valid": int(full.sum()),
                    "px_count_visib": int(visible.sum()),
                    "visib_fract": visible.sum() / max(canvas.sum(), 1),
                }
            )
            if visible.any():
                coco["annotations"].append(
                    {
                        "id": len(coco["annotations"]) + 1,
                        "image_id": image_id,
                        "category_id": rows[index]["obj_id"],
                        "area": int(visible.sum()),
                        "bbox": box_of(full, extra=1),
                        "segmentation": {"counts": runs_of(visible), "size": [HEIGHT, WIDTH]},
                    }
                )
    save(scene / "scene_gt.json", dict(enumerate(images)))
    save(scene / "scene_gt_info.json", info)
    save(scene / "scene_gt_coco.json", coco)
    save(scene / "scene_camera.json", {i: {"cam_K": K.ravel().tolist(), "depth_scale": 0.1} for i in info})
    return scene


def random_scene(root, seed=0, images=3, name="train_pbr/000000"):
    rng = np.random.default_rng(seed)
    return write_scene(root, [random_poses(rng) for _ in range(images)], name)


def save(path, content):
    path.write_text(json.dumps(content), encoding="utf-8")


@contextmanager
def editing(path):
    content = load(path)
    yield content
    save(path, content)


def copy(source, target):
    """A writable copy."""
    for path in [source, *source.rglob("*")]:
        place = target / path.relative_to(source)
        place.mkdir(parents=True) if path.is_dir() else shutil.copyfile(path, place)
    return target


def unpack_stored(version, folder):
    """What a release wrote in that format version; see tests/data/README.md."""
    with tarfile.open(DATA / version / "stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def contents(root, skip=()):
    """Every file's bytes, by relative path."""
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if not any(word in name for word in skip)}


def resave_as_windows(root):
    for path in [*root.rglob("*.json"), *root.rglob("*.jsonl")]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
