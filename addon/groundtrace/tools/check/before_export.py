"""The check, as a condition for deriving another dataset from a BOP dataset."""

from pathlib import Path

from ...core.errors import InputError
from ...core.messages import command, count, flag
from ..findings import KINDS, CheckResult, Finding

# These leave the labels as right as they were. An export is even the remedy for some.
_HARMLESS = {
    *("missing-depth", "missing-model", "split-leak"),
    *("target-mismatch", "eval-model-mismatch", "modal-mismatch"),
}
_HARMLESS_TO_MASKS = {"wrong-units", "depth-scale"}
_WITHOUT_A_CAUSE = ("count-mismatch", "box-mismatch")  # another finding usually says why


def require_consistent(root: Path, result: CheckResult, *, uses_poses: bool) -> list[str]:
    """Raises InputError if the check found an error that could end up in what is derived.

    Returns a note on each other kind of error.
    """
    errors = [found for found in result.findings if found.severity == "error"]
    if harmful := [found for found in errors if _is_harmful(found, uses_poses)]:
        first = min(harmful, key=lambda found: found.code in _WITHOUT_A_CAUSE)
        cause = f"its labels cannot be trusted ({count(len(harmful), 'error')}), as in {first.place}: "
        raise InputError(root, cause + first.message, _remedy(first))
    first_of_kind = {found.code: found for found in reversed(errors)}
    return [
        f"The source has the error {code}, as in {one.place}: {one.message}"
        for code, one in first_of_kind.items()
    ]


def _is_harmful(found: Finding, uses_poses: bool) -> bool:
    if found.code in _HARMLESS_TO_MASKS:
        return uses_poses
    if found.code == "missing-file" and "gt_info" in found.path:
        return False  # that leaves nothing to disagree with, and the masks stand in for it
    return found.code not in _HARMLESS


def _remedy(found: Finding) -> str:
    if found.code == "wrong-units":  # export has no flags for units, and reads those that annotate logged
        units = flag("model-unit") + " and " + flag("pose-unit")
        return "Convert the files, or run " + command("annotate") + " with " + units
    if found.code == "pose-against-depth":
        return f"{KINDS[found.code].remedy}. " + command("check", deep="") + " lists all"
    others = command("check") + " lists all, and " + command("repair") + " mends what it can"
    return f"{KINDS[found.code].remedy}. {others}"
