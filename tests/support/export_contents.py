"""Comparing two exports by what their files mean."""

import io
import json
import pickle
import tarfile
import zipfile

import av
import numpy as np
import trimesh
import yaml
from PIL import Image

from .datasets import contents

# These name the machine, the release or the bytes of other files, which are themselves compared.
UNCOMPARED_KEYS = {"renderer", "groundtrace", "generator", "files_sha256"}


def decoded(name, content):
    """A file's meaning, which does not depend on the processor or on an encoder's choices."""
    match name.rpartition(".")[2]:
        case "json":
            return json.loads(content)
        case "jsonl":
            return [json.loads(line) for line in content.splitlines()]
        case "yaml":
            return yaml.safe_load(content)
        case "txt":
            return [np.array(line.split(), dtype=float) for line in content.decode().splitlines()]
        case "png" | "jpg":
            return np.asarray(Image.open(io.BytesIO(content)))
        case "pkl":
            return pickle.loads(content)
        case "md":
            return content.decode()
        case "npy":
            return np.load(io.BytesIO(content))
        case "ply":
            return trimesh.load(io.BytesIO(content), "ply", process=False, skip_materials=True).triangles
        case "mp4":
            return [(frame.width, frame.height) for frame in av.open(io.BytesIO(content)).decode(video=0)]
        case "zip" | "npz":
            archive = zipfile.ZipFile(io.BytesIO(content))
            return {member: decoded(member, archive.read(member)) for member in archive.namelist()}
        case "tar":
            with tarfile.open(fileobj=io.BytesIO(content)) as shard:
                return [[one.name, decoded(one.name, shard.extractfile(one).read())] for one in shard]
    raise AssertionError(f"{name} is of no known kind")


def assert_same(was, now, where):
    if isinstance(was, dict):
        assert was.keys() == now.keys(), where
        for key in was.keys() - UNCOMPARED_KEYS:
            assert_same(was[key], now[key], f"{where}/{key}")
    elif isinstance(was, list):
        assert len(was) == len(now), where
        for index, pair in enumerate(zip(was, now, strict=True)):
            assert_same(*pair, f"{where}/{index}")
    elif np.asarray(was).dtype.kind == "f":
        np.testing.assert_allclose(now, was, rtol=1e-6, atol=1e-6, err_msg=where)
    else:
        np.testing.assert_array_equal(now, was, err_msg=where)


def dataset_in(folder):
    files = contents(folder, ["groundtrace_export.json", ".groundtrace/"])
    return {name: decoded(name, content) for name, content in files.items() if "logs/export/" not in name}
