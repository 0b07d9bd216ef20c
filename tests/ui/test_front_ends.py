"""The command and the panel follow the declarations, and word the same message each in its own way."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

import pytest

from groundtrace.core.messages import command, flag, flags, phrase_from_json
from groundtrace.core.options import option
from groundtrace.formats import registry
from groundtrace.formats.coco import CocoFormat
from groundtrace.frontends.blender.messages import in_panel_terms
from groundtrace.frontends.blender.tasks import options_from_properties
from groundtrace.frontends.cli import main
from groundtrace.tools.findings import KINDS
from groundtrace.tools.options import AnnotateOptions
from support.commands import refused, run
from support.paths import DATA


@pytest.mark.parametrize(
    ("text", "in_the_panel"),
    [
        ("Run " + command("annotate"), "Run Regenerate Annotations"),
        (command("repair", drop="invisible"), "Repair with Drop set to Invisible"),
        (flags(model_unit="m", pose_unit="mm"), "Model Unit set to m and Pose Unit set to mm"),
        ("/data/--models has no " + flag("include-test"), "/data/--models has no Include Test Splits"),
        ("With " + flag("force"), "With --force (in a terminal)"),
    ],
)
def test_the_panel_names_its_own_buttons_and_fields(text, in_the_panel):
    assert in_panel_terms(text) == in_the_panel


def test_no_findings_remedy_hides_a_flag_or_a_command_from_the_panel():
    for kind in KINDS.values():
        worded = in_panel_terms(kind.remedy)
        assert "(in a terminal)" in worded or not ("--" in worded or "`groundtrace" in worded)


def test_properties_become_options():
    properties = {"scenes": " 3, 12", "margin": 0, "delta_mm": 0.10000000149, "model_unit": "auto"}
    options = options_from_properties(AnnotateOptions, properties)
    assert options.selection.scenes == ("3", "12")
    assert (options.margin_px, options.delta_mm, options.model_unit) == (0, 0.1, None)


def test_a_value_past_its_limit_is_refused_under_its_flag(tmp_path):
    said = refused("annotate", DATA / "closeup", "--out", tmp_path / "out", "--margin", -1)
    assert said.startswith("error: --margin: it is -1")


def test_an_added_formats_options_become_flags_of_that_format_alone(monkeypatch, tmp_path, capsys):
    seen = []

    class Ruled(CocoFormat):
        @dataclass(frozen=True, kw_only=True)
        class Options(CocoFormat.Options):
            ruling: Literal["plain", "lined"] = option("plain", "covers 100% of the page")

        def finish(self, export):
            seen.append(self.options.ruling)

    monkeypatch.setattr(registry, "Ruled", Ruled, raising=False)
    monkeypatch.setitem(registry._BUILT_IN, "ruled", "registry:Ruled")
    arguments = ["export", DATA / "dump_v1", "--ruling", "lined", "--out", tmp_path / "out", "--format"]
    assert "coco has no such option" in refused(*arguments, "coco")
    run(*arguments, "ruled")
    assert seen == ["lined"]
    with pytest.raises(SystemExit):
        main(["export", "--help"])
    listed = " ".join(capsys.readouterr().out.split())
    assert "100% of the page (default: plain)" in listed.partition("options of ruled:")[2]
    order = ["--out DIR a new", "common options", "--val", "options of bop-challenge:", "--channels"]
    places = [listed.index(words) for words in order]
    assert places == sorted(places)


def test_a_listening_front_end_gets_errors_as_data(monkeypatch, tmp_path):
    monkeypatch.setenv("GROUNDTRACE_EVENTS", str(tmp_path / "events"))
    (tmp_path / "events").touch()
    refused("annotate", DATA / "closeup", "--out", tmp_path)
    *_, last = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert in_panel_terms(phrase_from_json(last["error"])).endswith("with Output.")


def test_the_list_of_commands_imports_none_of_them():
    said = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "groundtrace", "--help"], capture_output=True, text=True
    )
    assert "annotate" in said.stdout
    assert "numpy" not in said.stderr
