"""The tasks that only read, and the rows that they put into the panel's list of findings."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ....core.errors import InputError
from ....core.messages import count, mentions_in
from ....datasets.bop.dataset import BopDataset, BopSequence
from ....datasets.dump.dataset import DumpDataset
from ....datasets.reader import open_all_splits
from ....jobs.progress import Progress
from ....tools.check import run as checking
from ....tools.compare import run as comparing
from ....tools.findings import KINDS, Finding
from ....tools.options import CheckOptions
from ...messages import left_unchecked, verdict
from ..messages import choice_label, in_panel_terms, note_lines
from ..tasks import DEFAULT_CHOICE, Outcome, options_from_properties

# Blender goes through a list at every redraw, and a broken dataset can have a million findings.
_ROWS_OF_A_KIND = 200


def row(
    code: str, severity: str, message: str, path: str, image: int | None, index: int | None = None
) -> dict[str, Any]:
    numbers = {"image": -1 if image is None else image, "index": -1 if index is None else index}
    return {"name": code, "severity": severity, "message": message, "path": path, **numbers}


def finding_rows(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    seen = Counter[str]()
    kept = []
    for entry in rows:
        seen[entry["name"]] += 1
        if seen[entry["name"]] <= _ROWS_OF_A_KIND:
            kept.append(entry)
    return kept


def _left_out(total: int, rows: list[dict[str, Any]]) -> list[str]:
    return [f"The list has the first {_ROWS_OF_A_KIND} of each kind."] if total > len(rows) else []


def check(dataset: str, progress: Progress, **properties: Any) -> Outcome:
    options = options_from_properties(CheckOptions, properties)
    result = checking.check(dataset, options=options, progress=progress)
    opened = None
    with suppress(InputError):  # it may be an export, or damaged beyond reading
        opened = open_all_splits(dataset, lenient=True)
    rows = [
        row(code, found.severity, in_panel_terms(found.message), found.path, found.image, found.index)
        | {"remedy": in_panel_terms(KINDS[code].remedy), **_place_of(found, opened)}
        for code, findings in result.by_code().items()
        for found in findings[:_ROWS_OF_A_KIND]
    ]
    details = [*map(in_panel_terms, left_unchecked(result)), *_left_out(len(result.findings), rows)]
    offer = _convention_offer(dataset, result.findings)
    return Outcome(verdict(result), details, "done" if result.ok else "problems", findings=rows, offer=offer)


def _convention_offer(dataset: str, findings: Iterable[Finding]) -> dict[str, Any]:
    """Leads to the plan for the convention that most findings name."""
    mentions = (mention for found in findings for mention in mentions_in(found.message))
    named = Counter(mention.flags["convention"] for mention in mentions if "convention" in mention.flags)
    if not named:
        return {}
    ((convention, _),) = named.most_common(1)
    properties = {"dataset": dataset, "convention": convention, "drop": DEFAULT_CHOICE, "dry_run": True}
    return {"text": f"Repair {choice_label(convention)}...", "operator": "repair", "properties": properties}


def _place_of(finding: Finding, dataset: DumpDataset | BopDataset | None) -> dict[str, Any]:
    """Leads from a finding's file to the image that Inspect should show."""
    place = dataset.locate(finding.path) if dataset is not None else None
    if dataset is None or place is None:
        return {}
    sequence, image_id = place
    root = sequence.stream.root if isinstance(sequence, BopSequence) else dataset.root
    return {"dataset": str(root), "scene": sequence.label} | ({} if image_id is None else {"image": image_id})


def compare(dataset: str, other: str, progress: Progress) -> Outcome:
    result = comparing.compare(dataset, other, progress=progress)
    rows = finding_rows(
        row(found.aspect, "error", found.message, found.scene, found.image, found.index_a)
        | {"dataset": dataset, "scene": found.scene}
        for found in result.unexplained
    )
    expected = sum(result.expected.values(), Counter[str]())
    details = [
        f"Explained by {reason}: {count(number, 'difference')}." for reason, number in expected.most_common()
    ]
    if (iou := result.as_json()["masks"]["mean_iou"]) is not None:
        details.append(f"Visible masks: mean IoU {iou:.4f}.")
    if rows:
        details.append("In the list, A is this dataset and B the other.")
    return Outcome(
        f"{count(len(result.unexplained), 'unexplained difference')}.",
        details + note_lines(result.notes) + _left_out(len(result.unexplained), rows),
        "problems" if rows else "done",
        findings=rows,
    )
