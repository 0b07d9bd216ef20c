"""A key that is added to the recipe's schema strands no run. A copy of the package really gains keys."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from groundtrace.datasets.dump.records import self_hash
from groundtrace.synth.recipe.configuration import decoded
from groundtrace.synth.recipe.plan import Overrides, make_plan
from support.commands import GROUNDTRACE, error_codes, refused
from support.paths import CHECKOUT, DATA
from support.raycast import load

RECIPE = DATA / "version_1/recipe.yaml"
HASHES = """
import json, sys
from groundtrace.synth.recipe.plan import Overrides, make_plan
print(json.dumps([make_plan(name, Overrides()).capture().config_sha256 for name in sys.argv[1:]]))
"""


@pytest.fixture(scope="module")
def later_release(tmp_path_factory):
    """The environment of a groundtrace in which every section of a recipe has the new key `novelty`."""
    root = tmp_path_factory.mktemp("later_release")
    for name in ("addon", "assets", "bproc_scripts"):
        shutil.copytree(CHECKOUT / name, root / name)
    schema = root / "addon/groundtrace/synth/recipe/schema.py"
    text, sections = re.subn(
        r"(?m)^class \w+\(Section.*\n", r"\g<0>    novelty: str | list[int] = 'plain'\n", schema.read_text()
    )
    assert sections >= 19
    schema.write_text(text)
    return os.environ | {"PYTHONPATH": str(root / "addon")}


@pytest.mark.blender
def test_a_released_run_is_extended_after_keys_were_added(stored, later_release):
    folder = stored / "half_run"
    before = load(folder / "dump/capture.json")["config_sha256"]
    command = [*GROUNDTRACE, "generate", RECIPE, "--scenes", "3", "--out", folder]
    subprocess.run(command, env=later_release, check=True)
    assert load(folder / "dump/frames/plugin_000005/frame.json")["config_sha256"] == before
    assert load(folder / "dump/capture.json")["config_sha256"] == before
    assert not error_codes(folder)


def test_a_new_key_changes_the_hash_only_when_it_is_set(tmp_path, later_release):
    nut = {"models": str(CHECKOUT / "assets/models/nut.ply"), "units": "mm", "count": 9}

    def recipe(folder, changes):
        path = tmp_path / str(folder) / "r.yaml"
        path.parent.mkdir()
        path.write_text(
            yaml.safe_dump({"extends": "tabletop", "classes": [nut], "distractors": []} | changes)
        )
        return path

    def settings(value):
        new = {"novelty": value}
        return [new, {"camera": new}, {"render": new}, {"classes": [nut | new]},
                {"classes": [nut | {"material": new}]}]  # fmt: skip

    unset = [{}, *settings("plain")]
    one_file = [{"novelty": str(tmp_path / machine / "hook.py")} for machine in ("here", "there")]
    recipes = [recipe(*pair) for pair in enumerate([*unset, *settings([1]), *one_file])]
    printed = subprocess.check_output([GROUNDTRACE[0], "-c", HASHES, *recipes], env=later_release)
    hashes = json.loads(printed)

    today = make_plan(recipes[0], Overrides()).capture().config_sha256
    assert hashes[: len(unset)] == [today] * len(unset)
    assert len({today, *hashes[len(unset) : -1]}) == 1 + len(settings([1])) + 1
    assert hashes[-1] == hashes[-2]


def test_a_stored_configuration_that_lacks_a_key_is_read_with_its_default(stored):
    whole = load(stored / "half_run/dump/capture.json")
    older = json.loads(json.dumps(whole))
    del older["render"]["bounces"], older["camera"]["skew"], older["camera"]["zones"][0]["weight"]
    del older["spawn"]["groups"][0]["zone"]["max_overlap"]
    assert decoded(older) == decoded(whole)
    del older["render"]["samples"]  # the run has another number than the default
    assert decoded(older) != decoded(whole)


def test_a_configuration_that_does_not_match_its_stored_hash_is_not_continued(stored):
    path = stored / "half_run/dump/capture.json"
    capture = load(path) | {"config_sha256": "0" * 64}
    path.write_text(json.dumps(capture | {"sha256": self_hash(capture)}))
    assert "capture.json: it has changed" in refused("generate", RECIPE, "--out", stored / "half_run")
