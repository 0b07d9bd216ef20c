"""What comes before a long run: `init`, `preview`, the examples in `--help`, hooks, and zones in turn."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import groundtrace
from groundtrace.bundled_files import RECIPES
from groundtrace.frontends.cli import COMMANDS, build_parser
from groundtrace.frontends.cli.examples import EXAMPLES
from groundtrace.synth.recipe.loader import built_in_names
from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.commands import error_codes, refused, run
from support.raycast import load

MODELS = RECIPES.parent / "models"
DOCS = Path(__file__).parents[2] / "docs"
RECIPE = f"""
scenes: 2
frames: 3
classes: [{{name: mug, models: {MODELS / "mug.ply"}, units: mm, count: 2, material: {{colors: random}}}}]
spawn_zones: [{{name: middle, size: [0.3, 0.3, 0.2], placement: seat}}]
environment:
  redraw: view
  props:
    - {{name: floor, shape: plane, size: [3, 3, 0]}}
    - {{name: cellar, shape: plane, size: [1, 1, 0], center: [0, 0, -1]}}
  clutter: [{{zone: middle, kinds: [carton], count: 2, size_m: 0.05}}]
camera:
  resolution: [80, 60]
  fov_deg: 60
  zone_order: in_turn
  zones:
    - {{name: left, distance_m: 0.7, elevation_deg: 50, azimuth_deg: 0}}
    - {{name: right, distance_m: 0.7, elevation_deg: 50, azimuth_deg: 180}}
render: {{samples: 1, denoise: false}}
"""
REMOVAL = """
    meshes = bproc.object.get_all_mesh_objects()
    bproc.object.delete_multiple(bproc.filter.by_attr(meshes, "name", "carton.*|cellar", regex=True))
"""


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_examples_that_the_command_accepts(command, capsys):
    with pytest.raises(SystemExit):
        build_parser([command]).parse_args([*command.split(), "--help"])
    shown = re.findall(r"^  groundtrace (.+)$", capsys.readouterr().out, re.MULTILINE)
    assert shown == list(EXAMPLES[command]) and shown
    for words in map(shlex.split, shown):
        assert build_parser(words).parse_args(words).run


@pytest.mark.parametrize("built_in", built_in_names())
def test_init_writes_the_recipe_that_generate_would_use(built_in, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my: #cäd").mkdir()
    for name in ("mug.ply", "bracket.ply"):
        shutil.copyfile(MODELS / name, Path("my: #cäd", name))
    unit = "cm" if built_in in ("yard", "clip") else "mm"
    run("init", built_in, "--models", "my: #cäd", "--units", unit, "--out", f"recipes/{built_in}.yaml")
    text = Path(f"recipes/{built_in}.yaml").read_text(encoding="utf-8")
    assert '"../my: #cäd"' in text and "'bracket'" in text and "symmetries: {}" not in text
    written = make_plan(f"recipes/{built_in}.yaml", Overrides()).capture().config
    expected = make_plan(built_in, Overrides(models="my: #cäd", units=unit)).capture().config
    for config in (written, expected):  # the written lengths are already fitted to the models
        config["environment"].get("other_keys", {}).pop("fit_m", None)
    assert written == expected


def test_init_needs_no_models_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("init")
    assert make_plan("recipe.yaml", Overrides()).classes == make_plan("general", Overrides()).classes
    assert "not overwritten" in refused("init")
    assert "Choose from" in refused("init", "recipe.yaml", "--out", "other.yaml")


@pytest.fixture(scope="module")
def hooked(tmp_path_factory):
    """A run with the manual's own hook, which also removes scenery, copies an instance and counts objects."""
    folder = tmp_path_factory.mktemp("hooked")
    example = re.search(r"```python\n(.*?)```", (DOCS / "hooks.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    tally = f"open({str(folder / 'tally')!r}, 'a').write(f'{{len(scene.blender.objects)}} ')"
    example = example.replace("[*rng.uniform(0, 1, 3), 1]", "[0, 1, 0, 1]")
    example = example.replace("def on_view", REMOVAL + "def on_view")
    example += f"    scene.instances[0].duplicate().set_location([0, 0.25, 0.1])\n    {tally}\n"
    (folder / "hook.py").write_text(example, encoding="utf-8-sig", newline="\r\n")
    (folder / "recipe.yaml").write_text(RECIPE)
    run("generate", folder / "recipe.yaml", "--hook", folder / "hook.py", "--out", folder / "run")
    return folder


@pytest.mark.blender
@pytest.mark.blenderproc
def test_a_hook_changes_the_pictures_and_leaves_the_labels_right(hooked):
    for image in groundtrace.open_dataset(hooked / "run"):
        mugs = np.any([np.asarray(instance.mask_visib) for instance in image.instances], axis=0)
        red, green, _ = image.rgb[mugs].mean(axis=0)
        assert green > red + 40
    assert not error_codes(hooked / "run", "--deep")
    counts = (hooked / "tally").read_text().split()
    assert len(counts) >= 6 and len(set(counts)) == 1  # nothing that it added has piled up


@pytest.mark.blender
@pytest.mark.blenderproc
def test_a_hook_is_part_of_its_run_and_draws_the_same_when_that_is_continued(hooked, tmp_path):
    copy = shutil.copytree(hooked / "run", tmp_path / "run")
    command = ["generate", hooked / "recipe.yaml", "--out", copy]
    (tmp_path / "hook.py").write_bytes((hooked / "hook.py").read_bytes() + b"# edited\n")
    assert "hook_sha256" in refused(*command, "--hook", tmp_path / "hook.py")
    assert "hook_sha256" in refused(*command)
    last = max(copy.glob("dump/frames/*"))
    before = np.array(Image.open(last / "rgb.png"))
    shutil.rmtree(last)
    run(*command, "--hook", hooked / "hook.py")
    assert np.array_equal(Image.open(last / "rgb.png"), before)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def on_scene(scene, rng)\n", "line 1"),
        ("def on_scenes(scene, rng): pass", "`on_scenes` would never be called"),
        ("x = 1", "defines no function"),
        (
            "def on_view(scene, rng):\n  scene.instances[0].set_location([0, 0, 1])",
            "differs from the pose and model of `mug",
        ),
        ("def on_scene(scene, rng):\n  scene.props['wall']", "line 2: on_scene raised KeyError: 'wall'"),
        (
            "def on_scene(scene, rng):\n  scene.props['floor'].new_material('felt')",
            "on_scene changed the surface of `floor`, which each view samples again",
        ),
        (
            "import blenderproc as b\ndef on_scene(scene, rng): b.renderer.set_world_background([1, 0, 0])",
            "on_scene changed the world, which each view samples again",
        ),
    ],
)
@pytest.mark.blender
@pytest.mark.blenderproc
def test_a_faulty_hook_is_refused_with_its_cause(source, message, tmp_path):
    (tmp_path / "hook.py").write_text(source)
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    command = ["generate", tmp_path / "recipe.yaml", "--hook", tmp_path / "hook.py"]
    assert message in refused(*command, "--out", tmp_path / "run")


@pytest.mark.blender
@pytest.mark.blenderproc
def test_zones_in_turn_go_on_from_scene_to_scene(hooked, tmp_path):
    frames = sorted((hooked / "run").glob("dump/frames/*/frame.json"))
    assert [load(path)["camera"]["zone"] for path in frames] == ["left", "right"] * 3
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace("name: left,", "name: left, weight: 2,"))
    assert "weight" in refused("generate", tmp_path / "recipe.yaml", "--out", tmp_path / "run")


@pytest.mark.blender
def test_a_preview_is_one_sheet_and_replaces_only_a_preview(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recipe.yaml").write_text(RECIPE.replace("scenes: 2", "scenes: 500"))
    run("preview", "recipe.yaml", "--samples", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["preview.png", "recipe.yaml"]
    assert Image.open("preview.png").size == (3 * 480 + 8, 2 * 360 + 4)
    assert "limit of 48" in refused("preview", "recipe.yaml", "--scenes", 500)  # and not for its --out
    Image.new("RGB", (8, 8)).save("photo.png")
    assert "not overwritten" in refused("preview", "recipe.yaml", "--out", "photo.png")
