import blenderproc as bproc

# Renders a recipe into a dump and a BOP dataset. It takes the arguments of `groundtrace generate`:
#
#     blenderproc run bproc_scripts/generate.py [RECIPE] [--out RUN] [--models DIR] ...
#
# Name a Blender with --custom-blender-path. BlenderProc takes --blender for a place to download one to.

import importlib
import sys
from pathlib import Path

above = Path(__file__).resolve().parents
if (above[1] / "addon" / "groundtrace").is_dir():  # in a checkout
    sys.path.insert(0, str(above[1] / "addon"))
else:  # in an installed package, whose neighbours must not hide Blender's own packages
    sys.path.append(str(above[3]))

# BlenderProc's own Blender has every dependency but these, and installs them as it does its own.
# A later plyfile would bring numpy 2 along. The runtime on the bpy wheel has no pip to install with.
REQUIREMENTS = {name: name.lower() for name in ("embreex", "filelock", "msgspec", "OpenEXR")}
REQUIREMENTS["plyfile"] = "plyfile==1.1.3"
if not (Path(sys.executable).parents[3] / "groundtrace-runtime.json").exists():
    for package, requirement in REQUIREMENTS.items():
        try:
            importlib.import_module(package)
        except ImportError:
            # BlenderProc lists a package as installed even after pip has failed.
            bproc.SetupUtility.installed_packages.pop(package.lower(), None)
            bproc.SetupUtility.setup_pip([requirement])
            sys.path_importer_cache.clear()

if sys.argv[1:2] == ["--serve"]:  # started by `groundtrace generate`, which sends requests
    from groundtrace.synth.runs.inside_blender import serve

    serve()
else:
    from groundtrace.cli import main

    sys.exit(main(["generate", *sys.argv[1:]], inside_blender=True))
