"""Opens what an export is derived from, and refuses a source whose labels cannot be trusted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..core.messages import command, count, flag
from ..datasets.bop.dataset import BopDataset, SceneSource
from ..datasets.bop.scene import Scene
from ..datasets.dataset import Dataset
from ..datasets.options import ReadOptions, Selection
from ..datasets.reader import open_sources, require_known_splits
from ..jobs.pool import Workers
from ..jobs.progress import Progress
from ..tools.check.bop import relative, with_cause
from ..tools.check.run import check
from ..tools.diagnose.corrections import Correction
from ..tools.diagnose.pose_scorers import PoseScorers, scores_of
from ..tools.diagnose.scene_causes import find_cause, sample_images
from ..tools.findings import KINDS, Finding, finding
from ..tools.options import CheckOptions
from .registry import ExportSettings

# These leave the labels as right as they were. An export is even the remedy for some.
_HARMLESS = {
    *("missing-depth", "missing-model", "split-leak"),
    *("target-mismatch", "eval-model-mismatch", "modal-mismatch"),
}
_HARMLESS_TO_MASKS = {"wrong-units", "depth-scale"}
_WITHOUT_A_CAUSE = ("count-mismatch", "box-mismatch")  # another finding usually says why
_FEWEST_REFUTED = 3  # one or two wrong poses are no reason to distrust a scene


def open_export_sources(paths: list[Path], settings: ExportSettings) -> Dataset:
    if len(paths) > 1 and not settings.format.takes_several:
        raise InputError(paths[1], f"the format {settings.name} takes one source", "Export each by itself")
    dataset = open_sources(paths, ReadOptions(selection=settings.selection))
    for source in dataset.sources:
        if not (source.dump or settings.format.takes_bop):
            cause = f"it is a BOP dataset, and the format {settings.name} is derived from a dump"
            raise InputError(source.root, cause, "Give a run or a pack, or use the format bop-challenge")
    if not settings.selection.splits:
        require_known_splits(dataset)
    settings.require_honoured(is_dump=all(source.dump for source in dataset.sources))
    dataset.require_intact()
    return dataset


def require_consistent(
    source: BopDataset, selection: Selection, uses_poses: bool, workers: Workers, progress: Progress
) -> list[str]:
    """Raises InputError if `check` finds an error that could end up in what is derived.

    Returns a note on each other kind of error.
    """
    renders_labels = uses_poses and any(Scene(stream).awaits_labels for stream in source.streams)
    splits = sorted({stream.split for stream in source.streams}) if selection.splits else ()
    options = CheckOptions(selection=replace(selection, splits=splits), deep=renders_labels)
    result = check(source.layout.scope, options=options, workers=workers, progress=progress)
    if not options.deep and all(
        found.code in _HARMLESS for found in result.findings if found.severity == "error"
    ):
        for scene in map(Scene, source.streams):
            with suppress(InputError):  # a mesh or a depth image is missing, which `check` has reported
                result.findings += _against_sampled_depth(source.source.for_scene(scene))
    errors = [found for found in result.findings if found.severity == "error"]
    if harmful := [found for found in errors if _is_harmful(found, uses_poses)]:
        first = min(harmful, key=lambda found: found.code in _WITHOUT_A_CAUSE)
        cause = f"its labels cannot be trusted ({count(len(harmful), 'error')}), as in {first.place}: "
        raise InputError(source.root, cause + first.message, _remedy(first))
    first_of_kind = {found.code: found for found in reversed(errors)}
    return [
        f"The source has the error {code}, as in {one.place}: {one.message}"
        for code, one in first_of_kind.items()
    ]


def _against_sampled_depth(reader: SceneSource) -> Iterator[Finding]:
    """Labels that were derived from wrong poses agree with them, so a few depth images are consulted."""
    scene = reader.scene
    scorers = [one for one in map(PoseScorers(reader).by_depth, sample_images(scene)) if one]
    if not scorers or not (scores := scores_of(scorers, Correction())).raises_doubt:
        return
    tested = int(scores.is_tested.sum())
    if cause := find_cause(reader):
        yield from with_cause([], cause, scene.stream.root)
    elif scores.refuted >= max(_FEWEST_REFUTED, tested / 2):
        message = f"the depth contradicts {scores.refuted} of the {tested} poses that were sampled"
        yield finding("pose-against-depth", relative(scene.stream.gt_file, scene.stream.root), message)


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
