"""`repair`: brings a BOP dataset's files into agreement by the smallest change, or changes nothing."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from os import PathLike
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.messages import command, count, flag
from ...datasets.bop.dataset import Source
from ...datasets.bop.layout import BopLayout, Stream, find_dataset
from ...datasets.bop.scene import Scene
from ...jobs.journal import Editor, require_whole
from ...jobs.pool import Pool, Workers, open_pool
from ...jobs.progress import Progress, ProgressCounter, silent
from ..edit_dataset import editable_streams, open_editor, open_for_editing, sensor_disagreement
from ..options import Convention, RepairOptions
from .convention import plan_convention, stage_convention
from .scene import ScenePlan, plan_scene, stage_repair

_IMAGES_LIKE_A_SCENE = 8  # planning a scene takes at least as long as labelling so many images
_MOST_IMAGES_OPENED = 1000  # opening every mask of so many takes about a minute


@dataclass(frozen=True)
class RepairedImage:
    scene: str
    image: int
    cause: str
    dropped: dict[int, str]
    """The reason, by old index."""
    rebuilt_rows: list[int]
    """By new index."""
    rebuilt_masks: list[int] = field(default_factory=list)
    """The poses that get a new full or visible mask, by old index."""


@dataclass
class RepairResult:
    dataset: Path
    repaired: list[RepairedImage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def dropped(self) -> Counter[str]:
        return Counter(reason for image in self.repaired for reason in image.dropped.values())


def repair(
    dataset: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    in_place: bool = False,
    dry_run: bool = False,
    options: RepairOptions = RepairOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> RepairResult:
    """Brings a BOP dataset's poses, rows, masks and COCO annotations into agreement, by the smallest change.

    Args:
        dataset: A dataset's root, a split or one scene.
        out: A new folder for the repaired copy.
        in_place: Change the dataset itself. `undo` takes that back.
        dry_run: Write nothing, and only say what would be done.
        options: What to drop, or which convention to undo, and which scenes to look at.
        workers: The number of processes. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `repaired` lists each changed image with its cause, `dropped` counts the removed poses by reason,
        and `notes` says what else to know.

    Raises:
        InputError: A file cannot be read, or the evidence does not settle an image. Nothing is changed.

    Example:
        >>> result = groundtrace.repair("lm", "lm-repaired")
        >>> [(image.scene, image.image, image.cause) for image in result.repaired]
    """
    found = find_dataset(Path(dataset)) if dry_run else open_for_editing(dataset, out, in_place)
    require_whole(found.root)
    source = Source.of(options, found.root)
    result = RepairResult(Path(out).absolute() if out else found.root)
    editable, protected_notes = editable_streams(found, options.selection, options.include_test)
    if options.convention and options.drop:
        cause = flag("convention") + " undoes one mistake and nothing else"
        raise InputError(found.scope, cause, "Give " + flag("drop") + " in a second run")

    with ExitStack() as stack:
        labels = [stream.label for stream in editable]
        job: dict[str, Any] = {"drop": options.drop, "margin_px": options.margin_px, "streams": labels}
        if options.convention:
            job["convention"] = options.convention
        editor = None if dry_run else stack.enter_context(open_editor(found, out, "repair", job, progress))
        pool = stack.enter_context(
            open_pool(workers, len(found.select(options.selection)) * _IMAGES_LIKE_A_SCENE)
        )
        repairing = _RepairJob(found, source, editable, editor, pool, progress, result)
        if options.convention:
            result.notes += protected_notes
            repairing.undo_convention(options.convention)
        else:
            repairing.realign(options)
    return result


@dataclass(frozen=True)
class _RepairJob:
    """One run. Every scene is planned before the first is changed."""

    dataset: BopLayout
    source: Source
    editable: list[Stream]
    editor: Editor | None
    """None in a dry run."""
    pool: Pool
    progress: Progress
    result: RepairResult

    def undo_convention(self, convention: Convention) -> None:
        """All scenes change in one step, as most of these corrections do harm if they are made twice."""
        if self.editor and self.editor.has_done(convention):
            self.result.notes.append("An interrupted run had made the correction, which is kept")
            return
        plans = plan_convention(self.source, self.editable, convention, self.pool, self.progress)
        needed = [plan for plan in plans if plan.images]
        if not needed:
            cause = f"no scene that may be changed fits its images better when read as {convention}"
            remedy = command("check", deep="") + " names the cause, if there is one"
            raise InputError(self.dataset.scope, cause, remedy + "; test splits need " + flag("include-test"))
        for plan in plans:
            label = plan.stream.label
            self.result.notes += plan.notes
            self.result.repaired += [RepairedImage(label, image, convention, {}, []) for image in plan.images]
        if self.editor:
            inputs = [path for plan in needed for path in (plan.stream.gt_file, plan.stream.camera_file)]
            with self.editor.change(convention, inputs) as change:
                change.scenes = [plan.stream.label for plan in needed]
                for plan in needed:
                    stage_convention(plan, change)

    def realign(self, options: RepairOptions) -> None:
        for folder, group in groupby(self._plan(options), key=lambda plan: plan.stream.folder):
            sensors = list(group)
            if self.editor:
                with self.editor.change(Stream(self.dataset.root, folder).label) as change:
                    for plan in sensors:
                        stage_repair(plan, change, options)
            drops = {}
            for plan in sensors:
                drops[plan.stream] = {i: sorted(one.dropped) for i, one in plan.images.items() if one.dropped}
                self.result.repaired += [
                    RepairedImage(
                        plan.stream.label,
                        one.image_id,
                        one.cause,
                        one.dropped,
                        one.rebuilt_rows,
                        one.rebuilt_masks,
                    )
                    for one in plan.images.values()
                ]
            self.result.notes += sensor_disagreement(self.dataset, drops)

    def _plan(self, options: RepairOptions) -> list[ScenePlan]:
        """The plans of the scenes that need repair, and may get it."""
        streams = [stream for stream in self.dataset.select(options.selection) if stream.gt_file.exists()]
        if _is_small(streams):
            options = replace(options, open_masks=True)
        editable = set(self.editable)
        notes = self.result.notes
        plans = []
        unopened = 0
        counter = ProgressCounter(self.progress, "Planning scenes", len(streams))
        for plan in self.pool.map(plan_scene, [(self.source, stream, options) for stream in streams]):
            counter.step()
            unopened += plan.unopened
            if plan.stream in editable:
                if plan.refusal:
                    raise plan.refusal
                notes += plan.notes
                if plan.is_needed:
                    plans.append(plan)
            elif plan.is_needed or plan.refusal:
                images = len(plan.images) + len(plan.cameras)
                problem = plan.refusal.cause if plan.refusal else f"{images} images need repair"
                left = f"{plan.stream.label} is in a test split, or is a link, and was left alone ({problem})"
                notes.append(left + "; see " + flag("include-test"))
        if unopened:
            left = f"The masks of {count(unopened, 'image')} were not opened, as their JSON raises no doubt; "
            notes.append(left + flag("open-masks") + " opens them")
        if not self.source.models.files:
            notes.append("There are no meshes, so it was not verified that each label belongs to its pose")
        else:
            only = "Only images that need repair are compared with the meshes and the depth; "
            notes.append(only + command("check", deep="") + " tests all")
        return plans


def _is_small(streams: list[Stream]) -> bool:
    images = accumulate(
        len(Scene(stream).visible_masks.names or Scene(stream).full_masks.names) for stream in streams
    )
    return all(total <= _MOST_IMAGES_OPENED for total in images)
