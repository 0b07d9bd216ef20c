"""`preview`: renders a few small images of a recipe onto one sheet, and keeps nothing else."""

import io
import shutil
import tempfile
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import PIL.Image
from PIL.PngImagePlugin import PngInfo

from ...core.errors import GroundtraceError, InputError
from ...core.messages import flag
from ...core.options import option
from ...datasets.reader import open_dataset
from ...io.files import write_whole
from ...jobs.progress import Progress, silent
from ...tools.overlay import TILE_WIDTH_PX, contact_sheet
from ..recipe.overrides import Overrides
from ..recipe.plan import Plan, make_plan
from .generate import GenerateOptions, generate

_SCENES = 2
_VIEWS = 3
_CLIP_TIMES = 2
_MOST_IMAGES = 48
_SOFTWARE = "groundtrace preview"
"""Noted in the file, so that only an earlier preview is ever overwritten."""


@dataclass(frozen=True, kw_only=True)
class PreviewOptions(Overrides):
    scenes: int | None = option(None, f"how many scenes (default: {_SCENES})", at_least=1)
    frames: int | None = option(None, f"views of each scene (default: {_VIEWS})", at_least=1)
    blender: str | PathLike[str] | None = option(
        None, "a Blender to use in place of the bpy wheel; the command's default is $GROUNDTRACE_BLENDER"
    )


def preview(recipe: str, out: Path, options: PreviewOptions, progress: Progress = silent) -> int:
    """Writes the sheet, and returns the number of its images. They are the first of a run with that seed.

    Raises:
        InputError: If the recipe cannot be used, or `out` exists and is no earlier preview.
        GroundtraceError: If Blender fails.
    """
    if out.suffix.lower() != ".png":
        raise InputError(out, "a preview is a PNG file", "End the name with .png")
    if out.exists() and not _is_preview(out):
        raise InputError(out, "it exists and is no preview, so it is not overwritten", "Choose another name")
    plan = make_plan(recipe, options, Path(options.blender) if options.blender else None)
    quick = _quick(GenerateOptions(**vars(options)), plan)

    folder = Path(tempfile.mkdtemp(prefix="groundtrace-preview-"))
    keeps_logs = False
    try:
        result = generate(recipe, folder / "run", options=quick, progress=progress)
        for scene, failure in sorted(result.failures.items()):
            raise GroundtraceError(f"scene {scene}", failure.rstrip("."), "No preview was written")
        dataset = open_dataset(result.run)
        _write(
            contact_sheet(dataset, dataset.classes, opacity=0), out
        )  # the colours are what is to be judged
    except GroundtraceError as error:
        keeps_logs = str(folder) in str(error)  # the message sends its reader there
        raise
    finally:
        if not keeps_logs:
            shutil.rmtree(folder, ignore_errors=True)
    return result.rendered


def _write(sheet: PIL.Image.Image, out: Path) -> None:
    notes = PngInfo()
    notes.add_text("Software", _SOFTWARE)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", pnginfo=notes)
    write_whole(out, buffer.getvalue())


def _is_preview(path: Path) -> bool:
    try:
        with PIL.Image.open(path) as image:
            return image.info.get("Software") == _SOFTWARE
    except OSError:
        return False


def _quick(options: GenerateOptions, plan: Plan) -> GenerateOptions:
    """Whatever was not asked for is made small and cheap."""
    clip = plan.recipe.clip
    if options.images is not None:
        options = replace(options, images=None, scenes=plan.recipe.scenes, frames=plan.recipe.frames)
    scenes = options.scenes or (1 if clip else max(_SCENES, len(plan.bands)))
    frames = options.frames or (_CLIP_TIMES if clip else _VIEWS)
    images = scenes * frames * plan.frames_per_scene // plan.recipe.frames
    if images > _MOST_IMAGES:
        cause = f"{images:,} images are past a preview's limit of {_MOST_IMAGES}"
        raise InputError(plan.source, cause, "Lower " + flag("scenes") + " or " + flag("frames"))
    options = replace(options, scenes=scenes, frames=frames, seed=plan.recipe.seed)
    if options.quality is None and options.samples is None:
        options = replace(options, quality="fast")
    if options.resolution is None and plan.camera.width > TILE_WIDTH_PX:
        height = round(plan.camera.height * TILE_WIDTH_PX / plan.camera.width)
        options = replace(options, resolution=(TILE_WIDTH_PX, height))
    return options
