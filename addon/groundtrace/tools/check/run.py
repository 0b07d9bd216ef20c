"""`check`: says what is wrong with a BOP dataset, a dump, a run, a track sample or a zip archive."""

import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import call, itemgetter
from os import PathLike
from pathlib import Path

from ...core.errors import InputError
from ...core.messages import count, flag
from ...datasets.bop.coco import modal_file
from ...datasets.bop.dataset import Source
from ...datasets.bop.layout import BopLayout, Stream
from ...datasets.bop.models import INFO_NAME, Models
from ...datasets.bop.scene import Scene
from ...datasets.dataset import sampled_image_px
from ...datasets.dump.dataset import DumpDataset, selectable
from ...datasets.reader import open_all_splits
from ...io.files import list_names
from ...jobs.journal import is_half_changed
from ...jobs.pool import Pool, Workers, open_pool
from ...jobs.progress import Progress, ProgressCounter, silent
from ..diagnose.scene_causes import find_cause
from ..findings import CheckResult, Finding, finding
from ..options import CheckOptions
from .bop import check_stream, from_error, relative, with_cause
from .deep import PixelFacts, PixelTask, check_pixels, pixel_tasks
from .dump import check_dump
from .evaluation import crop_findings, eval_model_findings, modal_findings, target_findings
from .exports import check_export, is_plain_export
from .models import check_models
from .splits import split_leaks
from .tracks import check_sample, find_samples
from .unseen_classes import unseen_class_findings

_JSON_BYTES_LIKE_ONE_IMAGE = 200_000  # checking so much of scene_gt.json takes as long as labelling an image
_BLOCK_BYTES = 1 << 20
_CAUSES = ("pose-convention", "depth-scale", "image-size")
_AGAINST_POSES = ("pose-against-depth", "mask-mismatch")
# What a deep check does with each image, by its key in `PixelFacts.images`, and what that takes.
_DEEP_TESTS = {
    "decoded": ("the pixels of images and masks", "readable files and a usable camera"),
    "models": ("the masks against the models", "masks, meshes or a usable camera"),
    "depth": ("the poses against the depth", "depth that shows them, meshes or a usable camera"),
}
_LOADERS_CACHE = "it is a loader's cache, which may be older than the labels"


def check(
    path: str | PathLike[str],
    *,
    options: CheckOptions = CheckOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> CheckResult:
    """Finds what is wrong with a dataset, and why. It never writes.

    Args:
        path: A BOP dataset (its root, a split or one scene), a dump, a pack, track samples, another
            export of ours or a zip archive.
            Of a run, both the dump and the BOP dataset are checked.
        options: How deep to look, and at which scenes.
        workers: The number of processes. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `ok` says that no finding is an error. Each of `findings` has a `code`, `severity`, `path`, `image`,
        `index` and `message`. `images` and `instances` count what was checked. `checked` and `unchecked`
        say in words what was and was not looked at.

    Raises:
        InputError: There is no dataset at `path`, or an option does not apply to it. Damage inside a
            dataset is a finding, not an exception.

    Example:
        >>> for found in groundtrace.check("lm").findings:
        ...     print(found.code, found.place, found.message)
    """
    path = Path(path)
    if path.is_file() and path.suffix.lower() == ".zip":
        options.require_unset(path, "a zip archive")
        result = _check_archive(path, progress)
        result.cover(["the checksum of every file"], ["the dataset inside, which has to be extracted first"])
    elif samples := find_samples(path):
        options.require_unset(path, "a track sample")
        result = CheckResult()
        for sample in samples:
            result.add(_under(check_sample(sample), sample.relative_to(path)))
        result.cover(["the track samples"])
    elif is_plain_export(path):
        options.require_unset(path, "another kind of export")
        result = check_export(path, progress)
        result.cover(["that every file is the one that was exported"])
    else:
        dataset = open_all_splits(path, lenient=True)
        if isinstance(dataset, DumpDataset):
            result = _check_run(dataset.as_rendered(), path, options, workers, progress)
        else:
            result = _check_dataset(dataset.layout, options, workers, progress)
    if result.ok:
        result.findings += unseen_class_findings(path, options)
    for found in result.findings:
        if options.strict and found.severity == "warning":
            found.severity = "error"
    return result


def _check_run(
    run: DumpDataset, path: Path, options: CheckOptions, workers: Workers, progress: Progress
) -> CheckResult:
    """A dump or a pack, and a run's BOP dataset with it."""
    if not run.bop:
        options.require_unset(run.root, "a dump", but=selectable(run.dump))
    with open_pool(workers, len(run), image_px=sampled_image_px(run.root), may_fork=not options.deep) as pool:
        result = check_dump(run.dump, options.selection, options.deep, pool, progress)
        _under(result, run.root.relative_to(path.absolute()))
        result.cover(["the dump's hashes and manifests", "the dump's poses against its depth"])
        if not options.deep:
            result.cover(unchecked=["the dump's whole silhouettes, which takes " + flag("deep")])
        if run.bop:
            of_bop = _check_dataset(run.bop.layout, options, pool, progress)
            result.findings += _under(of_bop, Path("bop")).findings
            result.cover(
                ["in the BOP dataset, " + what for what in of_bop.checked],
                ["in the BOP dataset, " + what for what in of_bop.unchecked],
            )
    return result


def _check_archive(path: Path, progress: Progress) -> CheckResult:
    """Reads every member to its end, and reports the first damage."""

    def truncated(message: str) -> CheckResult:
        return CheckResult([finding("truncated-archive", path.name, message)])

    if path.with_suffix(".z01").exists():
        remedy = "Join the parts first: zip -s 0 NAME.zip --out whole.zip"
        raise InputError(path, "it is one part of a split archive", remedy)
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return truncated("its table of contents, which comes last, is missing or damaged")
    with archive:
        counter = ProgressCounter(progress, "Reading", len(archive.infolist()))
        for member in archive.infolist():
            try:
                with archive.open(member) as content:  # the checksum is tested on reaching the end
                    while content.read(_BLOCK_BYTES):
                        pass
            except (RuntimeError, NotImplementedError) as error:
                remedy = "Extract it, and check the folder"
                raise InputError(path, f"it cannot be tested ({error})", remedy) from None
            except (zipfile.BadZipFile, EOFError, OSError, ValueError, zlib.error, lzma.LZMAError) as error:
                return truncated(f"{member.filename} is damaged ({error})")
            counter.step()
    return CheckResult()


def _under(result: CheckResult, folder: Path) -> CheckResult:
    for found in result.findings:
        found.path = (folder / found.path).as_posix()
    return result


def _check_dataset(
    dataset: BopLayout, options: CheckOptions, workers: Workers, progress: Progress
) -> CheckResult:
    source, streams = Source.of(options, dataset.root), dataset.select(options.selection)
    result = CheckResult(list(_dataset_findings(dataset, source.models)))
    result.cover(["the JSON files, and that each image and mask has its file"])
    if source.models.files:
        result.cover(["the boxes against the poses"])
    else:
        result.cover(unchecked=["the boxes against the meshes, as there are none"])
    if not options.deep:
        result.cover(
            unchecked=["the masks' pixels, and the poses against the depth, which takes " + flag("deep")]
        )
    result.findings += split_leaks(dataset, streams)
    result.findings += target_findings(dataset, streams)
    result.findings += crop_findings(streams)
    result.findings += eval_model_findings(dataset.root, source.models)
    size = sum(stream.gt_file.stat().st_size for stream in streams if stream.gt_file.exists())
    tasks = size // (1000 if options.deep else _JSON_BYTES_LIKE_ONE_IMAGE)
    with open_pool(
        workers, tasks, image_px=sampled_image_px(dataset.root), may_fork=not options.deep
    ) as pool:
        counter = ProgressCounter(progress, "Checking scenes", len(streams))
        of_scenes = (partial(check_stream, source, stream, options.deep) for stream in streams)
        parts = pool.map(call, [partial(check_models, source.models, dataset.root), *of_scenes])
        result.add(next(parts))
        for part in parts:
            result.add(part)
            counter.step()
        for found in pool.map(modal_findings, [s for s in streams if modal_file(s.coco_file).exists()]):
            result.findings += found
        if options.deep:
            _check_pixels(streams, source, pool, result, progress)
    result.findings = list(_each_file_once(result.findings))
    return result


def _each_file_once(findings: list[Finding]) -> Iterator[Finding]:
    """Drops repeats about one file. A damaged model, say, is met in every scene and by both passes."""
    reported = set()
    for found in findings:
        if found.code in ("unreadable-file", "missing-model"):
            if (found.path, found.message) in reported:
                continue
            reported.add((found.path, found.message))
        yield found


def _dataset_findings(dataset: BopLayout, models: Models) -> Iterator[Finding]:
    root = dataset.root
    if is_half_changed(root):
        message = "an in-place change stopped halfway, so files may be missing for now"
        yield finding("interrupted-change", ".", message)
    yield from _models_info_findings(models, root)
    if not models.files:
        rest = "no label was compared with its pose"
        if (models.folder / INFO_NAME).exists():
            rest = "only their declared boxes were used"
        yield finding("missing-folder", relative(models.folder, root), f"there are no meshes, so {rest}")
    elif not (models.folder / INFO_NAME).exists():
        yield finding("missing-optional", relative(models.folder / INFO_NAME, root), "pose loaders need it")
    scenes = {stream.folder for stream in dataset.streams}
    for split in sorted({scene.parent for scene in scenes if scene != dataset.scope}):
        for entry in (split / name for name in list_names(split) if split / name not in scenes):
            if entry.name.startswith(("xyz_crop", "normals_crop")):  # GDRNPP looks for them here
                continue
            if entry.name == "per_view_annotations":
                yield finding("stale-cache", relative(entry, root), _LOADERS_CACHE)
            elif entry.name.isdecimal() and list_names(entry):
                path = relative(entry / "scene_camera.json", root)
                yield finding("missing-file", path, "the scene has neither cameras nor poses")
            else:
                yield finding("stray-file", relative(entry, root), "it lies among the scenes, and is none")
    if (root / "per_view_annotations").is_dir():
        yield finding("stale-cache", "per_view_annotations", _LOADERS_CACHE)


def _models_info_findings(models: Models, root: Path) -> Iterator[Finding]:
    path = models.folder / INFO_NAME
    try:
        unlisted = sorted(models.files.keys() - models.info.keys())
    except InputError as error:
        yield from_error(error, root)
        return
    if unlisted and path.exists():
        found = finding("missing-model", relative(path, root), f"it has no entry for object {unlisted[0]}")
        if models.info:  # a mesh that the dataset does not use may lie beside the others
            found.severity = "warning"
        yield found


def _check_pixels(
    streams: list[Stream], source: Source, pool: Pool, result: CheckResult, progress: Progress
) -> None:
    unusable = {found.path for found in result.findings if found.code in ("wrong-units", *_CAUSES)}

    def tasks() -> Iterator[PixelTask]:
        for stream in streams:
            files = (stream.gt_file, stream.camera_file, stream.depth_folder)
            can_render = unusable.isdisjoint(relative(path, stream.root) for path in files)
            with suppress(InputError):  # reported by the first pass
                yield from pixel_tasks(source.for_scene(Scene(stream)), can_render)

    counter = ProgressCounter(progress, "Decoding and rendering", result.images)
    by_split: dict[str, PixelFacts] = {}
    for stream, parts in groupby(pool.map(check_pixels, tasks()), key=itemgetter(0)):
        of_scene = PixelFacts()
        for _, part in parts:
            of_scene.add(part)
            counter.step()
        if of_scene.depth.verdicts.keys() == {"untested"}:  # the depth is blank, or hides everything
            del of_scene.images["depth"]
        wrong = {found.image or 0 for found in of_scene.findings if found.code in _AGAINST_POSES}
        with suppress(InputError):
            if wrong and (cause := find_cause(source.for_scene(Scene(stream)), sorted(wrong))):
                of_scene.findings = with_cause(of_scene.findings, cause, stream.root)
        by_split.setdefault(f"{stream.split}:{stream.sensor}".rstrip(":"), PixelFacts()).add(of_scene)

    images = Counter[str]()
    for split, facts in by_split.items():
        result.findings += [*facts.findings, *facts.summary(split)]
        images.update(facts.images)
    for kind, (what, lacking) in _DEEP_TESTS.items():
        if images[kind]:
            result.cover(checked=[what])
        if left_out := result.images - images[kind]:
            result.cover(unchecked=[f"{what} in {count(left_out, 'image')}, for want of {lacking}"])
