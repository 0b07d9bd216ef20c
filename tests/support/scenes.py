"""Small recipes, and builders of their scenes."""

from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.scene.builder import SceneBuilder

from .paths import MODELS

CAN = f"{{models: '{MODELS / 'can.ply'}', units: mm, count: 4}}"
SHEET = "v 0 0 0\nv 100 0 0\nv 100 70 0\nv 0 70 0\nf 1 2 3\nf 1 3 4\n"
"""An OBJ file without thickness."""


def builder_of(folder, recipe, simulator=None):
    (folder / "recipe.yaml").write_text(recipe)
    return SceneBuilder(make_plan(folder / "recipe.yaml", Overrides(seed=0)), simulator)
