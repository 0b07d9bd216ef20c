"""The tasks that regenerate or repair a BOP dataset's annotations, and undo."""

from collections import Counter
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.messages import count, flag
from ....datasets.bop.layout import find_dataset
from ....datasets.reader import open_all_splits
from ....formats.driver import export_dataset
from ....formats.options import ExportOptions
from ....jobs.progress import Progress
from ....tools import edit_dataset
from ....tools.annotate import annotate
from ....tools.options import AnnotateOptions, EditOptions, RepairOptions
from ....tools.repair import run as repairing
from ...messages import repair_steps
from ..messages import CHANGES, dropped, in_panel_terms, note_lines
from ..tasks import Outcome, options_from_properties, unused_folder
from .check_tasks import finding_rows, row


def regenerate(dataset: str, output: str, in_place: bool, progress: Progress, **properties: Any) -> Outcome:
    dump = open_all_splits(dataset, lenient=True).dump
    if dump and in_place:
        raise InputError(
            dataset,
            "a run's labels are derived from its dump, into a new folder",
            "Write to a copy, or choose the run's bop folder to change that in place",
        )
    if dump:
        out = output or str(unused_folder(dump.root.with_name("bop_regenerated")))
        options = options_from_properties(ExportOptions, properties)
        made = export_dataset(dataset, "bop", out, options=options, progress=progress)
        notes = ["Derived from the run's dump", *made.notes]
        return _labelling_outcome(made, made.removed, notes, out)
    options = options_from_properties(AnnotateOptions, properties)
    if refused := _only_test_splits(dataset, options, "regenerate_annotations", "Regenerate", {}):
        return refused
    result = annotate(
        dataset,
        _destination(dataset, output, in_place, "regenerated"),
        in_place=in_place,
        options=options,
        progress=progress,
    )
    return _labelling_outcome(result, result.dropped, result.notes, "" if in_place else str(result.dataset))


def _only_test_splits(
    dataset: str, options: EditOptions, operator: str, verb: str, kept: dict[str, Any]
) -> Outcome | None:
    """The refusal of a job that would have nothing to change, with the way on, which passes `kept` along."""
    found = find_dataset(Path(dataset))
    if edit_dataset.editable_streams(found, options.selection, options.include_test)[0]:
        return None
    details = [
        "Test splits are left alone, as scores on a changed one cannot be compared with published scores.",
        in_panel_terms("To change it anyway, use " + flag("include-test") + "."),
    ]
    offer = {
        "text": f"{verb} the Test Split",
        "operator": operator,
        "properties": kept | {"include_test": True},
    }
    return Outcome("There is only a test split here.", details, "failed", offer=offer)


def _labelling_outcome(result: Any, reasons: Counter[str], notes: list[str], output: str) -> Outcome:
    renderer = [f"Renderer: {result.renderer}"] if result.renderer else []
    return Outcome(
        f"Labelled {count(result.instances, 'pose')} in {count(result.images, 'image')}.",
        [dropped(reasons), *renderer, *note_lines(notes)],
        "done" if result.images else "problems",
        output=output,
    )


def repair(
    dataset: str, output: str, in_place: bool, dry_run: bool, progress: Progress, **properties: Any
) -> Outcome:
    options = options_from_properties(RepairOptions, properties)
    kept = {"convention": properties["convention"]}
    if refused := _only_test_splits(dataset, options, "repair", "Repair", kept):
        return refused
    if dry_run:
        plan = repairing.repair(dataset, dry_run=True, options=options, progress=progress)
        return _repair_plan(plan, properties | {"dataset": dataset})
    out = _destination(dataset, output, in_place, "repaired")
    result = repairing.repair(dataset, out, in_place=in_place, options=options, progress=progress)
    return Outcome(
        f"Repaired {count(len(result.repaired), 'image')}.",
        [dropped(result.dropped), *note_lines(result.notes)],
        output=str(out or ""),
        findings=_repair_rows(result, "repaired"),
    )


def _repair_plan(plan: repairing.RepairResult, properties: dict[str, Any]) -> Outcome:
    notes = note_lines(plan.notes)
    if not plan.repaired:
        return Outcome("No image needs repair.", notes, findings=[])
    # The plan's own settings go with the button, so that what is done is what was shown.
    offer = {
        "text": "Carry Out This Plan",
        "operator": "repair",
        "properties": properties | {"dry_run": False},
    }
    if plan.dropped:
        notes.insert(0, f"It would drop {count(plan.dropped.total(), 'pose')}.")
    return Outcome(
        f"Would repair {count(len(plan.repaired), 'image')}. Nothing has changed yet.",
        ["The list has each image's steps.", *notes],
        findings=_repair_rows(plan, "to repair"),
        offer=offer,
    )


def _repair_rows(result: repairing.RepairResult, name: str) -> list[dict[str, Any]]:
    return finding_rows(
        row(name, "info", f"{image.cause}: {repair_steps(image)}", image.scene, image.image)
        | {"dataset": str(result.dataset), "scene": image.scene}
        for image in result.repaired
    )


def undo(dataset: str, progress: Progress) -> Outcome:
    undone = edit_dataset.undo(dataset)
    scenes = f" in {count(len(undone.changes), 'scene')}" if len(undone.changes) > 1 else ""
    return Outcome(f"Undid {CHANGES.get(undone.command, undone.command)}{scenes}.")


def _destination(dataset: str, output: str, in_place: bool, suffix: str) -> Path | None:
    if in_place and output:
        raise InputError(
            dataset, "it is not clear where the result should go", "Give output or in_place, not both"
        )
    if in_place or output:
        return Path(output) if output else None
    root = find_dataset(Path(dataset)).root
    return unused_folder(root.with_name(f"{root.name}_{suffix}"))
