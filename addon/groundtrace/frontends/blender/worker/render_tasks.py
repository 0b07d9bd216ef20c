"""The tasks that render or read a scene in another process: a second Blender, or the groundtrace program."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....bundled_files import GENERATE_SCRIPT
from ....core.errors import SetupError
from ....core.messages import count, phrase_from_json
from ....datasets.dump.reader import Dump
from ....datasets.dump.records import CAPTURE
from ....datasets.dump.writer import refresh_index
from ....formats.driver import export_dataset
from ....io.blender_install import blender_folder, default_location
from ....io.files import require_new_folder, write_json
from ....jobs.progress import EVENTS_VARIABLE, EventFile, Progress
from ....synth.runs import runtime
from ....tools.overlay import write_contact_sheet
from ...messages import rendered
from ..messages import in_panel_terms, note_lines
from ..tasks import EVENTS_FILE, REQUEST_FILE, Outcome
from ..worker_process import START_SCRIPT

_SECONDS_BETWEEN_POLLS = 0.2
_ERRORS_SHOWN = 3

_CONTACT_SHEET = "contact_sheet.jpg"

_PREFERENCES = "the extension's preferences"


@dataclass(frozen=True)
class EndedProcess:
    status: int
    events: list[dict[str, Any]]
    last_lines: list[str]
    """Of all that it printed, for a crash that sent no event."""

    def values(self, kind: str) -> list[Any]:
        return [event[kind] for event in self.events if kind in event]

    def texts(self, kind: str) -> list[str]:
        return list(dict.fromkeys(in_panel_terms(phrase_from_json(text)) for text in self.values(kind)))

    def failure(self, headline: str) -> Outcome:
        return Outcome(headline, self.texts("error")[:_ERRORS_SHOWN] or self.last_lines, "failed")


def follow(
    command: list[str], environment: Mapping[str, str], progress: Progress, stop_signal: int
) -> EndedProcess:
    """Passes the process's progress on. If the task is cancelled, the process gets `stop_signal`."""
    with tempfile.TemporaryDirectory(prefix="groundtrace-") as folder:
        event_file = EventFile(Path(folder, EVENTS_FILE))
        environment = {**environment, "PYTHONIOENCODING": "utf-8", EVENTS_VARIABLE: str(event_file.path)}
        log = Path(folder, "output.log")
        with log.open("wb") as said:
            process = subprocess.Popen(command, stdout=said, stderr=said, env=environment)
        try:
            events = _events_of(process, event_file, progress)
        except KeyboardInterrupt:
            process.send_signal(stop_signal)
            process.wait()
            raise
        lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return EndedProcess(process.returncode, events, lines[-_ERRORS_SHOWN:])


def _events_of(process: subprocess.Popen[bytes], event_file: EventFile, progress: Progress) -> list[Any]:
    events = []
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_BETWEEN_POLLS)
        for event in event_file.receive():
            if "progress" in event:
                progress(*event["progress"])
            else:
                events.append(event)
    return events


def capture(output: str, scene: dict[str, Any], cameras: str, samples: int, progress: Progress) -> Outcome:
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
        return ended.failure("The capture failed.")
    made = export_dataset(run, "bop", run / "bop", progress=progress)
    write_contact_sheet(run / "bop", run / _CONTACT_SHEET)
    (images,) = ended.values("result")
    holds = f"The run holds {count(made.images, 'image')} and {count(made.instances, 'pose')}."
    details = [holds, *ended.texts("note"), *note_lines(made.notes)]
    return Outcome(f"Captured {count(images, 'image')}.", details, output=output)


def save_recipe(output: str, scene: dict[str, Any], progress: Progress) -> Outcome:
    require_new_folder(Path(output))
    ended = _in_blender("save_recipe", scene, progress, folder=output)
    if not ended.values("result"):
        return ended.failure("The recipe was not saved.")
    (recipe,) = ended.values("result")
    notes = ended.texts("note")
    details = [recipe, "Generate now has it as its recipe. For a cluster, copy the whole folder.", *notes]
    return Outcome("Saved the recipe.", details, contents={"recipe": recipe, "notes": notes})


def _in_blender(task: str, scene: dict[str, Any], progress: Progress, **arguments: Any) -> EndedProcess:
    folder = Path(scene["file"]).parent
    write_json(folder / REQUEST_FILE, {"task": task, "scene": scene, "arguments": arguments})
    command = [sys.executable, "-I"]
    if scene["blender"]:
        command = [scene["blender"], "--background", "--offline-mode", "--python-exit-code", "1", "--python"]
    wheels = sys.argv[sys.argv.index(str(folder)) + 1 :]  # as this worker was given them
    command += [str(START_SCRIPT), "--", "in_blender", str(folder), *wheels]
    progress("Starting Blender", 0, 0)
    # A render does not stop for Ctrl-C until its frame is done. Blender's temporary files go with the folder.
    scratch = dict.fromkeys(("TMPDIR", "TEMP"), str(folder))
    return follow(command, os.environ | scratch, progress, signal.SIGTERM)


def generate(recipe: str, output: str, program: str, blender: str, progress: Progress) -> Outcome:
    ended = _run_program(Path(program), blender, ["generate", recipe, "--out", output], progress)
    if ended.status:
        return ended.failure("Generating failed.")
    # A program of an earlier version sends no events.
    headlines = (rendered(**facts) for facts in ended.values("rendered"))
    return Outcome(next(headlines, "Rendered the run."), ended.texts("note"), output=output)


def preview(
    recipe: str, output: str, program: str, blender: str, progress: Progress, scene: Any = None
) -> Outcome:
    """Without a recipe, it previews the marked scene."""
    notes = []
    if not recipe:
        saved = save_recipe(str(Path(scene["file"]).with_name("recipe")), scene, progress)
        if saved.status != "done":
            return saved
        recipe = saved.contents["recipe"]
        notes = saved.contents["notes"]
    ended = _run_program(Path(program), blender, ["preview", recipe, "--out", output], progress)
    if ended.status:
        return ended.failure("The preview failed.")
    return Outcome("A few draws:", [*notes, *ended.texts("note")], picture=output)


def _run_program(program: Path, blender: str, words: list[str], progress: Progress) -> EndedProcess:
    """`words` are a command of groundtrace's and its arguments."""
    # What points this Blender to its own Python and files would mislead another.
    misleading = ("BLENDER_SYSTEM_", "PYTHONHOME", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(misleading)}
    # The extension has no permission to use the network, and BlenderProc installs what it lacks with pip.
    environment |= {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "GIT_PYTHON_REFRESH": "quiet"}
    stop_signal = signal.SIGTERM if sys.platform == "win32" else signal.SIGINT
    progress("Starting BlenderProc", 0, 0)
    with tempfile.TemporaryDirectory(prefix="groundtrace-") as scratch:
        launcher = _launcher(program, words[0], blender, Path(scratch))
        return follow([*launcher, *words[1:]], environment, progress, stop_signal)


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
