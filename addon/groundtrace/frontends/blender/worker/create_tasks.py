"""The tasks that make a new dataset, mostly through a second Blender or the groundtrace program."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....bundled_files import GENERATE_SCRIPT
from ....core.errors import SetupError, error_from_json
from ....core.messages import count, flag, phrase_from_json
from ....core.options import every_option
from ....datasets.dump.reader import Dump
from ....datasets.dump.records import CAPTURE
from ....datasets.dump.writer import refresh_index
from ....formats.driver import export_dataset
from ....io.blender_install import blender_folder, default_location
from ....io.files import require_new_folder
from ....jobs.child_process import ChildProcess
from ....jobs.progress import Progress
from ....synth.runs import runtime
from ....tools import import_captures as importing
from ....tools.options import ImportOptions
from ....tools.overlay import write_contact_sheet
from ...messages import rendered
from ..messages import in_panel_terms, note_lines
from ..tasks import Outcome, options_from_properties, unused_folder
from ..worker_process import START_SCRIPT

_ERRORS_SHOWN = 3

_CONTACT_SHEET = "contact_sheet.jpg"

_PREFERENCES = "the extension's preferences"


def _texts(child: ChildProcess, kind: str) -> list[str]:
    """The child's notes or errors, each once."""
    return list(dict.fromkeys(in_panel_terms(phrase_from_json(text)) for text in child.values(kind)))


def _failure(child: ChildProcess, headline: str) -> Outcome:
    errors = _texts(child, "error") + [
        in_panel_terms(error_from_json(error).message) for error in child.values("raised")
    ]
    return Outcome(headline, errors[:_ERRORS_SHOWN] or list(child.last_lines)[-_ERRORS_SHOWN:], "failed")


def capture(
    output: str, scene: dict[str, Any], cameras: str, samples: int, warning: str, progress: Progress
) -> Outcome:
    run = Path(output)
    dump = Dump(run / "dump")
    if not dump.root.exists():
        require_new_folder(run)
    try:
        ended = _in_blender("capture", scene, progress, run=output, cameras=cameras, samples=samples)
    except KeyboardInterrupt:
        if (dump.root / CAPTURE).exists():  # it may have been stopped between two frames
            refresh_index(dump)
        raise
    if not ended.values("result"):
        return _failure(ended, "The capture failed.")
    made = export_dataset(run, "bop", run / "bop", progress=progress)
    write_contact_sheet(run / "bop", run / _CONTACT_SHEET)
    (images,) = ended.values("result")
    holds = f"The run holds {count(made.images, 'image')} and {count(made.instances, 'pose')}."
    details = [holds, *filter(None, [warning]), *_texts(ended, "note"), *note_lines(made.notes)]
    return Outcome(
        f"Captured {count(images, 'image')}.", details, output=output, picture=str(run / _CONTACT_SHEET)
    )


def save_recipe(output: str, scene: dict[str, Any], progress: Progress) -> Outcome:
    require_new_folder(Path(output))
    ended = _in_blender("save_recipe", scene, progress, folder=output)
    if not ended.values("result"):
        return _failure(ended, "The recipe was not saved.")
    (recipe,) = ended.values("result")
    notes = _texts(ended, "note")
    details = [recipe, "Generate now has it as its recipe. For a cluster, copy the whole folder.", *notes]
    return Outcome("Saved the recipe.", details, contents={"recipe": recipe, "notes": notes})


def _in_blender(task: str, scene: dict[str, Any], progress: Progress, **arguments: Any) -> ChildProcess:
    """Runs a task in a second Blender, to its end. A render ignores Ctrl-C, so Cancel kills that Blender."""
    command = [sys.executable, "-I"]
    if scene["blender"]:
        command = [scene["blender"], "--background", "--offline-mode", "--python-exit-code", "1", "--python"]
    wheels = sys.argv[sys.argv.index("--") + 2 :]  # as this worker was given them
    progress("Starting Blender", 0, 0)
    with ChildProcess() as child:
        child.start([*command, str(START_SCRIPT), "--", "in_blender", *wheels])
        child.send(task, {"scene": scene, **arguments})
        child.wait(progress)
    return child


def generate(
    recipe: str, output: str, program: str, blender: str, is_online: bool, progress: Progress
) -> Outcome:
    ended = _run_program(Path(program), blender, ["generate", recipe, "--out", output], progress, is_online)
    if ended.status:
        failure = _failure(ended, "Generating failed.")
        if not is_online and any("No module named" in line for line in ended.last_lines):
            failure.details.append("To let BlenderProc install it, turn on Blender's Allow Online Access.")
        return failure
    # A program of an earlier version sends no events.
    headlines = (rendered(**facts) for facts in ended.values("rendered"))
    return Outcome(next(headlines, "Rendered the run."), _texts(ended, "note"), output=output)


def preview(
    recipe: str,
    output: str,
    program: str,
    blender: str,
    is_online: bool,
    progress: Progress,
    scene: Any = None,
) -> Outcome:
    """Without a recipe, it previews the marked scene."""
    notes = []
    if not recipe:
        saved = save_recipe(str(Path(scene["file"]).with_name("recipe")), scene, progress)
        if saved.status != "done":
            return saved
        recipe = saved.contents["recipe"]
        notes = saved.contents["notes"]
    ended = _run_program(Path(program), blender, ["preview", recipe, "--out", output], progress, is_online)
    if ended.status:
        return _failure(ended, "The preview failed.")
    return Outcome("A few samples:", [*notes, *_texts(ended, "note")], picture=output)


def import_captures(
    captures: str, camera: str, models: str, output: str, program: str, progress: Progress, **properties: Any
) -> Outcome:
    """The groundtrace program, if one is named, also reads boards, HEIC and STEP, and finds symmetries."""
    options = options_from_properties(ImportOptions, properties)
    output = output or str(unused_folder(Path(captures).with_name(f"{Path(captures).name}_bop")))
    if Path(program).stem.lower() == "groundtrace":
        words = ["import", captures, f"--camera={camera}", f"--models={models}", f"--out={output}"]
        for declared in every_option(ImportOptions):
            if (value := getattr(options, declared.name)) != declared.default:
                words.append(
                    f"--no-{declared.flag}"
                    if value is False
                    else f"--{declared.flag}={declared.as_text(value)}"
                )
        ended = _run_program(Path(program), "", words, progress)
        if ended.status:
            return _failure(ended, "The import failed.")
        return Outcome("Imported the captures.", _texts(ended, "note"), output=output)
    with_program = f"Name the groundtrace program in {_PREFERENCES}"
    if options.board:
        raise SetupError(
            flag("board"), "finding a board needs OpenCV, which the extension lacks", with_program
        )
    options = replace(options, symmetries=False)  # the search needs scipy
    result = importing.import_captures(
        captures, output, camera=camera, models=models, options=options, progress=progress
    )
    details = note_lines(result.notes)
    if importing.NO_SYMMETRIES in result.notes:
        details.append(f"{with_program} to find them, or import a run's bop/models.")
    return Outcome(f"Imported {count(result.images, 'image')}.", details, output=output)


def _run_program(
    program: Path, blender: str, words: list[str], progress: Progress, is_online: bool = False
) -> ChildProcess:
    """`words` are a command of groundtrace's and its arguments."""
    # What points this Blender to its own Python and files would mislead another.
    misleading = ("BLENDER_SYSTEM_", "PYTHONHOME", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(misleading)}
    if not is_online:  # BlenderProc installs what it lacks with pip
        environment["PIP_NO_INDEX"] = "1"
    environment |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "GIT_PYTHON_REFRESH": "quiet"}
    progress(f"Starting {program.stem}", 0, 0)
    with ChildProcess() as child:
        child.start(
            [*_launcher(program, words[0], blender, child.folder), *words[1:]], environment, serves=False
        )
        try:
            child.wait(progress)
        except KeyboardInterrupt:
            child.cancel()
            child.wait()
            raise
    return child


def _launcher(program: Path, command: str, blender: str, scratch: Path) -> list[str]:
    name = program.stem.lower()
    if not program.is_file() or name not in ("groundtrace", "blenderproc"):
        raise SetupError(
            program,
            "this is neither the groundtrace nor the blenderproc program",
            f"Name one of them in {_PREFERENCES}; pip puts them in an environment's bin or Scripts folder",
        )
    if name == "groundtrace":
        return [str(program), command, *(["--blender", blender] if blender else [])]
    if command != "generate":
        raise SetupError(program, f"BlenderProc has no {command}", f"Name groundtrace in {_PREFERENCES}")
    # Left to itself, BlenderProc downloads a Blender and then its packages, and a click should not do that.
    folder = blender_folder(Path(blender)) if blender else default_location()
    if not runtime.package_list(folder).parent.is_dir():
        raise SetupError(
            folder,
            "BlenderProc has not set up a Blender here",
            f"Run `blenderproc quickstart` once, or name the Blender that it uses in {_PREFERENCES}",
        )
    named = runtime.custom_blender_path(folder, scratch)
    return [str(program), "run", str(GENERATE_SCRIPT), "--custom-blender-path", str(named)]
