"""The recipes, demo models, HDRIs and script that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds them under bundled/, in the layout that they have in the checkout.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent

RECIPES = _ROOT / "assets" / "recipes"
HDRIS = _ROOT / "assets" / "hdris"
GENERATE_SCRIPT = _ROOT / "bproc_scripts" / "generate.py"
DECODE_SCRIPT = _PACKAGE / "synth" / "blender" / "convert_model_script.py"
