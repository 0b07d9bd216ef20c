"""What a run tells the workers that render it, and the messages that they send back.

Workers may be on other machines, so a notice is a small file in the run.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ...datasets.dump.reader import Dump
from ...datasets.dump.records import frame_name
from ...io.files import exclusive, list_names, read_json, write_json
from ..recipe.plan import Plan

NoticeKind = Literal["cycles", "opengl", "note"]
Announce = Callable[[str], None]
"""Shows one line while a run goes on."""

_WORDING = {
    "cycles": "Cycles renders on {}.",
    "raster": "The raster engine renders on {}.",
    "opengl": "Masks are drawn by {}.",
    "note": "{}",
}


class RunFolder(Struct, frozen=True):
    path: str

    @property
    def root(self) -> Path:
        return Path(self.path)

    @property
    def dump(self) -> Dump:
        return Dump(self.root / "dump")

    @property
    def bop(self) -> Path:
        return self.root / "bop"

    @property
    def native(self) -> Path:
        return self.root / "bop_native"

    @property
    def recipe_note(self) -> Path:
        """Names the recipe, for a command that continues the run without naming it."""
        return self.work / "recipe.json"

    @property
    def devices(self) -> Path:
        """Lists the devices that have rendered the run and drawn its masks."""
        return self.root / "devices.json"

    @property
    def work(self) -> Path:
        """Locks, logs and files that are not whole yet."""
        return self.root / ".groundtrace"


class RenderJob(Struct, kw_only=True):
    """One call of `generate`: what to render, where to, and with which Blender."""

    id: str
    plan: Plan
    run: RunFolder
    native: bool = False
    toolkit_folder: str | None = None
    blender: str | None = None
    device: Literal["auto", "cpu"] = "auto"
    gpus: list[int] = []
    requires_gpus: bool = False
    """Whether the user named them."""
    blenders: int | None = None
    """How many one process may run. None is one for each scene that it has under way."""
    threads: int = 0
    timeout_s: float = 900.0

    @property
    def needs_blenderproc(self) -> bool:
        return self.native or self.plan.hook is not None

    def frame_ids(self, scene: int) -> list[str]:
        count = self.plan.frames_per_scene
        return [frame_name(scene * count + index) for index in range(count)]

    def lacks_native(self, scene: int) -> bool:
        return self.native and not (self.run.native / "train_pbr" / f"{scene:06d}").exists()


def post(job: RenderJob, kind: NoticeKind, text: str) -> None:
    write_json(job.run.work / "notices" / f"{job.id}-{os.urandom(8).hex()}.json", [kind, text])


class WorkerMessages:
    """Announces each of a job's notices once, and adds the devices that they name to the run's record."""

    def __init__(self, job: RenderJob, announce: Announce) -> None:
        self._job = job
        self.announce = announce
        self._seen: set[tuple[str, str]] = set()

    def read(self) -> None:
        folder = self._job.run.work / "notices"
        for name in list_names(folder):
            if not name.startswith(self._job.id):
                continue
            kind, text = read_json(folder / name)
            (folder / name).unlink()
            if (kind, text) not in self._seen:
                self._seen.add((kind, text))
                is_engine = kind == "opengl" and self._job.plan.is_rasterized
                self.announce(_WORDING["raster" if is_engine else kind].format(text))
                if kind != "note":
                    self._record(kind, text)

    def discard(self) -> None:
        """Removes what workers posted after the job had stopped reading, as when it failed early."""
        with suppress(OSError):
            for file in (self._job.run.work / "notices").glob(f"*{self._job.id}*"):
                file.unlink()

    def _record(self, kind: str, device: str) -> None:
        run = self._job.run
        # Not the capture's lock, which a Blender holds for as long as it writes the models.
        with exclusive(run.work / "locks" / "devices", run.root, wait=True):
            devices = read_json(run.devices) if run.devices.exists() else {}
            devices[kind] = sorted({*devices.get(kind, ()), device})
            write_json(run.devices, dict(sorted(devices.items())))
