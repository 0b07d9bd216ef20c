"""Recipes are read as people write them, and a bad one is refused before Blender starts."""

import pytest
import trimesh

from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.commands import refused
from support.datasets import contents
from support.paths import DATA, MODELS

NUT = MODELS / "nut.ply"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("render: {sample: 3}", "render: unknown key `sample` (did you mean `samples`?)"),
        ("render: {samples: many}", "render.samples: expected a whole number"),
        (
            f"classes: [{{models: {NUT}, units: furlong}}]",
            "classes[0].units: unknown value 'furlong' (choose from",
        ),
        (f"classes: [{{models: {NUT}}}]", "Set classes[0].units"),
        (f"classes: [{{models: {NUT}, units: m}}]", "metres and millimetres"),
        (f"classes: [{{models: {MODELS / 'cone.ply'}, units: mm}}]", "metres and millimetres"),
        (f"classes: [{{models: {NUT}, units: mm, count: [5, 4]}}]", "classes[0]: `count` is [5, 4]"),
        (f"classes: [{{models: {NUT}, units: mm, count: 999999}}]", "classes[0].count"),
        (f"classes: [{{models: {NUT}, units: mm, count: 4, zone: shelf}}]", "classes[0].zone: `shelf`"),
        (
            f"classes: [{{models: {NUT}, units: mm, id: 1, count: 4}},"
            f" {{models: {NUT}, units: mm, id: 1, name: b}}]",
            "both have id 1",
        ),
        ("classes: [{models: absent.ply, units: mm, count: 4}]", "classes[0].models"),
        ("classes: [{models: broken.ply, units: mm, count: 4}]", "broken.ply: the mesh is damaged"),
        ("camera: {distortion: {k1: 0.1}}", "camera.distortion"),
        ("camera: {resolution: [99999, 10]}", "camera.resolution[0]"),
        ("environment: {blend: broken.ply}", "not a Blender file"),
        ("environment: {hdris: .}", "environment.hdris"),
        ("seed: 1\nseed: 2", "line 3, column 1: `seed` appears twice"),
        ("qa:\n\tmin_visible_targets: 1", "line 3"),
        ("version: 2", "Upgrade groundtrace"),
        (
            "a: &a [x, x]\n"
            + "".join(f"{'b' * k}: &{'a' * (k + 1)} [{f'*{chr(97) * k}, ' * 9}]\n" for k in range(1, 10)),
            "without bounds",
        ),
    ],
)
def test_errors_name_the_key_and_nothing_is_written(tmp_path, text, words):
    (tmp_path / "broken.ply").write_bytes(b"ply\nnonsense")
    (tmp_path / "recipe.yaml").write_text(f"extends: tabletop\n{text}\n")
    assert words in refused("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_recipes_read_as_people_save_them(tmp_path, encoding):
    (tmp_path / "Modèles").mkdir()
    trimesh.creation.box((60, 40, 20)).export(tmp_path / "Modèles/Pièce.PLY", "ply")
    text = (
        "extends: Tabletop\nseed: 010\nclasses:\n- {name: 4711, models: 'modèles\\pièce.ply', units: M,"
        " scale: 1e-3, count: 5}\n- {name: no, models: Modèles, units: mm}\n"
    )
    (tmp_path / "r.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    plan = make_plan(tmp_path / "r.yaml", Overrides())
    assert (plan.recipe.seed, plan.classes) == (10, {1: "4711", 2: "no"})
    assert plan.models[0].to_metres == plan.models[1].to_metres == (0.001,) * 3


def test_a_class_with_several_meshes_gets_one_bop_id_for_each(tmp_path):
    text = (
        "extends: tabletop\nclasses:"
        f" [{{name: fastener, id: 4, models: [{NUT}, {MODELS / 'bolt.ply'}], units: mm, count: 3}}]"
    )
    (tmp_path / "r.yaml").write_text(text)
    assert [(m.label_id, m.obj_id) for m in make_plan(tmp_path / "r.yaml", Overrides()).models[:2]] == [
        (4, 4),
        (4, 5),
    ]


def test_a_bop_folder_keeps_its_ids_and_the_resolution_keeps_the_field_of_view():
    plan = make_plan("tabletop", Overrides(models=DATA / "tabletop/models", resolution=(123, 77)))
    assert list(plan.classes) == [1, 2, 5, 6, 9, 12]
    assert plan.camera.fov_deg == pytest.approx(58)


def test_a_folder_with_anything_else_in_it_is_never_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("three years")
    assert "never overwritten" in refused("generate", "--out", tmp_path)
    assert contents(tmp_path) == {"thesis.tex": b"three years"}


def test_a_flag_past_its_limit_is_named_rather_than_the_recipe(tmp_path):
    assert "--frames: expected a whole number <= 100000" in refused(
        "generate", "--frames", 10**8, "--out", tmp_path
    )


def test_null_unsets_what_extends_gave_and_a_blank_value_keeps_it(tmp_path):
    base = make_plan("tabletop", Overrides()).recipe
    assert base.distractors and base.environment.lights and base.scenes != 1
    (tmp_path / "parent.yaml").write_text(
        "extends: tabletop\ndistractors: null\nscenes: ~\nenvironment: {lights: null}\n"
        "camera: {file: null}\nspawn_zones:\n  # - {name: shelf}\n"
    )
    (tmp_path / "child.yaml").write_text("extends: parent.yaml\nname: null\n")
    recipe = make_plan(tmp_path / "child.yaml", Overrides()).recipe
    assert (recipe.name, recipe.distractors, recipe.environment.lights, recipe.scenes) == ("child", [], [], 1)
    assert recipe.environment.props == base.environment.props
    assert (recipe.camera, recipe.spawn_zones) == (base.camera, base.spawn_zones)
