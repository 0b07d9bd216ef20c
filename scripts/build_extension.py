"""Builds and validates the Blender extension's zip, with Blender's own tool from the bpy wheel."""

import argparse
import hashlib
import importlib.util
import json
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGE = CHECKOUT / "addon" / "groundtrace"
MANIFEST = CHECKOUT / "blender_manifest.toml"
PINS = CHECKOUT / "scripts" / "extension-wheels.toml"

# For each of Blender's platforms, the newest systems that a wheel may ask for: those that Blender 4.2 needs.
WHEEL_TAGS = {
    "linux-x64": ("manylinux_2_28_x86_64", "manylinux2014_x86_64"),
    "windows-x64": ("win_amd64",),
    "macos-arm64": ("macosx_11_0_arm64",),
    "macos-x64": ("macosx_11_0_x86_64",),
}


def run(*command: str | Path) -> None:
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}error: the extension was not built.")


def fetch(pins: list[str], python: str, tags: tuple[str, ...]) -> list[Path]:
    """Downloads wheels for one Python and platform, unless an earlier build has."""
    arguments = [f"--python-version={python}", *(f"--platform={tag}" for tag in tags), *pins]
    folder = CHECKOUT / "dist" / "wheels" / hashlib.sha256(repr(arguments).encode()).hexdigest()[:12]
    if not (folder / "complete").exists():
        run("-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder, *arguments)
        (folder / "complete").touch()
    return sorted(folder.glob("*.whl"))


def fetch_wheels(platforms: list[str]) -> list[Path]:
    pinned = tomllib.loads(PINS.read_text(encoding="utf-8"))
    requests = [(pinned["pure"], min(pinned["compiled"]), ("any",))]
    for python, pins in pinned["compiled"].items():
        requests += [(pins, python, WHEEL_TAGS[platform]) for platform in platforms]
    with ThreadPoolExecutor(4) as pool:
        fetched = pool.map(lambda request: fetch(*request), requests)
        return list({wheel.name: wheel for wheels in fetched for wheel in wheels}.values())


def stage(folder: Path, wheels: list[Path]) -> None:
    """Lays out what the zip holds: the package as in its wheel, with the manifest beside `__init__.py`."""
    shutil.copytree(PACKAGE, folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
    included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    copies = {CHECKOUT / source: folder.parent / target for source, target in included.items()}
    copies |= {wheel: folder / "wheels" / wheel.name for wheel in wheels}
    for source, target in (copies | {CHECKOUT / "LICENSE": folder / "LICENSE"}).items():
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
    listed = json.dumps([f"./wheels/{wheel.name}" for wheel in wheels], indent=2)
    # At the top, where the key belongs to no table.
    text = f"wheels = {listed}\n\n{MANIFEST.read_text(encoding='utf-8')}"
    (folder / MANIFEST.name).write_text(text, encoding="utf-8")


def blender_tool() -> Path:
    spec = importlib.util.find_spec("bpy")
    if spec is None or spec.origin is None:
        sys.exit("error: the bpy wheel is not installed. Run `make extension`, which installs it.")
    return next(Path(spec.origin).parent.glob("*/scripts/addons_core/bl_pkg/cli/blender_ext.py"))


def build(out: Path) -> Path:
    manifest = tomllib.loads(MANIFEST.read_text(encoding="utf-8"))
    version = runpy.run_path(str(PACKAGE / "version.py"))["__version__"]
    if manifest["version"] != version:
        sys.exit(f"error: {MANIFEST.name} has version {manifest['version']}, and the package {version}.")
    tool, name = blender_tool(), f"{manifest['id']}-{version}.zip"
    with tempfile.TemporaryDirectory() as scratch:
        folder, built = Path(scratch, PACKAGE.name), Path(scratch, name)
        stage(folder, fetch_wheels(manifest["platforms"]))
        run(tool, "build", "--source-dir", folder, "--output-filepath", built)
        run(tool, "validate", built)  # `build` accepts some of what this refuses
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(built, out / name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=CHECKOUT / "dist", help="the zip's folder (default: dist)"
    )
    print(build(parser.parse_args().out))
