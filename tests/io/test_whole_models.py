"""A model is read whole, with its appearance, or it is refused for what is missing."""

import re
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import ConvexHull

import groundtrace
from groundtrace.core.errors import InputError
from groundtrace.core.mesh import Mesh
from groundtrace.io.mesh.model_files import body_names, read_mesh, read_model, write_ply
from support.model_files import BOX, BOX_SIDES, BOX_TRIANGLES, BOX_VOLUME, obj, ply, put, put_texture
from support.model_writers import Gltf, step_cone, step_polyhedron, write_3mf, write_step

CORNERS = BOX[np.ravel(BOX_TRIANGLES)]
UP = np.array([0, 0, 30])
POSITIONS = {"bufferView": 0, "componentType": 5126, "type": "VEC3"}
RED = (255, 0, 0)
BLUE = (0, 0, 255)


def size_of(path):
    return np.ptp(read_model(path).bounds, axis=0).round(3).tolist()


def bottom_and_top_colors(path):
    """As another reader finds them in the BOP model that is written."""
    write_ply(path.with_name("out.ply"), read_model(path))
    mesh = trimesh.load(path.with_name("out.ply"), process=False)
    heights = mesh.triangles_center[:, 2]
    faces = mesh.faces[[heights.argmin(), heights.argmax()]]
    if mesh.visual.kind == "texture":
        colors = trimesh.visual.uv_to_color(mesh.visual.uv[faces].mean(axis=1), mesh.visual.material.image)
    else:
        colors = mesh.visual.vertex_colors[faces[:, 0]]
    return [tuple(color[:3]) for color in colors.tolist()]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_shape_reads_the_same_from_every_format(tmp_path, seed):
    hull = ConvexHull(np.random.default_rng(seed).normal(10, (30, 20, 10), (30, 3)))
    shape = trimesh.Trimesh(hull.points, hull.simplices)
    shape.fix_normals()
    paths = [tmp_path / f"part.{suffix}" for suffix in ("ply", "obj", "stl", "glb")]
    for path in paths:
        shape.export(path)
    paths.append(put(tmp_path / "text.ply", shape.export(file_type="ply", encoding="ascii")))
    paths.append(put(tmp_path / "text.stl", shape.export(file_type="stl_ascii")))
    paths.append(write_3mf(tmp_path / "part.3mf", shape.vertices / 25.4, shape.faces, unit="inch"))
    solid = step_polyhedron(shape.vertices, shape.faces)
    paths.append(write_step(tmp_path / "part.step", [("part", solid, None, [(0, 0, 0)])]))
    for path in paths * 2:  # the second time from the cache
        for mesh in (read_model(path), read_mesh(path)):
            assert (mesh.areas.sum(), mesh.volume) == pytest.approx((hull.area, hull.volume), rel=1e-5), path
            assert mesh.bounds == pytest.approx(shape.bounds, abs=1e-3), path
            assert not mesh.has_color, path


@pytest.mark.parametrize("seed", range(5))
def test_welding_joins_exactly_the_equal_vertices(seed):
    vertices = np.random.default_rng(seed).choice([-1.5, -0.0, 0.0, 1.5, 3], (300, 3))
    welded = Mesh(vertices, np.arange(300).reshape(-1, 3)).welded()
    assert np.array_equal(welded.vertices, np.unique(vertices + 0.0, axis=0))
    assert np.array_equal(welded.vertices[welded.faces.ravel()], vertices)


def test_gltf_fans_and_strips_are_surfaces(tmp_path):
    file = Gltf()
    fan = file.accessor([(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0)])
    strip = file.accessor([(0, 0, 1), (3, 0, 1), (0, 3, 1), (3, 3, 1)])
    primitives = [
        {"attributes": {"POSITION": fan}, "mode": 6},
        {"attributes": {"POSITION": strip}, "mode": 5},
    ]
    mesh = read_model(file.save(tmp_path / "a.gltf", primitives))
    assert mesh.area_vectors.sum(axis=0) == pytest.approx([0, 0, 4 + 9])


def test_gltf_is_its_default_scene_with_morph_targets_and_skins_applied(tmp_path):
    file = Gltf()
    box = {"attributes": {"POSITION": file.accessor(CORNERS)}}
    scenes = {
        "nodes": [{"mesh": 0, "scale": [9, 9, 9]}, {"mesh": 0}],
        "scenes": [{"nodes": [0]}, {"nodes": [1]}],
    }
    assert size_of(file.save(tmp_path / "a.gltf", [box], scene=1, **scenes)) == [60, 40, 30]

    morphed = box | {"targets": [{"POSITION": file.accessor(CORNERS * [0, 0, 1])}]}
    assert size_of(file.save(tmp_path / "a.gltf", [morphed], weights=[0.5])) == [60, 40, 45]

    joints = file.accessor([(int(z > 0), 0, 0, 0) for z in CORNERS[:, 2]], "<u2")
    skinned = box["attributes"] | {"JOINTS_0": joints, "WEIGHTS_0": file.accessor([(1, 0, 0, 0)] * 36)}
    nodes = [{"mesh": 0, "skin": 0, "scale": [9, 9, 9], "children": []}, {}, {"translation": [0, 0, 7]}]
    path = file.save(tmp_path / "a.gltf", [{"attributes": skinned}], nodes=nodes, skins=[{"joints": [1, 2]}])
    assert size_of(path) == [60, 40, 37]


def test_vertices_that_no_face_uses_are_no_part_of_a_model(tmp_path):
    """Primitives may share one table of vertices, and scans keep the vertices of faces that were deleted."""
    vertices = np.vstack([BOX + 500, BOX])
    faces = np.add(BOX_TRIANGLES, 8)
    file = Gltf()
    box = {
        "attributes": {"POSITION": file.accessor(vertices)},
        "indices": file.accessor(faces.ravel(), "<u2"),
    }
    for path in (file.save(tmp_path / "a.gltf", [box]), put(tmp_path / "a.ply", ply(vertices, faces))):
        (facts,) = groundtrace.survey_models(path, options=groundtrace.ModelsOptions(symmetries=False)).models
        assert size_of(path) == facts.size == [60, 40, 30]
        assert read_model(path).volume == pytest.approx(BOX_VOLUME)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes": [{"mesh": -1}]}, "meshes[-1] does not exist"),
        ({"scene": "first"}, "scenes['first'] does not exist"),
        ({"meshes": [{"primitives": {"mode": 4}}]}, "meshes[0] has a value of the wrong type"),
        ({"materials": [{"pbrMetallicRoughness": []}]}, "materials[0] has a value of the wrong type"),
        ({"materials": [{"normalTexture": {}}]}, "materials[0] lacks 'index'"),
        ({"accessors": [POSITIONS | {"count": 35}]}, "35 corners are no whole number of triangles"),
        ({"accessors": [POSITIONS | {"count": 39}]}, "ends past bufferViews[0]"),
    ],
)
def test_a_malformed_gltf_is_refused_by_the_entry_that_is_wrong(tmp_path, changes, cause):
    file = Gltf()
    box = {"attributes": {"POSITION": file.accessor(CORNERS)}, "material": 0}
    with pytest.raises(InputError, match=re.escape(cause)):
        read_model(file.save(tmp_path / "a.gltf", [box], **{"materials": [{}]} | changes))


@pytest.mark.parametrize(
    ("library", "cause"),
    [("newmtl skin", "material `lid`"), ("newmtl skin\nnewmtl lid\nd 0", "fully transparent")],
)
def test_an_obj_material_that_is_missing_or_invisible_is_refused(tmp_path, library, cause):
    put(tmp_path / "a.mtl", library)
    upper = obj(BOX + UP, np.add(BOX_SIDES, 8))
    path = put(tmp_path / "a.obj", obj(library="a.mtl") + upper.replace(b"skin", b"lid"))
    with pytest.raises(InputError, match=cause):
        read_model(path)
    assert size_of(put(path, obj(library="a.mtl") + upper.replace(b"skin", b"(null)"))) == [60, 40, 60]


def test_gltf_materials_keep_their_values_and_their_colours_reach_the_bop_model(tmp_path):
    put_texture(tmp_path / "red.png", RED)
    put_texture(tmp_path / "maps.png", (0, 60, 200))
    file = Gltf()
    lower = {"POSITION": file.accessor(CORNERS), "TEXCOORD_0": file.accessor(CORNERS[:, :2] / 9)}
    upper = {"POSITION": file.accessor(CORNERS + UP)}
    textured = {"baseColorTexture": {"index": 0}, "metallicRoughnessTexture": {"index": 1}}
    glass = {"KHR_materials_transmission": {"transmissionFactor": 0.9}}
    path = file.save(
        tmp_path / "a.gltf",
        [{"attributes": lower, "material": 0}, {"attributes": upper, "material": 1}],
        materials=[
            {"pbrMetallicRoughness": textured},
            {"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 1, 1]}, "extensions": glass},
        ],
        textures=[{"source": 0}, {"source": 1}],
        images=[{"uri": "red.png"}, {"uri": "maps.png"}],
    )
    first, second = read_model(path).materials
    assert (first.roughness_texture[0, 0], first.metallic_texture[0, 0], first.is_opaque) == (60, 200, True)
    assert second.transmission == 0.9
    assert bottom_and_top_colors(path) == [RED, BLUE]


def test_gltf_vertex_colours_multiply_the_material(tmp_path):
    file = Gltf()
    attributes = {"POSITION": file.accessor(CORNERS), "COLOR_0": file.accessor([(1, 1, 0)] * 36)}
    materials = [{"pbrMetallicRoughness": {"baseColorFactor": [1, 0, 1, 1]}}]
    path = file.save(tmp_path / "a.gltf", [{"attributes": attributes, "material": 0}], materials=materials)
    assert bottom_and_top_colors(path) == [RED, RED]


@pytest.mark.parametrize(
    ("wrap", "colors"), [(10497, [RED, BLUE]), (33071, [BLUE, BLUE]), (33648, [BLUE, RED])]
)
def test_gltf_textures_repeat_clamp_and_mirror(tmp_path, wrap, colors):
    Image.fromarray(np.repeat(np.array([[RED], [BLUE]], np.uint8), 8, axis=0)).save(tmp_path / "t.png")
    file = Gltf()
    uv = file.accessor([(0.5, 1.75 if z > 0 else 1.25) for z in CORNERS[:, 2]])
    path = file.save(
        tmp_path / "a.gltf",
        [{"attributes": {"POSITION": file.accessor(CORNERS), "TEXCOORD_0": uv}, "material": 0}],
        materials=[{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        textures=[{"source": 0, "sampler": 0}],
        samplers=[{"wrapT": wrap}],
        images=[{"uri": "t.png"}],
    )
    assert bottom_and_top_colors(path) == colors


def test_obj_materials_are_read_whatever_the_encoding_and_after_each_change(tmp_path):
    upper = obj(BOX + UP, np.add(BOX_SIDES, 8)).replace(b"skin", b"gr\xfcn #2")
    path = put(tmp_path / "a.obj", b"# Geh\xe4use\n" + obj(library="a.mtl") + upper)
    put(
        tmp_path / "a.mtl",
        b"newmtl skin\nKd 0.5 0.5 0.5\nmap_Kd t.png\nnewmtl gr\xfcn #2\nKd 0 0 1\nNs 640\n",
    )
    for color in (RED, BLUE):
        put_texture(tmp_path / "textures/t.png", color)
        assert bottom_and_top_colors(path) == [color, BLUE]
    assert sorted(material.roughness for material in read_model(path).materials) == pytest.approx([0.2, 0.5])
    (tmp_path / "textures/t.png").unlink()
    with pytest.raises(InputError, match=r"it needs t\.png"):
        read_model(path)
    assert read_mesh(path).volume == pytest.approx(2 * BOX_VOLUME)


def test_each_face_of_a_ply_has_the_texture_that_it_names(tmp_path):
    put_texture(tmp_path / "a.png", RED)
    put_texture(tmp_path / "b.png", BLUE)
    comments = b"comment TextureFile a.png\ncomment TextureFile b.png\n"
    text = ply([*BOX, *BOX + UP], [*BOX_TRIANGLES, *np.add(BOX_TRIANGLES, 8)], comment=comments).decode()
    text = text.replace(
        "end_header", "property list uchar float texcoord\nproperty int texnumber\nend_header"
    )
    text = re.sub(r"(?m)^3 (\d+) .*", lambda row: f"{row[0]} 6 .1 .1 .9 .1 .5 .9 {int(row[1]) // 8}", text)
    assert bottom_and_top_colors(put(tmp_path / "scan.ply", text)) == [RED, BLUE]


@pytest.mark.parametrize("kind", ["support", "other"])
def test_a_slicers_helper_object_is_not_taken_for_the_part(tmp_path, kind):
    path = write_3mf(tmp_path / "a.3mf", BOX, BOX_TRIANGLES, kind=kind, build='<item objectid="2"/>')
    with pytest.raises(InputError, match="supports, modifiers"):
        read_model(path)


def test_a_slicers_negative_volume_is_not_taken_for_the_part(tmp_path):
    path = write_3mf(tmp_path / "a.3mf", BOX, BOX_TRIANGLES)
    with zipfile.ZipFile(path, "a") as file:
        volume = '<metadata type="volume" key="volume_type" value="NegativeVolume"/>'
        file.writestr("Metadata/Slic3r_PE_model.config", volume)
    with pytest.raises(InputError, match="supports, modifiers"):
        read_model(path)


def test_3mf_has_its_unit_its_copies_and_its_colour(tmp_path):
    build = '<item objectid="1"/><item objectid="1" transform="0 1 0 -1 0 0 0 0 1 0 0 30"/>'
    path = write_3mf(tmp_path / "a.3mf", BOX, BOX_TRIANGLES, "centimeter", build, "#FF0000")
    assert size_of(path) == [600, 600, 600]
    assert body_names(path) == ["box"]
    assert bottom_and_top_colors(path) == [RED, RED]


@pytest.mark.parametrize("seam_error", [0, 1e-14])
def test_a_step_cone_keeps_its_whole_surface(tmp_path, seam_error):
    mesh = read_model(put(tmp_path / "cone.step", "\ufeff" + step_cone(seam_error)))
    assert mesh.areas.sum() == pytest.approx(np.pi * (40**2 + 16**2 + 56 * np.hypot(24, 24)), rel=0.002)
    assert mesh.volume == pytest.approx(np.pi * 8 * (40**2 + 40 * 16 + 16**2), rel=0.002)


def test_a_step_file_that_lacks_a_face_is_refused_each_time(tmp_path):
    path = put(tmp_path / "cone.step", step_cone(0).replace("#23=ADVANCED_FACE('',(#27),#61,.F.);", ""))
    for _ in range(2):
        with pytest.raises(InputError, match="#23 is missing"):
            read_model(path)


@pytest.mark.parametrize("linked", [False, True])
def test_a_step_assembly_has_all_its_parts_in_their_colours(tmp_path, linked):
    base = ("base", step_polyhedron(BOX, BOX_TRIANGLES), (1, 0, 0), [(0, 0, 0)])
    peg = ("peg", step_polyhedron(BOX / 10, BOX_TRIANGLES), (0, 0, 1), [(-9, 0, 16.5), (9, 0, 16.5)])
    path = write_step(tmp_path / "whole.step", [base, peg], linked)
    assert size_of(path) == [60, 40, 33]
    assert read_model(path).volume == pytest.approx(1.002 * BOX_VOLUME)
    assert bottom_and_top_colors(path) == [RED, BLUE]
    assert body_names(path) == ["base", "peg"]
    assert read_model(path, body="peg").bounds == pytest.approx(BOX[[0, -1]] / 10)
    if linked:
        (tmp_path / "peg.stp").unlink()
        with pytest.raises(InputError, match=r"it needs peg\.stp"):
            read_model(path)
