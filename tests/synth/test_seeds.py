"""Runs that are given no seed never share their scenes, and each keeps the seed that it drew."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from groundtrace.core.errors import InputError
from groundtrace.datasets.dump.writer import write_capture
from groundtrace.synth.recipe.loader import built_in_names, find_recipe, names_seed
from groundtrace.synth.recipe.plan import Overrides, make_plan
from groundtrace.synth.runs import resume
from groundtrace.synth.runs.render_job import RunFolder
from support.commands import run


@pytest.fixture(autouse=True)
def really_random(random_seed, monkeypatch, tmp_path):
    monkeypatch.setattr(resume, "random_seed", random_seed)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plan():
    return make_plan("bin", Overrides())


def begin(folder, plan):
    """Returns the seed of the run, which now has a dump."""
    run_folder = RunFolder(str(folder))
    plan = resume.claim(run_folder, plan)
    write_capture(run_folder.dump.root, plan.capture())
    return plan.recipe.seed


def test_two_runs_differ_and_each_continues_with_its_own_seed(plan):
    train, test = begin("train", plan), begin("test", plan)
    assert train != test
    assert begin("train", plan) == begin("train", plan.with_seed(train)) == train
    with pytest.raises(InputError, match=f"seed was {train}, now {test}"):
        begin("train", plan.with_seed(test))


def test_shards_that_start_together_share_one_seed(plan):
    with ThreadPoolExecutor(6) as shards:
        plans = list(shards.map(resume.claim, [RunFolder("run")] * 6, [plan] * 6))
    assert len({claimed.recipe.seed for claimed in plans}) == 1


def test_without_a_folder_a_command_finds_its_own_run_again(plan):
    named = resume.default_folder(plan.with_seed(5))
    begin(named, plan.with_seed(5))
    folder = resume.default_folder(plan)
    seed = begin(folder, plan)
    assert folder != named and seed != 5
    assert resume.default_folder(plan) == resume.default_folder(plan.with_seed(seed)) == folder
    assert resume.default_folder(plan.with_seed(0)) != folder


def test_only_a_seed_that_the_user_wrote_counts_as_given(tmp_path):
    run("init", "bin")
    assert not any(names_seed(find_recipe(name)) for name in [*built_in_names(), "recipe.yaml"])
    (tmp_path / "zero.yaml").write_text("extends: bin\nseed: 0")
    (tmp_path / "child.yaml").write_text("extends: zero.yaml")
    assert begin("run", make_plan("child.yaml", Overrides())) == 0
