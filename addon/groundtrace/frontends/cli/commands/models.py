import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec
import numpy as np

from ....core.messages import flag
from ....tools.prepare_models import ModelFacts, ModelsOptions, survey_models
from ..arguments import add_options, add_workers, options_from
from ..output import print_fields, print_notes, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a mesh or STEP file, a folder of them, or a BOP dataset")
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")
    add_options(parser, ModelsOptions)
    add_workers(parser)


def run(arguments: Namespace) -> int:
    options = options_from(arguments, ModelsOptions)
    with progress_bar() as progress:
        survey = survey_models(arguments.path, options=options, workers=arguments.workers, progress=progress)
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(survey, enc_hook=str)))  # msgspec refuses a Latin-1 path
        return 0
    for model in survey.models:
        _print_model(model)
    notes = list(survey.notes)
    if any(model.units is None for model in survey.models):
        notes.append("some files have no unit of their own; name it with " + flag("units"))
    if any(model.far_origin for model in survey.models) and not options.out:
        notes.append("a far origin breaks BOP's metrics; " + flag("out") + " writes centred models")
    print_notes(notes)
    if options.out:
        print(f"Wrote {len(survey.models)} models and models_info.json to {options.out}.")
    return 0


def _print_model(model: ModelFacts) -> None:
    unit = model.units or "units"
    size = " x ".join(f"{length:.4g}" for length in model.size)
    origin = f"{np.linalg.norm(model.centre):.4g} {unit} from the centre"
    print(f"{model.name} ({model.file})")
    print_fields(
        size=f"{size} {unit}, diameter {model.diameter:.4g}",
        surface=f"{model.triangles:,} triangles, {'watertight' if model.watertight else 'not watertight'}",
        origin=f"far: {origin}" if model.far_origin else origin,
        symmetries=_symmetries(model),
        declared=_declared(model),
        false="; ".join(model.false_symmetries),
    )
    print()


def _symmetries(model: ModelFacts) -> str:
    parts = []
    for symmetry in model.symmetries_continuous:
        axis = ", ".join(f"{round(value, 3) + 0:g}" for value in symmetry["axis"])
        parts.append(f"continuous about ({axis})")
    if model.symmetries_discrete:
        parts.append(f"{len(model.symmetries_discrete)} discrete")
    return ", ".join(parts) or "none"


def _declared(model: ModelFacts) -> str:
    declared = model.declared_symmetries
    if not declared:
        return ""
    holding = sum(symmetry.holds for symmetry in declared)
    worst = max(symmetry.deviation for symmetry in declared)
    return f"{holding} of {len(declared)} within the tolerance; the worst is {worst:.1%} of the diameter off"
