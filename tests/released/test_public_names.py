"""A program that follows the manual of 0.1.0 still finds every name, argument, flag, key and status."""

import ast
import json
import subprocess
import sys

import pytest

import groundtrace
from groundtrace.tools.findings import KINDS
from support.commands import run
from support.paths import CHECKOUT, DATA

RELEASED = json.loads((DATA / "version_2/documented.json").read_text())
WRITERS = {
    "write_bop": (
        "output_dir, target_objects=None, depths=None, colors=None, color_file_format='PNG', dataset='',"
        " append_to_existing_output=True, depth_scale=1.0, jpg_quality=95, save_world2cam=True,"
        " ignore_dist_thres=100.0, m2mm=None, annotation_unit='mm', frames_per_chunk=1000,"
        " calc_mask_info_coco=True, delta=0.015, num_worker=None",
        {"profile", "drop"},
    ),
    "write_dump": ("output_dir, target_objects=None, colors=None", {"seed"}),
}
# A run that names no recipe takes the default of its day, and an existing run keeps its own.
FREE_DEFAULTS = {("generate", "recipe")}


def described(*words):
    command = [sys.executable, CHECKOUT / "tests/released/public_names.py", *words]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(printed[printed.index("{") :])


@pytest.fixture(scope="module")
def offered():
    return described()


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_public_name_keeps_its_arguments_and_its_result(offered, name):
    was, now = RELEASED["python"][name], offered["python"][name]
    assert set(was.get("result", ())) <= set(now.get("result", ()))
    if "parameters" not in was:  # a class that programs are handed, and never call
        return
    defaults = {parameter: default for parameter, _, default in now["parameters"]}
    for parameter, _, default in was["parameters"]:
        assert defaults[parameter] == default or (name, parameter) in FREE_DEFAULTS

    def positional(function):
        return [parameter for parameter, kind, _ in function["parameters"] if kind != "KEYWORD_ONLY"]

    assert positional(now)[: len(positional(was))] == positional(was)
    required = {parameter for parameter, default in defaults.items() if default == "(required)"}
    assert required <= {parameter for parameter, _, _ in was["parameters"]}


@pytest.mark.parametrize("name", WRITERS)
def test_a_writer_for_blenderproc_keeps_its_arguments(name):
    """Read from the source, as BlenderProc cannot be imported outside `blenderproc run`."""
    (source,) = (path for path in CHECKOUT.glob("addon/**/*.py") if f"\ndef {name}(" in path.read_text())
    (function,) = (node for node in ast.parse(source.read_text()).body if getattr(node, "name", "") == name)
    positional, by_keyword = WRITERS[name]
    assert by_keyword <= {argument.arg for argument in function.args.kwonlyargs}
    for argument in function.args.args:
        argument.annotation = None
    assert ast.unparse(function.args).startswith(f"{positional}, *")


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags_and_their_choices(offered, command):
    for flag, choices in RELEASED["commands"][command].items():
        assert set(choices) <= set(offered["commands"][command][flag])


def test_every_recipe_key_stays(offered):
    assert not set(RELEASED["recipe_keys"]) - set(offered["recipe_keys"])


@pytest.mark.blender
def test_operators_keep_their_properties_and_their_choices():
    operators = described("operators")
    for operator, properties in RELEASED["operators"].items():
        for name, type_and_choices in properties.items():
            assert set(type_and_choices) <= set(operators[operator][name]), operator


def test_finding_codes_keep_their_severity():
    assert {code: KINDS[code].severity for code in RELEASED["finding_codes"]} == RELEASED["finding_codes"]


def test_json_output_keeps_its_keys_and_commands_their_exit_status(stored):
    damaged = DATA / "version_1/original"
    checked = json.loads(run("check", damaged, "--json", status=1).out)
    assert {"findings", "images"} <= checked.keys()
    assert {"code", "severity", "path", "image", "index", "message"} <= checked["findings"][0].keys()

    compared = json.loads(run("compare", damaged, stored / "bop_source", "--json", status=1).out)
    assert {"aspects", "largest", "masks", "unexplained", "notes"} <= compared.keys()
    assert {"poses", "intrinsics", "images", "depth", "masks", "gt_info", "coco"} <= compared[
        "aspects"
    ].keys()
    assert {"compared", "expected", "unexplained"} <= compared["aspects"]["poses"].keys()
    assert {"K_px", "translation_mm", "rotation_deg", "depth_mm"} <= compared["largest"].keys()
    assert {"mean_iou", "lowest_iou", "shift_px", "profiles"} <= compared["masks"].keys()
    assert {"aspect", "scene", "image", "index_a", "index_b", "message"} <= compared["unexplained"][0].keys()

    traced = json.loads(run("trace", stored / "exports/dump-coco", "--image", 0, "--index", 0, "--json").out)
    assert set(RELEASED["python"]["trace"]["result"]) <= traced.keys()

    run("check", stored / "bop_source", status=0)
    run("check", stored / "nothing", status=2)
    with pytest.raises(SystemExit, match="2"):
        run("check", damaged, "--no-such-flag")


def test_the_python_calls_work_as_the_manual_shows_them(stored_v2):
    gt = groundtrace
    dump, bop = stored_v2 / "half_run/dump", stored_v2 / "half_run/bop"
    first_scene = gt.Selection(scenes=[0])
    dataset = gt.open_dataset(dump, selection=first_scene)
    options = gt.ExportOptions(val=0, selection=first_scene)
    results = {
        "Dataset": dataset,
        "Image": dataset[0],
        "Instance": dataset[0].instances[0],
        "export_dataset": gt.export_dataset(dump, "coco", stored_v2 / "new", options=options),
        "trace": gt.trace(stored_v2 / "new", 0, 0),
        "check": gt.check(bop, options=gt.CheckOptions(deep=True)),
        "report": gt.report(bop, stored_v2 / "report.html"),
        "annotate": gt.annotate(bop, stored_v2 / "annotated", options=gt.AnnotateOptions(margin_px=3)),
        "compare": gt.compare(bop, stored_v2 / "annotated"),
        "repair": gt.repair(DATA / "version_1/original", stored_v2 / "repaired", options=gt.RepairOptions()),
        "undo": gt.undo(stored_v2 / "saved_poses"),
        "survey_models": gt.survey_models(
            bop / "models/obj_000003.ply", options=gt.ModelsOptions(units="mm")
        ),
    }
    for name, result in results.items():
        for member in RELEASED["python"][name]["result"]:
            getattr(result, member)
    assert results["export_dataset"].images == results["annotate"].images == results["check"].images == 4
    assert results["trace"].frame == "plugin_000000"
    assert results["check"].ok
    assert results["repair"].repaired
    assert not results["compare"].unexplained
    gt.assert_aligned(stored_v2 / "repaired")
