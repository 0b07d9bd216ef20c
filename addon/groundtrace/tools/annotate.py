"""Regenerates the masks, gt_info and COCO files of any BOP dataset."""

import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, groupby, islice
from os import PathLike
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, cast

from ..core.errors import InputError
from ..core.messages import command, count, flag, flags
from ..datasets.bop.dataset import SceneSource, Source
from ..datasets.bop.layout import MaskFolder, Stream
from ..datasets.bop.scene import Scene
from ..datasets.bop.writer import ImageEntries, MaskFolders, write_scene
from ..datasets.dataset import sampled_image_px
from ..jobs.journal import Change
from ..jobs.pool import Pool, Workers, open_pool
from ..jobs.progress import Progress, ProgressCounter, silent
from .annotate_checks import OldLabels, delta_for_small_parts, label_checked, old_labels
from .diagnose.per_image_causes import FlaggedImages
from .diagnose.scene_causes import require_no_cause
from .edit_dataset import editable_streams, open_editor, open_for_editing, sensor_disagreement
from .options import AnnotateOptions

_FEWEST_TO_REFUSE = 3  # one or two wrong poses are no reason to distrust a scene, however small it is


@dataclass
class AnnotateResult:
    dataset: Path
    """The root of the dataset that holds the new labels."""
    models: Path
    renderer: str = ""
    images: int = 0
    instances: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """How many poses went, by reason."""
    notes: list[str] = field(default_factory=list)

    def add(self, labels: ImageEntries) -> None:
        self.renderer = labels.renderer
        self.images += 1
        self.instances += len(labels.kept)
        self.dropped.update(labels.dropped.values())


def annotate(
    dataset: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    in_place: bool = False,
    options: AnnotateOptions = AnnotateOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> AnnotateResult:
    """Regenerates a BOP dataset's masks, info rows and COCO annotations from its poses, models and depth.

    Args:
        dataset: A dataset's root, a split or one scene.
        out: A new folder for the annotated copy.
        in_place: Change the dataset itself. `undo` takes that back.
        options: The profile, the drop rule, and which scenes to label.
        workers: The number of processes. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `dataset` is the root that holds the new labels. `images` and `instances` count them, `dropped`
        counts the removed poses by reason, and `notes` says what else to know.

    Raises:
        InputError: A file cannot be read, the units or the poses' convention are wrong, no pose would be
            labelled, or `out` exists. Nothing is changed.
        GroundtraceError: OpenGL does not start.

    Example:
        >>> groundtrace.annotate("lm", "lm-annotated").images
    """
    found = open_for_editing(dataset, out, in_place)
    source = Source.of(options, found.root)
    result = AnnotateResult(Path(out).absolute() if out else found.root, source.models.folder)
    streams, result.notes = editable_streams(found, options.selection, options.include_test)

    if not streams:
        remedy = "Give " + flag("include-test") + " to change it"
        raise InputError(found.scope, "only a test split has poses, so none was labelled", remedy)

    job = options.labelling() | {
        "streams": [stream.label for stream in streams],
        "models": str(source.models.folder),
        "units": [options.model_unit, options.pose_unit],
    }
    with open_editor(found, out, "annotate", job, progress) as editor:
        counts = {stream: _read_through(source, stream) for stream in streams}
        with open_pool(workers, sum(counts.values()), image_px=sampled_image_px(found.root)) as pool:
            # Every worker gets a task, so that all start up and read the meshes now, side by side.
            prechecked = list(islice(cycle(streams), max(len(streams), pool.size)))
            verdicts = pool.map(_precheck, [(source, stream, options) for stream in prechecked])
            prechecks = dict(zip(prechecked, verdicts, strict=True))
            counter = ProgressCounter(progress, "Labelling", sum(counts.values()))
            annotating = _AnnotateJob(options, in_place, pool, counter, result)
            is_resumed = False
            for folder, group in groupby(streams, key=lambda stream: stream.folder):
                sensors = list(group)
                name = Stream(found.root, folder).scene_name
                if editor.has_done(name):
                    is_resumed = True
                    counter.step(sum(counts[stream] for stream in sensors))
                    result.notes.append(f"{name} was done by an interrupted run, and is kept")
                    continue
                inputs = [path for stream in sensors for path in (stream.gt_file, stream.camera_file)]
                drops = {}
                with editor.change(name, inputs) as change:
                    for stream in sensors:
                        reader = source.for_scene(Scene(stream))
                        drops[stream] = annotating.stage(reader, prechecks[stream], change)
                result.notes += sensor_disagreement(found, drops)
            if not is_resumed:
                annotating.require_labels(found.scope)
            if annotating.short_by_m:
                result.notes.append("warning: " + ". ".join(annotating.depth_offset_advice()))
    return result


def _read_through(source: Source, stream: Stream) -> int:
    """Meets any fault in the JSON before the first image is labelled. Returns the number of images."""
    scene = Scene(stream)
    reader = source.for_scene(scene)
    for image_id in scene.gt:
        for obj_id in set(scene.poses(image_id).obj_ids):
            reader.mesh_file(obj_id)
        scene.camera(image_id, scene.usual_size)
        scene.depth_file(image_id)
    return len(scene.gt)


class _ScenePrecheck(NamedTuple):
    delta_mm: float
    notes: list[str]
    old_labels: dict[int, OldLabels]
    """By image id."""


def _precheck(task: tuple[Source, Stream, AnnotateOptions]) -> _ScenePrecheck:
    """Refuses a scene with wrong units, or with a wrong convention in any of its images."""
    source, stream, options = task
    reader = source.for_scene(Scene(stream))
    require_no_cause(reader, options.trust_poses)
    flagged = FlaggedImages.of(reader)
    if not options.trust_poses and (cause := flagged.cause(reader)):
        raise cause.refusal()
    delta_mm, notes = delta_for_small_parts(reader, options)
    return _ScenePrecheck(delta_mm, notes, old_labels(reader.scene, flagged))


@dataclass
class _AnnotateJob:
    options: AnnotateOptions
    in_place: bool
    pool: Pool
    counter: ProgressCounter
    result: AnnotateResult
    visible: int = 0
    """How many instances so far have a visible pixel."""
    short_by_m: list[float] = field(default_factory=list)
    """The depth's offset at each instance so far whose mask it has erased."""

    def stage(self, reader: SceneSource, precheck: _ScenePrecheck, change: Change) -> dict[int, list[int]]:
        """Stages one sensor's new files. Returns the indices that were dropped, by image id."""
        scene = reader.scene
        stream = scene.stream
        options = replace(self.options, delta_mm=precheck.delta_mm)
        self.result.notes += precheck.notes
        full_masks = _fresh_folder(stream.mask_folder, change)
        visible_masks = _fresh_folder(stream.visible_folder, change)
        label = partial(label_checked, options, MaskFolders(full_masks, visible_masks, scene.mask_names))
        if not scene.depths:
            self.result.notes.append(
                f"{stream.label} has no depth images: objects hide each other,"
                " but unlabelled occluders are unknown, and nothing verifies the poses"
            )

        wrong = {}
        disputed = []
        tasks = ((reader.image(image_id), precheck.old_labels[image_id]) for image_id in scene.gt)
        visible_before = self.visible
        with write_scene(scene, change, "replace") as writer:
            for entries, reasons, is_disputed, short_by_m in self.pool.map(label, tasks):
                for obj_id in set(scene.poses(entries.image_id).obj_ids):
                    writer.declare(obj_id)
                carry_over_own_keys(scene, entries)
                writer.add(entries)
                self.result.add(entries)
                self.visible += len(entries.annotations or ())
                self.short_by_m += short_by_m
                if reasons:
                    wrong[entries.image_id] = reasons
                if is_disputed:
                    disputed.append(entries.image_id)
                self.counter.step()
        if wrong:
            self._refuse_or_warn(reader, wrong, self.visible - visible_before)
        if disputed:
            self._warn_of_dispute(reader, disputed)

        units = {"model_unit": reader.model_unit, "pose_unit": reader.pose_unit}
        facts = options.labelling() | units | {"models": reader.models.folder.name}
        if wrong:
            facts["against_depth"] = wrong
        if disputed:
            facts["against_old_labels"] = disputed
        writer.log("annotate", **facts, renderer=self.result.renderer, dropped=writer.drops)
        return {i: [one["index"] for one in drops["removed"]] for i, drops in writer.drops.items()}

    def _refuse_or_warn(self, reader: SceneSource, wrong: dict[int, dict[int, str]], visible: int) -> None:
        """`wrong` says why the depth contradicts a pose, by image id and index."""
        scene = reader.scene
        require_no_cause(reader, self.options.trust_poses, list(wrong))
        poses = sum(map(len, wrong.values()))
        image_id = min(wrong)
        index = min(wrong[image_id])
        example = f"image {image_id}, entry {index}: {wrong[image_id][index]}"
        cause = f"the depth contradicts {count(poses, 'pose')} ({example})"
        has_labels = bool(scene.visible_masks.names or scene.full_masks.names or len(scene.info))
        is_most = poses >= max(_FEWEST_TO_REFUSE, visible / 2)
        if is_most and has_labels and self.in_place and not self.options.trust_poses:
            remedy = (
                "Correct the poses, or work on a copy with "
                + flag("out")
                + ", or give "
                + flag("trust-poses")
            )
            raise InputError(scene.gt.path, f"{cause}, so the stored labels may be the better ones", remedy)
        self.result.notes.append(
            f"{scene.stream.label}: warning: {cause}. They were labelled as they are, and no pose was dropped"
            " from their images; " + command("check", deep="") + " lists them"
        )

    def _warn_of_dispute(self, reader: SceneSource, image_ids: list[int]) -> None:
        require_no_cause(reader, self.options.trust_poses, image_ids)
        kept = command("undo") + " brings them back" if self.in_place else "the original keeps them"
        self.result.notes.append(
            f"{reader.scene.stream.label}: warning: in {count(len(image_ids), 'image')}, such as image"
            f" {image_ids[0]}, the old labels show an object that the poses hide or put elsewhere. No pose"
            f" was dropped there. If the old labels were the right ones, {kept}"
        )

    def depth_offset_advice(self) -> tuple[str, str]:
        """The cause and the remedy, for masks that the depth's offset has erased."""
        offset_mm = 1000 * median(self.short_by_m)
        cause = (
            f"the depth follows the shape of {count(len(self.short_by_m), 'model')} but lies"
            f" {offset_mm:.0f} mm in front, so the depth test erases what would be visible"
        )
        larger = flag("delta-mm", str(round(offset_mm + self.options.delta_mm)))
        return cause, "If the sensor reads short, correct the depth or give " + larger

    def require_labels(self, where: Path) -> None:
        """Refuses a result in which nothing is labelled, which takes the whole job back."""
        result = self.result
        if self.visible or (result.instances and self.options.trust_poses):
            return
        poses = result.instances + result.dropped.total()
        if not poses:
            raise InputError(where, "no pose was labelled, as scene_gt.json lists none", "Restore that file")
        cause = f"no pose was labelled: none of the {poses:,} has a visible pixel"
        if self.short_by_m:
            offset, remedy = self.depth_offset_advice()
            raise InputError(where, f"{cause}, as {offset}", remedy)
        if outside := result.dropped["outside"]:
            cause += f", and {outside:,} lie outside their images"
        remedy = "Check the poses' axes and units, and cam_K; if they are right, give "
        raise InputError(where, cause, remedy + flags(drop="none", trust_poses=""))


def _fresh_folder(path: Path, change: Change) -> Path:
    """Stages an empty mask folder, but for the files in it that are no masks."""
    staged = change.stage(path)
    staged.mkdir()
    for name in MaskFolder.read(path).others:
        (shutil.copytree if (path / name).is_dir() else shutil.copyfile)(path / name, staged / name)
    return staged


def carry_over_own_keys(scene: Scene, entries: ImageEntries) -> None:
    """Gives the new info rows whatever else the old ones held, as long as those matched the poses."""
    old_rows = scene.info.rows(entries.image_id) if entries.image_id in scene.info else []
    if len(old_rows) == len(entries.kept) + len(entries.dropped):
        new_rows = cast(list[dict[str, Any]], entries.info_rows)
        entries.info_rows = [old_rows[index] | row for index, row in zip(entries.kept, new_rows, strict=True)]
