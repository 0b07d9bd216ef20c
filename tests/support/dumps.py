"""Tiny runs that are written without Blender. Their pixels come from the plain ray caster."""

import io

import numpy as np
from PIL import Image

from groundtrace.core.camera import Camera, RigSensor
from groundtrace.core.mesh import Mesh
from groundtrace.datasets.dump import records, writer
from groundtrace.datasets.dump.reader import Dump
from groundtrace.io.images import encode_png
from groundtrace.synth.recipe.configuration import stored_form

from .datasets import SHAPES
from .raycast import cast

CAMERA = Camera.from_fov(50, 32, 24)
PARTS = {"box": SHAPES[1], "cone": SHAPES[2], "ring": SHAPES[5]}


def translation(x, y, z):
    matrix = np.eye(4)
    matrix[:3, 3] = x, y, z
    return matrix


def write_run(folder, scenes, parts=PARTS, *, seed=None, views=1, sensors=(), noise=0):
    """Writes `folder/dump`, and returns `folder`.

    `scenes` holds, for each scene, a number that decides where its objects lie, and their names. `parts` has
    each name's mesh in millimetres; classes are numbered from 1 in its order. `noise` changes the pictures.
    """
    root = folder / "dump"
    sensor_count = max(len(sensors), 1)
    capture = records.Capture(seed=seed, scenes=len(scenes), frames_per_scene=views * sensor_count)
    if sensors:
        capture.camera = {
            "rig": stored_form([RigSensor(name, CAMERA, np.eye(4).tolist()) for name in sensors])
        }
        capture.format_version = records.RIG_FORMAT_VERSION
    for class_id, (name, mesh) in enumerate(parts.items(), start=1):
        model = records.Model(
            file=writer.model_file(class_id, 0), name=name, label_id=class_id, obj_id=class_id
        )
        writer.write_model(root, model, Mesh(mesh.vertices / 1000, np.array(mesh.faces)))
        capture.models.append(model)
        capture.classes.append(records.Class(class_id, name))
    writer.write_capture(root, capture)
    for scene in range(len(scenes)):
        for index in range(capture.frames_per_scene):
            view, sensor = divmod(index, sensor_count)
            world_from_camera = translation(0.01 * view, 0.01 * sensor, -0.4)
            frame = records.Frame(
                id=records.frame_name(scene * capture.frames_per_scene + index),
                scene=scene,
                index=index,
                seed=seed,
                config_sha256=capture.config_sha256,
                camera=records.FrameCamera.of(
                    CAMERA, records.BLENDER_FROM_NED @ world_from_camera, None, "test"
                ),
                viewpoint_validation=records.ViewpointValidation(
                    accepted=True, attempts=1, visible_targets=1, depth_valid_percent=100
                ),
                actors=_actors(*scenes[scene], capture),
            )
            if sensors:
                frame.rig = records.RigPlace(sensors[sensor], view)
            _write_frame(root, frame, parts, _picture(scenes[scene][0], index, noise))
    writer.refresh_index(Dump(root))
    return folder


def _picture(arrangement, index, noise):
    rng = np.random.default_rng([arrangement, index, noise])
    pixels = 8 + 8 * arrangement + rng.integers(-3, 4, (CAMERA.height, CAMERA.width, 3))
    return encode_png(pixels.astype(np.uint8))


def arrangement_in(image_bytes):
    """The number of the arrangement that an image shows. Its brightness tells, even in a JPEG."""
    return round(np.mean(Image.open(io.BytesIO(image_bytes))) / 8) - 1


def _actors(arrangement, names, capture):
    rng = np.random.default_rng(arrangement)
    models = {model.name: model for model in capture.models}
    actors = []
    for index, name in enumerate(names):
        position = (np.array([0.1 * index - 0.1, 0, 0]) + rng.uniform(-0.01, 0.01, 3)).tolist()
        actor = records.Actor(
            name=f"{name}_{index:03d}",
            label=name,
            label_id=models[name].label_id,
            pos=position,
            world_from_model=translation(*position).tolist(),
            color=records.identity_color(index),
            model=models[name].file,
            spawn=str(index),
            ground=records.Ground(hit=False),
        )
        actors.append(actor)
    return actors


def _write_frame(root, frame, parts, picture):
    depths = [np.ones((CAMERA.height, CAMERA.width))]
    candidates = []
    for index, actor in enumerate(frame.actors):
        triangles = parts[actor.label].triangles / 1000 + frame.camera_from_model(actor)[:3, 3]
        depths.append(cast(triangles, CAMERA.K, CAMERA.width, CAMERA.height))
        facts = {"label": actor.label, "model": actor.model, "pos": actor.pos, "actor": actor.name}
        candidates.append(
            records.Candidate(
                id=actor.spawn,
                request=index,
                attempt=1,
                zone=None,
                placement="float",
                status="accepted",
                **facts,
            )
        )
    manifest = writer.manifest_of(frame, len(candidates), candidates)
    staging = root.parent / "staging"
    writer.write_frame(root, staging, frame, manifest, picture, np.argmin(depths, 0), np.min(depths, 0))
    staging.rmdir()
