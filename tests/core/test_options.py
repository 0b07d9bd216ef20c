"""Declared options are checked in one place, and a message's mentions reach any front end."""

import json
import pickle
from collections.abc import Collection
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from groundtrace.core.errors import InputError, error_from_json, error_to_json
from groundtrace.core.messages import command, flag, reword
from groundtrace.core.options import Options, build_options, every_option, option


@dataclass(frozen=True)
class Region(Options):
    names: Collection[str | int] = option((), "only these")


@dataclass(frozen=True, kw_only=True)
class Blur(Options):
    radius_px: int = option(3, "how far a pixel spreads", flag="radius", at_least=0)
    strength: float | None = option(None, "how much", at_least=0, at_most=1)
    kernel: Literal["box", "gauss"] = option("box", "the shape")
    size: tuple[int, int] = option((4, 3), "of the result", at_least=1)
    lookup_table: str | PathLike[str] | None = None
    region: Region = field(default_factory=Region)


def test_an_options_kind_choices_and_flag_follow_from_its_field():
    assert [(one.flag, one.kind, one.count, one.choices) for one in every_option(Blur)] == [
        ("radius", int, 1, ()),
        ("strength", float, 1, ()),
        ("kernel", str, 1, ("box", "gauss")),
        ("size", int, 2, ()),
        ("lookup-table", Path, 1, ()),
        ("names", str, None, ()),
    ]
    built = build_options(Blur, {"names": ["a"], "radius_px": np.int64(7), "unrelated": 1})
    assert built == Blur(radius_px=7, region=Region(["a"]))


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("radius_px", -1, "a whole number of at least 0"),
        ("radius_px", 1.5, "a whole number"),
        ("radius_px", None, "a whole number"),
        ("strength", float("nan"), "from 0 to 1"),
        ("strength", 2, "from 0 to 1"),
        ("kernel", "disc", "box, gauss"),
        ("size", (4, 0), "at least 1"),
    ],
)
def test_a_value_outside_the_declaration_is_refused_by_name(name, value, remedy):
    with pytest.raises(InputError, match=f"^{name}: .*{remedy}"):
        Blur(**{name: value})


@pytest.mark.parametrize(
    "send",
    [
        lambda error: pickle.loads(pickle.dumps(error)),
        lambda error: error_from_json(json.loads(json.dumps(error_to_json(error)))),
    ],
)
def test_mentions_survive_the_trip_between_processes_and_users_text_is_never_one(send):
    remedy = "Run " + command("repair", drop="outside") + " on a --models folder, or give " + flag("out")
    error = send(InputError(flag("out"), "it exists", remedy))
    assert type(error) is InputError
    assert error.remedy == "Run `groundtrace repair --drop outside` on a --models folder, or give --out"

    def name_of(mention):
        return f"<{mention.command}{mention.flags}>"

    assert reword(error.remedy, name_of) == (
        "Run <repair{'drop': 'outside'}> on a --models folder, or give <{'out': ''}>"
    )
    assert reword(error.where, name_of) == "<{'out': ''}>"
