"""Says early in a run how much disk it needs, and how long it will take."""

import shutil
import time
import warnings

from ...core.errors import GroundtraceWarning
from ...core.messages import count
from ..recipe.plan import Plan
from .render_job import Announce, RenderJob

# The rate is measured from the first frames on, as starting up says nothing about the rest.
_MEASURED_S = 8.0
_MEASURED_SHARE = 0.25  # of a run that is too short for that


def bytes_per_image(plan: Plan) -> int:
    """The dump and the BOP dataset: float depth, the image twice, and two small masks an instance."""
    instances = sum(sum(group.count) / 2 for group in plan.groups)
    pixels = sum(camera.image.area for camera in plan.cameras) / len(plan.cameras)
    return int(8 * pixels + 12_000 * instances + 20_000)


class Forecast:
    """Announces the disk space at once, and the time as soon as `update` has seen enough frames."""

    def __init__(self, job: RenderJob, images: int, announce: Announce) -> None:
        self._images = images
        self._announce = announce
        self._first: tuple[float, int] | None = None
        self._has_announced_time = False
        needed = images * bytes_per_image(job.plan)
        free = shutil.disk_usage(job.run.root).free
        if needed > free:
            warnings.warn(
                f"{images:,} more images need about {_size(needed)},"
                f" and the disk of {job.run.root} has {_size(free)} free."
                " The run stops when it is full, and can be continued.",
                GroundtraceWarning,
                stacklevel=3,
            )
        elif images:
            announce(f"{count(images, 'image')} to render, for about {_size(needed)} of disk.")

    def update(self, rendered: int) -> None:
        if self._has_announced_time or not 0 < rendered < self._images:
            return
        self._first = self._first or (time.monotonic(), rendered)
        seconds = time.monotonic() - self._first[0]
        measured = rendered - self._first[1]
        if measured and (seconds >= _MEASURED_S or measured >= _MEASURED_SHARE * self._images):
            remaining = _duration((self._images - rendered) * seconds / measured)
            self._announce(
                f"At {60 * measured / seconds:,.0f} images a minute, the rest takes about {remaining}."
            )
            self._has_announced_time = True


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.1f} GB" if size_bytes >= 1e9 else f"{max(size_bytes / 1e6, 1):.0f} MB"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return count(max(round(seconds), 1), "second")
    if seconds < 5400:
        return count(round(seconds / 60), "minute")
    return f"{seconds / 3600:,.1f} hours"
