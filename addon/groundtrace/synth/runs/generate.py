"""`generate`: renders a recipe into a dump, and derives a BOP dataset from it scene by scene."""

import os
import time
import uuid
import warnings
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...core.errors import GroundtraceWarning, InputError, SetupError
from ...core.messages import count, flag
from ...core.options import option
from ...datasets.dump.reader import Dump
from ...datasets.dump.writer import refresh_index
from ...io.blender_install import blender_folder
from ...io.files import exclusive
from ...jobs.pool import Pool, Workers, available_bytes, core_count, open_pool
from ...jobs.progress import Progress, silent
from ...tools.overlay import write_contact_sheet
from ..recipe.overrides import Overrides
from ..recipe.plan import Plan, make_plan
from ..render.raster.unsupported_keys import USE_CYCLES, require_drawable
from ..scene.builder import needs_blender
from . import gpus, resume, runtime
from .bop_export import mark_labelled, require_poses, warn_of_unseen_classes
from .render_job import Announce, RenderJob, RunFolder, WorkerMessages
from .resume import default_folder, recipe_meant, remember_recipe
from .scheduler import GenerateResult, Scheduler
from .worker_tasks import close_job, rasterize_scene, render_scene

CONTACT_SHEET = "contact_sheet.jpg"

_RASTER_PROCESS_BYTES = 1_100_000_000  # with its libraries, and its pools of meshes and textures filled
_RASTER_BYTES_PER_PIXEL = 200
_IMAGES_WORTH_A_PROCESS = 12


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(Overrides):
    """The options of `generate`. Where a value is None, the recipe's is used.

    Args:
        models, units: A folder of models to use in place of the recipe's classes, and their unit.
        seed: In place of the recipe's. If neither names one, a new run gets a random seed and keeps it.
        scenes, frames, samples: In place of the recipe's.
        images: Sets `scenes` for this many images, rounded up to whole scenes. It counts views for a rig.
        engine: `cycles` traces paths. `raster` draws with OpenGL, many times as fast.
        quality: `fast` is enough to train on, and `fine` is for people to look at.
        material: A preset for all models, such as `aluminium`, or several with commas between them.
        distance: The nearest and the farthest distance from the camera to the objects, in metres.
        camera: A calibration file.
        backgrounds: A folder of photographs that do not show the objects.
        like: Real photographs or a BOP dataset, whose camera, light and viewpoints are taken.
        hook: A Python file whose `on_scene` and `on_view` are called inside Blender.
        resolution: Width and height. The horizontal field of view is kept.
        native: Also run BlenderProc's own BOP writer, into `bop_native`.
        blender: A Blender to use in place of the bpy wheel.
        device: `cpu` leaves the GPUs alone.
        gpus: The GPUs to use, in place of all.
        shard: `(I, N)` takes the scenes whose number leaves I when divided by N.
        timeout_s: How long a Blender may be silent before it is restarted.

    Raises:
        InputError: If a value is unknown or out of range.

    Example:
        >>> options = groundtrace.GenerateOptions(models="cad", units="mm", resolution=(1280, 720))
    """

    native: bool = option(False, "also run BlenderProc's own writer, into RUN/bop_native")
    blender: str | os.PathLike[str] | None = option(
        None, "a Blender to use in place of the bpy wheel; the command's default is $GROUNDTRACE_BLENDER"
    )
    device: Literal["auto", "cpu"] = option("auto", "auto renders on the GPUs, if there are any")
    gpus: tuple[int, ...] = option((), "the GPUs to use (default: all)", metavar="I,J", at_least=0)
    shard: tuple[int, int] = option((0, 1), "every Nth scene, from I", metavar="I/N", separator="/")
    timeout_s: float = option(
        900.0, "restart a Blender that is silent this many seconds", flag="timeout", metavar="S", at_least=1
    )

    def checked_shard(self) -> tuple[int, int]:
        shard, shards = self.shard
        if not 0 <= shard < shards:
            raise InputError(
                flag("shard"), f"{shard}/{shards} is no shard", "Give I/N, with I from 0 to N - 1"
            )
        return self.shard


def generate(
    recipe: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    options: GenerateOptions = GenerateOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> GenerateResult:
    """Renders a recipe into a dump and a BOP dataset, or continues the run that is there.

    Args:
        recipe: A YAML file, or the name of a built-in recipe. By default that of the run which is
            continued, or else `general`.
        out: The run's folder. By default `runs/RECIPE-HASH`.
        options: What to change in the recipe, and where to render.
        workers: The number of Blenders, or of processes for the raster engine.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `run` is the folder, `seed` its seed, `rendered` counts the new frames, `labels` sums up the BOP
        dataset, `failures` says by scene why one is missing, and `notes` says what else to know.

    Raises:
        InputError: The recipe or one of its files cannot be used, or `out` holds something else.
        GroundtraceError: Blender or OpenGL is not installed, or does not start.

    Example:
        >>> options = groundtrace.GenerateOptions(models="cad", units="mm", scenes=10)
        >>> groundtrace.generate("bin", "runs/bin", options=options).rendered
    """
    return run_generate(recipe, out, options, workers, progress)


def run_generate(
    recipe: str | os.PathLike[str] | None,
    out: str | os.PathLike[str] | None,
    options: GenerateOptions,
    workers: Workers,
    progress: Progress,
    announce: Announce = lambda line: None,
) -> GenerateResult:
    started = time.monotonic()
    shard, shards = options.checked_shard()
    if options.device == "cpu" and options.gpus:
        raise InputError(flag("gpus"), "it contradicts " + flag("device", "cpu"), "Leave one of them out")
    plan, blender = plan_and_blender(recipe_meant(out) if recipe is None else recipe, options, workers)
    run = RunFolder(str(Path(out or default_folder(plan)).absolute()))
    if options.native and plan.recipe.clip:
        cause = "BlenderProc's writer has one camera, and a clip has several"
        raise InputError(flag("native"), cause, "Leave it out")
    if options.native and not plan.is_one_pinhole:
        cause = "BlenderProc's writer has one camera, with no lens"
        raise InputError(flag("native"), cause, "Leave it out")

    has_seed = plan.has_seed
    plan = resume.claim(run, plan, blender)
    if not has_seed:
        announce(f"The run's seed is {plan.recipe.seed}.")
    job = _job(plan, run, options, blender, workers)
    remember_recipe(run, plan)
    scenes = range(shard, plan.recipe.scenes, shards)
    result = GenerateResult(run.root, seed=plan.recipe.seed, notes=plan.notes)
    if options.native and not job.toolkit_folder:
        result.notes.append(
            "bop_toolkit_lib is not installed, so bop_native holds poses, cameras and images only"
        )
    with exclusive(run.work / "locks" / f"shard-{shard}-of-{shards}", run.root), ExitStack() as pools:
        messages = WorkerMessages(job, announce)
        pools.callback(messages.discard)  # after the pools have closed
        try:
            rendering, labelling = _open_pools(job, workers, len(scenes), pools)
            render = rasterize_scene if plan.is_rasterized else render_scene
            Scheduler(job, render, rendering, labelling, result, progress, messages).run(scenes)
        finally:
            _close(job, workers, scenes)
        if result.labels.images:
            _finish(job)
            if shards == 1 and plan.requires_targets:  # the other shards' scenes may well have poses
                require_poses(run, result.labels)
            warn_of_unseen_classes(run, plan)
            report_shortfall(run.dump, plan, scenes, result.notes)
    result.seconds = time.monotonic() - started
    return result


def plan_and_blender(
    recipe: str | os.PathLike[str], options: GenerateOptions, workers: Workers = None
) -> tuple[Plan, Path | None]:
    """The plan, if its engine can render it, and the Blender to use if any: None for the bpy wheel."""
    blender = blender_folder(Path(options.blender)) if options.blender else None
    with suppress(SetupError):  # only some model files need one, and their reader says so
        blender = blender or runtime.choose_blender(None)
    plan = make_plan(recipe, options, blender)
    if plan.is_rasterized:
        if options.native:
            raise InputError(flag("native"), "BlenderProc's writer needs a scene in Blender", USE_CYCLES)
        require_drawable(plan, blender)
        if options.gpus and not isinstance(workers, Pool):
            _require_gpu_numbers(options.gpus)
    if not plan.is_rasterized or needs_blender(plan):
        blender = _blender(options, workers)
    return plan, blender


def _require_gpu_numbers(numbers: tuple[int, ...]) -> None:
    """OpenGL would take another GPU for one that is not there."""
    found = len(gpus.free_memory_of_gpus())
    if 0 < found <= max(numbers):
        cause = f"this process has only {count(found, 'GPU')}"
        raise InputError(flag("gpus", max(numbers)), cause, "Count from 0")


def _open_pools(job: RenderJob, workers: Workers, scenes: int, pools: ExitStack) -> tuple[Pool, Pool]:
    """The pools that render and that label. Each renderer has one scene under way, and the next waiting."""
    if isinstance(workers, Pool):
        return workers, workers
    if job.plan.is_rasterized:
        processes = workers or _raster_processes(job, scenes)
        pool = pools.enter_context(open_pool(processes, scenes, isolated=True))
        return Pool(pool.executor, 2 * pool.size), pool
    blenders = job.blenders or 1
    labellers = min(blenders, max(1, core_count() // 4))
    labelling = pools.enter_context(open_pool(labellers, scenes, isolated=True))
    return Pool(pools.enter_context(ThreadPoolExecutor(2 * blenders)), 2 * blenders), labelling


def _raster_processes(job: RenderJob, scenes: int) -> int:
    """One for each core, as far as the images are worth it and memory allows, that of the GPUs included."""
    pixels = max(camera.image.area for camera in job.plan.cameras)
    if job.plan.recipe.render.samples > 1:
        pixels *= 4
    process_bytes = _RASTER_PROCESS_BYTES + _RASTER_BYTES_PER_PIXEL * pixels
    limits = [core_count(), scenes * job.plan.frames_per_scene // _IMAGES_WORTH_A_PROCESS]
    if (free_bytes := available_bytes()) is not None:
        limits.append(free_bytes // process_bytes)
    if job.gpus and max(job.gpus) < len(free_on_gpus := gpus.free_memory_of_gpus()):
        limits.append(len(job.gpus) * (min(free_on_gpus[gpu] for gpu in job.gpus) // process_bytes))
    return max(1, min(limits))


def _blender(options: GenerateOptions, workers: Workers) -> Path | None:
    """The installation that renders, or None for the bpy wheel."""
    named = Path(options.blender) if options.blender else None
    if isinstance(workers, Pool):  # this process starts none
        return blender_folder(named) if named else None
    folder = runtime.choose_blender(named, for_blenderproc=bool(options.hook or options.native))
    if options.hook or options.native:
        runtime.require_host(folder, flag("hook" if options.hook else "native"))
    return folder


def _gpus_and_blenders(plan: Plan, options: GenerateOptions, workers: int | None) -> tuple[list[int], int]:
    """The GPUs that each get Blenders of their own, and the number of Blenders on this machine."""
    free_bytes = [] if options.device == "cpu" else gpus.free_memory_of_gpus()
    chosen = list(options.gpus or range(len(free_bytes)))
    if workers:
        # Fewer Blenders than GPUs would leave some idle. Given none, each uses them all.
        return (chosen if options.gpus or workers >= len(chosen) else []), workers
    if not chosen or max(chosen) >= len(free_bytes):
        return chosen, len(chosen) or 1
    pixels = max(camera.image.area for camera in plan.cameras)
    return chosen, gpus.blenders_for([free_bytes[gpu] for gpu in chosen], pixels, core_count())


def _job(
    plan: Plan, run: RunFolder, options: GenerateOptions, blender: Path | None, workers: Workers
) -> RenderJob:
    toolkit = runtime.package_folder("bop_toolkit_lib") if options.native else None
    chosen_gpus = list(options.gpus)
    blenders = None
    threads = 0  # all the cores
    if not isinstance(workers, Pool):
        chosen_gpus, blenders = _gpus_and_blenders(plan, options, workers)
        threads = max(1, core_count() // blenders) if blenders > 1 else 0
    return RenderJob(
        id=uuid.uuid4().hex,
        plan=plan,
        run=run,
        native=options.native,
        toolkit_folder=str(toolkit.parent) if toolkit else None,
        blender=str(blender) if blender else None,
        device=options.device,
        gpus=chosen_gpus,
        requires_gpus=bool(options.gpus),
        blenders=blenders,
        threads=threads,
        timeout_s=options.timeout_s,
    )


def _close(job: RenderJob, workers: Workers, scenes: range) -> None:
    """Ends the Blenders and brings the dump's index up to date, however the run has ended."""
    run = job.run
    with suppress(OSError):
        close_job(job.id)
        if isinstance(workers, Pool) and workers.on_every_worker:
            workers.on_every_worker(close_job, job.id)
    with suppress(OSError), exclusive(run.work / "capture.lock", run.root, wait=True):
        if run.dump.frame_ids():
            refresh_index(run.dump, {name for scene in scenes for name in job.frame_ids(scene)})
        elif scenes.step == 1:  # there is no other shard
            resume.release_if_empty(run)


def _finish(job: RenderJob) -> None:
    run = job.run
    with exclusive(run.work / "capture.lock", run.root, wait=True):
        mark_labelled(run)
        write_contact_sheet(run.bop, run.root / CONTACT_SHEET)


def report_shortfall(dump: Dump, plan: Plan, scenes: Container[int], notes: list[str]) -> None:
    """A pile that is short gets a warning. Other zones are often asked for more than fits, and get a note."""
    lines = {line.scene: line for line in dump.index() if line.scene in scenes}.values()
    short = [line for line in lines if line.accepted < line.requested]
    if not short:
        return
    placed = sum(line.accepted for line in lines)
    requested = sum(line.requested for line in lines)
    counts = (
        f"{placed:,} of the {requested:,} instances that the recipe asks for were placed;"
        f" {len(short):,} of {len(lines):,} scenes are short, and their spawn manifests say why"
    )
    if any(group.zone.placement == "physics" for group in plan.groups):
        remedy = "Lower the counts, enlarge the zone, or fill a bin with `inside`"
        warnings.warn(f"Only {counts}. {remedy}.", GroundtraceWarning, stacklevel=2)
    else:
        notes.append(counts)
