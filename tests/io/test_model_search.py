"""A folder gives one file for each model, under the name that a person would use."""

import os

import pytest

from groundtrace.core.errors import InputError
from groundtrace.io.mesh.search import find_model_files
from support.model_files import ply, put

# Each file, and the name of the model that it is taken for, or words from the reason why it is skipped.
LAYOUTS = {
    "ycb": {
        "002_can/google_16k/textured.obj": "002_can",
        "002_can/google_16k/nontextured.stl": "the same model as 002_can/google_16k/textured.obj",
        "002_can/google_16k/textured.dae": "the same model as",
        "002_can/google_512k/textured.obj": "the same model as",
        "002_can/clouds/merged_cloud.ply": "point cloud",
        "003_box/poisson/textured.obj": "003_box",
        "003_box/tsdf/textured.obj": "the same model as",
    },
    "ycb-video": {
        "models/011_banana/textured.obj": "011_banana",
        "models/011_banana/textured_simple.obj": "the same model as",
        "models/011_banana/points.xyz": ".xyz files are not read",
    },
    "scanned objects": {
        "Toy_Bus/meshes/model.obj": "Toy_Bus",
        "Shoe/model.obj": "Shoe",
        "Shoe/model_collision_0.obj": "collision shape",
    },
    "shapenet": {
        "02880940/1a2b/models/model_normalized.obj": "1a2b",
        "02880940/3c4d/models/model_normalized.obj": "3c4d",
    },
    "cad": {
        "Valve.STL": "Valve",
        "valve.sldprt": ".sldprt files are not read",
        "cover.dae": "cover",
        "parts.blend": "their source",
        "left/bracket.stl": "left_bracket",
        "right/bracket.stl": "right_bracket",
        "stl/gear.stl": "the same model as obj/gear.obj",
        "obj/gear.obj": "gear",
        "lamp/scene.blend": "lamp",
        os.fsdecode(b"pi\xe8ce.stl"): "pi\ufffdce",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_file_is_taken_under_its_models_name_or_skipped_with_a_reason(tmp_path, layout):
    expected = {tmp_path / name: outcome for name, outcome in LAYOUTS[layout].items()}
    for path in expected:
        put(path, ply(faces=[]) if "cloud" in path.name else b"")
    search = find_model_files(tmp_path)
    assert sorted(file.path for file in (*search.found, *search.skipped)) == sorted(expected)
    assert [model.name for model in search.found] == [expected[model.path] for model in search.found]
    for skipped in search.skipped:
        assert " " in expected[skipped.path] and expected[skipped.path] in skipped.reason


def test_one_models_folder_or_file_has_the_same_name(tmp_path):
    file = put(tmp_path / "Toy_Bus/meshes/model.obj")
    for path in (file, file.parent, file.parent.parent):
        assert [model.name for model in find_model_files(path).found] == ["Toy_Bus"]


def test_runs_litter_and_circular_links_add_no_model(tmp_path):
    for name in ("a.stl", "._a.stl", "__MACOSX/b.stl", ".git/c.stl", "run/.groundtrace/x", "run/bop/d.ply"):
        put(tmp_path / name)
    (tmp_path / "again").symlink_to(tmp_path)
    assert [model.name for model in find_model_files(tmp_path).found] == ["a"]


def test_a_bop_dataset_gives_its_full_resolution_models(tmp_path):
    wanted = put(tmp_path / "models/obj_000001.ply", ply())
    put(tmp_path / "models_eval/obj_000001.ply", ply())
    assert [model.path for model in find_model_files(tmp_path).found] == [wanted]


def test_a_folder_without_a_model_says_what_it_holds_instead(tmp_path):
    put(tmp_path / "housing.sldprt")
    with pytest.raises(InputError, match=r"housing\.sldprt: \.sldprt files are not read"):
        find_model_files(tmp_path)
