"""Meshes read as their authors meant them, or are refused for the real cause."""

import numpy as np
import pytest
import trimesh
from matplotlib.path import Path as Projection
from PIL import Image

from groundtrace.core.errors import InputError
from groundtrace.core.poses import random_rotation
from groundtrace.io.mesh.model_files import linked_files, read_mesh, read_model
from groundtrace.io.mesh.triangulation import triangulate
from support.model_files import BOX, BOX_SIDES, BOX_VOLUME, binary_stl, obj, ply, put, put_texture, text_stl

U_PLATE = [(-30, -30), (30, -30), (30, 30), (20, 30), (20, -20), (-20, -20), (-20, 30), (-30, 30)]
DART = [(0, 0), (10, 4), (20, 0), (10, 20)]
FRAME = [(0, 0), (9, 0), (9, 9), (0, 9), (0, 0), (3, 3), (3, 6), (6, 6), (6, 3), (3, 3)]


@pytest.mark.parametrize("kind", ["text.ply", "binary.ply", "part.obj"])
@pytest.mark.parametrize(("outline", "area"), [(U_PLATE, 1600), (DART, 160), (FRAME, 72)])
def test_a_concave_polygon_keeps_its_notch_beside_other_faces(tmp_path, kind, outline, area):
    vertices = [(0, 0, 5), (2, 0, 5), (0, 1, 5), *((x, y, 0) for x, y in outline)]
    faces = [(0, 1, 2), range(3, len(vertices))]
    content = obj(vertices, faces) if kind == "part.obj" else ply(vertices, faces, binary="binary" in kind)
    mesh = read_mesh(put(tmp_path / kind, content))
    assert mesh.areas.sum() == pytest.approx(area + 1)
    assert (mesh.area_vectors[:, 2] >= 0).all()


@pytest.mark.parametrize("seed", range(20))
def test_triangles_cover_any_simple_polygon_exactly_once(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(4, 40))
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
    outline = rng.uniform(0.1, 1, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    points = np.column_stack([outline, np.zeros(count)]) @ random_rotation(rng).T
    probes = rng.uniform(-1, 1, (500, 2))
    triangles = outline[triangulate(points, np.arange(count), np.array([count]))]
    covered = sum(Projection(triangle).contains_points(probes).astype(int) for triangle in triangles)
    assert np.array_equal(covered, Projection(outline).contains_points(probes))


def test_polygons_keep_their_colours(tmp_path):
    colors = [(40 * side, 0, 9) for side in range(6)]
    content = ply(BOX, BOX_SIDES, binary=True, face_colors=colors)
    mesh = read_mesh(put(tmp_path / "box.ply", content), appearance=True)
    for side, color in zip(BOX_SIDES, colors, strict=True):
        centre = mesh.vertices[(mesh.colors == color).all(axis=1)].mean(axis=0)
        assert centre == pytest.approx(BOX[list(side)].mean(axis=0))


def relative_obj():
    """Each face follows its own vertices and counts back from them, with tabs and comments."""
    sides = ("".join(f"\tv\t{x} {y} {z} # corner\n" for x, y, z in BOX[list(side)]) for side in BOX_SIDES)
    return "".join(f"{corners}f -4 -3 \\\n -2 -1\n" for corners in sides).encode()


SOUND_BOXES = {
    "latin-1 name.stl": text_stl(b"Pi\xe8ce"),
    "keywords in its name.stl": text_stl(b"vertex normal solid"),
    "bom.stl": b"\xef\xbb\xbf" + text_stl().upper().replace(b"\n", b"\r\n"),
    "old mac.stl": text_stl().replace(b"\n", b"\r"),
    "padded.stl": binary_stl() + b"\0\0",
    "binary that says solid.stl": binary_stl(b"solid Pi\xe8ce") + b"\r\n",
    "latin-1 comment.ply": ply(comment=b"comment Cr\xe9\xe9\n\n"),
    "padded.ply": ply(binary=True, comment=b"obj_info Cr\xe9\xe9\n") + b"\n\0",
    "bom.obj": b"\xef\xbb\xbf" + obj(),
    "latin-1 name.obj": b"o Pi\xe8ce\r\n" + obj().replace(b"\n", b"\r\n"),
    "comment with a folder.obj": obj().replace(b"usemtl skin", b"# from C:\\cad\\"),
    "relative.obj": relative_obj(),
}


@pytest.mark.parametrize("name", SOUND_BOXES)
def test_sound_files_are_read_whole(tmp_path, name):
    mesh = read_mesh(put(tmp_path / name, SOUND_BOXES[name]))
    assert len(mesh.faces) == 12
    assert mesh.volume == pytest.approx(BOX_VOLUME)


UNUSABLE = {
    "cloud.ply": (ply(faces=[]), "point cloud"),
    "cloud.obj": (obj(faces=[]), "point cloud"),
    "cloud.glb": (trimesh.PointCloud(BOX).export(file_type="glb"), "point cloud"),
    "short.stl": (binary_stl()[:-60], "declares 12 triangles, and holds 10"),
    "long.stl": (binary_stl() + binary_stl()[-50:], "declares 12 triangles, and holds 13"),
    "two in one.stl": (binary_stl() * 2, "declares 12 triangles, and holds 25"),
    "long.ply": (ply(binary=True).replace(b"face 12", b"face 10"), "more numbers than its header"),
    "short text.stl": (text_stl()[:-200], "cut short"),
    "short.ply": (ply(BOX, BOX_SIDES, binary=True)[:-9], "cut short"),
    "dangling.obj": (obj(BOX[:7]), "a vertex that does not exist"),
    "lonely.gltf": (b'{"buffers": [{"uri": "my%20data.bin"}]}', "it needs my data.bin"),
    "part.sldprt": (b"", "not a mesh format"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_a_refusal_names_the_real_cause(tmp_path, name):
    content, cause = UNUSABLE[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_mesh(put(tmp_path / name, content))


@pytest.mark.parametrize(
    ("named", "stored"),
    [
        ("texture.png", "materials/textures/texture.png"),
        ("../images/texture0.png", "images/texture0.png"),
        ("C:\\Users\\me\\My Skin.PNG", "meshes/my skin.png"),
        ("-s 2 2 1 -clamp on Textures\\a.png", "meshes/textures/a.png"),
    ],
)
def test_a_texture_is_found_where_people_keep_it(tmp_path, named, stored):
    model = put(tmp_path / "meshes/model.obj", obj(library="Model.MTL"))
    library = put(tmp_path / "meshes/model.mtl", f"newmtl skin\r\n\tmap_Kd {named}\r\n")
    texture = put_texture(tmp_path / stored, "red")
    assert [file.resolve() for file in linked_files(model)] == [library, texture]
    assert tuple(read_model(model).materials[0].base_color_texture[0, 0]) == (255, 0, 0)


def test_a_polygon_ply_keeps_its_texture(tmp_path):
    put_texture(tmp_path / "textures/é.png", "blue")
    header = b"ply\nformat ascii 1.0\ncomment TextureFile \xc3\xa9.png\nelement vertex 4\n"
    header += b"".join(b"property float %c\n" % name for name in b"xyzst")
    header += b"element face 1\nproperty list uchar uint vertex_indices\nend_header\n"
    content = header + b"0 0 0 0 0\n2 0 0 1 0\n2 2 0 1 1\n0 2 0 0 1\n4 0 1 2 3\n"
    mesh = read_mesh(put(tmp_path / "card.ply", content), appearance=True)
    assert np.array_equal(mesh.uv, mesh.vertices[:, :2] / 2)
    assert np.array_equal(mesh.texture, Image.open(tmp_path / "textures/é.png"))
