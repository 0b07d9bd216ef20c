"""The formats that Blender reads come whole and with their materials, or are refused."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from groundtrace.core.errors import InputError
from groundtrace.io.mesh.model_files import read_model
from support.model_files import BOX, BOX_SIDES, BOX_VOLUME, put
from support.model_writers import usd_mesh, write_usd

pytestmark = pytest.mark.blender

TEXTURE = np.random.default_rng(0).integers(0, 256, (4, 4, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A random shape with a textured material, as Blender exports it to each format."""
    folder = tmp_path_factory.mktemp("exported")
    shape = trimesh.convex.convex_hull(np.random.default_rng(0).normal(0.01, (0.03, 0.02, 0.01), (30, 3)))
    shape.export(folder / "shape.ply")
    Image.fromarray(TEXTURE).save(folder / "skin.png")
    script = Path(__file__).parent / "scripts/export_shape.py"
    subprocess.run([sys.executable, script, folder], check=True, capture_output=True)
    return folder, shape, np.load(folder / "uv.npy")


@pytest.mark.parametrize("suffix", ["obj", "glb", "fbx", "dae", "usdc", "blend"])
def test_a_random_shape_and_its_material_read_the_same_from_every_format(exported, suffix):
    folder, shape, uv_by_vertex = exported
    mesh = read_model(folder / f"shape.{suffix}")
    assert (mesh.areas.sum(), mesh.volume) == pytest.approx((shape.area, shape.volume), rel=1e-3)
    nearest = np.linalg.norm(mesh.vertices[:, None] - shape.vertices, axis=2).argmin(axis=1)
    assert mesh.vertices == pytest.approx(shape.vertices[nearest], abs=1e-5)
    assert mesh.uv == pytest.approx(uv_by_vertex[nearest], abs=1e-4)
    flat = np.repeat(mesh.area_vectors / mesh.areas[:, None], 3, axis=0)
    assert mesh.normals[mesh.faces.ravel()] == pytest.approx(flat, abs=0.01)
    (material,) = mesh.materials
    assert np.array_equal(material.base_color_texture, TEXTURE)
    assert material.base_color == (1, 1, 1) and material.is_opaque
    if suffix != "dae":  # which has no such values
        assert (material.metallic, material.roughness) == pytest.approx((0.75, 0.25), abs=0.01)


def test_an_fbx_material_is_never_invisible(exported):
    """Blender's importer gives an alpha of 0 to many materials that their files mean to be opaque."""
    assert read_model(exported[0] / "clear.fbx").materials[0].is_opaque


def test_a_procedural_colour_is_baked(exported):
    mesh = read_model(exported[0] / "procedural.blend")
    texture = mesh.materials[0].base_color_texture
    u, v = (mesh.uv[mesh.faces].mean(axis=1) * len(texture)).astype(int).T
    x = mesh.vertices[mesh.faces].mean(axis=1)[:, 0]
    is_clear = np.abs(x) > 0.002
    assert np.array_equal(texture[::-1][v, u, 0][is_clear] > 127, x[is_clear] > 0)


def test_usd_has_its_instances_and_follows_its_layers(tmp_path):
    copies = (
        'def PointInstancer "copies" {\n rel prototypes = [</Root/copies/shapes/box>]\n'
        " int[] protoIndices = [0, 0]\n point3f[] positions = [(0, 0, 0), (0, 0, 30)]\n"
        ' def Scope "shapes" {\n def Xform "box" (references = @./box.usda@) {}\n}\n}\n'
    )
    path = write_usd(tmp_path / "stack.usda", copies)
    for scale in (1, 0.5):
        write_usd(tmp_path / "box.usda", usd_mesh(BOX * scale, BOX_SIDES))
        assert read_model(path).volume == pytest.approx(2 * BOX_VOLUME * scale**3)
    (tmp_path / "box.usda").unlink()
    with pytest.raises(InputError, match=r"it needs .*box\.usda"):
        read_model(path)


def test_what_blender_would_drop_is_refused(exported, tmp_path):
    collada = (exported[0] / "shape.dae").read_text()
    with pytest.raises(InputError, match="triangle strips"):
        read_model(put(tmp_path / "strips.dae", collada.replace("triangles", "tristrips")))
    with pytest.raises(InputError, match=r"skin\.png"):
        read_model(put(tmp_path / "bare.dae", collada))
    with pytest.raises(InputError, match="only binary FBX"):
        read_model(put(tmp_path / "text.fbx", "; FBX 7.4.0 project file\n"))
