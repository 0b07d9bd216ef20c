"""`report`: checks a dataset, counts its instances, and writes the page."""

from os import PathLike
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.messages import flag
from ...core.poses import Unit
from ...datasets.options import Selection
from ...jobs.pool import Workers, open_pool
from ...jobs.progress import Progress, silent
from ..check.exports import is_plain_export
from ..check.run import check
from ..check.tracks import find_samples
from ..findings import CheckResult
from ..options import CheckOptions
from . import page
from .commands import Commands
from .dataset import ReportedDataset
from .gallery import group_findings, make_pictures, order_pictures
from .statistics import count_instances
from .track_playback import played_clips


def report(
    path: str | PathLike[str],
    out: str | PathLike[str],
    *,
    deep: bool = False,
    against: str | PathLike[str] | None = None,
    selection: Selection = Selection(),
    models: str | PathLike[str] | None = None,
    model_unit: Unit | None = None,
    pose_unit: Unit | None = None,
    workers: Workers = None,
    progress: Progress = silent,
) -> CheckResult:
    """Checks a dataset, and writes one HTML page on it that needs no network.

    Args:
        path: A run, a dump, a BOP dataset or track samples. Of another export, only findings are shown.
        out: The page. An earlier report is replaced.
        deep: Whether to check as `check` does with `deep`.
        against: A real BOP dataset, or a folder of photographs, to set beside this one.
        selection, models, model_unit, pose_unit: As for `open_dataset`. They apply to `path` alone.
        workers: The number of processes. By default there is one for each core.
        progress: Called with a stage's name, how much of it is done, and its total.

    Returns:
        The check that the page's verdict rests on.

    Raises:
        InputError: If `path` or `against` is none of these, or `out` exists and is no report.

    Example:
        >>> groundtrace.report("run", "report.html", against="lmo/test").ok
    """
    path = Path(path)
    out = Path(out)
    page.require_replaceable(out)
    samples = find_samples(path)
    has_poses = not (samples or is_plain_export(path))
    if against is not None and not has_poses:
        raise InputError(
            path, flag("against") + " is not for this kind of export", "Give the run that it is from"
        )
    options = CheckOptions(
        deep=deep, selection=selection, models=models, model_unit=model_unit, pose_unit=pose_unit
    )
    dataset = ReportedDataset(path, options) if has_poses else None
    real = None
    if against is not None:
        from .domain_gap import compare_with_real, open_real  # these load scipy

        real = open_real(Path(against))

    result = check(path, options=options, workers=workers, progress=progress)
    groups = group_findings(result, dataset)
    values: dict[str, Any] = {"figures": None, "pictures": [], "against": None, "clips": []}
    if dataset:
        with open_pool(workers, result.images) as pool:
            figures = count_instances(dataset, pool, progress)
            if against is not None and real is not None:
                paths = path, Path(against)
                values["against"] = compare_with_real(paths, (dataset, real), figures, pool, progress)
            values["figures"] = figures
            values["pictures"] = make_pictures(dataset, order_pictures(groups, figures), pool, progress)
    elif result.ok:
        values["clips"] = played_clips(samples)
    commands = Commands(path, options, dataset)
    errors = (listed.finding for group in groups if group.severity == "error" for listed in group.listed)
    values |= {"result": result, "groups": groups, "dataset": dataset, "steps": commands.in_order(errors)}
    page.write(out, "report.html", commands.completed, name=path.resolve().name, commands=commands, **values)
    return result
