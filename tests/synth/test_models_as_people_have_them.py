"""From the files that people bring, to classes and to the models in a run."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import DracoPy
import numpy as np
import pytest
import trimesh

from groundtrace.core.errors import InputError
from groundtrace.core.mesh import Mesh
from groundtrace.datasets.dump.writer import write_capture, write_model
from groundtrace.io.mesh.model_files import read_mesh
from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.runs import resume
from groundtrace.synth.runs.render_job import RunFolder
from groundtrace.synth.scene.builder import SceneBuilder
from support.commands import error_codes, refused, run
from support.model_files import BOX, BOX_TRIANGLES, BOX_VOLUME, obj, ply, put, put_texture
from support.model_writers import step_polyhedron, write_step
from support.paths import MODELS
from support.raycast import load
from support.shapes import step_cylinder

GREEN = (0, 200, 0)
BLUE = (0, 0, 200)


def recipe(folder, classes):
    return put(
        folder / "r.yaml", f"extends: tabletop\nqa: {{min_visible_targets: 1}}\nclasses: [{classes}]\n"
    )


def draco_gltf():
    content = DracoPy.encode(BOX / 1000, np.array(BOX_TRIANGLES), quantization_bits=20)
    draco = "KHR_draco_mesh_compression"
    primitive = {"attributes": {"POSITION": 0}, "indices": 1}
    primitive["extensions"] = {draco: {"bufferView": 0, "attributes": {"POSITION": 0}}}
    uri = "data:application/octet-stream;base64," + base64.b64encode(content).decode()
    return json.dumps(
        {
            "asset": {"version": "2.0"},
            "extensionsUsed": [draco],
            "extensionsRequired": [draco],
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": [primitive]}],
            "accessors": [
                {"componentType": 5126, "count": 8, "type": "VEC3"},
                {"componentType": 5123, "count": 36, "type": "SCALAR"},
            ],
            "bufferViews": [{"buffer": 0, "byteLength": len(content)}],
            "buffers": [{"byteLength": len(content), "uri": uri}],
        }
    )


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    """One run of a box in every format, seated on the floor of a .blend file's active scene."""
    folder = tmp_path_factory.mktemp("brought")
    put(folder / "models/Toy/meshes/model.obj", b"\xef\xbb\xbf" + obj(BOX / 1000) + b"mtllib model.mtl\n")
    put(folder / "models/Toy/meshes/model.mtl", b"newmtl skin\nmap_Kd gr\xc3\xbcn.png\n")
    put_texture(folder / "models/Toy/materials/textures/grün.png", GREEN)
    put(folder / "models/from_draco.gltf", draco_gltf())
    put(folder / "models/housing.sldprt")
    put_texture(folder / "blue.png", BLUE)
    script = Path(__file__).parent / "scripts/make_models.py"
    subprocess.run([sys.executable, script, folder], check=True, capture_output=True)
    (folder / "blue.png").rename(put(folder / "textures/blue.png"))

    put(
        folder / "r.yaml",
        "classes: [{models: [models, from_usd.usdz, from_blend.blend], units: m, count: 6}]\n"
        "environment: {blend: room.blend}\n"
        "spawn_zones: [{name: all, placement: seat, size: [0.4, 0.4, 0.2], surfaces: [floor]}]\n"
        "camera: {resolution: [64, 48], fov_deg: 60, zones: [{name: above, distance_m: 0.7}]}\n",
    )
    ran = run("generate", folder / "r.yaml", "--out", folder / "run", "--frames", 1, "--samples", 1)
    return folder / "run", ran


@pytest.mark.parametrize(
    ("name", "color"),
    [
        ("Toy", GREEN),
        ("from_draco", None),
        *((f"from_{kind}", BLUE) for kind in ("fbx", "dae", "usd", "blend")),
    ],
)
@pytest.mark.blender
def test_each_format_is_rendered_whole_and_with_its_texture(rendered, name, color):
    dump = rendered[0] / "dump"
    (model,) = [model for model in load(dump / "capture.json")["models"] if model["name"] == name]
    mesh = read_mesh(dump / model["file"], appearance=True)
    assert 1000 * mesh.bounds == pytest.approx(BOX[[0, -1]], abs=0.01)
    assert mesh.volume == pytest.approx(BOX_VOLUME / 1e9, rel=1e-3)
    assert color is None or tuple(mesh.texture[0, 0]) == color


@pytest.mark.blender
def test_models_rest_on_the_floor_of_the_active_scene(rendered):
    assert len(load(rendered[0] / "bop/train_pbr/000000/scene_gt.json")["0"]) >= 4
    assert not error_codes(rendered[0], "--deep")


@pytest.mark.blender
def test_a_run_says_what_it_skipped_and_which_devices_it_uses(rendered):
    folder, ran = rendered
    assert "housing.sldprt: .sldprt files are not read" in ran.err
    devices = load(folder / "devices.json")
    assert f"Cycles renders on {devices['cycles'][0]}." in ran.out + ran.err
    assert f"Masks are drawn by {devices['opengl'][0]}." in ran.out + ran.err


def test_files_of_one_name_are_classes_of_their_own_and_names_stay_as_typed(tmp_path):
    files = ["mug/textured.obj", "drill/textured.obj", "left/clip.obj", "right/clip.obj", "left/clip.obj"]
    for name in files:
        put(tmp_path / name, obj())
    entries = [f"{{models: {name}, units: mm}}" for name in files]
    entries += [f"{{name: {name}, models: {files[0]}, units: mm}}" for name in ("007", "1.10", "1e3", "True")]
    classes = make_plan(recipe(tmp_path, ", ".join(entries)), Overrides()).classes
    assert list(classes.values()) == ["mug", "drill", "left_clip", "right_clip", "007", "1.10", "1e3", "True"]


def test_two_bop_folders_that_both_count_from_one_share_no_class(tmp_path):
    for name in ("ours", "theirs"):
        put(tmp_path / name / "models/obj_000001.ply", ply())
    plan = make_plan(recipe(tmp_path, "{models: ours}, {models: theirs/models}"), Overrides())
    assert plan.classes == {1: "ours_obj_000001", 2: "theirs_obj_000001"}


def test_the_unit_of_a_folder_leaves_alone_a_file_that_states_its_own(tmp_path):
    put(tmp_path / "cad/box.obj", obj(BOX / 10))
    put(tmp_path / "cad/pin.step", step_cylinder(0.01, 0.05, (0, 0, 0), prefix="$"))
    plan = make_plan("tabletop", Overrides(models=tmp_path / "cad", units="cm"))
    box, pin = (model for model in plan.models if model.label)
    assert box.diameter_m == pytest.approx(np.linalg.norm(np.ptp(BOX, axis=0)) / 1000)
    assert pin.diameter_m == pytest.approx(np.linalg.norm([0.02, 0.02, 0.05]), rel=0.001)


def test_an_assembly_is_one_class_unless_it_is_split(tmp_path):
    base = ("base", step_polyhedron(BOX, BOX_TRIANGLES), None, [(0, 0, 0)])
    peg = ("peg", step_polyhedron(BOX / 2, BOX_TRIANGLES), None, [(0, 0, 40), (0, 0, 80)])
    write_step(tmp_path / "whole.step", [base, peg])
    assert make_plan(recipe(tmp_path, "{models: whole.step}"), Overrides()).classes == {1: "whole"}
    plan = make_plan(recipe(tmp_path, "{models: whole.step, split: true}"), Overrides())
    assert plan.classes == {1: "base", 2: "peg"}
    volumes = [1e9 * mesh.volume for mesh in SceneBuilder(plan).capture()[1].values()]
    assert volumes[:2] == pytest.approx([BOX_VOLUME, BOX_VOLUME / 8])
    put(tmp_path / "part.obj", obj())
    with pytest.raises(InputError, match="only STEP and 3MF"):
        make_plan(recipe(tmp_path, "{models: part.obj, units: mm, split: true}"), Overrides())


def test_a_missing_material_file_is_named(tmp_path):
    put(tmp_path / "part.obj", obj(library="lost.mtl"))
    with pytest.raises(InputError, match=r"part\.obj: it needs lost\.mtl"):
        make_plan(recipe(tmp_path, "{models: part.obj, units: mm}"), Overrides())


def test_a_camera_file_with_nan_is_refused(tmp_path):
    put(tmp_path / "camera.json", '{"fx": 150, "fy": 150, "cx": NaN, "cy": 60, "width": 160, "height": 120}')
    put(tmp_path / "r.yaml", "extends: tabletop\ncamera: {file: camera.json}")
    assert "camera.json: `cx`" in refused("generate", tmp_path / "r.yaml", "--out", tmp_path / "run")


@pytest.mark.parametrize("changed", ["gltf_buffer_1.bin", "can.png"])
def test_a_run_is_not_continued_after_a_linked_file_has_changed(tmp_path, changed):
    for name, content in trimesh.creation.box((0.06, 0.04, 0.03)).export(file_type="gltf").items():
        put(tmp_path / name, content)
    for name in ("can.ply", "can.png"):
        put(tmp_path / name, (MODELS / name).read_bytes())
    path = recipe(tmp_path, "{models: model.gltf}, {models: can.ply, units: mm}")
    folder = RunFolder(str(tmp_path / "run"))
    plan = make_plan(path, Overrides())
    resume.claim(folder, plan)
    write_capture(folder.dump.root, plan.capture())
    resume.claim(folder, plan)

    put(tmp_path / changed, (tmp_path / changed).read_bytes() + b"\0\0\0\0")
    with pytest.raises(InputError, match="the files have changed"):
        resume.claim(folder, plan)


def begun_by_another_reader(tmp_path, monkeypatch, read_box):
    """A run of a box far from its origin, which an earlier release read as `read_box`. Also today's plan."""
    put(tmp_path / "box.ply", ply(BOX + 500))
    half_turn = "{axis: [0, 0, 1], order: 2, offset: [500, 500, 500]}"
    path = recipe(tmp_path, f"{{models: box.ply, units: mm, symmetries: [{half_turn}]}}")
    put(path, path.read_text() + "\nrecentre: far\ndistractors: []")
    folder = RunFolder(str(tmp_path / "run"))
    with monkeypatch.context() as patch:
        patch.setattr("groundtrace.io.mesh.ply.read_ply", lambda *_: read_box)
        capture, meshes = SceneBuilder(make_plan(path, Overrides())).capture()
    for model in capture.models:
        write_model(folder.dump.root, model, meshes[model.file])
    capture.generator = {"groundtrace": "0.1.0"}
    write_capture(folder.dump.root, capture)
    return folder, make_plan(path, Overrides())


def test_a_run_keeps_the_origin_that_an_earlier_reader_gave_its_model(tmp_path, monkeypatch):
    folder, plan = begun_by_another_reader(tmp_path, monkeypatch, Mesh(BOX + 500.01, np.array(BOX_TRIANGLES)))
    assert resume.claim(folder, plan).models[0].shift_m == (-0.50001,) * 3


def test_a_run_is_not_continued_if_an_earlier_reader_lost_part_of_its_model(tmp_path, monkeypatch):
    folder, plan = begun_by_another_reader(
        tmp_path, monkeypatch, Mesh(BOX + 500, np.array(BOX_TRIANGLES[:8]))
    )
    with pytest.raises(InputError, match=r"read another surface from box\.ply"):
        resume.claim(folder, plan)


@pytest.mark.blender
def test_every_command_works_in_a_folder_whose_name_is_not_utf_8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    put(folder / "models" / os.fsdecode(b"pi\xe8ce.obj"), obj())
    tiny = ["--scenes", 1, "--frames", 1, "--resolution", "64x48", "--samples", 1]
    (model,) = json.loads(run("models", folder / "models", "--json").out)["models"]
    assert Path(model["file"]).is_file()
    recipe_file = put(folder / os.fsdecode(b"sc\xe8ne.yaml"), "extends: tabletop\n")
    models = ["--models", folder / "models", "--units", "mm"]
    run("generate", recipe_file, *models, "--out", folder / "run", *tiny)
    assert load(folder / "run/dump/capture.json")["classes"][0]["name"] == "pi\ufffdce"

    dataset = shutil.copytree(folder / "run/bop", tmp_path / os.fsdecode(b"donn\xe9es"))
    split = (dataset / "train_pbr").rename(dataset / os.fsdecode(b"entra\xeenement"))
    (split / "000000/scene_gt_coco.json").unlink()
    run("annotate", dataset, "--in-place")
    assert load(split / "000000/scene_gt_coco.json")["info"]["description"] == "donn\ufffdes"
    run("export", split, "--format", "coco", "--out", folder / "from_bop")
    run("undo", dataset)
    run("annotate", dataset, "--in-place")
    run("annotate", dataset, "--out", folder / "copy")
    run("compare", dataset, folder / "copy")
    run("report", dataset, "--out", folder / "report.html")
    for name in ("coco", "yolo", "bop"):
        run("export", folder / "run", "--format", name, "--val", 0, "--out", folder / name)
        run("trace", folder / name, "--image", "0/0" if name == "bop" else "plugin_000000", "--index", 0)
    next(dataset.glob("*/*/mask/*")).unlink()
    assert error_codes(dataset)
    run("repair", dataset, "--in-place")
    assert not error_codes(dataset)
