"""`export`: opens the source, assigns the splits, and writes the batches that are not finished yet."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.messages import flag
from ..core.options import Options
from ..datasets.bop.dataset import BopDataset
from ..datasets.dataset import sampled_image_px
from ..datasets.dump.dataset import DumpDataset
from ..datasets.provenance import ExportFacts
from ..datasets.reader import Paths, as_paths
from ..jobs.pool import IN_THIS_PROCESS, Pool, Workers, open_pool
from ..jobs.progress import Progress, ProgressCounter, silent
from ..jobs.resumable_output import StagedOutput
from .base import Batch, FinishedExport, Format, Summary
from .export_folder import mark_complete, open_export
from .export_source import open_export_sources, require_consistent
from .options import ExportOptions
from .registry import ExportSettings
from .splits import place_scenes, require_same_splits

_BATCHES_TO_KEEP_A_WORKER_BUSY = 4
_TASKS_AN_IMAGE = 2  # labelling it and encoding it, by which the pool decides how many processes are worth it


def export_dataset(
    source: Paths,
    format: str,
    out: str | PathLike[str],
    *,
    options: Options | Mapping[str, Any] = ExportOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> Summary:
    """Derives a dataset from a run, a dump or a pack, or in some formats also from a BOP dataset.

    Args:
        source: What to derive it from. A list of folders is joined, as by `open_dataset`.
        format: One of those in docs/exports.md, or one that another package has added.
        out: A new or empty folder, or the one that this same export was begun in.
        options: `ExportOptions`, or a mapping by name, which can hold an added format's own options too.
        workers: The number of processes. None is one a core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        What the export holds: `images`, `instances`, `removed` by reason, scenes in `splits`, and `notes`.

    Raises:
        InputError: If the source is damaged or fails `check`, if the format does not take an option that
            was given, if every instance is left out, or if `out` holds anything else.
            What was finished before is kept.

    Example:
        >>> groundtrace.export_dataset("run", "yolo-seg", "yolo", options=groundtrace.ExportOptions(val=0.1))
    """
    settings = ExportSettings.of(format, options)
    dataset = open_export_sources(as_paths(source), settings)
    if any(Path(out).resolve().is_relative_to(one.root.resolve()) for one in dataset.sources):
        raise InputError(out, "it lies inside the input", "Choose a folder outside it with " + flag("out"))
    if isinstance(dataset, DumpDataset) and Path(out).resolve() == (dataset.root.parent / "bop").resolve():
        dataset = dataset.as_rendered()  # the saved poses are kept there, in scenes that must stay
    writer = settings.format(settings.options, dataset)
    source_notes = []
    for one in dataset.sources:
        if isinstance(one, BopDataset):  # each file of a dump is compared with its hash as it is read
            source_notes += require_consistent(one, settings.selection, writer.uses_poses, workers, progress)
    scenes, notes = place_scenes(dataset, writer)
    batches = writer.batches(scenes)

    summary = Summary(splits=dict(Counter(split for _, split in scenes if split)))
    with open_export(Path(out), settings, dataset.lineage_sha256) as output:
        require_same_splits(output, batches, writer.split_suffix)
        tasks = _TASKS_AN_IMAGE * len(dataset)
        with open_pool(workers, tasks, image_px=sampled_image_px(dataset.root)) as pool:
            counter = ProgressCounter(progress, "Exporting", len(dataset))
            _write_batches(writer, output, batches, pool, counter, summary)
        _require_labels(summary, output.root)
        finished = FinishedExport(dataset, output, batches)
        writer.finish(finished)
        summary.notes += [*source_notes, *notes, *finished.notes, *dataset.notes()]
        unseen = _unseen_classes(writer, summary)
        if unseen:
            summary.notes.append(f"No image shows {', '.join(unseen)}")
        others = [one.root for one in dataset.sources[1:]]
        facts = dataset.hashes() | {"summary": summary.facts(), "unseen_classes": unseen}
        mark_complete(output.root, dataset.root, *others, **facts)
    return summary


def _unseen_classes(writer: Format, summary: Summary) -> list[str]:
    if summary.class_ids is None:
        return []
    return [name for class_id, name in writer.classes.items() if class_id not in summary.class_ids]


def _require_labels(summary: Summary, out: Path) -> None:
    if summary.removed.total() and not summary.instances:
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in summary.removed.most_common())
        cause = f"no instance was labelled: every one was left out ({reasons})"
        raise InputError(out, cause, "Delete this folder, and export with options that keep some")


def _write_batches(
    writer: Format,
    output: StagedOutput,
    batches: list[Batch],
    pool: Pool,
    counter: ProgressCounter,
    summary: Summary,
) -> None:
    if pool.size > 1 and len(batches) >= _BATCHES_TO_KEEP_A_WORKER_BUSY * pool.size:
        for part in pool.map(partial(write_batch, writer, output), batches):
            summary.add(part)
            counter.step(part.images)
    else:  # the workers share out the images of each batch instead
        for batch in batches:
            summary.add(write_batch(writer, output, batch, pool, counter.step))


def write_batch(
    writer: Format,
    output: StagedOutput,
    batch: Batch,
    pool: Pool = IN_THIS_PROCESS,
    step: Callable[[int], None] = lambda _: None,
) -> Summary:
    """Writes one batch, unless it is finished. Returns what it holds either way."""
    source = writer.source_sha256(batch)
    if summary := _summary_if_finished(writer, output, batch, source):
        step(len(batch))
        return summary

    summary = Summary()
    links = {}
    with output.batch(batch.name, source) as staged:
        with closing(writer.write(batch, staged, pool)) as images:
            for image in images:
                summary.add(image.summary)
                links[image.name] = image.link
                step(1)
        staged.facts = summary.facts()
        if writer.has_links:
            staged.facts["links"] = links
    summary.notes += staged.notes
    return summary


def _summary_if_finished(writer: Format, output: StagedOutput, batch: Batch, source: str) -> Summary | None:
    """A batch whose record is damaged in any part counts as unfinished."""
    record = output.finished(batch.name, source, trust_files=writer.was_edited_on_purpose(batch, output.root))
    if record is None:
        return None
    with suppress(msgspec.ValidationError):
        facts = msgspec.convert(record.facts, ExportFacts)
        links = len(batch) if writer.has_links else 0
        has_files_unless_empty = bool(record.files) == (len(batch) > 0)
        negatives = sum(link.indices == [] for link in facts.links.values())
        images = len(batch) if writer.keeps_negatives else len(batch) - negatives
        if facts.images == images and len(facts.links) == links and has_files_unless_empty:
            return Summary.from_facts(record.facts)
    return None
